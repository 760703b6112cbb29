"""Finds earlier accesses that may meet an instruction's, and that it cannot know are finished.

An engine may never wait for another, so thousands of that one's accesses can stay in question.
Each mark therefore bounds a run of those before it, as in a skew-binary list.
"""

from penhold.spec.isa import Base
from penhold.spec.views import are_other_columns
from penhold.support.jit import Record, helper, routine
from penhold_sim.card.ccu.core.access import ccu_at, clock_at, entry_at, form_at, mark_at, team_at
from penhold_sim.card.ccu.core.records import ENGINES, MEETINGS
from penhold_sim.card.native.pointers import store_8

_are_other_columns = helper(are_other_columns)


@helper
def add_mark(ccu: Record, engine: int, entry: int, index: int, touch: Record, offset: int) -> None:
    mark, head = mark_at(ccu.marks, ccu.mark_count), ccu.heads[touch.base, touch.write, engine]
    ccu.heads[touch.base, touch.write, engine] = ccu.mark_count
    ccu.mark_count += 1
    mark.low = mark.hull_low = offset + touch.low
    mark.high = mark.hull_high = offset + touch.high
    mark.count, mark.entry, mark.touch = ccu.finished[engine] + 1, entry, index
    near = mark_at(ccu.marks, head)
    far = mark_at(ccu.marks, near.jump)
    mark.previous = mark.jump = head
    mark.depth = near.depth + 1
    if near.jump and near.depth - far.depth == far.depth - mark_at(ccu.marks, far.jump).depth:
        mark.jump = far.jump
        mark.hull_low = min(mark.low, near.hull_low, far.hull_low)
        mark.hull_high = max(mark.high, near.hull_high, far.hull_high)


@helper
def _may_meet(owner: Record, mark: Record, touch: Record, offset: int) -> bool:
    if mark.high <= offset + touch.low or offset + touch.high <= mark.low:
        return False
    theirs = form_at(entry_at(owner.entries, mark.entry).form, 0).touches[mark.touch]
    pitch, other = touch.pitch, theirs.pitch
    while other:
        pitch, other = other, pitch % other
    apart = mark.low - theirs.low - offset
    return not _are_other_columns(apart, touch.run_bytes, theirs.run_bytes, pitch)


@routine
def find_suspects(ccu: Record, touch: Record, offset: int, clock: Record, found: int) -> int:
    """Returns how many there are. Unless `found` is 0, that address gets the member and the mark of
    each. Another CCU's access is settled by the first meeting that it comes to knowing that it is
    over, and `clock` must know of that meeting."""
    team, count = team_at(ccu.team, 0), 0
    is_own = touch.base == Base.L1
    for member in range(ccu.member if is_own else 0, ccu.member + 1 if is_own else team.count):
        owner, known = ccu_at(team.members[member], 0), clock
        if member != ccu.member:
            known = clock_at(team.settled, clock.counts[MEETINGS] * team.count + member)
        for chain in range((1 - touch.write) * ENGINES, 2 * ENGINES):
            at = owner.heads[touch.base, chain // ENGINES, chain % ENGINES]
            while at and mark_at(owner.marks, at).count > known.counts[chain % ENGINES]:
                mark = mark_at(owner.marks, at)
                if mark.hull_high <= offset + touch.low or offset + touch.high <= mark.hull_low:
                    at = mark.jump
                    continue
                if _may_meet(owner, mark, touch, offset):
                    if found:
                        store_8(found + 16 * count, member)
                        store_8(found + 16 * count + 8, at)
                    count += 1
                at = mark.previous
    return count
