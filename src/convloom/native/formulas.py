"""Assembles formulas into the instructions of runtime/formulas.h."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from convloom.native.codes import CODES
from convloom.native.steps import Formula, Term, walk
from convloom.native.views import View


@dataclass
class Assembled:
    """Instructions, in parts that follow each other."""

    instructions: list[tuple[int, ...]] = field(default_factory=list)
    constants: list[float] = field(default_factory=list)
    views: list[View] = field(default_factory=list)
    registers: int = 0
    ends: list[int] = field(default_factory=list)
    """Where each part's instructions end."""
    results: list[list[int]] = field(default_factory=list)
    """For each part, the registers that hold its terms."""


def shared_terms(parts: Sequence[Sequence[Term]]) -> list[Term]:
    """What more than one of the parts needs."""
    owners: dict[Formula | View, int] = {}
    seen: set[Formula | View] = set()
    shared: list[Term] = []
    for index, roots in enumerate(parts):
        own = list(walk(roots, seen))
        owners |= dict.fromkeys(own, index)
        used = [*roots, *(x for each in own if isinstance(each, Formula) for x in each.operands)]
        shared += (x for x in used if not isinstance(x, float) and owners[x] != index)
    return list(dict.fromkeys(shared))


def assemble(parts: Sequence[Sequence[Term]]) -> Assembled:
    """Each part computes what no earlier one has. A register is free after its last reader."""
    made, seen = Assembled(), set[Formula | View]()
    ordered = [list(walk(roots, seen)) for roots in parts]
    readers = Counter(x for each in seen if isinstance(each, Formula) for x in each.operands)
    readers.update(root for roots in parts for root in roots)
    held: dict[Term, int] = {}
    free: list[int] = []

    def constant(*values: float) -> int:
        made.constants += values
        return len(made.constants) - len(values)

    def emit(function: str, *fields: int) -> int:
        result = free.pop() if free else made.registers
        made.registers = max(made.registers, result + 1)
        made.instructions.append((CODES[function], result, *fields, *[0] * (3 - len(fields))))
        return result

    def register(term: Term) -> int:
        return emit("CONSTANT", constant(term)) if isinstance(term, float) else held[term]

    for roots, terms in zip(parts, ordered, strict=True):
        for term in terms:
            if isinstance(term, View):
                held[term] = emit("LOAD", len(made.views))
                made.views.append(term)
                continue
            operands, rest = term.operands, []
            if term.table is not None:
                rest = [constant(*term.table.tolist()), len(term.table)]
            elif len(operands) == 2 and isinstance(second := operands[-1], float):
                operands, rest = operands[:1], [constant(second), 1]
            sources = list(map(register, operands))
            held[term] = emit(term.function, *sources, *rest)
            for operand, source in zip(operands, sources, strict=True):
                readers[operand] -= 1
                if isinstance(operand, float) or not readers[operand]:
                    free.append(source)
        made.results.append(list(map(register, roots)))
        made.ends.append(len(made.instructions))
    return made
