"""The engines' contention for the banks of L1.

A bank serves the foremost engine that asks. The ports' queues even out single clashes, so an engine
slows only when those before it leave their busiest banks less time than it needs.
"""

from math import ceil

from penhold.spec.isa import Engine
from penhold.support.jit import Record, helper, routine
from penhold_sim.card.ccu.core.access import edge_ps
from penhold_sim.card.ccu.core.records import ENGINES, Stage
from penhold_sim.card.clockwork.records import NEVER_PS

_PRIORITY = tuple(map(int, (Engine.STAGE, Engine.LOAD, Engine.STORE, Engine.MATRIX, Engine.VECTOR)))


@helper
def claim(ccu: Record, engine: Record, need: float) -> None:
    _account(ccu)
    engine.need, engine.speed, engine.behind = need, 1, 0
    ccu.need += need
    if ccu.is_slowed or ccu.need > 1:
        _divide(ccu)


@helper
def release(ccu: Record, engine: Record) -> bool:
    """The engine is due. Returns whether it has ended; otherwise it is due again when it has made
    up what it lost."""
    _account(ccu)
    if engine.behind >= 1 and engine.stage != Stage.CATCHING_UP:
        engine.stage = Stage.CATCHING_UP.value
        _divide(ccu)
        return False
    ccu.need -= engine.need
    engine.need = 0
    if ccu.is_slowed:
        _divide(ccu)
    return True


@routine
def _account(ccu: Record) -> None:
    elapsed, ccu.accounted_cycle = ccu.cycle - ccu.accounted_cycle, ccu.cycle
    for number in range(ENGINES if ccu.is_slowed else 0):
        engine = ccu.engines[number]
        if engine.need:
            engine.behind += elapsed * ((engine.stage != Stage.CATCHING_UP) - engine.speed)


@routine
def _divide(ccu: Record) -> None:
    ccu.is_slowed, free = False, 1.0
    for number in _PRIORITY:
        engine = ccu.engines[number]
        if not engine.need:
            continue
        speed, catches_up = min(max(free, 0) / engine.need, 1), engine.stage == Stage.CATCHING_UP
        free -= speed * engine.need
        if catches_up and speed < 1e-9:
            engine.due_ps = NEVER_PS
        elif catches_up and (speed != engine.speed or engine.due_ps == NEVER_PS):
            engine.due_ps = edge_ps(ccu, ccu.cycle + max(ceil(engine.behind / speed), 0))
        engine.speed = speed
        ccu.is_slowed |= speed < 1 or catches_up
