"""`convloom export`, and the C driver against the RTL: natively, and as 32-bit ARM under QEMU."""

import json
import struct
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from onnx import helper
from support.programs import two_segments
from support.toys import colour_classifier, save_onnx

import convloom
from convloom.contract.registers import REGISTERS, Fault
from convloom.export.program import c_name, program_files
from convloom.simulation.rtl import RtlDevice

OK, NO_ACCELERATOR, MISMATCH, BAD_MEMORY, BUSY, FAILED, STUCK = range(7)
FLAGS = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-Werror", "-O1"]
NAME = 'a "layer" */ ??/ \\ %s\n1 层'


@pytest.fixture
def build(command, tool):
    """Exports a program and compiles it. Gives the command that runs it."""

    def make(program, *flags, arm=False):
        program.save("net.loom")
        command("export", "net.loom", "-o", "c")
        compiler = [tool("gcc", "gcc"), "-fsanitize=undefined", "-fno-sanitize-recover"]
        runner = []
        if arm:
            compiler = [tool("arm-linux-gnueabihf-gcc", "gcc-arm-linux-gnueabihf"), "-static"]
            runner = [tool("qemu-arm-static", "qemu-user-static")]
        sources = [Path(__file__).with_name("pipe_driver.c"), "c/convloom.c"]
        subprocess.run([*compiler, *FLAGS, *flags, "-Ic", *sources, "-o", "run"], check=True)
        return [*runner, "./run"]

    return make


def serve(program, board, x, polls=(0,), *, segment=0, shift=0, spoil=lambda device, address: None):
    """Plays the device. Gives each (result, fault, text) that is reported, and each output."""
    device, said, outputs = RtlDevice(board), [], []
    dram = device.allocate(1 << 18)
    words = map(str, (segment, dram.address + shift, *polls))
    with subprocess.Popen([*program, *words], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as run:
        while head := run.stdout.read(16):
            what, first, second, size = struct.unpack("<4I", head)
            data, answer = run.stdout.read(size), b""
            match chr(what):
                case "r":
                    answer = struct.pack("<I", device.read(first))
                case "w":
                    device.write(first, second)
                    if first == REGISTERS["output_address_low"].offset_bytes and not said:
                        spoil(device, second)
                case "f":
                    dram.invalidate()
                    dram.array[first : first + size] = np.frombuffer(data, np.uint8)
                    dram.flush()
                case "i":
                    dram.invalidate()
                    answer = dram.array[first : first + second].tobytes()
                case "d" if polls[len(said)] == 0:
                    device.wait()
                case "x":
                    answer = x.tobytes()
                case "b":
                    answer = Path(f"c/net_{segment}.bin").read_bytes()
                case "y":
                    outputs.append(np.frombuffer(data, np.float32))
                case "s":
                    said.append((first, second, data.decode()))
            run.stdin.write(answer)
            run.stdin.flush()
    device.close()
    assert run.returncode == 0
    return said, outputs


@pytest.mark.parametrize("arm", [False, True], ids=["native", "armhf"])
def test_a_frame_is_exact_after_a_bus_error_and_after_a_time_out(build, detector, arm):
    (segment,) = detector.segments
    layers = tuple(replace(layer, name=f"{NAME}{i}") for i, layer in enumerate(segment.layers))
    board = replace(detector.board, name=NAME)
    program = replace(detector, board=board, segments=(replace(segment, layers=layers),))
    x = np.random.default_rng(0).uniform(-0.1, 1.1, (1, 3, 64, 96)).astype(np.float32)
    (expected,) = convloom.Session(detector, "reference").run(x).values()
    said, outputs = serve(
        build(program, arm=arm), board, x, (0, 0, 1, 0), spoil=RtlDevice.inject_bus_error
    )
    assert said == [
        (FAILED, Fault.BUS_ERROR, layers[-1].name),
        (OK, Fault.NONE, ""),
        (FAILED, Fault.ABORTED, layers[0].name),
        (OK, Fault.NONE, ""),
    ]
    np.testing.assert_array_equal(outputs, [expected.reshape(-1)] * 2)


def test_a_classifier_with_its_last_layer_on_the_host(build, command):
    model = convloom.load(colour_classifier(Path("colours.onnx")), std=255)
    inputs = np.random.default_rng(0).random((4, 1, 3, 16, 16), np.float32)
    program = convloom.compile(model, "pynq-z2", list(inputs), precision="int16")
    expected = convloom.Session(program, "reference").run(inputs[0])["logits"]
    _, (_, logits) = serve(build(program), program.board, inputs[0])
    np.testing.assert_allclose(logits, expected[0], rtol=1e-6)
    host = json.loads(command("export", "net.loom", "-o", "c", "--json"))["host"]
    assert {"name": "classifier", "op": "Linear", "exported": "linears[0]"} in host


@pytest.mark.parametrize("precision", ["int8", "int16"])
def test_maps_of_several_channel_blocks(build, precision):
    random = np.random.default_rng(0)
    nodes, weights = (
        [helper.make_node("Conv", ["x", "w"], ["y"])],
        random.normal(size=(35, 20, 1, 1)),
    )
    path = save_onnx("wide.onnx", nodes, {"x": [1, 20, 3, 5]}, {"y": [1, 35, 3, 5]}, {"w": weights})
    *samples, x = random.normal(size=(3, 1, 20, 3, 5)).astype(np.float32)
    program = convloom.compile(convloom.load(path), "pynq-z2", samples, precision=precision)
    expected = convloom.Session(program, "reference").run(x)["y"]
    np.testing.assert_array_equal(
        serve(build(program), program.board, x)[1][0], expected.reshape(-1)
    )


def test_sixteen_bits_from_a_bin_file_and_what_is_refused(build):
    program = two_segments()
    quantize, dequantize = (node.op for node in program.graph.nodes if node.name in "by")
    quantize.scale[:] = 2.0**-13
    run, board = build(program, "-DNET_NO_IMAGES"), program.board
    # Beyond both ends of the range, and every other one a tie.
    x = np.random.default_rng(0).integers(-80_000, 80_000, (1, 3, 4, 8)).astype(np.float32) / 2**14
    _, (y,) = serve(run, board, x, segment=1)
    np.testing.assert_array_equal(y, dequantize.run(quantize.run(x)).reshape(-1))
    for shift in (2048, 1 << 32):
        assert serve(run, board, x, shift=shift)[0] == [(BAD_MEMORY, 0, "")]
    other = replace(board, accelerator=replace(board.accelerator, lanes=4))
    assert serve(build(replace(program, board=other)), board, x)[0] == [(MISMATCH, 0, "lanes")]


def test_the_raw_and_coe_files_hold_the_image(command, detector):
    detector.save("2 fast.loom")
    printed = json.loads(command("export", "2 fast.loom", "-o", "c", "--json"))
    assert printed["symbol"] == "net_2_fast_program"
    image = detector.segments[0].image.tobytes()
    assert Path("c/net_2_fast.bin").read_bytes() == image
    radix, vector, rest = Path("c/net_2_fast.coe").read_text().split(";")
    assert (radix, rest) == ("memory_initialization_radix=16", "\n")
    words = vector.removeprefix("\nmemory_initialization_vector=").split(",")
    assert b"".join(int(word, 16).to_bytes(8, "little") for word in words) == image


def test_an_image_that_fills_no_whole_line(detector):
    segment = replace(detector.segments[0], image=np.arange(24, dtype=np.uint8))
    header = program_files(replace(detector, segments=(segment,)), "net")["net_program.h"]
    listed = header.partition("net_image0[] = {")[2].partition("}")[0]
    assert [int(word) for word in listed.replace(",", " ").split()][:24] == list(range(24))


@pytest.mark.parametrize(
    ("stem", "name"), [("yolo-v2", "yolo_v2"), ("猫", "net"), ("convloom", "net_convloom")]
)
def test_names_become_identifiers(stem, name):
    assert c_name(stem) == name


def test_what_cannot_be_exported(command):
    Path("net.onnx").write_bytes(b"model")
    assert "not a program" in command("export", "net.onnx", "-o", "c", fails=True)
    assert not Path("c").exists()
