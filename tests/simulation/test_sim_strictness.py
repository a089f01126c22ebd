"""`sim` refuses a program that hardware might happen to get right."""

from dataclasses import replace

import pytest
from support.integer_networks import TINY, TINY_TWIN, NetworkBuilder, run_segment

from convloom.compiler import compile_graph
from convloom.contract.isa import TOKEN_UNITS, Unit, encode
from convloom.errors import DeviceError
from convloom.graph.ops.products import IntMatMul
from convloom.graph.window import Window
from convloom.simulation.sim import SimDevice


@pytest.fixture(scope="module")
def network():
    builder = NetworkBuilder(0, (16, 10, 12))
    first = builder.conv("x", 32, Window((3, 3), pads=(1, 1, 1, 1)))
    builder.conv(builder.conv(first, 16, Window()), 32, Window(), residual=first)
    return compile_graph(builder.graph(), TINY)[0], builder.values["x"]


def rewritten(segment, unit, change):
    image = segment.image.copy()
    listing = b"".join(encode(change(at, i)) for at, i in enumerate(segment.instructions(unit)))
    image[segment.streams[unit].offset_bytes :][: len(listing)] = list(listing)
    return replace(segment, image=image)


@pytest.mark.parametrize(
    "unit, field",
    [
        (Unit.LOAD, "after_compute"),
        (Unit.LOAD, "after_store"),
        (Unit.COMPUTE, "after_load"),
        (Unit.OUTPUT, "after_load"),
        (Unit.OUTPUT, "after_store"),
        (Unit.STORE, "after_output"),
    ],
)
def test_waiting_for_one_token_too_few_is_caught(network, unit, field):
    segment, x = network
    broken = rewritten(
        segment, unit, lambda _, i: replace(i, **{field: max(getattr(i, field) - 1, 0)})
    )
    with pytest.raises(DeviceError, match=r"instruction \d+: (hazard|it reads word).* in layer"):
        run_segment(SimDevice(TINY), TINY, broken, x)


@pytest.mark.parametrize("unit", TOKEN_UNITS)
def test_a_token_that_never_comes_is_a_deadlock_and_the_device_stays_usable(network, unit):
    segment, x = network
    broken = rewritten(segment, unit, lambda at, i: replace(i, after_store=9999) if at == 2 else i)
    device = SimDevice(TINY)
    with pytest.raises(DeviceError, match=f"deadlock: .*{unit.name.lower()} instruction 2"):
        run_segment(device, TINY, broken, x)
    assert run_segment(device, TINY, segment, x)[0].keys() == {"intconv2"}


@pytest.mark.parametrize(
    "unit, change, message",
    [
        (Unit.COMPUTE, {"base": 3064}, "reaches past the 384 words of the activation buffer"),
        (Unit.COMPUTE, {"start": 1}, "continues sums that the instruction before did not leave"),
        (Unit.COMPUTE, {"rows": 33}, "do not fit the array"),
        (Unit.OUTPUT, {"block": 2}, "not those of the finished sums"),
        (Unit.LOAD, {"region": 1, "dram": 0}, "of the scratch region, never written"),
        (Unit.STORE, {"region": 0}, "outside the program's buffers, in layer 'intconv0' at store"),
        (
            Unit.LOAD,
            {"dram": 1 << 20},
            "outside the program's buffers, in layer 'intconv0' at load",
        ),
    ],
)
def test_a_wrong_first_instruction_is_named(network, unit, change, message):
    segment, x = network
    broken = rewritten(segment, unit, lambda at, i: i if at else replace(i, **change))
    with pytest.raises(DeviceError, match=message):
        run_segment(SimDevice(TINY), TINY, broken, x)


def test_twins_in_one_bank_are_caught():
    builder = NetworkBuilder(0, (16, 4, 4))
    builder.conv("x", 16, Window())
    (segment,) = compile_graph(builder.graph(), TINY_TWIN)
    assert all(compute.twin for compute in segment.instructions(Unit.COMPUTE))
    broken = rewritten(segment, Unit.COMPUTE, lambda _, i: replace(i, twin_step=128))
    with pytest.raises(DeviceError, match="128 bytes apart may lie in the same bank"):
        run_segment(SimDevice(TINY_TWIN), TINY_TWIN, broken, builder.values["x"])


def test_weights_that_are_fetched_before_they_are_stored_are_caught():
    builder = NetworkBuilder(0, (16, 4, 4))
    builder.add(IntMatMul(builder.stage(16, 20_000)), "x", builder.conv("x", 16, Window()))
    (segment,) = compile_graph(builder.graph(), TINY)
    broken = rewritten(segment, Unit.WEIGHTS, lambda _, i: replace(i, after_store=0))
    with pytest.raises(DeviceError, match=r"weights instruction \d+: (hazard|it reads word)"):
        run_segment(SimDevice(TINY), TINY, broken, builder.values["x"])


def test_an_illegal_instruction_is_reported_with_its_address(network):
    segment, x = network
    address, image = segment.streams[Unit.OUTPUT].offset_bytes + 32, segment.image.copy()
    image[address] = 0
    with pytest.raises(DeviceError, match=f"illegal .* output instruction 1 .*{address:#010x}"):
        run_segment(SimDevice(TINY), TINY, replace(segment, image=image), x)
