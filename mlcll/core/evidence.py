"""What a learner is told about labels."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from mlcll.core.tables import take_rows


@dataclass(frozen=True)
class Evidence:
    """`marks[i, j]`, of shape (n, K), says that row i does NOT have label j."""

    marks: sparse.csr_array

    @classmethod
    def of(cls, marks: Any) -> "Evidence":
        return cls(sparse.csr_array(marks, dtype=bool))

    @cached_property
    def mask(self) -> np.ndarray:
        """The marks as a dense array."""
        return self.marks.toarray()

    def take(self, rows: np.ndarray) -> "Evidence":
        return Evidence(take_rows(self.marks, rows))


@dataclass(frozen=True)
class EvidenceTable:
    """All that a learner sees. It has no field for true labels."""

    features: Any  # a Matrix; ahead of the pipeline, also a Frame
    evidence: Evidence

    @classmethod
    def of_marks(cls, features: Any, mask: np.ndarray) -> "EvidenceTable":
        return cls(features, Evidence.of(mask))

    @property
    def mask(self) -> np.ndarray:
        return self.evidence.mask

    def take(self, rows: np.ndarray) -> "EvidenceTable":
        return EvidenceTable(take_rows(self.features, rows), self.evidence.take(rows))
