"""Gives the vector unit what the chip's array lacks, and refuses a format that it cannot take."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from penhold.compiler.builder import Builder
from penhold.compiler.constants import derive, is_constant
from penhold.compiler.graph import Node, Product, Repeat
from penhold.compiler.view import Buffer, Kind, View
from penhold.errors import ErrorCode, InputError
from penhold.spec.chip.array import MacArray, declared_formats
from penhold.spec.formats import PrimitiveType, Rounding
from penhold.spec.matrix import is_one_fold
from penhold.spec.vector import Combine, VectorOp

_P = PrimitiveType
_OTHER_SIGN = {_P.U8: (_P.S8, -128), _P.S8: (_P.U8, 128)}  # and what its values gain
_FAR = float(1 << 30)  # past any 8-bit result, with room for a zero point


def suit_array(nodes: Sequence[Node], array: MacArray) -> list[Node]:
    """Products that the array can do, with vector steps round them for the rest."""
    if array.dataflow != "penhold" and array.measured_size not in ("any", array.size):
        raise InputError(
            f"this chip's cycle keys were measured at {array.measured_size}, and its array is "
            f"{array.size}; run 'penhold fit' at this size, or report with --backend rtl",
            ErrorCode.INVALID_CONFIGURATION,
        )
    return list(nodes) if array.is_complete else _Lowering(array).block(nodes)


def fuses_attention(array: MacArray) -> bool:
    """That kernel carries sums between instructions, and picks its own result types."""
    return array.accumulators and array.formats("results") >= {_P.BF16, _P.F32}


def sums_outside(node: Product, array: MacArray) -> bool:
    """Whether the product has several folds along K, which the array cannot add up."""
    depth = math.prod(node.weights.shape[node.batch : -1])
    return not array.accumulators and not is_one_fold(array, depth)


class _Lowering:
    def __init__(self, array: MacArray) -> None:
        self._array = array
        self._b = Builder()
        self._written: Counter[Buffer] = Counter()  # elements, in this block so far
        self._shifted: dict[Buffer, Buffer] = {}

    def block(self, nodes: Sequence[Node]) -> list[Node]:
        for node in nodes:
            self._b.layer = node.layer
            if isinstance(node, Product):
                self._product(node)
            elif isinstance(node, Repeat):
                self._b.append(replace(node, body=_Lowering(self._array).block(node.body)))
            else:
                self._b.nodes.append(node)
            for view in node.writes():
                self._shifted.pop(view.buffer, None)
                self._written[view.buffer] += 0 if isinstance(node, Repeat) else view.size
        return self._b.nodes

    def _product(self, node: Product) -> None:
        array, kind = self._array, node.activations.type
        taken = array.formats("activations")
        if kind not in taken and kind in _OTHER_SIGN and _OTHER_SIGN[kind][0] in taken:
            node = self._with_other_sign(node)
        self._need(node, "activations", node.activations.type)
        self._need(node, "weights", node.weights.type)
        if kind.is_float and not node.weights.type.is_float and not array.mixed_operands:
            raise InputError(
                f"layer '{node.layer.name}' multiplies {kind.name} by {node.weights.type.name} "
                "weights, and this chip has array.mixed_operands = false; use float --weights, or "
                "for an ONNX model --precision f32",
                ErrorCode.INVALID_CONFIGURATION,
            )
        if node.block_scales:
            self._need(node, "scales", node.block_scales.type)

        sums, target = _P.F32 if kind.is_float else _P.S32, node.target
        stage = node.bias, node.scale, node.zero_point, node.low, node.high, target.type
        is_plain = stage == (None, None, None, -math.inf, math.inf, sums)
        can_finish = array.output_stage and not sums_outside(node, array)
        if target.type in array.formats("results") and (can_finish or is_plain):
            self._b.append(node)
            return
        if sums not in array.formats("results"):
            self._need(node, "results", target.type if can_finish else sums)
        plain = self._b.empty(target.shape, sums, target.memory_order())
        bare: dict[str, Any] = dict.fromkeys(("bias", "scale", "zero_point"))
        bare |= {"low": -math.inf, "high": math.inf, "rounding": Rounding.RTE, "saturate": True}
        self._b.append(replace(node, target=plain, **bare))
        self._output_stage(node, plain)

    def _need(self, node: Product, key: str, kind: PrimitiveType) -> None:
        array = self._array
        if kind in array.formats(key) or kind not in declared_formats(key):
            return  # what no array takes is the kernel's to refuse
        remedy = "choose a --precision, and for a language model --weights, that it has"
        if node.block_scales and key != "results":
            remedy += ". With --precision f32, an ONNX model's weights are stored as floats"
        if kind.is_float and not array.has_floats:
            remedy = (
                "use --precision int8, and --layer-precision for a layer that stays wide. A "
                "language model's attention always needs floats"
            )
        raise InputError(
            f"layer '{node.layer.name}' needs {kind.name} {key}, and this chip's array has "
            f'array.{key} = "{getattr(array, key)}"; {remedy}',
            ErrorCode.INVALID_CONFIGURATION,
        )

    def _with_other_sign(self, node: Product) -> Product:
        """(x + gain) w - gain w is x w exactly, and the second term joins the bias."""
        b, x, weights = self._b, node.activations, node.weights
        kind, gain = _OTHER_SIGN[x.type]
        whole = x.buffer.kind is Kind.INPUT or self._written[x.buffer] == x.buffer.size
        if whole:
            if x.buffer not in self._shifted:
                moved = b.empty(x.buffer.shape, kind)
                b.map(VectorOp.MOVE, x.buffer.view(), out=moved, offset=gain)
                self._shifted[x.buffer] = moved.buffer
            fill = x.fill + gain
            shifted = View(self._shifted[x.buffer], x.shape, x.strides, x.offset, x.windows, fill)
        else:
            shifted = b.map(VectorOp.MOVE, x, out=b.empty(x.shape, kind), offset=gain)

        depth = tuple(range(node.batch, weights.rank - 1))
        given = [node.bias] if node.bias else []
        if all(map(is_constant, [weights, *given])):

            def corrected(w: Any, bias: Any = 0) -> Any:
                return (bias - gain * w.sum(depth, np.int64)).astype(np.int32)

            bias = derive(node.layer.name, node.channels, _P.S32, corrected, weights, *given)
        else:
            bias = b.reduce(Combine.ADD, weights, depth, type=_P.S32, scale=-gain)
            bias = bias.arrange([*range(node.batch), weights.rank - 1])
            bias = b.map(VectorOp.ADD, bias, *given) if given else bias
        return replace(node, activations=shifted, bias=bias)

    def _output_stage(self, node: Product, x: View) -> None:
        """As the array's would be, but a scaled sum is rounded to F32 on the way."""
        b, target = self._b, node.target
        spread = [*range(node.batch), *[None] * (target.rank - node.batch - 1), node.batch]
        bias, scale, zero_point = (
            each and each.arrange(spread) for each in (node.bias, node.scale, node.zero_point)
        )
        low, high = node.low, node.high
        steps = [(op, by) for op, by in ((VectorOp.ADD, bias), (VectorOp.MUL, scale)) if by]
        if target.type.is_float:
            zero_point = None
        else:
            low, high = float(np.ceil(low)), float(np.floor(high))
        if zero_point and not scale and x.type.is_float:
            steps.append((VectorOp.MUL, b.constant(np.ones((), np.float32))))
        if zero_point:
            steps.append((VectorOp.ADD, zero_point))

        for number, (op, by) in enumerate(steps[:-1], 2):
            if zero_point and number == len(steps) and by.type.is_float:  # whole numbers from here
                far = _FAR if target.type.bits == 8 else math.inf
                x = b.map(op, x, by, type=_P.S32, rounding=node.rounding, low=-far, high=far)
            else:
                x = b.map(op, x, by)
        op, *last = steps[-1] if steps else (VectorOp.MOVE,)
        ending: dict[str, Any] = {"rounding": node.rounding, "saturate": node.saturate}
        b.map(op, x, *last, out=target, low=low, high=high, **ending)
