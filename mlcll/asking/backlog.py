"""Texts that are still to be encoded."""

import threading
from collections.abc import Iterator

import numpy as np

from mlcll.features.frame import Frame

_BATCH_ROWS = 256
_SORTED_ROWS = 4096


class Backlog:
    """Fills in the vectors of a frame that deferred them. Threads may share it.

    Attributes:
        is_encoded: (n,).
    """

    def __init__(self, frame: Frame) -> None:
        texts = {column.name: column.values for column in frame.columns if column.kind == "text"}
        self._columns = [(column, texts[column.name]) for column in frame.columns if column.kind == "embedding"]
        self.is_encoded = np.full(frame.shape[0], not self._columns)
        self._lock = threading.Lock()

    @property
    def is_done(self) -> bool:
        return bool(self.is_encoded.all())

    def encode(self, rows: np.ndarray | slice = slice(None)) -> None:
        with self._lock:
            if len(rows := np.arange(len(self.is_encoded))[rows][~self.is_encoded[rows]]):
                for column, texts in self._columns:
                    column.values[rows] = column.encoder.encode(texts[rows].tolist())
                self.is_encoded[rows] = True

    def batches(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Those of the rows that are left, roughly in order, with texts of like length together."""
        rows = rows[~self.is_encoded[rows]]
        for start in range(0, len(rows), _SORTED_ROWS):
            some = rows[start : start + _SORTED_ROWS]
            lengths = np.sum([list(map(len, texts[some])) for _, texts in self._columns], axis=0)
            yield from np.array_split(some[np.argsort(lengths, kind="stable")], -(-len(some) // _BATCH_ROWS))
