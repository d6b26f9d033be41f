"""The bodies of requests. Each field is honoured, has no effect on an answer, or is refused."""

import json
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tenon.language._description import Json
from tenon.language.server._errors import ApiError

_Body = TypeVar("_Body", bound="Body")
_Count = Annotated[int, Field(ge=1, lt=2**31)]
_Penalty = Annotated[float, Field(ge=-2, le=2)]
_MAX_STOPS = 64

# These are for OpenAI's own accounts and caches.
_WITHOUT_EFFECT = {
    *("user", "metadata", "safety_identifier", "service_tier"),
    *("prompt_cache_key", "prompt_cache_retention"),
}


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)


class Body(_Strict):
    # Features that the server lacks, each with the values that do not ask for it.
    harmless: ClassVar[dict[str, list[Any]]] = {}

    model: str | None = None


class _StreamOptions(_Strict):
    include_usage: bool | None = None
    include_obfuscation: Literal[False] | None = None


class GenerationBody(Body):
    n: Annotated[int, Field(ge=1, le=128)] = 1
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    max_tokens: _Count | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] = 1
    top_p: Annotated[float, Field(ge=0, le=1)] = 1
    presence_penalty: _Penalty = 0
    frequency_penalty: _Penalty = 0
    seed: int | None = None
    stop: str | Annotated[list[str], Field(max_length=_MAX_STOPS)] = []
    logit_bias: dict[
        Annotated[str, Field(pattern=r"^[0-9]{1,9}$")], Annotated[float, Field(ge=-100, le=100)]
    ] = {}
    # Other servers have these too.
    top_k: Annotated[int, Field(ge=-1, lt=2**31)] = 0
    repetition_penalty: Annotated[float, Field(gt=0)] = 1
    ignore_eos: bool = False

    def options(self, choice: int) -> Json:
        """Those of the engine, for one of a prompt's `n` choices."""
        as_given = {"max_tokens", "temperature", "top_p", "ignore_eos"}
        as_given |= {"presence_penalty", "frequency_penalty", "repetition_penalty"}
        options = {name: getattr(self, name) for name in as_given}
        stops = [self.stop] if isinstance(self.stop, str) else self.stop
        options["stop"] = list(filter(None, stops))
        options["top_k"] = max(self.top_k, 0)
        options["logit_bias"] = {int(token): bias for token, bias in self.logit_bias.items()}
        options["seed"] = None if self.seed is None else self.seed + choice
        if self.top_p == 0:  # only the likeliest token is left
            options |= {"top_p": 1, "temperature": 0}
        return options


class CompletionBody(GenerationBody):
    harmless = {"echo": [False], "best_of": [1], "suffix": [""], "logprobs": [False], "min_p": [0]}

    prompt: Any
    max_tokens: _Count | None = 16


class _Message(_Strict):
    # A template may build a special token from the role, so it is one of these.
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Any = None
    name: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[Json] | None = None
    tool_call_id: str | None = None
    # Clients send back the whole of a message that they got.
    refusal: None = None
    audio: None = None
    function_call: None = None
    parsed: None = None
    annotations: Annotated[list[Any], Field(max_length=0)] | None = None


class ChatBody(GenerationBody):
    harmless = {
        "logprobs": [False],
        "top_logprobs": [0],
        "tools": [[]],
        "functions": [[]],
        "tool_choice": ["none", "auto"],
        "function_call": ["none", "auto"],
        "parallel_tool_calls": [False, True],
        "response_format": [{"type": "text"}],
        "modalities": [["text"]],
        "reasoning_effort": ["none"],
        "verbosity": ["medium"],
        "store": [False],
        "min_p": [0],
    }

    messages: Annotated[list[_Message], Field(min_length=1)]
    max_completion_tokens: _Count | None = None
    chat_template_kwargs: Json = Field(default_factory=dict)

    def options(self, choice: int) -> Json:
        limits = filter(None, [self.max_tokens, self.max_completion_tokens])
        return super().options(choice) | {"max_tokens": min(limits, default=None)}

    def plain_messages(self) -> list[Json]:
        """Open models know the developer as the system."""
        return [
            {key: value for key, value in message if value is not None and value != []}
            | {"role": "system" if message.role == "developer" else message.role}
            for message in self.messages
        ]


class EmbeddingBody(Body):
    input: Any
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = None


def _refusal(error: ValidationError) -> ApiError:
    fault = error.errors(include_input=False, include_url=False)[0]
    steps = [f"[{step}]" if isinstance(step, int) else f".{step}" for step in fault["loc"]]
    is_nested = fault["loc"][:1] in [("messages",), ("stream_options",)]
    param = "".join(steps if is_nested else steps[:1]).removeprefix(".")[:100] or None
    if fault["type"] == "extra_forbidden":
        message = f"{param} is not supported"
        return ApiError(400, message, param=param, code="unsupported_parameter")
    return ApiError(400, f"{param or 'the body'}: {fault['msg']}", param=param)


def parse(kind: type[_Body], content: bytes) -> _Body:
    try:
        fields = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ApiError(400, f"the body is not valid JSON: {error}") from None
    if not isinstance(fields, dict):
        raise ApiError(400, "the body must be a JSON object")
    kept = {}
    for name, value in fields.items():
        if value is None or name in _WITHOUT_EFFECT:
            continue
        if name not in kind.harmless:
            kept[name] = value
        # To Python, False is 0, but `logprobs: 0` asks for those of the chosen tokens.
        elif not any(
            value == each and isinstance(value, bool) == isinstance(each, bool)
            for each in kind.harmless[name]
        ):
            allowed = " or ".join(map(json.dumps, kind.harmless[name]))
            message = f"{name} is not supported, except as {allowed}"
            raise ApiError(400, message, param=name, code="unsupported_parameter")
    try:
        return kind.model_validate(kept)
    except ValidationError as error:
        raise _refusal(error) from None
