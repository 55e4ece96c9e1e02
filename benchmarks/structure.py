"""What does declaring the labels' structure gain? Screens of five are answered from true labels.

python -m benchmarks.structure [cards assistant feelings domains] [--seeds 0 1 2] [--screens 300]

`feelings` is the rows of goemotions that have one label, whose commonest is on a third of them. `domains` is assistant
with its ten domains as further labels, each the parent of its intents.
"""

import argparse
import dataclasses
import warnings

import numpy as np
import pandas

from benchmarks.fine_tuning import with_evidence
from benchmarks.tasks import Task, label_sets, load, score
from mlcll import Tagger
from mlcll.metrics.formulas import f1, set_totals

_TASKS = "cards", "assistant", "feelings", "domains"
_ROWS_OF_FEELINGS = 3000


def _feelings() -> Task:
    task = load("goemotions")
    train, test = (rows[(task.truth.loc[rows.id].sum(axis=1) == 1).to_numpy()] for rows in (task.train, task.test))
    return dataclasses.replace(task, train=train[:_ROWS_OF_FEELINGS], test=test[:_ROWS_OF_FEELINGS])


def _domains() -> Task:
    task = load("assistant")
    intents = task.keywords["label_file"]
    names = "domain_" + intents.domain
    domains = pandas.DataFrame({"label": names.unique(), "description": intents.domain.str.replace("_", " ").unique()})
    truth = task.truth.join(task.truth.T.groupby(names.to_numpy()).any().T[domains.label])
    labels = pandas.concat([intents.drop(columns="domain").assign(parent=names), domains]).fillna("")
    return dataclasses.replace(task, truth=truth, keywords=task.keywords | {"label_file": labels})


def _with(task: Task, **keywords: object) -> Task:
    return dataclasses.replace(task, keywords=task.keywords | keywords)


def variants(name: str) -> dict[str, Task]:
    """Return the task without any structure, and with each one that is true of it."""
    if name != "domains":
        task = _feelings() if name == "feelings" else load(name)
        return {"undeclared": task, "exclusive": _with(task, exclusive=True)}
    task = _domains()
    plain = _with(task, label_file=task.keywords["label_file"].drop(columns="parent"))
    return {"undeclared": plain, "parents": task, "parents and exclusive": _with(task, exclusive=True)}


def measure(task: Task, seed: int) -> dict[str, float]:
    tagger = Tagger.fit(task.train, seed=seed, check=False, **task.keywords)
    probabilities, predicted, truth = label_sets(task, tagger)
    is_domain = np.char.startswith(tagger.labels, "domain_")
    totals = set_totals(predicted, truth)
    is_top_right = truth[np.arange(len(truth)), np.where(is_domain, -1, probabilities).argmax(1)]
    results = {
        "micro-F1": float(f1(*totals[:, ~is_domain].sum(1))),
        "top label right": is_top_right[truth.any(1)].mean(),
    }
    if is_domain.any():
        results["micro-F1 of the domains"] = float(f1(*totals[:, is_domain].sum(1)))
    if estimate := tagger.estimate:
        true = score(task, tagger)
        results["estimated precision less true"] = estimate.precision.value - true.precision
        results["and recall"] = estimate.recall.value - true.recall
        results["their mean error"] = (abs(results["estimated precision less true"]) + abs(results["and recall"])) / 2
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="*", default=_TASKS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--screens", type=int, default=300)
    parser.add_argument("--only", nargs="+", help="some of: undeclared, exclusive, parents, 'parents and exclusive'")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in options.tasks:
        for variant, task in variants(name).items():
            if variant in (options.only or [variant]):
                runs = [
                    measure(with_evidence(task, f"screens={options.screens}", seed), seed) for seed in options.seeds
                ]
                means = ", ".join(f"{key} {mean:.3f}" for key, mean in pandas.DataFrame(runs).mean().items())
                print(f"{name}, {variant}: {means}", flush=True)


if __name__ == "__main__":
    main()
