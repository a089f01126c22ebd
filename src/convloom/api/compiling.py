"""`convloom.compile`."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace

from convloom.api.calibration import Calibration, read_calibration, within_pixel_range
from convloom.api.loading import load
from convloom.api.model import Model
from convloom.boards import load_board
from convloom.compiler import check_size, compile_graph
from convloom.contract.hardware import Board
from convloom.contract.isa import ISA_VERSION
from convloom.errors import UsageError
from convloom.files import PathLike
from convloom.quantize import PixelInput, quantize
from convloom.runtime.program import Program


def compile(
    model: Model | Program | PathLike,
    board: PathLike,
    calibration: Calibration | None = None,
    *,
    precision: str | None = None,
    progress: Callable[[str, int, int], None] | None = None,
) -> Program:
    """The model quantized and compiled for a board, given by its name or its TOML file.

    `calibration` is a folder of photos, a list of paths, or a list of input arrays. A model that
    carries its scales keeps them, and needs none.
    The precision is `int8` unless given. A `Program` keeps its quantization, and needs neither.
    `progress` is told each step's name, how much of it is done, and its total.
    """
    target = load_board(board)
    if isinstance(model, str | os.PathLike):
        model = load(model)
    if isinstance(model, Program):
        return _retarget(model, target, calibration, precision)
    if not isinstance(model, Model):
        raise UsageError(f"compile takes what convloom.load returns, not a {type(model).__name__}")
    precision = "int8" if precision is None else precision
    check_size(model.graph, target)
    settled = calibration is None and model.carries_scales
    samples = () if settled else read_calibration(model, calibration)
    before = model.preprocess
    pixels = None
    if before and within_pixel_range(samples, before):
        pixels = PixelInput(before.mean, before.std)
    quantized = quantize(
        model.graph,
        samples,
        ranges=model.ranges,
        precision=precision,
        pixels=pixels,
        progress=progress,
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
        integer_inputs=dict(model.integer_inputs),
        trained_on=model.trained_on,
    )


def _retarget(
    program: Program, board: Board, calibration: Calibration | None, precision: str | None
) -> Program:
    """The same integers, as instructions for this board and this release's instruction set."""
    if calibration is not None or precision not in (None, program.precision):
        raise UsageError(
            f"the program is quantized already, in {program.precision}: leave out --calibration "
            "and --precision, or compile the model that it came from"
        )
    segments = compile_graph(program.graph, board)
    return replace(program, board=board, segments=segments, isa_version=ISA_VERSION)
