"""Compares results within rounding."""

import numpy as np
import pytest

from convloom.vision.run_lengths import decode_counts


def pixels_of(mask):
    runs = decode_counts(mask["counts"])
    assert sum(runs) == np.prod(mask["size"])
    return np.repeat(np.arange(len(runs)) % 2, runs)


def assert_same_json(found, expected, tolerance=1e-9):
    """Two results as JSON. A mask may differ in a pixel or two, where its sum is all but zero."""
    if isinstance(expected, dict) and "counts" in expected:
        assert found["size"] == expected["size"]
        assert (pixels_of(found) != pixels_of(expected)).sum() <= 2
    elif isinstance(expected, dict):
        assert list(found) == list(expected)
        for key, value in expected.items():
            assert_same_json(found[key], value, tolerance)
    elif isinstance(expected, list):
        assert len(found) == len(expected)
        for pair in zip(found, expected, strict=True):
            assert_same_json(*pair, tolerance)
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=tolerance, abs=tolerance)
    else:
        assert found == expected
