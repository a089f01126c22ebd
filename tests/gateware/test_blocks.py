"""Single blocks in Amaranth's simulator, against the contract's NumPy definitions."""

import numpy as np
import pytest
from amaranth.sim import Simulator
from support.integer_networks import TINY, NetworkBuilder

from convloom.contract.arithmetic import COEFFICIENTS
from convloom.contract.layout import pack_table
from convloom.contract.packing import pack_weights
from convloom.gateware.bus.bursts import BurstSplitter
from convloom.gateware.compute import array
from convloom.gateware.decoder import WeightDecoder
from convloom.gateware.output import lane


def simulate(block, bench):
    simulator = Simulator(block)
    simulator.add_clock(1e-8)
    simulator.add_testbench(bench)
    simulator.run()


def number(values):
    return int.from_bytes(np.ascontiguousarray(values).tobytes(), "little")


@pytest.mark.parametrize("seed", range(8))
def test_a_lane_equals_the_output_stage_while_channels_follow_without_a_gap(seed):
    builder, block = NetworkBuilder(seed, (1, 1, 1), wide_share=0.5), lane.Lane()
    channels, pixels = 24, lane.SWITCH_CYCLES
    stage, shape = builder.stage(channels, 30_000), (channels, pixels)
    sums = builder.between(-(1 << 30), (1 << 30) - 1, shape) >> builder.between(0, 22, shape)
    residual, values = builder.integers(shape, 16), []

    async def bench(ctx):
        if stage.table is not None:
            for index, entry in enumerate(pack_table(stage.table).view("<u4").tolist()):
                ctx.set(block.table.payload, {"index": index, "entry": entry})
                ctx.set(block.table.valid, 1)
                await ctx.tick()
            ctx.set(block.table.valid, 0)
        mode = {"early_residual": stage.residual_first, "late_residual": not stage.residual_first}
        ctx.set(block.mode, mode | {"table": stage.table is not None, "wide": stage.bits == 16})
        for cycle in range(sums.size + lane.LATENCY):
            channel, pixel = divmod(cycle, pixels)
            ctx.set(block.switch, pixel == 0 and channel < channels)
            for coefficient in COEFFICIENTS if pixel == 0 and channel < channels else ():
                value = getattr(stage, coefficient.name)[channel]
                ctx.set(block.record[coefficient.name], int(value))
            await ctx.tick()
            ctx.set(block.sum, int(sums.flat[cycle % sums.size]))
            ctx.set(block.residual, int(residual.flat[cycle % sums.size]))
            values.append(ctx.get(block.value) >> 16 - stage.bits)

    simulate(block, bench)
    assert values[lane.LATENCY :] == stage.apply(sums, residual).ravel().tolist()


def test_the_array_is_exact_at_the_ends_of_its_ranges():
    accelerator, builder = TINY.accelerator, NetworkBuilder(0, (1, 1, 1))
    block, rows = array.MultiplierArray(accelerator), accelerator.inputs
    weights = np.maximum(builder.integers((accelerator.outputs, rows), 8), -127)
    weights[[0, 1, 2, 5, 12]], weights[[3, 4, 6, 7, 13]] = 127, -127
    x = builder.integers((30, rows), 8)
    x[0], x[1], sums = -128, 127, []

    async def bench(ctx):
        for column, word in enumerate(weights):
            ctx.set(block.write, 1)
            ctx.set(block.column, column)
            ctx.set(block.weights, number(word))
            await ctx.tick()
        ctx.set(block.write, 0)
        await ctx.tick()
        for cycle in range(len(x) + array.latency(accelerator)):
            ctx.set(block.swap, cycle == 0)
            ctx.set(block.activations, number(x[cycle % len(x)]))
            sums.append([ctx.get(total) for total in block.sums])
            await ctx.tick()

    simulate(block, bench)
    assert sums[array.latency(accelerator) :] == (x.astype(int) @ weights.T).tolist()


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
