"""Reading true labels and answers that call a model's labels by their earlier names."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from mlcll.core.errors import MlcllError
from mlcll.evidence.answer_file import AnswerFile
from mlcll.evidence.label_column import LabelColumn, LabelIndex, LabelRules
from mlcll.tagger.model_file import Model


def true_sets(
    cells: Sequence[str], model: Model, separator: str | None, error: Callable[[int, str], MlcllError]
) -> np.ndarray:
    """(n, K). A retired label is left out."""
    n_labels = len(model.labels)
    names = [*model.labels, *(name for name, *_ in model.earlier_names)]

    def column(known: Sequence[str]) -> LabelColumn:
        rules = LabelRules(separator or model.label_separator, known, is_order_assumed=True, is_whole_set=True)
        return LabelColumn(cells, rules, error)

    # A vector of 0 and 1 has a place for each of today's labels alone.
    sets = (own if (own := column(model.labels)).vector_order else column(names)).matrix(names).toarray()
    for (name, fate, label), rows in zip(model.earlier_names, sets[:, n_labels:].T, strict=True):
        if fate == "split" and rows.any():
            raise error(
                int(rows.argmax()), f"the label {name!r} has been split since; say which of its parts the row has"
            )
        if label >= 0:
            sets[:, label] |= rows
    return np.asarray(sets[:, :n_labels])


def with_todays_names(file: AnswerFile, model: Model) -> AnswerFile:
    """Answers about a label that was merged, split or retired are left out: only one reply of the two would hold."""
    index = LabelIndex([*model.labels, *(name for name, *_ in model.earlier_names)])
    todays = [*model.labels, *(model.labels[label] * (fate == "renamed") for _, fate, label in model.earlier_names)]
    wholes = [
        *model.labels,
        *(name if fate == "split" else model.labels[j] * (j >= 0) for name, fate, j in model.earlier_names),
    ]

    def renamed(name: str, names: Sequence[str]) -> str:
        return name if (place := index.find(name)) is None else names[place]

    answers = [own._replace(label=label) for own in file.answers if (label := renamed(own.label, todays))]
    sets = [own._replace(labels=[new for name in own.labels if (new := renamed(name, wholes))]) for own in file.sets]
    return dataclasses.replace(file, answers=answers, sets=sets)
