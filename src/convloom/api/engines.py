"""Chooses what runs the frames of a model or a program, by its back end's name."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol

from convloom.api.device_engines import BoardEngine, ProgramEngine
from convloom.api.frames import Frame
from convloom.api.host_engine import HostEngine
from convloom.api.model import Model
from convloom.api.native_host import Decode
from convloom.api.soc_engine import SocEngine
from convloom.backends import FOLDERS, NUMPY, Options
from convloom.boards.litex import has_soc
from convloom.errors import UsageError
from convloom.files import PathLike
from convloom.heads.base import Limits
from convloom.runtime.device import Device
from convloom.runtime.executor import Progress
from convloom.runtime.program import Program
from convloom.runtime.report import Report
from convloom.vision.images import Pixels

DEFAULT_BACKEND = "cpu"


class Engine(Protocol):
    """Runs one network on one back end, for a `Session`."""

    @property
    def report(self) -> Report | None:
        """The last frame's performance counters, on a back end that has them."""

    @property
    def placement(self) -> Mapping[str, str]:
        """Where each node runs."""

    def run(self, frame: Frame) -> Frame:
        """Run one frame, and return the outputs in order."""

    def start(self, pixels: Pixels, limits: Limits) -> Decode:
        """Run an image that has been resized. Its results must be decoded before the next frame."""

    def trace(self, frame: Frame) -> Frame:
        """Run one frame, and return every layer's output."""

    def close(self) -> None:
        """Release what the back end holds."""


def _open_sim(program: Program, stall_seed: int | None, progress: Progress | None) -> Device:
    from convloom.simulation.sim import SimDevice

    return SimDevice(program.board)


def _open_rtl(program: Program, stall_seed: int | None, progress: Progress | None) -> Device:
    from convloom.simulation.rtl import RtlDevice

    def on_build() -> None:
        if progress:
            progress(f"building the RTL of {program.board.name}, once", 0, 0)

    return RtlDevice(program.board, stall_seed=stall_seed, on_build=on_build)


_DEVICES = {"sim": _open_sim, "rtl": _open_rtl}
_FOR_MODELS = (NUMPY, *FOLDERS)
_FOR_PROGRAMS = (NUMPY, "cpu", *_DEVICES, "soc", "board")
_WITH_DEVICES = ("opencl", "opencl-fp16", "vulkan", "openvino")
_WITH_TUNER = ("opencl", "opencl-fp16", "vulkan")


def check_backend(backend: str, *, compiled: bool) -> None:
    """Refuses a back end that cannot run a program, or with `compiled` false a model."""
    if backend in (_FOR_PROGRAMS if compiled else _FOR_MODELS):
        return
    if backend in _FOR_PROGRAMS:
        raise UsageError(
            f"the back end {backend} runs a compiled program, and this is a float model. "
            "First run: convloom compile MODEL --board BOARD --calibration DIR -o NET.loom"
        )
    fault = "runs only float models" if backend in _FOR_MODELS else "is not available"
    raise UsageError(
        f"the back end {backend!r} {fault}. A model runs on {', '.join(_FOR_MODELS)}, "
        f"and a compiled program on {', '.join(_FOR_PROGRAMS)}"
    )


def open_engine(
    network: Model | Program,
    options: Options,
    stall_seed: int | None = None,
    bitstream: PathLike | None = None,
) -> Engine:
    """Open the network on the back end that `options` names. It never falls back to another."""
    backend, progress = options.backend, options.progress
    check_backend(backend, compiled=isinstance(network, Program))
    if stall_seed is not None and backend != "rtl":
        raise UsageError(f"stall_seed stalls the buses of the rtl back end, but this is {backend}")
    is_remote = backend == "board" and isinstance(network, Program) and has_soc(network.board)
    if is_remote and bitstream is not None:
        raise UsageError(
            "--bitstream is for a Zynq. Load an SoC's over USB: openFPGALoader -b ecpix5 FILE"
        )
    for flag, given, users in (
        ("--bitstream", bitstream is not None, ("board",)),
        ("--device", options.device is not None and not is_remote, _WITH_DEVICES),
        ("--tune", options.tune, _WITH_TUNER),
    ):
        if given and backend not in users:
            raise UsageError(
                f"{flag} is for --backend {' or '.join(users)}, but the back end is {backend}"
            )
    if isinstance(network, Model) or backend in _FOR_MODELS:
        return HostEngine(network, options)
    if backend == "soc" or is_remote:
        return SocEngine(network, options)
    if backend == "board":
        return BoardEngine(network, bitstream, progress)
    return ProgramEngine(network, _DEVICES[backend](network, stall_seed, progress), progress)
