"""A Vulkan adapter. Sessions share its one logical device and queue, under a lock."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from convloom.backends import Options
from convloom.backends.devices import choose_device
from convloom.backends.shaders.launch import Launch, Region, Traits
from convloom.backends.vulkan.source import MOST_UNIFORMS, shader_source
from convloom.errors import DeviceError, MissingToolError
from convloom.extras import require
from convloom.graph.core import Array

_KINDS = {"DiscreteGPU": "GPU", "IntegratedGPU": "GPU", "Unknown": "other", "CPU": "CPU"}
"""Adapter types, in order of preference."""
_LLVMPIPE_ITERATIONS = 65_000
"""Mesa's CPU driver silently ends a shader's loops after 65,535 passes in all."""
_BARRIERS = {"subgroup", "subgroup-barrier"}
"""wgpu takes GLSL's `barrier` to need these."""
_LOCK = threading.RLock()


@cache
def _find_adapters(wgpu: Any) -> list[tuple[str, Any]]:
    if "XDG_RUNTIME_DIR" not in os.environ:
        # Mesa's layer that sorts adapters would look for a display, and print errors.
        os.environ.setdefault("NODEVICE_SELECT", "1")
    with suppress(RuntimeError):  # The application may have started wgpu already.
        require("wgpu.backends.wgpu_native.extras", "vulkan").set_instance_extras(["Vulkan"])
    adapters = [a for a in wgpu.gpu.enumerate_adapters_sync() if a.info["backend_type"] == "Vulkan"]
    if not adapters:
        raise MissingToolError(
            "wgpu finds no Vulkan adapter. Install the GPU's Vulkan driver, "
            "or one for the CPU: sudo apt install mesa-vulkan-drivers"
        )
    return [
        (f"{name}: {adapter.info['device']}", adapter)
        for kind, name in _KINDS.items()
        for adapter in adapters
        if kind == (own if (own := adapter.info["adapter_type"]) in _KINDS else "Unknown")
    ]


def devices() -> list[str]:
    """The adapters' names, the default first."""
    with _LOCK:
        return [name for name, _ in _find_adapters(require("wgpu", "vulkan"))]


@cache
def _open(adapter: Any) -> tuple[Any, Any]:
    """The logical device, and the layout of the bindings that every shader has."""
    features = sorted(_BARRIERS & adapter.features)
    device = adapter.request_device_sync(required_features=features, required_limits=adapter.limits)
    kinds = [*["storage"] * 3, *["read-only-storage"] * 2, "uniform"]
    entries = [
        {"binding": at, "visibility": "COMPUTE", "buffer": {"type": kind}}
        for at, kind in enumerate(kinds)
    ]
    return device, device.create_bind_group_layout(entries=entries)


@cache
def _pipeline(adapter: Any, source: str) -> Any:
    device, bindings = _open(adapter)
    module = device.create_shader_module(label="compute", code=source)
    return device.create_compute_pipeline(
        layout=device.create_pipeline_layout(bind_group_layouts=[bindings]),
        compute={"module": module, "entry_point": "main"},
    )


@dataclass(frozen=True)
class _Step:
    pipeline: Any
    bind_group: Any
    groups: tuple[int, int]


class VulkanDevice:
    """The shader back ends' `Device`, on Vulkan."""

    def __init__(self, options: Options) -> None:
        self._wgpu = require("wgpu", "vulkan")
        chosen = choose_device(devices(), options)
        self._name, self._adapter = _find_adapters(self._wgpu)[chosen]
        with self._locked():
            self._device, self._bindings = _open(self._adapter)
        self._limits = limits = dict(self._device.limits)
        info = self._adapter.info
        self._alignment_bytes = limits["min-storage-buffer-offset-alignment"]
        self.traits = Traits(
            identity=f"vulkan, {self._name}, {info['description']}",
            is_cpu=info["adapter_type"] == "CPU",
            buffer_bytes=limits["max-buffer-size"],
            binding_bytes=limits["max-storage-buffer-binding-size"] - self._alignment_bytes,
            group_size=min(
                limits["max-compute-workgroup-size-x"],
                limits["max-compute-invocations-per-workgroup"],
            ),
            iterations=_LLVMPIPE_ITERATIONS if "llvmpipe" in self._name else Traits.iterations,
            has_barriers=self._adapter.features >= _BARRIERS,
        )
        self._marker = self.upload(np.zeros(1, np.float32))

    @contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            with _LOCK:
                yield
        except (self._wgpu.GPUError, RuntimeError) as error:
            raise DeviceError(
                f"Vulkan failed on {self._name}: {error}. Try another --device, or --backend cpu"
            ) from error

    def upload(self, values: Array, usage: str = "STORAGE|COPY_SRC|COPY_DST") -> Any:
        with self._locked():
            return self._device.create_buffer_with_data(data=values, usage=usage)

    def write(self, region: Region, values: Array) -> None:
        with self._locked():
            self._device.queue.write_buffer(region.buffer, 4 * region.offset, values)

    def read(self, region: Region) -> Array:
        with self._locked():
            data = self._device.queue.read_buffer(
                region.buffer, 4 * region.offset, 4 * region.count
            )
        return np.frombuffer(data, np.float32)

    def bind(self, launch: Launch, tensors: Sequence[Region], weights: Array | None) -> _Step:
        # A binding starts at an aligned byte, and the shader skips the rest of the way.
        skips = [region.offset % (self._alignment_bytes // 4) for region in tensors]
        resources = [
            {"buffer": r.buffer, "offset": 4 * (r.offset - skip), "size": 4 * (r.count + skip)}
            for r, skip in zip(tensors, skips, strict=True)
        ]
        words, tables = launch.pack()
        uniforms = np.zeros(MOST_UNIFORMS, np.int32)
        uniforms[: len(skips) + len(words)] = [*skips, *words]
        table_buffer = self.upload(tables)
        weight_buffer = table_buffer if weights is None else self.upload(weights)
        for buffer in (weight_buffer, table_buffer, self.upload(uniforms, "UNIFORM")):
            resources.append({"buffer": buffer, "offset": 0, "size": buffer.size})
        group_size = min(launch.group_size, self.traits.group_size)
        groups = -(-launch.items // group_size)
        rows = -(-groups // self._limits["max-compute-workgroups-per-dimension"])
        with self._locked():
            bind_group = self._device.create_bind_group(
                layout=self._bindings,
                entries=[{"binding": at, "resource": each} for at, each in enumerate(resources)],
            )
            pipeline = _pipeline(self._adapter, shader_source(launch, group_size))
        return _Step(pipeline, bind_group, (-(-groups // rows), rows))

    def execute(self, steps: Sequence[_Step]) -> None:
        with self._locked():
            encoder = self._device.create_command_encoder()
            commands = encoder.begin_compute_pass()
            for step in steps:
                commands.set_pipeline(step.pipeline)
                commands.set_bind_group(0, step.bind_group)
                commands.dispatch_workgroups(*step.groups)
            commands.end()
            self._device.queue.submit([encoder.finish()])
            # A read waits for all that was submitted before it.
            self._device.queue.read_buffer(self._marker)

    def close(self) -> None:
        """The session's buffers go with its steps. Freeing them takes one more submission."""
        with suppress(DeviceError), self._locked():
            self._device.queue.submit([])
