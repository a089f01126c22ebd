"""Writes the tables of instruction-set.md from the contract: `python docs/tables.py`."""

import re
from pathlib import Path

from convloom.contract import isa
from convloom.contract.arithmetic import COEFFICIENTS
from convloom.contract.registers import REGISTERS

PAGE = Path(__file__).with_name("instruction-set.md")


def _fields(kind, base):
    yield "bits", "field", "meaning"
    if base is None:
        yield f"0 to {isa.OPCODE_BITS - 1}", "`opcode`", "which instruction this is"
    for field in isa.fields_of(kind)[len(isa.fields_of(base)) if base else 0 :]:
        first, last = field.offset_bits, field.offset_bits + field.bits - 1
        bits = f"{first} to {last}" if last > first else first
        note = " (signed)" * field.signed + " (at least 1)" * field.least
        yield bits, f"`{field.name}`", field.meaning + note


def _tables():
    yield (
        "units",
        [
            ("unit", "instruction", "opcode", "bytes"),
            *(
                (unit.name.lower(), f"`{kind.__name__.lower()}`", kind.OPCODE, kind.SIZE_BYTES)
                for unit, kind in isa.INSTRUCTIONS.items()
            ),
        ],
    )
    yield "common", _fields(isa.Instruction, None)
    for kind in (isa.Load, isa.Fetch, isa.Compute, isa.Output):
        yield kind.__name__.lower(), _fields(kind, isa.Instruction)
    yield (
        "coefficients",
        [
            ("coefficient", "bytes", "least", "greatest"),
            *((f"`{c.name}`", c.size_bytes, *c.limits) for c in COEFFICIENTS),
        ],
    )
    yield (
        "registers",
        [
            ("offset", "register", "access", "meaning"),
            *(
                (
                    f"{r.offset_bytes:#05x}",
                    f"`{r.name}`",
                    "write" if r.writable else "read",
                    r.meaning,
                )
                for r in REGISTERS.values()
            ),
        ],
    )


def current_page():
    """The page, with the table under each `<!-- name -->` line made anew."""
    text = PAGE.read_text(encoding="utf-8")
    for name, rows in _tables():
        head, *body = (f"| {' | '.join(map(str, row))} |\n" for row in rows)
        table = head + "|---" * (head.count(" | ") + 1) + "|\n" + "".join(body)
        text = re.sub(rf"(<!-- {name} -->\n\n)(\|.*\n)*", rf"\g<1>{table}", text)
    return text


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
