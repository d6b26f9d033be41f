"""The routes. Whatever takes time in proportion to a request runs off the event loop."""

import asyncio
import time
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, TypeVar

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from tenon.language._encoder import Encoder
from tenon.language._model import LanguageModel
from tenon.language._prompts import is_one_prompt
from tenon.language.server._completions import Choices
from tenon.language.server._connection import EventStream, read_body, while_connected
from tenon.language.server._embeddings import MAX_TEXTS, Batcher, embedding_list
from tenon.language.server._errors import ApiError, blaming
from tenon.language.server._guard import Guard
from tenon.language.server._metrics import Metrics
from tenon.language.server._requests import (
    Body,
    ChatBody,
    CompletionBody,
    EmbeddingBody,
    GenerationBody,
    parse,
)

_Body = TypeVar("_Body", bound=Body)


@dataclass(frozen=True)
class Settings:
    name: str
    # Without one, only programs on this machine are answered.
    api_key: str | None = field(default=None, repr=False)
    max_body_bytes: int = 4 << 20
    other_names: tuple[str, ...] = ()


class _Routes:
    def __init__(self, model: LanguageModel | Encoder, settings: Settings) -> None:
        self._model = model
        self._settings = settings
        self._card = {"id": settings.name, "object": "model", "created": int(time.time())}
        self._card |= {"owned_by": "tenon", "max_model_len": model.context}
        if isinstance(model, Encoder):
            self._batcher = Batcher(model)
            self.figures = Metrics(self._batcher.statistics)
        else:
            self.figures = Metrics(model.statistics)

    async def health(self) -> Response:
        return JSONResponse({"status": "ok"})

    async def metrics(self) -> Response:
        return Response(generate_latest(self.figures.registry), media_type=CONTENT_TYPE_LATEST)

    async def models(self) -> Response:
        return JSONResponse({"object": "list", "data": [self._card]})

    async def model(self, name: str) -> Response:
        self._check_name(name)
        return JSONResponse(self._card)

    async def chat(self, request: Request) -> Response:
        body, model = await self._read(request, ChatBody), self._decoder()

        def encode() -> list[int]:
            messages = body.plain_messages()
            return model.encode(model._text.encode_chat(messages, body.chat_template_kwargs))

        with blaming("messages"):
            prompt = await asyncio.to_thread(encode)
        return await self._generate(request, body, [prompt], "messages")

    async def completions(self, request: Request) -> Response:
        body, model = await self._read(request, CompletionBody), self._decoder()
        prompts = await self._encode(body.prompt, "prompt", model.max_requests)
        return await self._generate(request, body, prompts, "prompt")

    async def embeddings(self, request: Request) -> Response:
        body = await self._read(request, EmbeddingBody)
        if not isinstance(self._model, Encoder):
            raise ApiError(400, "this model generates text, and has no embeddings", param="model")
        if body.dimensions not in (None, self._model.dimensions):
            message = f"dimensions is not supported, except as {self._model.dimensions}"
            raise ApiError(400, message, param="dimensions", code="unsupported_parameter")
        prompts = await self._encode(body.input, "input", MAX_TEXTS)
        with blaming("input"):
            vectors = await while_connected(request.receive, self._batcher.embed(prompts))
        details = body.encoding_format, self._settings.name, sum(map(len, prompts))
        return await asyncio.to_thread(lambda: JSONResponse(embedding_list(vectors, *details)))

    def _check_name(self, name: str | None) -> None:
        if name and name not in (self._settings.name, *self._settings.other_names):
            message = f'there is no model "{name[:100]}", only "{self._settings.name}"'
            raise ApiError(404, message, param="model", code="model_not_found")

    def _decoder(self) -> LanguageModel:
        if not isinstance(self._model, LanguageModel):
            raise ApiError(400, "this model is an encoder: use /v1/embeddings", param="model")
        return self._model

    async def _read(self, request: Request, kind: type[_Body]) -> _Body:
        content = await read_body(request, self._settings.max_body_bytes)
        body = await asyncio.to_thread(parse, kind, content)
        self._check_name(body.model)
        return body

    async def _encode(self, given: Any, param: str, limit: int) -> list[list[int]]:
        prompts = given if isinstance(given, list) and not is_one_prompt(given) else [given]
        if not 1 <= len(prompts) <= limit:
            raise ApiError(400, f"{param} must have 1 to {limit} items", param=param)
        with blaming(param):
            return await asyncio.to_thread(lambda: list(map(self._model.encode, prompts)))

    async def _generate(
        self, request: Request, body: GenerationBody, prompts: list[list[int]], param: str
    ) -> Response:
        model = self._decoder()
        if len(prompts) * body.n > model.max_requests:
            message = f"n asks for more choices than the queue's {model.max_requests} places"
            raise ApiError(400, message, param="n")
        with blaming(param, only_for_length=True):
            observe = self.figures.first_token.observe
            choices = Choices(model, self._settings.name, body, prompts, observe)
        if body.stream:
            return EventStream(choices.events(), choices.close)
        with closing(choices):
            return JSONResponse(await while_connected(request.receive, choices.whole()))


async def _refuse_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    message = f"{error.detail}: {request.method} {request.scope['path'][:100]}"
    response = ApiError(error.status_code, message).response()
    response.headers.update(error.headers or {})
    return response


def make_app(model: LanguageModel | Encoder, settings: Settings) -> FastAPI:
    routes = _Routes(model, settings)
    handlers = {
        "/health": ("GET", routes.health),
        "/metrics": ("GET", routes.metrics),
        "/v1/models": ("GET", routes.models),
        "/v1/models/{name:path}": ("GET", routes.model),
        "/v1/chat/completions": ("POST", routes.chat),
        "/v1/completions": ("POST", routes.completions),
        "/v1/embeddings": ("POST", routes.embeddings),
    }

    def count(path: str, status: int) -> None:
        routes.figures.responses.labels(path if path in handlers else "other", status).inc()

    app = FastAPI(openapi_url=None, redirect_slashes=False)
    for path, (method, handler) in handlers.items():
        app.add_api_route(path, handler, methods=[method])  # type: ignore[arg-type]
    app.add_exception_handler(HTTPException, _refuse_route)
    app.add_middleware(Guard, key=settings.api_key, count=count)
    return app
