"""Folders and GGUF files: what they compile to, and what is refused.

tests/pytorch/test_language_architectures.py compares each architecture with transformers.
"""

import json
import os
import struct
import subprocess

import numpy as np
import pytest
from ml_dtypes import bfloat16

import tenon
from decoder_runs import assert_rows_are_independent, logits
from helpers import assert_close, formats_in, rms_error
from language_files import (
    TINY,
    as_gguf,
    random_tensors,
    safetensors_bytes,
    write_folder,
    write_gguf,
)

TOKENS = np.arange(40)
TENSORS = random_tensors(TINY)
# Wide enough for the kernels of real models.
WIDE = TINY | {
    "vocab_size": 4100,
    "hidden_size": 576,
    "intermediate_size": 768,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "num_hidden_layers": 2,
    "tie_word_embeddings": True,
}
MIXTRAL = {"model_type": "mixtral", "num_local_experts": 3, "num_experts_per_tok": 2}


def gguf_file(folder, config=TINY, keys=None, **options):
    architecture, own, tensors = as_gguf(config, random_tensors(config))
    write_gguf(folder / "m.gguf", architecture, own | (keys or {}), tensors, **options)
    return folder / "m.gguf"


def answer(source, **options):
    return logits(tenon.compile(source, **options), TOKENS)


def refuses(source, message, **options):
    with pytest.raises(tenon.Error, match=message):
        tenon.compile(source, **options)


def weight_bytes(model):
    return model.report()["memory"]["weight_bytes"]


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return answer(write_folder(tmp_path_factory.mktemp("tiny")))


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    tensors = {name: x.astype(bfloat16) for name, x in random_tensors(WIDE).items()}
    folder = write_folder(tmp_path_factory.mktemp("wide"), WIDE, tensors)
    return folder, answer(folder, opt_level=0, kv_cache="f32")


def test_weights_keep_their_width_and_a_layer_has_four_products(wide):
    folder, _ = wide
    model = tenon.compile(folder)
    assert weight_bytes(model) < 1.03 * (folder / "model.safetensors").stat().st_size
    steps = model.report()["steps"]
    assert [step["kind"] for step in steps].count("matmul") == 2 * 4 + 1
    last_attention = max(i for i, step in enumerate(steps) if step["kind"] == "join_spans")
    assert all("[picks," in step["result"] for step in steps[last_attention + 1 :])
    assert model.report()["copies"] == []


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"kv_cache": "f32"}, 1e-5),
        ({}, 1e-3),
        ({"kv_cache": "int8"}, 0.02),
        ({"target": "x86-64-v3"}, 1e-3),
        ({"precision": "bf16"}, 0.02),
        ({"precision": "int8"}, 0.05),
        ({"precision": "int4"}, 0.4),
    ],
    ids=str,
)
def test_each_precision_keeps_the_rows_apart(wide, options, error):
    folder, exact = wide
    model = tenon.compile(folder, **options)
    assert rms_error(logits(model, TOKENS), exact) < error
    assert "precision" not in options or formats_in(model) == {options["precision"]}
    assert_rows_are_independent(model, WIDE["vocab_size"])


@pytest.mark.parametrize(
    ("config", "type_of"),
    [
        (WIDE, lambda name: "Q4_0"),
        (WIDE, lambda name: "Q8_0" if "attn_v" in name or "token" in name else "Q5_1"),
        (WIDE | MIXTRAL, lambda name: "F32" if "gate_inp" in name else "Q4_0"),
    ],
    ids=["one type", "mixed", "experts"],
)
def test_blocks_keep_their_width(tmp_path, config, type_of):
    architecture, keys, tensors = as_gguf(config, random_tensors(config))
    rounded = write_gguf(tmp_path / "q.gguf", architecture, keys, tensors, type_of)
    write_gguf(tmp_path / "f.gguf", architecture, keys, rounded)
    model = tenon.compile(tmp_path / "q.gguf")
    assert weight_bytes(model) < 1.1 * (tmp_path / "q.gguf").stat().st_size
    # The median, since rounding the activations may tip a token's choice of experts.
    errors = map(rms_error, logits(model, TOKENS), answer(tmp_path / "f.gguf"))
    assert np.median(list(errors)) < 0.03
    assert_rows_are_independent(model, config["vocab_size"])


@pytest.mark.parametrize("kind", ["F16", "BF16"])
def test_gguf_in_16_bits(tmp_path, expected, kind):
    assert rms_error(answer(gguf_file(tmp_path, type_of=lambda name: kind)), expected) < 0.02


def test_a_gguf_file_of_version_2_is_known_by_its_magic(tmp_path, expected):
    data = gguf_file(tmp_path).read_bytes()
    (tmp_path / "blob").write_bytes(b"GGUF" + struct.pack("<I", 2) + data[8:])
    assert_close(answer(tmp_path / "blob"), expected, 1e-3)


def test_a_split_gguf_file(tmp_path, expected):
    gguf_file(tmp_path, split_max_tensors=5)
    first, second, third = sorted(tmp_path.glob("*.gguf"))
    assert_close(answer(first), expected, 1e-3)
    refuses(second, "part 2 of 3; give the first")
    third.replace(second)
    refuses(first, "m-00002-of-00003.gguf: it says that it is part 3")


def test_the_text_goes_into_the_model(tmp_path):
    folder = write_folder(tmp_path / "folder")
    (folder / "chat_template.jinja").write_text("{{ é }}", encoding="utf-8")
    files = {"chat_template.jinja": "{{ é }}", "config.json": json.dumps(TINY)}
    assert json.loads(tenon.compile(folder).metadata["language.text"]) == {"files": files}
    keys = {"tokenizer.ggml.tokens": ["a", "é"], "tokenizer.ggml.add_bos_token": True}
    model = tenon.compile(gguf_file(tmp_path, keys=keys | {"someone.note": "unread"}))
    assert json.loads(model.metadata["language.text"]) == {
        "gguf": keys | {"general.architecture": "llama"}
    }


def test_a_head_that_equals_the_embedding_is_tied(tmp_path, expected):
    tied = TINY | {"tie_word_embeddings": True}
    assert_close(answer(write_folder(tmp_path / "own", tied, TENSORS)), expected)
    twice = TENSORS | {"lm_head.weight": TENSORS["model.embed_tokens.weight"]}
    once = {name: x for name, x in TENSORS.items() if name != "lm_head.weight"}
    assert_close(
        answer(write_folder(tmp_path / "twice", tied, twice)),
        answer(write_folder(tmp_path / "once", tied, once)),
    )
    refuses(write_folder(tmp_path / "none", TINY, once), '"lm_head.weight" is missing')


def test_the_cache_notices_a_change_to_any_file(tmp_path, monkeypatch, expected):
    monkeypatch.setenv("TENON_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("TENON_CACHE", raising=False)
    folder = write_folder(tmp_path / "model")

    def entries(**options):
        tenon.compile(folder, cache=True, **options)
        return len(list((tmp_path / "cache").iterdir()))

    assert [entries(), entries(), entries(kv_cache="int8")] == [1, 1, 2]
    (folder / "tokenizer.json").write_text("{}")
    assert entries() == 3
    weights = folder / "model.safetensors"
    before = weights.stat()
    weights.write_bytes(safetensors_bytes(TENSORS | {"lm_head.weight": -TENSORS["lm_head.weight"]}))
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert_close(answer(folder, cache=True), -expected)


def test_the_command_takes_a_folder(tmp_path):
    folder = write_folder(tmp_path / "Model-1.5B")
    subprocess.run(["tenon", "compile", f"{folder}/", "--kv-cache", "int8"], check=True)
    pools = [i for i in tenon.load(tmp_path / "Model-1.5B.tenon").inputs if "cache." in i.name]
    assert [pool.dtype for pool in pools] == [np.int8, np.int8, np.float32, np.float32]


def test_kv_cache_is_checked(tmp_path):
    refuses(write_folder(tmp_path), 'must be f16, int8 or f32, not "int4"', kv_cache="int4")
    graph = tenon.Graph()
    graph.output("y", graph.input("x", np.float32, [1]))
    refuses(graph, "kv_cache is for a decoder", kv_cache="int8")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "mamba"}, 'architecture "mamba" is not supported'),
        ({"architectures": ["LlamaForSequenceClassification"]}, "LlamaForSequenceClassification"),
        ({"residual_multiplier": 0.5}, '"residual_multiplier" is not supported'),
        ({"quantization_config": {"bits": 4}}, '"quantization_config" is not supported'),
        ({"rope_interleaved": True}, '"rope_interleaved" is true, and must be false'),
        ({"rope_scaling": {"type": "mrope"}}, 'rope type "mrope"'),
        ({"rope_parameters": {"alpha": 2}}, '"rope_parameters.alpha" is not supported'),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"hidden_act": "relu2"}, 'activation "relu2"'),
        ({"hidden_size": None}, '"hidden_size" is missing'),
        ({"hidden_size": "32"}, "must be a whole number"),
        ({"num_attention_heads": 0}, "must be a whole number from 1"),
        ({"num_hidden_layers": 10**9}, "from 1 to 1024"),
        ({"num_hidden_layers": 2}, r'layers\.1\.input_layernorm\.weight" is missing'),
        ({"num_key_value_heads": 3}, "cannot share"),
        ({"head_dim": 2**30}, "even number of features"),
        ({"rms_norm_eps": -1}, "must be a positive number"),
        ({"vocab_size": 51}, r"has the shape \[50,32\], and the settings ask for \[51,32\]"),
        ({"id2label": json.loads("[" * 99 + "]" * 99)}, "nests more than"),
    ],
)
def test_a_setting_is_refused_by_name(tmp_path, changes, message):
    refuses(write_folder(tmp_path, TINY | changes, TENSORS), message)


def test_a_tensor_that_nothing_reads_is_refused(tmp_path):
    extra = np.ones(32, np.float32)
    buffer = {"model.layers.0.self_attn.rotary_emb.inv_freq": extra}
    tenon.compile(write_folder(tmp_path, TINY, TENSORS | buffer))
    bias = {"model.layers.0.self_attn.q_proj.bias": extra}
    refuses(write_folder(tmp_path, TINY, TENSORS | bias), "no use for the tensor .*q_proj.bias")
    narrow = {"model.norm.weight": extra.astype(np.int8)}
    refuses(write_folder(tmp_path, TINY, TENSORS | narrow), "holds i8")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"abc", "too short"),
        (b"\xff" * 20, "its header claims"),
        (struct.pack("<Q", 2) + b"[]", "expected a JSON object"),
        (struct.pack("<Q", 9) + b'{"a":NaN}', "malformed at line 1, column 6"),
        (struct.pack("<Q", 8) + b'{\n"a":\xff}', "malformed at line 2, column 5"),
        (struct.pack("<Q", 7) + b"[1e999]", "a number in the JSON is too large"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (safetensors_bytes(TENSORS)[:-1], "truncated"),
        (safetensors_bytes(TENSORS, dtype="F8_E4M3"), 'type "F8_E4M3" is not supported'),
        (safetensors_bytes(TENSORS, shape=[-50, -32]), "whole numbers as its shape"),
        (safetensors_bytes(TENSORS, shape=[2**40] * 2), "size"),
        (safetensors_bytes(TENSORS, data_offsets=[0, 4]), "needs 6400 bytes"),
        (safetensors_bytes(TENSORS, data_offsets=[4, 6404]), "overlap"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_safetensors_file_is_refused(tmp_path, data, message):
    (write_folder(tmp_path) / "model.safetensors").write_bytes(data)
    refuses(tmp_path, f"model.safetensors: .*{message}")


def test_only_safetensors_of_the_folder_are_opened(tmp_path):
    folder = write_folder(tmp_path / "model")
    refuses(folder / "model.safetensors", "give the folder")
    outside = (folder / "model.safetensors").rename(tmp_path / "outside.safetensors")
    refuses(folder, "has neither")
    (folder / "pytorch_model.bin").touch()
    refuses(folder, '"pytorch_model.bin" is a pickle')
    (folder / "link.safetensors").symlink_to(outside)
    for name in ["../outside.safetensors", str(outside), "link.safetensors"]:
        index = {"weight_map": dict.fromkeys(TENSORS, name)}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))
        refuses(folder, "outside the model's folder")
    (folder / "tokenizer.json").symlink_to(outside)
    refuses(folder, "tokenizer.json: it lies outside")
    refuses(tmp_path, "without config.json")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"general.architecture": "mamba"}, 'architecture "mamba" is not supported'),
        ({"general.type": "adapter"}, '"general.type" is "adapter"'),
        ({"general.alignment": 48}, "no power of two"),
        ({"llama.logit_scale": 2.0}, '"llama.logit_scale" is not supported'),
        ({"llama.attention.causal": False}, "must be true"),
        ({"llama.attention.head_count_kv": [1, 2]}, "must be a whole number"),
        ({"llama.attention.value_length": 8}, "must be 16"),
        ({"llama.rope.scaling.type": "other"}, 'rope type "other"'),
        ({"llama.rope.freq_base": float("nan")}, "must be a positive number"),
    ],
)
def test_a_key_is_refused_by_name(tmp_path, keys, message):
    refuses(gguf_file(tmp_path, keys=keys), message)


def gguf_bytes(tensors, keys, rest=b"", version=3):
    return b"GGUF" + struct.pack("<IQQ", version, tensors, keys) + rest + bytes(64)


def named(layout, *values):
    return struct.pack(f"<Qc{layout}", 1, b"x", *values)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "no GGUF file"),
        (gguf_bytes(0, 0, version=1), "version 1 is not supported"),
        (gguf_bytes(0, 0, version=3 << 24), "big-endian"),
        (gguf_bytes(2**63, 0), "the number of tensors is"),
        (gguf_bytes(0, 2**40), "a number of values"),
        (gguf_bytes(0, 1, struct.pack("<Q", 2**64 - 1)), "truncated"),
        (gguf_bytes(0, 1, named("I", 13)), "no type of value"),
        (gguf_bytes(0, 1, named("IIQ", 9, 0, 2**62)), "a number of values"),
        (gguf_bytes(0, 1, named("I", 9) + struct.pack("<IQ", 9, 1) * 99), "nest more than"),
        (gguf_bytes(0, 2, named("IB", 0, 0) * 2), "given twice"),
        (gguf_bytes(1, 0, named("I", 5)), "its rank is 5"),
        (gguf_bytes(1, 0, named("I4QIQ", 4, *[2**30] * 4, 0, 0)), "size"),
        (gguf_bytes(1, 0, named("IQIQ", 1, 4, 0, 2**62)), "truncated"),
        (gguf_bytes(1, 0, named("IQIQ", 1, 33, 2, 0)), "no whole number of Q4_0 blocks"),
        (gguf_bytes(1, 0, named("IQIQ", 1, 256, 19, 0)), "IQ1_S is not supported"),
        (gguf_bytes(1, 0, named("IQIQ", 1, 1, 999, 0)), "no element type with the number 999"),
        (gguf_bytes(2, 0, named("IQIQ", 1, 1, 0, 0) * 2), "overlap"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_gguf_file_is_refused(tmp_path, data, message):
    (tmp_path / "m.gguf").write_bytes(data)
    refuses(tmp_path / "m.gguf", message)
