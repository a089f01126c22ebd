"""The tables of docs/benchmarks.md, from the jobs' figures."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import accuracy
import backends
import cycles
import growth
import imported
import resources
import scaling
import scaling_imports
import scaling_photos

Results = dict[str, Any]
Rows = Iterator[str]

SCALING = {
    **{f"import.{name}": case for name, case in scaling_imports.CASES.items()},
    **scaling.CASES,
    **{f"photos.{name}": case for name, case in scaling_photos.CASES.items()},
}
_LEAST_MB = 1
"""Less than this is lost in how the allocator takes memory from the system."""
_TITLES = {
    "resnet50": "ResNet-50",
    "mobilenetv2": "MobileNetV2",
    "mobilenetv3_small_100": "MobileNetV3-small",
    "efficientnet_b0": "EfficientNet-B0",
    "yolov2": "YOLOv2-416",
    "yolov3-tiny": "YOLOv3-tiny",
    "yolov4-tiny": "YOLOv4-tiny",
    "yolo-fastest-1.1": "Yolo-Fastest-1.1",
    "yolo-fastest-1.1-xl": "Yolo-Fastest-1.1-xl",
    "mask-ssd": "the mask detector",
}
_IMPORTED = {
    "mask-ssd": "the mask detector, Caffe",
    "ultraface": "UltraFace, Caffe",
    "mobilenet-ssd": "MobileNet-SSD, Caffe",
    "caffe-resnet50": "ResNet-50, Caffe",
    "yolov5n": "YOLOv5n at 640, ONNX",
    "yolov8n": "YOLOv8n at 640, ONNX",
    "fcn": "a small FCN at 256, ONNX",
}


def _speed(results: Results) -> Rows:
    yield "board | network | precision | cycles | ms | GOP/s | utilisation | over the bound | timing model | over one core"  # noqa: E501
    for case in sorted(cycles.CASES, key=lambda case: case.board):
        if case.network in _TITLES:
            r, cpu = results[f"cycles.{case.name}"], results.get(f"timed.{case.network}")
            speed_up = f"{cpu['milliseconds'] / r['milliseconds']:.2f}x" if cpu else ""
            yield (
                f"`{case.board}` | {_TITLES[case.network]} | {case.precision} | {r['cycles']:,} | "
                f"{r['milliseconds']:.1f} | {r['gops']:.0f} | {r['utilisation']:.1%} | "
                f"{r['over_bound']:.2f}x | {r['model_error']:+.1%} | {speed_up}"
            )


def _imported(results: Results) -> Rows:
    yield "board | network | counted on | cycles | ms | utilisation"
    for case in imported.CASES:
        r = results[f"imported.{case.name}"]
        yield (
            f"`{case.board}` | {_IMPORTED[case.network]} | `{case.backend}` | {r['cycles']:,} | "
            f"{r['milliseconds']:.1f} | {r['utilisation']:.0%}"
        )


def _resources(results: Results) -> Rows:
    yield "design | DSP | BRAM36 | URAM | LUT | of the part | flip-flops | logic delay | fits"
    for name in resources.DESIGNS:
        r = results[f"resources.{name}"]
        title = f"`{name}`".replace(".no-decoder`", "` without the weight decoder")
        yield (
            f"{title} | {r['dsp']:,} | {r['bram36']:g} | {r['uram']} | {r['lut']:,} | "
            f"{r['lut_share']:.0%} | {r['ff']:,} | {r['logic_delay_ns']:.2f} ns | "
            f"{'yes' if r['fits'] else 'no'}"
        )


def _compression(results: Results) -> Rows:
    yield "weights | layers packed | cycles | DRAM traffic"
    for title, suffix in (("plain", ".unpacked"), ("packed where it pays", "")):
        r = results[f"cycles.resnet50-pruned.pynq-z2.int8{suffix}"]
        yield f"{title} | {r['packed_layers']} | {r['cycles']:,} | {r['dram_bytes'] / 1e6:.1f} MB"


def _accuracy(results: Results) -> Rows:
    yield f"network and measure | float | {' | '.join(accuracy.PRECISIONS)}"
    rows = [("resnet50", "top-1", "top1"), ("resnet50", "same answer as float", "agreement")]
    rows += [(name, "top-1", "top1") for name in accuracy.MOBILE]
    rows += [(name, "mAP@0.5", "map50") for name in (*accuracy.DETECTORS, "mask-ssd")]
    for name, title, key in rows:
        r = results[f"accuracy.{name}"]
        values = (r.get(precision, {}).get(key) for precision in ("float", *accuracy.PRECISIONS))
        cells = " | ".join("" if value is None else f"{100 * value:.1f}" for value in values)
        yield f"{_TITLES[name]}, {title} | {cells}"


def _widening(results: Results) -> Rows:
    yield (
        "network | top-1 | same answer as float | `output_error` | widened layers | cycles | "
        "over int8's | CPU seconds to compile"
    )
    for name in accuracy.MOBILE:
        r, narrow = (results[f"accuracy.{name}"][key] for key in (accuracy.DEFAULT, "int8"))
        shares = " | ".join(f"{100 * r[key]:.1f}" for key in ("top1", "agreement", "output_error"))
        yield (
            f"{_TITLES[name]} | {shares} | {r['widened']} | {r['cycles']:,} | "
            f"{r['cycles'] / narrow['cycles']:.2f}x | {r['compile_seconds']:.0f}"
        )


def _races(titles: dict[str, str]) -> list[tuple[str, str, str]]:
    return [
        (name, str(n), f"{title}, {n} thread{'s' * (n > 1)}")
        for name, title in titles.items()
        for n in backends.THREADS
    ]


def _frames(results: Results) -> Rows:
    figures, races = results["timed.backends"], _races(backends.LARGE)
    yield " | ".join(["milliseconds a frame", *(title for *_, title in races)])
    for each in backends.CONTESTANTS:
        backend, _, variant = each.partition(" ")
        title = f"`{backend}` {variant}".strip() if each.islower() else each
        cells = (f"{figures[name][n][each]['milliseconds']:,.0f}" for name, n, _ in races)
        yield " | ".join([title, *cells])


def _ratio_rows(results: Results, titles: dict[str, str], rows: list[tuple]) -> Rows:
    figures, races = results["timed.backends"], _races(titles)
    yield " | ".join(["ratio", "target", *(title for *_, title in races)])
    for title, ours, theirs, key, target in rows:
        ratios = (
            figures[name][n][theirs][key] / figures[name][n][ours][key] for name, n, _ in races
        )
        yield " | ".join([title, target, *(f"{ratio:.2f}" for ratio in ratios)])


def _ratios(results: Results) -> Rows:
    speeds = [
        ("`cpu` over ONNX Runtime", "cpu", "ONNX Runtime", "1"),
        ("`cpu` over OpenCV", "cpu", "OpenCV", "1.5"),
        ("`cpu` int8 over ONNX Runtime's float", "cpu int8", "ONNX Runtime", "1.4"),
        ("`opencl` over OpenCV's OpenCL", "opencl", "OpenCV OpenCL", "5"),
        ("`opencl` tuned over untuned", "opencl tuned", "opencl", "1"),
        ("`halide` over OpenCV", "halide", "OpenCV", "0.5"),
        ("`openvino` over OpenVINO", "openvino", "OpenVINO", "0.91"),
    ]
    rows = [(f"speed of {title}", a, b, "milliseconds", target) for title, a, b, target in speeds]
    rows.append(
        ("peak memory of ONNX Runtime over `cpu`", "cpu", "ONNX Runtime", "peak_bytes", "1")
    )
    return _ratio_rows(results, backends.LARGE, rows)


def _small(results: Results) -> Rows:
    row = "speed of `cpu` over OpenCV", "cpu", "OpenCV", "milliseconds", "1"
    return _ratio_rows(results, backends.SMALL, [row])


def _host(results: Results) -> Rows:
    r = results["timed.tools"]
    yield "what | measured"
    peak = f"{r['compile_bytes'] / 1e9:.1f} GB at the peak"
    yield f"`convloom compile` with 100 photos | {r['compile_seconds']:.0f} s, {peak}"
    for backend in ("reference", "sim", "rtl"):
        yield f"the first frame on `{backend}` | {r[f'{backend}_seconds']:.3g} s"
    yield f"activation memory that reuse saves, in the fused float graph | {r['memory_saved']:.1%}"
    core = results["timed.resnet50"]
    yield f"a float frame in ONNX Runtime, one thread | {core['milliseconds']:.1f} ms"
    yield f"float `reference` against it: largest error over largest value | {core['error']:.1e}"


def _scaling(results: Results) -> Rows:
    yield f"N | work | CPU seconds at N | at {growth.FACTOR} N | growth | MB at N | at {growth.FACTOR} N | growth"  # noqa: E501
    for name, case in SCALING.items():
        r = results[f"scaling.{name}"]
        seconds = [r[size]["seconds"] for size in ("small", "large")]
        megabytes = [max(r[size]["bytes"] / 1e6, _LEAST_MB) for size in ("small", "large")]
        yield (
            f"{case.size:,} {case.unit} | {case.title} | {seconds[0]:.3f} | {seconds[1]:.2f} | "
            f"{seconds[1] / seconds[0]:.1f}x | {megabytes[0]:,.0f} | {megabytes[1]:,.0f} | "
            f"{megabytes[1] / megabytes[0]:.1f}x"
        )


def rewrite(page: Path, results: Results) -> None:
    """Replace the table under each `<!-- name -->` line, if all of its figures are there."""
    text = page.read_text()
    tables = _speed, _imported, _resources, _compression, _accuracy, _frames, _ratios, _small, _host
    for table in (*tables, _widening, _scaling):
        try:
            head, *rows = table(results)
        except KeyError as missing:
            print(f"The {table.__name__[1:]} table is left as it is: {missing} has not run")
            continue
        rule = "|" + "---|" * (head.count("|") + 1)
        lines = "".join(f"{line}\n" for line in (f"| {head} |", rule, *(f"| {r} |" for r in rows)))
        text = re.sub(rf"(<!-- {table.__name__[1:]} -->\n\n)(\|.*\n)*", rf"\g<1>{lines}", text)
    page.write_text(text)
