"""What more than one command prints."""

from __future__ import annotations

from collections.abc import Mapping

from convloom.api.session import Session, image_steps
from convloom.cli.console import Right, say, say_table
from convloom.cli.text import counted
from convloom.graph.core import Graph
from convloom.heads.base import Score
from convloom.runtime.report import Report
from convloom.vision.results import Prediction

_NAMES_SHOWN = 6


def say_prediction(session: Session, prediction: Prediction, heading: str) -> None:
    """One image's results, as the session's head words them."""
    _, head = image_steps(session.network)
    for line in head.describe(prediction, heading):
        say(line)


def say_score(score: Score, heading: str, *, detailed: bool = False) -> None:
    """A network's accuracy: its table of classes, if it has one, and then its summary."""
    if table := score.table(detailed=detailed):
        (names, *figures), rows = table
        say_table([names, *map(Right, figures)], rows)
        say()
    say(f"{heading}: {score.summary(detailed=detailed)}")


def say_speed(report: Report, backend: str) -> None:
    """A frame's cycles and utilisation, and what those figures rest on."""
    say(
        f"{report.cycles:,} cycles on {report.board}: {report.milliseconds:.1f} ms at "
        f"{report.clock_mhz:g} MHz, {report.utilisation:.1%} utilisation of "
        f"{report.peak_macs_per_cycle:,} MACs a cycle"
    )
    if backend == "board":
        say("The cycles are the accelerator's own count, and leave out the work on the host.")
        return
    counted = {"rtl": "counted on simulated RTL", "soc": "counted on the simulated SoC"}
    source = counted.get(backend, "the simulator's estimate")
    say(f"The cycles are {source}, not on a board, and the clock is assumed.")


def say_host_work(graph: Graph, reasons: Mapping[str, str]) -> None:
    """Which operators run on the host, and why."""
    kinds = {node.name: type(node.op).__name__ for node in graph.nodes}
    by_reason: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        by_reason.setdefault(reason, []).append(
            f"{name} ({kinds[name]})" if name in kinds else name
        )
    if not reasons:
        say("Every operator runs on the accelerator.")
        return
    say(f"On the host, {counted(len(reasons), 'operator')}:")
    for reason, names in by_reason.items():
        more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
        say(f"  {', '.join(names[:_NAMES_SHOWN])}{more}: {reason}")
