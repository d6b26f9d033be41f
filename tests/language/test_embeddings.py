"""Encoders, in Python and behind `/v1/embeddings`, against ONNX Runtime on one text at a time."""

import asyncio

import numpy as np
import onnx
import openai
import pytest

import tenon
from helpers import assert_close, model_from, onnx_runtime, random
from tenon.language.server._embeddings import Batcher
from text_models import byte_level_tokenizer, library_tokenizer, serving, text_files, write_files

TEXTS = ["the thing in the room", "a", "naïve café"]
MODEL = model_from(
    """g (int64[batch,length] input_ids, int64[batch,length] attention_mask) => (states) {
        x = Gather(table, input_ids)
        keys = Transpose<perm=[0,2,1]>(x)
        scores = MatMul(x, keys)
        seen = Cast<to=9>(attention_mask)
        seen_by_all = Unsqueeze(seen, one)
        masked = Where(seen_by_all, scores, low)
        shares = Softmax(masked)
        mixed = MatMul(shares, x)
        states = MatMul(mixed, w) }""",
    table=random(264, 16) / 4,
    w=random(16, 8),
    one=np.int64([1]),
    low=np.float32(-np.inf),
)


def write_encoder(folder, files):
    config = {"architectures": ["BertModel"], "max_position_embeddings": 64}
    write_files(folder, text_files(byte_level_tokenizer()) | {"config.json": config} | files)
    onnx.save(MODEL, folder / "model.onnx")
    return folder


def states_of(text):
    tokens = np.array([library_tokenizer(byte_level_tokenizer()).encode(text).ids])
    return onnx_runtime(MODEL, {"input_ids": tokens, "attention_mask": np.ones_like(tokens)})[0][0]


def unit_means(texts):
    means = np.array([states_of(text).mean(0) for text in texts])
    return means / np.linalg.norm(means, axis=1, keepdims=True)


def modules(*kinds):
    return {"modules.json": [{"type": f"sentence_transformers.models.{kind}"} for kind in kinds]}


def test_the_files_of_sentence_transformers_decide(tmp_path):
    files = modules("Transformer", "Pooling") | {
        "1_Pooling/config.json": {"pooling_mode_cls_token": True, "pooling_mode_max_tokens": True},
        "sentence_bert_config.json": {"max_seq_length": 32},
    }
    encoder = tenon.language.load(write_encoder(tmp_path, files))
    expected = [np.concatenate([rows[0], rows.max(0)]) for rows in map(states_of, TEXTS)]
    assert_close(encoder.embed(TEXTS), expected)
    assert_close(encoder.embed(TEXTS[0]), expected[0])
    with pytest.raises(tenon.language.RequestTooLong, match="context is 32"):
        encoder.embed("a" * 32)
    with pytest.raises(tenon.Error, match="the module Dense is not supported"):
        tenon.language.load(write_encoder(tmp_path, modules("Transformer", "Dense")))


def test_waiting_requests_share_a_run_and_a_dropped_one_leaves(tmp_path):
    encoder = tenon.language.load(write_encoder(tmp_path, {}))
    batcher = Batcher(encoder)

    async def together():
        tasks = [asyncio.create_task(batcher.embed([encoder.encode(text)])) for text in TEXTS * 2]
        await asyncio.sleep(0)
        tasks.pop().cancel()
        return await asyncio.gather(*tasks)

    assert_close(np.concatenate(asyncio.run(together())), unit_means(TEXTS * 2)[:-1])
    assert batcher.statistics()["steps"] == 1


def test_the_server_gives_floats_and_base64(tmp_path):
    with serving(write_encoder(tmp_path, {}), "--name", "e") as address:
        client = openai.OpenAI(base_url=f"{address}/v1", api_key="none", max_retries=0)
        for options in ({"encoding_format": "float"}, {}):  # the client's default is base64
            reply = client.embeddings.create(model="e", input=TEXTS * 200, **options)
            vectors = np.float32([item.embedding for item in reply.data])
            assert_close(vectors, np.tile(unit_means(TEXTS), (200, 1)))
            assert reply.usage.prompt_tokens == 200 * sum(len(states_of(text)) for text in TEXTS)
        with pytest.raises(openai.BadRequestError, match="context is 64"):
            client.embeddings.create(model="e", input="a" * 64)
        with pytest.raises(openai.BadRequestError, match="dimensions"):
            client.embeddings.create(model="e", input="a", dimensions=4)
        with pytest.raises(openai.BadRequestError, match="is an encoder"):
            client.chat.completions.create(model="e", messages=[{"role": "user", "content": "a"}])
