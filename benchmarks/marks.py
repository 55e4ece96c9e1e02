"""With default settings: which marks stop a fit, and how good the sets of the others are.

python -m benchmarks.marks [stops] [ways_out] [sets] [--datasets yeast scene] [--seeds 0 1 2]

All marks are simulated, one a row.
"""

import argparse
import warnings
from collections.abc import Iterator
from itertools import product

import numpy as np

from benchmarks.evidence import DATASETS
from mlcll import ComplementaryClassifier, MlcllError
from mlcll.core.conf import conf_entry
from mlcll.core.evidence import Evidence, EvidenceTable
from mlcll.core.repeats import first_copies
from mlcll.core.tables import SupervisedTable
from mlcll.datasets.annotation import Annotation, suggester_scores
from mlcll.datasets.catalogue import load_dataset
from mlcll.datasets.folds import Fold, make_folds
from mlcll.methods.auto.method import Auto
from mlcll.metrics.formulas import all_metrics
from mlcll.validation.crossfit import out_of_fold
from mlcll.validation.pipeline import fit_and_check

Tables = dict[str, SupervisedTable]
_SOUND = {"even": Annotation(), "wrong": Annotation(noise=0.5), "favoured": Annotation(favour=3)}
_FOLDS = 10


def micro_f1(sets: np.ndarray, truth: np.ndarray) -> float:
    return float(2 * (sets & truth).sum() / (sets.sum() + truth.sum()))


def best_constant_f1(truth: np.ndarray) -> float:
    """Return the micro-F1 of an oracle that gives every row the same set, chosen on the true labels."""
    hits = np.sort(truth.sum(0))[::-1].cumsum()
    return float((2 * hits / (len(truth) * np.arange(1, len(hits) + 1) + hits[-1])).max())


def _folds(table: SupervisedTable, seed: int) -> list[Fold]:
    return make_folds(len(table.labels), _FOLDS, seed, True, first_copies(table.features))


def _best(scores: np.ndarray) -> np.ndarray:
    return np.asarray(scores == scores.max(1, keepdims=True))


def _rejections(table: SupervisedTable, seed: int, n_rows: int) -> np.ndarray:
    return _best(np.where(table.labels, -np.inf, suggester_scores(table, seed, n_rows)))


def _gain(table: SupervisedTable, fold: Fold, scores: np.ndarray) -> float:
    """Return the gain in average precision over ranking the labels by their true frequencies."""
    truth = table.labels[fold.test]
    floor = np.tile(table.labels[fold.train.rows].mean(0), (len(truth), 1))
    with_model, with_floor = (all_metrics(values, truth, truth)["average_precision"] for values in (scores, floor))
    return float(with_model - with_floor)


def _marks(table: SupervisedTable, seed: int) -> Iterator[tuple[str, np.ndarray]]:
    for name, annotation in (_SOUND | {f"distant, bias {bias}": Annotation(bias=bias) for bias in (2, 8)}).items():
        yield name, annotation.draw(table.labels, seed)
    for n_rows in (60, 600):
        yield f"rejections, {n_rows} rows", _rejections(table, seed, n_rows)


def stops(tables: Tables, seeds: list[int]) -> None:
    outcomes: dict[str, list[tuple[str, bool, float]]] = {}
    for (name, table), seed in product(tables.items(), seeds):
        fold = _folds(table, seed)[0]
        for kind, marks in _marks(table, seed):
            model = ComplementaryClassifier(check=False, random_state=seed)
            rows = fold.train.rows
            try:
                model.fit(table.features[rows], marks[rows])
            except MlcllError:
                model.set_params(trust_marks=True).fit(table.features[rows], marks[rows])
            gain = _gain(table, fold, model.decision_function(table.features[fold.test]))
            outcomes.setdefault(kind, []).append((name, model.trust_marks, gain))
    for kind, runs in outcomes.items():
        stopped = [(name, gain) for name, has_stopped, gain in runs if has_stopped]
        print(
            f"{kind}: {len(stopped)} of {len(runs)} stop ({', '.join(dict(stopped))}), of which "
            f"{sum(gain < 0 for _, gain in stopped)} are below the floor when trusted; "
            f"mean gain of all {np.mean([gain for *_, gain in runs]):+.3f}",
            flush=True,
        )


def ways_out(tables: Tables, seeds: list[int]) -> None:
    gains: dict[str, list[float]] = {}
    for table, seed in product(tables.values(), seeds):
        fold = _folds(table, seed)[0]
        rows = fold.train.rows
        suggested = _best(suggester_scores(table, seed, 60))
        rejected = Evidence.of(_rejections(table, seed, 60))
        cases = {"accepted suggestions": Evidence.of(suggested & ~table.labels, named=suggested & table.labels)}
        for size in (30, 100):
            cases[f"{size} audited rows"] = Annotation(audit=size).with_audit(rejected, table.labels, rows, seed)
        for kind, evidence in cases.items():
            training = EvidenceTable(table.features, evidence).take(rows)
            scorer = fit_and_check(Auto(), training, table.label_names, seed, check=False).scorer
            gains.setdefault(kind, []).append(_gain(table, fold, scorer.scores(table.features[fold.test])))
    for kind, values in gains.items():
        print(f"rejections and {kind}: mean gain {np.mean(values):+.3f}, least {min(values):+.3f}", flush=True)


def sets(tables: Tables, seeds: list[int]) -> None:
    def show(title: str, values: list[float]) -> None:
        print(f"{title}: {' '.join(f'{value:.3f}' for value in values)}; mean {np.mean(values):.3f}", flush=True)

    show("the best constant set", [best_constant_f1(table.labels) for table in tables.values()])
    for kind, annotation in (_SOUND | {"questions": Annotation(kind="questions")}).items():
        f1_by_rule: dict[str, list[float]] = {}
        for table, seed in product(tables.values(), seeds):
            folds = _folds(table, seed)
            evidence = annotation.simulate(table, seed)
            fits = list(out_of_fold(Auto(), EvidenceTable(table.features, evidence), folds))
            truth = np.vstack([table.labels[fold.test] for fold in folds])
            for rule in ("default", "f1", "hamming"):
                predicted = np.vstack(
                    [
                        scorer.sets(scores) if rule == "default" else scorer.sets_for(rule, scores)
                        for scorer, scores in fits
                    ]
                )
                f1_by_rule.setdefault(rule, []).append(micro_f1(predicted, truth))
        for rule, values in f1_by_rule.items():
            show(f"{kind}, {rule}", np.reshape(values, (len(tables), -1)).mean(1).tolist())


def main() -> None:
    parts = {part.__name__: part for part in (stops, ways_out, sets)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--datasets", nargs="+", default=DATASETS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    tables = {name: Annotation().filter(load_dataset(conf_entry("dataset", name))) for name in options.datasets}
    for chosen in options.parts:
        parts[chosen](tables, options.seeds)


if __name__ == "__main__":
    main()
