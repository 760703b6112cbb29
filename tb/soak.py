"""Random jobs through the natively clocked RTL, in lockstep with the model.

It runs a hundred times as many cycles as the pyuvm tests can, so it finds what is rare: a value, a
size, or a meeting of stalls and a reset.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import cycle, islice, product

import numpy as np

from penhold.errors import Fault, ProgramError
from penhold.spec.formats import Array, PrimitiveType, integer_range
from penhold.spec.matrix import MatrixJob, matrix_cycles
from penhold_sim.cosim.beats import job_beats
from penhold_sim.cosim.rtl_unit import RtlMatrixUnit
from tb.declaration import flight_cycles
from tb.lockstep_run import LockstepRun
from tb.random_jobs import (
    Pair,
    as_declared,
    cut_along_k,
    pick,
    plain_job,
    random_jobs,
)

_P = PrimitiveType
_MOST_SWEPT = 1024
_WRAPPING_K = 140_000


class Soak(LockstepRun):
    def run(self) -> None:
        self.values(self._share(4000), most_rows=6, most_tiles=3)
        self.stalls()
        self.every_gap()
        self.every_arrival()
        self.full_queues()
        self.stalls_amid_sums()
        self.resets()
        self.power_ups()
        self.every_format_in_every_row()
        self.every_size()
        if self.array.dataflow != "penhold":
            self.long_sums()

    def values(self, count: int, most_rows: int, most_tiles: int) -> None:
        """Half are BF16, which has the most ways to go wrong."""
        both = (each for pair in self._pairs for each in (pair, (_P.BF16, _P.BF16)))
        pairs = cycle(each for each in both if each in self._pairs)
        for number, pair in enumerate(islice(pairs, count)):
            jobs = random_jobs(self.random, self.array, pair, most_rows, most_tiles)
            self._rtl.noise = self.random if number % 5 < 2 else None
            self._do(jobs, "values", None if number % 3 else self._stalls.any)
        self._rtl.noise = None

    def stalls(self) -> None:
        """Where there are block scales, a job in three has one for each weight."""
        for number in range(self._share(2000)):
            pair = self._plain if number % 3 else self._any_pair()
            job = self._scaled(self._short_tiles(pair, most_results=24))
            self._do([job], "stalls", self._stalls.any)
        for _ in range(self._share(600)):
            job = self._scaled(self._short_tiles(self._any_pair(), most_results=12))
            self._do(
                [job], "stalls", pick(self.random, self._stalls.periodic, self._stalls.together)
            )

    def every_gap(self) -> None:
        """One stream stops once, from each cycle in turn, while the rest run at their full rate."""
        array, random = self.array, self.random
        for m, pair in (1, self._any_pair()), (3, self._plain), (40, self._any_pair()):
            shape = min(m, array.accumulator_rows), 2 * array.rows, 2 * array.cols
            job = as_declared(self._scaled(plain_job(random, shape, pair)), array)
            due = matrix_cycles(array, *job.shape)
            starts = random.permutation(due)[: self._share(250)].tolist()
            gaps = ((start, gap) for start in starts for gap in self._stalls.gaps(start, due))
            self._repeat(job, "with a stream stopped from cycle", gaps)

    def every_arrival(self) -> None:
        """The last channel values come in each cycle in turn, as slow results fill their queue."""
        array, random = self.array, self.random
        shape = min(flight_cycles(array) + 4, array.accumulator_rows), 1, 3 * array.cols
        job = as_declared(plain_job(random, shape, self._plain), array)
        due = 2 * matrix_cycles(array, *shape)
        cycles = random.permutation(due)[: self._share(due)].tolist()
        arrivals = ((each, self._stalls.third_channels(each, due)) for each in cycles)
        self._repeat(job, "with its last channel values in cycle", arrivals)

    def full_queues(self) -> None:
        """Commands long enough to fill every queue, and to meet there with all that can happen."""
        array, random = self.array, self.random
        for number in range(self._share(300)):
            m = min(pick(random, 1, 2, 3, 4, 5, 8, 10, 20, 30), array.accumulator_rows)
            job = plain_job(random, (m, 1, int(random.integers(8, 40)) * array.cols), self._plain)
            self._do([job], "full queues", self._stalls.long if number < 40 else self._stalls.slow)
        for m, k_tiles in islice(product((1, 2, 3, 5, 9, 40), (1, 2, 3)), self._share(18)):
            m, pair = min(m, array.accumulator_rows), pick(random, self._plain, self._any_pair())
            shape = m, k_tiles * array.rows, (2 * flight_cycles(array) // m + 2) * array.cols
            stalls = partial(self._stalls.dammed, matrix_cycles(array, *shape))
            self._do([plain_job(random, shape, pair)], "full queues", stalls)

    def stalls_amid_sums(self) -> None:
        """Unfinished sums lie in other rows for each tile along N, and stalls vary the distance
        between two adds to one. A few products take every row, and some columns are not finite."""
        array, random = self.array, self.random
        for number in range(self._share(500)):
            m = int(random.integers(1, min(8, array.accumulator_rows) + 1))
            most = array.accumulator_rows // m
            n_tiles = most if number % 40 == 0 else min(pick(random, 1, 2, 3, 5), most)
            step = array.rows * pick(random, 2, 3)
            pair = pick(random, self._plain, self._any_pair())
            job = plain_job(random, (m, 2 * step, n_tiles * array.cols), pair)
            if number % 3 == 0 and (_P.BF16, _P.BF16) in self._pairs:
                job = plain_job(random, job.shape, (_P.BF16, _P.BF16))
                job.weights[0, random.random(job.shape[2]) < 0.3] = pick(random, np.inf, np.nan)
            stalls = self._stalls.stop_and_go if number % 2 == 0 else self._stalls.any
            self._do(cut_along_k(job, step), "stalls amid sums", stalls)
        shape = min(48, array.accumulator_rows // 2), 2 * array.rows, 2 * array.cols
        for _ in range(self._share(100) * (array.accumulator_rows > 1)):
            jobs = cut_along_k(plain_job(random, shape, self._plain), array.rows)
            self._do(jobs, "stalls amid sums", pick(random, self._stalls.any, self._stalls.long))

    def resets(self) -> None:
        """A command is reset at its limit, with its streams still on offer. Then each stream of a
        small job comes late in turn, which shows any beat or credit that the reset left behind."""
        array, rtl, wait = self.array, self._rtl, flight_cycles(self.array)
        small = as_declared(plain_job(self.random, (1, 1, 2 * array.cols), self._plain), array)
        self._do([small], "resets")
        proof, limit = job_beats(array, small), 16 * (matrix_cycles(array, *small.shape) + wait)
        wanted, turn = rtl.clock(proof, limit, small.place)[0], np.arange(limit) // wait
        late = [np.select([turn < 1, turn < 2, turn < 3], [held, 12, 8]) for held in (13, 14)]
        patterns = cycle(pattern.astype(np.uint8) for pattern in late)
        for _ in range(self._share(600)):
            job = as_declared(self._short_tiles(self._plain, most_results=160), array)
            beats, longest = job_beats(array, job), min(matrix_cycles(array, *job.shape), 5 * wait)
            for cycles in self.random.integers(1, longest, 20).tolist():
                rtl.stalls = self._stalls.any()
                with suppress(ProgramError):
                    rtl.clock(beats, cycles, job.place)
                rtl.stalls, place = next(patterns), f"after a reset in cycle {cycles} of a command"
                if (rtl.clock(proof, limit, place)[0] != wanted).any():
                    raise ProgramError(Fault.MISMATCH, f"{place}: the next one's results are wrong")

    def power_ups(self) -> None:
        """A register that the reset misses may start at its right value, so try many states."""
        array = self.array
        shape = min(2, array.accumulator_rows), 1, 2 * array.cols
        job = as_declared(plain_job(self.random, shape, self._plain), array)
        self._do([job], "power-ups")
        beats, limit = job_beats(array, job), 16 * matrix_cycles(array, *job.shape)
        wanted, _, cycles = self._rtl.clock(beats, limit, job.place)
        for seed in self.random.integers(1, 1 << 31, self._share(300)).tolist():
            place = f"after powering up in random state {seed}"
            results, _, taken = RtlMatrixUnit(array, self._library, seed).clock(beats, limit, place)
            if (results != wanted).any() or taken != cycles:
                raise ProgramError(Fault.MISMATCH, f"{place}: its results or cycles are wrong")

    def every_format_in_every_row(self) -> None:
        array = self.array
        for pair, n_tiles in islice(zip(self._pairs, cycle((1, 2, 4, 1))), self._share(100)):
            if array.accumulator_rows % n_tiles:
                n_tiles = 1
            shape = array.accumulator_rows // n_tiles, array.rows + 2, n_tiles * array.cols
            self._do(cut_along_k(plain_job(self.random, shape, pair), array.rows), "every row")

    def every_size(self) -> None:
        """Each M, with sums held and not, and each lower count of tiles along K and along N."""
        array, random = self.array, self.random
        for m in self._sizes(array.accumulator_rows):
            self._do([plain_job(random, (m, array.rows + 1, 1), self._plain)], "every size")
            if 2 * m <= array.accumulator_rows:
                held = plain_job(random, (m, 2, array.cols + 1), self._plain)
                self._do(cut_along_k(held, 1), "every size")
        for tiles in self._sizes(130):
            k, n = (tiles * size - int(random.integers(size)) for size in (array.rows, array.cols))
            jobs = [plain_job(random, shape, self._plain) for shape in ((1, k, 1), (1, 1, n))]
            self._do(jobs, "every size")

    def long_sums(self) -> None:
        """The largest products of each sign, until the sums wrap, so that they need every bit."""
        for pair in (pair for pair in self._pairs if pair[0].bits == pair[1].bits == 8):
            if not pair[0].is_float:
                job = plain_job(self.random, (2, _WRAPPING_K, 2), pair)
                job.activations.T[:], job.weights[:] = map(integer_range, pair)
                self._do([job], "long sums")

    def _repeat(self, job: MatrixJob, what: str, stalls: Iterable[tuple[int, Array]]) -> None:
        """The model checks the job once, and its results are then the same under each pattern."""
        array, rtl = self.array, self._rtl
        self._do([job], "every gap")
        beats = job_beats(array, job)
        limit = 16 * (matrix_cycles(array, *job.shape) + flight_cycles(array))
        wanted = rtl.clock(beats, limit, job.place)[0]
        for when, pattern in stalls:
            rtl.stalls, place = pattern, f"{what} {when} of a command"
            if (rtl.clock(beats, limit, place)[0] != wanted).any():
                raise ProgramError(Fault.MISMATCH, f"{place}: its results are wrong")

    def _scaled(self, job: MatrixJob) -> MatrixJob:
        if job.activation_type.is_float and self.array.formats("scales"):
            job.block_scales = self.random.uniform(1, 2, job.weights.shape).astype(np.float32)
        return job

    def _short_tiles(self, pair: Pair, most_results: int) -> MatrixJob:
        """These keep all the streams busy at once."""
        array, random = self.array, self.random
        m = min(random.choice([1, 1, 2, 3, 4, 5, 6, 20, 70]), array.accumulator_rows)
        k = random.integers(1, random.choice([1, 1, 3]) * array.rows + 1)
        n = random.integers(1, min(2 + most_results // m, 26) * array.cols + 1)
        return plain_job(random, (int(m), int(k), int(n)), pair)

    def _sizes(self, most: int) -> Iterator[int]:
        count = self._share(min(most, _MOST_SWEPT, _MOST_SWEPT**2 // most))
        yield from sorted({most, *(1 + self.random.permutation(most)[:count]).tolist()})
