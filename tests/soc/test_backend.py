"""The back end `soc`: the firmware, on the simulated processor."""

from dataclasses import replace

import numpy as np
import pytest
from support.head_networks import few_boxes, image, network
from support.predictions import assert_same_json

import convloom
from convloom.api.soc_engine import LARGEST_SIDE
from convloom.errors import DeviceError, MissingToolError, UsageError
from convloom.soc import memory_map
from convloom.soc.memory_map import Operation
from convloom.vision.images import read_image


def large(seed):
    """An image that this machine resizes, which spares the simulation some seconds."""
    return image(seed, (400, LARGEST_SIDE + 1))


def program_of(name, precision="int8"):
    return network(name, precision, board="ecpix-5")


def same_results(session, pixels, **limits):
    """The processor's libm may round an exponential otherwise than this machine's."""
    expected = convloom.Session(session.network, "reference").predict(pixels, **limits)
    assert_same_json(session.predict(pixels, **limits).to_json(), expected.to_json())
    return expected


@pytest.mark.parametrize("name", ["logits", "yolo", "points", "rotated", "text"])
def test_the_firmware_goes_from_pixels_to_results(board, name):
    pixels = image(1) if name == "yolo" else large(1)
    with convloom.Session(program_of(name), "soc") as session:
        found = same_results(session, pixels, **few_boxes(session.network, pixels))
        assert session._engine.remote._job["width"] == (70 if name == "yolo" else 48)
        assert found.boxes or found.labels or found.text
        assert "_driven" not in vars(session._engine)
        assert set(session.placement.values()) == {"accelerator", "native"}
        assert session._engine.remote.cycles > session.report.cycles > 0


def test_tensors_and_counters_are_the_same_from_the_firmware_and_from_the_driver(board):
    program = program_of("yolo", "int16")
    x = program.preprocess.tensor(program.preprocess.pixels(image(1))[0])
    with convloom.Session(program, "soc") as session:
        reference = convloom.Session(program, "reference")
        np.testing.assert_equal(session.trace(x), reference.trace(x))
        np.testing.assert_equal(session.run(x), reference.run(x))
        driven = session.report
        limits = few_boxes(program, large(1))
        assert same_results(session, large(1), **limits, nms=0.1, top=1500).boxes
    for ours, theirs in zip(session.report.layers, driven.layers, strict=True):
        assert (ours.name, ours.busy_cycles) == (theirs.name, theirs.busy_cycles)
    assert session.report.dram_read_bytes == driven.dram_read_bytes
    assert session.report.cycles == pytest.approx(driven.cycles, rel=0.05)


@pytest.mark.parametrize("name", ["masks", "classes", "raw"])
def test_results_that_are_as_large_as_the_image_are_decoded_on_this_machine(board, name):
    with convloom.Session(program_of(name), "soc") as session:
        same_results(session, image(1))
        assert "remote" not in vars(session._engine) and session.report.cycles


def test_the_firmwares_errors_and_its_traps_reach_the_user(board):
    program = program_of("logits")
    image_of_zeros = np.zeros_like(program.segments[0].image)
    broken = replace(program, segments=(replace(program.segments[0], image=image_of_zeros),))
    with convloom.Session(broken, "soc") as session:
        with pytest.raises(DeviceError, match=r"on the simulated SoC, .* illegal instruction, in"):
            session.predict(large(1))
        link = session._engine.link
        with pytest.raises(DeviceError, match="has restarted"):
            link.operate(Operation.CALL, memory_map.BUFFERS - 4096, 0)
        assert "trap 2 at" in link.soc.console


def test_what_the_soc_cannot_run_is_refused(board, monkeypatch):
    with pytest.raises(UsageError, match=r"this program is for pynq-z2.*--board ecpix-5"):
        convloom.Session(network("logits", "int8"), "soc")
    with pytest.raises(UsageError, match="give its address, as in --device"):
        convloom.Session(program_of("logits"), "board")
    with pytest.raises(UsageError, match="openFPGALoader"):
        convloom.Session(program_of("logits"), "board", bitstream="convloom.bit")
    with pytest.raises(UsageError, match="--device is for"):
        convloom.Session(program_of("logits"), "soc", device="127.0.0.2")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(MissingToolError, match="apt install gcc-riscv64-unknown-elf picolibc"):
        convloom.Session(program_of("logits"), "soc")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["yolo-fastest", "mobilenetv2"])
def test_real_networks_go_from_pixels_to_results(board, data, name):
    source, images = {
        "yolo-fastest": (data / "models/yolo-fastest/yolo-fastest-1.1.cfg", "coco"),
        "mobilenetv2": ("zoo:mobilenetv2", "imagenet"),
    }[name]
    samples = sorted((data / images / "calibration").iterdir())[:8]
    program = convloom.compile(convloom.load(source), board, samples, precision="int8")
    pixels = read_image(data / "photos/dog.jpg")[::2, ::2]
    x = program.preprocess.tensor(program.preprocess.pixels(pixels)[0])
    with convloom.Session(program, "soc") as session:
        found = same_results(session, pixels)
        assert found.labels or 16 in [box.index for box in found.boxes]  # COCO's dog.
        np.testing.assert_equal(session.run(x), convloom.Session(program, "reference").run(x))
