"""Refuses what is too large for the accelerator or this machine, before the long work on it."""

from __future__ import annotations

import math

from convloom import limits
from convloom.compiler.place import Plan
from convloom.compiler.spaces import Space
from convloom.contract.hardware import Accelerator, Board
from convloom.contract.isa import TOKEN_BITS
from convloom.errors import CompileError
from convloom.graph.core import Graph, Node
from convloom.graph.ops.conv import Conv
from convloom.graph.ops.integer import IntAveragePool, IntConv
from convloom.graph.ops.layout import Concat, DataMovement, Slice
from convloom.graph.ops.pool import MaxPool
from convloom.machine import require_memory

_MOST_INSTRUCTIONS = (1 << TOKEN_BITS) - 1
_SEARCH_BYTES = 6000
"""What the search holds, at the least, for each instruction of the busiest unit."""
_HINT = "Give the model a smaller input (--size), or cut it with --outputs"


def check_instructions(count: int, layer: str) -> None:
    """Refuse a unit that has run `count` instructions by the end of a layer."""
    if count > _MOST_INSTRUCTIONS:
        raise CompileError(
            f"the network is too large for the accelerator: up to layer {layer!r} a unit would "
            f"run about {count:,} instructions, and the limit is {_MOST_INSTRUCTIONS:,}. {_HINT}"
        )


def check_bytes(content: str, size_bytes: int) -> None:
    """Refuse more DRAM than a program may ask for, which is all that the smallest words reach."""
    if size_bytes > limits.FILE_BYTES:
        raise CompileError(
            f"the network is too large for the accelerator: {content} would take {size_bytes:,} "
            f"bytes, and the limit is {limits.FILE_BYTES:,}. {_HINT}"
        )


def _least_outputs(shape: tuple[int, ...], accelerator: Accelerator) -> int:
    """An output instruction makes one block of as many pixels as the accumulators hold."""
    blocks = math.ceil(shape[1] / accelerator.word_bytes)
    return blocks * math.ceil(shape[2] * shape[3] / accelerator.accumulator_depth)


def check_size(graph: Graph, board: Board) -> None:
    """Refuse a float or quantized graph whose convolutions alone need too many instructions."""
    accelerator, count = board.accelerator, 0
    for node in graph.nodes:
        shape = graph.types[node.output].shape
        if isinstance(node.op, Conv | IntConv) and shape[0] == 1:
            count += _least_outputs(shape, accelerator)
            check_instructions(count, node.name)


def check_node(graph: Graph, node: Node, accelerator: Accelerator) -> None:
    """Refuse a node whose instructions, weights or table of sources alone would not fit."""
    op, word_bytes = node.op, accelerator.word_bytes
    work = f"compiling node {node.name!r}"
    _, channels, height, width = shape = graph.types[node.output].shape
    if not isinstance(op, Concat | Slice):  # These may be only addressing.
        check_instructions(_least_outputs(shape, accelerator), node.name)
    if isinstance(op, IntConv | IntAveragePool | MaxPool):
        # Even a single channel takes a whole word for each tap, or a square of words.
        dense = isinstance(op, IntConv) and op.groups == 1
        size_bytes = math.prod(op.window.kernel) * word_bytes ** (1 + dense)
        check_bytes("its weights", size_bytes)
        require_memory(4 * size_bytes, work)
    elif isinstance(op, DataMovement):
        values = math.prod(graph.types[node.inputs[0]].shape) + channels * height * width
        require_memory(4 * values + 28 * min(channels, word_bytes) * height * width, work)


def check_plan(plan: Plan, accelerator: Accelerator) -> None:
    """Refuse a plan whose tensors or instructions would not fit."""
    words = sum(plan.space_words[space] for space in (Space.INPUT, Space.SCRATCH, Space.OUTPUT))
    check_bytes("its tensors in DRAM", words * accelerator.word_bytes)
    count = 0
    for own in plan.stages:
        count += own.instructions
        check_instructions(count, own.stage.layers[-1].name)
    # Synchronising keeps two marks of four bytes for each word.
    require_memory(_SEARCH_BYTES * count + 8 * words, "compiling the network")
