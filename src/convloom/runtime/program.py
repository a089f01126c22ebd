"""A compiled network, and the `.loom` file that holds it."""

from __future__ import annotations

import importlib
import json
import pkgutil
from collections.abc import Iterator
from dataclasses import dataclass, field, is_dataclass
from enum import Enum
from functools import cache, cached_property

from convloom.contract.arithmetic import OutputStage
from convloom.contract.board_rules import out_of_range
from convloom.contract.hardware import Accelerator, Board, MemoryModel, Part
from convloom.contract.isa import ISA_VERSION
from convloom.contract.layout import MapLayout
from convloom.contract.segment import LayerSummary, Port, Segment, Stream
from convloom.errors import CompileError, Error, FileError, UsageError
from convloom.files import PathLike
from convloom.graph import ops
from convloom.graph.core import Graph, Node, TensorType
from convloom.graph.window import Window
from convloom.runtime.consistency import segment_faults
from convloom.runtime.container import read_container, write_container
from convloom.runtime.fidelity import Fidelity
from convloom.runtime.serialize import UnknownTypeError, decode, encode, parse
from convloom.vision.postprocess import STORED_TYPES, Postprocess
from convloom.vision.preprocess import Preprocess


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """A quantized graph, its instructions for one board, and what its inputs and outputs mean."""

    graph: Graph
    board: Board
    segments: tuple[Segment, ...]
    preprocess: Preprocess | None = None
    postprocess: Postprocess | None = None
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

    def __post_init__(self) -> None:
        _ = self.steps

    def __repr__(self) -> str:
        return f"<Program for {self.board.name}: {len(self.graph.nodes)} nodes, {self.precision}>"

    @cached_property
    def steps(self) -> tuple[Node | Segment, ...]:
        """The segments and the host's nodes, in the order in which they run."""
        owners = {name: segment for segment in self.segments for name in segment.nodes}
        steps = tuple(dict.fromkeys(owners.get(node.output, node) for node in self.graph.nodes))
        known = set(self.graph.inputs)
        missing: list[str] = []
        for step in steps:
            if isinstance(step, Node):
                missing += [name for name in step.inputs if name not in known]
                known.add(step.output)
            else:
                missing += [port.tensor for port in step.inputs if port.tensor not in known]
                known.update(port.tensor for port in step.outputs)
        missing += [name for name in self.graph.outputs if name not in known]
        if missing:
            raise CompileError(f"the host needs {missing[0]!r}, which no segment hands back")
        return steps

    @property
    def output_error(self) -> float | None:
        """The worst output's relative error against float, where `compile` measured that."""
        return self.fidelity.output_error if self.fidelity else None

    @property
    def host_nodes(self) -> tuple[Node, ...]:
        """The nodes that are in no segment."""
        return tuple(step for step in self.steps if isinstance(step, Node))

    def save(self, path: PathLike) -> None:
        """Write the `.loom` file, whole or not at all. The same program gives the same bytes."""
        if fault := next(_faults(self), None):
            raise CompileError(f"the program is not saved, as it could not be loaded: {fault}")
        arrays = bytearray()
        description = json.dumps(encode(self, stored_types(), arrays), separators=(",", ":"))
        write_container(path, description.encode(), arrays)


def read_program(path: PathLike) -> Program:
    """The program in a `.loom` file."""
    description, arrays = read_container(path)
    try:
        program = decode(parse(description), stored_types(), arrays)
        if not isinstance(program, Program):
            raise TypeError("it holds no program")
        if fault := next(_faults(program), None):
            raise ValueError(fault)
    except UnknownTypeError as error:
        raise FileError(
            f"{path} uses {error}, which this convloom does not know, so it comes from a newer "
            "one. Upgrade convloom, or compile the model again"
        ) from error
    except (
        Error,
        ArithmeticError,
        AttributeError,
        LookupError,
        TypeError,
        ValueError,
    ) as error:
        raise FileError(f"{path} is inconsistent ({error}). Compile the model again") from error
    return program


def check_instruction_set(program: Program) -> None:
    """Refuses a program whose instructions this release cannot run, list or export."""
    if program.isa_version != ISA_VERSION:
        raise UsageError(
            f"the program has version {program.isa_version} of the instruction set, and this "
            f"convloom has version {ISA_VERSION}. It still runs on cpu and reference. To compile "
            "again from the program itself, with no calibration: "
            "convloom compile OLD.loom --board BOARD -o NEW.loom"
        )


def _faults(program: Program) -> Iterator[str]:
    yield from out_of_range(program.board)
    for segment in program.segments if program.isa_version == ISA_VERSION else ():
        yield from segment_faults(segment, program.graph, program.board.accelerator)


@cache
def stored_types() -> dict[str, type]:
    """All that a file can name: the types listed here, and those that `graph.ops` defines.

    A type is stored by its bare name, so it may move to another module but not be renamed.
    """
    kinds: list[type] = [
        *(Program, Fidelity, Preprocess, *STORED_TYPES),
        *(Board, Part, MemoryModel, Accelerator),
        *(Segment, Port, Stream, LayerSummary, MapLayout),
        *(Graph, Node, TensorType, Window, OutputStage),
    ]
    for found in pkgutil.iter_modules(ops.__path__):
        module = importlib.import_module(f"{ops.__name__}.{found.name}")
        kinds += [
            kind
            for kind in vars(module).values()
            if isinstance(kind, type)
            and kind.__module__ == module.__name__
            and (is_dataclass(kind) or issubclass(kind, Enum))
        ]
    by_name = {kind.__name__: kind for kind in kinds}
    assert len(by_name) == len(set(kinds)), "two stored types share a name"
    return by_name
