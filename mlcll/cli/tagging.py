"""`mlcll fit`, `predict` and `evaluate`."""

import math
from argparse import Namespace
from pathlib import Path

from mlcll.data.frame import KINDS
from mlcll.errors import file_error, require_integer, warn
from mlcll.methods.check import run_check, warn_about_marks
from mlcll.methods.registry import configured_method
from mlcll.metrics.formulas import METRICS
from mlcll.report.summary import aligned
from mlcll.tagger.audit import audit
from mlcll.tagger.fitting import Layout, read_training_data
from mlcll.tagger.model_file import load_tagger, save_tagger
from mlcll.tagger.predicting import SetChoice, write_predictions


def _protect(out: Path, *inputs: Path) -> None:
    if out.is_dir():
        raise file_error(out, "is a folder; give --out a file name")
    if out.exists() and any(path.exists() and out.samefile(path) for path in inputs):
        raise file_error(out, "is also an input, and --out would replace it")


def fit(flags: Namespace) -> None:
    _protect(flags.out, flags.file)
    require_integer("--seed", flags.seed, 0)
    method = configured_method(flags.method, {} if flags.cardinality is None else {"cardinality": flags.cardinality})
    layout = Layout(
        not_labels=flags.not_labels,
        id_column=flags.id,
        ignore=flags.ignore,
        kinds={name: kind for kind in KINDS for name in getattr(flags, kind)},
        labels=flags.labels,
        label_separator=flags.label_separator,
        decimal=flags.decimal,
        encoder=flags.encoder,
    )
    data = read_training_data(flags.file, layout)
    print(f"Read {len(data.mask)} rows:")
    print(aligned([("", name, reading) for name, reading in data.describe_columns()]), flush=True)
    if flags.encoder and not any(column.encoder for column in data.frame.columns):
        warn("--encoder has no effect, as no column was read as text; name one with --text")
    warn_about_marks(data.mask, data.labels)
    tagger = data.fit(flags.method, method, flags.seed)
    if cardinality := getattr(tagger.scorer, "cardinality", None):
        source = "given" if flags.cardinality else "a rough estimate; see --cardinality"
        print(f"Labels a row: {cardinality:.2f} ({source}).")
    check = run_check(method, data.frame, data.mask, flags.seed)
    print(check.describe())
    check.warn_if_unproven()
    save_tagger(tagger, flags.out)
    print("The only guard against skewed marks is an audit: list the true labels of about a hundred rows, and run")
    print("  mlcll evaluate MODEL FILE --true-labels COLUMN")
    print(f"Saved {flags.out}")


def predict(flags: Namespace) -> None:
    _protect(flags.out, flags.file, flags.model)
    tagger = load_tagger(flags.model)
    n_rows = write_predictions(tagger, flags.file, flags.out, SetChoice(flags.top_k, flags.threshold), flags.decimal)
    figures = "probabilities" if tagger.scorer.gives_probabilities else f"{tagger.method} scores: higher is likelier"
    print(f"Wrote {n_rows} rows to {flags.out}. The figures per label are {figures}.")


def _shown(value: float) -> str:
    return "n/a" if math.isnan(value) else f"{value:.3f}"


def evaluate(flags: Namespace) -> None:
    tagger, choice = load_tagger(flags.model), SetChoice(flags.top_k, flags.threshold)
    result = audit(tagger, flags.file, flags.true_labels, choice, flags.label_separator, flags.decimal)
    model, floor = result.model, result.floor
    print(f"{result.n_rows} rows; the ranking metrics use the {result.n_rankable} that have some labels but not all.\n")
    overall = [(name, _shown(model.overall[name]), _shown(floor.overall[name])) for name in METRICS]
    print(aligned([("", tagger.method, "floor"), *overall]), end="\n\n")
    columns = model.per_label | {f"floor_{name}": floor.per_label[name] for name in ("f1", "average_precision")}
    rows = [
        (label, str(result.occurrences[j]), *(_shown(values[j]) for values in columns.values()))
        for j, label in enumerate(tagger.labels)
    ]
    print(aligned([("label", "rows", *columns), *rows]))
    if model.overall["average_precision"] <= floor.overall["average_precision"]:
        warn("on these rows the model ranks no better than the floor; the marks may be too few, or near misses")
