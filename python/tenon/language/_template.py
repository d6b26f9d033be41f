"""A chat template, which is untrusted code, and so is rendered in a process of its own."""

import json
import os
import subprocess
import sys
import threading
import weakref
from contextlib import suppress
from pathlib import Path

from tenon._core import Error
from tenon.language._description import Json


def _end(process: subprocess.Popen[bytes]) -> None:
    with suppress(BrokenPipeError), process:
        process.kill()


class _Worker:
    def __init__(self) -> None:
        script = Path(__file__).with_name("_template_worker.py")
        self._process = subprocess.Popen(
            [sys.executable, "-S", script],
            # It finds Jinja where this process would, though never in the current directory.
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(os.path.isabs, sys.path))},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # out of the reach of Ctrl-C
        )
        self.end = weakref.finalize(self, _end, self._process)

    def ask(self, request: bytes) -> Json:
        assert self._process.stdin and self._process.stdout
        with suppress(BrokenPipeError):
            self._process.stdin.write(request + b"\n")
            self._process.stdin.flush()
        if not (line := self._process.stdout.readline()):
            reason = "it runs for too long" if self._process.wait() < 0 else "Jinja did not start"
            raise Error(f"the chat template failed: {reason}")
        return dict(json.loads(line))


class ChatTemplate:
    """Any thread may use it."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._lock = threading.Lock()
        self._worker: _Worker | None = None

    def start(self) -> _Worker:
        """The process gets ready in the background."""
        self._worker = self._worker or _Worker()
        return self._worker

    def render(self, variables: Json) -> str:
        request = json.dumps([self._source, variables]).encode()
        with self._lock:
            try:
                reply = self.start().ask(request)
            except BaseException:
                self.close()  # or a late reply would answer the next request
                raise
        if "error" in reply:
            raise Error(f"the chat template failed: {reply['error']}")
        return str(reply["text"])

    def close(self) -> None:
        worker, self._worker = self._worker, None
        if worker is not None:
            worker.end()
