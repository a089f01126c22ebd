"""Darknet's layers, one function each."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from convloom import limits
from convloom.graph.builder import Builder
from convloom.graph.core import Array, Operator
from convloom.graph.ops.activation import Activation, ActivationKind
from convloom.graph.ops.conv import Conv, Linear
from convloom.graph.ops.elementwise import Add, ChannelScale, Mul, Softmax, batch_norm
from convloom.graph.ops.layout import Concat, Reorg, Reshape, Slice, SpaceToDepth, Upsample
from convloom.graph.ops.pool import AveragePool, MaxPool
from convloom.graph.window import Window
from convloom.importers.darknet.cfg import Section
from convloom.importers.darknet.weights import Source, Tally
from convloom.importers.model import DetectionHead
from convloom.importers.roles import Role

_EPSILON = 1e-5
_NMS_KINDS = ("default", "greedynms", "cornersnms", "diounms")

ACTIVATIONS = {
    "linear": None,
    "leaky": Activation(ActivationKind.LEAKY, slope=0.1),
    "relie": Activation(ActivationKind.LEAKY, slope=0.01),
    "relu": Activation(ActivationKind.RELU),
    "relu6": Activation(ActivationKind.CLIP, low=0.0, high=6.0),
    "hardtan": Activation(ActivationKind.CLIP, low=-1.0, high=1.0),
    "logistic": Activation(ActivationKind.SIGMOID),
    "swish": Activation(ActivationKind.SILU),
    "silu": Activation(ActivationKind.SILU),
    "mish": Activation(ActivationKind.MISH),
    "tanh": Activation(ActivationKind.TANH),
    "elu": Activation(ActivationKind.ELU, slope=1.0),
    "gelu": Activation(ActivationKind.GELU_TANH),
}


@dataclass
class Network:
    """The layers so far. A node is named by its section's kind and index, as `conv_12`."""

    builder: Builder
    source: Source
    results: list[str | None] = field(default_factory=list)
    """Each layer's tensor. A head has none, as it is decoded outside the graph."""
    heads: list[DetectionHead] = field(default_factory=list)

    def add(self, kind: str, op: Operator, *inputs: str) -> str:
        """Append a node for the current layer."""
        return self.builder.add(f"{kind}_{len(self.results)}", op, *inputs)

    def earlier(self, section: Section, key: str | None, index: int) -> str:
        """A layer's tensor, by its index or, when negative, by how far back it is."""
        at = index + len(self.results) if index < 0 else index
        if not 0 <= at < len(self.results):
            raise section.fault(key, f"names no layer before this one, number {len(self.results)}")
        result = self.results[at]
        if result is None:
            raise section.fault(key, "reads a detection head: put a [route] to an earlier layer")
        return result

    def previous(self, section: Section) -> str:
        """The tensor that enters the current layer."""
        return self.earlier(section, None, -1) if self.results else next(iter(self.builder.inputs))

    def as_map(self, x: str) -> str:
        """A connected layer's row as a map of 1x1; a map as it is."""
        shape = self.builder.shape(x)
        return x if len(shape) == 4 else self.add("unflatten", Reshape((*shape, 1, 1)), x)

    def as_row(self, x: str) -> str:
        """A tensor as one row."""
        shape = self.builder.shape(x)
        return x if len(shape) == 2 else self.add("flatten", Reshape((1, math.prod(shape))), x)

    def previous_map(self, section: Section) -> str:
        """The tensor that enters the current layer, as a map."""
        return self.as_map(self.previous(section))

    def activate(self, section: Section, x: str, default: str) -> str:
        """`x` through the section's activation."""
        name = section.text("activation", default)
        if name not in ACTIVATIONS:
            raise section.fault("activation", f"is not supported: use {', '.join(ACTIVATIONS)}")
        activation = ACTIVATIONS[name]
        return x if activation is None else self.add(name, activation, x)

    def part(self, x: str, start: int, stop: int, axis: int = 1) -> str:
        """A range of channels, or of another axis."""
        whole = (start, stop) == (0, self.builder.shape(x)[axis])
        return x if whole else self.add("slice", Slice(axis, start, stop), x)

    def take_norm(self, beta: Array) -> Operator:
        """The batch norm whose other three arrays come next."""
        roles = Role.SCALE, Role.MEAN, Role.VARIANCE
        gamma, mean, variance = (self.source.take(role, len(beta)) for role in roles)
        if isinstance(self.source, Tally):
            return ChannelScale(gamma, mean)  # Only the shapes count, and these take no memory.
        return batch_norm(gamma, beta, mean, variance, _EPSILON)


def _no_bias(net: Network, bias: Array) -> Array:
    """What takes the place of a bias that goes into the batch norm."""
    return bias if isinstance(net.source, Tally) else np.zeros_like(bias)


def _strides(section: Section) -> tuple[int, int]:
    stride = section.integer("stride", 1)
    return section.integer("stride_y", stride), section.integer("stride_x", stride)


def _convolutional(net: Network, section: Section) -> str:
    x = net.previous_map(section)
    filters, size = section.integer("filters", 1), section.integer("size", 1)
    groups, channels = section.integer("groups", 1), net.builder.shape(x)[1]
    if channels % groups or filters % groups:
        raise section.fault("groups", f"must divide {channels} channels and {filters} filters")
    dilation, padding = section.integer("dilation", 1), section.integer("padding", 0, least=0)
    dilation = 1 if size == 1 else dilation
    pad = dilation * (size // 2 if section.flag("pad") else padding)
    window = Window((size, size), _strides(section), (dilation, dilation), (pad, pad, pad, pad))
    bias = net.source.take(Role.BIAS, filters)
    norm = net.take_norm(bias) if section.flag("batch_normalize") else None
    weight = net.source.take(Role.WEIGHT, filters, channels // groups, size, size)
    x = net.add("conv", Conv(weight, _no_bias(net, bias) if norm else bias, window, groups), x)
    return net.activate(section, net.add("bn", norm, x) if norm else x, "logistic")


def _connected(net: Network, section: Section) -> str:
    x = net.as_row(net.previous(section))
    bias = net.source.take(Role.BIAS, section.integer("output", 1))
    weight = net.source.take(Role.WEIGHT, len(bias), net.builder.shape(x)[1])
    norm = net.take_norm(bias) if section.flag("batch_normalize") else None
    x = net.add("connected", Linear(weight, _no_bias(net, bias) if norm else bias), x)
    return net.activate(section, net.add("bn", norm, x) if norm else x, "logistic")


def _pool_window(section: Section) -> Window:
    size = section.integer("size", section.integer("stride", 1))
    total = section.integer("padding", size - 1, least=0)
    before, after = total // 2, total - total // 2
    return Window((size, size), _strides(section), pads=(before, before, after, after))


def _trimmed(window: Window, height: int, width: int) -> Window:
    """The same window without the padding at the end that it never reaches."""
    reach = [
        (count - 1) * window.stride[axis] + window.kernel[axis] - window.pads[axis]
        for axis, count in enumerate(window.output_size(height, width))
    ]
    pads = *window.pads[:2], max(reach[0] - height, 0), max(reach[1] - width, 0)
    return Window(window.kernel, window.stride, pads=pads)


def _maxpool(net: Network, section: Section) -> str:
    x = net.previous_map(section)
    window = _trimmed(_pool_window(section), *net.builder.shape(x)[2:])
    return net.add("maxpool", MaxPool(window), x)


def _local_avgpool(net: Network, section: Section) -> str:
    x = net.previous_map(section)
    window = _trimmed(_pool_window(section), *net.builder.shape(x)[2:])
    return net.add("avgpool", AveragePool(window), x)


def _avgpool(net: Network, section: Section) -> str:
    x = net.previous_map(section)
    _, _, height, width = net.builder.shape(x)
    return net.add("avgpool", AveragePool(Window((height, width))), x)


def _route(net: Network, section: Section) -> str:
    groups, chosen = section.integer("groups", 1), section.integer("group_id", 0, least=0)
    if chosen >= groups:
        raise section.fault("group_id", f"must be less than groups={groups}")
    parts = []
    for index in section.integers("layers"):
        x = net.as_map(net.earlier(section, "layers", index))
        share, spare = divmod(net.builder.shape(x)[1], groups)
        if spare:
            raise section.fault("groups", f"must divide {net.builder.shape(x)[1]} channels")
        parts.append(net.part(x, chosen * share, (chosen + 1) * share))
    return parts[0] if len(parts) == 1 else net.add("route", Concat(1), *parts)


def _fitted(net: Network, section: Section, source: str, shape: tuple[int, ...]) -> str:
    """A shortcut's source, subsampled to the size of `shape` and with no more channels."""
    _, channels, height, width = net.builder.shape(source)
    stride = width // shape[3]
    if stride < 1 or height // shape[2] != stride:
        raise section.fault(
            "from", f"adds a map of {height}x{width} to {shape[2]}x{shape[3]}, which is unsupported"
        )
    source = net.part(source, 0, min(channels, shape[1]))
    if stride > 1:
        source = net.add("subsample", MaxPool(Window(stride=(stride, stride))), source)
    return net.part(net.part(source, 0, shape[2], axis=2), 0, shape[3], axis=3)


def _shortcut(net: Network, section: Section) -> str:
    x = net.previous_map(section)
    shape, indices = net.builder.shape(x), section.integers("from")
    for count, index in enumerate(indices, 1):
        source = _fitted(net, section, net.as_map(net.earlier(section, "from", index)), shape)
        shared = net.builder.shape(source)[1]
        parts = [net.add("shortcut", Add(), net.part(x, 0, shared), source)]
        if shared < shape[1]:
            parts.append(net.part(x, shared, shape[1]))
        if count == len(indices):
            parts = [net.activate(section, part, "linear") for part in parts]
        x = parts[0] if len(parts) == 1 else net.add("join", Concat(1), *parts)
    return x


def _gate(net: Network, section: Section) -> str:
    index = section.integer("from", least=-limits.LAYER_SIZE)
    source = net.as_map(net.earlier(section, "from", index))
    product = net.add(section.kind, Mul(), source, net.previous_map(section))
    return net.activate(section, product, "linear")


def _reorg(net: Network, section: Section) -> str:
    return net.add("reorg", Reorg(section.integer("stride", 1)), net.previous_map(section))


def _reorg3d(net: Network, section: Section) -> str:
    return net.add("reorg", SpaceToDepth(section.integer("stride", 1)), net.previous_map(section))


def _upsample(net: Network, section: Section) -> str:
    stride = section.integer("stride", 2)
    return net.add("upsample", Upsample((stride, stride)), net.previous_map(section))


def _softmax(net: Network, section: Section) -> str:
    x, groups = net.as_row(net.previous(section)), section.integer("groups", 1)
    if groups == 1:
        return net.add("softmax", Softmax(1), x)
    shape = net.builder.shape(x)
    x = net.add("groups", Reshape((1, groups, shape[1] // groups)), x)
    return net.as_row(net.add("softmax", Softmax(2), x))


def _activation(net: Network, section: Section) -> str:
    return net.activate(section, net.previous(section), "linear")


def _nms_beta(section: Section) -> float | None:
    kind = section.text("nms_kind", "default")
    if kind not in _NMS_KINDS:
        raise section.fault("nms_kind", f"is not supported: use {', '.join(_NMS_KINDS)}")
    if kind != "diounms":
        return None
    if (beta := section.number("beta_nms", 0.6)) <= 0:
        raise section.fault("beta_nms", "must be positive")
    return beta


def _head(net: Network, section: Section) -> None:
    x, classes = net.previous_map(section), section.integer("classes", 20)
    sizes, count = section.numbers("anchors"), section.integer("num", 1)
    if len(sizes) != 2 * count or min(sizes) <= 0:
        raise section.fault(
            "anchors",
            f"has {len(sizes)} numbers, and must be num={count} pairs of positive ones, "
            "with commas between and a point in each decimal",
        )
    anchors = tuple(zip(sizes[::2], sizes[1::2], strict=True))
    if section.kind == "region":
        head = DetectionHead("region", x, classes, anchors, softmax=section.flag("softmax"))
    else:
        mask = section.integers("mask") if "mask" in section.entries else range(count)
        if not all(0 <= index < count for index in mask):
            raise section.fault("mask", f"must choose among the num={count} anchors, from 0")
        head = DetectionHead(
            "yolo",
            x,
            classes,
            tuple(anchors[index] for index in mask),
            scale_x_y=section.number("scale_x_y", 1.0),
            new_coords=section.flag("new_coords"),
        )
    needed, channels = len(head.anchors) * (5 + classes), net.builder.shape(x)[1]
    if needed != channels:
        raise section.fault(
            "classes",
            f"with {len(head.anchors)} anchors needs {needed} channels, and the layer before "
            f"has {channels}: correct classes= or that layer's filters=",
        )
    net.heads.append(replace(head, nms_beta=_nms_beta(section)))


LAYERS: dict[str, Callable[[Network, Section], str | None]] = {
    "activation": _activation,
    "avg": _avgpool,
    "avgpool": _avgpool,
    "conn": _connected,
    "connected": _connected,
    "conv": _convolutional,
    "convolutional": _convolutional,
    "local_avgpool": _local_avgpool,
    "max": _maxpool,
    "maxpool": _maxpool,
    "region": _head,
    "reorg": _reorg,
    "reorg3d": _reorg3d,
    "route": _route,
    "sam": _gate,
    "scale_channels": _gate,
    "shortcut": _shortcut,
    "soft": _softmax,
    "softmax": _softmax,
    "upsample": _upsample,
    "yolo": _head,
}
