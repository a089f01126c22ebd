"""Model files to float graphs. Each format is a folder, and its library appears only there."""

from __future__ import annotations

from collections.abc import Sequence

from convloom.errors import FileError, UsageError
from convloom.files import PathLike, user_path
from convloom.importers.darknet import read_darknet
from convloom.importers.model import ImportedModel, checked_size
from convloom.importers.onnx import read_onnx

__all__ = ["ImportedModel", "read_model"]

_CURES = {
    ".safetensors": "It holds only weights: give zoo:NAME as the model, and this as --weights",
    ".data": "Give the .onnx file beside it",
    ".pt": "Export the network with torch.onnx.export",
    ".pth": "Export the network with torch.onnx.export",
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
    if not file.is_file():
        raise FileError(
            f"cannot read {path}: {'it is a folder' if file.is_dir() else 'no such file'}"
        )
    suffix = file.suffix.lower()
    if suffix in (".cfg", ".weights"):
        partner = None if weights is None else user_path(weights)
        return read_darknet(file, partner, size).cut(outputs)
    if suffix == ".onnx":
        if weights is not None:
            raise UsageError(
                f"{path} is an ONNX model, which names its own weights: drop --weights"
            )
        return read_onnx(file, size, outputs)
    cure = _CURES.get(suffix, "Give an .onnx file, a Darknet .cfg or .weights file, or zoo:NAME")
    raise FileError(f"{path} is not a model file of a known kind. {cure}")
