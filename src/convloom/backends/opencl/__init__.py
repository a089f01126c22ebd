"""`opencl` and `opencl-fp16`: the shared kernels, through PyOpenCL."""

from __future__ import annotations

from convloom.backends import Options, Runner
from convloom.backends.opencl.device import OpenClDevice, devices
from convloom.backends.shaders import OPERATORS
from convloom.backends.shaders.target import open_on
from convloom.graph.core import Graph

__all__ = ["OPERATORS", "devices", "open_runner"]


def open_runner(graph: Graph, options: Options) -> Runner:
    """The graph on an OpenCL device."""
    return open_on(OpenClDevice(options), graph, options)
