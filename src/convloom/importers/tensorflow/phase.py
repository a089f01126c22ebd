"""Finds which value of a `bool` placeholder, such as `is_training`, selects inference."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from convloom.errors import ModelError

Readers = Mapping[str, Sequence[Any]]
"""By a node's name, the nodes that read any of its outputs."""

_TRAINING_OPERATORS = ("Assign", "AssignAdd", "AssignSub", "RandomUniform")
_TRAINING_WORDS = {"istrain", "istraining", "learning", "train", "training"}
_INFERENCE_WORDS = {"eval", "evaluation", "inference", "istest", "test", "testing"}
_NEGATIONS = {"no", "non", "not"}


def value_at_inference(flag: str, readers: Readers) -> bool:
    """The value that avoids the branches which train or, if none does, that its name calls for."""
    training = {
        value
        for switch in _switches(flag, readers)
        for value in (False, True)
        if any(map(_trains, _branch(switch, value, readers)))
    }
    if len(training) == 1:
        return not training.pop()
    words = {word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", flag.rpartition("/")[2])}
    trains = bool(words & _TRAINING_WORDS) or words == {"phase"}
    infers = bool(words & _INFERENCE_WORDS)
    if trains != infers:
        return infers != bool(words & _NEGATIONS)
    raise ModelError(
        "it is a bool input, and neither its name nor its branches show its value at inference: "
        "freeze the graph with a constant in its place"
    )


def _switches(flag: str, readers: Readers) -> Iterator[Any]:
    """The Switch nodes whose condition is the flag, or a copy of it."""
    copies, seen = [flag], {flag}
    for name in copies:
        for node in readers.get(name, ()):
            if node.op == "Switch" and {name, f"{name}:0"} & set(node.input[1:2]):
                yield node
            elif node.op in ("Identity", "Squeeze") and node.name not in seen:
                seen.add(node.name)
                copies.append(node.name)


def _branch(switch: Any, value: bool, readers: Readers) -> list[Any]:
    """The nodes that run only if the switch's condition has this value."""
    ports = {f"{switch.name}:1"} if value else {switch.name, f"{switch.name}:0"}
    nodes = [node for node in readers.get(switch.name, ()) if ports.intersection(node.input)]
    seen = {node.name for node in nodes}
    for node in nodes:
        for reader in readers.get(node.name, ()) if node.op != "Merge" else ():
            if reader.name not in seen:
                seen.add(reader.name)
                nodes.append(reader)
    return nodes


def _trains(node: Any) -> bool:
    """Whether a node is part of a dropout, or of a batch norm that learns its statistics."""
    in_training = "is_training" in node.attr and node.attr["is_training"].b
    return in_training or node.op in _TRAINING_OPERATORS
