"""Scoring a model on a user's table, against true labels or answers."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlcll.core.errors import MlcllError, file_error, warn
from mlcll.core.evidence import Evidence
from mlcll.core.repeats import first_copies
from mlcll.evidence.answers import read_answers
from mlcll.evidence.finding_rows import RowFinder
from mlcll.evidence.joining import Joiner, check_audits
from mlcll.evidence.judgements import Judgements
from mlcll.evidence.label_column import LabelRules
from mlcll.evidence.lineage import Lineage
from mlcll.evidence.responses import holds_responses, read_responses
from mlcll.features.frame import Cells
from mlcll.methods.floor import ConstantScorer
from mlcll.metrics.formulas import all_metrics, rankable_rows
from mlcll.tables.text import encoding_note
from mlcll.tagger.earlier_names import true_sets, with_todays_names
from mlcll.tagger.model_file import Model
from mlcll.tagger.reading import InputTable, id_column_in
from mlcll.tagger.sets import SetChoice
from mlcll.validation.audit import Evaluation, Metrics, metrics_on_answers, set_metrics
from mlcll.validation.thresholds import JudgedCells, Thresholds, precision_curve

_TRAINING = "the model learned from all of this evidence"
_CHOSEN = "mlcll ask chose these questions, for being hard"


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
        return _TRAINING if self.is_training else _CHOSEN * self.is_chosen

    def without(self, seen: np.ndarray) -> "Scored":
        """`seen`, (n, K), are the cells that the model learned from."""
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
        left_out = f" {count} more {what} were left out, as the model learned from them or from near copies." * bool(
            count
        )
        return dataclasses.replace(self, left_out=left_out, **rest)

    @property
    def sets(self) -> np.ndarray:
        if not self.thresholds:
            return self.choice.apply(self.model, self.scores, self.is_known)
        model = dataclasses.replace(self.model, thresholds=self.thresholds.without_own_row(len(self.scores)))
        return SetChoice(self.choice.top_k, sets="model").apply(model, self.scores, self.is_known)

    @property
    def cells(self) -> JudgedCells:
        if isinstance(self.truth, np.ndarray):
            (rows, labels) = np.indices(self.truth.shape).reshape(2, -1)
            is_yes = self.truth.ravel()
        else:
            yes, no = (counts.tocoo() for counts in self.truth.answer_counts())
            rows, labels = np.hstack([np.repeat([part.row, part.col], part.data, axis=1) for part in (yes, no)])
            is_yes = np.arange(len(rows)) < yes.sum()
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

        def precision(rival: ConstantScorer) -> float:
            return float(all_metrics(rival.scores(self.scores), truth, truth)["average_precision"])

        return max(floor, ConstantScorer(scorer.confidences(self.scores).mean(0)), key=precision)

    def evaluation(self) -> Evaluation:
        model = self.model
        cells = self.cells
        n_labels = len(self.model.labels)
        floor_scores = self._floor.scores(self.scores)
        top_k = self.choice.top_k
        floor_sets = SetChoice(top_k).apply(model, floor_scores) if top_k else model.floor.sets(floor_scores)
        yeses = np.bincount(cells.labels[cells.is_yes], minlength=n_labels).tolist()
        own: Metrics
        if isinstance(self.truth, np.ndarray):
            own = set_metrics(self.scores, self.sets, self.truth)
            floor = set_metrics(floor_scores, floor_sets, self.truth)
            floor.overall["hamming_loss"] = min(floor.overall["hamming_loss"], float(self.truth.mean()))  # with no tag
            n_rows = len(self.truth)
            ranked = rankable_rows(self.truth).sum()
            heading = f"{n_rows} rows; the ranking metrics use the {ranked} that have some labels but not all."
            columns = (
                {"rows": yeses}
                | own.per_label
                | {f"floor_{name}": floor.per_label[name] for name in ("f1", "average_precision")}
            )
            is_no_better = own.overall["average_precision"] <= floor.overall["average_precision"]
        else:
            places = (cells.rows, cells.labels)
            n_rows = len(np.unique(cells.rows))
            confidences = model.scorer.confidences(self.scores[places])
            are_chances = model.scorer.gives_probabilities
            own = metrics_on_answers(cells, confidences, self.sets[places], n_labels, are_chances)
            floor = metrics_on_answers(cells, floor_scores[places], floor_sets[places], n_labels, are_chances)
            heading = f"{len(cells.rows)} answers on {n_rows} rows, {sum(yeses)} of them yes. Intervals are 95%."
            columns = {"answers": np.bincount(cells.labels, minlength=n_labels).tolist(), "yes": yeses} | own.per_label
            is_no_better = own.overall["auc"].value <= floor.overall["auc"].value
        if is_no_better:
            warn("on these rows the model ranks no better than the floor")
        heading += self.left_out + " The sets are those of the new thresholds, cross-validated." * bool(self.thresholds)
        if self.is_training:
            heading = f"Training figures: {heading}"
            warn(f"{_TRAINING}, so these figures flatter it; evaluate on other rows")
        if self.is_chosen:
            heading += " The figures do not hold for rows in general, as mlcll ask chose the questions for being hard."
            warn(f"{_CHOSEN}, so these figures do not hold for rows in general")
        if unknown := int((~self.is_known[np.unique(cells.rows)]).sum()):
            heading += f" {unknown} of the rows hold nothing that the model knows, and got no tag."
        per_label = {
            label: {name: values[j] for name, values in columns.items()} for j, label in enumerate(model.labels)
        }
        return Evaluation(
            model.method,
            heading,
            n_rows,
            own.overall,
            floor.overall,
            per_label,
            precision_curve(cells),
            self.thresholds,
        )


def score_table(
    model: Model,
    source: InputTable,
    choice: SetChoice,
    true_labels: str | None,
    answers: Sequence[Any],
    separator: str | None,
    row_id: str | None,
) -> Scored:
    if bool(true_labels) == bool(answers):
        raise MlcllError("give either --true-labels or --answers")
    choice.check(model)
    responses = None
    if true_labels and holds_responses(sheet := source.open(model, [true_labels]), true_labels):
        rules = LabelRules(separator or model.label_separator, model.labels, is_whole_set=True)
        responses = read_responses(Cells.read(sheet), true_labels, row_id or model.id_column, rules)
        true_labels = None
    if answers and not (row_id or model.id_column):
        raise MlcllError("--answers needs --id, the column that its ids refer to, as the model was fitted without one")
    column = true_labels or row_id or model.id_column or ""
    sheet = source.open(model, [column])
    lines = []
    texts = []
    ids = []
    parts = []
    text_columns = []
    for chunk in source.chunks(model, sheet):
        lines += chunk.cells.lines
        texts += chunk.cells[column]
        ids += chunk.cells[name] if (name := id_column_in(model, sheet)) else [""] * len(chunk.scores)
        text_columns.append([] if true_labels else chunk.frame.texts)
        seen = model.seen.among(chunk.frame) if model.seen else np.zeros(chunk.scores.shape, dtype=bool)
        parts.append((chunk.scores, chunk.is_known, seen))
    scores, is_known, seen = map(np.concatenate, zip(*parts, strict=True))
    numbers = np.arange(len(scores))
    if not true_labels:
        whole_columns: Any = list(map(np.concatenate, zip(*text_columns, strict=True)))
        rows = RowFinder(texts, first_copies(scores.round(3)), whole_columns)
        files = responses or read_answers(answers, column, source.encoding)
        files = [with_todays_names(rows.with_table_ids(file), model) for file in files]
        known = (
            Joiner(rows, Lineage(model.labels), sheet.path)
            .join(Judgements.none(len(scores), model.labels), files)
            .evidence
        )
        for file in (file for file in files if file.encoding and not source.encoding):
            warn(encoding_note(file.path, file.encoding))
        if not known.informed.any():
            raise file_error(files[0].path, "holds no yes or no")
        is_chosen = any(file.is_from_ask for file in files)
        return Scored(model, choice, scores, is_known, known, numbers, is_chosen=is_chosen).without(seen)

    def error(row: int, cause: str) -> MlcllError:
        return file_error(sheet.path, cause, lines[row])

    truth = true_sets(texts, model, separator, error)
    check_audits(ids, truth, np.ones(len(ids), dtype=bool), error)
    if not (rankable_rows(truth).any() if len(model.labels) > 1 else truth.any()):
        raise file_error(sheet.path, f"no row has some labels but not all in the column {column!r}")
    return Scored(model, choice, scores, is_known, truth, numbers).without(seen)
