"""A bypassing read that keeps every channel's bus full goes on so until a row or a refresh is due.

A *round* is the bursts after which the channels and the bank groups come in the same order again.
Once one has been read back to back, the next ones are worked out at once, to the same cycles.
"""

from penhold.spec.formats import Array
from penhold.support.jit import Record, helper, routine
from penhold_sim.card.memories.dram.banks import accessed_at, note_access
from penhold_sim.card.memories.dram.bursts import locate
from penhold_sim.card.memories.dram.layout import READ, REMEMBERED
from penhold_sim.card.memories.streams import NEVER


@helper
def _rounds(rules: Record, channels: Array, stream: Record, now: int, limit: int) -> int:
    """How many can follow the last one, with nothing but the buses to hold them back."""
    round_bytes = rules.round_bursts << rules.burst_shift
    round_cycles = rules.round_bursts // rules.channels * rules.burst_cycles
    in_rows = stream.address % rules.open_bytes
    if min(in_rows, stream.run_bytes - stream.run_left) < round_bytes + (1 << rules.burst_shift):
        return 0  # that round was in other rows, or in another run
    first, last, cycles = NEVER, 0, NEVER
    for channel in channels:
        at = accessed_at(channel, 1)
        first, last = min(first, at), max(last, at)
        cycles = min(cycles, min(channel.refresh_at, limit) - 1 - at)
    lead = rules.reads_ahead * rules.burst_cycles
    if last - first + 2 * round_cycles >= lead or max(now, stream.ready_at) + round_cycles > first:
        return 0
    if round_bytes * stream.cycles_per_byte > round_cycles:
        return 0
    ahead = min(rules.open_bytes - in_rows, stream.run_left, stream.left_bytes)
    return int(min(ahead // round_bytes, cycles // round_cycles) - 1)


@routine
def cruise(
    rules: Record, arbiter: Record, channels: Array, stream: Record, now: int, limit: int
) -> int:
    """Call after a round of row hits that were read back to back. Returns the arbiter's cycle."""
    rounds = _rounds(rules, channels, stream, now, limit)
    if rounds < 1:
        return now
    earlier = (rounds - 1) * (rules.round_bursts // rules.channels)
    for channel in channels:
        before = accessed_at(channel, 1)
        for step in range(max(earlier - REMEMBERED, 0), earlier):
            at = (channel.accesses + step) & (REMEMBERED - 1)
            channel.accessed_at[at] = before + (step + 1) * rules.burst_cycles
        channel.accesses += earlier
    for burst in range(rules.round_bursts):  # as the last round, which sets the rules' limits
        number, index, _ = locate(rules, stream.address + (burst << rules.burst_shift))
        channel = channels[number & 255]
        now = max(now, accessed_at(channel, rules.reads_ahead))
        read_at = accessed_at(channel, 1) + rules.burst_cycles
        note_access(rules, channel, index, READ, read_at)
        channel.banks[index & 63].accesses += rounds - 1
        stream.done_at = max(stream.done_at, read_at + rules.to_data_end[READ])
    bursts = rounds * rules.round_bursts
    size_bytes = bursts << rules.burst_shift
    stream.address += size_bytes
    stream.run_left -= size_bytes
    stream.left_bytes -= size_bytes
    stream.asked += bursts
    stream.served += bursts
    stream.ready_at += size_bytes * stream.cycles_per_byte
    arbiter.offered_at += size_bytes * stream.cycles_per_byte
    arbiter.slack += bursts
    return now
