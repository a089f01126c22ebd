"""From every design that fits to the few that are worth compiling, and their frontier.

No step depends on how many workers there are, so the result is the same on any.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple, dataclass
from functools import partial
from itertools import count

from convloom.boards.estimate import Estimate
from convloom.compiler import accelerated_runs
from convloom.contract.hardware import Accelerator, Board
from convloom.errors import CompileError, UsageError
from convloom.explore.scoring import Question, convolution_macs, scorer
from convloom.explore.space import Space
from convloom.graph.core import Graph
from convloom.parallel import Workers

_SLACKS = (1, 1.02, 1.1, 1.3, 1.6, 2)
"""The frontier is sampled at these multiples of the fewest cycles.

Slower designs need so many more instructions that compiling them would take most of the time.
"""
_SHAPES_A_ROUND = 16
_NEIGHBOURS_A_ROUND = 6

Progress = Callable[[str, int, int], None]


@dataclass(frozen=True)
class Trial:
    """A design that the network was compiled for."""

    design: Accelerator
    cycles: int
    """By the timing model."""
    resources: Estimate
    fits: bool

    def beats(self, other: Trial) -> bool:
        """Whether it is better in cycles or in some resource, and worse in none."""
        mine, theirs = ((trial.cycles, *astuple(trial.resources)) for trial in (self, other))
        return mine != theirs and all(a <= b for a, b in zip(mine, theirs, strict=True))


@dataclass(frozen=True)
class Exploration:
    """What a search found."""

    trials: tuple[Trial, ...]
    """Fastest first, and of equals the smallest."""
    own: Trial | None
    """The board file's design, unless the compiler refuses it."""
    screened: int
    """How many designs had a quick estimate."""

    @property
    def frontier(self) -> list[Trial]:
        """The trials that fit, and that no other beats."""
        fitting = [trial for trial in self.trials if trial.fits]
        return [trial for trial in fitting if not any(other.beats(trial) for other in fitting)]


class _Scores:
    """The cycles of the designs asked about so far, by one of the two measures."""

    def __init__(self, workers: Workers, space: Space, progress: Progress, *, rough: bool) -> None:
        self._workers, self._space, self._progress, self._rough = workers, space, progress, rough
        self.cycles: dict[Accelerator, int] = {}
        self.refusals: dict[Accelerator, str] = {}

    def __len__(self) -> int:
        return len(self.cycles) + len(self.refusals)

    def new(self, designs: Iterable[Accelerator]) -> list[Accelerator]:
        known = self.cycles.keys() | self.refusals.keys()
        return [design for design in dict.fromkeys(designs) if design not in known]

    def ask(self, what: str, designs: Iterable[Accelerator]) -> None:
        asked = self.new(designs)
        self._progress(what, 0, len(asked))
        answers = self._workers.map(Question(design, self._rough) for design in asked)
        for done, (design, answer) in enumerate(zip(asked, answers, strict=True), start=1):
            if isinstance(answer, str):
                self.refusals[design] = answer
            else:
                self.cycles[design] = answer
            self._progress(what, done, len(asked))

    def ranked(self) -> list[Accelerator]:
        return sorted(self.cycles, key=lambda d: (self.cycles[d], self._space.size(d)))

    def landmarks(self) -> list[Accelerator]:
        """The smallest design within each of the slacks."""
        ranked, cycles = self.ranked(), self.cycles
        return [
            min((d for d in ranked if cycles[d] <= slack * cycles[ranked[0]]), key=self._space.size)
            for slack in (_SLACKS if ranked else ())
        ]


def fitting_shapes(board: Board) -> list[Accelerator]:
    """Where a search starts, largest array first. It needs no network, so a fault shows early."""
    space, part = Space(board), board.part
    own_fits = space.fits(board.accelerator)
    shapes = space.shapes() or [board.accelerator] * own_fits
    if not shapes:
        raise UsageError(
            f"no design fits {part.name} ({part.dsp} DSP, {part.bram36} BRAM36, {part.uram} URAM, "
            f"{part.lut:,} LUT) by the estimate: check [part] in the file of {board.name}"
        )
    return sorted(shapes, key=lambda shape: -shape.macs_per_cycle)


def _screen(graph: Graph, shapes: Sequence[Accelerator], space: Space, rough: _Scores) -> None:
    """Arrays first, but for those too small to matter even at their peak; then their buffers."""
    macs, left = convolution_macs(graph), list(shapes)
    while left:
        rough.ask("screening arrays", left[:_SHAPES_A_ROUND])
        slowest = _SLACKS[-1] * min(rough.cycles.values(), default=macs)
        left = [shape for shape in left[_SHAPES_A_ROUND:] if macs / shape.macs_per_cycle <= slowest]
    rough.ask("screening buffers", (d for shape in rough.landmarks() for d in space.shrunk(shape)))


def explore(
    graph: Graph, board: Board, workers: Workers, trials: int, progress: Progress | None = None
) -> Exploration:
    """Compiles a quantized graph for the board's own design, and for at most `trials` others."""
    if not accelerated_runs(graph):
        raise UsageError(
            "no layer of this network runs on the accelerator, so every design is as fast as any "
            "other: convloom inspect says why"
        )
    space, shapes, own = Space(board), fitting_shapes(board), board.accelerator
    workers.start(partial(scorer, graph, board))
    report = progress or (lambda *_: None)
    rough, timed = (_Scores(workers, space, report, rough=each) for each in (True, False))
    _screen(graph, shapes, space, rough)

    timed.ask("compiling", timed.new([own, *rough.landmarks()])[: 1 + trials])
    for step in count(1):
        fastest = next(filter(space.fits, timed.ranked()), None)
        if fastest is None:
            reason = next(iter((rough.refusals | timed.refusals).values()))
            raise CompileError(f"no design that fits {board.part.name} can run this: {reason}")
        room = min(_NEIGHBOURS_A_ROUND, 1 + trials - len(timed))
        if not (neighbours := timed.new(space.neighbours(fastest))[:room]):
            break
        timed.ask(f"improving the fastest, step {step}", neighbours)

    found = {
        d: Trial(d, timed.cycles[d], space.resources(d), space.fits(d)) for d in timed.ranked()
    }
    return Exploration(tuple(found.values()), found.get(own), len(rough))
