"""What rows are about, for finding groups of them and for saying what a group has in common."""

import numpy as np
from scipy import sparse

from mlcll.core.tables import Matrix, as_matrix, unit_rows
from mlcll.features.frame import Frame
from mlcll.features.recipe import Recipe
from mlcll.features.words import words_in

_TYPICAL_WORDS = 6


def word_presence(frame: Frame) -> tuple[sparse.csr_array, list[str]]:
    """Return (n, W) flags for which of W words each row's texts hold, and those words."""
    places: dict[str, int] = {}
    cells = [
        (row, places.setdefault(word, len(places)))
        for row, texts in enumerate(zip(*frame.texts, strict=True))
        for word in dict.fromkeys(words_in(" ".join(texts)))
        if not word.isdecimal()
    ]
    rows, columns = np.array(cells, dtype=int).reshape(-1, 2).T
    presence = sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns)), (frame.shape[0], len(places)))
    return presence, list(places)


def content_vectors(frame: Frame) -> Matrix:
    """Return unit rows of the texts and pictures, or else of all columns. A date would make every row look new."""
    encoded = tuple(column for column in frame.columns if column.kind in ("embedding", "image"))
    texts = tuple(column for column in frame.columns if column.kind == "text")
    frame = Frame(encoded or texts or frame.columns)
    features = as_matrix(Recipe.fit(frame).transform(frame))
    return unit_rows(features - features.mean(0) if isinstance(features, np.ndarray) else features.copy())


def typical_words(presence: sparse.csr_array, words: list[str], rows: np.ndarray) -> list[str]:
    """Return the words that set these rows apart from the others, the most typical first."""
    inside = presence[rows].sum(0)
    everywhere = presence.sum(0)
    scores = inside * np.log((inside + 1e-9) / len(rows) / (everywhere / presence.shape[0])) * (inside > 1)
    return [words[j] for j in np.argsort(-scores, kind="stable")[:_TYPICAL_WORDS] if scores[j] > 0]
