"""How quantizing, compiling and running grow with the layers, the photos and the input's pixels."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from growth import Case
from PIL import Image

import convloom
from convloom.boards import load_board
from convloom.compiler import compile_graph
from convloom.graph.builder import Builder
from convloom.graph.core import Graph, Operator, TensorType
from convloom.graph.ops.activation import Activation, ActivationKind
from convloom.graph.ops.conv import Conv
from convloom.graph.ops.pool import MaxPool
from convloom.graph.window import Window
from convloom.quantize import quantize
from convloom.vision.preprocess import Preprocess

Work = Callable[[], object]

_BOARD = "pynq-z2"
_BACKENDS = ("reference", "cpu", "sim")
_THIN = TensorType((1, 16, 8, 8))


def _conv(inputs: int, gain: float = 1.0) -> Conv:
    """It mostly passes its input on, so that values neither die out nor grow with the depth."""
    weight = np.random.default_rng(0).normal(0, 0.002, (16, inputs, 3, 3)).astype(np.float32)
    weight[np.arange(16), np.arange(16) % inputs, 1, 1] += 0.8
    window, relu = Window((3, 3), pads=(1, 1, 1, 1)), Activation(ActivationKind.RELU)
    return Conv(gain * weight, np.full(16, 0.1 * gain, np.float32), window, activation=relu)


def _samples(graph: Graph, count: int) -> list[dict[str, np.ndarray]]:
    random = np.random.default_rng(0)
    return [{"x": random.random(graph.inputs["x"].shape, np.float32)} for _ in range(count)]


def _add_pairs(builder: Builder, x: str, layers: int, pair: list[Operator], residual: bool) -> str:
    for at in range(layers // 2):
        inner = builder.add(f"first{at}", pair[0], x)
        x = builder.add(f"second{at}", pair[1], inner, *[x] * residual)
    return x


def _deep(layers: int, residual: bool) -> Graph:
    builder, pair = Builder({"x": _THIN}), [_conv(16), _conv(16, 1 / layers if residual else 1)]
    return builder.graph([_add_pairs(builder, "x", layers, pair, residual)])


def _deep_integers(layers: int, residual: bool) -> Graph:
    """Two quantized layers over and over, which saves quantizing them all."""
    block = _deep(2, residual)
    enter, *pair, leave = (node.op for node in quantize(block, _samples(block, 2)).graph.nodes)
    builder = Builder({"x": _THIN})
    last = _add_pairs(builder, builder.add("enter", enter, "x"), layers, pair, residual)
    return builder.graph([builder.add("leave", leave, last)])


def _shallow(pixels: int) -> Graph:
    side = round(math.sqrt(pixels))
    builder = Builder({"x": TensorType((1, 3, side, side))})
    pooled = builder.add("pool", MaxPool(Window((2, 2), (2, 2))), builder.add("in", _conv(3), "x"))
    return builder.graph([_add_pairs(builder, pooled, 4, [_conv(16)] * 2, residual=True)])


def _program(graph: Graph) -> convloom.Program:
    board = load_board(_BOARD)
    return convloom.Program(graph, board, compile_graph(graph, board))


def _quantizing(residual: bool, precision: str, layers: int, folder: Path) -> Work:
    graph = _deep(layers, residual)
    return partial(quantize, graph, _samples(graph, 2), precision=precision)


def _planning(residual: bool, layers: int, folder: Path) -> Work:
    return partial(_program, _deep_integers(layers, residual))


def _saving(residual: bool, layers: int, folder: Path) -> Work:
    program, path = _program(_deep_integers(layers, residual)), folder / "net.loom"

    def work() -> object:
        program.save(path)
        return convloom.load(path)

    return work


def _frame(program: convloom.Program, backend: str) -> Work:
    (x,) = _samples(program.graph, 1)

    def work() -> object:
        with convloom.Session(program, backend, threads=1) as session:
            return session.run(x)

    return work


def _deep_frame(residual: bool, backend: str, layers: int, folder: Path) -> Work:
    return _frame(_program(_deep_integers(layers, residual)), backend)


def _compiling(pixels: int, folder: Path) -> Work:
    graph = _shallow(pixels)
    return partial(convloom.compile, convloom.Model(graph), _BOARD, _samples(graph, 2))


def _wide_frame(backend: str, pixels: int, folder: Path) -> Work:
    small = _shallow(64)
    integers = quantize(small, _samples(small, 2)).graph
    return _frame(_program(replace(integers, inputs=_shallow(pixels).inputs)), backend)


def _calibrating(photos: int, folder: Path) -> Work:
    random = np.random.default_rng(0)
    for index in range(photos):
        Image.fromarray(random.integers(0, 256, (96, 128, 3), np.uint8)).save(
            folder / f"{index}.jpg"
        )
    before = Preprocess(size=(64, 64), mean=(0.0,) * 3, std=(255.0,) * 3)
    return partial(convloom.compile, convloom.Model(_shallow(64 * 64), before), _BOARD, folder)


def _warmed(prepare: Callable[[int, Path], Work], size: int, folder: Path) -> Work:
    """The work, after a small run of it has imported what it needs."""
    prepare(4, folder)()
    return prepare(size, folder)


def _layer_cases(kind: str) -> dict[str, Case]:
    residual = kind == "residual"
    jobs = {
        "quantize": ("quantize", partial(_quantizing, residual, "int8")),
        "plan": ("write the instructions", partial(_planning, residual)),
        "save": ("save and load the program", partial(_saving, residual)),
        **{b: (f"open and run on `{b}`", partial(_deep_frame, residual, b)) for b in _BACKENDS},
    }
    if not residual:
        jobs["auto"] = "quantize with `auto`", partial(_quantizing, residual, "auto")
    return {
        f"{kind}.{key}": _case(f"{title}, {kind} chain", "layers", 100, prepare)
        for key, (title, prepare) in jobs.items()
    }


def _case(title: str, unit: str, size: int, prepare: Callable[[int, Path], Work]) -> Case:
    return Case(title, unit, size, partial(_warmed, prepare))


CASES = {
    **_layer_cases("plain"),
    **_layer_cases("residual"),
    "calibration": _case("`compile`", "calibration photos", 100, _calibrating),
    "input.compile": _case("`compile`", "input pixels", 40_000, _compiling),
    **{
        f"input.{b}": _case(
            f"open and run on `{b}`", "input pixels", 160_000, partial(_wide_frame, b)
        )
        for b in _BACKENDS
    },
}
