"""Each bad model gives one clear message: exit status 1 from the command, tenon.Error in Python."""

import onnx
import pytest

import tenon
from helpers import command, model_from, random

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 90387606\n"


def matmul():
    return model_from("g (float[2,8] x) => (float[] y) { y = MatMul(x, w) }", w=random(8, 70))


def refusal(path):
    message = command("compile", path, "-o", path.with_name("out.tenon"), status=1)
    assert message.startswith(f"tenon: {path}: ") and message.count("\n") == 1
    with pytest.raises(tenon.Error) as error:
        tenon.compile(path)
    assert f"tenon: {error.value}\n" == message
    return message


@pytest.fixture
def refused(tmp_path):
    def write_and_compile(content):
        path = tmp_path / "model.onnx"
        path.write_bytes(content if isinstance(content, bytes) else content.SerializeToString())
        return refusal(path)

    return write_and_compile


@pytest.mark.parametrize(
    "content", [b"", b"hello, world\n", b"<!DOCTYPE html>", b"PK\3\4" + bytes(40)]
)
def test_not_onnx(refused, content):
    assert "not an ONNX model" in refused(content)


def test_missing_file_and_folder(tmp_path):
    assert "No such file" in refusal(tmp_path / "absent.onnx")
    assert "a folder without config.json" in refusal(tmp_path)


def test_lfs_pointer(refused):
    assert "git lfs pull" in refused(LFS_POINTER)


def test_truncated_anywhere(refused):
    model = matmul()
    del model.opset_import[1:]
    whole = model.SerializeToString()
    assert "truncated" in refused(whole[:1000])
    for length in range(2, len(whole)):
        with pytest.raises(tenon.Error, match="truncated"):
            tenon.compile(whole[:length])


def test_cycle(refused):
    model = model_from("g (float[2] x) => (float[2] y) { a = Add(x, y)\n y = Relu(a) }")
    assert "has a cycle" in refused(model)


def test_weights_of_the_wrong_size(refused):
    model = matmul()
    model.graph.initializer[0].dims[1] = 71
    assert 'tensor "w": f32[8,71] needs 2272 bytes, but has 2240' in refused(model)


@pytest.mark.parametrize("length", [1, 3])
def test_a_bias_of_the_wrong_length(refused, length):
    text = "g (float[1,2,5,5] x) => (float[] y) { [stem] y = Conv(x, w, b) }"
    model = model_from(text, w=random(4, 2, 3, 3), b=random(length))
    assert f'"stem" (Conv): the bias f32[{length}] does not fit 4 output channels' in refused(model)


def test_all_unsupported_operators_are_listed_with_their_nodes(refused):
    message = refused(
        model_from("""g (float[2] x, bool c) => (float[2] y) {
            [first] a = local.Warp(x)
            [second] b = local.Warp(a)
            y = If(c) <then_branch = t () => (float[2] p) { [inner] p = Frobnicate(b) },
                       else_branch = e () => (float[2] q) { q = Relu(b) }>
        }""")
    )
    assert 'Frobnicate (node "inner"); local.Warp (nodes "first", "second")' in message


@pytest.mark.parametrize(
    ("node", "opset", "cause"),
    [
        ("Relu<colour=3>(x)", 20, "attribute colour is not supported"),
        ('Gelu<approximate="rough">(x)', 20, 'attribute approximate is "rough"'),
        ("Relu(nowhere)", 20, 'nothing defines the value "nowhere"'),
        ("Relu(x)", 0, "opset 0"),
        ("Relu(x)", 1000, "opset 1000"),
    ],
)
def test_what_is_not_understood_is_refused(refused, node, opset, cause):
    assert cause in refused(model_from(f"g (float[2] x) => (float[2] y) {{ y = {node} }}", opset))


@pytest.fixture
def external(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    onnx.save(matmul(), folder / "model.onnx", save_as_external_data=True, location="weights")
    return folder / "model.onnx"


def test_external_data_that_is_missing_short_or_a_pointer(external):
    weights = external.with_name("weights")
    weights.write_bytes(bytes(100))
    assert 'external data "weights": the file is truncated' in refusal(external)
    weights.write_bytes(LFS_POINTER)
    assert "git lfs pull" in refusal(external)
    weights.unlink()
    assert 'external data "weights": cannot open the file' in refusal(external)


@pytest.mark.parametrize("way", ["parent", "absolute", "link", "sibling"])
def test_external_data_outside_the_models_folder(external, way):
    elsewhere = external.parent.with_name("model-private")
    elsewhere.mkdir()
    outside = elsewhere / "weights" if way == "sibling" else elsewhere.with_name("weights")
    external.with_name("weights").rename(outside)
    external.with_name("link").symlink_to(outside)
    locations = {"parent": "../weights", "sibling": "../model-private/weights", "link": "link"}
    model = onnx.load(external, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = locations.get(way, str(outside))
    external.write_bytes(model.SerializeToString())
    assert "outside the model's folder" in refusal(external)
