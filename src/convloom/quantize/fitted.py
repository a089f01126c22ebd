"""A network quantized at one choice of widths."""

from __future__ import annotations

from dataclasses import dataclass

from convloom.graph.core import Operator
from convloom.quantize.assembly import Assembled, assemble
from convloom.quantize.calibration import Calibrated, Progress, Samples
from convloom.quantize.encoding import Encoding, choose_encodings
from convloom.quantize.fitting import fit_operators
from convloom.quantize.lowering import Lowered
from convloom.quantize.precision import Widths
from convloom.quantize.splitting import split_tables


@dataclass(frozen=True, eq=False)
class Fitted:
    """The integer graph, and the float one whose tensors it has."""

    widths: Widths
    """As they were chosen, for the graph whose tables are not yet split."""
    lowered: Lowered
    encodings: dict[str, Encoding]
    operators: dict[str, Operator]
    assembled: Assembled


def fit(network: Calibrated, widths: Widths, samples: Samples, progress: Progress) -> Fitted:
    """Choose the scales, and round the weights to suit `samples`."""
    split, bits = split_tables(network, widths)
    lowered, calibration = split.lowered, split.calibration
    encodings = choose_encodings(lowered, calibration, bits.tensors, split.carried)
    operators = fit_operators(
        lowered, calibration, samples, encodings, bits.weights, split.carried.keys(), progress
    )
    return Fitted(widths, lowered, encodings, operators, assemble(lowered, encodings, operators))
