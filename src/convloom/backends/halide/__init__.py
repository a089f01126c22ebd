"""`halide`: pipelines that Halide compiles for this CPU, on tensors in the planned arena."""

from __future__ import annotations

from functools import partial

from convloom.backends import Options, Runner
from convloom.backends.arena import ArenaRunner
from convloom.backends.halide.language import halide
from convloom.backends.halide.target import OPERATORS, HalideTarget
from convloom.graph.core import Graph

__all__ = ["OPERATORS", "devices", "open_runner"]


def devices() -> list[str]:
    """What Halide compiles for."""
    return [f"CPU: {halide().get_host_target().to_string()}"]


def open_runner(graph: Graph, options: Options) -> Runner:
    """The graph on Halide's pipelines."""
    halide()
    return ArenaRunner(graph, options.backend, partial(HalideTarget, options))
