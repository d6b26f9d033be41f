"""Jobs that go wrong end with a message and a status. `launch` fails a test whose job hangs."""

import os
import subprocess
import sys

import numpy as np
import pytest

import tenon
from helpers import assert_close, command, model_from, onnx_runtime, random
from ranks import launch
from ranks.transformers import VOCABULARY, Transformer, tokens

MODEL = Transformer("separate", batch=1).model


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    (folder / "model.onnx").write_bytes(MODEL.SerializeToString())
    command("compile", folder / "model.onnx", "--shards", 2, "-o", folder / "two.tenon")
    tenon.compile(MODEL).save(folder / "one.tenon")
    tenon.compile(Transformer("split", batch=1).model, shards=2).save(folder / "other.tenon")
    np.save(folder / "ids.npy", tokens(1, 4))
    np.save(folder / "longer.npy", tokens(1, 5))
    np.save(folder / "floats.npy", random(1, 4))
    np.save(folder / "unknown.npy", np.full((1, 4), VOCABULARY))
    return folder


def run(folder, model="two.tenon", ids="ids.npy", out="never"):
    return ("tenon", "run", folder / model, "--input", f"ids={folder / ids}", "-o", folder / out)


def script(folder, text):
    start = f"""import os, sys, numpy as np, tenon
rank = int(os.environ["PMI_RANK"])
model = tenon.load({str(folder / "two.tenon")!r})
inputs = {{"ids": np.zeros((1, 4), np.int64)}}
"""
    return [(sys.executable, "-c", start + text)] * 2


def assert_fails(job, *words):
    assert job.returncode != 0
    for word in words:
        assert word in job.stdout + job.stderr


def test_only_rank_0_writes_the_outputs(folder):
    job = launch(run(folder, out="first"), run(folder, out="second"))
    assert job.returncode == 0, job.stderr
    expected = onnx_runtime(MODEL, {"ids": tokens(1, 4)})[0]
    assert_close(np.load(folder / "first" / "logits.npy"), expected)
    assert not (folder / "second").exists()


def test_ranks_may_compile_for_themselves_and_be_timed(folder):
    bench = ("tenon", "bench", folder / "model.onnx", "--shards", 2, "--dim", "length=4")
    job = launch(*[(*bench, "--seconds", 0.05)] * 2)
    assert job.returncode == 0, job.stderr
    assert job.stdout.count("median") == 1


@pytest.mark.parametrize(("model", "ranks"), [("two.tenon", 3), ("two.tenon", 1), ("one.tenon", 2)])
def test_the_wrong_number_of_ranks(folder, model, ranks):
    assert_fails(launch(*[run(folder, model)] * ranks), "compiled for", f"this job has {ranks}")


@pytest.mark.parametrize(
    ("second", "words"),
    [
        ({"model": "other.tenon"}, ["different model files"]),
        ({"model": "absent.tenon"}, ["absent.tenon: cannot open"]),
        ({"ids": "longer.npy"}, ['rank 0 has "ids" i64[1,4]', 'rank 1 has "ids" i64[1,5]']),
        ({"ids": "floats.npy"}, ['rank 1: input "ids": expected i64']),
        ({"ids": "unknown.npy"}, ["rank 1:", "out of range"]),
    ],
)
def test_one_rank_is_given_something_else(folder, second, words):
    assert_fails(launch(run(folder), run(folder, **second)), *words)
    assert not (folder / "never").exists()


def test_each_rank_checks_its_own_weights(folder):
    data = bytearray((folder / "two.tenon").read_bytes())
    first, second = tenon.load(folder / "two.tenon").report()["memory"]["weight_bytes_by_rank"]
    data[4096 + first + second // 2] ^= 1
    (folder / "damaged.tenon").write_bytes(data)
    assert_fails(launch(*[run(folder, "damaged.tenon")] * 2), "rank 1: the .tenon file is damaged")
    assert "damaged" in command("inspect", folder / "damaged.tenon", status=1)


def test_an_error_before_the_steps_reaches_every_rank_and_the_job_goes_on(folder):
    text = """
try:
    model.run(inputs if rank == 0 else {})
except tenon.Error as error:
    print(error)
model.run(inputs)
"""
    job = launch(*script(folder, text))
    assert job.returncode == 0, job.stderr
    assert job.stdout.count('rank 1: input "ids" is missing') == 2


@pytest.mark.parametrize(
    ("ending", "word"),
    [
        ("os.kill(os.getpid(), 9)", "Killed"),
        ("raise ValueError('no more data')", "no more data"),
        ("sys.exit(0)", "rank 1 has exited"),
        ("model = model.session()", "different sessions"),
    ],
)
def test_one_rank_stops_between_runs(folder, ending, word):
    text = f"model.run(inputs)\nif rank == 1: {ending}\nmodel.run(inputs)"
    assert_fails(launch(*script(folder, text)), word)


def test_one_rank_stops_before_its_first_run(folder):
    job = launch(*script(folder, "if rank == 1: raise ValueError\nmodel.run(inputs)"))
    assert_fails(job, "a rank has exited before its first run")


def test_sizes_that_depend_on_data_must_agree(folder):
    text = """g (int64[1,4] ids) => (int64[] y) {
        found = NonZero(ids)
        y = ai.tenon.AllReduce(found)
    }"""
    tenon.compile(model_from(text)).save(folder / "late.tenon")
    np.save(folder / "sparse.npy", np.array([[1, 0, 0, 0]]))
    job = launch(run(folder, "late.tenon"), run(folder, "late.tenon", "sparse.npy"))
    assert_fails(job, "rank 0 has 8 elements", "rank 1 has 2 elements")


def test_only_a_sharded_run_needs_the_library(folder):
    (folder / "libmpich.so.12").touch()
    environment = os.environ | {"LD_LIBRARY_PATH": str(folder)}

    def without_mpi(*line):
        return subprocess.run(list(map(str, line)), env=environment, capture_output=True, text=True)

    assert "Ranks 2" in without_mpi("tenon", "inspect", folder / "two.tenon").stdout
    load = f"import tenon; tenon.load({str(folder / 'two.tenon')!r}).report()"
    assert without_mpi(sys.executable, "-c", load).returncode == 0
    assert without_mpi(*run(folder, "one.tenon", out="alone")).returncode == 0
    assert_fails(without_mpi(*run(folder)), "MPICH cannot be loaded")
