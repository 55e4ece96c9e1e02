"""Matching the labels of two models, between which labels may have been added, renamed, merged, split or retired."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mlcll.core.errors import listed
from mlcll.core.structure import NONE, membership
from mlcll.evidence.label_column import LabelIndex
from mlcll.tagger.model_file import Model


class LabelMatch(NamedTuple):
    """The labels on which two models can be compared.

    Attributes:
        labels: The later model's labels, and then those that it lacks although nobody retired them.
        of_earlier: For each label of the earlier model, its place in `labels`, or NONE.
        n_later: How many labels the later model has.
        outdated: The earlier model's labels that have been split or retired.
    """

    labels: tuple[str, ...]
    of_earlier: np.ndarray
    n_later: int
    outdated: list[str]

    @classmethod
    def of(cls, earlier: Model, later: Model) -> "LabelMatch":
        index = LabelIndex([*later.labels, *(name for name, *_ in later.earlier_names)])
        heirs = [*range(len(later.labels))]
        heirs += [label if fate in ("renamed", "merged") else NONE for _, fate, label in later.earlier_names]
        labels = list(later.labels)
        places = []
        for name in earlier.labels:
            if (found := index.find(name)) is None:
                labels.append(name)
            places.append(len(labels) - 1 if found is None else heirs[found])
        outdated = [name for name, place in zip(earlier.labels, places, strict=True) if place == NONE]
        return cls(tuple(labels), np.array(places), len(later.labels), outdated)

    def from_earlier(self, sets: np.ndarray) -> np.ndarray:
        return np.asarray(sets @ membership(self.of_earlier, len(self.labels)) > 0)

    def from_later(self, sets: np.ndarray) -> np.ndarray:
        return np.pad(sets, ((0, 0), (0, len(self.labels) - self.n_later)))

    @property
    def in_earlier(self) -> np.ndarray:
        return np.isin(np.arange(len(self.labels)), self.of_earlier)

    @property
    def in_later(self) -> np.ndarray:
        return np.arange(len(self.labels)) < self.n_later

    def names(self, flags: np.ndarray) -> tuple[str, ...]:
        return tuple(self.labels[label] for label in np.flatnonzero(flags))


def knows_labels_of(model: Model, other: Model) -> int:
    """Return how many of the other model's labels this one has, under today's names or earlier ones."""
    index = LabelIndex([*model.labels, *(name for name, *_ in model.earlier_names)])
    return sum(index.find(name) is not None for name in other.labels)


def notes_on_labels(match: LabelMatch, in_old: np.ndarray, in_new: np.ndarray, is_used: np.ndarray) -> Iterator[str]:
    """Yield sentences on the labels that only one of the models has."""
    if added := match.names(in_new & ~in_old):
        yield f"Only the new model has {listed(added)}, so they are left out; `mlcll evaluate` scores them."
    if lost := match.names(~in_new & is_used):
        yield f"The new model lacks {listed(lost)}, and so misses all of their rows."
    if gone := [*match.names(~in_new & ~is_used), *match.outdated]:
        yield f"{listed(gone)} are split, retired or gone, and are left out."
