"""The engines: each runs its queue in order. An entry leaves the queue when it has finished."""

from penhold.spec.job import SRAM_ADDRESS
from penhold.support.jit import Record, helper, routine
from penhold_sim.card.ccu.core import l1
from penhold_sim.card.ccu.core.access import (
    NONE,
    clock_at,
    edge_ps,
    entry_at,
    form_at,
    nth,
    op_at,
    submit,
    tell_of,
)
from penhold_sim.card.ccu.core.marks import add_mark, find_suspects
from penhold_sim.card.ccu.core.records import ENGINES, MEETINGS, Note, Stage, Timing
from penhold_sim.card.clockwork.records import NEVER_PS
from penhold_sim.card.memories.streams import DIMENSIONS


@routine
def start_ready(ccu: Record) -> None:
    """Each blocked engine whose waits are over starts its next instruction."""
    for number in range(ENGINES):
        engine = ccu.engines[number]
        if engine.stage != Stage.BLOCKED or ccu.failed:
            continue
        at = nth(ccu, number, ccu.finished[number] + 1)
        entry, on = entry_at(ccu.entries, at), 0
        while on <= MEETINGS and ccu.finished[on] >= entry.waits[on]:
            on += 1
        if on > MEETINGS:
            _start(ccu, number, at)
        elif on == MEETINGS and engine.awaited != entry.waits[on]:
            engine.awaited = entry.waits[on]
            tell_of(ccu, Note.AWAITS_MEETING, at)


@helper
def _learn(ccu: Record, number: int, entry: Record) -> None:
    """An instruction knows what its engine does, and all that those that it waited for did."""
    clock = ccu.engines[number].clock
    for on in range(ENGINES):
        if entry.waits[on] > clock[on]:
            theirs = entry_at(ccu.entries, nth(ccu, on, entry.waits[on])).clock
            for each in range(MEETINGS + 1):
                clock[each] = max(clock[each], theirs[each])
    clock[MEETINGS] = max(clock[MEETINGS], entry.waits[MEETINGS])
    clock[number] += 1
    for each in range(MEETINGS + 1):
        entry.clock[each] = clock[each]


@helper
def _start(ccu: Record, number: int, at: int) -> None:
    engine, entry = ccu.engines[number], entry_at(ccu.entries, at)
    op, form = op_at(entry.op, 0), form_at(entry.form, 0)
    _learn(ccu, number, entry)
    suspects, clock = 0, clock_at(entry.clock.ctypes.data, 0)
    for index in range(form.count):
        touch = form.touches[index]
        if touch.may_race:
            suspects += find_suspects(ccu, touch, op.offsets[index], clock, NONE)
            add_mark(ccu, number, at, index, touch, op.offsets[index])
    if suspects:
        tell_of(ccu, Note.MAY_RACE, at)
    entry.taken = max(ccu.cycle, entry.issued)
    entry.start, entry.own_cycles = entry.taken + ccu.issue_cycles, form.cycles
    if entry.start + form.cycles > ccu.watchdog_cycles:
        tell_of(ccu, Note.TOO_LONG, at)
        return
    if form.timing == Timing.ARRAY and ccu.asks_cycles:
        tell_of(ccu, Note.NEEDS_CYCLES, at)
    elif ccu.notes_starts:
        tell_of(ccu, Note.STARTED, at)
    if form.timing == Timing.MEMORY or form.timing == Timing.OUTSIDE:
        engine.stage, cycles = Stage.STARTING.value, ccu.link_cycles if form.transfers else 0
    else:
        engine.stage, cycles = Stage.RUNNING.value, form.cycles + form.stall_cycles
    engine.due_ps = edge_ps(ccu, entry.start + cycles)
    ccu.blocked -= 1
    ccu.running += 1
    if form.need:
        l1.claim(ccu, engine, form.need)


@helper
def attend(ccu: Record, number: int) -> None:
    """The engine is due."""
    engine, at = ccu.engines[number], nth(ccu, number, ccu.finished[number] + 1)
    entry = entry_at(ccu.entries, at)
    form = form_at(entry.form, 0)
    engine.due_ps = NEVER_PS
    if engine.stage == Stage.STARTING:
        engine.stage = Stage.RUNNING.value
        if form.timing == Timing.OUTSIDE:
            tell_of(ccu, Note.NEEDS_OUTSIDE, at)
        else:
            _transfer(ccu, engine, entry, form)
        return
    if engine.stage == Stage.RUNNING:  # it would be over, had no other engine taken its banks
        entry.end = ccu.cycle
    if (not engine.need or l1.release(ccu, engine)) and not ccu.hangs:
        _end(ccu, number, at)


@helper
def _transfer(ccu: Record, engine: Record, entry: Record, form: Record) -> None:
    cycles, offsets = form.cycles + form.stall_cycles, op_at(entry.op, 0).offsets
    engine.due_ps = ccu.now_ps if form.transfers else edge_ps(ccu, entry.start + cycles)
    for index in range(form.count):
        touch, request = form.touches[index], engine.requests[index]
        if not touch.size_bytes:
            continue
        address = ccu.addresses[touch.base] + offsets[index]
        if address < SRAM_ADDRESS:
            entry.dram_bytes += touch.size_bytes
        else:
            entry.sram_bytes += touch.size_bytes
        request.size_bytes, request.run_bytes = touch.size_bytes, touch.run_bytes
        request.bytes_per_s = touch.size_bytes * 1e12 / (cycles * ccu.cycle_ps)
        for axis in range(DIMENSIONS):
            request.count[axis], request.stride[axis] = touch.count[axis], touch.stride[axis]
        submit(ccu, request, engine.port, touch.write, address)


@helper
def _end(ccu: Record, number: int, at: int) -> None:
    entry = entry_at(ccu.entries, at)
    form = form_at(entry.form, 0)
    entry.l1_wait, entry.end = ccu.cycle - entry.end + form.stall_cycles, ccu.cycle
    if form.timing == Timing.ARRAY and ccu.array_latency:
        latency = min(ccu.array_latency, entry.own_cycles - 1)
        entry.start += latency
        entry.own_cycles -= latency
    if ccu.notes_ends:
        tell_of(ccu, Note.ENDED, at)
    if form.timing == Timing.SIGNAL:
        tell_of(ccu, Note.SIGNALLED, at)
    ccu.last_layer = entry.layer
    ccu.running -= 1
    ccu.finished[number] += 1
    has_more = ccu.issued[number] > ccu.finished[number]
    ccu.engines[number].stage = Stage.BLOCKED.value if has_more else Stage.IDLE.value
    ccu.blocked += has_more
    start_ready(ccu)
