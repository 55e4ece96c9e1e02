"""Accuracy within each group of labels that exclude each other, and what is mistaken for what."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mlcll.core.structure import Structure
from mlcll.validation.answer_metrics import Measured, accuracy

_MOST_CONFUSIONS = 5


class Confusion(NamedTuple):
    """On so many rows, a label was `predicted` where another is `true`. None stands for no label of the group."""

    true: str | None
    predicted: str | None
    rows: int


class GroupResult(NamedTuple):
    accuracy: Measured  # a row is right if it gets its label of the group, or rightly gets none
    confusions: list[Confusion]

    def describe(self, name: str) -> str:
        lines = [
            f"One of {name}: accuracy {self.accuracy}." + (" The commonest confusions:" if self.confusions else "")
        ]
        lines += [
            f"  {true or '(none)'} taken for {predicted or '(none)'}: {rows}"
            for true, predicted, rows in self.confusions
        ]
        return "\n".join(lines)

    def to_dict(self) -> dict[str, Any]:
        return {"accuracy": self.accuracy, "confusions": [confusion._asdict() for confusion in self.confusions]}


def group_results(
    structure: Structure, predicted: np.ndarray, truth: np.ndarray, labels: Sequence[str]
) -> dict[str, GroupResult]:
    """Compare the (n, K) predicted and true sets within each group that has several labels."""
    results = {}
    for group, name in enumerate(structure.group_names):
        members = np.flatnonzero(structure.groups == group)
        if len(members) < 2 or not len(truth):
            continue
        choices: list[Any] = [None, *(labels[member] for member in members.tolist())]
        names = np.array(choices)
        true, said = (names[sets[:, members].any(1) * (1 + sets[:, members].argmax(1))] for sets in (truth, predicted))
        is_right = true == said
        commonest = Counter(zip(true[~is_right], said[~is_right], strict=True)).most_common(_MOST_CONFUSIONS)
        confusions = [Confusion(*pair, rows) for pair, rows in commonest]
        results[name] = GroupResult(accuracy(is_right, np.arange(len(truth))), confusions)
    return results
