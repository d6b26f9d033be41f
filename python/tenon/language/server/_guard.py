"""What every request passes through first: who may ask, and what is said of a failure."""

import asyncio
import hmac
import ipaddress
import logging
import traceback
from collections.abc import Callable
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tenon.language.server._errors import ApiError

_log = logging.getLogger("uvicorn.error")


def _is_loopback(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False


def _check_key(headers: Headers, key: str) -> None:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    wanted = key.encode(errors="surrogateescape")
    if not hmac.compare_digest(given.encode("latin-1"), wanted) or scheme.lower() != "bearer":
        raise ApiError(401, "the API key is missing or wrong", code="invalid_api_key")


def _refuse_web_pages(headers: Headers, method: str) -> None:
    """A browser lets any page send to the loopback, and read from it under a name of the page's."""
    host = headers.get("host", "localhost")
    if not _is_loopback(host):
        raise ApiError(403, "without an API key, the Host header must name the loopback")
    if headers.get("origin", f"http://{host}") != f"http://{host}":
        raise ApiError(403, "without an API key, requests from web pages are refused")
    content_type = headers.get("content-type", "").partition(";")[0].strip().lower()
    if method == "POST" and content_type != "application/json":
        raise ApiError(415, "the Content-Type header must be application/json")


class Guard:
    def __init__(self, app: ASGIApp, key: str | None, count: Callable[[str, int], None]) -> None:
        """`count` is told the path and the status of each response."""
        self._app = app
        self._key = key
        self._count = count

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        has_started = False

        async def send_counted(message: Message) -> None:
            nonlocal has_started
            if message["type"] == "http.response.start":
                has_started = True
                self._count(scope["path"], message["status"])
            await send(message)

        try:
            self._admit(scope)
            return await self._app(scope, receive, send_counted)
        except ApiError as error:
            failure = error
        except asyncio.CancelledError:  # uvicorn would print it as a fault
            failure = ApiError(503, "the server is stopping")
        except Exception as error:
            # Its message is left out, since that could quote a prompt.
            frames = "".join(traceback.format_tb(error.__traceback__))
            _log.error("%s in a request:\n%s", type(error).__name__, frames)
            failure = ApiError(500, "the server has failed")
        if not has_started:
            await failure.response()(scope, receive, send_counted)

    def _admit(self, scope: Scope) -> None:
        if self._key is None:
            _refuse_web_pages(Headers(scope=scope), scope["method"])
        elif scope["path"] != "/health":
            _check_key(Headers(scope=scope), self._key)
