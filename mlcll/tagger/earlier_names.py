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
    """Read a column of true labels as (n, K) flags for today's labels. A retired label is left out."""
    n_labels = len(model.labels)
    names = [*model.labels, *(name for name, *_ in model.earlier_names)]

    def read(known: Sequence[str]) -> LabelColumn:
        rules = LabelRules(separator or model.label_separator, known, is_order_assumed=True, is_whole_set=True)
        return LabelColumn(cells, rules, error)

    column = read(model.labels)
    # A vector of 0 and 1 has a place for today's labels alone, so only a column of names can use the earlier ones.
    if model.earlier_names and not column.vector_order:
        column = read(names)
    sets = column.matrix(names).toarray()
    for (name, fate, label), rows in zip(model.earlier_names, sets[:, n_labels:].T, strict=True):
        if fate == "split" and rows.any():
            raise error(
                int(rows.argmax()), f"the label {name!r} has been split since; say which of its parts the row has"
            )
        if label >= 0:
            sets[:, label] |= rows
    return np.asarray(sets[:, :n_labels])


def with_todays_names(file: AnswerFile, model: Model) -> AnswerFile:
    """Return the file with its labels called by today's names.

    Answers about a label that was merged, split or retired are left out, as only a yes or only a no would still hold.
    """
    index = LabelIndex([*model.labels, *(name for name, *_ in model.earlier_names)])
    # For each name in the index, what it becomes in an answer and in a whole set. An empty name is left out.
    in_answers = list(model.labels)
    in_sets = list(model.labels)
    for name, fate, label in model.earlier_names:
        todays_name = model.labels[label] if label >= 0 else ""
        in_answers.append(todays_name if fate == "renamed" else "")
        in_sets.append(name if fate == "split" else todays_name)

    def renamed(name: str, names: Sequence[str]) -> str:
        place = index.find(name)
        return name if place is None else names[place]

    answers = [
        answer._replace(label=new_name) for answer in file.answers if (new_name := renamed(answer.label, in_answers))
    ]
    sets = []
    for whole_set in file.sets:
        new_names = [renamed(name, in_sets) for name in whole_set.labels]
        sets.append(whole_set._replace(labels=[name for name in new_names if name]))
    return dataclasses.replace(file, answers=answers, sets=sets)
