import onnx
import pytest

from penhold.compiler.frontends.onnx.files import Folder, read_model, read_tensor
from penhold.errors import InputError
from tests.support.networks import Net


@pytest.fixture
def path(tmp_path):
    net = Net()
    x = net.input("x", (1, 8))
    for inputs, outputs in ((8, 200), (200, 300), (300, 4), (4, 9000)):
        x = net.op("MatMul", x, net.random(inputs, outputs))
    onnx.save(net.model(x), tmp_path / "net.onnx")
    return tmp_path / "net.onnx"


def test_large_weights_stay_in_the_file_and_still_read_as_onnx_reads_them(path):
    whole, skimmed = onnx.load(path), read_model(path, weights=False)
    assert skimmed.ByteSize() < whole.ByteSize() / 20
    assert skimmed.graph.node == whole.graph.node
    for ours, theirs in zip(skimmed.graph.initializer, whole.graph.initializer, strict=True):
        assert (
            read_tensor(ours, Folder(path.parent)).values == onnx.numpy_helper.to_array(theirs)
        ).all()


def test_a_link_to_another_folder_is_read(path, tmp_path):
    (link := tmp_path / "links" / "net.onnx").parent.mkdir()
    link.symlink_to(path)
    for tensor in read_model(link, weights=False).graph.initializer:
        assert read_tensor(tensor, Folder(link.parent)).known


@pytest.mark.parametrize("kept", [0, 1, 40, 100_000, 390_000])
def test_a_file_that_is_cut_off_is_refused(path, kept):
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match="cut off"):
        read_model(path, weights=False)
