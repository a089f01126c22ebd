"""A placement in progress: the pieces and their nets as arrays, and where each piece is."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from convloom.boards.xc7.netlist import CARRY, Netlist
from convloom.boards.xc7.pieces import Piece
from convloom.boards.xc7.sites import Kind, Sites
from convloom.boards.xc7.timing import Analysis, TimingGraph

_PIECE_FIELDS = "kind size bypasses clock controls write_enable has_carry pins below above"
PIECE = np.dtype([(name, np.int32) for name in _PIECE_FIELDS.split()])
"""`clock`, `controls` and `write_enable` number the different nets, from 1. `pins` counts the nets
that reach the piece through its tile's switch box. `below` and `above` count the rest of its chain.
"""
EDGE = np.dtype(
    [("from", np.int32), ("to", np.int32), ("weight", np.float32), ("allows", np.float32)]
)

# A wire's delay, fitted to nextpnr's routes on an xc7z020.
_DIRECT_NS, _WIRE_NS, _NS_PER_ROW, _NS_PER_DOUBLED_FANOUT = 0.05, 0.4, 0.038, 0.04
_DIRECT_PORTS = ("CIN", "PCIN", "ACIN", "BCIN")
_NEARLY_CRITICAL_NS = 0.6
_TIMING_SHARE = 0.15
_HEAVIEST_EDGE = 30.0
_LATE_SHARE = 0.01
_NEAR_ROWS = 12


class Placement:
    """`positions` holds each piece's x and y. `site_of` is -1 until the piece has a legal site."""

    def __init__(
        self, netlist: Netlist, chains: list[list[Piece]], sites: Sites, graph: TimingGraph
    ) -> None:
        self.sites, self._graph = sites, graph
        pieces = [piece for chain in chains for piece in chain]
        piece_of = {cell: at for at, piece in enumerate(pieces) for cell in piece.cells}
        self.positions = np.zeros((len(pieces), 2), np.float32)
        self.site_of = np.full(len(pieces), -1, np.int32)
        self.pieces = _describe(chains)

        edges = np.zeros(len(graph.connections), EDGE)
        edges["to"] = [piece_of[cell] for _, cell in graph.connections]
        edges["from"] = [
            piece_of.get(netlist.drivers[net], piece_of[cell]) for net, cell in graph.connections
        ]
        cascades = {
            net
            for cell in netlist.cells
            for port, net in cell.inputs.items()
            if port.startswith(_DIRECT_PORTS)
        }
        is_cascade = np.array([net in cascades for net, _ in graph.connections])
        self._is_routed = (edges["from"] != edges["to"]) & ~is_cascade
        self._edges = edges[self._is_routed]
        nets = graph.net_of[self._is_routed].astype(np.int64)
        ends = np.concatenate([self._edges["from"], self._edges["to"]])
        pin_nets, pin_pieces = np.divmod(np.unique(np.tile(nets, 2) << 32 | ends), 1 << 32)
        self.net_pieces = pin_pieces.astype(np.int32)
        self.net_starts = np.flatnonzero(np.diff(pin_nets, prepend=-1, append=-1)).astype(np.int32)
        fanout = np.bincount(pin_nets.astype(np.intp))[nets.astype(np.intp)] - 1
        self._fixed_ns = _WIRE_NS + _NS_PER_DOUBLED_FANOUT * np.log2(fanout)
        shared = {net for piece in pieces for net in piece.controls or ()}
        is_own = np.array([net not in shared for net, _ in graph.connections])[self._is_routed]
        inputs = np.unique(nets[is_own] << 32 | self._edges["to"][is_own]) % (1 << 32)
        pins = np.bincount(inputs.astype(np.intp), minlength=len(pieces))
        self.pieces["pins"] = pins * (self.pieces["kind"] == Kind.SLICE)

    def _lengths(self) -> NDArray[Any]:
        spans = self.positions[self._edges["from"]] - self.positions[self._edges["to"]]
        lengths: NDArray[Any] = np.abs(spans).sum(axis=1)
        return lengths

    def estimate_timing(self) -> Analysis:
        """The timing, with each wire's delay estimated from its length."""
        wire_ns = np.where(self._graph.is_clock, 0.0, _DIRECT_NS)
        wire_ns[self._is_routed] = self._fixed_ns + _NS_PER_ROW * self._lengths()
        return Analysis(self._graph, wire_ns)

    def critical_edges(self, renewal: float) -> NDArray[Any]:
        """Edges that pull the longest paths together.

        Their weights follow the present timing by the share `renewal`, so that a path which has
        just been shortened is not let go at once.
        """
        analysis = self.estimate_timing()
        longest = analysis.longest_through()[self._is_routed]
        urgency = np.exp((longest - analysis.period_ns) / _NEARLY_CRITICAL_NS)
        # The largest scale at which the limited weights add up to their share.
        scale, budget = 1.0, _TIMING_SHARE * len(self.net_pieces)
        for _ in range(8):
            weights = np.minimum(urgency * scale, _HEAVIEST_EDGE)
            scale *= budget / max(weights.sum(), 1e-9)
        self._edges["weight"] += renewal * (weights - self._edges["weight"])
        # Lengths that would bring all paths down to what nearly all of them reach already.
        goal_ns = np.quantile(longest[np.isfinite(longest)], 1 - _LATE_SHARE)
        spare = (goal_ns - longest) / _NS_PER_ROW / 2
        self._edges["allows"] = np.maximum(self._lengths() + spare, 0)
        pulling: NDArray[Any] = self._edges[(self._edges["weight"] > 0.1) | (spare < _NEAR_ROWS)]
        return pulling


def _describe(chains: list[list[Piece]]) -> NDArray[Any]:
    numbers: dict[object, int] = {None: 0}
    return np.array(
        [
            (
                *(piece.kind, piece.size, len(piece.bypasses)),
                *(
                    numbers.setdefault(n, len(numbers))
                    for n in (piece.clock, piece.controls, piece.write_enable)
                ),
                *(any(cell.type == CARRY for cell in piece.cells), 0, at, len(chain) - 1 - at),
            )
            for chain in chains
            for at, piece in enumerate(chain)
        ],
        PIECE,
    )
