"""Queues that cannot push back never overflow, and no unit is given more than its count."""

from amaranth import Cat, Mux, Signal
from amaranth.asserts import AnyConst

from convloom.contract.isa import TOKEN_BITS, TOKEN_UNITS, Compute
from convloom.gateware.dispatch import Dispatcher
from convloom.gateware.fetch import CoefficientUnit
from convloom.gateware.pipeline import fire
from support.formal import units


def _asked_words(bursts):
    return Mux(fire(bursts), bursts.payload.span + 1, 0)


def claims_add_up(proof, burst_credits, taken_words, may_claim):
    """Each word of a queue is free, or among the `taken_words`."""
    inner = proof.inside(burst_credits)
    proof.lemma(inner.room + taken_words == inner.room.init + inner.claimed)
    proof.lemma(inner.room >= inner.claimed)
    proof.lemma(inner.claimed == 0, when=may_claim)


def _prefetched(proof, prefetcher, held_words):
    """Only words that were asked for arrive. Gives how many are still to come."""
    dram, inner = proof.block.dram, proof.inside(prefetcher)
    bits = len(proof.inside(inner.room).room)
    owed = proof.counter(bits, _asked_words(dram.bursts), dram.words.valid)
    proof.assume(owed != 0, when=dram.words.valid)
    claims_add_up(proof, inner.room, owed + held_words, may_claim=inner.splitter.bursts.valid)
    return owed


def never_overflows(proof, queue):
    proof.rule(queue.tail.ready, when=queue.tail.valid)
    return proof.queue(queue).level


def _ring(proof, ring):
    """A word keeps its place until the RAM has been read. Gives how many do."""
    inner = proof.inside(ring)
    held = inner.level + sum(inner.lines[0])
    proof.rule(held < 1 << len(inner.ram.write_address), when=ring.tail.valid)
    proof.lemma(ring.head.available == (inner.level != 0))
    return held


def dispatcher(proof, accelerator, kind=Compute):
    block = proof.wrap(Dispatcher(accelerator, kind))
    inner, offered = proof.inside(block), block.instructions
    level = never_overflows(proof, inner.queue)
    owed = _prefetched(proof, inner.prefetcher, level)
    proof.assume(block.count == AnyConst(TOKEN_BITS))
    handed = proof.counter(TOKEN_BITS + 1, fire(offered))
    proof.rule(handed < block.count, when=offered.valid)
    proof.rule(offered.valid, when=proof.past(offered.valid & ~offered.ready))
    proof.rule(offered.payload.opcode == kind.OPCODE, when=offered.valid)
    for tokens, unit in zip(block.tokens, TOKEN_UNITS, strict=True):
        proof.assume(tokens >= proof.past(tokens))
        proof.rule(tokens >= offered.payload[f"after_{unit.name.lower()}"], when=offered.valid)
    proof.cover(fire(offered) & (offered.payload.after_store == 3))

    splitter = proof.inside(inner.prefetcher).splitter
    cut, filling = proof.inside(splitter), proof.in_state(block, "fill")
    all_words = block.count * inner.words
    proof.lemma(offered.valid == proof.in_state(block, "offer"))
    proof.lemma(inner.part == 0, when=~filling)
    proof.lemma(~inner.asked & (block.count != 0), when=~proof.in_state(splitter, "idle"))
    # Two registers of the proof's own keep each sum to two terms, which solvers find far easier.
    popped, unread = fire(inner.queue.head), Signal.like(cut.span_left)
    coming = proof.counter(len(owed), _asked_words(block.dram.bursts), popped)
    begun = inner.asked | proof.in_state(splitter, "measure", "offer")
    proof.m.d.sync += unread.eq(Mux(begun, unread - popped, all_words))
    proof.lemma(coming == owed + level)
    proof.lemma((coming == 0) & (handed == 0) & (inner.part == 0) & filling, when=~begun)
    proof.lemma(unread + Cat(inner.part, handed + ~filling) == all_words, when=begun)
    proof.lemma(unread == coming, when=inner.asked)
    proof.lemma(unread == cut.span_left + (coming + 1), when=begun & ~inner.asked)
    fits = (cut.span <= cut.span_left) & (cut.ends_run == (cut.span == cut.span_left))
    proof.lemma(fits, when=splitter.bursts.valid)


def coefficient_queue(proof, accelerator):
    unit = proof.wrap(CoefficientUnit(accelerator))
    inner = proof.inside(unit)
    level = never_overflows(proof, inner.queue)
    _prefetched(proof, inner.prefetcher, level + inner.prefetcher.freed)
    proof.cover(unit.words.take & (level == 3))


def weight_queues(proof, accelerator):
    unit = proof.wrap(units.weights(accelerator))
    inner = proof.inside(unit)
    proof.assume(unit.weights.available, when=unit.weights.take)
    held = _ring(proof, inner.ring)
    proof.cover(unit.weights.take & (held == 3))
    if not accelerator.weight_decoder:
        _prefetched(proof, inner.m._named_submodules["prefetcher"][0], held)
        return
    _prefetched(proof, inner.prefetcher, _ring(proof, inner.staging))
    staged = sum(inner.lines[1]) + never_overflows(proof, inner.queue) + inner.popped
    decoded = sum(proof.inside(inner.decoder).lines[0]) + held
    for spare, claimed in zip(inner.spares, (staged, decoded), strict=True):
        proof.lemma((spare >= -1) & (spare + claimed == spare.init))
