"""Commands in real processes: signals, a full disk, and standard streams that fail."""

import fcntl
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest

import convloom
from convloom.boards import load_board
from convloom.cli.main import app
from convloom.export.folder import write_design
from convloom.gateware.cached import design_verilog

RELEASED = Path(__file__).parents[1] / "released/format-1"
COMPILE = "compile net.loom --board pynq-z2 -o"
RUN_EACH = """
import os, resource, signal, sys
from convloom.cli.main import main
{setup}
for line in sys.argv[1:]:
    try:
        main(line.split())
    except SystemExit as stopped:
        print("status", stopped.code, file=sys.stderr)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    convloom.compile(RELEASED / "classifier.loom", RELEASED / "board.toml").save("net.loom")
    shutil.copy(RELEASED / "photo.png", ".")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def run_each(*lines, setup="", **streams):
    """Several command lines in one process, which tells each one's status."""
    command = [sys.executable, "-c", RUN_EACH.format(setup=setup), *lines]
    pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    return subprocess.run(command, **(pipes | streams), check=False)


def export_earlier(name, text):
    write_design(Path("c"), {name: text}, load_board("pynq-z2").accelerator)
    return Path("c")


def signal_before(function, number):
    """Code after which the process signals itself whenever it is about to call that."""
    return f"{function} = lambda *a, real={function}: (os.kill(os.getpid(), {number}), real(*a))"


def test_help_imports_nothing_heavy():
    names = [
        "",
        *(command.callback.__name__.replace("_", "-") for command in app.registered_commands),
    ]
    report = "import atexit; atexit.register(lambda: print(*sys.modules))"
    done = run_each(*(f"{name} --help" for name in names), setup=report)
    assert done.stderr.decode().splitlines() == ["status 0"] * len(names)
    modules = set(done.stdout.decode().splitlines()[-1].split())
    assert not modules & {"numpy", "PIL", "rich", "importlib.metadata", "convloom.api"}


def test_a_full_disk_changes_no_file():
    design_verilog(load_board("pynq-z2"))
    export_earlier("convloom.h", "of an earlier export")
    assert run_each("profile net.loom --backend sim --html page.html").stderr == b"status 0\n"
    Path("copies").mkdir()
    lines = [
        f"{COMPILE} net.loom",
        f"{COMPILE} new.loom",
        "profile net.loom --backend sim --html page.html",
        "export net.loom -o c",
        "hardware --board pynq-z2 -o design",
        "run net.loom photo.png --backend reference -o copies",
    ]
    before = contents()
    done = run_each(*lines, setup="resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))")
    told = done.stderr.decode().splitlines()
    assert told[1::2] == ["status 2"] * len(lines)
    assert all(line.startswith("error: cannot write") and "too large" in line for line in told[::2])
    assert contents() == before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_while_writing_changes_no_file(number):
    export_earlier("convloom.h", "of an earlier export")
    before = contents()
    lines = "export net.loom -o c", "compile net.loom --board kv260 -o net.loom"
    done = run_each(*lines, setup=signal_before("os.fsync", int(number)))
    if number == signal.SIGKILL:
        assert done.returncode == -number
    else:
        assert done.stderr.decode().splitlines() == [f"status {128 + number}"] * 2
    assert contents() == before


def test_an_export_that_has_begun_to_land_is_finished():
    setup = "import pathlib; " + signal_before("pathlib.Path.replace", int(signal.SIGTERM))
    assert run_each("export net.loom -o c", setup=setup).stderr == b"status 143\n"
    assert {".c", ".h", ".bin", ".coe", ".network"} < {path.suffix for path in Path("c").iterdir()}
    assert not list(Path("c").rglob("*.part"))


def test_exports_to_one_folder_take_turns():
    held = os.open(export_earlier("a", "first"), os.O_RDONLY)
    fcntl.flock(held, fcntl.LOCK_EX)
    with ThreadPoolExecutor(1) as pool:
        second = pool.submit(export_earlier, "a", "second")
        early = wait([second], 0.1).done
        os.close(held)
    assert not early and Path("c/a").read_text() == "second"


def test_a_program_goes_to_standard_output_or_nowhere():
    done = run_each(f"{COMPILE} /dev/null --json", f"{COMPILE} /dev/stdout")
    Path("piped.loom").write_bytes(done.stdout.partition(b"\n")[2])
    assert convloom.load("piped.loom").board.name == "pynq-z2"
    assert b"Wrote /dev/stdout" in done.stderr and Path("/dev/null").is_char_device()


@pytest.mark.parametrize(
    ("redirection", "message"),
    [
        ("net.loom >/dev/full", "error: cannot write to standard output: No space left on"),
        ("net.loom >&-", "error: standard output is closed"),
        ("--nonsense 2>&-", ""),
        ("--nonsense 2>/dev/full", ""),
    ],
)
def test_a_stream_that_fails_gives_one_message(redirection, message):
    line = ["sh", "-c", f'"$0" -m convloom inspect {redirection}', sys.executable]
    done = subprocess.run(line, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith(message) and len(done.stderr.splitlines()) == bool(message)


def test_a_reader_that_has_gone_ends_the_command_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    done = run_each("inspect net.loom", stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"status 141\n")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("compile colours.onnx --board pynq-z2 -o link.loom", "is no .loom file"),
        (f"{COMPILE} protected.loom", "read-only"),
        ("explore net.loom --board mine.toml -o ./mine.toml", "would replace the input"),
    ],
)
def test_an_output_never_takes_the_place_of_an_input(cli, line, message):
    Path("link.loom").symlink_to("colours.onnx")
    Path(shutil.copy("net.loom", "protected.loom")).chmod(0o444)
    shutil.copy(RELEASED / "board.toml", "mine.toml")
    before = contents()
    assert message in cli(line).fault
    assert contents() == before
