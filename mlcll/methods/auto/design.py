"""The model's inputs as one linear operator: an intercept, the smooth basis, and the rare features."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from mlcll.core.tables import join_rows, row_blocks, take_rows
from mlcll.core.threads import Result, for_each, in_threads
from mlcll.methods.auto import constants
from mlcll.methods.auto.basis import Basis
from mlcll.methods.auto.scaling import squared_lengths
from mlcll.methods.auto.tiles import SplitMatrix
from mlcll.methods.auto.weights import Weights, pruned

_BLOCK_CELLS = 1 << 21


@dataclass(frozen=True)
class Design:
    """Columns are [1, smooth, rare]. The rare part is the scaled features with the topics projected out,
    which is done on the weights so that sparse features stay sparse."""

    basis: Basis
    smooth: np.ndarray  # (n, axes)
    scaled: SplitMatrix  # (n, scaled features)
    copies: np.ndarray  # (n,): the same for rows whose features are equal
    word_counts: np.ndarray  # (scaled features,): the table's rows that hold each column of counts, else 0
    n_measurements: int  # the first scaled features, which are dense
    reference: np.ndarray | None = None  # the `mean_squares` of the whole table, if these rows are a part of it

    def take(self, rows: np.ndarray) -> "Design":
        """Return the design of these rows. If they are the first ones, in order, the smooth columns are not copied."""
        smooth = self.smooth[: len(rows)] if np.array_equal(rows, np.arange(len(rows))) else self.smooth[rows]
        by_row = {"smooth": smooth, "scaled": take_rows(self.scaled, rows), "copies": self.copies[rows]}
        return replace(self, reference=self.population, **by_row)

    @cached_property
    def _rare_products(self) -> np.ndarray:
        """(n, n): the inner products of the rare columns."""
        mean = self.basis.mean[:, None]
        parts = self.scaled
        topics = parts.times(self.basis.topic_axes) - mean.T @ self.basis.topic_axes
        along_mean = parts.times(mean)
        return parts.inner() - along_mean - along_mean.T + mean.T @ mean - topics @ topics.T

    def covariance(self, variances: np.ndarray) -> np.ndarray:
        """Return the rows' (n, n) covariance under independent weights with these variances, equal for rare ones."""
        level, smooth, rare = np.split(variances.astype(np.float32), [1, 1 + self.smooth.shape[1]])
        return (self.smooth * smooth) @ self.smooth.T + level + (rare[0] * self._rare_products if len(rare) else 0)

    @property
    def has_rare(self) -> bool:
        """Whether there are more features than the topics can hold."""
        width, topics = self.basis.topic_axes.shape
        return width > topics == constants.N_TOPICS

    @cached_property
    def feature_squares(self) -> np.ndarray:
        """Each scaled feature's mean square over these rows."""
        return self.scaled.column_squares() / len(self.smooth)

    @cached_property
    def mean_squares(self) -> np.ndarray:
        """Each column's mean square over these rows, which is approximate for the rare columns."""
        sums = [np.array([len(self.smooth)]), np.einsum("ij,ij->j", self.smooth, self.smooth)]
        if self.has_rare:
            sums.append(len(self.smooth) * self.feature_squares * (1 - squared_lengths(self.basis.topic_axes)).clip(0))
        return np.concatenate(sums) / len(self.smooth) + 1e-12

    @property
    def population(self) -> np.ndarray:
        """Each column's mean square over the whole table."""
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
        """Return each row's (n, labels) values plus those of the rows that equal it."""
        rows, members = self._groups
        if len(rows):
            values = values.copy()
            values[rows] = members @ (members.T @ values[rows])
        return values

    def without_topics(self, weights: np.ndarray) -> np.ndarray:
        axes = self.basis.topic_axes
        return _product(axes, -_transposed_product(axes, weights), weights)

    def split(self, weights: np.ndarray, n_labels: int = 0) -> Weights:
        """Turn weights on the columns into weights on the scaled features. Given `n_labels` in all, prune them."""
        intercept = weights[0]
        smooth, rare = np.split(weights[1:], [self.smooth.shape[1]])
        if not self.has_rare:
            return Weights(intercept, smooth, np.zeros((self.scaled.shape[1], weights.shape[1]), dtype=np.float32))
        rare = self.without_topics(rare)
        features = pruned(rare, self.population[-len(rare) :], n_labels) if n_labels else rare
        return Weights(intercept - self.basis.mean @ features, smooth.copy(), features)

    def by_bands(self, weights: Weights, use: Callable[[slice, np.ndarray], Result]) -> Iterator[Result]:
        """Yield `use(rows, values)` for each band of rows, computed on threads."""

        def of_band(band: tuple[slice, SplitMatrix]) -> Result:
            values = self.smooth[band[0]] @ weights.smooth
            values += weights.intercept
            if self.has_rare:
                band[1].add_times(weights.features, values)
            return use(band[0], values)

        return in_threads(of_band, self.scaled.bands)

    def values(self, weights: Weights) -> np.ndarray:
        return join_rows(list(self.by_bands(weights, lambda _, values: values)))

    def transposed_times(self, values: np.ndarray) -> np.ndarray:
        total = np.asarray(sum(in_threads(lambda rows: column_sums(values[rows]), row_blocks(*values.shape))))
        parts = [total[None], _transposed_product(self.smooth, values)]
        if self.has_rare:
            rare = self.scaled.transposed_times(values)
            parts.append(self.without_topics(_product(self.basis.mean[:, None], -total[None], rare)))
        return np.vstack(parts)


def column_sums(values: np.ndarray) -> np.ndarray:
    # As a product: several times faster than sum(0) on a few columns.
    return np.ones(len(values), dtype=values.dtype) @ values


def _product(tall: np.ndarray, weights: np.ndarray, added: np.ndarray) -> np.ndarray:
    """Return tall @ weights + added. With so few columns of weights, BLAS's own threads gain little."""
    values = np.empty((len(tall), weights.shape[1]), np.result_type(tall, weights))
    added = np.broadcast_to(added, values.shape)

    def fill(rows: slice) -> None:
        np.matmul(tall[rows], weights, out=values[rows])
        values[rows] += added[rows]

    for_each(fill, row_blocks(len(tall), tall.shape[1], _BLOCK_CELLS))
    return values


def _transposed_product(tall: np.ndarray, values: np.ndarray) -> np.ndarray:
    blocks = row_blocks(len(tall), tall.shape[1], _BLOCK_CELLS)
    return np.asarray(sum(in_threads(lambda rows: tall[rows].T @ values[rows], blocks)))
