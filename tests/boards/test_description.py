import dataclasses
from functools import partial
from pathlib import Path

import pytest
from support import capped

from convloom import boards
from convloom.boards import builtin_boards, load_board
from convloom.errors import FileError, UsageError

TEXT = (Path(boards.__file__).parent / "builtin" / "pynq-z2.toml").read_text()


@pytest.mark.parametrize(
    ("name", "clock_mhz", "part", "port_bytes", "memory"),
    [
        ("pynq-z2", 150, ("xc7z020", "xc7", 53_200, 140, 0, 220), 8, (40, 10.5, 32)),
        ("zcu102", 200, ("xczu9eg", "xcup", 274_080, 912, 0, 2520), 16, (60, 48, 64)),
        ("kv260", 300, ("xck26", "xcup", 117_120, 144, 64, 1248), 16, (90, 32, 64)),
        ("kv260-small", 300, ("xck26", "xcup", 117_120, 144, 64, 1248), 16, (90, 32, 64)),
        ("ecp5-85f", 75, ("LFE5U-85F-8BG381", "ecp5", 83_640, 104, 0, 156), 8, (26, 5.6, 32)),
        ("ecpix-5", 75, ("LFE5UM5G-85F-8BG554I", "ecp5", 83_640, 104, 0, 156), 8, (26, 5.6, 32)),
    ],
)
def test_the_builtin_boards_keep_their_memory_and_part(name, clock_mhz, part, port_bytes, memory):
    board = load_board(name.upper())
    assert name in builtin_boards()
    assert (board.name, board.clock_mhz) == (name, clock_mhz)
    assert board.accelerator.port_bytes == port_bytes
    assert dataclasses.astuple(board.part) == part
    assert dataclasses.astuple(board.memory) == memory


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_ordinary_file_reads_the_same(tmp_path, monkeypatch, encoding):
    text = "# 我的板子\n\n" + TEXT.replace(" = ", "\t=\t").replace("\n", "  # note\r\n")
    (tmp_path / "my 板.TOML").write_bytes(text.encode(encoding))
    monkeypatch.setenv("HOME", str(tmp_path))
    assert load_board("~/my 板.TOML") == load_board("pynq-z2")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "lanes",
            "lane",
            r"accelerator.lane is unknown \(did you mean lanes\?\).*lanes is missing",
        ),
        ("[memory]", "[dram]", r"dram is unknown.*memory is missing"),
        ("dsp = 220", 'dsp = "220"', "part.dsp is '220', but must be a whole number"),
        ("dsp = 220", "dsp = 220.5", "part.dsp is 220.5, but must be a whole number"),
        ("dsp = 220", "dsp = -1", "part.dsp is -1, but must be from 0 to"),
        ("uram = 0", "uram = false", "part.uram is False"),
        ("[part]", "[[part]]", "must be a table"),
        ("clock_mhz = 150", "clock_mhz = nan", "clock_mhz is nan, but must be from 0.1 to 10000"),
        ("= 10.5", "= 0", "memory.bytes_per_cycle is 0.0"),
        ("block_bytes = 32", "block_bytes = 48", "memory.block_bytes is 48.*power of two"),
        ("latency_cycles = 40", "latency_cycles = 0", "memory.latency_cycles is 0"),
        ('"xc7"', '"stratix"', "part.family is 'stratix', but must be one of xc7"),
        ("inputs = 16", "inputs = 12", "accelerator: inputs is 12, but must be a power of two"),
        ("twin_passes = 1", "twin_passes = 2", "twin_passes is 2"),
        ("activation_banks = 4", "activation_banks = 2", "twin_passes.*banks|banks.*twin_passes"),
        ('"xc7"', '"ecp5"', "twin_passes"),
        ("clock_mhz = 150", "clock_mhz 150", "not valid TOML.*line 2"),
    ],
)
def test_a_fault_is_named_with_its_file_and_key(tmp_path, old, new, message):
    assert old in TEXT
    (tmp_path / "mine.toml").write_text(TEXT.replace(old, new))
    with pytest.raises(FileError, match=f"mine.toml.*{message}"):
        load_board(tmp_path / "mine.toml")


def test_a_key_with_a_default_may_be_left_out(tmp_path):
    (tmp_path / "mine.toml").write_text(TEXT.replace("weight_decoder = 1", ""))
    accelerator = dataclasses.replace(load_board("pynq-z2").accelerator, weight_decoder=0)
    assert load_board(tmp_path / "mine.toml").accelerator == accelerator


def test_an_unknown_name_lists_the_boards():
    with pytest.raises(UsageError, match=r"did you mean pynq-z2\?.*kv260-small, pynq-z2, zcu102"):
        load_board("pynq_z2")
    with pytest.raises(FileError, match=r"cannot read absent\.toml"):
        load_board("absent.toml")


def test_what_is_vast_is_refused_within_little_memory(tmp_path):
    cases = {
        "a = " + "[" * 100_000: "tables, arrays and dotted keys",
        "a = " + "{a = " * 100_000: "tables, arrays and dotted keys",
        '"#".' * 100_000 + "a = 1": "tables, arrays and dotted keys",
        TEXT + "#" * (1 << 20): "the limit for a file of its kind",
        TEXT.replace("= 150", "= " + "9" * 400): "line 2: a number or key has over",
        TEXT.replace("= 220", "= 0x" + "f" * 100_000): "a number or key has over",
        TEXT.replace("= 220", f"= {1 << 70}"): "part.dsp is",
        TEXT.replace("= 150", "= 1e-320"): "clock_mhz is",
        TEXT.replace("= 262144", f"= {1 << 60}"): "accelerator: activation_bytes is",
    }
    paths = [tmp_path / f"{number}.toml" for number in range(len(cases))]
    for path, text in zip(paths, cases, strict=True):
        path.write_text(text)
    messages = capped.refusals(*(partial(load_board, path) for path in paths))
    for path, message, expected in zip(paths, messages, cases.values(), strict=True):
        assert str(path) in message and expected in message


def test_comments_and_names_may_hold_anything(tmp_path):
    busy = "[{." * 200 + "9" * 200
    (tmp_path / "a.toml").write_text(f"# {busy}\n" + TEXT.replace('"pynq-z2"', f"'{busy}'"))
    assert load_board(tmp_path / "a.toml").name == busy
