"""Runs unmodified clients of ONNX Runtime on it and on `tenon.ort`, and compares their results."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from places import export_folder, packaged

TOLERANCE = 1e-4
MINILM = "Xenova/all-MiniLM-L6-v2"
TEXTS = ["A tenon fits a mortise.", "Compilers turn graphs into code, and plan their memory."]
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

    TextEmbedding.add_custom_model(MINILM, PoolingType.MEAN, True, ModelSource(hf=MINILM), dim=384)
    vectors = np.array(list(TextEmbedding(MINILM, cache_dir=str(folder), threads=2).embed(TEXTS)))
    return vectors.shape, vectors.ravel().tolist()


def nudenet(folder: Path) -> Results:
    from nudenet import NudeDetector

    found = NudeDetector().detect(str(packaged("skimage/data/astronaut.png")))  # it finds the face
    return [(x["class"], x["box"]) for x in found], [x["score"] for x in found]


def optimum(folder: Path) -> Results:
    """Through `run`, and then through an `IOBinding` of PyTorch's memory."""
    from optimum.onnxruntime import ORTModelForFeatureExtraction
    from transformers import AutoTokenizer

    inputs = AutoTokenizer.from_pretrained(MINILM)(TEXTS, padding=True, return_tensors="pt")
    model = ORTModelForFeatureExtraction.from_pretrained(
        MINILM, subfolder="onnx", file_name="model.onnx"
    )
    plain = model(**inputs).last_hidden_state.numpy()
    model.use_io_binding = True
    states = np.stack([plain, model(**inputs).last_hidden_state.numpy()])
    return states.shape, states.ravel().tolist()


def sentence_transformers(folder: Path) -> Results:
    from sentence_transformers import SentenceTransformer

    file = {"file_name": "onnx/model.onnx"}
    vectors = SentenceTransformer(MINILM, backend="onnx", model_kwargs=file).encode(TEXTS)
    return vectors.shape, vectors.ravel().tolist()


CLIENTS = {
    client.__name__: client
    for client in (rapidocr, silero, fastembed, nudenet, optimum, sentence_transformers)
}


def serve(name: str, engine: str, folder: str) -> None:
    if name in ("optimum", "sentence_transformers"):
        sys.path.insert(0, str(export_folder("optimum")))
    if engine == "tenon":
        import tenon.ort

        tenon.ort.install(fallback=False)
    results = CLIENTS[name](Path(folder))
    if not sys.modules["onnxruntime"].InferenceSession.__module__.startswith(engine):
        sys.exit(f"{name} did not run on {engine}")
    Path(folder, "results.json").write_text(json.dumps(results))


def results_of(name: str, engine: str, folder: str) -> Any:
    subprocess.run([sys.executable, __file__, name, engine, folder], check=True)
    return json.loads(Path(folder, "results.json").read_text())


def main() -> None:
    from PIL import Image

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
