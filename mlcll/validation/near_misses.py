"""Telling rejected suggestions from marks that fall evenly, by the marks alone. docs/checks.md has the method.

Even marks spread over all the labels that a row lacks, so features show only where they do not fall. A suggester's
wrong guesses are functions of the features, so these show where they do fall.
"""

import numpy as np

from mlcll.core.evidence import Evidence
from mlcll.validation.predictability import KernelRidge

_FEWEST_ROWS = 20
_STANDARD_ERRORS = 3.0
# Even if people favour some labels tenfold, a predicted mark is right at most 2.6 times as often as chance.
_MOST_HITS = 3.0
# Even marks let features explain a relative variance of R² c / (K - c), where a row has c of the K labels.
_LABELS_A_ROW = 2.0
_EXPLAINED_SHARE = 0.35
_ALWAYS_ALLOWED = 0.06
_LEAST_SKEW = -0.2  # below it, the features find holes among the marks and not peaks
_MOST_MARKED = 0.5  # marks on so many of the labels cannot all be near misses


def are_near_misses(evidence: Evidence, ridge: KernelRidge) -> bool:
    """Return whether the features predict the marks better than they could if marks fell evenly."""
    marks = evidence.marks[ridge.rows].toarray().astype(np.float32)
    offered = evidence.offered(ridge.rows) & (evidence.marks.sum(0) > 0)
    uniform_rates = offered * (marks.sum(1) / offered.sum(1))[:, None].astype(np.float32)
    mean_rate = float(marks.sum() / offered.sum())
    if len(marks) < _FEWEST_ROWS or mean_rate >= _MOST_MARKED:
        return False
    rates = uniform_rates * (marks.sum(0) / np.maximum(uniform_rates.sum(0), 1e-9))
    residuals = marks - rates
    predictions = ridge.left_out(residuals) * offered
    left_out_rates = uniform_rates * (marks.sum(0) - marks) / np.maximum(uniform_rates.sum(0) - uniform_rates, 1e-9)
    return _are_easily_guessed(marks, uniform_rates, left_out_rates + predictions) or _have_peaks(
        residuals, predictions, np.maximum(rates, mean_rate), marks.sum(), float(offered.sum(1).mean())
    )


def _are_easily_guessed(marks: np.ndarray, uniform_rates: np.ndarray, predictions: np.ndarray) -> bool:
    """Return whether each row's likeliest mark is right clearly more often than favoured labels can explain."""
    best = np.arange(len(marks)), predictions.argmax(1)
    allowed = np.minimum(_MOST_HITS * uniform_rates[best], 1)
    return bool(marks[best].sum() - allowed.sum() > _STANDARD_ERRORS * np.sqrt(allowed @ (1 - allowed)))


def _have_peaks(
    residuals: np.ndarray, predictions: np.ndarray, rates: np.ndarray, n_marks: float, n_labels: float
) -> bool:
    """Return whether the features explain too much of the marks' variance, and do so by finding where marks fall.

    Even marks are predictable too, but only by where they are absent, which skews the predictions the other way. A
    favoured label has a higher rate on every row alike, so it does not affect this test.
    """
    agreements = (predictions * residuals).sum(1, dtype=float)
    if agreements.sum() <= _STANDARD_ERRORS * np.sqrt(agreements @ agreements):
        return False
    explained = predictions * agreements.sum() / np.square(predictions).sum(dtype=float)
    variance = float((explained**2 / rates).sum() / n_marks)
    skew = float((explained**2 * residuals).sum() / n_marks / rates.min() ** 2) / variance**1.5
    allowed = _EXPLAINED_SHARE * _LABELS_A_ROW / max(n_labels - _LABELS_A_ROW, 1)
    return variance > max(allowed, _ALWAYS_ALLOWED) and skew > _LEAST_SKEW
