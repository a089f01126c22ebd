"""The crossings between the two clocks, and the delay line's need never to stall.

A proof of a crossing steps in ticks, and the slow domain is enabled in every second one. It starts
in either tick, and the core may be reset in any cycle.
"""

from types import SimpleNamespace

from amaranth import (
    Cat,
    DomainRenamer,
    EnableInserter,
    Module,
    Mux,
    ResetInserter,
    Signal,
    signed,
)
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from convloom.contract.isa import MOST_HISTORY, Mode
from convloom.gateware import clocks
from convloom.gateware.compute import weights
from convloom.gateware.compute.sequencer import PixelLoop
from convloom.gateware.output import multiplier
from convloom.gateware.pipeline import data_register, delay


class _TwoClocks(wiring.Component):
    """Some logic, which `build` makes from values that change only with the slow clock."""

    def __init__(self, bits, build):
        self._build = build
        super().__init__({"idle": In(1), "values": In(bits), "second": Out(1)})

    def elaborate(self, platform):
        m, inner = Module(), Module()
        second = Signal(reset_less=True)
        m.d.sync += second.eq(~second)
        m.d.comb += self.second.eq(second)
        self.held_in_reset = delay(inner, self.idle)
        self.found = self._build(inner, delay(inner, self.values))
        slow = EnableInserter({"sync": second})(ResetInserter(self.held_in_reset)(inner))
        m.submodules.inner = DomainRenamer({clocks.FAST: "sync"})(slow)
        return m


def _running(proof, block, ticks):
    """Whether the core has been out of reset for so many ticks."""
    line = Signal(ticks)
    proof.m.d.sync += line.eq(Mux(block.held_in_reset, 0, Cat(1, line)))
    return line.all() & ~block.held_in_reset


def phase(proof, _):
    """The fast domain knows which tick of the cycle it is in."""
    block = proof.wrap(_TwoClocks(1, lambda m, _: clocks.second_tick(m)), induction_cycles=6)
    running = _running(proof, block, 4)
    proof.rule(block.found == block.second, when=running)
    proof.cover(running & block.found)


def shared_multiplier(proof, _):
    """Two lanes that take turns on a multiplier get what each would get from its own."""

    def build(m, values):
        lanes = [
            multiplier.Operands(own[:3].as_signed() << 14, own[3:6], own[6:].as_signed())
            for own in (values[:9], values[9:])
        ]
        alone = [multiplier.multiply_add(m, [lane])[0] for lane in lanes]
        return multiplier.multiply_add(m, lanes), alone

    block = proof.wrap(_TwoClocks(18, build), induction_cycles=14)
    running, (shared, alone) = _running(proof, block, 12), block.found
    for one, other in zip(shared, alone, strict=True):
        proof.rule(one == other, when=running)
    proof.cover(running & (shared[0] == 5) & (shared[1] == -7))


def circling_weights(proof, _):
    """From a swap on, the first weight shows in each first tick and its twin in each second."""

    def build(m, values):
        swap, second = values[16], clocks.second_tick(m)
        waiting = [[values[at : at + 8].as_signed()] for at in (0, 8)]
        swaps = [swap & ~second, delay(m, swap & ~second, domain=clocks.FAST)]
        taken = [data_register(signed(8)) for _ in waiting]
        with m.If(swap):
            m.d.sync += [kept.eq(new) for kept, (new,) in zip(taken, waiting, strict=True)]
        return weights.weights_in_use(m, waiting, swaps)[0], taken, swap

    block = proof.wrap(_TwoClocks(17, build), induction_cycles=8)
    in_use, taken, swap = block.found
    running, loaded = _running(proof, block, 5), Signal()
    proof.m.d.sync += loaded.eq(running & (loaded | swap & block.second))
    proof.rule(in_use == Mux(block.second, taken[1], taken[0]), when=loaded & running)
    proof.cover(loaded & ~swap & (taken[0] != taken[1]))


def unbroken_rows(proof, accelerator, **smaller):
    """No sum is finished without a credit, and a row that uses the delay line never stalls.

    A search from reset needs a `smaller` ring, since it would never use up the real one's credits.
    """
    accelerator = SimpleNamespace(**vars(accelerator) | smaller) if smaller else accelerator
    block = proof.wrap(PixelLoop(accelerator))
    inner, offered, now = proof.inside(block), block.passes.payload, block.now
    spare, depth = inner.spare, accelerator.accumulator_depth
    proof.assume((offered.columns != 0) & (offered.history <= MOST_HISTORY))
    proof.assume(offered.mode == Mode.DIAGONAL, when=offered.history != 0)
    proof.assume(spare < depth - 1, when=block.released)
    in_a_row = block.active & (now.history != 0) & ~inner.starts_row
    proof.rule(spare >= 0, when=block.sums_valid & now.finish)
    proof.rule(block.issue, when=in_a_row)
    proof.cover(in_a_row & now.finish & block.sums_valid & (now.columns == 3))
    proof.lemma((spare >= -1) & (spare < depth))
    proof.lemma(spare + 1 >= inner.columns, when=in_a_row & now.finish)
    for holds in (
        (inner.columns != 0) & (now.columns != 0),
        inner.last_column == (inner.columns == 1),
        inner.one_column == (now.columns == 1),
        ~inner.row_fits | (spare + 1 >= now.columns),
        ~inner.filling.any() | (inner.columns == now.columns) & (now.history != 0),
        ~inner.starts_row | inner.filling[0],
        inner.filling != 2,
        ~inner.paired | (now.history == 0),
    ):
        proof.lemma(holds, when=block.active)
