"""Fuzzes the loading of one kind of model file, guided by coverage.

    PYTHONPATH=tests python -m fuzz SUFFIX [-max_total_time=SECONDS] [libFuzzer's other flags]

The corpus and any finding go to build/fuzz/SUFFIX. The first byte of each names the sample, and so
the partner file, and the rest is the file. Give a finding's path in place of flags to run it again.
"""

import logging
import random
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["convloom"]):
    from fuzz.harness import Target, mutate
    from fuzz.samples import WRITERS

    if len(sys.argv) < 2 or sys.argv[1] not in WRITERS:
        sys.exit(f"{__doc__}\nSUFFIX is one of: {' '.join(WRITERS)}")
    folder = Path("build/fuzz", sys.argv[1])
    for name in ("samples", "corpus"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    # The importers are imported on first use, which is here.
    target = Target(sys.argv[1], folder / "samples")


def load(data):
    if data:
        target.load(data[0] % len(target.paths), data[1:])


def mutate_either_way(data, most_bytes, seed):
    if seed % 2:
        return atheris.Mutate(data, most_bytes)
    return (data[:1] + mutate(data[1:], random.Random(seed)))[:most_bytes]


logging.disable()
for index, content in enumerate(target.contents):
    (folder / f"corpus/sample-{index}").write_bytes(bytes([index]) + content)
flags = sys.argv[2:]
corpus = [f"{folder}/corpus"] if all(flag.startswith("-") for flag in flags) else []
arguments = [sys.argv[0], f"-artifact_prefix={folder}/", *flags, *corpus]
atheris.Setup(arguments, load, custom_mutator=mutate_either_way)
atheris.Fuzz()
