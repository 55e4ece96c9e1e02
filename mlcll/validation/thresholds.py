"""Precision against recall, and thresholds for a stated aim."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

from mlcll.core.errors import MlcllError, listed
from mlcll.core.seeds import generator

_FOLDS = 5
_REPEATS = 4
_FEWEST_ROWS = 20
# A label's own best threshold counts as much as the common one once the label has this many yeses.
_YESES_FOR_HALF = 10
_CONFIDENCE = 0.95


@dataclass(frozen=True)
class JudgedCells:
    """Cells whose truth is known, one entry each."""

    rows: np.ndarray
    labels: np.ndarray
    confidences: np.ndarray  # minus infinity where the model declines to tag the row
    is_yes: np.ndarray

    def where(self, flags: np.ndarray) -> "JudgedCells":
        return JudgedCells(self.rows[flags], self.labels[flags], self.confidences[flags], self.is_yes[flags])


class PrecisionAim(NamedTuple):
    """A least precision, over the tags of some labels taken together."""

    precision: float
    labels: tuple[int, ...]
    is_optional: bool = False  # if it cannot be kept, its labels are never predicted, and that is no error


class PrecisionCurve(NamedTuple):
    """From the highest threshold down. A label is predicted when its confidence exceeds the threshold."""

    thresholds: np.ndarray
    precision: np.ndarray
    recall: np.ndarray

    @property
    def f1(self) -> np.ndarray:
        return 2 * self.precision * self.recall / np.maximum(self.precision + self.recall, 1e-12)


def _folds(n_rows: int, repeat: int) -> np.ndarray:
    """Return the fold of each of n rows. A row's fold does not depend on how many rows follow it."""
    keys = generator(repeat, "thresholds").random((-(-n_rows // _FOLDS), _FOLDS))
    return keys.argsort().ravel()[:n_rows]


class Thresholds(NamedTuple):
    """The thresholds that were picked, and the cross-validated metrics of picking them in this way."""

    values: np.ndarray  # (K,)
    aim: str
    precision: float
    recall: float
    f1: float
    by_fold: np.ndarray  # (folds, K): what was picked without each fold's rows
    promise: str = ""  # the values of --min-precision that they keep, if that was the aim
    withheld: tuple[str, ...] = ()  # the labels that are never predicted, as no threshold keeps their precision

    def without_own_row(self, n_rows: int) -> np.ndarray:
        """Return (n, K): for each row, the thresholds that were picked without its fold."""
        return self.by_fold[_folds(n_rows, _REPEATS)]

    def __str__(self) -> str:
        used = self.values[np.isfinite(self.values)]
        low = used.min()
        high = used.max()
        withheld = f" No threshold is sure to keep it for {listed(self.withheld)}, so they are never predicted."
        values = f"{low:.3g} for every label" if low == high else f"one a label, from {low:.3g} to {high:.3g}"
        return (
            f"Thresholds for {self.aim}: {values}. "
            f"Cross-validated: precision {self.precision:.3f}, recall {self.recall:.3f}, micro-F1 {self.f1:.3f}."
            f"{withheld if self.withheld else ''}"
        )


def precision_curve(cells: JudgedCells) -> PrecisionCurve:
    order = np.argsort(-cells.confidences, kind="stable")[: np.isfinite(cells.confidences).sum()]
    confidences = cells.confidences[order]
    hits = cells.is_yes[order].cumsum()
    below = np.append(confidences[1:], np.nextafter(confidences[-1:], -np.inf))
    ends = np.flatnonzero(confidences > below)
    middles = np.minimum((confidences + below) / 2, np.nextafter(confidences, -np.inf))
    return PrecisionCurve(middles[ends], hits[ends] / (ends + 1), hits[ends] / max(cells.is_yes.sum(), 1))


def _best_f1(cells: JudgedCells) -> float:
    curve = precision_curve(cells)
    return float(curve.thresholds[curve.f1.argmax()]) if len(curve.thresholds) else np.inf


def _sure_precisions(cells: JudgedCells) -> tuple[np.ndarray, np.ndarray]:
    """Return the candidate thresholds, and the lower Clopper-Pearson bound on each one's precision."""
    curve = precision_curve(cells)
    hits = np.rint(curve.recall * cells.is_yes.sum())
    misses = np.rint(hits / np.maximum(curve.precision, 1e-12)) - hits
    return curve.thresholds, np.nan_to_num(betaincinv(hits, misses + 1, 1 - _CONFIDENCE))


def _of_labels(cells: JudgedCells, aim: PrecisionAim) -> JudgedCells:
    return cells.where(np.isin(cells.labels, aim.labels))


def _for_precision(cells: JudgedCells, n_labels: int, aims: Sequence[PrecisionAim]) -> np.ndarray:
    """Return (K,) thresholds that give the most recall under the aims. A label with no aim gets that of the best F1."""
    values = np.full(n_labels, _best_f1(cells))
    for aim in aims:
        thresholds, bounds = _sure_precisions(_of_labels(cells, aim))
        values[list(aim.labels)] = thresholds[bounds >= aim.precision].min(initial=np.inf)
    return values


def _for_f1(cells: JudgedCells, n_labels: int, per_label: bool) -> np.ndarray:
    """Return (K,) thresholds that give the best F1."""
    values = np.full(n_labels, _best_f1(cells))
    if not per_label:
        return values
    yeses = np.bincount(cells.labels[cells.is_yes & np.isfinite(cells.confidences)], minlength=n_labels)
    for j in np.flatnonzero(yeses):
        values[j] += (_best_f1(cells.where(cells.labels == j)) - values[j]) * yeses[j] / (yeses[j] + _YESES_FOR_HALF)
    return values


def _cross_validate(
    cells: JudgedCells, aim: str, pick: Callable[[JudgedCells], np.ndarray], repeat: int = _REPEATS
) -> Thresholds:
    if len(np.unique(cells.rows)) < _FEWEST_ROWS or not (cells.is_yes & np.isfinite(cells.confidences)).any():
        raise MlcllError(f"picking thresholds needs {_FEWEST_ROWS} rows with true labels or answers, some of them yes")
    folds = _folds(cells.rows.max() + 1, repeat)[cells.rows]
    by_fold = np.array([pick(cells.where(folds != fold)) for fold in range(_FOLDS)])
    chosen = cells.confidences > by_fold[folds, cells.labels]
    hits = int(cells.is_yes[chosen].sum())
    predictions = int(chosen.sum())
    yeses = int(cells.is_yes.sum())
    metrics = hits / max(predictions, 1), hits / yeses, 2 * hits / (predictions + yeses)
    return Thresholds(pick(cells), aim, *metrics, by_fold)


def thresholds_for_f1(cells: JudgedCells, n_labels: int) -> Thresholds:
    """Pick one threshold for all labels, or one for each if that gives the higher cross-validated micro-F1."""

    def trial(per_label: bool, repeat: int = _REPEATS) -> Thresholds:
        return _cross_validate(cells, "the best F1", partial(_for_f1, n_labels=n_labels, per_label=per_label), repeat)

    f1_of_common = sum(trial(False, repeat).f1 for repeat in range(_REPEATS))
    f1_of_separate = sum(trial(True, repeat).f1 for repeat in range(_REPEATS))
    return trial(per_label=f1_of_separate > f1_of_common)


def thresholds_for_precision(
    cells: JudgedCells, labels: Sequence[str], aims: Sequence[PrecisionAim], wording: str
) -> Thresholds:
    """Pick the thresholds that give the most recall under the aims. `wording` names the aims for a reader."""
    picked = _cross_validate(cells, wording, partial(_for_precision, n_labels=len(labels), aims=aims))
    missed = [aim for aim in aims if np.isinf(picked.values[aim.labels[0]])]
    if fatal := [aim for aim in missed if not aim.is_optional or np.isinf(picked.values).all()]:
        bounds = [_sure_precisions(_of_labels(cells, aim))[1].max(initial=0) for aim in fatal]
        aim = fatal[int(np.argmax(bounds))]
        subject = f" for {labels[aim.labels[0]]!r}" if len(aim.labels) == 1 < len(labels) else ""
        raise MlcllError(
            f"no threshold is sure to give a precision of {aim.precision:g}{subject} on new rows; these rows can show "
            f"{math.floor(100 * max(bounds)) / 100:.2f}, and more of them may show more"
        )
    return picked._replace(withheld=tuple(labels[label] for aim in missed for label in aim.labels))
