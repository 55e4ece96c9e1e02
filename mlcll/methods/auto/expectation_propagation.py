"""The solver for few answers: expectation propagation, whose time is cubic in a label's answers.

Equation numbers are those of Rasmussen and Williams, Gaussian Processes for Machine Learning, 2006.
"""

from typing import Self

import numpy as np
from scipy import linalg

from mlcll.methods.auto.covariates import weighted_sum
from mlcll.methods.auto.likelihood import AnswerLikelihood
from mlcll.methods.auto.posterior import PROBIT_SCALE, Posterior

_DAMPING = 0.7  # all sites move at once, so each moves only part of the way


class NoisyCovariance:
    """One label's covariance plus diag(1 / precisions), factorised in a form that allows tiny precisions (3.67)."""

    def __init__(self, covariance: np.ndarray, precisions: np.ndarray) -> None:
        self._precisions = precisions
        self._roots = np.sqrt(precisions)[:, None]
        scaled = covariance * self._roots
        scaled *= self._roots.T
        scaled[np.diag_indices_from(scaled)] += 1
        factor = linalg.cholesky(scaled.T, lower=True, overwrite_a=True, check_finite=False)
        self._inverse_factor = linalg.lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]

    def whitened(self, columns: np.ndarray) -> np.ndarray:
        """Return columns whose inner products are those of these columns under the inverse of that matrix."""
        return np.asarray(self._inverse_factor @ (self._roots * columns))

    def solve(self, columns: np.ndarray) -> np.ndarray:
        """Return the inverse of that matrix times these columns."""
        return self._roots * (self._inverse_factor.T @ self.whitened(columns))

    def posterior_variances(self) -> np.ndarray:
        """Return each cell's variance, given all of the sites."""
        return (1 - np.einsum("ij,ij->j", self._inverse_factor, self._inverse_factor)) / self._precisions


class ExpectationPropagation(Posterior):
    """Each label is a Gaussian process on its answered cells. Arrays of cells are in the likelihood's order."""

    likelihood: AnswerLikelihood

    def iterate(self, iterations: int) -> Self:
        shape = self._latent.shape
        covariance = self._design.covariance(self._variances)
        rows, labels = np.unravel_index(self.likelihood.cells, shape)
        by_label = {label: np.flatnonzero(labels == label) for label in np.unique(labels).tolist()}
        values = [np.broadcast_to(covariate.values, shape)[rows, labels] for covariate in self._covariates]
        basis = np.column_stack(values) * self._latent_per_logit
        prior_latent = self._latent[rows, labels].astype(float)
        spread = basis * self._label_scales
        kernels = {
            label: covariance[np.ix_(rows[cells], rows[cells])] + spread[cells] @ spread[cells].T
            for label, cells in by_label.items()
        }
        prior_precision = np.diag([covariate.prior_scale**-2.0 for covariate in self._covariates])
        mean = prior_latent.copy()
        variance = covariance.diagonal()[rows] + (spread**2).sum(1)
        precisions, pulls, alphas = np.zeros((3, len(rows)))  # the sites' tau and nu, and the dual weights
        for _ in range(iterations):
            cavity_variance = 1 / (1 / variance - precisions)  # (3.56)
            cavity_mean = cavity_variance * (mean / variance - pulls)
            sharpness = PROBIT_SCALE / np.sqrt(self._noise + cavity_variance)
            slopes, information = self.likelihood.derivatives_of_cells(sharpness * cavity_mean)
            curvature = information * sharpness**2
            room = 1 - cavity_variance * curvature  # above 0, as the information is at most 1 / 4
            precisions += _DAMPING * (curvature / room - precisions)  # (3.59)
            pulls += _DAMPING * ((sharpness * slopes + cavity_mean * curvature) / room - pulls)
            residuals = pulls / precisions - prior_latent
            sites = {label: NoisyCovariance(kernels[label], precisions[cells]) for label, cells in by_label.items()}
            weighted = np.empty_like(basis)
            for label, cells in by_label.items():
                weighted[cells] = sites[label].solve(basis[cells])
            step = np.linalg.solve(prior_precision + basis.T @ weighted, weighted.T @ residuals)  # (2.41)
            for label, cells in by_label.items():
                alphas[cells] = sites[label].solve((residuals[cells] - basis[cells] @ step)[:, None])[:, 0]
                mean[cells] = prior_latent[cells] + basis[cells] @ step + kernels[label] @ alphas[cells]
                variance[cells] = sites[label].posterior_variances() + 1e-9
        self._coefficients += step
        np.add.at(self._label_coefficients.T, labels, alphas[:, None] * spread * self._label_scales)
        self._influence[rows, labels] = alphas
        self._weights = self._deviations * self._design.transposed_times(self._influence)
        changes = (step[:, None] + self._label_coefficients) * self._latent_per_logit
        self._latent += weighted_sum(self._covariates, changes) + covariance @ self._influence
        # What the answers take from a row's variance, on average over the table. The rare columns lose next to none.
        columns = np.column_stack([np.ones(shape[0]), self._design.smooth])
        columns *= np.sqrt(self._variances * self._signal)[: columns.shape[1]]
        for label, cells in by_label.items():
            self._variance[label] -= np.square(sites[label].whitened(columns[rows[cells]])).sum()
        self._influence[rows, labels] *= cavity_variance / self._variance[labels]
        return self
