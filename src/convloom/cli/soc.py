"""`convloom simulate`."""

from __future__ import annotations

import threading
from contextlib import closing, suppress

from convloom.boards import load_board
from convloom.cli.console import Bars, say, say_json
from convloom.soc.simulation.machine import SimulatedSoc
from convloom.soc.simulation.server import listen, serve


def simulate(name: str, address: str, as_json: bool) -> None:
    """Serves a simulated SoC until it is interrupted."""
    board = load_board(name)
    with listen(address) as wire:
        with Bars() as bars:
            soc = SimulatedSoc(board, lambda: bars.work(f"building the SoC of {name}, once", 0, 0))
        device = "{}:{}".format(*wire.getsockname())
        if as_json:
            say_json({"board": board.name, "device": device})
        else:
            say(f"Until Ctrl-C, a simulated {board.name} answers --backend board --device {device}")
        with closing(soc), suppress(KeyboardInterrupt):
            serve(soc, wire, threading.Event())
