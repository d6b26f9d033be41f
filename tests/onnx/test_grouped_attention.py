"""GroupQueryAttention and its caches, against ONNX Runtime."""

import numpy as np
import pytest

import tenon
from helpers import assert_close, check, onnx_runtime, random, step_kinds
from microsoft_models import case, i8, microsoft_model, u8
from uneven_batches import check_uneven_batches

COS, SIN = np.cos(random(32, 8)), np.sin(random(32, 8))
OPTIONAL = ["ids", "bias", "sinks", "key_scale", "value_scale", "query_gain", "key_gain", "counts"]


def grouped(length, past, ends, total=None, *, new=None, cache=random, packed=False, **more):
    """`ends` has each entry's length after the step. `more` has optional inputs and attributes."""
    batch, new = len(ends), length if new is None else new
    tensors = [random(batch, length, 64), random(batch, new, 32), random(batch, new, 32, seed=1)]
    if packed:
        tensors = [np.concatenate(tensors, -1), None, None]
    keys = cache(batch, 2, past, 8 if cache is u8 else 16)
    lengths = [np.int32(ends) - 1, np.int32(total or max(ends))]
    tables = [COS, SIN] if more.get("do_rotary") else [None, None]
    inputs = [*tensors, keys, keys[..., ::-1], *lengths, *tables]
    inputs += [more.pop(name, None) for name in OPTIONAL]
    attributes = {"outputs": "y keys values", "num_heads": 4, "kv_num_heads": 2} | more
    return case("GroupQueryAttention", *inputs, **attributes)


def quantised(cache, mode, scale):
    modes = {"k_quant_type": mode, "v_quant_type": mode, "key_scale": scale, "value_scale": scale}
    return modes | {"cache": cache, "kv_cache_bit_width": 4 if cache is u8 else 8}


SLIDING = {"sliding_window_cache": 1, "local_window_size": 3, "do_rotary": 1}
SCORES = {"outputs": "y keys values scores"}
CASES = [
    grouped(5, 0, [5]),
    grouped(1, 3, [4], do_rotary=1),
    grouped(4, 3, [7], do_rotary=1, rotary_interleaved=1, packed=True),
    grouped(5, 3, [8], local_window_size=3, softcap=2.0, scale=0.4),
    grouped(1, 6, [7, 2, 5], do_rotary=1, local_window_size=3),
    grouped(3, 8, [3, 2], do_rotary=1),
    grouped(3, 8, [6], do_rotary=1, bias=random(1, 4, 3, 6)),
    grouped(1, 8, [6, 2], do_rotary=1, local_window_size=2, bias=random(2, 1, 1, 6)),
    grouped(3, 0, [3, 2], causal=0),
    grouped(2, 5, [5], new=0, do_rotary=1),
    grouped(5, 0, [5, 5], sinks=random(4), softcap=2.0),
    grouped(1, 6, [7, 3], sinks=random(4), local_window_size=2),
    grouped(2, 3, [5], smooth_softmax=1),
    grouped(3, 4, [3, 3], qk_output=1, bias=random(1, 1, 3, 3), **SCORES),
    grouped(1, 4, [5, 2], qk_output=2, sinks=random(4), **SCORES),
    grouped(2, 3, [5], **quantised(i8, "PER_TENSOR", np.float32([0.02]))),
    grouped(1, 6, [4, 2], **quantised(i8, "PER_CHANNEL", np.abs(random(1, 2, 1, 16)) / 30)),
    grouped(2, 3, [5], **quantised(u8, "PER_TENSOR", np.float32([0.3]))),
]


@pytest.mark.parametrize(("model", "x"), CASES)
def test_one_step(model, x):
    check(model, {"in0": x}, oracle=onnx_runtime)


@pytest.mark.parametrize(
    ("length", "capacity", "ends", "resident"),
    [(7, 4, [7, 7], [3, 3]), (1, 5, [12, 5, 2], [3, 5, 2]), (4, 3, [9], [3]), (2, 6, [9], [5])],
)
def test_a_sliding_cache_keeps_the_last_positions(length, capacity, ends, resident):
    extras = {"sinks": random(4), "bias": random(1, 1, length, max(ends))}
    model, x = grouped(length, capacity, ends, **extras, **SLIDING).values
    is_resident = np.arange(capacity)[:, None] < np.reshape(resident, (-1, 1, 1, 1))
    y, *caches = onnx_runtime(model, {"in0": x})
    expected = [y, *(np.where(is_resident, cache, 0) for cache in caches)]
    check(model, {"in0": x}, oracle=lambda *_: expected)


@pytest.mark.parametrize("options", [{"do_rotary": 1}, SLIDING])
def test_chunks_padded_on_the_right(options):
    counts = [3, 1, 0]
    model, x = grouped(3, 8, [7, 2, 4], 8, counts=np.int32(counts), **options).values
    y, *caches = tenon.compile(model).run({"in0": x}).values()
    expected, *expected_caches = onnx_runtime(model, {"in0": x})
    is_filled = np.arange(8)[:, None] < np.reshape([7, 2, 4], (-1, 1, 1, 1))
    assert_close(caches, [np.where(is_filled, cache, 0) for cache in expected_caches])
    is_real = np.arange(3) < np.int32(counts)[:, None]
    assert_close(y[is_real], expected[is_real])


def test_norms_of_queries_and_keys():
    """ONNX Runtime has these only for a GPU, so it is given heads that are normalised already."""
    gains = {"query_gain": random(16), "key_gain": random(16, seed=1)}
    model, x = grouped(2, 3, [5], do_rotary=1, qk_norm_epsilon=0.5, **gains).values
    plain, _ = grouped(2, 3, [5], do_rotary=1).values

    def normalised(rows, gain):
        heads = rows.reshape(1, 2, -1, 16)
        return (heads / np.sqrt((heads**2).mean(-1, keepdims=True) + 0.5) * gain).reshape(1, 2, -1)

    plain.graph.initializer[0].raw_data = normalised(random(1, 2, 32), gains["key_gain"]).tobytes()
    expected = onnx_runtime(plain, {"in0": normalised(x, gains["query_gain"])})
    check(model, {"in0": x}, oracle=lambda *_: expected)


def decoder(past="p", ids='""', attributes=""):
    text = f"""g (float[b,s,32] x, float[b,2,{past},16] past, int32[b] last, int32 total,
                  int64[b,s] ids) => (float[] y, float[] keys, float[] values) {{
        y, keys, values = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=2,
            do_rotary=1 {attributes}>(x, x, x, past, past, last, total, cos, sin, {ids}) }}"""
    return microsoft_model(text, cos=COS, sin=SIN)


def decoder_step(length, past, lengths):
    batch = len(lengths)
    return {
        "x": random(batch, length, 32),
        "past": random(batch, 2, past, 16),
        "last": np.int32(lengths) - 1,
        "total": np.array(max(lengths), np.int32),
        "ids": np.int64([[2, 0, 1, 7, 3], [5, 6, 0, 1, 2]])[:batch, :length],
    }


def test_a_first_prompt_counts_on_from_its_first_position_id():
    prompts = [decoder_step(5, 0, [5, 5]), decoder_step(1, 0, [1, 1])]
    check(decoder(0, "ids"), *prompts, oracle=onnx_runtime)
    later = [decoder_step(1, 3, [4, 4]), decoder_step(4, 3, [7]), decoder_step(5, 9, [5, 5])]
    check(decoder("p", "ids"), *prompts, *later, oracle=onnx_runtime)


@pytest.mark.parametrize("ids", ["ids", '""'])
def test_entries_may_differ_in_length(ids):
    prompts = [decoder_step(5, 0, [5, 2]), decoder_step(5, 0, [1, 5])]
    later = [decoder_step(1, 3, [4, 2]), decoder_step(1, 9, [1, 4])]
    check(decoder("p", ids), *prompts, *later, oracle=onnx_runtime)


def test_unused_rows_of_a_buffer_may_hold_anything():
    step = decoder_step(1, 8, [6, 2])
    step["past"][0, :, 5:] = step["past"][1, :, 1:] = np.nan
    check(decoder(), step, oracle=onnx_runtime)


@pytest.mark.parametrize(
    ("step", "attributes", "message"),
    [
        (decoder_step(1, 2, [5]), "", "not fit a past of 2"),
        (decoder_step(1, 3, [-1, 4]), "", "do not fit a past of 3"),
        (decoder_step(2, 3, [5, 3]), "", "one token at a time"),
        (decoder_step(1, 2, [3]), ", sliding_window_cache=1, local_window_size=4", "window of 4"),
    ],
)
def test_lengths_that_do_not_fit_are_refused(step, attributes, message):
    with pytest.raises(tenon.Error, match=message):
        tenon.compile(decoder(attributes=attributes)).run(step)


def generator(attributes):
    """As onnxruntime-genai writes it: the lengths come from a mask, and the head size is open."""
    return microsoft_model(
        f"""g (float[b,s,128] x, int64[b,t] mask, float[b,2,p,d] past_k, float[b,2,p,d] past_v)
            => (float[] y, float[] keys, float[] values) {{
        lengths = ReduceSum<keepdims=0>(mask, axes)
        wide_last = Sub(lengths, one)
        last = Cast<to=6>(wide_last)
        shape = Shape(mask)
        wide_total = Gather(shape, one)
        total = Cast<to=6>(wide_total)
        y, keys, values = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2,
            do_rotary=1 {attributes}>(x, "", "", past_k, past_v, last, total, cos, sin) }}""",
        axes=np.int64([1]),
        one=np.int64(1),
        cos=COS,
        sin=SIN,
    )


@pytest.mark.parametrize(
    ("attributes", "prompts", "capacity", "dims"),
    [
        ("", [4, 2], 0, {}),
        ("", [4, 2], 12, {"p": 12}),
        (", sliding_window_cache=1, local_window_size=3", [4, 4], 5, {}),
        (", sliding_window_cache=1, local_window_size=3", [4, 4], 5, {"p": 5}),
    ],
)
def test_a_session_keeps_the_caches(attributes, prompts, capacity, dims):
    model = generator(attributes)
    compiled = tenon.compile(model, state={"keys": "past_k", "values": "past_v"}, dims=dims)
    session = compiled.session()
    keys = values = np.zeros((2, 2, capacity, 16), np.float32)
    mask = (np.arange(4) < np.int64(prompts)[:, None]).astype(np.int64)
    for step in range(7):
        inputs = {"x": random(2, 1 if step else 4, 128, seed=step), "mask": mask}
        y, keys, values = onnx_runtime(model, inputs | {"past_k": keys, "past_v": values})
        assert_close(session.run(inputs)["y"], y)
        mask = np.pad(mask, [(0, 0), (0, 1)], constant_values=1)
    assert "attention" in step_kinds(compiled)
    if not (dims and attributes):
        assert not any(copy["value"].startswith("past") for copy in compiled.report()["copies"])


def test_a_cache_grows_in_place_when_only_a_run_knows_the_total():
    model = microsoft_model("""g (float[b,s,32] x, float[b,2,p,16] k, float[b,2,p,16] v,
        int32[b] last, int32 total) => (float[] y, float[] keys, float[] values) {
        y, keys, values = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=2>(
            x, x, x, k, v, last, total) }""")
    compiled = tenon.compile(model, state={"keys": "k", "values": "v"})
    assert not {"k", "v"} & {copy["value"] for copy in compiled.report()["copies"]}
    session = compiled.session()
    keys = values = random(2, 2, 0, 16)
    for length, ends in [(3, [3, 2]), (1, [4, 3]), (1, [5, 4])]:
        inputs = {name: decoder_step(length, 0, ends)[name] for name in ("x", "last", "total")}
        y, keys, values = onnx_runtime(model, inputs | {"k": keys, "v": values})
        assert_close(session.run(inputs)["y"], y)
    assert_close(session.state["k"], keys)
    session.truncate(2)
    assert_close(session.state["k"], keys[:, :, :2])


@pytest.mark.parametrize(
    "options",
    [{}, {"opt_level": 0}, {"target": "x86-64-v3"}, {"precision": "bf16", "tolerance": 1e-2}],
    ids=str,
)
def test_a_step_touches_only_the_rows_that_each_entry_has(options):
    check_uneven_batches(**options)
