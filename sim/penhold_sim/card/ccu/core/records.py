"""What a CCU's kernel shares with Python. Cycles count from the start of the job."""

from enum import IntEnum

from penhold.spec.chip.ccu import MOST_CCUS
from penhold.spec.isa import Base, Engine
from penhold_sim.card.clockwork.records import ACTOR, record
from penhold_sim.card.memories.streams import DIMENSIONS, REQUEST

ENGINES = len(Engine)
MEETINGS = ENGINES
"""Stands for an engine in a wait or a clock, and counts the meetings of the job's CCUs."""

MOST_TOUCHES = 8
FAR = 1 << 60  # what is beyond any memory or watchdog is clamped to this
IDLE_STEPS = 1 << 16
"""The watchdog also stops a program that gives its engines nothing for this many instructions."""

# For each engine, how many of its instructions are certainly finished; then the meetings.
_CLOCK = ("i4", ENGINES + 1)
CLOCK = record(("counts", *_CLOCK))


class Op(IntEnum):
    """What the sequencer's kernel does for an instruction."""

    PASS = 0
    WORK = 1
    WAIT = 2
    FENCE = 3
    FENCE_FOR_WORK = 4  # which Python then does


class Timing(IntEnum):
    """What decides when an instruction ends."""

    FORM = 0
    ARRAY = 1  # its form, unless the RTL says otherwise
    SIGNAL = 2  # its form; then the CCU has come to a meeting
    MEMORY = 3
    OUTSIDE = 4  # the control CPU or the network


class Stage(IntEnum):
    IDLE = 0
    BLOCKED = 1  # by its next instruction's waits
    STARTING = 2
    RUNNING = 3
    CATCHING_UP = 4  # on what it lost to other engines in L1's banks


class Note(IntEnum):
    """Each comes with the number of an entry, a position, the address of an `OP`, and a cycle."""

    STARTED = 0
    ENDED = 1
    AWAITS_MEETING = 2
    # From here on they are urgent.
    NEEDS_CYCLES = 3  # in place of STARTED
    NEEDS_OUTSIDE = 4
    SIGNALLED = 5
    MAY_RACE = 6
    FED = 7  # the whole stream has been issued
    STUCK = 8
    # And from here on they end the job.
    OUT_OF_RANGE = 9
    NO_SUCH_LAYER = 10
    TOO_LONG = 11
    NO_WORK = 12


# A block that an instruction reads or writes, from its offset.
TOUCH = record(
    "base",
    "write",
    "may_race",  # not in a read-only base
    "low",
    "high",
    "pitch",  # that divides all its strides
    "run_bytes",
    "size_bytes",  # the rest are only of a copy in DRAM or SRAM, as a `REQUEST` takes them
    ("count", "i8", DIMENSIONS),
    ("stride", "i8", DIMENSIONS),
)
FORM = record(
    "engine",
    "timing",
    "cycles",
    "stall_cycles",
    ("need", "f8"),
    "transfers",
    "count",
    ("touches", TOUCH, MOST_TOUCHES),  # only `count` of them are there
)
OP = record("op", "form", "layer", ("offsets", "i8", MOST_TOUCHES))  # of each touch
WAIT = record("op", "engine", "on", "lag")

# An instruction that has been given to an engine.
ENTRY = record(
    "op",
    "form",
    "issued",
    "taken",  # when its engine took it up
    "start",
    "end",
    "own_cycles",
    "l1_wait",
    "dram_bytes",
    "sram_bytes",
    ("position", "i4"),
    ("layer", "i4"),
    ("waits", *_CLOCK),  # the counts that must be reached
    ("clock", *_CLOCK),  # once it has started, counting itself
)
ORDER = record(("entries", "i4", ENGINES))  # row n has the entry of each engine's n-th instruction

# A touch of an instruction that has started. An engine has a chain of them for its reads of each
# base, and one for its writes. The hull bounds all those from this one back to `jump`.
MARK = record(
    "low",
    "high",
    "hull_low",
    "hull_high",
    *((name, "i4") for name in ("previous", "jump", "depth", "count", "entry", "touch")),
)

_ENGINE = record(
    "due_ps",
    ("requests", REQUEST, 2),  # it is not due until these have ended
    "port",
    "stage",
    "awaited",  # the latest meeting that it has been held up by
    ("holds", *_CLOCK),  # the waits of its next instruction
    ("clock", *_CLOCK),
    ("need", "f8"),  # the part of its time that its busiest bank works for it
    ("speed", "f8"),
    ("behind", "f8"),  # cycles of work that it has lost
)

# The CCUs of one job. Row n of `settled` has the `CLOCK` with which each came to meeting n.
TEAM = record("count", "settled", ("members", "i8", MOST_CCUS))

CCU = record(
    *ACTOR,
    "team",
    "member",
    "dram",  # the addresses of the memories' servers
    "sram",
    # The chip
    "cycle_ps",
    "issue_cycles",
    "link_cycles",
    "array_latency",  # of a classic array: control, like an issue
    "queue_depth",
    "fetch_size",
    "buffer_size",
    # The job
    "start_ps",
    "layers",
    "watchdog_cycles",
    "hangs",  # an injected fault: no instruction ends
    "notes_starts",
    "notes_ends",
    "asks_cycles",
    ("addresses", "i8", len(Base)),
    ("sizes", "i8", len(Base)),
    "program",  # its device address
    "program_bytes",
    "ends",  # the address of a list of where each instruction ends
    # The present
    "now_ps",
    "cycle",  # the next clock edge, or this one
    "failed",
    # The sequencer takes a stream of addresses of `OP`s. There, 0 waits for the engines, and a
    # negative number jumps to the position that is its complement.
    ("sequencer", _ENGINE),
    "stream",
    "length",
    "taken",
    "position",
    "is_decoded",
    "issue_cycle",  # which runs ahead of the present
    "idle_steps",
    "buffered_from",
    "buffered_to",
    # The engines
    ("engines", _ENGINE, ENGINES),
    ("issued", *_CLOCK),
    ("finished", *_CLOCK),
    ("fenced", *_CLOCK),
    "fenced_met",  # the meetings that the sequencer knows of
    "running",
    "blocked",
    "last_layer",
    "entries",  # addresses
    "order",
    "marks",
    "entry_count",
    "mark_count",  # the first is in no chain, and ends all
    ("heads", "i4", (len(Base), 2, ENGINES)),
    # L1
    ("need", "f8"),
    "is_slowed",
    "accounted_cycle",
)
