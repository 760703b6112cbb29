"""Builds the unit for cocotb, and runs one test in a process of its own.

Each test so starts from its own random state, and an assertion that fires ends only that test.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import time
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
from cocotb_tools import config
from cocotb_tools.check_results import get_results
from find_libpython import find_libpython

from penhold.spec.chip.array import MacArray
from penhold_sim.cosim.build import TOP, Rtl, verilate
from tb.settings import REPORT_FILE, ROOT, SETTINGS_FILE, Report, Settings

WAVES_FILE = "dump.vcd"
_LIMIT_S = 3600
_MOST_TOGGLED_MACS = 64  # each adds thousands of points, which every test has to write out
_PORTS = ROOT / "tb" / "ports.vlt"


@dataclass(frozen=True)
class Run:
    test: str
    settings: Settings
    folder: Path
    report: Report
    failures: list[str]
    wall_s: float

    @property
    def name(self) -> str:
        return f"{self.settings.size} {self.test}"


def build(rtl: Rtl, array: MacArray, *, coverage: bool = False, waves: bool = False) -> Path:
    libraries = shlex.quote(str(config.libs_dir))
    flags = [
        *("--vpi", "--prefix", "Vtop", "--timescale", "1ns/1ps", "--assert"),
        *("--x-assign", "unique", "--x-initial", "unique"),
        *("-LDFLAGS", f"-Wl,-rpath,{libraries} -L{libraries} -lcocotbvpi_verilator"),
        # Python sets the pace, so a quick build is worth more than quick code. But Verilator's
        # own library takes seconds to write out the coverage, unless it is optimised.
        *("-MAKEFLAGS", "OPT_FAST=-O0", "-MAKEFLAGS", f"OPT_GLOBAL=-O{int(coverage)}"),
    ]
    if coverage:
        flags += ["--coverage-line"]
    if coverage and array.rows * array.cols <= _MOST_TOGGLED_MACS:
        flags += ["--coverage-toggle", "--coverage-max-width", "1024"]
    if waves:
        flags += ["--trace", "--trace-structs"]
    main = config.share_dir / "lib" / "verilator" / "verilator.cpp"
    return verilate(rtl, array, flags, [main, _PORTS])


def fresh_folder(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)


def run_test(
    program: Path,
    test: str,
    settings: Settings,
    folder: Path,
    arguments: Sequence[str] = (),
    limit_s: float = _LIMIT_S,
) -> Run:
    fresh_folder(folder)
    (folder / SETTINGS_FILE).write_bytes(msgspec.json.encode(settings))
    power_up = settings.seed + zlib.crc32(test.encode())  # each test has a state of its own
    state = ["+verilator+rand+reset+2", f"+verilator+seed+{power_up % (2**31 - 1) + 1}"]
    started_s = time.perf_counter()
    with (folder / "sim.log").open("w") as log:
        try:
            subprocess.run(
                [program, *arguments, *state],
                cwd=folder,
                env=_environment(test, settings.seed),
                stdout=log,
                stderr=subprocess.STDOUT,
                timeout=limit_s,
            )
        except subprocess.TimeoutExpired:
            print(f"\n%Error: no end after {limit_s:.0f} s", file=log)
    report = Report()
    if (folder / REPORT_FILE).exists():
        report = msgspec.json.decode((folder / REPORT_FILE).read_bytes(), type=Report)
    failures = report.failures or ([] if _passed(folder, report) else [_cause(folder / "sim.log")])
    return Run(test, settings, folder, report, failures, time.perf_counter() - started_s)


def _passed(folder: Path, report: Report) -> bool:
    """The simulator's exit status says nothing, so count the tests in its results."""
    results = folder / "results.xml"
    return report.commands > 0 and results.exists() and get_results(results) == (1, 0)


def _cause(log: Path) -> str:
    text = log.read_text(errors="replace")
    if fired := re.search(r"Assertion failed in (\S+?):? ", text):
        return f"assertion: {fired[1]}"
    errors = re.findall(r"^.*(?:Error|Exception).*$", text, re.MULTILINE)
    return f"no verdict: {errors[-1].strip() if errors else 'the simulator ended early'}"


def _environment(test: str, seed: int) -> dict[str, str]:
    return os.environ | {
        "GPI_USERS": f"{find_libpython()};{config.pygpi_entry_point()}",
        "PYGPI_PYTHON_BIN": sys.executable,
        "PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path]),
        "OPENBLAS_NUM_THREADS": "1",
        "COCOTB_TOPLEVEL": TOP,
        "COCOTB_TEST_MODULES": "tb.env.tests",
        "COCOTB_TEST_FILTER": rf"\.{test}$",
        "COCOTB_RANDOM_SEED": str(seed),
        "COCOTB_RESULTS_FILE": "results.xml",
        "COCOTB_REWRITE_ASSERTION_FILES": "",
        "COCOTB_TRUST_INERTIAL_WRITES": "1",
    }
