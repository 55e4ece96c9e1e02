"""Cutting a text into passages, which are its sentences, and putting some of them together again."""

from collections.abc import Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import regex

# These two are part of the model format.
_SENTENCE_END = regex.compile(r"(?<=[.!?\u0964\u061f][\"')\]]?)\s+|(?<=[\u3002\uff01\uff1f])|\n+")
_MOST_WORDS = 60


def _split(text: str) -> list[str]:
    sentences = (sentence.split() for sentence in _SENTENCE_END.split(text))
    return [" ".join(words[at : at + _MOST_WORDS]) for words in sentences for at in range(0, len(words), _MOST_WORDS)]


class Passages(NamedTuple):
    """The passages of n texts, in order. `rows` says which text each comes from."""

    texts: np.ndarray
    rows: np.ndarray
    n_rows: int

    @classmethod
    def of(cls, texts: Sequence[str] | np.ndarray) -> "Passages":
        split = list(map(_split, texts))
        rows = np.repeat(np.arange(len(split)), list(map(len, split)))
        return cls(np.array(list(chain(*split)), dtype=object), rows, len(split))

    def _starts(self, rows: np.ndarray) -> np.ndarray:
        return np.searchsorted(rows, np.arange(self.n_rows + 1))

    def length_before(self, scores: np.ndarray) -> np.ndarray:
        """Return, for each passage, the number of characters in the passages of its text that score higher."""
        order = np.lexsort((-scores, self.rows))
        totals = np.cumsum([0, *map(len, self.texts[order])])
        lengths = np.empty(len(order), int)
        lengths[order] = totals[:-1] - totals[self._starts(self.rows)[self.rows]]
        return lengths

    def joined(self, is_kept: np.ndarray) -> np.ndarray:
        """Return the n texts, each with only the passages that are kept."""
        kept = self.texts[is_kept]
        starts = self._starts(self.rows[is_kept]).tolist()
        return np.array([" ".join(kept[start:stop]) for start, stop in pairwise(starts)], dtype=object)
