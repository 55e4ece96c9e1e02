"""F1 against the number of fully labelled rows of banking, and the seconds that training takes, beside other tools.

python -m benchmarks.peers [--rows 100 300 1658] [--only auto tune trainer setfit] [--figure docs/peers.png]

Every tool starts from all-MiniLM-L6-v2, in one process and on the same cores. mlcll's times include encoding the
table. The peers get the threshold that is best on the test rows (oracle), and need `pip install accelerate setfit`.
"""

import argparse
import os
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas

from benchmarks.fine_tuning import whole_rows, with_evidence
from benchmarks.tasks import ENCODER, Task, load, score
from mlcll import Tagger
from mlcll.validation.thresholds import JudgedCells, precision_curve

_TRAINER_EPOCHS = 15
_TRAINER_RATE = 2e-4  # the default, 5e-5, is far too slow for a new head on so few rows
_BATCH_SIZE = 16
_SETFIT_STEPS = 100
_NAMES = {"auto": "auto", "tune": "auto with --tune", "trainer": "transformers.Trainer", "setfit": "SetFit"}

Predictor = Callable[[list[str]], np.ndarray]


def _trainer(texts: list[str], truth: np.ndarray, folder: str) -> Predictor:
    """The usual recipe: a new classification head, every layer trained, AdamW and a linear schedule."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(ENCODER)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        ENCODER, num_labels=truth.shape[1], problem_type="multi_label_classification"
    )
    rows: Any = [
        {**tokenizer(text), "labels": labels} for text, labels in zip(texts, truth.astype(float).tolist(), strict=True)
    ]
    arguments = transformers.TrainingArguments(
        folder,
        num_train_epochs=_TRAINER_EPOCHS,
        learning_rate=_TRAINER_RATE,
        per_device_train_batch_size=_BATCH_SIZE,
        save_strategy="no",
        logging_strategy="no",
        disable_tqdm=True,
        report_to=[],
    )
    trainer = transformers.Trainer(model, arguments, train_dataset=rows, processing_class=tokenizer)
    trainer.train()
    return lambda new: np.asarray(trainer.predict([tokenizer(text) for text in new]).predictions)  # type: ignore[arg-type]


def _setfit(texts: list[str], truth: np.ndarray, folder: str) -> Predictor:
    import setfit
    from datasets import Dataset

    model = setfit.SetFitModel.from_pretrained(
        ENCODER, multi_target_strategy="one-vs-rest", head_params={"class_weight": "balanced", "C": 10}
    )
    arguments = setfit.TrainingArguments(
        folder,
        batch_size=_BATCH_SIZE,
        num_iterations=20,
        max_steps=_SETFIT_STEPS,
        save_strategy="no",
        report_to="none",
        show_progress_bar=False,
    )
    rows = Dataset.from_dict({"text": texts, "label": truth.astype(int).tolist()})
    setfit.Trainer(model, arguments, train_dataset=rows).train()
    return lambda new: np.asarray(model.predict_proba(new, as_numpy=True))


def _best_f1(scores: np.ndarray, truth: np.ndarray) -> float:
    rows, labels = np.indices(truth.shape).reshape(2, -1)
    return float(precision_curve(JudgedCells(rows, labels, scores.ravel().astype(float), truth.ravel())).f1.max())


def measure(task: Task, tool: str, n_rows: int) -> tuple[float, float]:
    """Return micro-F1 on the test rows, and the seconds of training."""
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, MLCLL_CACHE=folder):
        started = time.perf_counter()
        if tool in ("auto", "tune"):
            labelled = with_evidence(task, f"rows={n_rows}", 0)
            tagger = Tagger.fit(labelled.train, check=False, tune=tool == "tune", **labelled.keywords)
            seconds = time.perf_counter() - started
            return score(task, tagger).micro_f1, seconds
        rows = task.train.iloc[whole_rows(task, n_rows, 0)]
        predict = {"trainer": _trainer, "setfit": _setfit}[tool](
            rows.text.tolist(), task.truth.loc[rows.id].to_numpy(), folder
        )
        seconds = time.perf_counter() - started
        return _best_f1(predict(task.test.text.tolist()), task.truth.loc[task.test.id].to_numpy()), seconds


def plot(results: pandas.DataFrame, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.subplots()
    styles = zip(("#1c6b57", "#2f5a9e", "#b5651d", "#888888"), "os^v", strict=True)
    for (tool, lines), (colour, marker) in zip(results.groupby("tool", sort=False), styles, strict=False):
        axes.plot(lines.rows, lines.f1, color=colour, marker=marker, label=_NAMES[str(tool)])
    ticks = sorted(set(results.rows))
    axes.set(xscale="log", xlabel="fully labelled rows", ylabel="micro-F1 on test rows")
    axes.set_xticks(ticks, map(str, ticks))
    axes.minorticks_off()
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", nargs="+", type=int, default=[100, 300, 1658])
    parser.add_argument("--only", nargs="+", choices=list(_NAMES), default=list(_NAMES))
    parser.add_argument("--figure", type=Path)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    task = load("banking")
    measure(task, "auto", 100)  # imports the libraries, so that no tool pays for that
    results = []
    for n_rows in options.rows:
        for tool in options.only:
            f1, seconds = measure(task, tool, n_rows)
            results.append({"tool": tool, "rows": n_rows, "f1": f1})
            print(f"{n_rows} rows, {_NAMES[tool]}: micro-F1 {f1:.3f} in {seconds:.0f} s", flush=True)
    if options.figure:
        plot(pandas.DataFrame(results), options.figure)


if __name__ == "__main__":
    main()
