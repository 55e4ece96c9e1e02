"""What does `fit --tune` gain over `auto`? Evidence is simulated from true labels, and scores are on the test rows.

python -m benchmarks.fine_tuning banking:all banking:rows=300 banking:screens=800 [--seeds 0 1 2] [--export]

The kinds of evidence are `all`, `rows=N`, `screens=N`, `careless=N` (screens with one wrong answer in twelve),
`marks=N` (on every row), and `guessed=N` (GPT-4's real guesses for goemotions, and N single questions).
"""

import argparse
import dataclasses
import resource
import tempfile
import time
import warnings
from typing import Any

import numpy as np
import pandas

from benchmarks.asking import QUESTIONS_BETWEEN_REFITS
from benchmarks.evidence import calibration_error
from benchmarks.tasks import Task, gpt4_guesses, label_sets, load, score
from mlcll import Asker, Tagger
from mlcll.core.seeds import generator
from mlcll.datasets.annotation import Annotation

_CARELESS_ERROR = 1 / 12
_SCREEN = 5
_FEWEST_BETWEEN_REFITS = 100


def whole_rows(task: Task, count: int, seed: int) -> np.ndarray:
    """Return the places of the training rows that are labelled in full, as in `benchmarks.asking`."""
    return generator(seed, "benchmark rows").permutation(len(task.train))[:count]


def _answers(task: Task, count: int, seed: int, error: float = 0.0, **asking: Any) -> pandas.DataFrame:
    """Let mlcll choose `count` questions. The log keeps which were spot checks, so that a fit gives the estimate."""
    rng = generator(seed, "benchmark errors")
    with tempfile.TemporaryDirectory() as folder:
        log = f"{folder}/answers.csv"
        asker = Asker(task.train, answers=log, seed=seed, **asking, **task.keywords)
        done = 0
        while done < count:
            between_screens = max(_FEWEST_BETWEEN_REFITS, done // (5 * _SCREEN) * _SCREEN)
            batch = min(count - done, between_screens if "per_row" in asking else QUESTIONS_BETWEEN_REFITS)
            for question in asker.questions(batch):
                asker.answer(question, task.truth.at[question.id, question.label] != (rng.random() < error))
            done += batch
        return pandas.read_csv(log, dtype=str, keep_default_na=False)


def with_evidence(task: Task, evidence: str, seed: int) -> Task:
    """Return the task with this evidence in its table or among its keywords."""
    kind, _, size = evidence.partition("=")
    count = int(size or len(task.train))
    truth = task.truth.loc[task.train.id].to_numpy()
    names = task.truth.columns
    train = task.train
    keywords: dict[str, Any]
    if kind in ("all", "rows"):
        cells = np.full(len(train), "", object)
        rows = whole_rows(task, count, seed)
        cells[rows] = [";".join(names[labels]) or "none" for labels in truth[rows]]
        train = train.assign(audit=cells)
        keywords = {"true_labels": "audit"}
    elif kind == "marks":
        train = train.assign(marks=[";".join(names[labels]) for labels in Annotation(count=count).draw(truth, seed)])
        keywords = {"not_labels": "marks"}
    elif kind == "guessed":
        keywords = {"guesses": gpt4_guesses(), "answers": _answers(task, count, seed, guesses=gpt4_guesses())}
    else:
        error = {"screens": 0.0, "careless": _CARELESS_ERROR}[kind]
        keywords = {"answers": _answers(task, _SCREEN * count, seed, error, per_row=_SCREEN)}
    return dataclasses.replace(task, train=train, keywords=task.keywords | keywords)


def _calibration(task: Task, tagger: Tagger) -> float:
    probabilities, _, truth = label_sets(task, tagger)
    return calibration_error(probabilities, truth)


def measure(task: Task, seed: int, exports: bool = False) -> dict[str, float]:
    """Fit the task's evidence with and without tuning."""
    frozen = Tagger.fit(task.train, seed=seed, check=False, **task.keywords)
    started = time.perf_counter()
    tuned = Tagger.fit(task.train, seed=seed, check=False, tune=True, **task.keywords)
    assert tuned.tuning
    seconds = time.perf_counter() - started
    scored = score(task, tuned)
    results = {
        "auto": score(task, frozen).micro_f1,
        "tuned": scored.micro_f1,
        "is used": tuned.tuning.is_used,
        "held-out gain": tuned.tuning.gain,
        "its margin": tuned.tuning.high - tuned.tuning.gain,
        "seconds": seconds,
        "peak GB so far": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
        "calibration error of auto": _calibration(task, frozen),
        "and tuned": _calibration(task, tuned),
    }
    if estimate := tuned.estimate:
        results["error of the estimated precision"] = abs(estimate.precision.value - scored.precision)
        results["and recall"] = abs(estimate.recall.value - scored.recall)
    if exports:
        with tempfile.TemporaryDirectory() as folder:
            tuned.export(folder, precision="int8")
            results["exported"] = score(task, Tagger.load(folder)).micro_f1
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="+", metavar="TASK:EVIDENCE")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--export", action="store_true", help="also score the tagger as ONNX in int8")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for case in options.cases:
        name, evidence = case.split(":")
        task = load(name)
        runs = [measure(with_evidence(task, evidence, seed), seed, options.export) for seed in options.seeds]
        table = pandas.DataFrame(runs).astype(float)
        means = ", ".join(f"{name} {mean:.3f}" for name, mean in table.mean().items())
        print(f"{case}: {means}, worst change {(table['tuned'] - table['auto']).min():+.3f}", flush=True)


if __name__ == "__main__":
    main()
