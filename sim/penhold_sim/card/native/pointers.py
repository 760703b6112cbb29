"""Memory by its address, for numba. Only the kernels' modules import this."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, from_dtype, types

from penhold.support.jit import routine

intrinsic: Any = extending.intrinsic  # its stubs count the typing context as a caller's argument

_WORD = ir.IntType(64)


def _accessors(bits: int) -> tuple[Any, Any]:
    kind = ir.IntType(bits)

    @intrinsic
    def load(_typing: Any, _address: Any) -> Any:
        def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
            item = builder.load(builder.inttoptr(values[0], kind.as_pointer()), align=1)
            return builder.zext(item, _WORD)

        return types.int64(types.int64), generate

    @intrinsic
    def store(_typing: Any, _address: Any, _value: Any) -> Any:
        def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> None:
            pointer = builder.inttoptr(values[0], kind.as_pointer())
            builder.store(builder.trunc(values[1], kind), pointer, align=1)

        return types.void(types.int64, types.int64), generate

    return load, store


load_1, store_1 = _accessors(8)
load_2, store_2 = _accessors(16)
load_4, store_4 = _accessors(32)
load_8, store_8 = _accessors(64)
memcpy: Any = types.ExternalFunction("memcpy", types.int64(*[types.int64] * 3))
memset: Any = types.ExternalFunction("memset", types.int64(types.int64, types.int32, types.int64))
memchr: Any = types.ExternalFunction("memchr", types.int64(types.int64, types.int32, types.int64))


@routine
def word(address: int, index: int) -> Any:
    return load_8(address + 8 * index)


@intrinsic
def call(_typing: Any, _kernel: Any, _addresses: Any, _parameters: Any, _count: Any) -> Any:
    """Run the machine code at an address, which takes three numbers."""

    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(_WORD, [_WORD] * 3)
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), values[1:])

    return types.int64(*[types.int64] * 4), generate


def records(dtype: np.dtype[Any]) -> Any:
    """Makes `at(address, index)`, which is a record of the array at that address."""
    kind = from_dtype(dtype)

    @intrinsic
    def at(_typing: Any, _address: Any, _index: Any) -> Any:
        def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
            address = builder.add(values[0], builder.mul(values[1], _WORD(dtype.itemsize)))
            return builder.inttoptr(address, context.get_value_type(kind))

        return kind(types.int64, types.int64), generate

    return at


@intrinsic
def address_of(_typing: Any, record: Any) -> Any:
    return types.int64(record), lambda _context, builder, _signature, values: builder.ptrtoint(
        values[0], _WORD
    )
