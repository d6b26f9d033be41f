"""Sets of real input for calibrating and judging a lower precision.

Each function gives samples to calibrate on, and others from different sources to judge on.
"""

import random
import re
from pydoc_data.topics import topics
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import ImageDraw, ImageFont
from tokenizers import Tokenizer

from samples import PHONEMES, Array, as_pixels, log_mel, sample_image, speech

Feeds = list[dict[str, Array]]

SEEN = ("astronaut", "coffee", "rocket", "motorcycle_left", "coins", "ihc")
UNSEEN = ("chelsea", "camera", "clock_motion", "hubble_deep_field")


def sentences(count: int) -> list[str]:
    """From the language reference that comes with Python."""
    text = " ".join(" ".join(topics.values()).split())
    found = [x for x in re.split(r"(?<=[.!?]) ", text) if re.fullmatch(r"[A-Z][^=*|]{30,200}\.", x)]
    return list(dict.fromkeys(found))[:count]


def tokenised(repository: str, texts: list[str], length: int | None = None) -> Feeds:
    """With a `length`, each is cut off there."""
    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json")).compile()
    feeds = []
    for text in texts:
        ids = np.array([tokenizer.encode(text, padding=None, truncation=None).ids[:length]])
        feeds.append({"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0})
    return feeds


def views(names: tuple[str, ...], height: int, width: int) -> list[Any]:
    """Each photograph whole, and its middle."""
    images = []
    for image in map(sample_image, names):
        w, h = image.size
        for box in (None, (w // 5, h // 5, w - w // 5, h - h // 5)):
            images.append(image.resize((width, height), box=box))
    return images


def photographs(height: int, width: int) -> tuple[Feeds, Feeds]:
    """Normalised as for ImageNet."""
    mean, spread = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]

    def feeds(names: tuple[str, ...]) -> Feeds:
        units = [(as_pixels(image) + 1) / 2 for image in views(names, height, width)]
        return [{"image": ((x - mean) / spread).astype(np.float32)} for x in units]

    return feeds(SEEN), feeds(UNSEEN)


def pages(height: int, width: int) -> tuple[Feeds, Feeds]:
    """A scanned page, and captions that are drawn over photographs."""
    lines = iter(sentences(200))

    def captioned(image: Any) -> dict[str, Array]:
        pen = ImageDraw.Draw(image)
        for row, size in enumerate((16, 22, 30, 20)):
            place, line = (20, 20 + row * height // 4), next(lines)[:40]
            font = ImageFont.load_default(size)
            pen.rectangle(pen.textbbox(place, line, font), "white")
            pen.text(place, line, "black", font)
        return {"x": as_pixels(image)}

    whole, middle = ({"x": as_pixels(image)} for image in views(("page",), height, width))
    seen, unseen = ([*map(captioned, views(x, height, width))] for x in (SEEN, UNSEEN))
    return [middle, *seen], [whole, *unseen]


def utterances() -> tuple[Feeds, Feeds]:
    """The words of one sentence in other orders, at other speeds and lengths."""
    generator = random.Random(0)
    words = PHONEMES.rstrip(".").split()
    feeds = []
    for _ in range(14):
        phonemes = " ".join(generator.choices(words, k=generator.randint(5, 50))) + "."
        feeds.append({"source": log_mel(speech(phonemes, generator.uniform(0.8, 1.3)))})
    return feeds[:9], feeds[9:]
