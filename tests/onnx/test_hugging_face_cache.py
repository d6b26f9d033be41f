"""External data in the Hugging Face cache, as laid out by huggingface_hub's own functions."""

import hashlib
import os

import onnx
import pytest
from huggingface_hub.file_download import _create_symlink
from huggingface_hub.utils._shared_blobs import publish_blob_to_shared_store

import tenon
from helpers import assert_close, model_from, random

X, W = random(2, 8), random(8, 70)


def model_bytes(location):
    model = model_from("g (float[2,8] x) => (y) { y = MatMul(x, w) }", w=W)
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], str(location))
    model.graph.initializer[0].ClearField("raw_data")
    return model.SerializeToString()


def store(cache, path, content, is_shared=True, repository="a", prefix=""):
    """Returns the link in the snapshot. The shared store's folder is named after `prefix`."""
    digest = (prefix + hashlib.sha256(content).hexdigest())[:64]
    blob = cache / f"models--org--{repository}" / "blobs" / digest
    link = blob.parent.with_name("snapshots") / ("0" * 40) / path
    for file in (blob, link):
        file.parent.mkdir(parents=True, exist_ok=True)
    blob.write_bytes(content)
    if is_shared:
        assert publish_blob_to_shared_store(
            blob_path=str(blob), xet_hash=digest, cache_dir=cache, expected_size=len(content)
        )
    _create_symlink(str(blob), str(link))
    return link


def assert_refused(model):
    with pytest.raises(tenon.Error, match=r"outside the model's folder|cannot open the file"):
        tenon.compile(model)


@pytest.mark.parametrize("shares_model", [False, True])
@pytest.mark.parametrize("shares_data", [False, True])
@pytest.mark.parametrize(("folder", "location"), [(".", "data"), ("onnx/snapshots/q4", "w/data")])
def test_data_is_found(tmp_path, shares_model, shares_data, folder, location):
    cache = tmp_path / "hub"
    model = store(cache, f"{folder}/m.onnx", model_bytes(location), shares_model, prefix="11")
    store(cache, f"{folder}/{location}", W.tobytes(), shares_data, prefix="22")
    (tmp_path / "link").symlink_to(cache)
    for path in (model, tmp_path / "link" / model.relative_to(cache)):
        assert_close(tenon.compile(path).run({"x": X})["y"], X @ W)


@pytest.mark.parametrize("prefix", ["11", "22"])
@pytest.mark.parametrize("way", ["absolute", "parent", "neighbour", "its blobs", "its snapshot"])
def test_another_repositorys_blob_is_refused(tmp_path, prefix, way):
    link = store(tmp_path, "data", W.tobytes(), repository="private", prefix=prefix)
    blob = link.resolve()
    snapshot = tmp_path / "models--org--a" / "snapshots" / ("0" * 40)
    location = {
        "absolute": blob,
        "parent": os.path.relpath(blob, snapshot),
        "neighbour": os.path.relpath(blob, tmp_path / "blobs" / "11"),
        "its blobs": f"../../../models--org--private/blobs/{blob.name}",
        "its snapshot": os.path.relpath(link, snapshot),
    }[way]
    assert_refused(store(tmp_path, "m.onnx", model_bytes(location), prefix="11"))


@pytest.mark.parametrize("place", ["token", "blobs/token", "blobs/xy/token", "b/blobs/22/token"])
def test_a_link_to_anything_but_a_blob_is_refused(tmp_path, place):
    model = store(tmp_path, "m.onnx", model_bytes("data"))
    (tmp_path / place).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / place).write_bytes(W.tobytes())
    model.with_name("data").symlink_to(tmp_path / place)
    assert_refused(model)


def test_only_a_snapshot_reaches_the_store_and_only_a_real_one(tmp_path):
    data = store(tmp_path, "data", W.tobytes())
    (tmp_path / "clone").mkdir()
    (tmp_path / "clone" / "m.onnx").write_bytes(model_bytes("data"))
    (tmp_path / "clone" / "data").symlink_to(data.resolve())
    assert_refused(tmp_path / "clone" / "m.onnx")

    model = store(tmp_path, "m.onnx", model_bytes("data"), is_shared=False)
    (tmp_path / "blobs" / ".huggingface-shared-blobs").unlink()
    assert_refused(model)
