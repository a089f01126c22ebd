"""What a design can do, as a function of its parameters.

`convloom.partition` says which capability each operator needs, and places the nodes accordingly.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, auto

from convloom.contract.hardware import Accelerator


class Capability(Enum):
    """A kind of work that a design does or does not do."""

    CONVOLUTION = auto()
    """With its whole epilogue: the activation, the residual and the change of scale."""
    ELEMENTWISE = auto()
    """A sum, a product, an activation or a scaling that no convolution has absorbed."""
    PRODUCTS = auto()
    """Matrix products of two maps, and softmax."""
    MAX_POOL = auto()
    AVERAGE_POOL = auto()
    DATA_MOVEMENT = auto()
    """Joining, slicing, padding and reordering maps."""
    PACKED_WEIGHTS = auto()
    """Decompressing sparse weights as they are fetched."""


Capabilities = frozenset[Capability]

REQUIREMENTS: dict[Capability, Callable[[Accelerator], bool]] = {
    Capability.PACKED_WEIGHTS: lambda design: design.weight_decoder == 1,
}
"""What a capability asks of the parameters. Every design has those that are not listed."""

ALL_CAPABILITIES: Capabilities = frozenset(Capability)
"""For work that is done before a board is chosen, such as fine-tuning."""


def capabilities_of(design: Accelerator) -> Capabilities:
    """All that this design can do."""
    return ALL_CAPABILITIES - {each for each, met in REQUIREMENTS.items() if not met(design)}
