"""The transfer server's kernel: it queues requests by slot, and tells their owners of the end."""

from penhold.support.jit import Record, helper, kernel
from penhold_sim.card.clockwork.notes import actor_at, note
from penhold_sim.card.clockwork.records import NEVER_PS
from penhold_sim.card.memories.server_views import Views, views_of
from penhold_sim.card.memories.serving import catch_up, plan
from penhold_sim.card.memories.stepping import lowest
from penhold_sim.card.memories.streams import DIMENSIONS, REQUEST
from penhold_sim.card.native.pointers import address_of, records

_request_at = records(REQUEST)


@helper
def _begin(views: Views, request: Record, now_ps: int) -> None:
    server, stream = views.server, views.streams[request.slot]
    server.first[request.slot] = address_of(request)
    server.wanted |= 1 << request.slot
    request.start_ps = now_ps
    stream.left_bytes, stream.address = request.size_bytes, request.address
    stream.run_left = stream.run_bytes = request.run_bytes
    stream.asked = stream.served = stream.done_at = stream.ready_at = 0
    stream.cycles_per_byte = server.engine_cycles_per_byte
    if request.bytes_per_s:
        stream.cycles_per_byte = 1e12 / (request.bytes_per_s * server.cycle_ps)
    for axis in range(DIMENSIONS):
        stream.index[axis] = 0
        stream.count[axis], stream.stride[axis] = max(request.count[axis], 1), request.stride[axis]


@helper
def _finish(views: Views, slots: int, now_ps: int) -> None:
    """The end is later than now if an arrival between two clock edges brought us here."""
    server = views.server
    end_ps = max(views.progress.cycle * server.cycle_ps, now_ps)
    server.wanted &= ~slots
    while slots:
        slot = lowest(slots)
        slots &= slots - 1
        request, write = _request_at(server.first[slot], 0), slot & 1
        request.end_ps = end_ps
        server.moved_bytes[write] += request.size_bytes
        server.moved_units[write] += views.streams[slot].served
        if request.actor:
            actor = actor_at(request.actor, 0)
            actor.due_ps = min(actor.due_ps, end_ps)
        if server.is_traced or not request.actor:
            facts = address_of(request), write, request.size_bytes, request.start_ps, end_ps
            note(server, not request.actor, facts)
        if request.next:
            _begin(views, _request_at(request.next, 0), end_ps)
    if not server.wanted:
        server.busy_ps += end_ps - server.busy_since_ps
        server.busy_since_ps = end_ps


@kernel("iii")
def serve(address: int, now_ps: int, arrival: int) -> int:
    """Come to the present, and take any request that arrives. Returns when it is next due."""
    views, request = views_of(address), _request_at(arrival, 0)
    server = views.server
    if arrival:
        request.next, request.end_ps = 0, NEVER_PS
        before, server.last[request.slot] = server.last[request.slot], arrival
        if server.wanted >> request.slot & 1:
            _request_at(before, 0).next = arrival
            return int(server.due_ps)
    present, changed = -(-now_ps // server.cycle_ps), False
    while True:
        finished = catch_up(views, present)
        if not finished:
            break
        _finish(views, finished, now_ps)
        changed = True
        if not server.wanted and not arrival:
            server.due_ps = NEVER_PS
            return NEVER_PS
    if arrival:
        if not server.wanted:
            server.busy_since_ps = max(server.busy_since_ps, now_ps)
        _begin(views, request, now_ps)
    server.due_ps = plan(views, changed or arrival != 0) * server.cycle_ps
    return int(server.due_ps)
