"""The text of a Darknet cfg: sections of keys and values, each with its line."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field

from convloom import limits
from convloom.errors import FileError, ModelError
from convloom.graph.bounds import check_nodes

_STATEMENT = re.compile(r"^[^\S\n]*([^\s#;][^#;\n]*)", re.MULTILINE)
"""A line that is not blank, without its comment."""
_HEADING = re.compile(r"^[^\S\n]*\[", re.MULTILINE)
_LONGEST_QUOTE = 160


@dataclass
class Section:
    """One `[kind]` and its keys. It remembers which keys were read, so that none is ignored."""

    source: str
    line: int
    kind: str
    entries: dict[str, tuple[str, int]] = field(default_factory=dict)
    """The value and the line of each key."""
    read: set[str] = field(default_factory=set)
    overruled: dict[str, int] = field(default_factory=dict)
    """The line on which a key is given again with another value."""

    def place(self, key: str | None = None) -> str:
        """Where the section, or one of its keys, stands."""
        if key not in self.entries:
            return f"{self.source}, line {self.line}: [{self.kind}]"
        value, line = self.entries[key]
        quote = f"[{self.kind}] {key}={value}"
        cut = quote[:_LONGEST_QUOTE] + "..." * (len(quote) > _LONGEST_QUOTE)
        return f"{self.source}, line {line}: {cut}"

    def fault(self, key: str | None, message: str) -> ModelError:
        """An error about the section, or one of its keys."""
        return SectionError(f"{self.place(key)} {message}")

    def text(self, key: str, default: str | None = None) -> str:
        """A key's value. Without a default, the key must be there."""
        self.read.add(key)
        if key in self.entries:
            return self.entries[key][0]
        if default is None:
            raise self.fault(None, f"needs a line {key}=...")
        return default

    def numbers(self, key: str, default: str | None = None) -> list[float]:
        """A list of numbers with commas between."""
        try:
            values = [float(part) for part in self.text(key, default).rstrip(", \t").split(",")]
        except ValueError as error:
            raise self.fault(key, "must be a number, or numbers with commas between") from error
        if not all(map(math.isfinite, values)):
            raise self.fault(key, "must be finite")
        return values

    def integers(self, key: str, default: str | None = None) -> list[int]:
        """A list of whole numbers with commas between."""
        values = self.numbers(key, default)
        if not all(value.is_integer() for value in values):
            raise self.fault(key, "must be whole")
        return [int(value) for value in values]

    def number(self, key: str, default: float) -> float:
        """One number."""
        values = self.numbers(key, str(default))
        if len(values) != 1:
            raise self.fault(key, "must be one number, with a point if it is a decimal")
        return values[0]

    def integer(self, key: str, default: int | None = None, least: int = 1) -> int:
        """One whole number of at least `least`."""
        values = self.integers(key, None if default is None else str(default))
        if len(values) != 1 or not least <= values[0] <= limits.LAYER_SIZE:
            raise self.fault(key, f"must be one whole number, from {least} to {limits.LAYER_SIZE}")
        return values[0]

    def flag(self, key: str) -> bool:
        """A switch that is off unless given."""
        return self.integer(key, 0, least=0) != 0


class SectionError(ModelError):
    """A fault that names its place in the cfg already."""


def parse(text: str, source: str) -> list[Section]:
    """The sections. As in Darknet, a key's first value wins."""
    check_nodes(len(_HEADING.findall(text)) - 1)
    sections: list[Section] = []
    number, counted = 1, 0
    for found in _STATEMENT.finditer(text):
        number, counted = number + text.count("\n", counted, found.start()), found.start()
        line = found[1].rstrip()
        key, equals, value = (part.strip() for part in line.partition("="))
        if line.startswith("[") and line.endswith("]"):
            sections.append(Section(source, number, line[1:-1].strip()))
        elif key and equals and sections:
            if sections[-1].entries.setdefault(key, (value, number))[0] != value:
                sections[-1].overruled.setdefault(key, number)
        else:
            raise FileError(
                f"{source}, line {number}: a Darknet cfg has a [section], or key=value within "
                f"one, and not {line[:40]!r}"
            )
    if len(sections) < 2 or sections[0].kind not in ("net", "network"):
        raise FileError(f"{source} is no Darknet cfg: that has [net] first, and then its layers")
    return sections
