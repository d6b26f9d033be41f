"""Tiny models with tokenizers, as Hugging Face folders, and a server to run them in."""

import json
import re
import subprocess
from contextlib import contextmanager

import numpy as np

CHATML = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message.role + message.get('name', '') + '\\n' + message.content }}"
    "{{ '<|im_end|>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
SPECIALS = ["<s>", "<|im_start|>", "<|im_end|>"]
BOS, START, END = range(3)
MERGES = [["t", "h"], ["th", "e"], ["Ġ", "the"], ["i", "n"], ["Ċ", "Ċ"]]
HELLO = [{"role": "user", "content": "Hello there"}]


def byte_level_tokens():
    """Byte `b` is token `3 + b`."""
    visible = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    hidden = iter(range(0x100, 0x200))
    alphabet = [chr(byte if byte in visible else next(hidden)) for byte in range(256)]
    return [*SPECIALS, *alphabet, *map("".join, MERGES)]


def special(number, content, **flags):
    off = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {"id": number, "content": content, "special": True} | off | flags


def with_bos(name, number):
    single = [{"SpecialToken": {"id": name, "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    return {
        "type": "TemplateProcessing",
        "single": single,
        "pair": [*single, {"Sequence": {"id": "B", "type_id": 0}}],
        "special_tokens": {name: {"id": name, "ids": [number], "tokens": [name]}},
    }


def byte_level_tokenizer():
    step = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    vocabulary = {token: number for number, token in enumerate(byte_level_tokens())}
    return {
        "version": "1.0",
        "added_tokens": [special(*entry) for entry in enumerate(SPECIALS)],
        "pre_tokenizer": step,
        "post_processor": with_bos("<s>", BOS),
        "decoder": step,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": MERGES},
    }


def sentence_piece_tokenizer():
    """Only the very start of a text gets a space, and a message's end swallows the next."""
    words = ["▁", "t", "h", "e", "th", "the", "▁the"]
    tokens = [*SPECIALS, *(f"<0x{byte:02X}>" for byte in range(256)), *words]
    added = [special(*entry, rstrip=entry[0] == END) for entry in enumerate(SPECIALS)]
    spaces = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}
    steps = [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": 1, "stop": 0},
    ]
    return {
        "version": "1.0",
        "added_tokens": added,
        "pre_tokenizer": spaces,
        "post_processor": with_bos("<s>", BOS),
        "decoder": {"type": "Sequence", "decoders": steps},
        "model": {
            "type": "BPE",
            "vocab": {token: number for number, token in enumerate(tokens)},
            "merges": [["t", "h"], ["th", "e"], ["▁", "the"]],
            "byte_fallback": True,
        },
    }


def text_files(tokenizer, template=CHATML):
    config = {"bos_token": "<s>", "eos_token": "<|im_end|>", "chat_template": template}
    return {"tokenizer.json": json.dumps(tokenizer), "tokenizer_config.json": json.dumps(config)}


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder


def write_safetensors(path, arrays):
    header, offset = {}, 0
    for name, array in arrays.items():
        header[name] = {"dtype": "F32", "shape": array.shape}
        header[name]["data_offsets"] = [offset, offset := offset + array.nbytes]
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    data = b"".join(array.tobytes() for array in arrays.values())
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def write_decoder(folder, files, context=256):
    """A Llama of one layer with random weights."""
    width, vocabulary = 32, 272
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "vocab_size": vocabulary,
        "hidden_size": width,
        "intermediate_size": width,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "max_position_embeddings": context,
    }
    write_files(folder, {"config.json": config} | files)
    layer = "model.layers.0."
    products = [f"self_attn.{x}" for x in "qkvo"] + [f"mlp.{x}" for x in ("gate", "up", "down")]
    norms = ["model.norm", layer + "input_layernorm", layer + "post_attention_layernorm"]
    arrays = {f"{name}.weight": np.ones(width, np.float32) for name in norms}
    rng = np.random.default_rng(0)
    for name in ("model.embed_tokens", "lm_head"):
        arrays[f"{name}.weight"] = rng.standard_normal((vocabulary, width), np.float32) / 2
    for name in products:
        arrays[f"{layer}{name}_proj.weight"] = rng.standard_normal((width, width), np.float32) / 4
    write_safetensors(folder / "model.safetensors", arrays)
    return folder


def library_tokenizer(definition):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_str(json.dumps(definition))
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


@contextmanager
def serving(model, *options, log=None, **popen):
    """Gives the address of `tenon serve`. What it has printed goes to the list `log`."""
    line = ["tenon", "serve", model, "--port", "0", "--threads", "1", *map(str, options)]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(line, **output, **popen) as server:
        try:
            said = ""
            while not (address := re.search(r"(http://\S+)/v1", said)):
                said += (more := server.stdout.readline())
                assert more, said
            yield address[1]
        finally:
            server.terminate()
            if log is not None:
                log.append(said + server.stdout.read())
