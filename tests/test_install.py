"""`cmake --install`, and the C and C++ examples built against what it installs."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from helpers import model_from

BUILD = Path(shutil.which("tenon")).parents[1]
EXAMPLES = Path(__file__).parents[1] / "examples"
BIAS = np.float32([1, 5, 2])


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, **options).stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", BUILD, "--prefix", prefix, "--strip")
    run("cmake", "-GNinja", "-S", EXAMPLES, "-B", prefix / "built", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", prefix / "built")
    return prefix


@pytest.fixture
def source(tmp_path):
    onnx.save(model_from("g (float[n,3] x) => (y) { y = Add(x, b) }", b=BIAS), tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


def test_the_examples_compile_and_run_a_model(prefix, source):
    file = source.with_suffix(".tenon")
    run(prefix / "built/compile_model", source, file, '{"dims": {"n": 2}}')
    x = np.arange(12, dtype=np.float32).reshape(2, 2, 3)
    assert run(prefix / "built/pipe", file, input=x.tobytes()) == (x + BIAS).tobytes()
    assert run(prefix / "built/classify", file) == b"1\n"


def test_the_examples_name_what_is_wrong(prefix, source):
    def refusal(program, *arguments):
        result = subprocess.run([prefix / "built" / program, *arguments], capture_output=True)
        assert result.returncode == 1
        return result.stderr.decode()

    file = source.with_suffix(".tenon")
    assert 'unknown option "dim"' in refusal("compile_model", source, file, '{"dim": 1}')
    assert "cannot be 1" in refusal("compile_model", source, file, '{"dims": 1}')
    assert "SIZE must be" in refusal("pipe", file, "many")


def test_the_runtime_is_small_and_needs_no_llvm(prefix):
    (library,) = prefix.glob("lib*/libtenon_runtime.so")
    assert library.stat().st_size < 2_000_000
    assert b"LLVM" not in run("ldd", prefix / "built/pipe")
