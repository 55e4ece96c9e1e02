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
from mlcll.evidence.label_column import LabelIndex
from mlcll.evidence.label_file import Label
from mlcll.tables.cells import name_key

Parts = Mapping[Version, tuple[Version, ...]]


def _ancestors(parts: Parts, version: Version) -> set[Version]:
    found = set[Version]()
    waiting = [version]
    while waiting:
        waiting += (new := set(parts.get(waiting.pop(), ())) - found)
        found |= new
    return found


class _Changes:
    """Compares the label file with the versions that the log has kept."""

    def __init__(self, labels: Sequence[Label], kept: Parts, asked: Collection[str]) -> None:
        self._written = {name_key(own.name): set(map(name_key, own.formerly)) for own in labels}
        self._kept = kept
        self._asked = asked
        self.latest = {name: self._latest(name) for name in self._written}

    def _versions(self, name: str) -> list[Version]:
        return [Version(name, 0), *sorted(own for own in self._kept if own.name == name)]

    def _latest(self, name: str) -> Version:
        """A change is taken back if a part is a label again, and is no longer listed."""
        versions = self._versions(name)
        listed = self._written.get(name, set()) | {name}
        while name in self._written and any(
            part.name not in listed and self._written.get(part.name) == set()
            for part in self._kept.get(versions[-1], ())
        ):
            versions.pop()
        return versions[-1]

    def _earlier_names(self, name: str) -> set[str]:
        return {own.name for own in _ancestors(self._kept, self._latest(name))}

    def _new_parts(self, name: str) -> set[str]:
        """The names in its `formerly` that its latest version does not account for."""
        written = self._written[name]
        known = _ancestors(self._kept, self.latest[name])
        # A name whose last version has already gone into another label is only a record of the past.
        spent = {own for own in written if any(self._latest(own) in parts for parts in self._kept.values())}
        inherited = {own for part in written - spent - {name} for own in self._earlier_names(part) - {part}}
        written = written - (inherited & (self._written.keys() | spent) - {name})
        # Where a part's name has been given to a later label, listing the label's own name too says that they merge.
        merged = {
            part
            for part in written - self._written.keys() - spent
            if name in written and self._latest(part) not in known
        }
        return written - self._earlier_names(name) | merged

    def parts(self) -> dict[str, set[Version]]:
        """For each label that needs a new version."""
        used = {own for version in self.latest.values() for own in _ancestors(self._kept, version)}
        changed: dict[str, set[Version]] = {}
        for name, latest in self.latest.items():
            if latest in used:  # its name is used anew
                changed[name] = set(map(self._latest, self._written[name] - {name}))
            elif (new := self._new_parts(name) - {name}) or latest != self._versions(name)[-1]:
                goes_on = name in self._written[name] or name in self._asked or latest.revision or not new
                changed[name] = {*map(self._latest, new), *[latest] * bool(goes_on)}
        for part in {part for own in changed.values() for part in own}:
            if self.latest.get(part.name) == part and part not in used:  # it gave up some of its rows
                changed.setdefault(part.name, set()).add(part)
        return {name: own - {x for part in own for x in _ancestors(self._kept, part)} for name, own in changed.items()}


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
        everything = {name_key(name): Label(name) for name in labels} | {name_key(own.name): own for own in listed}
        changes = _Changes(list(everything.values()), kept := kept or {}, asked)
        revision = 1 + max((own.revision for own in kept), default=0)
        self.new = {Version(name, revision): tuple(sorted(parts)) for name, parts in changes.parts().items()}
        self.labels = labels
        self.revision = revision - (not self.new)
        self._parts = {**kept, **self.new}
        self.retired = [label.name for label in listed if label.is_retired]
        today = changes.latest | {own.name: own for own in self.new}
        self._today = [today[name_key(name)] for name in labels]
        self._numbers = {version: j for j, version in enumerate(self._today)}
        self._uses = Counter(part for parts in self._parts.values() for part in parts)
        self._heirs: dict[Version, list[int]] = {}
        for version in today.values():
            for own in (version, *_ancestors(self._parts, version)):
                self._heirs.setdefault(own, []).extend([self._numbers[version]] if version in self._numbers else [])
        # A judgement that does not say when it was given may be from before any change that kept the label's name.
        self._undated = {own.name: own for own in sorted(self._heirs, reverse=True)}
        self._undated |= {
            name: min(own for own in (version, *_ancestors(self._parts, version)) if own.name == name)
            for name, version in today.items()
        }
        self.names = [*labels, *sorted(self._undated.keys() - set(map(name_key, labels)))]
        self._index = LabelIndex(self.names)

    def find(self, name: str, revision: int | None = None) -> Version | None:
        """What a name meant at that revision, if it has anything to do with a label of today or a retired one."""
        if (place := self._index.find(name)) is None:
            return None
        version = self._undated[key := name_key(self.names[place])]
        if revision is not None and self._parts:
            version = max(
                (own for own in self._parts if own.name == key and own.revision <= revision), default=Version(key, 0)
            )
        return version if version in self._heirs else None

    def is_retired(self, name: str) -> bool:
        version = self.find(name, self.revision)
        return version is not None and not self._heirs[version]

    def number(self, version: Version) -> int | None:
        """Its place among today's labels, if it is one."""
        return self._numbers.get(version)

    def today(self, label: int) -> Version:
        return self._today[label]

    @cached_property
    def _families(self) -> dict[Version, Version]:
        families: dict[Version, Version] = {}
        for version, parts in sorted(self._parts.items(), key=lambda pair: pair[0].revision):
            joined = {families.get(part, part) for part in parts}
            members = [version, *parts, *(own for own, family in families.items() if family in joined)]
            families |= dict.fromkeys(members, version)
        return families

    def family(self, version: Version) -> Version:
        """Equal for versions that renames, merges or splits connect."""
        return self._families.get(version, version)

    def heirs(self, version: Version) -> list[int]:
        """Today's labels that came of it."""
        return self._heirs[version]

    def heirs_of_today(self, label: int) -> list[int]:
        """Where a label of today is among `labels`."""
        return self._heirs[self._today[label]]

    def keeps_both_replies(self, version: Version) -> bool:
        """Whether answers about it are to be carried at all. Here any are, as far as they hold."""
        return True

    def _within(self, version: Version) -> Iterator[Version]:
        """The versions whose every row has this one."""
        yield version
        for part in self._parts.get(version, ()):
            yield from self._within(part) if self._uses[part] == 1 else ()

    def _around(self, version: Version) -> Iterator[Version]:
        """The versions that every row of this one has."""
        yield version
        yield from self._around(parts[0]) if len(parts := self._parts.get(version, ())) == 1 else ()

    def contains(self, outer: Version, inner: Version) -> bool:
        """Whether every row of `inner` is known to have `outer`."""
        return inner in self._within(outer) or outer in self._around(inner)

    def rest(self, outer: Version, inner: Version) -> list[Version]:
        """The other parts that `outer` was split into, on the way to `inner`."""
        path = list(self._around(inner))
        steps = dict(pairwise(reversed(path[: path.index(outer) + 1]))) if outer in path else {}
        pieces = (own for own, parts in self._parts.items() if len(parts) == 1 and steps.get(parts[0], own) != own)
        return [own for own in pieces if own in self._heirs]

    def earlier_names(self) -> Iterator[tuple[str, str, int]]:
        """Each with its fate, "renamed", "merged", "split" or "retired", and the first label that came of it, or -1."""
        for name in self.names[len(self.labels) :]:
            heirs = self._heirs[version := self._undated[name]]
            if len(heirs) != 1 or not self.contains(self._today[heirs[0]], version):
                yield name, "split" if heirs else "retired", heirs[0] if heirs else -1
            else:
                yield name, "renamed" if self.contains(version, self._today[heirs[0]]) else "merged", heirs[0]

    def is_refused(self, version: Version, refused: Collection[Version]) -> bool:
        """Whether noes to these versions cover all of it."""
        parts = self._parts.get(version, ())
        return version in refused or (bool(parts) and all(self.is_refused(part, refused) for part in parts))

    def carry(self, said: Sequence[tuple[Version, bool | None]]) -> Carried:
        """From one row's yeses, noes and skips. A yes holds for what it lies within, and a no if every part has one."""
        carried = Carried([], {})
        refused = {version for version, is_yes in said if is_yes is False}
        for label in sorted({label for version, _ in said for label in self._heirs[version]}):
            within, around = (set(find(self._today[label])) for find in (self._within, self._around))
            holds = {True: within, False: around, None: within & around}
            places = [place for place, (version, is_yes) in enumerate(said) if version in holds[is_yes]]
            related = [(place, is_yes) for place, (own, is_yes) in enumerate(said) if label in self._heirs[own]]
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
        """From (n, names) labels that rows have, or lack: (n, K) that still hold, and (n, K) that are related."""
        if self._is_plain:
            return sets, sets
        versions = [self._undated[name_key(name)] for name in self.names]
        rows = [tuple(own.tolist()) for own in np.split(sets.indices, sets.indptr[1:-1])]
        held = {own: [j for _, j, _ in self.carry([(versions[k], is_yes) for k in own]).answers] for own in set(rows)}
        return self._matrix(map(held.__getitem__, rows)), sets @ self._matrix(map(self.heirs, versions))

    def _matrix(self, rows: Iterable[Sequence[int]]) -> sparse.csr_array:
        lists = [sorted(set(own)) for own in rows]
        columns = np.array([j for own in lists for j in own], np.int32)
        ends = np.cumsum([0, *map(len, lists)])
        return sparse.csr_array((np.ones(len(columns), bool), columns, ends), shape=(len(lists), len(self.labels)))
