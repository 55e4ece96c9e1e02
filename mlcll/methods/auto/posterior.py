"""The posterior over some labels' weights, whichever solver finds it. docs/model.md has the equations.

A label is relevant when a latent value, linear in the design, plus noise is positive. Both solvers judge each cell by
what the other rows say of it, so leave-one-out predictions come free.
"""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np

from mlcll.methods.auto.covariates import Covariate, weighted_sum
from mlcll.methods.auto.design import Design
from mlcll.methods.auto.likelihood import Likelihood
from mlcll.methods.auto.prior import Prior

PROBIT_SCALE = 1.7  # sigmoid(1.7 u) is close to the normal distribution function
TINY = 1e-20  # keeps 0 / 0 at 0 for a label without evidence


class Posterior:
    """Weights are kept in units of their prior standard deviation. A solver supplies `iterate`."""

    def __init__(
        self,
        design: Design,
        likelihood: Likelihood,
        prior: Prior,
        offsets: np.ndarray,
        covariates: Sequence[Covariate] = (),
    ) -> None:
        """`offsets`, (n, labels), is the part of the prior mean that is fixed, in logits."""
        self._design = design
        self.likelihood = likelihood
        self._covariates = covariates
        self._variances = prior.weight_variances(design)
        self._deviations = np.sqrt(self._variances).astype(np.float32)[:, None]
        self._signal = (self._variances * design.population).astype(np.float32)
        self._noise = 1 - prior.explained
        self._latent_per_logit = math.sqrt(self._noise + self._signal.sum()) / PROBIT_SCALE
        self._coefficients = np.array([covariate.prior_mean for covariate in covariates])
        self._label_scales = np.array([covariate.label_scale for covariate in covariates])
        self._label_coefficients = np.zeros((len(covariates), offsets.shape[1]))
        self._latent = (offsets + weighted_sum(covariates, self._coefficients)) * np.float32(self._latent_per_logit)
        self._weights = np.zeros((len(self._variances), offsets.shape[1]), dtype=np.float32)
        self._influence = np.zeros_like(self._latent)  # how far a cell moves its own latent value, per variance
        self._variance = np.full(offsets.shape[1], self._signal.sum(), dtype=np.float32)  # of a row's latent value

    def iterate(self, iterations: int) -> Self:
        """Move toward the fixed point."""
        raise NotImplementedError

    @property
    def _sharpness(self) -> np.ndarray:
        return PROBIT_SCALE / np.sqrt(self._noise + self._variance)

    @property
    def mean_gain(self) -> np.ndarray:
        """For each label, how many logits of the posterior one logit of the prior mean has become."""
        return self._sharpness * np.float32(self._latent_per_logit)

    @property
    def coefficients(self) -> np.ndarray:
        """The (covariates, labels) coefficients, in logits."""
        return (self._coefficients[:, None] + self._label_coefficients) * self.mean_gain

    @property
    def weights(self) -> np.ndarray:
        """The (columns, labels) weights. The design times these gives the logits, without the prior mean's part."""
        return self._deviations * self._weights * self._sharpness

    def left_out_logits(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return (rows, labels) logits, each without the evidence on that row and on its copies."""
        return self._logits_without(self._design.summed_over_copies(self._influence), rows)

    def _logits_without(self, influence: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        values = influence[rows] * -self._variance
        values += self._latent[rows]
        values *= self._sharpness
        return values
