"""The driver against a scripted device."""

import dataclasses
import json

import numpy as np
import pytest
from support.devices import ScriptedDevice
from support.segments import copy_segment

from convloom.boards import load_board
from convloom.contract.layout import MapLayout
from convloom.contract.registers import COUNTERS, LOG_ENTRIES, Command, Status
from convloom.errors import DeviceError
from convloom.runtime.driver import Driver
from convloom.runtime.report import Counters, make_report

BOARD = load_board("pynq-z2")
SEGMENT = copy_segment(MapLayout(5, 4, 3, 8, 16))
X = np.random.default_rng(0).integers(-128, 128, (1, 5, 4, 3), np.int8)


def test_counters_are_the_contracts():
    assert [field.name for field in dataclasses.fields(Counters)] == list(COUNTERS)


def test_a_frame_crosses_a_cache_that_is_not_coherent_above_4_gb():
    board = load_board("kv260")
    device = ScriptedDevice(board, first_address=0x8_0000_0000)
    driver = Driver(device, board)
    loaded = driver.load(SEGMENT)
    first, second = (driver.run(loaded, {"x": x})[0]["y"] for x in (X, ~X))
    assert (first == X).all() and (second == ~X).all()
    assert (device.region("program") == SEGMENT.image).all()
    assert device.registers["watchdog"] > 0
    loaded.free()
    assert not device.buffers


@pytest.mark.parametrize(
    ("registers", "message"),
    [
        ({"identity": 0}, "no convloom accelerator.*0x00000000.*bitstream"),
        ({"isa_version": 77}, "version 77 of the instruction set"),
        ({"inputs": 8, "lanes": 2}, "inputs is 8, not 16; lanes is 2, not .*convloom compile"),
    ],
)
def test_other_hardware_is_refused_by_name(registers, message):
    device = ScriptedDevice(BOARD)
    device.registers |= registers
    with pytest.raises(DeviceError, match=message):
        Driver(device, BOARD)


def test_a_frame_that_another_process_left_is_stopped():
    device = ScriptedDevice(BOARD)
    device.registers["status"] = Status.BUSY
    Driver(device, BOARD)
    assert device.commands[0] == Command.ABORT


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"capacity_bytes": 1100}, "1,408 bytes: 75 bytes are free"),
        ({"first_address": 64}, "multiple of 4096"),
        ({"first_address": 1 << 32}, "below 0x100000000"),
    ],
)
def test_a_failed_allocation_leaks_nothing(options, message):
    device = ScriptedDevice(BOARD, **options)
    with pytest.raises(DeviceError, match=message):
        Driver(device, BOARD).load(SEGMENT)
    assert not device.buffers


def hang():
    pass


def hazard():
    raise DeviceError("a hazard")


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("frame", "kind", "message"),
    [
        (hang, DeviceError, r"stood still.*'part0' at store instruction 0 \(address 0x00000200\)$"),
        (hazard, DeviceError, "a hazard, in layer 'part0' at store instruction 0"),
        (interrupt, KeyboardInterrupt, None),
    ],
)
def test_a_frame_that_does_not_end_is_aborted_and_the_next_is_right(frame, kind, message):
    device = ScriptedDevice(BOARD)
    driver = Driver(device, BOARD, timeout_seconds=0)
    loaded = driver.load(SEGMENT)
    device.frame, device.registers["load_finished"] = frame, 1
    with pytest.raises(kind, match=message):
        driver.run(loaded, {"x": X})
    assert Command.ABORT in device.commands
    device.frame = device.copy
    assert (driver.run(loaded, {"x": X})[0]["y"] == X).all()


def test_a_bus_that_never_answers_names_the_layer_and_the_cure():
    device = ScriptedDevice(BOARD)
    device.frame, device.stoppable = hang, False
    driver = Driver(device, BOARD, timeout_seconds=0)
    with pytest.raises(DeviceError, match=r"layer 'part0'.*does not stop.*bitstream"):
        driver.run(driver.load(SEGMENT), {"x": X})


def test_a_slow_frame_that_advances_is_not_timed_out():
    device, seen = ScriptedDevice(BOARD), []

    def crawl():
        device.registers["busy"] += 1
        device.registers["compute_finished"] += 1
        if len(seen) == 3:
            device.copy()

    device.frame = crawl
    driver = Driver(device, BOARD, timeout_seconds=0)
    driver.run(driver.load(SEGMENT), {"x": X}, seen.append)
    assert seen[:3] == [1, 2, 3]


@pytest.mark.parametrize("layers", [3, LOG_ENTRIES, LOG_ENTRIES + 2])
def test_the_layers_of_a_report_add_up_to_the_frame(layers):
    segment = copy_segment(MapLayout(16, layers, 1, 8, 16), layers=layers)
    driver = Driver(ScriptedDevice(BOARD), BOARD)
    _, measured = driver.run(driver.load(segment), {"x": np.zeros((1, 16, layers, 1), np.int8)})
    report = make_report(BOARD, [(segment, measured)] * 2, [])
    assert (report.cycles, report.macs, report.dram_read_bytes) == (2000, 2000 * layers, 32000)
    assert report.utilisation == layers / 1024
    assert report.milliseconds == pytest.approx(2000 / 150_000)
    for name in ("cycles", "macs", "dram_read_bytes", "dram_write_bytes", "wait_input_cycles"):
        assert sum(getattr(layer, name) for layer in report.layers) == getattr(report, name)
    assert report.layers[1].cycles == 1
    last = "part512 to part513" if layers > LOG_ENTRIES else f"part{layers - 1}"
    assert json.loads(json.dumps(report.as_dict()))["layers"][-1]["name"] == last
