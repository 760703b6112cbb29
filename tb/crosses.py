"""Features in pairs and threes, through the natively clocked RTL, in lockstep with the model.

The other tests vary one thing at a time, and keep their large jobs plain.
"""

from dataclasses import replace
from itertools import product

from penhold.spec.formats import PrimitiveType, Rounding
from penhold.spec.matrix import RESULT_TYPES, MatrixJob
from tb.crossed_jobs import any_shape, crossed_product, in_parts, soiling_job, tied_product
from tb.lockstep_run import LockstepRun
from tb.random_jobs import pick, plain_job

_LAYERS = (1, 130), (3, 66), (40, 33), (260, 17), (1024, 9)  # M, and the tiles along K and N
_MOST_ROWS = 4096
_WRAPPING_K, _PARTS = 35_840, 20


class Crosses(LockstepRun):
    def run(self) -> None:
        self.products(self._share(2000), least_work=4, most_work=600)
        self.every_mode_in_every_row()
        self.products(self._share(300), least_work=2000, most_work=20_000)
        self.layers()
        self.long_sums_in_every_row()

    def products(self, count: int, least_work: int, most_work: int) -> None:
        """Some cut another product short, and some follow a job full of NaNs."""
        array, random = self.array, self.random
        for _ in range(count):
            work = least_work * (most_work / least_work) ** random.random()
            parts, pair = pick(random, 1, 1, 2, 3, 3, 4), pick(random, *self._pairs)
            shape = any_shape(random, array, work, is_held=parts > 1)
            jobs = crossed_product(random, array, pair, shape, parts)
            if random.random() < 0.15:
                self._do([soiling_job(random, array, pick(random, *self._pairs))], "soiling")
            if random.random() < 0.15:
                m, _, n = shape
                held = m, array.rows, min(n, array.accumulator_rows // m * array.cols)
                other = crossed_product(random, array, pick(random, *self._pairs), held, 2)
                self._do(other[:1], "abandoned")
            self._do_somehow(jobs, "crosses")

    def layers(self) -> None:
        """Long along all three sides at once, as a language model's are; and then its vocabulary,
        which has more tiles along N than the accumulators have rows."""
        array, random = self.array, self.random
        for m, side in _LAYERS:
            tiles = self._share(side)
            shape = min(m, array.accumulator_rows), tiles * array.rows, tiles * array.cols
            pair = self._plain if side > 100 or m > 100 else self._any_pair()
            self._do(crossed_product(random, array, pair, shape, 1), "layers")
        tiles = self._share(min(array.accumulator_rows, _MOST_ROWS) * 3 // 2 + 1)
        shape = 1, 2 * array.rows, tiles * array.cols - array.cols // 2
        self._rtl.noise = random
        self._do(crossed_product(random, array, self._plain, shape, 1), "layers")
        self._rtl.noise = None

    def every_mode_in_every_row(self) -> None:
        """Ties and bounds, for each kind of sum, result and rounding, with sums held and not."""
        array, random = self.array, self.random
        modes = list(product((False, True), sorted(RESULT_TYPES), Rounding, (1, 2)))
        for number in random.permutation(len(modes))[: self._share(len(modes))]:
            is_float, result_type, rounding, parts = modes[number]
            pairs = [pair for pair in self._pairs if pair[0].is_float == is_float] or self._pairs
            small = tied_product(random, pick(random, *pairs), result_type, rounding)
            n_tiles = min(pick(random, 1, 1, 2, 4) if parts > 1 else 1, array.accumulator_rows)
            m, n = array.accumulator_rows // n_tiles, n_tiles * array.cols
            self._do_somehow(in_parts(random, small, m, [3] * parts, n), "every mode")

    def long_sums_in_every_row(self) -> None:
        """One command of great products, again and again, until the sums pass 2^31."""
        array, random, pair = self.array, self.random, (PrimitiveType.U8,) * 2
        if pair not in self._pairs or not array.accumulators:
            return
        m = min(array.accumulator_rows, 32 * array.rows, self._share(1024))
        job = plain_job(random, (m, _WRAPPING_K // _PARTS, array.cols), pair)
        job.activations |= 0xF8
        job.weights[:, ::2] |= 0xF8
        parts = [replace(job, start=n == 0, finish=n == _PARTS - 1) for n in range(_PARTS)]
        self._do(parts, "long sums")

    def _do_somehow(self, jobs: list[MatrixJob], part: str) -> None:
        random = self.random
        self._rtl.noise = random if random.random() < 0.25 else None
        self._do(jobs, part, self._stalls.of_any_kind if random.random() < 0.5 else None)
        self._rtl.noise = None
