"""`convloom eval`."""

from __future__ import annotations

from dataclasses import asdict

from convloom.api.loading import load
from convloom.api.predicting import SharedPredictor
from convloom.api.session import photo_steps
from convloom.cli.console import Bars, note, say, say_json, say_table
from convloom.cli.options import BackendFlags, LoadFlags
from convloom.cli.text import counted
from convloom.datasets import ClassifierScore, evaluate_all, read_dataset
from convloom.errors import UsageError
from convloom.parallel import open_workers
from convloom.vision.postprocess import check_limits


def score(
    source: str,
    flags: LoadFlags,
    path: str,
    where: BackendFlags,
    threads: int | None,
    scheduler: str | None,
    threshold: float | None,
    nms: float | None,
    as_json: bool,
    split: str | None = None,
) -> None:
    """Prints a network's accuracy on a dataset."""
    check_limits(threshold, nms, None)
    if where.backend == "board" and scheduler is not None:
        raise UsageError("--backend board is this machine's accelerator: leave out --scheduler")
    network = load(source, **asdict(flags))
    _, postprocess = photo_steps(network)
    dataset = read_dataset(
        path, split=split, labels=postprocess.labels, trained_on=network.trained_on
    )
    most = 1 if where.backend == "board" else len(dataset.samples)
    with (
        open_workers(scheduler=scheduler, threads=threads, most=most) as workers,
        Bars() as bars,
    ):
        predict = SharedPredictor(network, asdict(where), workers)
        result = evaluate_all(
            dataset, postprocess, predict, threshold=threshold, nms=nms, progress=bars.work
        )
    for text in result.notes:
        note(text)
    photos = f"{counted(result.images, 'photo')} ({dataset.layout}) on {predict.backend}"
    if as_json:
        say_json(asdict(result) | {"backend": predict.backend})
    elif isinstance(result, ClassifierScore):
        say(f"{photos}: top-1 {result.top1:.2%}, top-5 {result.top5:.2%}")
    else:
        say_table(
            ["class", ">objects", ">AP@0.5", ">AP@0.5:0.95"],
            (
                [name, str(count), f"{result.ap50[name]:.1%}", f"{result.ap[name]:.1%}"]
                for name, count in result.objects.items()
            ),
        )
        say()
        say(f"{photos}: mAP@0.5 {result.map50:.2%}, mAP@0.5:0.95 {result.map:.2%}")
