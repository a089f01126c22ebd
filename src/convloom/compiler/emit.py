"""Encodes the instructions, lays out the program region, and describes the segment."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from convloom.compiler.capacity import check_bytes, check_instructions
from convloom.compiler.loop_nests import Layer, Network, Tensor
from convloom.compiler.place import Plan, StagePlan
from convloom.compiler.search import Candidate
from convloom.compiler.spaces import Space, View
from convloom.compiler.strips import Strips
from convloom.contract.isa import STREAM_ALIGNMENT_BYTES, Unit, encode
from convloom.contract.segment import LayerSummary, Port, Segment, Stream
from convloom.errors import CompileError


def _describe(layer: Layer, own: StagePlan, plan: Plan) -> str:
    cut, layers = own.cut, own.stage.layers
    if isinstance(cut, Strips):
        words = [f"{len(cut.strips)} strips from {layers[0].name} to {layers[-1].name}"]
    else:
        words = [f"tiles of {cut.rows}x{cut.columns}"]
    for role, tensor in zip(("source", "result", "residual"), layer.tensors, strict=False):
        if tensor.root not in plan.homes or plan.homes[tensor.root].space is Space.CHIP:
            words.append(f"{role} on chip")
        elif isinstance(cut, Strips):
            words.append(f"{role} in DRAM")
        elif role == "source":
            piece = "whole" if cut.held else f"{cut.blocks} channel blocks at a time"
            words.append(f"source loaded {piece} ({cut.source_slots} slots)")
        else:
            words.append(f"{role} in DRAM ({cut.result_slots} slots)")
    if unfolded := layer.result.unfolded:
        words.append(f"{unfolded.fold} pixels a word")
    return ", ".join(words + ["weights packed"] * own.packed)


def _summaries(
    own: StagePlan, plan: Plan, starts: tuple[int, ...], ends: tuple[int, ...]
) -> Iterator[LayerSummary]:
    layers = own.stage.layers
    shares = own.cut.shares if isinstance(own.cut, Strips) else [1.0]
    for layer, share in zip(layers, shares, strict=True):
        described, last = _describe(layer, own, plan), layer is layers[-1]
        yield LayerSummary(
            layer.name, layer.kind.value, layer.macs, described, ends if last else starts, share
        )


def _ports(tensors: Sequence[Tensor], plan: Plan) -> tuple[Port, ...]:
    places = plan.homes | (plan.copies or {})
    views = (View.whole(tensor, places[tensor.root]) for tensor in tensors)
    return tuple(
        Port(t.name, v.start_bytes, t.unfolded or t.layout)
        for t, v in zip(tensors, views, strict=True)
    )


def emit(network: Network, candidate: Candidate) -> Segment:
    """The constants come first in the program region, then each unit's instructions."""
    plan, work, instructions = candidate.plan, candidate.work, candidate.instructions
    encoded: list[list[bytes]] = [[] for _ in Unit]
    summaries: list[LayerSummary] = []
    for own, (start, end) in zip(plan.stages, pairwise([0, *work.stage_ends]), strict=True):
        layer, starts = own.stage.layers[-1], tuple(map(len, encoded))
        try:
            for step, instruction in zip(
                work.steps[start:end], instructions[start:end], strict=True
            ):
                encoded[step.unit].append(encode(instruction))
        except CompileError as error:
            raise CompileError(f"layer {layer.name!r}: {error}") from error
        check_instructions(max(map(len, encoded)), layer.name)
        summaries += _summaries(own, plan, starts, tuple(map(len, encoded)))

    image, streams = bytearray(work.constants), []
    for listing in encoded:
        image += bytes(-len(image) % STREAM_ALIGNMENT_BYTES)
        streams.append(Stream(len(image), len(listing)))
        image += b"".join(listing)
    word_bytes = network.made[0].layout.word_bytes
    check_bytes("its weights and instructions", len(image))
    return Segment(
        nodes=tuple(tensor.name for tensor in network.made),
        image=np.frombuffer(image, np.uint8),
        streams=tuple(streams),
        inputs=_ports(network.inputs, plan),
        outputs=_ports(network.outputs if plan.copies is None else network.made, plan),
        input_bytes=plan.space_words[Space.INPUT] * word_bytes,
        output_bytes=plan.space_words[Space.OUTPUT] * word_bytes,
        scratch_bytes=plan.space_words[Space.SCRATCH] * word_bytes,
        layers=tuple(summaries),
    )
