"""A quick fit of `auto`, to judge or to share out some evidence by the rest before the real fit."""

import numpy as np

from mlcll.core.evidence import EvidenceTable
from mlcll.core.seeds import generator
from mlcll.features.recipe import encoded, fit_recipe
from mlcll.methods.auto.basis import sample_rows
from mlcll.methods.auto.prepared import PreparedAuto

_SAMPLE_ROWS = 3000


def rows_for_first_fit(table: EvidenceTable, wanted: np.ndarray, seed: int) -> np.ndarray:
    """Return the `wanted` rows, with a sample of the table and a sample of its rows with evidence."""
    informed = np.flatnonzero(table.evidence.informed)
    rng = generator(seed, "first fit")
    samples = (
        informed[sample_rows(len(informed), _SAMPLE_ROWS, rng)],
        sample_rows(len(table.evidence.audited), _SAMPLE_ROWS, rng),
    )
    return np.unique(np.concatenate([wanted, *samples]))


def first_probabilities(table: EvidenceTable, rows: np.ndarray, seed: int) -> np.ndarray:
    """Fit on these rows, and return (n, K) leave-one-out probabilities for them. The other rows get zeros."""
    part = table.take(rows)
    probabilities = np.zeros(table.evidence.shape, np.float32)
    auto = PreparedAuto(encoded(part, fit_recipe(part.features, part.descriptions, part.evidence)), seed)
    probabilities[rows] = auto.probabilities(part.evidence, np.arange(len(rows)))
    return probabilities
