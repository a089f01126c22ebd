import io
import json
import runpy
import shutil
import subprocess
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from support.finetuning import finetune_toy
from support.scenes import COLOURS

import convloom
from convloom.cli.main import main
from convloom.datasets import evaluate, read_dataset
from convloom.datasets.samples import Dataset
from convloom.errors import FileError, MissingToolError, UsageError
from convloom.quantize import PixelInput
from convloom.training import recipes
from convloom.training.loop import Trainer
from convloom.training.networks import IntegerNetwork
from convloom.training.torch_graph import TorchGraph

EXAMPLES = Path(__file__).parents[2] / "examples"


def _score(network, dataset):
    with convloom.Session(network, "reference") as session:
        return evaluate(read_dataset(dataset), network.postprocess, session.predict)


def _changed(before, after):
    old = {node.name: node.op for node in convloom.load(before).graph.nodes}
    return [
        node.name
        for node in convloom.load(after).graph.nodes
        if hasattr(node.op, "weight")
        and not (node.name in old and np.array_equal(node.op.weight, old[node.name].weight))
    ]


def _command(capsys, *words):
    with pytest.raises(SystemExit) as stopped:
        main([str(word) for word in words])
    return stopped.value.code or 0, *capsys.readouterr()


def test_a_classifier_goes_from_images_to_a_program_with_no_further_flags(home, tmp_path, capsys):
    model, program, folder = (tmp_path / name for name in ("bus.onnx", "bus.loom", "bus-training"))
    status, out, err = _command(
        capsys, "finetune", home / "classifier.onnx", home / "classes", "-o", model,
        "--mean", 128, "--std", 64, "--threads", 1,
    )  # fmt: skip
    assert status == 0, err
    assert "28 train, 4 val, 8 test" in out and "8 test images in float: accuracy 100.00%" in out
    assert ["blue", "100.0%", "100.0%", "4", "0"] in [line.split() for line in out.splitlines()]
    assert _changed(home / "classifier.onnx", model) == ["head.scores"]
    assert {path.name for path in folder.glob("[!.]*")} == {
        *("train.txt", "val.txt", "test.txt", "calibration", "curves.png", "report.json")
    }
    assert Image.open(folder / "curves.png").format == "PNG"
    rates = [
        each["learning_rate"]
        for each in json.loads((folder / "report.json").read_text())["history"]
    ]
    assert rates == pytest.approx([1e-3] * 10 + [1e-4] * 10 + [1e-5] * 10)
    trained_on = {
        sample.image.read_bytes() for sample in read_dataset(folder / "train.txt").samples
    }
    assert {path.read_bytes() for path in (folder / "calibration").iterdir()} == trained_on

    compiling = "compile", model, "--board", "pynq-z2", "--calibration", folder / "calibration"
    assert _command(capsys, *compiling, "-o", program)[0] == 0
    out = _command(capsys, "eval", program, folder / "test.txt", "--threads", 1, "--json")[1]
    assert json.loads(out)["confusion"] == {name: {name: 4} for name in COLOURS}


@pytest.mark.parametrize(
    ("flags", "trained"),
    [
        ({"hidden": 16}, ["head.hidden", "head.scores"]),
        ({"unfreeze": True}, ["conv4", "head.scores"]),
        ({"layers": 2, "outputs": "conv3"}, ["conv2", "conv3", "head.scores"]),
    ],
)
def test_flags_choose_what_is_trained_and_onnx_runtime_agrees(flags, trained, home, tmp_path):
    result = finetune_toy(
        home, "classifier.onnx", "classes", tmp_path / "a.onnx", epochs=8, batch=4, **flags
    )
    assert _changed(home / "classifier.onnx", result.output) == trained
    assert result.history[-1].loss < 0.8 * result.history[0].loss
    model = convloom.load(result.output)
    assert _score(model, result.splits["test"]) == result.test
    x = model.preprocess.tensor(model.preprocess.pixels(home / "classes/blue/0.png")[0])
    (theirs,) = onnxruntime.InferenceSession(result.output).run(None, {"photo": x})
    (ours,) = convloom.Session(model, "reference").run(x).values()
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize(
    ("model", "layout", "head", "grids", "precision"),
    [
        ("region.cfg", "voc", "region", [(4, 6)], "int16"),
        ("yolo.cfg", "coco", "yolo", [(8, 12), (4, 6)], "int8"),
        ("classifier.onnx", "yolo", "region", [(4, 4)], "int8"),
    ],
)
def test_a_detector_learns_its_boxes_and_runs_in_one_segment(
    model, layout, head, grids, precision, home, tmp_path
):
    result = finetune_toy(home, model, layout, tmp_path / "a.onnx", epochs=45, learning_rate=0.01)
    assert result.test.map50 > 0.8
    trained = convloom.load(result.output)
    assert (trained.postprocess.name, trained.postprocess.labels) == (head, tuple(COLOURS))
    assert [trained.graph.types[name].shape[2:] for name in trained.graph.outputs] == grids
    assert _score(trained, result.splits["test"]).ap50 == pytest.approx(result.test.ap50)
    program = convloom.compile(trained, "pynq-z2", result.calibration, precision=precision)
    assert len(program.segments) == 1 and not program.host_reasons
    assert _score(program, result.splits["test"]).map50 > 0.75


@pytest.mark.parametrize(
    ("model", "dataset", "flags"),
    [
        ("classifier.onnx", "classes", {}),
        ("classifier.onnx", "classes", {"hidden": 16}),
        ("region.cfg", "voc", {}),
    ],
)
def test_qat_computes_what_the_program_does(model, dataset, flags, home, tmp_path, monkeypatch):
    # Whether a toy's epochs help varies with the processor, so they stay without being judged.
    monkeypatch.setattr(Trainer, "_metrics", lambda *_: [])
    result = finetune_toy(
        home, model, dataset, tmp_path / "a.onnx", epochs=4, qat_epochs=2, **flags
    )
    assert [each.phase for each in result.history] == ["float"] * 4 + ["int8"] * 2
    assert not [note for note in result.notes if "did not improve" in note]
    assert result.history[-1].val_loss != result.history[-2].val_loss
    assert _changed(Path(result.folder, "float.onnx"), result.output)
    trained = convloom.load(result.output)
    program, before = convloom.compile(trained, "pynq-z2"), trained.preprocess
    assert _score(program, result.splits["test"]) == result.test

    layers = {node.output for node in trained.graph.nodes}
    pixels = PixelInput(before.mean, before.std)
    network = IntegerNetwork(TorchGraph(trained.graph, layers), trained.ranges, pixels)
    images = sorted(Path(result.calibration).iterdir())[:3]
    x = np.concatenate([before.tensor(before.pixels(image)[0]) for image in images])
    (ours,) = network({next(iter(trained.graph.inputs)): torch.tensor(x)}).values()
    network.release()
    (compiled,) = convloom.Session(program, "reference").run(x).values()
    np.testing.assert_allclose(ours.detach(), compiled, rtol=1e-5, atol=1e-5)
    ours.square().sum().backward()
    assert all(layer.weight.grad.any() for layer in network.module.layers.values())


def test_qat_that_does_harm_leaves_what_plain_compile_makes(home, tmp_path, monkeypatch):
    def reckless(*arguments, usual=recipes.detector_recipe, **flags):
        return replace(usual(*arguments, **flags), qat_schedule=recipes.Schedule(1, lambda _: 0.3))

    monkeypatch.setattr(recipes, "detector_recipe", reckless)
    result = finetune_toy(home, "region.cfg", "voc", tmp_path / "a.onnx", epochs=8, qat=True)
    assert "did not improve on calibration" in result.notes[-1]
    aware = convloom.compile(convloom.load(result.output), "pynq-z2")
    model = convloom.load(Path(result.folder, "float.onnx"))
    plain = convloom.compile(model, "pynq-z2", result.calibration)
    x = model.preprocess.tensor(model.preprocess.pixels(min(Path(result.calibration).iterdir()))[0])
    (ours,), (theirs,) = (convloom.Session(p, "reference").run(x).values() for p in (aware, plain))
    np.testing.assert_allclose(ours, theirs, rtol=1e-6)


@pytest.mark.slow
def test_qat_keeps_a_mobilenetv3_in_int8(data, tmp_path):
    result = convloom.finetune(
        "zoo:mobilenetv3-small", data / "vehicles", tmp_path / "a.onnx", qat=True
    )
    assert result.precision == "int8"
    program = convloom.compile(result.output, "pynq-z2", precision="int8")
    assert not program.widened and _score(program, result.splits["test"]).top1 > 0.9


@pytest.mark.parametrize(
    ("matches", "suits", "precision"),
    [(True, False, "int8"), (False, True, "int8"), (False, False, "float")],
)
def test_a_poor_int8_form_must_match_float(matches, suits, precision, home, tmp_path, monkeypatch):
    monkeypatch.setattr(Trainer, "matches", lambda *_: matches)
    monkeypatch.setattr("convloom.api.quantizing.TOLERANCE", 10 if suits else 1e-9)
    result = finetune_toy(
        home, "classifier.onnx", "classes", tmp_path / "a.onnx", epochs=4, qat_epochs=1
    )
    assert result.precision == precision
    assert convloom.load(result.output).carries_scales == (precision == "int8")
    assert any("int8 is poor" in note for note in result.notes) == (precision == "float")


@pytest.mark.parametrize(("last_quarter", "stays"), [(0.5, True), (0.49, False)])
def test_an_improvement_in_int8_must_hold_on_every_quarter(last_quarter, stays):
    val = Dataset(Path(), "", False, tuple(range(8)))
    later = {val.samples: 0.6, (0, 4): 0.9, (1, 5): 0.5, (2, 6): 0.5, (3, 7): last_quarter}
    module = torch.nn.Linear(1, 1)
    start = module.bias.item()

    class Scripted(Trainer):
        def run(self, *arguments):
            module.bias.data += 1

        def _validate(self, part):
            return (2.0, 0.5) if module.bias.item() == start else (1.0, later[part.samples])

    trainer = Scripted("int8", None, mock.Mock(module=module), None, None)
    assert trainer.refine(None, None, val, 0, None)[1] == stays
    assert (module.bias.item() != start) == stays


@pytest.mark.parametrize(
    ("model", "dataset", "flags"),
    [
        ("mlperf-tiny/*quant.tflite", "classes", {"std": 1, "hidden": 8}),
        ("ultraface/*.prototxt", "voc", {"mean": 127, "std": 128, "size": "48x64", "batch": 4}),
    ],
)
def test_other_formats_and_old_heads_go_the_whole_way(model, dataset, flags, data, home, tmp_path):
    (source,) = (data / "models").glob(model)
    result = finetune_toy(
        home, str(source), dataset, tmp_path / "a.onnx", epochs=2, qat_epochs=1, **flags
    )
    assert result.history[1].loss < result.history[0].loss
    program = convloom.compile(result.output, "pynq-z2")
    assert _score(program, result.splits["test"]) == result.test


@pytest.mark.parametrize(
    ("dataset", "flags", "error", "words"),
    [
        ("classes", {"mean": None, "std": None}, UsageError, "--preprocess"),
        ("classes", {"epochs": 0}, UsageError, "--epochs is a whole number from 1"),
        ("classes", {"learning_rate": float("nan")}, UsageError, "--learning-rate is a number"),
        ("classes", {"head": "yolo"}, UsageError, "trains a classifier: drop --head yolo"),
        ("classes", {"device": "cuda:99"}, MissingToolError, "finds no cuda:99"),
        ("classes", {"learning_rate": 1e30, "layers": 5}, UsageError, "smaller --learning-rate"),
        ("voc", {"hidden": 4}, UsageError, "trains a detector: drop --hidden"),
        ("voc", {"outputs": "row"}, UsageError, "a detector needs a map"),
    ],
)
def test_a_fault_is_named_and_no_model_is_written(dataset, flags, error, words, home, tmp_path):
    with pytest.raises(error, match=words):
        finetune_toy(home, "classifier.onnx", dataset, tmp_path / "a.onnx", **flags)
    assert not (tmp_path / "a.onnx").exists()


@pytest.mark.parametrize(
    ("output", "words"),
    [
        ("classifier.onnx", "would overwrite"),
        ("classes/a.onnx", "within the dataset"),
        ("a.loom", "such as bus.onnx"),
        ("missing/a.onnx", "make the folder"),
    ],
)
def test_the_output_never_harms_an_input(output, words, home):
    with pytest.raises(FileError, match=words):
        finetune_toy(home, "classifier.onnx", "classes", home / output)


def test_the_command_names_a_scarce_class_in_one_message(home, tmp_path, capsys):
    images = shutil.copytree(home / "classes", tmp_path / "photos")
    (images / "tram").mkdir()
    words = "finetune", home / "classifier.onnx", images, "--std", 64, "-o", tmp_path / "a.onnx"
    status, out, err = _command(capsys, *words)
    assert (status, out, err.count("error:")) == (2, "", 1)
    assert "the class 'tram'" in err and "too few images: 0" in err


@pytest.mark.parametrize(
    ("example", "dataset", "flags"),
    [
        ("bus_lane", "classes", "classifier.onnx --mean 128 --std 64"),
        ("face_masks", "voc", "yolo.cfg --size 64x96"),
    ],
)
def test_an_example_runs_on_a_users_folder(
    example, dataset, flags, home, tmp_path, capsys, monkeypatch
):
    def run_here(command, **_):
        """Spares each command the start of an interpreter."""
        assert command[:3] == [sys.executable, "-m", "convloom"]
        with redirect_stdout(io.StringIO()) as out, pytest.raises(SystemExit) as stopped:
            main(command[3:] + ["--threads", "1"] * (command[3] != "compile"))
        return subprocess.CompletedProcess(command, stopped.value.code or 0, out.getvalue())

    monkeypatch.setattr(sys, "path", list(sys.path))
    script = runpy.run_path(str(EXAMPLES / example / "run.py"))["main"]
    words = [dataset, "-o", str(tmp_path), "--backend", "sim", "--epochs", "2", "--model"]
    monkeypatch.chdir(home)
    monkeypatch.setattr(sys, "argv", ["run.py", *words, *flags.split()])
    monkeypatch.setattr("workflow.subprocess", mock.Mock(run=run_here))
    script()
    out = capsys.readouterr().out
    assert "test images in int8" in out and "on sim agrees" in out
    assert len(list((tmp_path / "annotated-sim").iterdir())) == 1
