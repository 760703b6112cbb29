"""The clockwork's kernel."""

from penhold.support.jit import kernel
from penhold_sim.card.clockwork.notes import actor_at, clockwork_at
from penhold_sim.card.clockwork.records import BATCH_NOTES, NEVER_PS
from penhold_sim.card.native.pointers import call, word

_MOST_STEPS = 1024  # so that an interrupted program stops soon


@kernel("ii")
def run(address: int, horizon_ps: int) -> int:
    """Step the actors in the order of time, up to the horizon. Returns when the next is due."""
    clockwork, steps = clockwork_at(address, 0), 0
    while True:
        first, due_ps = 0, NEVER_PS
        for number in range(clockwork.count):
            actor = word(clockwork.actors, number)
            if actor_at(actor, 0).due_ps < due_ps:
                first, due_ps = actor, actor_at(actor, 0).due_ps
        has_notes = clockwork.urgent or clockwork.noted >= BATCH_NOTES
        if due_ps >= horizon_ps or has_notes or steps == _MOST_STEPS:
            return due_ps
        clockwork.reached_ps = due_ps
        call(actor_at(first, 0).step, first, due_ps, 0)
        steps += 1
