"""The 7-series cells that `convloom synth` counts, run by Verilator against the memory model."""

import json
import re
from contextlib import closing
from pathlib import Path

import pytest
from support.benches import small_network
from support.integer_networks import board_like, check_exact, mobile_network, random_network

from convloom.boards import synthesis, yosys
from convloom.gateware.cached import design_verilog
from convloom.simulation.rtl import RtlDevice, build, device
from convloom.toolcache import cached, digest, run_tool

pytestmark = pytest.mark.slow

# The smallest array on two clocks, with buffers just deep enough for each shape of block RAM.
BOARD = board_like(
    "mapped",
    inputs=8,
    outputs=8,
    lut_columns=2,
    lanes=2,
    accumulator_depth=256,
    activation_bytes=65536,
    activation_banks=4,
    weight_bytes=4096,
    twin_passes=1,
    twin_lanes=1,
)
BLOCK_RAMS = {"RAMB18E1": 2, "RAMB36E1": 4}


def cell_models(names, folder):
    """Yosys's own, from the Yosys that maps the design."""
    run_tool(
        "Yosys",
        [*yosys.find_yosys()[0], "-q", "-p", "write_file cells.v +/xilinx/cells_sim.v"],
        folder,
    )
    modules = re.finditer(r"(?ms)^module (\w+).*?^endmodule", (folder / "cells.v").read_text())
    return "\n".join(module[0] for module in modules if module[1] in names)


def with_block_ram(netlist):
    """Turns each block RAM into an instance of block_ram.v, if that models all that it uses."""

    def replace(found):
        kind, parameters, instance, pins = found.groups()
        given = dict(re.findall(r"\.(\w+)\((.*)\)", parameters))
        assert {given["DOA_REG"], given["DOB_REG"]} <= {"0", "32'sd0"}
        assert {given.get(f"RAM_EXTENSION_{port}", '"NONE"') for port in "AB"} == {'"NONE"'}
        kept = [
            f".{key}({value})" for key, value in given.items() if re.match("RAM_MODE|.*WIDTH", key)
        ]
        pins = [
            pin for pin in re.findall(r"\.\w+\(.*\)", pins) if "REG" not in pin.partition("(")[0]
        ]
        kept.append(f".BYTES({BLOCK_RAMS[kind]})")
        return f"  block_ram #({', '.join(kept)}) {instance} ({', '.join(pins)});"

    instances = rf"(?ms)^  ({'|'.join(BLOCK_RAMS)}) #\((.*?)^  \) (\S+) +\((.*?)^  \);"
    return re.sub(instances, replace, netlist) + Path(__file__).with_name("block_ram.v").read_text()


def synthesized(folder):
    """The cells that `synthesize` counts, and the netlist that it writes for them."""
    netlists = []

    def keeping_the_netlist(name, command, work, environment):
        printed = run_tool(name, command, work, environment)
        netlists.append((work / "net.v").read_text())
        return printed

    def uncached(_, name, make):
        (folder / name).write_bytes(make())
        return folder / name

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(yosys, "run_tool", keeping_the_netlist)
        patch.setattr(yosys, "cached", uncached)
        return json.dumps([synthesis.synthesize(BOARD).cells, netlists[0]]).encode()


@pytest.fixture(scope="module")
def mapped(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mapped")
    scripts = Path(yosys.__file__), Path(synthesis.__file__)
    key = digest(design_verilog(BOARD), yosys.find_yosys()[1], *scripts)
    path = cached("synthesis", f"{key}.json", lambda: synthesized(folder))
    cells, netlist = json.loads(path.read_bytes())
    return cells, with_block_ram(netlist) + cell_models(cells.keys() - BLOCK_RAMS, folder)


@pytest.fixture
def netlist_device(mapped, monkeypatch):
    # A few thousand cycles do not repay the time that optimising tens of thousands of cells takes.
    optimised = build._Build._compile
    monkeypatch.setattr(
        build._Build,
        "_compile",
        lambda self, name, level, *rest: optimised(
            self, name, "-O0" if "hot" in name else level, *rest
        ),
    )
    monkeypatch.setattr(device, "design_verilog", lambda *_: mapped[1])
    with closing(RtlDevice(BOARD, stall_seed=5)) as opened:
        yield opened


def test_every_kind_of_cell_is_in_it(mapped):
    cells, text = mapped
    assert {"DSP48E1", "RAMB18E1", "RAMB36E1", "RAM32M", "SRL16E", "CARRY4"} <= set(cells)
    assert '.RAM_MODE("SDP")' in text and '.RAM_MODE("TDP")' in text


def test_the_fast_clock_drives_only_flip_flops_and_dsps(mapped):
    netlist = mapped[1]
    buffers = re.findall(r"(?s)BUFG \S+ +\(\s*\.I\((.*?)\),\s*\.O\((.*?)\)", netlist)
    pads = dict(re.findall(r"(?s)IBUF \S+ +\(\s*\.I\((aclk\w*)\),\s*\.O\((.*?)\)", netlist))
    fast = dict(buffers)[pads["aclk_2x"]]
    cells = re.findall(r"(?ms)^  (\w+) (?:#\(|\S+ +\()(.*?)\);$", netlist)
    assert {kind for kind, pins in cells if f"({fast})" in pins} == {"BUFG", "FDRE", "DSP48E1"}


@pytest.mark.parametrize(
    "network",
    [small_network, lambda: random_network(3), lambda: mobile_network(18)],
    ids=["small", "random", "mobile"],
)
def test_a_network_is_exact(network, netlist_device):
    (measured,) = check_exact([netlist_device], BOARD, *network())
    assert measured.total.busy > 0
