"""A request's way through a channel.

It waits in the read queue or the write buffer, moves to its bank's queue, and leaves with its read
or write command.
"""

import numpy as np

from penhold.spec.dram_device import MAX_QUEUE
from penhold.spec.formats import Array
from penhold.support.jit import Record, helper, inline, routine
from penhold_sim.card.memories.dram.layout import READ, RING, SLOT_BITS, WRITE
from penhold_sim.card.memories.dram.refresh import refresh
from penhold_sim.card.memories.dram.scheduler import count_hit, issue, review
from penhold_sim.card.memories.stepping import lowest
from penhold_sim.card.memories.streams import NEVER


@helper
def _drain_is_due(rules: Record, channel: Record) -> bool:
    writes = channel.held[WRITE]
    if writes >= rules.capacity[WRITE]:
        # Or a long write would keep an ended read waiting.
        return not (channel.overtaken and channel.owed[READ])
    if channel.requests > writes + channel.held[READ]:
        return False
    return writes > rules.idle_drain or (channel.owed[WRITE] > 0 and not channel.held[READ])


@helper
def _can_move(rules: Record, channel: Record) -> bool:
    if channel.draining:
        return channel.listed[WRITE] & ~channel.full != 0
    return channel.listed[READ] & ~channel.full != 0 or _drain_is_due(rules, channel)


@helper
def _move(rules: Record, channel: Record) -> None:
    """Move the oldest request whose bank has room: a read, unless writes are being drained."""
    if not channel.draining and _drain_is_due(rules, channel):
        channel.draining = channel.held[WRITE]
        channel.overtaken = channel.owed[READ] > 0
    kind = int(channel.draining > 0)
    banks = channel.listed[kind] & ~channel.full
    if not banks:
        return
    index = lowest(banks)
    age = NEVER
    while banks:
        candidate = lowest(banks)
        banks &= banks - 1
        candidate_age = channel.entries[channel.banks[candidate].oldest[kind]].age
        if candidate_age < age:
            index, age = candidate, candidate_age

    bank = channel.banks[index & 63]
    place = bank.oldest[kind]
    entry = channel.entries[place]
    if place == bank.newest[kind]:
        channel.listed[kind] &= ~(1 << index)
    bank.oldest[kind] = entry.next
    channel.used_entries[kind] &= ~(1 << (place & (MAX_QUEUE - 1)))
    channel.held[kind] -= 1
    channel.owed[kind] -= age < channel.owed_age[kind]
    if kind == WRITE:
        channel.draining -= 1

    bank.queue[(bank.head + bank.length) & RING] = entry.request
    bank.length += 1
    if bank.length == rules.bank_queue:
        channel.full |= 1 << index
    hit = entry.request >> SLOT_BITS == bank.open_row
    if hit:
        count_hit(rules, channel, index, kind)
    if (channel.want_row >> index & 1) if hit else bank.length == 1:
        review(rules, channel, index)


@routine
def run(rules: Record, channel: Record, streams: Array, now: int, limit: int, kind: int) -> int:
    """Run a channel up to `now`, and on until it has room for a request of `kind`, if that is
    not negative. Returns the cycle at which it has, or `limit`."""
    while channel.wake_at < now or (
        kind >= 0 and channel.held[kind & 1] >= rules.capacity[kind & 1]
    ):
        cycle = channel.wake_at
        if cycle >= limit:
            return limit
        if cycle >= channel.refresh_at:
            refresh(rules, channel, cycle)
        issue(rules, channel, streams, cycle)
        _move(rules, channel)
        if not channel.requests:
            channel.wake_at = NEVER
        elif _can_move(rules, channel):
            channel.wake_at = cycle + 1
        else:
            next_command = min(channel.column_at, channel.row_at, channel.refresh_at)
            channel.wake_at = max(cycle + 1, next_command)
        now = max(now, cycle + 1)
    return now


@inline
def run_until(rules: Record, channel: Record, streams: Array, now: int) -> None:
    if channel.wake_at < now:
        run(rules, channel, streams, now, now, np.int64(-1))  # a literal would compile `run` again


@helper
def accept(rules: Record, channel: Record, index: int, request: int, now: int) -> None:
    if rules.tRFCpb and channel.refresh_at < now:  # an idle channel chose them without this request
        refresh(rules, channel, now - 1)
    kind = request & WRITE
    free = lowest(~channel.used_entries[kind])
    channel.used_entries[kind] |= 1 << free
    place = kind * MAX_QUEUE + free
    entry = channel.entries[place]
    entry.age = channel.age
    entry.request = request
    channel.age += 1
    bank = channel.banks[index & 63]
    if channel.listed[kind] >> index & 1:
        channel.entries[bank.newest[kind]].next = place
    else:
        bank.oldest[kind] = place
        channel.listed[kind] |= 1 << index
    bank.newest[kind] = place
    channel.held[kind] += 1
    channel.requests += 1
    if channel.owed[WRITE] and kind == READ:  # or a long read would keep an ended write waiting
        channel.draining = channel.held[WRITE]
    if _can_move(rules, channel):
        channel.wake_at = now
