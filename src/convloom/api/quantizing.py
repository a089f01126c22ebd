"""Quantizes a model on a user's calibration, and measures the result on what was held out."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from convloom.api.agreement import agreement_of
from convloom.api.calibration import Calibration, PhotoSamples, as_images, read_calibration
from convloom.api.frames import Frame
from convloom.api.holdout import HELD_OUT, Division, are_random, divide_arrays, divide_images
from convloom.api.model import Model
from convloom.errors import UsageError
from convloom.graph.core import Graph
from convloom.quantize import Checks, PixelInput, quantize
from convloom.quantize.calibration import Progress
from convloom.quantize.comparison import TOLERANCE, Comparison
from convloom.quantize.quantizer import Quantized
from convloom.quantize.widening import BeyondHelpError
from convloom.runtime.fidelity import Fidelity
from convloom.vision.preprocess import Preprocess

_DETECTOR_TOLERANCE = 0.15
"""Most of a detector's error lies where there is no object. Its boxes are counted besides."""
_CARRIED_TOLERANCE = 0.25
"""A model's own scales are its makers' choice, and are often coarser than ours."""
_OTHER_UNITS = 20
"""Arrays that span this many times what images do would leave an image too few steps."""

_log = logging.getLogger("convloom")


@dataclass(frozen=True, eq=False)
class Checked:
    """A quantized model, and what was measured of it."""

    quantized: Quantized
    fidelity: Fidelity | None
    rejected: tuple[Graph, Fidelity] | None
    """The narrower graph that was poor, if layers were widened unasked."""


def quantize_model(
    model: Model,
    calibration: Calibration | None,
    precision: str | None,
    widen: Sequence[str] = (),
    progress: Progress | None = None,
) -> Checked:
    """With no precision, a good result or an error. With one, a note if the result is poor."""
    before = model.preprocess

    def checked(division: Division, *, images: bool) -> Checked:
        return _checked(model, division, images, precision, widen, progress)

    if calibration is None and model.carries_scales:
        return checked(Division((), (), "generated"), images=before is not None)
    samples = read_calibration(model, calibration)
    pixels = as_images(samples, before) if before else None
    if pixels is None or (pixels is not samples and are_random(pixels)):
        divide = partial(divide_arrays, samples)
    else:
        divide = partial(divide_images, pixels)
    division, images = divide(0), pixels is not None
    if before and not isinstance(samples, PhotoSamples) and (division.blank or not images):
        _check_units(samples, before, division.blank, precision)
    _check_shows_something(division, images, precision)
    try:
        return checked(division, images=images)
    except BeyondHelpError:
        if not division.source.startswith(HELD_OUT):
            raise
    # A rare sample may have overflowed the ranges, which it will now help to set.
    return checked(divide(1), images=images)


def _checked(
    model: Model,
    division: Division,
    images: bool,
    precision: str | None,
    widen: Sequence[str],
    progress: Progress | None,
) -> Checked:
    before, head = model.preprocess, model.postprocess
    boxes = head is not None and head.head not in ("classify", "raw")
    tolerance = _DETECTOR_TOLERANCE if boxes else TOLERANCE
    quantized = quantize(
        model.graph,
        division.fitting,
        ranges=model.ranges,
        precision=precision,
        widen=widen,
        checks=Checks(
            division.checks,
            _CARRIED_TOLERANCE if model.carries_scales else tolerance,
            division.groups,
            # A generated image holds nothing to recognise, so every answer is a close call.
            agreement_of(model) if division.source != "generated" else None,
            raw=head is None or head.head == "raw",
        ),
        pixels=PixelInput(before.mean, before.std) if before and images else None,
        progress=progress,
    )
    if quantized.comparison is None:
        return Checked(quantized, None, None)

    def described(found: Comparison) -> Fidelity:
        count = len(found.by_sample)
        source = f"{'image' if images else 'input'}{'s' * (count > 1)} {division.source}"
        error = found.output_error
        return Fidelity(count, source, error, found.kept, found.answers, boxes, found.poor)

    fidelity, first = described(quantized.comparison), quantized.rejected
    if fidelity.poor:
        verdict = "is poor, so do not trust its results"
        advice = "Leave out --precision, and the layers that need it are widened"
        if not len(division.checks):
            verdict = "may be poor"
            advice = "Real samples may keep within the model's own ranges: check with --calibration"
        elif precision in ("auto", "int16"):
            advice = "Leave out --precision to be told which layer is at fault"
        _log.warning(
            "this program %s. On %d %s, %s: %.1f times the error that a good one may have. %s",
            *(verdict, fidelity.samples, fidelity.source, fidelity),
            *(quantized.comparison.excess, advice),
        )
    rejected = (first.fitted.assembled.graph, described(first.comparison)) if first else None
    return Checked(quantized, fidelity, rejected)


def _check_units(
    arrays: Sequence[Frame], steps: Preprocess, blank: bool, precision: str | None
) -> None:
    """Refuses arrays in other units than the pre-processing's, such as 0-255 for 0-1."""
    tensors = [tensor for frame in arrays for tensor in frame.values()]
    low, high = min(float(x.min()) for x in tensors), max(float(x.max()) for x in tensors)
    pairs = zip(steps.mean, steps.std, strict=True)
    ends = [(level - mean) / std for mean, std in pairs for level in (0, 255)]
    ratio = (high - low) / (max(ends) - min(ends))
    # Small arrays may be dark images, which are fine as long as they show something.
    if ratio < _OTHER_UNITS and not (blank and 0 < ratio < 1 / _OTHER_UNITS):
        return
    fault = (
        f"the calibration arrays run from {low:.4g} to {high:.4g}, and the model's pre-processing "
        f"gives {min(ends):.4g} to {max(ends):.4g}"
    )
    if precision is None:
        raise UsageError(
            f"{fault}. Ranges from them would ruin the program for images: scale the arrays as "
            "--mean and --std do, or give the images themselves"
        )
    _log.warning("%s, so this program is likely to be poor on images", fault)


def _check_shows_something(division: Division, images: bool, precision: str | None) -> None:
    if not division.blank:
        if division.dull:
            _log.warning(
                "the calibration images are dark, flat, blurred or noise, so images of ordinary "
                "contrast are added. Unless it will see only such images, add sharp, bright ones"
            )
        return
    fault = (
        "the calibration images show nothing: each is one colour, a ramp or faint noise"
        if images
        else "each calibration array holds one value throughout"
    )
    if precision is None:
        raise UsageError(
            f"{fault}. Ranges from them would ruin the program: give --calibration samples like "
            "those that it will see, or give --precision to have the program anyway"
        )
    _log.warning("%s, so this program is likely to be poor on anything else", fault)
