"""Errors in OpenAI's form."""

from collections.abc import Iterator
from contextlib import contextmanager

from fastapi.responses import JSONResponse

from tenon._core import Error, QueueFull, RequestTooLong
from tenon.language._description import Json

_TYPES = {401: "authentication_error", 429: "rate_limit_error"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}


class ApiError(Exception):
    """Its message may quote the request, so it goes to the client and never to a log."""

    def __init__(
        self, status: int, message: str, *, param: str | None = None, code: str | None = None
    ) -> None:
        self.status = status
        kind = _TYPES.get(status, "invalid_request_error" if status < 500 else "server_error")
        message = message.encode(errors="backslashreplace").decode()
        self.body: Json = {
            "error": {"message": message, "type": kind, "param": param, "code": code}
        }

    def response(self) -> JSONResponse:
        return JSONResponse(self.body, self.status, _HEADERS.get(self.status))


@contextmanager
def blaming(param: str, *, only_for_length: bool = False) -> Iterator[None]:
    """Makes Tenon's errors the client's, and names this field of its request as their cause."""
    try:
        yield
    except QueueFull as error:
        raise ApiError(429, str(error), code="queue_full") from None
    except RequestTooLong as error:
        raise ApiError(400, str(error), param=param, code="context_length_exceeded") from None
    except Error as error:
        raise ApiError(400, str(error), param=None if only_for_length else param) from None
