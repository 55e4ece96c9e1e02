"""A prior mean for every cell: a weighted sum of covariates, whose coefficients all labels share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mlcll.core.tables import Matrix, dense
from mlcll.methods.auto.likelihood import Likelihood

_LARGEST_MOVE = 1.5  # in logits, as a root mean square: Newton's method overshoots on longer steps


@dataclass(frozen=True)
class Covariate:
    """Values that may predict the logits, with a normal prior on their coefficient."""

    values: Matrix  # (n, K), or of size 1 along an axis on which they do not vary
    prior_mean: float
    prior_scale: float  # a standard deviation
    label_scale: float = 0.0  # the standard deviation of one label's coefficient around the shared one
    centre: np.ndarray | float = 0.0  # (K,): is subtracted from the values

    def take(self, rows: np.ndarray | slice, labels: np.ndarray | slice = slice(None)) -> "Covariate":
        """Return the covariate on some of the cells, dense and centred, as fitting needs it."""
        n_rows, n_labels = self.values.shape
        values = self.values[rows] if n_rows > 1 else self.values
        if n_labels > 1:
            values = values[:, labels]
            centre = np.broadcast_to(self.centre, n_labels)[labels]
        else:
            centre = np.asarray(self.centre)
        return replace(self, values=np.subtract(dense(values), centre, dtype=np.float32, order="C"), centre=0.0)


def constant(prior_mean: float, prior_scale: float) -> Covariate:
    """Return a covariate that shifts every cell alike."""
    return Covariate(np.ones((1, 1), np.float32), prior_mean, prior_scale)


def weighted_sum(covariates: Sequence[Covariate], coefficients: np.ndarray) -> np.ndarray:
    """Return the sum, in a shape that broadcasts to (n, K). A coefficient is a number, or one for each label."""
    pairs = zip(covariates, coefficients, strict=True)
    terms = (np.asarray(coefficient, np.float32) * covariate.values for covariate, coefficient in pairs)
    return sum(terms, np.zeros((1, 1), np.float32))


def newton_step(
    covariates: Sequence[Covariate], coefficients: np.ndarray, slopes: np.ndarray, information: np.ndarray
) -> np.ndarray:
    """Return the change in the coefficients, given the cells' slopes and information per unit of the weighted sum."""
    values = [np.broadcast_to(covariate.values, slopes.shape) for covariate in covariates]
    precisions = np.array([covariate.prior_scale**-2 for covariate in covariates])
    gradient = np.array([np.einsum("ij,ij->", cells, slopes) for cells in values])
    gradient = gradient - precisions * (coefficients - [covariate.prior_mean for covariate in covariates])
    weighted_values = (information * cells for cells in values)
    observed = np.array([[np.einsum("ij,ij->", weighted, cells) for cells in values] for weighted in weighted_values])
    step = np.linalg.solve(observed + np.diag(precisions), gradient)
    move = np.sqrt(max(step @ observed @ step, 0) / (information.sum() + 1e-20))
    return step / max(1, move / _LARGEST_MOVE)


def regress(
    covariates: Sequence[Covariate], likelihood: Likelihood, shape: tuple[int, int], steps: int = 4
) -> np.ndarray:
    """Return the likeliest coefficients if the covariates alone made the logits."""
    coefficients = np.array([covariate.prior_mean for covariate in covariates])
    slopes, information = np.empty((2, *shape), np.float32)
    for _ in range(steps):
        likelihood.derivatives(np.broadcast_to(weighted_sum(covariates, coefficients), shape), slopes, information)
        coefficients += newton_step(covariates, coefficients, slopes, information)
    return coefficients
