"""Scoring with trained layers."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mlcll.core.tables import Matrix
from mlcll.methods.base import Scorer
from mlcll.training.set_rule import SetRule


@dataclass(frozen=True)
class NetworkScorer(Scorer, tag="network"):
    """A trained linear model or MLP. It holds no loss, so it loads without the code that trained it."""

    layers: tuple[np.ndarray, ...]  # each (inputs + 1, outputs), bias last, with ReLU between
    rule: str
    threshold: float
    rate: float | None = None  # the learning rate that it was trained with
    tuned: tuple[tuple[str, Any], ...] = ()  # the settings that held-out evidence chose

    def scores(self, features: Matrix) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):  # callers look for a diverged model
            values = features @ self.layers[0][:-1] + self.layers[0][-1]
            for layer in self.layers[1:]:
                values = np.maximum(values, 0) @ layer[:-1] + layer[-1]
        return values

    def sets(self, scores: np.ndarray) -> np.ndarray:
        return SetRule(self.rule, self.threshold)(scores)
