import numpy as np
import pytest

from convloom.contract.isa import (
    INSTRUCTIONS,
    Compute,
    Fetch,
    Load,
    Output,
    decode,
    disassemble,
    encode,
    fields_of,
)
from convloom.errors import CompileError, DeviceError

KINDS = list(dict.fromkeys(INSTRUCTIONS.values()))


def as_number(instruction):
    return int.from_bytes(encode(instruction), "little")


def test_literal_encodings():
    fetch = Fetch(after_load=2, region=1, dram=0xABC, words=5)
    assert as_number(fetch) == 3 | 2 << 4 | 1 << 84 | 0xABC << 86 | 5 << 114
    load = Load(after_store=1, region=2, dram=3, chip=4, words=6, runs=7, table=1)
    assert (
        as_number(load)
        == 1 | 1 << 64 | 2 << 84 | 3 << 86 | 4 << 142 | 6 << 182 | 7 << 202 | 1 << 218
    )
    assert as_number(Compute(y=-1)) ^ as_number(Compute()) == 0xFFFFFF << 159
    assert as_number(Output(mark=1)) ^ as_number(Output()) == 1 << 98
    assert as_number(Compute(history=2, twin=1)) ^ as_number(Compute()) == 0b110 << 393


@pytest.mark.parametrize("kind", KINDS)
def test_decoding_undoes_encoding(kind):
    random = np.random.default_rng(0)
    for _ in range(50):
        values = {
            f.name: random.choice([*f.limits, random.integers(*f.limits)]) for f in fields_of(kind)
        }
        assert decode(kind, encode(kind(**values))) == kind(**values)


@pytest.mark.parametrize("kind", KINDS)
def test_a_value_beyond_its_field_is_refused(kind):
    for field in fields_of(kind):
        for value in (field.limits[0] - 1, field.limits[1] + 1):
            with pytest.raises(CompileError, match=rf"\.{field.name} would be {value}, outside"):
                encode(kind(**{field.name: value}))


def test_a_wrong_opcode_and_a_count_of_zero_are_illegal():
    with pytest.raises(DeviceError, match="opcode 3 is no load"):
        decode(Load, encode(Fetch()))
    with pytest.raises(DeviceError, match=r"fetch\.words is zero"):
        decode(Fetch, bytes([Fetch.OPCODE]) + bytes(31))


def test_the_listing_leaves_out_defaults():
    assert disassemble(Compute(after_load=3, x=-16, rows=7)) == "compute after_load=3 x=-16 rows=7"
