"""Times the tools on this machine. Nothing else should run meanwhile."""

from __future__ import annotations

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import networks
import onnxruntime

import convloom
from convloom.export.onnx import to_onnx
from convloom.passes.memory import plan_memory

# A child's peak starts from its parent's size, so the command gets a small parent.
_PEAK_BYTES = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def _float_error(model: convloom.Model, x: Any) -> float:
    """The largest difference between `reference` and ONNX Runtime, over the largest value."""
    theirs = onnxruntime.InferenceSession(to_onnx(model.graph).SerializeToString())
    expected = theirs.run(None, dict.fromkeys(model.graph.inputs, x))
    with convloom.Session(model, backend="reference") as ours:
        pairs = zip(ours.run(x).values(), expected, strict=True)
    return max(float(abs(a - b).max() / abs(b).max()) for a, b in pairs)


def tools(data: Path) -> dict[str, Any]:
    """ResNet-50 for `pynq-z2`: the compile command, then the first frame on each back end."""
    model, _ = networks.load(data, "resnet50")
    x, plan = networks.image_input(data, model), plan_memory(model.graph)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "net.loom"
        command = [sys.executable, "-m", "convloom", "compile", "zoo:resnet50", "-o", path]
        command += ["--board", "pynq-z2", "--resize", "stretch"]
        command += ["--calibration", data / "imagenet/calibration"]
        start = time.perf_counter()
        peak_bytes = int(subprocess.check_output([sys.executable, "-c", _PEAK_BYTES, *command]))
        figures = {"compile_seconds": time.perf_counter() - start, "compile_bytes": peak_bytes}
        program = convloom.load(path)
    for backend in ("reference", "sim", "rtl"):
        with convloom.Session(program, backend=backend) as session:
            start = time.perf_counter()
            session.run(x)
            figures[f"{backend}_seconds"] = time.perf_counter() - start
    figures["memory_saved"] = 1 - plan.activation_bytes / plan.activation_bytes_without_reuse
    return figures | {"float_error": _float_error(model, x)}
