import dataclasses
import errno
import json
import subprocess
import sys
import typing
from enum import Enum

import numpy as np
import pytest
from support.programs import two_segments

from convloom.contract.arithmetic import OutputStage
from convloom.errors import FileError, UsageError
from convloom.graph.core import Operator
from convloom.graph.ops.activation import Activation, ActivationKind
from convloom.graph.ops.integer import IntAveragePool, PoolRegion
from convloom.graph.window import Window
from convloom.runtime import container
from convloom.runtime.program import read_program, stored_types
from convloom.runtime.serialize import decode, encode
from convloom.vision.postprocess import Grid, Postprocess


def assert_same(left, right):
    assert type(left) is type(right)
    if dataclasses.is_dataclass(left):
        for field in dataclasses.fields(left):
            assert_same(getattr(left, field.name), getattr(right, field.name))
    elif isinstance(left, dict):
        assert_same(list(left.items()), list(right.items()))
    elif isinstance(left, tuple | list):
        for pair in zip(left, right, strict=True):
            assert_same(*pair)
    else:
        left, right = np.asarray(left), np.asarray(right)
        assert (left.dtype, left.shape) == (right.dtype, right.shape)
        np.testing.assert_array_equal(left, right)


@pytest.fixture
def program():
    return dataclasses.replace(
        two_segments(),
        postprocess=Postprocess("yolo", 2, ("狗", 'a "cat"'), grids=(Grid("y", ((1.5, 2.0),)),)),
        host_reasons={"y": "it is float"},
        errors={"a": 0.25, "c": float("inf")},
        widened=("c",),
    )


@pytest.fixture
def path(program, tmp_path):
    program.save(tmp_path / "my 网.loom")
    return tmp_path / "my 网.loom"


def test_a_program_comes_back_whole_and_saves_the_same_bytes(program, path, tmp_path):
    loaded = read_program(path)
    assert_same(loaded, program)
    loaded.save(tmp_path / "again.loom")
    assert (tmp_path / "again.loom").read_bytes() == path.read_bytes()
    assert b"convloom." not in path.read_bytes()


@pytest.mark.parametrize(
    "value",
    [
        (None, True, 1 << 70, -0.1, float("nan"), -float("inf"), "type", [], {}),
        {"type": "Window", ("array", 1): [1, (2,)]},
        (np.float32(0.1), np.float64(0.1), np.int64(3), np.bool_(True), np.array(2.0)),
        (np.zeros((0, 3), np.int16), np.arange(24).reshape(2, 3, 4).T[::2]),
        Activation(ActivationKind.SILU),
        IntAveragePool(
            Window((2, 3)), 1, np.zeros(2), (PoolRegion((0, 1), (0, 1), OutputStage.identity(2)),)
        ),
    ],
)
def test_values_keep_their_types(value):
    arrays = bytearray()
    text = json.dumps(encode(value, stored_types(), arrays), allow_nan=False)
    assert_same(decode(json.loads(text), stored_types(), memoryview(arrays)), value)


def test_every_operator_and_all_that_a_field_names_can_be_stored():
    def named(hint):
        return {hint}.union(*map(named, typing.get_args(hint)))

    def descendants(kind):
        return {kind}.union(*map(descendants, kind.__subclasses__()))

    kinds = set(stored_types().values())
    wanted = {kind for kind in descendants(Operator) if kind.__module__.startswith("convloom.")}
    for kind in filter(dataclasses.is_dataclass, kinds):
        wanted = wanted.union(*map(named, typing.get_type_hints(kind).values()))
    storable = {k for k in wanted if dataclasses.is_dataclass(k) or isinstance(k, type(Enum))}
    assert len(storable) > 30
    assert storable <= kinds


def test_a_failed_save_leaves_the_old_file(program, path, monkeypatch):
    before = path.read_bytes()
    with pytest.raises(UsageError, match=r"cannot hold a builtins\.set"):
        dataclasses.replace(program, widened={"c"}).save(path)

    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(FileError, match="No space left"):
        two_segments().save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_file_cut_anywhere_is_truncated(path):
    content = path.read_bytes()
    for size in [*range(1, 80), *range(80, len(content), 97), len(content) - 1]:
        path.write_bytes(content[:size])
        with pytest.raises(FileError, match=r"my 网\.loom is truncated"):
            read_program(path)


def test_a_flipped_bit_anywhere_is_refused_and_never_taken_for_a_newer_file(path):
    content = path.read_bytes()
    for at in [*range(80), *range(80, len(content), 97), len(content) - 1]:
        path.write_bytes(content[:at] + bytes([content[at] ^ 1 << at % 8]) + content[at + 1 :])
        with pytest.raises(FileError, match=r"damaged|truncated|not a convloom program"):
            read_program(path)
    path.write_bytes(content + b"\n")
    with pytest.raises(FileError, match="damaged"):
        read_program(path)


@pytest.mark.parametrize(("content", "message"), [(b"", "empty"), (b"PK\3\4", "not a convloom")])
def test_another_kind_of_file_is_refused(path, content, message):
    path.write_bytes(content)
    with pytest.raises(FileError, match=f"{message}.*convloom compile"):
        read_program(path)


def test_a_newer_format_says_so(program, path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(container, "FORMAT_VERSION", 99)
        program.save(path)
    with pytest.raises(FileError, match=r"newer convloom.*format 99"):
        read_program(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"MaxPool"', b'"MinPool"', "uses MinPool.*newer"),
        (b'"kernel"', b'"colonel"', "uses Window.colonel.*newer"),
        (b'"float64"', b'"object"', "uses arrays of object"),
        (b'"shape":[3]', b'"shape":[3000000000000]', "inconsistent"),
        (b'"shape":[3]', b'"shape":[2]', "inconsistent.*2 channels"),
        (b"{", b"[", "inconsistent"),
    ],
)
def test_a_whole_file_with_strange_content_is_refused(path, old, new, message):
    description, arrays = container.read_container(path)
    container.write_container(path, description.replace(old, new), bytes(arrays))
    with pytest.raises(FileError, match=message):
        read_program(path)


def test_running_a_program_imports_nothing_heavy(path):
    script = (
        "import sys; from convloom.runtime import executor, program;"
        "executor.Executor(program.read_program(sys.argv[1]));"
        "sys.exit(bool({'onnx', 'amaranth', 'cv2', 'torch', 'scipy'} & sys.modules.keys()))"
    )
    assert subprocess.run([sys.executable, "-c", script, path], check=False).returncode == 0
