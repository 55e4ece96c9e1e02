"""Texts that are still to be encoded."""

import math
import threading
from collections.abc import Iterator

import numpy as np

from mlcll.features.frame import Frame

_BATCH_ROWS = 256
_SORTED_ROWS = 4096  # so many rows at a time are sorted by length


class Backlog:
    """Fills in the embeddings of a frame that was read without them. Threads may share it.

    Attributes:
        is_encoded: For each row, whether its embeddings are there.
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
        """Encode those of the rows that are not encoded yet. By default that is all of them."""
        with self._lock:
            missing = np.arange(len(self.is_encoded))[rows][~self.is_encoded[rows]]
            if len(missing):
                for column, texts in self._columns:
                    column.values[missing] = column.encoder.encode(texts[missing].tolist())
                self.is_encoded[missing] = True

    def batches(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the rows that are not encoded yet, roughly in order, in batches of texts of similar length."""
        missing = rows[~self.is_encoded[rows]]
        for start in range(0, len(missing), _SORTED_ROWS):
            chunk = missing[start : start + _SORTED_ROWS]
            lengths = np.sum([list(map(len, texts[chunk])) for _, texts in self._columns], axis=0)
            yield from np.array_split(chunk[np.argsort(lengths, kind="stable")], math.ceil(len(chunk) / _BATCH_ROWS))
