import resource
import shutil
from pathlib import Path

import pytest
import torch
from support.finetuning import finetune_toy

from convloom.errors import FileError

RELEASED = Path(__file__).parents[1] / "released" / "format-1" / "training"


@pytest.mark.parametrize(
    ("model", "dataset", "flags", "stop"),
    [
        ("classifier.onnx", "classes", {"hidden": 8}, "float epoch 3"),
        ("yolo.cfg", "voc", {"qat_epochs": 2}, "float epoch 2"),
        ("yolo.cfg", "voc", {"qat_epochs": 2}, "int8 epoch 2"),
    ],
)
def test_an_interrupted_run_ends_in_the_very_same_file(model, dataset, flags, stop, home, tmp_path):
    def run(name, **more):
        return finetune_toy(home, model, dataset, tmp_path / name, epochs=3, **flags, **more)

    def interrupt(what, done, total):
        if what.startswith(stop):
            raise KeyboardInterrupt

    state, steps = torch.get_rng_state(), set()
    whole = run("whole.onnx")
    assert torch.equal(torch.get_rng_state(), state)
    with pytest.raises(KeyboardInterrupt):
        run("cut.onnx", progress=interrupt)
    assert not (tmp_path / "cut.onnx").exists()
    resumed = run("cut.onnx", progress=lambda what, *_: steps.add(what[: len(stop)]))
    assert f"{stop[:-1]}1" not in steps and resumed.history == whole.history
    assert Path(resumed.output).read_bytes() == Path(whole.output).read_bytes()
    assert not list(Path(resumed.folder).glob("checkpoint*"))


@pytest.fixture
def run(home, tmp_path):
    def run(**flags):
        return finetune_toy(
            home, "classifier.onnx", "classes", tmp_path / "a.onnx", epochs=2, **flags
        )

    return run


@pytest.fixture
def checkpoint(run, tmp_path):
    with pytest.raises(ZeroDivisionError):
        run(progress=lambda what, *_: 1 / (not what.startswith("float epoch 2")))
    (path,) = (tmp_path / "a-training").glob("checkpoint*")
    return path


def test_a_checkpoint_serves_only_its_own_run(run, checkpoint, caplog):
    assert len(run(seed=1).history) == 2 and "is not resumed" in caplog.text
    assert checkpoint.exists()


def test_a_damaged_or_newer_checkpoint_is_named(run, checkpoint):
    whole, state = checkpoint.read_bytes(), torch.load(checkpoint)
    weight = next(each for name, each in state["weights"].items() if name.endswith("weight"))
    flipped = bytearray(whole)
    flipped[whole.index(weight.numpy().tobytes())] ^= 1
    for damaged in (whole[:900], flipped, b""):
        checkpoint.write_bytes(damaged)
        with pytest.raises(FileError, match=f"{checkpoint.name} is damaged: delete it"):
            run()
    torch.save(state | {"format": 2}, checkpoint)
    with pytest.raises(FileError, match="comes from a newer convloom"):
        run()


def test_a_full_disk_is_named_and_leaves_the_checkpoint_whole(run, checkpoint):
    whole, limits = checkpoint.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill_the_disk(what, *_):
        if what.startswith("float epoch 2"):
            resource.setrlimit(resource.RLIMIT_FSIZE, (len(whole) // 2, limits[1]))

    try:
        with pytest.raises(FileError, match=f"cannot write .*{checkpoint.name}: File too large"):
            run(progress=fill_the_disk)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(checkpoint.parent.iterdir()) == [checkpoint] and checkpoint.read_bytes() == whole


def test_a_second_run_on_the_same_output_is_refused(run):
    refusals = []

    def start_another(what, done, _):
        if what.startswith("float epoch") and done == 1:
            with pytest.raises(FileError, match="another run is training") as refusal:
                run(seed=1)
            refusals.append(refusal)

    assert Path(run(progress=start_another).output).exists() and len(refusals) == 1


def test_a_checkpoint_of_format_1_is_resumed(tmp_path, caplog):
    folder = shutil.copytree(RELEASED, tmp_path / "training")
    (stored,) = map(torch.load, (folder / "colours-training").glob("checkpoint*"))
    result = finetune_toy(folder, "seeded.onnx", "photos", folder / "colours.onnx", epochs=4)
    assert "after epoch 1 of 4" in caplog.text
    assert result.history[0].loss == stored["history"][0]["loss"] > result.history[-1].loss
    assert result.test.top1 == 1
