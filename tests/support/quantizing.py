"""Small float graphs for the quantizer's tests, and checks that hold for any quantized graph."""

import numpy as np

from convloom.graph.builder import Builder
from convloom.graph.core import TensorType
from convloom.graph.execute import execute
from convloom.graph.ops.activation import Activation, ActivationKind
from convloom.graph.ops.conv import Conv, Linear
from convloom.graph.ops.integer import INTEGER_TYPES, IntAveragePool, IntConv
from convloom.graph.window import Window
from convloom.partition import partition, segment_nodes
from convloom.quantize import quantize

RELU = Activation(ActivationKind.RELU)
RELU6 = Activation(ActivationKind.CLIP, low=0.0, high=6.0)


def leaky(slope):
    return Activation(ActivationKind.LEAKY, slope if np.isscalar(slope) else np.float32(slope))


class Net(Builder):
    """A graph of seeded layers on an input named `x`."""

    def __init__(self, shape=(1, 4, 12, 12), seed=0):
        super().__init__({"x": TensorType(shape)})
        self.random = np.random.default_rng(seed)

    def normal(self, *shape, scale=1.0):
        return (self.random.standard_normal(shape) * scale).astype(np.float32)

    def conv(self, source, outputs=8, kernel=3, *, name="conv", residual=None, **fields):
        inputs = self.shape(source)[1] // fields.get("groups", 1)
        scale = (inputs * kernel**2) ** -0.5
        defaults = {
            "weight": self.normal(outputs, inputs, kernel, kernel, scale=scale),
            "bias": self.normal(outputs, scale=0.2),
            "window": Window((kernel, kernel), pads=(kernel // 2,) * 4),
        }
        sources = (source,) if residual is None else (source, residual)
        return self.add(name, Conv(**defaults | fields), *sources)

    def linear(self, source, outputs, activation=None, name="linear"):
        inputs = self.shape(source)[1]
        weight = self.normal(outputs, inputs, scale=inputs**-0.5)
        return self.add(name, Linear(weight, self.normal(outputs, scale=0.2), activation), source)

    def samples(self, count=16):
        return [{"x": self.normal(*self.shape("x"))} for _ in range(count)]


def segments(graph):
    return len(segment_nodes(graph))


def relative_error(graph, quantized, samples):
    """The worst output's root mean square error, over that of its float values."""
    pairs = [(execute(graph, sample), execute(quantized, sample)) for sample in samples]
    errors = []
    for name in graph.outputs:
        exact, got = (np.array([pair[side][name] for pair in pairs], float) for side in (0, 1))
        errors.append(np.linalg.norm(got - exact) / np.linalg.norm(exact))
    return max(errors)


def checked(graph, samples, **options):
    """Quantize, and check the promises that the compiler and the runtime rely on."""
    result = quantize(graph, samples, **options)
    made = result.graph
    assert (made.inputs, made.outputs) == (graph.inputs, graph.outputs)
    assert all(made.types[name] == graph.types[name] for name in graph.outputs)
    assert len({node.name for node in made.nodes}) == len(made.nodes)
    for node in made.nodes:
        convs = [node.op] if isinstance(node.op, IntConv) else []
        if isinstance(node.op, IntAveragePool):
            convs = [node.op.as_conv(region) for region in node.op.regions]
        for conv in convs:
            conv.check_no_overflow(INTEGER_TYPES[made.types[node.inputs[0]].dtype])
    accelerated = {node.name for run in segment_nodes(made) for node in run}
    assert result.errors.keys() <= accelerated
    # The others are the inner steps of a product or a softmax.
    assert {name.rpartition(":")[0] for name in accelerated - result.errors.keys()} <= accelerated
    assert result.host_reasons.keys() <= {node.name for node in made.nodes} - result.errors.keys()
    assert not partition(made).accelerated
    return result
