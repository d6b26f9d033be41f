"""Tenon and its peers, generating greedily. Each is imported where it is used."""

import json
import logging
import re
import subprocess
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
Tokens = list[int]
# A prompt, and the number of tokens to generate after it.
Request = tuple[Tokens, int]
Answerer = Callable[[Sequence[Request]], object]

CONTEXT = 2048


class Tenon:
    def __init__(self, path: Path, threads: int) -> None:
        import tenon.language

        self.model = tenon.language.load(path, threads=threads)

    def answer(self, requests: Sequence[Request]) -> None:
        (count,) = {count for _, count in requests}
        prompts = [prompt for prompt, _ in requests]
        self.model.generate(prompts, max_tokens=count, temperature=0, ignore_eos=True)

    def continuation(self, prompt: Tokens, count: int) -> Callable[[], None]:
        """Makes `count` steps of one token each, the first of which is the prompt's last."""

        def job() -> None:
            result = self.model.generate(prompt, max_tokens=count, temperature=0, ignore_eos=True)
            if result.reused_tokens != len(prompt) - 1:
                raise SystemExit(f"only {result.reused_tokens} tokens of the prompt were reused")

        self.answer([(prompt, 1)])
        return job


class LlamaWeights:
    def __init__(self, path: Path, repack: bool = True) -> None:
        import llama_cpp

        logging.getLogger("llama-cpp-python").setLevel(logging.CRITICAL)
        self.api = llama_cpp
        llama_cpp.llama_backend_init()
        settings = llama_cpp.llama_model_default_params()
        settings.use_extra_bufts = repack
        if repack:  # or the file would be resident beside its repacked copy
            settings.load_mode = llama_cpp.LLAMA_LOAD_MODE_NONE
        self.handle = llama_cpp.llama_model_load_from_file(bytes(path), settings)
        if not self.handle:
            raise SystemExit(f"llama.cpp cannot load {path}")
        weakref.finalize(self, llama_cpp.llama_model_free, self.handle)
        self.width = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(self.handle))


class LlamaCpp:
    """Through its C interface, which leaves Python a few microseconds of each step."""

    def __init__(
        self,
        weights: LlamaWeights,
        threads: int,
        flash: bool = True,
        sequences: int = 1,
        unified: bool = False,
    ) -> None:
        self.weights, self.api = weights, weights.api
        settings = self.api.llama_context_default_params()
        settings.n_ctx, settings.n_batch, settings.n_seq_max = CONTEXT, CONTEXT, sequences
        settings.n_threads = settings.n_threads_batch = threads
        settings.flash_attn_type, settings.kv_unified = int(flash), unified
        self.context = self.api.llama_init_from_model(weights.handle, settings)
        self.memory = self.api.llama_get_memory(self.context)
        self.batch = self.api.llama_batch_init(CONTEXT, 0, 1)
        weakref.finalize(self, self.api.llama_free, self.context)

    def step(self, rows: Sequence[tuple[int, int, int, bool]]) -> Array:
        """Each row has a sequence, a position, a token, and whether its logits are wanted."""
        batch = self.batch
        batch.n_tokens = len(rows)
        for i, row in enumerate(rows):
            batch.seq_id[i][0], batch.pos[i], batch.token[i], batch.logits[i] = row
            batch.n_seq_id[i] = 1
        if self.api.llama_decode(self.context, batch) != 0:
            raise SystemExit("a step of llama.cpp failed")
        shape = (sum(row[3] for row in rows), self.weights.width)
        return np.ctypeslib.as_array(self.api.llama_get_logits(self.context), shape)

    def answer(self, requests: Sequence[Request], known: int = 0) -> None:
        """The cache has the first `known` tokens of each prompt."""
        self.api.llama_memory_seq_rm(self.memory, -1, known, -1)
        # The longest answers come first, since it splits a batch at any gap in the sequences.
        requests = sorted(requests, key=lambda request: -request[1])
        rows = [
            (sequence, i, prompt[i], i == len(prompt) - 1)
            for sequence, (prompt, _) in enumerate(requests)
            for i in range(known, len(prompt))
        ]
        for done in range(requests[0][1]):
            chosen = self.step(rows).argmax(1).tolist()
            rows = [
                (sequence, len(prompt) + done, chosen[sequence], True)
                for sequence, (prompt, count) in enumerate(requests)
                if done + 1 < count
            ]

    def continuation(self, prompt: Tokens, count: int) -> Callable[[], None]:
        self.answer([(prompt, 1)])
        return partial(self.answer, [(prompt, count)], len(prompt) - 1)

    def logits(self, tokens: Tokens) -> Array:
        self.api.llama_memory_clear(self.memory, False)
        return self.step([(0, i, token, True) for i, token in enumerate(tokens)]).copy()


def openvino_genai(path: Path, threads: int) -> Answerer:
    """It keeps its default precision, which is bf16 on a CPU that has it."""
    import openvino
    import openvino_genai

    pipeline = openvino_genai.LLMPipeline(path, "CPU", INFERENCE_NUM_THREADS=threads)

    def answer(requests: Sequence[Request]) -> None:
        ((prompt, count),) = requests
        pipeline.generate(openvino.Tensor(np.array([prompt])), max_new_tokens=count)

    return answer


def post(port: int, request: Request) -> None:
    prompt, count = request
    body = {"model": "timed", "prompt": prompt, "max_tokens": count}
    connection = HTTPConnection("127.0.0.1", port)
    text = json.dumps(body | {"temperature": 0, "ignore_eos": True})
    connection.request("POST", "/v1/completions", text, {"Content-Type": "application/json"})
    reply = json.load(connection.getresponse())
    connection.close()
    if reply.get("usage", {}).get("completion_tokens") != count:
        raise SystemExit(f"the server answered {reply}")


@contextmanager
def tenon_server(path: Path, threads: int) -> Iterator[Answerer]:
    """Each request has a connection of its own."""
    command = ["tenon", "serve", str(path), "--port=0", "--name=timed", f"--threads={threads}"]
    with (
        subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server,
        ThreadPoolExecutor(8) as clients,
    ):
        try:
            said = ""
            for line in server.stderr or ():
                said += line
                if address := re.search(r":(\d+)/v1", line):
                    break
            else:
                raise SystemExit(said)
            send = partial(post, int(address[1]))
            yield lambda requests: list(clients.map(send, requests))
        finally:
            server.terminate()
