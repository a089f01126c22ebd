"""The driver on the accelerator's RTL: each fault names its place, and the next frame is right."""

import numpy as np
import pytest
from support.segments import assemble, copy_segment

from convloom.boards import load_board
from convloom.contract.isa import Load, Region, Store, Unit
from convloom.contract.layout import MapLayout
from convloom.errors import DeviceError
from convloom.runtime.driver import Driver
from convloom.simulation.rtl import RtlDevice

BOARD = load_board("pynq-z2")
COPY = copy_segment(MapLayout(32, 20, 10, 8, 16))
X = {"x": np.random.default_rng(0).integers(-128, 128, (1, 32, 20, 10), np.int8)}


@pytest.fixture(params=[None, 1, 2], ids=["steady", "stalls1", "stalls2"])
def device(request):
    """After the test, whatever it did, a copy must be right."""
    device = RtlDevice(BOARD, request.param)
    yield device
    driver = Driver(device, BOARD)
    assert (driver.run(driver.load(COPY), X)[0]["y"] == X["x"]).all()
    device.close()


def with_second_layer(instructions):
    first = {Unit.LOAD: [Load(region=Region.INPUT, words=200)]}
    return assemble({"first": first, "second": instructions}, COPY.inputs, COPY.outputs)


def test_a_copy_is_counted(device):
    driver = Driver(device, BOARD)
    total = driver.run(driver.load(COPY), X)[1].total
    # 400 words each way, and four instructions of two words.
    assert (total.read_words, total.write_words, total.busy) == (408, 400, 0)
    assert total.cycles > 808 * 16 / 10.5 + 5 * 40


@pytest.mark.parametrize(("region", "unit"), [(Region.INPUT, "load"), (Region.OUTPUT, "store")])
def test_a_bus_error(device, region, unit):
    driver = Driver(device, BOARD)
    loaded = driver.load(COPY)
    device.inject_bus_error(loaded.buffers[region].address + 16 * 250)
    with pytest.raises(DeviceError, match=f"bus error, in layer 'part1' at {unit} instruction 1"):
        driver.run(loaded, X)


def test_an_illegal_instruction(device):
    driver = Driver(device, BOARD)
    loaded = driver.load(with_second_layer({Unit.LOAD: [Store()]}))
    with pytest.raises(DeviceError, match=r"illegal .* 'second' at load .* 1 \(address 0x00000020"):
        driver.run(loaded, X)


def test_a_store_beyond_its_region(device):
    driver = Driver(device, BOARD)
    store = Store(region=Region.OUTPUT, dram=300, words=101, after_load=1)
    with pytest.raises(DeviceError, match=r"refused an access .* 'second' at store instruction 0"):
        driver.run(driver.load(with_second_layer({Unit.STORE: [store]})), X)


def test_a_token_that_never_comes(device):
    driver = Driver(device, BOARD, watchdog_cycles=3000)
    store = Store(region=Region.OUTPUT, after_load=2)
    with pytest.raises(DeviceError, match=r"watchdog .* 'second' at store instruction 0"):
        driver.run(driver.load(with_second_layer({Unit.STORE: [store]})), X)


def test_a_load_that_races_a_store(device):
    driver = Driver(device, BOARD)
    racing = {"region": Region.OUTPUT, "words": 8, "runs": 100, "after_load": 1}
    segment = with_second_layer({Unit.LOAD: [Load(**racing)], Unit.STORE: [Store(**racing)]})
    with pytest.raises(DeviceError, match=r"memory model .* overlaps .* in layer 'second'"):
        driver.run(driver.load(segment), X)


def test_an_interruption_in_mid_frame(device):
    def interrupt(done):
        raise KeyboardInterrupt

    driver = Driver(device, BOARD)
    endless = Store(region=Region.OUTPUT, words=400, runs=60_000)
    with pytest.raises(KeyboardInterrupt):
        driver.run(driver.load(with_second_layer({Unit.STORE: [endless]})), X, interrupt)
