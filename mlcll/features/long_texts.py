"""Texts that are far longer than any that a model learned from.

Among hundreds of words, some keyword of every label turns up. So the model reads only those passages of such a text
that are like its training texts, and no more of them than it is used to.
"""

from dataclasses import dataclass

import numpy as np

from mlcll.core.storable import Storable
from mlcll.features.passages import Passages
from mlcll.features.terms import TermsStep

_LONGEST_USUAL = 0.99  # the quantile of the training texts' lengths that the limit is based on
_MARGIN = 2  # the limit is this many times that length
_LEAST_LIMIT = 300  # characters
_KNOWN_ENOUGH = 0.7  # of the training texts' share of known words
_NEAR_THE_BEST = 0.1  # in that share, for a passage to be read beside a text's most familiar one
_STRETCH_WORDS = 5
_SAMPLE_ROWS = 2000


@dataclass(frozen=True)
class LengthLimit(Storable, tag="length_limit"):
    """Shortens a column's texts that are longer than `characters`."""

    name: str
    characters: int
    least_known: float  # the share of a passage's words that must be known for it to be read

    @classmethod
    def fit(cls, terms: TermsStep, texts: np.ndarray) -> "LengthLimit":
        sample = texts[:: -(-len(texts) // _SAMPLE_ROWS)]
        known, total = terms.known_words(sample).sum(0)
        longest = np.quantile(list(map(len, sample)), _LONGEST_USUAL, method="higher")
        return cls(terms.name, max(_MARGIN * int(longest), _LEAST_LIMIT), _KNOWN_ENOUGH * float(known / max(total, 1)))

    def shortened(self, texts: np.ndarray, terms: TermsStep) -> np.ndarray:
        """Return the texts with only the familiar passages of each long one. If it has none, it comes out empty."""
        rows = [row for row, text in enumerate(texts) if len(text) > self.characters]
        if not rows:
            return texts
        passages = Passages.of(texts[rows])
        shortened = texts.copy()
        known, total = terms.known_words(passages.texts).T
        shares = known / (total + 1)  # so that a lone "the" is not familiar
        best = np.zeros(len(rows))
        np.maximum.at(best, passages.rows, shares)
        is_familiar = shares >= np.maximum(self.least_known, best[passages.rows] - _NEAR_THE_BEST)
        shortened[rows] = passages.joined(is_familiar & (passages.length_before(shares) < self.characters))
        for row in rows:
            if not shortened[row]:
                shortened[row] = _known_stretches(texts[row], terms)[: self.characters]
        return shortened


def _known_stretches(text: str, terms: TermsStep) -> str:
    """Return the text's runs of known words. They find a message that runs into other text with no full stop."""
    tokens = np.array(text.split(), dtype=object)
    known, total = terms.known_words(tokens).T
    runs = np.split(np.arange(len(tokens)), np.flatnonzero(np.diff(known == total)) + 1)
    return " ".join(" ".join(tokens[run]) for run in runs if known[run].sum() == total[run].sum() >= _STRETCH_WORDS)
