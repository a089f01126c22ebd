"""Model files to float graphs. Each format is a folder, and its library appears only there."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module

from convloom.errors import FileError, UsageError
from convloom.files import PathLike, user_path
from convloom.importers.darknet import read_darknet
from convloom.importers.model import ImportedModel, checked_size
from convloom.importers.onnx import read_onnx
from convloom.importers.partners import check_fetched

__all__ = ["ImportedModel", "read_model"]

FORMATS = {
    ".prototxt": "caffe",
    ".caffemodel": "caffe",
    ".pb": "tensorflow",
    ".pbtxt": "tensorflow",
    ".tflite": "tflite",
    ".t7": "torch7",
    ".net": "torch7",
    ".pt2": "pytorch",
    ".pt": "pytorch",
    ".pth": "pytorch",
}
"""The folder whose `read_model` takes each suffix."""
_KERAS = "Convert a Keras model or a SavedModel to TFLite, or freeze it to a .pb"
_CURES = {
    **dict.fromkeys((".h5", ".hdf5", ".keras"), _KERAS),
    ".xml": "For OpenVINO, give the model that it was made from, with --backend openvino",
    ".safetensors": "It holds only weights: give zoo:NAME as the model, and this as --weights",
    ".data": "Give the .onnx file beside it",
}


def read_model(
    path: PathLike,
    *,
    weights: PathLike | None = None,
    size: tuple[int, int] | None = None,
    outputs: Sequence[str] | None = None,
) -> ImportedModel:
    """The model in a file, for one frame of `size` (height, width), cut at `outputs`."""
    file, size = user_path(path), checked_size(size)
    if (file / "saved_model.pb").is_file():
        raise FileError(f"{path} is a SavedModel. {_KERAS}")
    if not file.is_file():
        raise FileError(
            f"cannot read {path}: {'it is a folder' if file.is_dir() else 'no such file'}"
        )
    suffix = ".prototxt" if file.name.lower().endswith(".prototxt.txt") else file.suffix.lower()
    partner = None if weights is None else user_path(weights)
    check_fetched(file, partner)
    if suffix in FORMATS:
        importer = import_module(f"{__name__}.{FORMATS[suffix]}")
        imported: ImportedModel = importer.read_model(file, partner, size, outputs)
        return imported
    if suffix in (".cfg", ".weights"):
        return read_darknet(file, partner, size).cut(outputs)
    if suffix == ".onnx":
        if weights is not None:
            raise UsageError(
                f"{path} is an ONNX model, which names its own weights: drop --weights"
            )
        return read_onnx(file, size, outputs)
    known = ", ".join((".onnx", ".cfg", ".weights", *FORMATS))
    cure = _CURES.get(suffix, f"Give zoo:NAME, or a file that ends in one of {known}")
    raise FileError(f"{path} is not a model file of a known kind. {cure}")
