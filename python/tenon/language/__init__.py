"""Generates text with language models, and embeds text with encoders. See docs/language.md.

model = tenon.language.load("HuggingFaceTB/SmolLM2-135M-Instruct")
print(model.chat([{"role": "user", "content": "What is a tenon?"}]).text)
"""

from tenon._core import QueueFull, RequestTooLong
from tenon.language._encoder import Encoder
from tenon.language._load import load
from tenon.language._model import LanguageModel
from tenon.language._results import Completion, Piece, Stream

__all__ = [
    "Completion",
    "Encoder",
    "LanguageModel",
    "Piece",
    "QueueFull",
    "RequestTooLong",
    "Stream",
    "load",
]
