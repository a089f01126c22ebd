"""`convloom.load`."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from convloom.api.heads import choose_postprocess
from convloom.api.inputs import PerChannel, Size, choose_preprocess, parse_size
from convloom.api.model import Model
from convloom.errors import UsageError
from convloom.files import PathLike, user_path
from convloom.runtime.container import MAGIC
from convloom.runtime.program import Program, read_program
from convloom.vision.postprocess import Grid, Postprocess
from convloom.vision.preprocess import PRESETS, Preprocess

if TYPE_CHECKING:
    from convloom.importers.model import ImportedModel

_ZOO = "zoo:"
_log = logging.getLogger("convloom")


def load(
    source: PathLike,
    *,
    weights: PathLike | None = None,
    preprocess: str | None = None,
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
    bgr: bool | None = None,
    resize: str | None = None,
    size: Size | None = None,
    labels: PathLike | Iterable[str] | None = None,
    head: str | None = None,
    anchors: PathLike | None = None,
    outputs: str | Sequence[str] | None = None,
) -> Model | Program:
    """The `Model` in a model file or `zoo:NAME`, or the `Program` in a `.loom` file.

    The keywords are the command line's flags. What they leave unsaid comes from the file.
    """
    if not isinstance(source, str | os.PathLike):
        raise UsageError(f"load takes a path or 'zoo:NAME', not a {type(source).__name__}")
    sides = parse_size(size)
    network: Model | Program
    if is_program(source):
        for flag, value in (("--weights", weights), ("--outputs", outputs or None)):
            if value is not None:
                raise UsageError(f"{source} is compiled already: give {flag} to convloom compile")
        network = read_program(source)
    else:
        network = _import(
            source, weights, sides, [outputs] if isinstance(outputs, str) else outputs
        )
    graph = network.graph
    before = choose_preprocess(
        graph, network.preprocess, preset=preprocess, mean=mean, std=std, bgr=bgr, resize=resize
    )
    after = choose_postprocess(
        graph, network.postprocess, head=head, anchors=anchors, labels=labels
    )
    if isinstance(network, Program):
        _check_still_fits(source, network, before, sides)
    for note in network.notes if isinstance(network, Model) else ():
        _log.warning("%s", note)
    if before and std is not None and max(before.std) < 1:
        _log.warning("--mean and --std are in 0-255 units: multiply values meant for 0-1 by 255")
    return replace(network, preprocess=before, postprocess=after)


def is_program(source: PathLike) -> bool:
    """Whether a file is named like a program, or starts like one."""
    path = user_path(source)
    try:
        with path.open("rb") as file:
            start = file.read(len(MAGIC))
    except OSError:
        start = b""
    return start == MAGIC or path.suffix.lower() == ".loom"


def _import(
    source: PathLike,
    weights: PathLike | None,
    size: tuple[int, int] | None,
    outputs: Sequence[str] | None,
) -> Model:
    # A board that only runs programs needs none of these.
    from convloom import importers, passes, zoo

    name = os.fspath(source)
    if name.startswith(_ZOO):
        imported = zoo.load(name.removeprefix(_ZOO), weights=weights, size=size, outputs=outputs)
    else:
        imported = importers.read_model(source, weights=weights, size=size, outputs=outputs)
    graph = passes.optimize(imported.graph)
    before = PRESETS[imported.preset] if imported.preset else None
    if before and imported.letterbox:
        before = replace(before, resize="letterbox")
    after = choose_postprocess(graph, _detector(imported))
    if after and imported.labels and len(imported.labels) == after.classes:
        after = replace(after, labels=imported.labels)
    return Model(graph, before, after, imported.notes)


def _detector(imported: ImportedModel) -> Postprocess | None:
    heads = imported.heads
    if len({head.classes for head in heads}) != 1:
        return None
    grids = tuple(
        Grid(
            head.output,
            head.anchors,
            anchors_in_cells=head.kind == "region",
            softmax=head.softmax,
            scale_x_y=head.scale_x_y,
            new_coords=head.new_coords,
        )
        for head in heads
    )
    return Postprocess(heads[0].kind, heads[0].classes, grids=grids)


def _check_still_fits(
    source: PathLike, program: Program, chosen: Preprocess | None, size: tuple[int, int] | None
) -> None:
    """Refuses flags that contradict what a program was calibrated and tiled for."""
    stored = program.preprocess
    shapes = [tensor.shape for tensor in program.graph.inputs.values()]
    if size and not all(size in (shape[2:], shape[1:3]) for shape in shapes):
        raise UsageError(
            f"{source} was compiled for the input {'x'.join(map(str, shapes[0]))}: "
            "give --size to convloom compile"
        )
    if (
        stored
        and chosen
        and any(getattr(stored, name) != getattr(chosen, name) for name in ("mean", "std", "bgr"))
    ):
        raise UsageError(
            f"{source} was calibrated for its own pre-processing ({stored}). "
            "To change --mean, --std or --bgr, give them to convloom compile"
        )
