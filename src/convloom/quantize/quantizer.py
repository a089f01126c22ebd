"""The quantizer's steps, in order."""

from __future__ import annotations

from dataclasses import dataclass

from convloom.errors import UsageError
from convloom.graph.core import Graph, Operator
from convloom.quantize.assembly import assemble
from convloom.quantize.calibration import Progress, Samples, calibrate
from convloom.quantize.comparison import layer_errors
from convloom.quantize.encoding import Encoding, choose_encodings
from convloom.quantize.fitting import fit_operators
from convloom.quantize.lowering import PixelInput, lower
from convloom.quantize.placement import host_reasons
from convloom.quantize.precision import PRECISIONS, Widths, fixed_widths
from convloom.quantize.sensitivity import measured_widths


@dataclass(frozen=True, eq=False)
class Quantized:
    """A graph with the float graph's inputs and outputs, and an account of it."""

    graph: Graph
    errors: dict[str, float]
    """For each node on the accelerator, the root mean square of its difference from float over
    that of the float values. It includes what earlier nodes have added."""
    widened: tuple[str, ...]
    """The nodes with 16-bit weights, or that read or make a 16-bit tensor."""
    host_reasons: dict[str, str]
    """Why each float operator, by its node's name, is not on the accelerator."""


def quantize(
    graph: Graph,
    samples: Samples,
    *,
    precision: str = "int8",
    pixels: PixelInput | None = None,
    progress: Progress | None = None,
) -> Quantized:
    """Quantize an optimized float graph. Each sample is its inputs by name, and may be lazy."""
    if precision not in PRECISIONS:
        raise UsageError(f"the precision is one of {', '.join(PRECISIONS)}, not {precision!r}")
    if not len(samples):
        raise UsageError("there is nothing to calibrate on: give at least one photo or array")
    report: Progress = progress or (lambda what, done, total: None)
    lowered = lower(graph, pixels)
    calibration = calibrate(lowered, samples, report)

    def fit(widths: Widths) -> tuple[dict[str, Encoding], dict[str, Operator]]:
        encodings = choose_encodings(lowered, calibration, widths.tensors)
        return encodings, fit_operators(
            lowered, calibration, samples, encodings, widths.weights, report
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
    errors = layer_errors(lowered, assembled, encodings, samples, report)
    return Quantized(assembled.graph, errors, widened, host_reasons(graph))
