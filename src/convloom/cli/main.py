"""The commands and their flags. Nothing heavy is imported here, so that `--help` is quick."""

import re
import sys
from collections.abc import Sequence
from typing import Annotated

from typer import Argument, Exit, Option, Typer

import convloom
from convloom.cli.finetune import finetune
from convloom.cli.options import (
    BOARD_HELP,
    BackendFlags,
    Bitstream,
    BoardName,
    Folder,
    Json,
    LoadFlags,
    Network,
    Nms,
    Scheduler,
    Threads,
    with_shared_flags,
)
from convloom.cli.process import run_and_exit
from convloom.errors import UsageError

app = Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"convloom {convloom.__version__}")
        raise Exit


@app.callback()
def _root(
    version: Annotated[
        bool, Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Compile a trained CNN for an open, generated FPGA accelerator. Start with: convloom demo"""


@app.command()
def demo(
    image: Annotated[
        str | None, Argument(metavar="[IMAGE]", help="Your own image, in place of the cat.")
    ] = None,
    backend: Annotated[str, Option(metavar="B", help="Such as rtl, sim or cpu.")] = "rtl",
    json: Json = False,
) -> None:
    """Compile ResNet-50 and classify an image on the simulated RTL."""
    from convloom.cli.demo import demo

    demo(image, backend, json)


@app.command()
@with_shared_flags
def inspect(
    network: Network,
    flags: LoadFlags,
    board: Annotated[str | None, Option("--board", metavar="BOARD", help=BOARD_HELP)] = None,
    disassemble: Annotated[
        bool, Option("--disassemble", help="List a program's instructions.")
    ] = False,
    json: Json = False,
) -> None:
    """List the layers, their work and memory, and where each one runs."""
    from convloom.cli.inspect import inspect

    inspect(network, flags, board, disassemble, json)


@app.command()
@with_shared_flags
def compile(
    model: Network,
    flags: LoadFlags,
    board: BoardName,
    output: Annotated[str, Option("-o", "--output", metavar="NET.loom", help="The file to write.")],
    calibration: Annotated[
        str | None, Option(metavar="DIR", help="About 100 images like those that it will see.")
    ] = None,
    precision: Annotated[
        str | None,
        Option(metavar="P", help="int8, mixed, int16 or auto. Default: int8, widened if poor."),
    ] = None,
    widen: Annotated[
        list[str] | None, Option(metavar="NAME", help="Give this layer 16 bits. May be repeated.")
    ] = None,
    requantize: Annotated[
        bool,
        Option(
            "--requantize",
            help="Move a .loom's host operators to the accelerator where it can. Results change.",
        ),
    ] = False,
    json: Json = False,
) -> None:
    """Quantize a model and compile it for a board."""
    from convloom.cli.compile import compile

    compile(model, flags, board, calibration, output, precision, widen or [], requantize, json)


@app.command()
@with_shared_flags
def run(
    network: Network,
    inputs: Annotated[
        list[str], Argument(metavar="INPUT...", help="Images, folders, videos or a camera number.")
    ],
    flags: LoadFlags,
    where: BackendFlags,
    threshold: Annotated[
        float | None, Option(metavar="T", help="Keep scores above this. Default 0.25 for boxes.")
    ] = None,
    nms: Nms = None,
    top: Annotated[
        int | None, Option(metavar="N", help="At most this many results. Default 5 for labels.")
    ] = None,
    output: Annotated[
        str | None, Option("-o", "--output", metavar="DIR", help="Write annotated copies here.")
    ] = None,
    show: Annotated[bool, Option("--show", help="Show them in a window. q closes it.")] = False,
    max_frames: Annotated[
        int | None, Option(metavar="N", min=1, help="Stop each video or camera after this many.")
    ] = None,
    threads: Threads = None,
    json: Json = False,
) -> None:
    """Classify, or find boxes in, images and video."""
    from convloom.cli.run import RunFlags, run

    limits = RunFlags(threshold, nms, top, output, show, max_frames, json)
    run(network, flags, inputs, where, threads, limits)


@app.command()
@with_shared_flags
def eval(
    network: Network,
    dataset: Annotated[
        str,
        Argument(
            metavar="DATASET",
            help="A folder per class, a list of 'path index', VOC XML, YOLO text or COCO JSON.",
        ),
    ],
    flags: LoadFlags,
    where: BackendFlags,
    split: Annotated[
        str | None,
        Option(metavar="NAME", help="The split to score, or all. Default: a held-out one."),
    ] = None,
    threshold: Annotated[
        float | None, Option(metavar="T", help="Keep boxes that score above this. Default 0.001.")
    ] = None,
    nms: Nms = None,
    threads: Threads = None,
    scheduler: Scheduler = None,
    json: Json = False,
) -> None:
    """Measure top-1 and top-5, or mAP, on labelled images."""
    from convloom.cli.evaluate import score

    score(network, flags, dataset, where, threads, scheduler, threshold, nms, json, split)


@app.command()
def profile(
    program: Annotated[str, Argument(metavar="PROGRAM", help="A .loom file.")],
    backend: Annotated[str, Option(metavar="B", help="rtl, sim, soc or board.")] = "rtl",
    image: Annotated[
        str | None, Option("--input", metavar="IMAGE", help="The frame to time the host on.")
    ] = None,
    bitstream: Bitstream = None,
    device: Annotated[
        str | None, Option(metavar="ADDRESS", help="The SoC that --backend board reaches.")
    ] = None,
    html: Annotated[
        str | None, Option(metavar="FILE", help="Also write a page with a roofline and a timeline.")
    ] = None,
    json: Json = False,
) -> None:
    """Count each layer's cycles, DRAM traffic and waits, and time the host."""
    from convloom.cli.profile import profile

    profile(program, backend, image, bitstream, device, html, json)


@app.command()
@with_shared_flags
def explore(
    network: Network,
    flags: LoadFlags,
    board: BoardName,
    output: Annotated[
        str | None, Option("-o", "--output", metavar="FILE", help="Write the chosen board here.")
    ] = None,
    pick: Annotated[
        int, Option(metavar="N", min=1, help="The frontier's row to choose. 1 is the fastest.")
    ] = 1,
    trials: Annotated[
        int, Option(metavar="N", min=1, help="Compile at most this many new designs.")
    ] = 20,
    precision: Annotated[str | None, Option(metavar="P", help="As for compile.")] = None,
    calibration: Annotated[
        str | None, Option(metavar="DIR", help="Images. Only --precision auto needs them.")
    ] = None,
    threads: Threads = None,
    scheduler: Scheduler = None,
    json: Json = False,
) -> None:
    """Search array shapes and buffer sizes for a network and a board's part."""
    from convloom.cli.explore import ExploreFlags, explore

    asked = ExploreFlags(output, pick, trials, precision, calibration, scheduler, threads)
    explore(network, flags, board, asked, json)


app.command()(finetune)


@app.command()
def synth(
    board: BoardName,
    route: Annotated[
        bool, Option("--route", help="Also place and route a 7-series design, for its clock.")
    ] = False,
    json: Json = False,
) -> None:
    """Map a board's accelerator with Yosys, and see whether it fits."""
    from convloom.cli.synth import synth

    synth(board, route, json)


@app.command()
def install_nextpnr(
    mirror: Annotated[
        str | None, Option(metavar="URL", help="A Debian archive, in place of the system's.")
    ] = None,
    json: Json = False,
) -> None:
    """Fetch the tool that `synth --route` needs, from Debian. It needs no root."""
    from convloom.cli.synth import install_nextpnr

    install_nextpnr(mirror, json)


@app.command()
def hardware(
    board: BoardName,
    output: Folder,
    build: Annotated[
        bool, Option("--build", help="Make the bitstream with open tools, for ecpix-5.")
    ] = False,
    json: Json = False,
) -> None:
    """Write a board's Verilog, with its bitstream or the script that has Vivado build it."""
    from convloom.cli.hardware import hardware

    hardware(board, output, build, json)


@app.command()
def simulate(
    board: BoardName,
    address: Annotated[
        str, Option(metavar="IP[:PORT]", help="The loopback address to answer at.")
    ] = "127.0.0.2",
    json: Json = False,
) -> None:
    """Put a simulated SoC in the place of a board, for --backend board."""
    from convloom.cli.soc import simulate

    simulate(board, address, json)


@app.command()
@with_shared_flags
def export(
    network: Network,
    flags: LoadFlags,
    output: Folder,
    backend: Annotated[
        str, Option(metavar="B", help="board, or cpu for no FPGA. A model needs cpu.")
    ] = "board",
    rtl: Annotated[
        bool, Option("--rtl", help="Add the board's RTL as a simulator, for tests.")
    ] = False,
    json: Json = False,
) -> None:
    """Write a network and the runtime that runs it from C, C++ and Java."""
    from convloom.cli.export import export

    export(network, flags, output, backend, rtl, json)


@app.command()
def doctor(
    self_test: Annotated[
        bool, Option("--self-test", help="Test the board, and print a report to share.")
    ] = False,
    board: Annotated[
        str | None,
        Option("--board", metavar="BOARD", help="The design that --self-test must find."),
    ] = None,
    bitstream: Annotated[
        str | None, Option(metavar="FILE", help="The .bit that --self-test loads first, on PYNQ.")
    ] = None,
    json: Json = False,
) -> None:
    """See which tools, back ends and devices are here, and how to get the rest."""
    if self_test:
        from convloom.cli.self_test import report_self_test

        report_self_test(board, bitstream, json)
    elif board is None and bitstream is None:
        from convloom.cli.doctor import doctor

        doctor(json)
    else:
        raise UsageError("--board and --bitstream are for --self-test: add that, or leave them out")


def _join_triples(words: Sequence[str]) -> list[str]:
    """Lets `--mean 104 117 123` stand for `--mean 104,117,123`."""
    joined = list(words)
    for index in reversed(range(len(joined))):
        values = joined[index + 1 : index + 4]
        numbers = [word for word in values if re.fullmatch(r"-?[\d.]+,?", word)]
        if joined[index] in ("--mean", "--std") and len(numbers) == 3:
            joined[index + 1 : index + 4] = [",".join(numbers)]
    return joined


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs a command, and exits."""
    words = _join_triples(sys.argv[1:] if arguments is None else arguments)
    run_and_exit(lambda: app(words, prog_name="convloom", standalone_mode=False))
