from dataclasses import replace
from functools import partial

import pytest

from convloom.boards import load_board
from convloom.boards.estimate import estimate
from convloom.boards.synthesis import synthesize
from convloom.contract.hardware import Accelerator
from convloom.explore.space import Space

slow = partial(pytest.param, marks=pytest.mark.slow)


# The estimate was fitted to none of these designs. Yosys's results are cached.
@pytest.mark.parametrize(
    "design",
    [
        Accelerator(8, 8, 2, 4, 64, 32768, 4, 16384, 8, 32, 1),
        slow(Accelerator(8, 16, 2, 8, 64, 32768, 4, 16384, 8, 32, 0, 1, 1)),
        slow(Accelerator(16, 16, 4, 8, 256, 65536, 2, 65536, 16, 40, 1)),
    ],
    ids=lambda design: f"{design.inputs}x{design.outputs}",
)
def test_the_estimate_agrees_with_yosys(design):
    board = replace(load_board("pynq-z2"), accelerator=design)
    found, mapped = estimate(design, board.part), synthesize(board)
    assert (found.dsp, found.bram36, found.uram) == (mapped.dsp, mapped.bram36, mapped.uram)
    assert found.lut == pytest.approx(mapped.lut, rel=0.05)


@pytest.mark.parametrize("name", ["pynq-z2", "zcu102", "kv260", "kv260-small"])
def test_every_design_offered_fits_and_spends_no_luts_on_columns_that_have_dsps(name):
    board = load_board(name)
    space, part = Space(board), board.part
    shapes = space.shapes()
    assert space.fits(board.accelerator)
    assert max(shape.macs_per_cycle for shape in shapes) >= board.accelerator.macs_per_cycle
    near = [d for shape in shapes[::5] for d in (*space.shrunk(shape), *space.neighbours(shape))]
    for design in shapes + near:
        used = estimate(design, part)
        assert used.dsp <= part.dsp and used.bram36 <= part.bram36 and used.uram <= part.uram
        assert used.lut <= 0.8 * part.lut and design.port_bytes == board.accelerator.port_bytes
        if design.lut_columns:
            fewer = replace(design, lut_columns=design.lut_columns - 2)
            assert estimate(fewer, part).dsp > part.dsp


def test_the_built_in_designs_keep_to_their_budgets_of_dsps():
    designs = [load_board(name).accelerator for name in ("pynq-z2", "kv260-small", "kv260")]
    assert [(d.macs_per_cycle, d.dsps) for d in designs] == [(1024, 216), (2048, 608), (4096, 1120)]
