"""The models that gpu.py times, made from their configurations with seeded weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torchvision
import transformers

from export import FirstOutput, calibrated

Tensor = Any

# A round of the sentence encoder takes these lengths in turn.
LENGTHS = (24, 9, 61, 17, 128, 33, 90, 48)
PROMPT_TOKENS, NEW_TOKENS = 128, 64
# Small enough for the simulator.
TINY = {
    "vocab_size": 96,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}


@dataclass
class Case:
    """A round calls the model on each of `inputs`. A decoder reads its `prompt` before that."""

    model: Any
    inputs: list[Tensor]
    prompt: Tensor = None

    @property
    def has_changing_length(self) -> bool:
        return len({x.shape for x in self.inputs}) > 1


def tokens(config: Any, count: int) -> Tensor:
    return torch.randint(config.vocab_size, (1, count))


def encoder(config: Any, lengths: tuple[int, ...]) -> Case:
    model = FirstOutput(transformers.BertModel(config, add_pooling_layer=False), ["input_ids"])
    return Case(model, [tokens(config, length) for length in lengths])


def bert(is_tiny: bool) -> Case:
    return encoder(transformers.BertConfig(**TINY if is_tiny else {}), (16 if is_tiny else 128,))


def minilm(is_tiny: bool) -> Case:
    sizes = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6}
    config = transformers.BertConfig(**TINY if is_tiny else sizes)
    return encoder(config, LENGTHS[:2] if is_tiny else LENGTHS)


def resnet50(is_tiny: bool) -> Case:
    model = torchvision.models.resnet50()
    if is_tiny:
        stem = model.conv1, model.bn1, model.relu, model.maxpool
        model = torch.nn.Sequential(*stem, model.layer1[0], model.avgpool)
    calibrated(model)
    # As in a trained network, each block adds little. Otherwise it would multiply rounding errors.
    for block in model.modules():
        if isinstance(block, torchvision.models.resnet.Bottleneck):
            block.bn3.weight.data *= 0.2
    side = 16 if is_tiny else 224
    return Case(model, [torch.randn(1, 3, side, side)])


def smollm2(is_tiny: bool) -> Case:
    sizes = {
        "vocab_size": 49152,
        "hidden_size": 576,
        "intermediate_size": 1536,
        "num_hidden_layers": 30,
        "num_attention_heads": 9,
        "num_key_value_heads": 3,
    }
    config = transformers.LlamaConfig(
        **TINY | {"num_key_value_heads": 1} if is_tiny else sizes, tie_word_embeddings=True
    )
    before, count = (5, 3) if is_tiny else (PROMPT_TOKENS, NEW_TOKENS)
    later = [tokens(config, 1) for _ in range(count)]
    return Case(transformers.LlamaForCausalLM(config), later, tokens(config, before))


CASES: dict[str, Callable[[bool], Case]] = {
    make.__name__: make for make in (bert, minilm, resnet50, smollm2)
}


def make_case(name: str, is_tiny: bool) -> Case:
    torch.manual_seed(0)
    case = CASES[name](is_tiny)
    case.model.eval().requires_grad_(False)
    return case
