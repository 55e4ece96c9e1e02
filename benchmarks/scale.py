"""The time and memory of one task on a table from `benchmarks.tables`, in a process of its own.

python benchmarks/scale.py KIND FILE prints a JSON object. Fits on marks run on any release of mlcll.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

from scipy import sparse
from sklearn.metrics import label_ranking_average_precision_score

import mlcll


def _gib(field: str) -> float:
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) / 2**20


def _measured(work: Callable[[], object], imports_gib: float) -> dict[str, float]:
    Path("/proc/self/clear_refs").write_text("5")  # Linux: forget the peak so far
    started = time.perf_counter()
    work()
    seconds = time.perf_counter() - started
    peak_gib = _gib("VmHWM")
    return {"seconds": seconds, "peak_gib": peak_gib, "own_gib": peak_gib - imports_gib}


def _fit(kind: str, folder: Path) -> dict[str, float]:
    """`kind` is a method, which learns from the marks, or "answers", which `auto` learns from."""
    if kind == "answers":
        model = mlcll.AnswerClassifier(check=False, random_state=0)
    else:
        settings = {"epochs": 20, "accelerator": "cpu"} if kind == "gdf" else None
        model = mlcll.ComplementaryClassifier(kind, settings=settings, check=False, random_state=0)
    test, truth = (sparse.load_npz(folder / f"{name}.npz") for name in ("test", "truth"))
    if kind == "gdf":
        model.fit(test, ~truth.toarray())  # imports Lightning
    imports_gib = _gib("VmRSS")
    features, answers, marks = (sparse.load_npz(folder / f"{name}.npz") for name in ("features", "answers", "marks"))
    evidence = answers if kind == "answers" else marks.toarray()
    del answers, marks
    result = _measured(lambda: model.fit(features, evidence), imports_gib)
    precision = label_ranking_average_precision_score(truth.toarray(), model.decision_function(test))
    return result | {"average_precision": float(precision)}


def _read(kind: str, path: Path) -> dict[str, float]:
    from mlcll.datasets.formats.libsvm import read_libsvm
    from mlcll.tagger.fitting import read_training_data
    from mlcll.tagger.options import FitOptions

    if kind == "libsvm":
        return _measured(lambda: read_libsvm([path]), _gib("VmRSS"))
    return _measured(lambda: read_training_data(path, FitOptions("not_about")), _gib("VmRSS"))


if __name__ == "__main__":
    measure = _fit if sys.argv[1] in ("auto", "answers", "gdf") else _read
    print(json.dumps(measure(sys.argv[1], Path(sys.argv[2]))))
