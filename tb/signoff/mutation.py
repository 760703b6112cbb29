"""Runs the regression on each mutant until a test kills it."""

import shutil
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec

from penhold.errors import DeviceError, InputError
from penhold.support.files import read_text
from penhold_sim.cosim.build import Rtl, shared_library
from tb.native import NATIVE_TESTS, run_native
from tb.plan import load_plan
from tb.regression import WORKERS, Target
from tb.settings import ROOT, Settings
from tb.signoff.foreign import foreign_mutants
from tb.signoff.mutants import PLANTED, Mutant, all_mutants, planted_faults, sample
from tb.signoff.schema import turn_on, write_schema
from tb.simulator import build, run_test

MUTATION_SEED = 1  # fixed, as each survivor needs a written explanation
_SMALL = "8x8"
_LARGE_EVERY = 5  # one mutant in this many meets the large array first
# These kill most.
_FIRST_TESTS = (
    "commands",
    "corners",
    "soak",
    "crosses",
    "illegal_commands",
    "counters",
    "stalls",
    "resets",
)
_NEVER_ALONE = ("smoke", "system", "network")  # they kill nothing that the others do not


class Explanation(msgspec.Struct, forbid_unknown_fields=True):
    mutants: list[str]
    equivalent: bool
    reason: str


class Fate(NamedTuple):
    mutant: Mutant
    killed_by: str | None
    explanation: Explanation | None

    @property
    def equivalent(self) -> bool:
        return not self.killed_by and self.explanation is not None and self.explanation.equivalent


def explanations(folder: Path = ROOT / "tb" / "signoff") -> dict[str, Explanation]:
    path = folder / "survivors.toml"
    try:
        text = read_text(path) if path.exists() else ""
        listed = msgspec.toml.decode(text, type=dict[str, list[Explanation]]).get("survivor", [])
    except msgspec.DecodeError as error:
        raise InputError(f"{path} is not a list of survivors: {error}") from None
    return {key: entry for entry in listed for key in entry.mutants}


@dataclass(frozen=True)
class Hunt:
    """Runs in a process of its own, as mutants are turned on for a whole process."""

    schema: Rtl
    count: int
    folder: Path
    small: str

    def killer(self, numbers: Sequence[int], chips: Sequence[str]) -> str | None:
        """The first test that fails with these mutants on."""
        turn_on(numbers, self.count)
        work = self.folder / f"mutant-{numbers[0] if numbers else 'none'}-{Path(chips[0]).stem}"
        plan = load_plan()
        tests = [test for test in [*_FIRST_TESTS, *plan.tests] if test not in _NEVER_ALONE]
        cases = (
            (self.small if test == "counters" else chip, test) for chip in chips for test in tests
        )
        for chip, test in dict.fromkeys(cases):
            settings = Settings(Target.of(chip).chip, MUTATION_SEED)
            if plan.lack(test, settings.chip.array):
                continue
            if test in NATIVE_TESTS:
                run = run_native(self.schema, test, settings, work)
            else:
                run = run_test(build(self.schema, settings.chip.array), test, settings, work)
            if run.failures and run.failures[0].startswith("no verdict"):
                raise DeviceError(f"a mutant broke the testbench; see {work}")
            if run.failures:
                shutil.rmtree(work)
                return f"{run.name} ({run.failures[0].partition(':')[0]})"
        shutil.rmtree(work)
        return None

    def killers(self, numbers: Sequence[int], chips: Sequence[str]) -> dict[int, str]:
        """Of mutants that should all survive: together if they do, and else by halves."""
        test = self.killer(numbers, chips)
        if test and not numbers:
            raise DeviceError(f"{test} fails with no mutant on; get make sim to pass first")
        if not test or len(numbers) == 1:
            return dict.fromkeys(numbers, test) if test else {}
        half = len(numbers) // 2
        return self.killers(numbers[:half], chips) | self.killers(numbers[half:], chips)


def mutate(
    rtl: Rtl, large: str, count: int, folder: Path, show: Callable[[Fate], None]
) -> list[Fate]:
    """Another's design is mutated at the `large` chip's size alone."""
    small = large if rtl.is_foreign else _SMALL
    chips = list(dict.fromkeys((large, small)))
    arrays = [Target.of(chip).chip.array for chip in chips]
    explained = explanations(rtl.folder) if rtl.is_foreign else explanations()
    if rtl.is_foreign:
        mutants, schema = foreign_mutants(rtl, arrays[0], count, MUTATION_SEED, folder)
    else:
        mutants = [*sample(all_mutants(rtl), count, MUTATION_SEED), *planted_faults(rtl)]
        schema = write_schema(rtl, mutants, folder / "rtl")
    hunt = Hunt(schema, len(mutants), folder, small)
    with ThreadPoolExecutor(WORKERS) as threads:
        builds = (shared_library, build)
        for made in [threads.submit(make, hunt.schema, each) for each in arrays for make in builds]:
            made.result()

    expected = [number for number, mutant in enumerate(mutants) if mutant.key in explained]
    fates = []
    with ProcessPoolExecutor(WORKERS) as pool:
        # These runs also show that the tests pass on the copy, so that a failure is a kill.
        together = [pool.submit(hunt.killers, expected, [chip]) for chip in chips]
        alone = {
            number: pool.submit(hunt.killer, [number], _chips(number, mutant, chips))
            for number, mutant in enumerate(mutants)
            if number not in expected
        }
        killed = {number: test for each in together for number, test in each.result().items()}
        if expected and len(killed) == len(expected):
            pool.submit(hunt.killers, [], chips[::-1]).result()
        for number, mutant in enumerate(mutants):
            test = alone[number].result() if number in alone else killed.get(number)
            fates.append(Fate(mutant, test, explained.get(mutant.key)))
            show(fates[-1])
    return fates


def _chips(number: int, mutant: Mutant, large_first: list[str]) -> list[str]:
    if mutant.kind == PLANTED:
        return large_first[:1]
    return large_first[::-1] if number % _LARGE_EVERY else large_first
