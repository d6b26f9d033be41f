"""The forms that a prompt may take."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from tenon._core import Error
from tenon.language._text import Text

Array = np.ndarray[Any, Any]
Prompt = str | Sequence[int] | Array


def _listed(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def is_one_prompt(value: object) -> bool:
    """Otherwise it is a list of them."""
    value = _listed(value)
    if not isinstance(value, list | tuple):
        return True
    return len(value) > 0 and isinstance(value[0], Integral)


def tokens_of(prompt: object, text: Text, vocabulary_size: int) -> list[int]:
    tokens = text.encode(prompt) if isinstance(prompt, str) else _listed(prompt)
    if not isinstance(tokens, list | tuple | range):
        raise Error(f"a prompt is text or a list of token numbers, not {type(prompt).__name__}")
    if not tokens:
        raise Error("the prompt is empty")
    for token in tokens:
        if isinstance(token, bool) or not isinstance(token, int | np.integer):
            raise Error(f"a token is an integer, not {type(token).__name__}")
        if not 0 <= token < vocabulary_size:
            raise Error(f"token {token} is outside the vocabulary of {vocabulary_size}")
    return list(map(int, tokens))
