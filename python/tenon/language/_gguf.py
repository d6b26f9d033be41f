"""Rebuilds a tokenizer from a GGUF file's metadata, which has its vocabulary but not its rules."""

from enum import IntEnum
from typing import NamedTuple

from tenon._core import Error
from tenon.language._description import (
    Description,
    Json,
    added_token,
    byte_level_pieces,
    fallback_pieces,
    reading,
)

_METADATA = "the tokenizer in the GGUF file"
_SPACE = "\u2581"  # as SentencePiece writes it
_NAMED_TOKENS = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding"}
# The format has room for three end tokens, and converters often fill in only one.
_END_NAMES = {
    *("<|im_end|>", "<|endoftext|>", "<|end|>", "</s>", "<eos>", "<end_of_turn>"),
    *("<|eot_id|>", "<|eom_id|>", "<|end_of_text|>"),
}


class _Kind(IntEnum):
    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5


class _Split(NamedTuple):
    """How byte-level BPE cuts text into words: by each pattern in turn."""

    patterns: list[str]
    # A word that is a token is taken whole, even if no merges lead to it.
    takes_whole_words: bool = False
    adds_bos: bool = False
    normalizer: Json | None = None


_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_ENDING = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"


def _by_letters(digits: str) -> list[str]:
    return ["|".join([_ENDING, _LEAD + r"\p{L}+", digits, r" ?[^\s\p{L}\p{N}]+[\r\n]*", _SPACES])]


def _by_case(ending: str, digits: str) -> list[str]:
    words = [f"{_LEAD}{_UPPER}*{_LOWER}+{ending}", f"{_LEAD}{_UPPER}+{_LOWER}*{ending}"]
    return ["|".join([*words, digits, r" ?[^\s\p{L}\p{N}]+[\r\n/]*", _SPACES])]


_SPLITS = {
    name: split
    for names, split in {
        "default": _Split([r"[\p{P}$+<=>^~|]+", _GPT2, r"\p{N}+", "[0-9][0-9][0-9]"]),
        "gpt-2 phi-2 mpt olmo": _Split([_GPT2]),
        "smollm starcoder refact command-r": _Split([r"\p{N}", _GPT2]),
        "llama-bpe llama3 llama-v3 falcon3": _Split(_by_letters(r"\p{N}{1,3}"), True, True),
        "dbrx smaug-bpe": _Split(_by_letters(r"\p{N}{1,3}")),
        "qwen2 deepseek-r1-qwen": _Split(_by_letters(r"\p{N}"), normalizer={"type": "NFC"}),
        "tekken": _Split(_by_case("", r"\p{N}"), True, True),
        "gpt-4o": _Split(_by_case(_ENDING + "?", r"\p{N}{1,3}")),
    }.items()
    for name in names.split()
}


class _Vocabulary:
    def __init__(self, metadata: Json) -> None:
        prefix = "tokenizer.ggml."
        self.settings = {key.removeprefix(prefix): value for key, value in metadata.items()}
        self.model = self.settings.get("model")
        self.tokens: list[str] = self.settings.get("tokens", [])
        kinds = self.settings.get("token_type") or [_Kind.NORMAL] * len(self.tokens)
        self.kinds = [
            _Kind.CONTROL if token in _END_NAMES else kind
            for token, kind in zip(self.tokens, kinds, strict=True)
        ]

    def number_of(self, role: str) -> int | None:
        """Converters write -1 or its unsigned form for a token that the model lacks."""
        number = self.settings.get(f"{role}_token_id")
        return int(number) if number is not None and 0 <= number < 2**31 else None

    def name_of(self, role: str) -> str | None:
        number = self.number_of(role)
        return self.tokens[number] if number is not None and number < len(self.tokens) else None

    def numbers_of(self, *kinds: _Kind) -> list[int]:
        return [number for number, kind in enumerate(self.kinds) if kind in kinds]

    def has_leading_space(self) -> bool:
        return self.model == "llama" and bool(self.settings.get("add_space_prefix", True))

    def pieces(self) -> list[bytes]:
        if self.model == "gpt2":
            pieces = byte_level_pieces(self.tokens)
            for number in self.numbers_of(_Kind.USER_DEFINED):
                pieces[number] = self.tokens[number].encode()
        else:
            pieces = fallback_pieces([token.replace(_SPACE, " ") for token in self.tokens])
        for number in self.numbers_of(_Kind.UNKNOWN, _Kind.CONTROL, _Kind.UNUSED):
            pieces[number] = b""
        return pieces

    def tokenizer(self) -> Json:
        if self.model not in ("gpt2", "llama"):
            raise Error(
                f'tokenizer.ggml.model is "{self.model}", and only "gpt2" and "llama" are'
                " supported, so this model takes only token numbers"
            )
        with reading(_METADATA):
            tokenizer = self._byte_level() if self.model == "gpt2" else self._sentence_piece()
            numbers = {token: number for number, token in enumerate(self.tokens)}
            tokenizer["model"] |= {"type": "BPE", "vocab": numbers}
            return tokenizer | {"version": "1.0", "added_tokens": self._added_tokens()}

    def _byte_level(self) -> Json:
        name = self.settings.get("pre", "default")
        if name not in _SPLITS:
            raise Error(
                f'tokenizer.ggml.pre is "{name}", which is not supported, so this model takes only'
                f" token numbers; the supported ones are: {', '.join(sorted(_SPLITS))}"
            )
        split = _SPLITS[name]
        steps: list[Json] = [
            {"type": "Split", "pattern": {"Regex": each}, "behavior": "Isolated", "invert": False}
            for each in split.patterns
        ]
        flags = dict.fromkeys(["add_prefix_space", "trim_offsets", "use_regex"], False)
        steps.append({"type": "ByteLevel", **flags})
        merges = self.settings.get("merges", [])
        return {
            "normalizer": split.normalizer,
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
            "post_processor": self._post_processor(split.adds_bos),
            "model": {"merges": merges, "ignore_merges": split.takes_whole_words},
        }

    def _sentence_piece(self) -> Json:
        steps: list[Json] = [{"type": "Replace", "pattern": {"String": " "}, "content": _SPACE}]
        if self.has_leading_space():
            steps.insert(0, {"type": "Prepend", "prepend": _SPACE})
        unknown = [self.tokens[number] for number in self.numbers_of(_Kind.UNKNOWN)[:1]]
        return {
            "normalizer": {"type": "Sequence", "normalizers": steps},
            "post_processor": self._post_processor(adds_bos=True),
            "model": {
                "merges": self._merges_by_score(),
                "byte_fallback": "<0x00>" in self.tokens,
                "unk_token": unknown[0] if unknown else None,
                "fuse_unk": True,
            },
        }

    def _merges_by_score(self) -> list[tuple[str, str]]:
        """SentencePiece joins the two neighbours that make the token with the best score."""
        scores = self.settings.get("scores") or [0] * len(self.tokens)
        numbers = {self.tokens[number]: number for number in self.numbers_of(_Kind.NORMAL)}
        lengths = sorted({len(token) for token in numbers})
        # Where scores tie, as for runs of spaces, the leftmost pair goes first. So a token grows
        # from its left, and a longer left part has to rank higher.
        ranked = sorted(
            (-scores[number], -cut, token)
            for token, number in numbers.items()
            for cut in lengths[: len(token)]
            if token[cut:] in numbers and token[:cut] in numbers
        )
        return [(token[:-cut], token[-cut:]) for _, cut, token in ranked]

    def _post_processor(self, adds_bos: bool) -> Json | None:
        bos = self.name_of("bos")
        if bos is None or not self.settings.get("add_bos_token", adds_bos):
            return None
        single = [
            {"SpecialToken": {"id": bos, "type_id": 0}},
            {"Sequence": {"id": "A", "type_id": 0}},
        ]
        return {
            "type": "TemplateProcessing",
            "single": single,
            "pair": [*single, {"Sequence": {"id": "B", "type_id": 0}}],
            "special_tokens": {bos: {"id": bos, "ids": [self.number_of("bos")], "tokens": [bos]}},
        }

    def _added_tokens(self) -> list[Json]:
        # Phi-3's tokens of chat swallow the space after them. The format cannot say so, and its
        # readers go by the model's name.
        name = str(self.settings.get("general.name", "")).lower()
        swallows_space = "phi-3" in name or "phi3" in name
        return [
            added_token(
                number,
                self.tokens[number],
                special=self.kinds[number] != _Kind.USER_DEFINED,
                rstrip=swallows_space
                and self.tokens[number] not in ("<unk>", "<s>", "<|endoftext|>"),
            )
            for number in self.numbers_of(_Kind.UNKNOWN, _Kind.CONTROL, _Kind.USER_DEFINED)
        ]


def describe_gguf(metadata: Json) -> Description:
    with reading(_METADATA):
        vocabulary = _Vocabulary(metadata)
        ends = [vocabulary.number_of(role) for role in ("eos", "eot", "eom")]
        ends += [number for number, token in enumerate(vocabulary.tokens) if token in _END_NAMES]
        named = {f"{key}_token": vocabulary.name_of(role) for key, role in _NAMED_TOKENS.items()}
        description = Description(
            pieces=vocabulary.pieces(),
            has_leading_space=vocabulary.has_leading_space(),
            end_tokens=[number for number in ends if number is not None],
            chat_template=str(metadata.get("tokenizer.chat_template", "")) or None,
            named_tokens={key: name for key, name in named.items() if name is not None},
        )
    if vocabulary.tokens:
        description.make_tokenizer = vocabulary.tokenizer
    return description
