"""The delays of cells, from Project X-Ray's SDF files. All are the slow corner's, in ns."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from convloom.boards.xc7.names import source_name
from convloom.boards.xc7.netlist import CARRY, DSP, FLIP_FLOP, LUT, RAM18, RAM36, Cell
from convloom.errors import Error

_ENTRY = re.compile(
    r"\((IOPATH|SETUP|RECOVERY|INTERCONNECT) (\w+) (?:\(posedge )?(\w+)\)? ((?:\([-\d.:]+\))+)"
)
_DSP_CONDITION = re.compile(
    r"([A-Z]+REG|[AB]_INPUT|USE_DPORT|USE_MULT|USE_PATTERN_DETECT)_(NO_PATDET|[A-Z]+|\d)"
)
_DSP_DEFAULTS = {"USE_PATTERN_DETECT": "NO_PATDET"}
_DSP_INPUT_REGISTERS = ("AREG", "BREG", "CREG", "DREG")
# For each bus of a block RAM, its name in the SDF. The slowest of a bus's modes stands for all.
_RAM_BUSES = {
    "ADDRARDADDR": "ADDRAU",
    "ADDRBWRADDR": "ADDRBU",
    "WEA": "WEAU",
    "WEBWE": "WEBU",
    "ENARDEN": "ENARDENU",
    "ENBWREN": "ENBWRENU",
    **{bus: f"{bus}U" for bus in ("DIADI", "DIBDI", "DIPADIP", "DIPBDIP")},
    **{bus: f"{bus}U" for bus in ("DOADO", "DOBDO", "DOPADOP", "DOPBDOP")},
}


class _Entry(NamedTuple):
    variant: str
    kind: str
    start: str
    end: str
    delay_ns: float


@dataclass
class CellTiming:
    """A cell's delays, by the buses of its ports."""

    through: dict[tuple[str, str], float] = field(default_factory=dict)
    """From an input to an output."""
    setup: dict[str, float] = field(default_factory=dict)
    clock_to_output: dict[str, float] = field(default_factory=dict)
    shortest_period_ns: float = 0.0
    """What the paths between the cell's own registers need."""


def bus_of(cell: Cell, port: str) -> str:
    """The name under which a port's delays are listed."""
    if cell.type in (DSP, RAM18, RAM36):
        bus = port.rstrip("0123456789") if not port.startswith("CE") else port
        return bus[:-1] if cell.type == RAM36 and bus[-1] in "LU" else bus
    return port


def is_clock(port: str) -> bool:
    """Whether a port takes a clock."""
    return port == "CK" or "CLK" in port


def _read_sdf(path: Path) -> list[_Entry]:
    entries = []
    for block in path.read_text().split('(CELLTYPE "')[1:]:
        variant = block[: block.index('"')]
        for kind, start, end, figures in _ENTRY.findall(block):
            slowest = max(map(float, re.findall(r"-?[\d.]+", figures)))
            entries.append(_Entry(variant, kind, start, end, slowest))
    return entries


def _timing_of(entries: list[_Entry]) -> CellTiming:
    """The slowest of the entries for each arc."""
    timing = CellTiming()
    for _, kind, start, end, delay in sorted(entries, key=lambda entry: entry.delay_ns):
        if kind != "IOPATH":
            timing.setup[start] = delay
        elif is_clock(start):
            timing.clock_to_output[end] = delay
        else:
            timing.through[start, end] = delay
    return timing


class Delays:
    """The timing of each kind of cell of one family, from a folder of SDF files."""

    def __init__(self, folder: Path) -> None:
        self._slice = _read_sdf(folder / "slicel.sdf") + _read_sdf(folder / "slicem.sdf")
        self._dsp = _read_sdf(folder / "DSP_L.sdf")
        self._ram = _read_sdf(folder / "BRAM_L.sdf")
        self._known: dict[object, CellTiming] = {}

    def of(self, cell: Cell) -> CellTiming:
        """A cell's timing. A kind of cell that has none is an error."""
        key = cell.type, cell.primitive, cell.type == DSP and tuple(cell.parameters.items())
        if key not in self._known:
            self._known[key] = self._look_up(cell)
        return self._known[key]

    def within_slices(self) -> list[tuple[str, float]]:
        """The delays of the switches inside a slice, each with a pattern for nextpnr's names.

        nextpnr gives every one of them a token 20 ps. The first pattern that matches counts.
        """
        through_a_lut = max(e.delay_ns for e in self._variants("LUT6"))
        return [
            (r"\.[A-D]MUX/.*CO3$", self._link("carry4_co3", "dmux")),
            (r"\.[A-D]MUX/.*_O[0-3]$", self._link(r"carry4_o\d", ".mux")),
            (r"\.[A-D]MUX/", self._link(r".5ff|.[56]lut|carry4_co[0-2]", ".mux")),
            (r"FFMUX_OUT/.*\.[A-D]X$", self._link(".x", ".5?ff")),
            (r"FFMUX_OUT/", self._link(r".[56]lut|carry4_o\d", ".5?ff")),
            (r"CEUSEDMUX_OUT/", self._link("ce", ".5?ff")),
            (r"SRUSEDMUX_OUT/", self._link("sr", ".5?ff")),
            (r"CY0_OUT/.*\.[A-D]X$", self._link(".x", r"di\d")),
            (r"ADI1MUX_OUT/.*\.(?!AI)\w+$|[BC]DI1MUX_OUT/.*\.DI$", self._link(".i", ".[56]lut")),
            (r"_[A-D]/CLB\w+_[A-D][1-6]$", through_a_lut),
        ]

    def _variants(self, pattern: str) -> list[_Entry]:
        return [entry for entry in self._slice if re.fullmatch(pattern, entry.variant)]

    def _link(self, start: str, end: str) -> float:
        return max(self._links(start, end))

    def _links(self, start: str, end: str) -> list[float]:
        return [
            entry.delay_ns
            for entry in self._variants("ROUTING_BEL")
            if re.fullmatch(start, entry.start) and re.fullmatch(end, entry.end)
        ]

    def _look_up(self, cell: Cell) -> CellTiming:
        if cell.is_lut_ram:
            return _timing_of(self._variants("LUT_OR_MEM[56]LRAM"))
        if cell.is_shift_register:
            return _timing_of(self._variants("LUT6|LUT_OR_MEM6SHFREG"))
        if cell.type == LUT:
            return _timing_of(self._variants("LUT[56]"))
        if cell.type == CARRY:
            return _timing_of(self._variants("CARRY4(_O5)?"))
        if cell.type == FLIP_FLOP and cell.primitive in ("FDRE", "FDSE"):
            return self._flip_flop()
        if cell.type in (RAM18, RAM36):
            return self._block_ram()
        if cell.type == DSP:
            return self._dsp_timing(cell.parameters)
        kind = cell.primitive or cell.type
        raise Error(f"there is no timing for {source_name(cell.name)}, a {kind}")

    def _flip_flop(self) -> CellTiming:
        """The SDF has no setup time for a synchronous reset, so the recovery time stands for it."""
        bare = _timing_of(self._variants("(FF_INIT|REG_INIT_FF)(_Q[HL])?"))
        clock = self._links("clk", ".5?ff")
        ports = {"D": "DIN", "CE": "CE", "SR": "SR"}
        return CellTiming(
            setup={port: bare.setup[name] - min(clock) for port, name in ports.items()},
            clock_to_output={"Q": bare.clock_to_output["Q"] + max(clock)},
        )

    def _block_ram(self) -> CellTiming:
        listed = _timing_of([e for e in self._ram if not re.search("ECC_[A-Z]+_TRUE", e.variant)])

        def by_bus(delays: dict[str, float]) -> dict[str, float]:
            return {bus: delays[name] for bus, name in _RAM_BUSES.items() if name in delays}

        return CellTiming(
            setup=by_bus(listed.setup), clock_to_output=by_bus(listed.clock_to_output)
        )

    def _dsp_timing(self, parameters: dict[str, str]) -> CellTiming:
        """The SDF names each variant by the parameters under which it holds."""

        def under(given: dict[str, str]) -> CellTiming:
            def holds(variant: str) -> bool:
                # One variant names DREG twice, and the first is meant.
                conditions = dict(reversed(_DSP_CONDITION.findall(variant)))
                return all(given.get(name) == value for name, value in conditions.items())

            return _timing_of([entry for entry in self._dsp if holds(entry.variant)])

        given = _DSP_DEFAULTS | parameters
        timing = under(given)
        # The SDF has no paths between a DSP's own registers. From the first of them, a path is no
        # longer than from the pin with those registers left out, after the slowest clock to output.
        # From the pre-adder's register, it is no longer than from a pin with no pre-adder.
        bypassed = given | dict.fromkeys(_DSP_INPUT_REGISTERS, "0")
        variants = bypassed, bypassed | {"ADREG": "0", "USE_DPORT": "FALSE"}
        setups = [delay for variant in variants for delay in under(variant).setup.values()]
        launch = max(e.delay_ns for e in self._dsp if (e.start, e.end) == ("CLK", "ACOUT"))
        timing.shortest_period_ns = launch + max(setups, default=0.0)
        return timing
