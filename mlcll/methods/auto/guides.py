"""A prior mean for every cell: a weighted sum of guides, whose coefficients all labels share."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mlcll.core.tables import Matrix, dense
from mlcll.methods.auto.likelihood import Likelihood

_LARGEST_MOVE = 1.5  # in logits, as a root mean square: Newton's method overshoots on longer steps


@dataclass(frozen=True)
class Guide:
    """Values that may predict the logits, with a normal prior on their coefficient."""

    values: Matrix  # (n, K), or of size 1 along an axis on which they do not vary
    expected: float
    doubt: float  # the prior's standard deviation
    centre: np.ndarray | float = 0.0  # (K,): to be taken from the values

    def take(self, rows: np.ndarray | slice, labels: np.ndarray | slice = slice(None)) -> "Guide":
        """The dense, centred values of a part of the cells: the form that fitting needs."""
        n_rows, n_labels = self.values.shape
        values = self.values[rows] if n_rows > 1 else self.values
        if n_labels > 1:
            values, centre = values[:, labels], np.broadcast_to(self.centre, n_labels)[labels]
        else:
            centre = np.asarray(self.centre)
        return Guide(np.subtract(dense(values), centre, dtype=np.float32, order="C"), self.expected, self.doubt)


def constant(expected: float, doubt: float) -> Guide:
    """A guide that shifts every cell alike."""
    return Guide(np.ones((1, 1), np.float32), expected, doubt)


def weighted_sum(guides: Sequence[Guide], coefficients: np.ndarray) -> np.ndarray:
    """Broadcastable to (n, K)."""
    terms = (np.float32(weight) * guide.values for guide, weight in zip(guides, coefficients, strict=True))
    return sum(terms, np.zeros((1, 1), np.float32))


def newton_step(
    guides: Sequence[Guide], coefficients: np.ndarray, slopes: np.ndarray, information: np.ndarray
) -> np.ndarray:
    """The change in the coefficients, given the cells' slopes and information per unit of the weighted sum."""
    values = [np.broadcast_to(guide.values, slopes.shape) for guide in guides]
    precisions = np.array([guide.doubt**-2 for guide in guides])
    gradient = np.array([np.einsum("ij,ij->", own, slopes) for own in values])
    gradient = gradient - precisions * (coefficients - [guide.expected for guide in guides])
    observed = np.array(
        [[np.einsum("ij,ij->", weighted, b) for b in values] for weighted in map(information.__mul__, values)]
    )
    step = np.linalg.solve(observed + np.diag(precisions), gradient)
    move = np.sqrt(max(step @ observed @ step, 0) / (information.sum() + 1e-20))
    return step / max(1, move / _LARGEST_MOVE)


def regress(guides: Sequence[Guide], likelihood: Likelihood, shape: tuple[int, int], steps: int = 4) -> np.ndarray:
    """The likeliest coefficients if the guides alone made the logits."""
    coefficients = np.array([guide.expected for guide in guides])
    slopes, information = np.empty((2, *shape), np.float32)
    for _ in range(steps):
        likelihood.meet(np.broadcast_to(weighted_sum(guides, coefficients), shape), slopes, information)
        coefficients += newton_step(guides, coefficients, slopes, information)
    return coefficients
