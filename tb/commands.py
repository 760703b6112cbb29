"""Commands at and past their limits, and resets in their first cycles, by the thousand."""

from pathlib import Path

import numpy as np
from numpy.random import Generator

from penhold.errors import Fault, ProgramError
from penhold.spec.chip.array import MacArray
from penhold.spec.formats import PrimitiveType
from penhold.spec.matrix import COUNT_BITS, OPERAND_PAIRS
from penhold_sim.cosim.beats import Command, job_beats
from penhold_sim.cosim.lockstep import LockstepUnit
from tb.env.items import Operation
from tb.env.predictor import REFUSAL_CYCLES, Reference
from tb.random_jobs import cut_along_k, pick, plain_job
from tb.settings import REPLAY_FILE, Report, Settings
from tb.stalled_unit import StalledUnit

_ROUNDS = 150
_TRIES = 100  # in each half of a round
_FIELD_BITS = {
    **dict.fromkeys(("m", "k_tiles", "n_tiles"), COUNT_BITS),
    **dict.fromkeys(("k_last", "n_last"), 11),
    **dict.fromkeys(("act_type", "wgt_type", "scale_type", "res_type"), 5),
    "rounding": 3,
    "start": 1,
    "finish": 1,
}


class Commands:
    """The predictor says which are to be refused."""

    def __init__(self, library: Path, settings: Settings, folder: Path, report: Report) -> None:
        self._array, self._report = settings.chip.array, report
        self._random = np.random.default_rng(settings.seed)
        self._rtl = StalledUnit(self._array, library)
        self._rtl.check_cycles = settings.check_cycles
        self._unit = LockstepUnit(self._rtl, folder / REPLAY_FILE)
        self._reference = Reference(self._array)

    def run(self) -> None:
        for _ in range(_ROUNDS):
            self._after_resets(self._amid_sums())

    def _amid_sums(self) -> Command:
        """Refused commands come between the two halves of a product. Returns the second half's."""
        array, random = self._array, self._random
        m = _any_up_to(random, array.accumulator_rows)
        n = _any_up_to(random, array.accumulator_rows // m * array.cols)
        pair = pick(random, (PrimitiveType.S8,) * 2, pick(random, *sorted(OPERAND_PAIRS)))
        jobs = cut_along_k(plain_job(random, (m, array.rows + 1, n), pair), array.rows)
        first, last = (job_beats(array, job).command for job in jobs)
        self._unit.compute(jobs[0])
        self._reference.predict(Operation(first))
        for _ in range(_TRIES):
            command = _changed(random, array, pick(random, first, last, last))
            if self._reference.refusals(command):
                self._offer(command, REFUSAL_CYCLES, "amid unfinished sums")
        jobs[1].layer = "after refused commands"
        self._unit.compute(jobs[1])
        self._reference.predict(Operation(last))
        return last

    def _after_resets(self, legal: Command) -> None:
        """Each command that is not refused is reset, after which nothing may continue its sums."""
        random = self._random
        for _ in range(_TRIES):
            command = _changed(random, self._array, legal._replace(start=1, finish=0))
            cycles = pick(random, 0, 1, 2, 3, 3, 3, 3, 4, 5)
            self._offer(command, cycles, "on an idle unit")
            self._offer(command._replace(start=0), REFUSAL_CYCLES, f"after cycle {cycles} of it")

    def _offer(self, command: Command, cycles: int, when: str) -> None:
        causes = self._reference.refusals(command) if cycles >= REFUSAL_CYCLES else []
        self._report.commands += 1
        if self._rtl.refuses(command, cycles) != bool(causes):
            did = f"did not refuse, for {' and '.join(causes)}," if causes else "refused"
            raise ProgramError(Fault.MISMATCH, f"{when}, the RTL {did} {command}")


def _any_up_to(random: Generator, most: int) -> int:
    """Each length in bits is as likely."""
    return int((most + 1) ** random.random())


def _changed(random: Generator, array: MacArray, command: Command) -> Command:
    """One or two fields differ, or else the sums need about all the rows, or a few times that."""
    if random.random() < 0.4:
        m = _any_up_to(random, array.accumulator_rows)
        rows = array.accumulator_rows * pick(random, 1, random.uniform(0.5, 9))
        sides = m, max(int(rows) // m + pick(random, 0, 1), 1)
        m, n_tiles = pick(random, sides, sides[::-1])
        return command._replace(m=m, n_tiles=n_tiles)
    for _ in range(pick(random, 1, 1, 2)):
        name, bits = pick(random, *_FIELD_BITS.items())
        flipped = getattr(command, name) ^ 1 << int(random.integers(bits))
        value = pick(random, flipped, flipped, 0, _any_up_to(random, 2**bits - 1))
        command = command._replace(**{name: value})
    return command
