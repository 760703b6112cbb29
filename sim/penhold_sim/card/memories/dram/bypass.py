"""A lone read does without the queues for as long as they would gain it nothing.

Reordering wins back only cycles in which the data bus waits. While it does not, bursts can issue
in order, each under the same timing rules, for a third of the work. The queues take over again for
a rank's refresh, when another stream arrives, and for good after more than a little waiting.
"""

from penhold.spec.formats import Array
from penhold.support.jit import Record, helper, inline
from penhold_sim.card.memories.dram.banks import (
    accessed_at,
    activate,
    allowed_at,
    note_access,
    precharge,
)
from penhold_sim.card.memories.dram.bursts import locate, take_burst
from penhold_sim.card.memories.dram.cruise import cruise
from penhold_sim.card.memories.dram.layout import ACTIVATE, CLOSED, PRECHARGE, READ, WRITE
from penhold_sim.card.memories.dram.queues import run_until
from penhold_sim.card.memories.dram.refresh import refresh
from penhold_sim.card.memories.stepping import lowest
from penhold_sim.card.memories.streams import NEVER

_TRY_CYCLES = 128
_STEADY_BURSTS = 16  # back to back on a channel, before a bypass
_BURSTS_A_WAIT = 64  # that earn one more cycle of waiting
_FIRST_WAITS = 8  # cycles, for each channel


@helper
def suits_bypass(rules: Record, streams: Array, active: int) -> bool:
    """Single banks are refreshed by what is queued for them, which matters if a stream jumps."""
    slot = lowest(active)
    stream = streams[slot & 63]
    jumps = stream.run_bytes < rules.open_bytes and stream.count[0] > 1
    is_lone_read = active == 1 << slot and not slot & WRITE
    return bool(rules.may_bypass) and is_lone_read and not (rules.tRFCpb > 0 and jumps)


@helper
def leave_bypass(arbiter: Record, now: int) -> None:
    """The queues have the stream for a while from `now`."""
    arbiter.bypassing = False
    arbiter.next_try_at = now + _TRY_CYCLES


@helper
def _stops_at(rules: Record, channel: Record) -> int:
    """The next refresh that holds up more than one bank."""
    return NEVER if rules.tRFCpb else int(channel.refresh_at)


@helper
def _is_keeping_up(rules: Record, channel: Record, now: int) -> bool:
    """Whether its bus is always busy or it has little to do, with no row or refresh due."""
    steady_cycles = _STEADY_BURSTS * rules.burst_cycles
    empty_at = now + channel.requests * rules.burst_cycles
    if channel.want_row or _stops_at(rules, channel) <= empty_at + steady_cycles:
        return False
    busy = now - accessed_at(channel, _STEADY_BURSTS) <= steady_cycles + rules.tRTRS
    return bool(busy or channel.requests <= rules.bank_queue)


@inline
def try_bypass(rules: Record, arbiter: Record, channels: Array, streams: Array, now: int) -> None:
    """If every channel keeps up, issue what is queued, ahead of the clock, and begin a bypass."""
    leave_bypass(arbiter, now)
    for channel in channels:
        if not _is_keeping_up(rules, channel, now):
            return
    for channel in channels:
        run_until(rules, channel, streams, _stops_at(rules, channel))
        if channel.requests:
            return
    arbiter.bypassing = True
    arbiter.offered_at = streams[arbiter.slot].ready_at
    arbiter.slack = _FIRST_WAITS * _BURSTS_A_WAIT * len(channels)


@helper
def _row_cycles(rules: Record, channel: Record, index: int, now: int) -> tuple[int, int]:
    """When a bank can close its row, if one is open, and when it can open another."""
    close_at = max(now, allowed_at(rules, channel, index, PRECHARGE))
    closed_at = now if channel.banks[index & 63].open_row == CLOSED else close_at + rules.tRP
    return close_at, max(closed_at, allowed_at(rules, channel, index, ACTIVATE))


@helper
def bypass(
    rules: Record, arbiter: Record, channels: Array, stream: Record, now: int, limit: int
) -> int:
    """Serve what arrives before `limit`. Returns the cycle at which the arbiter stops."""
    row_miss_cycles = 1 + rules.tRP + rules.tRCD[READ]
    steady = 0  # row hits in a row, each of which kept its bus full
    while stream.left_bytes:
        number, index, row = locate(rules, stream.address)
        channel = channels[number & 255]
        bank = channel.banks[index & 63]
        now = max(now, int(stream.ready_at), accessed_at(channel, rules.reads_ahead))
        if now >= limit:
            return limit
        if rules.tRFCpb and now >= channel.refresh_at:
            refresh(rules, channel, now)
            steady = 0

        read_at = max(now + 1, allowed_at(rules, channel, index, READ))
        close_at = open_at = 0
        if row != bank.open_row:
            close_at, open_at = _row_cycles(rules, channel, index, now + 1)
            read_at = max(read_at, open_at + rules.tRCD[READ])
        bus_free_at = accessed_at(channel, 1) + rules.burst_cycles
        wait = max(0, read_at - max(bus_free_at, int(arbiter.offered_at) + row_miss_cycles))
        arbiter.slack += 1 - wait * _BURSTS_A_WAIT
        if read_at >= _stops_at(rules, channel):
            leave_bypass(arbiter, now)
            return now
        if arbiter.slack < 0:
            leave_bypass(arbiter, NEVER)
            return now

        steady = steady + 1 if read_at == bus_free_at and row == bank.open_row else 0
        if row != bank.open_row:
            if bank.open_row != CLOSED:
                precharge(rules, channel, index, close_at)
            activate(rules, channel, index, row, open_at)
        note_access(rules, channel, index, READ, read_at)
        left_bytes = stream.left_bytes
        take_burst(rules, stream, now)
        arbiter.offered_at += (left_bytes - stream.left_bytes) * stream.cycles_per_byte
        stream.served += 1
        stream.done_at = max(stream.done_at, read_at + rules.to_data_end[READ])
        if steady == rules.round_bursts:
            now, steady = cruise(rules, arbiter, channels, stream, now, limit), 0
    return now
