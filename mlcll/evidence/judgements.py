"""The one record of what anyone has said about a table's labels. Learners, the page and the estimate read its views."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from mlcll.core.evidence import Edits, Evidence, Guesses
from mlcll.tables.cells import name_key

Kind = IntEnum("Kind", "MARK NAMED ANSWER AUDIT GUESS SHOWN FINAL")  # the last two are feedback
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
        ("is_added", "?"),
        ("is_carried", "?"),
        ("is_wider", "?"),
        ("file", "i4"),
    ]
)
_VALUES = {"yes": 1, "no": 0, "skip": np.nan}
REPLIES = tuple(_VALUES)
# A label did not exist from the start if the probability of its first mention coming so late is below this.
_LATE_BY_CHANCE = 0.01


class Reply(NamedTuple):
    """One judgement of the kind ANSWER."""

    row: int
    label: int
    word: str  # one of REPLIES
    one_in: int = 0  # a spot check was drawn with probability 1 / one_in; 0 for a chosen question
    request: str = ""  # its name in the log
    source: str = ""
    is_added: bool = False  # nobody asked: the person brought the label up
    is_carried: bool = False  # it is about a label that has changed since, and the other reply would not have held
    is_wider: bool = False  # a yes to a label that this one is only a part of. It counts once it is apportioned
    file: int = 0  # from 1, the file of answers that it is from, if mlcll did not ask the question


def _first_turns(turns: np.ndarray, mentioned: sparse.csr_array) -> np.ndarray:
    """Return, for each of the K labels, the turn from which it existed.

    `turns` numbers the rows in the order in which they came up, and `mentioned` is (n, K).
    """
    rows, labels = mentioned.nonzero()
    n_labels = mentioned.shape[1]
    last = turns.max()
    firsts = np.full(n_labels, last + 1)
    np.minimum.at(firsts, labels, turns[rows])
    is_late = (1 - (firsts - 1) / last) ** np.maximum(np.bincount(labels, minlength=n_labels), 1) < _LATE_BY_CHANCE
    return np.where(is_late, firsts, 1)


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
        """Return an empty record, of rows that were offered every label."""
        return cls(tuple(labels), np.ones((1, len(labels)), bool), np.zeros(n_rows, np.int32), np.zeros(0, _ENTRY))

    def added(self, kind: Kind, rows: Any, labels: Any, sources: Sequence[str], **fields: Any) -> "Judgements":
        """Return the record with an entry for each of `rows`.

        Each of the other arguments has a value for each row, or one value for all.
        """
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
        fields = dict(zip(Reply._fields, columns, strict=True))
        rows, labels, words, sources = (fields.pop(name) for name in ("row", "label", "word", "source"))
        values = list(map(_VALUES.get, words))
        return self.added(Kind.ANSWER, rows, labels, sources, value=values, is_logged=is_logged, **fields)

    def with_entries(self, entries: np.ndarray) -> "Judgements":
        return replace(self, entries=entries)

    def where(self, flags: np.ndarray) -> "Judgements":
        """Return the record with only the entries whose flag is true."""
        return self.with_entries(self.entries[flags])

    def on_rows(self, rows: np.ndarray) -> "Judgements":
        """Return the record of a table that has only these rows, which are in rising order."""
        entries = self.entries[np.isin(self.entries["row"], rows)]
        entries["row"] = np.searchsorted(rows, entries["row"])
        return replace(self, entries=entries, offer_of_row=self.offer_of_row[rows])

    @property
    def without_replies(self) -> "Judgements":
        return self.where((self.entries["kind"] != Kind.ANSWER) | self.entries["is_wider"])

    @property
    def unsure(self) -> list[tuple[int, int]]:
        """The rows and labels that a yes to a split label leaves open."""
        wider = self.entries[(self.entries["kind"] == Kind.ANSWER) & self.entries["is_wider"]]
        return sorted(set(zip(wider["row"].tolist(), wider["label"].tolist(), strict=True)))

    def replies(self, is_logged: bool) -> list[Reply]:
        """Return the replies from the log, or else those from the other files, in the order given."""
        answers = self._of_kind(Kind.ANSWER)
        answers = answers[answers["is_logged"] == is_logged]
        if not len(answers):
            return []
        texts = {
            "word": np.select([answers["value"] == 1, answers["value"] == 0], ["yes", "no"], "skip"),
            "source": np.take(self.sources, answers["source"]),
        }
        columns = [(texts[name] if name in texts else answers[name]).tolist() for name in Reply._fields]
        return list(map(Reply, *columns))

    def _of_kind(self, kind: Kind) -> np.ndarray:
        return self.entries[(self.entries["kind"] == kind) & ~self.entries["is_wider"]]

    def _counts(self, entries: np.ndarray, weights: Any = 1) -> sparse.csr_array:
        """Return an (n, K) matrix with the sum of the entries' weights in each cell."""
        is_cell = entries["label"] != WHOLE_ROW
        shape = (len(self.offer_of_row), len(self.labels))
        cells = entries["row"][is_cell], entries["label"][is_cell]
        return sparse.csr_array((np.broadcast_to(weights, len(entries))[is_cell], cells), shape=shape)

    def _whole_rows(self, entries: np.ndarray) -> np.ndarray:
        """Return an (n,) mask of the rows whose whole label set the entries give."""
        return np.bincount(entries["row"][entries["label"] == WHOLE_ROW], minlength=len(self.offer_of_row)) > 0

    def _guesses(self) -> Iterator[Guesses]:
        """Yield each source's guesses. Repeated guesses about one cell are averaged."""
        entries = self._of_kind(Kind.GUESS)
        shape = (len(self.offer_of_row), len(self.labels))
        for source in np.unique(entries["source"]).tolist():
            of_source = entries[entries["source"] == source]
            cells = of_source[of_source["label"] != WHOLE_ROW]
            # The real part sums the values and the imaginary part counts them. Means are stored plus 1, to keep zeros.
            sums = sparse.csr_array((cells["value"] + 1j, (cells["row"], cells["label"])), shape=shape)
            means = (1 + sums.data.real / sums.data.imag).astype(np.float32), sums.indices, sums.indptr
            if len(cells):
                yield Guesses(self.sources[source], sparse.csr_array(means, shape=shape), self._whole_rows(of_source))

    @cached_property
    def _said(self) -> tuple[np.ndarray, np.ndarray]:
        """People's yeses and noes, and which of them were volunteered because they are yeses."""
        entries = self._of_kind(Kind.ANSWER)
        said = entries[~np.isnan(entries["value"])]
        readings = said["source"].astype(np.int64) * len(self.offer_of_row) + said["row"]
        # Someone who brings up noes too is auditing the row.
        audits = readings[said["is_added"] & (said["value"] == 0)]
        return said, said["is_added"] & ~np.isin(readings, audits)

    @property
    def answers(self) -> np.ndarray:
        """The entries of people's yeses and noes to questions."""
        said, is_volunteered = self._said
        return said[~is_volunteered]

    @property
    def fair_answers(self) -> np.ndarray:
        """The `answers` that can judge a model.

        It leaves out those that a merge or a split kept or prompted, since that depended on the reply.
        """
        answers = self.answers
        n_labels = np.int64(len(self.labels))
        asked_again = [row * n_labels + label for row, label in self.unsure]
        return answers[~answers["is_carried"] & ~np.isin(answers["row"] * n_labels + answers["label"], asked_again)]

    @property
    def additions(self) -> np.ndarray:
        """The entries of the labels that people added to screens."""
        said, is_volunteered = self._said
        return said[is_volunteered]

    def _turns(self, entries: np.ndarray) -> np.ndarray:
        """Number the rows of these entries from 1, in the order in which they come up. Other rows get 0."""
        rows, firsts = np.unique(entries["row"], return_index=True)
        turns = np.zeros(len(self.offer_of_row), np.int32)
        turns[rows[firsts.argsort()]] = 1 + np.arange(len(rows))
        return turns

    def _screens(self) -> Iterator[Edits]:
        """Yield the edits of each person who has added a label.

        Rows on which they saw a single question are yielded separately, since those allow no adding.
        """
        if not len(additions := self.additions):
            return
        said = self._said[0]
        answers = self.answers
        nothing = self._counts(additions[:0]) > 0
        turns = self._turns(said)
        first_turns = _first_turns(turns, self._counts(said))
        for source in np.unique(additions["source"]).tolist():
            added = additions[additions["source"] == source]
            questions = np.bincount(answers["row"][answers["source"] == source], minlength=len(turns))
            final = self._counts(added) > 0
            has_added = final.sum(1) > 0
            for is_read in (questions > 1, (questions == 1) | (has_added & (questions == 0))):
                if has_added[is_read].any():
                    kept = sparse.csr_array(final.multiply(is_read[:, None]))
                    kept.eliminate_zeros()
                    yield Edits(self.sources[source], False, nothing, kept, turns * is_read, first_turns)

    def _feedback(self) -> Iterator[Edits]:
        """Yield the edits in each file of feedback."""
        before = self._of_kind(Kind.SHOWN)
        after = self._of_kind(Kind.FINAL)
        for source in np.unique(after["source"]).tolist():
            shown, final = (self._counts(entries[entries["source"] == source]) > 0 for entries in (before, after))
            turns = self._turns(after[(after["source"] == source) & (after["label"] == WHOLE_ROW)])
            yield Edits(self.sources[source], True, shown, final, turns, _first_turns(turns, shown + final))

    def _votes(self) -> sparse.csr_array | None:
        """Return an (n, people * K) matrix of each person's yeses minus noes, or None for fewer than two people."""
        answers = self.answers
        n_labels = len(self.labels)
        people, places = np.unique(answers["source"], return_inverse=True)
        if len(people) < 2:
            return None
        cells = (answers["row"], places * n_labels + answers["label"])
        shape = (len(self.offer_of_row), len(people) * n_labels)
        return sparse.csr_array((2 * answers["value"] - 1, cells), shape=shape)

    @cached_property
    def evidence(self) -> Evidence:
        """What a learner is told."""
        answers = self.answers
        audits = self._of_kind(Kind.AUDIT)
        evidence = Evidence.of(
            self._counts(self._of_kind(Kind.MARK)),
            named=self._counts(self._of_kind(Kind.NAMED)),
            audited=self._whole_rows(audits),
            audit=self._counts(audits),
            offers=self.offers,
            offer_of_row=self.offer_of_row,
        ).with_answers(self._counts(answers, answers["value"]), self._counts(answers, 1 - answers["value"]))
        edits = (*self._screens(), *self._feedback())
        return evidence.replace(edits=edits, guesses=tuple(self._guesses()), votes=self._votes())
