"""The controller's state as records, and its timing rules as a table. Times are in DRAM cycles."""

from functools import lru_cache

import numpy as np

from penhold.spec.chip.memory import Dram
from penhold.spec.dram_device import MAX_BANK_QUEUE, MAX_BANKS, MAX_QUEUE, MAX_RANKS, DramDevice
from penhold.spec.formats import Array
from penhold_sim.card.memories.streams import shift_of

READ, WRITE, ACTIVATE, PRECHARGE = range(4)

# A request is its row plus one, above the slot of its stream. The slot's lowest bit is WRITE.
SLOT_BITS = 6
SLOT_MASK = (1 << SLOT_BITS) - 1
ROW_MASK = (1 << 24) - 1
CLOSED = 0
RING = MAX_BANK_QUEUE - 1  # the mask of a place in a bank's queue
REMEMBERED = 128  # of a channel's latest reads and writes

BANK = np.dtype(
    [
        ("ready_at", "i8", 4),  # by command
        ("accesses", "i8"),
        ("open_row", "i4"),
        ("row_accesses", "i4"),  # since the row was opened
        ("hits", "i4", 2),  # queued reads and writes of the open row
        ("oldest", "u2", 2),  # the ends of its lists in the read queue and the write buffer
        ("newest", "u2", 2),
        ("head", "i4"),
        ("length", "i4"),
        ("queue", "i4", MAX_BANK_QUEUE),  # a ring of requests
    ],
    align=True,
)
ENTRY = np.dtype([("age", "i8"), ("request", "i4"), ("next", "u2")], align=True)
RANK = np.dtype([("ready_at", "i8", 4), ("activations", "i8"), ("window_ends", "i8", 4)])

# Fields that name a set of banks are bit masks.
CHANNEL = np.dtype(
    [
        ("wake_at", "i8"),  # nothing can happen before this
        ("column_at", "i8"),  # no read or write can issue before this
        ("row_at", "i8"),  # nor an activation or precharge before this
        ("refreshes", "i8"),
        ("refresh_at", "i8"),
        ("put_off", "i8"),  # sets of banks whose refreshes are due
        ("refreshed", "i8"),  # the sets that have had theirs in this round, as a mask
        ("activations", "i8"),
        ("requests", "i8"),  # in all its queues
        ("last_bank", "i8"),  # where the rotation stands
        ("open", "i8"),
        ("full", "i8"),
        ("want_row", "i8"),
        ("want_column", "i8", 2),
        ("listed", "i8", 2),  # banks with requests in the read queue, and in the write buffer
        ("held", "i8", 2),  # entries in each of those
        ("draining", "i8"),  # writes that move before any further read
        ("owed", "i8", 2),  # held requests that an ended transfer may be waiting for
        ("owed_age", "i8", 2),  # which are those that came before this
        ("overtaken", "i8"),  # whether a drain has gone ahead of the owed reads
        ("age", "i8"),
        ("used_entries", "i8", 2),
        ("accesses", "i8"),
        ("accessed_at", "i8", REMEMBERED),  # a ring of the cycles of the latest ones
        ("entries", ENTRY, 2 * MAX_QUEUE),
        ("ranks", RANK, MAX_RANKS),
        ("group_ready_at", "i8", (MAX_BANKS, 4)),
        ("banks", BANK, MAX_BANKS),
    ],
    align=True,
)

ARBITER = np.dtype(
    [
        ("slot", "i8"),
        ("turn_left", "i8"),
        ("bypassing", "i8"),
        ("next_try_at", "i8"),  # to begin a bypass
        ("offered_at", "f8"),  # when the requester would ask for more, had no queue filled
        ("slack", "i8"),  # what the bypass may still lose by keeping order
    ]
)

_SCALARS = (
    "burst_shift burst_cycles channels channel_shift channel_lsb "
    "group_lsb group_mask bank_lsb bank_mask rank_lsb rank_mask row_lsb group_shift rank_shift "
    "tRTRS tRP tRAS tRC tRRD_S tRRD_L tFAW tPPD tRFC tRFCpb tRREFD refresh_interval every_set "
    "bank_queue idle_drain row_hit_limit commands_per_cycle turn_bursts "
    "reads_ahead may_bypass round_bursts open_bytes"
)
RULES = np.dtype(
    [(name, "i8") for name in _SCALARS.split()]
    + [(name, "i8", 2) for name in ("capacity", "tRCD", "to_precharge", "to_data_end")]
    # The least distance from a read or write to the next read or write.
    + [("same_group", "i8", (2, 2)), ("by_rank", "i8", (2, 2, 2))]  # the same rank, then another
)


@lru_cache(maxsize=64)
def rules_of(dram: Dram, device: DramDevice) -> Array:
    geometry, timing, controller = device.geometry, device.timing, device.controller
    burst = geometry.burst_cycles
    read_end, write_end = timing.CL + burst, timing.CWL + burst
    read_to_write = read_end + timing.tRTRS - timing.CWL
    short, long = max(burst, timing.tCCD_S), max(burst, timing.tCCD_L)
    long_write = max(long, timing.tCCD_L_write)
    fields = _address_fields(dram, device)
    queued = geometry.bank_groups * controller.command_queue_entries_per_bank
    stripe = 1 << fields["channel_lsb"] if dram.channels > 1 else 1
    above = (name for name in ("bank", "rank") if fields[f"{name}_mask"])
    in_open_rows = 1 << min(fields[f"{name}_lsb"] for name in (*above, "row"))
    values = fields | {
        "burst_cycles": burst,
        "refresh_interval": device.refresh_turn_cycles,
        "every_set": (1 << geometry.banks_per_group) - 1 if geometry.banks_per_group < 64 else -1,
        "bank_queue": controller.command_queue_entries_per_bank,
        "idle_drain": controller.write_drain_when_idle_above,
        "row_hit_limit": controller.row_hits_before_precharge_may_win,
        "commands_per_cycle": 1 + controller.row_and_column_command_in_one_cycle,
        "turn_bursts": max(1, dram.turn // geometry.burst_bytes),
        "reads_ahead": min(controller.read_queue_entries + queued, REMEMBERED),
        # Unless bursts go round the bank groups, only the queues find a stream's parallelism.
        "may_bypass": fields["group_lsb"] == 0,
        "round_bursts": dram.channels * max(geometry.bank_groups, stripe),
        "open_bytes": dram.channels * geometry.burst_bytes * in_open_rows,  # one row of each group
        "capacity": (controller.read_queue_entries, controller.write_buffer_entries),
        "tRCD": (timing.tRCD_read, timing.tRCD_write),
        "to_precharge": (timing.tRTP, write_end + timing.tWR),
        # The way to the pins and back is a pipeline: it delays every burst, and holds none back.
        "to_data_end": (read_end + dram.latency_cycles, write_end + dram.latency_cycles),
        "same_group": ((long, read_to_write), (write_end + timing.tWTR_L, long_write)),
        "by_rank": (
            ((short, read_to_write), (write_end + timing.tWTR_S, short)),
            ((burst + timing.tRTRS, read_to_write), (write_end + timing.tRTRS - timing.CL, burst)),
        ),
    }
    row = [values[name] if name in values else getattr(timing, name) for name in RULES.names or ()]
    return np.array([tuple(row)], RULES)


def _address_fields(dram: Dram, device: DramDevice) -> dict[str, int]:
    """Where the fields lie in a burst's number, once the channel is divided out of it."""
    geometry = device.geometry
    widths = {
        "burst_in_page": shift_of(geometry.page_bytes // geometry.burst_bytes),
        "bank_group": shift_of(geometry.bank_groups),
        "bank": shift_of(geometry.banks_per_group),
        "rank": shift_of(geometry.ranks_per_channel),
    }
    interleaved = dram.address_map == "interleaved"
    order = ("bank_group", "burst_in_page", "bank", "rank", "row")
    lsb = {"channel": shift_of(dram.interleave // geometry.burst_bytes)}
    position = 0
    for field in order if interleaved else device.address_order:
        lsb[field] = position
        position += widths.get(field, 0)
    return {
        "burst_shift": shift_of(geometry.burst_bytes),
        "channels": dram.channels,
        "channel_shift": shift_of(dram.channels),
        "channel_lsb": lsb["channel"],
        "group_lsb": lsb["bank_group"],
        "group_mask": geometry.bank_groups - 1,
        "bank_lsb": lsb["bank"],
        "bank_mask": geometry.banks_per_group - 1,
        "rank_lsb": lsb["rank"],
        "rank_mask": geometry.ranks_per_channel - 1,
        "row_lsb": lsb["row"],
        "group_shift": widths["bank"],
        "rank_shift": widths["bank"] + widths["bank_group"],
    }
