"""The solver for much evidence: approximate message passing (Rangan 2011), whose time is linear in the rows."""

from typing import Self

import numpy as np

from mlcll.core.threads import for_each, in_threads
from mlcll.methods.auto.covariates import newton_step, weighted_sum
from mlcll.methods.auto.design import column_sums
from mlcll.methods.auto.likelihood import cache_blocks
from mlcll.methods.auto.posterior import TINY, Posterior

# The likelihood is far from quadratic, so a step is limited: in the latent values' root mean square change, and in
# its length beside Newton's.
_LARGEST_MOVE = 1.0
_LONGEST_STEP = 1.5


class MessagePassing(Posterior):
    def iterate(self, iterations: int) -> Self:
        self._signal_here = (self._variances * self._design.mean_squares).astype(np.float32)[:, None]
        self._slopes = np.empty_like(self._latent)
        self._information = np.empty_like(self._latent)
        self._blocks = cache_blocks(self._latent)
        self._step_coefficients()
        for iteration in range(iterations):
            if iteration % 2 == 0:  # the few coefficients settle sooner than the weights
                self._step_coefficients()
            self._step_weights()
        return self

    def _differentiate(self) -> None:
        logits = self._slopes
        for_each(lambda rows: np.copyto(logits[rows], self._logits_without(self._influence, rows)), self._blocks)
        self.likelihood.derivatives(logits, self._slopes, self._information)

    def _step_coefficients(self) -> None:
        if self._covariates:
            self._differentiate()
            self._slopes *= self.mean_gain
            self._information *= self.mean_gain**2
            step = newton_step(self._covariates, self._coefficients, self._slopes, self._information)
            self._coefficients += step
            self._latent += weighted_sum(self._covariates, step * self._latent_per_logit)
            for place in np.flatnonzero(self._label_scales).tolist():
                self._step_label_coefficients(place)

    def _step_label_coefficients(self, place: int) -> None:
        self._differentiate()
        values = self._covariates[place].values
        coefficients = self._label_coefficients[place]
        gain = self.mean_gain
        precision = self._label_scales[place] ** -2
        curvature = _column_dots(values * values, self._information) * gain**2 + precision
        step = (_column_dots(values, self._slopes) * gain - precision * coefficients) / curvature
        coefficients += step
        self._latent += values * (step * self._latent_per_logit).astype(np.float32)

    def _step_weights(self) -> None:
        self._differentiate()
        sharpness = self._sharpness
        information = sum(in_threads(lambda rows: column_sums(self._information[rows]), self._blocks))
        remaining = 1 / (1 + self._signal_here * (information * sharpness**2))
        gradient = self._design.transposed_times(self._slopes)
        gradient *= self._deviations * sharpness
        gradient -= self._weights
        # No momentum: the variance follows the weights, and with it the two swing instead of settling.
        direction = remaining * gradient
        move = self._information  # which is used up a band at a time, so that no further array is needed

        def sizes(rows: slice, values: np.ndarray) -> np.ndarray:
            squares = np.square(values)
            sums = np.array([column_sums(squares), column_sums(np.multiply(squares, move[rows], out=squares))])
            move[rows] = values
            return sums

        size, weighted_size = np.sum(
            list(self._design.by_bands(self._design.split(self._deviations * direction), sizes)), 0
        )
        reach = _LARGEST_MOVE / np.sqrt(size / len(move) + TINY)
        curvature = _column_dots(direction, direction) + weighted_size * sharpness**2
        length = (_column_dots(gradient, direction) / (curvature + TINY)).clip(0, np.minimum(reach, _LONGEST_STEP))
        self._weights += length * direction

        def advance(rows: slice) -> None:
            self._latent[rows] += move[rows] * length
            # The influence takes the same step as the weights, so leaving a row out is right at every iteration.
            self._influence[rows] += (self._slopes[rows] * sharpness - self._influence[rows]) * length

        for_each(advance, self._blocks)
        self._variance = self._signal @ remaining


def _column_dots(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", left, right)
