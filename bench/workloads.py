"""ONNX networks of many kinds, with random weights."""

from collections.abc import Callable
from math import prod
from pathlib import Path

import numpy as np
import onnx

from penhold.spec.formats import Array
from tests.support.networks import Net, resnet, small_cnn, yolo


def depthwise(size: int = 224) -> onnx.ModelProto:
    """MobileNet's separable convolutions."""
    net, channels = Net(), 32
    x = net.op("Relu", net.conv(net.input("input", (1, 3, size, size)), 3, channels, stride=2))
    for width in (64, 128, 128, 256, 256, *[512] * 6, 1024, 1024):
        stride = 2 if 64 < width != channels else 1
        x = net.op("Relu", net.conv(x, channels, channels, stride=stride, groups=channels))
        x, channels = net.op("Relu", net.conv(x, channels, width, 1)), width
    return net.model(net.op("GlobalAveragePool", x))


def audio(samples: int = 48_000) -> onnx.ModelProto:
    """Dilated 1-D convolutions with residuals."""
    net = Net()
    x = net.op("Conv", net.input("input", (1, 1, samples)), net.random(48, 1, 10), strides=[5])
    for dilation in (1, 2, 4, 8, 16, 32):
        filters = net.random(48, 48, 3, scale=0.08)
        y = net.op("Conv", x, filters, dilations=[dilation], pads=[dilation] * 2)
        x = net.op("Add", x, net.op("Tanh", y))
    return net.model(x)


def lstm(steps: int = 200, width: int = 256) -> onnx.ModelProto:
    net = Net()
    weights = [net.random(2, 4 * width, width, scale=0.05) for _ in range(2)]
    x = net.input("input", (steps, 1, width))
    return net.model(net.op("LSTM", x, *weights, hidden_size=width, direction="bidirectional"))


def encoder(layers: int = 4, tokens: int = 197, width: int = 384) -> onnx.ModelProto:
    """A vision transformer's blocks, with heads of 64."""
    net = Net()

    def dense(x: str, inputs: int, outputs: int) -> str:
        y = net.op("MatMul", x, net.random(inputs, outputs, scale=inputs**-0.5))
        return net.op("Add", y, net.random(outputs))

    def heads(x: str, order: list[int]) -> str:
        split = net.op("Reshape", dense(x, width, width), [1, tokens, -1, 64])
        return net.op("Transpose", split, perm=order)

    def normalised(x: str) -> str:
        return net.op("LayerNormalization", x, np.ones(width, np.float32))

    x = net.input("input", (1, tokens, width))
    for _ in range(layers):
        y = normalised(x)
        scores = net.op("MatMul", heads(y, [0, 2, 1, 3]), heads(y, [0, 2, 3, 1]))
        shares = net.op("Softmax", net.op("Mul", scores, 0.125))
        y = net.op("Transpose", net.op("MatMul", shares, heads(y, [0, 2, 1, 3])), perm=[0, 2, 1, 3])
        x = net.op("Add", x, dense(net.op("Reshape", y, [1, tokens, width]), width, width))
        y = net.op("Relu", dense(normalised(x), width, 4 * width))
        x = net.op("Add", x, dense(y, 4 * width, width))
    return net.model(x)


def chain(nodes: int) -> onnx.ModelProto:
    """Many small layers."""
    net = Net()
    x = net.input("input", (8, 64))
    for _ in range(nodes // 3):
        x = net.op("Add", x, net.op("Tanh", net.op("MatMul", x, net.random(64, 64, scale=0.01))))
    return net.model(x)


def dense_block(layers: int) -> onnx.ModelProto:
    """Each layer reads the results of the eight before it, and all are joined."""
    net = Net()
    parts = [net.input("input", (64, 32))]
    for _ in range(layers):
        x = net.op("Concat", *parts[-8:], axis=1)
        parts.append(net.op("Relu", net.op("MatMul", x, net.random(32 * len(parts[-8:]), 32))))
    return net.model(net.op("Concat", *parts, axis=1))


def batched(model: onnx.ModelProto, batch: int) -> onnx.ModelProto:
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = batch
    return model


def with_random_weights(path: Path) -> onnx.ModelProto:
    """A graph that was saved without its weights. Their sizes keep the activations finite."""
    model, random = onnx.load(path, load_external_data=False), np.random.default_rng(0)
    for tensor in model.graph.initializer:
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            shape = tuple(tensor.dims)
            scale = prod(shape[1:]) ** -0.5 if len(shape) > 1 else 0.5
            values = random.standard_normal(shape, np.float32) * scale
            tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
    return model


def random_inputs(model: onnx.ModelProto) -> dict[str, Array]:
    [tensor] = model.graph.input
    shape = [dimension.dim_value for dimension in tensor.type.tensor_type.shape.dim]
    return {tensor.name: np.random.default_rng(0).standard_normal(shape, np.float32)}


UNTUNED: dict[str, tuple[Callable[[], onnx.ModelProto], str]] = {
    "small CNN": (small_cnn, "edge"),
    "depthwise CNN": (depthwise, "edge"),
    "1-D convolutions": (audio, "edge"),
    "LSTM, 200 steps each way": (lstm, "edge"),
    "transformer encoder": (encoder, "edge"),
    "YOLOv8n, 640x640": (yolo, "edge"),
    "ResNet-18, 193x193": (lambda: resnet(size=193), "edge"),
    "ResNet-18, 1024x1024": (lambda: resnet(size=1024), "edge"),
    "ResNet-18, batch 32": (lambda: batched(resnet(), 32), "edge"),
    "ResNet-18 on tiny": (resnet, "tiny"),
    "ResNet-18 on server": (resnet, "server"),
    "10,000 nodes": (lambda: chain(10_000), "edge"),
}
