"""The sweep's networks, with random weights: torchvision's classifiers and small transformers."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
import torchvision
import transformers

Inputs = dict[str, torch.Tensor]


class Network(NamedTuple):
    module: torch.nn.Module
    # The first is exported. The others differ in every size that is meant to be symbolic.
    feeds: list[Inputs]


CLASSIFIERS = """alexnet convnext_tiny densenet121 efficientnet_b0 efficientnet_v2_s googlenet
    inception_v3 maxvit_t mnasnet0_5 mobilenet_v2 mobilenet_v3_small regnet_x_400mf regnet_y_400mf
    resnet18 resnext50_32x4d shufflenet_v2_x0_5 squeezenet1_1 swin_t swin_v2_t vgg11 vit_b_32
    wide_resnet50_2""".split()  # noqa: SIM905
ONE_RESOLUTION = {"maxvit_t", "vit_b_32"}
WITH_SIDE_HEADS = {"googlenet", "inception_v3"}

TEXT = """albert bert bloom convbert deberta-v2 distilbert electra falcon gemma2 gpt2 gpt_neox gptj
    llama mamba mistral mixtral mobilebert modernbert mpnet opt phi qwen3 roberta roformer
    """.split()  # noqa: SIM905
TEXT_TO_TEXT = ["bart", "t5"]
IMAGE = ["dinov2", "mobilevit", "segformer"]
AUDIO = ["wav2vec2"]

# Each configuration takes those of these that it has.
SMALL = {
    "vocab_size": 200,
    **dict.fromkeys(["hidden_size", "embedding_size", "d_model", "word_embed_proj_dim"], 64),
    **dict.fromkeys(["intermediate_size", "hidden_dim", "ffn_dim", "d_ff"], 96),
    **dict.fromkeys(["encoder_ffn_dim", "decoder_ffn_dim"], 96),
    **dict.fromkeys(["num_hidden_layers", "decoder_layers", "num_decoder_layers"], 2),
    **dict.fromkeys(["num_attention_heads", "decoder_attention_heads"], 4),
    **dict.fromkeys(["head_dim", "d_kv", "rotary_dim"], 16),
    "num_key_value_heads": 2,
    "num_local_experts": 4,
    "sliding_window": 8,
    "pad_token_id": 0,
}


class FirstOutput(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model = model
        self.names = names

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


def images(name: str, sizes: list[tuple[int, int, int]]) -> list[Inputs]:
    return [{name: torch.randn(batch, 3, height, width)} for batch, height, width in sizes]


def calibrated(module: torch.nn.Module, feeds: list[Inputs]) -> Network:
    """A head of zeros would hide every fault, and so would a signal that dies out on the way."""
    for layer in module.modules():
        if isinstance(layer, torch.nn.Linear) and not layer.weight.any():
            layer.reset_parameters()
    norms = [layer for layer in module.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    for layer in norms:
        layer.momentum = 1
    if norms:
        with torch.no_grad():
            module.train()(*feeds[0].values())
    return Network(module.eval(), feeds)


def classifier(name: str) -> Network:
    options = {"init_weights": True, "aux_logits": False} if name in WITH_SIDE_HEADS else {}
    module = torchvision.models.get_model(name, **options)
    other = (224, 224) if name in ONE_RESOLUTION else (256, 192)
    feeds = images("image", [(2, 224, 224), (1, *other)])
    return calibrated(module, feeds)


def tokens(batch: int, length: int, has_decoder: bool) -> Inputs:
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[1:, -2:] = 0
    feed = {"input_ids": torch.randint(3, 200, (batch, length)), "attention_mask": mask}
    if has_decoder:
        feed["decoder_input_ids"] = torch.randint(3, 200, (batch, length - 2))
    return feed


def transformer(name: str) -> Network:
    usual = transformers.AutoConfig.for_model(name)
    stored = usual.to_dict()
    small = {usual.attribute_map.get(key, key): size for key, size in SMALL.items()}
    small = {key: size for key, size in small.items() if isinstance(stored.get(key), int)}
    config = transformers.AutoConfig.for_model(name, **small)
    config.use_cache = False
    if name in IMAGE:
        feeds = images("pixel_values", [(2, 128, 128), (1, 192, 256)])
    elif name in AUDIO:
        feeds = [{"input_values": torch.randn(*shape)} for shape in [(2, 4000), (1, 6100)]]
    else:
        feeds = [tokens(*shape, name in TEXT_TO_TEXT) for shape in [(2, 12), (1, 7), (3, 21)]]
    model = transformers.AutoModel.from_config(config)
    return calibrated(FirstOutput(model, list(feeds[0])), feeds)


NETWORKS: dict[str, Callable[[], Network]] = {
    **{f"torchvision/{name}": partial(classifier, name) for name in CLASSIFIERS},
    **{
        f"transformers/{name}": partial(transformer, name)
        for name in TEXT + TEXT_TO_TEXT + IMAGE + AUDIO
    },
}
