"""Static timing, on netlists that are small enough to add up by hand."""

import functools
import random

import numpy as np
import pytest
from support.nextpnr import PART, nextpnr_or_skip

from convloom.boards.xc7.delays import Delays
from convloom.boards.xc7.names import source_name
from convloom.boards.xc7.netlist import DSP, FLIP_FLOP, LUT, RAM36, Cell, Netlist
from convloom.boards.xc7.timing import Analysis, TimingGraph
from convloom.errors import Error

CLOCK = Cell("buffer", "BUFGCTRL", {}, {"O": "clock"})
CLOCK_TO_Q, LUT_DELAY, SETUP = 0.518, 0.124, -0.161
UNREGISTERED = dict.fromkeys(("AREG", "BREG", "CREG", "DREG", "ADREG", "MREG", "PREG"), "0") | {
    "A_INPUT": "DIRECT",
    "B_INPUT": "DIRECT",
    "USE_DPORT": "FALSE",
    "USE_MULT": "MULTIPLY",
}


@pytest.fixture(scope="module")
def delays():
    return Delays(nextpnr_or_skip().device(PART).timings)


def flip_flop(name, data, clock="clock"):
    return Cell(f"${name}", FLIP_FLOP, {"CK": clock, "D": data}, {"Q": name}, primitive="FDRE")


def lut(name, *inputs):
    ports = {f"A{at + 1}": net for at, net in enumerate(inputs)}
    return Cell(f"${name}", LUT, ports, {"O6": name}, primitive=f"LUT{len(inputs)}")


def dsp(inputs, **parameters):
    inputs = {"CLK": "clock"} | inputs
    return Cell("product", DSP, inputs, {"P3": "p"}, UNREGISTERED | parameters, "DSP48E1")


def analyse(delays, cells, wire=lambda net, cell: 0.0):
    graph = TimingGraph(Netlist([CLOCK, *cells]), delays)
    return graph, Analysis(graph, np.array([wire(*each) for each in graph.connections], float))


@pytest.mark.parametrize(
    ("parameters", "port", "in_the_dsp"),
    [
        ({"PREG": "1"}, "A7", 3.722),
        ({"PREG": "1"}, "B17", 3.536),
        ({"PREG": "1"}, "C0", 1.701),
        ({"MREG": "1", "PREG": "1"}, "A7", 1.928),
        ({"AREG": "1", "PREG": "1"}, "A7", 0.362),
        ({"USE_DPORT": "TRUE", "PREG": "1"}, "D2", 4.951),
        ({"USE_DPORT": "TRUE", "ADREG": "1", "PREG": "1"}, "A7", 1.756),
        ({"BREG": "2", "PREG": "1"}, "CEB1", 0.514),
    ],
)
def test_a_slow_path_into_a_dsp_is_caught(delays, parameters, port, in_the_dsp):
    cells = [flip_flop("a", "p"), lut("b", "a"), dsp({port: "b"}, **parameters)]
    _, analysis = analyse(delays, cells, lambda net, _: 9.0 * (net == "b"))
    assert analysis.period_ns == pytest.approx(CLOCK_TO_Q + LUT_DELAY + 9 + in_the_dsp)
    worst = analysis.worst_paths(1)[0]
    assert (worst.start, worst.end, worst.wire_ns) == ("a", "product", 9)


def test_a_path_goes_through_a_dsp_without_registers(delays):
    cells = [flip_flop("a", "p"), dsp({"A0": "a"})]
    assert analyse(delays, cells)[1].period_ns == pytest.approx(CLOCK_TO_Q + 3.841 + SETUP)


def test_the_paths_inside_a_dsp_limit_the_clock(delays):
    cells = [flip_flop("a", "p"), dsp({"A0": "a"}, AREG="1", PREG="1")]
    assert analyse(delays, cells)[1].period_ns > 3.722


def test_a_block_rams_output_is_late(delays):
    inputs = {"CLKARDCLKL": "clock", "ADDRARDADDRL5": "a"}
    ram = Cell("ram", RAM36, inputs, {"DOADO3": "word"}, primitive="RAMB36E1")
    _, analysis = analyse(delays, [flip_flop("a", "word"), ram])
    periods = {path.end: path.period_ns for path in analysis.worst_paths(5)}
    assert periods == pytest.approx({"a": 2.454 + SETUP, "ram": CLOCK_TO_Q + 0.566})


def test_clock_skew_counts_both_ways(delays):
    cells = [flip_flop("early", "late"), flip_flop("late", "early")]
    _, analysis = analyse(delays, cells, lambda net, cell: net == "clock" and cell is cells[1])
    periods = {path.start: path.period_ns - CLOCK_TO_Q - SETUP for path in analysis.worst_paths(5)}
    assert periods == pytest.approx({"late": 1, "early": -1})


@pytest.mark.parametrize("start", ["clock", "fast"])
@pytest.mark.parametrize("end", ["clock", "fast"])
def test_a_path_that_touches_the_fast_clock_has_half_of_the_period(delays, start, end):
    cells = [CLOCK, Cell("double", "BUFGCTRL", {}, {"O": "fast"}), flip_flop("slow", "slow")]
    cells += [flip_flop("a", "a", start), lut("b", "a"), flip_flop("c", "b", end)]
    graph = TimingGraph(Netlist(cells), delays, "fast")
    wires = np.array([3.0 * (net == "b") for net, _ in graph.connections])
    ticks = 1 if start == end == "clock" else 2
    expected = ticks * (CLOCK_TO_Q + LUT_DELAY + 3 + SETUP)
    assert Analysis(graph, wires).period_ns == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(5))
def test_random_logic_agrees_with_a_search_of_every_path(delays, seed):
    rng = random.Random(seed)
    nets, gates = [f"r{at}" for at in range(6)], {}
    for at in range(40):
        gates[f"g{at}"] = lut(f"g{at}", *rng.sample(nets, rng.randint(1, 4)))
        nets.append(f"g{at}")
    registers = [flip_flop(name, rng.choice(nets[-12:])) for name in nets[:6]]
    wire = functools.cache(lambda net, cell: 0.0 if net == "clock" else rng.random())
    graph, analysis = analyse(delays, [*gates.values(), *registers], wire)

    def paths_to(cell):
        for net in set(cell.inputs.values()) - {"clock"}:
            for delay, way in paths_to(gates[net]) if net in gates else [(CLOCK_TO_Q, ())]:
                yield delay + LUT_DELAY * (net in gates) + wire(net, cell), (*way, (net, cell))

    longest = dict.fromkeys(graph.connections, -np.inf)
    for delay, way in (path for register in registers for path in paths_to(register)):
        longest |= {step: max(longest[step], delay + SETUP) for step in way}
    assert analysis.longest_through() == pytest.approx(list(longest.values()))
    assert analysis.period_ns == pytest.approx(max(longest.values()))
    steps = analysis.worst_paths(1)[0].steps.splitlines()
    assert sum(float(line.split()[0]) for line in steps) == pytest.approx(
        analysis.period_ns, abs=0.005 * len(steps)
    )


@pytest.mark.parametrize(
    ("cell", "error"),
    [
        (Cell("mux", "SELMUX2_1", {"S0": "a"}, {"OUT": "p"}, {}, "MUXF7"), "for mux, a MUXF7"),
        (Cell("l", FLIP_FLOP, {"D": "a"}, {"Q": "p"}, {}, "LDCE"), "no timing for l, a LDCE"),
        (dsp({"CEA2": "a"}), "no timing for the port CEA2 of product"),
        (Cell("ram", RAM36, {"CLKARDCLKL": "clock"}, {"SBITERR": "p"}), "port SBITERR of ram"),
        (flip_flop("p", "a", clock="a"), "one global clock"),
        (lut("p", "a", "p"), "a loop of logic, at or before p"),
    ],
)
def test_what_cannot_be_timed_is_an_error(delays, cell, error):
    with pytest.raises(Error, match=error):
        analyse(delays, [flip_flop("a", "p"), cell])


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("core.core.store.port0.level$12[3]", "store.port0.level[3]"),
        (r"core.$flatten\core.\output.\lane2.$mul$design.v:77$5", "output.lane2.mul (line 77)"),
        ("core.output.lane3.$design.v:231$mul", "output.lane3.mul (line 231)"),
    ],
)
def test_a_name_is_shown_as_the_gateware_has_it(name, shown):
    assert source_name(name) == shown
