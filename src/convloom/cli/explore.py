"""`convloom explore`."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from typing import Any

from convloom.api.loading import load
from convloom.boards.description import read_board_file
from convloom.boards.estimate import LUT_SHARE
from convloom.boards.litex import Litex
from convloom.boards.writing import save_board, saved_boards
from convloom.cli.console import Bars, Right, say, say_json, say_table
from convloom.cli.options import LoadFlags
from convloom.cli.output_paths import check_target
from convloom.cli.text import counted, shell_path
from convloom.contract.capabilities import capabilities_of
from convloom.contract.hardware import Board
from convloom.errors import UsageError
from convloom.explore import search
from convloom.explore.network import quantized_graph
from convloom.explore.search import Exploration, Trial
from convloom.parallel import open_workers

_HEADINGS = [
    *map(Right, ("", "cycles", "ms", "array", "LUT columns", "lanes", "accumulators")),
    *map(Right, ("activations", "weights", "DSP", "BRAM36", "URAM", "LUT")),
    "",
]
_SUFFIX = "-explored"
_COMMENT = "Chosen by convloom explore, from estimates. Check the fit with convloom synth."


@dataclass(frozen=True)
class ExploreFlags:
    """The flags of `convloom explore`."""

    output: str | None
    pick: int
    trials: int
    precision: str | None
    calibration: str | None
    scheduler: str | None
    threads: int | None


def explore(source: str, flags: LoadFlags, name: str, choices: ExploreFlags, as_json: bool) -> None:
    """Prints the frontier, and writes the chosen design's board file."""
    board, zynq = read_board_file(name)
    search.fitting_shapes(board)
    assert not isinstance(zynq, Litex), "an ECP5 has been refused"
    renamed = replace(board, name=board.name.removesuffix(_SUFFIX) + _SUFFIX)
    if choices.output is not None:
        kind = saved_boards(renamed, _COMMENT, zynq)
        check_target("-o", choices.output, ".toml", kind, source=name)
    with (
        open_workers(scheduler=choices.scheduler, threads=choices.threads) as workers,
        Bars() as bars,
    ):
        network = load(source, **asdict(flags))
        able = capabilities_of(board.accelerator)
        graph = quantized_graph(network, choices.precision, choices.calibration, bars.work, able)
        found = search.explore(graph, board, workers, choices.trials, bars.work)
    frontier = found.frontier
    if choices.pick > len(frontier):
        raise UsageError(
            f"--pick is {choices.pick}, but the frontier's last row is {len(frontier)}"
        )
    chosen = frontier[choices.pick - 1]
    if choices.output is not None:
        save_board(replace(renamed, accelerator=chosen.design), choices.output, _COMMENT, zynq)
    if as_json:
        say_json(
            {
                "board": board.name,
                "clock_mhz": board.clock_mhz,
                "part": asdict(board.part),
                "estimated": True,
                "screened": found.screened,
                "chosen": _fields(chosen, board),
                "own": _fields(found.own, board) if found.own else None,
                "frontier": [_fields(trial, board) for trial in frontier],
                "trials": [_fields(trial, board) for trial in found.trials],
                "output": choices.output,
            }
        )
    else:
        _say_frontier(found, chosen, board)
        if choices.output is None:
            say("To write the chosen design's board file, give -o FILE.toml")
        else:
            command = f"convloom synth --board {shell_path(choices.output)}"
            say(f"Wrote {choices.output}. Check its fit: {command}")


def _fields(trial: Trial, board: Board) -> dict[str, Any]:
    return {
        "cycles": trial.cycles,
        "milliseconds": trial.cycles / board.clock_mhz / 1000,
        **asdict(trial.resources),
        "fits": trial.fits,
        "accelerator": asdict(trial.design),
    }


def _cells(trial: Trial, board: Board) -> list[str]:
    design, used = trial.design, trial.resources
    return [
        f"{trial.cycles:,}",
        f"{trial.cycles / board.clock_mhz / 1000:.2f}",
        f"{design.inputs}x{design.outputs}" + " twin" * design.twin_passes,
        *map(str, (design.lut_columns, design.lanes, design.accumulator_depth)),
        *(f"{size / 1024:g} KiB" for size in (design.activation_bytes, design.weight_bytes)),
        *(f"{amount:,g}" for amount in (used.dsp, used.bram36, used.uram)),
        f"{round(used.lut, -2):,}",
    ]


def _say_frontier(found: Exploration, chosen: Trial, board: Board) -> None:
    part, own, frontier = board.part, found.own, found.frontier
    rows: list[list[str]] = []
    for trial in frontier if own is None or own in frontier else [*frontier, own]:
        remarks = {
            "chosen": trial is chosen,
            f"{board.name}'s own": trial is own,
            "does not fit": not trial.fits,
        }
        number = str(len(rows) + 1) if trial in frontier else ""
        rows.append([number, *_cells(trial, board), ", ".join(k for k in remarks if remarks[k])])
    say_table(_HEADINGS, rows)
    say()
    say(
        f"Screened {counted(found.screened, 'design')} and compiled {len(found.trials)}, within "
        f"{part.name}'s {part.dsp:,} DSP, {part.bram36} BRAM36, {part.uram} URAM and "
        f"{LUT_SHARE:.0%} of its {part.lut:,} LUT."
    )
    if own is None:
        say(f"The network does not compile for {board.name}'s own design.")
    say(
        f"Cycles are the timing model's, at an assumed {board.clock_mhz:g} MHz. Resources are "
        "estimates, which convloom synth checks. Nothing ran on a board."
    )
