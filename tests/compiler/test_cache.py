"""The compile cache: what its key covers, and that it never costs more than time."""

import os
import subprocess

import numpy as np
import onnx
import pytest

import tenon
from helpers import assert_close, command, model_from, random

X = random(2, 600)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TENON_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def source(tmp_path):
    model = model_from("g (float[n,600] x) => (y) { y = MatMul(x, w) }", w=random(600, 160))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="w.bin")
    return tmp_path / "m.onnx"


def result(source, **options):
    return tenon.compile(source, cache=True, **options).run({"x": X})["y"]


def entries(folder):
    return {path.name: path.stat().st_ino for path in folder.glob("*.tenon")}


def test_a_second_compile_loads_the_private_entry(source, folder):
    result(source)
    before = entries(folder)
    assert tenon.compile(source, cache=True, threads=3).threads == 3
    assert_close(result(source), X @ random(600, 160))
    assert entries(folder) == before
    assert [path.stat().st_mode & 0o777 for path in (folder, *folder.iterdir())] == [0o700, 0o600]


def test_external_data_counts_by_its_contents(source):
    result(source)
    data = source.with_name("w.bin")
    times = data.stat()
    data.write_bytes((-random(600, 160)).tobytes())
    os.utime(data, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert_close(result(source), -X @ random(600, 160))


def test_each_option_has_an_entry_of_its_own(source, folder):
    choices = [{}, {"dims": {"n": 2}}, {"opt_level": 0}, {"target": "aarch64"}, {"donate": ["x"]}]
    choices += [{"constants": {"x": x}} for x in (X, -X)]
    for options in choices:
        tenon.compile(source, cache=True, **options)
    assert len(entries(folder)) == len(choices)


def test_a_damaged_entry_is_replaced(source, folder):
    expected = result(source)
    (entry,) = folder.iterdir()
    whole = entry.read_bytes()
    entry.write_bytes(whole[:-5000])
    np.testing.assert_array_equal(result(source), expected)
    assert entry.read_bytes() == whole


def test_an_entry_with_one_damaged_shard_is_replaced(source, folder):
    model = tenon.compile(source, cache=True, shards=2)
    (entry,) = folder.iterdir()
    whole = entry.read_bytes()
    damaged = bytearray(whole)
    damaged[model.report()["memory"]["weight_bytes"] * 3 // 2] ^= 1
    entry.write_bytes(damaged)
    tenon.compile(source, cache=True, shards=2)
    assert entry.read_bytes() == whole


def test_the_entries_that_were_used_longest_ago_go_first(source, folder, monkeypatch):
    monkeypatch.setenv("TENON_CACHE_MEGABYTES", "1")
    result(source)
    (first,) = entries(folder)
    (folder / "mine.tenon").write_bytes(bytes(2 << 20))
    for options in ({"dims": {"n": 2}}, {}, {"opt_level": 0}):
        result(source, **options)
    assert len(entries(folder)) == 3
    assert {first, "mine.tenon"} < set(entries(folder))


def test_a_folder_that_others_can_write_or_that_cannot_be_made_is_skipped(
    source, folder, monkeypatch
):
    folder.mkdir()
    folder.chmod(0o777)
    expected = result(source)
    assert not entries(folder)
    monkeypatch.setenv("TENON_CACHE_DIR", str(source / "under a file"))
    np.testing.assert_array_equal(result(source), expected)


def test_commands_use_it_unless_it_is_switched_off(source, folder, monkeypatch):
    command("inspect", source, "--no-cache")
    monkeypatch.setenv("TENON_CACHE", "0")
    command("inspect", source)
    assert not entries(folder)
    monkeypatch.delenv("TENON_CACHE")
    rivals = [
        subprocess.Popen(["tenon", "inspect", source], stdout=subprocess.PIPE) for _ in "1234"
    ]
    assert len({rival.communicate()[0] for rival in rivals}) == 1
    assert [rival.returncode for rival in rivals] == [0] * 4
    assert len(list(folder.iterdir())) == 1
