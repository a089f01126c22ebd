"""The quantizer's steps, in order."""

from __future__ import annotations

from dataclasses import dataclass

from convloom.errors import UsageError
from convloom.graph.core import Graph, Operator
from convloom.graph.footprint import check_memory, live_bytes
from convloom.quantize.assembly import assemble
from convloom.quantize.calibration import Progress, Samples, calibrate
from convloom.quantize.carried import Ranges, carried_ranges, check_complete
from convloom.quantize.comparison import layer_errors
from convloom.quantize.encoding import Encoding, choose_encodings
from convloom.quantize.fitting import HELD_SAMPLES, fit_operators
from convloom.quantize.lowering import Lowered, PixelInput, lower
from convloom.quantize.placement import host_reasons
from convloom.quantize.precision import PRECISIONS, Widths, fixed_widths
from convloom.quantize.sensitivity import measured_widths
from convloom.quantize.unrounding import without_rounding


@dataclass(frozen=True, eq=False)
class Quantized:
    """A graph with the float graph's inputs and outputs, and an account of it."""

    graph: Graph
    errors: dict[str, float]
    """For each node on the accelerator, the root mean square of its difference from float over
    that of the float values. It includes what earlier nodes have added. Empty without samples."""
    widened: tuple[str, ...]
    """The nodes with 16-bit weights, or that read or make a 16-bit tensor."""
    host_reasons: dict[str, str]
    """Why each float operator, by its node's name, is not on the accelerator."""
    encodings: dict[str, Encoding]
    """What the integers of each of the accelerator's tensors mean, by the float tensor's name."""
    integer_names: dict[str, str]
    """What `graph` calls the integer form of each of those."""


def quantize(
    graph: Graph,
    samples: Samples = (),
    *,
    ranges: Ranges | None = None,
    precision: str = "int8",
    pixels: PixelInput | None = None,
    progress: Progress | None = None,
) -> Quantized:
    """Quantize an optimized float graph. Each sample is its inputs by name, and may be lazy.

    The `ranges` that a model carries are kept, as are those of its `FakeQuantize` nodes. Samples
    are needed only for the tensors that those leave open, and to measure the errors.
    """
    if precision not in PRECISIONS:
        raise UsageError(f"the precision is one of {', '.join(PRECISIONS)}, not {precision!r}")
    graph, ranges = without_rounding(graph, ranges or {})
    if not len(samples) and not ranges:
        raise UsageError("there is nothing to calibrate on: give at least one photo or array")
    if not len(samples) and precision == "auto":
        raise UsageError("--precision auto measures what to widen on samples: give --calibration")
    report: Progress = progress or (lambda what, done, total: None)
    lowered = lower(graph, pixels)
    carried = carried_ranges(graph, lowered, ranges)
    if len(samples):
        _check_memory(lowered, len(samples), precision)
    else:
        check_complete(lowered, carried)
    calibration = calibrate(lowered, samples, report) if len(samples) else None

    def fit(widths: Widths) -> tuple[dict[str, Encoding], dict[str, Operator]]:
        encodings = choose_encodings(lowered, calibration, widths.tensors, carried)
        return encodings, fit_operators(
            lowered, calibration, samples, encodings, widths.weights, carried.keys(), report
        )

    if precision == "auto":
        widths = measured_widths(lowered, *fit(Widths()), samples, report)
    else:
        widths = fixed_widths(lowered, precision)
    encodings, operators = fit(widths)
    assembled = assemble(lowered, encodings, operators)
    widened = tuple(
        node.name
        for node in lowered.nodes
        if node.output in widths.weights or widths.tensors & {*node.inputs, node.output}
    )
    errors = layer_errors(lowered, assembled, encodings, samples, report) if calibration else {}
    reasons = host_reasons(graph)
    return Quantized(assembled.graph, errors, widened, reasons, encodings, assembled.integer_names)


def _check_memory(lowered: Lowered, samples: int, precision: str) -> None:
    graph = lowered.graph
    live, every = live_bytes(graph), sum(tensor.size_bytes for tensor in graph.types.values())
    inputs = sum(tensor.size_bytes for tensor in graph.inputs.values())
    share = 0.5 if precision == "int16" else 0.25
    fitting = min(samples, HELD_SAMPLES) * max(inputs, share * live)
    comparing = live + every * (2 if precision == "auto" else share)
    held_bytes = int(max(fitting, comparing))
    check_memory(graph, graph.nodes, held_bytes, "quantizing the network", lowered.made)
