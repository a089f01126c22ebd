"""Times the host back ends against other runtimes, by turns, on a machine that is otherwise idle.

    python benchmarks/backends.py [--network NAME]... [--runtime NAME]... [--threads N]...

Each runtime has a process of its own, tied to as many cores as it has threads. It is stopped
between its turns, so that its spinning threads cannot slow the next one.
"""

from __future__ import annotations

import argparse
import math
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, closing
from multiprocessing import Pipe
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import networks
import numpy as np
import peer_int8

import convloom
from convloom.export.onnx import write_onnx
from convloom.graph.execute import execute
from convloom.zoo.seeded import write_seeded_weights
from convloom.zoo.seeded_caffe import write_seeded_caffemodel

Figures = dict[str, dict[str, dict[str, float]]]
"""By thread count and runtime."""

_CPUS = "cpu", "ONNX Runtime", "OpenVINO", "cpu int8", "ONNX Runtime int8"
RUNTIMES = (
    *(*_CPUS, "OpenCV", "opencl", "opencl tuned", "opencl-fp16", "OpenCV OpenCL"),
    *("vulkan", "halide", "openvino"),
)
"""Ours by their back ends' names, and the others with capitals."""
NETWORKS = {
    **dict.fromkeys(peer_int8.NETWORKS, (*_CPUS, "opencl", "vulkan")),
    "resnet50": RUNTIMES,
    "yolov2": tuple(each for each in RUNTIMES if each != "ONNX Runtime int8"),
    **dict.fromkeys(("mobilenet-ssd", "yolo-fastest-1.1"), ("cpu", "OpenCV")),
}
"""The runtimes that each is timed on."""
THREADS = (1, 2)

_ROUNDS = 8
_TURN_SECONDS = 0.2
_SLOW_SECONDS = 1.5
"""A runtime whose frame takes longer has only so many turns as fit `_SLOW_TOTAL_SECONDS`."""
_SLOW_TOTAL_SECONDS = 5
_ERROR_LIMITS = {"cpu int8": 0, "ONNX Runtime int8": math.inf, "opencl-fp16": 1e-2}
"""Our int8 is held to its reference, and peer_int8.py scores the peer's."""
_FLOAT_ERROR_LIMIT = 1e-3


def _files(
    data: Path, name: str, folder: Path, runtimes: Sequence[str]
) -> tuple[SimpleNamespace, dict[str, list]]:
    """What the runtimes load, and the outputs that they should give.

    All read the same ONNX file, but OpenCV reads native files where they exist.
    """
    if name == "mobilenet-ssd":
        native = folder / "net.prototxt", folder / "net.caffemodel"
        shutil.copyfile(data / "networks/caffe/MobileNetSSD_deploy.prototxt", native[0])
        write_seeded_caffemodel(*native)
    elif name == "yolov2":
        native = folder / "net.cfg", folder / "net.weights"
        text = (data / "networks/darknet/yolov2.cfg").read_text()
        native[0].write_text(text.replace("=608", "=416"))
        write_seeded_weights(*native)
    elif name.startswith("yolo-fastest"):
        native = tuple(data / f"models/yolo-fastest/{name}.{end}" for end in ("cfg", "weights"))
    else:
        native = ()
    if native:
        model = convloom.load(native[0], preprocess="darknet")
        images = sorted((data / "coco/calibration").iterdir())[:2]
    else:
        model, images = networks.load(data, name)
    files = SimpleNamespace(x=networks.image_input(data, model), native=[*map(str, native)])
    files.onnx, files.macs = None, sum(map(model.graph.macs, model.graph.nodes))
    files.program, files.int8 = str(folder / "net.loom"), str(folder / "int8.onnx")
    if "ONNX Runtime" in NETWORKS[name]:
        files.onnx = str(folder / "net.onnx")
        write_onnx(model.graph, files.onnx)
    expected = dict.fromkeys(runtimes, _reference(model, files.x))
    if "cpu int8" in runtimes:
        program = convloom.compile(model, "kv260", images, precision="int8")
        program.save(files.program)
        expected["cpu int8"] = _reference(program, files.x)
    if "ONNX Runtime int8" in runtimes:
        peer_int8.write(model, images, Path(files.int8))
    return files, expected


def _reference(network: Any, x: np.ndarray) -> list[np.ndarray]:
    return list(execute(network.graph, dict.fromkeys(network.graph.inputs, x)).values())


def _error(actual: list[np.ndarray], expected: list[np.ndarray]) -> float:
    """The largest error over the largest value."""
    errors = []
    for got, wanted in zip(actual, expected, strict=True):
        if wanted.shape[-1] == 7 and wanted.shape[:2] == (1, 1):
            # Detections of nearly equal scores may change places, so only the scores are compared.
            got, wanted = np.sort(got[..., 2]), np.sort(wanted[..., 2])
        errors.append(np.abs(got.reshape(wanted.shape) - wanted).max() / np.abs(wanted).max())
    return float(np.max(errors))


class _Runtime:
    """A process of runtimes.py. It is stopped except while it answers a request."""

    def __init__(self, entry: SimpleNamespace, cache: Path) -> None:
        self.name, self.times = entry.runtime, []
        pools = "POCL_MAX_PTHREAD_COUNT POCL_CPU_MAX_CU_COUNT LP_NUM_THREADS HL_NUM_THREADS"
        environment = os.environ | dict.fromkeys(pools.split(), str(entry.threads))
        environment |= {"OPENCV_OPENCL_DEVICE": ":CPU:", "OPENCV_DNN_OPENCL_ALLOW_ALL_DEVICES": "1"}
        # A cache of its own keeps the untuned runtimes untuned.
        environment |= {"CONVLOOM_CACHE": str(cache), "OPENCV_LOG_LEVEL": "ERROR"}
        self._line, theirs = Pipe()
        script = Path(__file__).with_name("runtimes.py")
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, script, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                env=environment,
                stdout=subprocess.DEVNULL,
            )

    def ask(self, question: object) -> Any:
        self._process.send_signal(signal.SIGCONT)
        self._line.send(question)
        try:
            answer = self._line.recv()
        except EOFError:
            raise RuntimeError(f"the runtime {self.name} failed") from None
        self._process.send_signal(signal.SIGSTOP)
        return answer

    def take_turn(self) -> None:
        seconds = min(self.times, default=_SLOW_SECONDS)
        if seconds < _SLOW_SECONDS:
            # The first frame of a turn wakes the threads and refills the caches.
            self.times += self.ask(1 + max(round(_TURN_SECONDS / seconds), 1))[1:]
        elif sum(self.times) < _SLOW_TOTAL_SECONDS:
            self.times += self.ask(1)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._line.close()


def _time_by_turns(
    files: SimpleNamespace, expected: dict, names: Sequence[str], threads: int, cpu_time: bool
) -> dict[str, dict[str, float]]:
    cores, figures, running = sorted(os.sched_getaffinity(0))[-threads:], {}, []
    with ExitStack() as stack:
        for name in names:
            entry = SimpleNamespace(**vars(files), runtime=name, threads=threads)
            entry.cores, entry.cpu_time = cores, cpu_time
            cache = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            running.append(stack.enter_context(closing(_Runtime(entry, cache))))
            outputs, seconds = running[-1].ask(entry)
            figures[name] = {"error": _error(outputs, expected[name]), "start_seconds": seconds}
            if not figures[name]["error"] <= _ERROR_LIMITS.get(name, _FLOAT_ERROR_LIMIT):
                raise RuntimeError(f"{name} is off by {figures[name]['error']:.2g}")
        for _ in range(_ROUNDS):
            for each in running:
                each.take_turn()
        for each in running:
            figures[each.name]["milliseconds"] = 1000 * statistics.median(each.times)
            figures[each.name]["peak_bytes"] = each.ask(0)
    return figures


def measure(
    data: Path,
    name: str,
    runtimes: Sequence[str] = RUNTIMES,
    threads: Sequence[int] = THREADS,
    cpu_time: bool = False,
) -> Figures:
    """Each runtime's median frame, error, time to its first result, and peak memory."""
    chosen = [each for each in runtimes if each in NETWORKS[name]]
    with tempfile.TemporaryDirectory() as folder:
        files, expected = _files(data, name, Path(folder), chosen)
        figures = {str(n): _time_by_turns(files, expected, chosen, n, cpu_time) for n in threads}
    for each in (each for by_runtime in figures.values() for each in by_runtime.values()):
        each["gmacs"] = files.macs / each["milliseconds"] / 1e6
    return figures


def peak_gmacs() -> float:
    """One core's float multiply-adds a second, in billions, on registers alone."""
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(__file__).with_name("peak.c"), Path(folder, "peak")
        flags = "-O2", "-march=native", "-ffp-contract=fast"
        subprocess.run(["cc", *flags, source, "-o", program], check=True)
        return float(subprocess.check_output([program]))


def main() -> None:
    """Print the figures of the chosen networks and runtimes."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, default=os.environ.get("CONVLOOM_DATA"))
    parser.add_argument("--network", action="append", choices=NETWORKS)
    parser.add_argument("--runtime", action="append", choices=RUNTIMES)
    parser.add_argument("--threads", action="append", type=int)
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    given = parser.parse_args()
    if given.data is None or not given.data.is_dir():
        parser.error("name the folder of images and models with --data or CONVLOOM_DATA")
    for name in given.network or NETWORKS:
        chosen = given.runtime or RUNTIMES, given.threads or THREADS
        for threads, figures in measure(given.data, name, *chosen, given.cpu_time).items():
            for each, r in figures.items():
                print(
                    f"{name}, threads {threads}: {each:18}{r['milliseconds']:9.2f} ms, "
                    f"first result after {r['start_seconds']:5.1f} s, "
                    f"{r['peak_bytes'] / 1e6:5.0f} MB, error {r['error']:.1e}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
