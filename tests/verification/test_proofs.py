"""Unbounded proofs by induction, with traces and mutants against empty ones."""

import inspect
import textwrap
from functools import partial

import pytest
from support.formal import bus, clocks, interconnect, queues, tokens, writes
from support.formal.proof import Proof

from convloom.boards import load_board
from convloom.contract.isa import INSTRUCTIONS, Unit
from convloom.contract.rams import plan_buffers
from convloom.gateware.buffer import read_latency
from convloom.gateware.bus.bursts import AddressTranslator
from convloom.gateware.bus.reader import Reader, _Port
from convloom.gateware.bus.write_port import WritePort
from convloom.gateware.compute import weights
from convloom.gateware.compute.sequencer import PixelLoop
from convloom.gateware.control import Control
from convloom.gateware.output import multiplier
from convloom.gateware.store import StoreUnit

PYNQ = load_board("pynq-z2").accelerator
PROOFS = (
    *(bus.control_port, bus.read_port, bus.bounds),
    *(writes.write_port, writes.write_bursts, writes.store_unit),
    *(queues.dispatcher, queues.coefficient_queue, queues.weight_queues),
    *(interconnect.shared_reads, interconnect.shared_writes),
    *(clocks.phase, clocks.shared_multiplier, clocks.circling_weights, clocks.unbroken_rows),
)
SLOW_PROOFS = (
    *(tokens.reader, tokens.load_unit, tokens.compute_unit),
    *(tokens.output_unit, tokens.store_unit, tokens.weight_unit, tokens.coefficient_unit),
)


def name(properties):
    return f"{properties.__module__.rpartition('.')[2]}.{properties.__name__}"


def check(properties, accelerator, folder, mode="prove", verdict="PASS", **options):
    proof = Proof(mode)
    properties(proof, accelerator, **options)
    found, log = proof.run(folder)
    assert found == verdict, log


@pytest.mark.parametrize(
    "properties",
    [*PROOFS, *(pytest.param(each, marks=pytest.mark.slow) for each in SLOW_PROOFS)],
    ids=name,
)
def test_the_rules_hold(properties, tmp_path):
    check(properties, PYNQ, tmp_path)


@pytest.mark.slow
def test_the_store_unit_keeps_its_rules_at_the_latency_of_uram(tmp_path):
    kria = load_board("kv260")
    latency = read_latency(plan_buffers(kria.accelerator, kria.part).activations)
    check(writes.store_unit, PYNQ, tmp_path, latency=latency)


@pytest.mark.slow
def test_rows_are_unbroken_with_the_small_ring_that_their_mutant_has(tmp_path):
    check(clocks.unbroken_rows, PYNQ, tmp_path, accumulator_depth=8)


@pytest.mark.slow
def test_reads_keep_their_bounds_too(tmp_path):
    check(bus.bounds, PYNQ, tmp_path, writes=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    "unit",
    [Unit.LOAD, Unit.OUTPUT, Unit.STORE, Unit.WEIGHTS, Unit.COEFFICIENTS],
    ids=lambda unit: unit.name,
)
def test_every_other_dispatcher_keeps_the_rules(unit, tmp_path):
    check(queues.dispatcher, PYNQ, tmp_path, kind=INSTRUCTIONS[unit])


@pytest.mark.slow
@pytest.mark.parametrize("unit", [Unit.WEIGHTS, Unit.COEFFICIENTS], ids=lambda unit: unit.name)
def test_the_reader_keeps_its_rule_for_the_other_units(unit, tmp_path):
    check(tokens.reader, PYNQ, tmp_path, unit=unit)


@pytest.mark.slow
@pytest.mark.parametrize("properties", PROOFS + SLOW_PROOFS, ids=name)
def test_the_assumptions_leave_room_for_real_work(properties, tmp_path):
    check(properties, PYNQ, tmp_path, "cover")


# The proof, the block or module and its function, and the text that is changed in it.
MUTATIONS = {
    "a write response is withdrawn": (
        *(bus.control_port, Control, "_serve_writes"),
        *("with m.If(bus.bready):", "with m.If(bus.bvalid):"),
    ),
    "a token is counted twice": (
        *(bus.control_port, Control, "_run"),
        *("finished[unit] + 1", "finished[unit] + 2"),
    ),
    "a stop withdraws a read address": (
        *(bus.read_port, _Port, "elaborate"),
        *("m.If(bus.arready)", "m.If(bus.arready | self.stopping)"),
    ),
    "a stop withdraws write data": (
        *(writes.write_port, WritePort, "elaborate"),
        *("(sending != 0)", "((sending != 0) & ~self.stopping)"),
    ),
    "a burst is asked for without room for it": (
        *(partial(interconnect.shared_reads, queue_words=8), _Port, "elaborate"),
        *("room.enough & ", ""),
    ),
    "a write response waits for its turn": (
        *(interconnect.shared_writes, WritePort, "elaborate"),
        *("bready.eq(1)", "bready.eq(self.responses.ready)"),
    ),
    "write data waits for its address to be taken": (
        *(interconnect.shared_writes, WritePort, "elaborate"),
        *("(sending != 0)", "(sending > bus.awvalid)"),
    ),
    "WLAST comes a beat early": (
        *(writes.write_bursts, WritePort, "elaborate"),
        *("payload.ends_burst & ends_word", "payload.ends_burst"),
    ),
    "a burst starts before its data": (
        *(writes.write_bursts, WritePort, "elaborate"),
        *("(whole != 0)", "requests.head.valid"),
    ),
    "a port is told a wrong length": (
        *(writes.store_unit, StoreUnit, "elaborate"),
        *("span.eq(placed.payload.burst.span)", "span.eq(span - 1)"),
    ),
    "every burst of a store gives a token": (
        *(tokens.store_unit, StoreUnit, "elaborate"),
        *("responded & outstanding.head.payload", "responded"),
    ),
    "every pass gives a token": (
        *(tokens.compute_unit, PixelLoop, "elaborate"),
        *("ends_pass & now.last", "ends_pass"),
    ),
    "every word of a last burst is last": (
        *(tokens.reader, Reader, "elaborate"),
        *("tag.last & ends", "tag.last"),
    ),
    "a row starts on the credit for one pixel": (
        *(partial(clocks.unbroken_rows, accumulator_depth=8), PixelLoop, "elaborate"),
        *("Mux(starts_row, row_fits, room)", "room"),
    ),
    "the phase is a tick off": (
        *(clocks.shared_multiplier, multiplier, "multiply_add"),
        *("second_tick(m)", "~second_tick(m)"),
    ),
    "a twin's weights are not swapped": (
        *(clocks.circling_weights, weights, "weights_in_use"),
        *("Mux(swaps[1], written[1], in_use)", "in_use"),
    ),
    "a word beyond the region is let through": (
        *(bus.bounds, AddressTranslator, "elaborate"),
        *("last_word >= size_words", "last_word > size_words"),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("mutation", MUTATIONS)
def test_a_mutant_breaks_a_rule(mutation, tmp_path, monkeypatch):
    properties, block, method, right, wrong = MUTATIONS[mutation]
    module = inspect.getmodule(block)
    source, names = inspect.getsource(getattr(block, method)), {}
    assert source.count(right) == 1
    # The module's own globals, so that a proof that shrinks a queue shrinks the mutant's too.
    mutant = compile(textwrap.dedent(source).replace(right, wrong), module.__file__, "exec")
    exec(mutant, vars(module), names)
    monkeypatch.setattr(block, method, names[method])
    check(properties, PYNQ, tmp_path, "bmc", "FAIL")
