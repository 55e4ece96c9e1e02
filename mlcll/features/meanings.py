"""What sets each label's description apart from the others, and the words that come nearest to that."""

import numpy as np
from scipy import sparse

from mlcll.core.tables import as_matrix, row_blocks, unit_rows

# How far each description's embedding is turned away from the others': 0 would make them orthogonal.
_DECORRELATION_RIDGE = 0.3
_RELATED_FROM = 2.0  # standard deviations of the similarity, over the vocabulary


def distinct_meanings(embeddings: np.ndarray) -> np.ndarray:
    """Return (K, width): the descriptions' embeddings without what they share ("the customer asks about ...")."""
    described = embeddings.any(1)
    directions = np.zeros(embeddings.shape, dtype=np.float32)
    if count := described.sum():
        centred = embeddings[described] - embeddings[described].mean(0) * (1 - 1 / count)
        gram = centred @ centred.T
        gram = gram / max(gram.diagonal().mean(), 1e-12) + _DECORRELATION_RIDGE * np.eye(count)
        directions[described] = np.linalg.solve(gram, centred)
    return directions


def relatedness(descriptions: np.ndarray, words: np.ndarray) -> sparse.csr_array:
    """Return (K, words), from the embeddings of both: how far a word's similarity to a description stands out."""
    directions = distinct_meanings(descriptions)
    centred = unit_rows(words - words.mean(0))
    parts = []
    for labels in row_blocks(len(directions), len(words)):
        similarity = unit_rows(directions[labels]) @ centred.T
        scores = (similarity - similarity.mean(1, keepdims=True)) / (similarity.std(1, keepdims=True) + 1e-6)
        parts.append(sparse.csr_array(np.maximum(scores - _RELATED_FROM, 0)))
    return as_matrix(sparse.vstack(parts))
