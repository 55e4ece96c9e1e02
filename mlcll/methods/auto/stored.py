"""The scorer in model files of version 2 that were fitted on a few answers about texts. Nothing writes it any more."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import log_ndtr

from mlcll.core.storable import Storable
from mlcll.core.tables import Matrix, dense
from mlcll.methods.auto.sets import ProbabilityScorer


@dataclass(frozen=True)
class StoredAxes(Storable, tag="exact_axes"):
    is_full: np.ndarray  # (D,): the dense columns
    scales: np.ndarray  # (D,)


@dataclass(frozen=True)
class StoredFunctions(Storable, tag="exact_linear"):
    """K linear functions of the scaled dense (`full`) and sparse (`thin`) columns."""

    full: np.ndarray
    thin: Matrix
    offset: np.ndarray


@dataclass(frozen=True)
class StoredScorer(ProbabilityScorer, tag="auto_exact"):
    axes: StoredAxes
    own: StoredFunctions
    guides: tuple[StoredFunctions, ...]
    slopes: np.ndarray  # (guides, K)
    unlearned: Sequence[int]
    unanswered: Sequence[int]
    cardinality: float
    threshold: float
    set_rule: str
    hamming_threshold = None
    first_share = 1.0

    def scores(self, features: Matrix) -> np.ndarray:
        scaled = sparse.csr_array(sparse.csr_array(features) * self.axes.scales)
        left = dense(scaled[:, self.axes.is_full])
        right = scaled[:, ~self.axes.is_full]
        probits, *guides = (left @ f.full + dense(right @ f.thin) + f.offset for f in (self.own, *self.guides))
        for values, slopes in zip(guides, self.slopes, strict=True):
            probits += slopes * 2 * np.arcsinh(values / 2)
        return (log_ndtr(probits) - log_ndtr(-probits)).astype(np.float32)
