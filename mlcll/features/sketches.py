"""A sketch of each row: 64 bytes, most of which agree between two rows that are nearly equal.

For texts it is a MinHash in which words have weights, and for numbers a SimHash. It is part of the model format.
"""

import math
import string
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import regex
from scipy import sparse

from mlcll.core.repeats import mixed
from mlcll.core.storable import Storable
from mlcll.features.frame import Column, Frame
from mlcll.features.words import count_tokens, split_words

SKETCH_BYTES = 64
# Rare tokens get low fixed weights in place of their idf, as they often differ between near copies.
_WEIGHT_OF_UNIQUE_WORD = 6.0  # it may be a name or a typing slip
_WEIGHT_OF_MEASUREMENT = 2.0  # a value in a column of numbers, which may be a time stamp
_WEIGHT_OF_REFERENCE = 0.01  # such as an order number or an address
_FEWEST_ROWS_OF_A_CODE = 5  # a number in so many rows, such as an error's, means something
_DATE_OR_TIME = regex.compile(r"\d:\d\d|\d[-/.]\d\d?[-/.]\d")
_LEAST_WEIGHT = 0.1  # of a word that every row has
_IDENTIFIER = regex.compile(r"\d|\w@\w|://")
_NAME = r"(?: \p{Lu}[\p{L}.'-]*){1,3}"
_GREETING = regex.compile(rf"^\p{{L}}+{_NAME}[,!] ")
_SIGN_OFF = regex.compile(rf"(?<=\p{{L}}),{_NAME}$")
_LONGEST_SIGN_OFF = 40
_FEWEST_NUMBERS = 8  # in fewer dimensions, different rows are often close
_BITS_A_BYTE = 16  # so that most bytes agree only within a tenth of the usual distance between rows
_BLOCK_ROWS = 5000


def _random_bits(keys: np.ndarray, count: int) -> np.ndarray:
    """Return (keys, count) pseudo-random integers, the same on every machine and in every release."""
    return mixed(mixed(keys.astype(np.uint64))[:, None] + np.arange(count, dtype=np.uint64))


def _without_names(text: str) -> str:
    """Return the text without a greeting or a sign-off, whose names vary between the copies of a template."""
    body = _GREETING.sub("", text)
    return (body[:-_LONGEST_SIGN_OFF] + _SIGN_OFF.sub("", body[-_LONGEST_SIGN_OFF:])) or text


def _chunks(column: Column) -> tuple[sparse.csr_array, list[str]]:
    """Return (n, C) counts of C distinct chunks, and those chunks. A chunk is a cell, or a text between spaces."""
    if column.kind == "text":
        return count_tokens(list(map(_without_names, column.values)))
    values, places = np.unique(column.values.astype(str), return_inverse=True)
    return sparse.csr_array((np.ones(len(places)), places, np.arange(len(places) + 1))), values.tolist()


def _words(chunk: str, kind: str) -> list[str]:
    if kind != "text":
        return [] if kind == "category" and _DATE_OR_TIME.search(chunk) else [chunk]
    if chunk.isascii() and _IDENTIFIER.search(chunk):
        return [] if _DATE_OR_TIME.search(chunk) else [chunk.strip(string.punctuation).lower()]
    return split_words(chunk)


def _rare_weight(word: str, kind: str) -> float:
    if kind == "number":
        return _WEIGHT_OF_MEASUREMENT
    return _WEIGHT_OF_REFERENCE if _IDENTIFIER.search(word) else _WEIGHT_OF_UNIQUE_WORD


def _tokens(frame: Frame) -> tuple[sparse.csr_array, np.ndarray, np.ndarray]:
    """Return (n, T) flags for which of T words and cells each row has, their hashes, and their weights if rare."""
    counts_of_chunks = []
    keys: list[int] = []
    rare_weights: list[float] = []
    ends = [0]
    for column in frame.columns:
        if column.kind not in ("text", "category", "number"):
            continue
        counts, chunks = _chunks(column)
        counts_of_chunks.append(counts)
        for chunk in chunks:
            words = _words(chunk, column.kind)
            keys += [zlib.crc32(f"{column.name} {word}".encode(errors="replace")) for word in words]
            rare_weights += [_rare_weight(word, column.kind) for word in words]
            ends.append(len(keys))
    distinct, firsts, places = np.unique(np.array(keys, np.uint32), return_index=True, return_inverse=True)
    tokens_of_chunks = sparse.csr_array((np.ones(len(keys)), places, ends), (len(ends) - 1, len(distinct)))
    has_token = sparse.hstack(counts_of_chunks, format="csr") @ tokens_of_chunks > 0
    return has_token, distinct, np.array(rare_weights, np.float32)[firsts]


def _blocks(frame: Frame) -> Iterator[Frame]:
    n_rows = frame.shape[0]
    return (frame[np.arange(start, min(start + _BLOCK_ROWS, n_rows))] for start in range(0, n_rows, _BLOCK_ROWS))


@dataclass(frozen=True)
class WordSketcher(Storable, tag="word_sketcher"):
    """Bytes agree as often as the rows' words do, each weighted by its squared idf, so boilerplate counts little."""

    keys: np.ndarray  # hashes of the words and cells that are not rare, in rising order
    weights: np.ndarray

    @classmethod
    def fit(cls, frame: Frame) -> "WordSketcher":
        counts_by_block = []
        keys_by_block = []
        rare_weights_by_block = []
        for block in _blocks(frame):
            has_token, keys, rare_weights = _tokens(block)
            counts_by_block.append(has_token.sum(0))
            keys_by_block.append(keys)
            rare_weights_by_block.append(rare_weights)
        keys, firsts, places = np.unique(np.concatenate(keys_by_block), return_index=True, return_inverse=True)
        n_rows_with = np.bincount(places, np.concatenate(counts_by_block), len(keys))
        is_code = np.concatenate(rare_weights_by_block)[firsts] < _WEIGHT_OF_UNIQUE_WORD
        is_shared = n_rows_with >= np.where(is_code, _FEWEST_ROWS_OF_A_CODE, 2)
        idf = np.log(frame.shape[0] / n_rows_with[is_shared])
        return cls(keys[is_shared], (idf**2 + _LEAST_WEIGHT).astype(np.float32))

    def _of_block(self, frame: Frame) -> np.ndarray:
        has_token, keys, weights = _tokens(frame)
        if len(self.keys):
            places = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
            weights = np.where(self.keys[places] == keys, self.weights[places], weights)
        bits = _random_bits(keys, SKETCH_BYTES)
        # Each word waits an exponential time at the rate of its weight, and the first to arrive gives the byte.
        times = -np.log(((bits >> 11) + 1) / 2.0**53) / weights[:, None]
        # Positive floats sort as their bits do, so the last byte can carry the word.
        arrivals = times.astype(np.float32).view(np.uint32) & ~np.uint32(255) | bits.astype(np.uint8)
        sketches = np.zeros((frame.shape[0], SKETCH_BYTES), np.uint8)
        if len(rows := np.flatnonzero(np.diff(has_token.indptr))):
            for place, of_words in enumerate(np.ascontiguousarray(arrivals.T)):
                sketches[rows, place] = np.minimum.reduceat(of_words[has_token.indices], has_token.indptr[rows])
        return sketches

    def __call__(self, frame: Frame) -> np.ndarray:
        return np.vstack(list(map(self._of_block, _blocks(frame))))


def _numbers(frame: Frame) -> np.ndarray:
    columns = [column.values for column in frame.columns if column.kind in ("number", "vector", "image")]
    return np.column_stack([np.zeros((frame.shape[0], 0)), *columns])


@dataclass(frozen=True)
class NumberSketcher(Storable, tag="number_sketcher"):
    """Bytes agree if the rows' z-scores lie on the same side of some random planes."""

    means: np.ndarray
    scales: np.ndarray  # 0 for a constant column

    @classmethod
    def fit(cls, frame: Frame) -> "NumberSketcher":
        n_rows = frame.shape[0]
        sample = frame[np.arange(0, n_rows, math.ceil(n_rows / _BLOCK_ROWS))]
        numbers = np.ma.masked_invalid(_numbers(sample))
        spreads = numbers.std(0).filled(0)
        return cls(numbers.mean(0).filled(0), np.divide(1, spreads, np.zeros_like(spreads), where=spreads > 0))

    def __call__(self, frame: Frame) -> np.ndarray:
        bits = _random_bits(np.arange(len(self.means) + 1), SKETCH_BYTES * _BITS_A_BYTE)
        planes = (bits >> 40).astype(np.float32) / 2**23 - 1
        offsets = np.sqrt(np.count_nonzero(self.scales)) * planes[-1]  # else a row would equal its multiples
        sketches = []
        for block in _blocks(frame):
            scores = np.nan_to_num((_numbers(block) - self.means) * self.scales).astype(np.float32)
            sides = np.packbits(scores @ planes[:-1] > offsets, axis=1)
            sketches.append(np.bitwise_xor.reduce(sides.reshape(len(sides), SKETCH_BYTES, -1), axis=2))
        return np.vstack(sketches)


Sketcher = WordSketcher | NumberSketcher


def fit_sketcher(frame: Frame) -> Sketcher | None:
    """Fit the sketcher that suits the columns. Return None if they hold too little to recognise a near copy."""
    if frame.texts:
        return WordSketcher.fit(frame)
    sketcher = NumberSketcher.fit(frame)
    return sketcher if np.count_nonzero(sketcher.scales) >= _FEWEST_NUMBERS else None
