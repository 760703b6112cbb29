"""Constant weights of 2 to 8 bits with a scale for each block, in all of ONNX's forms."""

import numpy as np
from onnx import TensorProto

from penhold.compiler import layers
from penhold.compiler.builder import Builder
from penhold.compiler.constants import combine, derive, number
from penhold.compiler.frontends.onnx.operator import NotKnown, NotOnCcu, Op, checked_axis, lowers
from penhold.compiler.frontends.onnx.tensors import BYTES, FLOATS, INDICES, Blocked, numpy_type
from penhold.compiler.graph import Graph, walk
from penhold.compiler.view import View
from penhold.spec.formats import Array, PrimitiveType
from penhold.spec.vector import Combine, VectorOp

_P = PrimitiveType
_T = TensorProto
_V = VectorOp
CODES: dict[int, PrimitiveType] = {
    **{_T.INT2: _P.S4, _T.UINT2: _P.U4, _T.INT4: _P.S4, _T.UINT4: _P.U4},
    **{_T.INT8: _P.S8, _T.UINT8: _P.U8},
}
FLOAT_CODES: dict[int, PrimitiveType] = {
    _T.FLOAT4E2M1: _P.F4E2M1,
    _T.FLOAT8E4M3FN: _P.F8E4M3FN,
    _T.FLOAT8E5M2: _P.F8E5M2,
}
_WIDENED = ".dequantised"


def multiply_blocks(b: Builder, x: View, weights: Blocked) -> View:
    """(..., M, K) times (K, N). The codes stay as they are in memory, and the array scales them."""
    codes, scales, zeros, size, _ = weights
    if not (x.size and codes.size):
        return layers.matmul(b, x, dequantised(weights))
    if not (zeros and zeros.type.is_float):
        return b.product(x, codes, block_scales=scales, block_zero_points=zeros, block_size=size)
    # A zero point that is not whole multiplies the sum of its block's activations.
    middle = 1 << codes.type.bits - 1
    centred = Blocked(_centred(codes, codes.type.bits), scales, None, size, 0)
    rest = combine(lambda zero, scale: (middle - np.float32(zero)) * scale, zeros, scales)
    whole = b.dense(x).pad(x.rank - 1, 0, -x.shape[-1] % size).split(x.rank - 1, size)
    totals = b.reduce(Combine.ADD, whole, [-1], type=_P.F32).arrange(range(x.rank))
    # As scales of ones, these take the same precision as the codes, whatever other layers have.
    ones = Blocked(number(1, _P.S4).broadcast(rest.shape), rest, None, 1, 0)
    return b.map(_V.ADD, multiply_blocks(b, x, centred), multiply_blocks(b, totals, ones))


def gather_blocks(b: Builder, weights: Blocked, indices: View, along: int) -> View:
    """Only the rows that are looked up are scaled."""
    codes, scales, zeros, size, axis = weights
    whole = along < axis == codes.rank - 1 and not (codes.shape[axis] % size or size % 2)
    if not whole or codes.type in FLOAT_CODES.values():
        return layers.gather(b, dequantised(weights), indices, along)
    codes, scales = _gathered(b, codes, indices, along), layers.gather(b, scales, indices, along)
    blocks, by_block = codes.split(codes.rank - 1, size), [*range(codes.rank), None]
    if zeros:
        zeros = layers.gather(b, combine(np.asarray, zeros, type=_P.S16), indices, along)
        blocks = b.map(_V.SUB, blocks, zeros.arrange(by_block), type=_P.F32)
    return b.reshape(b.map(_V.MUL, blocks, scales.arrange(by_block)), codes.shape)


def widening_notes(graph: Graph) -> list[str]:
    for node in walk(graph.nodes):
        if any(view.buffer.name.endswith(_WIDENED) for view in node.reads()):
            return [
                f"The quantised weights of '{node.layer.name}' are stored as floats: the array "
                "scales only the right operand of a MatMul or Gemm, in blocks along its sum."
            ]
    return []


def dequantised(weights: Blocked) -> View:
    def real(codes: Array, scales: Array, zeros: Array) -> Array:
        blocks = np.arange(codes.shape[weights.axis]) // weights.size
        scales, zeros = (x.astype(np.float32).take(blocks, weights.axis) for x in (scales, zeros))
        return (codes.astype(np.float32) - zeros) * scales

    codes, zeros = weights.codes, weights.zeros or number(0).broadcast(weights.scales.shape)
    return derive(
        codes.buffer.name + _WIDENED, codes.shape, _P.F32, real, codes, weights.scales, zeros
    )


def from_dequantise_linear(op: Op) -> Blocked:
    """Without blocks, the first axis that has one scale is one block."""
    codes, scales = _codes(op, 0), op.view(1, FLOATS | {_T.FLOAT8E8M0})
    floats = op.tensor(0).code in FLOAT_CODES  # whose zero point must be 0
    if op.tensor(1).code == _T.FLOAT8E8M0:
        kind = _P.E8M0 if floats else _P.F32  # the array would take S8 with E8M0 for MXINT8
        scales = combine(lambda x: x.view(_P.E8M0.dtype), scales, type=kind)
    parameters = [scales, *([_codes(op, 2)] if op.has(2) and not floats else [])]
    if size := op.attribute("block_size"):
        axis = op.axis(codes.rank, 1)
    else:
        along = op.axis(codes.rank, 1) if scales.size > 1 else None
        order = [0 if each == along else None for each in range(codes.rank)]
        axis = order.index(None) if None in order else 0
        size = max(codes.shape[axis], 1) if None in order else 1
        parameters = [each.arrange(order) for each in parameters]
    return _checked(codes, parameters, size, axis)


@lowers("com.microsoft.MatMulNBits", types=FLOATS)
def packed_product(op: Op) -> View:
    op.only(6, "K", "N", "bits", "block_size", "accuracy_level", weight_prepacked=0)
    _require_constant(op, 1, 2, 3, 4)
    b, x, bits = op.b, op.view(0), op.attribute("bits", 4)
    depth, columns, size = (op.attribute(name, 0) for name in ("K", "N", "block_size"))
    if min(depth, columns, size) < 1 or x.shape[-1:] != (depth,):
        raise ValueError(f"K = {depth}, N = {columns} and blocks of {size} do not fit {x.shape}")
    blocks = -(-depth // size)
    codes = _unpacked(b.reshape(op.view(1, BYTES), (columns, blocks * size * bits // 8)), bits)
    scales = b.reshape(op.view(2), (columns, blocks))
    if not op.has(3):
        codes, zeros = _centred(codes, bits), None
    elif op.tensor(3).code in FLOATS:
        zeros = b.reshape(op.view(3), (columns, blocks))
    else:
        rows = b.reshape(op.view(3, BYTES), (columns, -(-blocks * bits // 8)))
        zeros = _unpacked(rows, bits).slice(1, 0, blocks)
    if op.has(4) and (op.known(4)[:depth] != np.arange(depth) // size).any():
        raise NotOnCcu("each block's rows must be side by side; quantise without g_idx")
    weights = Blocked(codes.slice(1, 0, depth), scales, zeros, size, 1).arrange([1, 0])
    result = multiply_blocks(b, x if x.rank > 1 else x.arrange([None, 0]), weights)
    result = result if x.rank > 1 else result.arrange([1])
    return b.map(_V.ADD, result, op.view(5)) if op.has(5) else result


@lowers("com.microsoft.GatherBlockQuantized", types=FLOATS)
def packed_gather(op: Op) -> View:
    op.only(4, "bits", "block_size", "gather_axis", "quantize_axis")
    _require_constant(op, 0, 2, 3)
    b, codes, scales, indices = op.b, _codes(op, 0), op.view(2), op.view(1, INDICES)
    zeros, size = _codes(op, 3) if op.has(3) else None, op.attribute("block_size", 128)
    along, axis = (
        checked_axis(op.attribute(f"{name}_axis", default), codes.rank)
        for name, default in (("gather", 0), ("quantize", 1))
    )
    if op.tensor(0).code == _T.UINT8:
        bits = op.attribute("bits", 4)
        codes = _unpacked(codes, bits) if zeros else _centred(_unpacked(codes, bits), bits)
        zeros = zeros and _unpacked(zeros, bits).slice(-1, 0, scales.shape[-1])
    return gather_blocks(
        b, _checked(codes, [scales, *filter(None, [zeros])], size, axis), indices, along
    )


def _gathered(b: Builder, codes: View, indices: View, axis: int) -> View:
    """The vector unit takes whole bytes, so it splits each pair of 4-bit codes itself."""
    if codes.type.bits == 8:
        return layers.gather(b, codes, indices, axis)
    shift = 8 * (codes.type is _P.S4)

    def pack(values: Array) -> Array:
        unsigned = values.astype(np.int16) + shift
        return unsigned[..., ::2] | unsigned[..., 1::2] << 4

    shape = (*codes.shape[:-1], codes.shape[-1] // 2)
    pairs = layers.gather(b, derive(codes.buffer.name, shape, _P.U8, pack, codes), indices, axis)
    result = b.empty((*pairs.shape[:-1], codes.shape[-1]), _P.S8)
    low, high = (result.slice(-1, start, shape[-1], 2) for start in (0, 1))
    b.map(_V.AND, pairs, 15, offset=-shift, out=low)
    b.map(_V.FLOOR, pairs, scales=(1 / 16, 1, 1), offset=-shift, out=high)
    return result


def _require_constant(op: Op, *indices: int) -> None:
    for index in filter(op.has, indices):
        if not op.tensor(index).constant:
            raise NotKnown(op.node.input[index], op.tensor(index).origins)


def _codes(op: Op, index: int) -> View:
    """ONNX's narrow types come one to a byte."""
    view, code = op.view(index, CODES | FLOAT_CODES), op.tensor(index).code
    if code in BYTES:
        return view
    return combine(
        lambda x: x.view(numpy_type(code)).astype(np.float32),
        view,
        type=(CODES | FLOAT_CODES)[code],
    )


def _checked(codes: View, parameters: list[View], size: int, axis: int) -> Blocked:
    if size < 1:
        raise ValueError(f"there are no blocks of {size}")
    shape = [-(-n // size) if each == axis else n for each, n in enumerate(codes.shape)]
    scales, *zeros = (each.broadcast(shape) for each in parameters)
    return Blocked(codes, scales, zeros[0] if zeros else None, size, axis)


def _unpacked(packed: View, bits: int) -> View:
    """Along the last axis, from each byte's lowest bits."""
    if bits not in (2, 4, 8):
        raise NotOnCcu(f"its weights have 2, 4 or 8 bits, not {bits}")
    shape = (*packed.shape[:-1], packed.shape[-1] * 8 // bits)

    def unpack(data: Array) -> Array:
        shifts = np.arange(0, 8, bits, dtype=np.uint8)
        return (data[..., None] >> shifts & (1 << bits) - 1).reshape(shape)

    return derive(packed.buffer.name, shape, _P.U8 if bits == 8 else _P.U4, unpack, packed)


def _centred(codes: View, bits: int) -> View:
    """Signed codes, for the zero point in the middle of the range."""
    kind = _P.S8 if bits == 8 else _P.S4
    return combine(lambda x: x.astype(np.int16) - (1 << bits - 1), codes, type=kind)
