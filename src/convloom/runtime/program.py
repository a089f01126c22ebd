"""A compiled network."""

from __future__ import annotations

import copy
from dataclasses import dataclass, field

from convloom.contract.hardware import Board
from convloom.contract.isa import ISA_VERSION
from convloom.contract.segment import Segment
from convloom.files import PathLike
from convloom.graph.core import Graph, Node
from convloom.heads.base import Head
from convloom.runtime.fidelity import Fidelity
from convloom.runtime.plan import Plan, StepKind, make_plan
from convloom.vision.preprocess import Preprocess


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """A quantized graph, its instructions for one board, and what its inputs and outputs mean."""

    graph: Graph
    board: Board
    segments: tuple[Segment, ...]
    preprocess: Preprocess | None = None
    postprocess: Head | None = None
    precision: str = "int8"
    host_reasons: dict[str, str] = field(default_factory=dict)
    """Why a node runs on the host, by its name."""
    errors: dict[str, float] = field(default_factory=dict)
    """Each layer's error against float on samples that did not set the ranges, by its name."""
    widened: tuple[str, ...] = ()
    """The layers that use 16 bits, or whose table is split."""
    isa_version: int = ISA_VERSION
    integer_inputs: dict[str, tuple[str, float, int]] = field(default_factory=dict)
    """By input: the integer type, scale and zero point that a quantized model file gave it."""
    fidelity: Fidelity | None = None
    """What `compile` measured of the outputs."""
    trained_on: tuple[str, ...] = ()
    """The digests of the images that `finetune` trained the model on."""
    plan: Plan = field(init=False)
    """The host's steps and buffers. It is made with the program, and stored with it."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "plan", make_plan(self.graph, self.segments))

    def __repr__(self) -> str:
        return f"<Program for {self.board.name}: {len(self.graph.nodes)} nodes, {self.precision}>"

    @property
    def output_error(self) -> float | None:
        """The worst output's relative error against float, where `compile` measured that."""
        return self.fidelity.output_error if self.fidelity else None

    @property
    def host_nodes(self) -> tuple[Node, ...]:
        """The nodes that are in no segment."""
        steps = (step for step in self.plan.steps if step.kind is StepKind.HOST)
        return tuple(self.graph.nodes[step.index] for step in steps)

    def with_plan(self, plan: Plan) -> Program:
        """The same program, run by another plan: the one that its file holds."""
        program = copy.copy(self)
        object.__setattr__(program, "plan", plan)
        return program

    def save(self, path: PathLike) -> None:
        """Write the `.loom` file, whole or not at all. The same program gives the same bytes."""
        from convloom.runtime.loom.file import write_program  # The schema names this class.

        write_program(self, path)
