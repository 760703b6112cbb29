"""Where ONNX Runtime or `onnx.reference` departs from ONNX, and how each is got round."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from onnx import NodeProto

from penhold.operators.onnx_nodes import attributes_of

Attributes = dict[str, Any]
Compute = Callable[[list[Any], Attributes, int], list[Any]]  # the same operator, at an opset
Correction = Callable[[list[Any], Attributes, int, Compute], list[Any] | None]  # None: not needed

# The reference ignores some of these operators' inputs or attributes, or an older opset's
# defaults. A float type that ONNX Runtime lacks for them is computed there in F32.
MISREAD_BY_REFERENCE = frozenset(
    {"BatchNormalization", "ConvTranspose", "GlobalLpPool", "GlobalMaxPool", "LRN", "MaxRoiPool"}
    | {"GRU", "LSTM", "RNN", "Hardmax", "LogSoftmax", "Softmax", "RoiAlign", "Scatter", "Upsample"}
    | {"MaxPool"}
)


def misread_by_runtime(node: NodeProto, opset: int) -> bool:
    """Whether ONNX Runtime fails ONNX's own tests of such a node."""
    attributes = attributes_of(node)
    match node.op_type:
        case "DFT" | "STFT" | "MeanVarianceNormalization":  # too coarse; NaN with no variance
            return True
        case "LogSoftmax" | "SoftmaxCrossEntropyLoss":  # a likely class's logarithm becomes 0
            return opset >= 13
        case "Attention":  # its scores lack the causal mask
            return not node.domain and any(node.output[3:]) and bool(attributes.get("is_causal"))
        case "AveragePool":  # it leaves out a last window's overhang
            counted = attributes.get("ceil_mode") and attributes.get("count_include_pad")
            dilated = max(attributes.get("dilations", [1])) > 1
            return bool(counted) and dilated and "pads" not in attributes
    return False


def _stated_padding(
    inputs: list[Any], attributes: Attributes, opset: int, compute: Compute
) -> list[Any] | None:
    """ONNX Runtime's SAME padding ignores dilations, and the reference's is on the wrong side."""
    mode = attributes.pop("auto_pad", b"")
    if not mode.startswith(b"SAME"):
        return None
    extents = np.array(inputs[0].shape[2:])
    taps = np.array(attributes.get("kernel_shape") or inputs[1].shape[2:])
    strides, dilations = (np.array(attributes.get(name, 1)) for name in ("strides", "dilations"))
    total = np.maximum((taps - 1) * dilations - (extents - 1) % strides, 0)
    before = (total + (mode == b"SAME_LOWER")) // 2
    attributes.pop("ceil_mode", None)
    return compute(inputs, attributes | {"pads": [*before, *total - before]}, opset)


def _unsigned_weights(
    weights: int, zero: int, inputs: list[Any], attributes: Attributes, opset: int, compute: Compute
) -> list[Any] | None:
    """With AVX2, ONNX Runtime saturates pairs of U8 x S8 products to 16 bits."""
    if (inputs[0].dtype, inputs[weights].dtype) != (np.uint8, np.int8):
        return None
    inputs = inputs + [None] * (zero + 1 - len(inputs))
    inputs[zero] = np.zeros((), np.int8) if inputs[zero] is None else inputs[zero]
    for index in (weights, zero):
        inputs[index] = np.asarray(inputs[index].view(np.uint8) ^ np.uint8(0x80))
    return compute(inputs, attributes, opset)


def _time_first(
    inputs: list[Any], attributes: Attributes, opset: int, compute: Compute
) -> list[Any] | None:
    """ONNX Runtime's recurrent layers lack the layout that has the batch first."""
    if not attributes.pop("layout", 0):
        return None
    swapped = [
        each.swapaxes(0, 1) if index in (0, 5, 6) and each is not None else each
        for index, each in enumerate(inputs)
    ]
    return [
        None if each is None else np.moveaxis(each, -2, 0)
        for each in compute(swapped, attributes, opset)
    ]


def _by_channel(
    inputs: list[Any], attributes: Attributes, opset: int, compute: Compute
) -> list[Any] | None:
    """Neither has GroupNormalization-18, whose scale and bias are those of each group."""
    if opset >= 21:
        return None
    x, *parameters = inputs
    spread = [np.repeat(each, x.shape[1] // len(each)) for each in parameters]
    return compute([x, *spread], attributes, 21)


def _in_full_precision(
    inputs: list[Any], attributes: Attributes, opset: int, compute: Compute
) -> list[Any] | None:
    """`accuracy_level` only permits rounding the activations, which a reference must not.
    ONNX Runtime takes a bias only if its shape is declared, so that is added here."""
    operands, bias = inputs[:5], inputs[5] if len(inputs) > 5 else None
    if not attributes.pop("accuracy_level", 0) and bias is None:
        return None
    [product] = compute(operands, attributes, opset)
    return [product if bias is None else product + bias]


CORRECTIONS: dict[tuple[str, str], Correction] = {
    **{("", name): partial(_unsigned_weights, 1, 3) for name in ("MatMulInteger", "ConvInteger")},
    **{("", name): partial(_unsigned_weights, 3, 5) for name in ("QLinearMatMul", "QLinearConv")},
    **{("", name): _time_first for name in ("RNN", "GRU", "LSTM")},
    **{("", name): _stated_padding for name in ("MaxPool", "AveragePool", "LpPool", "Conv")},
    ("", "GroupNormalization"): _by_channel,
    ("com.microsoft", "MatMulNBits"): _in_full_precision,
}
