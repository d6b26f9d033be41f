"""`tenon chat`: a conversation on standard input and output."""

import sys
from contextlib import suppress
from typing import Any

from tenon._core import Error, RequestTooLong
from tenon.language._model import LanguageModel
from tenon.language._results import Stream
from tenon.language._terminal import printable, say


class Conversation:
    def __init__(self, model: LanguageModel, system: str | None, options: dict[str, Any]) -> None:
        self._model = model
        self._options = model.recommended_options | options
        self._system = [] if system is None else [{"role": "system", "content": system}]
        self._turns: list[dict[str, str]] = []
        if model.chat_template is None:
            if system is not None:
                raise Error("this model has no chat template, so it takes no --system")
            say("this model has no chat template, so it continues each text")

    def clear(self) -> None:
        self._turns.clear()

    def answer(self, text: str) -> None:
        """Prints the answer as it comes. If that is interrupted, the part so far is remembered."""
        question = {"role": "user", "content": text}
        pieces = []
        with self._start(question) as stream:
            try:
                for piece in stream:
                    pieces.append(piece)
                    print(printable(piece), end="", flush=True)
            finally:
                self._turns += [question, {"role": "assistant", "content": "".join(pieces)}]
                print(flush=True)
        if pieces[-1].finish_reason == "length" and "max_tokens" not in self._options:
            say("the answer has filled the model's context")

    def _start(self, question: dict[str, str]) -> Stream:
        if self._model.chat_template is None:
            return self._model.stream(question["content"], **self._options)
        return self._model.chat(self._messages_that_fit(question), stream=True, **self._options)

    def _messages_that_fit(self, question: dict[str, str]) -> list[dict[str, str]]:
        def length(first_turn: int) -> int:
            return len(
                self._model.encode_chat([*self._system, *self._turns[first_turn:], question])
            )

        context = self._model.context
        if (alone := length(len(self._turns))) >= context:
            raise RequestTooLong(f"the message has {alone} tokens, and the context is {context}")
        room = context - min(self._options.get("max_tokens", context), context // 4)
        if self._turns and length(0) > room:
            # What is left is computed anew, so forget enough that this is rare.
            starts = range(2, len(self._turns), 2)
            first = next((i for i in starts if length(i) <= room * 2 // 3), len(self._turns))
            del self._turns[:first]
            say(f"the context is full, so the oldest {first} messages are forgotten")
        return [*self._system, *self._turns, question]


def _talk_on_terminal(conversation: Conversation) -> None:
    with suppress(ImportError):
        import readline  # noqa: F401, for editing and history in `input`
    say("Ctrl-C stops an answer, /clear starts again, and Ctrl-D ends")
    while True:
        try:
            # `input` would write its prompt among the answers.
            line = input("> " if sys.stdout.isatty() else "").strip()
        except (EOFError, KeyboardInterrupt):
            return print(file=sys.stderr)
        try:
            if line == "/clear":
                conversation.clear()
            elif line:
                conversation.answer(line)
        except KeyboardInterrupt:
            pass
        except Error as error:
            say(str(error))


def chat(conversation: Conversation, message: str | None) -> None:
    if message is not None:
        conversation.answer(sys.stdin.read().strip() if message == "-" else message)
    elif sys.stdin.isatty():
        _talk_on_terminal(conversation)
    else:
        for line in filter(None, map(str.strip, sys.stdin)):
            conversation.answer(line)
