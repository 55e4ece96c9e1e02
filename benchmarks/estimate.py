"""Is the estimate true of new rows, and is the advice sound? Simulated answers, judged on the tasks' test rows.

python -m benchmarks.estimate [TASK ...] [--seeds 20] [--only single screens careless random example]

"Careless" is a third of the answers from someone unnamed who is 25% wrong. It and the forecast use five seeds.
"""

import argparse
import warnings
from collections.abc import Iterator

import numpy as np
import pandas
from joblib import Parallel, delayed

from benchmarks.tasks import EXAMPLES, TICKET_CLUES, Task, label_sets, load
from mlcll import Asker
from mlcll.core.seeds import generator
from mlcll.validation.estimate import Estimate

_TASKS = ("banking", "words", "goemotions", "litcovid", "threats")  # words is banking with no encoder
_SIZES = {"single": (300, 1000), "screens": (1500,), "careless": (300, 1000), "random": (300,)}
_ERRORS = {"careless": 0.25 / 3, "random": 0.5}
_FEW_SEEDS = 5
_FEW_ROWS = 200
_FEWEST_TEST_ROWS = 10


def _totals(task: Task, asker: Asker) -> np.ndarray:
    """Return a (3, K) array of each label's hits, predictions and true occurrences on the test rows."""
    _, predicted, truth = label_sets(task, asker.tagger())
    return np.array([(predicted & truth).sum(0), predicted.sum(0), truth.sum(0)])


def _f1(totals: np.ndarray) -> float:
    return float(2 * totals[0].sum() / totals[1:].sum())


def _judged(estimate: Estimate, totals: np.ndarray) -> dict[str, float]:
    """Compare the estimated precision and recall, and their intervals, with those on the test rows."""
    results = {"stop": estimate.trend == "level", "shown": estimate.precision.value}
    labels = estimate.labels
    for name, sizes in zip(("precision", "recall"), totals[1:], strict=True):
        value, low, high = getattr(estimate, name)
        true = totals[0].sum() / max(sizes.sum(), 1)
        results |= {
            f"{name} error": abs(value - true),
            f"{name} holds": low <= true <= high,
            f"{name} width": high - low,
        }
        true_by_label = totals[0] / np.maximum(sizes, 1)
        holds = (labels[f"{name}_low"] <= true_by_label) & (true_by_label <= labels[f"{name}_high"])
        results[f"label {name} holds"] = holds[(sizes >= _FEWEST_TEST_ROWS) & labels[name].notna()].mean()
        results[f"rare label {name} holds"] = holds[(sizes > 0) & labels[name].notna()].mean()
    return results


def _mistakes(totals: np.ndarray) -> np.ndarray:
    """Return each label's false positives plus false negatives."""
    hits, predictions, occurrences = totals
    return np.asarray(predictions + occurrences - 2 * hits)


def _judged_forecast(estimate: Estimate, before: np.ndarray, after: np.ndarray) -> dict[str, float]:
    """Compare the forecast and the advice with what doubling the answers really gained."""
    gain = _f1(after) - _f1(before)
    mended = _mistakes(before) - _mistakes(after)
    is_needy = estimate.labels.index.isin(estimate.neediest)
    return {
        "gain": gain,
        "forecast": estimate.gain.value,
        "forecast holds": estimate.gain.low <= gain <= estimate.gain.high,
        "stopped too soon": estimate.trend == "level" and gain > 0.02,
        "mended, neediest": mended[is_needy].mean(),
        "mended, others": mended[~is_needy].mean(),
    }


def _run(task: Task, way: str, seed: int) -> list[dict[str, float]]:
    warnings.simplefilter("ignore")
    rng = generator(seed, "benchmark errors")
    rows = task.train.sample(_FEW_ROWS, random_state=seed)
    asker = Asker(
        rows if way == "random" else task.train, per_row=5 if way == "screens" else 1, seed=seed, **task.keywords
    )
    sizes = list(_SIZES[way])
    estimates = {}
    totals = {}
    for done, size in _steps(sizes):
        batch = max(100, size // 6)
        for start in range(done, size, batch):
            for question in asker.questions(min(batch, size - start)):
                is_wrong = rng.random() < _ERRORS.get(way, 0)
                asker.answer(question, task.truth.at[question.id, question.label] != is_wrong)
        totals[size] = _totals(task, asker)
        if size in _SIZES[way] and (estimate := asker.estimate()):
            estimates[size] = estimate
            if way not in _ERRORS and (seed < _FEW_SEEDS or estimate.trend == "level"):
                sizes.append(2 * size)
    results = []
    for size, estimate in estimates.items():
        figures = {"answers": size, "chance": totals[size][2].mean() / len(task.test)} | _judged(estimate, totals[size])
        if 2 * size in totals:
            figures |= _judged_forecast(estimate, totals[size], totals[2 * size])
        results.append(figures)
    return results


def _steps(sizes: list[int]) -> Iterator[tuple[int, int]]:
    """Yield each size with the next larger one, starting from 0. The caller may add sizes between steps."""
    done = 0
    while larger := [size for size in sizes if size > done]:
        yield done, min(larger)
        done = min(larger)


def _answers_until_stop(seed: int, per_row: int) -> float:
    """Return how many answers the README's example takes until the estimate advises stopping."""
    table = pandas.read_csv(EXAMPLES / "tickets.csv").set_index("ticket")
    keywords = {"id": "ticket", "label_file": EXAMPLES / "ticket_labels.csv", "ignore": "not_about"}
    asker = Asker(EXAMPLES / "tickets.csv", per_row=per_row, seed=seed, **keywords)  # type: ignore[arg-type]
    for count in range(20, 601, 20):
        for question in asker.questions(20):
            asker.answer(question, table.message.str.contains(TICKET_CLUES[question.label])[question.id])
        if (estimate := asker.estimate()) and estimate.trend == "level":
            return count
    return np.inf


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="*", default=_TASKS)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--only", nargs="+", choices=[*_SIZES, "example"], default=[*_SIZES, "example"])
    options = parser.parse_args()
    few = range(min(options.seeds, _FEW_SEEDS))
    if "example" in options.only:
        for per_row in (1, 5):
            print(
                f"example, {per_row} a row: answers until told to stop",
                [_answers_until_stop(seed, per_row) for seed in few],
            )
    for name in options.tasks:
        task = load("banking", encoder="") if name == "words" else load(name)
        for way in options.only:
            if way == "example":
                continue
            seeds = few if way in _ERRORS else range(options.seeds)
            runs = Parallel(-1)(delayed(_run)(task, way, seed) for seed in seeds)
            table = pandas.DataFrame([result for run in runs for result in run]).astype(float)
            for size, means in table.groupby("answers").mean().iterrows():
                print(
                    f"{name}, {way}, {size:.0f}:",
                    ", ".join(f"{key} {mean:.3f}" for key, mean in means.dropna().items()),
                    flush=True,
                )


if __name__ == "__main__":
    main()
