"""Compiles the boot ROM and the firmware, with GCC and picolibc for RISC-V."""

from __future__ import annotations

import shutil
from pathlib import Path

from convloom.errors import MissingToolError
from convloom.export.registers import register_header
from convloom.extras import require
from convloom.native.sources import PROJECT
from convloom.soc import memory_map
from convloom.toolcache import run_tool

SOURCES = Path(__file__).parent / "firmware"
_TRIPLE = "riscv64-unknown-elf"
_FLAGS = (
    *("--specs=picolibc.specs", "-march=rv32im", "-mabi=ilp32", "-misa-spec=2.2"),
    *("-D__vexriscv__", "-DPICOLIBC_INTEGER_PRINTF_SCANF", "-ffunction-sections"),
)


def find_compiler() -> str:
    """The compiler's path."""
    compiler = shutil.which(f"{_TRIPLE}-gcc")
    # GCC gives the bare name back for a file that it lacks.
    if not compiler or "/" not in run_tool("GCC", [compiler, "-print-file-name=picolibc.specs"]):
        raise MissingToolError(
            f"the SoC's firmware needs {_TRIPLE}-gcc with picolibc on PATH. Install both (Debian "
            f"and Ubuntu: sudo apt install gcc-{_TRIPLE} picolibc-{_TRIPLE})"
        )
    return compiler


def _litex_software() -> Path:
    return Path(require("litex", "litex").__file__).parent / "soc" / "software"


def _link(folder: Path, name: str, arguments: list[str | Path]) -> bytes:
    """`folder` has LiteX's headers, under `generated`."""
    (folder / "memory_map.h").write_text(memory_map.c_header())
    (folder / "convloom_registers.h").write_text(register_header())
    software, compiler = _litex_software(), find_compiler()
    cpu = software.parent / "cores" / "cpu" / "vexriscv"
    search = (f"-I{each}" for each in (".", PROJECT, software, software / "include", cpu))
    sources = SOURCES / f"{name}.c", SOURCES / "console.c", software / "libbase" / "system.c"
    run_tool("GCC", [compiler, *_FLAGS, *search, *sources, *arguments, "-o", name], folder)
    copier = compiler.removesuffix("gcc") + "objcopy"
    run_tool("objcopy", [copier, "-O", "binary", name, f"{name}.bin"], folder)
    return (folder / f"{name}.bin").read_bytes()


def boot_rom(folder: Path, ram: range, *, simulated: bool) -> bytes:
    """The ROM's content. In simulation it skips the DRAM's waits, and tests less of it."""
    software = _litex_software()
    sources = [software / "liblitedram" / f"{name}.c" for name in ("sdram", "accessors")]
    sources += (software / "libbase" / f"{name}.c" for name in ("memtest", "progress"))
    places = {"__flash": 0, "__flash_size": memory_map.ROM_BYTES}
    places |= {"__ram": ram.start, "__ram_size": len(ram)}
    flags = [f"-Wl,--defsym={name}={value}" for name, value in places.items()]
    flags += [
        "-DCONFIG_BIOS_NO_DELAYS",
        "-DMEMTEST_DATA_SIZE=256",
        "-DMEMTEST_ADDR_SIZE=256",
    ] * simulated
    return _link(folder, "boot", ["-Os", *flags, "-Tpicolibc.ld", *sources])


def firmware(folder: Path) -> bytes:
    """The image that runs at `memory_map.FIRMWARE`."""
    sources = [PROJECT / "convloom.c", PROJECT / "convloom_litex.c", SOURCES / "entry.S"]
    sources += [*sorted((PROJECT / "runtime").glob("*.c")), _litex_software() / "libbase" / "isr.c"]
    # picolibc's default build copies and clears memory a byte at a time.
    flags = [
        "--picolibc-buildtype=release",
        "-O2",
        "-ffp-contract=off",
        "-fno-math-errno",
        "-fno-trapping-math",
        "-nostartfiles",
    ]
    flags += [
        f"-Wl,--defsym=image_start={memory_map.FIRMWARE},--defsym=heap_end={memory_map.BUFFERS}"
    ]
    return _link(folder, "firmware", [*flags, "-T", SOURCES / "firmware.ld", *sources, "-lm"])
