"""`eval` of a model that `finetune` wrote, on the images that it came from."""

import json
import shutil

import pytest
from support.scenes import class_folders, tiny_classifier

import convloom
from convloom.cli.main import main


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    home = tmp_path_factory.mktemp("seen")
    images = class_folders(home / "images")
    shutil.copy(images / "blue/0.png", images / "blue/again.png")
    model = tiny_classifier(home / "start.onnx")
    return convloom.finetune(model, images, home / "a.onnx", std=255, epochs=1, threads=1), images


@pytest.fixture
def evaluate(capsys):
    def scored(*words):
        """How many images were scored, or the error."""
        with pytest.raises(SystemExit) as stopped:
            main(["eval", *map(str, words), "--threads", "1", "--json"])
        out, err = capsys.readouterr()
        return " ".join(err.split()) if stopped.value.code else json.loads(out)["images"]

    return scored


def test_a_model_and_its_program_know_their_training_images_anywhere(trained, evaluate, tmp_path):
    result, images = trained
    moved = shutil.copytree(images, tmp_path / "moved")
    (moved / "blue/again.png").unlink()
    convloom.compile(result.output, "pynq-z2", result.calibration).save(tmp_path / "net.loom")
    assert result.photos == {"train": 14, "val": 2, "test": 4}
    for network in (result.output, tmp_path / "net.loom"):
        assert evaluate(network, moved) == 6
        assert evaluate(network, moved, "--split", "all") == 20


def test_training_images_are_scored_when_asked_for(trained, evaluate, tmp_path):
    result, _ = trained
    assert evaluate(result.output, result.folder) == 2
    assert evaluate(result.output, result.folder, "--split", "test") == 4
    assert evaluate(result.output, result.folder, "--split", "train") == 14
    assert evaluate(result.output, result.splits["train"]) == 14
    listing = shutil.copy(result.splits["train"], tmp_path / "some.txt")
    refusal = evaluate(result.output, listing)
    assert "the model's training images" in refusal and "--split all" in refusal
    assert evaluate(result.output, listing, "--split", "all") == 14
