"""Which rows can be automated at a promised accuracy, and which go to a person for review.

A row is *right* if its whole set of labels is. Its *certainty* is the probability of that.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaincinv

from mlcll.core.errors import MlcllError
from mlcll.core.layout import aligned
from mlcll.core.structure import Structure
from mlcll.validation.certainty import Certainty

_FEWEST_ROWS = 20
# The level of each threshold's bound. The promise is then kept 95 times in 100, although many thresholds are tried
# and the accuracy of a later batch of rows varies too.
_BOUND_LEVEL = 0.99
_CURVE_SHARES = np.arange(1, 11) / 10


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
        certainty: What gives a row its certainty.
    """

    min_accuracy: float
    threshold: float
    share: float
    accuracy: float
    curve: AccuracyCurve
    certainty: Certainty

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
        return {name: getattr(self, name) for name in ("min_accuracy", "threshold", "share", "accuracy")} | {
            "curve": curve
        }


def pick_automation(
    probabilities: np.ndarray,
    sets: np.ndarray,
    truth: np.ndarray,
    is_known: np.ndarray,
    structure: Structure | None,
    min_accuracy: float,
) -> Automation:
    """Find the lowest threshold above which rows are sure to be right often enough. The arrays are of audited rows."""
    if np.count_nonzero(is_known) < _FEWEST_ROWS:
        raise MlcllError(f"--min-accuracy needs {_FEWEST_ROWS} different rows whose whole set of labels is known")
    is_right = (sets == truth).all(1)
    certainties = np.zeros(len(truth))
    certainty, certainties[is_known] = Certainty.fit(
        probabilities[is_known], sets[is_known], structure, is_right[is_known]
    )
    curve = AccuracyCurve.of(certainties, is_right)
    if not len(places := np.flatnonzero(curve.sure_accuracy >= min_accuracy)):
        best = math.floor(100 * curve.sure_accuracy.max(initial=0)) / 100
        raise MlcllError(
            f"no rows are sure to be wholly right with an accuracy of {min_accuracy:g}; these {len(certainties)} rows "
            f"can show {best:.2f}, and more of them may show more"
        )
    threshold, share, accuracy, _ = (float(values[places[-1]]) for values in curve)
    return Automation(min_accuracy, threshold, share, accuracy, curve, certainty)
