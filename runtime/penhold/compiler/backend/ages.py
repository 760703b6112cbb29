"""How recently each engine can have touched each stretch of memory, where loops hide the order.

An age counts the instructions that the engine has been given since, so it is the lag of a `Wait`.
Where two paths meet, the smaller age holds for both.
"""

from collections.abc import Iterable, Sequence
from copy import copy
from typing import NamedTuple, Self

import numpy as np

from penhold.compiler.backend.listing import L1_START, Accesses, Items
from penhold.compiler.backend.schedule import Order
from penhold.spec.formats import Array
from penhold.spec.isa import Engine, Wait

_NEVER = 1 << 40


def _cuts(every: Iterable[Accesses]) -> Array:
    """Memory is cut into stretches wherever a range starts or ends."""
    ends = np.sort(np.concatenate([ends for each in every for ends in (each.low, each.high)]))
    return ends[np.diff(ends, prepend=-1) > 0]


def share_memory(by_ccu: Sequence[Sequence[Items]]) -> bool:
    """Whether one CCU writes something outside L1 that another touches."""
    if len(by_ccu) == 1:
        return False
    cuts = _cuts(items.accesses for own in by_ccu for items in own)
    changes = np.zeros((len(by_ccu), 2 * len(cuts)), np.int64)  # of the reads, then of the writes
    for row, own in zip(changes, by_ccu, strict=True):
        for _, write, low, high in (items.accesses for items in own):
            np.add.at(row, write * len(cuts) + cuts.searchsorted(low), 1)
            np.add.at(row, write * len(cuts) + cuts.searchsorted(high), -1)
    read, written = (each[:, cuts < L1_START] for each in np.hsplit(changes.cumsum(1) > 0, 2))
    return bool((written.any(0) & ((read | written).sum(0) > 1)).any())


class _Use(NamedTuple):
    """An engine's reads or writes of one range, in a run."""

    engine: int
    write: int
    stretches: slice
    age: int  # of the last, at the run's end


class Trace:
    """How a run uses memory. `firsts` has the uses by the item that makes each first."""

    def __init__(self, order: Order, cuts: Array) -> None:
        self.order, items = order, order.items
        engines = items.engines
        works = order.sequence[order.sequence < len(items)]
        is_of = engines[works, None] == np.arange(len(Engine))
        places, ages = np.empty((2, len(items)), np.int64)
        places[works] = np.arange(len(works))
        self.issued = is_of.sum(0)
        ages[works] = (self.issued - is_of.cumsum(0))[is_of]
        item, write, low, high = items.accesses
        turn = places[item].argsort(kind="stable")
        columns = engines[item], write, cuts.searchsorted(low), cuts.searchsorted(high)
        keys = list(zip(*(each[turn].tolist() for each in columns), strict=True))
        users = item[turn].tolist()
        firsts = dict(zip(keys[::-1], users[::-1], strict=True))
        self.uses: list[_Use] = []
        self.firsts: dict[int, list[_Use]] = {}
        for key, last in dict(zip(keys, users, strict=True)).items():
            self.uses.append(use := _Use(key[0], key[1], slice(*key[2:]), ages[last]))
            self.firsts.setdefault(firsts[key], []).append(use)


class Ages:
    """Of the memory that some runs touch."""

    def __init__(self, runs: Iterable[Items]) -> None:
        self.cuts = _cuts(items.accesses for items in runs)
        self._table = np.full((2, len(self.cuts), len(Engine)), _NEVER)  # of writes, and of any use

    def copy(self) -> Self:
        twin = copy(self)
        twin._table = self._table.copy()
        return twin

    def merge(self, other: Self) -> None:
        np.minimum(self._table, other._table, out=self._table)

    def add(self, trace: Trace) -> None:
        self._table += trace.issued
        for engine, write, stretches, age in trace.uses:
            ages = self._table[not write :, stretches, engine]
            np.minimum(ages, age, out=ages)

    def with_waits(self, trace: Trace, again: bool) -> Order:
        """The run with its waits for earlier runs. Then it is added. With `again` it also waits for
        the pass before, as a loop's one run. Those waits of each engine's first instruction go to
        the end, where they do not hold the first pass for unrelated work."""
        order = self._with_waits(trace, trace.order)
        self.add(trace)
        if not again:
            return order
        alone = self.copy()
        alone._table.fill(_NEVER)
        alone.add(trace)
        return alone._with_waits(trace, order, firsts_at_end=True)

    def _with_waits(self, trace: Trace, order: Order, firsts_at_end: bool = False) -> Order:
        count, engines, waits = len(order.items), order.items.engines.tolist(), list(order.waits)
        issued = [0] * len(Engine)
        awaited = [[_NEVER] * len(Engine) for _ in Engine]  # by each engine, as ages
        sequence: list[int] = []
        after: list[int] = []
        for number in order.sequence.tolist():
            if number < count:
                engine = engines[number]
                new = trace.firsts.get(number, ())
                ages = [self._table[use.write, use.stretches] for use in new]
                for on, age in enumerate(np.concatenate(ages).min(0).tolist() if ages else ()):
                    if on != engine and age < awaited[engine][on]:
                        awaited[engine][on] = age
                        at_end = firsts_at_end and not issued[engine]
                        (after if at_end else sequence).append(count + len(waits))
                        lag = age if at_end else age + issued[on]
                        waits.append(Wait(Engine(engine), Engine(on), lag))
                issued[engine] += 1
            elif isinstance(wait := waits[number - count], Wait):
                known = awaited[wait.engine]
                known[wait.on] = min(known[wait.on], wait.lag - issued[wait.on])
            sequence.append(number)
        return Order(order.items, np.array(sequence + after, np.int64), waits)
