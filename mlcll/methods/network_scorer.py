"""Scoring with trained layers, and the published rules that turn scores into sets."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from mlcll.core.errors import require_choice, require_number
from mlcll.core.tables import Matrix
from mlcll.methods.base import Scorer


@dataclass(frozen=True)
class SetRule:
    """`minmax` rescales a row's sigmoids to [0, 1] before the threshold; `sigmoid` and `raw` do not."""

    rule: str = "minmax"
    threshold: float = 0.8

    def __post_init__(self) -> None:
        require_choice("rule", self.rule, ("minmax", "sigmoid", "raw"))
        require_number("threshold", self.threshold, *(() if self.rule == "raw" else (0, 1)))

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        if self.rule == "raw":
            return scores > self.threshold
        f = expit(scores, dtype=np.float64)
        if self.rule == "sigmoid":
            return f > self.threshold
        low, high = f.min(-1, keepdims=True), f.max(-1, keepdims=True)
        return f > np.where(high > low, low + self.threshold * (high - low), self.threshold)


@dataclass(frozen=True)
class NetworkScorer(Scorer, tag="network"):
    """A trained linear model or MLP. It holds no loss, so it loads without the code that trained it."""

    layers: tuple[np.ndarray, ...]  # each (inputs + 1, outputs), bias last, with ReLU between
    rule: str
    threshold: float
    rate: float | None = None
    tuned: tuple[tuple[str, Any], ...] = ()  # the settings of the loss that held-out evidence chose

    def scores(self, features: Matrix) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):  # callers look for a diverged model
            values = features @ self.layers[0][:-1] + self.layers[0][-1]
            for layer in self.layers[1:]:
                values = np.maximum(values, 0) @ layer[:-1] + layer[-1]
        return values

    def sets(self, scores: np.ndarray) -> np.ndarray:
        return SetRule(self.rule, self.threshold)(scores)
