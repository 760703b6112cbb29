"""Rare values through the natively clocked RTL, in lockstep with the model."""

from dataclasses import replace
from itertools import chain

from penhold.spec.formats import PrimitiveType
from tb import corner_jobs, crossed_jobs
from tb.lockstep_run import LockstepRun

_P = PrimitiveType


class Corners(LockstepRun):
    def run(self) -> None:
        array, random = self.array, self.random
        m, n = min(16, array.accumulator_rows), 8 * array.cols
        scales_integers = array.output_stage and not self._plain[0].is_float
        for job in corner_jobs.integer_grids(random, self._plain) if scales_integers else ():
            self._do([job], "every exponent")
        for job in corner_jobs.long_tails(random, 2048, self._plain) if scales_integers else ():
            self._do([job], "hard roundings")
        for _ in range(100 * scales_integers):
            self._do([corner_jobs.hard_roundings(random, 256, self._plain)], "hard roundings")
            self._do([corner_jobs.hard_totals(random, min(2, m), 256, self._plain)], "hard totals")
            self._do([corner_jobs.extreme_integers(random, 256, self._plain)], "extreme integers")
        if (_P.BF16, _P.BF16) not in self._pairs:
            return
        grids = corner_jobs.exponent_grids(random, array)
        edges = corner_jobs.window_edges(random, array) if array.is_complete else ()
        blocks = crossed_jobs.extreme_blocks(random, array) if array.is_complete else ()
        for job in chain(grids, edges, blocks, corner_jobs.specials_in_every_cell(random, array)):
            step = array.accumulator_rows
            parts = (job.activations[top : top + step] for top in range(0, job.shape[0], step))
            self._do([replace(job, activations=part) for part in parts], "every exponent")
        for _ in range(self._share(20)):
            self._do([corner_jobs.full_trees(random, array, n)], "full trees")
        for _ in range(self._share(300)):
            self._do([corner_jobs.hard_sums(random, array, m, n)], "hard sums")
            self._do([corner_jobs.extreme_operands(random, array, m, n)], "extreme operands")
        for number in range(self._share(600) * array.is_complete):
            self._do([corner_jobs.hard_weights(random, array, n, number % 3 > 0)], "hard weights")
            self._do([corner_jobs.hard_clamps(random, n // 4)], "hard clamps")
