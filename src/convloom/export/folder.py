"""Puts a design or a program into a folder, which then holds files for one accelerator only."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path

from convloom.contract.hardware import Accelerator
from convloom.contract.isa import ISA_VERSION
from convloom.errors import Error, FileError
from convloom.export.contents import Files
from convloom.export.legacy_exports import (
    DESIGN,
    RECORD,
    describe_accelerator,
    find_legacy_exports,
    header_of,
)
from convloom.export.program import c_name, program_files
from convloom.export.project import network_of
from convloom.files import read_bytes
from convloom.ownership.folders import OutputFolder, checksum_of, locked
from convloom.runtime.loom.file import read_program


def write_design(path: Path, files: Files, accelerator: Accelerator) -> list[str]:
    """Write a board's design. Returns the files of earlier exports that were removed."""
    with locked(path):
        folder, target = OutputFolder(path, RECORD, find_legacy_exports), _target(accelerator)
        return folder.write(
            DESIGN, files, {"accelerator": target}, _for_other_accelerators(folder, target)
        )


def check_design(path: Path, files: Iterable[str], accelerator: Accelerator) -> None:
    """Raise now what `write_design` would, before the files have taken an hour to make."""
    with locked(path):
        folder = OutputFolder(path, RECORD, find_legacy_exports)
        outdated = _for_other_accelerators(folder, _target(accelerator))
        folder.check(DESIGN, dict.fromkeys(files), outdated)


def write_network(
    path: Path, files: Files, accelerator: Accelerator | None, name: str, source: Path
) -> list[str]:
    """Write the network from the file `source`, whose C name is `name`, like `write_design`."""
    with locked(path):
        folder = OutputFolder(path, RECORD, find_legacy_exports)
        replaced = _name_clashes(folder, name, files, source)
        # Relative, so that a project may be moved as a whole.
        facts = {"source": os.path.relpath(source.parent.resolve() / source.name, path.resolve())}
        if accelerator is not None:
            facts["accelerator"] = _target(accelerator)
            replaced += _for_other_accelerators(folder, facts["accelerator"])
        return folder.write(
            header_of(name) if accelerator else network_of(name), files, facts, replaced
        )


def is_own(file: str, name: str) -> bool:
    """Whether an exported file belongs to the network `name`, and is not the runtime's."""
    return re.fullmatch(rf"{name}(_program\.h|\.network|(_\d+)?\.(bin|coe))", file) is not None


def _target(accelerator: Accelerator) -> str:
    return describe_accelerator(ISA_VERSION, astuple(accelerator))


def _for_other_accelerators(folder: OutputFolder, target: str) -> list[str]:
    """The earlier exports that are for another accelerator."""
    return [k for k, e in folder.outputs.items() if e.facts.get("accelerator", target) != target]


def _name_clashes(folder: OutputFolder, name: str, files: Files, source: Path) -> list[str]:
    """The exported programs whose file names clash with this one's. Raises unless it updates them.

    C macros are in upper case, and Windows and macOS ignore case, so case separates nothing.
    """
    own, header = {file.casefold() for file in files if is_own(file, name)}, header_of(name)
    own.add(header.casefold())
    found = []
    for key, other in folder.outputs.items():
        if not (shared := [file for file in other.files if file.casefold() in own]):
            continue
        recorded = other.facts.get("source")
        if recorded:
            earlier: Path | None = Path(os.path.normpath(folder.path.resolve() / recorded))
        else:
            earlier = _exported_neighbour(source, folder.path / header)
        updated = key in (header, network_of(name)) and (
            earlier is None or _is_update(earlier, source)
        )
        if not updated and os.path.lexists(folder.path / key):
            raise FileError(
                f"{source} would share a C name with {earlier or 'another program'}, whose "
                f"{key if key in shared else shared[0]} is in {folder.path}: rename {source.name} "
                f"to keep both, or delete {folder.path / key} to replace that program"
            )
        found.append(key)
    return found


def _exported_neighbour(source: Path, header: Path) -> Path | None:
    """Another program beside `source`, if it is the one that was exported as `header`."""
    name = c_name(source.stem)
    for other in sorted(source.parent.glob("*.loom")):
        if other.stem != source.stem and c_name(other.stem) == name:
            with suppress(Error):
                exported = program_files(read_program(other), name)[header.name]
                if exported == read_bytes(header).decode("latin-1"):
                    return other
    return None


def _is_update(earlier: Path, source: Path) -> bool:
    """Whether `source` is the file that was exported earlier: compiled again, moved or copied."""
    return earlier.stem == source.stem and checksum_of(earlier) in (None, checksum_of(source))
