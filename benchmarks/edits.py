"""Evidence that was recorded because of its value, after 200 screens of five. People are simulated from true labels.

python -m benchmarks.edits [added feedback labels guesses] [--tasks banking goemotions threats] [--seeds 0 1 2]

Each line gives the mean micro-F1 on test rows, and the mean error of the estimated precision and recall.
"""

import argparse
import dataclasses
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas
from joblib import Parallel, delayed

from benchmarks.asking import answer
from benchmarks.tasks import Task, gpt4_guesses, label_sets, load
from mlcll import Asker, Tagger
from mlcll.core.seeds import generator

_QUESTIONS = 1000
_PER_ROW = 5
_FEEDBACK_ROWS = 300
_PAIRS = 6
_GUESSED_ROWS = 1000
_QUESTIONS_BESIDE_GUESSES = 1200
_MISSED = 0.15
_CONFUSED = 0.1
_COLUMNS = ["task", "case", "micro-F1", "error in precision", "error in recall"]

Result = tuple[str, float, float, float]  # the case, its micro-F1, and the errors of its estimated precision and recall


def _measured(case: str, task: Task, tagger: Tagger, wholes: dict[str, str] | None = None) -> Result:
    """Score a tagger and its estimate. `wholes` maps labels to the merged labels that they are scored as."""
    _, predicted, truth = label_sets(task, tagger)
    hits = (predicted & truth).sum()
    errors = (np.nan, np.nan)
    estimate = tagger.estimate
    if estimate:
        errors = abs(estimate.precision.value - hits / predicted.sum()), abs(estimate.recall.value - hits / truth.sum())
    if wholes:
        predicted, truth = (
            _unions(pandas.DataFrame(sets, columns=tagger.labels), wholes).to_numpy() for sets in (predicted, truth)
        )
    return case, 2 * (predicted & truth).sum() / (predicted.sum() + truth.sum()), *errors


def _unions(sets: pandas.DataFrame, wholes: dict[str, str]) -> pandas.DataFrame:
    return sets.T.groupby(lambda label: wholes.get(label, label)).any().T


def _asked(task: Task, seed: int, count: int = _QUESTIONS, **keywords: Any) -> pandas.DataFrame:
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log.csv")
        with Asker(task.train, per_row=_PER_ROW, seed=seed, answers=log, **task.keywords, **keywords) as asker:
            answer(asker, task, count)
        return pandas.read_csv(log, dtype=str, keep_default_na=False)


class Trial:
    """One task and seed. Each public method yields the results of a group of cases."""

    def __init__(self, name: str, seed: int) -> None:
        self._name = name
        self._task = load(name)
        self._seed = seed
        self._rng = generator(seed, "benchmark edits")

    @cached_property
    def _log(self) -> pandas.DataFrame:
        return _asked(self._task, self._seed)

    def _fit(self, audited: Any = (), **keywords: Any) -> Tagger:
        table = self._task.train
        if len(audited):
            sets = {row: ";".join(self._true_labels(row)) or "none" for row in audited}
            table = table.assign(whole=table.id.map(sets))
            keywords = keywords | {"true_labels": "whole"}
        if "answers" not in keywords:
            keywords = keywords | {"answers": self._log}
        return Tagger.fit(table, seed=self._seed, check=False, **(self._task.keywords | keywords))

    @cached_property
    def _first_tagger(self) -> Tagger:
        return self._fit()

    def _true_labels(self, row: str) -> list[str]:
        return list(self._task.truth.columns[self._task.truth.loc[row]])

    def _with_additions(self, noticed: float) -> pandas.DataFrame:
        """Return the log as if the person had also added each missing label with probability `noticed`."""
        log = self._log
        lines = []
        said = dict[str, set[str]]()
        for _, screen in log.groupby((log.id != log.id.shift()).cumsum()):
            row = screen.id.iloc[0]
            said.setdefault(row, set(log.label[log.id == row]))
            lacking = [label for label in self._true_labels(row) if label not in said[row]]
            said[row].update(lacking)
            added = {"answer": "yes", "added": "yes", "one_in": "", "request": ""}
            lines += screen.to_dict("records")
            lines += [{**screen.iloc[-1], **added, "label": label} for label in lacking if self._rng.random() < noticed]
        return pandas.DataFrame(lines)

    def added(self) -> Iterator[Result]:
        yield _measured("the screens alone", self._task, self._first_tagger)
        yield _measured("their rows audited", self._task, self._fit(self._log.id.unique()))
        log = self._with_additions(1)
        yield _measured("every missing label added", self._task, self._fit(answers=log))
        unstated = log.drop(columns="added").assign(mlcll_log="2")
        yield _measured("the same in a log of version 2", self._task, self._fit(answers=unstated))
        yield _measured("half of them added", self._task, self._fit(answers=self._with_additions(0.5)))

    def feedback(self) -> Iterator[Result]:
        task = self._task
        rows = task.train[~task.train.id.isin(self._log.id)].sample(_FEEDBACK_ROWS, random_state=self._seed)
        shown = [set(labels.split(";")) - {""} for labels in self._first_tagger.predict(rows)["labels"]]
        truth = [set(self._true_labels(row)) for row in rows.id]

        def logged(finals: list[set[str]]) -> pandas.DataFrame:
            return rows[["id"]].assign(
                shown=[";".join(sorted(labels)) for labels in shown],
                final=[";".join(sorted(labels)) for labels in finals],
            )

        whole = logged(truth)
        read = [final if self._rng.random() < 1 / 3 else before for before, final in zip(shown, truth, strict=True)]
        yield _measured("300 more rows audited", task, self._fit(rows.id))
        yield _measured("feedback on them", task, self._fit(feedback=whole))
        yield _measured("a third of them read", task, self._fit(feedback=logged(read)))
        yield _measured("only changed rows logged", task, self._fit(feedback=whole[whole.shown != whole.final]))
        for case, cells in (("kept and changed tags", set.union), ("changed tags", set.symmetric_difference)):
            lines = [
                (row, label, label in final)
                for row, before, final in zip(rows.id, shown, truth, strict=True)
                for label in sorted(cells(before, final))
            ]
            edits = pandas.DataFrame(lines, columns=["id", "label", "answer"])
            yield _measured(f"{case} as --answers", task, self._fit(answers=[self._log, edits]))

    def labels(self) -> Iterator[Result]:
        task = self._task
        fine = self._task.keywords["label_file"][["label", "description"]]
        chosen = generator(self._seed, "benchmark pairs").permutation(fine.label)[: 2 * _PAIRS]
        wholes = {label: f"pair {place // 2}" for place, label in enumerate(chosen)}
        coarse = fine.groupby(fine.label.replace(wholes).rename("whole"), sort=False).agg(
            description=("description", "; ".join), formerly=("label", ";".join)
        )
        coarse = coarse.rename_axis("label").reset_index()
        coarse.loc[coarse.label == coarse.formerly, "formerly"] = ""
        keywords = task.keywords | {"label_file": coarse.drop(columns="formerly")}
        merged = dataclasses.replace(task, truth=_unions(task.truth, wholes), keywords=keywords)
        yield _measured("the union of six pairs", task, self._first_tagger, wholes)
        yield _measured("those pairs merged", merged, self._fit(label_file=coarse))
        log = _asked(merged, self._seed)
        split = fine.assign(formerly=fine.label.map(wholes))
        yield _measured("asked as pairs", merged, self._fit(answers=log, label_file=keywords["label_file"]))
        tagger = self._fit(answers=log, label_file=split)
        yield _measured("then split, and scored as pairs", task, tagger, wholes)
        yield _measured("then split", task, tagger)
        others = log[~log.label.isin(wholes.values())]
        yield _measured("the parts as new labels instead", task, self._fit(answers=others))

    def guesses(self) -> Iterator[Result]:
        """Use GPT-4's guesses on goemotions, and elsewhere simulated ones, which miss some labels and add others."""
        task = self._task
        if self._name == "goemotions":
            guesses = gpt4_guesses()
        else:
            truth = task.truth.loc[task.train.id.sample(_GUESSED_ROWS, random_state=self._seed)]
            confused = np.roll(truth, 1, axis=1) & (self._rng.random(truth.shape) < _CONFUSED)
            noticed = truth & (self._rng.random(truth.shape) > _MISSED)
            guesses = (noticed | confused).rename_axis(columns=None).reset_index()
        log = _asked(task, self._seed, _QUESTIONS_BESIDE_GUESSES, guesses=guesses)
        yield _measured("guesses and 1,200 answers", task, self._fit(answers=log, guesses=guesses))


_CASES: dict[str, Callable[[Trial], Iterator[Result]]] = {
    method.__name__: method for method in (Trial.added, Trial.feedback, Trial.labels, Trial.guesses)
}


def _run(name: str, seed: int, cases: list[str]) -> list[tuple[Any, ...]]:
    with warnings.catch_warnings(action="ignore"):
        trial = Trial(name, seed)
        return [(name, *result) for case in cases for result in _CASES[case](trial)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(_CASES))
    parser.add_argument("--tasks", nargs="+", default=["banking", "goemotions", "threats"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args()
    runs = Parallel(-1)(delayed(_run)(*trial, options.cases) for trial in product(options.tasks, options.seeds))
    results = pandas.DataFrame([line for run in runs for line in run], columns=_COLUMNS)
    print(results.pivot_table(index="case", columns="task", sort=False).round(3).to_string())


if __name__ == "__main__":
    main()
