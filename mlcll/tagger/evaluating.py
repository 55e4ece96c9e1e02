"""Scoring a model on a user's table, against true labels or answers."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mlcll.core.errors import MlcllError, file_error, warn
from mlcll.core.evidence import Evidence
from mlcll.core.repeats import first_copies
from mlcll.evidence.answer_file import AnswerFile
from mlcll.evidence.answers import read_answers
from mlcll.evidence.finding_rows import RowFinder
from mlcll.evidence.implied import require_consistent
from mlcll.evidence.joining import Joiner, check_audits
from mlcll.evidence.judgements import Judgements
from mlcll.evidence.label_column import LabelRules
from mlcll.evidence.lineage import Lineage
from mlcll.evidence.responses import holds_responses, read_responses
from mlcll.features.cells import Cells
from mlcll.methods.floor import ConstantScorer
from mlcll.metrics.formulas import all_metrics, rankable_rows
from mlcll.tables.text import encoding_note
from mlcll.tagger.earlier_names import true_sets, with_todays_names
from mlcll.tagger.model_file import Model
from mlcll.tagger.reading import InputTable, id_column_in
from mlcll.tagger.sets import SetChoice
from mlcll.validation.answer_metrics import single_answers
from mlcll.validation.audit import Evaluation, Metrics, metrics_on_answers, set_metrics
from mlcll.validation.confusions import GroupResult, group_results
from mlcll.validation.thresholds import JudgedCells, Thresholds, precision_curve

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

    def _groups(self) -> dict[str, GroupResult]:
        """Return the accuracy within each group of labels, on the rows whose whole set is known."""
        if not self.model.structure:
            return {}
        if isinstance(self.truth, np.ndarray):
            return group_results(self.model.structure, self.sets, self.truth, self.model.labels)
        audited = self.truth.audited
        return group_results(
            self.model.structure, self.sets[audited], self.truth.audit[audited].toarray(), self.model.labels
        )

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
        )


class _ScoredRows(NamedTuple):
    """A whole table's n rows, scored, with the cells that are needed to find the truth about them."""

    path: Any
    lines: list[int]
    keys: list[str]  # the cells of the column of true labels, or of the one that answers refer to
    ids: list[str]  # empty strings if the table lacks the model's id column
    texts: list[Any]  # the cells of each text column, if they were kept
    scores: np.ndarray  # (n, K)
    is_known: np.ndarray  # (n,)
    seen: np.ndarray  # (n, K): the cells that the model learned from

    def error(self, row: int, cause: str) -> MlcllError:
        return file_error(self.path, cause, self.lines[row])

    def beside(self, truth: np.ndarray | Evidence, model: Model, choice: SetChoice, is_chosen: bool = False) -> Scored:
        """Put the scores beside the truth, without what the model learned from."""
        numbers = np.arange(len(self.scores))
        return Scored(model, choice, self.scores, self.is_known, truth, numbers, is_chosen=is_chosen).without(self.seen)


def _score_rows(model: Model, source: InputTable, key_column: str, keeps_texts: bool) -> _ScoredRows:
    sheet = source.open(model, [key_column])
    id_column = id_column_in(model, sheet)
    lines = []
    keys = []
    ids = []
    texts_by_chunk = []
    scores = []
    is_known = []
    seen = []
    for chunk in source.chunks(model, sheet):
        lines += chunk.cells.lines
        keys += chunk.cells[key_column]
        ids += chunk.cells[id_column] if id_column else [""] * len(chunk.scores)
        texts_by_chunk.append(chunk.frame.texts if keeps_texts else [])
        scores.append(chunk.scores)
        is_known.append(chunk.is_known)
        seen.append(model.seen.among(chunk.frame) if model.seen else np.zeros(chunk.scores.shape, dtype=bool))
    texts = [np.concatenate(parts_of_column) for parts_of_column in zip(*texts_by_chunk, strict=True)]
    return _ScoredRows(
        sheet.path, lines, keys, ids, texts, np.concatenate(scores), np.concatenate(is_known), np.concatenate(seen)
    )


def _true_labels(model: Model, rows: _ScoredRows, column: str, separator: str | None) -> np.ndarray:
    """Return the (n, K) true labels that the column lists."""
    truth = true_sets(rows.keys, model, separator, rows.error)
    if model.structure:
        require_consistent(model.structure, truth, np.zeros_like(truth), model.labels, rows.error)
        truth = model.structure.with_ancestors(truth)
    check_audits(rows.ids, truth, np.ones(len(rows.ids), dtype=bool), rows.error)
    can_be_scored = rankable_rows(truth).any() if len(model.labels) > 1 else truth.any()
    if not can_be_scored:
        raise file_error(rows.path, f"no row has some labels but not all in the column {column!r}")
    return truth


def _joined_answers(model: Model, rows: _ScoredRows, files: Sequence[AnswerFile], encoding: str | None) -> Evidence:
    """Return the files' answers as evidence about the rows. `encoding` is the one that the user gave, if any."""
    finder = RowFinder(rows.keys, first_copies(rows.scores.round(3)), rows.texts)
    files = [with_todays_names(finder.with_table_ids(file), model) for file in files]
    joiner = Joiner(finder, Lineage(model.labels), rows.path, structure=model.structure)
    evidence = joiner.join(Judgements.none(len(rows.scores), model.labels), files).evidence
    joiner.warn_of_contradictions()
    for file in files:
        if file.encoding and not encoding:
            warn(encoding_note(file.path, file.encoding))
    if not evidence.informed.any():
        raise file_error(files[0].path, "holds no yes or no")
    return evidence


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
            rows = _score_rows(model, source, true_labels, keeps_texts=False)
            return rows.beside(_true_labels(model, rows, true_labels, separator), model, choice)
        # A labelling tool's export holds each person's response apart, so they count as answers.
        rules = LabelRules(separator or model.label_separator, model.labels, is_whole_set=True)
        responses = read_responses(Cells.read(sheet), true_labels, id_column, rules)
    elif not id_column:
        raise MlcllError("--answers needs --id, the column that its ids refer to, as the model was fitted without one")
    rows = _score_rows(model, source, id_column or "", keeps_texts=True)
    files = responses or read_answers(answers, id_column or "", source.encoding)
    evidence = _joined_answers(model, rows, files, source.encoding)
    return rows.beside(evidence, model, choice, is_chosen=any(file.is_from_ask for file in files))
