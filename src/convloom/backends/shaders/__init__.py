"""The kernels that `opencl` and `vulkan` share, in the part of C that OpenCL and GLSL both speak.

Tensors are dense and lie where the memory plan puts them. Sizes reach a kernel as uniforms and
not as source text, so a network needs a program for each tile and activation, and not each layer.
"""

from __future__ import annotations

from convloom.backends.shaders import pointwise, reductions
from convloom.graph.core import Operator
from convloom.graph.ops.conv import Conv, Linear
from convloom.graph.ops.elementwise import Constant
from convloom.graph.ops.resize import Resize

KERNELS = pointwise.KERNELS | reductions.KERNELS
OPERATORS: frozenset[type[Operator]] = frozenset({Constant, Conv, Linear, Resize, *KERNELS})
