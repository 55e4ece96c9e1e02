"""What are answers worth? Chosen questions, random questions and whole rows, with true labels giving the answers.

python -m benchmarks.asking [banking] [reuters] [--seeds 0 1 2] [--figure docs/asking.png]
python -m benchmarks.asking banking --only chosen --no-descriptions
python -m benchmarks.asking --coverage 40

A whole row costs one answer a label. `--coverage N` makes N runs, and counts how often the stopping estimate's
intervals hold what the final tagger then scores on the test rows.
"""

import argparse
import os
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas

from mlcll import Asker, MlcllWarning, Tagger
from mlcll.asking.estimate import Estimate
from mlcll.core.seeds import generator
from mlcll.metrics.formulas import all_metrics

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
WAYS = {"chosen": "chosen questions", "random": "random questions", "rows": "whole rows"}
_SIZES = (0, 200, 500, 1000, 2000)
_REUTERS_EVERY = 3
_BATCH = 50
# The 20 commonest topics, with model-written descriptions.
_TOPICS = {
    "earn": "company earnings: profit, loss, revenue and dividends",
    "acq": "mergers, acquisitions and takeovers",
    "money-fx": "money markets and foreign exchange",
    "grain": "grain and cereals",
    "crude": "crude oil",
    "trade": "international trade, tariffs and trade balances",
    "interest": "interest rates",
    "ship": "shipping and ports",
    "wheat": "wheat",
    "corn": "corn (maize)",
    "dlr": "the US dollar's exchange rate",
    "money-supply": "the money supply",
    "oilseed": "oilseeds",
    "sugar": "sugar",
    "coffee": "coffee",
    "gnp": "gross national product and economic growth",
    "veg-oil": "vegetable oil",
    "gold": "gold",
    "soybean": "soybeans",
    "nat-gas": "natural gas",
}


@dataclass(frozen=True)
class Task:
    train: pandas.DataFrame  # id and text
    test: pandas.DataFrame
    truth: pandas.DataFrame  # by id and label
    keywords: dict[str, Any]  # of Asker and Tagger.fit


class Score(NamedTuple):
    average_precision: float
    micro_f1: float
    precision: float
    recall: float


def load(name: str, descriptions: bool, encoder: str | None) -> Task:
    """Unless `encoder` says otherwise, banking is encoded, and every third Reuters story is read as words alone."""
    folder = Path(os.environ["MLCLL_DATA"], name)
    if name == "banking":
        rows, labels = pandas.read_csv(folder / "banking.csv").fillna(""), pandas.read_csv(folder / "labels.csv")
        tags, is_test = rows.intents, rows.fold >= 16
    elif name != "reuters":
        rows, labels = pandas.read_csv(folder / f"{name}.csv.gz").fillna(""), pandas.read_csv(folder / "labels.csv")
        tags, is_test = rows["labels"], rows.split == "test"
    else:
        rows = pandas.read_csv(folder / "reuters.csv.gz", dtype=str).fillna("")[::_REUTERS_EVERY]
        labels = pandas.DataFrame(_TOPICS.items(), columns=["label", "description"])
        tags, is_test = rows.topics, rows.split == "test"
    truth = tags.str.get_dummies(";").reindex(columns=labels.label, fill_value=0).astype(bool).set_axis(rows.id)
    keywords: dict[str, Any] = {"id": "id", "encoder": ENCODER * (name == "banking") if encoder is None else encoder}
    keywords |= {"label_file": labels} if descriptions else {"labels": list(labels.label)}
    return Task(rows.loc[~is_test, ["id", "text"]], rows.loc[is_test, ["id", "text"]], truth, keywords)


def score(task: Task, tagger: Tagger) -> Score:
    tags, labels = tagger.predict(task.test), list(tagger.labels)
    truth = task.truth.loc[task.test.id, labels].to_numpy()
    predicted = np.array([[label in own.split(";") for label in labels] for own in tags["labels"]])
    metrics, hits = all_metrics(tags[labels].to_numpy(float), predicted, truth), (predicted & truth).sum()
    precision, recall = hits / max(predicted.sum(), 1), hits / truth.sum()
    return Score(float(metrics["average_precision"]), float(metrics["micro_f1"]), precision, recall)


def chosen(task: Task, sizes: Sequence[int], seed: int) -> Iterator[tuple[Score, Estimate | None]]:
    """Spot checks count among the answers."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Asker(task.train, answers=Path(folder, "log.csv"), seed=seed, **task.keywords) as asker,
    ):
        for given, size in pairwise([0, *sizes]):
            for start in range(given, size, _BATCH):
                for question in asker.questions(min(_BATCH, size - start)):
                    asker.answer(question, task.truth.at[question.id, question.label])
            yield score(task, asker.tagger()), asker.estimate()


def unchosen(task: Task, sizes: Sequence[int], seed: int, whole_rows: bool) -> Iterator[tuple[Score, None]]:
    rng, cells = generator(seed, "benchmark questions"), task.truth.loc[task.train.id]
    shuffled = cells.iloc[rng.permutation(len(cells))].stack().rename_axis(["id", "label"]).reset_index(name="answer")
    answers = shuffled if whole_rows else shuffled.iloc[rng.permutation(len(shuffled))]
    for size in sizes:
        count = -(-size // cells.shape[1]) * cells.shape[1] if whole_rows else size  # a last row is finished free
        yield (
            score(task, Tagger.fit(task.train, answers=answers[:count], seed=seed, check=False, **task.keywords)),
            None,
        )


def _holds(result: Score, estimate: Estimate) -> list[bool]:
    pairs = (result.precision, estimate.precision), (result.recall, estimate.recall), (result.micro_f1, estimate.f1)
    return [interval.low <= true <= interval.high for true, interval in pairs]


def coverage(name: str, task: Task, sizes: Sequence[int], runs: int) -> None:
    by_size = zip(*(list(chosen(task, sizes, seed)) for seed in range(runs)), strict=True)
    for size, outcomes in zip(sizes, by_size, strict=True):
        judged = [(result, estimate) for result, estimate in outcomes if estimate]
        held = np.sum([_holds(*pair) for pair in judged], axis=0)
        for j, (figure, true) in enumerate([("precision",) * 2, ("recall",) * 2, ("f1", "micro_f1")]):
            value, low, high = np.mean([getattr(estimate, figure) for _, estimate in judged], axis=0)
            truths = np.array([getattr(result, true) for result, _ in judged])
            errors = np.abs([getattr(estimate, figure).value for _, estimate in judged] - truths)
            print(
                f"{name}, {size} answers, {figure}: held in {held[j]} of {len(judged)} runs; on average {value:.2f} "
                f"({low:.2f} to {high:.2f}) against {truths.mean():.2f}, off by {errors.mean():.2f}",
                flush=True,
            )


def plot(curves: dict[str, dict[str, np.ndarray]], sizes: Sequence[int], path: Path) -> None:
    """Each curve is (seeds, sizes, figures)."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4.4 * len(curves), 5.6), layout="constrained")
    grid = figure.subplots(2, len(curves), sharex=True, sharey="row", squeeze=False)
    for column, (name, ways) in zip(grid.T, curves.items(), strict=True):
        for j, (axes, title) in enumerate(zip(column, ("average precision", "micro-F1"), strict=True)):
            for (way, runs), colour, marker in zip(
                ways.items(), ("#1c6b57", "#2f5a9e", "#b5651d"), "os^", strict=False
            ):
                axes.plot(sizes, runs[..., j].mean(0), color=colour, marker=marker, markersize=4, label=WAYS[way])
                axes.fill_between(sizes, runs[..., j].min(0), runs[..., j].max(0), color=colour, alpha=0.12, lw=0)
            axes.set_ylabel(title)
            axes.grid(alpha=0.25)
            axes.spines[["top", "right"]].set_visible(False)
        column[0].set_title(name.capitalize())
        column[1].set_xlabel("simulated answers")
    grid[1, -1].legend(frameon=False, loc="lower right")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("datasets", nargs="*", default=["banking", "reuters"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--sizes", nargs="+", type=int, help="the numbers of answers at which to score")
    parser.add_argument("--only", nargs="+", choices=list(WAYS), default=list(WAYS))
    parser.add_argument("--no-descriptions", dest="descriptions", action="store_false")
    parser.add_argument("--encoder", help='for every dataset; "" is words alone')
    parser.add_argument("--coverage", type=int, metavar="RUNS")
    parser.add_argument("--figure", type=Path)
    options = parser.parse_args()
    warnings.simplefilter("ignore", MlcllWarning)  # that few labels have enough yeses yet
    sizes = options.sizes or ([500, 1000] if options.coverage else _SIZES[0 if options.descriptions else 1 :])
    curves: dict[str, dict[str, np.ndarray]] = {}
    for name in options.datasets:
        task = load(name, options.descriptions, options.encoder)
        if options.coverage:
            coverage(name, task, sizes, options.coverage)
            continue
        for way in options.only:
            runs = (
                chosen(task, sizes, seed) if way == "chosen" else unchosen(task, sizes, seed, way == "rows")
                for seed in options.seeds
            )
            curves.setdefault(name, {})[way] = scores = np.array([[result for result, _ in run] for run in runs])
            cells = (f"{size}: {own[0]:.3f} / {own[1]:.3f}" for size, own in zip(sizes, scores.mean(0), strict=True))
            print(f"{name}, {WAYS[way]} (average precision / micro-F1):", *cells, sep="  ", flush=True)
    if options.figure:
        plot(curves, sizes, options.figure)


if __name__ == "__main__":
    main()
