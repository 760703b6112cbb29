"""Commands at and past their limits, and resets in their first cycles, by the thousand."""

from pathlib import Path

import numpy as np
from numpy.random import Generator

from penhold.errors import Fault, ProgramError
from penhold.spec.chip.array import MacArray
from penhold.spec.formats import PrimitiveType
from penhold.spec.matrix import COUNT_BITS, OPERAND_PAIRS, MatrixJob
from penhold_sim.cosim.beats import Command, job_beats
from penhold_sim.cosim.lockstep import LockstepUnit
from tb.env.items import Operation
from tb.env.predictor import REFUSAL_CYCLES, Reference
from tb.random_jobs import Pair, cut_along_k, pick, plain_job
from tb.settings import REPLAY_FILE, Report, Settings
from tb.stalled_unit import StalledUnit

_ROUNDS = 200
_TRIES = 60
_MOST_TILES = 300  # along N
FIELD_BITS = {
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
        """Refused commands come after each part of a product, or of one that cuts another short,
        perhaps of the same shape. Returns the last part's."""
        random, seen = self._random, []
        sums = self._any_sums()
        for _ in range(pick(random, 1, 2, 3)):
            sums = pick(random, sums, self._any_sums())
            jobs = self._product(*sums)
            for job in jobs[: pick(random, 1, len(jobs), len(jobs))]:
                job.layer = "after refused commands"
                self._unit.compute(job)
                seen.append(job_beats(self._array, job).command)
                self._reference.predict(Operation(seen[-1]))
                for _ in range(_TRIES):
                    like = pick(random, seen[-1], *seen)
                    flags = {"start": pick(random, 0, 0, 1), "finish": pick(random, 0, 1)}
                    command = _changed(random, self._array, like._replace(**flags))
                    if self._reference.refusals(command):
                        self._offer(command, REFUSAL_CYCLES, "between products")
        cycles = int(random.integers(REFUSAL_CYCLES + 3))
        start = pick(random, 0, 1) | seen[-1].finish  # so that it is legal, and ends in a reset
        self._rtl.refuses(seen[-1]._replace(start=start, finish=pick(random, 0, 1)), cycles)
        self._reference.reset()
        self._offer(seen[-1]._replace(start=0), REFUSAL_CYCLES, f"after a reset in cycle {cycles}")
        return seen[-1]

    def _any_sums(self) -> tuple[int, int, Pair]:
        array, random = self._array, self._random
        m = _any_up_to(random, array.accumulator_rows)
        n = _any_up_to(random, min(array.accumulator_rows // m, _MOST_TILES) * array.cols)
        pair = pick(random, (PrimitiveType.S8,) * 2, pick(random, *sorted(OPERAND_PAIRS)))
        return m, n, pair

    def _product(self, m: int, n: int, pair: Pair) -> list[MatrixJob]:
        rows, random = self._array.rows, self._random
        return cut_along_k(plain_job(random, (m, rows * pick(random, 0, 1, 2) + 1, n), pair), rows)

    def _after_resets(self, legal: Command) -> None:
        """Each command that is not refused is reset, after which nothing may continue its sums."""
        random = self._random
        for _ in range(2 * _TRIES):
            like = legal._replace(start=1, finish=pick(random, 0, 0, 1))
            command = _changed(random, self._array, like)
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
    """Up to two fields differ. Or else its sums take as many rows as before in another shape, or
    about all that there are, or a few times that."""
    if random.random() < 0.4:
        own, every = command.m * command.n_tiles, array.accumulator_rows
        rows = pick(random, own, every, int(every * random.uniform(0.5, 9)))
        m = _any_up_to(random, min(rows, every) or 1)
        sides = m, max(rows // m + pick(random, 0, 1), 1)
        m, n_tiles = pick(random, sides, sides[::-1])
        return command._replace(m=m, n_tiles=n_tiles)
    for _ in range(pick(random, 0, 1, 1, 1, 2)):
        name, bits = pick(random, *FIELD_BITS.items())
        bit = 1 << int(random.integers(bits))
        flipped = getattr(command, name) ^ bit
        value = pick(random, flipped, flipped, 0, bit, _any_up_to(random, 2**bits - 1))
        command = command._replace(**{name: value})
    return command
