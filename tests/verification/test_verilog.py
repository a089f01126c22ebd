"""The Verilog in others' tools: Verilator's lint, and Icarus with cocotbext-axi."""

import os
import re

import pytest
from support.benches import needs, run_network
from support.integer_networks import TINY, TINY_TWIN

from convloom.cli.main import main
from convloom.contract.rams import plan_buffers
from convloom.errors import Error
from convloom.gateware.cached import design_verilog
from convloom.gateware.verilog import generate
from convloom.simulation.rtl.build import find_verilator
from convloom.toolcache import run_tool

# These come from how Amaranth and Yosys write Verilog. Latches, loops, undriven signals and
# multiple drivers still fail.
WAIVED = (
    "WIDTH",  # Amaranth resolves each width itself, and the text drops leading zeros.
    "UNUSED",  # Each module gets a wire for every field of its interfaces.
    "CASEINCOMPLETE",  # Each `case` follows a default assignment.
    "LITENDIAN",  # A signal of no bits is declared [-1:0]. This is also named ASCRANGE.
    "CMPCONST",  # A loop over a word's bytes compares an offset with its greatest value.
    "DECLFILENAME",  # All modules are in one file.
)

BOTH = pytest.mark.parametrize("board", [TINY, TINY_TWIN], ids=["one clock", "two clocks"])


def lint(*paths):
    """The first file is named for the top module."""
    verilator, environment = find_verilator(), dict(os.environ)
    if verilator.program.name == "verilator_bin":
        environment["VERILATOR_ROOT"] = str(verilator.root)
    flags = ["--lint-only", "-Wall", *(f"-Wno-{name}" for name in WAIVED)]
    command = [verilator.program, *flags, "--top-module", paths[0].stem, *paths]
    return run_tool("Verilator", command, environment=environment)


def test_a_yosys_on_the_path_has_no_say_in_the_verilog(tmp_path, monkeypatch):
    (tmp_path / "yosys").write_text("#!/bin/sh\necho 'Yosys 0.99 (git sha1 0)'\n")
    (tmp_path / "yosys").chmod(0o755)
    expected = design_verilog(TINY)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    assert generate(TINY.accelerator, plan_buffers(TINY.accelerator, TINY.part)) == expected


@BOTH
def test_lint_passes(board, tmp_path):
    (tmp_path / "convloom.v").write_text(design_verilog(board))
    assert "%Warning" not in lint(tmp_path / "convloom.v")


@BOTH
def test_every_memory_and_multiplier_says_what_it_is_built_from(board):
    text, design = design_verilog(board), board.accelerator
    before_memories = re.findall(r"(.*)\n *reg \S+ \S+ \[\S+\]", text)
    assert len(before_memories) > 10 and all("ram_style" in line for line in before_memories)
    # The other products are by a power of two, and so are wiring.
    products = re.findall(r" = .* \* (.*);", text)
    constants = [int(each.split("'h")[1], 16) for each in products if re.match(r"\d+'h", each)]
    assert all(each & each - 1 == 0 for each in constants)
    assert len(products) - len(constants) == text.count('use_dsp = "yes"') == design.dsps


@pytest.mark.slow
@pytest.mark.parametrize(
    "board", ["pynq-z2", "zcu102", "kv260", "kv260-small", "ecp5-85f", "ecpix-5"]
)
def test_what_is_exported_passes_lint(board, tmp_path):
    with pytest.raises(SystemExit) as stopped:
        main(["hardware", "--board", board, "-o", str(tmp_path)])
    assert not stopped.value.code
    assert "%Warning" not in lint(tmp_path / "rtl/convloom_axi.v", tmp_path / "rtl/convloom.v")


def test_the_waivers_hide_no_latch(tmp_path):
    latch = "module convloom(input a, output reg q); always @* if (a) q = 1; endmodule\n"
    (tmp_path / "convloom.v").write_text(latch)
    with pytest.raises(Error, match="LATCH"):
        lint(tmp_path / "convloom.v")


@needs("iverilog", "iverilog")
@BOTH
def test_a_network_is_exact_on_icarus(board, tmp_path):
    assert run_network("icarus", design_verilog(board), board, tmp_path).busy > 0


@needs("iverilog", "iverilog")
def test_icarus_shows_a_missing_reset(tmp_path, capfd):
    verilog = design_verilog(TINY)
    found = re.search(r"\bsending <= (\S+) ;", verilog)
    rest = verilog[found.end() :].replace(f"{found[1]}  = 5'h00;", f"{found[1]}  = sending;", 2)
    verilog = verilog[: found.end()] + rest
    with pytest.raises(SystemExit):
        run_network("icarus", verilog, TINY, tmp_path)
    assert re.search(r"is unknown|Logic\('X'\)", capfd.readouterr().out)
