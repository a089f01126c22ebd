"""`convloom profile`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path

from convloom.api.engines import check_backend
from convloom.api.loading import is_program
from convloom.api.session import Session
from convloom.api.upgrading import with_current_instructions
from convloom.cli.console import Bars, Right, say, say_json, say_table
from convloom.cli.output_paths import check_target
from convloom.cli.page.document import profile_page
from convloom.cli.summaries import say_host_work, say_speed
from convloom.cli.text import counted, size
from convloom.errors import UsageError
from convloom.files import read_bytes
from convloom.ownership.files import Kind, write_output
from convloom.ownership.seals import BLANK_SEAL, is_edited, seal
from convloom.runtime.loom.file import read_program
from convloom.runtime.report import Figures
from convloom.vision.images import read_image

_PAGE_START = b'<!doctype html>\n<html lang="en"><head>'
_PAGE_PARTS = (b'<p id="source">', b"<h2>Roofline</h2>", b'<table id="layers">')
_HEADINGS = [
    *("layer", "kind"),
    *map(Right, ("cycles", "utilisation", "DRAM read", "written")),
    *map(Right, ("waits: input", "weights", "output")),
]


def _is_page(path: Path) -> bool:
    page = read_bytes(path)
    outlined = page.startswith(_PAGE_START) and all(part in page for part in _PAGE_PARTS)
    return outlined and page.endswith((b"</html>\n", b"-->\n")) and not is_edited(page)


_PAGE = Kind("unedited page of convloom profile", _is_page)


def profile(
    source: str,
    backend: str,
    image: str | None,
    bitstream: str | None,
    device: str | None,
    html: str | None,
    as_json: bool,
) -> None:
    """Runs one frame and prints the counters."""
    check_backend(backend, compiled=True)
    if backend not in ("rtl", "sim", "soc", "board"):
        raise UsageError(
            f"the back end {backend} counts no cycles: give --backend rtl, sim, soc or board"
        )
    if not is_program(source):
        raise UsageError(f"{source} is not a program: profile takes what convloom compile writes")
    if html is not None:
        check_target("--html", html, ".html", _PAGE, source=source)
    program = with_current_instructions(read_program(source))
    pixels = None if image is None else read_image(image)
    with (
        Bars() as bars,
        Session(
            program, backend, bitstream=bitstream, device=device, progress=bars.frame
        ) as session,
    ):
        host = asdict(session.profile(pixels))
    report = session.report
    assert report is not None
    if html is not None:
        page = profile_page(Path(source).name, program, report, backend)
        write_output(html, seal(f"{page}<!-- {BLANK_SEAL} -->\n".encode()), _PAGE)
    pace = "host" if sum(host.values()) > report.milliseconds else "accelerator"
    if as_json:
        say_json({"backend": backend} | report.as_dict() | {"host_ms": host, "pace": pace})
        return
    rows = [[layer.name, layer.kind, *_cells(layer)] for layer in report.layers]
    say_table(_HEADINGS, [*rows, ["total", "", *_cells(report)]])
    say()
    say_host_work(program.graph, program.host_reasons)
    say(f"A frame has {counted(report.segments, 'segment')}, each with its own start command.")
    parts = ", ".join(f"{name} {each:.2f}" for name, each in host.items())
    frame = "" if program.preprocess is None else f", for {image or 'a grey frame of 1280x720'}"
    say(f"The host takes {sum(host.values()):.2f} ms on this machine{frame}: {parts}.")
    say(f"With the two overlapped, the {pace} sets the pace.")
    say_speed(report, backend)
    if html is not None:
        say(f"Wrote {html}")


def _cells(figures: Figures) -> list[str]:
    waits = (figures.wait_input_cycles, figures.wait_weights_cycles, figures.wait_output_cycles)
    return [
        f"{figures.cycles:,}",
        f"{figures.utilisation:.1%}",
        size(figures.dram_read_bytes),
        size(figures.dram_write_bytes),
        *(f"{cycles / max(figures.cycles, 1):.0%}" for cycles in waits),
    ]
