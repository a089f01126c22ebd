"""Caffe models: a prototxt, and the `.caffemodel` that holds its weights."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from convloom.errors import FileError, UsageError
from convloom.files import read_text
from convloom.importers.caffe.caffemodel import CaffeModel, NoWeights
from convloom.importers.caffe.description import Description, describe
from convloom.importers.caffe.network import LAYERS, build
from convloom.importers.caffe.prototxt import parse
from convloom.importers.model import ImportedModel
from convloom.importers.partners import beside

__all__ = ["LAYERS", "layer_names", "read_description", "read_model"]


def _is_weights(path: Path) -> bool:
    return path.suffix.lower() == ".caffemodel"


def _files(file: Path, partner: Path | None) -> tuple[Path, Path | None]:
    """The prototxt, and the weights if there are any. The two may come in either order."""
    if not _is_weights(file):
        return file, partner or beside(file, ".caffemodel")
    if partner is not None and not _is_weights(partner):
        return partner, file
    if partner is not None and partner.resolve() != file.resolve():
        raise UsageError(f"{file} and {partner} are both weights: give the prototxt as the model")
    prototxt = beside(file, ".prototxt", ".prototxt.txt")
    if prototxt is None:
        raise FileError(
            f"{file} needs its prototxt, and {file.with_suffix('.prototxt')} does not exist: "
            f"give the prototxt as the model, with --weights {file}"
        )
    return prototxt, file


def read_description(prototxt: Path) -> Description:
    """The inputs and layers of a prototxt."""
    return describe(parse(read_text(prototxt), str(prototxt)))


def layer_names(file: Path, partner: Path | None) -> tuple[list[str], list[str]]:
    """The names of all layers in order, and of those that feed no other."""
    net = read_description(_files(file, partner)[0])
    return [layer.name for layer in net.layers], [layer.name for layer in net.unconnected()]


def read_model(
    file: Path,
    partner: Path | None = None,
    size: tuple[int, int] | None = None,
    outputs: Sequence[str] | None = None,
) -> ImportedModel:
    """The model of a prototxt or a `.caffemodel`. Unless given, the partner has the same stem."""
    prototxt, path = _files(file, partner)
    description = read_description(prototxt)
    weights = CaffeModel(path) if path else NoWeights(prototxt.with_suffix(".caffemodel"))
    return build(description, weights, size, outputs)
