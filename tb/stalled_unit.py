"""The `rtl` backend's unit, as the fast tests drive it."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from penhold.errors import Fault, ProgramError
from penhold.spec.formats import Array, PrimitiveType
from penhold.spec.matrix import MatrixJob, matrix_cycles
from penhold_sim.card.matrix.model import Outcome
from penhold_sim.cosim.beats import Beats, Command, job_beats
from penhold_sim.cosim.rtl_unit import REFUSED, STREAMS_SHAPE, RtlMatrixUnit

_P = PrimitiveType
_GOING_IN = [0, 1, 2, 5]  # of shim.cpp's streams


class StalledUnit(RtlMatrixUnit):
    """Shows a job's stated cycles where others are allowed: under stalls, or when unchecked."""

    check_cycles = True
    noise: Generator | None = None  # for the bits above a code, and the lanes past a ragged edge
    # Behind each command waits a copy with these bits flipped, and a beat on each stream.
    follower_flips: Command | None = None

    def compute(self, job: MatrixJob) -> Outcome:
        outcome, due = super().compute(job), matrix_cycles(self.array, *job.shape)
        is_excused = not self.check_cycles or (len(self.stalls) and outcome.cycles > due)
        return outcome._replace(cycles=due) if is_excused else outcome

    def clock(self, beats: Beats, limit_cycles: int, place: str) -> tuple[Array, Array, int]:
        results, invalid, cycles = super().clock(beats, limit_cycles, place)
        command = beats.command
        flags = np.unpackbits(invalid[-command.m :], axis=1, bitorder="little")
        dead = results[-command.m :, command.n_last :], flags[:, command.n_last : self.array.cols]
        if any(map(np.any, dead)) or int(results.max(initial=0)) >> _P(command.res_type).bits:
            raise ProgramError(Fault.MISMATCH, f"{place}: a result's unused bits are not zero")
        return results, invalid, cycles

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
        live = job_beats(self.array, _all_ones(job))

        def noisy(name: str) -> Array:
            lanes, live_bits = getattr(beats, name), getattr(live, name)
            bits = 8 * lanes.itemsize
            noise: Array = random.integers(0, 1 << bits, lanes.shape, lanes.dtype)
            # Half are infinities or NaNs, in any format that has them.
            noise |= random.choice(
                np.array([0, 0x7FFF7F80 % (1 << bits)], lanes.dtype), lanes.shape
            )
            return noise ^ (noise ^ lanes) & live_bits

        return Beats(beats.command, *map(noisy, Beats._fields[1:]))


def _all_ones(job: MatrixJob) -> MatrixJob:
    """Its beats have each bit set that the unit may read."""

    def ones(shape: tuple[int, ...], kind: PrimitiveType) -> Array:
        return np.full(shape, 2**kind.bits - 1, f"u{kind.dtype.itemsize}").view(kind.dtype)

    m, k, n = job.shape
    full = replace(
        job,
        activations=ones((m, k), job.activation_type),
        weights=ones((k, n), job.weight_type),
        bias=ones((n,), _P.F32 if job.activation_type.is_float else _P.S32),
        scale=ones((n,), _P.F32),
        zero_point=ones((n,), _P.S32),
    )
    if job.block_scales is not None and job.scale_type is not None:
        full.block_scales = ones(job.block_scales.shape, job.scale_type)
        if not job.weight_type.is_float:
            full.block_zero_points = ones(job.block_scales.shape, job.weight_type)
    return full
