import dataclasses
import shutil

from convloom.boards import load_board
from convloom.gateware import cached


def test_the_design_key_follows_parameters_and_sources_but_not_their_place(tmp_path, monkeypatch):
    accelerator = load_board("pynq-z2").accelerator
    keys = [cached.design_key(accelerator)]
    copy = shutil.copytree(cached._PACKAGE, tmp_path / "copy")
    monkeypatch.setattr(cached, "_PACKAGE", copy)
    assert cached.design_key(accelerator) == keys[0]
    keys.append(cached.design_key(dataclasses.replace(accelerator, lut_columns=2)))
    for name in ("gateware/ram.v", "gateware/bus/axi.py", "contract/isa.py"):
        (copy / name).write_text((copy / name).read_text() + "\n")
        keys.append(cached.design_key(accelerator))
    assert len(set(keys)) == 5


def test_the_verilog_is_generated_once(tmp_path, monkeypatch):
    monkeypatch.setenv("CONVLOOM_CACHE", str(tmp_path))
    accelerator, calls = load_board("pynq-z2").accelerator, []
    monkeypatch.setattr("convloom.gateware.verilog.generate", lambda accelerator: "module m;")
    texts = [cached.design_verilog(accelerator, lambda: calls.append(1)) for _ in "ab"]
    assert (texts, calls) == (["module m;"] * 2, [1])
