"""The enums and structs of kernels/step.h, read from it so that they are declared once."""

from __future__ import annotations

import ctypes
import re
from typing import Any

from convloom.backends.cpu.targets import SOURCES

SPARE_BYTES = 64
"""What a kernel may read past the end of an array."""

_HEADER = re.sub(r"//.*", "", (SOURCES / "step.h").read_text(encoding="utf-8"))
_SCALARS: dict[str, Any] = {
    "int32_t": ctypes.c_int32,
    "int64_t": ctypes.c_int64,
    "float": ctypes.c_float,
}
TASK_VALUES, COUNTER_WORDS, EXACT_TERMS, LONGEST_CHAIN = (
    int(re.findall(rf"define {name} (\d+)", _HEADER)[0])
    for name in ("TASK_VALUES", "COUNTER_WORDS", "EXACT_TERMS", "LONGEST_CHAIN")
)

CODES = {
    name: code
    for body in re.findall(r"enum \w+ \{(.*?)\}", _HEADER, re.DOTALL)
    for code, name in enumerate(re.findall(r"\w+", body))
}
"""Each enumerator's value."""


def _structs() -> dict[str, Any]:
    known = dict(_SCALARS)
    for name, body in re.findall(r"struct (\w+) \{(.*?)\}", _HEADER, re.DOTALL):
        fields = [
            (field.strip(" *"), ctypes.c_void_p if "*" in field else known[kind])
            for kind, names in re.findall(r"(?:const )?(?:struct )?(\w+) (.*?);", body)
            for field in names.split(",")
        ]
        known[name] = type(name, (ctypes.Structure,), {"_fields_": fields, "__slots__": ()})
    return known


_STRUCTS = _structs()
Step, ActivationArgs, Job, Team, Traits, Planner = (
    _STRUCTS[name] for name in ("step", "activation", "job", "team", "traits", "planner")
)
Allocator = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
