"""Each architecture against transformers, with tiny random weights, from a folder and from GGUF."""

import json

import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import load_file, save_file

import tenon
from decoder_runs import assert_rows_are_independent, logits
from language_files import TINY, as_gguf, write_gguf

TOKENS = np.random.default_rng(0).integers(0, TINY["vocab_size"], 90)
ORIGINAL = {"original_max_position_embeddings": 160}
LINEAR = {"rope_type": "linear", "factor": 4.0}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LONGROPE = {
    "rope_type": "longrope",
    "partial_rotary_factor": 0.5,
    "short_factor": [1.0, 1.5, 2.0, 3.0],
    "long_factor": [5.0] * 4,
}
YARN = {"rope_type": "yarn", "factor": 2.0, "original_max_position_embeddings": 96}
GEMMA = {"head_dim": 24, "sliding_window": 20, "query_pre_attn_scalar": 24}
EXPERTS = {"num_experts": 5, "num_experts_per_tok": 3, "moe_intermediate_size": 32}

# What both formats can say.
CASES = {
    "llama": ("llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 8}),
    "llama3": ("llama", {"rope_parameters": LLAMA3 | ORIGINAL, "tie_word_embeddings": True}),
    "mistral": ("mistral", {"sliding_window": 33}),
    "mixtral": ("mixtral", {"num_local_experts": 4}),
    "qwen2": ("qwen2", {"rope_parameters": YARN}),
    "qwen3": ("qwen3", {"head_dim": 32, "rope_parameters": LINEAR | {"rope_theta": 500.0}}),
    "qwen3_moe": ("qwen3_moe", EXPERTS | {"norm_topk_prob": True}),
    "phi3": ("phi3", {"rope_parameters": LONGROPE, "sliding_window": 70} | ORIGINAL),
    "gemma": ("gemma", {"head_dim": 24}),
    "gemma2": ("gemma2", GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}),
    "gemma3": ("gemma3_text", GEMMA | {"num_hidden_layers": 6, "rope_scaling": LINEAR}),
}
ONLY_FOLDERS = {
    "dynamic": ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}),
    "gelu": ("llama", {"hidden_act": "gelu"}),
    "yarn": (
        "llama",
        {"rope_parameters": YARN | {"truncate": False, "mscale": 2.0, "mscale_all_dim": 0.5}},
    ),
    "qwen_window": (
        "qwen2",
        {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1},
    ),
    "some_experts": ("qwen3_moe", EXPERTS | {"mlp_only_layers": [1]}),
    "gemma_scale": ("gemma2", GEMMA | {"query_pre_attn_scalar": 7}),
}


def with_random_weights(model):
    """Norms and biases start as constants, which would hide a mix-up."""
    for weight in model.parameters():
        weight.data.normal_(0.7 * (weight.ndim == 1), weight.shape[-1] ** -0.5)
    return model.eval()


def settings_for(own):
    tokens = {"pad_token_id": None, "bos_token_id": 1, "eos_token_id": 2}
    settings = json.loads(json.dumps(TINY | tokens | {"num_hidden_layers": 2} | own))
    del settings["model_type"]
    return settings


def saved(folder, case, dtype=torch.float32, **save_options):
    model_type, own = (CASES | ONLY_FOLDERS)[case]
    config = transformers.AutoConfig.for_model(model_type, **settings_for(own))
    model = with_random_weights(transformers.AutoModelForCausalLM.from_config(config))
    model.to(dtype).save_pretrained(folder, **save_options)
    return json.loads((folder / "config.json").read_text())


def assert_agrees(source, folder):
    reference = transformers.AutoModelForCausalLM.from_pretrained(
        folder, attn_implementation="eager", dtype=torch.float32
    )
    with torch.no_grad():
        expected = reference(torch.tensor(TOKENS)[None]).logits[0].numpy()
    model = tenon.compile(source, kv_cache="f32")
    np.testing.assert_allclose(logits(model, TOKENS), expected, atol=2e-5 * abs(expected).max())
    assert not [copy for copy in model.report()["copies"] if "pages" in str(copy["bytes"])]
    return model


@pytest.mark.parametrize("case", CASES | ONLY_FOLDERS)
def test_a_folder_agrees_with_transformers(tmp_path, case):
    saved(tmp_path, case)
    assert_rows_are_independent(assert_agrees(tmp_path, tmp_path), TINY["vocab_size"])


@pytest.mark.parametrize("case", CASES)
def test_a_gguf_file_agrees_with_transformers(tmp_path, case):
    config = saved(tmp_path, case)
    write_gguf(tmp_path / "m.gguf", *as_gguf(config, load_file(tmp_path / "model.safetensors")))
    assert_rows_are_independent(assert_agrees(tmp_path / "m.gguf", tmp_path), TINY["vocab_size"])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_shards_of_16_bits_are_computed_in_f32(tmp_path, dtype):
    saved(tmp_path, "qwen2", dtype, max_shard_size="5KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 3
    assert_agrees(tmp_path, tmp_path)


@pytest.mark.parametrize("case", ["mixtral", "qwen3_moe"])
def test_experts_may_be_stacked(tmp_path, case):
    saved(tmp_path, case, save_original_format=False)
    assert "model.layers.0.mlp.experts.gate_up_proj" in load_file(tmp_path / "model.safetensors")
    assert_agrees(tmp_path, tmp_path)


@pytest.mark.parametrize(
    ("case", "older"),
    [
        ("llama3", {"rope_theta": 5e5, "rope_scaling": LLAMA3 | ORIGINAL, "pretraining_tp": 1}),
        ("qwen2", {"sliding_window": 16, "rope_scaling": {"type": "linear", "factor": 2.0}}),
        ("gemma", {"hidden_act": "gelu", "hidden_activation": None, "rope_scaling": None}),
        ("gemma2", {"hidden_act": "gelu_pytorch_tanh", "sliding_window_size": 20}),
        (
            "gemma3",
            {"rope_local_base_freq": 99, "rope_scaling": LINEAR, "sliding_window_pattern": 3},
        ),
        (
            "phi3",
            {
                "partial_rotary_factor": 0.25,
                "rope_scaling": {"type": "longrope", "short_factor": [2, 3], "long_factor": [4, 5]},
                "auto_map": {},
                "attention_bias": False,
            },
        ),
    ],
)
def test_the_spelling_of_transformers_4(tmp_path, case, older):
    config = saved(tmp_path, case)
    for newer in ["rope_parameters", "layer_types", "dtype", "_sliding_window_pattern"]:
        config.pop(newer, None)
    (tmp_path / "config.json").write_text(json.dumps(config | older | {"torch_dtype": "float32"}))
    assert_agrees(tmp_path, tmp_path)


@pytest.mark.parametrize("save_original_format", [True, False])
def test_the_text_part_of_a_gemma_that_also_sees(tmp_path, save_original_format):
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "image_size": 32}
    config = transformers.Gemma3Config(
        text_config=settings_for(GEMMA),
        vision_config=vision | {"num_attention_heads": 1},
        mm_tokens_per_image=4,
    )
    model = with_random_weights(transformers.Gemma3ForConditionalGeneration(config))
    model.save_pretrained(tmp_path, save_original_format=save_original_format)
    assert_agrees(tmp_path, tmp_path)


@pytest.mark.parametrize(
    ("case", "context", "tables"), [("phi3", 160, [70]), ("gemma2", 192, [0, 20])]
)
def test_the_context_and_the_groups(tmp_path, case, context, tables):
    saved(tmp_path, case)
    model = tenon.compile(tmp_path)
    assert model.metadata["language.context"] == str(context)
    found = {info.name for info in model.inputs if info.name.startswith("pages.")}
    assert found == {f"pages.{window}" for window in tables}


@pytest.mark.parametrize("kind", [transformers.BertModel, transformers.BertForPreTraining])
@pytest.mark.parametrize("options", [{}, {"skip_padding": "attention_mask"}], ids=str)
def test_bert_agrees_with_transformers(tmp_path, kind, options):
    sizes = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 48}
    config = transformers.BertConfig(vocab_size=50, num_hidden_layers=2, **sizes)
    whole = with_random_weights(kind(config))
    whole.save_pretrained(tmp_path)
    if options:
        tensors = load_file(tmp_path / "model.safetensors")
        older = {
            name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): x
            for name, x in tensors.items()
        }
        save_file(older, tmp_path / "model.safetensors")
    mask = np.int64(np.arange(30) < np.array([[30], [4], [17]]))
    feed = {"input_ids": TOKENS.reshape(3, 30), "attention_mask": mask}
    with torch.no_grad():
        expected = whole.base_model(**{n: torch.tensor(x) for n, x in feed.items()})[0].numpy()
    model = tenon.compile(tmp_path, **options)
    if options:
        assert "skip_padding" in model.report()["fusions"]
        expected[mask == 0] = 0
    np.testing.assert_allclose(model.run(feed)["last_hidden_state"], expected, atol=2e-5)
