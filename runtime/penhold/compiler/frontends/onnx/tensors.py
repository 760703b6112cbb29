"""ONNX's tensors, and the card's types that hold them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, TypeProto, helper

from penhold.compiler.constants import distinct, is_constant, values
from penhold.compiler.frontends.network import checked_shape
from penhold.compiler.view import Buffer, Kind, View
from penhold.errors import InputError
from penhold.operators.cpu import Pattern
from penhold.spec.formats import Array, PrimitiveType

_P = PrimitiveType
_T = TensorProto
NATIVE: dict[int, PrimitiveType] = {
    _T.FLOAT: _P.F32,
    _T.FLOAT16: _P.F16,
    _T.BFLOAT16: _P.BF16,
    _T.DOUBLE: _P.F64,
    _T.INT8: _P.S8,
    _T.UINT8: _P.U8,
    _T.INT16: _P.S16,
    _T.UINT16: _P.U16,
    _T.INT32: _P.S32,
    _T.UINT32: _P.U32,
    _T.INT64: _P.S64,
    _T.BOOL: _P.PRED,
}
_CARRIERS = {1: _P.U8, 8: _P.S64}  # by width, for types that only the control CPU knows

FLOATS = frozenset({_T.FLOAT, _T.FLOAT16, _T.BFLOAT16})
BYTES = frozenset({_T.INT8, _T.UINT8})
INTEGERS = BYTES | {_T.INT16, _T.UINT16, _T.INT32}
NUMBERS = FLOATS | INTEGERS
BOOLS = frozenset({_T.BOOL})
INDICES = frozenset({_T.INT32, _T.INT64})
STORED = frozenset(NATIVE)

Shape = tuple[int, ...]
LARGEST_SETTING = 64  # elements of a tensor that could decide a shape
SELECTED = (1 << 62, 1, 0)  # in each case that bounds a shape: all, one and none


class Quantised(NamedTuple):
    """The numbers `(codes - zero) * scale`. All three have one shape."""

    codes: View
    scale: View
    zero: View

    def arrange(self, axes: Sequence[int]) -> "Quantised":
        return Quantised(*(part.arrange(axes) for part in self))


class Blocked(NamedTuple):
    """Constant codes, of which each `size` along `axis` share a scale and any zero point."""

    codes: View
    scales: View
    zeros: View | None
    size: int
    axis: int

    def arrange(self, axes: Sequence[int]) -> "Blocked":
        codes, scales = self.codes.arrange(axes), self.scales.arrange(axes)
        axis = [each % len(axes) for each in axes].index(self.axis)
        return Blocked(codes, scales, self.zeros and self.zeros.arrange(axes), self.size, axis)

    def along(self, axis: int) -> "Blocked | None":
        """With its blocks along `axis`, where they are or one scale serves the whole tensor."""
        if axis == self.axis:
            return self
        parameters = [distinct(each) for each in (self.scales, self.zeros) if each]
        if any(each.size != 1 for each in parameters):
            return None
        shape = [1 if each == axis else n for each, n in enumerate(self.codes.shape)]
        scales, *zeros = (each.broadcast(shape) for each in parameters)
        size = max(self.codes.shape[axis], 1)
        return Blocked(self.codes, scales, zeros[0] if zeros else None, size, axis)


class Padded(NamedTuple):
    inner: View
    sides: Mapping[int, tuple[int, int]]  # the zeros before and after each padded axis


class Case(NamedTuple):
    """A tensor, if each selection before it takes a given number of elements."""

    shape: Shape
    values: Array | None = None


class Varying(NamedTuple):
    """Of a tensor whose shape depends on values, or that is computed from such a shape."""

    cases: tuple[Case | None, ...]  # for each of SELECTED, unless it is not valid
    extents: View | None = None  # at run time; see `penhold.operators.bounded`
    pattern: Pattern = None
    rows: View | None = None  # the first extent, if no other varies


@dataclass(frozen=True, slots=True)
class Tensor:
    """A half-precision tensor's view may be F32, as the CCU computes in that."""

    view: View
    code: int  # ONNX's element type
    origins: frozenset[str] = frozenset()  # the inputs that it depends on
    quantised: Quantised | None = None  # the same numbers, if they came from 8-bit integers
    depth: int = 0  # of the chain of constants that would be computed to read it
    padded: Padded | None = None  # the same numbers, if they came from padding with zeros
    blocked: Blocked | None = None  # the same numbers, if they are weights with block scales
    varying: Varying | None = None

    @property
    def bounded(self) -> View | None:
        """The extents at run time, if `view` is only the room for the elements."""
        return self.varying.extents if self.varying else None

    @property
    def cases(self) -> tuple[Case | None, ...]:
        if self.varying:
            return self.varying.cases
        setting = self.known and self.view.size <= LARGEST_SETTING
        return (Case(self.view.shape, self.values if setting else None),) * len(SELECTED)

    def through(self, view: View) -> "Tensor":
        """Another view of the same buffer."""
        return Tensor(view, self.code, self.origins, depth=self.depth)

    @property
    def constant(self) -> bool:
        return is_constant(self.view)

    @property
    def known(self) -> bool:
        return self.constant and self.view.buffer.load is not None

    @property
    def values(self) -> Array:
        return values(self.view).view(numpy_type(self.code))

    @property
    def type(self) -> TypeProto:
        return helper.make_tensor_type_proto(self.code, self.view.shape)

    @property
    def open_type(self) -> TypeProto:
        return helper.make_tensor_type_proto(self.code, None)


def numpy_type(code: int) -> np.dtype[Any]:
    return helper.tensor_dtype_to_np_dtype(code)


def type_name(code: int) -> str:
    known = code in _T.DataType.values()
    return _T.DataType.Name(code).lower() if known else f"number {code}"


def storage_type(name: str, code: int) -> PrimitiveType:
    if code in NATIVE:
        return NATIVE[code]
    numeric = code != _T.STRING and code in helper.get_all_tensor_dtypes()
    if numeric and (width := numpy_type(code).itemsize) in _CARRIERS:
        return _CARRIERS[width]
    raise InputError(f"'{name}' has type {type_name(code)}, which the card does not support")


def lazy_constant(
    name: str, shape: Sequence[int], code: int, load: Callable[[], Array] | None, depth: int = 0
) -> Tensor:
    kind = storage_type(name, code)
    stored = load and (lambda: np.asarray(load(), order="C").view(kind.dtype))
    buffer = Buffer(name, kind, checked_shape(name, shape), Kind.CONSTANT, stored)
    return Tensor(buffer.view(), code, depth=depth)


def constant(name: str, array: Array) -> Tensor:
    return lazy_constant(
        name, array.shape, helper.np_dtype_to_tensor_dtype(array.dtype), lambda: array
    )
