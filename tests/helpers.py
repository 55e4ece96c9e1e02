import csv
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from mlcll.core.evidence import EvidenceTable
from mlcll.core.tables import SupervisedTable, as_matrix
from mlcll.datasets.annotation import Annotation
from mlcll.methods.registry import find_method, method_names

ROOT = Path(__file__).resolve().parent.parent
EXAMPLES = ROOT / "examples"
FIXTURES = ROOT / "tests" / "fixtures"
SINGLE_POSITIVE = ["an", "wan", "an_ls", "epr", "role", "em", "ll_r"]
NAMES = sorted(set(method_names()) - {"supervised", "pbce", *SINGLE_POSITIVE})  # those that take marks


def quick_settings(name, epochs=3):
    return {"epochs": epochs, "batch_size": 64, "lr": [0.05, 0.02]} if find_method(name).is_trained else {}


def clusters(n_rows=300, n_labels=4, n_features=8, seed=0):
    """Rows around their labels' centres; a fifth of them have two labels."""
    rng = np.random.default_rng(seed)
    labels = np.eye(n_labels, dtype=bool)[rng.integers(n_labels, size=n_rows)]
    labels[::5] |= np.roll(labels[::5], 1, axis=1)
    centres = np.random.default_rng(0).normal(size=(n_labels, n_features))
    features = labels @ centres + 0.4 * rng.normal(size=(n_rows, n_features))
    features[np.abs(features) < 0.3] = 0
    return SupervisedTable(as_matrix(features), labels, tuple("abcdefghijklmnopqrst"[:n_labels]))


def marked(table, seed=0, **annotation):
    return EvidenceTable.of_marks(table.features, Annotation(**annotation).draw(table.labels, seed))


def saved(folder, table=None):
    """Settings that point a run at the table."""
    table = table or clusters(120)
    np.savez(folder / "toy.npz", X=table.features, Y=table.labels)
    return ["dataset=file", f"dataset.path={folder / 'toy.npz'}", "folds=3"]


def read_csv(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def python(*arguments, cwd=ROOT, check=True, **options):
    done = subprocess.run([sys.executable, *map(str, arguments)], cwd=cwd, capture_output=True, text=True, **options)
    assert not check or done.returncode == 0, done.stderr
    return done


def quick_or_slow(values, quick):
    """Parameters of which only the `quick` ones run in every test run. `make.py slow` runs the others."""
    return [value if value in quick else pytest.param(value, marks=pytest.mark.slow) for value in values]
