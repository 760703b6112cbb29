"""Stalls for the fast tests: a byte for each cycle, whose bits hold wgt, act, chn and res back."""

from itertools import product

import numpy as np
from numpy.random import Generator

from penhold.spec.chip.array import MacArray
from penhold.spec.formats import Array
from tb.declaration import flight_cycles

_STREAMS = 4
_ACTIVATIONS = 1
_CYCLES = 4096
# Each stream is free, slow, or the slowest by far.
_CHANCES = (0, 0.3, 0.6), (0, 0.7, 0.94), (0, 0.9, 0.98), (0, 0.7, 0.94)


class StallPatterns:
    def __init__(self, random: Generator, array: MacArray) -> None:
        self._random, self._array = random, array
        self._usual = [self._bursts() for _ in range(48)]
        self._usual += map(self._steady, product(*_CHANCES))

    def any(self) -> Array:
        pattern = self._usual[self._random.integers(len(self._usual))]
        return np.roll(pattern, self._random.integers(_CYCLES))

    def slow(self) -> Array:
        """Channel values and results move about as slowly as tiles do, so queues stay part full."""
        pace = self._array.least_tile_cycles * self._random.uniform(0.3, 1.5)
        results = self._random.choice([0, 0.5, 0.8, 0.9])
        return self._steady((0, 0, max(1 - 1 / pace, 0), results))

    def stop_and_go(self) -> Array:
        """Rows wait until the next tile has loaded, and then a few go, perhaps with gaps."""
        random, count = self._random, _CYCLES // 8
        stops = random.integers(1, 2 * self._array.least_tile_cycles + 2, count)
        lengths = np.stack([stops, random.integers(2, 14, count)], 1).ravel()
        held = np.resize([True, False], 2 * count).repeat(lengths)
        held |= random.random(len(held)) < random.choice([0, 0.15])
        return held.astype(np.uint8) << _ACTIVATIONS

    def long(self) -> Array:
        """One stream stops once, for up to 2,000 cycles."""
        random, pattern = self._random, np.zeros(_CYCLES, np.uint8)
        start = random.integers(200)
        pattern[start : start + random.integers(100, 2000)] = 1 << random.integers(_STREAMS)
        return pattern

    def of_any_kind(self) -> Array:
        kinds = self.any, self.any, self.any, self.slow, self.stop_and_go, self.long, self._late
        return kinds[self._random.integers(len(kinds))]()

    def _late(self) -> Array:
        """Streams stop in turn, each for about as long as the pipeline or a queue takes to empty."""
        random, count = self._random, _CYCLES // 16
        lengths = random.integers(1, [40, 3 * flight_cycles(self._array)], (count, 2))
        held = np.stack([np.zeros(count, int), 1 << random.integers(_STREAMS, size=count)], 1)
        return held.astype(np.uint8).ravel().repeat(lengths.ravel())

    def _bursts(self) -> Array:
        """Each stream keeps its own chance of a stall for a while, so buffers fill and drain."""
        random, pattern = self._random, np.zeros(_CYCLES, np.uint8)
        for stream in np.flatnonzero(random.random(_STREAMS) < 0.75).tolist():
            longest = random.choice([2, 8, 30, 3 * flight_cycles(self._array)])
            lengths = random.integers(1, longest + 1, _CYCLES)
            chances = random.choice([0, 0, 0.2, 0.5, 0.8, 0.93, 1], _CYCLES).repeat(lengths)
            held = random.random(_CYCLES) < chances[:_CYCLES]
            pattern |= held.astype(np.uint8) << stream
        return pattern

    def _steady(self, chances: tuple[float, ...]) -> Array:
        held = self._random.random((_CYCLES, _STREAMS)) < chances
        return np.packbits(held, axis=1, bitorder="little").ravel()
