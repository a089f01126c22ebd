"""The Verilog in others' tools: Verilator's lint, and Icarus with cocotbext-axi."""

import os
import re

import pytest
from support.benches import needs, run_network
from support.integer_networks import TINY

from convloom.errors import Error
from convloom.simulation.rtl.build import find_verilator
from convloom.toolcache import design_verilog, run_tool

# docs/verification.md gives the reason for each.
WAIVED = ("WIDTH", "UNUSED", "CASEINCOMPLETE", "LITENDIAN", "CMPCONST", "DECLFILENAME")


def lint(verilog, folder):
    verilator, environment = find_verilator(), dict(os.environ)
    if verilator.program.name == "verilator_bin":
        environment["VERILATOR_ROOT"] = str(verilator.root)
    (folder / "convloom.v").write_text(verilog)
    flags = ["--lint-only", "-Wall", *(f"-Wno-{name}" for name in WAIVED)]
    command = [verilator.program, *flags, "--top-module", "convloom", "convloom.v"]
    return run_tool("Verilator", command, folder, environment)


def test_lint_passes(tmp_path):
    assert "%Warning" not in lint(design_verilog(TINY.accelerator), tmp_path)


def test_the_waivers_hide_no_latch(tmp_path):
    latch = "module convloom(input a, output reg q); always @* if (a) q = 1; endmodule\n"
    with pytest.raises(Error, match="LATCH"):
        lint(latch, tmp_path)


@needs("iverilog", "iverilog")
def test_a_network_is_exact_on_icarus(tmp_path):
    assert run_network("icarus", design_verilog(TINY.accelerator), TINY, tmp_path).busy > 0


@needs("iverilog", "iverilog")
def test_icarus_shows_a_missing_reset(tmp_path, capfd):
    verilog = design_verilog(TINY.accelerator)
    found = re.search(r"\bsending <= (\S+) ;", verilog)
    rest = verilog[found.end() :].replace(f"{found[1]}  = 5'h00;", f"{found[1]}  = sending;", 2)
    verilog = verilog[: found.end()] + rest
    with pytest.raises(SystemExit):
        run_network("icarus", verilog, TINY, tmp_path)
    assert re.search(r"is unknown|Logic\('X'\)", capfd.readouterr().out)
