"""LIFT (Zhang and Wu 2015): an SVM per label, on distances to that label's own cluster centres."""

import math
import warnings
from dataclasses import dataclass

import numpy as np
from scipy.special import expit
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.metrics.pairwise import euclidean_distances

from mlcll.core.errors import require_integer, require_number, require_positive
from mlcll.core.evidence import EvidenceTable
from mlcll.core.seeds import child_seed
from mlcll.core.storable import Storable
from mlcll.core.tables import Matrix
from mlcll.methods.base import Method, Scorer

_STEP = 0.1  # the SVM's learning rate, before it is divided by the mean squared length of its inputs
_CERTAIN = 40.0  # a logit whose sigmoid is 0 or 1


def _distances(features: Matrix, centres: np.ndarray) -> np.ndarray:
    if not len(centres):
        return np.zeros((features.shape[0], 0))
    return euclidean_distances(features.astype(np.float64), centres.astype(np.float64))


@dataclass(frozen=True)
class LabelModel(Storable, tag="lift_label"):
    """The SVM and its Platt scaling, folded into one logit."""

    centres: np.ndarray
    weights: np.ndarray
    intercept: float


@dataclass(frozen=True)
class LiftScorer(Scorer, tag="lift"):
    labels: tuple[LabelModel, ...]

    def scores(self, features: Matrix) -> np.ndarray:
        logits = [_distances(features, label.centres) @ label.weights + label.intercept for label in self.labels]
        return expit(np.column_stack(logits))


def _platt(margins: np.ndarray, positive: np.ndarray) -> tuple[float, float]:
    """Return the slope and offset of a sigmoid that is fitted to Platt's smoothed targets."""
    n_positive = positive.sum()
    n_negative = (~positive).sum()
    target = np.where(positive, (n_positive + 1) / (n_positive + 2), 1 / (n_negative + 2))
    mean = margins.mean()
    spread = max(margins.std(), 1e-12)
    twice = np.tile((margins - mean) / spread, 2)[:, None]
    fitted = LogisticRegression(C=1e6).fit(twice, np.repeat([1, 0], len(margins)), np.append(target, 1 - target))
    slope = fitted.coef_.item() / spread
    return slope, fitted.intercept_.item() - slope * mean


@dataclass(frozen=True)
class LIFT(Method):
    ratio: float = 0.1
    cost: float = 1.0
    passes: int = 20

    def __post_init__(self) -> None:
        require_number("method.ratio", self.ratio, 1e-6, 1)
        require_positive("method.cost", self.cost)
        require_integer("method.passes", self.passes, 1)

    def learn(self, table: EvidenceTable, seed: int) -> Scorer:
        # Duplicate rows give k-means too few distinct centres.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            labels = [
                self._label(table.features, ~marked, child_seed(seed, "lift", j))
                for j, marked in enumerate(table.mask.T)
            ]
        return LiftScorer(tuple(labels))

    def _label(self, features: Matrix, candidate: np.ndarray, seed: int) -> LabelModel:
        """Train the model of one label. `candidate` says which rows have it as a candidate."""
        parts = np.flatnonzero(candidate), np.flatnonzero(~candidate)
        clusters = math.ceil(round(self.ratio * min(map(len, parts)), 9))
        if not clusters:
            return LabelModel(np.zeros((0, features.shape[1])), np.zeros(0), _CERTAIN if candidate[0] else -_CERTAIN)
        means = KMeans(clusters, init="random", n_init=1, random_state=seed)
        centres = np.vstack([means.fit(features[rows]).cluster_centers_ for rows in parts])
        distances = _distances(features, centres)
        # Centring only moves the intercept, and the solver needs far fewer passes.
        middle = distances.mean(0)
        distances -= middle
        # The SVM's own objective. Dual solvers crawl here, as nearly every row sits on the margin.
        svm = SGDClassifier(
            loss="hinge",
            alpha=1 / (self.cost * len(candidate)),
            learning_rate="constant",
            eta0=_STEP / max(np.square(distances).sum(1).mean(), 1.0),
            average=True,
            max_iter=self.passes,
            tol=None,
            random_state=seed,
        ).fit(distances, candidate)
        slope, offset = _platt(distances @ svm.coef_[0], candidate)
        weights = slope * svm.coef_[0]
        return LabelModel(centres, weights, float(offset - middle @ weights))
