"""Columns that give the labels away, such as a ticket's closing code. New rows will not have them filled in."""

import dataclasses
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from scipy import sparse

from mlcll.core.errors import MlcllError, warn
from mlcll.core.evidence import Evidence
from mlcll.evidence.label_cells import split_labels
from mlcll.evidence.label_column import LabelIndex
from mlcll.features.frame import Column, Frame
from mlcll.tables.cells import column_key
from mlcll.tagger.training_data import TrainingData

# A leak is wrong a twentieth as often as chance would be, and chance would be wrong often enough to show that.
_SHARE_OF_CHANCE = 0.05
_FEWEST_BY_CHANCE = 15
_MOST_VALUES = 5000  # a column with more is free text or a measurement
_YES = ("1", "1.0", "true", "yes", "y", "x")
_FLAG_PREFIXES = "is ", "has ", "label ", "tag "


def _yeses_and_noes(evidence: Evidence) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Return the (n, K) counts of people's yeses and of their noes, from every kind of judgement."""
    yes, no = evidence.answer_counts()
    return (yes + evidence.named + evidence.final_sets()[0]).astype(float), (no + evidence.marks).astype(float)


def _labels_named(column: str, values: list[str], data: TrainingData) -> sparse.csr_array:
    """Return (values, K): the labels that each value lists, or the column's label if the column is a flag for one."""
    index = LabelIndex(list(map(column_key, data.labels)))
    key = column_key(column)
    flagged = [label for prefix in ("", *_FLAG_PREFIXES) if (label := index.find(key.removeprefix(prefix))) is not None]
    named = sparse.lil_array((len(values), len(data.labels)))
    for place, value in enumerate(values):
        labels: list[int | None] = [*flagged] if value in _YES else []
        for separator in (data.options.label_separator, ","):
            with suppress(MlcllError):  # it is no list of labels
                labels += [index.find(column_key(name)) for name in split_labels(value, separator)]
        named[place, sorted({label for label in labels if label is not None})] = 1
    return named.tocsr()


def _is_far_below_chance(mistakes: float, by_chance: float) -> bool:
    return by_chance >= _FEWEST_BY_CHANCE and mistakes <= _SHARE_OF_CHANCE * by_chance


def _names_true_labels(named: sparse.csr_array, yes: sparse.csr_array, no: sparse.csr_array) -> bool:
    """Return whether the labels that the values name agree with the judgements far better than chance would.

    All three arguments are (values, K). Where people said only yes, a mistake is a label that the value lacks.
    """
    said = no if no.nnz else yes.multiply(named.sum(1)[:, None] > 0).tocsr()
    if not (total := said.sum()):
        return False
    agreeing = said.multiply(named).sum()
    rows_of_value = (yes + no).sum(1) if no.nnz else said.sum(1)
    agreeing_by_chance = rows_of_value @ named @ said.sum(0) / rows_of_value.sum()
    if no.nnz:
        return _is_far_below_chance(agreeing, agreeing_by_chance)
    return _is_far_below_chance(total - agreeing, total - agreeing_by_chance)


def _disagreements(yes: np.ndarray, no: np.ndarray) -> float:
    """Return how many judgements would differ from another one that is drawn at random from their cell."""
    return float((2 * yes * no / np.maximum(yes + no - 1, 1)).sum())


def _decides_labels(yes: sparse.csr_array, no: sparse.csr_array) -> bool:
    """Return whether rows with equal values have equal labels, and most judgements have such a row to compare to."""
    yeses = yes.toarray()
    noes = no.toarray()
    is_compared = yeses + noes > 1
    if 2 * (yeses + noes)[is_compared].sum() < (yeses + noes).sum():
        return False
    by_chance = _disagreements((yeses * is_compared).sum(0), (noes * is_compared).sum(0))
    return _is_far_below_chance(_disagreements(yeses, noes), by_chance)


def _candidates(data: TrainingData, rows: np.ndarray) -> Iterator[tuple[Column, list[str], sparse.csr_array]]:
    """Yield each column of few values whose kind the user did not give, its values, and (values, rows) flags."""
    options = data.options
    sheet = data.cells.sheet
    declared = set(map(column_key, sheet.expand([*options.number, *options.category, *options.text])))
    for column in data.frame.columns:
        if column.kind in ("number", "category", "text") and column_key(column.name) not in declared:
            distinct, places = np.unique(column.values[rows], return_inverse=True)
            if 1 < len(distinct) <= min(_MOST_VALUES, 0.9 * len(rows)):
                members = sparse.csr_array((np.ones(len(rows)), (places, np.arange(len(rows)))))
                yield column, list(map(str, distinct.tolist())), members


def _without_column(frame: Frame, name: str) -> Frame:
    return dataclasses.replace(frame, columns=tuple(column for column in frame.columns if column.name != name))


def without_leaks(data: TrainingData) -> TrainingData:
    """Leave out any column that names the true labels. One that only decides them may be genuine, so just warn."""
    evidence = data.table.evidence
    rows = np.flatnonzero(evidence.informed)
    yeses, noes = (counts[rows] for counts in _yeses_and_noes(evidence))
    for column, values, members in _candidates(data, rows):
        if len({kept.name for kept in data.frame.columns}) == 1:
            break
        name = column.name
        yes = members @ yeses
        no = members @ noes
        if _names_true_labels(_labels_named(name, values, data), yes, no):
            warn(
                f"the column {name!r} gives the labels away, so it was left out. If new rows will have it before "
                f"anyone has labelled them, keep it with --{column.kind} {name!r}"
            )
            data = dataclasses.replace(
                data,
                frame=_without_column(data.frame, name),
                described=data.described and _without_column(data.described, name),
                leaks=(*data.leaks, name),
            )
        elif _decides_labels(yes, no):
            warn(
                f"the column {name!r} alone decides nearly every label. If it is filled in only once a row has been "
                f"labelled, it gives the labels away: give --ignore {name!r}"
            )
    return data
