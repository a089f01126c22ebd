"""Refuses what is too large for the accelerator or this machine, before the long work on it."""

from __future__ import annotations

import math

from convloom.compiler.layers import Network
from convloom.compiler.place import Plan
from convloom.compiler.spaces import Space
from convloom.contract.hardware import Accelerator, Board
from convloom.contract.isa import DRAM_BITS, TOKEN_BITS
from convloom.errors import CompileError
from convloom.graph.core import Graph, Node
from convloom.graph.ops.conv import Conv
from convloom.graph.ops.integer import IntAveragePool, IntConv
from convloom.graph.ops.layout import Concat, Slice
from convloom.graph.ops.pool import MaxPool
from convloom.machine import require_memory

_MOST_INSTRUCTIONS = (1 << TOKEN_BITS) - 1
_MOST_REGION_BYTES = (1 << 32) - 1
"""A region's size is one register."""
_SEARCH_BYTES = 6000
"""What the search holds, at the least, for each instruction of the busiest unit."""
_CURE = "Give the model a smaller input (--size), or cut it with --outputs"


def check_instructions(count: int, layer: str) -> None:
    """Refuse a unit that has run `count` instructions by the end of a layer."""
    if count > _MOST_INSTRUCTIONS:
        raise CompileError(
            f"the network is too large for the accelerator: up to layer {layer!r} a unit would "
            f"run about {count:,} instructions, and the limit is {_MOST_INSTRUCTIONS:,}. {_CURE}"
        )


def check_region(content: str, size_bytes: int, word_bytes: int) -> None:
    """Refuse a buffer in DRAM that instructions or registers cannot reach all of."""
    most_bytes = min(word_bytes << DRAM_BITS, _MOST_REGION_BYTES)
    if size_bytes > most_bytes:
        raise CompileError(
            f"the network is too large for the accelerator: {content} would take {size_bytes:,} "
            f"bytes, and the limit is {most_bytes:,}. {_CURE}"
        )


def _least_outputs(shape: tuple[int, ...], accelerator: Accelerator) -> int:
    """An output instruction makes one plane of as many pixels as the accumulators hold."""
    planes = math.ceil(shape[1] / accelerator.word_bytes)
    return planes * math.ceil(shape[2] * shape[3] / accelerator.accumulator_depth)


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
        check_region("its weights", size_bytes, word_bytes)
        require_memory(4 * size_bytes, work)
    elif not isinstance(op, Concat):
        values = math.prod(graph.types[node.inputs[0]].shape) + channels * height * width
        require_memory(4 * values + 28 * min(channels, word_bytes) * height * width, work)


def check_plan(network: Network, plan: Plan, accelerator: Accelerator) -> None:
    """Refuse a plan whose tensors or instructions would not fit."""
    word_bytes, count = accelerator.word_bytes, 0
    for space in (Space.INPUT, Space.SCRATCH, Space.OUTPUT):
        content = f"its {space.name.lower()} tensors"
        check_region(content, plan.space_words[space] * word_bytes, word_bytes)
    for layer, own in zip(network.layers, plan.layers, strict=True):
        count += own.instructions
        check_instructions(count, layer.name)
    # Synchronising keeps two marks of four bytes for each word.
    require_memory(
        _SEARCH_BYTES * count + 8 * sum(plan.space_words.values()), "compiling the network"
    )
