"""Keeps the name of a special token as plain text when it comes from a message.

A template mixes its own names with the messages' text. So before it runs, the first character of
each name in a message is swapped for a lone surrogate, which valid text never has. The names that
are left afterwards are the template's. They become secret aliases, the surrogates are swapped back,
and a copy of the tokenizer that knows only the aliases reads the whole text. So what surrounds a
special token is tokenised exactly as usual.
"""

import re
import secrets

from tenon._core import Error
from tenon.language._description import Json

_SURROGATES = range(0xDC00, 0xE000)  # only the low ones, since JSON would join a pair


class SpecialTokens:
    def __init__(self, tokenizer: Json) -> None:
        self._tokenizer = tokenizer
        names = [token["content"] for token in tokenizer["added_tokens"] if token["special"]]
        names = sorted(filter(None, names), key=len, reverse=True)
        firsts = sorted({name[0] for name in names})
        if len(firsts) > len(_SURROGATES):
            raise Error("the tokenizer's special tokens start with too many different characters")
        self._masks = dict(zip(firsts, map(chr, _SURROGATES), strict=False))
        self._unmasks = {ord(mask): first for first, mask in self._masks.items()}
        self._name = re.compile("|".join(map(re.escape, names)) or "(?!)")
        self._longest = len(names[0]) if names else 0
        self._beginnings = {
            name[:end] for name in names if not name[0].isalnum() for end in range(1, len(name))
        }
        secret = secrets.token_hex(16)
        self._aliases = {name: f"<{secret}{index}>" for index, name in enumerate(names)}

    def mask(self, text: str) -> str:
        starts = []
        found = self._name.search(text)
        while found:
            starts.append(found.start())
            found = self._name.search(text, found.start() + 1)  # names may overlap
        # Whatever the template puts next could complete a name.
        end = len(text.rstrip())
        tail = range(max(end - self._longest, 0), end)
        starts += [start for start in tail if text[start:end] in self._beginnings]
        if not starts:
            return text
        characters = list(text)
        for start in starts:
            characters[start] = self._masks[text[start]]
        return "".join(characters)

    def has_masks(self, text: str) -> bool:
        return any(mask in text for mask in self._masks.values())

    def with_aliases(self, text: str) -> str:
        return self._name.sub(lambda name: self._aliases[name[0]], text).translate(self._unmasks)

    def tokenizer_of_aliases(self) -> Json:
        """Each token keeps its number."""

        def renamed(token: str) -> str:
            return self._aliases.get(token, token)

        def is_plain(merge: str | list[str]) -> bool:
            parts = merge.split(" ") if isinstance(merge, str) else merge
            return self._aliases.keys().isdisjoint([*parts, "".join(parts)])

        model = dict(self._tokenizer["model"])
        if isinstance(model["vocab"], list):
            model["vocab"] = [[renamed(token), score] for token, score in model["vocab"]]
        else:
            model["vocab"] = {renamed(token): number for token, number in model["vocab"].items()}
        if "merges" in model:
            model["merges"] = list(filter(is_plain, model["merges"]))
        if model.get("unk_token"):
            model["unk_token"] = renamed(model["unk_token"])
        added = [
            token | {"content": renamed(token["content"]), "normalized": False}
            if token["special"]
            else token
            for token in self._tokenizer["added_tokens"]
        ]
        return self._tokenizer | {"model": model, "added_tokens": added, "post_processor": None}
