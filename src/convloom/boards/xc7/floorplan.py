"""Gives every cell a place.

nextpnr's own placers do not see the timing of DSPs, and scatter DSPs and block RAMs once the design
needs nearly all of them. Here those get their sites first, and the logic settles around them.
"""

from __future__ import annotations

import numpy as np

from convloom.boards.xc7.anneal import Annealer
from convloom.boards.xc7.netlist import Netlist
from convloom.boards.xc7.pieces import group_cells, name_places
from convloom.boards.xc7.placement import Placement
from convloom.boards.xc7.sites import Kind, Sites
from convloom.boards.xc7.spread import Spreader
from convloom.boards.xc7.timing import TimingGraph

_STEPS_BETWEEN_TIMINGS = 15


def floorplan(netlist: Netlist, sites: Sites, graph: TimingGraph) -> dict[str, str] | None:
    """nextpnr's name for the place of each cell, or None if the design does not fit."""
    chains = group_cells(netlist, int((sites.kind == Kind.SLICE).sum()))
    placement = Placement(netlist, chains, sites, graph)
    pieces = placement.pieces
    for kind in (Kind.SLICE, Kind.DSP, Kind.RAM):
        if pieces["size"][pieces["kind"] == kind].sum() > 4 * (sites.kind == kind).sum():
            return None
    spreader, annealer = Spreader(placement), Annealer(placement)
    in_slices = pieces["kind"] == Kind.SLICE

    def spread(until: float, rounds: int) -> None:
        for _ in range(rounds):
            for _ in range(_STEPS_BETWEEN_TIMINGS):
                spreader.step()
            if spreader.overflow() < until:
                break
            if spreader.overflow() < 0.7:
                spreader.edges = placement.critical_edges(0.1)

    spread(until=0.4, rounds=50)
    if not annealer.legalise(~in_slices):
        return None
    for temperature in np.geomspace(600, 10, 10):
        annealer.anneal(spreader.edges, temperature, reach=3, sweeps=16)
    spread(until=0.12, rounds=15)
    if not annealer.legalise(in_slices):
        return None
    for temperature in np.geomspace(2.5, 0.25, 40):
        reach = 3 if temperature > 1.5 else 2
        annealer.anneal(placement.critical_edges(0.15), temperature, reach, sweeps=24)
    names = [sites.names[site] for site in placement.site_of]
    return name_places([piece for chain in chains for piece in chain], names)
