"""Where the CCUs of a job must meet: before one touches memory that another has been using."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from penhold.compiler.backend.listing import L1_START, NO_WORK, Items, Placed, alone, form_of
from penhold.compiler.backend.schedule import Meetings
from penhold.spec.formats import Array
from penhold.spec.isa import Signal

_LOOKS = 4  # earlier steps that are compared CCU by CCU; anything older is assumed to clash
_FIRST_REACH = 128  # ranges
_LOW, _HIGH, _WRITE, _CCU, _ITEM, _STEP = range(6)


class Step(NamedTuple):
    """One kernel's work on each CCU that has any. Its CCUs do not depend on each other."""

    layer: int
    shares: list[Placed]


def items_of(steps: Sequence[Step], ccu: int) -> Items:
    return Items([step.shares[ccu] if ccu < len(step.shares) else NO_WORK for step in steps])


def with_meetings(steps: Sequence[Step], ccus: int) -> Iterator[tuple[Items, Meetings]]:
    """Each CCU's items. All signal after a step that some item must wait for. That item follows
    its own CCU's signal, so no CCU can wait for a signal that is queued behind a later wait."""
    if ccus == 1:
        yield items_of(steps, 0), Meetings()
        return
    table = np.hstack([_accesses(items_of(steps, ccu), ccu) for ccu in range(ccus)])
    table = table[:, table[_STEP].argsort(kind="stable")]
    by_step = np.hsplit(table, table[_STEP].searchsorted(range(1, len(steps))))
    needs = np.concatenate(_needs(by_step))
    awaited = np.flatnonzero(np.bincount(needs + 1)[1:])
    numbers = awaited.searchsorted(needs, "right")  # of the meeting that each access waits for
    before = awaited.searchsorted(table[_STEP])  # the signals before it
    signals = {at: alone(form_of(Signal(steps[at].layer), None, 1)) for at in awaited.tolist()}
    for ccu in range(ccus):
        parts = []
        for at, step in enumerate(steps):
            parts += step.shares[ccu : ccu + 1] + ([signals[at]] if at in signals else [])
        items, own = Items(parts), table[_CCU] == ccu
        places, touching = np.flatnonzero(items.signals), table[_ITEM, own] + before[own]
        counts = np.zeros(len(items), np.int64)
        np.maximum.at(counts, touching, numbers[own])
        waiting, signalled = np.flatnonzero(counts), before[own] < len(places)
        earlier = np.concatenate([places[counts[waiting] - 1], touching[signalled]])
        later = np.concatenate([waiting, places[before[own][signalled]]])
        yield items, Meetings(counts, np.stack([earlier, later]))


def _accesses(items: Items, ccu: int) -> Array:
    """A column for each range of shared, writable memory that an item touches."""
    shared = items.accesses.low < L1_START
    item, write, low, high = (each[shared] for each in items.accesses)
    step = np.cumsum(items.counts).searchsorted(item, "right")
    return np.stack([low, high, write, np.full_like(item, ccu), item, step])


def _needs(accesses: Sequence[Array]) -> list[Array]:
    """For each access, the last earlier step in which another CCU clashed with it, or -1."""
    by_ccu = [_joined(table[:_ITEM]) for table in accesses]
    outlines = [  # with the step's number in the CCU's row
        _joined(np.vstack([table[:_CCU], np.full(table.shape[1], at)]))
        for at, table in enumerate(by_ccu)
    ]
    every, needs, before = np.hstack(outlines), [], 0
    for table, outline in zip(accesses, outlines, strict=True):
        near = _latest_clashes(outline, every[:, :before])
        need = np.full(table.shape[1], near[_LOOKS] if len(near) > _LOOKS else -1)
        for earlier in reversed(near[:_LOOKS]):
            theirs = by_ccu[earlier]
            apart = table[_CCU, :, None] != theirs[_CCU]
            need[(_clashes(table, theirs) & apart).any(1)] = earlier
        needs.append(need)
        before += outline.shape[1]
    return needs


def _latest_clashes(outline: Array, earlier: Array) -> list[int]:
    """The steps that clash with it, latest first. It looks back only until it has enough."""
    reach = _FIRST_REACH
    while True:
        recent = earlier[:, -reach:]
        steps = set(recent[_CCU, _clashes(outline, recent).any(0)].tolist())
        if len(steps) > _LOOKS or reach >= earlier.shape[1]:
            return sorted(steps, reverse=True)
        reach *= 4


def _clashes(ours: Array, theirs: Array) -> Array:
    low, high, write = ours[:_CCU, :, None]
    return (low < theirs[_HIGH]) & (theirs[_LOW] < high) & (write | theirs[_WRITE] > 0)


def _joined(table: Array) -> Array:
    """Ranges that touch become one, if they agree in the other rows."""
    joined: list[list[int]] = []
    for column in table.T[np.lexsort(table[[_LOW, _WRITE, _CCU]])].tolist():
        if joined and joined[-1][_WRITE:] == column[_WRITE:] and column[_LOW] <= joined[-1][_HIGH]:
            joined[-1][_HIGH] = max(joined[-1][_HIGH], column[_HIGH])
        else:
            joined.append(column)
    return np.array(joined, np.int64).reshape(-1, len(table)).T
