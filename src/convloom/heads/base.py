"""The interface of a head: all that the rest of convloom asks of one."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from convloom.errors import ModelError, UsageError
from convloom.files import PathLike
from convloom.graph.core import Array, Graph
from convloom.vision.images import Pixels
from convloom.vision.labels import read_labels
from convloom.vision.preprocess import Placement, Preprocess
from convloom.vision.results import Prediction, Truth

if TYPE_CHECKING:
    from convloom.heads.evidence import Evidence

Outputs = Mapping[str, Array]
Size = tuple[int, int]
"""A height and a width."""
Agreement = Callable[[Outputs, Outputs], tuple[int, int]]
"""From float's outputs and a quantized network's: the answers kept, and all of float's answers."""
Table = tuple[list[str], list[list[str]]]
"""The columns' headings, and the rows: each a name and then figures."""


@dataclass(frozen=True)
class Flags:
    """The flags of `load` that supply what a model does not show."""

    anchors: PathLike | None = None
    scores: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.anchors, str | os.PathLike | None):
            kind = type(self.anchors).__name__
            raise UsageError(f"anchors is the path of a file, not a {kind}: save them to one")


@dataclass(frozen=True)
class Limits:
    """Which results to keep: `--threshold`, `--nms` and `--top`. None means the head's default."""

    threshold: float | None = None
    nms: float | None = None
    top: int | None = None

    def __post_init__(self) -> None:
        for flag, value in (("--threshold", self.threshold), ("--nms", self.nms)):
            if value is not None and not 0 <= value <= 1:
                raise UsageError(f"{flag} is a fraction from 0 to 1, not {value}")
        if self.top is not None and self.top < 1:
            raise UsageError(f"--top must be at least 1, not {self.top}")


@dataclass(frozen=True)
class Trial:
    """A labelled dataset on which a head is to be scored."""

    name: str
    truths: Sequence[Sequence[Truth]]
    """What each image shows."""
    predict: Callable[[Limits], Iterable[Prediction]]
    """Runs the network on all images, in order."""

    def run(self, limits: Limits) -> Iterator[tuple[Sequence[Truth], Prediction]]:
        """Each image's truths, with what the network finds in it."""
        return zip(self.truths, self.predict(limits), strict=True)


@dataclass(frozen=True, kw_only=True)
class Score(ABC):
    """A network's accuracy on a dataset. The fields are the keys of `eval --json`."""

    images: int
    notes: tuple[str, ...] = ()

    @property
    @abstractmethod
    def headline(self) -> float:
        """The one figure by which networks are compared. Higher is better."""

    @abstractmethod
    def summary(self, *, detailed: bool = False) -> str:
        """The figures for all classes together, in a line. `finetune` asks for details."""

    def table(self, *, detailed: bool = False) -> Table | None:
        """The figures for each class, if they are to be printed."""
        return None


@dataclass(frozen=True)
class Head(ABC):
    """What a network's outputs mean: it recognises them, and decodes, draws and scores results.

    Programs and ONNX metadata store a head as its `name` and its fields. So each field is a plain
    value, a float32 array, a tuple or a dataclass of those, and one added later has a default.
    """

    name: ClassVar[str]
    """The key in `HEADS`."""
    flags: ClassVar[tuple[str, ...]] = ()
    """The fields of `Flags` that it takes."""
    preprocess: ClassVar[Preprocess | None] = None
    """What networks with this head take, unless their file or the user says otherwise."""
    interprets: ClassVar[bool] = True
    """Whether it gives the outputs a meaning, without which they cannot be drawn or scored."""
    whole_image: ClassVar[bool] = False
    """Whether its result is about the image as a whole, which may then be cropped to its centre."""
    finds_boxes: ClassVar[bool] = False
    """Whether it is scored on datasets that have boxes."""
    metric: ClassVar[str] = "accuracy"
    """The name of its score's `headline`."""
    tolerance: ClassVar[float | None] = None
    """The relative error that a good program's last layers may have, if it is not the usual."""

    classes: int = 0
    labels: tuple[str, ...] = ()
    """A name for each class, or none: a class is then called by its number."""

    @classmethod
    def recognise(cls, model: Evidence) -> Head | None:
        """The head, if the model shows beyond doubt that it has one of this kind."""
        return None

    @classmethod
    @abstractmethod
    def from_flags(cls, model: Evidence, flags: Flags, known: Head | None) -> Head:
        """The head that the user names in place of the `known` one, or else a `UsageError`."""

    def check_metadata(self, model: Evidence) -> None:  # noqa: B027
        """Refuses a head that the user has named, if the model's metadata contradicts it."""

    def framed(self, steps: Preprocess) -> Preprocess:
        """A general pre-processing, with the image fitted to the input as this head needs it."""
        return steps

    @abstractmethod
    def fits(self, graph: Graph) -> bool:
        """Whether a head that was read from a file can decode this graph's outputs."""

    @abstractmethod
    def decode(self, outputs: Outputs, placement: Placement, limits: Limits) -> Prediction:
        """The results in one frame's finite outputs, in the coordinates of the original image."""

    def check_placement(self, placement: Placement) -> None:  # noqa: B027
        """Refuses to decode an image that lies so in the input, or notes what it may lose."""

    def check_finite(self, outputs: Outputs) -> None:
        """Raise if an output that it interprets is not finite."""
        for name, tensor in outputs.items() if self.interprets else ():
            if not np.isfinite(tensor).all():
                raise ModelError(
                    f"the output {name!r} is not finite: check the weights, --mean and --std"
                )

    def predict(self, outputs: Outputs, placement: Placement, limits: Limits) -> Prediction:
        """`decode`, after the checks."""
        self.check_finite(outputs)
        self.check_placement(placement)
        return self.decode(outputs, placement, limits)

    @abstractmethod
    def describe(self, prediction: Prediction, heading: str) -> list[str]:
        """The lines that `run` prints for one image, starting with the heading."""

    @abstractmethod
    def draw(self, image: Pixels, prediction: Prediction) -> Pixels:
        """A copy of the image with the results on it."""

    @abstractmethod
    def score(self, trial: Trial, limits: Limits) -> Score:
        """The network's accuracy on a dataset."""

    def agreement(self, size: Size | None) -> Agreement | None:
        """How `compile` counts the answers that quantization keeps, for an input of `size`."""
        return None

    @property
    def scored_by(self) -> str | None:
        """The field of its results that is scored, if that is more than a label or a box.

        It is a box's `mask`, `keypoints` or `corners`, or a prediction's `classes` or `text`.
        """
        return None

    @property
    def wide_outputs(self) -> tuple[str, ...]:
        """Outputs that need 16 bits, in a way that their relative error does not show."""
        return ()

    @property
    def unreported_class(self) -> int | None:
        """A class that means no object. It keeps its number, but needs no label."""
        return None

    def with_labels(self, labels: PathLike | Iterable[str]) -> Head:
        """The head with these names for its classes, or with those in a file."""
        return replace(self, labels=read_labels(labels, self.classes, self.unreported_class))

    def label(self, index: int) -> str:
        """The name of a class."""
        return self.labels[index] if self.labels else str(index)

    def distinct_labels(self, indices: Iterable[int]) -> dict[int, str]:
        """The names of some classes, each with its index if another has the same name."""
        names = {index: self.label(index) for index in indices}
        uses = Counter(names.values())
        return {i: name if uses[name] == 1 else f"{name} ({i})" for i, name in names.items()}
