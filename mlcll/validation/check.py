"""Did the model learn anything? Its gain over the floor, judged by held-out evidence alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.special import expit, stdtrit

from mlcll.core.errors import warn
from mlcll.core.evidence import Evidence, EvidenceTable
from mlcll.core.seeds import child_seed
from mlcll.datasets.folds import Fold, TrainingRows, make_folds
from mlcll.methods.base import Method, Scorer
from mlcll.methods.floor import floor_scorer
from mlcll.metrics.formulas import mark_exposure
from mlcll.validation.copies import split_units
from mlcll.validation.crossfit import out_of_fold

# By the kind of evidence that judges: what to call the check, what to collect more of, and what it assumes.
_WORDS = {
    "marks": ("Label-free check", "marks", "This assumes that marks fall evenly on a row's irrelevant labels."),
    "named": ("Check on named labels", "labels", "This assumes that each label of a row is as likely to be named."),
    "answers": ("Check on answers", "answers", "The gain is in the squared error of the chance of a yes."),
    "feedback": ("Check on feedback", "corrections", "This takes the labels of a corrected row for its whole set."),
}
_NEAR_MISSES = "the marks look like near misses, such as rejected suggestions, which teach a model the wrong labels"
_FOLDS = 5
_FEWEST_ROWS = 20
_ENOUGH_ROWS = 10_000
_MOST_TRAINING_ROWS = 200_000
# Across folds each pair of rows meets twice, one training and one judging, which can double the variance.
_CROSS_FIT_VARIANCE = 2.0


@dataclass(frozen=True)
class Gains:
    """The gains on one fold's held-out rows.

    `values` is (rows, 2): the gain over the floor, and over a second baseline that uses no features. With little
    evidence for each label the floor is noisy, and a model could beat it with no help from its features.
    """

    values: np.ndarray
    judge: str
    places: np.ndarray | slice = field(default_factory=lambda: slice(None))  # of those rows, among the fold's

    def by_unit(self, units: np.ndarray) -> "Gains":
        """Average the gains within each group of copies, since a copy is no further evidence about new rows."""
        _, members, sizes = np.unique(units[self.places], return_inverse=True, return_counts=True)
        return Gains(np.column_stack([np.bincount(members, gains) / sizes for gains in self.values.T]), self.judge)


@dataclass(frozen=True)
class Check:
    """The gain over the floor on held-out evidence.

    Attributes:
        gain: How much lower the marks' mean reciprocal rank is, or the squared error on answers.
        low: The lower end of its 95% interval.
        high: The upper end.
        rows: The number of held-out rows behind it.
        judge: The kind of evidence that was held out: `answers`, `feedback`, `marks` or `named`.
        near_misses: Whether the marks are near misses, which cannot judge. The gain is then unknown.
    """

    gain: float
    low: float
    high: float
    rows: int
    judge: str = "marks"
    near_misses: bool = False

    @property
    def beats_floor(self) -> bool:
        """Whether the whole interval is above zero."""
        return self.low > 0

    @classmethod
    def from_gains(cls, folds: Sequence[Gains], near_misses: bool = False) -> "Check":
        """Pool the folds' gains over whichever baseline is harder to beat."""
        both = np.vstack([fold.values for fold in folds])
        judge = folds[0].judge
        if len(both) < _FEWEST_ROWS or near_misses:
            return cls(0.0, -1.0, 1.0, len(both), judge, near_misses)
        gains = both[:, both.mean(0).argmin()]
        variance = gains.var(ddof=1) / len(gains) * (_CROSS_FIT_VARIANCE if len(folds) > 1 else 1)
        margin = float(stdtrit(len(gains) - 1, 0.975)) * math.sqrt(variance)
        gain = float(gains.mean())
        return cls(gain, gain - margin, gain + margin, len(gains), judge)

    def describe(self) -> str:
        """Return the verdict in words, with what it assumes."""
        title, evidence, assumption = _WORDS[self.judge]
        if self.near_misses:
            return f"{title}: failed, as {_NEAR_MISSES}."
        if self.rows < _FEWEST_ROWS:
            return f"{title}: not made, as it needs {_FEWEST_ROWS} rows with {evidence} that are no near copies."
        verdict = "the model beats the floor" if self.beats_floor else "no evidence of a gain"
        return (
            f"{title}: gain over the floor {self.gain:+.3g} (95% interval {self.low:+.3g} to "
            f"{self.high:+.3g}) on {self.rows} held-out rows: {verdict}.\n{assumption}"
        )

    def warn_if_unproven(self, is_simulated: bool = False) -> None:
        evidence = _WORDS[self.judge][1]
        if self.near_misses:
            warn(f"the check fails: {_NEAR_MISSES}")
        elif self.high < 0:
            warn(f"held-out {evidence} rate this model below the floor, which uses no features")
        elif not self.beats_floor:
            advice = f"; collect more {evidence}"
            if is_simulated:
                advice = f", on held-out {evidence} alone; the table is scored on true labels"
            warn(f"the data cannot tell this model from the floor, which uses no features{advice}")


def _corrected_as_audits(evidence: Evidence) -> Evidence:
    """Return the rows that someone corrected as audited rows. Only those are sure to have been read."""
    changed = [edits.is_changed for edits in evidence.edits if edits.is_feedback]
    is_read = np.any([np.zeros(evidence.shape[0], bool), *changed], axis=0)
    return Evidence.of(audited=is_read, audit=evidence.final_sets()[0].multiply(is_read[:, None]))


def _judge(evidence: Evidence) -> tuple[str, np.ndarray]:
    """Return the most trustworthy kind of evidence that enough rows have, and those rows."""
    having = {
        "answers": evidence.audited | (np.diff(evidence.yes.indptr) + np.diff(evidence.no.indptr) > 0),
        "feedback": _corrected_as_audits(evidence).audited,
        "marks": np.diff(evidence.marks.indptr) > 0,
        "named": np.diff(evidence.named.indptr) > 0,
    }
    kind = max(having, key=lambda kind: min(having[kind].sum(), _FEWEST_ROWS))
    return kind, np.flatnonzero(having[kind])


def _answer_gains(probabilities: np.ndarray, floor: np.ndarray, held: Evidence, judge: str) -> Gains:
    """Return how much lower the squared error on each row's answers is than under the two baselines."""
    yes, no = held.answer_counts()

    def errors(predicted: np.ndarray) -> np.ndarray:
        return yes.multiply((1 - predicted) ** 2).sum(1) + no.multiply(predicted**2).sum(1)

    counts = (yes + no).sum(1)
    baselines = (floor, np.broadcast_to(probabilities.mean(0), probabilities.shape))
    gains = np.column_stack([errors(baseline) - errors(probabilities) for baseline in baselines])
    answered = np.flatnonzero(counts)
    return Gains(gains[answered] / counts[answered, None], judge, answered)


def _choice_gains(scores: np.ndarray, floor: np.ndarray, chosen: np.ndarray, ranked: np.ndarray) -> np.ndarray:
    """Return how much lower the chosen labels rank among the `ranked` ones than under the floor, and by chance."""

    def exposure(values: np.ndarray) -> np.ndarray:
        return mark_exposure(np.where(ranked, values, np.finfo(np.float32).min), chosen)

    return np.column_stack([exposure(floor), exposure(np.zeros_like(floor))]) - exposure(scores)[:, None]


def fold_gains(scorer: Scorer, scores: np.ndarray, evidence: Evidence, fold: Fold) -> Gains:
    """Return the model's gain over the floor on each held-out row. Pass a list of these to `Check.from_gains`."""
    training = evidence.take(fold.train.rows)
    held = evidence.take(fold.test)
    judge = _judge(evidence)[0]
    if judge == "feedback":
        training = _corrected_as_audits(training)
        held = _corrected_as_audits(held)
    floor = floor_scorer(training).scores(scores)
    if judge in ("answers", "feedback"):
        probabilities = scorer.confidences(scores) if scorer.gives_probabilities else expit(scores)
        return _answer_gains(probabilities, floor, held, judge)
    # A label that only held-out rows name is on the list because of them, so it cannot be judged by them.
    ranked = held.offered() & (getattr(training, judge).sum(0) > 0)
    chosen = getattr(held, judge).toarray() & ranked
    gains = _choice_gains(scores, floor, chosen, ranked)
    return Gains(gains if judge == "marks" else -gains, judge, np.flatnonzero(chosen.any(1)))


def run_check(method: Method, table: EvidenceTable, seed: int) -> Check:
    """Cross-fit the method on as many folds as it takes to judge by enough rows."""
    judge, judging = _judge(table.evidence)
    units = split_units(table, judging)
    judging_units = np.unique(units[judging])
    if len(judging_units) < _FEWEST_ROWS:
        return Check(0.0, -1.0, 1.0, len(judging_units), judge)
    folds: list[Fold] = []
    for split in make_folds(len(judging_units), _FOLDS, child_seed(seed, "check")):
        if sum(len(fold.test) for fold in folds) < _ENOUGH_ROWS:
            is_held = np.isin(units, judging_units[split.test])
            training = np.flatnonzero(~is_held)
            # A model from fewer rows is weaker, so the cap can only understate the gain.
            stride = math.ceil(len(training) / _MOST_TRAINING_ROWS)
            folds.append(Fold(TrainingRows(training[::stride], split.train.seed), judging[is_held[judging]]))
    gains = []
    for fold, (scorer, scores) in zip(folds, out_of_fold(method, table, folds), strict=True):
        gains.append(fold_gains(scorer, scores, table.evidence, fold).by_unit(units[fold.test]))
    return Check.from_gains(gains)
