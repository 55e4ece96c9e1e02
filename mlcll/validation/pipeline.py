"""From evidence to a checked model, for `Tagger` and the estimators. Experiments run the same steps per fold."""

import dataclasses
from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from mlcll.core.errors import listed, warn
from mlcll.core.evidence import EvidenceTable
from mlcll.core.tables import MIN_LABELS
from mlcll.datasets.folds import TrainingRows
from mlcll.methods.base import LeftOut, Method, Scorer
from mlcll.methods.floor import ConstantScorer, Floor, frequency_scorer
from mlcll.methods.some_labels import SomeLabelsScorer
from mlcll.validation.check import Check, run_check
from mlcll.validation.copies import original_rows
from mlcll.validation.crossfit import fit_models
from mlcll.validation.vetting import vetted

_SAMPLE_ROWS = 2000
_LEAST_EXPLAINED = 0.01  # of a label's variance: below it, rows get all but the same probability


class Fit(NamedTuple):
    recipe: Any  # None if the features were numbers already
    scorer: Scorer
    floor: ConstantScorer
    check: Check | None
    table: EvidenceTable  # vetted, and without its copied lines
    findings: list[str]  # on what was found out about the evidence, or had to be assumed
    unlearned: np.ndarray  # (K,): the labels that it learned nothing about
    left_out: LeftOut | None  # for the rows and labels of the table as it was given


def _unlearned(scorer: Scorer, features: Any, known: np.ndarray) -> np.ndarray:
    if not scorer.gives_probabilities:
        return ~known
    chances = scorer.confidences(scorer.scores(features[:: -(-features.shape[0] // _SAMPLE_ROWS)]))
    return ~known | (chances.var(0) < _LEAST_EXPLAINED * chances.mean(0) * (1 - chances.mean(0)))


def fit_and_check(
    method: Method,
    table: EvidenceTable,
    labels: Sequence[object],
    seed: int,
    *,
    check: bool = True,
    trust_marks: bool = False,
    described: Sequence[bool] | bool = False,
) -> Fit:
    """`described` says which labels have a description."""
    table = table.take(originals := original_rows(table))
    notes = list[str]()
    if not trust_marks:
        table, notes = vetted(table, labels, "offers" in method.uses, seed)
    known = table.evidence.judged_labels
    if method.reads_descriptions and table.descriptions is not None:
        known = known | described
    # A label that is never marked would pass for true of every row, and draw probability away from the others.
    fitted = known if known.sum() >= MIN_LABELS else np.ones_like(known)
    own = table if fitted.all() else table.take_labels(np.flatnonzero(fitted))
    ((recipe, features, scorer),) = fit_models(method, own, [TrainingRows(np.arange(len(own.evidence.audited)), seed)])
    if left_out := getattr(scorer, "left_out", None):
        left_out = left_out._replace(rows=originals[left_out.rows])
        scorer = dataclasses.replace(scorer, left_out=None)  # type: ignore[type-var]
    if not known.all():
        warn(f"there is no evidence about {listed(map(repr, compress(labels, ~known)))}, so no row is tagged with it")
        scorer = SomeLabelsScorer(scorer, fitted, known)
        left_out = left_out and left_out.mapped(scorer.for_all_labels)
    unlearned = _unlearned(scorer, features, known)
    del features
    can_check = type(method) is not Floor and (own.evidence.informed.any() or not own.evidence.guesses)
    outcome = run_check(method, own, seed) if check and can_check else None
    if outcome:
        outcome.warn_if_unproven()
    floor = ConstantScorer(frequency_scorer(table.evidence).values * known)
    return Fit(recipe, scorer, floor, outcome, table, [*notes, *scorer.findings(labels)], unlearned, left_out)
