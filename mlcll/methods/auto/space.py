"""A recipe's features as points whose inner product is the prior covariance of a label's latent score."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from mlcll.core.evidence import EvidenceTable
from mlcll.core.repeats import first_copies
from mlcll.core.storable import Storable
from mlcll.core.tables import Matrix, as_matrix, dense, row_blocks

# Each kind of block's share of the prior variance, before the shares that occur are scaled to add up to 1.
_SHARES = {"embedding": 0.7, "words": 0.7, "ngrams": 1.5, "number": 0.2, "category": 0.2}
# A column that hardly varies is not stretched to its full share, which would make outliers of its few odd rows.
_LEAST_VARIANCE = 0.1
_DENSE_KINDS = ("embedding", "number")
# The rows that stand for the table in self-training. Their Gram matrix is inverted once.
_SAMPLE = 2500
_RIDGE = 6.0


@dataclass(frozen=True)
class Points:
    """n rows in a dense and a sparse part, since an embedding stored sparse multiplies many times slower."""

    full: np.ndarray
    thin: sparse.csr_array

    def __len__(self) -> int:
        return len(self.full)

    def __getitem__(self, rows: np.ndarray | slice) -> "Points":
        return Points(self.full[rows], self.thin[rows])

    def inner(self, others: "Points") -> np.ndarray:
        """(n, len(others)) inner products."""
        return self.full @ others.full.T + (self.thin @ others.thin.T).toarray()


@dataclass(frozen=True)
class Linear(Storable, tag="exact_linear"):
    """K linear functions of a point."""

    full: np.ndarray
    thin: Matrix
    offset: np.ndarray

    def __call__(self, points: Points) -> np.ndarray:
        return points.full @ self.full + dense(points.thin @ self.thin) + self.offset

    def rescaled(self, centre: np.ndarray, factor: np.ndarray) -> "Linear":
        """The functions (self - centre) * factor."""
        factor = factor.astype(np.float32)
        return Linear(self.full * factor, as_matrix(self.thin * factor), as_matrix((self.offset - centre) * factor))


@dataclass(frozen=True)
class Axes(Storable, tag="exact_axes"):
    """Which of the D features form each part of a point, and how each is scaled."""

    is_full: np.ndarray  # (D,)
    scales: np.ndarray  # (D,)

    def points(self, features: Matrix) -> Points:
        full_columns, thin_columns = np.flatnonzero(self.is_full), np.flatnonzero(~self.is_full)
        full = np.empty((features.shape[0], len(full_columns)), dtype=np.float32)
        for rows in row_blocks(len(full), len(full_columns)):
            full[rows] = dense(features[rows][:, full_columns]) * self.scales[full_columns]
        thin = sparse.csr_array(features[:, thin_columns], dtype=np.float32)
        thin.data *= self.scales[thin_columns][thin.indices]
        return Points(full, thin)


def _fit_axes(sample: Matrix, blocks: tuple[tuple[str, int, int], ...]) -> Axes:
    rows = sparse.csr_array(sample, dtype=np.float64)
    variances = (rows.power(2).mean(0) - rows.mean(0) ** 2).clip(0)
    kinds = np.full(rows.shape[1], "" if blocks else "words" if sparse.issparse(sample) else "number", dtype=object)
    for kind, start, stop in blocks:
        kinds[start:stop] = kind
    totals = {kind: total for kind in _SHARES if (total := variances[kinds == kind].sum()) > 1e-9}
    scales = np.zeros(len(kinds), dtype=np.float32)
    for kind, total in totals.items():
        scales[kinds == kind] = np.sqrt(
            _SHARES[kind] / sum(map(_SHARES.__getitem__, totals)) / max(total, _LEAST_VARIANCE)
        )
    return Axes(np.isin(kinds, _DENSE_KINDS), scales)


class Space:
    """What the rows of a table say without any evidence. Points have a total variance of 1.

    Attributes:
        firsts: (n,): for each row, the first row that equals it.
        sample: The indices, in order, of S distinct rows.
        points: All n rows.
    """

    def __init__(self, table: EvidenceTable, rng: np.random.Generator) -> None:
        self.firsts = first_copies(table.features)
        distinct = np.unique(self.firsts)
        self.sample = np.sort(rng.choice(distinct, min(_SAMPLE, len(distinct)), replace=False))
        self.axes = _fit_axes(table.features[self.sample], table.blocks)
        self.points = self.axes.points(table.features)
        self.sampled = self.points[self.sample]
        self._mean = Points(
            self.sampled.full.mean(0, keepdims=True), as_matrix(sparse.csr_array(self.sampled.thin.mean(0)[None]))
        )
        self._towards_mean = self.points.inner(self._mean)[:, 0]
        self._mean_square = self._mean.inner(self._mean).item()

    def kernel(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """(rows, others): inner products of the centred points."""
        products = self.points[rows].inner(self.points[others])
        return products - self._towards_mean[rows, None] - self._towards_mean[others] + self._mean_square

    @cached_property
    def squares(self) -> np.ndarray:
        """(n,): the kernel's diagonal."""
        lengths = np.einsum("ij,ij->i", self.points.full, self.points.full) + self.points.thin.power(2).sum(1)
        return (lengths - 2 * self._towards_mean + self._mean_square).clip(0)

    def combine(self, rows: np.ndarray, coefficients: np.ndarray) -> Linear:
        """The functions `kernel(x, rows) @ coefficients`, for (rows, K) coefficients."""
        some, coefficients = self.points[rows], coefficients.astype(np.float32)
        totals = coefficients.sum(0)
        full = some.full.T @ coefficients - self._mean.full.T * totals
        thin = some.thin.T @ coefficients - self._mean.thin.toarray().T * totals
        return Linear(full, thin, -Linear(full, thin, np.zeros_like(totals))(self._mean)[0])

    @cached_property
    def _inverse(self) -> np.ndarray:
        gram = self.kernel(self.sample, self.sample)
        gram[np.diag_indices_from(gram)] += _RIDGE
        return linalg.inv(gram, overwrite_a=True, check_finite=False)

    def smooth(self, targets: np.ndarray) -> tuple[Linear, np.ndarray]:
        """Ridge regression of the sample's (S, K) targets, about their means, and its leave-one-out values there."""
        centred = (targets - targets.mean(0)).astype(np.float32)
        coefficients = self._inverse @ centred
        left_out = centred - coefficients / np.diag(self._inverse)[:, None]  # Rasmussen and Williams 2006, (5.12)
        return self.combine(self.sample, coefficients), left_out
