"""What is really true of the cells that a model scores alike: its own probabilities, corrected by people's answers.

A cell's true logit is the model's left-out logit plus a smooth correction, and an answer is wrong with some chance.
Questions were drawn by their logits and never by their answers, so the likelihood needs no weights for the draw.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import betaln, expit, logit, softmax

DRAWS = 1500
_LOGITS = np.linspace(-12, 7, 58)  # cells are counted in bins around these
# The correction's prior, in logits. Most questions lie at the pivot, so the model is surest there. A tilt of 1 moves
# the average missed label by one logit, and the predicted ones the other way.
_PIVOT = -1.0
_FARTHEST = 1.6
_TILT_ABOVE = 0.25
_USUAL_TILT = -0.1
_TILT = 0.26
_LEVEL = 0.15
_WIGGLE = 0.1
_PREDICTED = 0.2
_KNOTS = np.array([-7, -5, -3.5, -2, -1, 0, 1.5, 4])
# The prior of each share of wrong answers, with a factor on the logits: the model may be too timid or too bold.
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
# That answers have nothing to do with their rows: its prior, and then the labels a row and their largest share.
_NONSENSE = 0.93
_USUAL_CARDINALITY = 2.2
_HIGHEST_DENSITY = 0.22
_NONSENSE_SPREAD = 0.5


class Judged(NamedTuple):
    """An entry for each yes or no."""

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
        """Functions whose weights have a standard normal prior."""
        wiggles = (_WIGGLE * np.interp(logits, _KNOTS, knot) for knot in np.eye(len(_KNOTS)))
        shared = np.full(len(logits), _LEVEL), _TILT * self._tilt(logits), _PREDICTED * predicted
        slope = _CHOSEN_SLOPE * (logits - _PIVOT) * is_chosen
        return np.column_stack([*shared, *wiggles, _CHOSEN_SHIFT * is_chosen, slope])


def _derivatives(logits: np.ndarray, is_yes: np.ndarray, errors: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each answer's log-likelihood, its slope in the logit, and its information."""
    chances = expit(logits)
    rates = errors + (1 - 2 * errors) * chances
    steepness = (1 - 2 * errors) * chances * (1 - chances)
    gains = steepness / (rates * (1 - rates))
    return np.log(np.where(is_yes, rates, 1 - rates)), (is_yes - rates) * gains, steepness * gains


class _Hypothesis:
    """Laplace's approximation for one of the cases."""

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
            fits, self.slopes, self.information = (weights * own for own in _derivatives(logits, judged.is_yes, errors))
            self.precision = np.eye(len(self.mode)) + basis.T @ (self.information[:, None] * basis)
            step = np.linalg.solve(self.precision, basis.T @ self.slopes - self.mode)
            self.mode += step / max(1, float(np.linalg.norm(step)))
        self.evidence = fits.sum() - self.mode @ self.mode / 2 - np.linalg.slogdet(self.precision)[1] / 2

    def _expected(self, logits: np.ndarray) -> np.ndarray:
        return self._correction.expected(logits) + (self._sharpness - 1) * (logits - _PIVOT) + self._shift

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """(count, 2, bins): the chance that a cell is true."""
        logits = np.tile(_LOGITS, 2)
        predicted = np.repeat([0, 1], len(_LOGITS))
        weights = rng.multivariate_normal(self.mode, np.linalg.inv(self.precision), count, method="cholesky")
        corrections = weights @ self._correction.basis(logits, predicted, 0 * predicted).T
        return expit(self._expected(logits) + corrections).reshape(count, 2, len(_LOGITS))


def _nonsense_evidence(judged: Judged) -> float:
    weights = np.where(judged.is_spot_check, 1, _CHOSEN_WEIGHT)
    return float(betaln(1 + weights @ judged.is_yes, 1 + weights @ ~judged.is_yes))


def _moved(true: np.ndarray, cells: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Counts of true cells, after a shift in the logit of their share."""
    return cells * expit(logit((true / np.maximum(cells, 1)).clip(1e-9, 1 - 1e-9)) + shifts)


def true_counts(logits: np.ndarray, predicted: np.ndarray, judged: Judged, rng: np.random.Generator) -> Counts:
    """For a random sample of rows, from their (n, K) left-out logits and the sets that those give."""
    n_labels = logits.shape[1]
    bins = np.searchsorted((_LOGITS[1:] + _LOGITS[:-1]) / 2, logits)
    places = (2 * np.arange(n_labels) + predicted) * len(_LOGITS) + bins
    cells = np.bincount(places.ravel(), minlength=2 * n_labels * len(_LOGITS)).reshape(n_labels, 2, -1).astype(float)
    missed = cells[:, 0].sum(0) * expit(_LOGITS) + 1e-12
    correction = _Correction(max(_PIVOT - np.average(_LOGITS, weights=missed), 1))
    hypotheses = [_Hypothesis(judged, correction, *case) for case in _CASES]
    priors = [*np.multiply(list(_CASES.values()), 1 - _NONSENSE), _NONSENSE]
    belief = softmax(np.log(priors) + np.append([own.evidence for own in hypotheses], _nonsense_evidence(judged)))
    *sizes, n_nonsense = rng.multinomial(DRAWS, belief).tolist()
    density = logit(min(_USUAL_CARDINALITY / n_labels, _HIGHEST_DENSITY))
    blind = np.broadcast_to(
        expit(rng.normal(density, _NONSENSE_SPREAD, (n_nonsense, 2, 1))), (n_nonsense, *cells.shape[1:])
    )
    chances = np.vstack([*(own.draw(size, rng) for own, size in zip(hypotheses, sizes, strict=True)), blind])
    true = np.stack([chances[:, side] @ cells[:, side].T for side in (0, 1)], axis=2)
    totals = cells.sum(2)
    weights = np.interp(true.sum((1, 2)) / len(logits), *_FEW_LABELS)
    true = true[rng.choice(DRAWS, DRAWS, p=weights / weights.sum())]
    # A label's own spot checks move it away from the others.
    likeliest = hypotheses[int(belief[:-1].argmax())]
    groups = 2 * judged.labels + judged.predicted
    slopes, information = (
        np.bincount(groups, own * judged.is_spot_check, 2 * n_labels).reshape(-1, 2)
        for own in (likeliest.slopes, likeliest.information)
    )
    precisions = information + np.array(_LABEL_SPREADS) ** -2
    by_label = _moved(true, totals, rng.normal(slopes / precisions, precisions**-0.5, true.shape))
    return Counts(true.sum(1), by_label, totals[:, 1], bool(belief[-1] > 0.5))
