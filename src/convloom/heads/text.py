"""The head `text`: one line of text, from a network that was trained with CTC."""

from __future__ import annotations

import logging
import os
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from convloom.errors import UsageError
from convloom.files import PathLike, read_text
from convloom.graph.core import Graph
from convloom.heads.base import Agreement, Flags, Head, Limits, Outputs, Score, Size, Trial
from convloom.heads.evidence import Evidence
from convloom.vision.drawing import draw_text
from convloom.vision.images import Pixels
from convloom.vision.preprocess import Placement
from convloom.vision.results import Prediction

_BLANK_NAMES = ("", "blank", "<blank>", "[blank]", "[ctcblank]")
_MOST_SQUEEZE = 2
"""A line that is squeezed more than this has fewer steps than its characters need."""


@dataclass(frozen=True, kw_only=True)
class TextScore(Score):
    """Letter case, punctuation and the spaces within a line all count."""

    accuracy: float
    """The fraction of lines that are read without a fault."""
    cer: float
    """The character error rate: all the edits that the lines need, over all their characters."""

    @property
    def headline(self) -> float:
        return self.accuracy

    def summary(self, *, detailed: bool = False) -> str:
        return f"lines right {self.accuracy:.2%}, character error rate {self.cer:.2%}"


@dataclass(frozen=True, kw_only=True)
class Text(Head):
    """Takes each step's best class, merges repeats and drops blanks. The blank's label is empty."""

    name = "text"
    scored_by = "text"

    classes_first: bool = False
    """Whether the output is classes x steps, and not steps x classes."""

    @classmethod
    def recognise(cls, model: Evidence) -> Head | None:
        """A PaddleOCR recogniser that has its characters with it, as RapidOCR's files do."""
        head = _find(model) if model.characters else None
        labels = _complete(model.characters, head.classes) if head else None
        return replace(head, labels=labels) if head and labels else None

    @classmethod
    def from_flags(cls, model: Evidence, flags: Flags, known: Head | None) -> Head:
        if found := _find(model):
            return found
        raise UsageError(
            "--head text needs a lone output with a score for each character at each step, before "
            f"any arg max, but the model has {model.listing}. Choose one with --outputs, or "
            "another --head"
        )

    def fits(self, graph: Graph) -> bool:
        sides = _sides(graph)
        return sides is not None and sides[0 if self.classes_first else 1] == self.classes

    def with_labels(self, labels: PathLike | Iterable[str]) -> Head:
        """A file has no comments or filler lines, since `#` and a space are characters too."""
        if isinstance(labels, str | os.PathLike):
            lines = read_text(labels).rstrip("\n").split("\n")
            names = [line.strip(" \t") or line[:1] for line in lines]
        else:
            names = list(map(str, labels))
        if whole := _complete(names, self.classes):
            return replace(self, labels=whole)
        raise UsageError(
            f"--labels has {len(names):,} characters, but the model has {self.classes:,} classes. "
            "Give one character a line, in the model's order. Unless the blank is class 0, write "
            "<blank> on its line, and leave no other line empty"
        )

    def check_placement(self, placement: Placement) -> None:
        if not self.labels:
            raise UsageError(
                "the model does not say what its characters are: give --labels FILE, with one "
                "character a line. In Python it is a keyword of load"
            )
        (height, width), (rows, columns) = placement.image, placement.resized
        if width * rows > _MOST_SQUEEZE * columns * height:
            _note_squeeze(placement.input)

    def decode(self, outputs: Outputs, placement: Placement, limits: Limits) -> Prediction:
        return Prediction(text=self._read(outputs))

    def describe(self, prediction: Prediction, heading: str) -> list[str]:
        return [heading, f"  {prediction.text}"] if prediction.text else [f"{heading}: no text"]

    def draw(self, image: Pixels, prediction: Prediction) -> Pixels:
        return draw_text(image, prediction.text or "")

    def score(self, trial: Trial, limits: Limits) -> Score:
        pairs = [
            (_plain(truth.text), _plain(found.text)) for (truth,), found in trial.run(Limits())
        ]
        edits = [edit_distance(*pair) for pair in pairs]
        return TextScore(
            images=len(pairs),
            accuracy=edits.count(0) / len(pairs),
            cer=sum(edits) / max(sum(len(wanted) for wanted, _ in pairs), 1),
        )

    def agreement(self, size: Size | None) -> Agreement | None:
        return self._characters_kept if self.labels else None

    def _characters_kept(self, exact: Outputs, got: Outputs) -> tuple[int, int]:
        wanted = self._read(exact)
        return max(len(wanted) - edit_distance(wanted, self._read(got)), 0), len(wanted)

    def _read(self, outputs: Outputs) -> str:
        (scores,) = outputs.values()
        best = scores.squeeze().argmax(axis=0 if self.classes_first else 1)
        return "".join(self.labels[index] for index in best[np.diff(best, prepend=-1) != 0])


def edit_distance(first: str, second: str) -> int:
    """The fewest insertions, deletions and changes of a character that make one from the other."""
    row = list(range(len(second) + 1))
    for done, letter in enumerate(first, start=1):
        above, row = row, [done]
        for at, other in enumerate(second):
            row.append(min(above[at] + (letter != other), above[at + 1] + 1, row[at] + 1))
    return row[-1]


def _plain(text: str | None) -> str:
    """The text without differences that no image shows: kinds of space, and accents set apart."""
    return unicodedata.normalize("NFC", " ".join((text or "").split()))


def _sides(graph: Graph) -> list[int] | None:
    """The two lengths of a lone output that is a table, whichever axis is its batch."""
    shape, *others = (graph.types[name].shape for name in graph.outputs)
    sides = [length for length in shape if length != 1]
    return sides if len(sides) == 2 and not others else None


def _find(model: Evidence) -> Text | None:
    """The classes run along the last axis, unless only the other is as long as the last layer."""
    if model.size is None or (sides := _sides(model.graph)) is None:
        return None
    shapes = (kind.shape for kind in model.tail().graph.inputs.values())
    widths = {shape[1 if len(shape) == 4 else -1] for shape in shapes}
    first = sides[0] in widths and sides[1] not in widths
    return Text(sides[0 if first else 1], classes_first=first)


def _complete(characters: Iterable[str], classes: int) -> tuple[str, ...] | None:
    """A label for each class. A list may lack a first blank, and PaddleOCR's a last space too."""
    names = ["" if name.lower() in _BLANK_NAMES else name for name in characters]
    if "" not in names:
        names = ["", *names, " "] if len(names) == classes - 2 else ["", *names]
    return tuple(names) if len(names) == classes and names.count("") == 1 else None


@cache
def _note_squeeze(size: Size) -> None:
    logging.getLogger("convloom").warning(
        "a line is over %d times as long as the model's %dx%d input, and may lose characters: "
        "give a wider --size, or cut the line",
        _MOST_SQUEEZE,
        *size,
    )
