"""The accelerator's Verilog under Verilator, as a `Device`."""

from convloom.simulation.rtl.device import RtlDevice

__all__ = ["RtlDevice"]
