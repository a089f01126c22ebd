"""Networks that load by name, as `zoo:NAME`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from convloom.errors import UsageError
from convloom.files import PathLike, user_path
from convloom.graph.bounds import limits_of
from convloom.graph.core import Graph
from convloom.graph.ops.conv import Linear
from convloom.importers.model import ImportedModel, checked_size
from convloom.importers.partners import check_fetched
from convloom.zoo import classifiers, detectors, hub
from convloom.zoo.parameters import Parameters, Seeded, Stored

# How to build each classifier, and the hub's repository of its trained weights.
_CLASSIFIERS: dict[str, tuple[Callable[[Parameters, tuple[int, int]], Graph], str | None]] = {
    "resnet18": (
        partial(classifiers.resnet, blocks=(2, 2, 2, 2), bottleneck=False),
        "timm/resnet18.a1_in1k",
    ),
    "resnet50": (
        partial(classifiers.resnet, blocks=(3, 4, 6, 3), bottleneck=True),
        "timm/resnet50.a1_in1k",
    ),
    "mobilenetv2": (classifiers.mobilenet_v2, None),
}

NAMES = (*_CLASSIFIERS, *detectors.VARIANTS)
_ASSUMED_RELU = (
    "{} does not say what lies between its classifier's linear layers, so a gap in their numbers "
    "is taken for a ReLU. For any other activation, give convloom.load the module itself"
)


def _untrained(name: str) -> str:
    return (
        f"zoo:{name} has seeded weights, not trained ones: its speed is real, its answers mean "
        "nothing. Name trained weights with --weights"
    )


def _classifier(name: str, weights: Path | None, size: tuple[int, int]) -> ImportedModel:
    (build, repository), labels = _CLASSIFIERS[name], None
    if weights is None:
        if repository is None:
            graph = build(Seeded(), size)
            return ImportedModel(graph, "zoo", notes=(_untrained(name),), preset="imagenet")
        weights, labels = hub.fetch(repository, "model.safetensors"), hub.imagenet_labels()
        with hub.cached(weights):
            parameters = Stored(weights, f"zoo:{name}")
    else:
        parameters = Stored(weights, f"zoo:{name}")
    graph = build(parameters, size)
    parameters.check_all_taken()
    linears = [node for node in graph.nodes if isinstance(node.op, Linear)]
    notes = (_ASSUMED_RELU.format(weights),) if len(linears) > 1 else ()
    return ImportedModel(graph, "zoo", labels=labels, notes=notes, preset="imagenet")


def load(
    name: str,
    *,
    weights: PathLike | None = None,
    size: tuple[int, int] | None = None,
    outputs: Sequence[str] | None = None,
) -> ImportedModel:
    """A network of `NAMES`. With the user's `weights`, the class count follows that file."""
    if name not in NAMES:
        raise UsageError(f"the zoo has no network {name!r}: choose one of {', '.join(NAMES)}")
    path, size = None if weights is None else user_path(weights), checked_size(size)
    check_fetched(path)
    with limits_of(path or f"zoo:{name}"):
        if name in _CLASSIFIERS:
            model = _classifier(name, path, size or (224, 224))
        elif path is None:
            model = replace(detectors.seeded(name, size), notes=(_untrained(name),))
        else:
            model = detectors.trained(name, path, size)
    return model.cut(outputs)
