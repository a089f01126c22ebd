"""The executor, on programs whose segments copy their input."""

import dataclasses

import numpy as np
import pytest
from support.devices import ScriptedDevice
from support.programs import BOARD, PREPROCESS, two_segments

from convloom.errors import CompileError, DeviceError, UsageError
from convloom.graph.execute import execute
from convloom.runtime.executor import Executor

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 8, 3), np.uint8)
X = {"x": PREPROCESS.tensor(PIXELS)}


def test_a_device_gives_the_references_tensors_and_a_report():
    program, device = two_segments(), ScriptedDevice(BOARD)
    expected = execute(program.graph, X, keep=program.graph.types)
    reference, executor = Executor(program), Executor(program, device)
    for each in (reference, executor):
        assert list(each.run(X)) == ["y", "a:float"]
        tensors = each.run(X, everything=True)
        assert list(tensors) == list(program.graph.types)
        for name, values in tensors.items():
            assert values.dtype == expected[name].dtype
            np.testing.assert_array_equal(values, expected[name])
    assert reference.report is None
    assert executor.report.cycles == 2000
    assert executor.report.host_ops == ("Quantize", "Dequantize") * 2
    executor.close()
    assert not device.buffers
    with pytest.raises(UsageError, match="closed"):
        executor.run(X)


def test_progress_names_the_layer():
    seen = []
    Executor(two_segments(), ScriptedDevice(BOARD)).run(X, progress=lambda *call: seen.append(call))
    assert [name for name, _, _ in seen] == ["part1", "part1"]


@pytest.mark.parametrize(("shift", "fast"), [(0, True), (0.4, True), (0.6, False), (-1, False)])
def test_pixels_go_straight_to_the_device_only_where_that_is_exact(shift, fast):
    program = two_segments(zero_shift=shift)
    executor = Executor(program, ScriptedDevice(BOARD))
    expected = Executor(program).run_pixels(PIXELS)["y"]
    for pixels in (PIXELS, np.asfortranarray(PIXELS)):
        np.testing.assert_array_equal(executor.run_pixels(pixels)["y"], expected)
    assert executor.report.host_ops.count("Quantize") == (1 if fast else 2)


def test_a_wrong_input_is_refused():
    executor = Executor(two_segments(), ScriptedDevice(BOARD))
    with pytest.raises(UsageError, match=r"inputs are \['x'\], not \['z'\]"):
        executor.run({"z": X["x"]})
    with pytest.raises(UsageError, match=r"float32\[1x3x4x8\], not float32\[1x3x8x4\]"):
        executor.run_pixels(PIXELS.transpose(1, 0, 2))


def test_a_failed_frame_leaves_no_report():
    device = ScriptedDevice(BOARD)
    executor = Executor(two_segments(), device)
    executor.run(X)
    device.frame = lambda: device.registers.update(status=2, fault=1)
    with pytest.raises(DeviceError, match="bus error"):
        executor.run(X)
    assert executor.report is None


def test_a_program_that_does_not_fit_leaks_nothing():
    device = ScriptedDevice(BOARD, capacity_bytes=2000)
    with pytest.raises(DeviceError, match="bytes are free"):
        Executor(two_segments(), device)
    assert not device.buffers


def test_another_instruction_set_still_runs_on_the_host():
    program = dataclasses.replace(two_segments(), isa_version=0)
    assert Executor(program).run(X)["y"].shape == (1, 3, 4, 8)


def test_a_segment_must_hand_back_what_the_host_reads():
    program = two_segments()
    silent = dataclasses.replace(program.segments[0], outputs=())
    with pytest.raises(CompileError, match="needs 'a'"):
        dataclasses.replace(program, segments=(silent, program.segments[1]))
