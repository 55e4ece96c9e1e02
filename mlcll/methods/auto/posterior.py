"""The posterior over weights, by approximate message passing (Rangan 2011). docs/auto.md has the equations.

A label is relevant when a latent value, linear in the design, plus noise is positive. Each row meets the model as the
other rows see it, so leave-one-out predictions come free.
"""

import math
from collections.abc import Sequence

import numpy as np

from mlcll.methods.auto.design import Design, column_sums
from mlcll.methods.auto.guides import Guide, newton_step, weighted_sum
from mlcll.methods.auto.likelihood import Likelihood
from mlcll.methods.auto.prior import Prior

PROBIT_SCALE = 1.7  # sigmoid(1.7 u) is close to the normal distribution function
# The likelihood is far from quadratic, so a step is limited: in the latent values' root mean square change, and in
# its length beside Newton's.
_LARGEST_MOVE, _LONGEST_STEP = 1.0, 1.5
# The labels' functions are noisy, so their regression on each other is shrunk, and only partly followed.
_SHARING, _SHARING_RIDGE = 0.25, 0.3
_TINY = 1e-20  # keeps 0 / 0 at 0 for a label without evidence


class Posterior:
    """Some labels' weights, in units of their prior standard deviation. Labels interact only through the guides."""

    def __init__(
        self,
        design: Design,
        likelihood: Likelihood,
        prior: Prior,
        offsets: np.ndarray,
        guides: Sequence[Guide] = (),
    ) -> None:
        """`offsets`, (n, labels), is the part of the prior mean that is fixed, in logits."""
        self._design, self.likelihood, self._guides = design, likelihood, guides
        variances = prior.weight_variances(design)
        self._deviations = np.sqrt(variances).astype(np.float32)[:, None]
        self._signal = (variances * design.population).astype(np.float32)
        self._signal_here = (variances * design.mean_squares).astype(np.float32)[:, None]
        self._noise = 1 - prior.explained
        self._latent_per_logit = math.sqrt(self._noise + self._signal.sum()) / PROBIT_SCALE
        self._coefficients = np.array([guide.expected for guide in guides])
        self._latent = (offsets + weighted_sum(guides, self._coefficients)) * np.float32(self._latent_per_logit)
        self._weights = np.zeros((len(variances), offsets.shape[1]), dtype=np.float32)
        self._influence = np.zeros_like(self._latent)
        self._slopes, self._information = np.empty_like(self._latent), np.empty_like(self._latent)
        self._uncertainty = np.full(offsets.shape[1], self._signal.sum(), dtype=np.float32)

    def iterate(self, iterations: int) -> "Posterior":
        """Move toward the fixed point."""
        self._step_guides()
        for iteration in range(iterations):
            if iteration % 2 == 0:  # the few coefficients settle sooner than the weights
                self._step_guides()
            self._step_weights()
        return self

    def share_between_labels(self) -> None:
        """Move each label's function toward what the other labels' functions predict of it."""
        covariance = self._weights[1:].T @ (self._signal[1:, None] * self._weights[1:])
        ridge = _SHARING_RIDGE * covariance.diagonal().mean() + _TINY
        precision = np.linalg.inv(covariance + ridge * np.eye(len(covariance)))
        mixing = (_SHARING * (np.eye(len(precision)) - precision / precision.diagonal())).astype(np.float32)
        change = self._weights @ mixing
        change[0] = 0
        self._weights += change
        self._latent += self._design.times(self._deviations * change)
        self._influence += (self._influence * self._uncertainty) @ mixing / self._uncertainty

    @property
    def _sharpness(self) -> np.ndarray:
        return PROBIT_SCALE / np.sqrt(self._noise + self._uncertainty)

    @property
    def mean_gain(self) -> np.ndarray:
        """(labels,): the logits that one logit of prior mean has become."""
        return self._sharpness * np.float32(self._latent_per_logit)

    @property
    def coefficients(self) -> np.ndarray:
        """(guides, labels), in logits."""
        return self._coefficients[:, None] * self.mean_gain

    @property
    def weights(self) -> np.ndarray:
        """(columns, labels): `design.times(weights)` is the logit, less the prior mean's part."""
        return self._deviations * self._weights * self._sharpness

    def left_out_logits(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """(rows, labels): the logits from the other rows alone, a row's copies not being among them."""
        return self._logits_without(self._design.summed_over_copies(self._influence), rows)

    def _logits_without(self, influence: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        values = influence[rows] * -self._uncertainty
        values += self._latent[rows]
        values *= self._sharpness
        return values

    def _meet_evidence(self) -> None:
        self.likelihood.meet(self._logits_without(self._influence), self._slopes, self._information)

    def _step_guides(self) -> None:
        if self._guides:
            self._meet_evidence()
            self._slopes *= self.mean_gain
            self._information *= self.mean_gain**2
            step = newton_step(self._guides, self._coefficients, self._slopes, self._information)
            self._coefficients += step
            self._latent += weighted_sum(self._guides, step * self._latent_per_logit)

    def _step_weights(self) -> None:
        self._meet_evidence()
        sharpness = self._sharpness
        self._slopes *= sharpness
        remaining = 1 / (1 + self._signal_here * (column_sums(self._information) * sharpness**2))
        gradient = self._design.transposed_times(self._slopes)
        gradient *= self._deviations
        gradient -= self._weights
        # No momentum: the uncertainty follows the weights, and with it the two swing instead of settling.
        direction = remaining * gradient
        move = self._design.times(self._deviations * direction)
        squares = np.square(move)
        reach = _LARGEST_MOVE / np.sqrt(column_sums(squares) / len(move) + _TINY)
        curvature = _column_dots(direction, direction) + _column_dots(squares, self._information) * sharpness**2
        length = (_column_dots(gradient, direction) / (curvature + _TINY)).clip(0, np.minimum(reach, _LONGEST_STEP))
        self._weights += length * direction
        self._latent += np.multiply(move, length, out=move)
        # The influence takes the same step as the weights, so leaving a row out is right at every iteration.
        self._slopes -= self._influence
        self._influence += np.multiply(self._slopes, length, out=move)
        self._uncertainty = self._signal @ remaining


def _column_dots(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", left, right)
