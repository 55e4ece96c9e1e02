"""Telling rejected suggestions from marks that fall evenly, by the marks alone. docs/evidence.md has the method.

Even marks spread over all the labels that a row lacks, so features show only where they do not fall. A suggester's
wrong guesses are functions of the features, so these show where they do fall.
"""

import numpy as np

from mlcll.core.evidence import Evidence
from mlcll.validation.predictability import KernelRidge

_FEWEST_ROWS = 20
_STANDARD_ERRORS = 3.0
# Favouring some labels tenfold lets a guess hit up to 2.6 times as often as chance.
_MOST_HITS = 3.0
# Even marks let features explain a relative variance of R² c / (K - c), where a row has c of the K labels.
_LABELS_A_ROW = 2.0
_EXPLAINED_SHARE = 0.35
_ALWAYS_ALLOWED = 0.06
_LEAST_SKEW = -0.2  # below it, the features find holes among the marks and not peaks
_MOST_MARKED = 0.5  # marks on so many of the labels cannot all be near misses


def are_near_misses(evidence: Evidence, ridge: KernelRidge) -> bool:
    """Whether the marks are more predictable than even ones can be."""
    marks = evidence.marks[ridge.rows].toarray().astype(np.float32)
    offered = evidence.offered(ridge.rows) & (evidence.marks.sum(0) > 0)
    blind = offered * (marks.sum(1) / offered.sum(1))[:, None].astype(np.float32)
    chance = float(marks.sum() / offered.sum())
    if len(marks) < _FEWEST_ROWS or chance >= _MOST_MARKED:
        return False
    rates = blind * (marks.sum(0) / np.maximum(blind.sum(0), 1e-9))
    surprises = marks - rates
    guesses = ridge.left_out(surprises) * offered
    left_out_rates = blind * (marks.sum(0) - marks) / np.maximum(blind.sum(0) - blind, 1e-9)
    return _are_easily_guessed(marks, blind, left_out_rates + guesses) or _have_peaks(
        surprises, guesses, np.maximum(rates, chance), marks.sum(), float(offered.sum(1).mean())
    )


def _are_easily_guessed(marks: np.ndarray, blind: np.ndarray, guesses: np.ndarray) -> bool:
    best = np.arange(len(marks)), guesses.argmax(1)
    allowed = np.minimum(_MOST_HITS * blind[best], 1)
    return bool(marks[best].sum() - allowed.sum() > _STANDARD_ERRORS * np.sqrt(allowed @ (1 - allowed)))


def _have_peaks(surprises: np.ndarray, guesses: np.ndarray, rates: np.ndarray, n_marks: float, n_labels: float) -> bool:
    """Favour moves a label's rate on every row alike, so it has no say here."""
    agreements = (guesses * surprises).sum(1, dtype=float)
    if agreements.sum() <= _STANDARD_ERRORS * np.sqrt(agreements @ agreements):
        return False
    explained = guesses * agreements.sum() / np.square(guesses).sum(dtype=float)
    variance = float((explained**2 / rates).sum() / n_marks)
    skew = float((explained**2 * surprises).sum() / n_marks / rates.min() ** 2) / variance**1.5
    allowed = _EXPLAINED_SHARE * _LABELS_A_ROW / max(n_labels - _LABELS_A_ROW, 1)
    return variance > max(allowed, _ALWAYS_ALLOWED) and skew > _LEAST_SKEW
