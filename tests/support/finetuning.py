"""Fine-tunes the toy networks of `scenes`."""

from unittest import mock

import convloom
from convloom.training import job

UNIT = {"mean": 128, "std": 64}


def finetune_toy(home, model, dataset, output, **flags):
    """The plot, which takes longer than these trainings, is left to the tests of the command."""
    flags = (UNIT if model.endswith("onnx") else {}) | flags
    with mock.patch.object(job, "plot_curves", return_value=b"curves"):
        return convloom.finetune(home / model, home / dataset, output, threads=1, **flags)
