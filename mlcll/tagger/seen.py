"""The rows whose answers a model learned from, so that `evaluate` can leave them out. It holds none of their cells."""

import hashlib
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mlcll.core.evidence import Evidence
from mlcll.core.storable import Storable
from mlcll.features.frame import Frame
from mlcll.features.near_copies import near_copies_among, sketch_groups
from mlcll.features.sketches import Sketcher, fit_sketcher


def _row_digests(frame: Frame) -> np.ndarray:
    """Return a 64-bit hash of each row's features. How it is computed is part of the model format."""
    columns = [
        [text.encode(errors="replace") for text in column.values]
        if column.values.dtype == object
        else [row.tobytes() for row in column.values.astype("<f4").reshape(frame.shape[0], -1)]
        for column in frame.columns
        if column.kind != "embedding"  # its text is a column too
    ]
    digests = (hashlib.blake2b(b"\0".join(cells), digest_size=8).digest() for cells in zip(*columns, strict=True))
    return np.frombuffer(b"".join(digests), "<u8")


def _merged(told: sparse.csr_array, groups: np.ndarray) -> sparse.csr_array:
    """Return (groups, K): the labels that any row of each group has in `told`. `groups` counts from 0."""
    members = sparse.csr_array((np.ones(len(groups), np.int32), (groups, np.arange(len(groups)))))
    return members @ told > 0


@dataclass(frozen=True)
class NearlySeen(Storable, tag="nearly_seen"):
    """Recognises near copies of the rows that a model learned from."""

    sketcher: Sketcher
    sketches: np.ndarray  # (m, 64)
    cells: sparse.csr_array  # (m, K): the labels that it was told about, on the row or on a near copy of it

    @classmethod
    def of(cls, frame: Frame, told: sparse.csr_array) -> "NearlySeen | None":
        if not (sketcher := fit_sketcher(frame)):
            return None
        sketches = sketcher(frame)
        groups = sketch_groups(sketches)
        if not len(rows := np.flatnonzero(groups >= 0)):
            return None
        places = np.unique(groups[rows], return_inverse=True)[1]
        return cls(sketcher, sketches[rows], _merged(told[rows], places)[places])

    def among(self, frame: Frame) -> np.ndarray:
        seen = np.zeros((frame.shape[0], self.cells.shape[1]), dtype=bool)
        for rows, originals in near_copies_among(self.sketcher(frame), self.sketches):
            seen[rows] |= self.cells[originals].toarray()
        return seen


@dataclass(frozen=True)
class Seen(Storable, tag="seen"):
    """Recognises the rows that a model learned from, by their hashes."""

    digests: np.ndarray  # (m,), distinct and in rising order
    cells: sparse.csr_array  # (m, K): the labels that it was told about
    nearly: NearlySeen | None

    @classmethod
    def of(cls, frame: Frame, evidence: Evidence) -> "Seen | None":
        """Return None if no row has an answer, or if the features are too coarse to tell one row from another."""
        yes, no = evidence.answer_counts()
        told = yes + no + evidence.named
        for edits in evidence.edits:  # every label of their rows could have been changed
            told += sparse.csr_array(edits.turns[:, None] > 0) @ sparse.csr_array(np.ones((1, told.shape[1]), bool))
        if not len(rows := np.flatnonzero(np.diff(told.indptr))):
            return None
        digests, places = np.unique(_row_digests(frame[rows]), return_inverse=True)
        if 2 * len(digests) < len(rows):
            return None
        return cls(digests, _merged(told[rows], places), NearlySeen.of(frame[rows], told[rows]))

    def among(self, frame: Frame) -> np.ndarray:
        """Return (n, K) flags for the cells that the model learned from, on the row itself or on a near copy."""
        digests = _row_digests(frame)
        places = np.searchsorted(self.digests, digests).clip(max=len(self.digests) - 1)
        seen = self.cells[places].toarray() & (self.digests[places] == digests)[:, None]
        return seen | self.nearly.among(frame) if self.nearly else seen
