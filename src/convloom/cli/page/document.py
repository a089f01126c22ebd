"""The whole page: the frame's figures, where they come from, the two charts and the layers."""

from __future__ import annotations

from pathlib import Path
from xml.etree.ElementTree import Element, tostring

from convloom.cli.page.markup import tag
from convloom.cli.page.roofline import roofline
from convloom.cli.page.timeline import STATES, WAITS, state_cycles, timeline
from convloom.cli.text import size
from convloom.runtime.program import Program
from convloom.runtime.report import Figures, Report

_STYLE = Path(__file__).with_name("style.css")
_COUNTERS = "the hardware's counters"
_UNTIMED = "The clock is assumed, and nothing ran on a board."
_SOURCES = {
    "rtl": (
        _COUNTERS,
        "Cycles, waits and DRAM traffic are the hardware's counters, read from the simulated RTL "
        f"against a modelled memory. The timeline by unit is the timing model's. {_UNTIMED}",
    ),
    "soc": (
        _COUNTERS,
        "Cycles, waits and DRAM traffic are the hardware's counters, read from the simulated SoC "
        f"with LiteDRAM. The timeline by unit is the timing model's. {_UNTIMED}",
    ),
    "sim": (
        "the timing model",
        "Every cycle, wait and byte here is the timing model's estimate. For the hardware's "
        f"counters, profile with --backend rtl. {_UNTIMED}",
    ),
    "board": (
        _COUNTERS,
        "Cycles, waits and DRAM traffic are the hardware's counters, read from the board. The "
        "timeline by unit and the roofline's DRAM bandwidth are the timing model's.",
    ),
}
_HEADINGS = [
    *("layer", "kind", "cycles", "utilisation", "DRAM read", "written"),
    *("waits: input", "weights", "output", "the array's cycles", "waited most for"),
]
_WORTH_NAMING = 0.02
"""A layer that waits for less of its cycles than this waited for nothing in particular."""


def profile_page(name: str, program: Program, report: Report, backend: str) -> str:
    """The HTML of one frame of the program in the file of that name."""
    source, provenance = _SOURCES[backend]
    title = f"{name} on {report.board}"
    style = Element("style")
    style.text = _STYLE.read_text(encoding="utf-8")
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag(
            "meta",
            http_equiv="Content-Security-Policy",
            content="default-src 'none'; style-src 'unsafe-inline'",
        ),
        tag("title", title),
        style,
    )
    body = tag(
        "body",
        tag("h1", title),
        _summary(report),
        tag("p", provenance, id="source"),
        _section(
            "Roofline",
            f"From {source}. Layers overlap, so a layer's traffic includes weights that are "
            "fetched ahead for the next ones.",
            *roofline(report, program.board),
        ),
        _section(
            "Timeline",
            "The counters are logged once a layer, so they give shares of each layer. No counter "
            "says when a unit works: the lower rows are modelled, and their height is the share "
            "of the time that it does. Work on the host is not timed.",
            *timeline(report, program, source),
        ),
        _section("Layers", f"From {source}. Point at a name for its tiles.", _table(report)),
        _host(program),
    )
    page = tostring(tag("html", head, body, lang="en"), "unicode", "html")
    return f"<!doctype html>\n{page}\n"


def _section(heading: str, aside: str, *content: Element) -> Element:
    return tag("section", tag("h2", heading), tag("p", aside, class_="aside"), content)


def _summary(report: Report) -> Element:
    figures = {
        "cycles": f"{report.cycles:,}",
        f"at {report.clock_mhz:g} MHz": f"{report.milliseconds:,.2f} ms",
        f"of {report.peak_macs_per_cycle:,} MACs a cycle": f"{report.utilisation:.1%}",
        "read from DRAM": size(report.dram_read_bytes),
        "written to DRAM": size(report.dram_write_bytes),
    }
    items = (tag("li", tag("b", value), meaning) for meaning, value in figures.items())
    return tag("ul", items, class_="summary")


def _cells(figures: Figures) -> list[Element]:
    shares = {state: n / max(figures.cycles, 1) for state, n in state_cycles(figures).items()}
    waits = {state: shares[state] for state in WAITS}
    longest = max(waits, key=waits.__getitem__)
    numbers = [
        f"{figures.cycles:,}",
        f"{figures.utilisation:.1%}",
        size(figures.dram_read_bytes),
        size(figures.dram_write_bytes),
        *(f"{share:.0%}" for share in waits.values()),
    ]
    bar = (tag("i", class_=state, style=f"width:{shares[state]:.1%}") for state in STATES)
    return [
        *(tag("td", number) for number in numbers),
        tag("td", tag("div", bar, class_="bar")),
        tag("td", longest if waits[longest] >= _WORTH_NAMING else ""),
    ]


def _table(report: Report) -> Element:
    rows = (
        tag(
            "tr",
            tag("td", layer.name, title=layer.plan),
            tag("td", layer.kind),
            _cells(layer),
            id=f"layer-{at}",
        )
        for at, layer in enumerate(report.layers)
    )
    table = tag(
        "table",
        tag("thead", tag("tr", (tag("th", heading) for heading in _HEADINGS))),
        tag("tbody", rows),
        tag("tfoot", tag("tr", tag("td", "total"), tag("td"), _cells(report))),
        id="layers",
    )
    return tag("div", table, class_="scroll")


def _host(program: Program) -> Element:
    items = [
        tag("li", f"{node.name} ({type(node.op).__name__})", f": {reason}" if reason else "")
        for node in program.host_nodes
        for reason in [program.host_reasons.get(node.name)]
    ]
    aside = "These are in none of the figures above." if items else "Nothing runs on the host."
    return _section("On the host", aside, tag("ul", items))
