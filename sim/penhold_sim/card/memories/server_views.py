"""How the transfer server's kernel reaches what its `SERVER` record has the addresses of."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba import carray
from numba.extending import intrinsic

from penhold.spec.formats import Array
from penhold.support.jit import Record, helper, inline
from penhold_sim.card.memories.server_tables import PROGRESS, SERVER
from penhold_sim.card.memories.streams import SLOTS, STREAM, STREAMS_BYTES

_intrinsic: Callable[..., Callable[..., Any]] = intrinsic  # callers leave out the first argument


@_intrinsic
def _pointer(_typing: Any, address: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(signature.return_type))

    return numba.types.voidptr(address), code


@_intrinsic
def _call(_typing: Any, address: Any, numbers: Any) -> Any:
    def code(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        arguments = [builder.extract_value(values[1], at) for at in range(len(numbers))]
        kind = ir.FunctionType(ir.IntType(64), [each.type for each in arguments])
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), arguments)

    return numba.int64(address, numbers), code


class Views(NamedTuple):
    server: Record
    progress: Record
    streams: Array
    words: Array  # the whole state
    saved_words: Array
    places: Array
    tallies: Array


@inline
def views_of(address: int) -> Views:
    """For a kernel's entry: the functions that it calls cannot make arrays."""
    server = carray(_pointer(address), 1, SERVER)[0]
    state, size, count = server.state, server.state_words, 1 + server.banks
    return Views(
        server,
        carray(_pointer(state + STREAMS_BYTES), 1, PROGRESS)[0],
        carray(_pointer(state), SLOTS, STREAM),
        carray(_pointer(state), size, np.int64),
        carray(_pointer(server.saved_state), size, np.int64),
        carray(_pointer(server.places), server.events + server.banks + server.refreshes, np.int64),
        carray(_pointer(state + 8 * (size - 3 * count)), (3, count), np.float64),
    )


@helper
def advance(server: Record, now: int, until: int) -> int:
    """Run the memory's own kernel, on its own clock. Returns the cycle at which it stopped."""
    records, ended = server.records, np.int64(server.ended.ctypes.data)
    addresses = records[0], records[1], records[2], server.state, ended
    return int(_call(server.advance, (*addresses, server.parts, server.active, now, until)))
