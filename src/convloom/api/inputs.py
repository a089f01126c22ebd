"""Settles the pre-processing from what the format and the user say."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from convloom.errors import UsageError
from convloom.graph.core import Graph
from convloom.limits import PHOTO_PIXELS, PHOTO_SIDE
from convloom.vision.labels import parse_numbers
from convloom.vision.preprocess import PRESETS, Preprocess

PerChannel = float | str | Sequence[float]
Size = int | str | Sequence[int]

PREPROCESS_UNKNOWN = (
    "the model does not say how it takes photos, and a wrong guess gives confident nonsense. "
    f"Give --preprocess {'|'.join(PRESETS)}, or else --mean and --std in 0-255 units, "
    "with --bgr and --resize if need be. In Python these are keywords of load"
)


def parse_size(size: Size | None) -> tuple[int, int] | None:
    """Height and width, from `416`, `"240x320"` or a pair."""
    if size is None:
        return None
    words = re.split(r"[xX,]", size) if isinstance(size, str) else np.ravel(size).tolist()
    sides = [int(word) if re.fullmatch(r"\s*\d{1,99}\s*", str(word)) else 0 for word in words]
    if len(sides) not in (1, 2) or min(sides) < 1:
        raise UsageError(f"--size is a height and a width, such as 240x320, not {size!r}")
    if sides[0] * sides[-1] > PHOTO_PIXELS or max(sides) > PHOTO_SIDE:
        raise UsageError(
            f"--size {sides[0]}x{sides[-1]} is past the limit of {PHOTO_PIXELS:,} pixels in all "
            f"and {PHOTO_SIDE:,} a side: give the size that the model was trained at"
        )
    return sides[0], sides[-1]


def choose_preprocess(
    graph: Graph,
    known: Preprocess | None,
    *,
    preset: str | None,
    mean: PerChannel | None,
    std: PerChannel | None,
    bgr: bool | None,
    resize: str | None,
) -> Preprocess | None:
    """The preset, or else what is `known`, with the flags on top and fitted to the input."""
    if preset is not None and preset not in PRESETS:
        raise UsageError(f"--preprocess is one of {', '.join(PRESETS)}, not {preset!r}")
    base = PRESETS[preset] if preset else known
    if preset == "darknet" and known and known.resize == "letterbox":
        if known.fill == PRESETS[preset].fill:
            base = replace(PRESETS[preset], resize=known.resize)  # The cfg asked for it.
        else:  # With --resize letterbox, the bars are still those that the model knows.
            base = replace(PRESETS[preset], fill=known.fill, round_sides=known.round_sides)
    if base is None and mean is None and std is None:
        if bgr or resize:
            raise UsageError(PREPROCESS_UNKNOWN)
        return None
    layout = photo_layout(graph)
    if layout is None:
        if preset or resize or bgr or mean is not None or std is not None:
            inputs = ", ".join(f"{name} {tensor}" for name, tensor in graph.inputs.items())
            raise UsageError(
                "pre-processing needs one float input with 1 or 3 channels, but the model takes "
                f"{inputs}. Leave the pre-processing flags out, and feed it arrays"
            )
        return None
    size, channels, channels_last = layout
    base = base or Preprocess()
    bgr = base.bgr if bgr is None else bool(bgr)
    order = -1 if bgr != base.bgr else 1  # A preset's values stay with their colours.
    return replace(
        base,
        size=size,
        channels_last=channels_last,
        mean=_per_channel("--mean", base.mean[::order] if mean is None else mean, channels),
        std=_per_channel("--std", base.std[::order] if std is None else std, channels),
        bgr=bgr,
        resize=resize or base.resize,
    )


def photo_layout(graph: Graph) -> tuple[tuple[int, int], int, bool] | None:
    """The input's size, its channels and whether they come last, if it can take a photo."""
    if len(graph.inputs) != 1:
        return None
    (tensor,) = graph.inputs.values()
    shape = tensor.shape
    if len(shape) != 4 or shape[0] != 1 or tensor.dtype != "float32":
        return None
    if shape[1] in (1, 3):
        return (shape[2], shape[3]), shape[1], False
    return ((shape[1], shape[2]), shape[3], True) if shape[3] in (1, 3) else None


def _per_channel(flag: str, given: PerChannel, channels: int) -> tuple[float, ...]:
    try:
        numbers = parse_numbers(given) if isinstance(given, str) else np.ravel(given)
        values = tuple(float(number) for number in numbers)
    except (TypeError, ValueError):
        values = ()
    if len(set(values)) == 1 and len(values) in (1, 3):
        return values[:1] * channels
    if len(values) != channels:
        wanted = "one number, or three such as 123.7,116.3,103.5" if channels == 3 else "one number"
        raise UsageError(f"for this model {flag} is {wanted}, not {given!r}")
    return values
