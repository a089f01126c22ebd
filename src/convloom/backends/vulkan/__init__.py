"""`vulkan`: the shared kernels as compute shaders, through wgpu."""

from __future__ import annotations

from convloom.backends import Options, Runner
from convloom.backends.shaders import OPERATORS
from convloom.backends.shaders.target import open_on
from convloom.backends.vulkan.device import VulkanDevice, devices
from convloom.graph.core import Graph

__all__ = ["OPERATORS", "devices", "open_runner"]


def open_runner(graph: Graph, options: Options) -> Runner:
    """The graph on a Vulkan adapter."""
    return open_on(VulkanDevice(options), graph, options)
