"""Free text as tf-idf of words and of character n-grams."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import count

import numpy as np
from scipy import sparse

from mlcll.core.storable import Storable
from mlcll.core.tables import join_columns, join_rows, sparse_row
from mlcll.features.words import character_ngrams, count_tokens, split_words

MAX_TERMS = 100_000
# Adding 3-grams or 5-grams doubles the work and ranks no better.
_NGRAM_SIZES = (4,)
# A text of more words than this is told apart by its words; n-grams would multiply the work several times over.
_SHORT_TEXT = 50
# A word of seven letters keeps a third of its n-grams through any one wrong letter; random letters match fewer.
_KNOWN_SHARE = 0.33
_BLOCK_CHARACTERS = 2_000_000
_REMEMBERED_TOKENS = 1 << 16


def idf(document_counts: np.ndarray, n_rows: int) -> np.ndarray:
    """Return smoothed inverse document frequencies, in the shape of `document_counts`."""
    return (1 + np.log((1 + n_rows) / (1 + document_counts))).astype(np.float32)


def _blocks(texts: np.ndarray) -> list[np.ndarray]:
    ends = np.cumsum(np.fromiter(map(len, texts), np.int64, len(texts))) // _BLOCK_CHARACTERS
    return np.split(texts, np.flatnonzero(np.diff(ends)) + 1)


def _incidence(packed: Sequence[bytes], width: int) -> sparse.csr_array:
    """Return a matrix with a row of counts for each packed list of columns."""
    columns = np.frombuffer(b"".join(packed), np.intc)
    ends = np.cumsum([0, *map(len, packed)], dtype=np.int32) // columns.itemsize
    return sparse.csr_array((np.ones(len(columns), np.float32), columns, ends), shape=(len(packed), width))


def _packed(columns: Iterable[int]) -> bytes:
    return array("i", columns).tobytes()


def _vocabulary(
    blocks: Sequence[tuple[sparse.csr_array, list[str]]], analyse: Callable[[str], list[str]], required: Iterable[str]
) -> tuple[tuple[str, ...], np.ndarray]:
    """Return the terms of the `required` texts and the commonest others, and the number of rows that hold each."""
    position: dict[str, int] = defaultdict(count().__next__)
    columns_of = lru_cache(_REMEMBERED_TOKENS)(lambda token: _packed(map(position.__getitem__, analyse(token))))
    for text in required:
        columns_of(text)
    n_required = len(position)
    rows_with = np.zeros(len(position), dtype=np.int64)
    for counts, tokens in blocks:
        packed = list(map(columns_of, tokens))
        updated = np.bincount((counts @ _incidence(packed, len(position))).indices, minlength=len(position))
        updated[: len(rows_with)] += rows_with
        rows_with = updated
    priority = np.where(np.arange(len(position)) < n_required, np.inf, rows_with)
    kept = np.argsort(-priority, kind="stable")[:MAX_TERMS]
    kept = kept[priority[kept] > 1]  # a term seen in one row links it to no other
    terms = list(position)
    return tuple(terms[j] for j in kept), rows_with[kept]


class _Lookup:
    """Counts the terms of one vocabulary, remembering the commonest tokens from call to call."""

    def __init__(self, terms: Sequence[str], analyse: Callable[[str], list[str]]) -> None:
        position = {term: j for j, term in enumerate(terms)}
        self._width = len(terms)

        @lru_cache(_REMEMBERED_TOKENS)
        def look_up(token: str) -> tuple[bytes, int]:
            terms_of_token = analyse(token)
            return _packed([position[term] for term in terms_of_token if term in position]), len(terms_of_token)

        self._look_up = look_up

    def counts(self, tokens: Sequence[str]) -> sparse.csr_array:
        """Return (tokens, terms): how often each token holds each term."""
        return _incidence([self._look_up(token)[0] for token in tokens], self._width)

    def row(self, tokens: Sequence[str]) -> sparse.csr_array:
        """Return (1, terms): the counts of all the tokens together."""
        occurrences = np.frombuffer(b"".join(self._look_up(token)[0] for token in tokens), np.intc)
        columns, counts = np.unique(occurrences, return_counts=True)
        return sparse_row(counts, columns, self._width)

    def tally(self, tokens: Sequence[str]) -> np.ndarray:
        """Return (tokens, 2): how many of a token's terms are known, and how many it has."""
        sizes = np.array([(len(packed), total) for packed, total in map(self._look_up, tokens)]).reshape(-1, 2)
        return sizes // (np.intc().itemsize, 1)  # the first column counts bytes


def _weighted(counts: sparse.csr_array, weights: np.ndarray) -> sparse.csr_array:
    """Turn counts into sublinear tf-idf with rows of length 1, in place."""
    values = counts.data
    sizes = np.diff(counts.indptr)
    np.log(values, out=values)
    values += 1
    values *= weights.take(counts.indices)
    lengths = np.sqrt(np.add.reduceat(np.square(values), counts.indptr[:-1][sizes > 0]))
    values /= np.repeat(lengths, sizes[sizes > 0])
    return counts


@dataclass(frozen=True)
class TermsStep(Storable, tag="terms"):
    """A text column's words, then its character n-grams. Each block's rows have length 1."""

    name: str
    words: tuple[str, ...]
    word_idf: np.ndarray
    ngrams: tuple[str, ...]
    ngram_idf: np.ndarray
    sizes: tuple[int, ...]  # of the n-grams in scripts with spaces
    kind = "text"
    source = None

    @classmethod
    def fit(
        cls, name: str, texts: np.ndarray, descriptions: Sequence[str] | np.ndarray = (), with_ngrams: bool = True
    ) -> "TermsStep":
        """Fit the vocabularies on n texts. The terms of `descriptions` are kept however rare they are."""
        blocks = list(map(count_tokens, _blocks(texts)))
        is_short = sum(text.count(" ") for text in texts) <= _SHORT_TEXT * np.count_nonzero(texts)
        sizes = _NGRAM_SIZES if is_short else ()
        words, rows_with_word = _vocabulary(blocks, split_words, descriptions)
        if not with_ngrams:
            return cls(name, words, idf(rows_with_word, len(texts)), (), np.zeros(0, np.float32), ())
        ngrams, rows_with_ngram = _vocabulary(blocks, partial(character_ngrams, sizes=sizes), descriptions)
        return cls(name, words, idf(rows_with_word, len(texts)), ngrams, idf(rows_with_ngram, len(texts)), sizes)

    @property
    def widths(self) -> dict[str, int]:
        """The number of features in each block."""
        return {"words": len(self.words), "ngrams": len(self.ngrams)}

    @property
    def terms(self) -> tuple[str, ...]:
        """What each feature counts."""
        return self.words + self.ngrams

    @cached_property
    def _lookups(self) -> tuple[_Lookup, _Lookup]:
        return _Lookup(self.words, split_words), _Lookup(self.ngrams, partial(character_ngrams, sizes=self.sizes))

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_lookups"}

    def _features(self, texts: np.ndarray) -> Iterator[sparse.csr_array]:
        blocks = zip(self._lookups, (self.word_idf, self.ngram_idf), strict=True)
        if len(texts) == 1:  # setting the products up would take far longer than counting
            yield from (_weighted(lookup.row(texts[0].split(" ")), weights) for lookup, weights in blocks)
            return
        counts, tokens = count_tokens(texts)
        for lookup, weights in blocks:
            # The transposed product comes back from CSC with its indices sorted, sooner than sorting would.
            yield _weighted((lookup.counts(tokens).T.tocsr() @ counts.T.tocsr()).T.tocsr(), weights)

    def transform(self, texts: np.ndarray) -> sparse.csr_array:
        """Return the (n, words + n-grams) features of the texts."""
        parts = [join_columns(list(self._features(block))) for block in _blocks(texts)]
        return join_rows(parts)

    def known_words(self, texts: np.ndarray) -> np.ndarray:
        """Return (n, 2): how many of each text's words are known, and how many it has."""
        return np.vstack(
            [counts @ self._lookups[0].tally(tokens) for counts, tokens in map(count_tokens, _blocks(texts))]
        )

    def knows(self, texts: np.ndarray) -> np.ndarray:
        """Return (n,) flags: whether the text has a known word, or a good share of known n-grams."""
        known = []
        for counts, tokens in map(count_tokens, _blocks(texts)):
            words, ngrams = (counts @ lookup.tally(tokens) for lookup in self._lookups)
            known.append((words[:, 0] > 0) | (ngrams[:, 0] >= _KNOWN_SHARE * np.maximum(ngrams[:, 1], 1)))
        return np.concatenate(known)

    def describe(self) -> str:
        """Return a few words for the summary that `fit` prints."""
        ngrams = f" and {len(self.ngrams)} n-grams" if self.ngrams else ""
        return f"text, tf-idf of {len(self.words)} words{ngrams}"
