"""GroupQueryAttention on buffers whose unused rows hold NaNs, for the CPU's and the GPU's tests."""

import numpy as np

import tenon
from helpers import assert_close, onnx_runtime, random
from microsoft_models import microsoft_model

# New tokens, and each entry's length after them: a step, a padded prompt, and a long step.
STEPS = [(1, [9, 2, 30]), (37, [37, 5, 20]), (1, [200, 1, 170])]
CAPACITY = 210
MODEL = microsoft_model("""g (float[b,s,64] q, float[b,s,32] x, float[b,2,p,16] k,
    float[b,2,p,16] v, int32[b] last, int32 total) => (y, keys, values) {
    y, keys, values = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2>(
        q, x, x, k, v, last, total) }""")


def check_uneven_batches(tolerance=1e-5, **options):
    """A step reads only the rows that each entry has, and writes only its new ones."""
    session = tenon.compile(MODEL, state={"keys": "k", "values": "v"}, **options).session()
    for length, ends in STEPS:
        inputs = {"q": random(3, length, 64), "x": random(3, length, 32)}
        inputs |= {"last": np.int32(ends) - 1, "total": np.array(max(ends), np.int32)}
        kept = np.reshape([max(end - length, 0) for end in ends], (3, 1, 1, 1))
        row = np.arange(CAPACITY)[:, None]
        past = np.where(row < kept, random(3, 2, CAPACITY, 16), np.nan)
        clean = np.nan_to_num(past)
        y, keys, _ = onnx_runtime(MODEL, inputs | {"k": clean, "v": clean})

        session.state["k"] = session.state["v"] = past
        assert_close(session.run(inputs)["y"], y, tolerance)
        assert_close(session.state["k"], np.where(row < kept + length, keys, np.nan))
