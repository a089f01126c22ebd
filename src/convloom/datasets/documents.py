"""Parses XML, JSON and YAML as people save them, within the limits."""

from __future__ import annotations

import codecs
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from convloom.errors import FileError
from convloom.extras import require
from convloom.files import read_bytes, read_text
from convloom.limits import FILE_BYTES, NESTING, TEXT_BYTES, XML_ELEMENTS
from convloom.nesting import nests_too_deep

_DECLARATION = re.compile(r"<\?xml\s[^<>]*\?>")
_DECLARED = re.compile(rb"""\s*<\?xml\s[^<>]*?encoding\s*=\s*["']([\w.-]{1,40})""")
_UNMARKED = {b"<\0": "utf-16-le", b"\0<": "utf-16-be"}
_SUPERSETS = {"gb2312": "gb18030", "gbk": "gb18030"}
_THREE_BYTES = re.compile("[\u0800-\uffff]")
_JSON_STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"?'
_JSON_COMMENT = re.compile(rf"({_JSON_STRING})|(?://|#)[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)


def read_xml(file: Path) -> Element:
    """The root. Tags are in lower case and without their namespace, and have no attributes."""
    builder, depth, count = TreeBuilder(), 0, 0
    parser = expat.ParserCreate()

    def refuse(fault: str) -> NoReturn:
        raise FileError(f"{file}, line {parser.CurrentLineNumber}: {fault}. Mend or remove it")

    def start(tag: str, _: object) -> None:
        nonlocal depth, count
        depth, count = depth + 1, count + 1
        if depth > NESTING:
            raise _too_deep(file)
        if count > XML_ELEMENTS:
            refuse(f"it has more elements than the limit of {XML_ELEMENTS:,}")
        builder.start(tag.rpartition(":")[2].lower(), {})

    def end(tag: str) -> None:
        nonlocal depth
        depth -= 1
        builder.end(tag.rpartition(":")[2].lower())

    def declare(*_: object) -> None:
        refuse("it declares entities or attributes, which can expand without limit")

    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler, parser.buffer_text = builder.data, True
    parser.EntityDeclHandler = parser.AttlistDeclHandler = declare
    try:
        # Editors put a blank line or a comment first, where a declaration must be.
        parser.Parse(_DECLARATION.sub("", _xml_text(file), count=1), True)
    except expat.ExpatError as error:
        raise FileError(f"{file} is not well-formed XML ({error}): mend or remove it") from error
    return builder.close()


def _xml_text(file: Path) -> str:
    content = read_bytes(file, TEXT_BYTES)
    encoding = _UNMARKED.get(content[:2])
    if declared := _DECLARED.match(content):
        encoding = declared[1].decode().lower()
        with suppress(UnicodeDecodeError):  # Editors save as UTF-8, and keep the declaration.
            if _THREE_BYTES.search(text := content.decode()):
                return text
    with suppress(LookupError, ValueError):
        if encoding and not (declared and codecs.lookup(encoding).name.startswith("utf")):
            return content.decode(_SUPERSETS.get(encoding, encoding))
    return read_text(file)


def read_json(file: Path, *, without: str) -> Any:
    """The document, which may have comments. Each object loses the key `without`, to save room."""

    def thinned(entry: dict[str, Any]) -> dict[str, Any]:
        entry.pop(without, None)
        return entry

    text = read_text(file, FILE_BYTES)
    try:
        try:  # Looking for comments is slow, and few files have any.
            if not nests_too_deep(text):
                return json.loads(text, object_hook=thinned)
        except json.JSONDecodeError as error:
            if not text.startswith(("//", "/*", "#"), error.pos):
                raise
        text = _JSON_COMMENT.sub(lambda at: at[1] or "\n" * at[0].count("\n"), text)
        if nests_too_deep(text):
            raise _too_deep(file)
        return json.loads(text, object_hook=thinned)
    except ValueError as error:
        cure = "write each \\ of a path as / or \\\\" if "escape" in str(error) else "mend it"
        raise FileError(f"{file} is not valid JSON ({error}): {cure}") from error


def read_yaml(file: Path) -> Any:
    """The document with every value as text, so that `no` and `007` stay names."""
    yaml, text = require("yaml"), read_text(file)
    spaced = text.expandtabs(4)
    try:
        depth = 0
        for event in yaml.parse(spaced, yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > NESTING:
                raise _too_deep(file)
        return yaml.load(spaced, yaml.BaseLoader)
    except yaml.YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        place = f"{file}, line {mark.line + 1}," if mark else file
        cure = "indent with spaces, not tabs" if "\t" in text else "mend it"
        cure = "put a path in single quotes" if "escape" in str(problem) else cure
        raise FileError(f"{place} is not valid YAML ({problem}): {cure}") from error


def _too_deep(file: Path) -> FileError:
    return FileError(f"{file} is nested deeper than the limit of {NESTING}: mend or remove it")
