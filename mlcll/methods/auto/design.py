"""The model's inputs as one linear operator: an intercept, the smooth basis, and the rare features."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mlcll.core.tables import Matrix, take_rows
from mlcll.methods.auto.basis import TOPICS, Basis
from mlcll.methods.auto.scaling import blocks_of_rows, squared_lengths


@dataclass(frozen=True)
class Design:
    """Columns are [1, smooth, rare]. The rare part is the scaled features with the topics projected out,
    which is done on the weights so that sparse features stay sparse."""

    basis: Basis
    smooth: np.ndarray
    scaled: Matrix

    def take(self, rows: np.ndarray) -> "Design":
        return Design(self.basis, take_rows(self.smooth, rows), take_rows(self.scaled, rows))

    @property
    def has_rare(self) -> bool:
        width, topics = self.basis.topic_axes.shape
        return width > topics == TOPICS

    @cached_property
    def variances(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean square of each smooth column, and about that of each rare one."""
        smooth = np.einsum("ij,ij->j", self.smooth, self.smooth) / len(self.smooth)
        if not self.has_rare:
            return smooth + 1e-12, np.zeros(0)
        squares = sum((self.scaled[rows] ** 2).sum(0) for rows in blocks_of_rows(self.scaled)) / len(self.smooth)
        return smooth + 1e-12, squares * (1 - squared_lengths(self.basis.topic_axes)).clip(0) + 1e-12

    def without_topics(self, weights: np.ndarray) -> np.ndarray:
        return weights - self.basis.topic_axes @ (self.basis.topic_axes.T @ weights)

    def split(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """An intercept, and weights on the smooth basis and on the scaled features as they are."""
        intercept, smooth, rare = weights[0], *np.split(weights[1:], [self.smooth.shape[1]])
        if not self.has_rare:
            return intercept, smooth, np.zeros((self.scaled.shape[1], weights.shape[1]), dtype=np.float32)
        rare = self.without_topics(rare)
        return intercept - self.basis.mean @ rare, smooth, rare

    def times(self, weights: np.ndarray) -> np.ndarray:
        intercept, smooth, rare = self.split(weights)
        values = self.smooth @ smooth
        values += intercept
        if self.has_rare:
            values += self.scaled @ rare
        return values

    def transposed_times(self, values: np.ndarray) -> np.ndarray:
        total = column_sums(values)
        parts = [total[None], self.smooth.T @ values]
        if self.has_rare:
            parts.append(self.without_topics(self.scaled.T @ values - np.outer(self.basis.mean, total)))
        return np.vstack(parts)


def column_sums(values: np.ndarray) -> np.ndarray:
    # As a product: several times faster than sum(0) on a few columns.
    return np.ones(len(values), dtype=values.dtype) @ values
