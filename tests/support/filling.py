"""Work of a known size for benchmarks/growth.py, which imports it in another process."""

import mmap

import numpy as np


def _filled(size):
    np.frombuffer(pages := mmap.mmap(-1, size), np.uint8).fill(1)
    return pages


def prepare(size, folder):
    _filled(4 * size)
    return lambda: _filled(size)
