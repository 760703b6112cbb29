"""The time of each instruction, for the card and for the tiler.

Where a size is `Any` it is an integer, or an array with an element for each of the tiler's
candidates. Contention between engines, and the memories' own timing, are the card's to simulate.
"""

from math import prod
from operator import mul
from typing import Any, NamedTuple

import numpy as np

from penhold.spec.chip import Chip
from penhold.spec.chip.array import MacArray
from penhold.spec.chip.ccu import VectorUnit
from penhold.spec.footprint import block_panels
from penhold.spec.isa import Matrix, Origin, Vector
from penhold.spec.l1 import QUEUE_BEATS, Stream, bank_cycles, stream
from penhold.spec.matrix import matrix_cycles
from penhold.spec.vector import Unit, VectorOp


class Cost(NamedTuple):
    """An instruction that has L1 to itself."""

    cycles: int  # of its engine, if always fed
    stall_cycles: int  # more, in which it waits for the banks
    words: float
    bank_cycles: float  # of the busiest bank
    wide_cycles: int = 0  # of a vector unit with twice the lanes


class Feed(NamedTuple):
    """The words of L1 for each element of a product's operands, each time that it is streamed."""

    activation: float
    weight: float
    result: float
    crowding: tuple[float, float, float]  # of each, as a part of its words


def larger(a: Any, b: Any) -> Any:
    return a + (b - a) * (b > a)


def array_share(array: MacArray, m: Any, n: Any) -> tuple[Any, Any]:
    """The most rows and columns of a product that one of a CCU's arrays takes. They form the grid
    that ends soonest and, among equals, the one with the fewest groups of rows."""
    if array.count == 1:
        return m, n
    tiles = -(-n // array.cols)
    best: Any = None
    for groups in (each for each in range(1, array.count + 1) if array.count % each == 0):
        rows, own = -(-m // groups), -(-tiles // (array.count // groups))
        found = np.array(
            np.broadcast_arrays(own * larger(rows, array.least_tile_cycles), rows, own)
        )
        best = found if best is None else np.where(found[0] < best[0], found, best)
    rows, own = best[1:].tolist() if best.ndim == 1 else best[1:]
    return rows, -larger(-own * array.cols, -n)


def matrix_feed(chip: Chip, work: Matrix) -> Feed:
    array, l1 = chip.array, chip.l1
    split, n = len(work.shape) - work.depth, work.columns
    m, k = prod(work.shape[:split]), prod(work.shape[split:])
    a, w, r = work.activations, work.weights, work.result
    walk = list(zip(work.shape, a.strides, strict=True))
    size = a.type.size_bytes()
    activations = stream(l1, a.offset, size, walk[:split], walk[split:], array.rows)
    if w.strides:  # a tile is gathered by rows, or by columns and then transposed
        *depth, column = zip((*work.shape[split:], n), w.strides, strict=True)
        size = w.type.size_bytes()
        by_rows = stream(l1, w.offset, size, depth, [column], array.cols)
        by_columns = stream(l1, w.offset, size, [column], depth, array.rows)
        weights, crowded = min(by_rows, by_columns)
    else:
        size = -(-n // array.cols) * k * w.type.size_bytes(array.cols)
        weights, crowded = stream(l1, w.offset, 1, [(size, 1)])
    for panels in block_panels(work, array.cols):
        weights += stream(l1, panels.offset, 1, [(panels.shape[0], 1)]).words
    results = crowded_results = 0.0
    if work.finish:
        *rows, column = zip((*work.shape[:split], n), r.strides, strict=True)
        size = r.type.size_bytes()
        results, crowded_results = stream(l1, r.offset, size, rows, [column], array.cols)
        for each in (work.bias, work.scale, work.zero_point):
            if each.offset != -1:
                results += stream(l1, each.offset, 4, [(n, each.stride)]).words
    crowding = (
        activations.crowding / activations.words,
        crowded / weights,
        crowded_results / (results or 1),
    )
    return Feed(activations.words / (m * k), weights / (k * n), results / (m * n), crowding)


def matrix_time(chip: Chip, m: Any, k: Any, n: Any, feed: Feed) -> tuple[Any, Any, Any]:
    """The figures of a `Cost`, with the last two as a pair.

    Arrays with the same rows share their activations, and those with the same columns weights."""
    array, banks = chip.array, chip.l1.banks
    rows, columns = array_share(array, m, n)
    own, passes = matrix_cycles(array, rows, k, columns), -(-columns // array.cols)
    activations, weights, results = (
        m * k * feed.activation,
        k * n * feed.weight,
        m * n * feed.result,
    )
    if array.dataflow != "is":
        activations = activations * passes
    if array.dataflow in ("os", "is"):
        weights = weights * -(-rows // (array.rows if array.dataflow == "os" else array.cols))
    words = activations + weights + results
    if array.dataflow != "penhold":
        return own, larger(words / banks - own, 0), (words, words / banks)

    # While one tile multiplies, the next one's weights load. Results leave with K's last tile.
    tiles = -(-k // array.rows) * passes
    pace = matrix_cycles(array, rows, 2 * array.rows, 1) - matrix_cycles(array, rows, 1, 1)
    each = activations / tiles, weights / tiles, results / passes
    a, w, r = (streamed / banks for streamed in each)
    more_a, more_w, more_r = map(mul, each, feed.crowding)
    plain, last = larger(more_a, more_w), larger(more_a, more_r)
    queued = (a + r) * QUEUE_BEATS / larger(rows, QUEUE_BEATS)  # which the ports serve out of turn
    phases = (  # how many, the cycles of each, those of its busiest bank, and those it can put off
        (1, array.load_cycles, w + more_w, 0),
        (tiles - passes, pace, a + w + plain, 0),
        (passes - 1, pace, a + w + r + larger(plain, last), queued),
        (1, rows, a + r + last, queued - r * QUEUE_BEATS / larger(rows, QUEUE_BEATS)),
    )
    busiest = sum(count * busy for count, _, busy, _ in phases)
    overall = busiest - sum(count * cycles for count, cycles, *_ in phases)
    stalls = sum(count * larger(busy - cycles - spare, 0) for count, cycles, busy, spare in phases)
    return own, larger(stalls, overall), (words, busiest)


def matrix_cost(chip: Chip, work: Matrix) -> Cost:
    m = prod(work.shape[: len(work.shape) - work.depth])
    k = prod(work.shape) // m
    own, stalls, use = matrix_time(chip, m, k, work.columns, matrix_feed(chip, work))
    return Cost(int(own), round(stalls), *use)


def beat_cycles(unit: VectorUnit, op: VectorOp) -> int:
    """For one beat of operands that are there."""
    match op.definition.unit:
        case Unit.TABLE:
            return unit.function_cycles
        case Unit.TABLE_AND_ALU:
            return unit.function_cycles + 1
        case Unit.TABLE_TWICE:
            return 2 * unit.function_cycles + 1
        case Unit.DIVIDER:
            return unit.divide_cycles
        case Unit.PERMUTER:
            return unit.rotate_cycles
    return 1


def vector_cost(chip: Chip, work: Vector) -> Cost:
    unit, l1 = chip.vector, chip.l1
    shape, lane = work.shape, work.lane_axis
    kept, operation = len(shape) - work.reduced, work.arithmetic.op.definition
    apart = prod(extent for axis, extent in enumerate(shape[:kept]) if axis != lane)
    folded = prod(shape) // shape[lane] // apart  # these follow each other through one accumulator
    streams: list[Stream] = []
    each = beat_cycles(unit, work.arithmetic.op)
    for operand in (work.target, work.a, work.b, work.c)[: 1 + operation.sources]:
        if operand.origin is not Origin.L1:
            continue
        size = operand.type.size_bytes()
        walk = list(zip(shape, operand.strides, strict=False))
        across, along = walk[:lane] + walk[lane + 1 :], walk[lane : lane + 1]
        if along and along[0][0] > 1 and abs(along[0][1]) not in (0, size):
            each = max(each, unit.strided_cycles)
        if lane < kept:
            streams.append(stream(l1, operand.offset, size, across, along, unit.lanes))
        else:
            streams.append(stream(l1, operand.offset, size, across + along))
    latency, tree = unit.latency_cycles, 0
    if lane >= kept:  # each result passes through the tree that folds the lanes
        tree = unit.reduce_cycles
        latency += (min(shape[lane], unit.lanes) - 1).bit_length() * tree
    cycles, wide_cycles = (
        min(  # as many rows side by side, each in an equal share of the groups, as ends soonest
            -(-apart // side) * (folded * -(-shape[lane] * side // lanes) * each + tree)
            for side in range(1, unit.groups + 1)
            if unit.groups % side == 0
        )
        for lanes in (unit.lanes, 2 * unit.lanes)
    )
    banks = bank_cycles(l1, streams)
    words = sum(each.words for each in streams)
    stalls = max(round(banks) - cycles, 0)
    return Cost(cycles + latency, stalls, words, banks, wide_cycles + latency)


class DmaTime:
    """`engine_cycles` is exact. The card simulates each transfer in its memory, so `cycles`
    only predicts it, from the same figures, for one of some equal `sharers` of the memories."""

    def __init__(self, chip: Chip, sharers: int = 1) -> None:
        sram, dram, cycle_ps = chip.sram, chip.dram, chip.ccu.cycle_ps
        self._width = chip.dma.bytes_per_cycle
        self._l1_width = chip.l1.banks * chip.l1.bank_bytes_per_cycle
        links_width = chip.links * self._width
        dram_width = dram.part.share_between_refreshes * dram.peak_bytes_per_s * cycle_ps * 1e-12
        self.sram_width = min(sram.banks * sram.bank_bytes_per_cycle, links_width) / sharers
        self.dram_width = min(dram_width, links_width) / sharers
        self._dram = dram
        self._dram_cycle = sharers * dram.part.cycle_ps / cycle_ps
        start = chip.ccu.issue_cycles + chip.interconnect.latency_cycles
        self._sram_latency = start + sram.latency_cycles
        self._dram_latency = start + dram.first_data_ps // cycle_ps

    def engine_cycles(self, runs: Any, run_bytes: Any) -> Any:
        """An engine moves its width each cycle, and starts at most one run in each."""
        return runs * -(-run_bytes // self._width)

    def cycles(
        self, size_bytes: Any, run_bytes: Any, in_dram: bool, pitch_bytes: Any = None
    ) -> Any:
        """Runs are `pitch_bytes` apart, if that is known."""
        runs = size_bytes // run_bytes
        engine = larger(self.engine_cycles(runs, run_bytes), size_bytes / self._l1_width)
        if not in_dram:
            return larger(engine, size_bytes / self.sram_width) + self._sram_latency
        return (
            larger(engine, self.dram_cycles(size_bytes, run_bytes, pitch_bytes))
            + self._dram_latency
        )

    def dram_cycles(self, size_bytes: Any, run_bytes: Any, pitch_bytes: Any = None) -> Any:
        """At the pins, where half a burst is lost at each end of a run, or at the banks."""
        runs = size_bytes // run_bytes
        pins = (size_bytes + runs * self._dram.part.geometry.burst_bytes) / self.dram_width
        if pitch_bytes is None:
            return pins
        pins = pins + (runs - 1) * self._jump_cycles(pitch_bytes)
        return np.maximum(pins, (runs - 1) * self._run_cycles(run_bytes, pitch_bytes))

    def _jump_cycles(self, pitch_bytes: Any) -> Any:
        """The mean wait of a run that starts in other banks, which may be in their refresh."""
        dram, geometry, timing = self._dram, self._dram.part.geometry, self._dram.part.timing
        if not timing.tRFCpb:
            return 0
        open_bytes = dram.channels * geometry.bank_groups * geometry.page_bytes
        blocked = timing.tRP + timing.tRFCpb
        chance = np.minimum(pitch_bytes / open_bytes, 1) * blocked / timing.tREFI
        return self._dram_cycle * chance * blocked / 2

    def _run_cycles(self, run_bytes: Any, pitch_bytes: Any) -> Any:
        """The pace of runs that keep to a few channels, open many rows, or return to one bank."""
        dram, geometry, timing = self._dram, self._dram.part.geometry, self._dram.part.timing
        stripe_bytes = dram.channels * dram.interleave  # then addresses return to a channel
        open_bytes = dram.channels * geometry.bank_groups * geometry.page_bytes  # to other rows
        round_bytes = dram.channels * geometry.banks * geometry.page_bytes  # to the same banks
        reach = np.maximum(run_bytes, dram.interleave)
        channels = dram.channels * np.minimum(reach / np.gcd(pitch_bytes, stripe_bytes), 1)
        bursts = -(-run_bytes // geometry.burst_bytes)
        data = bursts * geometry.burst_cycles / channels
        new_rows = np.minimum(pitch_bytes / open_bytes, 1)
        opened = np.minimum(bursts, channels * geometry.bank_groups) * new_rows / channels
        turns = np.maximum(round_bytes // np.gcd(pitch_bytes, round_bytes), run_bytes / open_bytes)
        reopening = np.maximum(data + timing.tRP + timing.tRCD_read, timing.tRC) / turns
        activating = opened * max(timing.tRRD_S, timing.tFAW / 4, timing.tRC / geometry.banks)
        return self._dram_cycle * np.maximum(np.maximum(data, activating), reopening)
