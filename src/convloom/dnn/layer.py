"""A net's layers, under OpenCV's names for their types."""

from __future__ import annotations

from dataclasses import dataclass

from convloom.dnn.errors import public
from convloom.errors import UsageError
from convloom.graph.core import Array, Operator

_TYPES = {
    "Add": "Eltwise",
    "AveragePool": "Pooling",
    "ChannelScale": "BatchNorm",
    "Conv": "Convolution",
    "IntAveragePool": "Pooling",
    "IntConv": "Convolution",
    "Interpolate": "Resize",
    "Linear": "InnerProduct",
    "LocalResponseNorm": "LRN",
    "LpNormalize": "Normalize",
    "MaxPool": "Pooling",
    "MeanVarianceNorm": "MVN",
    "Mul": "Eltwise",
    "Pad": "Padding",
    "Transpose": "Permute",
    "Upsample": "Resize",
    "CLIP": "ReLU6",
    "ELU": "ELU",
    "LEAKY": "ReLU",
    "RELU": "ReLU",
    "SILU": "Swish",
    "TANH": "TanH",
}


def layer_type(op: Operator | None) -> str:
    """OpenCV's type for the operator that ends a layer. A layer with none does nothing."""
    if op is None:
        return "Identity"
    kind = getattr(op, "kind", type(op).__name__)
    name = getattr(kind, "name", kind)
    return _TYPES.get(name, name.title().replace("_", "") if name.isupper() else name)


@dataclass(eq=False)
class Layer:
    """What `Net.getLayer` returns."""

    name: str
    type: str
    _outputs: tuple[str, ...]
    _blobs: tuple[Array, ...] = ()

    @property
    def blobs(self) -> tuple[Array, ...]:
        """Copies of the weights and the bias, for a layer that has them."""
        return tuple(blob.copy() for blob in self._blobs)

    @blobs.setter
    @public
    def blobs(self, blobs: object) -> None:
        raise UsageError(
            f"the weights of {self.name!r} cannot be set: store them in the model's file"
        )

    def outputNameToIndex(self, outputName: str) -> int:
        """The place of one of its outputs, or -1. Layer 0's outputs are the net's inputs."""
        return self._outputs.index(outputName) if outputName in self._outputs else -1
