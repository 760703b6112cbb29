"""The DRAM controller, command by command, jumping over cycles in which nothing can happen.

Channels meet only at the arbiter, so each is simulated lazily: up to the moment at which the next
request reaches it.
"""

from typing import Any

import numpy as np
from numba import carray

from penhold.spec.formats import Array
from penhold.support.jit import Record, helper, kernel, routine
from penhold_sim.card.memories.dram.bursts import locate, take_burst
from penhold_sim.card.memories.dram.bypass import bypass, leave_bypass, suits_bypass, try_bypass
from penhold_sim.card.memories.dram.layout import (
    ARBITER,
    CHANNEL,
    READ,
    RULES,
    SLOT_BITS,
    WRITE,
)
from penhold_sim.card.memories.dram.queues import accept, run, run_until
from penhold_sim.card.memories.stepping import lowest, next_after, survey
from penhold_sim.card.memories.streams import NEVER, SLOTS, STREAM


@helper
def _choose(rules: Record, arbiter: Record, streams: Array, asking: int, now: int) -> int:
    """Give the turn to the next stream that is ready, or else the first that will be."""
    slot = chosen = arbiter.slot
    earliest = NEVER
    while asking and earliest > now:
        slot = next_after(asking, slot)
        asking &= ~(1 << slot)
        ready_at = int(streams[slot].ready_at)
        if ready_at < earliest:
            chosen, earliest = slot, ready_at
    arbiter.slot = chosen
    arbiter.turn_left = rules.turn_bursts
    return max(now, earliest)


@helper
def _feed(
    rules: Record,
    arbiter: Record,
    channels: Array,
    streams: Array,
    asking: int,
    now: int,
    limit: int,
) -> int:
    """Hand requests over in order, until `limit` or a stream's last. A refused one blocks all."""
    if not asking >> arbiter.slot & 1:
        arbiter.turn_left = 0
    while True:
        if not arbiter.turn_left or streams[arbiter.slot & 63].ready_at >= now + 1:
            now = _choose(rules, arbiter, streams, asking, now)
            if now >= limit:
                arbiter.turn_left = 0
                return limit
        slot = arbiter.slot & 63
        stream = streams[slot]
        number, index, row = locate(rules, stream.address)
        channel = channels[number & 255]
        kind = slot & WRITE
        if channel.wake_at < now or channel.held[kind] >= rules.capacity[kind]:
            now = run(rules, channel, streams, now, limit, kind)
            if now >= limit:
                return limit

        accept(rules, channel, index, row << SLOT_BITS | slot, now)
        take_burst(rules, stream, now)
        arbiter.turn_left -= 1
        if not stream.left_bytes:
            return now


@routine
def _advance(
    rules: Record,
    arbiter: Record,
    channels: Array,
    streams: Array,
    active: int,
    now: int,
    until: int,
) -> tuple[int, int]:
    """Run to `until` or the first finish. Returns that cycle, and the slots that finished."""
    # A finish is known this long before it happens, so steps of this length never pass one.
    notice = min(rules.to_data_end[READ], rules.to_data_end[WRITE])
    while True:
        asking, finished, next_finish = survey(streams, active, now)
        if finished or now >= until:
            return now, finished
        limit = min(until, next_finish)
        if asking != active:
            wake_at = now if asking else NEVER
            for channel in channels:
                wake_at = min(wake_at, channel.wake_at)
            limit = min(limit, wake_at + notice)
        if asking == active and suits_bypass(rules, streams, active):
            stream = streams[lowest(active)]
            if not stream.asked:
                leave_bypass(arbiter, now)
            elif not arbiter.bypassing and now >= arbiter.next_try_at:
                try_bypass(rules, arbiter, channels, streams, now)
            if arbiter.bypassing:
                now = bypass(rules, arbiter, channels, stream, now, limit)
                continue
            limit = min(limit, arbiter.next_try_at)
        else:
            leave_bypass(arbiter, now)
        now = _feed(rules, arbiter, channels, streams, asking, now, limit) if asking else limit
        ended = asking != 0 and not streams[arbiter.slot].left_bytes
        kind = arbiter.slot & WRITE
        for channel in channels:
            run_until(rules, channel, streams, now)
            if ended and channel.held[kind]:
                channel.owed[kind] = channel.held[kind]
                channel.owed_age[kind] = channel.age
                channel.wake_at = now


@kernel("pppppiiii")
def advance(
    rules: Any,
    arbiter: Any,
    channels: Any,
    streams: Any,
    ended: Any,
    count: int,
    active: int,
    now: int,
    until: int,
) -> int:
    now, carray(ended, 1, np.int64)[0] = _advance(
        carray(rules, 1, RULES)[0],
        carray(arbiter, 1, ARBITER)[0],
        carray(channels, count, CHANNEL),
        carray(streams, SLOTS, STREAM),
        active,
        now,
        until,
    )
    return now
