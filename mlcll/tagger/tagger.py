"""`Tagger`, the Python interface for users' tables. The commands are thin callers of it."""

import copy
import dataclasses
import sys
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mlcll.core.errors import MlcllError, MlcllWarning, require_integer, warn
from mlcll.core.files import atomic_file, protect, write_text
from mlcll.finetuning.verdict import Verdict
from mlcll.methods.base import Method
from mlcll.methods.registry import configured_method, method_title
from mlcll.tables.records import as_records
from mlcll.tagger.account import account
from mlcll.tagger.aims import Aims, with_aims_kept
from mlcll.tagger.comparing import compare_models
from mlcll.tagger.evaluating import Scored, score_table
from mlcll.tagger.explaining import Explanation, explain_labels, explain_rows, label_numbers
from mlcll.tagger.export import export_model
from mlcll.tagger.fine_tuning import fine_tune, require_tunable, without_tuning
from mlcll.tagger.fitting import read_training_data
from mlcll.tagger.info import Info
from mlcll.tagger.leaks import without_leaks
from mlcll.tagger.merged_labels import fit_parts
from mlcll.tagger.model_file import Model, load_model, save_model
from mlcll.tagger.one_sided import without_one_sided_answers
from mlcll.tagger.options import FitOptions, several
from mlcll.tagger.outputs import require_predictions, require_report
from mlcll.tagger.predicting import Prediction
from mlcll.tagger.provenance import Provenance, fit_step, hashed_input, learning_flags
from mlcll.tagger.reading import InputTable
from mlcll.tagger.seen import Seen
from mlcll.tagger.sets import SetChoice
from mlcll.tagger.training_data import TrainingData
from mlcll.validation.audit import Evaluation
from mlcll.validation.check import Check
from mlcll.validation.comparison import Comparison
from mlcll.validation.estimate import Estimate
from mlcll.validation.pipeline import fit_and_check
from mlcll.validation.review import SourceError, review

_WORTH_CACHING = 20  # records: for fewer, the cache costs about what it could save


class Tagger:
    """A feature recipe, a fitted method and label names. Get one from `fit` or `load`.

    Wherever a table is wanted, give a path or a DataFrame.

    Attributes:
        labels: The K label names, in the order of every output.
        check: After `fit`, the check against the floor: `gain`, `low`, `high`, `rows` and `beats_floor`. Else None.
        summary: After `fit`, what `mlcll fit` prints: how the columns were read, what was found, and advice.
        estimate: After `fit` on answers that `ask` collected, the precision and recall to expect, as from `Asker`.
        sources: After `fit`, a DataFrame by source: its `judgements`, and the share that are wrong as `error`, `low`
            and `high`. A machine's is the share that differ from people's answers, on the `checked` that have one.
        doubtful_answers: After `fit`, a DataFrame of those most likely to be wrong: `id`, `label`, `answer`,
            `source` and `chance_wrong`.
        tuning: After `fit` with `tune`, what it gained on held-out rows: `is_used`, `gain`, `low`, `high` and `rows`.

    Example:
        ```python
        tagger = Tagger.fit("tickets.csv", not_labels="not_about", id="ticket")
        tagger.save("tickets.mlcll")
        tags = Tagger.load("tickets.mlcll").predict("new_tickets.csv")
        ```
    """

    def __init__(self, model: Model, check: Check | None = None, summary: str = "") -> None:
        self._model = model
        self.labels = model.labels
        self.check = check
        self.summary = summary
        self._file_name = ""
        self.estimate: Estimate | None = None
        self.tuning: Verdict | None = None
        self.sources: Any = None
        self.doubtful_answers: Any = None

    @classmethod
    def fit(
        cls,
        table: Any,
        *,
        method: Any = "auto",
        settings: Mapping[str, Any] | None = None,
        config_dir: str | Path | None = None,
        cardinality: float | None = None,
        seed: int = 0,
        check: bool = True,
        tune: bool = False,
        **columns: Any,
    ) -> "Tagger":
        """Learn from a table of n rows, or from a list of tables with the same columns.

        Args:
            table: The rows, with their features and any columns of evidence.
            method: A method's name, or your own loss: a function, a module, or its dotted path.
            settings: The method's own settings, as for `ComplementaryClassifier`.
            config_dir: A folder of your own losses and methods, as for a sweep.
            cardinality: The mean number of true labels a row, if you know it.
            seed: Sets every random choice.
            check: Whether to test the model against the floor, which costs up to five more fits.
            tune: Whether to fine-tune the text encoder. The tuned one is kept only if held-out evidence shows a gain.
            **columns: The other flags of `mlcll fit`, with `_` for `-`: `not_labels`, `has_labels`, `true_labels`,
                `answers`, `feedback`, `guesses`, `label_file`, `exclusive`, `skip_unknown`, `offered`, `not_offered`,
                `trust_marks`, `id`, `labels`, `label_separator`, `ignore`, `number`, `category`, `text`, `encoder`,
                `encoder_prompt`, `encoder_runtime`, `encoder_precision`, `image`, `image_encoder`, `decimal` and
                `encoding`.
        """
        require_integer("--seed", seed, 0)
        given = {} if cardinality is None else {"cardinality": cardinality}
        learner = configured_method(method, given | dict(settings or {}), list(map(Path, several(config_dir))))
        options = FitOptions(**columns)
        if tune:
            require_tunable(learner, options)
        data = without_one_sided_answers(read_training_data(table, options), seed)
        return fit_tagger(learner, method_title(method), data, seed, check, cardinality, tune, settings)

    @classmethod
    def load(cls, path: str | Path, config_dir: str | Path | None = None) -> "Tagger":
        """Read a model file of any release, or an export. Nothing in it is run. Your own scorer needs `config_dir`."""
        tagger = cls(load_model(Path(path), list(map(Path, several(config_dir)))))
        tagger._file_name = Path(path).name
        return tagger

    def save(self, path: str | Path) -> None:
        """Write the model file. An earlier model is replaced only once the new one is whole, and any other file never.

        A model whose thresholds keep a `min_precision` is replaced only by one that has thresholds too.
        """
        save_model(self._model, Path(path))

    def info(self) -> Info:
        """Return what the model is and how it was made. Print it, or call its `to_dict` or its `card`."""
        return Info(self._model)

    def export(self, folder: str | Path, *, runtime: str = "onnx", precision: str | None = None) -> str:
        """Write a folder for `load` that holds the model and its encoders, and needs no network and no cache.

        Args:
            folder: A new one, or an earlier export.
            runtime: Of a text encoder: `"onnx"` or `"torch"`.
            precision: `"int8"` or `"float32"`. Under ONNX Runtime it is int8, unless that moves the vectors too far.

        Returns:
            A sentence on what was written.
        """
        return export_model(self._model, Path(folder), runtime, precision)

    def predict(
        self,
        table: Any,
        *,
        top_k: int | None = None,
        threshold: float | None = None,
        sets: str | None = None,
        decimal: str | None = None,
        encoding: str | None = None,
        out: str | Path | None = None,
    ) -> Any:
        """Tag n rows.

        Args:
            table: Rows with the columns that the model was fitted on: a path, a DataFrame, a dict or a list of dicts.
                If it reads one column of text, also a text or a list of texts. A lone text that names a file, or
                looks like a file's name, is taken as a path; in a list it never is.
            top_k: Alone, each row's k best labels. With `threshold` or `sets`, at most k of those.
            threshold: The labels whose probability or score exceeds it.
            sets: `"model"` for the model's own rule, `"f1"` for each row's best F1, or `"hamming"` for few mistakes.
            decimal: `.` or `,`, if the file leaves it in doubt.
            encoding: The file's encoding, if the guess is wrong.
            out: A CSV file to write a chunk at a time, or `-` for standard output.

        Returns:
            A DataFrame of shape (n, K + 2): the id, `labels`, and a probability or score for each label. A
            model that promises an accuracy has a column `review`, of yes or no, after `labels`.
            With `out`, a sentence on what was written.
        """
        records = as_records(table)
        source = InputTable(table if records is None else records, decimal, encoding)
        model = self._model.uncached if records is not None and len(records) < _WORTH_CACHING else self._model
        prediction = Prediction(model, source, SetChoice(top_k, threshold, sets))
        if out is None:
            return prediction.frame(table.index if hasattr(table, "iloc") else None)
        if str(out) == "-":
            prediction.write(sys.stdout)
        else:
            protect(Path(out), table)
            require_predictions(Path(out))
            with atomic_file(Path(out)) as file:
                prediction.write(file)
        return prediction.describe("standard output" if str(out) == "-" else out)

    def evaluate(
        self,
        table: Any,
        *,
        true_labels: str | None = None,
        answers: Any = None,
        id: str | None = None,
        top_k: int | None = None,
        threshold: float | None = None,
        sets: str | None = None,
        best_f1: bool = False,
        min_precision: float | Mapping[str, float] | None = None,
        per_label: bool = False,
        min_accuracy: float | None = None,
        report: str | Path | None = None,
        label_separator: str | None = None,
        decimal: str | None = None,
        encoding: str | None = None,
    ) -> Evaluation:
        """Score the model beside the floor, on what it did not learn from. The other keywords are `predict`'s.

        Args:
            table: The rows.
            true_labels: The column with each row's whole set of labels.
            answers: Or one or more tables of yes/no answers about the rows.
            id: The column that the answers' ids refer to, if not the model's.
            best_f1: Also pick the thresholds of highest micro-F1, for `with_thresholds`.
            min_precision: Or those of most recall at this precision, over all labels together. A dict gives labels a
                precision of their own, and its key `""` stands for the others.
            per_label: Keep `min_precision` for each label apart.
            min_accuracy: Also pick the rows whose whole set is right at least this often. The others need review.
            report: An HTML page to write.
            label_separator: Between a row's true labels, if not the model's.
        """
        choice = SetChoice(top_k, threshold, sets)
        aims = Aims(best_f1, min_precision, per_label, min_accuracy)
        aims.check(self._model, choice)
        if report is not None:
            protect(Path(report), table, *several(answers))
            require_report(Path(report))
        source = InputTable(table, decimal, encoding)
        scored = score_table(self._model, source, choice, true_labels, several(answers), label_separator, id)
        result = scored.evaluation()
        if (aims.wants_thresholds or min_accuracy is not None) and scored.unfit_for_thresholds:
            warn(f"no thresholds were picked, as {scored.unfit_for_thresholds}")
        elif aims.wants_thresholds or min_accuracy is not None:
            thresholds = aims.thresholds(scored.cells, self._model) if aims.wants_thresholds else None
            scored = dataclasses.replace(scored, thresholds=thresholds)
            automation = None if min_accuracy is None else scored.automation(min_accuracy)
            inputs = hashed_input("table", table), *(hashed_input("answers", file) for file in several(answers))
            result = dataclasses.replace(result, thresholds=thresholds, automation=automation, inputs=inputs)
        if report is not None:
            write_text(Path(report), self._page(result, scored, source))
        return result

    def _page(self, result: Evaluation, scored: Scored, source: InputTable) -> str:
        from mlcll.tagger.page import evaluation_page

        with warnings.catch_warnings(action="ignore", category=MlcllWarning):  # raised by the first reading
            if result.thresholds:  # the page shows the sets that the new thresholds give
                result = dataclasses.replace(scored.evaluation(), automation=result.automation)
            return evaluation_page(result, scored, source, self._file_name)

    def with_thresholds(self, evaluation: Evaluation) -> "Tagger":
        """Return a copy that predicts with the thresholds that `evaluate` picked for an aim. `save` keeps them."""
        if not (evaluation.thresholds or evaluation.automation) or tuple(evaluation.per_label) != self.labels:
            raise MlcllError(
                "there are no thresholds to keep; evaluate this model with --best-f1, --min-precision or --min-accuracy"
            )
        tagger = copy.copy(self)
        tagger.estimate = None if evaluation.thresholds else self.estimate
        tagger._model = with_aims_kept(self._model, evaluation)
        return tagger

    def compare(
        self,
        new: "Tagger",
        table: Any,
        *,
        true_labels: str | None = None,
        answers: Any = None,
        id: str | None = None,
        label_separator: str | None = None,
        decimal: str | None = None,
        encoding: str | None = None,
    ) -> Comparison:
        """Compare this tagger with a `new` one that may replace it. The keywords are `evaluate`'s.

        With neither `true_labels` nor `answers`, the result only lists the rows on which the two disagree.
        """
        source = InputTable(table, decimal, encoding)
        return compare_models(self._model, new._model, source, true_labels, several(answers), label_separator, id)

    def explain(
        self,
        table: Any = None,
        *,
        rows: Sequence[Any] = (),
        labels: Sequence[str] = (),
        training: Any = None,
        top: int = 5,
        decimal: str | None = None,
        encoding: str | None = None,
    ) -> Explanation:
        """Say which words and columns moved a table's tags or, with no table, which words each label responds to.

        Args:
            table: The rows to explain.
            rows: Their ids, or their numbers from 1 where there is no id column. By default the first 20.
            labels: The labels to explain. By default a row's predicted ones, or with no table all of them.
            training: The training table, or several, in which to find each row's nearest rows.
            top: How many words and columns to name.
            decimal: As for `predict`.
            encoding: As for `predict`.
        """
        require_integer("--top", top, 1)
        chosen = label_numbers(self._model, list(map(str, several(labels))))
        wanted = [str(row).strip() for row in several(rows)]
        if table is not None:
            return explain_rows(
                self._model, InputTable(table, decimal, encoding), wanted, chosen, top, several(training)
            )
        if wanted or several(training):
            raise MlcllError("--rows and --training need a table whose rows are to be explained")
        return explain_labels(self._model, chosen, top)

    def new_topics(self, table: Any, *, earlier: Any, decimal: str | None = None, encoding: str | None = None) -> Any:
        """Find groups of a table's rows that no label fits, and that are unlike those of the `earlier` tables.

        Returns:
            A DataFrame with a line for each group, the strongest first: its typical `words`, its rows' `ids` and
            `texts`, and how many `earlier` rows are like them.
        """
        import pandas

        from mlcll.tagger.new_topics import topics_in

        before = [InputTable(earlier_table, decimal, encoding) for earlier_table in several(earlier)]
        if not before:
            raise MlcllError("give at least one table of earlier rows")
        topics = topics_in(self._model, InputTable(table, decimal, encoding), before)
        return pandas.DataFrame(topics, columns=["words", "ids", "texts", "earlier"])


def fit_tagger(
    method: Method,
    title: str,
    data: TrainingData,
    seed: int,
    check: bool,
    cardinality: float | None = None,
    tune: bool = False,
    settings: Mapping[str, Any] | None = None,
) -> Tagger:
    """Fit a Tagger on data that has been read. `title` is the method's name in the model file."""
    import pandas

    flags = learning_flags(title, seed, check, cardinality, tune)
    step = fit_step(data.tables, data.options, flags)  # now, as a log may grow during the fit
    data = without_leaks(data)
    options = data.options
    described = list(map(bool, data.descriptions))
    if data.parts:
        fit = fit_parts(method, data, seed, check)
    else:
        fit = fit_and_check(
            method, data.table, data.labels, seed, check=check, trust_marks=options.trust_marks, described=described
        )
    reviewed = review(data.judgements, fit.scorer, fit.left_out, data.structure)
    tuning = fine_tune(method, fit, seed) if tune else without_tuning(method, fit)
    model = Model(
        method=title,
        labels=data.labels,
        id_column=options.id,
        label_separator=options.label_separator,
        recipe=tuning.recipe,
        scorer=tuning.scorer,
        floor=fit.floor,
        seen=Seen.of(data.frame, data.table.evidence),
        earlier_names=tuple(data.lineage.earlier_names()),
        structure=data.structure,
        provenance=Provenance.of(
            step, seed, settings or {}, data.table.evidence, fit.check, reviewed.estimate, tuning.lines if tune else []
        ),
    )
    tagger = Tagger(model, fit.check, "\n".join([*account(data, fit, reviewed, cardinality), *tuning.lines]))
    tagger.tuning = tuning.verdict
    tagger.estimate = reviewed.estimate
    tagger.sources = pandas.DataFrame(reviewed.sources, columns=SourceError._fields).set_index("source")
    tagger.doubtful_answers = pandas.DataFrame(
        [
            (data.ids[answer.row], data.labels[answer.label], answer.word, answer.source, answer.chance_wrong)
            for answer in reviewed.doubtful
        ],
        columns=["id", "label", "answer", "source", "chance_wrong"],
    )
    return tagger
