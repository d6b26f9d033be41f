"""Runs unmodified clients of ONNX Runtime on it and on `tenon.ort`, and compares their results."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

TOLERANCE = 1e-4
# What must be the same, and numbers that must agree to the tolerance.
Results = tuple[Any, list[float]]


def rapidocr(folder: Path) -> Results:
    from rapidocr_onnxruntime import RapidOCR

    lines, _ = RapidOCR()(str(folder / "page.png"))
    return [line[:2] for line in lines], [float(line[2]) for line in lines]


def silero(folder: Path) -> Results:
    import silero_vad
    import torch

    model = silero_vad.load_silero_vad(onnx=True)
    audio = torch.from_numpy(np.load(folder / "speech.npy"))
    spans = silero_vad.get_speech_timestamps(audio, model)
    return spans, model.audio_forward(audio, 16000).ravel().tolist()


def fastembed(folder: Path) -> Results:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    name = "Xenova/all-MiniLM-L6-v2"
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), dim=384)
    texts = ["A tenon fits a mortise.", "Compilers turn graphs into code, and plan their memory."]
    vectors = np.array(list(TextEmbedding(name, cache_dir=str(folder), threads=2).embed(texts)))
    return vectors.shape, vectors.ravel().tolist()


CLIENTS = {client.__name__: client for client in (rapidocr, silero, fastembed)}


def serve(name: str, engine: str, folder: str) -> None:
    if engine == "tenon":
        import tenon.ort

        tenon.ort.install()
    results = CLIENTS[name](Path(folder))
    if not sys.modules["onnxruntime"].__name__.startswith(engine):
        sys.exit(f"{name} did not run on {engine}")
    Path(folder, "results.json").write_text(json.dumps(results))


def results_of(name: str, engine: str, folder: str) -> Any:
    subprocess.run([sys.executable, __file__, name, engine, folder], check=True)
    return json.loads(Path(folder, "results.json").read_text())


def main() -> None:
    from PIL import Image

    from places import packaged
    from samples import speech

    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "speech.npy"), np.pad(speech(), 16000))
        page = Image.open(packaged("skimage/data/page.png"))
        page.resize((2 * page.width, 2 * page.height)).save(Path(folder, "page.png"))
        for name in CLIENTS:
            (exact, numbers), (wanted, expected) = (
                results_of(name, engine, folder) for engine in ("tenon", "onnxruntime")
            )
            if not wanted or exact != wanted:
                sys.exit(f"{name}: {exact} on Tenon, and {wanted} on ONNX Runtime")
            error = np.abs(np.subtract(numbers, expected)).max() / np.abs(expected).max()
            print(f"{name}: the same results, with an error of {error:.1e}", flush=True)
            if not error <= TOLERANCE:
                sys.exit(f"{name}: that is above {TOLERANCE}")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        serve(*sys.argv[1:])
    else:
        main()
