from dataclasses import asdict, replace
from pathlib import Path

import pytest

from convloom.boards import load_board
from convloom.boards.writing import save_board

EXPLORE = "explore net.cfg --threads 1 --trials 8"
FIGURES = ("cycles", "dsp", "bram36", "uram", "lut")


def save_part(path, like="pynq-z2", **part):
    board = load_board(like)
    save_board(replace(board, part=replace(board.part, **part)), path, "")


def test_the_chosen_board_compiles_with_real_images_to_the_promised_cycles(cli):
    outcome = cli(f"{EXPLORE} --board pynq-z2 -o mine.toml --json")
    found = outcome.json
    assert "one frame of noise" in outcome.err
    assert found["chosen"]["cycles"] == min(trial["cycles"] for trial in found["trials"])
    assert found["own"] in found["trials"] and 3 < len(found["trials"]) <= 9

    mine, original = load_board("mine.toml"), load_board("pynq-z2")
    assert asdict(mine.accelerator) == found["chosen"]["accelerator"]
    assert replace(mine, name="pynq-z2", accelerator=original.accelerator) == original
    assert cli("compile net.cfg --board mine.toml --calibration photos -o net.loom").text
    assert cli("profile net.loom --backend sim --json").json["cycles"] == found["chosen"]["cycles"]
    again = cli("explore net.loom --threads 1 --trials 8 --board pynq-z2 --pick 2 --json").json
    assert again["frontier"] == found["frontier"] and again["chosen"] == found["frontier"][1]

    for trial in found["trials"]:
        others = [other for other in found["trials"] if any(other[k] != trial[k] for k in FIGURES)]
        beaten = any(all(other[k] <= trial[k] for k in FIGURES) for other in others)
        assert beaten != (trial in found["frontier"])


def test_a_part_too_small_for_the_boards_own_design(cli):
    save_part("small.toml", dsp=40, bram36=30, lut=20000)
    text = cli(f"{EXPLORE} --board small.toml -o mine.toml").text
    assert "pynq-z2's own, does not fit" in text
    assert "Resources are estimates" in text and "convloom synth --board mine.toml" in text
    design = load_board("mine.toml").accelerator
    assert design.lut_columns > 0
    assert design.dsps <= 40 and (design.twin_passes, design.twin_lanes) == (1, 1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--board none.toml", "no design fits"),
        ("--board lattice.toml", "xc7 and xcup"),
        ("--board pynq-z2 -o net.cfg", "net.cfg exists"),
        ("--board pynq-z2 -o photos", "is a folder"),
        ("--board pynq-z2 -o nowhere/b.toml", "make the folder"),
        ("--board pynq-z2 --precision auto", "give --calibration"),
        ("--board pynq-z2 --pick 99 -o b.toml", "the frontier's last row"),
    ],
)
def test_faults_are_named_and_write_nothing(cli, flags, message):
    save_part("none.toml", lut=2000)
    save_part("lattice.toml", "ecp5-85f")
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    assert message in cli(f"{EXPLORE} {flags}").fault
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == before


def test_a_board_file_keeps_any_name(tmp_path):
    board = replace(load_board("kv260"), name='板 "a"\\\n\x7f\U0001f600')
    save_board(board, tmp_path / "b.toml", "two\nlines")
    assert load_board(tmp_path / "b.toml") == board
