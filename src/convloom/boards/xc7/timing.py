"""Static timing analysis: the setup slack of every connection, given the delays of the wires."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from convloom.boards.routing import TimedPath
from convloom.boards.xc7.delays import Delays, bus_of, is_clock
from convloom.boards.xc7.names import source_name
from convloom.boards.xc7.netlist import CLOCK_BUFFER, FLIP_FLOP, Cell, Netlist
from convloom.errors import Error

Floats = NDArray[np.float64]

_DEEPEST_LOGIC = 200
_TICKS = np.array([[1, 2], [2, 2]])
"""How many times a path must fit in the period, by whether its start and its end are fast."""
_ARC = np.dtype([("connection", np.intp), ("net", np.intp), ("delay", float)])
_CHECK = np.dtype([("connection", np.intp), ("clock", np.intp), ("setup", float)])


class TimingGraph:
    """A netlist's paths. A *connection* joins a net to one cell that uses it.

    The design has one clock, and perhaps `fast_clock` at twice its rate and in phase with it. Paths
    from and to the part's pins are not timed. Any other port that the delays do not cover is an
    error.
    """

    def __init__(self, netlist: Netlist, delays: Delays, fast_clock: str | None = None) -> None:
        self.connections: list[tuple[str, Cell]] = []
        self._netlist, self._nets = netlist, {net: at for at, net in enumerate(netlist.drivers)}
        self._arcs: list[tuple[int, int, float]] = []
        self._launches: list[tuple[int, int, float]] = []
        self._checks: list[tuple[int, int, float]] = []
        self._clocks: set[str] = set()
        self._fast_clock, self.shortest_period_ns = fast_clock, 0.0
        for cell in netlist.cells:
            self._add(cell, delays)
        sources = [netlist.drivers[net].type for net in self._clocks]
        if sources != [CLOCK_BUFFER] * len(sources) or len(self._clocks - {fast_clock}) != 1:
            raise Error(f"timing needs one global clock and its double, not {sorted(self._clocks)}")
        self.net_of = np.array([self._nets[net] for net, _ in self.connections], np.intp)
        self.is_clock = np.isin(self.net_of, [self._nets[net] for net in self._clocks])
        self.is_fast = self.net_of == self._nets.get(fast_clock or "", -1)
        self.launches = np.array(self._launches, _ARC)
        self.checks = np.array(self._checks, _CHECK)
        self.levels = self._levels(np.array(self._arcs, _ARC))
        self.net_count = len(self._nets)

    def driver_of(self, net: str) -> Cell:
        """The cell that drives a net."""
        return self._netlist.drivers[net]

    def _add(self, cell: Cell, delays: Delays) -> None:
        timing, netlist = delays.of(cell), self._netlist
        ticks = 1 + (self._fast_clock in cell.inputs.values())
        self.shortest_period_ns = max(self.shortest_period_ns, ticks * timing.shortest_period_ns)
        numbers: dict[str, int] = {}
        inputs, clock = set(), None
        for port, net in cell.inputs.items():
            if netlist.is_constant(net) or (
                netlist.drivers[net].is_boundary and not is_clock(port)
            ):
                continue
            if net not in numbers:
                numbers[net] = len(self.connections)
                self.connections.append((net, cell))
            if is_clock(port):
                clock = numbers[net]
                self._clocks.add(net)
            else:
                inputs.add((bus_of(cell, port), numbers[net]))

        def untimed(bus: str) -> Error:
            return Error(f"there is no timing for the port {bus} of {source_name(cell.name)}")

        sources = {bus for bus, _ in timing.through}
        for bus, connection in sorted(inputs):
            if bus in timing.setup and clock is not None:
                self._checks.append((connection, clock, timing.setup[bus]))
            elif bus not in sources:
                raise untimed(bus)
        results = {bus for _, bus in timing.through}
        for port, net in cell.outputs.items():
            if not netlist.users[net]:
                continue
            output = bus_of(cell, port)
            if output in timing.clock_to_output and clock is not None:
                self._launches.append((clock, self._nets[net], timing.clock_to_output[output]))
            elif output not in results:
                raise untimed(output)
            self._arcs += sorted(
                (connection, self._nets[net], timing.through[bus, output])
                for bus, connection in inputs
                if (bus, output) in timing.through
            )

    def _levels(self, arcs: NDArray[Any]) -> list[NDArray[Any]]:
        """The arcs in groups, each of which depends only on those before it."""
        depth, starts = np.zeros(len(self._nets), np.intp), self.net_of[arcs["connection"]]
        for _ in range(_DEEPEST_LOGIC):
            late = depth[starts] >= depth[arcs["net"]]
            if not late.any():
                return [arcs[depth[arcs["net"]] == at] for at in range(1, depth.max() + 1)]
            np.maximum.at(depth, arcs["net"][late], depth[starts[late]] + 1)
        net = self.connections[arcs["connection"][late][0]][0]
        raise Error(f"the design has a loop of logic, at or before {source_name(net)}")


class Analysis:
    """The timing of a graph, given the wire delay of each of its connections.

    `period_ns` is the slow clock's. A path that starts or ends on the fast clock has half of it.
    Arrays of times have a row for the paths from, or to, the slow clock, and one for the fast.
    """

    def __init__(self, graph: TimingGraph, wire_ns: Floats) -> None:
        self._graph, self._wire = graph, wire_ns
        self._arrival = np.full((2, graph.net_count), -np.inf)
        launches, checks = graph.launches, graph.checks
        clocks = launches["connection"]
        rows = graph.is_fast[clocks].astype(np.intp)
        self._arrival[rows, launches["net"]] = wire_ns[clocks] + launches["delay"]
        for arcs in graph.levels:
            for row, reached in zip(self._arrival, self._at(arcs["connection"]), strict=True):
                np.maximum.at(row, arcs["net"], reached + arcs["delay"])
        self._margins = checks["setup"] - wire_ns[checks["clock"]]
        self._ends_fast = graph.is_fast[checks["clock"]].astype(np.intp)
        periods = (self._at(checks["connection"]) + self._margins) * _TICKS[:, self._ends_fast]
        self._periods, self._starts_fast = periods.max(axis=0), periods.argmax(axis=0)
        self.period_ns = float(self._periods.max(initial=graph.shortest_period_ns))

    def _at(self, connections: Any) -> Any:
        """When the signals reach their users."""
        return self._arrival[:, self._graph.net_of[connections]] + self._wire[connections]

    def longest_through(self) -> Floats:
        """For each connection, the period that the longest path through it needs."""
        graph, reached = self._graph, self._at(slice(None))
        longest = np.full(len(self._wire), -np.inf)
        for fast in np.unique(self._ends_fast):
            after_connection = np.full(len(self._wire), -np.inf)
            after_net = np.full(graph.net_count, -np.inf)
            own = self._ends_fast == fast
            steps = [(graph.checks["connection"][own], self._margins[own], None)]
            steps += [(a["connection"], a["delay"], a["net"]) for a in reversed(graph.levels)]
            for connections, delays, nets in steps:
                rest = delays if nets is None else delays + after_net[nets]
                np.maximum.at(after_connection, connections, rest)
                np.maximum.at(after_net, graph.net_of[connections], rest + self._wire[connections])
            periods = (reached + after_connection) * _TICKS[:, fast, None]
            longest = np.maximum(longest, periods.max(axis=0))
        return longest

    def worst_paths(self, count: int) -> list[TimedPath]:
        """The longest paths. Of those that differ only in numbers, as a bus's do, one is given."""
        graph = self._graph
        paths: dict[str, TimedPath] = {}
        arcs = np.concatenate([np.empty(0, _ARC), *graph.levels])
        ends = set()
        for check in np.argsort(-self._periods, kind="stable"):
            if len(paths) == count or not np.isfinite(self._periods[check]):
                break
            end = _without_numbers(_register_name(self._cell_of(check)))
            if end not in ends:
                ends.add(end)
                path = self._trace(check, arcs)
                paths.setdefault(_without_numbers(path.start), path)
        return list(paths.values())

    def _cell_of(self, check: Any) -> Cell:
        return self._graph.connections[int(self._graph.checks["connection"][check])][1]

    def _trace(self, check: Any, arcs: NDArray[Any]) -> TimedPath:
        graph, end = self._graph, self._cell_of(check)
        (connection, capture, setup), row = graph.checks[check], self._starts_fast[check]
        steps, wire_ns = [(float(setup), f"setup of {end.primitive} {_register_name(end)}")], 0.0
        while True:
            net, number = graph.connections[connection][0], graph.net_of[connection]
            driver = graph.driver_of(net)
            wire_ns += self._wire[connection]
            steps.append(
                (float(self._wire[connection]), f"wire {source_name(net)}".partition(" $")[0])
            )
            into = arcs[arcs["net"] == number]
            reached = self._at(into["connection"])[row] + into["delay"]
            if not len(into) or reached.max() < self._arrival[row, number]:
                break
            connection, _, delay = into[reached.argmax()]
            steps.append((float(delay), driver.primitive))
        launch, _, delay = graph.launches[graph.launches["net"] == number][0]
        start = _register_name(driver)
        steps.append((float(delay), f"clock to output of {driver.primitive} {start}"))
        steps.append((float(self._wire[launch] - self._wire[capture]), "clock skew"))
        lines = "\n".join(f"{delay:5.2f} ns {what}" for delay, what in reversed(steps))
        lines += "\nin half a cycle" * bool(row or self._ends_fast[check])
        period_ns, wire_ns = round(float(self._periods[check]), 3), round(float(wire_ns), 3)
        return TimedPath(start, _register_name(end), period_ns, wire_ns, lines)


def _register_name(cell: Cell) -> str:
    """A flip-flop or a shift register is known by its output, and a larger cell by its name."""
    is_one_bit = cell.type == FLIP_FLOP or cell.is_shift_register
    return source_name(min(cell.outputs.values()) if is_one_bit else cell.name)


def _without_numbers(name: str) -> str:
    return "".join(letter for letter in name if not letter.isdigit())
