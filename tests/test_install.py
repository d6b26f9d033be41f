"""`cmake --install`, and the C and C++ examples built against what it installs."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import onnx
from helpers import model_from

BUILD = Path(shutil.which("tenon")).parents[1]
EXAMPLES = Path(__file__).parents[1] / "examples"


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, **options).stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", BUILD, "--prefix", prefix, "--strip")
    run(
        "cmake",
        "-G",
        "Ninja",
        "-S",
        EXAMPLES,
        "-B",
        prefix / "built",
        f"-DCMAKE_PREFIX_PATH={prefix}",
    )
    run("cmake", "--build", prefix / "built")
    return prefix


def test_the_examples_compile_and_run_a_model(prefix, tmp_path):
    source, file = tmp_path / "m.onnx", tmp_path / "m.tenon"
    onnx.save(
        model_from("g (float[n,3] x) => (y) { y = Add(x, b) }", b=np.float32([1, 5, 2])), source
    )
    run(prefix / "built/compile_model", source, file, '{"dims": {"n": 2}}')
    x = np.arange(12, dtype=np.float32).reshape(2, 2, 3)
    assert (
        run(prefix / "built/pipe", file, input=x.tobytes()) == (x + np.float32([1, 5, 2])).tobytes()
    )
    assert run(prefix / "built/classify", file) == b"1\n"

    for options, cause in (('{"dim": 1}', 'unknown option "dim"'), ('{"dims": 1}', "cannot be 1")):
        refusal = subprocess.run(
            [prefix / "built/compile_model", source, file, options], capture_output=True, text=True
        )
        assert (refusal.returncode, cause in refusal.stderr) == (1, True)


def test_the_runtime_is_small_and_needs_no_llvm(prefix):
    (library,) = prefix.glob("lib*/libtenon_runtime.so")
    assert library.stat().st_size < 2_000_000
    assert b"LLVM" not in run("ldd", prefix / "built/pipe")
