"""Real input: a photograph, a scanned page, and a sentence that a Piper voice speaks."""

import functools
import json
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from PIL import Image

from places import packaged

Array = np.ndarray[Any, Any]

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
# "The quick brown fox jumps over the lazy dog."
PHONEMES = "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ."  # noqa: RUF001
VOICE_RATE, RATE = 22050, 16000


def voice_path(suffix: str = "") -> Path:
    return Path(hf_hub_download("rhasspy/piper-voices", VOICE + suffix))


def voice_inputs(phonemes: str = PHONEMES, slowness: float = 1) -> dict[str, Array]:
    """With both noise scales at 0, so that the voice is repeatable."""
    numbers = json.loads(voice_path(".json").read_text())["phoneme_id_map"]
    ids = [numbers[symbol][0] for symbol in "_".join(f"^{phonemes}$")]
    scales = np.array([0, slowness, 0], np.float32)
    return {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": scales}


@functools.cache
def speech(phonemes: str = PHONEMES, slowness: float = 1) -> Array:
    voice = onnxruntime.InferenceSession(voice_path())
    audio = voice.run(None, voice_inputs(phonemes, slowness))[0].ravel()
    return np.fft.irfft(np.fft.rfft(audio), audio.size * RATE // VOICE_RATE).astype(np.float32)


def log_mel(audio: Array) -> Array:
    """Whisper's features: 30 s of 80 bands, on a scale that is linear up to 1 kHz (15 mels)."""
    padded = np.pad(audio, (200, 30 * RATE + 200 - audio.size))
    frames = np.lib.stride_tricks.sliding_window_view(padded, 400)[::160][:3000]
    power = np.abs(np.fft.rfft(frames * np.hanning(401)[:-1])) ** 2
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(8) / step, 82)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp((mels - 15) * step))
    hertz = np.linspace(0, RATE / 2, 201)
    triangles = np.lib.stride_tricks.sliding_window_view(edges, 3)
    bands = np.array([np.interp(hertz, t, [0, 2 / (t[2] - t[0]), 0]) for t in triangles])
    levels = np.log10(np.maximum(bands @ power.T, 1e-10))
    features: Array = (np.maximum(levels, levels.max() - 8) + 4) / 4
    return features[None].astype(np.float32)


def picture(
    name: str, height: int, width: int, box: tuple[int, int, int, int] | None = None
) -> Array:
    """One of scikit-image's samples as [1, 3, height, width], from -1 to 1."""
    return as_pixels(sample_image(name).resize((width, height), box=box))


def sample_image(name: str) -> Any:
    (path,) = packaged("skimage/data").glob(f"{name}.*")
    return Image.open(path).convert("RGB")


def as_pixels(image: Any) -> Array:
    pixels = np.asarray(image, np.float32)
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None] / 127.5 - 1)
