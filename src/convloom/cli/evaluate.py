"""`convloom eval`."""

from __future__ import annotations

from dataclasses import asdict

from convloom.api.loading import load
from convloom.api.session import Session, photo_steps
from convloom.cli.console import Bars, note, say, say_json, say_table
from convloom.cli.options import LoadFlags
from convloom.cli.text import counted
from convloom.datasets import ClassifierScore, evaluate, read_dataset
from convloom.vision.postprocess import check_limits


def score(
    source: str,
    flags: LoadFlags,
    path: str,
    backend: str | None,
    threads: int | None,
    threshold: float | None,
    nms: float | None,
    as_json: bool,
) -> None:
    """Prints a network's accuracy on a dataset."""
    check_limits(threshold, nms, None)
    network = load(source, **asdict(flags))
    _, postprocess = photo_steps(network)
    dataset = read_dataset(path)
    with Bars() as bars, Session(network, backend, threads=threads, progress=bars.frame) as session:
        result = evaluate(
            dataset, postprocess, session.predict, threshold=threshold, nms=nms, progress=bars.work
        )
    for text in result.notes:
        note(text)
    photos = f"{counted(result.images, 'photo')} ({dataset.layout}) on {session.backend}"
    if as_json:
        say_json(asdict(result) | {"backend": session.backend})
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
