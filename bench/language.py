"""Times language models against llama.cpp on the same GGUF file, and OpenVINO GenAI on the prompt.

llama.cpp runs with each of its settings that can matter, and the best of them counts.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

import tenon.language
from corpus import sentences
from language_engines import (
    Answerer,
    Array,
    LlamaCpp,
    LlamaWeights,
    Tenon,
    Tokens,
    openvino_genai,
    tenon_server,
)
from language_models import MODELS, TRAINED, gguf_path, hub_folder
from measure import REST_SECONDS, cpu_name, peaks, print_heading, print_row, speedup

SPEED_PARTS = ["prompt", "next", "long", "batch", "server"]
PARTS = [*SPEED_PARTS, "int4", "memory", "start"]
# The other rows are only for Q4_0.
Q8_PARTS = {"prompt", "next"}
PROMPT = 512
STEPS = 16
# One past a whole number of pages, so that Tenon reuses all but the last token.
LONG = 1985
# The lengths of each request's prompt and answer.
MIXED = [(16, 64), (150, 24), (40, 48), (90, 56), (24, 32), (200, 40), (60, 64), (32, 48)]
ROW_SECONDS = 4
TEXTS, TEXT_LENGTH = 8, 512

Jobs = Mapping[str, Callable[[], object]]
random = np.random.default_rng(0)


def new_prompt(length: int) -> Tokens:
    """No engine has seen it before."""
    return [int(token) for token in random.integers(100, 40_000, length)]


def take_turns(jobs: Jobs) -> dict[str, list[float]]:
    """From two to nine rounds, as time allows."""
    rounds: dict[str, list[float]] = {name: [] for name in jobs}
    end = time.perf_counter() + ROW_SECONDS
    for count in range(9):
        if count >= 2 and time.perf_counter() > end:
            break
        for name, job in jobs.items():
            time.sleep(REST_SECONDS)
            start = time.perf_counter()
            job()
            rounds[name].append(time.perf_counter() - start)
    return rounds


def jobs_for(engines: Mapping[str, Answerer], lengths: Sequence[tuple[int, int]]) -> Jobs:
    def job(answer: Answerer) -> None:
        answer([(new_prompt(prompt), count) for prompt, count in lengths])

    for answer in engines.values():
        answer([(new_prompt(lengths[0][0] // 8 + 1), 2)])
    return {name: partial(job, answer) for name, answer in engines.items()}


class Race:
    """The engines, loaded with one file."""

    def __init__(self, path: Path, threads: int) -> None:
        self.path, self.threads = path, threads
        self.tenon = Tenon(path, threads)
        self.weights = LlamaWeights(path)

    def single(self) -> dict[str, Tenon | LlamaCpp]:
        llama = partial(LlamaCpp, self.weights, self.threads)
        return {"Tenon": self.tenon, "flash": llama(), "no flash": llama(flash=False)}

    def batched(self, ours: Answerer) -> dict[str, Answerer]:
        llama = partial(LlamaCpp, self.weights, self.threads, sequences=8)
        return {
            "Tenon": ours,
            "flash": llama().answer,
            "no flash": llama(flash=False).answer,
            "flash, unified": llama(unified=True).answer,
        }

    def report(self, work: str, tokens: int, jobs: Jobs, bytes_read: int = 0) -> None:
        rounds = take_turns(jobs)
        ours, openvino = rounds.pop("Tenon"), rounds.pop("OpenVINO", None)
        best = min(rounds, key=lambda name: statistics.median(rounds[name]))
        seconds = statistics.median(ours)
        bandwidth = peaks(self.threads)[1] if bytes_read else 0
        print_row(
            self.path.stem,
            work,
            f"{tokens / seconds:.0f}",
            f"{tokens / statistics.median(rounds[best]):.0f} ({best})",
            f"{speedup(ours, rounds[best]):.2f}x",
            f"{speedup(ours, openvino):.2f}x" if openvino else "",
            f"{bytes_read / seconds / bandwidth:.0%} of {bandwidth / 1e9:.0f}" if bandwidth else "",
        )

    def prompt(self) -> None:
        engines: dict[str, Answerer] = {name: x.answer for name, x in self.single().items()}
        engines["OpenVINO"] = openvino_genai(self.path, self.threads)
        self.report(f"prompt of {PROMPT}", PROMPT, jobs_for(engines, [(PROMPT, 1)]))

    def after(self, length: int) -> Jobs:
        prompt = new_prompt(length)
        return {name: x.continuation(prompt, STEPS) for name, x in self.single().items()}

    def next(self) -> None:
        # The embedding is tied, so each step reads all of the file's weights.
        self.report("next token", STEPS, self.after(1), STEPS * self.path.stat().st_size)

    def long(self) -> None:
        self.report("after 2,000", STEPS, self.after(LONG))

    def batch(self) -> None:
        jobs = jobs_for(self.batched(self.tenon.answer), [(1, STEPS)] * 8)
        self.report("batch of 8", 8 * STEPS, jobs)

    def server(self) -> None:
        """The time includes the prompts, and only the answers' tokens count."""
        with tenon_server(self.path, self.threads) as served:
            tokens = sum(count for _, count in MIXED)
            self.report("8 mixed requests, served", tokens, jobs_for(self.batched(served), MIXED))


def speed(models: list[str], kinds: list[str], threads: int, parts: list[str]) -> None:
    peers = ["llama.cpp", "vs llama.cpp", "vs OpenVINO GenAI", "of memory's GB/s"]
    print_heading(f"Tokens a second on {threads} thread(s)", "file", "work", "Tenon", *peers)
    for model in models:
        for kind in kinds:
            if chosen := [part for part in parts if kind == "q4_0" or part in Q8_PARTS]:
                race = Race(gguf_path(model, kind), threads)
                for part in chosen:
                    getattr(race, part)()


@contextmanager
def saved(model: tenon.language.LanguageModel) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.tenon")
        model.save(path)
        yield path


def log_probabilities(logits: Array) -> Array:
    shifted = logits - logits.max(1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(1, keepdims=True)))


def divergences(model: str, threads: int) -> None:
    folder, gguf = hub_folder(model), gguf_path(model, "q4_0")
    exact = tenon.language.load(folder, threads=threads)
    int4 = tenon.language.load(folder, precision="int4", threads=threads)
    candidates = [int4, LlamaCpp(LlamaWeights(gguf), threads), Tenon(gguf, threads).model]
    tokens = exact.encode(" ".join(sentences(400)))[: TEXTS * TEXT_LENGTH]
    totals = np.zeros(len(candidates))
    for text in np.reshape(tokens, (TEXTS, TEXT_LENGTH)).tolist():
        truth = log_probabilities(exact.logits(text))
        for i, candidate in enumerate(candidates):
            gaps = truth - log_probabilities(candidate.logits(text))
            totals[i] += (np.exp(truth) * gaps).sum(dtype=float) / len(tokens)
    with saved(int4) as file:
        ours, theirs = file.stat().st_size, gguf.stat().st_size
    sizes = [f"{ours / 1e6:.1f}", f"{theirs / 1e6:.1f}", f"{ours / theirs:.3f}"]
    print_row(model, *(f"{x:.4f}" for x in totals), f"{totals[0] / totals[1]:.2f}", *sizes)


def in_new_process(engine: str, path: Path, threads: int, length: int) -> tuple[float, float]:
    """The seconds from its start to the first token, and its peak megabytes."""
    script = Path(__file__).with_name("language_process.py")
    start = time.monotonic()
    line = subprocess.check_output(
        [sys.executable, script, engine, path, f"{threads}", f"{length}"]
    )
    end, kilobytes = map(float, line.split())
    return end - start, kilobytes * 1024 / 1e6


def processes(models: list[str], threads: int, part: str) -> None:
    title = {
        "memory": "Peak megabytes at 2,000 tokens, without Python's own",
        "start": "Seconds from the start of Python to the first token of a cached model",
    }[part]
    columns = ["Tenon", "Tenon, as a .tenon file", "llama.cpp, repacked", "llama.cpp, mapped"]
    print_heading(title, "file", *columns)
    for model in models:
        path = gguf_path(model, "q4_0")
        with saved(Tenon(path, threads).model) as file:  # which also fills the compile cache
            cases = [("Tenon", path), ("Tenon", file), ("repacked", path), ("mapped", path)]
            if part == "memory":
                cells = [f"{in_new_process(*x, threads, 2000)[1]:.0f}" for x in cases]
            else:
                times = [[in_new_process(*x, threads, 16)[0] for x in cases] for _ in range(3)]
                cells = [f"{seconds:.2f}" for seconds in np.median(times, 0)]
        print_row(path.stem, *cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--kinds", nargs="+", default=["q4_0", "q8_0"])
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    given = parser.parse_args()
    print(cpu_name())
    if timed := [part for part in given.parts if part in SPEED_PARTS]:
        for threads in given.threads:
            speed(given.models, given.kinds, threads, timed)
    if "int4" in given.parts:
        title = f"KL divergence from f32, on {TEXTS * TEXT_LENGTH} tokens of Python's reference"
        kinds = ["int4", "Q4_0 in llama.cpp", "Q4_0 in Tenon", "int4 / llama.cpp"]
        print_heading(title, "model", *kinds, "MB of .tenon", "MB of GGUF", "ratio")
        for model in given.models:
            if model in TRAINED:
                divergences(model, max(given.threads))
    for part in ("memory", "start"):
        if part in given.parts:
            processes(given.models, max(given.threads), part)


if __name__ == "__main__":
    main()
