"""The `rtl` backend's unit, as the fast tests drive it."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from penhold.spec.formats import Array
from penhold.spec.matrix import MatrixJob, matrix_cycles
from penhold_sim.card.matrix.model import Outcome
from penhold_sim.cosim.beats import Beats, Command, codes, job_beats
from penhold_sim.cosim.rtl_unit import REFUSED, STREAMS_SHAPE, RtlMatrixUnit

_GOING_IN = [0, 1, 2, 5]  # of shim.cpp's streams


class StalledUnit(RtlMatrixUnit):
    """Shows a job's stated cycles where others are allowed: under stalls, or when unchecked."""

    check_cycles = True
    noise: Generator | None = None  # for the lanes past a ragged edge
    # Behind each command waits a copy with these bits flipped, and a beat on each stream.
    follower_flips: Command | None = None

    def compute(self, job: MatrixJob) -> Outcome:
        outcome, due = super().compute(job), matrix_cycles(self.array, *job.shape)
        is_excused = not self.check_cycles or (len(self.stalls) and outcome.cycles > due)
        return outcome._replace(cycles=due) if is_excused else outcome

    def refuses(self, command: Command, cycles: int) -> bool:
        """Offer it with no beats. If it has not ended in so many cycles, the unit is reset."""
        return self._drive(command, np.zeros(STREAMS_SHAPE, np.int64), cycles) == REFUSED

    def _drive(self, command: Command, streams: Array, limit_cycles: int) -> int:
        if self.follower_flips is None:
            return super()._drive(command, streams, limit_cycles)
        fields = np.array(command, np.uint32) ^ np.array(self.follower_flips, np.uint32)
        streams[-1, :3] = fields.ctypes.data, fields.nbytes, 1
        due = streams[:, 3].copy()
        streams[_GOING_IN, 3] += due[_GOING_IN] > 0
        cycles = super()._drive(command, streams, limit_cycles)
        streams[:, 3] = due
        return cycles

    def _beats(self, job: MatrixJob) -> Beats:
        beats, random = job_beats(self.array, job), self.noise
        if random is None:
            return beats
        plain = replace(job, block_scales=None, block_zero_points=None)
        plain.activations, plain.weights = _ones(job.activations), _ones(job.weights)
        live = job_beats(self.array, plain)

        def noisy(lanes: Array, is_live: Array) -> Array:
            bits = 8 * lanes.itemsize
            noise = random.integers(0, 1 << bits, lanes.shape, lanes.dtype)
            # Half are infinities or NaNs, in any format that has them.
            noise |= random.choice(
                np.array([0, 0x7FFF7F80 % (1 << bits)], lanes.dtype), lanes.shape
            )
            return np.where(is_live[: len(lanes)], lanes, noise)

        return beats._replace(
            activations=noisy(beats.activations, live.activations),
            weights=noisy(beats.weights, live.weights),
            scales=noisy(beats.scales, live.weights),
        )


def _ones(values: Array) -> Array:
    return np.ones_like(codes(values)).view(values.dtype)
