"""Measures the manual's figures, and writes their tables.

    python benchmarks/run.py [--data DIR] [--only PATTERN]... [--jobs N] [--resume] [--list]

Each job's figures are kept in build/bench. A table is rewritten once all of its jobs have run.
"""

from __future__ import annotations

import argparse
import json
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from fnmatch import fnmatch
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import accuracy
import backends
import channels_last
import cycles
import growth
import host
import host_instructions
import imported
import peer_int8
import quantized_onnx
import resources
import scaling
import soc
import supported
import tables
import training

ROOT = Path(__file__).resolve().parent.parent
RESULTS = ROOT / "build/bench"


def _jobs(data: Path) -> dict[str, Callable[[], Any]]:
    jobs = {f"cycles.{case.name}": partial(cycles.measure, data, case) for case in cycles.CASES}
    jobs |= {f"resources.{name}": partial(resources.measure, name) for name in resources.DESIGNS}
    jobs |= {f"routed.{name}": partial(resources.routed, name) for name in resources.ROUTED}
    jobs |= {f"accuracy.{n}": partial(accuracy.classifier, data, n) for n in accuracy.CLASSIFIERS}
    jobs |= {f"accuracy.{n}": partial(accuracy.detector, data, n) for n in accuracy.DETECTORS}
    jobs |= {f"imported.{c.name}": partial(imported.measure, data, c) for c in imported.CASES}
    jobs["imported.channels-last"] = partial(channels_last.measure, data)
    jobs["imported.quantized-onnx"] = partial(quantized_onnx.measure, data)
    jobs |= {
        f"supported.{n}": partial(supported.measure, data, c) for n, c in supported.CASES.items()
    }
    jobs |= {f"training.{n}": partial(job, data, RESULTS) for n, job in training.JOBS.items()}
    jobs |= {f"scaling.{n}": partial(growth.measure, case) for n, case in scaling.CASES.items()}
    jobs |= {
        f"instructions.{n}": partial(host_instructions.measure, data, n)
        for n in host_instructions.NETWORKS
    }
    jobs["soc.bitstream"] = soc.bitstream
    jobs["soc.memory"] = soc.memory
    jobs |= {f"soc.cycles.{n}": partial(soc.network, data, n) for n in soc.NETWORKS}
    jobs |= {f"soc.zynq.{n}": partial(soc.on_zynq, data, n) for n in soc.ON_ZYNQ}
    jobs |= {f"soc.frame.{n}": partial(soc.whole_frame, data, n) for n in soc.WHOLE_FRAMES}
    jobs |= {f"int8.{n}": partial(peer_int8.accuracy, data, n) for n in peer_int8.NETWORKS}
    jobs["timed.peak"] = backends.peak_gmacs
    jobs |= {f"timed.backends.{n}": partial(backends.measure, data, n) for n in backends.NETWORKS}
    jobs["timed.tools"] = partial(host.tools, data)
    return jobs


def _run(name: str, job: Callable[[], Any]) -> None:
    figures = json.dumps(job())
    (RESULTS / f"{name}.json").write_text(figures)
    print(name, figures, flush=True)


def main() -> None:
    """Run the chosen jobs: side by side, but each timed one alone."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    default_data = os.environ.get("CONVLOOM_DATA", ROOT.parent / "shared/data")
    parser.add_argument("--data", type=Path, default=default_data)
    parser.add_argument("--only", action="append", help="jobs to run, such as 'cycles.yolov2.*'")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--resume", action="store_true", help="leave out jobs that have figures")
    parser.add_argument("--list", action="store_true")
    arguments = parser.parse_args()
    jobs = _jobs(arguments.data)
    chosen = [n for pattern in arguments.only or ["*"] for n in jobs if fnmatch(n, pattern)]
    if arguments.resume:
        chosen = [name for name in chosen if not (RESULTS / f"{name}.json").exists()]
    if arguments.list:
        print(*chosen, sep="\n")
        return
    if not arguments.data.is_dir() and not all(n.startswith("scaling.") for n in chosen):
        parser.error(f"there are no images and models in {arguments.data}: set CONVLOOM_DATA")

    RESULTS.mkdir(parents=True, exist_ok=True)
    timed = [name for name in chosen if name.startswith(("timed.", "scaling."))]
    with ProcessPoolExecutor(arguments.jobs, get_context("spawn")) as pool:
        for future in [pool.submit(_run, n, jobs[n]) for n in chosen if n not in timed]:
            future.result()
    for name in timed:
        _run(name, jobs[name])
    results = {path.stem: json.loads(path.read_text()) for path in RESULTS.glob("*.json")}
    for page, writers in tables.PAGES.items():
        tables.rewrite(ROOT / page, writers, results)


if __name__ == "__main__":
    main()
