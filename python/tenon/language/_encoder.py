"""An encoder with its text, pooled as its files of sentence-transformers say."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tenon._core import Error, RequestTooLong
from tenon._model import Model
from tenon.language._description import describe_files, parsed, reading
from tenon.language._prompts import Array, Prompt, is_one_prompt, tokens_of
from tenon.language._text import Text

POOLING_FILE = "1_Pooling/config.json"
# The inputs and outputs of a run still have room for padding, though none of it is computed.
BATCH_POSITIONS = 8192

# By the name in newer files: the flag of older ones, and what it does with one text's vectors.
_POOLINGS: dict[str, tuple[str, Callable[[Array], Any]]] = {
    "cls": ("cls_token", lambda rows: rows[0]),
    "max": ("max_tokens", lambda rows: rows.max(0)),
    "mean": ("mean_tokens", lambda rows: rows.mean(0)),
    "mean_sqrt_len_tokens": ("mean_sqrt_len_tokens", lambda rows: rows.sum(0) / len(rows) ** 0.5),
    "weightedmean": (
        "weightedmean_tokens",
        lambda rows: np.average(rows, 0, np.arange(1, len(rows) + 1)),
    ),
    "lasttoken": ("lasttoken", lambda rows: rows[-1]),
}


def _poolings(files: Mapping[str, str]) -> list[Callable[[Array], Any]]:
    """Their results are joined. The default is the mean."""
    config = parsed(files, POOLING_FILE)
    flagged = [name for name, (flag, _) in _POOLINGS.items() if config.get(f"pooling_mode_{flag}")]
    names = config.get("pooling_mode") or flagged or "mean"
    with reading(POOLING_FILE):
        return [_POOLINGS[name][1] for name in ([names] if isinstance(names, str) else names)]


def _normalises(files: Mapping[str, str]) -> bool:
    if "modules.json" not in files:
        return True  # as OpenAI's embeddings are
    with reading("modules.json"):
        kinds = [module["type"].rpartition(".")[2] for module in json.loads(files["modules.json"])]
    if unknown := set(kinds) - {"Transformer", "Pooling", "Normalize"}:
        raise Error(f"modules.json: the module {min(unknown)} is not supported")
    if "Pooling" in kinds and POOLING_FILE not in files:
        raise Error(f"modules.json names a pooling, but there is no {POOLING_FILE}")
    return "Normalize" in kinds


def _context(files: Mapping[str, str]) -> int:
    config = parsed(files, "config.json")
    with reading("the model's longest length"):
        positions = config.get("max_position_embeddings", 512)
        if config.get("model_type") in ("roberta", "xlm-roberta", "camembert", "mpnet"):
            positions -= 2  # their positions start after the padding token's number
        limits = [
            parsed(files, "sentence_bert_config.json").get("max_seq_length"),
            parsed(files, "tokenizer_config.json").get("model_max_length"),
        ]
        return int(min([positions, *filter(None, limits)]))


def batches(prompts: Sequence[list[int]]) -> Iterator[Sequence[list[int]]]:
    """Cuts them, in order, into runs of a bounded size."""
    start = longest = 0
    for index, prompt in enumerate(prompts):
        longest = max(longest, len(prompt))
        if index > start and (index - start + 1) * longest > BATCH_POSITIONS:
            yield prompts[start:index]
            start, longest = index, len(prompt)
    if prompts:
        yield prompts[start:]


class Encoder:
    """Turns each text into one vector."""

    def __init__(self, compiled: Model, files: Mapping[str, str]) -> None:
        """`files` are the contents of those in the model's folder, by name."""
        self.compiled = compiled
        self.context = _context(files)
        self._text = Text(describe_files(files))
        self._poolings = _poolings(files)
        self._normalises = _normalises(files)
        self._lowers = parsed(files, "sentence_bert_config.json").get("do_lower_case")
        if parsed(files, "config_sentence_transformers.json").get("default_prompt_name"):
            raise Error("config_sentence_transformers.json: default_prompt_name is not supported")
        config = parsed(files, "config.json")
        self.vocabulary_size: int = config.get("vocab_size") or len(self._text.description.pieces)
        self._inputs = {info.name: info.dtype for info in compiled.inputs}
        if unknown := self._inputs.keys() - {"input_ids", "attention_mask", "token_type_ids"}:
            raise Error(f'an encoder has no input "{min(unknown)}"')
        output = compiled.outputs[0]
        if len(output.shape or ()) != 3 or output.name == "logits":
            raise Error(f'the output "{output.name}" does not hold a vector for each token')
        self._output = output.name
        self.dimensions: int = self._embed_batch([[0]]).shape[1]

    def encode(self, prompt: Prompt) -> list[int]:
        """The tokens that `embed` makes of this text."""
        if self._lowers and isinstance(prompt, str):
            prompt = prompt.lower()
        tokens = tokens_of(prompt, self._text, self.vocabulary_size)
        if len(tokens) > self.context:
            raise RequestTooLong(
                f"the text has {len(tokens)} tokens, and the model's context is {self.context}"
            )
        return tokens

    def embed(self, prompts: Any) -> Array:
        """f32[len(prompts), dimensions], or f32[dimensions] for a prompt that is not in a list."""
        if is_one_prompt(prompts):
            return self._embed_batch([self.encode(prompts)]).reshape(-1)
        parts = map(self._embed_batch, batches([self.encode(prompt) for prompt in prompts]))
        return np.concatenate([np.empty((0, self.dimensions), np.float32), *parts])

    def _embed_batch(self, prompts: Sequence[list[int]]) -> Array:
        lengths = np.array([len(prompt) for prompt in prompts])
        mask = np.arange(lengths.max()) < lengths[:, None]
        tokens = np.zeros(mask.shape, np.int64)
        tokens[mask] = np.concatenate(prompts)
        feed = {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}
        inputs = {name: feed[name].astype(dtype) for name, dtype in self._inputs.items()}
        states = self.compiled.run(inputs)[self._output].astype(np.float32, copy=False)
        pooled = [
            np.concatenate([pool(rows[:length]) for pool in self._poolings])
            for rows, length in zip(states, lengths, strict=True)
        ]
        vectors = np.array(pooled, np.float32)
        if self._normalises:
            vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        return vectors
