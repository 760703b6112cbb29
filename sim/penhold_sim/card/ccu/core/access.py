"""How the kernel reaches its records, its clock, the memories and Python."""

from typing import Any

import numpy as np

from penhold.spec.job import SRAM_ADDRESS
from penhold.support.jit import Record, helper, routine
from penhold_sim.card.ccu.core import records as layout
from penhold_sim.card.ccu.core.records import Note
from penhold_sim.card.clockwork.notes import actor_at, note
from penhold_sim.card.native.pointers import address_of, call, records

ccu_at, team_at, clock_at = records(layout.CCU), records(layout.TEAM), records(layout.CLOCK)
op_at, wait_at = records(layout.OP), records(layout.WAIT)
form_at, touch_at = records(layout.FORM), records(layout.TOUCH)
entry_at, order_at, mark_at = records(layout.ENTRY), records(layout.ORDER), records(layout.MARK)

NONE = np.int64(0)  # for a literal 0, numba would compile the routine that takes it again
_FIRST_URGENT, _FIRST_FAULT = int(Note.NEEDS_CYCLES), int(Note.OUT_OF_RANGE)


@helper
def edge_ps(ccu: Record, cycle: int) -> int:
    return int(ccu.start_ps + cycle * ccu.cycle_ps)


@helper
def due_ps(engine: Record) -> int:
    return int(max(engine.due_ps, engine.requests[0].end_ps, engine.requests[1].end_ps))


@helper
def nth(ccu: Record, engine: int, count: int) -> Any:
    """The entry of an engine's instruction, counting from 1."""
    return np.int64(order_at(ccu.order, count - 1).entries[engine])


@routine
def tell(ccu: Record, what: Note, number: int, position: int, op: int) -> None:
    ccu.failed |= what.value >= _FIRST_FAULT
    note(ccu, what.value >= _FIRST_URGENT, (what.value, number, position, op, ccu.cycle))


@helper
def tell_of(ccu: Record, what: Note, number: int) -> None:
    entry = entry_at(ccu.entries, number)
    tell(ccu, what, number, np.int64(entry.position), entry.op)


@routine
def submit(ccu: Record, request: Record, port: int, write: int, address: int) -> None:
    """The rest of the request has been filled in."""
    server = ccu.dram if address < SRAM_ADDRESS else ccu.sram
    request.slot, request.address = 2 * port + write, address % SRAM_ADDRESS
    request.actor = address_of(ccu)
    call(actor_at(server, 0).step, server, ccu.now_ps, address_of(request))
