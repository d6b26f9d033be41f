"""`tenon serve`: OpenAI's API for one model. It needs the package's extra `serve`."""

import ipaddress
import socket

import uvicorn

from tenon._core import Error
from tenon.language._encoder import Encoder
from tenon.language._model import LanguageModel
from tenon.language._terminal import say
from tenon.language.server._app import Settings, make_app

__all__ = ["Settings", "bind", "make_app", "run"]

_SECONDS_TO_FINISH = 3


def bind(host: str, port: int, *, has_key: bool) -> socket.socket:
    """It does not listen yet, but a port that is taken shows before the model is loaded."""
    if not 0 <= port < 1 << 16:
        raise Error(f"{port} is not a port")
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, kind, protocol, _, address = min(found)  # IPv4 first
        if not has_key and not ipaddress.ip_address(address[0]).is_loopback:
            raise Error(f"listening on {host} needs an API key: set TENON_API_KEY, or --api-key")
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except (OSError, UnicodeError) as error:
        raise Error(f"cannot listen on port {port} of {host}: {error}") from None
    return listener


def run(model: LanguageModel | Encoder, settings: Settings, listener: socket.socket) -> None:
    """Serves until SIGINT or SIGTERM."""
    config = uvicorn.Config(
        make_app(model, settings),
        log_level="warning",
        access_log=False,  # an address could hold a prompt
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=_SECONDS_TO_FINISH,
    )
    host, port = listener.getsockname()[:2]
    try:
        listener.listen(config.backlog)
    except OSError as error:
        raise Error(f"cannot listen on port {port} of {host}: {error}") from None
    say(f"serving {settings.name} at http://{f'[{host}]' if ':' in host else host}:{port}/v1")
    uvicorn.Server(config).run([listener])
