"""The board back end, on both kinds of machine. After each fault, the next frame is right."""

import ast
import gc
import inspect
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from support.board import FIRMWARE_NAME, FPGA, KRIA_FIRMWARE
from support.integer_networks import TINY
from support.toys import squares

import convloom
from convloom.boards.writing import save_board
from convloom.contract.registers import REGISTERS
from convloom.errors import DeviceError, FileError, MissingToolError, UsageError
from convloom.runtime.board import BoardDevice, kernel
from convloom.runtime.driver import Driver

IMAGES = [squares(red=(1, 4), blue=(3, 0)), squares(blue=(0, 5))]


@pytest.fixture(params=["pynq", "linux"])
def machine(request, make_machine):
    return make_machine(request.param)


@pytest.fixture
def pynq(make_machine):
    return make_machine("pynq")


def check(session, image=IMAGES[0]):
    expected = convloom.Session(session.network, "reference").predict(image)
    assert expected.boxes and session.predict(image) == expected


def check_anew(machine, program):
    with machine.open(program) as session:
        check(session)


def test_frames_and_traces_equal_the_reference(machine, detector, caplog):
    x = np.random.default_rng(0).random((1, 3, 64, 96), np.float32)
    with machine.open(detector) as session, convloom.Session(detector, "reference") as reference:
        for image in IMAGES:
            check(session, image)
        assert session.report.cycles > 1000 and session.report.clock_mhz == 150
        np.testing.assert_equal(session.trace(x), reference.trace(x))
    assert not caplog.records
    assert not getattr(machine, "buffers", None)


def test_buffers_above_four_gigabytes(make_machine):
    machine = make_machine("linux", TINY)
    assert machine.dram.address >> 32
    BoardDevice(TINY).close()  # Opening runs the memory self-test.


def test_a_program_for_other_hardware(machine, detector):
    other = replace(detector.board.accelerator, lanes=4, weight_bytes=32768)
    with pytest.raises(DeviceError) as raised:
        machine.open(replace(detector, board=replace(detector.board, accelerator=other)))
    assert "lanes is 16, not 4; weight_bytes is 65536, not 32768" in str(raised.value)
    assert "convloom compile" in str(raised.value)
    check_anew(machine, detector)


def test_a_bus_error(machine, detector):
    with machine.open(detector) as session:
        check(session)
        machine.rtl.inject_bus_error(machine.read(REGISTERS["output_address_low"].offset_bytes))
        last = detector.segments[0].layers[-1].name
        with pytest.raises(DeviceError, match=f"bus error, in layer '{last}' at store"):
            session.predict(IMAGES[0])
        check(session, IMAGES[1])


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"watchdog_cycles": 3000}, "the watchdog ended a frame"),
        ({"watchdog_cycles": 0, "timeout_seconds": 0.3}, "stood still for 0.3 s"),
    ],
)
def test_a_hang(machine, detector, monkeypatch, limits, message):
    for name, value in limits.items():
        monkeypatch.setitem(Driver.__init__.__kwdefaults__, name, value)
    with machine.open(detector) as session:
        machine.miswritten[REGISTERS["load_count"].offset_bytes] = 0
        first = detector.segments[0].layers[0].name
        with pytest.raises(DeviceError, match=f"{message}.* in layer '{first}'"):
            session.predict(IMAGES[0])
        check(session, IMAGES[1])


@pytest.mark.parametrize("kind", ["pynq", "linux", "reserved"])
def test_too_little_contiguous_memory(make_machine, detector, kind):
    machine = make_machine(kind, contiguous_bytes=1 << 17)
    large = replace(detector, segments=(replace(detector.segments[0], scratch_bytes=1 << 20),))
    with pytest.raises(DeviceError, match=r"needs 1,048,576 bytes .* with 1\d\d,\d+ bytes free"):
        machine.open(large)
    # Several times over, since each session has to give back what it took.
    for _ in range(4):
        check_anew(machine, detector)


@pytest.mark.parametrize("way", ["to_dram", "from_dram"])
def test_a_port_of_the_wrong_width(pynq, detector, way):
    def lose_upper_halves(buffer):
        buffer[: buffer.size // 8 * 8].reshape(-1, 8)[:, 4:] = 0

    setattr(pynq, way, lose_upper_halves)
    with pytest.raises(DeviceError, match=r"memory self-test failed: .* HP ports"):
        pynq.open(detector)
    assert not pynq.buffers
    setattr(pynq, way, lambda buffer: None)
    check_anew(pynq, detector)


@pytest.mark.parametrize("step", ["flush", "invalidate"])
@pytest.mark.parametrize("kind", ["pynq", "linux"])
def test_the_mocks_notice_missing_cache_maintenance(make_machine, detector, kind, step):
    machine = make_machine(kind)
    if kind == "pynq":
        setattr(machine.pynq.PynqBuffer, step, lambda buffer: None)
    else:
        machine.ignored = {"flush": "sync_for_device", "invalidate": "sync_for_cpu"}[step]
    with pytest.raises(DeviceError, match="memory self-test failed"):
        machine.open(detector)


def test_the_clock_is_read_back(machine, detector, caplog):
    machine.clock_mhz = 1000 / 7
    with machine.open(detector) as session:
        check(session)
        assert session.report.clock_mhz == pytest.approx(142.86, rel=0.01)
    assert "not at the 150 MHz of pynq-z2" in caplog.text


def test_a_clock_that_is_too_fast_is_refused(machine, detector, tmp_path):
    machine.clock_mhz = 200
    with pytest.raises(
        DeviceError, match=r"runs at (199\.\d|200).* board file with that clock_mhz"
    ):
        machine.open(detector)
    save_board(replace(detector.board, clock_mhz=200), tmp_path / "fast.toml", "")
    check_anew(machine, convloom.compile(detector, tmp_path / "fast.toml"))


@pytest.mark.parametrize("line", ["wired", "cut", "declined"])
def test_the_interrupt_or_polling(pynq, detector, monkeypatch, caplog, line):
    pynq.add_uio("fabric")
    pynq.wired = line != "cut"
    if line == "declined":
        monkeypatch.setenv("CONVLOOM_POLL", "1")
    check_anew(pynq, detector)
    assert (pynq.interrupts > 0) == (line == "wired")
    assert caplog.text.count("interrupt does not arrive") == (line == "cut")


def test_the_design_that_is_loaded(pynq, detector):
    with pytest.raises(DeviceError, match=r"PYNQ has loaded no design.* --bitstream"):
        convloom.Session(detector, "board")
    check_anew(pynq, detector)
    with convloom.Session(detector, "board") as session:
        check(session)
    assert len(pynq.downloads) == 1
    pynq.recorded_cores.pop("accelerator")
    with pytest.raises(DeviceError, match=r"loaded design has no convloom .* --bitstream"):
        convloom.Session(detector, "board")
    pynq.put(f"{FPGA}/state", "unknown")
    with pytest.raises(DeviceError, match="the FPGA holds no design"):
        convloom.Session(detector, "board")


@pytest.mark.parametrize(
    "events",
    [
        "boot",
        "boot forget",
        "boot kria",
        "boot kria forget",
        "kria",
        "fpgautil",
        "forget",
        "delete",
    ],
)
def test_no_register_is_touched_on_a_stale_record(pynq, detector, tmp_path, events):
    check_anew(pynq, detector)
    happen = {
        "boot": pynq.boot,
        "forget": pynq.pynq.PL.reset,  # As a service of PYNQ's images does at boot.
        "kria": pynq.load_kria_application,
        "fpgautil": lambda: pynq.load("other.bit.bin"),
        "delete": (tmp_path / "convloom.bit").unlink,
    }
    for event in events.split():
        happen[event]()
    assert pynq.pynq.PL.ip_dict
    with pytest.raises(DeviceError, match="give --bitstream"):
        convloom.Session(detector, "board")
    pynq.bitstream(tmp_path)
    check_anew(pynq, detector)


def test_a_new_build_at_the_same_path_is_parsed_anew(pynq, detector):
    pynq.cores["accelerator"]["phys_addr"] += 0x1_0000
    with pytest.raises(DeviceError, match=r"identity register reads 0x0+\. .*of the same build"):
        pynq.open(detector)
    pynq.cores["accelerator"]["phys_addr"] -= 0x1_0000
    check_anew(pynq, detector)


def test_the_earlier_bitstream_may_be_gone(pynq, detector, tmp_path):
    pynq.recorded_path = str(tmp_path / "deleted.bit")
    check_anew(pynq, detector)


@pytest.mark.parametrize("obeys", [True, False])
def test_the_krias_own_overlay_is_unloaded_first(pynq, detector, tmp_path, monkeypatch, obeys):
    pynq.load_kria_application()
    action = f"rm '{pynq.root / FIRMWARE_NAME}'" if obeys else "echo 'slot 0 returns: -1'"
    pynq.put("bin/xmutil", f'#!/bin/sh\n[ "$*" = unloadapp ] && {action}').chmod(0o755)
    monkeypatch.setenv("PATH", str(pynq.root / "bin"), prepend=os.pathsep)
    if obeys:
        check_anew(pynq, detector)
        assert not (pynq.root / FIRMWARE_NAME).exists()
    else:
        with pytest.raises(DeviceError, match=f"{KRIA_FIRMWARE}.*returns: -1.*fpgautil -R"):
            pynq.open(detector)
        assert not pynq.downloads


@pytest.mark.parametrize("event", ["failed", "replaced"])
def test_an_overlay_whose_design_is_not_in_the_fpga(make_machine, detector, event):
    machine = make_machine("linux")
    machine.load("base.bin")
    if event == "failed":
        machine.put(f"{FPGA}/state", "write error")
    with pytest.raises(DeviceError, match=r"('write error'|base\.bin).*load\.sh"):
        machine.open(detector)


def test_a_bitstream_that_is_absent_alone_or_damaged(pynq, detector, tmp_path):
    (tmp_path / "convloom.bit").write_bytes(b"junk")
    with pytest.raises(DeviceError, match=r"pynq cannot open .*convloom.bit .*damaged"):
        pynq.open(detector)
    (tmp_path / "convloom.hwh").unlink()
    with pytest.raises(FileError, match=r"convloom\.hwh beside the bitstream"):
        pynq.open(detector)
    (tmp_path / "convloom.bit").unlink()
    with pytest.raises(FileError, match="there is no bitstream"):
        pynq.open(detector)
    pynq.bitstream(tmp_path)
    check_anew(pynq, detector)


def test_sessions_share_the_accelerator(machine, detector):
    with machine.open(detector) as first, machine.open(detector) as second:
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(check, [first, second] * 2, IMAGES * 2))
        first.close()
        check(second)
    assert len(getattr(machine, "downloads", [1])) == 1


def test_no_design_is_loaded_under_an_open_session(pynq, detector, tmp_path):
    (tmp_path / "other").mkdir()
    with pynq.open(detector) as session:
        with pytest.raises(UsageError, match="while another session"):
            convloom.Session(detector, "board", bitstream=pynq.bitstream(tmp_path / "other"))
        check(session)


def test_a_forgotten_session_lets_go(pynq, detector):
    pynq.open(detector)
    gc.collect()
    assert not pynq.buffers
    os.close(kernel.claim(kernel.fpga_manager_folder()))


def test_another_process_has_the_accelerator(machine, detector):
    held = kernel.claim(kernel.fpga_manager_folder())
    with pytest.raises(DeviceError, match="another process"):
        machine.open(detector)
    assert not getattr(machine, "downloads", None)
    os.close(held)
    check_anew(machine, detector)


def test_what_plain_linux_lacks(make_machine, detector):
    machine = make_machine("linux")
    with pytest.raises(UsageError, match="leave --bitstream out"):
        convloom.Session(detector, "board", bitstream="convloom.bit")
    machine.put("sys/class/u-dma-buf/udmabuf-convloom/size", 1 << 21)
    with pytest.raises(DeviceError, match="cannot map 2,097,152 bytes"):
        machine.open(detector)
    shutil.rmtree(kernel.dma_buffer_folder())
    with pytest.raises(DeviceError, match="modprobe u-dma-buf"):
        machine.open(detector)


@pytest.mark.parametrize(
    ("ram", "message"),
    [
        ("00000000-ffffffff", "the kernel is using the accelerator's memory"),
        ("00000000-{first:08x}", "the kernel is using"),
        ("{last:08x}-ffffffff", "the kernel is using"),
        ("00000000-00000000", "run as root"),
    ],
)
def test_a_region_that_was_not_reserved_is_left_alone(make_machine, detector, ram, message):
    machine = make_machine("reserved")
    first, machine.mappings["uio2"] = machine.dram.address, None
    machine.put("proc/iomem", f"{ram} : System RAM".format(first=first, last=first + (1 << 20) - 1))
    with pytest.raises(DeviceError, match=message):
        machine.open(detector)


def test_off_a_board(detector, tmp_path, monkeypatch):
    monkeypatch.setattr(kernel, "ROOT", tmp_path)
    monkeypatch.setitem(sys.modules, "pynq", None)
    with pytest.raises(MissingToolError, match=r"needs the package pynq.* --backend rtl or sim"):
        convloom.Session(detector, "board")
    with pytest.raises(UsageError, match="--bitstream is for --backend board"):
        convloom.Session(detector, "sim", bitstream="convloom.bit")


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("overlay", "Overlay.__init__"),
        ("pl", "PLMeta.reset"),
        *(("mmio", f"MMIO.{name}") for name in ("__init__", "read", "write_mm")),
        ("buffer", "allocate"),
        *(("buffer", f"PynqBuffer.{n}") for n in ("flush", "invalidate", "freebuffer", "close")),
    ],
)
def test_the_mock_has_the_real_signatures(real_pynq, pynq, file, name):
    real, ours = ast.parse(real_pynq[f"pynq/{file}.py"]), pynq.pynq
    for part in name.split("."):
        (real,) = (node for node in real.body if getattr(node, "name", None) == part)
        ours = getattr(ours, part)
    assert f"({ast.unparse(real.args)})" == str(inspect.signature(ours))
