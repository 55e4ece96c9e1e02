"""From evidence to a checked model, for `Tagger` and the estimators. Experiments run the same steps per fold."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mlcll.core.evidence import EvidenceTable
from mlcll.datasets.folds import TrainingRows
from mlcll.methods.base import Method, Scorer
from mlcll.methods.floor import Floor
from mlcll.validation.check import Check, run_check, warn_about_evidence
from mlcll.validation.crossfit import fit_models


class Fit(NamedTuple):
    recipe: Any  # None if the features were numbers already
    scorer: Scorer
    check: Check | None


def fit_and_check(method: Method, table: EvidenceTable, labels: Sequence[object], seed: int, check: bool = True) -> Fit:
    warn_about_evidence(table.evidence, labels)
    ((recipe, _, scorer),) = fit_models(method, table, [TrainingRows(np.arange(table.features.shape[0]), seed)])
    outcome = run_check(method, table, seed) if check and type(method) is not Floor else None
    if outcome:
        outcome.warn_if_unproven()
    return Fit(recipe, scorer, outcome)
