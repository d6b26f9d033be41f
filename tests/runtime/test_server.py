"""What a long-lived process relies on. Each test has a process of its own."""

import os
import pty
import resource
import select
import signal
import subprocess
import sys
import textwrap

import onnx
import pytest

import tenon
from helpers import assert_close, command, model_from, python, random

PRELUDE = """
import os, re, resource, sys, time
import numpy as np
import tenon

def kilobytes(field, file="status"):
    return int(re.search(field + r":\\s*(\\d+)", open("/proc/self/" + file).read())[1])

model = tenon.load(sys.argv[1], threads=2)
x = {"x": np.ones((64, 512), np.float32)}
expected = model.run(x)["y"]
"""
ENDLESS_LOOP = """g (float[1] x, int64 trips) => (y) { y = Loop(trips, "", x) <body =
    b (int64 i, bool go, float[1] v) => (bool on, float[1] w) { on = Identity(go) w = Sin(v) }> }"""


def network(seed=0):
    text = "g (float[n,512] x) => (y) { h = MatMul(x, up) r = Relu(h) y = MatMul(r, down) }"
    return model_from(text, up=random(512, 4096, seed=seed), down=random(4096, 512))


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("server") / "m.tenon"
    tenon.compile(network()).save(path)
    return path


def serve(script, *arguments):
    python(PRELUDE + textwrap.dedent(script), *arguments)


def test_the_child_of_a_fork_runs_even_while_the_parent_does(file):
    serve(
        """
        import threading
        threading.Thread(target=lambda: [model.run(x) for _ in range(100)]).start()
        for _ in range(10):
            if (child := os.fork()) == 0:
                os._exit(0 if (model.run(x)["y"] == expected).all() else 1)
            assert os.waitpid(child, 0)[1] == 0
        """,
        file,
    )


def test_idle_workers_sleep(file):
    serve(
        """
        time.sleep(0.2)
        def states():
            others = set(os.listdir("/proc/self/task")) - {str(os.getpid())}
            return {open(f"/proc/self/task/{t}/stat").read().rpartition(")")[2][1] for t in others}
        assert any(time.sleep(0.05) or states() == {"S"} for _ in range(100)), states()
        """,
        file,
    )


def test_the_default_thread_count_follows_affinity(file):
    serve(
        """
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        assert tenon.load(sys.argv[1]).threads == 1
        """,
        file,
    )


def test_weights_are_shared_pages_of_the_file_and_code_is_not_run_from_it(file):
    serve(
        """
        maps = [line.split() for line in open("/proc/self/maps") if sys.argv[1] in line]
        assert [fields[1] for fields in maps] == ["r--s"]
        """,
        file,
    )


def test_memory_stays_flat_and_comes_back(file, tmp_path):
    small = tmp_path / "small.tenon"
    text = "g (float[n,8] x) => (y) { h = MatMul(x, w) y = MatMul(h, w) }"
    tenon.compile(model_from(text, w=random(8, 8))).save(small)
    serve(
        """
        small = tenon.load(sys.argv[2], threads=2)
        batches = [{"x": np.ones((n, 8), np.float32)} for n in (1, 300, 17, 2, 900, 64, 5)]
        resident = []
        for runs in (2_000, 100_000):
            for i in range(runs):
                small.run(batches[i % 7])
            resident.append(kilobytes("VmRSS"))
        assert resident[1] < resident[0] + 512, resident
        del model
        assert kilobytes("VmRSS") < resident[1] - 15_000
        """,
        file,
        small,
    )


def test_replacing_the_file_does_not_disturb_a_process_that_runs_it(file, tmp_path):
    (tmp_path / "m.tenon").write_bytes(file.read_bytes())
    onnx.save(network(seed=1), tmp_path / "m.onnx")
    model = tenon.load(tmp_path / "m.tenon")
    x = {"x": random(3, 512)}
    before = model.run(x)["y"]
    command("compile", tmp_path / "m.onnx")
    assert (model.run(x)["y"] == before).all()
    assert (tenon.load(tmp_path / "m.tenon").run(x)["y"] != before).any()


def test_running_out_of_memory_leaves_the_model_usable(file):
    serve(
        """
        huge = {"x": np.zeros((100_000, 512), np.float32)}
        room = (kilobytes("VmSize") << 10) + (500 << 20)
        resource.setrlimit(resource.RLIMIT_AS, (room, room))
        try:
            model.run(huge)
            sys.exit("it had the memory")
        except tenon.Error as error:
            assert "memory" in str(error), error
        assert (model.run(x)["y"] == expected).all()
        """,
        file,
    )


def test_running_out_of_disk_leaves_the_old_file_whole(tmp_path):
    onnx.save(network(), tmp_path / "m.onnx")
    (tmp_path / "m.tenon").write_bytes(b"old")
    result = subprocess.run(
        ["tenon", "compile", tmp_path / "m.onnx"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20)),
        capture_output=True,
        text=True,
    )
    assert (result.returncode, "cannot write" in result.stderr) == (1, True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.onnx", "m.tenon"]
    assert (tmp_path / "m.tenon").read_bytes() == b"old"


def slow_to_compile():
    """Every layer needs a kernel of its own."""
    layers = " ".join(f"v{i + 1} = Conv<pads=[1,1,1,{2 + i % 3}]>(v{i}, w)" for i in range(1500))
    return model_from(f"g (float[1,4,n,9] v0) => (v1500) {{ {layers} }}", w=random(4, 4, 3, 3))


@pytest.mark.parametrize("work", ["model.run(endless)", "tenon.compile(sys.argv[2], cache=True)"])
def test_ctrl_c_stops_python(tmp_path, work, monkeypatch):
    monkeypatch.setenv("TENON_CACHE_DIR", str(tmp_path / "cache"))
    tenon.compile(model_from(ENDLESS_LOOP)).save(tmp_path / "loop.tenon")
    onnx.save(slow_to_compile(), tmp_path / "slow.onnx")
    script = f"""
        import signal, sys, numpy as np, tenon, tenon._compiler
        model = tenon.load(sys.argv[1])
        endless = {{"x": np.float32([1]), "trips": np.array(2**62)}}
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        try:
            {work}
        except KeyboardInterrupt:
            print(model.run(endless | {{"trips": np.array(0)}})["y"])
    """
    assert python(script, tmp_path / "loop.tenon", tmp_path / "slow.onnx") == "[1.]\n"
    assert not list(tmp_path.glob("cache/*")), "the compile went on to its end"


def test_a_long_compile_shows_progress_and_ctrl_c_leaves_nothing(tmp_path):
    onnx.save(slow_to_compile(), tmp_path / "slow.onnx")
    screen, terminal = pty.openpty()
    process = subprocess.Popen(
        ["tenon", "compile", tmp_path / "slow.onnx"],
        stderr=terminal,
    )
    is_shown = select.select([screen], [], [], 60)[0] and b"compiling" in os.read(screen, 200)
    process.send_signal(signal.SIGINT)
    assert (is_shown, process.wait()) == (True, -signal.SIGINT)
    assert [path.name for path in tmp_path.iterdir()] == ["slow.onnx"]


@pytest.mark.parametrize("order", ["tenon onnx onnxruntime", "onnxruntime onnx tenon"])
def test_it_imports_beside_its_neighbours(order):
    imports = "; ".join(f"import {name}" for name in order.split())
    subprocess.run([sys.executable, "-c", f"{imports}; import tenon._compiler"], check=True)


def test_a_profile_for_imagined_threads_runs_the_model_whole():
    text = (
        "g (float[64,512] x, float[64,512] past) => (next) { y = MatMul(x, w) next = Add(y, past) }"
    )
    x, w = random(64, 512), random(512, 512)
    session = tenon.compile(model_from(text, w=w), state={"next": "past"}).session()
    assert [step.kind for step in session.profile({"x": x}, imagined_threads=16)] == ["matmul"]
    assert_close(session.state["past"], x @ w)
    with pytest.raises(tenon.Error, match="imagined_threads must be from 0 to 255, not 256"):
        session.profile({"x": x}, imagined_threads=256)
