"""Runs a program on an SoC: the simulated one, or one on the network."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, cached_property, partial

from convloom.api.device_engines import ProgramEngine
from convloom.api.frames import Frame
from convloom.api.native_host import NATIVE, Decode
from convloom.api.upgrading import with_current_instructions
from convloom.backends import Options
from convloom.errors import DeviceError, UsageError
from convloom.export.network import board_network
from convloom.heads.base import Limits
from convloom.native.lowering import takes_images
from convloom.runtime.driver import Driver
from convloom.runtime.program import Program
from convloom.runtime.report import Report
from convloom.soc.design import DEFAULT_ADDRESS, FIRMWARE, soc_files
from convloom.soc.device import SocDevice
from convloom.soc.link import Link
from convloom.soc.network_link import NetworkLink
from convloom.soc.remote import RemoteNetwork
from convloom.soc.simulation.link import SimulatedLink
from convloom.vision.images import Pixels
from convloom.vision.preprocess import Placement
from convloom.vision.results import Prediction

LARGEST_SIDE = 640
"""The SoC resizes an image up to this size. For a larger one, sending it would cost far more."""


class SocEngine:
    """The firmware predicts. For tensors, the driver on this machine works through the bridge.

    It does so too where the results are as large as the image, or need code of the user's.
    """

    def __init__(self, program: Program, options: Options) -> None:
        program, self._progress = with_current_instructions(program), options.progress
        self.link = self._connect(program, options)
        self._program = replace(
            program, board=replace(program.board, clock_mhz=self.link.clock_mhz)
        )
        self.report: Report | None = None
        try:
            with self.link.turn:
                Driver(SocDevice(self.link), program.board)  # It names the parameters that differ.
        except BaseException:
            self.link.close()
            raise

    def _connect(self, program: Program, options: Options) -> Link:
        board = program.board
        on_build = cache(partial(self._tell, f"building the SoC of {board.name}, once"))
        if options.backend == "soc":
            return SimulatedLink(board, on_build)
        if options.device is None:
            raise UsageError(
                f"{board.name} is reached over Ethernet: give its address, as in --device "
                f"{DEFAULT_ADDRESS}. Without a board, use --backend soc"
            )
        return NetworkLink.connect(
            options.device, lambda: soc_files(board, simulated=False, on_build=on_build)[FIRMWARE]
        )

    def _tell(self, step: str) -> None:
        if self._progress is not None:
            self._progress(step, 0, 0)

    @cached_property
    def _driven(self) -> ProgramEngine:
        self._tell("loading the program")
        return ProgramEngine(self._program, SocDevice(self.link), self._progress)

    @cached_property
    def _data(self) -> bytes | None:
        """The `.network`, if the firmware can run it to its results."""
        program, head = self._program, self._program.postprocess
        whole = head and head.interprets and head.scored_by not in ("mask", "classes")
        if whole and program.segments and takes_images(program.graph, program.preprocess):
            with suppress(UsageError):
                return board_network(program)
        return None

    @cached_property
    def remote(self) -> RemoteNetwork:
        """The network in the firmware."""
        assert self._data is not None
        self._tell("loading the network")
        return RemoteNetwork(self.link, self._program, self._data)

    @property
    def placement(self) -> Mapping[str, str]:
        if self._data is None:
            with self.link.turn:
                return self._driven.placement
        hosted = {node.name for node in self._program.host_nodes}
        nodes = self._program.graph.nodes
        return {node.name: NATIVE if node.name in hosted else "accelerator" for node in nodes}

    def predict(
        self, image: Pixels, pixels: Pixels, placement: Placement, limits: Limits
    ) -> Prediction:
        """The results for an image, which gives these `pixels` when it is resized."""
        if self._data is None:
            return self.start(pixels, limits)(placement)
        assert self._program.postprocess is not None
        self._program.postprocess.check_placement(placement)
        sent, placed = (image, None) if max(image.shape) <= LARGEST_SIDE else (pixels, placement)
        with self.link.turn:
            self.report = None
            on_poll = partial(self._tell, "running the firmware")
            found, self.report = self.remote.predict(sent, placed, limits, on_poll)
        return found

    @contextmanager
    def _driving(self) -> Iterator[ProgramEngine]:
        with self.link.turn:
            self.report = None
            yield self._driven
            self.report = self._driven.report

    def run(self, frame: Frame) -> Frame:
        with self._driving() as engine:
            return engine.run(frame)

    def start(self, pixels: Pixels, limits: Limits) -> Decode:
        with self._driving() as engine:
            return engine.start(pixels, limits)

    def trace(self, frame: Frame) -> Frame:
        with self._driving() as engine:
            return engine.trace(frame)

    @contextmanager
    def replaying(self) -> Iterator[None]:
        """As `ProgramEngine.replaying`."""
        with self._driven.replaying():
            yield

    def close(self) -> None:
        with self.link.turn:
            if "_driven" in vars(self):
                self._driven.close()
            # An SoC that is gone holds nothing, and a simulated one is about to go.
            if "remote" in vars(self) and isinstance(self.link, NetworkLink):
                with suppress(DeviceError):
                    self.remote.close()
        self.link.close()
