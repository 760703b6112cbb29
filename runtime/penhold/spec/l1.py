"""How many of L1's words an operand takes, which follows from its strides.

A port walks its operand in the order in which the engine takes it. It holds one word, and goes to a
bank whenever the next byte is in another. docs/ccu.md has the whole of the hardware.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from math import gcd, lcm, prod
from typing import Any, NamedTuple

import numpy as np

from penhold.spec.chip.ccu import L1
from penhold.spec.views import Span

QUEUE_BEATS = 16
"""How far a port can run ahead of its engine, or lag behind it."""

_WINDOW_BEATS = 4 * QUEUE_BEATS  # over which the queues of all the ports even out the banks

Dimension = tuple[int, int]
"""An extent, and a stride in bytes."""


class Stream(NamedTuple):
    """What one port asks of the banks during one instruction."""

    words: float
    crowding: float = 0  # how many more of them the busiest bank serves than the mean one


def bank_of(word: Any, banks: int) -> Any:
    """The sum of the word's digits in base `banks`, so that pitches of 2^n reach every bank."""
    digits, largest = word, word.max(initial=0) if isinstance(word, np.ndarray) else word
    while 1 < banks <= largest:
        word, largest = word // banks, largest // banks
        digits = digits + word  # whose higher digits are multiples of `banks`
    return digits % banks


def stream(
    l1: L1,
    offset: int,
    item_bytes: int,
    across: Iterable[Dimension],
    along: Iterable[Dimension] = (),
    width: int = 1,
) -> Stream:
    """`along` is cut into strips of `width` elements. Each strip in turn is walked over `across`,
    a beat at a time. A beat that is the same as the one before is not read again."""
    word_bytes = l1.bank_bytes_per_cycle
    walk = item_bytes, tuple(across), tuple(along), width
    return _stream(l1.banks, word_bytes, offset % word_bytes, *walk)


def bank_cycles(l1: L1, streams: Sequence[Stream]) -> float:
    """How long the busiest bank works."""
    return sum(each.words for each in streams) / l1.banks + max(each.crowding for each in streams)


@lru_cache(maxsize=8192)
def _stream(
    banks: int,
    word_bytes: int,
    offset: int,
    item_bytes: int,
    across: tuple[Dimension, ...],
    along: tuple[Dimension, ...],
    width: int,
) -> Stream:
    length = prod(extent for extent, _ in along)
    strips = -(-length // width)
    rows, row = _merged(across), _merged(along)
    item = [(item_bytes, 1)] if gcd(word_bytes, offset) % item_bytes else []  # it can straddle
    if strips == 1 or not rows:
        words = _walk(word_bytes, offset, _merged(rows + row + item), word_bytes)
    elif not row:
        words = strips * _walk(word_bytes, offset, _merged(rows + item), word_bytes)
    elif len(row) == 1 or row[-1][0] % width == 0:  # each strip is a rectangle
        step = row[-1][1]
        grain = gcd(word_bytes, width * step, *(stride for _, stride in row[:-1]))
        words = sum(
            count * _walk(word_bytes, offset, _merged([*rows, (lanes, step), *item]), grain)
            for count, lanes in ((length // width, width), (1, length % width))
            if lanes
        )
    else:
        grain = gcd(word_bytes, *(stride for _, stride in rows))
        words = _walk(word_bytes, offset, _merged(row + item), grain)
        # A word that holds the end of one strip and the start of the next is read for both.
        run, step = row[-1]
        cuts_in_runs = strips - 1 - (length - 1) // lcm(width, run)
        grain = gcd(grain, width * step, run * step, *(stride for _, stride in row[:-1]))
        on_edge = grain / word_bytes if offset % grain < step else 0
        words += cuts_in_runs * max(1 - max(on_edge, step / word_bytes), 0)
        words *= prod(extent for extent, _ in rows)
    if not rows or not row:
        return Stream(words)
    first = _first(rows, _WINDOW_BEATS), _first(row, width)
    return Stream(words, words * _excess_share(banks, word_bytes, *first, width))


def _first(dimensions: list[Dimension], count: int) -> tuple[Dimension, ...]:
    """As much of them as holds the first `count` elements."""
    kept = []
    for extent, stride in reversed(dimensions):
        if count > 1:
            kept.append((min(extent, count), stride))
            count = -(-count // extent)
    return tuple(kept[::-1])


@lru_cache(maxsize=8192)
def _excess_share(
    banks: int, word_bytes: int, rows: tuple[Dimension, ...], row: tuple[Dimension, ...], width: int
) -> float:
    """Of the words of the first beats, the part by which the busiest bank passes an even share."""
    starts, lanes = (Span(0, 1, *zip(*each, strict=True)).starts() for each in (rows, row))
    words = ((starts[:_WINDOW_BEATS, None] + lanes[:width]) // word_bytes).ravel()
    is_new = np.empty(len(words), bool)
    is_new[0], is_new[1:] = True, words[1:] != words[:-1]
    words = words[is_new]
    return float(np.bincount(bank_of(words, banks)).max() - -(-len(words) // banks)) / len(words)


def _merged(dimensions: Iterable[Dimension]) -> list[Dimension]:
    """The same walk in the fewest dimensions, without the innermost if they do not move."""
    merged: list[Dimension] = []
    for extent, stride in dimensions:
        if merged and merged[-1][1] == extent * abs(stride):
            merged[-1] = merged[-1][0] * extent, abs(stride)
        elif extent > 1:
            merged.append((extent, abs(stride)))
    return merged[:-1] if merged and not merged[-1][1] else merged


def _walk(word_bytes: int, offset: int, dimensions: list[Dimension], grain: int) -> float:
    """One word, and one more for each step that leaves a word. The walk starts at `offset` plus
    any multiple of `grain`, and outer strides spread inner steps evenly over a word's places."""
    words, reach = 1.0, 0
    for level in reversed(range(len(dimensions))):
        (extent, stride), outer = dimensions[level], dimensions[:level]
        times = prod(count for count, _ in outer)
        unit = gcd(grain, *(step for _, step in outer))
        if not reach and stride < word_bytes:
            words += times * ((offset % unit + (extent - 1) * stride) // unit) * unit / word_bytes
        else:
            unit = gcd(unit, stride)
            edges = abs(((offset + reach) % unit + stride - reach) // unit) * unit / word_bytes
            words += times * (extent - 1) * min(edges, 1)
        reach += (extent - 1) * stride
    return words
