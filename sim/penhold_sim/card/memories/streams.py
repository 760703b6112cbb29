"""A transfer in flight, as the memories' compiled kernels see it: a cursor over a span."""

import numpy as np

from penhold_sim.card.clockwork.records import record

PORTS = 31
SLOTS = 2 * PORTS  # a port's reads, then its writes; a set of slots is a bit mask
DIMENSIONS = 4
NEVER = 1 << 62

# A unit is what a memory serves at once: a DRAM burst or an SRAM word.
STREAM = np.dtype(
    [
        ("left_bytes", "i8"),  # not yet asked for
        ("asked", "i8"),  # units
        ("served", "i8"),
        ("done_at", "i8"),  # the cycle at which the data served so far has all moved
        ("ready_at", "f8"),  # the cycle from which the requester can ask for more
        ("cycles_per_byte", "f8"),
        ("address", "i8"),
        ("run_left", "i8"),
        ("run_bytes", "i8"),
        ("index", "i8", DIMENSIONS),  # innermost first
        ("count", "i8", DIMENSIONS),
        ("stride", "i8", DIMENSIONS),
    ]
)
STREAMS_BYTES = SLOTS * STREAM.itemsize

# A requester keeps this until the transfer has ended.
REQUEST = record(
    "slot",
    "address",
    "size_bytes",
    "run_bytes",
    ("count", "i8", DIMENSIONS),  # innermost first; 0 stands for 1
    ("stride", "i8", DIMENSIONS),
    ("bytes_per_s", "f8"),  # the requester's own rate, or 0 for a DMA engine's
    "actor",  # the address of the one to wake at the end, or 0 for a note
    "start_ps",
    "end_ps",  # never, until that is known
    "next",  # in its slot's queue
)


def shift_of(divisor: int) -> int:
    """What `divide` needs: the logarithm of a power of two, or else -1."""
    return divisor.bit_length() - 1 if divisor.bit_count() == 1 else -1
