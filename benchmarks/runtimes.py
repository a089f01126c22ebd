"""One runtime on one network, in a process of its own, run frame by frame for backends.py.

It imports nothing but its own runtime, so that its peak memory is that runtime's.
"""

from __future__ import annotations

import os
import re
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from types import SimpleNamespace

import numpy as np

Frame = Callable[[], list[np.ndarray]]


def _ours(entry: SimpleNamespace) -> Frame:
    import convloom

    backend, _, variant = entry.runtime.partition(" ")
    network = convloom.load(entry.program if variant == "int8" else entry.onnx or entry.native[0])
    session = convloom.Session(network, backend, threads=entry.threads, tune=variant == "tuned")
    return lambda: list(session.run(entry.x).values())


def _onnx_runtime(entry: SimpleNamespace) -> Frame:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = entry.threads, 1
    path = entry.int8 if entry.runtime.endswith("int8") else entry.onnx
    session = onnxruntime.InferenceSession(path, options)
    feed = {session.get_inputs()[0].name: entry.x}
    return lambda: session.run(None, feed)


def _openvino(entry: SimpleNamespace) -> Frame:
    sys.modules["openvino.tools.ovc"] = None  # It would send telemetry.
    import openvino

    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": entry.threads}
    request = openvino.Core().compile_model(entry.onnx, "CPU", settings).create_infer_request()
    return lambda: list(request.infer([entry.x], share_inputs=True).values())


def _opencv(entry: SimpleNamespace) -> Frame:
    import cv2

    cv2.setNumThreads(entry.threads)
    net = cv2.dnn.readNet(*entry.native[::-1]) if entry.native else cv2.dnn.readNet(entry.onnx)
    names = net.getUnconnectedOutLayersNames()
    if darknet := bool(entry.native) and entry.native[0].endswith(".cfg"):
        # It stops short of decoding the boxes, as we do. The channels are last by then.
        names = [name for name in net.getLayerNames() if name.startswith("permute")]

    def frame() -> list[np.ndarray]:
        net.setInput(entry.x)
        return [each.transpose(0, 3, 1, 2) if darknet else each for each in net.forward(names)]

    def checked_frame() -> list[np.ndarray]:
        """OpenCV may fall back to its CPU code with only a log line. That runs on this thread."""
        own, whole = time.thread_time(), time.process_time()
        outputs = frame()
        own, whole = time.thread_time() - own, time.process_time() - whole
        if not cv2.ocl.useOpenCL() or own > 0.9 * whole:
            raise RuntimeError("OpenCV is not running on OpenCL")
        return outputs

    if entry.runtime == "OpenCV":
        return frame
    cv2.setNumThreads(1)
    net.setPreferableTarget(cv2.dnn.DNN_TARGET_OPENCL)
    return checked_frame


_PEERS = {
    "ONNX Runtime": _onnx_runtime,
    "ONNX Runtime int8": _onnx_runtime,
    "OpenCV": _opencv,
    "OpenCV OpenCL": _opencv,
    "OpenVINO": _openvino,
}


def _serve(line: Connection) -> None:
    entry = line.recv()
    os.sched_setaffinity(0, entry.cores)
    clock = time.process_time if entry.cpu_time else time.perf_counter
    start = clock()
    frame = _PEERS.get(entry.runtime, _ours)(entry)
    outputs = frame()
    line.send((outputs, clock() - start))
    while count := line.recv():
        times = []
        for _ in range(count):
            start = clock()
            frame()
            times.append(clock() - start)
        line.send(times)
    status = Path("/proc/self/status").read_text()
    line.send(1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1]))


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
