"""Seeded damage to each kind of model file. `python -m fuzz` searches further."""

import random

import pytest
from fuzz.harness import Target, mutate
from fuzz.samples import WRITERS

TRIALS = 250


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_damaged_file_loads_or_raises_a_convloom_error(suffix, tmp_path):
    target, loaded = Target(suffix, tmp_path), 0
    for trial in range(TRIALS):
        index = trial % len(target.paths)
        loaded += target.load(index, mutate(target.contents[index], random.Random(trial)))
    # Both ends must be reached, or the damage is too light or too heavy to prove anything.
    assert 0 < loaded < TRIALS
