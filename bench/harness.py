"""What every benchmark shares: its result, and timers for calls and whole processes."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple, TypeVar

PENHOLD = str(Path(sys.executable).with_name("penhold"))
_Row = TypeVar("_Row")

# A child's peak memory starts at its parent's, so a small process starts each command.
_LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(f"\\n{time.perf_counter() - start} {usage.ru_maxrss}", end="")
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Result(NamedTuple):
    work: str
    value: float
    unit: str
    at_most: float | None = None
    at_least: float | None = None

    @property
    def met(self) -> bool:
        low, high = self.at_least, self.at_most
        return (low is None or self.value >= low) and (high is None or self.value <= high)


class Process(NamedTuple):
    wall_s: float
    peak_mib: float
    output: str


def show(result: Result) -> None:
    limits = (("at most", result.at_most), ("at least", result.at_least))
    target = " ".join(f"{word} {limit:,g}" for word, limit in limits if limit is not None)
    verdict = target and f"{'met' if result.met else 'MISSED'}: {target}"
    figure = f"{result.value:,.0f}" if result.value >= 1000 else f"{result.value:.3g}"
    print(f"  {result.work:<68} {figure:>12} {result.unit:<12} {verdict}", flush=True)


def chosen_rows(rows: Mapping[str, _Row]) -> list[_Row]:
    """Those whose keys the variable `ROWS` names, or all."""
    keys = os.environ.get("ROWS", "").replace(",", " ").split() or list(rows)
    if unknown := set(keys) - set(rows):
        sys.exit(f"there is no row {min(unknown)}; choose among {', '.join(rows)}")
    return [rows[key] for key in keys]


def best_s(work: Callable[[], object], repeats: int = 3) -> float:
    """The shortest wall time of `repeats` calls."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def process(*command: object, repeats: int = 3, env: dict[str, str] | None = None) -> Process:
    """The quickest of `repeats` runs of a command, which must succeed."""
    return min(_run([str(word) for word in command], env or {}) for _ in range(repeats))


def _run(command: list[str], env: dict[str, str]) -> Process:
    launched = [sys.executable, "-S", "-c", _LAUNCHER, *command]
    printed = subprocess.check_output(launched, env=os.environ | env, text=True)
    output, _, figures = printed.rpartition("\n")
    wall_s, peak = map(float, figures.split())
    return Process(wall_s, peak / (2**20 if sys.platform == "darwin" else 2**10), output)
