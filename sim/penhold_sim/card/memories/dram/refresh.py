"""Refreshes: of a whole rank at once, or of one bank while the others work."""

from penhold.support.jit import Record, helper, routine
from penhold_sim.card.memories.dram.banks import close
from penhold_sim.card.memories.dram.layout import ACTIVATE, CLOSED, PRECHARGE, READ, WRITE
from penhold_sim.card.memories.dram.scheduler import review
from penhold_sim.card.memories.stepping import lowest

_MOST_ROUNDS_BEHIND = 8  # as JEDEC allows
_AHEAD = 2  # banks that a sequential stream can reach during a refresh


@routine
def refresh(rules: Record, channel: Record, now: int) -> None:
    """Do the refreshes due by `now`."""
    if rules.tRFCpb:
        _refresh_banks(rules, channel, now)
    else:
        _refresh_ranks(rules, channel, now)


@helper
def _refresh_ranks(rules: Record, channel: Record, now: int) -> None:
    """Each closes one rank's rows, then blocks it for tRFC."""
    unseen = (now - channel.refresh_at) // rules.refresh_interval - rules.rank_mask
    if unseen > 0:  # after a long rest, only each rank's last refresh leaves a mark
        channel.refreshes += unseen
        channel.refresh_at += unseen * rules.refresh_interval
    while channel.refresh_at <= now:
        number = channel.refreshes & rules.rank_mask
        command_at = start = channel.refresh_at
        for index in range(number << rules.rank_shift, (number + 1) << rules.rank_shift):
            bank = channel.banks[index]
            if bank.open_row != CLOSED:
                close(rules, channel, index, max(command_at, bank.ready_at[PRECHARGE]))
                review(rules, channel, index)
                command_at += max(1, rules.tPPD)
            start = max(start, bank.ready_at[ACTIVATE])
        channel.ranks[number].ready_at[ACTIVATE] = start + rules.tRFC
        channel.refreshes += 1
        channel.refresh_at += rules.refresh_interval


@helper
def _refresh_banks(rules: Record, channel: Record, now: int) -> None:
    """At each turn one more set falls due: the banks with one number in every group. Sets may go in
    any order, but each once in a round, so the controller puts off those that may be wanted."""
    sets = rules.bank_mask + 1
    unseen = (now - channel.refresh_at) // rules.refresh_interval // sets - 1
    if unseen > 0:  # after a long rest, only the last round leaves a mark
        channel.refresh_at += unseen * sets * rules.refresh_interval
    while channel.refresh_at <= now:
        channel.put_off += 1
        _take_turn(rules, channel)
        channel.refresh_at += rules.refresh_interval


@helper
def _take_turn(rules: Record, channel: Record) -> None:
    sets, command_at = rules.bank_mask + 1, channel.refresh_at
    wanted = _sets_in_use(rules, channel, command_at - rules.tRC)
    for _ in range(_AHEAD if wanted else 0):
        wanted |= wanted << 1 | wanted >> rules.bank_mask & 1
    recent = _sets_in_use(rules, channel, command_at - rules.refresh_interval)
    for _ in range(min(channel.put_off, 2)):  # the second makes up for one that was put off
        owed = ~channel.refreshed & rules.every_set
        choices = owed & ~wanted & ~recent
        if not choices and channel.put_off > sets:
            choices = owed & ~wanted
        if not choices and channel.put_off > _MOST_ROUNDS_BEHIND * sets:
            choices = owed
        if not choices:
            return
        number = lowest(choices)
        for index in range(number, (rules.rank_mask + 1) << rules.rank_shift, sets):
            _refresh_bank(rules, channel, index, command_at)
            command_at += rules.tRREFD
        wanted |= 1 << number  # which may be owed again at once, in the next round
        channel.put_off -= 1
        channel.refreshed = 0 if owed == 1 << number else channel.refreshed | 1 << number


@helper
def _sets_in_use(rules: Record, channel: Record, since: int) -> int:
    """Those with a request waiting, or with an open row that was at work after `since`."""
    waiting = channel.want_row
    for kind in (READ, WRITE):
        waiting |= channel.listed[kind] | channel.want_column[kind]
    found, banks = 0, waiting | channel.open
    while banks:
        index = lowest(banks)
        banks &= banks - 1
        if waiting >> index & 1 or channel.banks[index & 63].ready_at[PRECHARGE] > since:
            found |= 1 << (index & rules.bank_mask)
    return found


@helper
def _refresh_bank(rules: Record, channel: Record, index: int, now: int) -> None:
    bank = channel.banks[index & 63]
    rank = channel.ranks[(index >> rules.rank_shift) & 7]
    if bank.open_row != CLOSED:
        close(rules, channel, index, max(now, bank.ready_at[PRECHARGE]))
    bank.ready_at[ACTIVATE] = max(now, bank.ready_at[ACTIVATE]) + rules.tRFCpb
    # An activation can go between two refreshes, so it waits for one at most.
    rank.ready_at[ACTIVATE] = max(rank.ready_at[ACTIVATE], channel.refresh_at + rules.tRREFD)
    review(rules, channel, index)
