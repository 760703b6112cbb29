"""Which command a channel issues next, for the requests in its banks' queues."""

from penhold.spec.formats import Array
from penhold.support.jit import Record, helper
from penhold_sim.card.memories.dram.banks import activate, allowed_at, note_access, precharge
from penhold_sim.card.memories.dram.layout import (
    ACTIVATE,
    READ,
    RING,
    SLOT_BITS,
    SLOT_MASK,
    WRITE,
)
from penhold_sim.card.memories.stepping import next_after
from penhold_sim.card.memories.streams import NEVER


@helper
def _row_command(channel: Record, index: int) -> int:
    return ACTIVATE + (channel.open >> index & 1)


@helper
def review(rules: Record, channel: Record, index: int) -> None:
    """Note whether a bank's oldest request now needs an activation, or may close the row."""
    bank = channel.banks[index & 63]
    wanted = bank.length > 0 and bank.queue[bank.head & RING] >> SLOT_BITS != bank.open_row
    if wanted and bank.hits[READ] + bank.hits[WRITE]:
        wanted = bank.row_accesses >= rules.row_hit_limit
    if wanted:
        channel.want_row |= 1 << index
        ready_at = allowed_at(rules, channel, index, _row_command(channel, index))
        channel.row_at = min(channel.row_at, ready_at)
    else:
        channel.want_row &= ~(1 << index)


@helper
def count_hit(rules: Record, channel: Record, index: int, kind: int) -> None:
    channel.banks[index & 63].hits[kind & 1] += 1
    channel.want_column[kind & 1] |= 1 << index
    channel.column_at = min(channel.column_at, allowed_at(rules, channel, index, kind))


@helper
def _open(rules: Record, channel: Record, index: int, now: int) -> None:
    """Activate the row of the bank's oldest request."""
    bank = channel.banks[index & 63]
    activate(rules, channel, index, bank.queue[bank.head & RING] >> SLOT_BITS, now)
    for place in range(bank.head, bank.head + bank.length):
        request = bank.queue[place & RING]
        if request >> SLOT_BITS == bank.open_row:
            count_hit(rules, channel, index, request & WRITE)


@helper
def _access(rules: Record, channel: Record, streams: Array, index: int, now: int) -> None:
    """Issue the bank's oldest row hit that the rules allow."""
    bank = channel.banks[index & 63]
    mixed = bank.hits[READ] > 0 and bank.hits[WRITE] > 0
    place = bank.head
    while True:
        request = bank.queue[place & RING]
        kind = request & WRITE
        if request >> SLOT_BITS == bank.open_row and not (
            mixed and allowed_at(rules, channel, index, kind) > now
        ):
            break
        place += 1
    while place > bank.head:
        bank.queue[place & RING] = bank.queue[(place - 1) & RING]
        place -= 1
    bank.head = (bank.head + 1) & RING
    bank.length -= 1
    bank.hits[kind] -= 1
    bank.row_accesses = min(bank.row_accesses + 1, rules.row_hit_limit)
    channel.requests -= 1
    channel.full &= ~(1 << index)
    if not bank.hits[kind]:
        channel.want_column[kind] &= ~(1 << index)

    note_access(rules, channel, index, kind, now)
    channel.column_at = now + (1 if channel.want_column[kind ^ 1] else rules.burst_cycles)

    stream = streams[request & SLOT_MASK]
    stream.served += 1
    stream.done_at = max(stream.done_at, now + rules.to_data_end[kind])


@helper
def _first_column(rules: Record, channel: Record, now: int) -> int:
    """The first bank in the rotation that can read or write now, or -1."""
    reads, writes = channel.want_column[READ], channel.want_column[WRITE]
    banks = reads | writes
    earliest = NEVER
    while banks:
        index = next_after(banks, channel.last_bank)
        banks &= ~(1 << index)
        if reads >> index & 1:
            earliest = min(earliest, allowed_at(rules, channel, index, READ))
        if writes >> index & 1:
            earliest = min(earliest, allowed_at(rules, channel, index, WRITE))
        if earliest <= now:
            return index
    channel.column_at = earliest
    return -1


@helper
def _first_row(rules: Record, channel: Record, now: int) -> int:
    """The first bank in the rotation that can open or close a row now, or -1."""
    banks = channel.want_row
    earliest = NEVER
    while banks:
        index = next_after(banks, channel.last_bank)
        banks &= ~(1 << index)
        earliest = min(earliest, allowed_at(rules, channel, index, _row_command(channel, index)))
        if earliest <= now:
            return index
    channel.row_at = earliest
    return -1


@helper
def issue(rules: Record, channel: Record, streams: Array, now: int) -> None:
    """One cycle of the command bus. Where rows have their own, it can carry one of each kind."""
    row_issued = False
    for _ in range(rules.commands_per_cycle):
        column = _first_column(rules, channel, now) if channel.column_at <= now else -1
        row = _first_row(rules, channel, now) if channel.row_at <= now else -1
        if column < 0 and row < 0:
            return
        first = channel.last_bank + 1
        if row < 0 or (column >= 0 and (column - first) & 63 < (row - first) & 63):
            channel.last_bank = column
            _access(rules, channel, streams, column, now)
        else:
            channel.last_bank = row
            if row_issued:
                return
            row_issued = True
            if channel.open >> row & 1:
                precharge(rules, channel, row, now)
            else:
                _open(rules, channel, row, now)
        review(rules, channel, channel.last_bank)
