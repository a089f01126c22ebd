"""Loading a chain of layers from each kind of model file, and one ten times as long."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from growth import Case

import convloom
from convloom.passes.memory import plan_memory

_LAYERS_PER_BLOCK = 3
_FORMATS = {
    "onnx": "ONNX",
    "cfg": "Darknet",
    "prototxt": "Caffe",
    "pb": "a frozen graph",
    "pbtxt": "a text graph",
    "tflite": "TFLite",
    "t7": "Torch7",
}


def _load(suffix: str, layers: int, folder: Path) -> Callable[[], object]:
    """The import, the passes and the memory plan."""
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))
    from support import chains

    def work(path: Path) -> object:
        return plan_memory(convloom.load(path, size=chains.SIZE).graph)

    work(chains.WRITERS[suffix](folder, 1))
    return partial(work, chains.WRITERS[suffix](folder, layers // _LAYERS_PER_BLOCK))


CASES = {
    f"load-{suffix}": Case(f"`load` of {title}", "layers", 1002, partial(_load, suffix))
    for suffix, title in _FORMATS.items()
}
