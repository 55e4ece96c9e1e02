"""What a sweep does not record of `auto`: its calibration and its cardinality.

python -m benchmarks.evidence [--datasets yeast scene] [--seeds 0 1 2]
"""

import argparse
from collections.abc import Iterator

import numpy as np

from mlcll.core.conf import conf_entry
from mlcll.core.evidence import EvidenceTable
from mlcll.core.repeats import first_copies
from mlcll.core.tables import SupervisedTable
from mlcll.datasets.annotation import Annotation
from mlcll.datasets.catalogue import load_dataset
from mlcll.datasets.folds import make_folds
from mlcll.methods.auto.method import Auto
from mlcll.validation.crossfit import out_of_fold

DATASETS = ["yeast", "scene", "delicious", "corel16k", "emotions", "enron", "medical", "corel5k"]
_FOLDS = 10
_BINS = 10


def calibration_error(probabilities: np.ndarray, truth: np.ndarray) -> float:
    """The expected calibration error over all (n, K) cells, in ten bins of equal width."""
    bins = np.minimum(probabilities * _BINS, _BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins.ravel(), (probabilities - truth).ravel())).sum() / truth.size)


def _figures(table: SupervisedTable, annotation: Annotation, seeds: list[int]) -> Iterator[dict[str, float]]:
    """Yield, for each seed, the calibration error and the labels a row over the test rows of all folds."""
    for seed in seeds:
        folds = make_folds(len(table.labels), _FOLDS, seed, True, first_copies(table.features))
        fits = list(out_of_fold(Auto(), EvidenceTable(table.features, annotation.simulate(table, seed)), folds))
        truth = np.vstack([table.labels[fold.test] for fold in folds])
        probabilities = np.vstack([scorer.confidences(scores) for scorer, scores in fits])
        yield {
            "calibration error": calibration_error(probabilities, truth),
            "labels a row": probabilities.sum(1).mean(),
            "true labels a row": truth.sum(1).mean(),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", nargs="+", default=DATASETS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args()
    for name in options.datasets:
        table = Annotation().filter(load_dataset(conf_entry("dataset", name)))
        for kind in ("marks", "questions"):
            runs = list(_figures(table, Annotation(kind=kind), options.seeds))
            means = (f"{key} {np.mean([run[key] for run in runs]):.3f}" for key in runs[0])
            print(f"{name}, {kind}: {', '.join(means)}", flush=True)


if __name__ == "__main__":
    main()
