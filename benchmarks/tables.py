"""The manual's tables, from the jobs' figures."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import accuracy
import backends
import cycles
import designs
import growth
import host_instructions
import imported
import peer_int8
import resources
import scaling
import soc
import supported

Results = dict[str, Any]
Rows = Iterator[str]

_LEAST_MB = 1
"""Less than this is lost in how the allocator takes memory from the system."""
_SAFE_MHZ = 100
"""The bus clock at which people run the DPU on a 7020, with its array at twice that."""
_A9_INSTRUCTIONS_A_SECOND = 650e6 / 2
"""An assumption: one of the PYNQ-Z2's cores, at two cycles an instruction."""
_TITLES = {
    "resnet50": "ResNet-50",
    "mobilenetv2": "MobileNetV2",
    "mobilenetv3-small": "MobileNetV3-small",
    "mobilenetv3-large": "MobileNetV3-large",
    "efficientnet-b0": "EfficientNet-B0",
    "yolo11n": "YOLO11n-640",
    "yolov2": "YOLOv2-416",
    "mobilenet-ssd": "MobileNet-SSD",
    "yolov3-tiny": "YOLOv3-tiny",
    "yolov4-tiny": "YOLOv4-tiny",
    "yolo-fastest-1.1": "Yolo-Fastest-1.1",
    "yolo-fastest-1.1-xl": "Yolo-Fastest-1.1-xl",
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
    yield (
        f"board | network | precision | cycles | ms | ms at {_SAFE_MHZ} MHz | GOP/s | "
        "utilisation | over the bound | timing model"
    )
    for case in sorted(cycles.CASES, key=lambda case: case.board):
        if case.network in _TITLES and case.board != designs.SINGLE_CLOCK:
            r = results[f"cycles.{case.name}"]
            yield (
                f"`{case.board}` | {_TITLES[case.network]} | {case.precision} | {r['cycles']:,} | "
                f"{r['milliseconds']:.1f} | {r['cycles'] / _SAFE_MHZ / 1e3:.1f} | "
                f"{r['gops']:.0f} | {r['utilisation']:.1%} | "
                f"{r['over_bound']:.2f}x | {r['model_error']:+.1%}"
            )


def _imported(results: Results) -> Rows:
    yield f"board | network | counted on | cycles | ms | ms at {_SAFE_MHZ} MHz | utilisation"
    for case in imported.CASES:
        r = results[f"imported.{case.name}"]
        yield (
            f"`{case.board}` | {_IMPORTED[case.network]} | `{case.backend}` | {r['cycles']:,} | "
            f"{r['milliseconds']:.1f} | {r['cycles'] / _SAFE_MHZ / 1e3:.1f} | "
            f"{r['utilisation']:.0%}"
        )


def _instructions(results: Results) -> Rows:
    yield (
        "network | frame | million instructions, median | most | "
        "the host's frames a second | the accelerator's"
    )
    for name in host_instructions.NETWORKS:
        accelerator = 1e3 / results[f"cycles.{name}.pynq-z2.int8"]["milliseconds"]
        for kind, r in results[f"instructions.{name}"].items():
            yield (
                f"{_TITLES[name]} | {kind.upper()} | {r['median'] / 1e6:.2f} | "
                f"{r['most'] / 1e6:.2f} | {_A9_INSTRUCTIONS_A_SECOND / r['most']:.0f} | "
                f"{accelerator:.0f}"
            )


def _resources(results: Results) -> Rows:
    yield "design | DSP | BRAM36 | URAM | LUT | of the part | flip-flops | logic delay | fits"
    for name in resources.DESIGNS:
        r = results[f"resources.{name}"]
        yield (
            f"`{name}` | {r['dsp']:,} | {r['bram36']:g} | {r['uram']} | {r['lut']:,} | "
            f"{r['lut_share']:.0%} | {r['ff']:,} | {r['logic_delay_ns']:.2f} ns | "
            f"{'yes' if r['fits'] else 'no'}"
        )


def _routed(results: Results) -> Rows:
    titles = " | ".join(f"{_TITLES[name]}, ms" for name in cycles.FLAGSHIPS)
    yield f"design | LUT | routed bus clock, MHz | {titles} | geometric mean"
    for design in resources.ROUTED:
        r = results[f"routed.{design}"]
        counts = (results[f"cycles.{name}.{design}.int8"]["cycles"] for name in cycles.FLAGSHIPS)
        times = [count / r["routed_mhz"] / 1e3 for count in counts]
        cells = (f"{each:.1f}" for each in (r["routed_mhz"], *times, geometric_mean(times)))
        title = "the same array on one clock" if design == designs.SINGLE_CLOCK else f"`{design}`"
        yield " | ".join([title, f"{r['lut']:,}", *cells])


def _dpu(results: Results) -> Rows:
    yield "design | MACs a cycle | DSP | ResNet-50, ms | MobileNetV2, ms | YOLOv2, share of peak"
    yield "AMD's DPU B4096, on a board | 2,048 | 710 | 11.84 | 3.44 | 75%"
    for name in ("kv260-small", "kv260"):
        design = designs.load(name).accelerator
        resnet, yolo, mobile = (results[f"cycles.{n}.{name}.int8"] for n in cycles.FLAGSHIPS)
        yield (
            f"`{name}`, simulated | {design.macs_per_cycle:,} | {design.dsps:,} | "
            f"{resnet['milliseconds']:.2f} | {mobile['milliseconds']:.2f} | "
            f"{yolo['utilisation']:.0%}"
        )


def _compression(results: Results) -> Rows:
    yield "weights | layers packed | cycles | DRAM traffic"
    for title, suffix in (("plain", ".unpacked"), ("packed where it pays", "")):
        r = results[f"cycles.resnet50-pruned.pynq-z2.int8{suffix}"]
        yield f"{title} | {r['packed_layers']} | {r['cycles']:,} | {r['dram_bytes'] / 1e6:.1f} MB"


def _accuracy(results: Results) -> Rows:
    yield f"network and measure | {' | '.join(accuracy.PRECISIONS)}"
    rows = [("resnet50", "same answer as float", "agreement")]
    rows += [(name, "top-1", "top1") for name in accuracy.CLASSIFIERS[1:]]
    rows += [(name, "mAP@0.5", "map50") for name in accuracy.DETECTORS]
    for name, title, key in rows:
        r = results[f"accuracy.{name}"]
        values = (r.get(precision, {}).get(key) for precision in accuracy.PRECISIONS)
        cells = " | ".join("" if value is None else f"{100 * value:.1f}" for value in values)
        yield f"{_TITLES[name]}, {title} | {cells}"


def _bitstream(results: Results) -> Rows:
    cells, clocks = (results["soc.bitstream"][key] for key in ("cells", "clocks"))
    kinds = {"LUT4": "TRELLIS_COMB", "flip-flops": "TRELLIS_FF", "18-kbit blocks": "DP16KD"}
    kinds["multipliers"] = "MULT18X18D"
    yield " | ".join([*kinds, *(f"{name} clock, MHz" for name in clocks)])
    rates = (f"{each['reached']:.1f}, for {each['needed']:.0f}" for each in clocks.values())
    yield " | ".join([*(f"{cells[kind]:,}" for kind in kinds.values()), *rates])


def _litedram(results: Results) -> Rows:
    yield "pattern | bytes a cycle on `soc` | in the model"
    for name in soc.PATTERNS:
        r = results["soc.memory"][name]
        yield f"{name} | {r['soc']:.2f} | {r['model']:.2f}"


def _soc(results: Results) -> Rows:
    yield "network | cycles on `soc` | on `rtl` | the model's error | ms | utilisation"
    for name in soc.NETWORKS:
        r = results[f"soc.cycles.{name}"]
        yield (
            f"{_TITLES[name]} | {r['soc']:,} | {r['rtl']:,} | {r['rtl'] / r['soc'] - 1:+.1%} | "
            f"{r['milliseconds']:.0f} | {r['utilisation']:.0%}"
        )


def _zynq(results: Results) -> Rows:
    assumed, *others = soc.SHARES
    yield " | ".join(["more cycles on `pynq-z2`", *(f"at {each:.0%} of peak" for each in others)])
    for name in soc.ON_ZYNQ:
        r = results[f"soc.zynq.{name}"]
        cells = (f"{r[str(each)] / r[str(assumed)] - 1:+.1%}" for each in others)
        yield " | ".join([_TITLES[name], *cells])


def _firmware(results: Results) -> Rows:
    yield "million cycles | from 384x288 pixels | from resized pixels | the accelerator's part"
    for name in soc.WHOLE_FRAMES:
        r = results[f"soc.frame.{name}"]
        cells = (f"{r[key] / 1e6:.1f}" for key in ("whole", "resized", "accelerator"))
        yield " | ".join([_TITLES[name], *cells])


def _timed_row(
    results: Results, title: str, names: Sequence[str], cell: Callable[[Any, int], str]
) -> str:
    """A cell has one thread's figure and two threads'. It is empty if a runtime did not run."""
    cells = [title]
    for figures in [results[f"timed.backends.{name}"] for name in names]:
        try:
            cells.append(" / ".join(cell(figures[str(n)], n) for n in backends.THREADS))
        except KeyError:
            cells.append("")
    return " | ".join(cells)


def _milliseconds(runtime: str, figures: Any, threads: int) -> str:
    value = figures[runtime]["milliseconds"]
    return f"{value:.3g}" if value < 100 else f"{value:,.0f}"


def _ratio(ours: str, theirs: Sequence[str], key: str, figures: Any, threads: int) -> str:
    return f"{min(figures[each][key] for each in theirs) / figures[ours][key]:.2f}"


def _frames(results: Results) -> Rows:
    names = list(backends.NETWORKS)
    yield " | ".join(["milliseconds a frame", *(_TITLES[name] for name in names)])
    for each in backends.RUNTIMES:
        backend, _, variant = each.partition(" ")
        title = f"`{backend}` {variant}".strip() if each.islower() else each
        yield _timed_row(results, title, names, partial(_milliseconds, each))


def _ratio_rows(results: Results, names: Sequence[str], rows: list[tuple]) -> Rows:
    yield " | ".join(["ratio", "target", *(_TITLES[name] for name in names)])
    for title, target, ours, *theirs in rows:
        key = "peak_bytes" if "memory" in title else "milliseconds"
        yield _timed_row(results, f"{title} | {target}", names, partial(_ratio, ours, theirs, key))


def _ratios(results: Results) -> Rows:
    rows = [
        ("`cpu` over the faster peer", 1.2, "cpu", "ONNX Runtime", "OpenVINO"),
        ("`cpu` int8 over ONNX Runtime's float", 1.5, "cpu int8", "ONNX Runtime"),
        ("`cpu` int8 over ONNX Runtime's int8", 1, "cpu int8", "ONNX Runtime int8"),
    ]
    yield from _ratio_rows(results, peer_int8.NETWORKS, rows)
    peak = results["timed.peak"]
    yield _timed_row(
        results,
        f"`cpu`'s share of {peak:.1f} GMAC/s a core | ",
        peer_int8.NETWORKS,
        lambda figures, threads: f"{figures['cpu']['gmacs'] / threads / peak:.0%}",
    )


def _others(results: Results) -> Rows:
    rows = [
        ("`cpu` over OpenCV", "1.5; 1 if small", "cpu", "OpenCV"),
        ("`opencl` over OpenCV's OpenCL", 5, "opencl", "OpenCV OpenCL"),
        ("`opencl` tuned over untuned", 1, "opencl tuned", "opencl"),
        ("`halide` over OpenCV", 0.5, "halide", "OpenCV"),
        ("`openvino` over OpenVINO", 0.91, "openvino", "OpenVINO"),
        ("peak memory of ONNX Runtime over `cpu`", 1, "cpu", "ONNX Runtime"),
    ]
    names = [name for name, runtimes in backends.NETWORKS.items() if "OpenCV" in runtimes]
    return _ratio_rows(results, names, rows)


def _int8(results: Results) -> Rows:
    yield " | ".join(["top-1 or mAP@0.5", *(_TITLES[name] for name in peer_int8.NETWORKS)])
    for each in ("float", "cpu int8", "ONNX Runtime int8"):
        cells = (f"{100 * results[f'int8.{name}'][each]:.1f}" for name in peer_int8.NETWORKS)
        yield " | ".join([each.replace("cpu", "`cpu`"), *cells])


def _speedups(results: Results) -> Rows:
    """Against the one time that ONNX Runtime has, which is that of the table of frames."""
    theirs = results["timed.backends.resnet50"]["1"]["ONNX Runtime"]["milliseconds"]
    boards = "pynq-z2", "zcu102", "kv260"
    ours = (results[f"cycles.resnet50.{board}.int8"]["milliseconds"] for board in boards)
    yield " | ".join(["ResNet-50 in int8", *(f"`{board}`" for board in boards)])
    ratios = (f"{theirs / each:.2g}x" for each in ours)
    yield " | ".join(["speed over ONNX Runtime on one thread", *ratios])


def _host(results: Results) -> Rows:
    r = results["timed.tools"]
    yield "what | measured"
    peak = f"{r['compile_bytes'] / 1e9:.1f} GB at the peak"
    yield f"`convloom compile` with 100 images | {r['compile_seconds']:.0f} s, {peak}"
    for backend in ("reference", "sim", "rtl"):
        yield f"the first frame on `{backend}` | {r[f'{backend}_seconds']:.3g} s"
    yield f"activation memory that reuse saves, in the fused float graph | {r['memory_saved']:.1%}"
    error = f"{r['float_error']:.1e}"
    yield f"float `reference` against ONNX Runtime, relative to the largest value | {error}"


def _scaling(results: Results) -> Rows:
    more = f"at {growth.FACTOR} N"
    yield f"work | N | CPU seconds at N | {more} | MB at N | {more}"
    for name, case in scaling.CASES.items():
        small, large = (results[f"scaling.{name}"][size] for size in ("small", "large"))
        megabytes = (f"{max(each['bytes'] / 1e6, _LEAST_MB):,.0f}" for each in (small, large))
        seconds = f"{small['seconds']:.3f}", f"{large['seconds']:.2f}"
        yield " | ".join([case.title, f"{case.size:,} {case.unit}", *seconds, *megabytes])


def _masks(results: Results) -> Rows:
    yield "class | objects | AP@0.5, float | AP@0.5, int8 | precision, int8 | recall, int8"
    real, int8 = (results["training.face_masks"][form] for form in ("float", "int8"))
    columns = real["ap50"], int8["ap50"], int8["precision"], int8["recall"]
    for name, count in sorted(real["objects"].items(), key=lambda pair: -pair[1]):
        yield f"`{name}` | {count} | " + " | ".join(f"{100 * each[name]:.1f}" for each in columns)
    yield f"mean | | {100 * real['map50']:.1f} | {100 * int8['map50']:.1f} | |"


def _supported(results: Results) -> Rows:
    yield (
        "model | source | flags | segments | cycles | estimate | `output_error` | "
        "score | float | compiled"
    )
    for name, case in supported.CASES.items():
        r = results[f"supported.{name}"]
        flags = f"`{re.sub(r'[^ ]+[.](npy|txt)', 'FILE', case.flags)}`" if case.flags else ""
        scores = " | | "
        if case.scored:
            scores = f"{r['measure']} | {100 * r['float']:.1f} | {100 * r['compiled']:.1f}"
        yield (
            f"{case.title} | {case.source} | {flags} | {r['segments']} | {r['cycles']:,} | "
            f"{r['estimate']:,} | {100 * r['output_error']:.1f} | {scores}"
        )


PAGES = {
    "docs/benchmarks.md": (
        *(_speed, _imported, _compression, _dpu, _instructions, _resources, _routed),
        *(_bitstream, _litedram, _soc, _zynq, _firmware),
        *(_accuracy, _masks, _frames, _ratios, _int8, _others, _speedups, _host, _scaling),
    ),
    "docs/models.md": (_supported,),
}


def rewrite(page: Path, writers: Sequence[Callable[[Results], Rows]], results: Results) -> None:
    """Replace the table under each `<!-- name -->` line, if all of its figures are there."""
    text = page.read_text()
    for table in writers:
        try:
            head, *rows = table(results)
        except KeyError as missing:
            print(f"The {table.__name__[1:]} table is left as it is: {missing} has not run")
            continue
        rule = "|" + "---|" * (head.count("|") + 1)
        lines = "".join(f"{line}\n" for line in (f"| {head} |", rule, *(f"| {r} |" for r in rows)))
        text = re.sub(rf"(<!-- {table.__name__[1:]} -->\n\n)(\|.*\n)*", rf"\g<1>{lines}", text)
    page.write_text(text)
