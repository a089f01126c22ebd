"""Whole programs from C on the RTL: the calls, their overlap, and the bare-metal device."""

from pathlib import Path

import pytest
from PIL import Image
from support.head_networks import image, network
from support.native_builds import write_files

import convloom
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


def test_networks_share_linuxs_accelerator(sanitized, tmp_path):
    programs = {name: network(name, "int8") for name in ("yolo", "yolov8")}
    files = {name: board_network(program) for name, program in programs.items()}
    write_files(tmp_path, simulator_files(programs["yolo"].board) | files)
    Image.fromarray(image(1)).save(tmp_path / "a.ppm")
    sources = (sanitized.folder / each for each in ("simulator/convloom_rtl.c", "tools/ppm.c"))
    more = *sources, tmp_path / "simulator/libconvloom_rtl.so", "-pthread"
    sharing = sanitized.link(HERE / "sharing.c", f"-I{tmp_path}", *more)
    printed = sanitized.run(sharing, *programs, "a.ppm", cwd=tmp_path).split()
    found = (convloom.Session(each).predict(image(1)).boxes for each in programs.values())
    expected = [sum(box.score + box.xyxy[2] for box in boxes) for boxes in found]
    assert all(expected) and list(map(float, printed)) == pytest.approx(expected, abs=1e-5)
