"""Runs tests over chips and seeds, side by side, and sums them up."""

import os
import shlex
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from multiprocessing import get_context
from pathlib import Path
from xml.etree import ElementTree

import msgspec

from penhold.errors import InputError
from penhold.spec.chip import Chip, load_chip
from penhold.support.files import atomic_write
from penhold_sim.cosim.backends import answering_library
from penhold_sim.cosim.build import checked_language, overrides
from penhold_sim.cosim.design import Rtl
from penhold_sim.cosim.toolchain import verilator
from tb.code_coverage import CodeCoverage, Score, merge_coverage
from tb.native import NATIVE_TESTS, run_native
from tb.plan import arrays_of, load_plan, missed_bins, planned_bins
from tb.settings import REPLAY_FILE, ROOT, Settings
from tb.simulator import WAVES_FILE, Run, build, run_test

WORKERS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
_SOME_TARGETS_ONLY = {  # of the standard ones, by place
    **dict.fromkeys(("system", "network", "counters"), (0,)),
    **dict.fromkeys(("soak", "corners", "commands"), (0, 1)),
    "crosses": (1,),
}


@dataclass(frozen=True)
class Target:
    """A chip to test, and what `CHIP=` takes to choose it again."""

    chip: Chip
    source: str

    @classmethod
    def of(cls, source: str) -> "Target":
        shipped = ROOT / "tb" / "chips" / f"{source.lower()}.toml"
        chip = load_chip(shipped if source.isalnum() and shipped.exists() else source)
        if chip.array.is_ideal:  # not fitted yet; but no RTL has room for any number of sums
            chip = load_chip(chip, {"array.latency_cycles": 1})
        return cls(chip, source)


def standard_targets() -> list[Target]:
    """The first is the one for code coverage and for whole networks."""
    return [Target.of(name) for name in ("tiny", "edge", "16x32", "5x3")]


def targets_for(rtl: Rtl, chip: str | None) -> list[Target]:
    """With no chip, another's design takes the `chip.toml` beside it."""
    if chip:
        return [Target.of(chip)]
    if rtl.is_foreign and (rtl.folder / "chip.toml").is_file():
        return [Target.of(str(rtl.folder / "chip.toml"))]
    if rtl.is_core:
        raise InputError(f"{rtl.folder} has no chip.toml; give CHIP=FILE, which declares the array")
    return standard_targets()


@dataclass(frozen=True)
class Regression:
    rtl: Rtl
    targets: Sequence[Target]
    folder: Path
    check_cycles: bool = True
    waves: bool = False
    replay: str | None = None
    coverage: bool = True

    def run(
        self, tests: Sequence[str], seeds: Iterable[int], show: Callable[[Run], None]
    ) -> list[Run]:
        plan = load_plan()
        work = [
            (target, test, seed)
            for seed in seeds
            for number, target in enumerate(self.targets)
            for test in tests
            if (len(self.targets) == 1 or number in _SOME_TARGETS_ONLY.get(test, [number]))
            and not plan.lack(test, target.chip.array)
        ]
        runs = []
        for target in self.targets if self.rtl.is_foreign else ():
            answering_library(self.rtl, target.chip.array)  # one message, not one for each test
        with ProcessPoolExecutor(WORKERS, get_context("spawn")) as pool:
            if set(tests) - NATIVE_TESTS.keys():
                list(pool.map(self._program, self.targets))
            for run in pool.map(self._run, *zip(*work, strict=True)):
                show(run)
                runs.append(run)
        return runs

    def waveform(self, run: Run) -> Path | None:
        """The waveform of a run, which is repeated if it has none."""
        if run.test in NATIVE_TESTS:
            return None
        if not self.waves:
            replace(self, waves=True)._run(self._target_of(run), run.test, run.settings.seed)
        return run.folder / WAVES_FILE

    def explanation(self, run: Run) -> list[str]:
        """A wrong element at each stage, from a repeat of its test or of its replay file."""
        program, folder = self._program(self._target_of(run)), run.folder / "explained"
        if (replay := run.folder / REPLAY_FILE).exists():
            settings = msgspec.structs.replace(run.settings, replay=str(replay))
            run = run_test(program, "replay", settings, folder)
            if not run.failures:
                return [f"The oracle passes {replay}: suspect a stall, a reset or the model."]
        if run.report.first_wrong is None:
            return []
        settings = msgspec.structs.replace(run.settings, explain=run.report.first_wrong)
        return run_test(program, run.test, settings, folder).report.explanation

    def command(self, run: Run) -> str:
        """What a user types to repeat a run."""
        words = ["make", "sim", f"TEST={run.test}", f"CHIP={self._target_of(run).source}"]
        if self.replay:
            words[2:] = [f"REPLAY={self.replay}"]
        words.append(f"SEED={run.settings.seed}")
        if self.rtl != Rtl.find():
            words.append(f"RTL={self.rtl.path}")
        if not self.check_cycles:
            words.append("CHECK=values")
        return shlex.join([*words, "WAVES=1"])

    def code_coverage(self, runs: Iterable[Run]) -> CodeCoverage:
        files = (path for run in runs for path in run.folder.glob("coverage.dat"))
        return merge_coverage(files, self.rtl)

    def _target_of(self, run: Run) -> Target:
        return next(target for target in self.targets if target.chip == run.settings.chip)

    def _program(self, target: Target) -> Path:
        coverage = self.coverage and target == self.targets[0]
        return build(self.rtl, target.chip.array, coverage=coverage, waves=self.waves)

    def _run(self, target: Target, test: str, seed: int) -> Run:
        settings = Settings(target.chip, seed, self.check_cycles, self.replay)
        folder = self.folder / f"{settings.size}-{test}-{seed}"
        if test in NATIVE_TESTS:
            return run_native(self.rtl, test, settings, folder)
        arguments = ["--trace", "--trace-flush"] if self.waves else []
        return run_test(self._program(target), test, settings, folder, arguments)


def lint_messages(rtl: Rtl, targets: Sequence[Target]) -> str:
    """What Verilator's -Wall says, at the first size where it objects."""
    for array in (target.chip.array for target in targets):
        flags = ["--lint-only", "-Wall", "--assert", "--no-timing", *checked_language(rtl, array)]
        flags += ["--top-module", rtl.top, *overrides(rtl.top_parameters(array))]
        outcome = verilator().run([*flags, *rtl.listed.arguments()])
        if outcome.returncode:
            return outcome.stdout
    return ""


def functional_score(runs: Sequence[Run]) -> Score:
    total = sum(map(len, planned_bins(arrays_of(runs)).values()))
    return Score(total - sum(map(len, missed_bins(runs).values())), total)


def write_junit(path: Path, cases: Iterable[tuple[str, str, float, Sequence[str]]]) -> None:
    """Each case is a group, a name, its seconds and its failures."""
    suite = ElementTree.Element("testsuite", name="matrix_unit")
    for group, name, seconds, failures in cases:
        case = ElementTree.SubElement(
            suite, "testcase", classname=group, name=name, time=f"{seconds:.2f}"
        )
        if failures:
            ElementTree.SubElement(case, "failure", message=failures[0]).text = "\n".join(failures)
    suite.set("tests", str(len(suite)))
    suite.set("failures", str(len(suite.findall("*/failure"))))
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as stream:
        ElementTree.ElementTree(suite).write(stream, "utf-8", xml_declaration=True)


def junit_cases(runs: Iterable[Run]) -> list[tuple[str, str, float, Sequence[str]]]:
    return [
        (run.settings.size, f"{run.test} seed {run.settings.seed}", run.wall_s, run.failures)
        for run in runs
    ]
