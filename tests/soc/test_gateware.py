"""The accelerator on LiteDRAM, and the LiteX core in an SoC of someone else's."""

import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from support.integer_networks import check_exact, mobile_network, random_network
from support.manual import blocks

from convloom.contract.isa import Load, Region, Store, Unit
from convloom.errors import DeviceError
from convloom.runtime.board.checks import bare_segment
from convloom.runtime.driver import Driver
from convloom.simulation.rtl import RtlDevice
from convloom.soc.design import FIRMWARE, soc_files
from convloom.soc.device import SocDevice
from convloom.soc.simulation import machine

REGION_WORDS = 1 << 14


def copy(device, board, load, store):
    """Runs both transfers on noise. Gives the input, the output before and after, and cycles."""
    transfers = {Unit.LOAD: Load(region=Region.INPUT, **load)}
    transfers[Unit.STORE] = Store(region=Region.OUTPUT, **store)
    size, driver = 8 * REGION_WORDS, Driver(device, board)
    segment = bare_segment(board.accelerator, transfers)
    loaded = driver.load(replace(segment, input_bytes=size, output_bytes=size))
    given, before = np.random.default_rng(1).integers(0, 256, (2, size), np.uint8)
    loaded.buffers[Region.INPUT].array[:] = given
    (output := loaded.buffers[Region.OUTPUT]).array[:] = before
    output.flush()
    cycles = driver.run_packed(loaded).total.cycles
    loaded.free()
    return *(each.view(np.uint64) for each in (given, before, output.array)), cycles


def test_the_boot_rom_trains_and_tests_the_dram(link):
    assert "Memtest OK" in link.soc.console and link.soc.console.endswith("convloom is ready\r\n")
    assert link.clock_mhz == 75
    # One refresh in 7.8 microseconds shows that the controller runs at the real clock.
    before = link.soc.dram_counts.refreshes
    link.soc.run(75_000)
    assert link.soc.dram_counts.refreshes - before in (127, 128, 129)


@pytest.mark.parametrize("seed", range(5))
def test_bursts_of_any_length_and_alignment_move_their_words_and_no_others(link, board, seed):
    random = np.random.default_rng(seed)
    words, runs = (1, 2, 7, 33, 300)[seed], 24
    load, store = (
        {"dram": int(random.integers(64)), "dram_step": words + 1 + 2 * int(random.integers(150))}
        | {"words": words, "runs": runs, "chip_step": words}
        for _ in range(2)
    )
    given, expected, found, _ = copy(SocDevice(link), board, load, store | {"after_load": 1})
    for run in range(runs):
        source, target = (each["dram"] + run * each["dram_step"] for each in (load, store))
        expected[target : target + words] = given[source : source + words]
    np.testing.assert_array_equal(found, expected)


def test_the_memory_model_is_what_litedram_gives_to_reads_and_writes_at_once(link, board):
    both = {"words": 4096, "runs": 4, "dram_step": 4096}
    with closing(RtlDevice(board)) as rtl:
        counted, modelled = (
            copy(device, board, both, both | {"chip": 8192})[-1]
            for device in (SocDevice(link), rtl)
        )
    assert 0.95 * modelled <= counted <= 1.01 * modelled


@pytest.mark.parametrize(("make", "seed"), [(random_network, 62), (mobile_network, 1)])
def test_every_tensor_of_a_random_network_is_exact(link, board, make, seed):
    check_exact([SocDevice(link)], board, *make(seed))


@pytest.mark.slow
def test_the_simulated_dram_holds_the_controller_to_its_timings(board, monkeypatch):
    def with_a_slower_chip(*arguments, **options):
        files = soc_files(*arguments, **options)
        return files | {"timings.h": files["timings.h"].replace(b"tRFC = ", b"tRFC = 20 + ")}

    monkeypatch.setattr(machine, "soc_files", with_a_slower_chip)
    with pytest.raises(DeviceError, match="a command came sooner than tRFC allows"):
        machine.SimulatedSoc(board).run(300_000)


def test_the_board_has_the_firmware_that_is_simulated_and_no_date(board):
    real, simulated = (soc_files(board, simulated=each) for each in (False, True))
    assert real[FIRMWARE] == simulated[FIRMWARE]
    verilog, names = real["soc.v"].decode(), real["csr.csv"].decode()
    assert all(f"\n{cell}" in verilog for cell in ("VexRiscv ", "convloom ", "DQSBUFM ", "DELAYG "))
    assert "constant,convloom_interrupt,4" in names and "csr_base,uart," in names
    assert "Date" not in verilog and "Auto-" not in names


def test_the_manuals_lines_add_the_core_to_another_boards_soc(board, tmp_path):
    (block,) = blocks("docs/soc.md", "python")
    # As a target's script builds, but without LiteX's BIOS and the tools.
    script = f"""{block.text}
from litex.soc.integration.builder import Builder
Builder._get_variables_contents = lambda self: ""
Builder(soc, output_dir="built", compile_software=False).build(run=False)"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()[-2000:]
    verilog = [path.read_text() for path in tmp_path.glob("built/gateware/*.v")]
    assert any("module convloom(" in each for each in verilog)
    assert any("convloom convloom(" in each for each in verilog)
    headers = tmp_path / "built/software/include/generated"
    assert "CONVLOOM_BASE" in (headers / "mem.h").read_text()
    assert "CONVLOOM_INTERRUPT" in (headers / "soc.h").read_text()
