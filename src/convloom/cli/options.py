"""Flags that several commands share."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from typer import Argument, Option

from convloom.heads import head_names

Network = Annotated[
    str, Argument(metavar="MODEL|PROGRAM", help="A model file, zoo:NAME, or a .loom program.")
]
Bitstream = Annotated[
    str | None, Option(metavar="FILE", help="The .bit that --backend board loads first.")
]
BOARD_HELP = "pynq-z2, zcu102, kv260, kv260-small, ecp5-85f, ecpix-5, or a TOML file."
BoardName = Annotated[str, Option("--board", metavar="BOARD", help=BOARD_HELP)]
Folder = Annotated[str, Option("-o", "--output", metavar="DIR", help="The folder to write to.")]
Json = Annotated[bool, Option("--json", help="Print JSON, for scripts.")]
Nms = Annotated[
    float | None,
    Option(metavar="IOU", help="Drop a box that overlaps a better one by more. Default 0.45."),
]
Scheduler = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Work on this Dask cluster, instead of this machine's cores."),
]
Threads = Annotated[int | None, Option(metavar="N", help="Use at most this many threads.")]


def _text(metavar: str, help: str) -> Any:
    return Option(metavar=metavar, help=help)


@dataclass(frozen=True)
class LoadFlags:
    """The keywords of `convloom.load`."""

    weights: Annotated[
        str | None, _text("FILE", "The other file of a two-file model, or weights for zoo:NAME.")
    ] = None
    activations: Annotated[
        str | None, _text("A,B", "Those of a zoo network's own classifier, such as relu.")
    ] = None
    preprocess: Annotated[
        str | None, _text("PRESET", "imagenet, darknet or ultralytics. The next flags override it.")
    ] = None
    mean: Annotated[
        str | None, _text("A,B,C", "Subtracted from 0-255 pixels, in the model's channel order.")
    ] = None
    std: Annotated[str | None, _text("A,B,C", "Divides them afterwards.")] = None
    bgr: Annotated[bool | None, Option("--bgr/--rgb", help="The model's channel order.")] = None
    resize: Annotated[str | None, _text("HOW", "stretch, crop, letterbox or line.")] = None
    size: Annotated[str | None, _text("HxW", "The input's height and width.")] = None
    labels: Annotated[str | None, _text("FILE", "The classes' names, one a line.")] = None
    head: Annotated[
        str | None,
        _text("KIND", f"{head_names()}, where unknown."),
    ] = None
    anchors: Annotated[
        str | None, _text("FILE", "An SSD's priors, or a YOLO's widths and heights.")
    ] = None
    scores: Annotated[
        str | None, _text("KIND", "softmax or sigmoid, for an SSD that ends in logits.")
    ] = None
    outputs: Annotated[
        list[str] | None, _text("NAME", "Cut the graph at this tensor. May be repeated.")
    ] = None


@dataclass(frozen=True)
class BackendFlags:
    """The keywords of `convloom.Session` that choose where a network runs."""

    backend: Annotated[
        str | None,
        _text(
            "B",
            "cpu (the default) or reference. For a model also opencl, opencl-fp16, vulkan, "
            "openvino or halide; for a program also sim, rtl, soc or board.",
        ),
    ] = None
    device: Annotated[
        str | None,
        _text(
            "NAME", "An OpenCL, Vulkan or OpenVINO device that doctor lists, or an SoC's address."
        ),
    ] = None
    tune: Annotated[
        bool, Option("--tune", help="Time OpenCL's or Vulkan's tile shapes, and keep the best.")
    ] = False
    bitstream: Bitstream = None


def with_shared_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer the fields of each `LoadFlags` or `BackendFlags` parameter in its place."""
    declared = inspect.signature(command).parameters.values()
    groups = {p.name: p.annotation for p in declared if p.annotation in (LoadFlags, BackendFlags)}
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}
    shown = [each for each in declared if each.name not in groups]
    shown += (each for name in reversed(groups) for each in fields[name].values())
    parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in shown]

    @functools.wraps(command)
    def expanded(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field: given.pop(field) for field in fields[name]})
        command(**given)

    expanded.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    expanded.__annotations__ = {each.name: each.annotation for each in parameters}
    return expanded
