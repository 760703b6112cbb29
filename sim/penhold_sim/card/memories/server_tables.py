"""The records that a transfer server shares with its compiled kernel. Cycles are the card's."""

from typing import NamedTuple

import numpy as np

from penhold_sim.card.clockwork.records import ACTOR, record
from penhold_sim.card.memories.streams import NEVER, SLOTS, STREAMS_BYTES


class Schedule(NamedTuple):
    """When a memory takes the samples that it skips by."""

    warm_up_cycles: int  # from a change of streams to a sample
    period_cycles: int
    long_units: int  # the least that a long sample serves
    calm_units: int = NEVER
    calm_step_cycles: int = 0  # between two looks at a calm sample
    upset_cycles: int = 0  # at the start of each period


LONG, CALM, SKIPPED = np.arange(3)
"""The rows of a server's tallies: of its two samples, and of all that it has skipped."""

# Once begun, a sample holds how far the memory had come then. Once taken, how far it came in it.
SAMPLE = np.dtype(
    [
        ("stage", "i8"),
        ("check_at", "i8"),
        ("pace", "f8"),  # units a cycle, at the last look
        ("cycles", "i8"),
        ("served", "i8"),
        ("streams", "i8", (SLOTS, 3)),  # bytes and units asked for, and units served
    ]
)
PROGRESS = np.dtype([("cycle", "i8"), ("skipped_cycles", "i8"), ("samples", SAMPLE, 2)])

# A server's state is its streams, its `PROGRESS`, the memory's own records, and then its tallies.
MEMORY_OFFSET = STREAMS_BYTES + PROGRESS.itemsize

SERVER = record(
    *ACTOR,
    *Schedule._fields,
    "cycle_ps",
    "unit_bytes",
    ("peak_cycles_per_byte", "f8"),
    ("engine_cycles_per_byte", "f8"),
    "is_traced",
    "advance",  # the address of the memory's kernel
    ("records", "i8", 3),  # and of its rules, its arbiter, and its banks or channels
    "parts",  # how many of the last
    "state",  # addresses
    "saved_state",
    "state_words",
    "places",  # the address of a list of the state's words, which are:
    "events",  # this many that add up to the first tally,
    "banks",  # this many that are the other tallies,
    "refreshes",  # and this many that hold the cycle of a refresh
    ("first", "i8", SLOTS),  # the addresses of the requests at the ends of each slot's queue
    ("last", "i8", SLOTS),
    "wanted",  # the slots that have a request, as a mask
    "active",  # those whose streams have begun,
    ("slots", "i8", SLOTS),  # also as a list
    "running",  # of this length
    "changed",  # whether they have, since the samples were begun
    "foreseen",  # while the kernel is ahead, the slots that finish where it stopped
    ("ended", "i8", (1,)),  # the memory's kernel leaves the finished slots here
    ("moved_bytes", "i8", 2),  # read, and written
    ("moved_units", "i8", 2),
    "busy_ps",
    "busy_since_ps",
)
