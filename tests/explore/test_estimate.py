from dataclasses import replace

import pytest

from convloom.boards import load_board
from convloom.boards.estimate import estimate
from convloom.contract.hardware import Accelerator
from convloom.explore.space import Space

# What Yosys made of these very parameters on 7-series: DSP, BRAM36 and LUT.
MEASURED = [
    (Accelerator(16, 32, 8, 8, 512, 262144, 4, 65536, 8, 32, 0), 216, 118.5, 26469),
    (Accelerator(32, 64, 0, 32, 512, 1572864, 4, 524288, 16, 40, 0), 1120, 547.5, 41186),
]


@pytest.mark.parametrize(("design", "dsp", "bram36", "lut"), MEASURED)
def test_the_estimate_agrees_with_yosys(design, dsp, bram36, lut):
    found = estimate(design, load_board("pynq-z2").part)
    assert (found.dsp, found.bram36, found.uram) == (dsp, bram36, 0)
    assert found.lut == pytest.approx(lut, rel=0.05)


@pytest.mark.parametrize("name", ["pynq-z2", "zcu102", "kv260"])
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
