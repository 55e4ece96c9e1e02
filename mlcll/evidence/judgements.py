"""The one record of what anyone has said about a table's labels. Learners, the page and the estimate read its views."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from mlcll.core.evidence import Evidence, Guesses
from mlcll.tables.cells import name_key

Kind = IntEnum("Kind", "MARK NAMED ANSWER AUDIT GUESS")
WHOLE_ROW = -1  # the label of an entry which says that a row's whole set is given, each label as a further entry
_ENTRY = np.dtype(
    [
        ("row", "i4"),
        ("label", "i4"),
        ("kind", "u1"),
        ("value", "f4"),  # 1 for yes, 0 for no and NaN for a skip; a guess may be a probability
        ("source", "i4"),
        ("is_logged", "?"),
        ("one_in", "i8"),
        ("request", "O"),
    ]
)
_VALUES = {"yes": 1, "no": 0, "skip": np.nan}
REPLIES = tuple(_VALUES)


class Reply(NamedTuple):
    """One judgement of the kind ANSWER."""

    row: int
    label: int
    word: str  # one of REPLIES
    one_in: int = 0  # of a spot check; 0 for a chosen question
    request: str = ""  # its name in the log
    source: str = ""


@dataclass(frozen=True)
class Judgements:
    """An entry for each judgement. Its `label` and `source` are positions in the lists of their names."""

    labels: tuple[str, ...]
    offers: np.ndarray  # as in Evidence
    offer_of_row: np.ndarray
    entries: np.ndarray
    sources: tuple[str, ...] = ()

    @classmethod
    def none(cls, n_rows: int, labels: Sequence[str]) -> "Judgements":
        """Of rows that were offered every label."""
        return cls(tuple(labels), np.ones((1, len(labels)), bool), np.zeros(n_rows, np.int32), np.zeros(0, _ENTRY))

    def added(self, kind: Kind, rows: Any, labels: Any, sources: Sequence[str], **fields: Any) -> "Judgements":
        """With an entry for each of `rows`. The other arguments have a value for each, or one for all."""
        known: dict[str, tuple[int, str]] = {}  # a source goes by its first spelling
        names = dict.fromkeys([*self.sources, *sources])
        places = {name: known.setdefault(name_key(name), (len(known), name))[0] for name in names}
        entries = np.zeros(len(rows), _ENTRY)
        usual = {"row": rows, "label": labels, "kind": kind, "source": list(map(places.get, sources)), "request": ""}
        for name, values in (usual | {"value": kind != Kind.MARK} | fields).items():
            entries[name] = values
        return replace(
            self, entries=np.concatenate([self.entries, entries]), sources=tuple(name for _, name in known.values())
        )

    def with_replies(self, replies: Iterable[Reply], is_logged: bool = False) -> "Judgements":
        if not (columns := list(zip(*replies, strict=True))):
            return self
        rows, labels, words, one_in, requests, sources = columns
        fields = {"value": list(map(_VALUES.get, words)), "one_in": one_in, "request": requests, "is_logged": is_logged}
        return self.added(Kind.ANSWER, rows, labels, sources, **fields)

    def where(self, flags: np.ndarray) -> "Judgements":
        return replace(self, entries=self.entries[flags])

    def on_rows(self, rows: np.ndarray) -> "Judgements":
        """As the record of a table of these rows, which are in rising order."""
        entries = self.entries[np.isin(self.entries["row"], rows)]
        entries["row"] = np.searchsorted(rows, entries["row"])
        return replace(self, entries=entries, offer_of_row=self.offer_of_row[rows])

    @property
    def without_replies(self) -> "Judgements":
        return self.where(self.entries["kind"] != Kind.ANSWER)

    def replies(self, is_logged: bool) -> list[Reply]:
        """Those of the first file of answers, or of the others, in the order given."""
        own = self.entries[(self.entries["kind"] == Kind.ANSWER) & (self.entries["is_logged"] == is_logged)]
        words = np.select([own["value"] == 1, own["value"] == 0], REPLIES[:2], REPLIES[2])
        columns = own["row"], own["label"], words, own["one_in"], own["request"], np.take(self.sources, own["source"])
        return list(map(Reply, *(column.tolist() for column in columns))) if len(own) else []

    def _counts(self, kind: Kind, value: int) -> sparse.csr_array:
        entries = self.entries
        own = (entries["kind"] == kind) & (entries["value"] == value) & (entries["label"] != WHOLE_ROW)
        cells, shape = (entries["row"][own], entries["label"][own]), (len(self.offer_of_row), len(self.labels))
        return sparse.csr_array((np.ones(own.sum(), np.int32), cells), shape=shape)

    def _whole_rows(self, entries: np.ndarray) -> np.ndarray:
        return np.bincount(entries["row"][entries["label"] == WHOLE_ROW], minlength=len(self.offer_of_row)) > 0

    def _guesses(self) -> Iterator[Guesses]:
        """A source's repeated guesses are averaged."""
        entries, shape = self.entries[self.entries["kind"] == Kind.GUESS], (len(self.offer_of_row), len(self.labels))
        for source in np.unique(entries["source"]).tolist():
            own = entries[entries["source"] == source]
            cells = own[own["label"] != WHOLE_ROW]
            sums = sparse.csr_array((cells["value"] + 1j, (cells["row"], cells["label"])), shape=shape)
            means = (1 + sums.data.real / sums.data.imag).astype(np.float32), sums.indices, sums.indptr
            if len(cells):
                yield Guesses(self.sources[source], sparse.csr_array(means, shape=shape), self._whole_rows(own))

    @property
    def answers(self) -> np.ndarray:
        """The entries of people's yeses and noes."""
        return self.entries[(self.entries["kind"] == Kind.ANSWER) & ~np.isnan(self.entries["value"])]

    def _votes(self) -> sparse.csr_array | None:
        answers, n_labels = self.answers, len(self.labels)
        people, places = np.unique(answers["source"], return_inverse=True)
        if len(people) < 2:
            return None
        cells, shape = (
            (answers["row"], places * n_labels + answers["label"]),
            (len(self.offer_of_row), len(people) * n_labels),
        )
        return sparse.csr_array((2 * answers["value"] - 1, cells), shape=shape)

    @cached_property
    def evidence(self) -> Evidence:
        """What a learner is told."""
        audited = self._whole_rows(self.entries[self.entries["kind"] == Kind.AUDIT])
        return Evidence.of(
            self._counts(Kind.MARK, 0),
            yes=self._counts(Kind.ANSWER, 1),
            no=self._counts(Kind.ANSWER, 0),
            named=self._counts(Kind.NAMED, 1),
            audited=audited,
            audit=self._counts(Kind.AUDIT, 1),
            offers=self.offers,
            offer_of_row=self.offer_of_row,
        ).replace(guesses=tuple(self._guesses()), votes=self._votes())
