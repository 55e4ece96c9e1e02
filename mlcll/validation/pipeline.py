"""From evidence to a checked model, for `Tagger` and the estimators. Experiments run the same steps per fold."""

import dataclasses
import math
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
_LEAST_EXPLAINED = 0.01  # share of a label's variance; below it, all rows get nearly the same probability


class Fit(NamedTuple):
    """A fitted model, with its check and what was found out on the way."""

    recipe: Any  # None if the features were numbers already
    scorer: Scorer
    floor: ConstantScorer
    check: Check | None
    table: EvidenceTable  # vetted, and without its copied lines
    findings: list[str]  # on what was found out about the evidence, or had to be assumed
    unlearned: np.ndarray  # (K,): the labels that it learned nothing about
    left_out: LeftOut | None  # for the rows and labels of the table as it was given
    learned_table: EvidenceTable  # what the method got: `table`, with only the labels that were fitted


def _unlearned(scorer: Scorer, features: Any, known: np.ndarray) -> np.ndarray:
    """Return (K,) flags for the labels that have no evidence, or whose probability hardly varies between rows."""
    if not scorer.gives_probabilities:
        return ~known
    sample = features[:: math.ceil(features.shape[0] / _SAMPLE_ROWS)]
    probabilities = scorer.confidences(scorer.scores(sample))
    means = probabilities.mean(0)
    return ~known | (probabilities.var(0) < _LEAST_EXPLAINED * means * (1 - means))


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
    """Drop copied lines, vet the marks, fit the method and check it. `described` flags labels with a description."""
    originals = original_rows(table)
    table = table.take(originals)
    notes = list[str]()
    if not trust_marks:
        table, notes = vetted(table, labels, "offers" in method.uses, seed)
    known = table.evidence.judged_labels
    if method.reads_descriptions and table.descriptions is not None:
        known = known | described
    if table.structure:
        known = table.structure.with_ancestors(known)
    # A label that is never marked would pass for true of every row, and draw probability away from the others.
    is_fitted = known if known.sum() >= MIN_LABELS else np.ones_like(known)
    training = table if is_fitted.all() else table.take_labels(np.flatnonzero(is_fitted))
    all_rows = TrainingRows(np.arange(len(originals)), seed)
    ((recipe, features, scorer),) = fit_models(method, training, [all_rows])
    if left_out := getattr(scorer, "left_out", None):
        left_out = left_out._replace(rows=originals[left_out.rows])
        scorer = dataclasses.replace(scorer, left_out=None)  # type: ignore[type-var]
    if not known.all():
        warn(f"there is no evidence about {listed(map(repr, compress(labels, ~known)))}, so no row is tagged with it")
        scorer = SomeLabelsScorer(scorer, is_fitted, known)
        left_out = left_out and left_out.mapped(scorer.for_all_labels)
    unlearned = _unlearned(scorer, features, known)
    del features
    can_check = type(method) is not Floor and (training.evidence.informed.any() or not training.evidence.guesses)
    outcome = run_check(method, training, seed) if check and can_check else None
    if outcome:
        outcome.warn_if_unproven()
    floor = ConstantScorer(frequency_scorer(table.evidence).values * known)
    return Fit(recipe, scorer, floor, outcome, table, [*notes, *scorer.findings(labels)], unlearned, left_out, training)
