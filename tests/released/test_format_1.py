"""What release 0.1.0 stored opens, whole, in this one. See format-1/README.md."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from support.compare import assert_same
from support.devices import ScriptedDevice

import convloom
from convloom.boards.description import read_board_file
from convloom.cli.main import main
from convloom.contract.isa import ISA_VERSION
from convloom.errors import DeviceError
from convloom.runtime.driver import Driver
from convloom.runtime.loom.container import read_container

FOLDER = Path(__file__).with_name("format-1")
BOARD = FOLDER / "board.toml"
PREDICTIONS = json.loads((FOLDER / "predictions.json").read_bytes())
NAMES = json.loads((FOLDER / "names.json").read_bytes())


def recorded(name, kind):
    with np.load(FOLDER / f"{name}.npz") as arrays:
        return {key.removeprefix(kind): arrays[key] for key in arrays if key.startswith(kind)}


def assert_outputs(session, name):
    expected, found = recorded(name, "output "), session.run(recorded(name, "input")[""])
    assert list(found) == list(expected)
    for key in expected:
        np.testing.assert_allclose(found[key], expected[key], 1e-5, 1e-6, err_msg=key)


def assert_as_released(program, name, backend):
    with convloom.Session(program, backend) as session:
        assert_outputs(session, name)
        traced = session.trace(recorded(name, "input")[""])
        predicted = session.predict(FOLDER / "photo.png", top=5).to_json()
    for key, integers in recorded(name, "integer ").items():
        assert traced[key].dtype == integers.dtype
        np.testing.assert_array_equal(traced[key], integers, key)
    ((kind, results),) = PREDICTIONS[name].items()
    for found, expected in zip(predicted[kind], results, strict=True):
        for key, value in expected.items():
            assert found[key] == pytest.approx(value, abs=1e-4)


@pytest.mark.parametrize("backend", ["reference", "cpu", "sim", "rtl"])
@pytest.mark.parametrize("name", PREDICTIONS)
def test_a_program_gives_what_it_gave(name, backend):
    assert_as_released(convloom.load(FOLDER / f"{name}.loom"), name, backend)


@pytest.mark.parametrize("name", PREDICTIONS)
def test_a_program_gives_the_same_integers_on_two_clocks(name):
    assert_as_released(convloom.compile(FOLDER / f"{name}.loom", "pynq-z2"), name, "rtl")


@pytest.mark.parametrize("backend", ["reference", "cpu", "sim"])
def test_every_float_operator_means_what_it_meant(backend):
    program = convloom.compile(FOLDER / "operators.loom", BOARD)
    convloom.register_layer("Affine", lambda given, named: given[0] * named["gain"] + given[1])
    try:
        with convloom.Session(program, backend) as session:
            assert_outputs(session, "operators")
    finally:
        convloom.register_layer("Affine", None)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    def run(*words):
        with pytest.raises(SystemExit) as stopped:
            main([str(word) for word in words])
        return stopped.value.code, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    return run


def test_every_command_takes_a_released_program_as_it_is(command):
    old, image = FOLDER / "detector.loom", FOLDER / "photo.png"
    assert convloom.load(old).isa_version == 1 < ISA_VERSION
    for words in (
        ("run", old, image, "--backend", "sim"),
        ("profile", old, "--backend", "sim"),
        ("inspect", old, "--disassemble"),
    ):
        status, printed, warned = command(*words)
        assert status == 0 and printed and "instruction set" not in warned
    status, _, warned = command("export", old, "-o", "c")
    assert status == 0 and "needs a bitstream from this convloom" in " ".join(warned.split())
    assert f'", {ISA_VERSION}, {{' in Path("c/detector_program.h").read_text()


def test_an_old_bitstream_is_mended_by_the_commands_that_its_one_error_gives(command):
    board = convloom.load(FOLDER / "detector.loom").board
    device = ScriptedDevice(board)
    device.registers["isa_version"] = 1
    with pytest.raises(DeviceError, match="version 1 of the instruction set") as refused:
        Driver(device, board)
    names = {"BOARD": BOARD, "OLD.loom": FOLDER / "detector.loom"}
    lines = [line.split() for line in str(refused.value).splitlines() if line.startswith("  ")]
    assert [words[0] for words in lines] == ["convloom", "vivado", "convloom"]
    for _, *words in lines[::2]:
        assert command(*(names.get(word, word) for word in words))[0] == 0
    assert Path(lines[1][-1]).is_file()
    assert_as_released(convloom.load("NEW.loom"), "detector", "sim")


@pytest.mark.parametrize("name", [*PREDICTIONS, "operators"])
def test_a_migrated_program_is_saved_as_format_2_with_nothing_lost(name, tmp_path):
    program = convloom.load(FOLDER / f"{name}.loom")
    program.save(tmp_path / "new.loom")
    assert read_container(FOLDER / f"{name}.loom")[0] == 1
    assert read_container(tmp_path / "new.loom")[0] == 2
    assert_same(convloom.load(tmp_path / "new.loom"), program)


def test_the_programs_use_every_type_of_the_format():
    descriptions = b"".join(read_container(path)[1] for path in FOLDER.glob("*.loom"))
    assert set(re.findall(r'"type":"(\w+)"', descriptions.decode())) == NAMES.keys()


def test_the_board_file_says_what_it_said():
    board, zynq = read_board_file(BOARD)
    assert (board.accelerator.twin_passes, board.accelerator.twin_lanes) == (0, 0)
    assert board == convloom.load(FOLDER / "classifier.loom").board
    assert (zynq.part, zynq.board_part) == ("xc7z020clg400-1", "tul.com.tw:pynq-z2:part0:*")
    assert (zynq.control_address, zynq.dma_buffer_bytes) == (0x4000_0000, 96 << 20)
