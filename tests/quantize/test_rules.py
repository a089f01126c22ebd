"""The quantizer has a rule for all that the partitioner places, and guesses nothing else."""

import pytest
from support.quantizing import Net, checked, relative_error, segments

from convloom.contract.capabilities import Capability
from convloom.errors import CompileError
from convloom.graph.ops.elementwise import Div
from convloom.graph.ops.layout import Spread, Transpose
from convloom.graph.ops.pool import LocalResponseNorm
from convloom.partition.needs import NEEDS, Need
from convloom.quantize import quantize
from convloom.quantize.rules import RULES


def test_every_float_operator_of_the_partitioner_has_a_rule():
    assert {kind.__name__ for kind in NEEDS.keys() - RULES.keys()} == {
        *("IntConv", "IntAveragePool", "IntInterpolate", "IntMatMul", "IntTranspose", "ChannelMax")
    }


@pytest.mark.parametrize(
    ("op", "inputs"), [(LocalResponseNorm(3, 0.1, 0.75, 1.0), 1), (Div(), 2), (Spread((5, 5)), 1)]
)
def test_an_operator_with_no_integer_form_is_refused_by_name(op, inputs, monkeypatch):
    monkeypatch.setitem(NEEDS, type(op), Need(Capability.ELEMENTWISE))
    net = Net()
    graph = net.graph([net.conv(net.add("odd", op, *[net.conv("x")] * inputs))])
    with pytest.raises(CompileError, match=rf"'odd' is placed on .* turns a {type(op).__name__} "):
        quantize(graph, net.samples(2))


def test_a_data_movement_operator_needs_only_a_row_in_the_partitioner(monkeypatch):
    monkeypatch.setitem(NEEDS, Transpose, Need(Capability.DATA_MOVEMENT))
    net = Net()
    graph = net.graph([net.conv(net.add("turn", Transpose((0, 2, 1, 3)), net.conv("x")))])
    made = checked(graph, net.samples()).graph
    assert segments(made) == 1 and relative_error(graph, made, net.samples(4)) < 0.04
