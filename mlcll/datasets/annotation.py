"""Simulated annotation: from true labels to complementary ones."""

from dataclasses import dataclass

import numpy as np

from mlcll.core.errors import MlcllError, require_integer, require_number
from mlcll.core.seeds import generator
from mlcll.core.tables import MIN_LABELS, SupervisedTable, row_blocks
from mlcll.metrics.formulas import rankable_rows


@dataclass(frozen=True)
class Annotation:
    """Keep the `labels` most frequent labels (all if None) and draw `count` marks a row.

    `count="half"` is K/2, rounded up. A positive `bias` prefers labels that rarely occur with the
    row's true ones; a negative one prefers near misses.
    """

    name: str = "top15"
    labels: int | None = 15
    count: int | str = 1
    bias: float = 0.0

    def __post_init__(self) -> None:
        if self.labels is not None:
            require_integer("annotation.labels", self.labels, MIN_LABELS)
        if self.count != "half":
            require_integer("annotation.count, unless it is 'half',", self.count, 1)
        require_number("annotation.bias", self.bias)

    def filter(self, table: SupervisedTable) -> SupervisedTable:
        """The kept labels, and the rows that have some of them but not all."""
        n_labels = table.labels.shape[1]
        if n_labels < MIN_LABELS:
            raise MlcllError(f"the data has {n_labels} labels; at least {MIN_LABELS} are needed")
        kept = np.sort(np.argsort(-table.labels.sum(0), kind="stable")[: self.labels])
        labels = table.labels[:, kept]
        rows = np.flatnonzero(rankable_rows(labels))
        if not len(rows):
            raise MlcllError("no row has both a relevant and an irrelevant label")
        return SupervisedTable(table.features, labels, tuple(table.label_names[j] for j in kept)).take(rows)

    def draw(self, labels: np.ndarray, seed: int) -> np.ndarray:
        """The mask of complementary labels. A row with too few irrelevant labels gets them all."""
        n_rows, n_labels = labels.shape
        count = (n_labels + 1) // 2 if self.count == "half" else int(self.count)
        if count >= n_labels:
            raise MlcllError(f"annotation.count must be from 1 to {n_labels - 1} here, got {count}")
        rng = generator(seed, "annotation")
        overlap = _overlap(labels) if self.bias else None
        mask = np.zeros(labels.shape, dtype=bool)
        for block in row_blocks(n_rows, n_labels):
            truth = labels[block]
            # The largest Gumbel-perturbed log weights are a weighted draw without replacement.
            keys = rng.gumbel(size=truth.shape)
            if overlap is not None:
                keys -= self.bias * (truth @ overlap) / np.maximum(truth.sum(1, keepdims=True), 1)
            keys[truth] = -np.inf
            np.put_along_axis(mask[block], np.argpartition(-keys, count - 1)[:, :count], True, axis=1)
        return mask & ~labels


def _overlap(labels: np.ndarray) -> np.ndarray:
    """[j, k]: the share of the rows with label j that also have k."""
    truth = labels.astype(np.float32)
    return (truth.T @ truth).astype(float) / np.maximum(labels.sum(0), 1)[:, None]
