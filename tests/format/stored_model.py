"""The models in the version_*.model files, which Tenon must run for ever.

Each file was written once, by running this script. It is never written again.
"""

import tempfile
from pathlib import Path

import numpy as np

import tenon
from helpers import model_from
from text_models import byte_level_tokenizer, text_files, write_decoder

TARGETS = {1: ["x86-64-v3", "aarch64"], 2: ["sm_80", "x86-64-v3", "aarch64"]}
STORED = {version: Path(__file__).with_name(f"version_{version}.model") for version in TARGETS}
RANKS = Path(__file__).with_name("version_3.model")
GRAPHS = Path(__file__).with_name("version_3_graphs.model")
WEIGHTS = Path(__file__).with_name("version_3_weights.model")
DECODER = Path(__file__).with_name("decoder.model")
SAVED_STATE = Path(__file__).with_name("version_3_graphs.state")
STATE = {"present": "past"}


def source():
    """It uses each kind of step, a host kernel, the math table and growing state."""
    text = """g (float[n,24] x, float[m,24] past) => (y, best, waves, found, present) {
        present = Concat<axis=0>(past, x)
        p = MatMul(present, w)
        y = Softmax(p)
        best, where = TopK(p, two)
        total = ReduceSum<keepdims=0>(x)
        is_positive = Greater(total, zero)
        signed = If(is_positive) <then_branch = t () => (a) { a = Atan(x) },
                                  else_branch = e () => (b) { b = Cos(x) }>
        last, waves = Loop(three, "", signed) <body = b (int64 i, bool go, float[n,24] v)
            => (bool on, next, each) { on = Identity(go) next = Sin(v) each = Add(next, x) }>
        places = NonZero(x)
        found = Cast<to=1>(places)
    }"""
    weights = np.sin(np.arange(24 * 40)).reshape(24, 40).astype(np.float32)
    return model_from(text, w=weights, two=[2], three=3, zero=np.float32(0))


def source_with_ranks():
    """It has an input without a rank, a rank that sizes decide, one that data does, and a map."""
    text = """g (float[] x, map(int64, float) m) => (squeezed, found) {
        squeezed = Squeeze(x)
        row = ai.onnx.ml.DictVectorizer<int64_vocabulary=[3, 5]>(m)
        places = NonZero(row)
        found = Squeeze(places)
    }"""
    return model_from(text)


def write_graphs():
    """One graph adds `x` times (2, 3) to a variable, and one reads it. It has run on (1, 1)."""
    add = "g (float[2] x, float[2] total) => (next) { p = Mul(x, w) next = Add(total, p) }"
    read = "g (float[2] total) => (y) { y = Neg(total) }"
    graphs = {"add": model_from(add, w=np.float32([2, 3])), "read": model_from(read)}
    model = tenon.compile(graphs, state={"next": "total"}, target=TARGETS[1])
    model.save(GRAPHS)
    session = model.session()
    session.run({"x": [1, 1]})
    session.save_state(SAVED_STATE)


def decoder_in(folder):
    return write_decoder(Path(folder), text_files(byte_level_tokenizer()))


if __name__ == "__main__":
    if not DECODER.exists():
        with tempfile.TemporaryDirectory() as folder:
            tenon.compile(decoder_in(folder), target="x86-64-v3").save(DECODER)
    if not WEIGHTS.exists():
        product = model_from(
            "g (float[n, 3] x) => (y) { y = MatMul(x, w) }", w=np.ones((3, 4), np.float32)
        )
        tenon.compile(product, replaceable=["w"], target="x86-64-v3").save(WEIGHTS)
    if not GRAPHS.exists():
        write_graphs()
    if not RANKS.exists():
        tenon.compile(source_with_ranks(), target=TARGETS[1]).save(RANKS)
    for version, path in STORED.items():
        if not path.exists():
            tenon.compile(source(), state=STATE, target=TARGETS[version]).save(path)
