"""What today's labels have to do with earlier ones, and so which earlier judgements still hold.

Each change gives a label a new version, made from parts: one for a rename, several for a merge. A part that went into
several versions was split. The label file names the parts, and the log keeps every version that was asked about.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mlcll.evidence.answer_file import Version
from mlcll.evidence.label_column import LabelIndex, incidence_matrix
from mlcll.evidence.label_file import Label
from mlcll.tables.cells import name_key

Parts = Mapping[Version, tuple[Version, ...]]


def _ancestors(parts: Parts, version: Version) -> set[Version]:
    """Return every version that went into this one, directly or not."""
    ancestors = set[Version]()
    waiting = [version]
    while waiting:
        unseen = set(parts.get(waiting.pop(), ())) - ancestors
        waiting += unseen
        ancestors |= unseen
    return ancestors


class _Changes:
    """Compares the label file with the versions that the log has kept."""

    def __init__(self, labels: Sequence[Label], kept: Parts, asked: Collection[str]) -> None:
        self._written = {name_key(label.name): set(map(name_key, label.formerly)) for label in labels}
        self._kept = kept
        self._asked = asked
        self.latest = {name: self._latest(name) for name in self._written}

    def _versions(self, name: str) -> list[Version]:
        return [Version(name, 0), *sorted(version for version in self._kept if version.name == name)]

    def _latest(self, name: str) -> Version:
        """Return a name's last version that has not been taken back.

        A change is taken back if one of its parts is a label again, and is no longer listed in `formerly`.
        """
        versions = self._versions(name)
        listed = self._written.get(name, set()) | {name}
        while name in self._written and any(
            part.name not in listed and self._written.get(part.name) == set()
            for part in self._kept.get(versions[-1], ())
        ):
            versions.pop()
        return versions[-1]

    def _earlier_names(self, name: str) -> set[str]:
        return {ancestor.name for ancestor in _ancestors(self._kept, self._latest(name))}

    def _new_parts(self, name: str) -> set[str]:
        """Return the names in a label's `formerly` that its latest version does not account for."""
        written = self._written[name]
        known = _ancestors(self._kept, self.latest[name])
        # A name whose last version has already gone into another label is only a record of the past.
        spent = {former for former in written if any(self._latest(former) in parts for parts in self._kept.values())}
        inherited = {former for part in written - spent - {name} for former in self._earlier_names(part) - {part}}
        written = written - (inherited & (self._written.keys() | spent) - {name})
        # Where a part's name has been given to a later label, listing the label's own name too says that they merge.
        merged = {
            part
            for part in written - self._written.keys() - spent
            if name in written and self._latest(part) not in known
        }
        return written - self._earlier_names(name) | merged

    def parts(self) -> dict[str, set[Version]]:
        """Return the parts of the new version of each label that needs one."""
        used = {ancestor for version in self.latest.values() for ancestor in _ancestors(self._kept, version)}
        changed: dict[str, set[Version]] = {}
        for name, latest in self.latest.items():
            if latest in used:  # its name is used anew
                changed[name] = set(map(self._latest, self._written[name] - {name}))
                continue
            new_names = self._new_parts(name) - {name}
            if new_names or latest != self._versions(name)[-1]:
                changed[name] = set(map(self._latest, new_names))
                existed_before = name in self._written[name] or name in self._asked or latest.revision or not new_names
                if existed_before:
                    changed[name].add(latest)
        for part in {part for parts in changed.values() for part in parts}:
            if self.latest.get(part.name) == part and part not in used:  # it gave up some of its rows
                changed.setdefault(part.name, set()).add(part)
        # A version that already went into one of the parts is not a part a second time.
        return {
            name: parts - {ancestor for part in parts for ancestor in _ancestors(self._kept, part)}
            for name, parts in changed.items()
        }


class Carried(NamedTuple):
    """What one row's answers about earlier versions say of today's labels."""

    answers: list[tuple[int, int, bool]]  # an answer's place, today's label, and whether that means just the same
    unsure: dict[int, int]  # the labels that came of a split which the row had, each with the place of that yes


class Lineage:
    """Today's labels, and their earlier versions.

    Args:
        labels: Today's K labels.
        listed: The label file.
        kept: The versions in the log, each with its parts.
        asked: The keys of the labels that mlcll has asked about.

    Attributes:
        new: The versions that the log has still to be told of.
        revision: Counts the changes to the label file.
        names: Today's labels, and then the retired and earlier names.
        retired: The labels that the label file calls so.
    """

    def __init__(
        self,
        labels: Sequence[str],
        listed: Sequence[Label] = (),
        kept: Parts | None = None,
        asked: Collection[str] = (),
    ) -> None:
        kept = kept or {}
        all_labels = {name_key(name): Label(name) for name in labels}
        all_labels |= {name_key(label.name): label for label in listed}
        changes = _Changes(list(all_labels.values()), kept, asked)
        revision = 1 + max((version.revision for version in kept), default=0)
        self.new = {Version(name, revision): tuple(sorted(parts)) for name, parts in changes.parts().items()}
        self.labels = labels
        self.revision = revision if self.new else revision - 1
        self._parts = {**kept, **self.new}
        self.retired = [label.name for label in listed if label.is_retired]
        today = changes.latest | {version.name: version for version in self.new}
        self._today = [today[name_key(name)] for name in labels]
        self._numbers = {version: j for j, version in enumerate(self._today)}
        self._uses = Counter(part for parts in self._parts.values() for part in parts)
        self._heirs: dict[Version, list[int]] = {}
        for version in today.values():
            for ancestor in (version, *_ancestors(self._parts, version)):
                self._heirs.setdefault(ancestor, []).extend(
                    [self._numbers[version]] if version in self._numbers else []
                )
        # A judgement that does not say when it was given may be from before any change that kept the label's name.
        self._undated = {version.name: version for version in sorted(self._heirs, reverse=True)}
        self._undated |= {
            name: min(ancestor for ancestor in (version, *_ancestors(self._parts, version)) if ancestor.name == name)
            for name, version in today.items()
        }
        self.names = [*labels, *sorted(self._undated.keys() - set(map(name_key, labels)))]
        self._index = LabelIndex(self.names)

    def find(self, name: str, revision: int | None = None) -> Version | None:
        """Return the version that a name meant at that revision.

        Return None if it is unrelated to any label of today and to any retired one.
        """
        if (place := self._index.find(name)) is None:
            return None
        version = self._undated[key := name_key(self.names[place])]
        if revision is not None and self._parts:
            version = max(
                (candidate for candidate in self._parts if candidate.name == key and candidate.revision <= revision),
                default=Version(key, 0),
            )
        return version if version in self._heirs else None

    def is_retired(self, name: str) -> bool:
        version = self.find(name, self.revision)
        return version is not None and not self._heirs[version]

    def number(self, version: Version) -> int | None:
        """Return the version's position among today's labels, or None if it is not one of them."""
        return self._numbers.get(version)

    def today(self, label: int) -> Version:
        return self._today[label]

    @cached_property
    def _families(self) -> dict[Version, Version]:
        families: dict[Version, Version] = {}
        for version, parts in sorted(self._parts.items(), key=lambda pair: pair[0].revision):
            joined = {families.get(part, part) for part in parts}
            members = [version, *parts, *(member for member, family in families.items() if family in joined)]
            families |= dict.fromkeys(members, version)
        return families

    def family(self, version: Version) -> Version:
        """Return one version that stands for all those which renames, merges or splits connect with this one."""
        return self._families.get(version, version)

    def heirs(self, version: Version) -> list[int]:
        """Return the positions of today's labels that came of this version."""
        return self._heirs[version]

    def heirs_of_today(self, label: int) -> list[int]:
        """Return the positions in `labels` that a label of today has. In a `PartLineage` it may have several."""
        return self._heirs[self._today[label]]

    def keeps_both_replies(self, version: Version) -> bool:
        """Return whether answers about this version may be carried over. Only `PartLineage` refuses any."""
        return True

    def _within(self, version: Version) -> Iterator[Version]:
        """Yield the versions that imply this one: itself, and whatever went wholly into it."""
        yield version
        for part in self._parts.get(version, ()):
            if self._uses[part] == 1:
                yield from self._within(part)

    def _around(self, version: Version) -> Iterator[Version]:
        """Yield the versions that this one implies: itself, and whatever it was renamed or split from."""
        yield version
        parts = self._parts.get(version, ())
        if len(parts) == 1:
            yield from self._around(parts[0])

    def contains(self, outer: Version, inner: Version) -> bool:
        """Return whether every row that has `inner` is known to have `outer`."""
        return inner in self._within(outer) or outer in self._around(inner)

    def rest(self, outer: Version, inner: Version) -> list[Version]:
        """Return the other parts that `outer` was split into, on the way to `inner`."""
        path = list(self._around(inner))
        steps = dict(pairwise(reversed(path[: path.index(outer) + 1]))) if outer in path else {}
        pieces = (
            piece for piece, parts in self._parts.items() if len(parts) == 1 and steps.get(parts[0], piece) != piece
        )
        return [piece for piece in pieces if piece in self._heirs]

    def earlier_names(self) -> Iterator[tuple[str, str, int]]:
        """Yield each earlier name, its fate, and the first label that came of it, or -1.

        The fate is "renamed", "merged", "split" or "retired".
        """
        for name in self.names[len(self.labels) :]:
            version = self._undated[name]
            heirs = self._heirs[version]
            if len(heirs) != 1 or not self.contains(self._today[heirs[0]], version):
                yield name, "split" if heirs else "retired", heirs[0] if heirs else -1
            else:
                yield name, "renamed" if self.contains(version, self._today[heirs[0]]) else "merged", heirs[0]

    def is_refused(self, version: Version, refused: Collection[Version]) -> bool:
        """Return whether noes to the `refused` versions cover the whole of this one."""
        parts = self._parts.get(version, ())
        return version in refused or (bool(parts) and all(self.is_refused(part, refused) for part in parts))

    def carry(self, said: Sequence[tuple[Version, bool | None]]) -> Carried:
        """Return what one row's yeses, noes and skips say of today's labels.

        A yes holds for any label that contains its own. A no holds for a label if each of its parts has one.
        """
        carried = Carried([], {})
        refused = {version for version, is_yes in said if is_yes is False}
        for label in sorted({label for version, _ in said for label in self._heirs[version]}):
            within = set(self._within(self._today[label]))
            around = set(self._around(self._today[label]))
            holds = {True: within, False: around, None: within & around}
            places = [place for place, (version, is_yes) in enumerate(said) if version in holds[is_yes]]
            related = [(place, is_yes) for place, (version, is_yes) in enumerate(said) if label in self._heirs[version]]
            if not refused & around and self.is_refused(self._today[label], refused):
                places.append(next(place for place, is_yes in related if is_yes is False))
            carried.answers.extend((place, label, said[place][0] in holds[None]) for place in places)
            if not places and (yeses := [place for place, is_yes in related if is_yes]):
                carried.unsure[label] = yeses[0]
        return carried

    @cached_property
    def _is_plain(self) -> bool:
        return len(self.names) == len(self.labels) and not self._parts

    def carry_sets(self, sets: sparse.csr_array, is_yes: bool) -> tuple[sparse.csr_array, sparse.csr_array]:
        """Carry over the (n, names) labels that rows have, or lack if not `is_yes`.

        Return two (n, K) matrices: today's labels for which that still holds, and all those that are related.
        """
        if self._is_plain:
            return sets, sets
        versions = [self._undated[name_key(name)] for name in self.names]
        rows = [tuple(columns.tolist()) for columns in np.split(sets.indices, sets.indptr[1:-1])]
        held = {}
        for row in set(rows):
            carried = self.carry([(versions[column], is_yes) for column in row])
            held[row] = [label for _, label, _ in carried.answers]
        return self._matrix(map(held.__getitem__, rows)), sets @ self._matrix(map(self.heirs, versions))

    def _matrix(self, rows: Iterable[Sequence[int]]) -> sparse.csr_array:
        return incidence_matrix([sorted(set(labels)) for labels in rows], len(self.labels))
