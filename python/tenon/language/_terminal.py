"""Writing to a terminal, where a model's text must stay text."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_CONTROLS = [*range(0x20), *range(0x7F, 0xA0)]
_ESCAPES = {code: f"\\x{code:02x}" for code in _CONTROLS if chr(code) not in "\n\t"} | {0x0D: ""}
_WIPE = "\r\x1b[K"


def printable(text: str) -> str:
    return text.translate(_ESCAPES)


def say(news: str) -> None:
    print(f"tenon: {printable(news)}", file=sys.stderr, flush=True)


@contextmanager
def progress(activity: str) -> Iterator[None]:
    """After a second it shows the activity, and on a terminal it goes on to count the seconds."""
    start, is_done = time.monotonic(), threading.Event()

    def show() -> None:
        if is_done.wait(1):
            return
        if not sys.stderr.isatty():
            return say(activity)
        while not is_done.is_set():
            seconds = time.monotonic() - start
            print(f"{_WIPE}tenon: {activity}, {seconds:.0f} s", end="", file=sys.stderr, flush=True)
            is_done.wait(1)
        print(_WIPE, end="", file=sys.stderr, flush=True)

    thread = threading.Thread(target=show)
    thread.start()
    try:
        yield
    finally:
        is_done.set()
        thread.join()
