"""Gives a program that another release wrote the instructions of this one."""

from __future__ import annotations

from dataclasses import replace

from convloom.contract.isa import ISA_VERSION
from convloom.runtime.program import Program


def with_current_instructions(program: Program) -> Program:
    """The program, compiled again from its graph and for its own board if it needs that."""
    if program.isa_version == ISA_VERSION:
        return program
    from convloom.compiler import compile_graph

    segments = compile_graph(program.graph, program.board)
    return replace(program, segments=segments, isa_version=ISA_VERSION)
