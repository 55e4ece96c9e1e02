"""Tables to time, all with simulated evidence: python -m benchmarks.tables KIND ROWS FILE"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse

from benchmarks.reuters import _stories, _write
from mlcll.core.tables import as_matrix, row_blocks
from mlcll.datasets.annotation import Annotation

_TOPIC_WORDS = 200
_TEST_ROWS = 5000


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


def _arrays(shape: tuple[int, int, int], n_rows: int, path: Path) -> None:
    features, labels = planted(n_rows, *shape, seed=1)
    test_features, truth = planted(_TEST_ROWS, *shape, seed=2)
    rows = np.arange(n_rows)
    asked = np.random.default_rng(3).integers(labels.shape[1], size=n_rows)
    answers = sparse.csr_array((np.where(labels[rows, asked], 1, -1), (rows, asked)), shape=labels.shape)
    marks = Annotation().draw(labels, 0)
    parts = {"features": features, "marks": marks, "answers": answers, "test": test_features, "truth": truth}
    path.mkdir()
    for name, matrix in parts.items():
        sparse.save_npz(path / f"{name}.npz", sparse.csr_array(matrix), compressed=False)


def _lines(header: str, line: Callable[[int, list[int]], str], n_rows: int, path: Path) -> None:
    with open(path, "w") as file:
        file.write(header)
        for block in row_blocks(n_rows, 1, 10_000):
            features, labels = planted(block.stop - block.start, 2000, 15, 10, seed=block.start)
            for label, columns in zip(labels.argmax(1), np.split(features.indices, features.indptr[1:-1]), strict=True):
                file.write(line(label, columns.tolist()) + "\n")


def _ticket(label: int, columns: list[int]) -> str:
    text = " ".join(f"w{column}" for column in columns)
    return f"{columns[0] / 7:.2f},kind{columns[1] % 5},{text},tag{(label + 1 + sum(columns) % 14) % 15}"


def _reuters(most_rows: int, path: Path) -> None:
    """The training stories of the ten commonest topics, with one mark each."""
    annotation = Annotation(labels=10)
    table = annotation.filter(_stories())
    train = table.take(np.flatnonzero(table.features[:, 0] != "test")[:most_rows])
    _write(path, train, annotation.draw(train.labels, 0))


WRITERS: dict[str, Callable[[int, Path], None]] = {
    "auto": partial(_arrays, (100_000, 100, 50)),
    "gdf": partial(_arrays, (2000, 15, 20)),
    "reuters": _reuters,
    "csv": partial(_lines, "amount,kind,text,not_about\n", _ticket),
    "libsvm": partial(_lines, "", lambda label, columns: f"{label} " + " ".join(f"{c}:1" for c in columns)),
}

if __name__ == "__main__":
    WRITERS[sys.argv[1]](int(sys.argv[2]), Path(sys.argv[3]))
