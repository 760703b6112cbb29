"""The kernel's two ways in."""

from penhold.support.jit import kernel
from penhold_sim.card.ccu.core.access import NONE, ccu_at, clock_at, due_ps, tell, touch_at
from penhold_sim.card.ccu.core.engines import attend, start_ready
from penhold_sim.card.ccu.core.issue import issue
from penhold_sim.card.ccu.core.marks import find_suspects
from penhold_sim.card.ccu.core.records import ENGINES, Note
from penhold_sim.card.clockwork.records import NEVER_PS


@kernel("iii")
def step(address: int, now_ps: int, _: int) -> int:
    """Do what is due: the engines in their order, and then the sequencer."""
    ccu = ccu_at(address, 0)
    ccu.now_ps, ccu.cycle = now_ps, -((ccu.start_ps - now_ps) // ccu.cycle_ps)
    start_ready(ccu)  # a meeting may have been held
    for number in range(ENGINES):
        if due_ps(ccu.engines[number]) <= now_ps and not ccu.failed:
            attend(ccu, number)
    if due_ps(ccu.sequencer) <= now_ps and issue(ccu) and not ccu.running:
        tell(ccu, Note.STUCK, NONE, NONE, NONE)
    fetched_ps = ccu.sequencer.requests[0].end_ps
    ccu.due_ps = fetched_ps if fetched_ps > now_ps else NEVER_PS
    for number in range(ENGINES):
        ccu.due_ps = min(ccu.due_ps, due_ps(ccu.engines[number]))
    return 0


@kernel("iiiii")
def suspects(ccu: int, touch: int, offset: int, clock: int, found: int) -> int:
    return int(find_suspects(ccu_at(ccu, 0), touch_at(touch, 0), offset, clock_at(clock, 0), found))
