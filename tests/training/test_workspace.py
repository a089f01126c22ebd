"""`finetune` replaces only what an earlier `finetune` left."""

import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.finetuning import UNIT, finetune_toy

import convloom
from convloom.errors import FileError
from convloom.vision.copies import Origin, write_copy


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def run(home, tmp_path):
    def run(dataset="classes", output="a.onnx", **flags):
        return finetune_toy(home, "classifier.onnx", dataset, tmp_path / output, epochs=1, **flags)

    return run


@pytest.fixture
def refused(run, tmp_path):
    """The message of a run that stops before its first epoch, and changes nothing."""

    def refused(*arguments, **flags):
        before, steps = contents(tmp_path), []
        with pytest.raises(FileError) as raised:
            run(*arguments, progress=lambda what, *_: steps.append(what), **flags)
        assert contents(tmp_path) == before and not [step for step in steps if "epoch" in step]
        return str(raised.value)

    return refused


def test_a_dataset_that_is_named_like_the_folder_is_spared(run, refused, home, tmp_path):
    dataset = shutil.copytree(home / "classes", tmp_path / "a-training")
    assert "give it another name" in refused(dataset)
    assert run(dataset, "b.onnx").photos["train"] == 28


@pytest.mark.parametrize(
    "name", ["train.txt", "report.json", "curves.png", "calibration/train-000.png", "../a.onnx"]
)
def test_a_users_file_is_named_before_training(refused, tmp_path, name):
    (tmp_path / "a-training/calibration").mkdir(parents=True)
    (tmp_path / "a-training" / name).write_text("mine")
    assert Path(name).name in refused()


def test_a_model_that_finetune_did_not_write_or_that_was_edited_stays(run, refused, home, tmp_path):
    path = shutil.copy(home / "classifier.onnx", tmp_path / "a.onnx")
    assert "a.onnx exists" in refused()
    path.rename(tmp_path / "mine.onnx")
    model = onnx.load(run().output)
    model.graph.name = "mine"
    onnx.save(model, path)
    assert "a.onnx exists" in refused()


def test_a_new_run_leaves_its_own_files_and_the_users(run, refused, tmp_path):
    folder = Path(run(qat_epochs=1).folder)
    for name in ("notes.txt", "calibration/train-099.png"):
        (folder / name).write_text("mine")
    with (folder / "test.txt").open("a") as listing:
        listing.write("# mine\n")
    assert "test.txt is not as convloom left it" in refused("voc")
    (folder / "test.txt").rename(folder / "mine.txt")
    result = run("voc")
    assert {path.name for path in folder.glob("[!.]*.*")} == {
        *("train.json", "val.json", "test.json", "curves.png", "report.json"),
        *("notes.txt", "mine.txt"),
    }
    assert len(list((folder / "calibration").iterdir())) == result.photos["train"] + 1


def test_a_folder_and_a_model_without_checksums_are_known_by_their_content(
    run, refused, home, tmp_path
):
    flags = UNIT | {"epochs": 1, "threads": 1}
    first = convloom.finetune(
        home / "classifier.onnx", home / "classes", tmp_path / "a.onnx", **flags
    )
    folder, model = Path(first.folder), onnx.load(first.output)
    model.ClearField("doc_string")
    onnx.save(model, first.output)
    (folder / ".convloom-training").unlink()
    os.utime(folder / "report.json", (0, 0))  # As after copying the folder.
    for name in ("train.txt", "calibration/train-001.png"):
        written = (folder / name).read_bytes()
        (folder / name).write_bytes(written.partition(b"\n")[2])
        assert name in refused(seed=1)
        (folder / name).write_bytes(written)
    earlier = (folder / "test.txt").read_text()
    assert Path(run(seed=1).splits["test"]).read_text() != earlier


def test_annotated_copies_are_not_trained_on(run, home, tmp_path):
    dataset = shutil.copytree(home / "classes", tmp_path / "set")
    (dataset / "annotated").mkdir()
    noise = np.random.default_rng(0).integers(0, 256, (2, 64, 64, 3), np.uint8)
    for name, pixels in zip(("annotated/0.png", "blue/0-annotated.png"), noise, strict=True):
        write_copy(dataset / name, pixels, Origin())
    result = run(dataset)
    assert (len(result.labels), sum(result.photos.values()), result.left_out) == (2, 40, ())
