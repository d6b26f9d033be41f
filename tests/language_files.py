"""Writes small language models, as Hugging Face folders and as GGUF files."""

import json
import re
import struct

import gguf
import numpy as np

TINY = {
    "model_type": "llama",
    "vocab_size": 50,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "max_position_embeddings": 192,
    "rms_norm_eps": 1e-5,
}
GGUF_NAMES = {
    "mistral": "llama",
    "mixtral": "llama",
    "qwen3_moe": "qwen3moe",
    "gemma3_text": "gemma3",
}
GGUF_KEYS = {
    "max_position_embeddings": "context_length",
    "hidden_size": "embedding_length",
    "intermediate_size": "feed_forward_length",
    "num_hidden_layers": "block_count",
    "num_attention_heads": "attention.head_count",
    "num_key_value_heads": "attention.head_count_kv",
    "head_dim": "attention.key_length",
    "rms_norm_eps": "attention.layer_norm_rms_epsilon",
    "sliding_window": "attention.sliding_window",
    "num_local_experts": "expert_count",
    "num_experts": "expert_count",
    "num_experts_per_tok": "expert_used_count",
    "moe_intermediate_size": "expert_feed_forward_length",
    "attn_logit_softcapping": "attn_logit_softcapping",
    "final_logit_softcapping": "final_logit_softcapping",
}


def random_tensors(config):
    """For Llama, and for Mixtral."""
    hidden, inner = config["hidden_size"], config["intermediate_size"]
    keys = hidden // config["num_attention_heads"] * config["num_key_value_heads"]
    layer = {f"{name}_layernorm": [hidden] for name in ["input", "post_attention"]}
    layer |= {
        f"self_attn.{name}_proj": [rows, hidden]
        for name, rows in zip("qkvo", [hidden, keys, keys, hidden], strict=True)
    }
    mlp = [[inner, hidden], [hidden, inner], [inner, hidden]]
    if experts := config.get("num_local_experts"):
        layer["block_sparse_moe.gate"] = [experts, hidden]
        for expert in range(experts):
            layer |= {f"block_sparse_moe.experts.{expert}.w{i + 1}": mlp[i] for i in range(3)}
    else:
        layer |= {f"mlp.{name}_proj": mlp[i] for i, name in enumerate(["gate", "down", "up"])}
    shapes = {"model.embed_tokens": [config["vocab_size"], hidden], "model.norm": [hidden]}
    if not config.get("tie_word_embeddings"):
        shapes["lm_head"] = shapes["model.embed_tokens"]
    for i in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{i}.{name}": shape for name, shape in layer.items()}
    rng = np.random.default_rng(0)
    return {
        f"{name}.weight": rng.normal(len(shape) == 1, shape[-1] ** -0.5, shape).astype(np.float32)
        for name, shape in shapes.items()
    }


def safetensors_bytes(tensors, **changes):
    """`changes` go into the first tensor's entry."""
    names = {"float32": "F32", "float16": "F16", "bfloat16": "BF16", "int8": "I8"}
    header, data = {}, b""
    for name, x in tensors.items():
        offsets = [len(data), len(data) + x.nbytes]
        header[name] = {"dtype": names[x.dtype.name], "shape": x.shape, "data_offsets": offsets}
        data += x.tobytes()
    header[next(iter(header))].update(changes)
    text = json.dumps(header, separators=",:").encode()
    return struct.pack("<Q", len(text)) + text + data


def write_folder(folder, config=TINY, tensors=None):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "model.safetensors").write_bytes(safetensors_bytes(tensors or random_tensors(config)))
    return folder


def _gguf_rope(config, features):
    """The keys and the tensors, from the spelling of transformers 5."""
    rope, keys, tensors = config.get("rope_parameters", {}), {}, {}
    if "full_attention" in rope:
        keys["rope.freq_base_swa"] = float(rope["sliding_attention"]["rope_theta"])
        rope = rope["full_attention"]
    features = int(features * rope.get("partial_rotary_factor", 1))
    base, kind = float(rope.get("rope_theta", 1e4)), rope.get("rope_type")
    original = rope.get("original_max_position_embeddings")
    keys |= {"rope.freq_base": base, "rope.dimension_count": features}
    if kind in ("linear", "yarn"):
        keys |= {"rope.scaling.type": kind, "rope.scaling.factor": float(rope["factor"])}
    if kind in ("yarn", "longrope"):
        keys["rope.scaling.original_context_length"] = original
    if kind == "llama3":
        turns = original * base ** -(np.arange(0, features, 2) / features) / (2 * np.pi)
        limits = [rope["low_freq_factor"], rope["high_freq_factor"]]
        tensors["rope_freqs.weight"] = 1 / np.interp(turns, limits, [1 / rope["factor"], 1])
    if kind == "longrope":
        growth = np.log(config["max_position_embeddings"] / original) / np.log(original)
        keys["rope.scaling.attn_factor"] = float(np.sqrt(1 + growth))
        tensors = {f"rope_factors_{n}.weight": rope[f"{n}_factor"] for n in ["short", "long"]}
    return keys, {name: np.float32(x) for name, x in tensors.items()}


def as_gguf(config, tensors):
    """The architecture, keys and tensors that llama.cpp's converter would write for a folder."""
    architecture = GGUF_NAMES.get(config["model_type"], config["model_type"])
    features = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    keys, converted = _gguf_rope(config, features)
    keys |= {key: config[name] for name, key in GGUF_KEYS.items() if config.get(name)}
    number = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = gguf.TensorNameMap(number, config["num_hidden_layers"])
    experts = {}
    for name, x in tensors.items():
        if match := re.fullmatch(r"(.*experts\.)(\d+)\.(.*)", name):
            experts.setdefault(match[1] + match[3], {})[int(match[2])] = x
            continue
        if architecture == "llama" and re.search(r"\.[qk]_proj", name):
            x = x.reshape(-1, 2, features // 2, *x.shape[1:]).swapaxes(1, 2).reshape(x.shape)
        if architecture.startswith("gemma") and name.endswith("norm.weight"):
            x = x + 1
        converted[names.get_name(name, [".weight", ".bias"])] = x
    for name, parts in experts.items():
        converted[names.get_name(name, [".weight"])] = np.stack([parts[i] for i in sorted(parts)])
    return architecture, {f"{architecture}.{key}": x for key, x in keys.items()}, converted


def write_gguf(path, architecture, keys, tensors, type_of=lambda name: "F32", **writer_options):
    """`type_of` gives each matrix its type. Returns the tensors as they were rounded."""
    writer = gguf.GGUFWriter(path, architecture, **writer_options)
    for key, value in keys.items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    rounded = {}
    for name, x in tensors.items():
        kind = gguf.GGMLQuantizationType[type_of(name) if x.ndim > 1 else "F32"]
        stored = gguf.quantize(x, kind)
        rounded[name] = gguf.dequantize(stored, kind)
        writer.add_tensor(name, stored, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return rounded
