"""`convloom hardware`: its Verilog under Verilator, its Tcl under tclsh, its overlay under dtc."""

import json
import os
import re
import subprocess
from collections import Counter, defaultdict
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support.toys import save_image, squares

import convloom.boards
from convloom.boards import load_board
from convloom.boards.description import read_board_file
from convloom.boards.writing import save_board
from convloom.contract.registers import REGISTERS
from convloom.export import hardware
from convloom.gateware.cached import design_verilog
from convloom.simulation.rtl.build import find_verilator

ZYNQS = ["pynq-z2", "zcu102", "kv260", "kv260-small"]
PYNQ_Z2 = (Path(convloom.boards.__file__).parent / "builtin/pynq-z2.toml").read_text()
FOLDER = "my [design] $1"


@pytest.fixture(autouse=True)
def one_core(monkeypatch):
    """Every board gets the Verilog that the other tests have already generated."""
    core = design_verilog(load_board("pynq-z2"))
    monkeypatch.setattr(hardware, "design_verilog", lambda board: core)
    return core


@pytest.fixture
def vivado(command, tool):
    """Exports a board and runs its script. Gives the calls, and the message if it failed."""

    def run(board, *options, scenario="", paths_ns="3"):
        command("hardware", "--board", board, "-o", FOLDER)
        line = [tool("tclsh", "tcl"), Path(__file__).with_name("vivado.tcl"), f"{FOLDER}/build.tcl"]
        environment = os.environ | {"SCENARIO": scenario, "PATHS_NS": paths_ns, "LC_ALL": "C.UTF-8"}
        done = subprocess.run([*line, *options], env=environment, capture_output=True, text=True)
        calls = [
            [bytes.fromhex(word).decode() for word in call.split(",")]
            for call in re.findall(r"^CALL (.*)", done.stdout, re.MULTILINE)
        ]
        assert bool(done.returncode) == bool(done.stderr)
        run.said = re.findall(r"^convloom: (.*)", done.stdout, re.MULTILINE)
        return calls, done.stderr.partition("\n    while")[0]

    return run


def arguments(calls, name):
    return [call[1:] for call in calls if call[0] == name]


def settings(calls):
    """Each cell's CONFIG properties."""
    found = defaultdict(dict)
    for flag, listed, cell in arguments(calls, "set_property"):
        if flag == "-dict":
            found[cell] |= dict(re.findall(r"CONFIG\.(\S+) (\S+)", listed))
    return found


def test_the_wrapper_marks_every_port_of_the_unchanged_core(command, one_core, tmp_path):
    command("hardware", "--board", "pynq-z2", "-o", "out")
    assert Path("out/rtl/convloom.v").read_text() == one_core
    wrapper = Path("out/rtl/convloom_axi.v").read_text()
    marked = re.findall(r'INFO = "\S+ (\w+) (\w+)" \*\)\n(?:.*PARAM.*\n)?.* (\w+),?\n', wrapper)
    header = re.search(r"module convloom\((.*?)\);", one_core, re.DOTALL)[1]
    assert sorted(port for *_, port in marked) == sorted(re.findall(r"\w+", header))
    assert all(port == f"{bus}_{pin.lower()}" for bus, pin, port in marked if "axi" in bus)
    # Against the core's own declarations alone: a whole lint takes long, and has its own test.
    top = one_core[one_core.index("module convloom(") :].partition("endmodule")[0]
    ports = "\n".join(re.findall(r"^  (?:input|output) .*", top, re.MULTILINE))
    Path("ports.v").write_text(f"module convloom({header});\n{ports}\nendmodule\n")
    verilator = find_verilator()
    lint = [verilator.program, "--lint-only", "--default-language", "1364-2001"]
    environment = os.environ | {"VERILATOR_ROOT": str(verilator.root)}
    subprocess.run([*lint, "out/rtl/convloom_axi.v", "ports.v"], env=environment, check=True)


@pytest.mark.parametrize("board", ZYNQS)
def test_the_design_is_whole(vivado, board):
    calls, failure = vivado(board, "ila")
    assert not failure
    made = {path.name for path in Path(FOLDER).rglob("*")}
    assert {"convloom.bit", "convloom.hwh", "convloom.ltx", "power.txt"} <= made
    assert not {"convloom.xsa", "convloom.dtbo"} & made  # PYNQ would take them up.

    nets = arguments(calls, "connect_bd_net")
    assert max(Counter(sink for _, sink in nets).values()) == 1
    driver = {sink: source for source, sink in nets}
    clocks = {sink for sink in driver if sink.lower().endswith("clk")}
    assert {driver[sink] for sink in clocks} == {"clock/clk_out1"}
    # Three for each link, three on the processor, and the reset, the accelerator and the ILA.
    assert len(clocks) == 15
    assert sum(sink.lower().endswith("aresetn") for sink in driver) == 10
    assert driver["accelerator/aclk_2x"] == "clock/clk_out2"
    assert float(settings(calls)["clock"]["CLKOUT2_REQUESTED_OUT_FREQ"]) == (
        2 * load_board(board).clock_mhz
    )
    assert ("CLKOUT2_MATCHED_ROUTING" in settings(calls)["clock"]) == (board != "pynq-z2")
    assert "accelerator/irq" in driver.values()
    assert float(settings(calls)["clock"]["CLKOUT1_REQUESTED_OUT_FREQ"]) == (
        load_board(board).clock_mhz
    )

    buses = {a: b for a, b in arguments(calls, "connect_bd_intf_net") if "ila/" not in b}
    segments = arguments(calls, "assign_bd_address")
    for port, hp in enumerate(("HP0", "HP2")):
        assert buses[f"accelerator/m_axi{port}"] == f"memory_link{port}/S00_AXI"
        assert buses[f"memory_link{port}/M00_AXI"].startswith(f"ps/S_AXI_{hp}")
        mapped = [words[-1] for words in segments if words[-2] == f"accelerator/m_axi{port}"]
        ends = ["LOWOCM"] if board == "pynq-z2" else ["LOW", "HIGH"]
        assert [name.rpartition("/")[2] for name in mapped] == [f"{hp}_DDR_{end}" for end in ends]
    assert buses["control_link/M00_AXI"] == "accelerator/s_axi"


@pytest.fixture(scope="module")
def vivados_names(real_pynq):
    """The names within each kind of cell, and those within any bus."""
    known, bus_words = {}, set()
    for name in ("Pynq-Z2", "ZCU104"):
        design = ElementTree.fromstring(real_pynq[f"boards/{name}/base/base.hwh"])
        for cell in design.iter("MODULE"):
            names = known.setdefault(cell.get("MODTYPE"), set())
            names |= {each.get("NAME") for each in cell.iter()}
        for bus in design.iter("BUSINTERFACE"):
            bus_words |= {each.get("NAME") or each.get("LOGICAL") for each in bus.iter()}
    # Those designs reach their registers by the LPD port, whose names differ by just that.
    known["zynq_ultra_ps_e"] |= {"M_AXI_HPM0_FPD", "maxihpm0_fpd_aclk"}
    # They use one output of the Clocking Wizard, which numbers its others alike.
    known["clk_wiz"].add("clk_out2")
    return known, bus_words


@pytest.mark.parametrize("board", ZYNQS)
def test_names_are_those_that_vivado_wrote_for_pynqs_own_designs(vivado, vivados_names, board):
    known, bus_words = vivados_names
    calls, _ = vivado(board)
    wrapper = Path(FOLDER, "rtl/convloom_axi.v").read_text()
    known["convloom_axi"] = set(re.findall(r'INFO = "\S+ (\w+)', wrapper))
    kinds = {words[-1]: words[-2].split(":")[2] for words in arguments(calls, "create_bd_cell")}
    used = [(cell, key) for cell, values in settings(calls).items() for key in values]
    for query in ("get_bd_pins", "get_bd_intf_pins"):
        used += [pin.split("/") for (pin,) in arguments(calls, query)]
    assert len(used) > 80
    assert [(cell, name) for cell, name in used if name not in known[kinds[cell]]] == []
    pins = re.findall(r'aximm:1.0 \w+ (\w+)"', wrapper)
    parameters = re.findall(r"(\w+) \w+", " ".join(re.findall(r'"(PROTOCOL.*)"', wrapper)))
    assert pins and parameters and {*pins, *parameters} <= bus_words


@pytest.mark.parametrize(
    ("scenario", "paths_ns", "clocks"),
    [
        ("", "6.6", [150]),
        ("", "6.668", [150, 147]),
        ("", "8", [150, 122]),
        ("", "8 8.5 8.4", [150, 122, 113]),
        ("pulse", "3", [150, 122]),
    ],
)
def test_a_missed_clock_is_lowered_by_the_slack(vivado, scenario, paths_ns, clocks):
    assert not vivado("pynq-z2", paths_ns="20 30 40 40")[1]  # Its reports must not stay.
    calls, failure = vivado("pynq-z2", scenario=scenario, paths_ns=paths_ns)
    assert not failure
    assert [
        float(mhz) for mhz in re.findall(r"CLKOUT1_REQUESTED_OUT_FREQ (\S+)", str(calls))
    ] == clocks
    reached = Path(FOLDER, "convloom.bit").read_text().strip()
    assert float(reached.split()[0]) == pytest.approx(clocks[-1], rel=0.01)
    assert vivado.said[-1].startswith(f"timing is met at {reached}")
    assert ("no recompiling" in vivado.said[-1]) == (len(clocks) > 1)
    assert reached in Path(FOLDER, "reports/clock.txt").read_text()
    assert len(list(Path(FOLDER).glob("reports/missed-*"))) == len(clocks) - 1


@pytest.mark.parametrize(
    ("scenario", "paths_ns", "message"),
    [
        ("", "8 10 13 17 22", "after 5 builds"),
        ("hold", "8", "hold slack of -0.021 ns, which no clock mends"),
        ("other report", "8", "has no summary of its slack"),
        ("too large", "3", "was not implemented"),
        ("other ratio", "3", "the second must be twice the first"),
        ("other clock", "3", "the nearest clock to 150.000 MHz is 160.0 MHz"),
    ],
)
def test_a_failed_build_leaves_no_bitstream(vivado, scenario, paths_ns, message):
    assert not vivado("pynq-z2", scenario="store")[1]
    assert message in vivado("pynq-z2", scenario=scenario, paths_ns=paths_ns)[1]
    assert not [*Path(FOLDER).glob("convloom.[bh]*"), *Path(FOLDER).glob("reports/clock.txt")]


def test_the_clocks_of_the_accelerator_alone_are_constrained_in_phase(command):
    command("hardware", "--board", "pynq-z2", "-o", "out")
    found = re.findall(r"-period (\S+) \[get_ports (\w+)", Path("out/rtl/clock.xdc").read_text())
    assert found == [("6.666", "aclk"), ("3.333", "aclk_2x")]


def test_a_released_board_file_builds_with_one_clock(vivado, monkeypatch):
    monkeypatch.setattr(hardware, "design_verilog", design_verilog)
    calls, failure = vivado(str(Path(__file__).parents[1] / "released/format-1/board.toml"))
    assert not failure and "CLKOUT2_USED" not in settings(calls)["clock"]
    assert not [path for path in Path(FOLDER).glob("rtl/*") if "aclk_2x" in path.read_text()]
    assert Path(FOLDER, "convloom.bit").read_text().strip() == "150 MHz"


def test_what_stops_the_script_early(vivado):
    assert "no option fast" in vivado("pynq-z2", "fast")[1]
    calls, failure = vivado("pynq-z2", "project")
    assert not failure and not arguments(calls, "launch_runs")
    assert "ila" not in settings(calls)


def test_names_stay_text(vivado):
    name = 'a [list b] $env(HOME) "} {\\ \n# SETTINGS 板'
    quoted = json.dumps(name, ensure_ascii=False)
    text = PYNQ_Z2.replace('"pynq-z2"', quoted).replace('"xc7z020clg400-1"', quoted)
    Path("board.toml").write_text(text, "utf-8")
    assert f"no board files for {name} (" in vivado("board.toml", scenario="no board")[1]
    assert arguments(vivado("board.toml")[0], "create_project")[0][-1] == name


@pytest.mark.parametrize(
    ("board", "cells", "registers", "interrupt"),
    [("pynq-z2", 1, "40000000 1000", "0 1d 4"), ("kv260", 2, "0 a0000000 0 1000", "0 59 4")],
)
def test_the_overlay_compiles_and_applies(command, tool, board, cells, registers, interrupt):
    def run(name, *words):
        line = [tool(name, "device-tree-compiler"), *words]
        return subprocess.run(line, check=True, capture_output=True, text=True).stdout.strip()

    clocks, controller = ("clkc", "intc") if cells == 1 else ("zynqmp_clk", "gic")
    Path("base.dts").write_text(
        f"/dts-v1/; / {{ #address-cells = <{cells}>; #size-cells = <{cells}>;"
        "fpga_full: fpga {}; zynqmp_reset: reset { #reset-cells = <1>; };"
        f"{clocks}: clocks {{ #clock-cells = <1>; }};"
        f"{controller}: gic {{ interrupt-controller; #interrupt-cells = <3>; }};"
        f"amba: axi {{ #address-cells = <{cells}>; #size-cells = <{cells}>; }}; }};"
    )
    printed = command("hardware", "--board", board, "-o", ".")
    for line in re.findall(r"dtc .*", printed):
        run(*line.split())
    run("dtc", "-@", "-o", "base.dtb", "base.dts")
    run("fdtoverlay", "-i", "base.dtb", "-o", "whole.dtb", *Path("linux").glob("*.dtbo"))
    for node in ("/reserved-memory/convloom-region", "/convloom-memory"):
        reg = run("fdtget", "-tx", "whole.dtb", node, "reg")
        assert reg == ("10000000 6000000" if cells == 1 else "0 50000000 0 c000000")
    found = [run("fdtget", "-tx", "whole.dtb", "/axi/convloom", p) for p in ("reg", "interrupts")]
    assert found == [registers, interrupt]
    assert run("fdtget", "whole.dtb", "/axi/udmabuf-convloom", "device-name") == "udmabuf-convloom"


def test_the_notebook_runs(command, make_machine, detector, tmp_path, capsys):
    command("hardware", "--board", "pynq-z2", "-o", ".")
    machine = make_machine("pynq")
    detector.save("net.loom")
    save_image(tmp_path / "photo.jpg", squares(red=(1, 4)))
    scope = {}
    for cell in json.loads(Path("convloom.ipynb").read_text())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]).replace("FRAMES = 10", "FRAMES = 2"), scope)
    assert len(scope["result"].boxes) == 1 and "cycles" in capsys.readouterr().out
    assert machine.downloads and not machine.buffers


def test_the_register_map_and_the_next_commands(command):
    printed = command("hardware", "--board", "pynq-z2", "-o", "my design")
    assert "cd 'my design'\n  vivado -mode batch -source build.tcl" in printed
    page = Path("my design/registers.md").read_text()
    header = Path("my design/convloom_registers.h").read_text()
    assert "| 0x000 | `identity` | read | 0x4c4f4f4d |" in page and "`inputs` | read | 16 |" in page
    offsets = re.findall(r"#define CONVLOOM_REG_(\w+) (0x\w+)u", header)
    assert {name.lower(): int(at, 16) for name, at in offsets} == {
        name: each.offset_bytes for name, each in REGISTERS.items()
    }


def test_a_board_without_a_processor_gets_the_verilog_alone(command):
    Path("plain.toml").write_text(PYNQ_Z2.partition("[zynq]")[0])
    printed = json.loads(command("hardware", "--board", "plain.toml", "-o", "out", "--json"))
    assert "rtl/convloom.v" in printed["files"] and not Path("out/build.tcl").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0x4000_0000", "0x4000_0800", "control_address is 0x40000800, but must be a multiple"),
        ("0x4000_0000", "0xA000_0000", "from 0x40000000 to 0x7ffff000"),
        ("100_663_296", "1000", "dma_buffer_bytes is 1000"),
        ("[zynq]", "[zynq]\ndma_buffer_address = 0x3f00_0000", "region ends by 0x40000000"),
        ('"xc7z020clg400-1"', '" "', "zynq.part is empty"),
        ("board_part", "board_parts", "zynq.board_parts is unknown (did you mean board_part?)"),
        ('"xc7"', '"ecp5"', "[zynq] needs a part.family of xc7 or xcup"),
    ],
)
def test_a_bad_zynq_table(command, old, new, message):
    Path("bad.toml").write_text(re.sub(r"twin.*\n", "", PYNQ_Z2).replace(old, new))
    assert message in command("hardware", "--board", "bad.toml", "-o", "out", fails=True)
    assert not Path("out").exists()


def test_a_written_board_file_keeps_its_zynq_table(tmp_path):
    board, zynq = read_board_file("kv260")
    save_board(board, tmp_path / "copy.toml", "A copy.", zynq)
    assert zynq and read_board_file(tmp_path / "copy.toml") == (board, zynq)


def test_the_users_edits_are_never_overwritten(command):
    command("hardware", "--board", "pynq-z2", "-o", "out")
    command("hardware", "--board", "zcu102", "-o", "out")
    Path("out/constraints.xdc").write_text("# mine")
    message = command("hardware", "--board", "kv260", "-o", "out", fails=True)
    assert "constraints.xdc is not as convloom left it" in message
    assert Path("out/constraints.xdc").read_text() == "# mine"
    assert "zcu102" in Path("out/build.tcl").read_text()
    message = command("hardware", "--board", "kv260", "-o", "out/build.tcl", fails=True)
    assert "cannot make the folder" in message
