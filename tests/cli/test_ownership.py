"""No command replaces a file that convloom did not make for that purpose."""

import ast
import hashlib
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image
from support.toys import save_image, squares

import convloom
from convloom.errors import FileError
from convloom.vision.video import read_video

RELEASED = Path(__file__).parents[1] / "released" / "format-1"
CLASSIFY = "colours.onnx --std 255 --labels colours.txt"


def contents(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def names(folder):
    return sorted(str(path.relative_to(folder)) for path in Path(folder).rglob("[!.]*"))


def refused(cli, line):
    before = contents()
    message = cli(line).fault
    assert contents() == before
    return message


def film(name, frames=3):
    Path(name).parent.mkdir(exist_ok=True)
    with av.open(name, "w", options={"movflags": "faststart"}) as video:
        stream = video.add_stream("mpeg4", rate=10)
        stream.width = stream.height = 64
        for noise in np.random.default_rng(frames).integers(0, 256, (frames, 64, 64, 3), np.uint8):
            video.mux(stream.encode(av.VideoFrame.from_ndarray(noise, format="rgb24")))
        video.mux(stream.encode())


def program(name, released="classifier"):
    Path(name).parent.mkdir(exist_ok=True)
    convloom.compile(RELEASED / f"{released}.loom", RELEASED / "board.toml").save(name)


def as_released(folder):
    """Gives an export the record of convloom 0.1.0, which has checksums and no names."""
    sums = sorted(hashlib.sha256(each).hexdigest() for each in contents(folder).values())
    Path(folder, ".convloom-export").write_text("\n".join(sums))


def test_only_the_rule_and_the_caches_write_files():
    package = Path(convloom.__file__).parent
    writers = {
        str(path.relative_to(package))
        for path in package.rglob("*.py")
        for node in ast.parse(path.read_text("utf-8")).body
        if isinstance(node, ast.ImportFrom)
        and node.module == "convloom.files"
        and {"writing", "write_bytes"} & {alias.name for alias in node.names}
    }
    temporary = {"toolcache.py", "backends/tuning.py", "dnn/held.py", "parallel/local.py"}
    # These make seeded models for the zoo and the benchmarks. No command names their output.
    seeded = {"darknet/weights.py", "caffe/caffemodel.py"}
    rest = writers - temporary - {"export/onnx/__init__.py", *(f"importers/{x}" for x in seeded)}
    assert rest == {"ownership/files.py", "ownership/folders.py"}


def test_copies_spare_the_users_images_and_videos(cli):
    for name in ("a.jpg", "b.png"):
        save_image(Path("new", name), "red")
        save_image(Path("album", name), "blue")
    save_image(Path("album/b-annotated.png"), "green")
    film("new/clip.mp4")
    film("album/clip.mp4", 2)
    before = contents("album")
    for _ in range(2):
        assert cli("run net.cfg new new/clip.mp4 -o album").status == 0
    after = contents("album")
    assert before.items() <= after.items()
    added = {path.name for path in after.keys() - before.keys()}
    assert added == {"a-annotated.jpg", "b-annotated-2.png", "clip-annotated.mp4"}


def test_a_copy_replaces_only_that_of_the_same_input(cli):
    def outputs(inputs):
        printed = cli(f"run net.cfg {inputs} -o out --json").json["results"]
        return [Path(each["output"]).name for each in printed]

    red, green, blue = (f"photos/{colour}/1.png" for colour in ("red", "green", "blue"))
    assert [*outputs(red), *outputs(green), *outputs(blue)] == ["1.png", "1-2.png", "1-3.png"]
    assert outputs(f"{blue} {green} {red}") == ["1-3.png", "1-2.png", "1.png"]
    save_image(Path(green), squares(red=(1, 1)))
    assert outputs(green) == ["1-2.png"], "edited in place"
    Path("photos").rename("moved")
    assert outputs("moved/blue/1.png") == ["1-3.png"]
    with Image.open("out/1.png") as image:
        image.verify()


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_an_edited_copy_stays_and_one_without_a_checksum_is_replaced(cli, name):
    save_image(Path(name), "red")
    assert cli(f"run net.cfg {name} -o out").status == 0
    with Image.open(copy := Path("out", name)) as image:
        image.rotate(30).save(copy, exif=(exif := image.getexif()))
    edited = copy.read_bytes()
    assert "out/a-2." in cli(f"run net.cfg {name} -o out").text and copy.read_bytes() == edited
    exif[0x0131] = "annotated by convloom"
    Image.new("RGB", (8, 8)).save(copy, exif=exif)
    assert f"-> {copy}" in cli(f"run net.cfg {name} -o out").text


def test_a_file_in_the_way_of_a_folder_is_seen_before_any_copy_is_written(cli):
    Path("out").mkdir()
    Path("out/red").write_text("mine")
    assert "out/red is a file" in refused(cli, "run net.cfg photos -o out")


@pytest.mark.parametrize("output", ["photos", "photos/annotated", "photos/red/annotated"])
def test_copies_are_not_data(cli, output):
    def results():
        compiling = f"compile {CLASSIFY} --board pynq-z2 --calibration photos -o net.loom"
        assert cli(f"{compiling} --precision int8").status == 0
        printed = (cli(f"{each} {CLASSIFY} photos --threads 1 --json") for each in ("run", "eval"))
        return Path("net.loom").read_bytes(), [each.json for each in printed]

    before = results()
    film("clip.mp4")
    assert cli(f"run {CLASSIFY} photos clip.mp4 -o {output}").status == 0
    Path(output, "results.json").write_text("{}")
    assert results() == before


def test_a_folder_of_only_copies_is_named_as_such(cli):
    assert cli(f"run {CLASSIFY} photos -o out").status == 0
    for line in ("run {} out", "eval {} out", "compile {} --board kv260 --calibration out -o a"):
        assert "out holds only annotated copies" in cli(line.format(CLASSIFY)).fault
    assert len(cli(f"run {CLASSIFY} out/red/1.png --json").json["results"]) == 1


def test_a_truncated_video_keeps_its_results_and_their_copy(cli):
    film("clip.mp4", 12)
    content = Path("clip.mp4").read_bytes()
    Path("clip.mp4").write_bytes(content[: len(content) * 2 // 3])
    cut = cli("run net.cfg clip.mp4 -o out --json")
    frames = [json.loads(line)["frame"] for line in cut.out.splitlines()]
    assert cut.status == 2 and cut.err.count("error:") == 1 and "clip.mp4 is truncated" in cut.err
    assert frames == list(range(len(list(read_video(Path("out/clip.mp4")))))) and len(frames) > 3
    advice = re.search(r"--max-frames \d+", cut.err)[0]
    assert cli(f"run net.cfg clip.mp4 -o out --json {advice}").text == cut.out


def test_a_program_replaces_only_a_program(cli):
    program("net.loom")
    loaded = convloom.load("net.loom")
    Path("notes.loom").write_text("mine")
    for name in ("notes.loom", "colours.onnx"):
        assert f"{name} exists" in refused(cli, f"compile net.loom --board kv260 -o {name}")
        with pytest.raises(FileError, match="move it away"):
            loaded.save(name)
    Path("empty.bin").touch()
    Path("cut.loom").write_bytes(Path("net.loom").read_bytes()[:100])
    for name in ("empty.bin", "cut.loom", "net.loom"):
        loaded.save(name)
        assert convloom.load(name).board == loaded.board


@pytest.mark.parametrize(
    ("line", "name", "edit"),
    [
        ("profile net.loom --backend sim --html", "a.html", ("<h1>", "<h1>Mine: ")),
        ("explore net.cfg --threads 1 --trials 1 --board pynq-z2 -o", "a.toml", ("= 150", "= 90")),
    ],
)
def test_a_page_or_a_board_file_replaces_only_its_own_unedited_kind(cli, line, name, edit):
    program("net.loom")
    line, path = f"{line} {name}", Path(name)
    assert cli(line).status == 0
    written = path.read_text("utf-8")
    unsealed = re.sub(r".*convloom-checksum.*\n", "", written)
    for text in ("mine", written.replace(*edit), unsealed + "mine"):
        path.write_text(text, "utf-8")
        assert f"{name} exists" in refused(cli, line)
    for text in (written, unsealed):
        path.write_text(text, "utf-8")
        assert cli(line).status == 0 and path.read_text("utf-8") == written


@pytest.fixture
def design(cli, monkeypatch):
    """`hardware`, without the seconds that the Verilog takes."""
    monkeypatch.setattr("convloom.export.hardware.design_verilog", repr)
    monkeypatch.setattr("convloom.export.hardware.wrap", lambda core, _: f"// {core}")
    return lambda board, folder="out": cli(f"hardware --board {board} -o {folder}")


@pytest.mark.parametrize("released", [False, True])
def test_another_boards_files_go_and_the_users_stay(cli, design, released):
    program("a.loom")
    assert cli("compile a.loom --board pynq-z2 -o a.loom").status == 0
    for outcome in (design("ecp5-85f", "fresh"), cli("export a.loom -o out"), design("pynq-z2")):
        assert outcome.status == 0
    if released:
        as_released("out")
    assert design("pynq-z2").status == 0 and {"a.bin", "build.tcl"} < set(names("out"))
    if released:
        as_released("out")
    Path("out/main.c").write_text("mine")
    Path("out/constraints.xdc").write_text("mine")
    assert "constraints.xdc is not as" in refused(cli, "hardware --board ecp5-85f -o out")
    Path("out/constraints.xdc").rename("out/mine.xdc")
    assert "a_program.h, build.tcl" in design("ecp5-85f").err
    assert names("out") == sorted([*names("fresh"), "main.c", "mine.xdc"])
    Path("out/build.tcl").write_text("mine")
    assert design("ecp5-85f").status == 0 and Path("out/build.tcl").read_text() == "mine"


@pytest.mark.parametrize("released", [False, True])
def test_programs_for_one_board_share_a_folder_and_leave_no_old_segment(cli, released):
    program("a.loom")
    program("b.loom", "detector")
    one = convloom.load("a.loom")
    twice = replace(one, segments=one.segments * 2)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("convloom.cli.export.load", lambda *_, **flags: twice)
        assert cli("export a.loom -o out").status == 0 and "a_1.bin" in names("out")
    assert cli("export b.loom -o out").status == 0
    if released:
        as_released("out")
    assert cli("export a.loom -o out").status == 0
    own = [f"{n}{end}" for n in "ab" for end in (".bin", ".coe", ".network", "_program.h")]
    assert [name for name in names("out") if name[0] in "ab"] == own
    assert cli("compile a.loom --board kv260 -o a.loom").status == 0
    assert "b_program.h" in cli("export a.loom -o out").err
    assert [name for name in names("out") if name[0] in "ab"] == own[:4]


@pytest.mark.parametrize(
    ("first", "second"),
    [("net-a", "net_a"), ("net", "Net"), ("猫", "狗"), ("bus/net", "masks/net")],
)
def test_two_programs_never_share_a_c_name(cli, first, second):
    program(f"{first}.loom")
    program(f"{second}.loom", "detector")
    symbol = cli(f"export {first}.loom -o out --json").json["symbol"]
    message = refused(cli, f"export {second}.loom -o out")
    assert "would share a C name" in message and f"delete out/{symbol}.h" in message
    shutil.copy(f"{second}.loom", "renamed.loom")
    assert cli("export renamed.loom -o out").status == 0
    Path(f"out/{symbol}.h").unlink()
    assert cli(f"export {second}.loom -o out").status == 0
    first_image, second_image = (path.read_bytes() for path in Path("out").glob("*.bin"))
    assert first_image == second_image


def test_an_export_without_a_recorded_source_is_known_by_its_program(cli):
    program("net-a.loom")
    program("net_a.loom", "detector")
    assert cli("export net-a.loom -o out").status == 0
    as_released("out")
    assert "share a C name with net-a.loom" in refused(cli, "export net_a.loom -o out")
    assert cli("export net-a.loom -o out").status == 0


@pytest.mark.parametrize("renames", [1, 3, 8])
def test_an_export_that_stops_between_its_renames_is_mended_by_the_next(cli, renames):
    program("a.loom")
    program("b.loom", "detector")
    assert cli("export a.loom -o out").status == cli("export b.loom -o out").status == 0
    assert cli("compile a.loom --board kv260 -o a.loom").status == 0
    left, rename = iter(range(renames - 1, -99, -1)), Path.replace
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Path, "replace", lambda *paths: (rename(*paths), 1 / next(left)))
        cli("export a.loom -o out")
    assert cli("export a.loom -o out").status == cli("export a.loom -o fresh").status == 0
    assert sorted(contents("out").values()) == sorted(contents("fresh").values())


def test_a_program_that_was_compiled_again_or_moved_updates_its_export(cli):
    for name, released in (("a/net", "classifier"), ("a/net", "detector"), ("b/net", "classifier")):
        shutil.rmtree("a", ignore_errors=True)
        program(f"{name}.loom", released)
        assert cli(f"export {name}.loom -o out").status == 0
        image = convloom.load(f"{name}.loom").segments[0].image
        assert Path("out/net.bin").read_bytes() == image.tobytes()
