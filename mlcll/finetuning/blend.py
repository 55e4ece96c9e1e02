"""Weighing several models' logits by how well they predict evidence.

Evidence of any kind is given as a *log ratio* for each cell: how much likelier what was observed is if the row has the
label than if it lacks it. It is positive for a yes, negative for a no or a mark, and 0 where nothing was observed.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from mlcll.methods.auto.constants import Normal


def log_likelihoods(logits: np.ndarray, log_ratios: np.ndarray) -> np.ndarray:
    """Return each cell's log-likelihood, up to a constant that no model affects."""
    return np.asarray(np.logaddexp(0, logits + log_ratios) - np.logaddexp(0, logits))


def blend(terms: Sequence[np.ndarray | float], coefficients: np.ndarray) -> np.ndarray:
    """Return the weighted sum of terms, each of which is (n, K) or a number."""
    return np.asarray(sum(np.float32(weight) * term for weight, term in zip(coefficients, terms, strict=True)))


def fit_blend(terms: Sequence[np.ndarray | float], priors: Sequence[Normal], log_ratios: np.ndarray) -> np.ndarray:
    """Return the likeliest coefficients of the terms, for their weighted sum to be the cells' logits."""
    from scipy.optimize import minimize

    is_observed = log_ratios != 0
    observed = log_ratios[is_observed].astype(float)
    values = np.column_stack([np.broadcast_to(term, log_ratios.shape)[is_observed] for term in terms]).astype(float)
    means = np.array([prior.mean for prior in priors])
    precisions = np.array([prior.scale for prior in priors]) ** -2

    def loss_and_gradient(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        logits = values @ coefficients
        deviations = coefficients - means
        loss = precisions @ deviations**2 / 2 - log_likelihoods(logits, observed).sum()
        return loss, precisions * deviations - (expit(logits + observed) - expit(logits)) @ values

    return np.asarray(minimize(loss_and_gradient, means, jac=True, method="L-BFGS-B").x)
