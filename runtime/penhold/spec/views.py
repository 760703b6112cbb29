"""Strided spans of memory: what a DMA engine reads or writes."""

from math import gcd, prod
from typing import NamedTuple

import numpy as np

from penhold.spec.formats import Array

_SAMPLE = 61  # runs that are tried first, as spans that overlap at all usually do so in many


class Span(NamedTuple):
    """Runs of `run_bytes`, one for each index into `counts` (outermost first), `strides` apart."""

    address: int
    run_bytes: int
    counts: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()

    @classmethod
    def of(
        cls, address: int, item_bytes: int, shape: tuple[int, ...], strides: tuple[int, ...]
    ) -> "Span":
        """The bytes of a strided view, in its order, in the fewest and longest runs."""
        run_bytes = item_bytes
        counts: list[int] = []
        steps: list[int] = []
        for count, stride in zip(shape[::-1], strides[::-1], strict=True):
            if count == 1 or (count and not stride):
                continue
            if not counts and stride == run_bytes:
                run_bytes *= count
            elif counts and stride == counts[-1] * steps[-1]:
                counts[-1] *= count
            else:
                counts.append(count)
                steps.append(stride)
        return cls(address, run_bytes, tuple(counts[::-1]), tuple(steps[::-1]))

    @property
    def size_bytes(self) -> int:
        return self.run_bytes * prod(self.counts)

    def bounds(self) -> tuple[int, int]:
        return bounds(self.address, self.run_bytes, self.counts, self.strides)

    def starts(self) -> Array:
        """The address of every run, in order."""
        starts = np.array([self.address], np.int64)
        for count, stride in zip(self.counts, self.strides, strict=True):
            starts = (starts[:, None] + np.arange(count) * stride).ravel()
        return starts

    def overlaps(self, other: "Span") -> bool:
        """Whether any byte is in both."""
        pitch = gcd(*self.strides, *other.strides)
        if are_other_columns(other.address - self.address, self.run_bytes, other.run_bytes, pitch):
            return False
        if self.size_bytes and other.size_bytes:
            (low, high), (other_low, other_high) = self.bounds(), other.bounds()
            if low == other_low or high <= other_low or other_high <= low:
                return low == other_low
        few, many = sorted((self, other), key=lambda span: prod(span.counts))
        theirs, mine = np.sort(few.starts()), many.starts()
        for some in (mine[:: len(mine) // _SAMPLE + 1], mine):
            before = np.searchsorted(theirs, some - few.run_bytes, "right")
            if (np.searchsorted(theirs, some + many.run_bytes, "left") > before).any():
                return True
        return False


def are_other_columns(apart: int, run_bytes: int, other_run_bytes: int, pitch: int) -> bool:
    """Whether two spans, whose strides are multiples of `pitch`, are apart in one table's rows."""
    return pitch != 0 and run_bytes <= apart % pitch <= pitch - other_run_bytes


def bounds(
    address: int, item_bytes: int, shape: tuple[int, ...], strides: tuple[int, ...]
) -> tuple[int, int]:
    """The lowest address of a view that is not empty, and the one after its highest."""
    low, high = address, address + item_bytes
    for count, stride in zip(shape, strides, strict=True):
        if stride > 0:
            high += (count - 1) * stride
        else:
            low += (count - 1) * stride
    return low, high
