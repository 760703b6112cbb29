"""Attention, embeddings and packed weights as ONNX Runtime's tools write them, against it."""

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import penhold
from penhold.compiler.evaluate import evaluate
from penhold.compiler.frontends.onnx import load_onnx
from penhold.operators.onnx_kernels import Kernel
from penhold.spec.chip import load_chip
from tests.support.networks import Net, assert_matches_oracle, oracle, relative_error, run

RNG = np.random.default_rng(0)
BF16 = 2**-8  # the error of weights that the array scales


class Fed:
    """An operand that is an input of the model, and not a constant."""

    def __init__(self, values, dtype=None):
        self.values = np.asarray(values, dtype)


def random(*shape):
    return RNG.standard_normal(shape, np.float32)


def fed(*shape):
    return Fed(random(*shape))


def octets(*shape):
    return RNG.integers(0, 256, shape, np.uint8)


def one_node(operator, *operands, domain="com.microsoft", opset=21, **attributes):
    net, inputs = Net(opset=opset), {}
    for index, each in enumerate(operands):
        if isinstance(each, Fed):
            inputs[net.input(f"x{index}", each.values.shape, each.values.dtype)] = each.values
    names = [f"x{i}" if isinstance(each, Fed) else each for i, each in enumerate(operands)]
    results = net.op(operator, *names, domain=domain, **attributes)
    model = net.model(*([results] if isinstance(results, str) else results))
    model.opset_import.add(domain="com.microsoft", version=1)
    return model, inputs


def check(model, inputs, exact=2e-5):
    """The graph in float32 must be exact, and the CCU close."""
    wanted = oracle(model, inputs)
    calbin = penhold.compile(model, cpu_fallback=False)
    job = run(calbin, inputs)
    for got, tolerance in ((evaluate(load_onnx(model).graph, inputs), exact), (job.result(), 0.02)):
        for name, values in wanted.items():
            assert (got[name].dtype, got[name].shape) == (values.dtype, values.shape)
            same = np.array_equal(got[name], values)
            assert same or relative_error(got[name], values) < tolerance, name
    assert run(calbin, timing_only=True).cycles > 0
    return calbin


MASKS = {
    "none": None,
    "ends": Fed([5, 2], np.int32),
    "ends and starts": Fed([5, 4, 1, 2], np.int32),
    "by key": Fed([[1, 1, 0, 1, 0], [0, 0, 0, 0, 0]], np.int32),
    "by query": Fed(RNG.integers(0, 2, (2, 5, 5)) | np.eye(5, dtype=int), np.int32),
}


@pytest.mark.parametrize("mask", MASKS)
def test_attention_with_each_kind_of_mask(mask):
    operands = fed(2, 5, 12), random(12, 48) / 3, random(48), MASKS[mask]
    check(*one_node("Attention", *operands, num_heads=2), exact=1e-3 if mask == "by key" else 2e-5)


def test_attention_with_a_past_a_bias_or_wider_values():
    x, weights, mask = fed(2, 3, 12), random(12, 48) / 3, Fed([[1] * 7, [0, 0] + [1] * 5], np.int32)
    past = fed(2, 2, 2, 4, 8)
    settings = {"num_heads": 2, "unidirectional": 1, "outputs": 2}
    check(*one_node("Attention", x, weights, random(48), mask, past, **settings))
    settings = {"num_heads": 2, "qkv_hidden_sizes": [12, 12, 24], "scale": 0.2}
    check(*one_node("Attention", x, weights, random(48), None, None, fed(1, 2, 3, 3), **settings))


def test_quantised_attention():
    x, weights = Fed(octets(2, 5, 12)), octets(12, 48)
    others = random(48), 0.01, 0.004, MASKS["ends"], np.uint8(120), np.uint8(131)
    check(*one_node("QAttention", x, weights, *others, num_heads=2))


@pytest.mark.parametrize(
    ("operands", "attributes"),
    [
        ([fed(2, 3, 16), fed(2, 5, 16), fed(2, 5, 8), random(40), MASKS["ends"]], {}),
        ([fed(2, 3, 16), fed(2, 2, 5, 8), fed(2, 2, 5, 8), random(48), None, fed(2, 1, 3, 5)], {}),
        (
            [*(fed(2, 3, 16) for _ in "qkv"), None, None, None, fed(2, 2, 4, 8), fed(2, 2, 4, 8)],
            {"unidirectional": 1, "outputs": 3},
        ),
    ],
)
def test_multi_head_attention(operands, attributes):
    check(*one_node("MultiHeadAttention", *operands, num_heads=2, **attributes))


def grouped(fresh, past, lengths, *others, packed=False, total=None, **attributes):
    batch = len(lengths)
    parts = [fed(batch, fresh, 128), None, None] if packed else []
    parts = parts or [fed(batch, fresh, width) for width in (64, 32, 32)]
    caches = [None if past is None else fed(batch, 2, past, 16) for _ in "kv"]
    total = np.int32(max(lengths)) if total is None else total
    operands = *parts, *caches, Fed(np.int32(lengths) - 1), total, *others
    attributes = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3, **attributes}
    return one_node("GroupQueryAttention", *operands, **attributes)


ANGLES = np.cos(turns := random(12, 8) * 3), np.sin(turns)


@pytest.mark.parametrize(
    "case",
    [
        lambda: grouped(5, None, [5, 5]),
        lambda: grouped(5, 0, [5], *ANGLES, packed=True, do_rotary=1),
        lambda: grouped(1, 6, [7, 4], *ANGLES, do_rotary=1, rotary_interleaved=1),
        lambda: grouped(3, 4, [7], *ANGLES, do_rotary=1, local_window_size=3, softcap=2.0),
        lambda: grouped(1, 9, [5, 3], scale=0.4, smooth_softmax=1),
        lambda: grouped(4, 9, [4], *ANGLES, do_rotary=1),
        lambda: grouped(1, 6, [7], total=Fed(7, np.int32)),
        lambda: grouped(2, 4, [6], *ANGLES, Fed([[9, 2]]), fed(1, 4, 2, 6), random(4), do_rotary=1),
        lambda: grouped(3, 0, [3], *ANGLES, Fed([[4, 5, 6]]), do_rotary=1),
        lambda: grouped(3, 0, [3], causal=0),
    ],
)
def test_grouped_attention_over_a_cache(case):
    check(*case())


def test_a_total_that_would_change_the_caches_shape_fails_the_job():
    model, inputs = grouped(1, 6, [4], total=Fed(4, np.int32))
    assert isinstance(run(penhold.compile(model), inputs).exception(), penhold.ProgramError)


@pytest.mark.parametrize(
    ("x", "positions", "attributes"),
    [
        (fed(2, 3, 32), [[0, 5, 2], [7, 8, 9]], {}),
        (fed(2, 2, 3, 16), [4], {"interleaved": 1}),
        (fed(1, 3, 48), [[1, 2, 3]], {"rotary_embedding_dim": 16, "num_heads": 2}),
    ],
)
def test_rotary_positions(x, positions, attributes):
    check(*one_node("RotaryEmbedding", x, Fed(positions), *ANGLES, **attributes))


@pytest.mark.parametrize("everything", [False, True])
def test_embeddings(everything):
    ids, segments, places = (Fed(RNG.integers(0, n, (2, 5)), np.int32) for n in (20, 2, 9))
    mask = Fed([[1, 1, 1, 0, 0], [1] * 5], np.int32)
    operands = [ids, None, random(20, 8), random(9, 8), None, random(8), random(8)]
    if everything:
        operands[1], operands[4], operands[7:] = segments, random(2, 8), [mask, places]
    check(*one_node("EmbedLayerNormalization", *operands, outputs=2 + everything))


def test_normalisations_from_before_onnx_had_them():
    x, gain, early = fed(2, 3, 8), random(8), {"domain": "", "opset": 12}
    check(*one_node("LayerNormalization", x, gain, random(8), epsilon=0.1, **early))
    check(*one_node("SimplifiedLayerNormalization", x, gain, epsilon=0.1, **early))
    model, inputs = one_node("SkipSimplifiedLayerNormalization", x, fed(2, 3, 8), gain, outputs=4)
    model.graph.node[0].output[1:3] = "", ""
    del model.graph.output[1:3]
    check(model, inputs)


@pytest.mark.parametrize(
    ("bits", "depth", "zeros"),
    [(4, 96, None), (4, 70, "packed"), (4, 70, "real"), (8, 96, "packed"), (2, 96, None)],
)
def test_packed_weights(bits, depth, zeros):
    zeros = {None: None, "packed": octets(10, -(-3 * bits // 8)), "real": random(10, 3) + 8}[zeros]
    operands = fed(2, 3, depth), octets(10, 3, 4 * bits), random(10, 3), zeros, None, random(10)
    model, inputs = one_node("MatMulNBits", *operands, K=depth, N=10, bits=bits, block_size=32)
    check(model, inputs, BF16)
    assert_matches_oracle(model, inputs, 1e-5, precision="f32")


def test_real_zero_points_leave_a_layer_in_bf16_whatever_the_precision():
    operands = fed(3, 1024), octets(8, 8, 64), random(8, 8), random(8, 8) + 8
    model, inputs = one_node("MatMulNBits", *operands, K=1024, N=8, bits=4, block_size=128)
    calbins = [penhold.compile(model, precision=each) for each in (None, "int8", "fp8_143")]
    first, *others = (list(run(each, inputs).result().values()) for each in calbins)
    np.testing.assert_array_equal(others, [first] * 2)
    assert not any("layer_precision" in each.metadata for each in calbins)


def test_the_control_cpu_adds_the_bias_of_packed_weights():
    operands = fed(3, 64), octets(10, 2, 16), random(10, 2), None, None, random(10)
    model, inputs = one_node("MatMulNBits", *operands, K=64, N=10, bits=4, block_size=32)
    constants = {each.name: numpy_helper.to_array(each) for each in model.graph.initializer}
    [found] = Kernel(model.graph.node[0], {"com.microsoft": 1})(inputs | constants)
    [wanted] = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
    np.testing.assert_allclose(found, wanted, atol=1e-4)


@pytest.mark.parametrize("rows", [8, 24])
@pytest.mark.parametrize(("block", "k"), [(2048, 9000), (1000, 9000), (9000, 9000), (0, 5000)])
def test_long_blocks_need_no_long_tiles(block, k, rows):
    """A whole block of these would not fit tiny's L1."""
    net, grid = Net(opset=21), (-(-k // block), 12) if block else (12,)
    codes, zeros = (octets(*shape).astype(ml_dtypes.uint4) for shape in ((k, 12), grid))
    scales, x = random(*grid), random(4, k)
    settings = {"axis": 0, "block_size": block} if block else {}
    weights = net.op("DequantizeLinear", codes, scales, zeros, **settings)
    y = net.op("MatMul", net.input("x", x.shape), weights)
    chip = load_chip("tiny", {"array.rows": rows, "l1.size": "16KiB"})
    found = run(penhold.compile(net.model(y), chip=chip), {"x": x}).result()[y]
    zeros, scales = (
        np.float32(v).reshape(-1, 12).repeat(block or k, 0)[:k] for v in (zeros, scales)
    )
    assert relative_error(found, x @ ((np.float32(codes) - zeros) * scales)) < 0.01


def test_four_bit_weights_with_one_scale_stay_four_bits_when_transposed():
    net, codes, x = Net(opset=21), octets(128, 256).astype(ml_dtypes.int4), random(2, 256)
    weights = net.op("DequantizeLinear", codes, np.float32(0.25), np.array(3, ml_dtypes.int4))
    y = net.op("Gemm", net.input("x", x.shape), weights, transB=1)
    calbin = penhold.compile(net.model(y))
    assert sum(each.size_bytes for each in calbin.cards[0].constants) < 0.6 * codes.size
    wanted = x @ (np.float32(codes).T - 3) / 4
    assert relative_error(run(calbin, {"x": x}).result()[y], wanted) < 0.01


def test_packed_weights_with_scattered_blocks_are_refused():
    groups = RNG.permutation(64).astype(np.int32) // 16
    operands = fed(3, 64), octets(10, 4, 8), random(40), octets(20), groups
    with pytest.raises(penhold.InputError, match="without g_idx"):
        penhold.compile(one_node("MatMulNBits", *operands, K=64, N=10, bits=4, block_size=16)[0])


@pytest.mark.parametrize(
    ("table", "zeros"),
    [
        (octets(9, 16), None),
        (octets(9, 16), octets(9, 1)),
        (RNG.integers(-8, 8, (9, 32)).astype(ml_dtypes.int4), None),
        (octets(9, 25).astype(ml_dtypes.uint4), octets(9, 2).astype(ml_dtypes.uint4)),
    ],
)
def test_packed_embeddings(table, zeros):
    operands = table, Fed([[3, 0, -1]]), random(9, 2), zeros
    check(*one_node("GatherBlockQuantized", *operands, block_size=16))


@pytest.mark.parametrize("kind", [ml_dtypes.int4, ml_dtypes.uint4, np.uint8])
@pytest.mark.parametrize(
    ("scales", "settings"),
    [((3, 10), {"axis": 0, "block_size": 16}), ((40, 2), {"block_size": 8}), ((10,), {}), ((), {})],
)
def test_dequantised_weights(kind, scales, settings):
    net, zeros = Net(opset=21), octets(*scales).astype(kind)
    weights = net.op("DequantizeLinear", octets(40, 10).astype(kind), random(*scales), zeros)
    net.nodes[-1].attribute.extend(helper.make_attribute(*each) for each in settings.items())
    check(net.model(net.op("MatMul", net.input("x", (3, 40)), weights)), {"x": random(3, 40)}, BF16)


@pytest.mark.parametrize("form", ["packed", "int4", "transposed", "mxfp4"])
def test_four_bit_weights_stay_four_bits(form):
    net, scales = Net(opset=24), np.abs(random(8, 128))
    x, codes = net.input("x", (1, 256)), octets(256, 128).astype(ml_dtypes.int4)
    if form == "packed":
        sizes = {"K": 256, "N": 128, "block_size": 32, "domain": "com.microsoft"}
        y = net.op("MatMulNBits", x, octets(128, 8, 16), scales.T, **sizes)
    elif form == "transposed":
        weights = net.op("DequantizeLinear", codes.T, scales.T, axis=1, block_size=32)
        y = net.op("Gemm", x, weights, transB=1)
    else:
        if form == "mxfp4":
            codes = random(256, 128).astype(ml_dtypes.float4_e2m1fn)
            scales = (scales + 0.1).astype(ml_dtypes.float8_e8m0fnu)
        settings = {"axis": 0, "block_size": 32, "output_dtype": 1}
        y = net.op("MatMul", x, net.op("DequantizeLinear", codes, scales, **settings))
    calbin, inputs = penhold.compile(net.model(y)), {"x": random(1, 256)}
    assert sum(each.size_bytes for each in calbin.cards[0].constants) == 256 * 64 + scales.nbytes
    if form != "packed":
        wanted = inputs["x"] @ (np.float32(codes) * np.float32(scales).repeat(32, 0))
        assert relative_error(run(calbin, inputs).result()[y], wanted) < 0.01
    assert "notes" not in calbin.metadata


def test_a_dequantised_table_is_looked_up_packed_and_other_uses_get_a_note():
    net = Net(opset=21)
    codes, zeros = (octets(9, n).astype(ml_dtypes.uint4) for n in (32, 2))
    table = net.op("DequantizeLinear", codes, random(9, 2), zeros, block_size=16)
    rows = net.op("Gather", table, net.input("ids", (3,), np.int64))
    assert "notes" not in check(net.model(rows), {"ids": np.array([8, 0, 2])}).metadata
    (note,) = penhold.compile(net.model(net.op("Add", table, net.input("x", (32,))))).metadata[
        "notes"
    ]
    assert "stored as floats" in note


def test_a_setting_that_the_ccu_lacks_is_refused_and_not_ignored():
    model, _ = one_node("Attention", fed(1, 2, 8), random(8, 24), random(24), do_rotary=1)
    with pytest.raises(penhold.InputError, match="does not take do_rotary = 1"):
        penhold.compile(model)
