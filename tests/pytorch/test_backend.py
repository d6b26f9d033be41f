"""Options, weights, threads and errors."""

import gc
import weakref
from pathlib import Path

import pytest
import torch
from torch import nn

import tenon
from tenon.pytorch import EagerFallbackWarning
from torch_helpers import assert_close, strictly


def with_lacking_operators(x):
    return torch.lgamma(x.exp()[1:]).sin().T @ torch.linalg.inv(x)[1:] + x


@pytest.mark.parametrize("dynamic", [False, True])
def test_lacking_operators_run_in_eager_mode_with_one_warning(dynamic):
    x = torch.randn(4, 4, requires_grad=True)
    compiled = torch.compile(with_lacking_operators, backend="tenon", dynamic=dynamic)
    with pytest.warns(EagerFallbackWarning, match="digamma.*lgamma.*linalg_inv") as caught:
        results = compiled(x), with_lacking_operators(x)
        assert_close(*results)
        assert_close(*(torch.autograd.grad(y.sum(), x) for y in results))
    assert [each.category for each in caught].count(EagerFallbackWarning) == 1


@pytest.mark.parametrize(
    ("function", "device", "options", "message"),
    [
        (with_lacking_operators, "cpu", {}, "strict is set: aten.lgamma"),
        (lambda x: (x * 1j).tan(), "cpu", {}, r"aten.tan.default \(complex numbers"),
        (lambda x: x + 1, "meta", {}, 'on the device "meta"'),
        (lambda x: x.to("meta") + 1, "cpu", {}, 'on the device "meta"'),
        (lambda x: x + 1, "cpu", {"frieze": True}, "unknown option frieze"),
        (lambda x: x + 1, "cpu", {"donate": ["x"]}, "donate does not apply"),
    ],
)
def test_errors_name_their_cause(function, device, options, message):
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=message) as caught:
        strictly(function, **options)(torch.eye(3, device=device))
    assert isinstance(caught.value.inner_exception, tenon.Error)


@pytest.mark.parametrize("index", [-1, 5])
def test_an_index_out_of_range_is_an_error(index):
    with pytest.raises(tenon.Error, match=r"embedding.*out of range"):
        strictly(nn.Embedding(5, 3))(torch.tensor([0, index]))


def test_a_mode_is_accepted():
    compiled = torch.compile(lambda x: x * 2, backend="tenon", mode="max-autotune")
    assert compiled(torch.ones(2)).tolist() == [2, 2]


def test_the_compiler_gets_its_options():
    models = []
    for level in (0, 1):
        strictly(lambda x: x.exp() + 1, opt_level=level, on_compile=models.append)(torch.ones(9))
    assert len(models[0].report()["steps"]) > len(models[1].report()["steps"]) == 1


def test_a_second_compile_comes_from_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TENON_CACHE_DIR", str(tmp_path))
    for _ in range(2):
        torch.compiler.reset()
        assert strictly(lambda x: x * 3, dynamic=True)(torch.ones(2)).tolist() == [3, 3]
        assert len(list(tmp_path.glob("*.tenon"))) == 1


@pytest.mark.parametrize("options", [{"freeze": True}, {}])
@torch.no_grad()
def test_weights_and_constants_go_to_disk_only_if_asked(options, tmp_path, monkeypatch):
    monkeypatch.setenv("TENON_CACHE_DIR", str(tmp_path))
    function = nn.Linear(3, 3) if options else lambda x: x * torch.tensor([3.0, 1.0, 4.0])
    strictly(function, **options)(torch.ones(3))
    assert not list(tmp_path.iterdir())
    strictly(function, cache=True, **options)(torch.ones(3))
    assert len(list(tmp_path.iterdir())) == 1


def test_python_numbers_may_change():
    compiled = strictly(lambda x, count, scale: x * scale + count, dynamic=True)
    for count, scale in [(3, 0.5), (-4, 1.5), (2**40, 2.5)]:
        assert_close(compiled(torch.ones(2), count, scale), torch.ones(2) * scale + count)


def small_model():
    model = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8))
    model(torch.randn(4, 8))
    return model.eval()


@pytest.mark.parametrize("freeze", [False, True])
@torch.no_grad()
def test_new_weights_and_other_modules_of_the_class_are_seen(freeze):
    first, second, x = small_model(), small_model(), torch.randn(4, 8)
    models = []
    options = {"freeze": freeze, "on_compile": models.append}
    for module in (first, second, first):
        assert_close(strictly(module, **options)(x), module(x))
    assert [len(model.inputs) for model in models] == ([1, 1] if freeze else [7])
    first.load_state_dict(second.state_dict())
    assert_close(strictly(first, **options)(x), second(x))


def fused_step(module):
    for weight in module.parameters():
        weight.grad = torch.ones_like(weight)
    torch.optim.AdamW(module.parameters(), lr=0.5, fused=True).step()


def update_statistics(module):
    module.train()(torch.randn(4, 8) + 5)
    module.eval()


def write_data(module):
    module[0].weight.data.mul_(2)


def write_array(module):
    module[0].bias.detach().numpy()[0] = 9


def made_for_inference():
    with torch.inference_mode():
        return small_model()


@pytest.mark.parametrize(
    ("make", "write"),
    [
        *((small_model, each) for each in (fused_step, update_statistics, write_data, write_array)),
        (made_for_inference, torch.inference_mode()(lambda module: module[0].weight.mul_(2))),
        (lambda: small_model().share_memory(), fused_step),
    ],
)
@torch.no_grad()
def test_every_frozen_model_sees_a_write_that_raises_no_version(make, write):
    module, x = make(), torch.randn(4, 8)
    first, second = strictly(module, freeze=True), strictly(lambda x: module(x) * 1, freeze=True)
    for _ in range(3):
        assert_close([first(x), second(x)], [module(x)] * 2)
        write(module)


@torch.no_grad()
def test_reading_frozen_weights_costs_no_compile_and_a_call_reads_none(monkeypatch):
    module, x, models = small_model(), torch.randn(4, 8), []
    compiled = strictly(module, freeze=True, on_compile=models.append)
    for _ in range(2):
        module[0].weight.detach().numpy().sum()
        compiled(x)
    monkeypatch.delattr("tenon.pytorch.weights._digest")
    assert_close(compiled(x), module(x))
    assert_close(compiled(x), module(x))
    assert len(models) == 1


@torch.no_grad()
def test_a_frozen_model_goes_with_its_weights():
    module, models = small_model(), weakref.WeakSet()
    strictly(module, freeze=True, on_compile=models.add)(torch.randn(4, 8))
    assert len(models) == 1
    module[0].weight = nn.Parameter(torch.eye(8))
    gc.collect()
    assert len(models) == 0


@pytest.mark.parametrize("replaces", [False, True])
@torch.no_grad()
def test_weights_that_keep_changing_stop_being_frozen(replaces):
    module, x, models = nn.Linear(4, 4), torch.randn(4), []
    compiled = strictly(module, freeze=True, on_compile=models.append)
    with pytest.warns(UserWarning, match="keep changing"):
        for _ in range(14):
            if replaces:
                module.bias = nn.Parameter(module.bias + 1)
            else:
                module.bias += 1
            assert_close(compiled(x), module(x))
    assert len(models) <= 10


def test_freezing_leaves_training_alone():
    module = nn.Linear(3, 2)
    with pytest.warns(UserWarning, match="freeze has no effect"):
        strictly(module, freeze=True)(torch.ones(3)).sum().backward()
    assert_close(module.weight.grad, torch.ones(2, 3))


def test_runs_use_the_threads_of_pytorch():
    def thread_ids():
        return {path.name for path in Path("/proc/self/task").iterdir()}

    models, x, before = [], torch.randn(300, 300), torch.get_num_threads()
    compiled = strictly(lambda x: x @ x, on_compile=models.append)
    try:
        results = []
        for count in (1, 5):
            torch.set_num_threads(count)
            torch.ones(1_000_000).exp()
            existing = thread_ids()
            results.append(compiled(x))
    finally:
        torch.set_num_threads(before)
    assert [model.threads for model in models] == [1, 5]
    assert len(thread_ids() - existing) < 4
    assert torch.equal(*results)
    assert_close(results[0], x @ x)
