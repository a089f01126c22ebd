"""`hardware --build`. The quick tests put a mock in the place of Yosys, nextpnr and ecppack."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from convloom.boards import description
from convloom.cli.hardware import hardware
from convloom.errors import Error, FileError, MissingToolError, UsageError
from convloom.soc import bitstream, design
from convloom.soc.multipliers import align_operands, place

BOARD_FILE = (Path(description.__file__).parent / "builtin/ecpix-5.toml").read_text()
SYSTEM, ETHERNET = "$glbnet$convloom.aclk", "$glbnet$eth_clocks_rx$TRELLIS_IO_IN"


@pytest.fixture
def report(board, tmp_path, monkeypatch):
    """What the mock of nextpnr will report."""
    monkeypatch.chdir(tmp_path)
    clocks = {SYSTEM: (75, 80.123), ETHERNET: (125, 150), "$glbnet$init": (25, 400)}
    report = {
        "fmax": {net: {"constraint": c, "achieved": a} for net, (c, a) in clocks.items()},
        "utilization": {"MULT18X18D": {"used": 156, "available": 156}},
    }

    def run_tool(name, command, folder):
        assert {"soc.v", "convloom.v", "soc.lpf"} <= {path.name for path in folder.iterdir()}
        (folder / bitstream.REPORT).write_text(json.dumps(report))
        (folder / bitstream.BITSTREAM).write_text(name)

    def uncached(kind, key, make):
        (folder := tmp_path / "work").mkdir(exist_ok=True)
        return {path.name: path.read_bytes() for path in make(folder)}

    monkeypatch.setattr(bitstream, "run_tool", run_tool)
    monkeypatch.setattr(bitstream, "cached_files", uncached)
    netlist = json.dumps({"modules": {"soc": {"cells": {}, "ports": {}}}})
    monkeypatch.setattr(
        bitstream, "run_yosys", lambda *given: (given[-1] / "soc.json").write_text(netlist)
    )
    monkeypatch.setattr(bitstream, "prepare_wasm", lambda *arguments: None)
    return report


def test_a_build_ends_with_the_bitstream_its_firmware_and_its_clocks(report, capsys):
    hardware("ecpix-5", "out", True, True)
    said = json.loads(capsys.readouterr().out)
    assert said["clocks_mhz"]["system"] == {"needed": 75, "reached": 80.12}
    assert {"convloom.bit", "firmware.bin", "soc/soc.v", "soc/csr.csv"} <= set(said["files"])
    assert all(Path("out", name).stat().st_size for name in said["files"] if ".init" not in name)
    assert Path("out/convloom.bit").read_text() == "ecppack"
    assert "--device 192.168.1.50" in str(said["next"]) and "--build" not in str(said["next"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda r: r["fmax"][SYSTEM].update(achieved=74.99), r"system clock.* 74\.99 MHz of 75,"),
        (lambda r: r["fmax"][ETHERNET].update(achieved=99), "misses its Ethernet clock"),
        (lambda r: r["fmax"].pop(SYSTEM), "did not time the SoC's system clock"),
        (lambda r: r["utilization"]["MULT18X18D"].update(used=180), "180 MULT18X18D of 156"),
    ],
)
def test_a_missed_clock_or_a_full_part_leaves_no_bitstream(report, change, message):
    change(report)
    with pytest.raises(Error, match=message):
        hardware("ecpix-5", "out", True, False)
    assert not list(Path("out").iterdir())


def test_what_would_stop_a_build_is_found_before_the_tools_run(report, monkeypatch):
    monkeypatch.setattr(bitstream, "run_yosys", lambda *arguments: pytest.fail("it ran"))
    with pytest.raises(UsageError, match=r"needs a board with a \[litex\] table"):
        hardware("pynq-z2", "out", True, False)
    for old, new, message in [
        ("clock_mhz = ", "clock_mhz = 1", "needs a clock from 50 to 100 MHz"),
        ('"192.168.1.50"', '"192.168.1"', "litex.ip_address is '192.168.1'"),
        ("lambdaconcept_ecpix5", "ulx3s", "must be lambdaconcept_ecpix5"),
        ("LFE5UM5G", "LFE5U", "needs the part LFE5UM5G"),
    ]:
        Path("mine.toml").write_text(BOARD_FILE.replace(old, new))
        with pytest.raises(Error, match=message):
            hardware("mine.toml", "out", True, False)
    Path("out/convloom.bit").write_text("mine")
    with pytest.raises(FileError, match=r"convloom\.bit is not as convloom left it"):
        hardware("ecpix-5", "out", True, False)
    monkeypatch.setattr(design, "PACKAGES", ("litex_absent",))
    with pytest.raises(MissingToolError, match="To install the extra litex"):
        hardware("ecpix-5", "other", True, False)


@pytest.mark.slow
def test_the_real_tools_meet_the_clocks(board, tmp_path, capsys):
    hardware("ecpix-5", str(tmp_path), True, True)
    said = json.loads(capsys.readouterr().out)
    assert said["clocks_mhz"]["system"]["reached"] >= said["clocks_mhz"]["system"]["needed"] >= 60
    assert b"LFE5UM5G-85F" in (tmp_path / "convloom.bit").read_bytes()[:100]
    assert board.accelerator.macs_per_cycle >= 128


@pytest.mark.parametrize(
    ("widths", "used", "wires"),
    [((8, 8), 16, 16), ((8, 8), 20, 20), ((18, 7), 25, 25), ((9, 5), 36, 36)],
)
def test_aligned_operands_give_the_same_product_on_fewer_wires(widths, used, wires):
    pins = {f"P{at}": [100 + at] for at in range(36)} | {"SIGNEDA": ["1"], "SIGNEDB": ["1"]}
    for port, first, width in zip("AB", (2, 50), widths, strict=True):
        pins |= {f"{port}{at}": [first + min(at, width - 1)] for at in range(18)}
    ways = {pin: "output" if pin[0] == "P" else "input" for pin in pins}
    cell = {"type": "MULT18X18D", "connections": pins, "port_directions": ways}
    align_operands({"cells": {"m": cell}, "ports": {"y": {"bits": range(100, 100 + used)}}})
    assert sum(pins[f"{port}{at}"] != ["0"] for port in "AB" for at in range(18)) == wires
    random = np.random.default_rng(0)
    for a, b in zip(
        *(random.integers(-(1 << w - 1), 1 << w - 1, 200).tolist() for w in widths), strict=True
    ):
        nets = {"0": 0} | {
            first + at: x >> at & 1 for first, x in ((2, a), (50, b)) for at in range(18)
        }
        x, y = (
            sum(
                nets[pins[f"{port}{at}"][0]] * (1 << at if at < 17 else -(1 << 17))
                for at in range(18)
            )
            for port in "AB"
        )
        nets |= {pins[f"P{at}"][0]: x * y >> at & 1 for at in range(36)}
        assert [nets[100 + at] for at in range(used)] == [a * b >> at & 1 for at in range(used)]


def test_multipliers_that_work_together_are_placed_side_by_side():
    processor = [f"VexRiscv.execute_MUL_{half}" for half in ("HH", "HL", "LH", "LL")]
    lanes = [f"convloom.core.output.lanes{lane}.${at}" for lane in range(4) for at in range(6)]
    array = [f"convloom.core.compute.array.${at}" for at in range(90, 218)]
    names = [*sorted(array), *lanes[::-1], *processor]
    cells = {name: {"type": "MULT18X18D", "attributes": {}} for name in names}
    place({"cells": cells | {"other": {"type": "LUT4"}}})
    sites = [cells[name]["attributes"]["BEL"] for name in (*processor, *lanes, *array)]
    places = np.array([re.findall(r"[XY](\d+)", site) for site in sites], int)
    assert len(set(sites)) == 156
    assert sites[:3] == ["X4/Y58/MULT18_0", "X5/Y58/MULT18_1", "X8/Y58/MULT18_4"]
    assert sorted(abs(np.diff(places, axis=0)).sum(axis=1))[-3:] == [6, 24, 24]
