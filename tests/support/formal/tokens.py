"""No unit finishes more instructions than it has taken, so no token counter passes its count."""

from convloom.contract.isa import Unit
from convloom.gateware.bus.reader import Reader
from convloom.gateware.fetch import CoefficientUnit
from convloom.gateware.load import LoadUnit
from convloom.gateware.pipeline import fire
from support.formal import units

_BITS = 7


def _unfinished(proof, unit, working, covered=None):
    """`working` says that the unit has begun on the instruction that it is offered."""
    held = proof.past(unit.instructions.valid & ~unit.instructions.ready)
    proof.assume(unit.instructions.valid, when=held)
    proof.lemma(held, when=working)
    running = proof.counter(_BITS, fire(unit.instructions), unit.finished)
    proof.rule(running != 0, when=unit.finished)
    proof.cover((unit.finished if covered is None else covered) & (running == 2))
    return running


def _unended(proof, client):
    """The transfers whose last burst the reader has taken, and whose last word is to come."""
    asked, ended = (fire(each) & each.payload.last for each in (client.bursts, client.words))
    return proof.counter(_BITS, asked, ended), client.words.valid & client.words.payload.last


def reader(proof, accelerator, unit=Unit.LOAD):
    """A unit gets a last word only for a last burst of its own."""
    readers = [Unit.COEFFICIENTS, Unit.WEIGHTS, Unit.LOAD]
    block = proof.wrap(Reader(accelerator, [*Unit, *readers]))
    inner, index = proof.inside(block), len(Unit) + readers.index(unit)
    translator = proof.inside(inner.translator)
    stages = (
        (inner.translator.relative.valid, inner.translator.relative.payload),
        (translator.holding, translator.held),
        (translator.placing, translator.placed),
    )
    tags = inner.tags

    def mark(tag):
        return tag.last & (tag.client == index)

    # A counter of the proof's own on each side of the queue keeps each sum short.
    client = block.clients[index]
    entering, leaving = (fire(end) & mark(end.payload) for end in (tags.tail, tags.head))
    owed, ending = _unended(proof, client)
    before = proof.counter(2, fire(client.bursts) & client.bursts.payload.last, entering)
    queued = proof.counter(6, entering, leaving)
    after = proof.counter(2, leaving, ending & client.words.ready)
    proof.corollary((owed != 0) & (owed <= 64), when=ending)
    proof.cover(ending & (owed == 2))
    proof.lemma(before == sum(full & at.burst.last & (at.client == index) for full, at in stages))
    proof.lemma(queued == proof.marks(tags, mark).total)
    proof.lemma(after == (inner.tagged & mark(inner.tag)) + ending, when=~block.bus_error)
    proof.lemma(owed == before + queued + after, when=~block.bus_error)
    proof.lemma(sum(inner.receiver) <= ~block.bus_error)


def _splitting(proof, owner):
    return ~proof.in_state(proof.inside(owner).splitter, "idle")


def _reading_unit(proof, unit, owner):
    owed, ending = _unended(proof, unit.dram)
    proof.assume((owed != 0) & (owed <= 64), when=ending)
    proof.lemma(
        _unfinished(proof, unit, _splitting(proof, owner)) == (owed + unit.finished)[:_BITS]
    )
    proof.lemma(owed <= 64, when=unit.finished)


def load_unit(proof, accelerator):
    unit = proof.wrap(LoadUnit(accelerator))
    _reading_unit(proof, unit, unit)


def weight_unit(proof, accelerator):
    unit = proof.wrap(units.weights(accelerator))
    _reading_unit(proof, unit, proof.inside(unit).prefetcher)


def coefficient_unit(proof, accelerator):
    unit = proof.wrap(CoefficientUnit(accelerator))
    _reading_unit(proof, unit, proof.inside(unit).prefetcher)


def compute_unit(proof, accelerator):
    unit = proof.wrap(units.compute(accelerator))
    inner = proof.inside(unit)
    streaming = inner.pixels.active & inner.pixels.now.last
    working = ~proof.in_state(inner.passes, "idle")
    proof.lemma(_unfinished(proof, unit, working) == streaming + sum(inner.lines[-1]))


def output_unit(proof, accelerator):
    unit = proof.wrap(units.output(accelerator))
    inner = proof.inside(unit)
    *_, valid, _, _, finishing, _ = inner.lines
    lasts = proof.line(unit, inner.last, len(valid))
    # Each stage is stamped with the number of last items that came before it.
    ends = inner.computing & inner.issued.last
    entered = stamp = proof.counter(_BITS, ends)
    for full, last in zip(valid, reversed(lasts), strict=True):
        stamp, after = proof.past(stamp), stamp
        proof.lemma(after == (stamp + (full & last))[:_BITS])
    inside = proof.marks(inner.items, lambda item: item.last & ~item.prepares).total
    inside += (inner.present & inner.item.last & ~inner.item.prepares) + ends
    inside += (entered - stamp)[:_BITS] + sum(finishing)
    simplest = unit.instructions.payload.shape().const({"rows": 1, "columns": 1})
    offers = proof.counter(2, fire(unit.instructions)) < 2
    proof.hint(unit.instructions.payload == simplest, unit.instructions.valid == offers)
    proof.hint(unit.coefficients.available, unit.results.written == 1)
    # The cover stops where the last item enters the lanes. A search through them takes too long.
    proof.lemma(_unfinished(proof, unit, proof.inside(inner.walker).walking, ends) == inside)


def store_unit(proof, accelerator):
    unit = proof.wrap(units.store(accelerator))
    inner = proof.inside(unit)
    translator = proof.inside(inner.translator)
    # Proved by `writes.store_unit`.
    proof.assume(inner.outstanding.head.valid, when=inner.responded)
    inside = proof.marks(inner.outstanding, lambda last: last).total + unit.finished
    inside += translator.holding & translator.held.burst.last
    inside += translator.placing & translator.placed.burst.last
    proof.lemma(_unfinished(proof, unit, _splitting(proof, unit)) == inside, when=~unit.bus_error)
    proof.lemma(~unit.finished, when=unit.bus_error)
