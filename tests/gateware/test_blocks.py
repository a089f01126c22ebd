"""Single blocks in Amaranth's simulator, against the contract's NumPy definitions."""

from dataclasses import replace

import numpy as np
import pytest
from amaranth import ClockDomain, Module
from amaranth.sim import Simulator
from support.integer_networks import TINY, TINY_TWIN, NetworkBuilder

from convloom.contract.arithmetic import COEFFICIENTS
from convloom.contract.layout import pack_table
from convloom.contract.packing import pack_weights
from convloom.contract.timing.costs import array_latency_cycles
from convloom.gateware.bus.bursts import BurstSplitter
from convloom.gateware.clocks import FAST
from convloom.gateware.compute import array
from convloom.gateware.decoder import WeightDecoder
from convloom.gateware.output import lane


def simulate(block, bench):
    top = Module()
    top.domains += [ClockDomain("sync"), ClockDomain(FAST, reset_less=True)]
    top.submodules.block = block
    simulator = Simulator(top)
    simulator.add_clock(1e-8)
    simulator.add_clock(5e-9, phase=5e-9, domain=FAST)
    simulator.add_testbench(bench)
    simulator.run()


def number(values):
    return int.from_bytes(np.ascontiguousarray(values).tobytes(), "little")


@pytest.mark.parametrize("seed", range(12))
def test_lanes_equal_the_output_stage_if_coefficients_and_mode_hold_for_just_their_stages(seed):
    builder, count = NetworkBuilder(seed, (1, 1, 1), wide_share=0.5), 1 + seed % 2
    block, channels, pixels, period = lane.Lanes(count), 12, 14, 16
    stage, shape = builder.stage(channels * count, 30_000), (channels * count, pixels)
    stage = (builder.scaled_table, builder.product, *[lambda same: same] * 2)[seed // 3](stage)
    sums = builder.between(-(1 << 30), (1 << 30) - 1, shape) >> builder.between(0, 22, shape)
    residual, values = builder.integers(shape, 16), np.zeros(shape, int)
    adds = not stage.residual_multiplies
    mode = {"early_residual": adds and stage.residual_first, "product": not adds}
    mode |= {"late_residual": adds and not stage.residual_first, "scaled": stage.scaled_table}
    mode |= {"table": stage.table is not None, "which_table": seed // 2 % 2}

    def in_stage(cycle, at):
        channel, pixel = divmod(cycle, period)
        return (channel * count + at, pixel) if 0 <= channel < channels and pixel < pixels else None

    async def bench(ctx):
        entries = [] if stage.table is None else pack_table(stage.table).view("<u4").tolist()
        for index, entry in enumerate(entries, 256 * mode["which_table"]):
            ctx.set(block.table.payload, {"index": index, "entry": entry})
            ctx.set(block.table.valid, 1)
            await ctx.tick()
        ctx.set(block.table.valid, 0)
        await ctx.tick().repeat(2)
        for cycle in range(channels * period + lane.LATENCY):
            noise = {name: int(builder.between(0, 1)) for name in lane.MODE.members}
            ctx.set(block.mode, mode | {"wide": stage.bits == 16} if in_stage(cycle, 0) else noise)
            for at in range(count):
                for each in COEFFICIENTS:
                    using = next(filter(None, (in_stage(cycle - s, at) for s in each.stages)), None)
                    value = (
                        getattr(stage, each.name)[using[0]]
                        if using
                        else builder.between(*each.limits)
                    )
                    ctx.set(block.records[at][each.name], int(value))
                if entering := in_stage(cycle, at):
                    ctx.set(block.sums[at], int(sums[entering]))
                    ctx.set(block.residuals[at], int(residual[entering]))
                if leaving := in_stage(cycle - lane.LATENCY, at):
                    values[leaving] = ctx.get(block.values[at]) >> 16 - stage.bits
            await ctx.tick()

    simulate(block, bench)
    np.testing.assert_array_equal(values, stage.apply(sums, residual))


def run_array(accelerator, writes, x, history=0):
    """The sums for `x` of (cycles, words, rows), after writes of (target, word)."""
    block, latency, sums = array.MultiplierArray(accelerator), array_latency_cycles(accelerator), []

    async def bench(ctx):
        for target, word in writes:
            ctx.set(block.write, 1)
            ctx.set(block.target, target)
            ctx.set(block.weights, number(word))
            await ctx.tick()
        ctx.set(block.write, 0)
        ctx.set(block.history, history)
        await ctx.tick()
        for cycle in range(len(x) + latency):
            ctx.set(block.swap, cycle == 0)
            for port, word in zip(block.activations, x[cycle % len(x)], strict=True):
                ctx.set(port, number(word))
            sums.append([ctx.get(total) for total in block.sums])
            await ctx.tick()

    simulate(block, bench)
    return np.array(sums[latency:])


ARRAYS = pytest.mark.parametrize(
    "accelerator",
    [
        TINY.accelerator,
        TINY_TWIN.accelerator,
        replace(TINY_TWIN.accelerator, inputs=16, lut_columns=2),
    ],
    ids=["one clock", "two clocks", "two clocks, 16 rows"],
)


@ARRAYS
def test_the_array_is_exact_at_the_ends_of_its_ranges(accelerator):
    builder, words = NetworkBuilder(0, (1, 1, 1)), 1 + accelerator.twin_passes
    weights = np.maximum(
        builder.integers((words, accelerator.outputs, accelerator.inputs), 8), -127
    )
    weights[:, [0, 1, 2, 5, 14]], weights[:, [3, 4, 6, 7, 15]] = 127, -127
    x = builder.integers((30, words, accelerator.inputs), 8)
    x[0], x[1] = -128, 127
    writes = [
        ({"second": at[0], "column": at[1]}, weights[at]) for at in np.ndindex(weights.shape[:2])
    ]
    expected = np.einsum("twr,wcr->tc", x.astype(int), weights)
    np.testing.assert_array_equal(run_array(accelerator, writes, x), expected)


@ARRAYS
@pytest.mark.parametrize("history", [1, 2])
def test_a_diagonal_takes_earlier_words_from_the_delay_line(accelerator, history):
    builder, rows = NetworkBuilder(history, (1, 1, 1)), accelerator.inputs
    shape = 1 + accelerator.twin_passes, 1 + history, accelerator.outputs // rows, rows
    weights = np.maximum(builder.integers(shape, 8), -127)
    x = builder.integers((20, shape[0], rows), 8)
    writes = [
        ({"column": column}, builder.integers(rows, 8)) for column in range(accelerator.outputs)
    ]
    for second, age, square in np.ndindex(shape[:3]):
        target = {"diagonal": 1, "second": second, "age": age, "column": square}
        writes.append((target, np.roll(weights[second, age, square], age * rows // 4)))
    aged = np.stack([np.roll(x.astype(int), age, 0) for age in range(1 + history)])
    expected = np.einsum("atwr,wasr->tsr", aged, weights).reshape(len(x), -1)
    found = run_array(accelerator, writes, x, history)
    np.testing.assert_array_equal(found[history:], expected[history:])


@pytest.mark.parametrize("word_bytes", [8, 16, 32])
def test_the_decoder_unpacks_between_plain_words_under_random_stalls(word_bytes):
    random, block = np.random.default_rng(word_bytes), WeightDecoder(word_bytes)
    sent, expected, found = [], [], []
    for density in (0.5, 0, 1, 0.05, 0.9, 0.3):
        words = random.integers(1, 256, (18, word_bytes), np.uint8)
        words *= random.random(words.shape) < density
        plain = 2 * (density > 0.4)
        sent += [{"data": number(word), "packed": 1} for word in pack_weights(words[:16])]
        sent += [{"data": number(word), "packed": 0} for word in words[16 : 16 + plain]]
        expected += map(number, words[: 16 + plain])

    async def bench(ctx):
        for _ in range(4 * len(expected)):
            ctx.set(block.room, random.random() < 0.7)
            if sent and not ctx.get(block.words.valid) and random.random() < 0.7:
                ctx.set(block.words.payload, sent.pop(0))
                ctx.set(block.words.valid, 1)
            ready = ctx.get(block.words.ready)
            if ctx.get(block.weights.valid):
                found.append(ctx.get(block.weights.payload))
            await ctx.tick()
            if ready:
                ctx.set(block.words.valid, 0)

    simulate(block, bench)
    assert found == expected


def test_bursts_cover_a_transfer_in_order_and_cross_no_boundary():
    random, accelerator = np.random.default_rng(0), TINY.accelerator
    block, size = BurstSplitter(accelerator, strided=True), accelerator.burst_words

    async def bench(ctx):
        for _ in range(25):
            names = ("dram", "dram_step", "chip", "chip_step", "words", "runs")
            t = dict(
                zip(names, random.integers(1, (9000, 99, 99, 60, 50, 4)).tolist(), strict=True)
            )
            ctx.set(block.transfers.payload, t)
            ctx.set(block.transfers.valid, 1)
            moved, through = [], False
            while not through:
                ctx.set(block.bursts.ready, random.random() < 0.5)
                burst, through = ctx.get(block.bursts.payload), ctx.get(block.transfers.ready)
                if ctx.get(block.bursts.valid & block.bursts.ready):
                    assert burst.dram // size == (burst.dram + burst.span) // size
                    assert burst.last == through
                    moved += [(burst.dram + at, burst.chip + at) for at in range(burst.span + 1)]
                await ctx.tick()
            assert moved == [
                (t["dram"] + run * t["dram_step"] + at, t["chip"] + run * t["chip_step"] + at)
                for run in range(t["runs"])
                for at in range(t["words"])
            ]

    simulate(block, bench)
