"""Commands of up to a million tiles, which use every bit of the tile counters."""

from pathlib import Path

import numpy as np
from msgspec.structs import replace

from penhold.spec.chip import Chip
from penhold.spec.matrix import COUNT_BITS, matrix_cycles
from penhold_sim.cosim.beats import job_beats
from penhold_sim.cosim.rtl_unit import RtlMatrixUnit
from tb.random_jobs import plain_job
from tb.settings import Report, Settings

_PERIOD = 7  # of tiles, after which the streams start over
_MOST_MACS = 64
# Each bit beside the lowest, for the test of a single tile; then all at once.
_COUNTS = (*(2**bit + 1 for bit in range(1, COUNT_BITS)), 2**COUNT_BITS - 1)


def counting_chip(chip: Chip) -> Chip:
    """The counters are the same at any size, and a small array gets through them soonest."""
    if chip.array.rows * chip.array.cols <= _MOST_MACS:
        return chip
    small = {"rows": 8, "cols": 8, "weight_rows_per_cycle": 2, "accumulator_rows": 128}
    return replace(chip, array=replace(chip.array, **small))


def count_tiles(library: Path, settings: Settings, report: Report) -> None:
    array = settings.chip.array
    unit, random = RtlMatrixUnit(array, library), np.random.default_rng(settings.seed)
    along_k = plain_job(random, (1, _PERIOD * array.rows, 1))
    along_n = plain_job(random, (1, 1, _PERIOD * array.cols))
    assert along_k.bias is not None and along_n.bias is not None
    dots = (along_k.activations.T.astype(np.int64) * along_k.weights).reshape(_PERIOD, -1).sum(1)
    rows = along_n.activations.astype(np.int64) * along_n.weights + along_n.bias
    # In the last, the count along K is loaded again, for a second tile along N.
    counts = [*(each for count in _COUNTS for each in ((count, 1), (1, count))), (_COUNTS[-1], 2)]
    for k_tiles, n_tiles in counts:
        if k_tiles == 1:
            job, period = along_n, rows.reshape(_PERIOD, -1)
        else:
            totals = np.resize(dots, (n_tiles, k_tiles)).sum(1, keepdims=True)
            job, period = along_k, totals + along_k.bias
        beats = job_beats(array, job)
        beats = beats._replace(command=beats.command._replace(k_tiles=k_tiles, n_tiles=n_tiles))
        due = matrix_cycles(array, 1, k_tiles * array.rows, n_tiles * array.cols)
        place = f"a command with k_tiles = {k_tiles:#x} and n_tiles = {n_tiles:#x}"
        results, _, cycles = unit.clock(beats, 2 * due, place)
        report.commands += 1
        report.results += len(results)
        report.timed_commands += settings.check_cycles
        results = results[:, : period.shape[1]]
        wrong = results != np.resize(period.astype(np.uint32), results.shape)
        if wrong.any():
            report.value_errors.append(f"{place}: result beat {wrong.any(1).argmax()} is wrong")
        if settings.check_cycles and cycles != due:
            report.cycle_errors.append(f"{place}: took {cycles:,} cycles, not {due:,}")
        if report.failures:
            return
