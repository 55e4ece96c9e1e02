"""Finding a table's rows by their words or their meaning, and choosing what to ask about them."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from mlcll.asking.backlog import Backlog
from mlcll.asking.choice import Item, Screen
from mlcll.asking.learner import Snapshot
from mlcll.asking.rows import Rows
from mlcll.core.tables import dense
from mlcll.evidence.judgements import Reply
from mlcll.features.words import split_words
from mlcll.tagger.training_data import TrainingData

_MOST_WORDS = 30


class Search:
    """Searches the ids, the cells that a person is shown, and the embeddings of the texts if there is an encoder."""

    def __init__(self, data: TrainingData, rows: Rows, backlog: Backlog, per_row: int) -> None:
        self._data = data
        self._rows = rows
        self._backlog = backlog
        self._per_row = per_row

    @cached_property
    def _texts(self) -> list[str]:
        columns = [self._data.ids, *(self._data.cells[name] for name in self._rows.kinds)]
        return [" ".join(cells).casefold() for cells in zip(*columns, strict=True)]

    def _matching_rows(self, query: str) -> np.ndarray:
        """Return the rows that hold every word of the query, and then the others by their similarity to it.

        With an encoder, similarity is that of the embeddings. Without one, it grows with the rarity of shared words.
        """
        words = list(dict.fromkeys(split_words(query)))[:_MOST_WORDS]
        if not words:
            return np.arange(0)
        has_word = np.array([[word in text for text in self._texts] for word in words])
        rarity = np.log((1 + len(self._texts)) / (0.5 + has_word.sum(1)))
        similarity = rarity @ has_word / np.log([2 + len(text) for text in self._texts])
        if embedded := [column for column in self._data.frame.columns if column.kind == "embedding"]:
            cosines = [column.values @ column.with_texts([query]).values[0] for column in embedded]
            similarity = 1 + np.max(cosines, axis=0)
        return np.lexsort((-similarity, ~has_word.all(0)))[: np.count_nonzero(similarity > 0)]

    def screens(
        self, query: str, count: int, label: int | None, fit: Snapshot, replies: Sequence[Reply]
    ) -> list[Screen]:
        """Return a screen for each of up to `count` matching rows on which `label`, or else any label, is open."""
        firsts = self._rows.firsts
        replies_by_row = defaultdict(list)
        for reply in replies:
            replies_by_row[firsts[reply.row]].append(reply)
        evidence = self._data.table.evidence
        settled = evidence.marks + evidence.named + sum(evidence.answer_counts())

        screens: list[Screen] = []
        for row in dict.fromkeys(firsts[self._matching_rows(query)].tolist()):
            if len(screens) == count:
                break
            is_open = dense(settled[[row]])[0] == 0
            is_open[[reply.label for reply in replies_by_row[row]]] = False
            if structure := self._data.structure:
                yes, no = (dense(cells[[row]]) for cells in (evidence.named, evidence.marks))
                for reply in replies_by_row[row]:
                    yes[0, reply.label] |= reply.word == "yes"
                    no[0, reply.label] |= reply.word == "no"
                is_open &= ~structure.settled(yes, no)[0]
            has_question = is_open.any() if label is None else is_open[label]
            if has_question:
                screens.append(self._screen(row, is_open, label, fit))
        return screens

    def _screen(self, row: int, is_open: np.ndarray, sought_label: int | None, fit: Snapshot) -> Screen:
        """Ask about the sought label, and about the row's likeliest other open labels."""
        rows = np.array([row])
        self._backlog.encode(rows)
        scores = fit.scores(self._data.frame[rows])[0]
        ranked = sorted(np.flatnonzero(is_open).tolist(), key=lambda label: (label != sought_label, -scores[label]))
        return [Item(row, label) for label in sorted(ranked[: self._per_row])]
