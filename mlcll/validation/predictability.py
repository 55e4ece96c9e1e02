"""A quick model with leave-one-out predictions, to test how well features predict something about the rows."""

import numpy as np
from scipy import linalg

from mlcll.core.evidence import EvidenceTable
from mlcll.core.seeds import generator
from mlcll.core.tables import dense, take_rows
from mlcll.core.threads import threads_for
from mlcll.features.recipe import fit_recipe, needs_recipe
from mlcll.methods.auto.scaling import Scaler
from mlcll.validation.copies import items

_MOST_ROWS = 1000  # the cost is cubic
_RIDGE = 2.0  # against a kernel whose mean diagonal is 1


class KernelRidge:
    """Ridge regression with a Gaussian kernel, on a sample of the marked rows in which no item comes twice.

    Attributes:
        rows: The sample, in rising order.
    """

    def __init__(self, table: EvidenceTable, seed: int) -> None:
        marked = np.flatnonzero(np.diff(table.evidence.marks.indptr))
        firsts = items(table)
        distinct = marked if firsts is None else marked[np.unique(firsts[marked], return_index=True)[1]]
        self.rows = np.sort(generator(seed, "predictability").permutation(distinct)[:_MOST_ROWS])
        features = take_rows(table.features, self.rows)
        if needs_recipe(features):
            features = fit_recipe(features).transform(features)
        scaled = Scaler.fit(features).transform(features)
        with threads_for(len(self.rows)):
            products = dense(scaled @ scaled.T)
            distances = products.diagonal() + products.diagonal()[:, None] - 2 * products
            kernel = np.exp(-distances / max(distances.mean(), 1e-6))
            kernel += kernel.mean() - kernel.mean(0) - kernel.mean(1)[:, None]
            kernel /= max(kernel.diagonal().mean(), 1e-3)
            # The constant stands for an intercept, which must be left out with the row too.
            self._precision = linalg.inv(kernel + 1 + _RIDGE * np.eye(len(kernel), dtype=kernel.dtype))

    def left_out(self, targets: np.ndarray) -> np.ndarray:
        """Return the leave-one-out predictions of (rows, m) targets."""
        return targets - self._precision @ targets / self._precision.diagonal()[:, None]
