"""Each build of the kernels against the reference: native, under an emulator, and sanitized."""

import ctypes
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.cpu_cases import (
    attention,
    check_all,
    excitation,
    extreme_stage,
    greatest_sums,
    hard_swish,
    rectified,
    saturating_bytes,
    sliding_window,
)

from convloom.backends.cpu import abi, library, runner
from convloom.backends.cpu.plan import Plan
from convloom.backends.cpu.runner import CpuRunner
from convloom.backends.cpu.steps import PlanningBuilder, address
from convloom.backends.cpu.targets import SOURCES, flags_of
from convloom.errors import MissingToolError, UsageError

TESTS = Path(__file__).parents[1]


@pytest.mark.parametrize("target", library.available_targets())
def test_a_native_build_agrees_with_the_reference(target, monkeypatch):
    monkeypatch.setenv("CONVLOOM_CPU", target)
    assert library.find_library().target == target
    check_all(library.find_library(), range(80))


def test_threads_that_take_each_others_tasks_agree_with_the_reference(monkeypatch):
    monkeypatch.setattr(runner, "usable_cores", lambda: 5)
    check_all(library.find_library(), range(12), threads=5)


def test_attention_and_dfl_are_not_left_to_numpy():
    assert set(CpuRunner(attention()[0], library.find_library(), 1).placement.values()) == {"cpu"}


def test_the_cases_reach_the_kernels_that_only_x86_has(monkeypatch):
    if "avx2" not in library.available_targets():
        pytest.skip("needs a processor with AVX2")
    monkeypatch.setenv("CONVLOOM_CPU", "avx2")

    def steps(case, seeds):
        plans = (Plan(case(s)[0], PlanningBuilder(library.find_library(), 1)) for s in seeds)
        return [step for plan in plans for work in plan.work.values() for step in work]

    def codes(*names):
        return [abi.CODES[name] for name in names]

    forms = [step.form for step in steps(saturating_bytes, range(8))]
    assert forms == codes("UNSIGNED_BYTES", "SIGNED_BYTES") * 4
    kernels = [step.kernel for step in steps(greatest_sums, (61, 229, 230))]
    assert kernels == codes("WINOGRAD", "WINOGRAD", "DENSE")
    assert [step.kernel for step in steps(sliding_window, range(4))] == codes("SLIDING") * 4
    assert all(step.skips_zeros for step in steps(rectified, range(6)))
    assert [step.parabola_knots for step in steps(hard_swish, range(3))] == [96, 48, 0]
    products = [(bool(s.factors), s.may_saturate, s.clamps) for s in steps(excitation, range(4))]
    assert products == [(1, 0, 0), (1, 0, 1), (1, 0, 1), (1, 1, 0)]
    assert [bool(step.factors) for step in steps(extreme_stage, range(7))] == [False] + [True] * 6


def pointer_offsets(struct):
    for name, kind in struct._fields_:
        offset = getattr(struct, name).offset
        if kind is ctypes.c_void_p:
            yield offset
        elif issubclass(kind, ctypes.Structure):
            yield from (offset + inner for inner in pointer_offsets(kind))


class Emulated:
    """A mock library, which sends each job with all its memory to replay.c."""

    def __init__(self, process):
        self.process = process
        self.plan = library.find_library().plan
        self.traits = abi.Traits.from_buffer_copy(process.stdout.read(ctypes.sizeof(abi.Traits)))

    def open(self, graph, library, threads):
        opened = CpuRunner(graph, library, 1)
        self.blocks, run = opened.memory.blocks, opened.run
        # An input may be read where it lies, so it must be in the memory that is sent.
        opened.run = lambda x: run({n: opened.memory.constant(x[n], x[n].dtype) for n in x})
        return opened

    def send(self, *numbers):
        self.process.stdin.write(np.array(numbers, np.int64).tobytes())

    def lead(self, team, job, scratch_address):
        self.send(len(self.blocks))
        for block in self.blocks:
            self.send(address(block), block.size)
            self.process.stdin.write(block)
        offsets = list(pointer_offsets(abi.Step))
        self.send(job.steps, job.seconds, scratch_address, job.step_count)
        self.send(len(offsets), *offsets)
        self.process.stdin.flush()
        for block in self.blocks:
            assert self.process.stdout.readinto(block) == block.size


@pytest.mark.parametrize(
    ("target", "processor"), [("neon", "cortex-a53"), ("dotprod", "cortex-a76")]
)
def test_neon_agrees_with_the_reference_under_qemu(tmp_path, target, processor):
    compiler, qemu = "aarch64-linux-gnu-gcc", "qemu-aarch64-static"
    if not (shutil.which(compiler) and shutil.which(qemu)):
        pytest.skip("needs Debian's gcc-aarch64-linux-gnu and qemu-user-static")
    source, program = Path(__file__).with_name("replay.c"), tmp_path / "replay"
    options = [*flags_of(target), "-Wall", "-Werror", "-static", f"-I{SOURCES}"]
    subprocess.run([compiler, *options, source, "-o", program, "-lm"], check=True)
    with subprocess.Popen(
        [qemu, "-cpu", processor, program], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        emulated = Emulated(process)
        assert (emulated.traits.lanes, emulated.traits.tile_vectors) == (4, 4)
        check_all(emulated, range(24), runner=emulated.open)


def test_the_layout_for_avx_vnni_agrees_with_the_reference_with_its_instruction_mocked():
    if "avx2" not in library.available_targets():
        pytest.skip("needs a processor with AVX2")
    mocked = library.Library(
        "avxvnni", library.compiled("avxvnni", ["gcc", "-DCONVLOOM_MOCK_VNNI"])
    )
    assert (mocked.traits.products, mocked.traits.input_offset) == (4, 128)
    check_all(mocked, range(24))


SANITIZED = """
import sys
from convloom.backends.cpu.library import Library
from support.cpu_cases import check_all
check_all(Library(*sys.argv[1:]), range(40))
"""


@pytest.mark.parametrize("target", sorted({library.available_targets()[0], "portable"}))
def test_the_kernels_are_clean_under_address_sanitizer(target):
    path = library.compiled(target, ["gcc", "-fsanitize=address"])
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    variables = {"LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0"}
    command = [sys.executable, "-c", SANITIZED, target, path]
    result = subprocess.run(
        command, cwd=TESTS, env=os.environ | variables, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr[-3000:]


def test_a_build_that_this_processor_lacks_is_refused(monkeypatch):
    monkeypatch.setenv("CONVLOOM_CPU", "altivec")
    with pytest.raises(UsageError, match=r"CONVLOOM_CPU is 'altivec'.*portable"):
        library.find_library()


def test_a_stale_build_is_not_used_and_the_missing_compiler_is_named(monkeypatch):
    monkeypatch.setattr(library, "sources_digest", lambda: 1)
    monkeypatch.setattr(library, "_load", library._load.__wrapped__)
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(MissingToolError, match=r"apt install gcc.*--backend reference"):
        library.find_library()
