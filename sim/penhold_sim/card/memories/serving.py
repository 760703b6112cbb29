"""Keeps a memory's own kernel in step with the card's clock, for the transfer server.

To learn when the next transfer ends, it runs ahead of the clock, and goes back to a saved state if
another transfer arrives first.
"""

from penhold.spec.formats import Array
from penhold.support.jit import helper, routine
from penhold_sim.card.memories.extrapolation import check_at, look, restart, skip
from penhold_sim.card.memories.server_views import Views, advance
from penhold_sim.card.memories.stepping import lowest
from penhold_sim.card.memories.streams import NEVER

_WORTH_WAITING_CYCLES = 256


@routine
def _admit(views: Views) -> None:
    """Streams that are new begin now."""
    server, progress, streams = views.server, views.progress, views.streams
    active = server.wanted
    new = active & ~server.active
    if not new and not server.changed:
        return
    server.active, server.changed, server.running = active, False, 0
    while active:
        slot = server.slots[server.running] = lowest(active)
        server.running += 1
        active &= active - 1
        if new >> slot & 1:
            streams[slot].ready_at = progress.cycle - progress.skipped_cycles
    restart(views)


@routine
def _run(views: Views, until: int) -> int:
    """Go on to the cycle `until`, or to the first finish. Returns the slots that finished."""
    server, progress = views.server, views.progress
    own_cycle = progress.cycle - progress.skipped_cycles
    while True:
        skip(views, until)
        due, lag = check_at(progress), progress.skipped_cycles
        own_cycle = advance(server, own_cycle, min(until, due) - lag)
        progress.cycle = own_cycle + lag
        if server.ended[0]:
            return int(server.ended[0])
        if progress.cycle == due:
            look(views)
        if progress.cycle == until:
            return 0


@helper
def _copy(source: Array, target: Array) -> None:
    for at in range(len(source)):
        target[at] = source[at]


@helper
def catch_up(views: Views, present: int) -> int:
    """Go on to the present, or to the first finish before it. Returns the slots that finished."""
    server, progress = views.server, views.progress
    _admit(views)
    finished, server.foreseen = int(server.foreseen), 0
    if finished and progress.cycle > present:
        _copy(views.saved_words, views.words)
        finished = 0
    if not finished and server.active and progress.cycle < present:
        finished = _run(views, present)
    if finished:
        server.active &= ~finished
        server.changed = True
    else:
        progress.cycle = present
    return finished


@helper
def plan(views: Views, patient: bool) -> int:
    """The cycle of the next finish or, if `patient`, that at which one is first possible.

    Waiting costs an event, and saves running far ahead only to be called back.
    """
    server = views.server
    _admit(views)
    wait, streams = float(NEVER if patient else 0), views.streams
    now = views.progress.cycle - views.progress.skipped_cycles
    for slot in server.slots[: server.running]:
        stream = streams[slot]
        behind = max(now - stream.ready_at, 0)  # a requester that was held up may catch up
        asked = stream.left_bytes * stream.cycles_per_byte - behind
        wait = min(wait, max(stream.left_bytes * server.peak_cycles_per_byte, asked))
    if wait < _WORTH_WAITING_CYCLES:
        wait = 0
        _copy(views.words, views.saved_words)
        server.foreseen = _run(views, NEVER)
    return int(views.progress.cycle + int(wait))
