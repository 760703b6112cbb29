"""What the actors' kernels share. Only their modules import this."""

from penhold.support.jit import Record, routine
from penhold_sim.card.clockwork.records import ACTOR, CLOCKWORK, record
from penhold_sim.card.native.pointers import address_of, records

actor_at = records(record(*ACTOR))
clockwork_at = records(CLOCKWORK)


@routine
def note(actor: Record, urgent: bool, numbers: tuple[int, int, int, int, int]) -> None:
    clockwork = clockwork_at(actor.clockwork, 0)
    clockwork.notes[clockwork.noted, 0] = address_of(actor)
    for at, number in enumerate(numbers):
        clockwork.notes[clockwork.noted, 1 + at] = number
    clockwork.noted += 1
    clockwork.urgent |= urgent
