"""Which items must end before which others start. Part of the scheduler's compiled kernel."""

from penhold.compiler.backend.schedule_tables import NONE
from penhold.spec.formats import Array
from penhold.support.jit import Record, helper, routine


@routine
def link(nodes: Array, accesses: Array, stretches: Array, edges: Array, given: int) -> int:
    """Add to the `given` edges, and chain them all to their nodes. Returns how many there are,
    which may be more than `edges` had room for."""
    count = given
    for node in nodes:
        node.first_in = node.first_out = node.stream_end = NONE
        node.missing = 0
    for item in range(len(nodes)):
        stream = nodes[nodes[item].stream]
        if stream.stream_end != NONE:
            count = _add(edges, count, stream.stream_end, item)
        stream.stream_end = item
    count = _sweep(nodes, accesses, stretches, edges, count, 1)
    count = _sweep(nodes, accesses, stretches, edges, count, -1)
    for at in range(count if count <= len(edges) else 0):
        edge = edges[at]
        earlier, later = nodes[edge.earlier], nodes[edge.later]
        edge.next_out, earlier.first_out = earlier.first_out, at
        edge.next_in, later.first_in = later.first_in, at
        later.missing += 1
    return count


@helper
def _add(edges: Array, count: int, earlier: int, later: int) -> int:
    if count < len(edges):
        edges[count].earlier, edges[count].later = earlier, later
    return count + 1


@routine
def _sweep(
    nodes: Array, accesses: Array, stretches: Array, edges: Array, count: int, step: int
) -> int:
    """Forwards, an access follows the last writers of its range. Backwards, a read comes before
    the next ones. `stretches` holds those writers, in order of address."""
    stretches[0].start, stretches[0].writer = 0, NONE
    used = 1
    for turn in range(len(accesses)):
        access = accesses[turn if step > 0 else len(accesses) - 1 - turn]
        item = access.item
        first = last = _find(stretches, used, access.low)
        nearest = NONE
        while last < used and stretches[last].start < access.high:
            writer = stretches[last].writer
            if writer != NONE and writer != item and (step > 0 or not access.write):
                if nearest != NONE and _keep_order(nodes[nearest], nodes[writer]):
                    writer = nearest if (nearest - writer) * step > 0 else writer
                    count -= 1  # the edge of the one that is further away is implied
                count = _add(edges, count, min(writer, item), max(writer, item))
                nearest = writer
            last += 1
        if access.write:
            beyond = stretches[last - 1].writer
            cuts_end = last == used or stretches[last].start > access.high
            first += stretches[first].start < access.low
            used = _shift(stretches, used, last, first + 1 + cuts_end - last)
            stretches[first].start, stretches[first].writer = access.low, item
            if cuts_end:
                stretches[first + 1].start, stretches[first + 1].writer = access.high, beyond
    return count


@helper
def _keep_order(one: Record, other: Record) -> bool:
    return bool(one.stream == other.stream and one.engine == other.engine)


@helper
def _find(stretches: Array, used: int, address: int) -> int:
    low, high = 0, used
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if stretches[middle].start <= address else (low, middle)
    return low


@helper
def _shift(stretches: Array, used: int, first: int, by: int) -> int:
    """Move the stretches from `first` on. Returns how many are then used."""
    for turn in range(used - first if by else 0):
        at = first + turn if by < 0 else used - 1 - turn
        stretches[at + by] = stretches[at]
    return used + by
