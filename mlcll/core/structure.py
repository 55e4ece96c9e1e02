"""Labels that exclude or imply each other."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from mlcll.core.storable import Storable

NONE = -1  # in place of a parent or a group


def membership(numbers: np.ndarray, count: int) -> sparse.csr_array:
    """Return (len(numbers), count), with a 1 at each entry's number. An entry of NONE gets none."""
    rows = np.flatnonzero(numbers != NONE)
    return sparse.csr_array((np.ones(len(rows), np.int32), (rows, numbers[rows])), shape=(len(numbers), count))


@dataclass(frozen=True, eq=False)
class Structure(Storable, tag="structure"):
    """A row that has a label has its parent too, and has at most one label of each group.

    The methods take and return (n, K) sets, which may be dense or sparse unless they say otherwise.
    """

    parents: np.ndarray  # (K,): a label's number, or NONE
    groups: np.ndarray  # (K,): a place in `group_names`, or NONE
    group_names: tuple[str, ...]

    @classmethod
    def of(cls, parents: Sequence[int], group_names: Sequence[str]) -> "Structure | None":
        """Build it from each label's parent and group, where "" is no group. Return None if all labels are free."""
        names = tuple(dict.fromkeys(filter(None, group_names)))
        numbers = {name: number for number, name in enumerate(names)}
        groups = np.array([numbers.get(name, NONE) for name in group_names], int)
        structure = cls(np.array(parents, int), groups, names)
        return structure if structure.is_bound.any() else None

    @cached_property
    def ancestry(self) -> sparse.csr_array:
        """(K, K): 1 for each label itself and for each of its ancestors."""
        step = membership(self.parents, len(self.parents))
        ancestry = reached = sparse.eye_array(len(self.parents), dtype=np.int32, format="csr")
        while (reached := reached @ step).nnz:
            ancestry = ancestry + reached
        return ancestry

    @cached_property
    def members(self) -> sparse.csr_array:
        """(K, groups)."""
        return membership(self.groups, len(self.group_names))

    @cached_property
    def depths(self) -> np.ndarray:
        """(K,): the number of each label's ancestors."""
        return np.diff(self.ancestry.indptr) - 1

    @cached_property
    def is_parent(self) -> np.ndarray:
        return np.isin(np.arange(len(self.parents)), self.parents)

    @cached_property
    def is_bound(self) -> np.ndarray:
        """(K,): whether the label has a parent, a child or a group."""
        return (self.parents != NONE) | self.is_parent | (self.groups != NONE)

    def take_labels(self, labels: np.ndarray) -> "Structure | None":
        """Return the structure among these labels, which are in rising order and include their own ancestors."""
        parents = np.where(self.parents[labels] == NONE, NONE, labels.searchsorted(self.parents[labels]))
        return Structure.of(parents.tolist(), self.group_names_of(labels))

    def of_parts(self, wholes: np.ndarray) -> "Structure | None":
        """Return the structure among the parts of merged labels. `wholes` gives each part's label, or NONE."""
        first_parts = np.array([np.argmax(wholes == label) for label in range(len(self.parents))])
        parents = np.where((wholes == NONE) | (self.parents[wholes] == NONE), NONE, first_parts[self.parents[wholes]])
        return Structure.of(parents.tolist(), np.where(wholes == NONE, "", self.group_names_of(wholes)).tolist())

    def group_names_of(self, labels: np.ndarray) -> list[str]:
        return ["" if group == NONE else self.group_names[group] for group in self.groups[labels].tolist()]

    def with_ancestors(self, sets: Any) -> Any:
        return sets @ self.ancestry > 0

    def with_descendants(self, sets: Any) -> Any:
        return sets @ self.ancestry.T > 0

    def rivals(self, sets: np.ndarray) -> np.ndarray:
        """Return the labels that some label of each dense set rules out."""
        implied = self.with_ancestors(sets)
        return np.asarray(self.with_descendants(implied @ self.members @ self.members.T > implied))

    def settled(self, yes: np.ndarray, no: np.ndarray) -> np.ndarray:
        """Return the cells that follow from these dense yeses and noes, themselves included."""
        return np.asarray(self.with_ancestors(yes) | self.rivals(yes) | self.with_descendants(no))

    def contradiction(self, yes: Any, no: Any, labels: Sequence[str]) -> tuple[np.ndarray, str]:
        """Return the rows whose yeses and noes cannot all be true, and what is wrong with the first of them."""
        yes = sparse.csr_array(yes)
        implied = self.with_ancestors(yes)
        crowded = implied @ self.members > 1
        denied = sparse.csr_array(implied.multiply(no) > yes)  # a plain yes beside a plain no is no fault of structure
        rows = np.flatnonzero(crowded.sum(1) + denied.sum(1))
        if not len(rows):
            return rows, ""

        def cause_of(label: int) -> str:
            """Name the label as it was said: itself, or the descendant that implies it."""
            said = next(j for j in (label, *yes[rows[:1]].indices) if yes[rows[0], j] and self.ancestry[j, label])
            return repr(labels[label]) if said == label else f"{labels[said]!r}, which implies {labels[label]!r},"

        if len(groups := crowded[rows[:1]].nonzero()[1]):
            first, second, *_ = (j for j in np.sort(implied[rows[:1]].indices) if self.groups[j] == groups[0])
            return rows, f"has both {cause_of(first)} and {cause_of(second)} but these exclude each other"
        parent = denied[rows[:1]].nonzero()[1][0]
        return rows, f"has {cause_of(parent)} but lacks {labels[parent]!r}"

    def _raised_to_children(self, values: np.ndarray) -> np.ndarray:
        """Return a copy in which each parent has at least the value of each of its children."""
        values = values.copy()
        for depth in range(self.depths.max(), 0, -1):
            children = np.flatnonzero(self.depths == depth)
            np.maximum.at(values.T, self.parents[children], values.T[children])
        return values

    def ranked(self, scores: np.ndarray) -> np.ndarray:
        """Return each row's labels from the highest score down, but with a parent before its children."""
        return np.lexsort((np.broadcast_to(self.depths, scores.shape), -self._raised_to_children(scores)))

    def without_children(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the least probability of each label being there without any of its children."""
        return np.asarray((probabilities - probabilities @ membership(self.parents, len(self.parents))).clip(min=0))

    def consistent_sets(self, chosen: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Return the dense sets with every ancestor added. Of labels that exclude each other, the best one stays."""
        sets = self.with_ancestors(chosen)
        rows = np.flatnonzero((sets @ self.members > 1).any(1))
        has_rivals = self.with_descendants((self.groups != NONE)[None])
        sets[rows] = self.with_ancestors(chosen[rows] & ~has_rivals)
        waiting = chosen[rows] & has_rivals
        while len(rows := rows[is_open := waiting.any(1)]):
            waiting = waiting[is_open]
            best = np.where(waiting, scores[rows], -np.inf).argmax(1)
            picked = self.with_ancestors(best[:, None] == np.arange(len(self.parents)))
            sets[rows] |= picked
            waiting &= ~(picked | self.rivals(picked))
        return np.asarray(sets)

    def consistent_probabilities(self, probabilities: np.ndarray) -> np.ndarray:
        """Return a copy in which no parent is below its child, and no group adds up to more than 1."""
        probabilities = self._raised_to_children(probabilities)
        # A label shrinks by the factors of all its ancestors' groups, so it stays below its parent.
        excesses = np.log(np.maximum(probabilities @ self.members, 1))
        return np.asarray(probabilities * np.exp(-excesses @ (self.ancestry @ self.members).T))
