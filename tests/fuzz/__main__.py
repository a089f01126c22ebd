"""Fuzzes the loading of one kind of model file, or of all kinds, guided by coverage.

    PYTHONPATH=tests python -m fuzz SUFFIX|all [-max_total_time=SECONDS] [libFuzzer's other flags]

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

    if len(sys.argv) < 2 or sys.argv[1] not in (*WRITERS, "all"):
        sys.exit(f"{__doc__}\nSUFFIX is one of: {' '.join(WRITERS)}")
    folder, samples = Path("build/fuzz", sys.argv[1]), []
    for suffix in WRITERS if sys.argv[1] == "all" else sys.argv[1:2]:
        (folder / "samples" / suffix).mkdir(parents=True, exist_ok=True)
        # The importers are imported on first use, which is here.
        target = Target(suffix, folder / "samples" / suffix)
        samples += [(target, index) for index in range(len(target.paths))]


def load(data):
    if data:
        target, index = samples[data[0] % len(samples)]
        target.load(index, data[1:])


def mutate_either_way(data, most_bytes, seed):
    head, content = data[:1] or b"\0", data[1:]
    if seed % 2:
        return head + atheris.Mutate(content, most_bytes - 1)
    return head + mutate(content, random.Random(seed))[: most_bytes - 1]


logging.disable()
(folder / "corpus").mkdir(exist_ok=True)
for number, (target, index) in enumerate(samples):
    (folder / f"corpus/sample-{number}").write_bytes(bytes([number]) + target.contents[index])
flags = sys.argv[2:]
corpus = [f"{folder}/corpus"] if all(flag.startswith("-") for flag in flags) else []
arguments = [sys.argv[0], f"-artifact_prefix={folder}/", *flags, *corpus]
atheris.Setup(arguments, load, custom_mutator=mutate_either_way)
atheris.Fuzz()
