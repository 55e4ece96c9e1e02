"""Which rows can be automated at a promised accuracy, and which go to a person for review.

A row is *right* if its whole set of labels is. Its *certainty* is the model's probability of that.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaincinv

from mlcll.core.errors import MlcllError
from mlcll.core.layout import aligned
from mlcll.core.structure import NONE, Structure

_FEWEST_ROWS = 20
# The level of each threshold's bound. The promise is then kept 95 times in 100, although many thresholds are tried
# and the accuracy of a later batch of rows varies too.
_BOUND_LEVEL = 0.99
_CURVE_SHARES = np.arange(1, 11) / 10


def set_certainties(probabilities: np.ndarray, sets: np.ndarray, structure: Structure | None) -> np.ndarray:
    """Return, for each row of (n, K) probabilities, the probability that its set is the true one."""
    factors = np.where(sets, probabilities, 1 - probabilities)
    if not structure:
        return np.asarray(factors.prod(1))
    # A cell that follows from the set's other cells adds no doubt of its own.
    has_parent = structure.parents != NONE
    lacks_parent = has_parent & ~sets[:, structure.parents]
    has_child = sets @ structure.ancestry > sets
    is_free = ~(lacks_parent | has_child | structure.rivals(sets))
    is_refused_in_group = is_free & ~sets & (structure.groups != NONE)
    none_of_groups = (1 - (probabilities * is_refused_in_group) @ structure.members).clip(min=0)
    return np.asarray(np.where(is_free & ~is_refused_in_group, factors, 1).prod(1) * none_of_groups.prod(1))


class AccuracyCurve(NamedTuple):
    """From the highest threshold down. A row is automated when its certainty reaches the threshold."""

    thresholds: np.ndarray
    automated: np.ndarray  # the share of all rows
    accuracy: np.ndarray  # among those
    sure_accuracy: np.ndarray  # its lower Clopper-Pearson bound

    @classmethod
    def of(cls, certainties: np.ndarray, is_right: np.ndarray) -> "AccuracyCurve":
        """A row of certainty 0 is never automated."""
        order = np.argsort(-certainties, kind="stable")
        ordered = certainties[order]
        ends = np.flatnonzero(ordered > np.append(ordered[1:], 0))
        sizes = ends + 1
        hits = is_right[order].cumsum()[ends]
        bounds = np.nan_to_num(betaincinv(hits, sizes - hits + 1, 1 - _BOUND_LEVEL))
        return cls(ordered[ends], sizes / len(ordered), hits / sizes, bounds)

    def at_tenths(self) -> "AccuracyCurve":
        """Return the points at which about 10%, 20% and so on of the rows are automated."""
        places = np.unique(self.automated.searchsorted(_CURVE_SHARES - 1e-9).clip(max=len(self.automated) - 1))
        return AccuracyCurve(*(values[places] for values in self))


class Automation(NamedTuple):
    """The outcome of `--min-accuracy`.

    Attributes:
        min_accuracy: The promise: the automated rows' whole sets are right at least this often.
        threshold: A row whose certainty is below this needs review.
        share: The share of the audited rows that would be automated.
        accuracy: How often those were right.
        curve: The same for every threshold.
    """

    min_accuracy: float
    threshold: float
    share: float
    accuracy: float
    curve: AccuracyCurve

    def __str__(self) -> str:
        return (
            f"For an accuracy of {self.min_accuracy:g}, {self.share:.0%} of the rows can be automated, and the rest "
            f"need review. The whole set was right on {self.accuracy:.1%} of those here."
        )

    def table(self) -> str:
        points = zip(*self.curve.at_tenths(), strict=True)
        lines = [
            (f"{least:.3f}", f"{share:.0%}", f"{right:.3f}", f"{sure:.3f}") for least, share, right, sure in points
        ]
        return aligned([("certainty", "automated", "accuracy", "can promise"), *lines])

    def to_dict(self) -> dict[str, Any]:
        curve = {name: values.tolist() for name, values in self.curve.at_tenths()._asdict().items()}
        return self._asdict() | {"curve": curve}


def pick_automation(certainties: np.ndarray, is_right: np.ndarray, min_accuracy: float) -> Automation:
    """Return the lowest threshold above which the rows are sure to be right often enough."""
    if len(certainties) < _FEWEST_ROWS:
        raise MlcllError(f"--min-accuracy needs {_FEWEST_ROWS} different rows whose whole set of labels is known")
    curve = AccuracyCurve.of(certainties, is_right)
    if not len(places := np.flatnonzero(curve.sure_accuracy >= min_accuracy)):
        best = math.floor(100 * curve.sure_accuracy.max(initial=0)) / 100
        raise MlcllError(
            f"no rows are sure to be wholly right with an accuracy of {min_accuracy:g}; these {len(certainties)} rows "
            f"can show {best:.2f}, and more of them may show more"
        )
    threshold, share, accuracy, _ = (float(values[places[-1]]) for values in curve)
    return Automation(min_accuracy, threshold, share, accuracy, curve)
