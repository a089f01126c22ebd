"""Groups cells into the pieces that are placed, and gives each cell its place within a site.

A slice has four quarters, each with a LUT, two flip-flops and a bypass input. A flip-flop that
its quarter's LUT or carry does not feed needs the bypass. A slice's flip-flops share their clock,
enable and reset.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from convloom.boards.xc7.delays import is_clock
from convloom.boards.xc7.names import source_name
from convloom.boards.xc7.netlist import (
    CARRY,
    DSP,
    FLIP_FLOP,
    LUT,
    RAM18,
    RAM36,
    Cell,
    Netlist,
)
from convloom.boards.xc7.sites import Kind
from convloom.errors import Error

QUARTERS = "ABCD"
_ANY_QUARTER = "?"
_EASY_FULLNESS = 0.8


@dataclass(eq=False)
class Piece:
    """Cells that share a site, each with the name of its place there.

    `size` is the quarters of the site that it fills, and `bypasses` names the quarters whose
    bypass input it uses or blocks.
    """

    kind: Kind
    size: int
    cells: dict[Cell, str] = field(default_factory=dict)
    bypasses: str = ""
    controls: tuple[str | None, ...] | None = None
    """The nets that its flip-flops need of the slice."""
    write_enable: str | None = None
    """That of its LUT RAM or shift register."""

    @property
    def clock(self) -> str | None:
        """The one clock that its slice can have."""
        nets = (net for cell in self.cells for port, net in cell.inputs.items() if is_clock(port))
        return next(nets, None)


def _controls(flip_flop: Cell) -> tuple[str | None, ...]:
    return tuple(flip_flop.inputs.get(port) for port in ("CK", "CE", "SR"))


class _Grouping:
    def __init__(self, netlist: Netlist) -> None:
        self._netlist = netlist
        self._taken: set[Cell] = set()

    def chains(self) -> list[list[Piece]]:
        cells, chains = self._netlist.cells, []
        for kind, port, make in ((CARRY, "CIN", self._carry), (DSP, "PCIN0", self._dsp)):
            links = [cell for cell in cells if cell.type == kind]
            above = {self._netlist.drivers.get(cell.inputs.get(port, "")): cell for cell in links}
            for cell in (cell for cell in links if port not in cell.inputs):
                chain = [make(cell)]
                while cell in above:
                    cell = above[cell]
                    chain.append(make(cell))
                chains.append(chain)
        chains += ([piece] for piece in self._lut_rams(c for c in cells if c.is_lut_ram))
        for kinds in ((LUT,), (FLIP_FLOP, RAM18, RAM36)):
            rest = [cell for cell in cells if cell.type in kinds and cell not in self._taken]
            chains += ([self._single(cell)] for cell in rest)
        for cell in cells:
            if cell not in self._taken:
                raise Error(f"cannot place {source_name(cell.name)}, a {cell.primitive}")
        return chains

    def _put(self, piece: Piece, cell: Cell, place: str) -> Piece:
        piece.cells[cell] = place
        self._taken.add(cell)
        return piece

    def _add_flip_flop(self, piece: Piece, net: str | None, quarter: str) -> bool:
        """Adds a flip-flop that the net feeds, if one is free and agrees with the others."""
        for user, port in self._netlist.users[net] if net else ():
            if (
                user.type != FLIP_FLOP
                or port != "D"
                or piece.clock not in (None, user.inputs["CK"])
            ):
                continue
            if piece.controls in (None, _controls(user)):
                piece.controls = _controls(user)
                self._put(piece, user, f"{quarter}FF")
                return True
        return False

    def _carry(self, cell: Cell) -> Piece:
        piece = self._put(Piece(Kind.SLICE, 0), cell, "CARRY4")
        for bit, quarter in enumerate(QUARTERS):
            for port, lut in ((f"S{bit}", "6LUT"), (f"DI{bit}", "5LUT")):
                if port in cell.inputs and not (lut == "5LUT" and bit in cell.bypassed):
                    driver = self._netlist.drivers[cell.inputs[port]]
                    driver.outputs = {f"O{lut[0]}": cell.inputs[port]}
                    self._put(piece, driver, quarter + lut).size = bit + 1
            net = cell.outputs.get(f"O{bit}", "")
            # A sum that also leaves the slice takes the way out of the second flip-flop.
            crowded = self._add_flip_flop(piece, net, quarter) and len(self._netlist.users[net]) > 1
            if crowded or bit in cell.bypassed or (bit == 0 and "CYINIT" in cell.inputs):
                piece.bypasses += quarter
        return piece

    def _dsp(self, cell: Cell) -> Piece:
        return self._put(Piece(Kind.DSP, 4), cell, "DSP48E1")

    def _lut_rams(self, cells: Iterable[Cell]) -> Iterable[Piece]:
        """nextpnr names the LUTs of a RAM32M or a RAM64M by their quarters."""
        pieces: dict[str, Piece] = {}
        for cell in cells:
            if found := re.fullmatch(r"(.*)/DPR([0-3])(_[01])?", cell.name):
                new = Piece(Kind.SLICE, 4, bypasses=QUARTERS, write_enable=cell.inputs["WE"])
                place = QUARTERS[int(found[2])] + ("5LUT" if found[3] == "_0" else "6LUT")
                self._put(pieces.setdefault(found[1], new), cell, place)
        return pieces.values()

    def _single(self, cell: Cell) -> Piece:
        if cell.is_lut_ram:
            raise Error(f"cannot place {source_name(cell.name)}, a LUT RAM of an unknown shape")
        if cell.type == FLIP_FLOP:
            piece = Piece(Kind.SLICE, 0, bypasses=_ANY_QUARTER, controls=_controls(cell))
            return self._put(piece, cell, f"{_ANY_QUARTER}FF")
        if cell.type != LUT:
            size = 4 if cell.type == RAM36 else 2
            return self._put(Piece(Kind.RAM, size), cell, cell.type.partition("_")[0])
        piece = self._put(Piece(Kind.SLICE, 1), cell, f"{_ANY_QUARTER}6LUT")
        if cell.is_shift_register:
            piece.bypasses, piece.write_enable = _ANY_QUARTER, cell.inputs["WE"]
        self._add_flip_flop(piece, cell.outputs.get("O6"), _ANY_QUARTER)
        return piece


def _part_from_flip_flops(chains: list[list[Piece]], netlist: Netlist, quarters: int) -> None:
    """Parts LUTs from their flip-flops, until the flip-flops need no more than so many quarters.

    A LUT alone can lie in a slice of any controls, and its flip-flop then takes a spare bypass.
    That costs a wire, so only LUTs that are the whole of their path are parted.
    """
    excess: Counter[object] = Counter()
    needed = 0
    for piece in (piece for chain in chains for piece in chain if piece.kind == Kind.SLICE):
        if piece.controls:
            excess[piece.controls] += piece.size - len(piece.bypasses)
        needed += len(piece.bypasses)
    needed += sum(max(each, 0) for each in excess.values())

    def spread(piece: Piece) -> int:
        """How many cells the LUT's inputs go to. The paths from those that go to many are long."""
        return sum(len(netlist.users[net]) for net in next(iter(piece.cells)).inputs.values())

    simple = [
        piece
        for piece, *rest in chains
        if not rest and piece.size == 1 and piece.controls and not piece.bypasses
        for lut in [next(iter(piece.cells))]
        if lut.type == LUT
        and all(netlist.drivers[n].type == FLIP_FLOP for n in lut.inputs.values())
    ]
    for piece in sorted(simple, key=spread):
        if needed > quarters and excess[piece.controls] > 1:
            needed, excess[piece.controls] = needed - 1, excess[piece.controls] - 2
            flip_flop, place = piece.cells.popitem()
            chains.append([Piece(Kind.SLICE, 0, {flip_flop: place}, _ANY_QUARTER, piece.controls)])
            piece.controls = None


def group_cells(netlist: Netlist, slices: int) -> list[list[Piece]]:
    """Every cell's piece, in chains that must lie on consecutive sites. Most have one piece."""
    chains = _Grouping(netlist).chains()
    _part_from_flip_flops(chains, netlist, int(4 * slices * _EASY_FULLNESS))
    return chains


def name_places(pieces: Sequence[Piece], sites: Sequence[str]) -> dict[str, str]:
    """nextpnr's name for the place of each cell, given the site of each piece."""
    by_site = defaultdict(list)
    for piece, site in zip(pieces, sites, strict=True):
        by_site[site].append(piece)
    places: dict[str, str] = {}
    for site, held in by_site.items():
        if held[0].kind == Kind.SLICE:
            places |= {cell.name: f"{site}.{place}" for cell, place in _fill_slice(held).items()}
            continue
        for half, piece in enumerate(held):
            ((cell, place),) = piece.cells.items()
            within = site.replace("RAMB36_X0Y0", f"RAMB18_X0Y{half}") if piece.size == 2 else site
            places[cell.name] = f"{within}.{place}"
    return places


def _fill_slice(pieces: list[Piece]) -> dict[Cell, str]:
    """A carry takes the first quarters, LUTs the next, and lone flip-flops what is left."""
    places: dict[Cell, str] = {}
    filled, bypasses = 0, set(QUARTERS)
    for piece in sorted(pieces, key=lambda p: (not p.size, _ANY_QUARTER in min(p.cells.values()))):
        if piece.size:
            quarter = QUARTERS[filled]
            filled += piece.size
        else:
            quarter = min(bypasses, key=lambda free: (f"{free}FF" in places.values(), free))
        bypasses -= set(piece.bypasses.replace(_ANY_QUARTER, quarter))
        for cell, place in piece.cells.items():
            place = place.replace(_ANY_QUARTER, quarter)
            places[cell] = f"{quarter}5FF" if place in places.values() else place
    return places
