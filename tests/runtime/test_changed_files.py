"""A file that is written to while it is in use gives the old answers or an error, and no crash."""

import functools
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

import tenon
from helpers import model_from, python, random

X = {"x": random(3, 512)}
CHANGED = r"m\.tenon has changed since it was loaded"


def product(columns, seed=0):
    text = "g (float[n,512] x) => (y) { y = MatMul(x, w) }"
    return model_from(text, w=random(512, columns, seed=seed))


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    folder = tmp_path_factory.mktemp("versions")
    for name, model in {"old": product(1024), "new": product(1024, 1), "small": product(8)}.items():
        tenon.compile(model).save(folder / name)
    return folder


@pytest.fixture
def path(versions, tmp_path):
    return shutil.copy(versions / "old", tmp_path / "m.tenon")


def patch_keeping_times(path):
    times = path.stat()
    with path.open("r+b") as file:
        file.seek(1 << 20)
        file.write(bytes(4))
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))


@pytest.mark.parametrize(
    "change",
    [
        lambda path, versions: shutil.copy(versions / "new", path),
        lambda path, versions: shutil.copy(versions / "small", path),
        lambda path, versions: patch_keeping_times(path),
        lambda path, versions: shutil.copy(versions / "new", path.rename(path.with_name("moved"))),
    ],
    ids=["same size", "shorter", "in place", "under another name"],
)
def test_a_large_file_that_has_changed_is_neither_run_nor_saved(path, versions, change):
    model = tenon.load(path)
    model.run(X)
    change(path, versions)
    for use in (model.run, model.session().run, lambda _: model.save(path.with_name("copy"))):
        with pytest.raises(tenon.Error, match=CHANGED):
            use(X)
    assert not path.with_name("copy").exists()


def test_a_small_file_keeps_its_answers(path, versions):
    model = tenon.load(shutil.copy(versions / "small", path))
    before = model.run(X)["y"]
    shutil.copy(versions / "new", path)
    np.testing.assert_array_equal(model.run(X)["y"], before)


def test_what_leaves_the_bytes_alone_disturbs_nothing(path, versions):
    model = tenon.load(path)
    before = model.run(X)["y"]
    copy_back = functools.partial(shutil.copy, versions / "old", path)
    for event in (path.touch, lambda: path.chmod(0o600), copy_back, path.unlink):
        event()
        np.testing.assert_array_equal(model.run(X)["y"], before)


@pytest.mark.parametrize(
    "change",
    [
        "file.truncate(0)",
        "file.seek(4096); file.write(bytes(len(whole) - 4096))",
        "file.truncate(0); file.write(whole); go[0] = 0",
    ],
    ids=["truncated", "overwritten", "and back again"],
)
def test_a_change_during_a_run_fails_that_run(tmp_path, change):
    # The loop lasts until its weights are zeros, and a signal's handler runs between its steps.
    text = """g (float[64,512] x, float[1] go) => (y) { y = Loop("", yes, x) <body =
        b (int64 i, bool was, float[64,512] v) => (bool on, float[64,512] next) {
            h = MatMul(v, w) top = ReduceMax<keepdims=0>(h) next = Mul(v, go)
            on = Greater(top, zero) }> }"""
    model = model_from(text, w=np.abs(random(512, 1024)), zero=np.float32(0), yes=np.array(True))
    tenon.compile(model).save(tmp_path / "m.tenon")
    script = f"""
        import signal, sys, numpy as np, tenon
        model = tenon.load(sys.argv[1], threads=2)
        go, whole = np.ones(1, np.float32), open(sys.argv[1], "rb").read()
        def change(*_):
            with open(sys.argv[1], "r+b") as file:
                {change}
        signal.signal(signal.SIGALRM, change)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        try:
            model.run({{"x": np.ones((64, 512), np.float32), "go": go}})
        except tenon.Error as error:
            print(error)
    """
    assert "m.tenon has changed since it was loaded" in python(script, tmp_path / "m.tenon")


def test_a_fault_in_another_mapping_still_ends_the_process(path):
    script = """import mmap, sys, tempfile, tenon
model = tenon.load(sys.argv[1])
with tempfile.TemporaryFile() as file:
    file.truncate(4096)
    pages = mmap.mmap(file.fileno(), 0)
    file.truncate(0)
    pages[0]"""
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -signal.SIGBUS


def test_a_cache_entry_may_be_used_by_others_but_not_written(tmp_path, monkeypatch, versions):
    monkeypatch.setenv("TENON_CACHE_DIR", str(tmp_path / "cache"))
    compiled, first, _ = (tenon.compile(product(1024), cache=True) for _ in range(3))
    np.testing.assert_array_equal(first.run(X)["y"], compiled.run(X)["y"])
    (entry,) = (tmp_path / "cache").iterdir()
    shutil.copy(versions / "new", entry)
    with pytest.raises(tenon.Error, match=f"{entry.name} has changed"):
        first.run(X)


def test_a_compiled_model_keeps_nothing_of_its_sources(tmp_path):
    text = "g (float[n,512] x, float[512] b) => (y) { s = Add(x, b) y = Add(s, w) }"
    (tmp_path / "m.onnx").write_bytes(model_from(text, w=random(512)).SerializeToString())
    bias = np.ones(512, np.float32)
    model = tenon.compile(tmp_path / "m.onnx", constants={"b": bias})
    bias[:] = 0
    os.truncate(tmp_path / "m.onnx", 0)
    np.testing.assert_array_equal(model.run(X)["y"], X["x"] + 1 + random(512))
