"""Pairs up the passes of a term, for an array that takes two words a cycle.

The two words must lie in different banks of the activation buffer, so which passes can be twins
depends on how the source is laid out on chip.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from convloom.compiler.loop_nests import Layer, Network, Padding, Term
from convloom.contract.hardware import Accelerator
from convloom.contract.isa import Mode

_WORTH_PADDING_ROWS = 0.92
"""Padded rows are loaded and stored one by one, so they must bring the passes below this share."""


class Axes(NamedTuple):
    """Along which axes neighbouring passes can be twins."""

    blocks: bool = False
    rows: bool = False
    columns: bool = False


class _Part(NamedTuple):
    """Some of a term's blocks, kernel rows and kernel columns, and the axis that pairs them."""

    spans: tuple[range, ...]
    axis: int | None


@cache
def _parts(shape: tuple[int, ...], axes: Axes) -> list[_Part]:
    """An odd axis leaves its last layer over, which is then paired along another."""
    spans, parts = [range(length) for length in shape], []
    usable = [axis for axis in (0, 2, 1) if axes[axis] and shape[axis] > 1]
    for axis in sorted(usable, key=lambda axis: axis > 0 and shape[axis] % 2):
        even = shape[axis] // 2 * 2
        parts.append(_Part((*spans[:axis], range(even), *spans[axis + 1 :]), axis))
        if even == shape[axis]:
            return parts
        spans[axis] = range(even, shape[axis])
    return [*parts, _Part(tuple(spans), None)]


def count_passes(term: Term, axes: Axes) -> tuple[int, int, int]:
    """The twin passes, the lone passes and the instructions that `twinned` makes."""
    parts = _parts(term.weights.shape[:3], axes)
    sizes = [len(blocks) * len(rows) * len(columns) for (blocks, rows, columns), _ in parts]
    lone = sizes[-1] if parts[-1].axis is None else 0
    return (sum(sizes) - lone) // 2, lone, len(parts)


def twinned(term: Term, axes: Axes) -> list[Term]:
    """The same work in terms of twin passes, and perhaps one more for the passes left over."""
    if axes not in term.derived:
        term.derived[axes] = _twinned(term, axes)
    return term.derived[axes] or [term]


def _twinned(term: Term, axes: Axes) -> list[Term]:
    terms: list[Term] = []
    for (blocks, rows, columns), axis in _parts(term.weights.shape[:3], axes):
        if axis is None and not terms:
            break
        own = slice(blocks.start, blocks.stop)
        weights = term.weights[own, rows.start : rows.stop, columns.start : columns.stop]
        pad_value = None if term.pad_value is None else term.pad_value[own]
        steps, twin = [1, *term.dilation], None
        if axis is not None:
            halves = (weights[(slice(None),) * axis + (slice(at, None, 2),)] for at in (0, 1))
            weights = np.concatenate(list(halves), axis=3)
            if pad_value is not None:
                pad_value = np.tile(pad_value, 2) if axis else pad_value.reshape(len(weights), -1)
            twin = steps[0] * (axis == 0), steps[1] * (axis == 1), steps[2] * (axis == 2)
            steps[axis] *= 2
        (y, x), (down, across) = term.origin, term.dilation
        part = replace(
            term,
            blocks=term.blocks[own][:: steps[0]],
            weights=weights,
            origin=(y + rows.start * down, x + columns.start * across),
            dilation=(steps[1], steps[2]),
            pad_value=pad_value,
            twin=twin,
        )
        terms.append(part)
    return terms


def expected_axes(mode: Mode, pixels: bool, accelerator: Accelerator, *, rows: bool = True) -> Axes:
    """What can be paired in a source of channel blocks or of `pixels`, if `rows` are padded."""
    if not accelerator.twin_passes or mode in (Mode.MAX, Mode.WIDE_MAX):
        return Axes()
    return Axes(not pixels, rows, not pixels)


def _gains_by_rows(layer: Layer, accelerator: Accelerator) -> bool:
    layout, nest = layer.source.layout, layer.nests[0]
    if layout.row_bytes % layout.word_bytes:  # Loads move whole words, and cannot pad such rows.
        return False
    padded, plain = (
        sum(
            count_passes(
                nest.terms[0], expected_axes(nest.mode, layout.pixels, accelerator, rows=rows)
            )[:2]
        )
        for rows in (True, False)
    )
    return padded < _WORTH_PADDING_ROWS * plain


def pad_for_twins(network: Network, accelerator: Accelerator) -> None:
    """Gives each root tensor the padding that its readers need."""
    if not accelerator.twin_passes:
        return
    by_rows = {layer.source.root for layer in network.layers if _gains_by_rows(layer, accelerator)}
    for layer in network.layers:
        for tensor in layer.tensors:
            tensor.root.padding = Padding(accelerator.activation_banks, tensor.root in by_rows)
