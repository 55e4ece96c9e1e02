"""Expectation propagation for K Gaussian processes that share the coefficients of their prior mean.

Equation numbers are those of Rasmussen and Williams, Gaussian Processes for Machine Learning, 2006.
"""

import math
from dataclasses import dataclass, field

import numpy as np
from scipy.special import ndtr

_SWEEPS = 8
_STEP = 0.7  # all sites move at once, so each moves only part of the way
# An answer that looks wrong asks for a negative site precision, which would break the factorisation.
_LEAST_CURVATURE = 1e-4


@dataclass
class Process:
    """One label's m answered cells. A cell holds the label if its latent value plus unit noise is positive."""

    covariance: np.ndarray  # (m, m), K in the book
    basis: np.ndarray  # (m, J), H: the prior mean is basis @ coefficients
    presence: np.ndarray  # (m,): the chance that the cell holds the label, by its own answers alone
    # Set by `propagate`: the posterior has the mean H b + K alpha and the covariance K - K B K.
    alpha: np.ndarray = field(init=False)
    B: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        self._tau, self._nu = np.zeros((2, len(self.presence)))
        self.alpha, self.B = np.zeros_like(self._tau), np.zeros_like(self.covariance)

    def update_sites(self, coefficients: np.ndarray) -> None:
        mean = self.basis @ coefficients + self.covariance @ self.alpha
        variance = self.covariance.diagonal() - ((self.covariance @ self.B) * self.covariance).sum(1) + 1e-9
        cavity_variance = 1 / (1 / variance - self._tau)  # (3.56)
        cavity_mean = cavity_variance * (mean / variance - self._nu)
        spread = np.sqrt(1 + cavity_variance)
        z, lean = cavity_mean / spread, 2 * self.presence - 1
        ratio = lean * np.exp(-z * z / 2) / math.sqrt(2 * math.pi) / (1 - self.presence + lean * ndtr(z))
        curvature = np.maximum(ratio * (ratio + z) / spread**2, _LEAST_CURVATURE)  # (3.58)
        room = np.maximum(1 - cavity_variance * curvature, 1 / spread**2)
        self._tau += _STEP * (curvature / room - self._tau)  # (3.59)
        self._nu += _STEP * ((ratio / spread + cavity_mean * curvature) / room - self._nu)
        self.B = shrinkage(self.covariance, self._tau)

    @property
    def site_means(self) -> np.ndarray:
        return self._nu / self._tau


def shrinkage(covariance: np.ndarray, precisions: np.ndarray) -> np.ndarray:
    """(m, m): the inverse of covariance + diag(1 / precisions), in a form that allows precisions of 0 (3.67)."""
    roots = np.sqrt(precisions)
    return roots[:, None] * np.linalg.inv(np.eye(len(roots)) + roots[:, None] * covariance * roots) * roots


def propagate(processes: list[Process], prior_mean: np.ndarray, prior_spread: np.ndarray) -> np.ndarray:
    """Fit the processes in place, and return the J shared coefficients at their posterior mean."""
    coefficients, answered = prior_mean, [process for process in processes if len(process.presence)]
    for _ in range(_SWEEPS):
        precision, pull = np.diag(prior_spread**-2.0), prior_mean * prior_spread**-2.0
        for process in answered:
            process.update_sites(coefficients)
            weighted = process.basis.T @ process.B
            precision += weighted @ process.basis
            pull += weighted @ process.site_means
        coefficients = np.linalg.solve(precision, pull)  # (2.41)
        for process in answered:
            process.alpha = process.B @ (process.site_means - process.basis @ coefficients)
    return coefficients
