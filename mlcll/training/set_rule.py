"""The published rules that turn scores into sets."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from mlcll.core.errors import require_choice, require_number

RULES = ("minmax", "sigmoid", "raw")


@dataclass(frozen=True)
class SetRule:
    """`minmax` rescales a row's sigmoids to [0, 1] before the threshold; `sigmoid` and `raw` do not."""

    rule: str = "minmax"
    threshold: float = 0.8

    def __post_init__(self) -> None:
        require_choice("rule", self.rule, RULES)
        require_number("threshold", self.threshold, *(() if self.rule == "raw" else (0, 1)))

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        if self.rule == "raw":
            return scores > self.threshold
        f = expit(scores, dtype=np.float64)
        if self.rule == "sigmoid":
            return f > self.threshold
        low = f.min(-1, keepdims=True)
        high = f.max(-1, keepdims=True)
        return f > np.where(high > low, low + self.threshold * (high - low), self.threshold)
