"""Exports, with PyTorch, the real models for which no ONNX file is published."""

import argparse
import shutil
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import onnx
import torch
import transformers

from merging import merge_decoders
from places import export_folder

Axes = dict[str, dict[int, str]]


class Wrapper(torch.nn.Module):
    """Gives a function of tensors the weights of `model`."""

    def __init__(self, model: torch.nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.model = model
        self.function = function

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.function(*inputs)


def export(
    module: torch.nn.Module,
    path: Path,
    inputs: dict[str, torch.Tensor],
    outputs: Sequence[str],
    axes: Axes,
) -> None:
    with torch.no_grad():
        torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            path,
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes={name: axes[name] for name in inputs if name in axes},
            opset_version=17,
            dynamo=False,
        )


def cache_names(prefix: str, layers: int, part: str = "") -> list[str]:
    return [f"{prefix}.{i}.{part}{kind}" for i in range(layers) for kind in ("key", "value")]


def cache_of(tensors: Sequence[torch.Tensor]) -> Any:
    cache = transformers.DynamicCache()
    for layer, (keys, values) in enumerate(zip(tensors[::2], tensors[1::2], strict=True)):
        cache.update(keys, values, layer)
        # The first update joins them to an empty tensor, which a real export would not do.
        cache.layers[layer].keys, cache.layers[layer].values = keys, values
    return cache


def tensors_in(cache: Any) -> list[torch.Tensor]:
    return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]


def causal_mask(positions: torch.Tensor, total: Any) -> torch.Tensor:
    hidden = torch.arange(total) > positions[:, None, :, None]
    return torch.where(hidden, torch.finfo(torch.float32).min, 0.0)


def language_model(repository: str, folder: Path) -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(
        repository, dtype=torch.float32, attn_implementation="eager"
    )
    export_decoder(model, folder / "model.onnx")


def export_decoder(model: Any, path: Path) -> None:
    """One graph for the prompt and for each later token."""

    def step(ids: torch.Tensor, *past: torch.Tensor) -> Any:
        total = past[0].shape[2] + ids.shape[1]
        positions = torch.arange(past[0].shape[2], total)[None]
        result = model(
            input_ids=ids,
            position_ids=positions,
            attention_mask=causal_mask(positions, total),
            past_key_values=cache_of(past),
        )
        return result.logits, *tensors_in(result.past_key_values)

    ids = torch.tensor([[5, 6, 7]])
    with torch.no_grad():
        past = tensors_in(model(input_ids=ids[:, :2]).past_key_values)
    names = cache_names("past_key_values", len(past) // 2)
    export(
        Wrapper(model, step),
        path,
        {"input_ids": ids, **dict(zip(names, past, strict=True))},
        ["logits", *cache_names("present", len(past) // 2)],
        {"input_ids": {1: "length"}} | {name: {2: "past"} for name in names},
    )


def decoder_step(model: Any, ids: torch.Tensor, encoded: torch.Tensor, *past: torch.Tensor) -> Any:
    """Both `past` and the results have the self-attention cache, then that of cross-attention."""
    half = len(past) // 2
    cache = transformers.EncoderDecoderCache(cache_of(past[:half]), cache_of(past[half:]))
    total = ids.shape[1] + (past[0].shape[2] if past else 0)
    logits = model(
        encoder_outputs=(encoded,),
        decoder_input_ids=ids,
        decoder_attention_mask=causal_mask(torch.arange(total - ids.shape[1], total)[None], total),
        past_key_values=cache,
    ).logits
    return (
        logits,
        *tensors_in(cache.self_attention_cache),
        *tensors_in(cache.cross_attention_cache),
    )


def encoder_decoder(model: Any, source: dict[str, torch.Tensor], axes: Axes, folder: Path) -> None:
    """The decoder's first step and its later ones become the two branches of one If."""
    encoder = Wrapper(model, lambda x: model.get_encoder()(x)[0])
    export(encoder, folder / "encoder.onnx", source, ["encoded"], axes)

    step = partial(decoder_step, model)
    with torch.no_grad():
        first = {"input_ids": torch.tensor([[0, 5]]), "encoded": encoder(*source.values())}
        _, *past = step(*first.values())
    names, presents = (
        [
            name
            for part in ("decoder.", "encoder.")
            for name in cache_names(prefix, len(past) // 4, part)
        ]
        for prefix in ("past_key_values", "present")
    )
    axes = {"input_ids": {1: "length"}, "encoded": {1: "source"}}
    axes |= {name: {2: "past" if "decoder" in name else "past_source"} for name in names}
    branches = []
    for inputs in (first, first | dict(zip(names, past, strict=True))):
        export(Wrapper(model, step), folder / "decoder.onnx", inputs, ["logits", *presents], axes)
        branches.append(onnx.load(folder / "decoder.onnx"))
    onnx.save(merge_decoders(*branches), folder / "decoder.onnx")


def t5(folder: Path) -> None:
    model = transformers.T5ForConditionalGeneration.from_pretrained(
        "google-t5/t5-small", attn_implementation="eager"
    )
    source = {"source": torch.tensor([[9, 8, 7, 6, 1]])}
    encoder_decoder(model, source, {"source": {1: "length"}}, folder)


def tiny_whisper() -> Any:
    return transformers.WhisperForConditionalGeneration.from_pretrained(
        "openai/whisper-tiny", attn_implementation="eager"
    )


def whisper(folder: Path) -> None:
    encoder_decoder(tiny_whisper(), {"source": torch.zeros(1, 80, 3000)}, {}, folder)


def whisper_graphs(folder: Path) -> None:
    """The encoder ends with the cross-attention cache, which the decoder only reads."""
    model, ids, source = tiny_whisper(), torch.tensor([[0, 5]]), torch.zeros(1, 80, 3000)
    layers = model.config.decoder_layers
    with torch.no_grad():
        encoded = model.get_encoder()(source)[0]
        _, *past = decoder_step(model, ids, encoded)

    def encode(mel: torch.Tensor) -> Any:
        return decoder_step(model, ids, model.get_encoder()(mel)[0])[1 + 2 * layers :]

    def decode(tokens: torch.Tensor, *cache: torch.Tensor) -> Any:
        return decoder_step(model, tokens, encoded, *cache)[: 1 + 2 * layers]

    crossed = cache_names("present", layers, "encoder.")
    export(Wrapper(model, encode), folder / "encoder.onnx", {"source": source}, crossed, {})
    own = cache_names("past_key_values", layers, "decoder.")
    names = own + cache_names("past_key_values", layers, "encoder.")
    export(
        Wrapper(model, decode),
        folder / "decoder.onnx",
        {"input_ids": ids, **dict(zip(names, past, strict=True))},
        ["logits", *cache_names("present", layers, "decoder.")],
        {"input_ids": {1: "length"}} | {name: {2: "past"} for name in own},
    )


def wav2vec2(folder: Path) -> None:
    model = transformers.AutoModelForCTC.from_pretrained("facebook/wav2vec2-base-960h")
    module = Wrapper(model, lambda audio: model(audio).logits)
    inputs = {"audio": torch.randn(1, 8000)}
    export(module, folder / "model.onnx", inputs, ["logits"], {"audio": {1: "samples"}})


def sst2(folder: Path) -> None:
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    )
    inputs = {
        "input_ids": torch.full((2, 5), 7),
        "attention_mask": torch.tril(torch.ones(2, 5), 3).long(),
    }
    axes = {name: {0: "batch", 1: "length"} for name in inputs}
    export(Wrapper(model, lambda *x: model(*x)[0]), folder / "model.onnx", inputs, ["logits"], axes)


IMAGE_AXES = {"image": {2: "height", 3: "width"}}


def detr(folder: Path) -> None:
    model = transformers.AutoModelForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    module = Wrapper(model, lambda image: model(image)[:2])
    inputs = {"image": torch.randn(1, 3, 96, 128)}
    export(module, folder / "model.onnx", inputs, ["logits", "boxes"], IMAGE_AXES)


def resnet50(folder: Path) -> None:
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    inputs = {"image": torch.randn(1, 3, 224, 224)}
    export(Wrapper(model, lambda x: model(x)[0]), folder / "model.onnx", inputs, ["logits"], {})


def yolo(folder: Path) -> None:
    from detector import Detector

    torch.manual_seed(0)
    model = Detector().calibrated()
    inputs = {"image": torch.rand(1, 3, 96, 128)}
    export(model, folder / "model.onnx", inputs, ["boxes", "scores"], IMAGE_AXES)
    export(
        Wrapper(model, model.detect), folder / "nms.onnx", inputs, ["boxes", "scores"], IMAGE_AXES
    )


EXPORTS: dict[str, Callable[[Path], None]] = {
    "gpt2": lambda folder: language_model("openai-community/gpt2", folder),
    "smollm2": lambda folder: language_model("HuggingFaceTB/SmolLM2-135M-Instruct", folder),
    "t5": t5,
    "whisper": whisper,
    "whisper_graphs": whisper_graphs,
    "wav2vec2": wav2vec2,
    "detr": detr,
    "resnet50": resnet50,
    "yolo": yolo,
    "sst2": sst2,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(EXPORTS))
    wanted = parser.parse_args().models
    for name in EXPORTS:
        is_wanted = any(name.startswith(start) or start.startswith(name) for start in wanted)
        if not is_wanted or export_folder(name).exists():
            continue
        print(f"exporting {name}", file=sys.stderr, flush=True)
        unfinished = export_folder(name).with_suffix(".partial")
        unfinished.mkdir(parents=True, exist_ok=True)
        EXPORTS[name](unfinished)
        shutil.move(unfinished, export_folder(name))


if __name__ == "__main__":
    main()
