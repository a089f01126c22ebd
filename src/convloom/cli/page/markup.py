"""Builds HTML and SVG so that text is escaped unless it was built here."""

from __future__ import annotations

from collections.abc import Iterable
from html import escape

from convloom.cli.text import printable


class Markup(str):
    """Text that is already HTML."""


def tag(name: str, /, *children: str | Iterable[str], **attributes: str | float) -> Markup:
    """An element. In an attribute's name, `_` stands for `-`, or for nothing at the end."""
    spelled = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(_value(value))}"'
        for key, value in attributes.items()
    )
    parts = (part for child in children for part in ([child] if isinstance(child, str) else child))
    inner = "".join(part if isinstance(part, Markup) else escape(printable(part)) for part in parts)
    return Markup(f"<{name}{spelled}>" + ("" if name in ("meta", "input") else f"{inner}</{name}>"))


def legend(entries: dict[str, str]) -> Markup:
    """A swatch of each class, with its meaning."""
    items = (tag("li", tag("i", class_=kind), text) for kind, text in entries.items())
    return tag("ul", items, class_="legend")


def short(number: float) -> str:
    """A figure for an axis: `0.5`, `20`, `1.5 k`, `8 M`."""
    for unit, scale in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if number >= scale:
            return f"{number / scale:.3g} {unit}"
    return f"{number:.3g}"


def _value(value: str | float) -> str:
    return printable(value) if isinstance(value, str) else f"{value:.6g}"
