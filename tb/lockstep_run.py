"""What the fast tests of random jobs share: a unit in lockstep, its stalls and its report."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from penhold.spec.chip.array import MacArray
from penhold.spec.formats import Array, PrimitiveType
from penhold.spec.matrix import INTEGER_OPERANDS, MatrixJob
from penhold_sim.cosim.beats import Command
from penhold_sim.cosim.lockstep import LockstepUnit
from tb.commands import FIELD_BITS
from tb.declaration import pair_names
from tb.random_jobs import (
    Pair,
    as_declared,
    pick,
)
from tb.settings import REPLAY_FILE, Report, Settings
from tb.stall_patterns import StallPatterns
from tb.stalled_unit import StalledUnit

_P = PrimitiveType
Stalls = Callable[[], Array]

_FIELD_LIMITS = [2 ** FIELD_BITS.get(name, 32) for name in Command._fields]
_NO_STALLS = np.zeros(0, np.uint8)
_WHOLE_MACS = 32 * 32  # a larger array does a share of the work


class LockstepRun:
    """A difference raises the lockstep backend's error."""

    def __init__(self, library: Path, settings: Settings, folder: Path, report: Report) -> None:
        self.array: MacArray = settings.chip.array
        self.random = np.random.default_rng(settings.seed)
        self.macs = 0
        self._pairs = sorted(
            (PrimitiveType[a], PrimitiveType[w]) for a, w in pair_names(self.array)
        )
        self._plain = (_P.S8, _P.S8) if (_P.S8, _P.S8) in self._pairs else self._pairs[0]
        self._report, self._library = report, library
        self._rtl = StalledUnit(self.array, library)
        self._rtl.check_cycles = settings.check_cycles
        self._unit = LockstepUnit(self._rtl, folder / REPLAY_FILE)
        self._stalls = StallPatterns(self.random, self.array)

    def _do(self, jobs: list[MatrixJob], part: str, stalls: Stalls | None = None) -> None:
        report, stalled = self._report, stalls is not None
        for job in (as_declared(each, self.array) for each in jobs):
            self._rtl.stalls = stalls() if stalls else _NO_STALLS
            self._rtl.follower_flips = self._follower_flips() if stalls else None
            job.layer, job.instruction = part + ", stalled" * stalled, report.commands
            report.commands += 1
            self._unit.compute(job)  # unlike `run`, this goes on past a NaN
            m, k, n = job.shape
            self.macs += m * k * n
            report.timed_commands += self._rtl.check_cycles and not stalled
            report.results += job.finish * m * -(-n // self.array.cols)
        report.clocks, self._rtl.follower_flips = self._rtl.rtl_cycles, None

    def _follower_flips(self) -> Command | None:
        """Any bits will do, as it is never taken. Only Penhold's dataflow promises that.

        Half differ from the command in few fields, as a layer's next command does.
        """
        random = self.random
        if self.array.dataflow != "penhold" or random.random() < 0.2:
            return None
        differs = random.random(len(_FIELD_LIMITS)) < pick(random, 1, 0.25)
        return Command(*(random.integers(0, _FIELD_LIMITS) * differs).tolist())

    def _any_pair(self) -> Pair:
        floats = [pair for pair in self._pairs if pair[0] not in INTEGER_OPERANDS] or self._pairs
        return floats[self.random.integers(len(floats))]

    def _share(self, count: int) -> int:
        return max(4, min(count, count * _WHOLE_MACS // (self.array.rows * self.array.cols)))
