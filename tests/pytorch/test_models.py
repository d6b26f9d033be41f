"""Small configurations of common models. bench/pytorch.py checks the full-size ones."""

import copy

import pytest
import torch
import torchvision
import transformers
from torch import nn

from torch_helpers import assert_close, assert_like_eager, strictly

ENCODER = {
    "hidden_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 64,
}


def with_statistics(model, x):
    model(x)
    return model.eval()


@pytest.mark.parametrize("freeze", [False, True])
def test_residual_and_inverted_blocks(freeze):
    model = nn.Sequential(
        nn.Conv2d(3, 16, 7, 2, 3),
        nn.MaxPool2d(3, 2, 1),
        torchvision.models.resnet.BasicBlock(16, 16),
        torchvision.models.mobilenetv2.InvertedResidual(16, 24, 2, 3),
        nn.AdaptiveAvgPool2d(1),
    )
    x = torch.randn(2, 3, 32, 32)
    assert_like_eager(with_statistics(model, x), x, freeze=freeze)


def test_vit():
    config = transformers.ViTConfig(image_size=16, patch_size=4, **ENCODER)
    model = transformers.ViTModel(config).eval()
    assert_like_eager(lambda x: model(x).last_hidden_state, torch.randn(2, 3, 16, 16))


def test_bert_serves_every_size_with_one_model():
    model = transformers.BertModel(transformers.BertConfig(vocab_size=50, **ENCODER)).eval()
    models = []
    compiled = strictly(model, dynamic=True, on_compile=models.append)
    for shape in [(2, 7), (3, 20), (5, 4)]:
        ids = torch.randint(50, shape)
        with torch.no_grad():
            assert_close(compiled(ids, ids > 5)[0], model(ids, ids > 5)[0])
    (only,) = models
    assert only.report()["fusions"]["attention"] == 1


@pytest.mark.parametrize("norm_first", [False, True])
def test_the_fused_layers_of_torch_nn(norm_first):
    layer = nn.TransformerEncoderLayer(
        16, 2, 32, 0, "gelu", batch_first=True, norm_first=norm_first
    ).eval()
    padding = torch.arange(5) >= torch.tensor([[5], [3]])
    ahead = torch.ones(5, 5, dtype=torch.bool).triu(1)

    def function(x):
        x = layer(layer(x, src_key_padding_mask=padding), ahead)
        return layer.self_attn(x, x, x)

    models = []
    assert_like_eager(function, torch.randn(2, 5, 16), on_compile=models.append)
    assert models[0].report()["fusions"]["attention"] == 2


def test_gpt2():
    config = transformers.GPT2Config(vocab_size=50, n_embd=32, n_layer=1, n_head=2)
    model = transformers.GPT2LMHeadModel(config).eval()
    assert_like_eager(lambda ids: model(ids).logits, torch.randint(50, (2, 9)), freeze=True)


TRAINED = {
    "mlp": lambda: (nn.Sequential(nn.Linear(12, 32), nn.ReLU(), nn.Linear(32, 5)), [12]),
    "cnn": lambda: (
        nn.Sequential(
            *(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(8, 8, 3, 2), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(32, 5)),
        ),
        [3, 12, 12],
    ),
    "transformer": lambda: (nn.TransformerEncoderLayer(16, 2, 32, 0, batch_first=True), [6, 16]),
}


@pytest.mark.parametrize(("name", "dynamic"), [*((name, False) for name in TRAINED), ("cnn", None)])
def test_training_reaches_the_weights_and_buffers_of_eager_mode(name, dynamic):
    reference, shape = TRAINED[name]()
    model = copy.deepcopy(reference)
    for module, forward in ((reference, reference), (model, strictly(model, dynamic))):
        torch.manual_seed(1)
        optimiser = torch.optim.SGD(module.parameters(), lr=0.05)
        for step in range(20):
            y = forward(torch.randn(8 if dynamic is False else 8 + step % 3, *shape))
            optimiser.zero_grad()
            nn.functional.mse_loss(y, torch.randn(y.shape)).backward()
            optimiser.step()
    assert_close(model.state_dict(), reference.state_dict())


def test_an_optimiser_step_compiles():
    def train(wrap):
        weight = torch.arange(4.0, requires_grad=True)
        step = wrap(torch.optim.Adam([weight], lr=0.1).step)
        for _ in range(3):
            weight.grad = weight.detach().cos()
            step()
        return weight

    compiled = train(lambda step: torch.compile(step, backend="tenon", options={"strict": True}))
    assert_close(compiled, train(lambda step: step))


def test_autocast():
    model = nn.Sequential(nn.Conv2d(4, 8, 3), nn.Flatten(), nn.LayerNorm(32), nn.Linear(32, 4))
    x = torch.randn(3, 4, 4, 4)
    with torch.autocast("cpu"):
        results = strictly(model)(x), model(x)
    assert results[0].dtype == torch.bfloat16
    assert_close(*results, tolerance=2**-6)
    gradients = (torch.autograd.grad(y.sum(), model[0].weight)[0] for y in results)
    assert_close(*gradients, tolerance=2**-5)
