"""The steps and the formulas that the native runtime runs. runtime/steps.h defines each kernel."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from convloom.graph.core import Array
from convloom.native.views import Buffer, View


@dataclass(frozen=True, eq=False)
class Formula:
    """A function of each value of its operands, which broadcast."""

    function: str
    """A name of `enum loom_function`."""
    operands: tuple[Term, ...]
    table: Array | None = None
    """What `ENTRY` reads."""


Term = Formula | View | float


def walk(roots: Iterable[Term], seen: set[Formula | View]) -> Iterator[Formula | View]:
    """The formulas and views in these terms that are not yet `seen`, each after its operands."""
    waiting = [(root, False) for root in roots][::-1]
    while waiting:
        term, ready = waiting.pop()
        if isinstance(term, float):
            continue
        if ready:
            yield term
        elif term not in seen:
            seen.add(term)
            waiting.append((term, True))
            if isinstance(term, Formula):
                waiting += ((operand, False) for operand in reversed(term.operands))


def views_in(*terms: Term) -> list[View]:
    """The views that some terms read."""
    return [each for each in walk(terms, set()) if isinstance(each, View)]


@dataclass(eq=False)
class Step:
    """One call of a kernel."""

    kernel: str
    results: Sequence[View]
    """One, unless the step is `OUTSIDE`."""
    operands: Sequence[View]
    formula: Term = 0.0
    index: int = 0
    settings: tuple[float, ...] = ()
    corner: tuple[int, ...] | None = None
    """Where its result starts, if it is a part of a buffer's tensor."""
    entry: str = "ALWAYS"
    node: str = ""
    """The name of the node that it belongs to."""
    scales_channels: bool = False
    """Whether it dequantizes, so that its constants differ only by channel."""

    @property
    def reads(self) -> set[Buffer]:
        """The buffers of its operands."""
        return {view.buffer for view in self.operands}

    @property
    def writes(self) -> set[Buffer]:
        """The buffers of its results."""
        return {view.buffer for view in self.results}
