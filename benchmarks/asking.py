"""What does reading a row buy? Screens, single questions and ordinary labelling, with true labels giving the answers.

python -m benchmarks.asking [TASK ...] [--seeds 0 1 2] [--figure docs/asking.png]
"""

import argparse
import math
import warnings
from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier

from benchmarks.tasks import TASKS, Task, load, score
from mlcll import Asker, Tagger
from mlcll.core.seeds import generator
from mlcll.features.recipe import fit_recipe
from mlcll.metrics.formulas import all_metrics
from mlcll.tagger.fitting import read_training_data
from mlcll.tagger.options import FitOptions

WAYS = {
    "screens": "screens of five",
    "single": "single questions",
    "ordinary": "whole rows, logistic regression",
    "rows": "whole rows, auto",
}
_READINGS = {"single": (100, 300, 1000)} | dict.fromkeys(("screens", "ordinary", "rows"), (100, 300))
QUESTIONS_BETWEEN_REFITS = 50
_INVERSE_RIDGE = 10.0


def answer(asker: Asker, task: Task, count: int) -> None:
    """Answer `count` questions from the true labels. Spot checks count among them."""
    for start in range(0, count, QUESTIONS_BETWEEN_REFITS):
        for question in asker.questions(min(QUESTIONS_BETWEEN_REFITS, count - start)):
            asker.answer(question, task.truth.at[question.id, question.label])


def _asked(task: Task, readings: Sequence[int], seed: int, per_row: int) -> Iterator[tuple[float, ...]]:
    asker = Asker(task.train, per_row=per_row, seed=seed, **task.keywords)
    for done, size in pairwise([0, *readings]):
        answer(asker, task, per_row * (size - done))
        yield score(task, asker.tagger())[:2]


def _whole_rows(task: Task, readings: Sequence[int], seed: int, with_auto: bool) -> Iterator[tuple[float, ...]]:
    order = generator(seed, "benchmark rows").permutation(len(task.train))
    truth = task.truth.loc[task.train.id]
    train, test = (
        read_training_data(table, FitOptions(**task.keywords), True).frame for table in (task.train, task.test)
    )
    recipe = fit_recipe(train)
    for rows in (order[:size] for size in readings):
        if with_auto:
            answers = truth.iloc[rows].stack().rename_axis(["id", "label"]).reset_index(name="answer")
            yield score(task, Tagger.fit(task.train, answers=answers, seed=seed, check=False, **task.keywords))[:2]
            continue
        model = OneVsRestClassifier(LogisticRegression(C=_INVERSE_RIDGE, class_weight="balanced", solver="liblinear"))
        probabilities = model.fit(recipe.transform(train[rows]), truth.iloc[rows]).predict_proba(recipe.transform(test))
        predicted = (probabilities > 0.5) | (
            probabilities == probabilities.max(1, keepdims=True)
        )  # at least the likeliest label
        metrics = all_metrics(probabilities, predicted, task.truth.loc[task.test.id].to_numpy())
        yield float(metrics["average_precision"]), float(metrics["micro_f1"])


def _run(task: Task, way: str, readings: Sequence[int], seed: int) -> list[tuple[float, ...]]:
    with warnings.catch_warnings(action="ignore"):  # that some labels have no yes yet
        if way in ("ordinary", "rows"):
            return list(_whole_rows(task, readings, seed, way == "rows"))
        return list(_asked(task, readings, seed, 5 if way == "screens" else 1))


def plot(curves: dict[str, dict[str, np.ndarray]], readings: dict[str, Sequence[int]], path: Path) -> None:
    """Plot micro-F1 against the rows read. Each curve is (seeds, readings, 2): average precision and micro-F1."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9.6, 5.8), layout="constrained")
    colours = ("#1c6b57", "#2f5a9e", "#b5651d", "#888888")
    grid = figure.subplots(math.ceil(len(curves) / 3), 3, sharex=True, squeeze=False)
    for axes, (name, ways) in zip(grid.flat, curves.items(), strict=False):
        for (way, runs), colour, marker in zip(ways.items(), colours, "os^v", strict=False):
            x = readings[way]
            f1 = runs[..., 1]
            axes.plot(x, f1.mean(0), color=colour, marker=marker, markersize=4, label=WAYS[way])
            axes.fill_between(x, f1.min(0), f1.max(0), color=colour, alpha=0.12, lw=0)
        axes.set(title=name, xscale="log")
        ticks = sorted(set().union(*readings.values()))
        axes.set_xticks(ticks, map(str, ticks))
        axes.minorticks_off()
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("rows read, with simulated answers")
    figure.supylabel("micro-F1 on test rows")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), frameon=False, loc="outside upper center", ncols=4)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="*", default=TASKS, help=f"{', '.join(TASKS)}, or reuters")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--readings", nargs="+", type=int, help="the numbers of rows read at which to score")
    parser.add_argument("--only", nargs="+", choices=list(WAYS), default=list(WAYS))
    parser.add_argument("--no-descriptions", dest="descriptions", action="store_false")
    parser.add_argument("--encoder", help='for every task; "" is words alone')
    parser.add_argument("--figure", type=Path)
    options = parser.parse_args()
    curves = dict[str, dict[str, np.ndarray]]()
    readings = {way: options.readings or _READINGS[way] for way in options.only}
    for name in options.tasks:
        task = load(name, options.descriptions, options.encoder)
        cases = product(options.only, options.seeds)
        runs = iter(Parallel(-1)(delayed(_run)(task, way, readings[way], seed) for way, seed in cases))
        curves[name] = {way: np.array([next(runs) for _ in options.seeds]) for way in options.only}
        _print(name, {way: by_seed.mean(0) for way, by_seed in curves[name].items()}, readings)
    overall = {way: np.mean([by_way[way] for by_way in curves.values()], (0, 1)) for way in options.only}
    _print("mean", overall, readings)
    if options.figure:
        plot(curves, readings, options.figure)


def _print(name: str, means: dict[str, np.ndarray], readings: dict[str, Sequence[int]]) -> None:
    for way, curve in means.items():
        cells = (
            f"{size}: {precision:.3f} / {f1:.3f}" for size, (precision, f1) in zip(readings[way], curve, strict=True)
        )
        print(f"{name}, {WAYS[way]} (average precision / micro-F1):", *cells, sep="  ", flush=True)


if __name__ == "__main__":
    main()
