"""Files, shapes and limits: what is accepted, and the one message for what is not."""

import numpy as np
import onnx
import pytest

import penhold
from penhold.compiler.frontends.onnx import importer
from tests.support.networks import Net, oracle, relative_error, run, small_cnn

INPUT = {"input": np.random.default_rng(0).standard_normal((1, 3, 16, 16), np.float32)}


def refused(model, message, **options):
    with pytest.raises(penhold.InputError, match=message):
        penhold.compile(model, **options)


def one_node(operator, *others, shape=(2, 3), opset=17, **attributes):
    net = Net(opset=opset)
    return net.model(net.op(operator, net.input("x", shape), *others, name="n", **attributes))


def with_external_weights(folder, location="weights.bin"):
    folder.mkdir(exist_ok=True)
    path = folder / "model.onnx"
    onnx.save(
        small_cnn(), path, save_as_external_data=True, location="weights.bin", size_threshold=0
    )
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = location
    path.write_bytes(model.SerializeToString())
    return path


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "cut off"),
        (small_cnn().SerializeToString()[:5000], "cut off"),
        (b"<html>Not found</html>", "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"PK\x03\x04 a checkpoint", "export it to ONNX"),
        (small_cnn().SerializeToString().replace(b"stem", b"st\xffm"), "not UTF-8"),
    ],
    ids=range(6),
)
def test_a_broken_file_is_named(tmp_path, data, message):
    (tmp_path / "model.onnx").write_bytes(data)
    refused(tmp_path / "model.onnx", message)


def test_a_missing_or_huge_file_is_refused_unread(tmp_path):
    refused(tmp_path / "model.onnx", "does not exist")
    refused(tmp_path, "has no model.onnx")
    with (tmp_path / "model.onnx").open("wb") as file:
        file.truncate(1 << 31)
    refused(tmp_path / "model.onnx", "limit of 2 GiB")


def test_external_weights_give_values_and_timing_needs_none(tmp_path):
    path = with_external_weights(tmp_path)
    job = run(penhold.compile(tmp_path), INPUT)
    assert relative_error(job.result()["logits"], oracle(small_cnn(), INPUT)["logits"]) < 0.01
    (tmp_path / "weights.bin").write_bytes(bytes(100))
    with pytest.raises(penhold.InputError, match=r"weights\.bin is cut off"):
        run(penhold.compile(path), INPUT)
    (tmp_path / "weights.bin").unlink()
    assert run(penhold.compile(path, timing_only=True), timing_only=True).cycles == job.cycles
    calbin = penhold.compile(path)
    assert "'weights.bin' is absent" in calbin.metadata["notes"][0]
    with pytest.raises(penhold.InputError, match="weights"):
        run(calbin, INPUT)


@pytest.mark.parametrize("way", ["up", "absolute", "link"])
def test_external_weights_stay_inside_the_models_folder(tmp_path, way):
    outside = tmp_path / "outside.bin"
    outside.write_bytes(bytes(1 << 16))
    location = {"up": "../outside.bin", "absolute": str(outside), "link": "link.bin"}[way]
    path = with_external_weights(tmp_path / "model", location)
    (tmp_path / "model" / "link.bin").symlink_to(outside)
    refused(path, "outside the model's folder")


def test_one_inputs_shape_settles_its_symbols_for_the_others():
    net = Net()
    model = net.model(net.op("Add", net.input("a", ("n", "t")), net.input("b", ("n", "t"))))
    calbin = penhold.compile(model, shapes={"b": (2, 5)})
    assert [each.shape for each in calbin.cards[0].models[0].inputs] == [(2, 5), (2, 5)]
    assert penhold.compile(model, shapes={"n": 2, "t": 5}).cards == calbin.cards
    refused(model, r"open shape \(n, t\); fix it, as in --shape a=1x128")
    refused(model, "no input 'c'; its inputs are a, b", shapes={"c": (1, 2)})
    refused(model, "cannot be 1x2x3", shapes={"a": (1, 2, 3)})
    refused(model, "'add0' .Add. is not valid", shapes={"a": (2, 5), "b": (2, 4)})
    refused(model, "limit of 1,073,741,824 elements", shapes={"a": (1 << 20, 1 << 20)})


def test_a_mistyped_option_is_named():
    refused(one_node("Relu"), "there is no option 'precison'", precison="int8")
    refused(one_node("Relu"), "only to a language model", kv_cache="int8")


def test_an_open_batch_is_one_and_the_calbin_says_so():
    calbin = penhold.compile(one_node("Relu", shape=(None, 3)))
    assert calbin.cards[0].models[0].outputs[0].shape == (1, 3)
    assert "taken as 1" in calbin.metadata["notes"][0]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (one_node("Frobnicate"), r"'n' \(Frobnicate\) is not supported"),
        (one_node("RandomNormalLike"), "random"),
        (one_node("Resize", None, "x", shape=(1,)), "finds no bound.*--constant x=VALUE"),
        (one_node("Relu", opset=999), "opset 999"),
        (one_node("Add", "ghost"), "no earlier node computes its input 'ghost'"),
        (one_node("MatMul", np.zeros((4, 4), "f")), r"\(MatMul\) is not valid"),
        (one_node("Gather", [7]), "outside an axis of 2"),
        (one_node("Expand", [1 << 31, 2, 3]), "past the limit"),
        (one_node("Tile", [1 << 20, 1 << 20]), "past the limit"),
    ],
    ids=lambda value: value.graph.node[0].op_type if isinstance(value, onnx.ModelProto) else "",
)
def test_a_node_that_cannot_run_is_named(model, message):
    refused(model, message)


def test_a_node_that_nothing_uses_is_ignored():
    model = one_node("Relu")
    model.graph.node.append(onnx.helper.make_node("Frobnicate", ["x"], ["unused"]))
    assert penhold.compile(model).cards[0].models[0].outputs[0].name == "n"


def test_functions_cannot_recurse_or_multiply_without_end(monkeypatch):
    def calling(body):
        return onnx.parser.parse_model(f"""
            <ir_version: 10, opset_import: ["" : 18, "m" : 1]>
            net (float[4] x) => (float[4] y) {{ y = m.F (x) }}
            <domain: "m", opset_import: ["" : 18, "m" : 1]> F (a) => (b) {{ {body} }}
        """)

    refused(calling("b = m.F (a)"), "nest past the limit of 32")
    monkeypatch.setattr(importer, "MOST_NODES", 2)
    refused(calling("c = Neg (a) b = Neg (c)"), "limit of 2 nodes")


def test_a_long_chain_of_constants_is_folded():
    net = Net()
    value = net.op("Identity", 0.0)
    for _ in range(500):
        value = net.op("Add", value, 1.0)
    model = net.model(net.op("Add", net.input("x", (1,)), value, name="y"))
    assert run(penhold.compile(model), {"x": np.float32([1])}).result()["y"] == 501
