"""Fitting the parts of merged and split labels, and turning that into a model of today's labels."""

import numpy as np

from mlcll.evidence.judgements import Judgements
from mlcll.methods.base import Method
from mlcll.methods.floor import ConstantScorer
from mlcll.methods.unions import UnionScorer, by_whole
from mlcll.tagger.first_fit import first_probabilities, rows_for_first_fit
from mlcll.tagger.training_data import TrainingData
from mlcll.validation.copies import original_rows
from mlcll.validation.pipeline import Fit, fit_and_check

_ROUNDS = 2  # of the EM algorithm. The first has seen only the wider labels' noes


def _apportioned(data: TrainingData, seed: int) -> Judgements:
    """Return the record in which each yes about a wider label is shared out among its parts, by a quick fit."""
    assert data.parts
    record = data.parts.record
    wanted = record.entries["row"][record.entries["is_wider"]]
    if not len(wanted):
        return record
    for _ in range(_ROUNDS):
        table = data.table_of(record)
        record = data.parts.apportioned(first_probabilities(table, rows_for_first_fit(table, wanted, seed), seed))
    return record


def fit_parts(method: Method, data: TrainingData, seed: int, check: bool) -> Fit:
    """Fit and check a model of the labels' parts, and return it as a model of today's labels."""
    assert data.parts
    record = _apportioned(data, seed)
    wholes = data.parts.wholes
    described = list(map(bool, data.parts.descriptions))
    trust_marks = data.options.trust_marks
    fit = fit_and_check(
        method, data.table_of(record), record.labels, seed, check=check, trust_marks=trust_marks, described=described
    )
    scorer = UnionScorer(fit.scorer, wholes)
    return fit._replace(
        scorer=scorer,
        floor=ConstantScorer(1 - by_whole(np.multiply, 1 - fit.floor.values, wholes)),
        table=data.table.take(original_rows(data.table)),
        unlearned=by_whole(np.logical_and, fit.unlearned, wholes),
        left_out=fit.left_out and fit.left_out.mapped(scorer.of_parts),
    )
