"""Runs a compiled decoder through its ports, with pages handed out in order."""

import itertools

import numpy as np

COLUMNS = 3


class Decoder:
    def __init__(self, model, sequences=1):
        self.model = model
        self.tables = [info.name for info in model.inputs if info.name.startswith("pages.")]
        self.pools = {
            info.name: np.zeros((sequences * COLUMNS, *info.shape[1:]), info.dtype)
            for info in model.inputs
            if info.name.startswith("cache.")
        }
        self.pages = np.arange(sequences * COLUMNS).reshape(sequences, COLUMNS)
        self.lengths = [0] * sequences

    def run(self, pieces, wanted=None):
        """`pieces` has the next tokens of some sequences, by their numbers."""
        positions = []
        for sequence, tokens in pieces.items():
            positions += range(self.lengths[sequence], self.lengths[sequence] + len(tokens))
            self.lengths[sequence] += len(tokens)
        feed = {
            "tokens": np.concatenate(list(pieces.values())),
            "sequences": np.repeat(range(len(pieces)), [len(piece) for piece in pieces.values()]),
            "positions": np.array(positions),
            "wanted": np.array(range(len(positions)) if wanted is None else wanted, np.int64),
        }
        feed |= dict.fromkeys(self.tables, self.pages[list(pieces)])
        return self.model.run(feed | self.pools)["logits"]


def logits(model, tokens):
    return Decoder(model).run({0: tokens})


def assert_rows_are_independent(model, vocabulary):
    """Three texts have the same logits, bit for bit, at once and in pieces among the others."""
    rng = np.random.default_rng(0)
    texts = [rng.integers(0, vocabulary, length) for length in [150, 37, 70]]
    expected = [logits(model, text) for text in texts]
    decoder = Decoder(model, len(texts))
    for sizes in itertools.cycle([[1], [1, 1], [3], [1, 1, 1], [2, 17, 5], [4], [30, 1], [8]]):
        waiting = [i for i in rng.permutation(len(texts)) if decoder.lengths[i] < len(texts[i])]
        if not waiting:
            break
        ranges = {
            i: slice(decoder.lengths[i], decoder.lengths[i] + size)
            for i, size in zip(waiting, sizes, strict=False)
        }
        rows = np.concatenate([expected[i][where] for i, where in ranges.items()])
        wanted = np.flatnonzero(rng.random(len(rows)) < 0.7)
        found = decoder.run({i: texts[i][where] for i, where in ranges.items()}, wanted)
        np.testing.assert_array_equal(found, rows[wanted])
