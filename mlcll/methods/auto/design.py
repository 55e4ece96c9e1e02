"""The model's inputs as one linear operator: an intercept, the smooth basis, and the rare features."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from mlcll.core.tables import Matrix, dense, take_rows
from mlcll.methods.auto.basis import TOPICS, Basis
from mlcll.methods.auto.scaling import blocks_of_rows, squared_lengths
from mlcll.methods.auto.weights import Weights, pruned


@dataclass(frozen=True)
class SplitMatrix:
    """A matrix as its dense first columns and the rest: an embedding stored sparse multiplies many times slower."""

    left: np.ndarray
    right: Matrix

    @classmethod
    def of(cls, matrix: Matrix, width: int) -> "SplitMatrix":
        width *= not isinstance(matrix, np.ndarray)
        return cls(dense(matrix[:, :width]), matrix[:, width:] if width else matrix)

    def times(self, weights: Matrix) -> np.ndarray:
        width = self.left.shape[1]
        values = dense(self.right @ weights[width:])
        return values + self.left @ dense(weights[:width]) if width else values

    def transposed_times(self, values: np.ndarray) -> np.ndarray:
        return np.vstack([self.left.T @ values, self.right.T @ values])

    def inner(self, other: "SplitMatrix") -> np.ndarray:
        return self.left @ other.left.T + dense(self.right @ other.right.T)


@dataclass(frozen=True)
class Design:
    """Columns are [1, smooth, rare]. The rare part is the scaled features with the topics projected out,
    which is done on the weights so that sparse features stay sparse."""

    basis: Basis
    smooth: np.ndarray  # (n, axes)
    scaled: Matrix  # (n, scaled features)
    copies: np.ndarray  # (n,): equal for rows with equal features
    word_counts: np.ndarray  # (scaled features,): the table's rows that hold each column of counts, else 0
    n_measurements: int  # the first scaled features, which are dense
    reference: np.ndarray | None = None  # the `mean_squares` of the whole table, if these rows are a part of it

    def take(self, rows: np.ndarray) -> "Design":
        """These rows; the first ones, in order, share the memory of the smooth columns."""
        smooth = self.smooth[: len(rows)] if np.array_equal(rows, np.arange(len(rows))) else self.smooth[rows]
        by_row = {"smooth": smooth, "scaled": take_rows(self.scaled, rows), "copies": self.copies[rows]}
        return replace(self, reference=self.population, **by_row)

    @cached_property
    def scaled_parts(self) -> SplitMatrix:
        return SplitMatrix.of(self.scaled, self.n_measurements)

    @cached_property
    def _rare_products(self) -> np.ndarray:
        """(n, n): the inner products of the rare columns."""
        mean, parts = self.basis.mean[:, None], self.scaled_parts
        topics, along_mean = parts.times(self.basis.topic_axes) - mean.T @ self.basis.topic_axes, parts.times(mean)
        return parts.inner(parts) - along_mean - along_mean.T + mean.T @ mean - topics @ topics.T

    def covariance(self, variances: np.ndarray) -> np.ndarray:
        """(n, n): of `times(weights)`, for independent weights of these variances. The rare ones have one variance."""
        level, smooth, rare = np.split(variances.astype(np.float32), [1, 1 + self.smooth.shape[1]])
        return (self.smooth * smooth) @ self.smooth.T + level + (rare[0] * self._rare_products if len(rare) else 0)

    @property
    def has_rare(self) -> bool:
        width, topics = self.basis.topic_axes.shape
        return width > topics == TOPICS

    @cached_property
    def feature_squares(self) -> np.ndarray:
        """(scaled features,): their mean squares over these rows."""
        return np.asarray(sum((self.scaled[rows] ** 2).sum(0) for rows in blocks_of_rows(self.scaled))) / len(
            self.smooth
        )

    @cached_property
    def mean_squares(self) -> np.ndarray:
        """(columns,), over these rows; approximate for the rare columns."""
        sums = [np.array([len(self.smooth)]), np.einsum("ij,ij->j", self.smooth, self.smooth)]
        if self.has_rare:
            sums.append(len(self.smooth) * self.feature_squares * (1 - squared_lengths(self.basis.topic_axes)).clip(0))
        return np.concatenate(sums) / len(self.smooth) + 1e-12

    @property
    def population(self) -> np.ndarray:
        """(columns,): the mean squares over the whole table."""
        return self.mean_squares if self.reference is None else self.reference

    @cached_property
    def _groups(self) -> tuple[np.ndarray, sparse.csr_array]:
        """The rows that have copies, and which group each is in."""
        _, groups, sizes = np.unique(self.copies, return_inverse=True, return_counts=True)
        rows = np.flatnonzero(sizes[groups] > 1)
        kept, places = np.unique(groups[rows], return_inverse=True)
        ones = np.ones(len(rows), np.float32)
        return rows, sparse.csr_array((ones, (np.arange(len(rows)), places)), shape=(len(rows), len(kept)))

    def summed_over_copies(self, values: np.ndarray) -> np.ndarray:
        """(n, labels): each row's values plus those of the rows that equal it."""
        rows, members = self._groups
        if len(rows):
            values = values.copy()
            values[rows] = members @ (members.T @ values[rows])
        return values

    def without_topics(self, weights: np.ndarray) -> np.ndarray:
        return weights - self.basis.topic_axes @ (self.basis.topic_axes.T @ weights)

    def split(self, weights: np.ndarray, n_labels: int = 0) -> Weights:
        """Weights on the columns, as weights on the scaled features as they are. Pruned, if of `n_labels` in all."""
        intercept, smooth, rare = weights[0], *np.split(weights[1:], [self.smooth.shape[1]])
        if not self.has_rare:
            return Weights(intercept, smooth, np.zeros((self.scaled.shape[1], weights.shape[1]), dtype=np.float32))
        rare = self.without_topics(rare)
        features = pruned(rare, self.population[-len(rare) :], n_labels) if n_labels else rare
        return Weights(intercept - self.basis.mean @ features, smooth.copy(), features)

    def values(self, weights: Weights) -> np.ndarray:
        values = self.smooth @ weights.smooth
        values += weights.intercept
        if self.has_rare:
            values += self.scaled_parts.times(weights.features)
        return values

    def times(self, weights: np.ndarray) -> np.ndarray:
        return self.values(self.split(weights))

    def transposed_times(self, values: np.ndarray) -> np.ndarray:
        total = column_sums(values)
        parts = [total[None], self.smooth.T @ values]
        if self.has_rare:
            parts.append(
                self.without_topics(self.scaled_parts.transposed_times(values) - np.outer(self.basis.mean, total))
            )
        return np.vstack(parts)


def column_sums(values: np.ndarray) -> np.ndarray:
    # As a product: several times faster than sum(0) on a few columns.
    return np.ones(len(values), dtype=values.dtype) @ values
