"""The sequencer's kernel: it fetches a stream of instructions, and issues one a cycle.

It runs ahead of simulated time until something stops it.
"""

from penhold.support.jit import Record, helper
from penhold_sim.card.ccu.core.access import (
    NONE,
    entry_at,
    form_at,
    op_at,
    order_at,
    submit,
    team_at,
    tell,
    wait_at,
)
from penhold_sim.card.ccu.core.engines import start_ready
from penhold_sim.card.ccu.core.records import (
    ENGINES,
    IDLE_STEPS,
    MEETINGS,
    Note,
    Op,
    Stage,
    Timing,
)
from penhold_sim.card.clockwork.records import NEVER_PS
from penhold_sim.card.native.pointers import memset, word

_MOST_COUNT = (1 << 31) - 1


@helper
def issue(ccu: Record) -> bool:
    """Returns whether it waits for the engines."""
    ccu.issue_cycle = max(ccu.issue_cycle, ccu.cycle)
    while ccu.taken < ccu.length and not ccu.failed:
        address = word(ccu.stream, ccu.taken)
        if address < 0:
            _jump(ccu, ~address)
        elif not address:
            if ccu.running or ccu.blocked:
                return True
        elif not ccu.is_decoded and word(ccu.ends, ccu.position) > ccu.buffered_to:
            _fetch(ccu)
            return False
        else:
            if not ccu.is_decoded:
                ccu.issue_cycle += 1
                ccu.idle_steps += 1
            ccu.is_decoded = not _take(ccu, address)
            if ccu.is_decoded:
                return True
            if ccu.idle_steps > IDLE_STEPS:
                tell(ccu, Note.NO_WORK, ccu.entry_count, ccu.position, address)
            ccu.position += 1
        ccu.taken += 1
    ccu.sequencer.due_ps = NEVER_PS
    if not ccu.failed:
        tell(ccu, Note.FED, ccu.entry_count, ccu.position, ccu.stream)
    return False


@helper
def _jump(ccu: Record, position: int) -> None:
    """A jump out of the instruction buffer empties it."""
    offset, ccu.position = word(ccu.ends, position - 1), position
    if not ccu.buffered_from <= offset < ccu.buffered_to:
        ccu.buffered_from = ccu.buffered_to = offset


@helper
def _fetch(ccu: Record) -> None:
    request, address = ccu.sequencer.requests[0], ccu.program + ccu.buffered_to
    block = min(ccu.fetch_size, ccu.program_bytes - ccu.buffered_to)
    ccu.buffered_to += block
    ccu.buffered_from = max(ccu.buffered_from, ccu.buffered_to - ccu.fetch_size - ccu.buffer_size)
    ccu.idle_steps = 0
    request.size_bytes = request.run_bytes = block
    submit(ccu, request, ccu.sequencer.port, NONE, address)


@helper
def _take(ccu: Record, address: int) -> bool:
    """Returns whether it could."""
    op = op_at(address, 0).op
    if op == Op.WORK:
        return bool(_queue(ccu, address))
    if op == Op.WAIT:
        wait = wait_at(address, 0)
        holds, count = ccu.engines[wait.engine].holds, ccu.issued[wait.on] - wait.lag
        if count > ccu.fenced[wait.on]:
            holds[wait.on] = max(holds[wait.on], min(count, _MOST_COUNT))
    elif op != Op.PASS:
        if ccu.running or ccu.blocked:
            return False
        fence(ccu)
        if op != Op.FENCE:
            ccu.idle_steps = 0
    return True


@helper
def _queue(ccu: Record, address: int) -> bool:
    op, at = op_at(address, 0), ccu.entry_count
    form = form_at(op.form, 0)
    engine, count = ccu.engines[form.engine], ccu.issued[form.engine]
    if count - ccu.finished[form.engine] >= ccu.queue_depth:
        return False
    ccu.idle_steps = 0
    for index in range(form.count):
        if op.offsets[index] + form.touches[index].high > ccu.sizes[form.touches[index].base]:
            tell(ccu, Note.OUT_OF_RANGE, at, ccu.position, address)
            return True
    if op.layer >= ccu.layers:
        tell(ccu, Note.NO_SUCH_LAYER, at, ccu.position, address)
        return True
    entry = entry_at(ccu.entries, at)
    entry.op, entry.form, entry.layer, entry.position = address, op.form, op.layer, ccu.position
    entry.issued, entry.dram_bytes, entry.sram_bytes = ccu.issue_cycle, 0, 0
    for on in range(MEETINGS + 1):
        entry.waits[on], engine.holds[on] = engine.holds[on], 0
    order_at(ccu.order, count).entries[form.engine] = at
    ccu.entry_count += 1
    ccu.issued[form.engine] += 1
    ccu.issued[MEETINGS] += form.timing == Timing.SIGNAL
    if engine.stage == Stage.IDLE:
        engine.stage = Stage.BLOCKED.value
        ccu.blocked += 1
        start_ready(ccu)
    return True


@helper
def fence(ccu: Record) -> None:
    """Every engine is idle, and learns all that any of them knows."""
    met = 0
    for number in range(ENGINES):
        ccu.fenced[number] = ccu.issued[number]
        met = max(met, ccu.engines[number].clock[MEETINGS])
    ccu.fenced_met = met
    for number in range(ENGINES):
        engine = ccu.engines[number]
        for on in range(MEETINGS + 1):
            engine.holds[on], engine.clock[on] = 0, met if on == MEETINGS else ccu.fenced[on]
    if team_at(ccu.team, 0).count == 1:  # no other CCU can ask about its marks
        ccu.mark_count = 1
        memset(ccu.heads.ctypes.data, 0, ccu.heads.nbytes)
