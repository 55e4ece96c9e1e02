"""How like a row is to each label's description, and to the label's probable examples (self-training)."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg, sparse
from scipy.special import expit

from mlcll.core.storable import Storable
from mlcll.core.tables import Matrix, as_matrix, dense, unit_rows
from mlcll.methods.auto.design import Design, SplitMatrix

# How far each description's embedding is turned away from the others': 0 would make them orthogonal.
_DECORRELATION_RIDGE = 0.3
# Self-training takes a row for an example of a label from about this many standard deviations of likeness.
_EXAMPLE_FROM, _EXAMPLE_SHARPNESS = 2.0, 3.0
_WORDS_AGAINST_MEANING = 0.7
_RIDGE = 6.0  # against a kernel whose mean diagonal is 1
_LEAST_SPREAD = 0.003  # of smoothed probabilities, so that a label with no examples gets no likeness


@dataclass(frozen=True)
class Likeness(Storable, tag="auto_likeness"):
    """K linear functions of the scaled features, each with mean 0 and spread about 1, or 0 if nothing is known."""

    weights: Matrix  # (scaled features, K)
    offsets: np.ndarray  # (K,)

    def __call__(self, scaled: SplitMatrix) -> np.ndarray:
        return scaled.times(self.weights) + self.offsets


def softened(likeness: np.ndarray) -> np.ndarray:
    """It counts in full up to about two standard deviations, and then by its logarithm. Part of the model format."""
    return 2 * np.arcsinh(likeness / 2)


class FittedLikeness(NamedTuple):
    function: Likeness
    values: np.ndarray  # (n, K), for the design's rows, each left out of whatever was fitted to it

    @classmethod
    def standardised(cls, weights: Matrix, values: np.ndarray, rows: np.ndarray, least_spread: float = 1e-6) -> Self:
        means, factors = values[rows].mean(0), 1 / (values[rows].std(0) + np.float32(least_spread))
        return cls(Likeness(as_matrix(weights * factors), -means * factors), (values - means) * factors)

    def moved_toward(self, other: "FittedLikeness", share: float) -> "FittedLikeness":
        pairs = zip(*((own.function.weights, own.function.offsets, own.values) for own in (self, other)), strict=True)
        weights, offsets, values = ((1 - share) * old + share * new for old, new in pairs)
        return FittedLikeness(Likeness(weights, offsets), values)


class SelfTrainer:
    """Ridge regression from the scaled features to pseudo-labels, on some distinct `rows` of a design."""

    def __init__(self, design: Design, rows: np.ndarray) -> None:
        self._design, self.rows, self._sample = design, rows, design.take(rows).scaled_parts
        gram = self._sample.inner(self._sample)
        gram += gram.mean() - gram.mean(0) - gram.mean(1)[:, None]
        self._scale = np.float32(1 / max(gram.diagonal().mean(), 1e-6))
        gram *= self._scale
        gram[np.diag_indices_from(gram)] += _RIDGE
        self._precision = linalg.inv(gram, overwrite_a=True, check_finite=False)

    def likeness(self, targets: np.ndarray) -> FittedLikeness:
        """To the rows whose (rows, K) targets are high, which brings in the words that come with them."""
        centred = (targets - targets.mean(0)).astype(np.float32)
        duals = self._precision @ centred
        weights = self._sample.transposed_times(duals - duals.mean(0)) * self._scale
        values = self._design.scaled_parts.times(weights)
        left_out = centred - duals / self._precision.diagonal()[:, None]  # Rasmussen and Williams 2006, (5.12)
        values[self.rows] = left_out + values[self.rows].mean(0)
        return FittedLikeness.standardised(weights, values, self.rows, _LEAST_SPREAD)


def _distinct_meanings(embeddings: np.ndarray) -> np.ndarray:
    """(K, width). Descriptions share most of their embedding ("the customer asks about ..."): drop that part."""
    described = embeddings.any(1)
    directions = np.zeros(embeddings.shape, dtype=np.float32)
    if count := described.sum():
        own = embeddings[described] - embeddings[described].mean(0) * (1 - 1 / count)
        gram = own @ own.T
        gram = gram / max(gram.diagonal().mean(), 1e-12) + _DECORRELATION_RIDGE * np.eye(count)
        directions[described] = np.linalg.solve(gram, own)
    return directions


def _distinct_terms(terms: sparse.csr_array) -> sparse.csr_array:
    """(K, width). A term counts for less the more descriptions hold it."""
    terms = as_matrix(terms.copy())
    terms.data /= np.bincount(terms.indices, minlength=terms.shape[1])[terms.indices]
    return unit_rows(terms)


def description_likenesses(design: Design, descriptions: Matrix, trainer: SelfTrainer) -> dict[str, FittedLikeness]:
    """To the (K, scaled features) descriptions in meaning and in words, and to the rows that those two single out."""
    width = design.n_measurements
    meanings = sparse.csr_array(_distinct_meanings(dense(descriptions[:, :width])))
    terms, likenesses = _distinct_terms(sparse.csr_array(descriptions[:, width:])), {}
    for name, parts in (("meaning", [meanings, 0 * terms]), ("words", [0 * meanings, terms])):
        weights = as_matrix(sparse.hstack(parts).T)
        likenesses[name] = FittedLikeness.standardised(weights, design.scaled_parts.times(weights), trainer.rows)
    both = (likenesses["meaning"].values + _WORDS_AGAINST_MEANING * likenesses["words"].values)[trainer.rows]
    both /= both.std(0) + 1e-6
    return likenesses | {"examples": trainer.likeness(expit(_EXAMPLE_SHARPNESS * (both - _EXAMPLE_FROM)) * both.any(0))}
