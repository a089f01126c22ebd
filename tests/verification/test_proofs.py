"""Unbounded proofs by induction, with traces and mutants against empty ones."""

import inspect
import sys

import pytest
from support.formal import bus, queues
from support.formal.proof import Proof

from convloom.boards import load_board
from convloom.gateware.bus.bursts import Addresser
from convloom.gateware.bus.reader import _Port
from convloom.gateware.bus.write_port import WritePort
from convloom.gateware.control import Control

PYNQ = load_board("pynq-z2").accelerator
PROOFS = (
    *(bus.control_port, bus.read_port, bus.write_port, bus.store_unit, bus.bounds),
    *(queues.dispatcher, queues.coefficient_queue, queues.weight_queues),
)


def check(properties, accelerator, folder, mode="prove", verdict="PASS", **options):
    proof = Proof(mode)
    properties(proof, accelerator, **options)
    found, log = proof.run(folder)
    assert found == verdict, log


@pytest.mark.parametrize("properties", PROOFS)
def test_the_rules_hold(properties, tmp_path):
    check(properties, PYNQ, tmp_path)


@pytest.mark.slow
def test_reads_keep_their_bounds_too(tmp_path):
    check(bus.bounds, PYNQ, tmp_path, writes=False)


@pytest.mark.slow
@pytest.mark.parametrize("properties", [each for each in PROOFS if each is not bus.store_unit])
def test_the_assumptions_leave_room_for_real_work(properties, tmp_path):
    check(properties, PYNQ, tmp_path, "cover")


# The proof, the block and its method, and the text that is changed in it.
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
        *(bus.write_port, WritePort, "elaborate"),
        *("(sending != 0)", "((sending != 0) & ~self.stopping)"),
    ),
    "a word beyond the region is let through": (
        *(bus.bounds, Addresser, "elaborate"),
        *("last_word >= size_words", "last_word > size_words"),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("mutation", MUTATIONS)
def test_a_mutant_breaks_a_rule(mutation, tmp_path, monkeypatch):
    properties, block, method, right, wrong = MUTATIONS[mutation]
    module = sys.modules[block.__module__]
    source, names = inspect.getsource(getattr(block, method)), dict(vars(module))
    assert source.count(right) == 1
    exec(compile("if True:\n" + source.replace(right, wrong), module.__file__, "exec"), names)
    monkeypatch.setattr(block, method, names[method])
    check(properties, PYNQ, tmp_path, "bmc", "FAIL")
