"""Fitting a method on every fold."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from mlcll.core.errors import MlcllError, listed
from mlcll.core.evidence import KINDS, Evidence, EvidenceTable
from mlcll.core.tables import Matrix, take_rows
from mlcll.datasets.folds import Fold, TrainingRows
from mlcll.features.recipe import encoded, fit_recipe, needs_recipe
from mlcll.methods.base import Method, Scorer
from mlcll.training.watcher import SomeFolds, Watcher


def out_of_fold(
    method: Method,
    table: EvidenceTable,
    folds: Sequence[Fold],
    watcher: Watcher | None = None,
    evidence_for: Callable[[TrainingRows], Evidence] | None = None,
) -> Iterator[tuple[Scorer, np.ndarray]]:
    """Yield each fold's model and its scores on the fold's test rows. `evidence_for` gives a fold's own evidence."""
    if evidence_for:
        for index, fold in enumerate(folds):
            fold_table = dataclasses.replace(table, evidence=evidence_for(fold.train))
            yield from out_of_fold(method, fold_table, [fold], SomeFolds(watcher, [index]) if watcher else None)
        return
    fitted = fit_models(method, table, [fold.train for fold in folds], watcher)
    for (_, features, scorer), fold in zip(fitted, folds, strict=True):
        yield scorer, scorer.scores(features[fold.test])


def fit_models(
    method: Method, table: EvidenceTable, folds: Sequence[TrainingRows], watcher: Watcher | None = None
) -> Iterator[tuple[Any, Matrix, Scorer]]:
    """Fit the method on each fold. Every model in mlcll is fitted here.

    For each fold it yields the recipe that its training rows gave, the features of all rows, and the scorer.
    """
    if refused := [words for kind, words in KINDS.items() if kind in table.evidence.kinds - method.uses]:
        used = listed(words for kind, words in KINDS.items() if kind in method.uses)
        raise MlcllError(f"this method cannot use {listed(refused)}: it takes only {used}; method auto takes them all")
    if "feedback" not in method.uses and table.evidence.edits:
        # Labels that were added to screens, which it could take only for answers that are all yes.
        table = dataclasses.replace(table, evidence=table.evidence.replace(edits=()))
    if not needs_recipe(table.features):  # the folds share their features, so a method may fit them together
        yield from ((None, table.features, scorer) for scorer in method.fit_folds(table, folds, watcher))
        return
    for index, fold in enumerate(folds):
        recipe = fit_recipe(take_rows(table.features, fold.rows), table.descriptions, table.evidence.take(fold.rows))
        fold_table = encoded(table, recipe)
        (scorer,) = method.fit_folds(fold_table, [fold], SomeFolds(watcher, [index]) if watcher else None)
        yield recipe, fold_table.features, scorer
