"""One measurement of time and memory on planted data, in a process of its own.

python -m benchmarks.scale TASK ROWS FOLDER prints a JSON object.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy import sparse

from mlcll import Tagger
from mlcll.core.evidence import EvidenceTable
from mlcll.core.tables import as_matrix, row_blocks
from mlcll.datasets.annotation import Annotation
from mlcll.datasets.formats.libsvm import read_libsvm
from mlcll.methods.registry import configured_method
from mlcll.metrics.formulas import all_metrics
from mlcll.tagger.fitting import Layout, read_training_data

Work = Callable[[], dict[str, float]]
_TOPIC_WORDS = 200


def planted(n_rows: int, n_features: int, n_labels: int, words: int, seed: int) -> tuple[sparse.csr_array, np.ndarray]:
    """Rows with one or two labels. Half of a row's words come from its labels' own vocabularies."""
    rng = np.random.default_rng(seed)
    vocabularies = np.random.default_rng(0).integers(n_features, size=(n_labels, _TOPIC_WORDS), dtype=np.int32)
    topics = rng.integers(n_labels, size=(n_rows, 2))
    topics[::2, 1] = topics[::2, 0]
    columns = rng.integers(n_features, size=(n_rows, words), dtype=np.int32)
    for j in range(words // 2):
        columns[:, j] = vocabularies[topics[:, j % 2], rng.integers(_TOPIC_WORDS, size=n_rows)]
    starts = np.arange(0, columns.size + 1, words, dtype=np.int32)
    features = sparse.csr_array(
        (np.ones(columns.size, np.float32), columns.ravel(), starts), shape=(n_rows, n_features)
    )
    features.sum_duplicates()
    labels = np.zeros((n_rows, n_labels), dtype=bool)
    np.put_along_axis(labels, topics, True, axis=1)
    return as_matrix(features), labels


def _fit(name: str, settings: dict[str, object], n_rows: int, shape: tuple[int, int, int]) -> Work:
    features, labels = planted(n_rows, *shape, seed=1)
    table = EvidenceTable.of_marks(features, Annotation().draw(labels, 0))
    test_features, truth = planted(5000, *shape, seed=2)
    method = configured_method(name, settings)
    if name == "gdf":
        method.fit(table.take(np.arange(100)), 0)  # imports Lightning

    def work() -> dict[str, float]:
        scorer = method.fit(table, 0)
        scores = scorer.scores(test_features)
        return {"average_precision": float(all_metrics(scores, scorer.sets(scores), truth)["average_precision"])}

    return work


def _write_rows(path: Path, n_rows: int, header: str, line: Callable[[int, list[int]], str]) -> None:
    with open(path, "w") as file:
        file.write(header)
        for block in row_blocks(n_rows, 1, 10_000):
            features, labels = planted(block.stop - block.start, 2000, 15, 10, seed=block.start)
            for label, columns in zip(labels.argmax(1), np.split(features.indices, features.indptr[1:-1]), strict=True):
                file.write(line(label, columns.tolist()) + "\n")


def _tickets(path: Path, n_rows: int) -> Path:
    def line(label: int, columns: list[int]) -> str:
        text = " ".join(f"w{column}" for column in columns)
        return f"{columns[0] / 7:.2f},kind{columns[1] % 5},{text},tag{(label + 1 + sum(columns) % 14) % 15}"

    _write_rows(path, n_rows, "amount,kind,text,not_about\n", line)
    return path


def _prepare(task: str, n_rows: int, folder: Path) -> Work:
    if task == "auto":
        return _fit("auto", {}, n_rows, (100_000, 100, 50))
    if task == "gdf":
        return _fit("gdf", {"epochs": 2, "accelerator": "cpu"}, n_rows, (2000, 15, 20))
    if task == "read_libsvm":
        _write_rows(folder / "rows.svm", n_rows, "", lambda j, columns: f"{j} " + " ".join(f"{c}:1" for c in columns))
        return lambda: {"rows": len(read_libsvm([folder / "rows.svm"]).labels)}
    path, layout = _tickets(folder / "rows.csv", n_rows), Layout("not_about")
    if task == "read_csv":
        return lambda: {"rows": len(read_training_data(path, layout).mask)}
    tagger = Tagger.fit(_tickets(folder / "few.csv", 2000), not_labels="not_about")
    return lambda: {"rows": tagger.predict(path, out=folder / "tags.csv")}


def _gib(field: str) -> float:
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) / 2**20


def main(task: str, n_rows: int, folder: Path) -> None:
    if task == "gdf":
        import mlcll.stack.training  # noqa: F401 (imports are not measured)
    imports = _gib("VmRSS")
    work = _prepare(task, n_rows, folder)
    Path("/proc/self/clear_refs").write_text("5")  # Linux: forget the peak from making the data
    started = time.perf_counter()
    result = work() | {"seconds": time.perf_counter() - started, "peak_gib": _gib("VmHWM")}
    print(json.dumps(result | {"own_gib": result["peak_gib"] - imports}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]))
