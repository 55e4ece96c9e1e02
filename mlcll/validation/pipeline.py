"""From evidence to a checked model, for `Tagger` and the estimators. Experiments run the same steps per fold."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mlcll.core.evidence import EvidenceTable
from mlcll.datasets.folds import TrainingRows
from mlcll.methods.base import Method, Scorer
from mlcll.methods.floor import Floor
from mlcll.validation.advice import warn_about_evidence
from mlcll.validation.check import Check, run_check
from mlcll.validation.copies import original_rows
from mlcll.validation.crossfit import fit_models

_SAMPLE_ROWS = 2000
_LEAST_EXPLAINED = 0.01  # of a label's variance: below it, rows get all but the same probability


class Fit(NamedTuple):
    recipe: Any  # None if the features were numbers already
    scorer: Scorer
    check: Check | None
    table: EvidenceTable  # without its copied lines
    unlearned: np.ndarray  # (K,): the labels that it learned nothing about


def _unlearned(scorer: Scorer, features: Any, table: EvidenceTable) -> np.ndarray:
    known = table.evidence
    lacks_evidence = (known.marks + known.named + sum(known.answer_counts())).sum(0) == 0
    if not scorer.gives_probabilities:
        return lacks_evidence
    chances = scorer.figures(scorer.scores(features[:: -(-features.shape[0] // _SAMPLE_ROWS)]))
    return chances.var(0) < _LEAST_EXPLAINED * chances.mean(0) * (1 - chances.mean(0))


def fit_and_check(
    method: Method,
    table: EvidenceTable,
    labels: Sequence[object],
    seed: int,
    check: bool = True,
    files: np.ndarray | None = None,
) -> Fit:
    """`files` numbers each row's file, where there are several."""
    kept = original_rows(table)
    table = table.take(kept)
    warn_about_evidence(table.evidence, labels, None if files is None else files[kept])
    ((recipe, features, scorer),) = fit_models(method, table, [TrainingRows(np.arange(len(kept)), seed)])
    unlearned = _unlearned(scorer, features, table)
    del features
    outcome = run_check(method, table, seed) if check and type(method) is not Floor else None
    if outcome:
        outcome.warn_if_unproven()
    return Fit(recipe, scorer, outcome, table, unlearned)
