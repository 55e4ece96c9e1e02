"""The labels that a model learns after merges and splits: the finest parts that anyone has judged.

A no to one part of a merged label says nothing of the whole, and a yes to a split label says nothing of one part. To
drop them would keep a question's reply because of its value. Among the parts, every reply keeps its meaning: a no holds
for each part of its label, and a yes is apportioned among them.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mlcll.evidence.answer_file import Version
from mlcll.evidence.judgements import Judgements, Kind, Reply
from mlcll.evidence.label_file import Label
from mlcll.evidence.lineage import Carried, Lineage, Parts
from mlcll.tables.cells import name_key


class PartLineage(Lineage):
    """A lineage whose `labels` are the parts. The arguments are Lineage's, and the keys of the names in the evidence.

    Attributes:
        wholes: For each part, the place of today's label that it lies in, or -1 for what a split has left over.
        descriptions: For each part.
    """

    def __init__(
        self,
        labels: Sequence[str],
        listed: Sequence[Label],
        kept: Parts,
        asked: Collection[str],
        named: Collection[str],
    ) -> None:
        super().__init__(labels, listed, kept, asked)
        self._named = named
        self._in_file = {name_key(label.name): label for label in listed}
        self._children = self._find_children()
        self._exact = dict[Version, list[Version]]()
        by_label = [self._expanded(version) for version in self._today]
        all_children = {child for children in self._children.values() for child in children}
        left_over = sorted(child for child in all_children if not self._is_live(child))
        self._exact |= {version: [version] for version in left_over}
        parts = [(whole, part) for whole, parts_of_label in enumerate(by_label) for part in parts_of_label]
        parts += [(-1, part) for part in left_over]
        self.wholes = np.array([whole for whole, _ in parts])
        self.descriptions = tuple(self._description(part, whole, by_label[whole]) for whole, part in parts)
        self.labels = [labels[whole] if part == self._today[whole] else part.name for whole, part in parts]
        self._numbers = {part: j for j, (_, part) in enumerate(parts)}
        self._heirs = {
            version: sorted(map(self._numbers.__getitem__, self._around_parts(version))) for version in self._heirs
        }

    def _is_live(self, version: Version) -> bool:
        return bool(self._heirs.get(version))

    def _find_children(self) -> dict[Version, list[Version]]:
        """Return the versions that each version went into.

        A piece of a split counts even if it has been retired or deleted since.
        """
        children = defaultdict(list)
        splits = {
            (version.revision, parts)
            for version, parts in self._parts.items()
            if len(parts) == 1 and self._is_live(version)
        }
        for version, parts in self._parts.items():
            if self._is_live(version) or (version.revision, parts) in splits:
                for part in parts:
                    children[part].append(version)
        return dict(children)

    def _expanded(self, version: Version) -> list[Version]:
        """Return the parts that were merged into a version if the evidence names any, and else the version itself."""
        parts = self._parts.get(version, ())
        expanded = [version]
        if all(self._children[part] == [version] for part in parts):
            before = dict(self._exact)
            below = [piece for part in parts for piece in self._expanded(part)]
            if len(below) > 1 and any(wider.name in self._named for part in below for wider in self._around(part)):
                expanded = below
            else:
                self._exact = before
        self._exact[version] = expanded
        return expanded

    def _around_parts(self, version: Version) -> set[Version]:
        """Return the parts among which all the rows of this version lie."""
        if version in self._exact:
            return set(self._exact[version])
        return {part for child in self._children.get(version, ()) for part in self._around_parts(child)}

    def keeps_both_replies(self, version: Version) -> bool:
        """Return whether the version is exactly the union of some parts."""
        children = self._children.get(version, ())
        return version in self._exact or all(
            len(self._parts[child]) == 1 and self.keeps_both_replies(child) for child in children
        )

    def _description(self, part: Version, whole: int, siblings: Sequence[Version]) -> str:
        """Return a part's description. A merge leaves only the whole's, which may join those of the parts."""
        label = self._in_file.get((part if whole < 0 else self._today[whole]).name)
        name = part.name.replace("_", " ")
        if not label:
            return name if whole < 0 else ""
        if whole < 0 or len(siblings) == 1:
            return label.description
        names = [name for name in map(name_key, label.formerly) if any(sibling.name == name for sibling in siblings)]
        clauses = label.description.split("; ")
        if part.name in names and len(names) == len(clauses) == len(siblings):
            return clauses[names.index(part.name)]
        return f"{name}: {label.description}"

    def carry(self, said: Sequence[tuple[Version, bool | None]]) -> Carried:
        carried = Carried([], {})
        for place, (version, is_yes) in enumerate(said):
            heirs = self._heirs[version]
            is_exact = self.keeps_both_replies(version)
            if is_yes and len(heirs) > 1:
                carried.unsure.update(dict.fromkeys(heirs, place))
            elif is_yes or is_exact:
                carried.answers.extend((place, label, is_exact) for label in heirs)
        return carried

    @property
    def families(self) -> np.ndarray:
        """A number for each part, which the parts of one wider label share."""
        families = np.arange(len(self.labels))
        for heirs in filter(None, self._heirs.values()):
            families[np.isin(families, families[heirs])] = families[heirs[0]]
        return families

    @property
    def matters(self) -> bool:
        """Whether the evidence names a label that has been merged or split."""
        named = (version for version in self._heirs if version.name in self._named)
        is_split = any(len(self._heirs[version]) > 1 or not self.keeps_both_replies(version) for version in named)
        return is_split or np.bincount(self.wholes[self.wholes >= 0]).max(initial=0) > 1


@dataclass(frozen=True)
class PartRecord:
    """The judgements, restated so that they are about the parts of merged and split labels."""

    record: Judgements
    wholes: np.ndarray  # as in PartLineage
    families: np.ndarray
    descriptions: tuple[str, ...]
    replies: tuple[Reply, ...]  # the same replies, as about today's labels

    def with_replies(self, replies: Sequence[Reply]) -> "PartRecord":
        """Return the record with these in place of its `replies`. Judgements that fit no label of today stay."""
        before = Counter(self.replies)
        after = Counter(replies)
        added = after - before
        # A no to a merged label takes the place of the person's noes to its parts.
        replacing = [reply for reply in added if reply.word == "no" and (self.wholes == reply.label).sum() > 1]
        record = self._without([*replacing, *(before - after)])
        about_parts = []
        for reply in added.elements():
            parts = np.flatnonzero(self.wholes == reply.label).tolist()
            is_wider = reply.word == "yes" and len(parts) > 1
            about_parts += [reply._replace(label=part, is_wider=is_wider) for part in parts]
        return replace(self, record=record.with_replies(about_parts), replies=tuple(replies))

    def _without(self, replies: Sequence[Reply]) -> Judgements:
        """Return the record without the answers about parts that these replies about today's labels rest on."""
        if not replies:
            return self.record
        gone = {(reply.row, reply.label, name_key(reply.source)): reply.request for reply in replies}
        is_answer = self.record.entries["kind"] == Kind.ANSWER
        answers = self.record.entries[is_answer]
        people = np.array(list(map(name_key, self.record.sources)))[answers["source"]]
        columns = answers["row"], self.wholes[answers["label"]], people, answers["request"], answers["is_wider"]
        is_kept = np.ones(len(is_answer), dtype=bool)
        # A reply about a merged label may rest on several answers. A yes to a split one is no reply, and stays.
        is_kept[is_answer] = [
            (row, label, person) not in gone or (is_wider and gone[row, label, person] != request)
            for row, label, person, request, is_wider in zip(*(column.tolist() for column in columns), strict=True)
        ]
        return self.record.where(is_kept)

    def apportioned(self, probabilities: np.ndarray) -> Judgements:
        """Return the record with each yes to a wider label shared out among its parts.

        `probabilities` is (n, parts), from a first training run.
        """
        record = self.record
        known = self.record.evidence
        wider = record.entries[record.entries["is_wider"]]
        if not len(wider):
            return record
        cells = (wider["row"], wider["label"])
        is_answer = (wider["kind"] == Kind.ANSWER) & ~wider["is_added"]
        keys = wider["row"], wider["kind"], wider["source"], self.families[wider["label"]]
        groups = np.unique(np.column_stack(keys), axis=0, return_inverse=True)[1].ravel()
        yes, no = (counts[cells] for counts in known.answer_counts())
        part_probabilities = np.where(yes + no > 0, yes / np.maximum(yes + no, 1), probabilities[cells]).clip(
            1e-6, 1 - 1e-6
        )
        # Each part's probability, given that the row has at least one part of the group.
        shares = part_probabilities / -np.expm1(np.bincount(groups, np.log1p(-part_probabilities)))[groups]
        order = np.lexsort((-part_probabilities, groups))
        is_likeliest = np.zeros(len(wider), dtype=bool)
        is_likeliest[order[np.unique(groups[order], return_index=True)[1]]] = True
        # Answers and guesses can be parts of a yes. Anything else goes to the likeliest part.
        is_shared = is_answer | (wider["kind"] == Kind.GUESS)
        wider["value"] *= np.where(is_shared, shares.clip(max=1), 1)
        wider["is_wider"] = False
        kept = wider[(is_shared | is_likeliest) & ~(is_answer & (yes + no > 0))]
        return replace(record, entries=np.concatenate([record.entries[~record.entries["is_wider"]], kept]))
