"""The array's columns: pairs that share DSPs, and single ones in DSPs or LUTs.

Each four rows form a chain, in which a row runs a cycle behind the one whose sum it adds to. A tree
joins the chains. With twin passes, all of this runs on the fast clock.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from amaranth import Array, Cat, Const, Module, Value, signed

from convloom.gateware.pipeline import delay, multiply

CHAIN = 4
"""Four products of at most 127 * 128 fit 17 bits with their sign."""
_PACKING_BITS = 17


class Sum(NamedTuple):
    """A sum that is still short of one bit, which the next adder takes as its carry."""

    value: Value
    carry: Value = Const(0)


def _tree(m: Module, domain: str, terms: Sequence[Sum]) -> Sum:
    """The sum of a power of two of terms, a cycle for each level."""
    while len(terms) > 1:
        terms = [
            Sum(
                delay(
                    m, a.value + b.value + a.carry, shape=signed(len(a.value) + 1), domain=domain
                ),
                b.carry if isinstance(b.carry, Const) else delay(m, b.carry, domain=domain),
            )
            for a, b in zip(terms[::2], terms[1::2], strict=True)
        ]
    return terms[0]


def dsp_pair(
    m: Module, domain: str, x: Sequence[Value], first: Sequence[Value], second: Sequence[Value]
) -> tuple[Sum, Sum]:
    """Two columns that share a DSP in each row, with their weights packed 17 bits apart.

    A row's weights come with its activation.
    """
    lows, highs = [], []
    for top in range(0, len(x), CHAIN):
        # Yosys joins DSPs by their cascade only if the first of them adds nothing to its product.
        chain: Value = Const(0)
        for row in range(top, top + CHAIN):
            packed = (second[row] << _PACKING_BITS) + first[row]
            packed = delay(m, packed, shape=signed(25), domain=domain)
            product = multiply(m, packed, delay(m, x[row], domain=domain), domain)
            total = chain + product if row > top else product
            chain = delay(m, total, shape=signed(2 * _PACKING_BITS), domain=domain)
        lows.append(Sum(chain[:_PACKING_BITS].as_signed()))
        # A negative low sum has borrowed one from the high sum.
        highs.append(Sum(chain[_PACKING_BITS:].as_signed(), chain[_PACKING_BITS - 1]))
    return _tree(m, domain, lows), _tree(m, domain, highs)


def dsp_column(m: Module, domain: str, x: Sequence[Value], weights: Sequence[Value]) -> Sum:
    """A column with a multiplier of its own in each row, which takes as long as `dsp_pair`."""
    chains: list[Sum] = []
    for row, operands in enumerate(zip(x, weights, strict=True)):
        product = multiply(m, *operands, domain)
        total = chains.pop().value + product if row % CHAIN else product
        chains.append(Sum(delay(m, total, shape=signed(_PACKING_BITS), domain=domain)))
    return Sum(delay(m, _tree(m, domain, chains).value, domain=domain))


def multiples(m: Module, domain: str, x: Value, row: int) -> dict[int, Value]:
    """The multiples of `x` that LUT columns select from, a cycle later.

    They are negated for the rows that a chain subtracts, which is all but its first.
    """
    first = row % CHAIN == 0
    once, negated = (delay(m, each, domain=domain) for each in ((x, -x) if first else (-x, x)))
    thrice = delay(m, x + (x << 1) if first else x - (x << 2), shape=signed(10), domain=domain)
    # All odd multiples end in the same bit. A chain's lowest LUT has fewer inputs to spare.
    thrice, negated = (Cat(once[0], each[1:]).as_signed() for each in (thrice, negated))
    return {0: Const(0, signed(1)), 1: once, 2: once << 1, 3: thrice, -2: negated << 1, -1: negated}


def lut_column(
    m: Module, domain: str, rows: Sequence[dict[int, Value]], weights: Sequence[Value]
) -> Sum:
    """A column in radix 4: each two-bit digit of a weight picks a multiple of its activation.

    The choice and the adder share one LUT a bit. That needs the running sum to be the operand that
    feeds the carry chain, and only a subtraction tells synthesis which of the two that is.
    """
    digits = []
    for digit in range(4):
        factors = (0, 1, 2, 3) if digit < 3 else (0, 1, -2, -1)
        chains: list[Sum] = []
        for row, (choices, weight) in enumerate(zip(rows, weights, strict=True)):
            picked = Value.cast(Array(choices[f] for f in factors)[weight.word_select(digit, 2)])
            total = chains.pop().value - picked[:10].as_signed() if row % CHAIN else picked
            shape = signed(10 + (row % CHAIN).bit_length())
            chains.append(Sum(delay(m, total, shape=shape, domain=domain)))
        digits.append(_tree(m, domain, chains).value)
    # Unless they are kept, the bits that no adder changes become a shift register, which is slow.
    low = delay(m, digits[0] + (digits[1] << 2), domain=domain, keep=True)
    high = delay(m, digits[2] + (digits[3] << 2), domain=domain)
    shape = signed(len(digits[0]) + 5)
    return Sum(delay(m, low + (high << 4), shape=shape, domain=domain))
