"""Whole programs from C on the RTL: the calls, their overlap, and the bare-metal device."""

from pathlib import Path

import pytest
from PIL import Image
from support.head_networks import image, network
from support.native_builds import write_files

from convloom.export.network import board_network
from convloom.export.project import simulator_files

HERE = Path(__file__).parent


# `f` flushes an input, `s` starts a segment, and `i` invalidates an output. A comma stands between
# submitting a frame and collecting the one before it, whose output is read after the next has
# started.
@pytest.mark.parametrize(
    ("name", "events"), [("masks", "fs f,si f,si f,si"), ("classes", "fs f,ifssi f,ifssi f,ifssi")]
)
def test_frames_overlap_and_use_no_heap(sanitized, name, events, tmp_path):
    program = network(name, "int8")
    write_files(tmp_path, simulator_files(program.board) | {"net": board_network(program)})
    for seed in range(2):
        Image.fromarray(image(seed)).save(tmp_path / f"{seed}.ppm")
    sources = "convloom_xilinx.c", "simulator/convloom_rtl.c", "tools/ppm.c"
    more = [
        *(sanitized.folder / each for each in sources),
        tmp_path / "simulator/libconvloom_rtl.so",
    ]
    calls = sanitized.link(HERE / "calls.c", f"-I{tmp_path}", f"-I{HERE / 'bsp'}", *more)
    assert sanitized.run(calls, "net", "0.ppm", "1.ppm", cwd=tmp_path).strip() == events
