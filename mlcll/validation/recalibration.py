"""What is really true of the cells that a model scores alike: its own probabilities, corrected by people's answers.

A cell's true logit is the model's left-out logit plus a smooth correction, and an answer is wrong with some chance.
Questions were drawn by their logits and never by their answers, so the likelihood needs no weights for the draw.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import betaln, expit, logit, softmax

from mlcll.core.structure import Structure

DRAWS = 1500
_LOGITS = np.linspace(-12, 7, 58)  # cells are counted in bins around these
# The correction's prior, in logits. A tilt of 1 moves the average missed label by one logit, and the predicted ones
# the other way.
_PIVOT = -1.0  # most questions have about this logit, so the model is surest there
_FARTHEST = 1.6  # the most that a tilt of 1 moves any logit below the pivot
_TILT_ABOVE = 0.25  # its slope above the pivot
_USUAL_TILT = -0.1  # the tilt's mean
_TILT = 0.26  # its standard deviation
_LEVEL = 0.15  # the standard deviation of a shift of all logits
_WIGGLE = 0.1  # of a shift at each of the knots
_PREDICTED = 0.2  # of a shift of the predicted cells alone
_KNOTS = np.array([-7, -5, -3.5, -2, -1, 0, 1.5, 4])
# The prior probability of each case: a share of wrong answers, and a factor for logits that are too timid or too bold.
_CASES = {(0.003, 1.0): 0.62, (0.003, 2.2): 0.04, (0.003, 0.7): 0.04, (0.08, 0.91): 0.26, (0.2, 1.0): 0.04}
# A model that learned from wrong answers is too generous: so many logits for each share of them.
_GENEROSITY = 5.0
# Later questions were picked by a chosen one's answer, so its logit misleads. It gets a correction of its own.
_CHOSEN_WEIGHT = 0.45
_CHOSEN_SHIFT = 0.25
_CHOSEN_SLOPE = 0.35
_FEW_LABELS = (0.95, 1.15), (0.05, 1)  # the prior weight of a cardinality: most tables give every row a label
_NEWTON_STEPS = 12
_LABEL_SPREADS = 1.5, 1.2  # of a label's own correction: where it is not predicted, and where it is
_NONSENSE = 0.93  # the prior probability that the answers have nothing to do with their rows
_USUAL_CARDINALITY = 2.2  # in that case, a row is taken to have this many labels
_HIGHEST_DENSITY = 0.22  # but at most this share of all labels
_NONSENSE_SPREAD = 0.5  # the standard deviation of that share's logit


class Judged(NamedTuple):
    """People's answers. Each array has an entry for each yes or no."""

    logits: np.ndarray  # the model's, left out
    predicted: np.ndarray
    labels: np.ndarray
    is_yes: np.ndarray
    is_spot_check: np.ndarray
    errors: np.ndarray  # of whoever gave it, if they are known to be careless; else 0


class Counts(NamedTuple):
    """Draws from the posterior of how many cells are true. The last axis is the cells not predicted, and predicted."""

    overall: np.ndarray  # (DRAWS, 2)
    by_label: np.ndarray  # (DRAWS, K, 2)
    predictions: np.ndarray  # (K,)
    is_nonsense: bool


class _Correction(NamedTuple):
    reach: float  # how far the average missed label lies below the pivot

    def _tilt(self, logits: np.ndarray) -> np.ndarray:
        below = (_PIVOT - logits) / self.reach
        return np.where(below > 0, below.clip(max=_FARTHEST), _TILT_ABOVE * (_PIVOT - logits).clip(-4))

    def expected(self, logits: np.ndarray) -> np.ndarray:
        return logits + _USUAL_TILT * self._tilt(logits)

    def basis(self, logits: np.ndarray, predicted: np.ndarray, is_chosen: np.ndarray) -> np.ndarray:
        """Return the correction's basis functions at these logits. Their weights have a standard normal prior."""
        wiggles = (_WIGGLE * np.interp(logits, _KNOTS, knot) for knot in np.eye(len(_KNOTS)))
        shared = np.full(len(logits), _LEVEL), _TILT * self._tilt(logits), _PREDICTED * predicted
        slope = _CHOSEN_SLOPE * (logits - _PIVOT) * is_chosen
        return np.column_stack([*shared, *wiggles, _CHOSEN_SHIFT * is_chosen, slope])


def _derivatives(logits: np.ndarray, is_yes: np.ndarray, errors: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return each answer's log-likelihood, its derivative in the logit, and its Fisher information."""
    probabilities = expit(logits)
    rates = errors + (1 - 2 * errors) * probabilities
    steepness = (1 - 2 * errors) * probabilities * (1 - probabilities)
    gains = steepness / (rates * (1 - rates))
    return np.log(np.where(is_yes, rates, 1 - rates)), (is_yes - rates) * gains, steepness * gains


class _Hypothesis:
    """Laplace's approximation of the correction's posterior, under one of `_CASES`."""

    def __init__(self, judged: Judged, correction: _Correction, error: float, sharpness: float) -> None:
        self._correction = correction
        basis = correction.basis(judged.logits, judged.predicted, ~judged.is_spot_check)
        self._shift = -_GENEROSITY * error
        self._sharpness = sharpness
        weights = np.where(judged.is_spot_check, 1, _CHOSEN_WEIGHT)
        errors = np.maximum(judged.errors, error)
        self.mode = np.zeros(basis.shape[1])
        for _ in range(_NEWTON_STEPS):
            logits = self._expected(judged.logits) + basis @ self.mode
            fits, self.slopes, self.information = (
                weights * terms for terms in _derivatives(logits, judged.is_yes, errors)
            )
            self.precision = np.eye(len(self.mode)) + basis.T @ (self.information[:, None] * basis)
            step = np.linalg.solve(self.precision, basis.T @ self.slopes - self.mode)
            self.mode += step / max(1, float(np.linalg.norm(step)))
        self.evidence = fits.sum() - self.mode @ self.mode / 2 - np.linalg.slogdet(self.precision)[1] / 2

    def _expected(self, logits: np.ndarray) -> np.ndarray:
        return self._correction.expected(logits) + (self._sharpness - 1) * (logits - _PIVOT) + self._shift

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return (count, 2, bins) draws of the probability that a cell is true."""
        logits = np.tile(_LOGITS, 2)
        predicted = np.repeat([0, 1], len(_LOGITS))
        weights = rng.multivariate_normal(self.mode, np.linalg.inv(self.precision), count, method="cholesky")
        corrections = weights @ self._correction.basis(logits, predicted, 0 * predicted).T
        return expit(self._expected(logits) + corrections).reshape(count, 2, len(_LOGITS))


def _nonsense_evidence(judged: Judged) -> float:
    """Return the log marginal likelihood of the answers, if all have one unknown probability of a yes."""
    weights = np.where(judged.is_spot_check, 1, _CHOSEN_WEIGHT)
    return float(betaln(1 + weights @ judged.is_yes, 1 + weights @ ~judged.is_yes))


def _moved(true: np.ndarray, cells: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Return the counts of true cells after a shift in the logit of their share."""
    return cells * expit(logit((true / np.maximum(cells, 1)).clip(1e-9, 1 - 1e-9)) + shifts)


def _binned_cells(logits: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Return (K, 2, bins): the number of cells by label, by whether they are predicted, and by logit."""
    n_labels = logits.shape[1]
    bins = np.searchsorted((_LOGITS[1:] + _LOGITS[:-1]) / 2, logits)
    places = (2 * np.arange(n_labels) + predicted) * len(_LOGITS) + bins
    return np.bincount(places.ravel(), minlength=2 * n_labels * len(_LOGITS)).reshape(n_labels, 2, -1).astype(float)


def _draw_probabilities(
    hypotheses: list[_Hypothesis], posterior: np.ndarray, n_labels: int, rng: np.random.Generator
) -> np.ndarray:
    """Return (DRAWS, 2, bins) probabilities that a cell is true. The last entry of `posterior` is for nonsense."""
    *sizes, n_nonsense = rng.multinomial(DRAWS, posterior).tolist()
    density = logit(min(_USUAL_CARDINALITY / n_labels, _HIGHEST_DENSITY))
    under_nonsense = expit(rng.normal(density, _NONSENSE_SPREAD, (n_nonsense, 2, 1)))
    draws = [hypothesis.draw(size, rng) for hypothesis, size in zip(hypotheses, sizes, strict=True)]
    return np.vstack([*draws, np.broadcast_to(under_nonsense, (n_nonsense, 2, len(_LOGITS)))])


def _draw_label_shifts(hypothesis: _Hypothesis, judged: Judged, n_labels: int, rng: np.random.Generator) -> np.ndarray:
    """Return (DRAWS, K, 2) shifts in the logit, by which a label's own spot checks move it away from the others."""
    groups = 2 * judged.labels + judged.predicted

    def total(by_answer: np.ndarray) -> np.ndarray:
        return np.bincount(groups, by_answer * judged.is_spot_check, 2 * n_labels).reshape(-1, 2)

    precisions = total(hypothesis.information) + np.array(_LABEL_SPREADS) ** -2
    return rng.normal(total(hypothesis.slopes) / precisions, precisions**-0.5, (DRAWS, n_labels, 2))


def _within_groups(true: np.ndarray, logits: np.ndarray, structure: Structure, rng: np.random.Generator) -> np.ndarray:
    """Scale down the missed cells of the draws in which a group has more true labels than its rows have room for.

    The room lies between the number of rows, and the number that the model expects to have a label of the group.
    """
    members = structure.members
    expected = expit(logits).sum(0) @ members
    room = rng.uniform(expected.clip(max=len(logits)), len(logits), (DRAWS, len(expected)))
    missed, hits = (true[..., side] @ members for side in (0, 1))
    excesses = 1 - ((room - hits) / (missed + 1e-9)).clip(0, 1)
    return np.stack([true[..., 0] * (1 - excesses @ members.T), true[..., 1]], axis=2)


def true_counts(
    logits: np.ndarray, predicted: np.ndarray, judged: Judged, structure: Structure | None, rng: np.random.Generator
) -> Counts:
    """Draw how many cells of a random sample of rows are true, from their (n, K) left-out logits and predicted sets."""
    n_rows, n_labels = logits.shape
    cells = _binned_cells(logits, predicted)
    missed = cells[:, 0].sum(0) * expit(_LOGITS) + 1e-12
    correction = _Correction(max(_PIVOT - np.average(_LOGITS, weights=missed), 1))
    hypotheses = [_Hypothesis(judged, correction, *case) for case in _CASES]
    priors = [*np.multiply(list(_CASES.values()), 1 - _NONSENSE), _NONSENSE]
    log_likelihoods = np.append([hypothesis.evidence for hypothesis in hypotheses], _nonsense_evidence(judged))
    posterior = softmax(np.log(priors) + log_likelihoods)

    probabilities = _draw_probabilities(hypotheses, posterior, n_labels, rng)
    true = np.stack([probabilities[:, side] @ cells[:, side].T for side in (0, 1)], axis=2)
    if structure and structure.group_names:
        true = _within_groups(true, logits, structure, rng)
    else:  # resample the draws by the prior on the cardinality
        is_counted = ~structure.is_parent if structure else slice(None)  # a parent is no further label
        weights = np.interp(true[:, is_counted].sum((1, 2)) / n_rows, *_FEW_LABELS)
        true = true[rng.choice(DRAWS, DRAWS, p=weights / weights.sum())]

    likeliest = hypotheses[int(posterior[:-1].argmax())]
    totals = cells.sum(2)
    by_label = _moved(true, totals, _draw_label_shifts(likeliest, judged, n_labels, rng))
    return Counts(true.sum(1), by_label, totals[:, 1], bool(posterior[-1] > 0.5))
