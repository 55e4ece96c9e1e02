"""An uncorrelated basis of smooth functions, learned from features alone.

Rows are first described by their principal axes ("topics"). Gaussian kernels on the leading topics, at two
widths, join the topics themselves, and the whole is rotated to its own principal axes.
"""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from mlcll.core.storable import Storable
from mlcll.core.tables import Matrix, as_matrix, dense, row_blocks, take_rows
from mlcll.core.threads import for_each
from mlcll.methods.auto import constants
from mlcll.methods.auto.scaling import squared_lengths
from mlcll.methods.auto.tiles import SplitMatrix

_TOPIC_SAMPLE = 50_000
_AXIS_SAMPLE = 6000
_CACHE_ROWS = 512
_NEGLIGIBLE_SQUARES = 1e-7  # of a point of length 1, in single precision
_EXACT_UP_TO = 1200  # columns
_POWER_ITERATIONS = 4
_OVERSAMPLING = 20


def _leading_axes(covariance: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    # Single precision halves the time, and serves where only the largest few of many axes are kept.
    values, vectors = linalg.eigh(covariance.astype(np.float32 if 2 * most < len(covariance) else float), driver="evd")
    count = min(most, int((values > max(1e-6 * values[-1], 1e-10)).sum()))
    return values[::-1][:count].astype(float), np.ascontiguousarray(vectors[:, ::-1][:, :count], dtype=np.float32)


def sample_rows(n_rows: int, most: int, rng: np.random.Generator) -> np.ndarray:
    """Return up to `most` random rows, in rising order."""
    return np.arange(n_rows) if n_rows <= most else np.sort(rng.choice(n_rows, most, replace=False))


def _topic_axes(
    rows: Matrix, n_measurements: int, mean: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the leading variances and principal axes, without centring a sparse matrix.

    scikit-learn offers that only through ARPACK, at many times the cost for 200 axes.
    """
    n_rows, width = rows.shape
    if width <= _EXACT_UP_TO:
        return _leading_axes(dense(rows.T @ rows) / n_rows - np.outer(mean, mean), constants.N_TOPICS)

    tiles = SplitMatrix.of(rows, n_measurements)

    def covariance_times(block: np.ndarray) -> np.ndarray:
        return tiles.transposed_times(tiles.times(block)) / np.float32(n_rows) - np.outer(mean, mean @ block)

    span = rng.standard_normal((width, constants.N_TOPICS + _OVERSAMPLING), dtype=np.float32)
    for _ in range(_POWER_ITERATIONS - 1):  # LU keeps the columns apart as well, for far less
        span = linalg.lu(covariance_times(span), permute_l=True, overwrite_a=True, check_finite=False)[0]
    span = np.ascontiguousarray(linalg.qr(covariance_times(span), mode="economic", check_finite=False)[0])
    variances, rotation = _leading_axes(span.T @ covariance_times(span), constants.N_TOPICS)
    return variances, span @ rotation


@dataclass(frozen=True)
class Kernel(Storable, tag="auto_kernel"):
    """A Gaussian kernel between rows and landmarks, on weighted topics that are brought near the unit sphere."""

    topic_weights: np.ndarray
    softness: float
    landmarks: np.ndarray

    def place(self, topics: np.ndarray) -> np.ndarray:
        points = topics * self.topic_weights
        return points / np.sqrt(squared_lengths(points) + self.softness)[:, None]

    def __call__(self, topics: np.ndarray) -> np.ndarray:
        return self.similarity(self.place(topics))

    def similarity(self, points: np.ndarray) -> np.ndarray:
        """Return exp(-gamma |point - landmark|^2)."""
        squares = squared_lengths(points)[:, None] + squared_lengths(self.landmarks)
        return np.exp(constants.KERNEL_GAMMA * (2 * points @ self.landmarks.T - squares))

    @cached_property
    def _exponents(self) -> np.ndarray:
        """The (topics that matter, landmarks) factors in the exponent, to the base 2."""
        squares = np.square(self.landmarks).mean(0)
        kept = max(1, np.count_nonzero(squares[::-1].cumsum() > _NEGLIGIBLE_SQUARES))
        return as_matrix((2 * constants.KERNEL_GAMMA / np.log(2) * self.landmarks * self.topic_weights).T[:kept].copy())

    def folded(self, weights: np.ndarray) -> np.ndarray:
        """Return weights on the landmarks, multiplied by the factor that depends on a landmark alone."""
        return np.exp(-constants.KERNEL_GAMMA * squared_lengths(self.landmarks))[:, None] * weights

    def times(self, topics: np.ndarray, folded: np.ndarray) -> np.ndarray:
        """Return `self(topics) @ weights`, faster because factors of a row or a landmark alone are taken out."""
        squares = np.square(topics) @ np.square(self.topic_weights)[:, None]
        values = topics[:, : len(self._exponents)] / np.sqrt(squares + self.softness) @ self._exponents
        return (
            np.exp2(values, out=values) @ folded * np.exp(-constants.KERNEL_GAMMA * squares / (squares + self.softness))
        )


class Mixture(NamedTuple):
    """Linear functions of the smooth columns, in the terms in which they are computed."""

    constant: np.ndarray
    of_topics: np.ndarray
    of_kernels: list[np.ndarray]
    last: np.ndarray | None  # for more functions than there are columns, which are then computed first


@dataclass(frozen=True)
class Basis(Storable, tag="auto_basis"):
    mean: np.ndarray
    topic_axes: np.ndarray  # (features, topics)
    kernels: tuple[Kernel, ...]
    centre: np.ndarray
    rotation: np.ndarray  # (topics + landmarks, axes)

    @cached_property
    def _origin(self) -> np.ndarray:
        return self.mean @ self.topic_axes

    def mixture(self, weights: np.ndarray | None = None) -> Mixture:
        """Prepare the functions with these (axes, K) weights, or else the smooth columns themselves."""
        is_wide = weights is not None and weights.shape[1] > len(weights)
        rotation = self.rotation if weights is None or is_wide else self.rotation @ weights
        sizes = np.cumsum([self.topic_axes.shape[1], *(len(kernel.landmarks) for kernel in self.kernels)])[:-1]
        linear, *parts = np.split(rotation, sizes)
        folded = [kernel.folded(part) for kernel, part in zip(self.kernels, parts, strict=True)]
        return Mixture(-self.centre.astype(float) @ rotation, linear, folded, weights if is_wide else None)

    def transform(self, scaled: SplitMatrix, mixture: Mixture | None = None) -> np.ndarray:
        """Return the (n, axes) smooth columns, or an (n, K) mixture of them, which is cheaper for few labels."""
        constant, of_topics, of_kernels, last = mixture or self.mixture()
        values = np.empty((scaled.shape[0], len(constant)), dtype=np.float32)
        values[:] = constant

        def fill(band: tuple[slice, SplitMatrix]) -> None:
            all_topics = band[1].times(self.topic_axes)
            band_values = values[band[0]]
            for rows in row_blocks(len(band_values), 1, _CACHE_ROWS):
                topics = all_topics[rows] - self._origin
                band_values[rows] += topics @ of_topics
                for kernel, folded in zip(self.kernels, of_kernels, strict=True):
                    band_values[rows] += kernel.times(topics, folded)

        for_each(fill, scaled.bands)
        return values if last is None else values @ last


def fit_basis(scaled: Matrix, rng: np.random.Generator, n_measurements: int = 0) -> Basis:
    rows = take_rows(scaled, sample_rows(scaled.shape[0], _TOPIC_SAMPLE, rng))
    mean = np.asarray(rows.mean(0), dtype=np.float32)
    variances, topic_axes = _topic_axes(rows, n_measurements, mean, rng)
    if not len(variances):  # every row is the same
        return Basis(mean, topic_axes, (), np.zeros(0, np.float32), np.zeros((0, 0), np.float32))
    topics = take_rows(rows, sample_rows(rows.shape[0], _AXIS_SAMPLE, rng)) @ topic_axes - mean @ topic_axes
    landmarks = topics[sample_rows(len(topics), constants.N_LANDMARKS, rng)]
    kernels = []
    expansions = [topics]
    maps = [np.eye(len(variances), dtype=np.float32) * np.float32(constants.LINEAR_WEIGHT / np.sqrt(variances.sum()))]
    evening = (variances + variances[: constants.N_WHITENED_TOPICS + 1][-1]) ** -constants.TOPIC_WHITENING
    for span in constants.KERNEL_TOPIC_SPANS:
        weights = (np.exp(-np.arange(len(variances)) / span) * evening).astype(np.float32)
        spread = variances * weights**2
        # Half of a typical topic's variance: nothing among many topics, but with few it keeps a row's size.
        kernel = Kernel(weights, float(spread @ spread / spread.sum() / 2), landmarks)
        kernel = dataclasses.replace(kernel, landmarks=kernel.place(landmarks))
        kernels.append(kernel)
        expansions.append(kernel(topics))
        # Nystroem's map, scaled to a total variance of 1.
        values, vectors = _leading_axes(kernel.similarity(kernel.landmarks), constants.N_LANDMARKS)
        whitening = vectors / np.sqrt(values, dtype=np.float32)
        maps.append(whitening / np.sqrt((expansions[-1] @ whitening).var(0).sum() + np.float32(1e-12)))
    centres = [expansion.mean(0) for expansion in expansions]
    parts = zip(expansions, centres, maps, strict=True)
    joined = np.hstack([(expansion - centre) @ mapping for expansion, centre, mapping in parts])
    _, axes = _leading_axes(joined.T @ joined / len(joined), constants.N_SMOOTH_COLUMNS)
    return Basis(mean, topic_axes, tuple(kernels), np.concatenate(centres), linalg.block_diag(*maps) @ axes)
