"""How like a row is to each label's description, and to the label's probable examples (self-training)."""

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
_LEAST_SPREAD = 0.003  # of smoothed probabilities, so that a label with no examples gets no likeness


@dataclass(frozen=True)
class Likeness(Storable, tag="auto_likeness"):
    """K linear functions of the scaled features, each with mean 0 and spread about 1, or 0 if nothing is known."""

    weights: Matrix  # (scaled features, K)
    offsets: np.ndarray  # (K,)

    def __call__(self, scaled: SplitMatrix) -> np.ndarray:
        return scaled.times(self.weights) + self.offsets


@dataclass(frozen=True)
class StrongestWord(Likeness, tag="auto_strongest_word"):
    """In place of a sum, the highest weight among a row's words, so that a long text does not drown it."""

    def __call__(self, scaled: SplitMatrix) -> np.ndarray:
        values = np.zeros((scaled.shape[0], self.weights.shape[1]), np.float32)
        for rows in row_blocks(*values.shape):
            present = sparse.coo_array(scaled.right[rows])
            found = self.weights[present.col].tocoo()
            np.maximum.at(values[rows], (present.row[found.row], found.col), found.data)
        return values + self.offsets


def softened(likeness: np.ndarray) -> np.ndarray:
    """It counts in full up to about two standard deviations, and then by its logarithm. Part of the model format."""
    return 2 * np.arcsinh(likeness / 2)


class FittedLikeness(NamedTuple):
    function: Likeness
    values: np.ndarray  # (n, K), for the design's rows, each left out of whatever was fitted to it

    @classmethod
    def standardised(cls, raw: Likeness, values: np.ndarray, rows: np.ndarray, least_spread: float = 1e-6) -> Self:
        means = values[rows].mean(0)
        factors = 1 / (values[rows].std(0) + np.float32(least_spread))
        return cls(type(raw)(as_matrix(raw.weights * factors), -means * factors), (values - means) * factors)

    def moved_toward(self, other: "FittedLikeness", share: float) -> "FittedLikeness":
        pairs = zip(*((own.function.weights, own.function.offsets, own.values) for own in (self, other)), strict=True)
        weights, offsets, values = ((1 - share) * old + share * new for old, new in pairs)
        return FittedLikeness(Likeness(weights, offsets), values)


class SelfTrainer:
    """Ridge regression from the scaled features to pseudo-labels, on some distinct `rows` of a design."""

    def __init__(self, design: Design, rows: np.ndarray) -> None:
        self._design = design
        self.rows = rows
        self._sample = design.take(rows).scaled
        gram = self._sample.inner()
        gram += gram.mean() - gram.mean(0) - gram.mean(1)[:, None]
        self._scale = np.float32(1 / max(gram.diagonal().mean(), 1e-6))
        gram *= self._scale
        gram[np.diag_indices_from(gram)] += constants.SELF_TRAINING_RIDGE
        self._precision = linalg.inv(gram, overwrite_a=True, check_finite=False)

    def likeness(self, targets: np.ndarray) -> FittedLikeness:
        """To the rows whose (rows, K) targets are high, which brings in the words that come with them."""
        centred = (targets - targets.mean(0)).astype(np.float32)
        duals = self._precision @ centred
        scaled_duals = (duals - duals.mean(0)) * self._scale
        squares = self._design.feature_squares
        blocks = (scaled_duals[:, labels] for labels in row_blocks(duals.shape[1], len(squares)))
        weights = join_columns([pruned(self._sample.transposed_times(own), squares, duals.shape[1]) for own in blocks])
        values = self._design.scaled.times(weights)
        left_out = centred - duals / self._precision.diagonal()[:, None]  # Rasmussen and Williams 2006, (5.12)
        values[self.rows] = left_out + values[self.rows].mean(0)
        return FittedLikeness.standardised(Likeness(weights, _NO_OFFSET), values, self.rows, _LEAST_SPREAD)


def _distinct_terms(terms: sparse.csr_array) -> sparse.csr_array:
    """(K, width). A term counts for less the more descriptions hold it."""
    terms = as_matrix(terms.copy())
    terms.data /= np.bincount(terms.indices, minlength=terms.shape[1])[terms.indices]
    return unit_rows(terms)


def description_likenesses(
    design: Design, descriptions: Matrix, related_words: Matrix | None, trainer: SelfTrainer
) -> dict[str, FittedLikeness]:
    """To the descriptions, and to the rows that they single out. Both matrices are (K, scaled features)."""
    width = design.n_measurements
    meanings = sparse.csr_array(distinct_meanings(dense(descriptions[:, :width])))
    terms = _distinct_terms(sparse.csr_array(descriptions[:, width:]))
    raw = {
        "meaning": Likeness(as_matrix(sparse.hstack([meanings, 0 * terms]).T), _NO_OFFSET),
        "words": Likeness(as_matrix(sparse.hstack([0 * meanings, terms]).T), _NO_OFFSET),
    }
    if related_words is not None:
        raw["strongest word"] = StrongestWord(as_matrix(related_words.T), _NO_OFFSET)
    fitted = {name: FittedLikeness.standardised(own, own(design.scaled), trainer.rows) for name, own in raw.items()}
    total = np.asarray(
        sum(constants.SIMILARITY_SHARES[name] * own.values[trainer.rows] for name, own in fitted.items())
    )
    total /= total.std(0) + 1e-6
    return fitted | {
        "examples": trainer.likeness(
            expit(constants.EXAMPLE_SHARPNESS * (total - constants.EXAMPLE_FROM)) * total.any(0)
        )
    }
