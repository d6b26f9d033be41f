"""Answers one prompt in a new process. Prints the time at which it ended, and the peak resident
kilobytes beyond those of Python with the engine's package imported."""

import importlib
import sys
import time
from pathlib import Path

from language_engines import LlamaCpp, LlamaWeights, Tenon
from measure import peak_kilobytes


def main(engine: str, file: str, threads: str, length: str) -> None:
    importlib.import_module("tenon.language" if engine == "Tenon" else "llama_cpp")
    imported = peak_kilobytes()
    request = (list(range(100, 100 + int(length))), 1)
    if engine == "Tenon":
        Tenon(Path(file), int(threads)).answer([request])
    else:
        LlamaCpp(LlamaWeights(Path(file), engine == "repacked"), int(threads)).answer([request])
    print(time.monotonic(), peak_kilobytes() - imported)


if __name__ == "__main__":
    main(*sys.argv[1:])
