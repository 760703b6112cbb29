"""Stalls for the fast tests: a byte for each cycle, whose bits hold wgt, act, chn and res back."""

from collections.abc import Iterator
from itertools import chain, pairwise, permutations, product

import numpy as np
from numpy.random import Generator

from penhold.spec.chip.array import MacArray
from penhold.spec.formats import Array
from tb.declaration import flight_cycles

_STREAMS = 4
_ACTIVATIONS, _CHANNELS, _RESULTS = 1, 2, 3
_CYCLES = 4096
_SECOND_BEAT_CYCLE = 8  # the first has been taken by then
_GAP_CYCLES = 1, 3, 9, 27, 81
# Each stream is free, slow, or the slowest by far.
_CHANCES = (0, 0.3, 0.6), (0, 0.7, 0.94), (0, 0.9, 0.98), (0, 0.7, 0.94)


class StallPatterns:
    def __init__(self, random: Generator, array: MacArray) -> None:
        self._random, self._array = random, array
        self._usual = [self._bursts() for _ in range(48)]
        self._usual += map(self._steady, product(*_CHANCES))

    def any(self) -> Array:
        """A third hold back one stream alone, so that the rest run at their full rate."""
        random = self._random
        pattern = np.roll(self._usual[random.integers(len(self._usual))], random.integers(_CYCLES))
        return pattern & 1 << int(random.integers(_STREAMS)) if random.random() < 1 / 3 else pattern

    def periodic(self) -> Array:
        """Sources and sinks of a fixed rate, such as a bus of half the width."""
        random = self._random
        period = random.choice([2, 2, 3, 4, 4, 5, 8, 16])
        one_free_cycle = np.arange(period)[:, None] != random.integers(period, size=_STREAMS)
        held = one_free_cycle & (random.random((period, _STREAMS)) < random.choice([1, 0.5]))
        held &= (np.arange(_STREAMS) == random.integers(_STREAMS)) | (random.random(_STREAMS) < 0.2)
        return np.packbits(held, axis=1, bitorder="little").ravel()

    def together(self) -> Array:
        """Streams stop one by one, and all start again in one cycle, as they do on a shared bus."""
        random, longest = self._random, 3 * self._array.least_tile_cycles
        lengths = random.integers(2, longest + 2, _CYCLES // longest + 1)
        shares = random.choice([0, 0.5, 1, 1, 4], _STREAMS) * random.random(
            (len(lengths), _STREAMS)
        )
        free = (1 + shares * lengths[:, None]).astype(int).repeat(lengths, 0)
        since = np.arange(len(free)) - (lengths.cumsum() - lengths).repeat(lengths)
        return np.packbits(since[:, None] >= free, axis=1, bitorder="little").ravel()

    def dammed(self, cycles: int) -> Array:
        """No result leaves for so long, and then all may, perhaps slowly."""
        after = self.any() * self._random.integers(2, dtype=np.uint8)
        return np.concatenate([np.full(cycles, 1 << _RESULTS, np.uint8), after])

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

    def gaps(self, start: int, cycles: int) -> Iterator[Array]:
        """In a job of so many cycles, each stream in turn stops once, for short and long times.
        Then each does so while another, held from the first, waits to start in the same cycle."""
        alone = product(range(_STREAMS), [None], pairwise(_GAP_CYCLES))
        paired = ((*pair, _GAP_CYCLES[2:4]) for pair in permutations(range(_RESULTS), 2))
        for stream, other, (least, most) in chain(alone, paired):
            end = start + self._random.integers(least, most)
            pattern = np.zeros(2 * cycles + 2 * most, np.uint8)
            pattern[:end] = 0 if other is None else 1 << other
            pattern[start:end] |= 1 << stream
            yield pattern

    def third_channels(self, arrival: int, cycles: int) -> Array:
        """Two channel beats come early, and the next at `arrival`. Results go at half rate."""
        time = np.arange(2 * cycles)
        waits = (time < arrival) & ~np.isin(time, (0, _SECOND_BEAT_CYCLE))
        stalls: Array = (waits << _CHANNELS | time % 2 << _RESULTS).astype(np.uint8)
        return stalls

    def of_any_kind(self) -> Array:
        usual = self.any, self.any, self.periodic, self.together
        kinds = *usual, *usual, self.slow, self.stop_and_go, self.long, self._late
        return kinds[self._random.integers(len(kinds))]()

    def _late(self) -> Array:
        """Streams stop in turn, each for up to three times as long as a row is in flight."""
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
