"""`tenon.language`: loading, and the forms of generation."""

import numpy as np
import pytest

import tenon
from helpers import python
from text_models import (
    END,
    HELLO,
    byte_level_tokenizer,
    library_tokenizer,
    sentence_piece_tokenizer,
    text_files,
    write_decoder,
)

EIGHT = {"max_tokens": 8, "ignore_eos": True}


def test_the_package_is_imported_when_it_is_used():
    python("""
        import sys, tenon
        assert "tenon.language" not in sys.modules
        tenon.language.load
        assert not {"tokenizers", "jinja2", "huggingface_hub", "fastapi"} & sys.modules.keys()
        assert "ml_dtypes" not in sys.modules
    """)


def test_greedy_tokens_are_the_largest_logits(chat_model):
    prompt = chat_model.encode("the thing")
    result = chat_model.generate("the thing", **EIGHT)
    logits = chat_model.logits(prompt + result.tokens)
    assert (logits.dtype, logits.shape) == (np.float32, (len(prompt) + 8, 272))
    assert logits[len(prompt) - 1 : -1].argmax(1).tolist() == result.tokens
    assert result.text == library_tokenizer(byte_level_tokenizer()).decode(result.tokens)
    assert (result.finish_reason, result.prompt_tokens) == ("length", len(prompt))


def test_every_form_of_a_prompt_gives_the_same(chat_model):
    tokens = chat_model.encode("in the")
    alone = chat_model.generate(tokens, **EIGHT).tokens
    results = [
        chat_model.generate(np.int32(tokens), **EIGHT),
        *chat_model.generate(["in the", tuple(tokens), list(np.array(tokens))], **EIGHT),
        *chat_model.generate(np.array([tokens, tokens]), **EIGHT),
    ]
    assert [result.tokens for result in results] == [alone] * 6
    assert chat_model.generate([]) == []


def test_a_stream_has_a_piece_for_each_token(chat_model):
    options = {"max_tokens": 40, "ignore_eos": True, "seed": 1}
    whole = chat_model.chat(HELLO, **options)
    assert whole.tokens == chat_model.generate(chat_model.encode_chat(HELLO), **options).tokens
    assert whole.tokens != chat_model.chat(HELLO, **options | {"seed": 2}).tokens
    pieces = list(chat_model.chat(HELLO, stream=True, **options))
    assert [piece.token for piece in pieces] == whole.tokens
    assert "".join(pieces) == whole.text
    assert [piece.finish_reason for piece in pieces] == [None] * 39 + ["length"]


def test_an_end_token_and_a_stop_string_end_the_text(chat_model):
    ended = chat_model.chat(HELLO, logit_bias={END: 100})
    assert (ended.text, ended.tokens, ended.finish_reason) == ("", [END], "stop")
    stopped = chat_model.generate("a", logit_bias={3 + ord("x"): 100}, stop="xxx")
    assert (stopped.text, len(stopped.tokens), stopped.finish_reason) == ("", 3, "stop")


def test_a_queue_takes_more_prompts_than_it_holds_and_a_closed_stream_leaves_it(chat_folder):
    model = tenon.language.load(chat_folder, max_running=1, max_waiting=1)
    prompts = [[token] for token in range(7)]
    alone = [model.generate(prompt, **EIGHT).tokens for prompt in prompts]
    assert [result.tokens for result in model.generate(prompts, **EIGHT)] == alone
    streams = [model.stream("a", ignore_eos=True) for _ in range(2)]
    with pytest.raises(tenon.language.QueueFull):
        model.generate("a")
    for stream in streams:
        stream.close()
        assert list(stream) == []


def test_a_saved_file_is_enough_to_chat(chat_model, tmp_path):
    chat_model.save(tmp_path / "m.tenon")
    loaded = tenon.language.load(tmp_path / "m.tenon", threads=1)
    assert loaded.chat(HELLO, **EIGHT).text == chat_model.chat(HELLO, **EIGHT).text
    with pytest.raises(tenon.Error, match="already compiled, so it takes no option precision"):
        tenon.language.load(tmp_path / "m.tenon", precision="int8")


def test_a_model_without_a_tokenizer_takes_numbers(chat_model, tmp_path):
    model = tenon.language.load(str(write_decoder(tmp_path, {}, context=1 << 16)))
    result = model.generate([5, 6], **EIGHT)
    assert (result.tokens, result.text) == (chat_model.generate([5, 6], **EIGHT).tokens, "")
    with pytest.raises(tenon.Error, match="no tokenizer"):
        model.generate("a")
    with pytest.raises(tenon.Error, match="no chat template"):
        model.chat(HELLO)


def test_only_a_message_loses_the_space_of_its_first_word(tmp_path):
    tokenizer = sentence_piece_tokenizer()
    model = tenon.language.load(write_decoder(tmp_path, text_files(tokenizer)))
    options = {"max_tokens": 2, "logit_bias": {tokenizer["model"]["vocab"]["▁the"]: 100}}
    assert model.chat(HELLO, **options).text == "the the"
    assert model.generate("the", **options).text == " the the"


@pytest.mark.parametrize(
    ("prompt", "options", "reason"),
    [
        ([[]], {}, "empty"),
        ([272], {}, "outside the vocabulary"),
        ([[1.5]], {}, "integer, not float"),
        (None, {}, "text or a list"),
        ([1] * (1 << 16), {}, "context"),
        ("a", {"temprature": 1}, "unknown option temprature"),
        ("a", {"max_tokens": "8"}, "max_tokens cannot be '8'"),
    ],
    ids=range(7),
)
def test_a_bad_request_says_why(chat_model, prompt, options, reason):
    with pytest.raises(tenon.Error, match=reason):
        chat_model.generate(prompt, **options)


@pytest.mark.parametrize("source", ["", "gpt2", "models/a.gguf", "./a/b", "a/b/c", "~/no/model"])
def test_a_mistyped_path_is_not_looked_up_on_the_hub(source):
    with pytest.raises(tenon.Error, match="no such file or folder, and a name on the hub is"):
        tenon.language.load(source)
