"""Makes the GGUF files of bench/language.py, with llama.cpp's own converter and quantiser."""

import argparse
import ctypes
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import torch  # first, since it needs a newer C++ library than llama.cpp would load
import transformers

# isort: split
import llama_cpp

from language_models import MODELS, RANDOM, gguf_path, hub_folder

# The Makefile unpacks llama-cpp-python's source package beside the installed one.
CONVERTER = Path(llama_cpp.__file__).parent.parent / "vendor/llama.cpp/convert_hf_to_gguf.py"


def write_random_model(folder: Path) -> None:
    """It has the sizes of Qwen2.5-1.5B, and SmolLM2's tokenizer."""
    config = transformers.LlamaConfig(
        vocab_size=151936,
        hidden_size=1536,
        intermediate_size=8960,
        num_hidden_layers=28,
        num_attention_heads=12,
        num_key_value_heads=2,
        max_position_embeddings=8192,
        tie_word_embeddings=True,
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder)
    for file in hub_folder("smollm2-135m").glob("tokenizer*.json"):
        shutil.copyfile(file, folder / file.name)


def convert(model: str, target: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        if model == RANDOM:
            write_random_model(Path(scratch))
        source = scratch if model == RANDOM else hub_folder(model)
        command = [sys.executable, CONVERTER, source, "--outtype", "bf16", "--outfile", target]
        subprocess.run(list(map(str, command)), check=True)


def quantise(source: Path, kind: str, target: Path) -> None:
    settings = llama_cpp.llama_model_quantize_default_params()
    settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind.upper()}")
    if llama_cpp.llama_model_quantize(bytes(source), bytes(target), ctypes.byref(settings)) != 0:
        raise SystemExit(f"llama.cpp cannot quantise {source} to {kind}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    for model in parser.parse_args().models:
        for kind in ["bf16", "q4_0", "q8_0"] + ["q4_k_m"] * (model != RANDOM):
            path = gguf_path(model, kind)
            if path.exists():
                continue
            path.parent.mkdir(parents=True, exist_ok=True)
            partial = path.with_suffix(".partial")
            if kind == "bf16":
                convert(model, partial)
            else:
                quantise(gguf_path(model, "bf16"), kind, partial)
            partial.rename(path)


if __name__ == "__main__":
    main()
