"""Verilator builds of the matrix unit, cached by sources, parameters, tool version and CPU."""

import hashlib
import platform
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from penhold.errors import InputError
from penhold.spec.chip.array import MacArray
from penhold.support.files import cache_folder
from penhold_sim.cosim.design import FILE_LIST, TOP, Rtl
from penhold_sim.cosim.ports import check_ports, wanted_ports
from penhold_sim.cosim.toolchain import filled_once, verilator

__all__ = ["FILE_LIST", "TOP", "Rtl"]

# Rolled loops build several times faster, and the C++ compiler vectorises them.
ROLLED_LOOPS = ("--unroll-stmts", "1", "-fno-slice")

_TOLERANT = ("-Wno-fatal", "-Werror-USERFATAL", "-Werror-USERERROR", "--no-timing", "--no-MMD")
_LIBRARY_OBJECTS = "verilated*.o"
_MOST_MACS_IN_ONE_FILE = 32 * 32  # beyond that, precompiling the headers pays
_PLAIN_VERILOG = "+1364-2005ext+v"
# Python may already have loaded an older C++ library than the compiler's, or another build.
_SELF_CONTAINED = "-static-libstdc++ -static-libgcc -Wl,-Bsymbolic -Wl,--exclude-libs,libstdc++.a"


def overrides(parameters: Mapping[str, int]) -> list[str]:
    return [f"-G{name}={value}" for name, value in parameters.items()]


def checked_language(rtl: Rtl, array: MacArray) -> list[str]:
    """The flags with which the design's top compiles by itself, and has the right ports.

    A `.v` file is SystemVerilog if it can be, and otherwise Verilog, which has fewer keywords."""
    rtl.check_suits(array)
    if rtl == Rtl.find():
        return []
    tool, wanted = verilator(), wanted_ports(array, rtl.is_core)
    alone = ["--top-module", rtl.top, *overrides(rtl.top_parameters(array))]

    def fill(folder: Path) -> None:
        logs = []
        is_plain = any(path.suffix == ".v" for path in rtl.listed.files())
        for language in [[], [_PLAIN_VERILOG]][: 1 + is_plain]:
            flags = ["--cc", "--prefix", "Vtop", "--Mdir", "work", *ROLLED_LOOPS, *_TOLERANT]
            outcome = tool.run([*flags, *language, *alone, *rtl.listed.arguments()], folder)
            if not outcome.returncode:
                break
            logs.append(outcome.stdout)
        else:
            raise _failure(rtl, min(logs, key=lambda log: log.count("%Error")), folder)
        header = (folder / "work" / "Vtop.h").read_text()
        shutil.rmtree(folder / "work")
        check_ports(f"{rtl.top}, in {rtl.path},", header, wanted)
        (folder / "flags").write_text(" ".join(language))

    folder = _cached(array.size, [rtl.digest, alone, _TOLERANT, wanted, tool])
    return (filled_once(folder, fill) / "flags").read_text().split()


def verilate(rtl: Rtl, array: MacArray, flags: Sequence[str], harness: Sequence[Path]) -> Path:
    """The cached program that the RTL and a `harness` of C++ and control files build into."""
    language = checked_language(rtl, array)
    tool = verilator()
    arguments = [*language, *overrides(rtl.parameters(array)), *ROLLED_LOOPS, *flags]
    if not rtl.is_foreign and array.rows * array.cols <= _MOST_MACS_IN_ONE_FILE:
        arguments += ["-MAKEFLAGS", "VM_PARALLEL_BUILDS=0"]
    # Verilator's own library takes longer to compile than a small design, and suits any design.
    library = _cached("library", [flags, tool, _cpu()])

    def fill(folder: Path) -> None:
        print(f"Building the {array.size} RTL with Verilator", file=sys.stderr)
        # make cannot follow a path with a space, so it gets copies and no list of dependencies.
        work = folder / "work"
        work.mkdir()
        for path in harness:
            shutil.copy(path, work)
        common = ["--cc", "--exe", "--build", "-j", "0", *_TOLERANT]
        for path in library.glob(_LIBRARY_OBJECTS):
            shutil.copy(path, work)
            common += ["-MAKEFLAGS", f"--assume-old={path.name}"]
        files = ["--top-module", TOP, *(path.name for path in harness), *rtl.whole.arguments()]
        outcome = tool.run([*common, "--Mdir", ".", "-o", "program", *arguments, *files], work)
        if outcome.returncode:
            raise _failure(rtl, outcome.stdout, folder)
        (work / "program").rename(folder / "program")
        library.mkdir(exist_ok=True)
        for path in work.glob(_LIBRARY_OBJECTS):
            path.replace(library / path.name)
        shutil.rmtree(work)

    key = [rtl.digest, arguments, [path.read_bytes() for path in harness], tool, _cpu()]
    return filled_once(_cached(array.size, key), fill) / "program"


def shared_library(rtl: Rtl, array: MacArray) -> Path:
    """The unit behind shim.cpp, built for speed."""
    flags = [
        *("-O3", "--no-assert", "--x-assign", "fast", "--x-initial", "unique"),
        *("-CFLAGS", "-fPIC -fno-semantic-interposition", "-LDFLAGS", "-shared"),
        *("-LDFLAGS", _SELF_CONTAINED if sys.platform == "linux" else "-dynamiclib"),
        *("-MAKEFLAGS", "OPT_FAST=-O3", "-MAKEFLAGS", "OPT_GLOBAL=-O1"),
        *("-CFLAGS", "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"),
    ]
    return verilate(rtl, array, flags, [Path(__file__).with_name("shim.cpp")])


class BuildError(InputError):
    """The design does not compile. `log` is all that the tools said."""

    log = ""


def _failure(rtl: Rtl, log: str, folder: Path) -> BuildError:
    (folder / "build.log").write_text(log)
    first = re.search(r"^%Error.*", log, re.M) or re.search(r"^.*error.*", log, re.M | re.I)
    cause = re.sub(r"^%Error\S* ", "", first[0].strip()) if first else "Verilator failed"
    if lacking := re.search(r"Parameters from the command line were not found.*: (.*)", cause):
        cause = f"{rtl.top} has no parameter {lacking[1].replace(' ', ' or ')}"
    error = BuildError(
        f"the RTL in {rtl.path} does not build: {cause}; the whole log is {folder / 'build.log'}"
    )
    error.log = log
    return error


def _cached(label: str, key: object) -> Path:
    name = f"{label}-{hashlib.sha256(repr(key).encode()).hexdigest()[:20]}"
    return cache_folder() / "builds" / name


def _cpu() -> str:
    from llvmlite.binding import get_host_cpu_features, get_host_cpu_name

    return f"{get_host_cpu_name()} {get_host_cpu_features().flatten()}"
