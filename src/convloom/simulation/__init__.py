"""Devices that stand in for a board: the instruction simulator and the RTL."""
