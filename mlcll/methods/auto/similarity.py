"""How similar a row is to each label's description, and to the label's probable examples (self-training)."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg, sparse
from scipy.special import expit

from mlcll.core.storable import Storable
from mlcll.core.tables import Matrix, as_matrix, dense, join_columns, row_blocks, unit_rows
from mlcll.features.meanings import distinct_meanings
from mlcll.methods.auto import constants
from mlcll.methods.auto.design import Design
from mlcll.methods.auto.tiles import SplitMatrix
from mlcll.methods.auto.weights import pruned

_NO_OFFSET = np.zeros((), np.float32)
# Added to the standard deviation of smoothed probabilities, so that a label with no examples gets no similarity.
_LEAST_SPREAD = 0.003


@dataclass(frozen=True)
class Similarity(Storable, tag="auto_similarity"):
    """K linear functions of the scaled features. Each gives about z-scores, or is 0 if nothing is known."""

    weights: Matrix  # (scaled features, K)
    offsets: np.ndarray  # (K,)

    def __call__(self, scaled: SplitMatrix) -> np.ndarray:
        return scaled.times(self.weights) + self.offsets


@dataclass(frozen=True)
class StrongestWord(Similarity, tag="auto_strongest_word"):
    """Takes the highest weight among a row's words instead of their sum, so that a long text does not drown it."""

    def __call__(self, scaled: SplitMatrix) -> np.ndarray:
        values = np.zeros((scaled.shape[0], self.weights.shape[1]), np.float32)
        for rows in row_blocks(*values.shape):
            words = sparse.coo_array(scaled.right[rows])
            word_weights = self.weights[words.col].tocoo()
            np.maximum.at(values[rows], (words.row[word_weights.row], word_weights.col), word_weights.data)
        return values + self.offsets


def softened(similarity: np.ndarray) -> np.ndarray:
    """Keep values up to about two standard deviations, and compress larger ones logarithmically.

    Stored models rely on this function, so it is part of the model format.
    """
    return 2 * np.arcsinh(similarity / 2)


class FittedSimilarity(NamedTuple):
    """A similarity function, with its values on the design's rows."""

    function: Similarity
    values: np.ndarray  # (n, K); where the function was fitted to a row, that row's leave-one-out value

    @classmethod
    def standardised(cls, raw: Similarity, values: np.ndarray, rows: np.ndarray, least_spread: float = 1e-6) -> Self:
        """Shift and scale the function so that its `values` are z-scores on `rows`."""
        means = values[rows].mean(0)
        factors = 1 / (values[rows].std(0) + np.float32(least_spread))
        return cls(type(raw)(as_matrix(raw.weights * factors), -means * factors), (values - means) * factors)

    def moved_toward(self, other: "FittedSimilarity", share: float) -> "FittedSimilarity":
        """Return the weighted mean of two similarities, in which `other` has this share."""

        def mix(old: Matrix, new: Matrix) -> Matrix:
            return (1 - share) * old + share * new

        weights = mix(self.function.weights, other.function.weights)
        offsets = mix(self.function.offsets, other.function.offsets)
        return FittedSimilarity(Similarity(weights, offsets), mix(self.values, other.values))


class SelfTrainer:
    """Ridge regression from the scaled features to pseudo-labels, on some distinct `rows` of a design."""

    def __init__(self, design: Design, rows: np.ndarray) -> None:
        self._design = design
        self.rows = rows
        self._sample = design.take(rows).scaled
        gram = self._sample.inner()
        gram += gram.mean() - gram.mean(0) - gram.mean(1)[:, None]  # centres the features
        self._scale = np.float32(1 / max(gram.diagonal().mean(), 1e-6))
        gram *= self._scale
        gram[np.diag_indices_from(gram)] += constants.SELF_TRAINING_RIDGE
        self._precision = linalg.inv(gram, overwrite_a=True, check_finite=False)

    def similarity_to(self, targets: np.ndarray) -> FittedSimilarity:
        """Fit the similarity to the rows whose (rows, K) `targets` are high, and so to the words that they share."""
        n_labels = targets.shape[1]
        centred = (targets - targets.mean(0)).astype(np.float32)
        duals = self._precision @ centred
        scaled_duals = (duals - duals.mean(0)) * self._scale
        squares = self._design.feature_squares
        blocks = [
            pruned(self._sample.transposed_times(scaled_duals[:, labels]), squares, n_labels)
            for labels in row_blocks(n_labels, len(squares))
        ]
        weights = join_columns(blocks)
        values = self._design.scaled.times(weights)
        left_out = centred - duals / self._precision.diagonal()[:, None]  # Rasmussen and Williams 2006, (5.12)
        values[self.rows] = left_out + values[self.rows].mean(0)
        return FittedSimilarity.standardised(Similarity(weights, _NO_OFFSET), values, self.rows, _LEAST_SPREAD)


def _distinct_terms(terms: sparse.csr_array) -> sparse.csr_array:
    """Reweigh the descriptions' (K, width) terms, so that a term counts for less the more descriptions hold it."""
    terms = as_matrix(terms.copy())
    terms.data /= np.bincount(terms.indices, minlength=terms.shape[1])[terms.indices]
    return unit_rows(terms)


def description_similarities(
    design: Design, descriptions: Matrix, related_words: Matrix | None, trainer: SelfTrainer
) -> dict[str, FittedSimilarity]:
    """Return the similarities to the descriptions, and to the rows that these single out, by name.

    Both matrices are (K, scaled features).
    """
    width = design.n_measurements
    meanings = sparse.csr_array(distinct_meanings(dense(descriptions[:, :width])))
    terms = _distinct_terms(sparse.csr_array(descriptions[:, width:]))
    functions = {
        "meaning": Similarity(as_matrix(sparse.hstack([meanings, 0 * terms]).T), _NO_OFFSET),
        "words": Similarity(as_matrix(sparse.hstack([0 * meanings, terms]).T), _NO_OFFSET),
    }
    if related_words is not None:
        functions["strongest word"] = StrongestWord(as_matrix(related_words.T), _NO_OFFSET)
    similarities = {
        name: FittedSimilarity.standardised(function, function(design.scaled), trainer.rows)
        for name, function in functions.items()
    }
    parts = (constants.SIMILARITY_SHARES[name] * fitted.values[trainer.rows] for name, fitted in similarities.items())
    combined = np.asarray(sum(parts))
    combined /= combined.std(0) + 1e-6
    is_described = combined.any(0)
    pseudo_labels = expit(constants.EXAMPLE_SHARPNESS * (combined - constants.EXAMPLE_FROM)) * is_described
    return similarities | {"examples": trainer.similarity_to(pseudo_labels)}
