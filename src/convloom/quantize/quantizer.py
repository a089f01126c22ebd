"""The quantizer's steps, in order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from convloom.contract.capabilities import ALL_CAPABILITIES, Capabilities
from convloom.errors import UsageError
from convloom.graph.core import Graph
from convloom.graph.footprint import check_memory, live_bytes
from convloom.partition import partition
from convloom.quantize.calibration import Calibrated, calibrate
from convloom.quantize.comparison import LAYER_SAMPLES, Checks, Comparison
from convloom.quantize.encoding import Encoding
from convloom.quantize.fitting import HELD_SAMPLES, fit
from convloom.quantize.lowering import Lowered, PixelInput, lower
from convloom.quantize.precision import (
    Precision,
    Widths,
    fixed_widths,
    inherited_widths,
    named_widths,
    output_widths,
)
from convloom.quantize.prequantized import check_complete, prequantized_ranges
from convloom.quantize.ranges import Ranges
from convloom.quantize.samples import Progress, Samples, evenly_spaced
from convloom.quantize.stripping import strip_fake_quantization
from convloom.quantize.synthetic import generated_samples
from convloom.quantize.widening import Attempt, Widener, beyond_help

GENERATED_SAMPLES = 2


@dataclass(frozen=True, eq=False)
class Quantized:
    """The quantized graph, with float inputs and outputs, and a report on how it was made."""

    graph: Graph
    errors: dict[str, float]
    """For each node on the accelerator, the root mean square of its difference from float over
    that of the float values. It includes what earlier nodes have added. Empty without samples."""
    widened: tuple[str, ...]
    """The nodes with 16-bit weights, or that read or make a tensor that was given 16 bits."""
    host_reasons: dict[str, str]
    """Why each float operator, by its node's name, is not on the accelerator."""
    encodings: dict[str, Encoding]
    """What the integers of each of the accelerator's tensors mean, by the float tensor's name."""
    integer_names: dict[str, str]
    """What `graph` calls the integer form of each of those."""
    comparison: Comparison | None
    """How it does on the checks, if there are any."""
    rejected: Attempt | None
    """The int8 attempt, if it failed the checks and layers were widened unasked."""


def quantize(
    graph: Graph,
    samples: Samples = (),
    *,
    capabilities: Capabilities = ALL_CAPABILITIES,
    ranges: Ranges | None = None,
    precision: Precision | str | None = Precision.INT8,
    widen: Sequence[str] = (),
    wide_outputs: Sequence[str] = (),
    checks: Checks | None = None,
    pixels: PixelInput | None = None,
    progress: Progress | None = None,
) -> Quantized:
    """Quantize those nodes of an optimized graph that a design with these capabilities runs.

    A pre-quantized model's `ranges` are kept, as are those of its `FakeQuantize` nodes. Samples
    are needed only for the tensors that those leave open. The result is measured on `checks`, or
    else on a few of the samples. Checks that hold no samples are given generated ones.
    With no `precision`, the result is good on the given checks, or there is an error.
    The `wide_outputs` leave their last layers in 16 bits.

    Nodes that are in integers already stay as they are, and `graph` then stands for float.
    """
    precision = None if precision is None else Precision(precision)
    plain, ranges = strip_fake_quantization(graph, ranges or {})
    if not len(samples) and not ranges:
        raise UsageError("there is nothing to calibrate on: give at least one image or array")
    if not len(samples) and precision is Precision.AUTO:
        raise UsageError("--precision auto measures what to widen on samples: give --calibration")
    report: Progress = progress or (lambda what, done, total: None)
    placed = partition(plain, capabilities)
    lowered, reasons = lower(placed, pixels), placed.host_reasons
    asked = named_widths(lowered, widen, reasons) | inherited_widths(lowered)
    asked |= output_widths(lowered, wide_outputs)
    prequantized = prequantized_ranges(plain, lowered, ranges)
    if len(samples):
        _check_memory(lowered, len(samples), precision)
    else:
        check_complete(lowered, prequantized)
    calibration = calibrate(lowered, samples, report) if len(samples) else None
    network = Calibrated(lowered, calibration, prequantized)

    if checks is None:
        checks = Checks([samples[at] for at in evenly_spaced(len(samples), LAYER_SAMPLES)])
    elif not len(checks.samples):
        checks = replace(checks, samples=generated_samples(network, GENERATED_SAMPLES))
    checks = replace(checks, rounded=None if plain is graph else graph)
    comparison = rejected = None
    if len(checks.samples):
        widener = Widener(network, samples, checks, report)
        chosen, rejected = _choose(widener, network, precision, asked)
        fitted, comparison = chosen.fitted, chosen.comparison
    else:
        fitted = fit(network, fixed_widths(lowered, precision) | asked, samples, report)
    errors = comparison.errors if comparison and calibration else {}
    return Quantized(
        fitted.graph,
        {node.name: errors[node.output] for node in fitted.lowered.nodes if errors},
        tuple(node.name for node in lowered.nodes if fitted.widths.touches(node)),
        reasons,
        fitted.encodings,
        fitted.integer_names,
        comparison,
        rejected,
    )


def _choose(
    widener: Widener, network: Calibrated, precision: Precision | None, asked: Widths
) -> tuple[Attempt, Attempt | None]:
    """The attempt to use, and the failed int8 one if layers were widened unasked."""
    generated = network.calibration is None
    if precision is Precision.AUTO:
        widths = widener.within_budget()
    else:
        widths = fixed_widths(network.lowered, precision)
    first = widener.attempt(widths | asked, layers=not generated)
    if not first.comparison.poor or precision in (Precision.INT8, Precision.MIXED):
        return first, None
    if precision is None:
        _check_memory(network.lowered, HELD_SAMPLES, Precision.AUTO)
    widest = widener.widest()
    if precision is Precision.INT16:
        return min(first, widest, key=lambda each: each.comparison.excess), None
    if not widest.comparison.poor:
        # Generated inputs show that a program is ruined, but not which layers real ones need.
        return widest if generated else widener.fewest(first, widest), None if precision else first
    # Generated inputs may leave ranges that real ones keep to, so they refuse nothing.
    if precision or generated:
        return first, None
    advice = "Calibrate on more samples, and check their pre-processing"
    if network.prequantized:
        advice = "Check that the model's own scales suit the calibration"
    raise beyond_help(widest, widener.checks, advice)


def _check_memory(lowered: Lowered, samples: int, precision: Precision | None) -> None:
    graph = lowered.graph
    live, every = live_bytes(graph), sum(tensor.size_bytes for tensor in graph.types.values())
    inputs = sum(tensor.size_bytes for tensor in graph.inputs.values())
    share = 0.5 if precision is Precision.INT16 else 0.25
    fitting = min(samples, HELD_SAMPLES) * max(inputs, share * live)
    comparing = live + every * (2 if precision is Precision.AUTO else share)
    held_bytes = int(max(fitting, comparing))
    check_memory(graph, graph.nodes, held_bytes, "quantizing the network", lowered.made)
