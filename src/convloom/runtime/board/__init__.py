"""The accelerator on a real board, under PYNQ or plain Linux."""

from convloom.runtime.board.device import BoardDevice

__all__ = ["BoardDevice"]
