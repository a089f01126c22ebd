"""Darknet models: a cfg, its weights, and perhaps its class names."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from convloom.errors import FileError, UsageError
from convloom.files import read_text
from convloom.importers.darknet.cfg import Section, parse
from convloom.importers.darknet.network import build
from convloom.importers.darknet.weights import Tally, WeightsFile
from convloom.importers.model import ImportedModel
from convloom.importers.partners import beside


def weights_size_bytes(sections: Sequence[Section], size: tuple[int, int] | None = None) -> int:
    """The length of a cfg's weights, without the header."""
    tally = Tally()
    build(sections, tally, size)
    return tally.size_bytes


def _with_names(model: ImportedModel, path: Path) -> ImportedModel:
    names = tuple(line.strip() for line in read_text(path).split("\n") if line.strip())
    graph = model.graph
    classes = model.heads[0].classes if model.heads else graph.types[graph.outputs[0]].shape[1]
    if len(names) == classes:
        return replace(model, labels=names)
    note = f"{path} is not used: it has {len(names)} names, and the model has {classes} classes"
    return replace(model, notes=(*model.notes, note))


def read_darknet(path: Path, weights: Path | None, size: tuple[int, int] | None) -> ImportedModel:
    """The model of a `.cfg` or a `.weights` file. Partners have the same stem."""
    cfg: Path | None = path
    if path.suffix.lower() == ".weights":
        if weights is not None and weights.suffix.lower() == ".cfg":
            cfg, weights = weights, path
        elif weights is not None and weights.resolve() != path.resolve():
            raise UsageError(f"{path} and {weights} are both weights: give the cfg as the model")
        else:
            cfg, weights = beside(path, ".cfg"), path
    if cfg is None:
        raise FileError(
            f"{path} needs its cfg, and {path.with_suffix('.cfg')} does not exist: "
            f"give the cfg as the model, with --weights {path}"
        )
    sections = parse(read_text(cfg), str(cfg))
    needed_bytes = weights_size_bytes(sections, size)
    weights = weights or beside(cfg, ".weights")
    if weights is None:
        raise FileError(
            f"{cfg} needs its weights, and {cfg.with_suffix('.weights')} does not exist: "
            "name the file with --weights"
        )
    model = build(sections, WeightsFile(weights, needed_bytes, str(cfg)), size)
    names = beside(cfg, ".names") or beside(weights, ".names")
    return model if names is None else _with_names(model, names)
