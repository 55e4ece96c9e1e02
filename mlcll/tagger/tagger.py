"""The public face of users' tables."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from mlcll.core.errors import require_integer, warn
from mlcll.core.evidence import Evidence, EvidenceTable
from mlcll.core.files import protect, write_csv
from mlcll.core.layout import aligned
from mlcll.methods.floor import floor_scorer
from mlcll.methods.registry import configured_method
from mlcll.tagger.evaluating import audit
from mlcll.tagger.fitting import Layout, read_training_data
from mlcll.tagger.model_file import Model, load_model, save_model
from mlcll.tagger.predicting import SetChoice, prediction_rows
from mlcll.validation.audit import Audit
from mlcll.validation.check import Check
from mlcll.validation.pipeline import fit_and_check


class Tagger:
    """A feature recipe, a fitted method and label names. A `table` is a path or a DataFrame.

    Attributes:
        labels: The K label names, in the order of every output.
        check: The label-free check made by `fit`, or None.
    """

    def __init__(self, model: Model, check: Check | None = None) -> None:
        self._model, self.labels, self.check = model, model.labels, check

    @classmethod
    def fit(
        cls,
        table: Any,
        *,
        method: str = "auto",
        settings: Mapping[str, Any] | None = None,
        cardinality: float | None = None,
        seed: int = 0,
        say: Callable[[str], object] = lambda line: None,
        **layout: Any,
    ) -> "Tagger":
        """Learn from a table. The keywords mirror the flags of `mlcll fit`; `say=print` shows its account."""
        require_integer("--seed", seed, 0)
        own = {} if cardinality is None else {"cardinality": cardinality}
        learner = configured_method(method, own | dict(settings or {}))
        data = read_training_data(table, Layout(**layout))
        if data.layout.encoder and not any(column.encoder for column in data.frame.columns):
            warn("--encoder has no effect, as no column was read as text; name one with --text")
        recipe, scorer, check, *_ = fit_and_check(
            learner, EvidenceTable.of_marks(data.frame, data.mask), data.labels, seed
        )
        say(f"Read {len(data.mask)} rows:\n" + aligned([("", *column) for column in data.describe_columns(recipe)]))
        if found := getattr(scorer, "cardinality", None):
            say(f"Labels a row: {found:.2f} ({'given' if cardinality else 'a rough estimate; see --cardinality'}).")
        if check:
            say(check.describe())
        names = data.labels, data.layout.id, data.layout.label_separator
        return cls(Model(method, *names, recipe, scorer, floor_scorer(Evidence.of(data.mask))), check)

    @classmethod
    def load(cls, path: str | Path) -> "Tagger":
        """Read a model file. Nothing in it is run."""
        return cls(load_model(Path(path)))

    def save(self, path: str | Path) -> None:
        """Write the model file, atomically."""
        save_model(self._model, Path(path))

    @property
    def figures(self) -> str:
        """What `predict` gives per label."""
        return "probabilities" if self._model.scorer.gives_probabilities else f"{self._model.method} scores"

    def predict(
        self,
        table: Any,
        *,
        top_k: int | None = None,
        threshold: float | None = None,
        decimal: str | None = None,
        out: str | Path | None = None,
    ) -> Any:
        """A DataFrame of n rows: the id, `labels` and K figures. With `out`, streams a CSV file and returns n."""
        rows = prediction_rows(self._model, table, SetChoice(top_k, threshold), decimal)
        if out is not None:
            protect(Path(out), table)
            return write_csv(Path(out), rows) - 1
        import pandas

        return pandas.DataFrame(columns=next(rows), data=list(rows))

    def evaluate(
        self,
        table: Any,
        *,
        true_labels: str,
        top_k: int | None = None,
        threshold: float | None = None,
        label_separator: str | None = None,
        decimal: str | None = None,
    ) -> Audit:
        """Score against the column `true_labels`, beside the floor. Print the result to see its tables."""
        return audit(self._model, table, true_labels, SetChoice(top_k, threshold), label_separator, decimal)
