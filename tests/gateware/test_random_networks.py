"""Every tensor of seeded random networks is the same on the reference, `sim` and the RTL."""

from collections import Counter
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from support.integer_networks import (
    TINY,
    TINY_TWIN,
    attention_network,
    board_like,
    check_exact,
    mobile_network,
    random_network,
    run_segment,
)

from convloom.boards import load_board
from convloom.compiler import compile_graph
from convloom.contract.isa import Mode, Start, Unit
from convloom.simulation.rtl import RtlDevice
from convloom.simulation.sim import SimDevice

# As many lanes as rows and columns, no LUT columns, no decoder, and two beats to a word.
SQUARE = board_like(
    "square",
    inputs=8,
    outputs=8,
    lut_columns=0,
    lanes=8,
    accumulator_depth=128,
    activation_bytes=12288,
    weight_bytes=2048,
    port_bytes=4,
    weight_decoder=0,
)
# Both buffers in URAM, and the weight queue so deep that the pixels must wait for it.
DEEP = replace(
    board_like(
        "deep",
        inputs=8,
        outputs=8,
        lut_columns=0,
        lanes=4,
        accumulator_depth=128,
        activation_bytes=196608,
        activation_banks=2,
        weight_bytes=1 << 20,
        weight_decoder=0,
    ),
    part=load_board("kv260").part,
)
PYNQ = load_board("pynq-z2")
PYNQ_SEEDS = (*range(22), 49, 61)
FLAGS = ("same_coefficients", "scaled_table", "residual_multiplies")
MOBILE_SEEDS = range(10)
CASES = [
    *((PYNQ, random_network, seed) for seed in PYNQ_SEEDS),
    *((PYNQ, mobile_network, seed) for seed in MOBILE_SEEDS),
    *((PYNQ, attention_network, seed) for seed in range(12)),
    *((TINY, attention_network, seed) for seed in (12, 13)),
    *((TINY_TWIN, attention_network, seed) for seed in (14, 15, 16)),
    *((TINY, random_network, seed) for seed in range(24, 36)),
    *((TINY, mobile_network, seed) for seed in (10, 13)),
    *((TINY_TWIN, random_network, seed) for seed in range(76, 84)),
    *((TINY_TWIN, mobile_network, seed) for seed in (12, 14, 16)),
    *((SQUARE, random_network, seed) for seed in range(36, 46)),
    *((load_board("ecp5-85f"), random_network, seed) for seed in range(62, 68)),
    *((DEEP, random_network, seed) for seed in range(68, 76)),
]


def name_of(value):
    return getattr(value, "name", None) or getattr(value, "__name__", value)


@pytest.mark.parametrize("board, network, seed", CASES, ids=name_of)
def test_reference_sim_and_rtl_agree(board, network, seed):
    graph, x = network(seed)
    with (
        closing(SimDevice(board)) as sim,
        closing(RtlDevice(board)) as rtl,
        closing(RtlDevice(board, stall_seed=seed)) as stalling,
    ):
        modelled, counted, stalled = check_exact([sim, rtl, stalling], board, graph, x)
    for counter in ("busy", "write_words"):
        assert len({getattr(m.total, counter) for m in (modelled, counted, stalled)}) == 1
    total = counted.total
    assert total.busy + total.wait_input + total.wait_weights + total.wait_output == total.cycles


@pytest.mark.parametrize("seed", range(3))
def test_twin_passes_give_what_single_ones_give_on_the_same_rtl_in_fewer_cycles(seed):
    graph, x = mobile_network(seed)
    single = replace(PYNQ, accelerator=replace(PYNQ.accelerator, twin_passes=0, twin_lanes=0))
    segments = [compile_graph(graph, board, trace=True)[0] for board in (PYNQ, single)]
    assert [any(c.twin for c in s.instructions(Unit.COMPUTE)) for s in segments] == [True, False]
    with closing(RtlDevice(PYNQ, stall_seed=seed)) as rtl:
        (twins, fast), (singles, slow) = (run_segment(rtl, PYNQ, each, x) for each in segments)
    for name, values in singles.items():
        np.testing.assert_array_equal(twins[name], values, name, strict=True)
    assert fast.total.busy < 0.9 * slow.total.busy


@pytest.mark.parametrize("seed", range(46, 54))
@pytest.mark.parametrize("network", [random_network, mobile_network, attention_network])
@pytest.mark.parametrize("name", ["kv260", "kv260-small"])
def test_reference_and_sim_agree_on_the_large_boards(name, network, seed):
    board = load_board(name)
    (measured,) = check_exact([SimDevice(board)], board, *network(seed))
    assert 0 < measured.total.busy < measured.total.cycles


def test_the_networks_reach_every_operator_and_every_feature_of_the_hardware():
    seen = Counter()
    for _, network, seed in (case for case in CASES if case[0] is PYNQ):
        graph, _ = network(seed)
        (segment,) = compile_graph(graph, PYNQ)
        seen.update(word for layer in segment.layers for word in layer.plan.split())
        seen.update(type(node.op).__name__ for node in graph.nodes)
        for compute in segment.instructions(Unit.COMPUTE):
            seen.update([Mode(compute.mode).name, Start(compute.start).name])
            seen["photo"] += compute.unsigned
            seen["stacked diagonals"] += compute.mode == Mode.DIAGONAL and compute.weight_words > 1
            seen[f"history {compute.history}, twin {compute.twin}"] += 1
            seen[f"twins {bool(compute.twin_y)}, {bool(compute.twin_x)}"] += compute.twin
            seen["photo twins"] += compute.unsigned and compute.twin
        for output in segment.instructions(Unit.OUTPUT):
            seen[f"table {min(output.table, 1)}, wide {output.wide}"] += 1
            seen["second table"] += output.table == 2
            seen.update(flag for flag in FLAGS if getattr(output, flag))
            seen["broadcast"] += output.residual and not output.residual_column_step
            seen[f"residual first {output.residual_first}"] += output.residual
            seen[f"residual {output.residual_wide} into {output.wide}"] += output.residual
        seen["weights from a map"] += any(f.region for f in segment.instructions(Unit.WEIGHTS))
        seen["packed"] += any(fetch.packed_blocks for fetch in segment.instructions(Unit.WEIGHTS))
    wanted = {"IntConv", "IntAveragePool", "MaxPool", "Concat", "Slice", "Upsample", "Reorg"}
    wanted |= {"SpaceToDepth", *Mode.__members__, *Start.__members__}
    wanted |= {"photo", "stacked diagonals", "packed", "residual first 0", "residual first 1"}
    wanted |= {"IntMatMul", "IntTranspose", "ChannelMax", "IntInterpolate", "PixelShuffle"}
    wanted |= {"PixelUnshuffle", "weights from a map", "broadcast"}
    wanted |= {"strips", "pixels", "photo twins", "second table", *FLAGS}
    wanted |= {"twins False, False", "twins False, True", "twins True, False"}
    wanted |= {f"history {history}, twin {twin}" for history in range(3) for twin in range(2)}
    for a, b in ((0, 0), (0, 1), (1, 0), (1, 1)):
        wanted |= {f"table {a}, wide {b}", f"residual {a} into {b}"}
    assert wanted - set(+seen) == set()
