"""The `rtl` backend: the Verilated unit, which takes a whole instruction in each call."""

import ctypes
import weakref
from pathlib import Path

import numpy as np

from penhold.errors import Fault, ProgramError
from penhold.spec.chip.array import MacArray
from penhold.spec.formats import Array
from penhold.spec.matrix import MatrixJob
from penhold_sim.card.matrix.model import Outcome, Unit
from penhold_sim.cosim.beats import Beats, Command, beats_due, job_beats, job_result, typed_result

REFUSED = -1  # in place of a command's cycles
STREAMS_SHAPE = 8, 5  # shim.cpp's streams, and the fields of each
_PATIENCE_CYCLES = 1 << 16  # with no beat moved, the unit has hung
_NO_LIMIT = 1 << 62


class RtlMatrixUnit(Unit):
    def __init__(self, array: MacArray, library: Path, seed: int = 0) -> None:
        """With a `seed`, it powers up in a random state, before its one cycle of reset."""
        super().__init__(array)
        # For tests: a byte for each clock, over and over, whose bits hold each stream back.
        self.stalls = np.zeros(0, np.uint8)
        shim = ctypes.CDLL(str(library))
        shim.unit_open.restype = ctypes.c_void_p
        shim.unit_run.restype = ctypes.c_int64
        shim.unit_run.argtypes = [*[ctypes.c_void_p] * 3, ctypes.c_int64, ctypes.c_int64]
        self._run = shim.unit_run
        self._handle = ctypes.c_void_p(shim.unit_open(seed))
        weakref.finalize(self, shim.unit_close, self._handle).atexit = False

    def clock(self, beats: Beats, limit_cycles: int, place: str) -> tuple[Array, Array, int]:
        """A command's results, their invalid flags and its cycles. At the limit, the unit is reset.

        A stream with too few beats starts over.
        """
        command, weights, scales, activations, channels = beats
        weight_beats, activation_beats, channel_beats = beats_due(command, self.array).values()
        results = np.empty((command.m * channel_beats, self.array.cols), np.uint32)
        invalid = np.empty((len(results), -(-self.array.cols // 8)), np.uint8)
        streams = np.array(
            [
                _stream(weights, weight_beats),
                _stream(activations, activation_beats),
                _stream(channels, channel_beats),
                _stream(results, len(results)),
                _stream(invalid, len(results)),
                _stream(scales, weight_beats if len(scales) else 0),
                _stream(self.stalls[:, None], limit_cycles),
                [0] * STREAMS_SHAPE[1],  # no follower
            ],
            np.int64,
        )
        cycles = self._drive(command, streams, limit_cycles)
        if cycles <= 0:
            cause = self._failure(cycles, command, streams[:4, 3:].tolist())
            raise ProgramError(Fault.MISMATCH, f"{place}: the RTL {cause}")
        self.rtl_cycles += cycles
        for name, (*_, due, moved) in zip(_STREAM_NAMES, streams.tolist(), strict=False):
            if moved != due:
                raise ProgramError(
                    Fault.MISMATCH, f"{place}: the RTL moved {moved} {name} beats, not {due}"
                )
        return results, invalid, cycles

    def timed(self, job: MatrixJob, place: str) -> int:
        return self.clock(self._beats(job), _NO_LIMIT, place)[2]

    def _beats(self, job: MatrixJob) -> Beats:
        return job_beats(self.array, job)

    def _drive(self, command: Command, streams: Array, limit_cycles: int) -> int:
        fields = np.array(command, np.uint32)
        limits = limit_cycles, _PATIENCE_CYCLES + len(self.stalls)
        return int(self._run(self._handle, fields.ctypes.data, streams.ctypes.data, *limits))

    def _failure(self, code: int, command: Command, counts: list[list[int]]) -> str:
        if code == -2:
            return "ended the simulation, with $finish, $stop or $fatal"
        if code == -3:
            return "moved a beat while it was idle"
        if code == 0:
            pairs = zip(_STREAM_NAMES, counts, strict=True)
            moved = ", ".join(f"{n:,} of {due:,} {name}" for name, (due, n) in pairs if due)
            return f"hung after {moved} beats: {_stuck(self.array, *(n for _, n in counts))}"
        rows = command.m * (1 if command.start and command.finish else command.n_tiles)
        if rows <= self.array.accumulator_rows:
            return "refused a legal command"
        return (
            f"has no room for {rows:,} rows of sums, which only an ideal array would; run "
            "'penhold fit' to write its cycle keys"
        )

    def compute(self, job: MatrixJob) -> Outcome:
        results, invalid, cycles = self.clock(self._beats(job), _NO_LIMIT, job.place)
        if not job.finish:
            return Outcome(None, None, cycles)
        flags = None
        if invalid.any():
            lanes = np.unpackbits(invalid, axis=1, count=self.array.cols, bitorder="little")
            flags = job_result(job, lanes).astype(bool)
        return Outcome(typed_result(job, results), flags, cycles)


_STREAM_NAMES = ("weight", "activation", "channel", "result")


def _stuck(array: MacArray, weights: int, activations: int, _: int, results: int) -> str:
    """The likeliest cause. A buffer in front of the array may have taken one beat of a stream."""
    if max(weights, activations) <= 1 and array.dataflow == "os":
        return "the array took no operands; wgt_ready_o and act_ready_o must be high together"
    if weights <= 1:
        return "the array took no weights; check wgt_ready_o"
    if activations <= 1:
        return "the array took no activations; check act_ready_o"
    if not results:
        return "the array never answered; check sum_valid_o, or a whole unit's res_valid_o"
    return (
        "the array stopped part of the way; check that it gives every row and takes the next fold"
    )


def _stream(beats: Array, count: int) -> list[int]:
    """The fields of shim.cpp's `Stream`."""
    return [beats.ctypes.data, beats.shape[1] * beats.itemsize, len(beats), count, 0]
