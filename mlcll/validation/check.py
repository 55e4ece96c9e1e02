"""Did the model learn anything? Its gain over the floor, judged by held-out marks alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from mlcll.core.errors import listed, warn
from mlcll.core.evidence import Evidence, EvidenceTable
from mlcll.core.seeds import child_seed
from mlcll.datasets.folds import Fold, TrainingRows, make_folds
from mlcll.methods.base import Method, Scorer
from mlcll.methods.floor import floor_scorer
from mlcll.metrics.formulas import mark_exposure
from mlcll.validation.crossfit import out_of_fold

ASSUMPTION = (
    "This assumes that marks fall evenly on a row's irrelevant labels. "
    "If they are near misses, a model can pass this check and still be worse than the floor."
)
_FOLDS = 5
_FEWEST_ROWS = 20
_ENOUGH_ROWS = 10_000
_MOST_TRAINING_ROWS = 200_000
# Across folds each pair of rows meets twice, one training and one judging, which can double the variance.
_CROSS_FIT_VARIANCE = 2.0


@dataclass(frozen=True)
class Check:
    """`gain` is how much lower the marks' mean reciprocal rank is than under the floor; the interval is 95%."""

    gain: float
    low: float
    high: float
    rows: int

    @property
    def beats_floor(self) -> bool:
        return self.low > 0

    @classmethod
    def from_gains(cls, folds: Sequence[np.ndarray]) -> "Check":
        gains = np.concatenate([np.zeros(0), *folds])
        if len(gains) < _FEWEST_ROWS:
            return cls(0.0, -1.0, 1.0, len(gains))
        variance = gains.var(ddof=1) / len(gains) * (_CROSS_FIT_VARIANCE if len(folds) > 1 else 1)
        margin, gain = float(stdtrit(len(gains) - 1, 0.975)) * math.sqrt(variance), float(gains.mean())
        return cls(gain, gain - margin, gain + margin, len(gains))

    def describe(self) -> str:
        if self.rows < _FEWEST_ROWS:
            return f"Label-free check: not made, as it needs {_FEWEST_ROWS} rows with marks."
        verdict = "the model beats the floor" if self.beats_floor else "no evidence of a gain"
        return (
            f"Label-free check: gain over the floor {self.gain:+.3g} (95% interval {self.low:+.3g} to "
            f"{self.high:+.3g}) on {self.rows} held-out rows: {verdict}.\n{ASSUMPTION}"
        )

    def warn_if_unproven(self) -> None:
        if self.high < 0:
            warn("held-out marks rate this model below the floor, which uses no features")
        elif not self.beats_floor:
            warn("the data cannot tell this model from the floor, which uses no features; collect more marks")


def fold_gains(scorer: Scorer, scores: np.ndarray, evidence: Evidence, fold: Fold) -> np.ndarray:
    """How much better than the floor the model does on each held-out row. Pass a list to `Check.from_gains`."""
    floor, mask = floor_scorer(evidence.take(fold.train.rows)).scores(scores), evidence.take(fold.test).mask
    return mark_exposure(floor, mask) - mark_exposure(scores, mask)


def run_check(method: Method, table: EvidenceTable, seed: int) -> Check:
    """Cross-fit the method on as many folds as it takes to judge by enough marked rows."""
    mask = table.mask
    marked = np.flatnonzero(mask.any(1))
    if len(marked) < _FEWEST_ROWS:
        return Check.from_gains([])
    folds: list[Fold] = []
    for split in make_folds(len(marked), _FOLDS, child_seed(seed, "check")):
        if sum(len(fold.test) for fold in folds) < _ENOUGH_ROWS:
            training = np.setdiff1d(np.arange(len(mask)), marked[split.test])
            # A model from fewer rows is weaker, so the cap can only understate the gain.
            stride = math.ceil(len(training) / _MOST_TRAINING_ROWS)
            folds.append(Fold(TrainingRows(training[::stride], split.train.seed), marked[split.test]))
    fitted = out_of_fold(method, table, folds)
    return Check.from_gains([fold_gains(*fit, table.evidence, fold) for fold, fit in zip(folds, fitted, strict=True)])


def warn_about_evidence(evidence: Evidence, names: Sequence[object]) -> None:
    if evidence.kinds != {"marks"}:
        return
    counts = evidence.marks.sum(0)
    if never := np.flatnonzero(counts == 0).tolist():
        warn(
            f"no row is marked with {listed(repr(names[j]) for j in never)}, so nothing can be learned about it: "
            "auto gives it an average probability, and other methods rank it first on every row"
        )
    if rare := np.flatnonzero((counts > 0) & (counts < 0.05 * np.median(counts))).tolist():
        warn(
            f"few rows are marked with {listed(repr(names[j]) for j in rare)}, which reads as true of nearly "
            "every row; check for a misspelling, or a label that annotators were rarely offered"
        )
