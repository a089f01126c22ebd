"""Writes the manual's tables that come from the code: `python docs/tables.py`.

Each table goes under its `<!-- name -->` line.
"""

import re
from importlib import import_module
from pathlib import Path

from convloom import backends
from convloom.contract import isa
from convloom.contract.arithmetic import COEFFICIENTS
from convloom.partition import ACCELERATED
from convloom.partition.products import MapProduct, MapTranspose

FORMATS = {
    "onnx": "ONNX, PyTorch",
    "darknet": "Darknet",
    "caffe": "Caffe",
    "tensorflow": "TensorFlow",
    "tflite": "TFLite",
    "torch7": "Torch7",
}


def _fields(kind):
    """An instruction's own fields, or for the base class those that all instructions share."""
    yield "bits", "field", "meaning"
    fields = isa.fields_of(kind)
    if kind is isa.Instruction:
        yield f"0–{isa.OPCODE_BITS - 1}", "`opcode`", "which instruction this is"  # noqa: RUF001
    else:
        fields = fields[len(isa.fields_of(isa.Instruction)) :]
    for field in fields:
        first, last = field.offset_bits, field.offset_bits + field.bits - 1
        bits = f"{first}–{last}" if last > first else first  # noqa: RUF001
        note = " (signed)" * field.signed + " (≥1)" * field.least
        yield bits, f"`{field.name}`", field.meaning + note


def _instruction_tables():
    units = (
        (unit.name.lower(), f"`{kind.__name__.lower()}`", kind.OPCODE, kind.SIZE_BYTES)
        for unit, kind in isa.INSTRUCTIONS.items()
    )
    coefficients = ((f"`{each.name}`", each.size_bytes, *each.limits) for each in COEFFICIENTS)
    kinds = isa.Load, isa.Fetch, isa.Compute, isa.Output
    return {
        "units": [("unit", "instruction", "opcode", "bytes"), *units],
        "common": _fields(isa.Instruction),
        **{kind.__name__.lower(): _fields(kind) for kind in kinds},
        "coefficients": [("coefficient", "bytes", "least", "greatest"), *coefficients],
    }


def _listed(names):
    """In alphabetical order, and without a domain or package before them."""
    return ", ".join(
        sorted({name.rpartition(".")[2] for name in names}, key=lambda n: (n.lower(), n))
    )


def _operator_tables():
    formats = (
        (title, _listed(import_module(f"convloom.importers.{package}").LAYERS))
        for package, title in FORMATS.items()
    )
    operators = {"the accelerator": ACCELERATED - {MapProduct, MapTranspose}} | {
        f"`{folder}`": import_module(f"{backends.__name__}.{folder}").OPERATORS
        for folder in backends.FOLDERS.values()
    }
    places = {}
    for place, kinds in operators.items():
        places.setdefault(_listed(kind.__name__ for kind in kinds), []).append(place)
    return {
        "formats": [("format", "layers"), *formats],
        "places": [
            ("runs on", "operators"),
            *((", ".join(alike), names) for names, alike in places.items()),
        ],
    }


def current_pages():
    """The text that each page should have, by its path."""
    pages = {}
    for name, tables in (("instruction-set", _instruction_tables), ("operators", _operator_tables)):
        path = Path(__file__).with_name(f"{name}.md")
        text = path.read_text(encoding="utf-8")
        for marker, rows in tables().items():
            head, *body = (f"| {' | '.join(map(str, row))} |\n" for row in rows)
            table = head + "|---" * (head.count(" | ") + 1) + "|\n" + "".join(body)
            text, found = re.subn(rf"(<!-- {marker} -->\n\n)(\|.*\n)*", rf"\g<1>{table}", text)
            assert found == 1, f"{path} needs one line <!-- {marker} -->"
        pages[path] = text
    return pages


if __name__ == "__main__":
    for page, content in current_pages().items():
        page.write_text(content, encoding="utf-8")
