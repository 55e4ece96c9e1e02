"""Scoring a model on a user's table, against true labels or answers."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mlcll.core.errors import MlcllError, warn
from mlcll.core.evidence import Evidence
from mlcll.core.repeats import first_copies
from mlcll.evidence.answers import read_answers
from mlcll.evidence.label_column import LabelRules
from mlcll.evidence.responses import holds_responses, read_responses
from mlcll.features.cells import Cells
from mlcll.methods.floor import ConstantScorer
from mlcll.metrics.formulas import all_metrics, rankable_rows
from mlcll.tagger.model_file import Model
from mlcll.tagger.reading import InputTable
from mlcll.tagger.scored_rows import ScoredRows, joined_answers, score_rows, true_labels_of
from mlcll.tagger.sets import SetChoice, needs_review
from mlcll.validation.answer_metrics import accuracy, single_answers
from mlcll.validation.audit import Evaluation, Metrics, metrics_on_answers, set_metrics
from mlcll.validation.confusions import GroupResult, group_results
from mlcll.validation.thresholds import JudgedCells, Thresholds, precision_curve
from mlcll.validation.triage import Automation, pick_automation

_TRAINING = "the model learned from all of this evidence"
_CHOSEN = "mlcll ask chose these questions, for being hard"


class _Comparison(NamedTuple):
    """The model's metrics beside the floor's."""

    heading: str
    n_rows: int
    model: Metrics
    floor: Metrics
    columns: dict[str, list[Any]]  # of the table by label
    is_no_better: bool  # the model ranks no better than the floor


@dataclass(frozen=True)
class Scored:
    """A table's scores, beside what is known to be true."""

    model: Model
    choice: SetChoice
    scores: np.ndarray  # (n, K)
    is_known: np.ndarray  # (n,)
    truth: np.ndarray | Evidence  # whole sets, (n, K), or answers
    rows: np.ndarray  # (n,): their numbers in the table
    left_out: str = ""  # a sentence on what the model had learned from
    is_training: bool = False  # it had learned from all of it, so nothing was left out
    is_chosen: bool = False  # `mlcll ask` picked the questions
    thresholds: Thresholds | None = None  # if some were picked here, the sets are theirs

    @property
    def unfit_for_thresholds(self) -> str:
        """Why thresholds that were picked here would not hold on new rows, if they would not."""
        if self.is_training:
            return _TRAINING
        return _CHOSEN if self.is_chosen else ""

    def without(self, seen: np.ndarray) -> "Scored":
        """Leave out the (n, K) cells that the model learned from, unless nothing would be left."""
        if isinstance(self.truth, np.ndarray):
            kept = np.flatnonzero(~seen.any(1))
            count = len(seen) - len(kept)
            is_left = self.truth[kept].any()
            what = "rows"
            rest = {name: getattr(self, name)[kept] for name in ("scores", "is_known", "truth", "rows")}
        else:
            before = self.truth.answer_counts()
            yes, no = (counts.multiply(~seen) for counts in before)
            count = (sum(before) - yes - no).sum()
            is_left = (yes + no).sum()
            what = "answers"
            rest = {"truth": Evidence.of(yes=yes, no=no)}
        if count and not is_left:
            return dataclasses.replace(self, is_training=True)
        note = f" {count} more {what} were left out, as the model learned from them or from near copies."
        return dataclasses.replace(self, left_out=note if count else "", **rest)

    @cached_property
    def sets(self) -> np.ndarray:
        """The (n, K) predicted sets."""
        if not self.thresholds:
            return self.choice.apply(self.model, self.scores, self.is_known)
        model = dataclasses.replace(self.model, thresholds=self.thresholds.without_own_row(len(self.scores)))
        return SetChoice(self.choice.top_k, sets="model").apply(model, self.scores, self.is_known)

    @cached_property
    def cells(self) -> JudgedCells:
        """The cells whose truth is known, with the model's confidence in each."""
        if isinstance(self.truth, np.ndarray):
            rows, labels = np.indices(self.truth.shape).reshape(2, -1)
            is_yes = self.truth.ravel()
        else:
            rows, labels, is_yes = single_answers(self.truth)
        confidences = self.model.scorer.confidences(self.scores[rows, labels]).astype(float)
        return JudgedCells(rows, labels, np.where(self.is_known[rows], confidences, -np.inf), is_yes)

    @property
    def _floor(self) -> ConstantScorer:
        """The frequencies in the evidence, or the model's mean probabilities if those rank whole sets better.

        Chosen questions get about as many yeses for a rare label as for a common one.
        """
        floor = self.model.floor
        scorer = self.model.scorer
        if not (scorer.gives_probabilities and self.model.seen) or not isinstance(truth := self.truth, np.ndarray):
            return floor

        def precision(baseline: ConstantScorer) -> float:
            return float(all_metrics(baseline.scores(self.scores), truth, truth)["average_precision"])

        return max(floor, ConstantScorer(scorer.confidences(self.scores).mean(0)), key=precision)

    @property
    def _yeses(self) -> list[int]:
        """For each label, the number of rows or answers that say that it is true."""
        return np.bincount(self.cells.labels[self.cells.is_yes], minlength=len(self.model.labels)).tolist()

    def _compare_on_sets(self, truth: np.ndarray, floor_scores: np.ndarray, floor_sets: np.ndarray) -> _Comparison:
        metrics = set_metrics(self.scores, self.sets, truth)
        floor = set_metrics(floor_scores, floor_sets, truth)
        loss_of_no_tags = float(truth.mean())
        floor.overall["hamming_loss"] = min(floor.overall["hamming_loss"], loss_of_no_tags)
        n_ranked = rankable_rows(truth).sum()
        heading = f"{len(truth)} rows; the ranking metrics use the {n_ranked} that have some labels but not all."
        floor_columns = {f"floor_{name}": floor.per_label[name] for name in ("f1", "average_precision")}
        columns = {"rows": self._yeses} | metrics.per_label | floor_columns
        is_no_better = metrics.overall["average_precision"] <= floor.overall["average_precision"]
        return _Comparison(heading, len(truth), metrics, floor, columns, is_no_better)

    def _compare_on_answers(self, floor_scores: np.ndarray, floor_sets: np.ndarray) -> _Comparison:
        cells = self.cells
        places = (cells.rows, cells.labels)
        n_rows = len(np.unique(cells.rows))
        n_labels = len(self.model.labels)
        confidences = self.model.scorer.confidences(self.scores[places])
        are_probabilities = self.model.scorer.gives_probabilities
        metrics = metrics_on_answers(cells, confidences, self.sets[places], n_labels, are_probabilities)
        floor = metrics_on_answers(cells, floor_scores[places], floor_sets[places], n_labels, are_probabilities)
        yeses = self._yeses
        heading = f"{len(cells.rows)} answers on {n_rows} rows, {sum(yeses)} of them yes. Intervals are 95%."
        columns = {"answers": np.bincount(cells.labels, minlength=n_labels).tolist(), "yes": yeses} | metrics.per_label
        is_no_better = metrics.overall["auc"].value <= floor.overall["auc"].value
        return _Comparison(heading, n_rows, metrics, floor, columns, is_no_better)

    def _with_caveats(self, heading: str) -> str:
        """Add to the heading what limits the meaning of the metrics, and warn of the worst of it."""
        heading += self.left_out
        if self.thresholds:
            heading += " The sets are those of the new thresholds, cross-validated."
        if self.is_training:
            heading = f"Training figures: {heading}"
            warn(f"{_TRAINING}, so these figures flatter it; evaluate on other rows")
        if self.is_chosen:
            heading += " The figures do not hold for rows in general, as mlcll ask chose the questions for being hard."
            warn(f"{_CHOSEN}, so these figures do not hold for rows in general")
        if unknown := int((~self.is_known[np.unique(self.cells.rows)]).sum()):
            heading += f" {unknown} of the rows hold nothing that the model knows, and got no tag."
        return heading

    @property
    def _whole_sets(self) -> tuple[np.ndarray, np.ndarray]:
        """The places of the m rows whose whole set is known, and those (m, K) sets."""
        if isinstance(self.truth, np.ndarray):
            return np.arange(len(self.truth)), self.truth
        yes, no = (counts.toarray() for counts in self.truth.answer_counts())
        rows = np.flatnonzero((yes != no).all(1))
        return rows, (yes > no)[rows]

    def automation(self, min_accuracy: float) -> Automation:
        """Pick the rows that need no review. Equal rows count once, as a copy is no further evidence."""
        rows, truth = self._whole_sets
        distinct = np.unique(first_copies(self.scores[rows].round(3), truth)) if len(rows) else rows
        rows = rows[distinct]
        probabilities = self.model.scorer.confidences(self.scores[rows])
        return pick_automation(
            probabilities, self.sets[rows], truth[distinct], self.is_known[rows], self.model.structure, min_accuracy
        )

    def _promise_kept(self) -> str:
        """Return a sentence on how the accuracy that the model promises fares on these rows, if it promises one."""
        if not self.model.certainty or self.thresholds:
            return ""
        rows, truth = self._whole_sets
        is_unsure = needs_review(self.model, self.scores[rows], self.sets[rows], self.is_known[rows])
        if is_unsure is None or not len(rows):
            return ""
        is_right = (self.sets[rows] == truth).all(1)[~is_unsure]
        measured = accuracy(is_right, np.arange(len(is_right)))
        return (
            f"The model promises an accuracy of {self.model.promised_accuracy}. It automates "
            f"{1 - is_unsure.mean():.0%} of these rows, with an accuracy of {measured}."
        )

    def _groups(self) -> dict[str, GroupResult]:
        """Return the accuracy within each group of labels, on the rows whose whole set is known."""
        if not self.model.structure:
            return {}
        rows, truth = self._whole_sets
        return group_results(self.model.structure, self.sets[rows], truth, self.model.labels)

    def evaluation(self) -> Evaluation:
        """Compute the model's metrics and the floor's, overall and for each label."""
        model = self.model
        floor_scores = self._floor.scores(self.scores)
        top_k = self.choice.top_k
        floor_sets = SetChoice(top_k).apply(model, floor_scores) if top_k else model.floor.sets(floor_scores)
        if isinstance(self.truth, np.ndarray):
            comparison = self._compare_on_sets(self.truth, floor_scores, floor_sets)
        else:
            comparison = self._compare_on_answers(floor_scores, floor_sets)
        if comparison.is_no_better:
            warn("on these rows the model ranks no better than the floor")
        per_label = {
            label: {name: values[j] for name, values in comparison.columns.items()}
            for j, label in enumerate(model.labels)
        }
        return Evaluation(
            model.method,
            self._with_caveats(comparison.heading),
            comparison.n_rows,
            comparison.model.overall,
            comparison.floor.overall,
            per_label,
            precision_curve(self.cells),
            self.thresholds,
            self._groups(),
            self._promise_kept(),
        )


def _beside(
    rows: ScoredRows, truth: np.ndarray | Evidence, model: Model, choice: SetChoice, is_chosen: bool = False
) -> Scored:
    """Put the scores beside the truth, without what the model learned from."""
    numbers = np.arange(len(rows.scores))
    return Scored(model, choice, rows.scores, rows.is_known, truth, numbers, is_chosen=is_chosen).without(rows.seen)


def score_table(
    model: Model,
    source: InputTable,
    choice: SetChoice,
    true_labels: str | None,
    answers: Sequence[Any],
    separator: str | None,
    row_id: str | None,
) -> Scored:
    """Score a table's rows, and read their truth from the column `true_labels` or from the files of `answers`."""
    if bool(true_labels) == bool(answers):
        raise MlcllError("give either --true-labels or --answers")
    choice.check(model)
    id_column = row_id or model.id_column
    responses = None
    if true_labels:
        sheet = source.open(model, [true_labels])
        if not holds_responses(sheet, true_labels):
            rows = score_rows(model, source, true_labels, keeps_texts=False)
            return _beside(rows, true_labels_of(model, rows, true_labels, separator), model, choice)
        # A labelling tool's export holds each person's response apart, so they count as answers.
        rules = LabelRules(separator or model.label_separator, model.labels, is_whole_set=True)
        responses = read_responses(Cells.read(sheet), true_labels, id_column, rules)
    elif not id_column:
        raise MlcllError("--answers needs --id, the column that its ids refer to, as the model was fitted without one")
    rows = score_rows(model, source, id_column or "", keeps_texts=True)
    files = responses or read_answers(answers, id_column or "", source.encoding)
    evidence = joined_answers(model, rows, files, source.encoding)
    return _beside(rows, evidence, model, choice, is_chosen=any(file.is_from_ask for file in files))
