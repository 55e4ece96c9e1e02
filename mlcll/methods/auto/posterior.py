"""The posterior over weights, by approximate message passing (Rangan 2011).

Label j is relevant when a latent value, linear in the design plus noise, is positive. An irrelevant label is
marked with the row's chance, marks / (K - cardinality). Each row meets the model as the other rows see it,
so leave-one-out predictions come free.
"""

import math
from dataclasses import dataclass

import numpy as np

from mlcll.core.tables import row_blocks
from mlcll.methods.auto.design import Design, column_sums

PROBIT_SCALE = 1.7  # sigmoid(1.7 u) is close to the normal distribution function
_LABEL_BLOCK_CELLS = 1 << 24
_CACHE_CELLS = 1 << 16
_SUREST_LOGIT = 12.0
_HIGHEST_CHANCE = 0.999
_LARGEST_MOVE = 1.0


@dataclass(frozen=True)
class Prior:
    cardinality: float
    explained: float  # the share of a label's latent variance that the features account for
    label_spread: float  # the variance of the intercepts
    rare_share: float  # the part of `explained` that lies in rare features; more also flattens the rest

    def weight_variances(self, design: Design) -> np.ndarray:
        smooth, rare = design.variances
        power = float(np.interp(self.rare_share, (0.05, 0.15, 0.4), (1.25, 1.0, 0.7)))
        rare_share = self.rare_share if design.has_rare else 0.0
        smooth_part = smooth ** (power - 1) * (1 - rare_share) / max((smooth**power).sum(), 1e-30)
        rare_part = np.full(len(rare), rare_share / max(rare.sum(), 1e-3))
        return np.concatenate([[self.label_spread], self.explained * smooth_part, self.explained * rare_part])


@dataclass(frozen=True)
class Posterior:
    weights: np.ndarray  # such that design.times(weights) is the logit of p(label | row)
    log_likelihood: float  # of each row's marks, left out in turn
    left_out_logits: np.ndarray  # for the rows asked for


def fit_posterior(
    design: Design, mask: np.ndarray, prior: Prior, complete: bool, iterations: int, rows: np.ndarray | slice = slice(0)
) -> Posterior:
    """Every row of `mask` has a mark. `complete` says that every irrelevant label is marked."""
    n_rows, n_labels = mask.shape
    marks = mask.sum(1)
    chance = np.ones(n_rows) if complete else marks / (n_labels - prior.cardinality)
    chance = np.minimum(chance, _HIGHEST_CHANCE).astype(np.float32)[:, None]
    weights, logits, absent_totals, log_absent = [], [], np.zeros(n_rows), 0.0
    for labels in row_blocks(n_labels, max(n_rows, design.scaled.shape[1]), _LABEL_BLOCK_CELLS):
        marked = np.ascontiguousarray(mask[:, labels])
        solver = _Solver(design, marked, chance, prior, prior.cardinality / n_labels)
        for _ in range(iterations):
            solver.step()
        weights.append(solver.logit_weights())
        logits.append(solver.left_out_logits(rows))
        absent = solver.left_out_absence(slice(None))
        absent_totals += absent.sum(1)
        log_absent += np.log(absent[marked]).sum(dtype=float)
    # Which labels were marked, given how many: comparable across cardinalities.
    return Posterior(np.hstack(weights), float(log_absent - marks @ np.log(absent_totals)), np.hstack(logits))


class _Solver:
    """Some labels' weights, in units of their prior standard deviation. Labels do not interact."""

    def __init__(self, design: Design, marked: np.ndarray, chance: np.ndarray, prior: Prior, density: float) -> None:
        self._design, self._marked, self._chance = design, marked, chance
        variances = prior.weight_variances(design)
        self._deviations = np.sqrt(variances).astype(np.float32)[:, None]
        self._energy = (variances * np.concatenate([[1], *design.variances])).astype(np.float32)
        self._noise = 1 - prior.explained
        self._offset = math.log(density / (1 - density)) / PROBIT_SCALE * math.sqrt(1 + prior.label_spread)
        self._weights = np.zeros((len(variances), marked.shape[1]), dtype=np.float32)
        self._latent = np.full(marked.shape, self._offset, dtype=np.float32)
        self._pull = np.zeros_like(self._latent)  # each row's own pull on its latent values
        self._pull_direction = np.zeros_like(self._latent)
        self._slope, self._information = np.empty_like(self._latent), np.empty_like(self._latent)
        self._uncertainty = np.full(marked.shape[1], self._energy.sum(), dtype=np.float32)
        self._direction = self._scaled_gradient = np.zeros_like(self._weights)
        self._progress = np.full(marked.shape[1], np.inf, dtype=np.float32)

    def _sharpness(self) -> np.ndarray:
        return PROBIT_SCALE / np.sqrt(self._noise + self._uncertainty)

    def left_out_logits(self, rows: np.ndarray | slice) -> np.ndarray:
        """The logit of P(the label is relevant), from the other rows alone."""
        values = self._latent[rows] - self._uncertainty * self._pull[rows]
        values *= self._sharpness()
        return values

    def left_out_absence(self, rows: slice) -> np.ndarray:
        values = self.left_out_logits(rows)
        np.exp(values.clip(-_SUREST_LOGIT, _SUREST_LOGIT, out=values), out=values)
        values += 1
        return np.reciprocal(values, out=values)

    def _meet_marks(self) -> None:
        for rows in row_blocks(len(self._marked), self._marked.shape[1], _CACHE_CELLS):
            absent = self.left_out_absence(rows)
            expected = absent * self._chance[rows]
            steepness = (1 - absent) * self._sharpness()
            gain = steepness / (1 - expected)
            np.multiply(expected - self._marked[rows], gain, out=self._slope[rows])
            np.multiply(expected * steepness, gain, out=self._information[rows])

    def step(self) -> None:
        self._meet_marks()
        posterior_variances = 1 / (1 + self._energy[:, None] * column_sums(self._information))
        gradient = self._deviations * self._design.transposed_times(self._slope) - self._weights
        # Conjugate directions, since the columns are only roughly uncorrelated.
        scaled = posterior_variances * gradient
        carry = (column_sums(gradient * (scaled - self._scaled_gradient)) / self._progress).clip(0, 0.9)
        direction = scaled + carry * self._direction
        self._direction, self._scaled_gradient = direction, scaled
        self._progress = column_sums(gradient * scaled) + 1e-20
        move = self._design.times(self._deviations * direction)
        # The pull takes the same steps as the weights, so leaving a row out is right at every iteration.
        self._pull_direction *= carry
        self._pull_direction += np.subtract(self._slope, self._pull, out=self._slope)
        squares = np.square(move, out=self._slope)
        reach = _LARGEST_MOVE / np.sqrt(column_sums(squares) / len(move) + 1e-20)
        curvature = column_sums(np.square(direction)) + column_sums(
            np.multiply(squares, self._information, out=squares)
        )
        length = (column_sums(gradient * direction) / (curvature + 1e-20)).clip(0, np.minimum(reach, 1.5))
        self._weights += length * direction
        self._latent += np.multiply(move, length, out=move)
        self._pull += np.multiply(self._pull_direction, length, out=move)
        self._uncertainty = self._energy @ posterior_variances

    def logit_weights(self) -> np.ndarray:
        weights = self._deviations * self._weights
        weights[0] += self._offset
        return weights * self._sharpness()
