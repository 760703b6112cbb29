"""Orders straight-line work so that engines overlap, and adds the waits that keep it right.

This is what prefetches across layers, and runs one kernel's vector work beside another's products.
The work is laid out in tables here, and `list_scheduling` is the compiled kernel that orders it.
"""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from penhold.compiler.backend.listing import Accesses, Code, Items
from penhold.compiler.backend.schedule_tables import ACCESS, EDGE, MEETINGS, NODE, STRETCH, UNIT
from penhold.spec import isa
from penhold.spec.encoding import encode
from penhold.spec.formats import Array
from penhold.spec.isa import Engine, Meet, Wait
from penhold.support import machine_code

_USUAL_EDGES = 32  # of an item; with more, the kernel is run again


class Meetings(NamedTuple):
    """What the job's other CCUs add to the order of one CCU's items."""

    counts: Array | int = 0  # for each item, how many signals every CCU must have given first
    follows: Array = np.zeros((2, 0), np.int64)  # items, over those that must come after them


class Order(NamedTuple):
    """A `sequence` of items by number. The numbers after the items' stand for the `waits`."""

    items: Items
    sequence: Array
    waits: list[Wait | Meet]

    def encoded(self) -> Code:
        return self.items.encoded(self.sequence, [encode([wait]) for wait in self.waits])


def schedule(items: Items, meetings: Meetings = Meetings()) -> Order:  # noqa: B008
    """A program with the effect of running `items` one by one, on engines that start idle."""
    nodes = np.zeros(len(items), NODE)
    nodes["stream"], nodes["engine"], nodes["cycles"] = items.streams, items.engines, items.cycles
    nodes["meeting"], nodes["signals"] = meetings.counts, items.signals
    order = _order(nodes, _records(items.accesses), meetings.follows)
    lags = nodes["lags"][order]
    places, awaited = np.nonzero(lags >= 0)
    shape = lags.max(initial=0) + 1, len(Engine), MEETINGS + 1
    codes = lags[places, awaited], items.engines[order[places]], awaited
    kinds, which = np.unique(np.ravel_multi_index(codes, shape), return_inverse=True)
    waits = [
        Meet(Engine(engine), lag) if on == MEETINGS else Wait(Engine(engine), Engine(on), lag)
        for lag, engine, on in np.transpose(np.unravel_index(kinds, shape)).tolist()
    ]
    return Order(items, np.insert(order, places, len(items) + which), waits)


def _records(accesses: Accesses) -> Array:
    records = np.empty(len(accesses.item), ACCESS)
    records["item"], records["write"], records["low"], records["high"] = accesses
    return records


def _order(nodes: Array, accesses: Array, follows: Array) -> Array:
    order, ready = np.empty(len(nodes), np.int64), np.empty((len(Engine), len(nodes)), np.int64)
    stretches = np.empty(2 * len(accesses) + 1, STRETCH)
    given = follows.shape[1]
    room = given + _USUAL_EDGES * len(nodes)
    while True:
        edges, units = np.empty(room, EDGE), np.zeros(len(Engine), UNIT)
        edges["earlier"][:given], edges["later"][:given] = follows
        tables = nodes, accesses, stretches, edges, units, ready, order
        sizes = len(nodes), len(accesses), given, room
        if (needed := _kernel()(*(table.ctypes.data for table in tables), *sizes)) <= room:
            return order
        room = needed


@cache
def _kernel() -> Callable[..., int]:
    names = "list_scheduling.py", "dependencies.py", "schedule_tables.py"
    sources = [Path(isa.__file__), *map(Path(__file__).with_name, names)]
    return machine_code.load(f"{__package__}.list_scheduling", "arrange", "p" * 7 + "iiii", sources)
