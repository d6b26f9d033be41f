"""Whole networks against ONNX Runtime."""

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

import tenon
from helpers import assert_close, check, model_from, onnx_runtime, random, step_kinds


@pytest.fixture(scope="module")
def minilm(tmp_path_factory):
    source = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    compiled = tmp_path_factory.mktemp("minilm") / "model.tenon"
    tenon.compile(source).save(compiled)
    return source, compiled


def text_batch(batch, length):
    generator = np.random.default_rng([batch, length])
    lengths = generator.integers(1, length + 1, (batch, 1))
    return {
        "input_ids": generator.integers(0, 30522, (batch, length)),
        "attention_mask": (np.arange(length) < lengths).astype(np.int64),
        "token_type_ids": generator.integers(0, 2, (batch, length)),
    }


@pytest.mark.parametrize(("batch", "length"), [(1, 1), (1, 512), (32, 1), (32, 37), (3, 129)])
def test_one_minilm_file_serves_all_sizes_with_the_same_bits_on_any_threads(minilm, batch, length):
    source, compiled = minilm
    inputs = text_batch(batch, length)
    one, two, three = (
        tenon.load(compiled, threads=threads).run(inputs)["last_hidden_state"]
        for threads in (1, 2, 3)
    )
    assert_close(one, onnx_runtime(source, inputs)[0], 1e-4)
    assert one.tobytes() == two.tobytes() == three.tobytes()


def test_minilm_with_one_mask_for_the_whole_batch(minilm):
    source, compiled = minilm
    inputs = text_batch(4, 9) | {"attention_mask": np.ones((1, 9), np.int64)}
    got = tenon.load(compiled).run(inputs)["last_hidden_state"]
    assert_close(got, onnx_runtime(source, inputs)[0], 1e-4)


def test_minilm_refuses_what_it_cannot_embed(minilm):
    model = tenon.load(minilm[1])
    with pytest.raises(
        tenon.Error, match=r"cannot broadcast f32\[1,513,384\] with f32\[1,512,384\]"
    ):
        model.run(text_batch(1, 513))
    with pytest.raises(tenon.Error, match=r"word_embeddings.*an index is out of range"):
        model.run(text_batch(1, 2) | {"input_ids": np.array([[5, 30522]])})


@pytest.mark.parametrize("target", ["native", "x86-64-v3"])
def test_a_convolutional_network_with_symbolic_sizes(target):
    network = model_from(
        """g (float[n,3,h,w] x) => (float[] y) {
            c1 = Conv<pads=[3,3,3,3], strides=[2,2]>(x, w1)
            n1 = BatchNormalization(c1, gamma, beta, mean, variance)
            r1 = Relu(n1)
            p = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1], strides=[2,2]>(r1)
            c2 = Conv<pads=[1,1,1,1], group=24>(p, w2, beta)
            r2 = HardSwish(c2)
            c3 = Conv<group=6>(r2, w3)
            sum = Add(c3, p)
            both = Concat<axis=1>(sum, r2)
            pooled = GlobalAveragePool(both)
            flat = Flatten(pooled)
            y = Gemm<transB=1>(flat, w4)
        }""",
        w1=random(24, 3, 7, 7),
        w2=random(24, 1, 3, 3),
        w3=random(24, 4, 1, 1),
        w4=random(10, 48),
        **{name: random(24, seed=i) for i, name in enumerate(["gamma", "beta", "mean"])},
        variance=random(24) ** 2 + 1,
    )
    images = [{"x": random(*shape)} for shape in [(1, 3, 64, 64), (2, 3, 37, 21), (1, 3, 1, 1)]]
    model = check(network, *images, oracle=onnx_runtime, target=target)
    assert len(step_kinds(model)) == 7  # the first lays the image out
    assert model.report()["copies"] == []
    assert model.report()["fusions"].items() >= {"fold_batch_norm": 1, "join_groups": 1}.items()
