"""A heavy-tailed prior: a label may have a few keywords, each of which by itself makes it likely.

Each of a label's slots holds one unknown column or none, with a posterior over all columns, as in the sum of single
effects of Wang, Sarkar, Carbonetto and Stephens (2020). The likelihood is evaluated rather than expanded, since a word
that never meets a rare label's mark has almost no gradient.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.special import expit, logit, softmax

from mlcll.core.storable import Storable
from mlcll.core.tables import Matrix, as_csr, join_rows, row_blocks, with_values
from mlcll.core.threads import in_threads
from mlcll.methods.auto import constants
from mlcll.methods.auto.likelihood import Answers, Choices, Likelihood
from mlcll.methods.auto.tiles import Tiles

_STRENGTHS = np.array(constants.KEYWORD_STRENGTHS, np.float32)
# A label's chance without any keyword, as a change in the logit of the density; under a normal prior.
_BASE_SHIFTS = np.linspace(-2.3, 1.4, 6)
# Smaller chances and boosts are dropped, to keep both matrices sparse.
_LEAST_CHANCE = 0.002
_LEAST_BOOST = 0.02
_BLOCK_CELLS = 1 << 20


@dataclass(frozen=True)
class Keywords(Storable, tag="auto_keywords"):
    """A row lacks a label with the chance (1 - base) times, for each slot, 1 - the chances of the row's columns."""

    chances: sparse.csr_array  # (scaled features, K * slots): the column is that slot's keyword, and brings the label
    bases: np.ndarray  # (K,)
    gains: np.ndarray  # (K,): what the boosts are multiplied by

    def scaled(self, factors: np.ndarray) -> "Keywords":
        return replace(self, gains=factors * self.gains)

    def boosts(self, scaled: Matrix) -> np.ndarray:
        """Return (n, K): how far the keywords raise the logits."""
        chances = (_presence(scaled) @ self.chances).toarray().reshape(scaled.shape[0], len(self.bases), -1)
        misses = 1 - chances[:, :, 0]
        for slot in range(1, chances.shape[2]):
            misses *= 1 - chances[:, :, slot]
        return self.gains * _boosts(misses, self.bases)


def _presence(scaled: Matrix) -> sparse.csr_array:
    matrix = as_csr(scaled)
    return with_values(matrix, (matrix.data != 0).astype(np.float32))


def _logits(absence: np.ndarray) -> np.ndarray:
    return np.log(1 / absence - 1)


def _boosts(misses: np.ndarray, bases: np.ndarray) -> np.ndarray:
    return np.log1p((1 / misses - 1) / bases)  # equal to logit(1 - (1 - base) misses) - logit(base)


def _fit_bases(likelihood: Likelihood, misses: np.ndarray, density: float) -> np.ndarray:
    options = expit(logit(density) + _BASE_SHIFTS).astype(np.float32)
    log_likelihoods = np.array(
        [likelihood.cell_log_likelihoods(_logits((1 - base) * misses)).sum(0) for base in options]
    )
    posterior = softmax(log_likelihoods - (_BASE_SHIFTS[:, None] - constants.KEYWORD_BASE_SHIFT) ** 2 / 2, axis=0)
    return np.exp(np.log(options) @ posterior).astype(np.float32)


def _fill_slot(
    presence: sparse.csr_array, log_priors: np.ndarray, likelihood: Likelihood, absence: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the slot's (columns, labels) chances, and each row's (n, labels) sum of them if it is left out."""
    without = likelihood.cell_log_likelihoods(_logits(absence))
    gains = [likelihood.cell_log_likelihoods(_logits(absence * (1 - strength))) - without for strength in _STRENGTHS]
    posteriors = np.array([presence.T @ gain + log_priors[:, None] for gain in gains])  # log odds against an empty slot
    highest = np.maximum(posteriors.max((0, 1)), 0)
    np.exp(posteriors - highest, out=posteriors)
    posteriors /= posteriors.sum((0, 1)) + np.exp(-highest)
    held = np.array([presence @ posterior for posterior in posteriors])
    left_out = held * np.exp(-np.array(gains))
    left_out /= left_out.sum(0) + (1 - held.sum(0)).clip(np.finfo(np.float32).eps)
    return np.tensordot(_STRENGTHS, posteriors, 1), np.tensordot(_STRENGTHS, left_out, 1)


def find_keywords(
    scaled: Matrix | Tiles, word_counts: np.ndarray, evidence: Choices | Answers, sample: np.ndarray, density: float
) -> tuple[Keywords, sparse.csr_array]:
    """Return the keywords that the `sample` of rows shows, and (n, K) boosts that leave out each row's evidence.

    Args:
        scaled: (n, scaled features).
        word_counts: (scaled features,): the rows that hold each column, or 0 for one that cannot be a keyword.
        evidence: Of the n rows.
        sample: Rows, in rising order.
        density: About the share of cells that are relevant.
    """
    n_rows, n_labels = evidence.shape
    presence = _presence(scaled[sample])
    columns = np.flatnonzero(presence.sum(0) * word_counts)
    presence = presence[:, columns]
    priors = word_counts**constants.KEYWORD_COUNT_POWER
    log_priors = np.log(priors[columns] / priors.sum() / len(_STRENGTHS)).astype(np.float32)  # half the slots are empty
    if isinstance(evidence, Answers):
        density = evidence.yes_share

    def search(labels: slice) -> tuple[sparse.csr_array, np.ndarray, np.ndarray]:
        part = evidence.take(sample, labels)
        likelihood = part.likelihood(constants.KEYWORD_ANSWER_ERROR if isinstance(part, Answers) else density)
        misses, misses_left_out = np.ones((2, *part.shape), np.float32)
        start = _fit_bases(likelihood, misses, density) / 2  # keywords may explain half of a label's rows
        slots = np.zeros((len(columns), part.shape[1], constants.N_KEYWORD_SLOTS), np.float32)
        for slot in range(constants.N_KEYWORD_SLOTS if len(columns) else 0):
            slots[:, :, slot], held = _fill_slot(presence, log_priors, likelihood, (1 - start) * misses)
            misses *= 1 - presence @ slots[:, :, slot]
            misses_left_out *= 1 - held
        label_bases = _fit_bases(likelihood, misses, density)
        kept = _pruned(slots.reshape(len(columns), part.shape[1] * constants.N_KEYWORD_SLOTS), _LEAST_CHANCE)
        return kept, label_bases, _boosts(misses_left_out, label_bases)

    searched = in_threads(search, row_blocks(n_labels, max(presence.shape), _BLOCK_CELLS))
    chances, bases, left_out = zip(*searched, strict=True)
    placed = sparse.eye_array(len(word_counts), dtype=np.float32, format="csc")[:, columns]
    keywords = Keywords(
        sparse.csr_array(placed @ sparse.hstack(chances)), np.concatenate(bases), np.ones(n_labels, np.float32)
    )
    sampled = np.hstack(left_out)

    def boosts(rows: slice) -> sparse.csr_array:
        first, last = np.searchsorted(sample, [rows.start, rows.stop])
        values = keywords.boosts(scaled[rows])
        values[sample[first:last] - rows.start] = sampled[first:last]
        return _pruned(values, _LEAST_BOOST)

    parts = in_threads(boosts, row_blocks(n_rows, n_labels * constants.N_KEYWORD_SLOTS, _BLOCK_CELLS))
    return keywords, join_rows(list(parts))


def _pruned(values: np.ndarray, least: float) -> sparse.csr_array:
    return sparse.csr_array(values * (values > least))
