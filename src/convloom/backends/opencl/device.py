"""An OpenCL device. Sessions share its context and programs, and each has a queue of its own."""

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
from convloom.backends.opencl.source import program_source
from convloom.backends.shaders.launch import Launch, Region, Traits
from convloom.errors import DeviceError, MissingToolError
from convloom.extras import require
from convloom.graph.core import Array

_TASKS_PER_CORE = 16
"""With every core in use, work is split this finely so that a slow core delays little."""
_BUILDING = threading.RLock()
_NO_CACHE = "PYOPENCL_NO_CACHE"


def _package() -> Any:
    """PyOpenCL, without its own cache: one damaged file of that fails every later run."""
    with _BUILDING:
        unset = _NO_CACHE not in os.environ
        os.environ.setdefault(_NO_CACHE, "1")  # It is read once, on import.
        try:
            return require("pyopencl", "opencl")
        finally:
            if unset:
                del os.environ[_NO_CACHE]


def _find_devices() -> list[tuple[str, Any]]:
    """Each usable device with its name: GPUs first, and those with their own memory before all."""
    cl, found = _package(), []
    with _BUILDING, suppress(cl.Error):
        for platform in cl.get_platforms():
            with suppress(cl.Error):
                found += [d for d in platform.get_devices() if d.available and d.compiler_available]
    if not found:
        raise MissingToolError(
            "OpenCL finds no device. If PoCL is installed, set POCL_CACHE_DIR to a folder that it "
            "can write. Otherwise install the GPU's OpenCL driver, or one for the CPU: "
            "sudo apt install pocl-opencl-icd"
        )

    def kind(device: Any) -> str:
        kinds = ("GPU", "CPU")
        return next((k for k in kinds if device.type & getattr(cl.device_type, k)), "accelerator")

    found.sort(
        key=lambda device: (not device.type & cl.device_type.GPU, device.host_unified_memory)
    )
    return [(f"{kind(d)}: {d.name.strip()} ({d.platform.name})", d) for d in found]


def devices() -> list[str]:
    """The devices' names, the default first."""
    return [name for name, _ in _find_devices()]


@cache
def _context(device: Any) -> Any:
    return _package().Context([device])


@cache
def _program(device: Any, source: str) -> Any:
    return _package().Program(_context(device), source).build(["-w"])


@dataclass(frozen=True)
class _Step:
    kernel: Any
    global_size: int
    local_size: int
    buffers: Sequence[Any]
    """A kernel does not keep its arguments alive."""


class OpenClDevice:
    """The shader back ends' `Device`, on OpenCL."""

    def __init__(self, options: Options) -> None:
        self._cl = _package()
        names, found = zip(*_find_devices(), strict=True)
        chosen = choose_device(names, options)
        self._name, self._device = names[chosen], found[chosen]
        self.traits = self._traits(options)
        with self._translating_errors(), _BUILDING:
            self._context = _context(self._device)
            self._queue = self._cl.CommandQueue(self._context)

    def _traits(self, options: Options) -> Traits:
        device, half = self._device, options.backend == "opencl-fp16"
        is_cpu, cores = bool(device.type & self._cl.device_type.CPU), device.max_compute_units
        threads = min(options.threads or cores, cores) if is_cpu else 1
        return Traits(
            identity=f"{options.backend}, {self._name}, {device.driver_version}, {threads} threads",
            is_cpu=is_cpu,
            buffer_bytes=device.max_mem_alloc_size,
            binding_bytes=device.max_mem_alloc_size,
            group_size=min(device.max_work_group_size, device.max_work_item_sizes[0]),
            threads=threads,
            lanes=min(max(device.native_vector_width_float, 4), 16) if is_cpu else 1,
            storage=np.dtype(np.float16 if half else np.float32),
            # A CPU's driver may offer half arithmetic by converting at every step.
            half_arithmetic=half and not is_cpu and "cl_khr_fp16" in device.extensions.split(),
        )

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except self._cl.Error as error:
            raise DeviceError(
                f"OpenCL failed on {self._name}: {error}. Delete the driver's cache (PoCL's is "
                "~/.cache/pocl), or try another --device, or --backend cpu"
            ) from error

    def upload(self, values: Array) -> Any:
        flags = self._cl.mem_flags.READ_WRITE | self._cl.mem_flags.COPY_HOST_PTR
        with self._translating_errors():
            return self._cl.Buffer(self._context, flags, hostbuf=values)

    def write(self, region: Region, values: Array) -> None:
        offset_bytes = region.offset * values.itemsize
        with self._translating_errors():
            self._cl.enqueue_copy(self._queue, region.buffer, values, dst_offset=offset_bytes)

    def read(self, region: Region) -> Array:
        values = np.empty(region.count, self.traits.storage)
        offset_bytes = region.offset * values.itemsize
        with self._translating_errors():
            self._cl.enqueue_copy(self._queue, values, region.buffer, src_offset=offset_bytes)
        return values

    def bind(self, launch: Launch, tensors: Sequence[Region], weights: Array | None) -> _Step:
        words, tables = launch.pack()
        uniforms = np.array([*(region.offset for region in tensors), *words], np.int32)
        buffers = [region.buffer for region in tensors]
        buffers.append(None if weights is None else self.upload(weights))
        buffers += [self.upload(tables), self.upload(uniforms)]
        with self._translating_errors(), _BUILDING:
            program = _program(self._device, program_source(launch, self.traits))
            kernel = self._cl.Kernel(program, "compute")
            for at, buffer in enumerate(buffers):
                kernel.set_arg(at, buffer)
            most = kernel.get_work_group_info(
                self._cl.kernel_work_group_info.WORK_GROUP_SIZE, self._device
            )
        traits = self.traits
        if traits.is_cpu:
            every_core = traits.threads == self._device.max_compute_units
            tasks = traits.threads * (_TASKS_PER_CORE if every_core else 1)
            return _Step(kernel, min(tasks, launch.items), 1, buffers)
        group = min(launch.group_size, traits.group_size, most)
        if launch.shares_memory and group < launch.group_size:
            raise DeviceError(
                f"{self._name} allows a work group only {group} of the {launch.group_size} items "
                "that a sum needs. Try another --device, or --backend cpu"
            )
        return _Step(kernel, -(-launch.items // group) * group, group, buffers)

    def execute(self, steps: Sequence[_Step]) -> None:
        enqueue = self._cl.enqueue_nd_range_kernel
        with self._translating_errors():
            for step in steps:
                enqueue(self._queue, step.kernel, (step.global_size,), (step.local_size,))
            self._queue.finish()

    def close(self) -> None:
        self._queue = None
