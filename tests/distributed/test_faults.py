"""Jobs that go wrong end with a message and a status. `launch` fails a test whose job hangs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tenon
from helpers import assert_close, command, model_from, onnx_runtime, random
from ranks import launch
from ranks.transformers import VOCABULARY, Transformer, tokens

MODEL = Transformer("separate", batch=1).model
SUM = model_from("g (int64[1,4] ids) => (int64[1,4] y) { y = ai.tenon.AllReduce(ids) }")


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
def attempt(run, *arguments):
    try:
        run(*arguments)
    except Exception as error:
        os.write(1, f"{{error}}\\n".encode())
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
        ({"ids": "unknown.npy"}, ['ranks 0 and 1 have different values for input "ids"']),
    ],
)
def test_one_rank_is_given_something_else(folder, second, words):
    assert_fails(launch(run(folder), run(folder, **second)), *words)
    assert not (folder / "never").exists()


def test_a_step_that_fails_ends_the_job(folder):
    assert_fails(launch(*[run(folder, ids="unknown.npy")] * 2), "tenon: rank", "out of range")


def test_each_rank_checks_its_own_weights(folder):
    data = bytearray((folder / "two.tenon").read_bytes())
    first, second = tenon.load(folder / "two.tenon").report()["memory"]["weight_bytes_by_rank"]
    data[4096 + first + second // 2] ^= 1
    (folder / "damaged.tenon").write_bytes(data)
    assert_fails(launch(*[run(folder, "damaged.tenon")] * 2), "rank 1: the .tenon file is damaged")
    assert "damaged" in command("inspect", folder / "damaged.tenon", status=1)


def test_an_error_before_the_steps_reaches_every_rank_and_the_job_goes_on(folder):
    (folder / "sum.onnx").write_bytes(SUM.SerializeToString())
    text = f"""
import onnx, tenon.backend, tenon.ort
class Broken(dict):
    def __iter__(self): raise KeyError("broken")
    def keys(self): raise KeyError("broken")
ids = inputs["ids"]
for bad in ({{}}, {{"ids": None}}, [ids], {{1: ids}}, Broken(), {{"ids": ids + 1}}):
    attempt(model.run, bad if rank == 1 else inputs)
attempt(model.session().profile, {{"ids": ids.astype(complex)}} if rank == 1 else inputs)
strided = {{"ids": np.zeros((1, 8), np.int64)[:, ::2]}}
model.run(strided if rank == 1 else inputs)

source = {str(folder / "sum.onnx")!r}
session, prepared = tenon.ort.InferenceSession(source), tenon.backend.prepare(onnx.load(source))
attempt(session.run, None, {{"ids": [[1], [2, 3]] if rank == 1 else ids}})
attempt(prepared.run, [ids] * (1 + rank))
assert (session.run(None, {{"ids": ids + 1 + rank}})[0] == 3).all()
"""
    job = launch(*script(folder, text))
    assert job.returncode == 0, job.stderr
    for message in (
        'rank 1: input "ids" is missing',
        'rank 1: "ids" holds a NoneType',
        "rank 1: expected a dict",
        "rank 1: names must be strings",
        "'broken'",
        'different values for input "ids"',
        'rank 1: "ids" has the element type complex128',
        'rank 1: "ids" is not an array of int64',
        "rank 1: the model takes 1 inputs, not 2",
    ):
        assert job.stdout.count(message) == 2, message


def test_an_input_that_the_c_interface_refuses_reaches_every_rank(folder):
    library = Path(shutil.which("tenon")).parents[1] / "lib" / "libtenon_runtime.so"
    text = f"""
from ctypes import *
class Tensors(Structure):
    _fields_ = [("items", c_void_p), ("count", c_size_t)]
c, handle = CDLL({str(library)!r}), c_void_p()
c.tenon_run.restype, c.tenon_error_message.restype = c_void_p, c_char_p
c.tenon_load({bytes(folder / "two.tenon")!r}, 1, byref(handle))
error = c.tenon_run(handle, Tensors(None, 1 - rank), Tensors(), byref(c_void_p()))
os.write(1, c.tenon_error_message(c_void_p(error)))
"""
    job = launch(*script(folder, text))
    assert job.returncode == 0, job.stderr
    assert job.stdout.count("rank 0: a list of tensors is NULL") == 2


def test_the_ranks_must_hold_the_same_state(folder):
    text = """g (float[1,512] x, float[1,512] past) => (next, y) {
        next = Add(past, x) y = MatMul(next, w) }"""
    model = tenon.compile(model_from(text, w=random(512, 512)), state={"next": "past"}, shards=2)
    model.save(folder / "sum.tenon")
    text = f"""
session = tenon.load({str(folder / "sum.tenon")!r}).session()
inputs = {{"x": np.ones((1, 512), np.float32)}}
session.run(inputs)
if rank == 1: session.reset()
attempt(session.run, inputs)
session.reset()
session.state["past"] = inputs["x"] * rank
attempt(session.run, inputs)
session.reset()
session.state["past"] = inputs["x"]
session.run(inputs)
"""
    job = launch(*script(folder, text))
    assert job.returncode == 0, job.stderr
    assert job.stdout.count("call reset() on every rank") == 4


def test_each_rank_assigns_its_own_heads(folder):
    decoder = Transformer("split", batch=1, cache=True).model
    tenon.compile(decoder, state={"present_*": "past_*"}, shards=2).save(folder / "heads.tenon")
    text = f"""
session = tenon.load({str(folder / "heads.tenon")!r}).session()
session.run(inputs)
for name in session.state:
    session.state[name] = session.state[name]
session.run(inputs)
"""
    job = launch(*script(folder, text))
    assert job.returncode == 0, job.stderr


@pytest.mark.parametrize("is_during_the_run", [False, True])
def test_the_file_of_one_rank_changes(folder, is_during_the_run):
    # On rank 1, the loop lasts until its weights are zeros.
    text = """g (float[8,512] x) => (y) {
        last = Loop("", yes, x) <body =
          b (int64 i, bool was, float[8,512] v) => (bool on, float[8,512] next) {
            h = MatMul(v, w) top = ReduceMax<keepdims=0>(h) next = Abs(v) on = Greater(top, zero) }>
        y = ai.tenon.AllReduce(last) }"""
    model = model_from(text, w=np.abs(random(512, 1024)), zero=np.float32(0), yes=np.array(True))
    for rank in range(2):
        tenon.compile(model).save(folder / f"copy{rank}.tenon")
    text = f"""
import signal
path = {str(folder)!r} + f"/copy{{rank}}.tenon"
session = tenon.load(path).session()
signal.signal(signal.SIGALRM, lambda *_: os.truncate(path, 0))
if rank == 1:
    signal.setitimer(signal.ITIMER_REAL, 0.2) if {is_during_the_run} else os.truncate(path, 0)
attempt(session.run, {{"x": np.full((8, 512), rank, np.float32)}})
"""
    job = launch(*script(folder, text))
    assert job.returncode == 0, job.stderr
    assert job.stdout.count("copy1.tenon has changed since it was loaded") == 2


@pytest.mark.parametrize(
    ("ending", "word"),
    [
        ("os.kill(os.getpid(), 9)", "Killed"),
        ("raise ValueError('no more data')", "no more data"),
        ("sys.exit(0)", "rank 1 has exited"),
        ("os._exit(0)", "rank 1 has exited without telling the others"),
        ("model = model.session()", "different sessions"),
    ],
)
def test_one_rank_stops_between_runs(folder, ending, word):
    text = f"model.run(inputs)\nif rank == 1: {ending}\nmodel.run(inputs)"
    assert_fails(launch(*script(folder, text)), word)


def test_a_rank_that_leaves_early_fails_the_job_even_if_the_others_forgive_it(folder):
    text = "model.run(inputs)\nif rank == 0: attempt(model.run, inputs)"
    assert_fails(launch(*script(folder, text)), "rank 1 has exited", "rank 1 has left")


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
    for name in ("libmpich.so.12", "libmpi.so.12"):
        (folder / name).touch()
    environment = os.environ | {"LD_LIBRARY_PATH": str(folder)}

    def without_mpi(*line):
        return subprocess.run(list(map(str, line)), env=environment, capture_output=True, text=True)

    assert "Ranks 2" in without_mpi("tenon", "inspect", folder / "two.tenon").stdout
    load = f"import tenon; tenon.load({str(folder / 'two.tenon')!r}).report()"
    assert without_mpi(sys.executable, "-c", load).returncode == 0
    assert without_mpi(*run(folder, "one.tenon", out="alone")).returncode == 0
    assert_fails(without_mpi(*run(folder)), "MPICH cannot be loaded")


def sum_alone(folder, **variables):
    """Runs a model for any number of ranks, with no launcher but its variables."""
    tenon.compile(SUM).save(folder / "any.tenon")
    line = list(map(str, run(folder, "any.tenon", out="summed")))
    return subprocess.run(line, env=os.environ | variables, capture_output=True, text=True)


@pytest.mark.parametrize(
    "variables", [{"OMPI_COMM_WORLD_SIZE": "2"}, {"SLURM_STEP_NUM_TASKS": "2"}, {"PMIX_RANK": "0"}]
)
def test_a_launcher_that_mpich_cannot_use_is_refused(folder, variables):
    assert_fails(sum_alone(folder, **variables), *variables, "use MPICH's own `mpiexec`")


def test_a_launcher_may_start_one_process(folder):
    variables = {"OMPI_COMM_WORLD_SIZE": "1", "PMIX_RANK": "0", "SLURM_NTASKS": "2"}
    assert sum_alone(folder, **variables).returncode == 0


def test_the_library_may_have_its_usual_name_if_it_is_mpich(folder, tmp_path):
    def library_path(name):
        return Path(subprocess.check_output(["cc", f"-print-file-name={name}"], text=True)[:-1])

    (tmp_path / "libmpich.so.12").touch()  # it hides Debian's
    (tmp_path / "libmpi.so.12").symlink_to(library_path("libmpich.so.12"))
    assert sum_alone(folder, LD_LIBRARY_PATH=str(tmp_path)).returncode == 0
    (tmp_path / "libmpi.so.12").unlink()
    (tmp_path / "libmpi.so.12").symlink_to(library_path("libm.so.6"))
    assert_fails(sum_alone(folder, LD_LIBRARY_PATH=str(tmp_path)), "another kind of MPI")
