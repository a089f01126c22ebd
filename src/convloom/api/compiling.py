"""`convloom.compile`."""

from __future__ import annotations

import os
from collections.abc import Callable

from convloom.api.calibration import Calibration, read_calibration, within_pixel_range
from convloom.api.loading import load
from convloom.api.model import Model
from convloom.boards import load_board
from convloom.compiler import compile_graph
from convloom.errors import UsageError
from convloom.files import PathLike
from convloom.quantize import PixelInput, quantize
from convloom.runtime.program import Program


def compile(
    model: Model | Program | PathLike,
    board: PathLike,
    calibration: Calibration | None = None,
    *,
    precision: str = "int8",
    progress: Callable[[str, int, int], None] | None = None,
) -> Program:
    """The model quantized and compiled for a board, given by its name or its TOML file.

    `calibration` is a folder of photos, a list of paths, or a list of input arrays.
    `progress` is told each step's name, how much of it is done, and its total.
    """
    target = load_board(board)
    if isinstance(model, str | os.PathLike):
        model = load(model)
    if not isinstance(model, Model):
        raise UsageError(
            f"only a float model can be compiled, and this is a {type(model).__name__}: "
            "give the model file that it came from"
        )
    samples = read_calibration(model, calibration)
    before = model.preprocess
    pixels = None
    if before and within_pixel_range(samples, before):
        pixels = PixelInput(before.mean, before.std)
    quantized = quantize(
        model.graph, samples, precision=precision, pixels=pixels, progress=progress
    )
    if progress:
        progress("planning tiles", 0, 1)
    return Program(
        quantized.graph,
        target,
        compile_graph(quantized.graph, target),
        preprocess=before,
        postprocess=model.postprocess,
        precision=precision,
        host_reasons=quantized.host_reasons,
        errors=quantized.errors,
        widened=quantized.widened,
    )
