from pathlib import Path

import pytest
from support.toys import COLOURS, save_image, squares

import convloom
from convloom.boards.synthesis import Netlist, SynthesisReport
from convloom.cli.main import app

COMPILE = "compile colours.onnx --std 255 --board pynq-z2 --calibration photos -o net.loom"
CONVOLUTION_MACS = 3 * 3 * 9 * 16 * 16


def test_every_command_has_help(cli):
    for command in app.registered_commands:
        name = command.callback.__name__.replace("_", "-")
        assert f"Usage: convloom {name}" in cli(f"{name} --help").text
    assert convloom.__version__ in cli("--version").text


def test_inspect_a_model(cli):
    facts = cli("inspect colours.onnx --board pynq-z2 --json").json
    assert facts["macs"] == CONVOLUTION_MACS + 9
    assert [layer["runs_on"] for layer in facts["layers"]] == ["accelerator"] * 2 + ["host"] * 2
    assert facts["activation_bytes"] < facts["activation_bytes_without_reuse"]
    assert facts["least_cycles"] == CONVOLUTION_MACS // 1024 + 1
    cli(f"{COMPILE} --precision int8")
    counted = cli("profile net.loom --backend sim --json").json
    assert facts["segments"] == counted["segments"] == 1
    assert facts["estimated_cycles"] == pytest.approx(counted["cycles"], rel=0.15)
    assert "Estimate in int8: 1 segment" in cli("inspect colours.onnx --board pynq-z2").text
    text = cli("inspect colours.onnx").text
    assert "classifier (Linear): a classifier this small stays in float" in text
    assert r"[/bold]mix\x1b[2J" in text and "\x1b" not in text


def test_compile_reports_errors_and_host_work_and_its_program_needs_no_flags(cli):
    text = cli(f"{COMPILE} --labels colours.txt").text
    assert "error against float" in text and "classifier (Linear)" in text
    layers = cli(f"{COMPILE} --labels colours.txt --json").json["layers"]
    assert len(layers) == 2 and all(0 <= layer["error"] < 0.02 for layer in layers)
    (result,) = cli("run net.loom photos/blue --backend sim --json").json["results"]
    assert result["labels"][0]["label"] == "blue"
    assert cli("eval net.loom photos --backend sim --json").json["top1"] == 1
    assert "Program: int8, 1 segment" in cli("inspect net.loom --board pynq-z2").text
    assert "; segment 0" in cli("inspect net.loom --disassemble").text
    assert "inputs 16, not 32" in cli("inspect net.loom --board zcu102").fault
    assert "for zcu102" in cli("compile net.loom --board zcu102 -o net.loom").text
    assert cli("eval net.loom photos --backend sim --json").json["top1"] == 1


@pytest.mark.parametrize("backend", ["sim", "rtl"])
def test_profile_adds_up(cli, backend):
    assert cli(COMPILE).status == 0
    facts = cli(f"profile net.loom --backend {backend} --json").json
    assert (facts["backend"], facts["clock_mhz"], facts["peak_macs_per_cycle"]) == (
        backend,
        150,
        1024,
    )
    assert facts["macs"] == CONVOLUTION_MACS and "Linear" in facts["host_ops"]
    assert facts["dram_read_bytes"] >= 3 * 16 * 16 and facts["dram_write_bytes"] > 0
    assert 0 < sum(layer["cycles"] for layer in facts["layers"]) <= facts["cycles"]
    text = cli(f"profile net.loom --backend {backend}").text
    assert f"{facts['cycles']:,} cycles" in text and "the clock is assumed" in text


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{COMPILE} --calibration empty", "empty holds no images"),
        (f"{COMPILE} --board zynq", "pynq-z2"),
        (f"{COMPILE} --precision int4", "int8, mixed"),
        (f"{COMPILE} -o gone/net.loom", "make the folder gone"),
        (f"{COMPILE} -o photos", "is a folder"),
        (f"{COMPILE} -o colours.onnx", "exists, and is no .loom file"),
        ("compile colours.onnx --board pynq-z2 -o net.loom", "--calibration"),
        ("compile colours.onnx --board pynq-z2 -o net.loom --calibration photos", "--preprocess"),
        ("inspect colours.txt", "colours.txt is not a model"),
        ("inspect gone.loom", "cannot read gone.loom"),
        ("inspect colours.onnx --disassemble", "compile it first"),
        ("profile colours.onnx", "not a program"),
        ("profile net.loom --backend reference", "counts no cycles"),
        ("profile net.loom --backend cpu", "counts no cycles"),
        ("eval colours.onnx photos", "--preprocess"),
        ("eval net.cfg photos", "the model is a detector"),
        ("eval net.cfg empty", "holds no labelled images"),
        ("demo --backend fpga", "not available"),
        ("synth --board zynq", "pynq-z2"),
    ],
)
def test_a_fault_is_one_message_and_changes_nothing(cli, line, message):
    Path("empty").mkdir()
    before = {path: path.stat().st_mtime_ns for path in Path().rglob("*")}
    assert message in cli(line).fault
    assert {path: path.stat().st_mtime_ns for path in Path().rglob("*")} == before


def test_eval_a_classifier(cli):
    save_image(Path("photos/red/wrong.png"), "green")
    command = "eval colours.onnx photos --std 255 --labels colours.txt"
    facts = cli(f"{command} --json").json
    assert (facts["images"], facts["top1"], facts["top5"]) == (4, 0.75, 1)
    assert "top-1 75.00%" in cli(command).text


def test_eval_a_detector(cli):
    save_image(Path("set/a.png"), squares(red=(0, 0), blue=(2, 3)))
    # The blue label lies a quarter of a cell off, so it overlaps its square by 0.6.
    Path("set/a.txt").write_text(f"0 {1 / 12} .125 {1 / 6} .25\n1 {3.76 / 6} .625 {1 / 6} .25")
    facts = cli("eval net.cfg set --labels squares.txt --json").json
    assert (facts["images"], facts["map50"], facts["ap50"]) == (1, 1, {"[red]": 1, "蓝色": 1})
    assert facts["map"] == pytest.approx((1 + 0.2) / 2)
    assert "[red]" in cli("eval net.cfg set --labels squares.txt").text


def test_the_demo_compiles_once_and_again_when_its_cache_is_stale(cli, monkeypatch, tmp_path):
    model = convloom.load("colours.onnx", std=255, labels=COLOURS)
    monkeypatch.setenv("CONVLOOM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(convloom, "load", lambda name: model, raising=False)

    def compiled():
        outcome = cli("demo --backend sim --json")
        assert outcome.json["results"][0]["labels"][0]["label"] == "red", "the cat is ginger"
        return "compiling" in outcome.err

    assert [compiled(), compiled()] == [True, False]
    (cached,) = (tmp_path / "cache/demo").iterdir()
    cached.write_bytes(cached.read_bytes()[:-1])
    assert [compiled(), compiled()] == [True, False]
    monkeypatch.setattr("convloom.cli.demo.BOARD", "kv260")
    assert compiled() and not cached.exists()
    assert "cycles on kv260" in cli("demo photos/blue/1.png --backend sim").text


@pytest.mark.parametrize("board", ["pynq-z2", "kv260"])
def test_synth_prints_the_report_and_what_it_is_worth(cli, monkeypatch, board):
    def synthesize(target, route):
        assert not route
        logic = Netlist(110, 70.5, 0, 26600, 9, {}, 3.25, "")
        proxy = None if target.part.family == "xc7" else logic
        return SynthesisReport(
            **vars(logic),
            board=target.name,
            part=target.part,
            tool="Yosys",
            fits=False,
            proxy=proxy,
        )

    monkeypatch.setattr("convloom.cli.synth.synthesize", synthesize)
    facts = cli(f"synth --board {board} --json").json
    assert facts.keys() >= {"dsp", "bram36", "uram", "lut", "ff", "fits", "logic_delay_ns"}
    text = " ".join(cli(f"synth --board {board}").text.split())
    assert "3.25 ns" in text and f"does not fit {board}" in text
    assert ("LUT 26,600 53,200 50%" if board == "pynq-z2" else "counts are too high") in text
