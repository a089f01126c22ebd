"""The instruction simulator: it executes the encoded program, and refuses any hazard."""

from convloom.simulation.sim.device import SimDevice

__all__ = ["SimDevice"]
