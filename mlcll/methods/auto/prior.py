"""The prior's settings, and their choice: a walk over a grid, by leave-one-out likelihood."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from mlcll.methods.auto import constants
from mlcll.methods.auto.design import Design

Axis = Mapping[float, float]  # each value with its log prior probability
Point = tuple[int, ...]

_CARDINALITY_RATIO = 1.35  # between neighbours on the grid
_WORTH_EXPLORING = 1.5  # a point's neighbours are tried if its log posterior is this close to the best


@dataclass(frozen=True)
class Prior:
    """What is believed of every label before its evidence is seen."""

    cardinality: float
    explained: float = 0.65  # the share of a label's latent variance that the features account for
    label_spread: float = 0.2  # the variance of the intercepts
    rare_share: float = 0.05  # the part of `explained` that lies in rare features
    error: float = 0.005  # the chance that an answer is wrong

    def weight_variances(self, design: Design) -> np.ndarray:
        """Return the prior variance of each weight: the intercept, the smooth columns and the rare ones."""
        smooth, rare = np.split(design.population[1:], [design.smooth.shape[1]])
        power = float(np.interp(self.rare_share, *constants.SPECTRUM_POWERS))
        rare_share = self.rare_share if len(rare) else 0.0
        smooth_part = smooth ** (power - 1) * (1 - rare_share) / max((smooth**power).sum(), 1e-30)
        rare_part = np.full(len(rare), rare_share / max(rare.sum(), 1e-3))
        return np.concatenate([[self.label_spread], self.explained * smooth_part, self.explained * rare_part])


def cardinality_axis(lowest: float, highest: float) -> Axis:
    """Return the cardinalities to try, of which the smaller are likelier."""
    count = 1 + int(math.log(max(highest / lowest, 1)) / math.log(_CARDINALITY_RATIO))
    values = (lowest * _CARDINALITY_RATIO**step for step in range(count))
    return {value: -constants.CARDINALITY_DECAY * math.log(value) for value in values}


def choose_prior(
    log_likelihood: Callable[[Prior], float], axes: Mapping[str, Axis], start: Prior, most_fits: int
) -> Prior:
    """Walk over the grid from the point nearest to `start`, and return the posterior mean of the points visited."""
    grid = [np.array(list(axis.items())) for axis in axes.values()]
    log_posteriors: dict[Point, float] = {}

    def settings(point: Point) -> np.ndarray:
        """Return two rows: the point's values, and their log priors."""
        return np.array([axis[index] for axis, index in zip(grid, point, strict=True)]).T

    def prior_at(values: np.ndarray) -> Prior:
        return Prior(**vars(start) | dict(zip(axes, values.tolist(), strict=True)))

    def neighbours(point: Point) -> Iterator[Point]:
        for position, axis in enumerate(grid):
            for index in (point[position] + 1, point[position] - 1):
                other = (*point[:position], index, *point[position + 1 :])
                if 0 <= index < len(axis) and other not in log_posteriors:
                    yield other

    point: Point | None = tuple(
        int(np.abs(axis[:, 0] - getattr(start, name)).argmin()) for name, axis in zip(axes, grid, strict=True)
    )
    while point and len(log_posteriors) < most_fits:
        values, log_priors = settings(point)
        log_posteriors[point] = constants.TEMPERING * (log_likelihood(prior_at(values)) + log_priors.sum())
        least = max(log_posteriors.values()) - _WORTH_EXPLORING
        best_first = sorted(log_posteriors, key=lambda visited: -log_posteriors[visited])
        promising = (visited for visited in best_first if log_posteriors[visited] >= least)
        point = next((neighbour for visited in promising for neighbour in neighbours(visited)), None)
    return prior_at(softmax(list(log_posteriors.values())) @ np.array([settings(point)[0] for point in log_posteriors]))
