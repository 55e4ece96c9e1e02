"""How often each person is wrong: one rate each, judged by the model's left-out logits and by others' answers."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit, logit, logsumexp, softmax

from mlcll.core.evidence import Evidence
from mlcll.methods.auto import constants

_ERRORS = np.linspace(0, 1, 101)
# Most people are seldom wrong, some guess, and a very few have the keys the wrong way round.
_PRIOR = 0.8 * np.exp(-_ERRORS / 0.03) / 0.03 + np.where(_ERRORS < 0.55, 0.35, 0.01)
# The logits may be too extreme, too cautious, too high or too low, which is no one's error.
_SLOPES = np.geomspace(0.4, 2.5, 9)
_SHIFTS = np.linspace(-1.2, 1.2, 9)
_LOG_SLOPE_SPREAD = 0.35
_SHIFT_SPREAD = 0.5
_BINS = np.linspace(-10, 10, 81)
_LEAST_WEIGHT = 0.1
_ROUNDS = 3


class Reliability(NamedTuple):
    """Each person's share of wrong answers, with its 95% interval, and each answer's chance of being wrong."""

    error: np.ndarray
    low: np.ndarray
    high: np.ndarray
    chance_wrong: np.ndarray  # by answer

    @property
    def weights(self) -> np.ndarray:
        """What each person's answer counts for. Only those who are clearly careless get less than 1."""
        weights = logit(self.error) / logit(constants.USUAL_ERROR)
        is_careless = self.low > constants.CARELESS_FROM
        if is_careless.all():  # then the model may as well be at fault
            is_careless = self.low > self.high.min()
        return np.where(is_careless, weights * (weights > _LEAST_WEIGHT), 1).clip(0, 1)


def _posteriors(counts: np.ndarray) -> tuple[np.ndarray, float, float]:
    """Return each person's posterior over error rates, and the logits' mean slope and shift.

    `counts` is (people, no or yes, bins of the logit).
    """
    slopes, shifts = (grid.ravel() for grid in np.meshgrid(_SLOPES, _SHIFTS))
    chances = expit(slopes[:, None] * _BINS + shifts[:, None])[:, :, None]
    rates = _ERRORS + (1 - 2 * _ERRORS) * chances
    fits = counts[:, 0] @ np.log1p(-rates) + counts[:, 1] @ np.log(rates) + np.log(_PRIOR)
    evidences = logsumexp(fits, axis=2, keepdims=True)
    posterior = softmax(
        evidences.sum((1, 2)) - ((np.log(slopes) / _LOG_SLOPE_SPREAD) ** 2 + (shifts / _SHIFT_SPREAD) ** 2) / 2
    )
    return np.tensordot(posterior, np.exp(fits - evidences), 1), float(posterior @ slopes), float(posterior @ shifts)


def judge_people(people: np.ndarray, cells: np.ndarray, is_yes: np.ndarray, logits: np.ndarray) -> Reliability:
    """Estimate each person's error rate. Every array has an entry for each answer; `cells` identifies its question."""
    signs = np.where(is_yes, 1, -1)
    cells = np.unique(cells, return_inverse=True)[1]
    errors = np.full(people.max() + 1, 0.1)
    for _ in range(_ROUNDS):
        votes = -signs * logit(errors.clip(0.03, 0.97))[people]
        others = logits + np.bincount(cells, votes)[cells] - votes
        counts = np.zeros((len(errors), 2, len(_BINS)))
        np.add.at(counts, (people, is_yes.astype(int), np.searchsorted((_BINS[1:] + _BINS[:-1]) / 2, others)), 1)
        posteriors, slope, shift = _posteriors(counts)
        errors = posteriors @ _ERRORS
    low, high = (_ERRORS[(posteriors.cumsum(1) < level).sum(1)] for level in (0.025, 0.975))
    chance_wrong = expit(logit(errors)[people] - signs * (slope * others + shift))
    return Reliability(errors, np.minimum(low, errors), np.maximum(high, errors), chance_wrong)


def weights_of_people(votes: sparse.csr_array, logits: np.ndarray) -> np.ndarray:
    """Return each person's weight, from `Evidence.votes` and the same rows' (n, K) left-out logits."""
    cells = votes.tocoo()
    n_labels = logits.shape[1]
    people, labels = np.divmod(cells.col, n_labels)
    weights = np.ones(votes.shape[1] // n_labels)
    if len(people):
        places = np.ravel_multi_index((cells.row, labels), logits.shape)
        weights[: people.max() + 1] = judge_people(people, places, cells.data > 0, logits.take(places)).weights
    return weights


def weighed(evidence: Evidence, weights: np.ndarray) -> Evidence:
    """Return the evidence with each person's answers counting for that person's weight."""
    assert evidence.votes is not None
    summing = sparse.kron(weights[:, None], sparse.eye_array(evidence.shape[1]), format="csr")
    yes, no = (sparse.csr_array((sign * evidence.votes).maximum(0) @ summing) for sign in (1, -1))
    return evidence.replace(yes=yes, no=no)
