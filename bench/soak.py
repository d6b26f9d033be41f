"""Keeps `tenon serve` busy with clients of random lengths, some of which hang up.

It fails if an answer differs from that request's answer alone, if a sequence is left behind, or if
the server's memory grows.
"""

import argparse
import http.client
import json
import random
import re
import socket
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import Any

Json = dict[str, Any]
WORDS = ("oak", "pine", "joint", "chisel", "plane", "saw", "glue", "cut", "naïve", "日本", "🪚")
HANG_UPS = 0.25
# From the middle third of the run to the last. The first fills the cache of prefixes.
ALLOWED_GROWTH = 1.05


def make_requests(count: int, seed: int) -> list[tuple[str, Json]]:
    """Half of them start with one of three long texts, and so share pages."""
    rng = random.Random(seed)
    openings = [" ".join(rng.choices(WORDS, k=120)) for _ in range(3)] + [""] * 3
    requests = []
    for index in range(count):
        text = rng.choice(openings) + " ".join(rng.choices(WORDS, k=int(150 ** rng.random())))
        body: Json = {"max_tokens": rng.randint(1, 96), "temperature": rng.choice([0, 0.8])}
        body |= {"seed": index, "top_p": 0.95, "frequency_penalty": rng.choice([0, 0.5])}
        if index % 2:
            requests.append(("/v1/completions", body | {"prompt": text}))
        else:
            messages = [{"role": "user", "content": text}]
            requests.append(("/v1/chat/completions", body | {"messages": messages}))
    return requests


def text_of(reply: Json) -> str:
    (choice,) = reply["choices"]
    message = choice.get("message") or choice.get("delta") or {}
    return str(choice.get("text") or message.get("content") or "")


class Server:
    def __init__(self, address: str) -> None:
        self.address = address

    def ask(self, path: str, body: Json, patience: float | None = None) -> tuple[str, bool]:
        """The text, and whether it is whole. It hangs up after `patience` seconds."""
        text, deadline = "", time.monotonic() + (patience or 3600)
        with closing(http.client.HTTPConnection(self.address)) as connection:
            connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
            link: socket.socket = connection.sock
            link.settimeout(patience)
            try:
                response = connection.getresponse()
                if response.status != 200:
                    raise RuntimeError(f"status {response.status}: {response.read()!r}")
                if not body.get("stream"):
                    return text_of(json.load(response)), True
                for line in response:
                    if line == b"data: [DONE]\n":
                        return text, True
                    if time.monotonic() > deadline:
                        return text, False
                    if line.strip():
                        text += text_of(json.loads(line.removeprefix(b"data: ")))
            except TimeoutError:
                return text, False
        raise RuntimeError("a stream ended early")

    def metrics(self) -> dict[str, float]:
        with closing(http.client.HTTPConnection(self.address)) as connection:
            connection.request("GET", "/metrics")
            page = connection.getresponse().read().decode()
        return {name: float(value) for name, value in re.findall(r"^(\w+) (\S+)$", page, re.M)}


@contextmanager
def started(options: list[str]) -> Iterator[Server]:
    line = ["tenon", "serve", *options, "--port", "0"]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        while not (address := re.search(r"http://(\S+)/v1", said := process.stderr.readline())):
            print(said or sys.exit("the server did not start"), end="", file=sys.stderr)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(sys.stderr.writelines, process.stderr)
            try:
                yield Server(address[1])
            finally:
                process.terminate()


def be_client(
    server: Server, cases: list[tuple[str, Json, str]], seed: int, end: float
) -> Counter[str]:
    rng, counts = random.Random(seed), Counter[str]()
    usual_seconds = 5.0
    while (start := time.monotonic()) < end:
        path, body, alone = rng.choice(cases)
        patience = rng.uniform(0.001, usual_seconds) if rng.random() < HANG_UPS else None
        text, is_whole = server.ask(path, body | {"stream": rng.random() < 0.5}, patience)
        counts["whole" if is_whole else "dropped"] += 1
        counts["wrong"] += text != (alone if is_whole else alone[: len(text)])
        if is_whole:
            usual_seconds = time.monotonic() - start
    return counts


def watch(server: Server, seconds: float) -> list[float]:
    """The resident megabytes at 30 times."""
    sizes, start = [], time.monotonic()
    before = server.metrics()["tenon_generated_tokens_total"]
    print("| Seconds | Resident MB | Running | Pages used | Pages kept | Tokens a second |")
    for step in range(1, 31):
        time.sleep(max(start + seconds * step / 30 - time.monotonic(), 0))
        now, elapsed = server.metrics(), time.monotonic() - start
        sizes.append(now["process_resident_memory_bytes"] / 1e6)
        if step % 3 == 0:
            names = ("requests_running", "cache_pages_used", "cache_pages_kept")
            rate = (now["tenon_generated_tokens_total"] - before) / elapsed
            row = [elapsed, sizes[-1], *(now[f"tenon_{name}"] for name in names), rate]
            print("|", " | ".join(f"{value:.0f}" for value in row), "|", flush=True)
    return sizes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to the server.")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--requests", type=int, default=96, help="how many different ones")
    arguments, options = parser.parse_known_args()

    # The answers alone come from a server of their own, so the other starts with nothing cached.
    with started([arguments.model, *options]) as server:
        requests = make_requests(arguments.requests, seed=0)
        cases = [(path, body, server.ask(path, body)[0]) for path, body in requests]
    with started([arguments.model, *options]) as server:
        seconds = 60 * arguments.minutes
        with ThreadPoolExecutor(arguments.clients) as pool:
            end = time.monotonic() + seconds
            clients = [
                pool.submit(be_client, server, cases, seed, end)
                for seed in range(arguments.clients)
            ]
            sizes = watch(server, seconds)
            counts = sum((client.result() for client in clients), Counter[str]())
        time.sleep(2)  # for the step that the last client hung up in
        last = server.metrics()

    left = sum(last[f"tenon_{name}"] for name in ("requests_running", "requests_waiting"))
    growth = statistics.median(sizes[20:]) / statistics.median(sizes[10:20])
    print(f"{counts['whole']} whole answers, {counts['dropped']} dropped, {counts['wrong']} wrong")
    print(f"{left:.0f} sequences and {last['tenon_cache_pages_used']:.0f} pages left in use")
    print(f"Memory in the last third is {growth:.3f} times that in the middle one")
    if counts["wrong"] or left or last["tenon_cache_pages_used"] or growth > ALLOWED_GROWTH:
        sys.exit("The soak test has failed")


if __name__ == "__main__":
    main()
