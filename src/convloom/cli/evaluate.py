"""`convloom eval`."""

from __future__ import annotations

from dataclasses import asdict

from convloom.api.loading import load
from convloom.api.predicting import SharedPredictor
from convloom.api.session import image_steps
from convloom.cli.console import Bars, note, say_json
from convloom.cli.options import BackendFlags, LoadFlags
from convloom.cli.summaries import say_score
from convloom.cli.text import counted
from convloom.datasets import evaluate_all, read_dataset
from convloom.errors import UsageError
from convloom.heads.base import Limits
from convloom.parallel import open_workers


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
    Limits(threshold, nms)  # Refuses bad ones before any work.
    if where.backend == "board" and scheduler is not None:
        raise UsageError("--backend board is one accelerator: leave out --scheduler")
    network = load(source, **asdict(flags))
    _, head = image_steps(network)
    dataset = read_dataset(
        path,
        split=split,
        labels=head.labels,
        trained_on=network.trained_on,
        scored_by=head.scored_by,
    )
    most = 1 if where.backend == "board" else len(dataset.samples)
    with (
        open_workers(scheduler=scheduler, threads=threads, most=most) as workers,
        Bars() as bars,
    ):
        predict = SharedPredictor(network, asdict(where), workers)
        result = evaluate_all(
            dataset, head, predict, threshold=threshold, nms=nms, progress=bars.work
        )
    for text in result.notes:
        note(text)
    images = f"{counted(result.images, 'image')} ({dataset.layout}) on {predict.backend}"
    if as_json:
        say_json(asdict(result) | {"backend": predict.backend})
    else:
        say_score(result, images)
