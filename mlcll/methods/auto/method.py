"""Fitting `auto`, and scoring with it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import expit, logit

from mlcll.core.errors import MlcllError, require_number, require_positive
from mlcll.core.evidence import EvidenceTable
from mlcll.core.seeds import generator
from mlcll.core.tables import MIN_LABELS, Matrix, row_blocks, take_rows
from mlcll.datasets.folds import TrainingRows
from mlcll.methods.auto.basis import Basis, fit_basis, sample_rows
from mlcll.methods.auto.calibration import calibrate, choose_threshold
from mlcll.methods.auto.design import Design
from mlcll.methods.auto.posterior import fit_posterior
from mlcll.methods.auto.scaling import Scaler
from mlcll.methods.auto.search import choose_prior
from mlcll.methods.base import Method, Scorer
from mlcll.stack.watcher import Watcher

_SEARCH_CELLS, _SEARCH_ROWS = 2_000_000, 30_000
_SEARCH_ITERATIONS, _FINAL_ITERATIONS = 6, 12


@dataclass(frozen=True)
class AutoScorer(Scorer, tag="auto"):
    """Scores are logits, which keep their order where probabilities would round to 0 or 1."""

    scaler: Scaler
    basis: Basis
    smooth_weights: np.ndarray
    feature_weights: np.ndarray
    intercept: np.ndarray
    cardinality: float
    threshold: float
    gives_probabilities: ClassVar[bool] = True

    def scores(self, features: Matrix) -> np.ndarray:
        logits = np.empty((features.shape[0], len(self.intercept)), dtype=np.float32)
        for rows in row_blocks(len(logits), max(len(self.basis.rotation), len(self.intercept))):
            scaled = self.scaler.transform(features[rows])
            logits[rows] = self.basis.transform(scaled) @ self.smooth_weights + scaled @ self.feature_weights
        return logits + self.intercept

    def figures(self, scores: np.ndarray) -> np.ndarray:
        return expit(scores, dtype=np.float64)

    def sets(self, scores: np.ndarray) -> np.ndarray:
        return self.figures(scores) > self.threshold


@dataclass(frozen=True)
class Auto(Method):
    cardinality: float | None = None
    threshold: float | None = None
    complete: bool = False  # every irrelevant label of a row is marked
    selection = "complementary"

    def __post_init__(self) -> None:
        if self.cardinality is not None:
            require_positive("cardinality", self.cardinality)
        if self.threshold is not None:
            require_number("threshold", self.threshold, 0, 1)

    def fit_folds(
        self, table: EvidenceTable, folds: Sequence[TrainingRows], watcher: Watcher | None = None
    ) -> Iterator[Scorer]:
        n_labels = table.mask.shape[1]
        if self.cardinality is not None and self.cardinality > n_labels - 1:
            raise MlcllError(
                f"cardinality must be at most {n_labels - 1} with {n_labels} labels, got {self.cardinality}"
            )
        for fold in folds:
            fold.marked(table.mask)  # rows without marks stay, for the basis, but there must be some with
            yield self.learn(table.take(fold.rows), fold.seed)

    def learn(self, table: EvidenceTable, seed: int) -> Scorer:
        rng, marked = generator(seed, "auto"), np.flatnonzero(table.mask.any(1))
        scaler = Scaler.fit(table.features)
        scaled = scaler.transform(table.features)
        basis = fit_basis(scaled, rng)
        scaled, mask = take_rows(scaled, marked), take_rows(table.mask, marked)
        design = Design(basis, basis.transform(scaled), scaled)
        # A label that is never marked was more likely never offered than always true.
        offered = mask.any(0)
        if self.complete or offered.sum() < MIN_LABELS:
            offered[:] = True
        share = float(offered.mean())
        known = float((~mask).sum() / len(mask)) if self.complete else self.cardinality
        known = None if known is None else max(known * share, 1e-3)
        fitted, cardinality, threshold = self._fit_weights(design, mask if share == 1 else mask[:, offered], known, rng)
        weights = np.zeros((len(fitted), len(offered)), dtype=np.float32)
        weights[:, offered], weights[0, ~offered] = fitted, logit(cardinality / offered.sum())
        intercept, smooth_weights, feature_weights = design.split(weights)
        threshold = threshold if self.threshold is None else self.threshold
        return AutoScorer(scaler, basis, smooth_weights, feature_weights, intercept, cardinality / share, threshold)

    def _fit_weights(
        self, design: Design, mask: np.ndarray, cardinality: float | None, rng: np.random.Generator
    ) -> tuple[np.ndarray, float, float]:
        """Calibrated weights, the cardinality and a threshold."""
        sample = sample_rows(len(mask), min(_SEARCH_ROWS, math.ceil(_SEARCH_CELLS / mask.shape[1])), rng)
        some, their_marks = design.take(sample), mask[sample]
        prior = choose_prior(
            lambda prior: fit_posterior(some, their_marks, prior, self.complete, _SEARCH_ITERATIONS).log_likelihood,
            their_marks,
            cardinality,
        )
        posterior = fit_posterior(design, mask, prior, self.complete, _FINAL_ITERATIONS, sample)
        scale = calibrate(posterior.left_out_logits, their_marks, cardinality, self.complete)
        weights = scale.slope * posterior.weights
        weights[0] += scale.shift
        threshold = choose_threshold(expit(scale.slope * posterior.left_out_logits + scale.shift))
        return weights, scale.cardinality, threshold
