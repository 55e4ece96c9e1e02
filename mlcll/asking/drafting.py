"""Drafting a list of labels from a table that has none, by grouping its rows."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import cut_tree, linkage
from scipy.spatial.distance import squareform

from mlcll.asking.backlog import Backlog
from mlcll.core.errors import file_error, require_integer
from mlcll.core.repeats import first_copies
from mlcll.core.seeds import generator
from mlcll.core.tables import Matrix, dense
from mlcll.features.words import ENGLISH_FUNCTION_WORDS
from mlcll.methods.auto.basis import sample_rows
from mlcll.tables.cells import name_key
from mlcll.tagger.fitting import read_training_data
from mlcll.tagger.options import FitOptions
from mlcll.tagger.row_groups import content_vectors, typical_words, word_presence

_MOST_ROWS = 4000  # that are grouped; time and memory grow with the square of this
_NEIGHBOURS = 10
_SMOOTHING_STEPS = 2
_ROWS_A_NEIGHBOUR = 2  # a row's neighbours are at most half of an average group
_WORDS_OF_A_NAME = 2
_FILLERS = "was", "had", "please", "hello", "thanks"
_LONGEST_QUOTE = 120  # characters of a typical text in a description


def group_rows(vectors: Matrix, count: int) -> list[np.ndarray]:
    """Return `count` groups of unit vectors, the largest first, each with its most typical row first.

    Each row is first averaged with its nearest neighbours, which removes what is particular to its wording. Ward's
    method then joins the rows.
    """
    similarities = dense(vectors @ vectors.T)
    n_rows = len(similarities)
    n_neighbours = int(np.clip(n_rows // (_ROWS_A_NEIGHBOUR * count), 1, _NEIGHBOURS))
    nearest = np.argpartition(-similarities, n_neighbours - 1)[:, :n_neighbours].ravel()
    starts = n_neighbours * np.arange(n_rows + 1)
    neighbours = sparse.csr_array((np.ones(len(nearest), np.float32), nearest, starts), similarities.shape)
    neighbours = neighbours + neighbours.T
    smoothed = similarities
    for _ in range(_SMOOTHING_STEPS):
        smoothed = neighbours @ (neighbours @ smoothed).T
        lengths = np.sqrt(smoothed.diagonal().clip(min=1e-12))
        smoothed /= np.outer(lengths, lengths)
    distances = np.sqrt((2 - 2 * squareform(smoothed, checks=False)).clip(min=0))
    numbers = cut_tree(linkage(distances, "ward"), count).ravel()
    groups = sorted((np.flatnonzero(numbers == number) for number in range(count)), key=len, reverse=True)
    return [rows[np.argsort(-similarities[np.ix_(rows, rows)].sum(1), kind="stable")] for rows in groups]


def distinct_names(names: Sequence[str]) -> list[str]:
    """Return the names, with a number after any that is taken already."""
    taken = {"none"}  # which stands for the empty set
    result = []
    for name in names:
        candidates = (name if number == 1 else f"{name}_{number}" for number in range(1, len(names) + 2))
        result.append(next(candidate for candidate in candidates if name_key(candidate) not in taken))
        taken.add(name_key(result[-1]))
    return result


def _can_name_a_topic(word: str) -> bool:
    return word not in (*ENGLISH_FUNCTION_WORDS, *_FILLERS) and (len(word) > 2 or not word.isascii())


def _description(words: Sequence[str], text: str) -> str:
    quote = f'as in "{text}"' if len(text) <= _LONGEST_QUOTE else ""
    return ", ".join(filter(None, (*words, quote)))


def draft_labels(table: Any, *, count: int | None = None, seed: int = 0, **columns: Any) -> Any:
    """Group a table's texts into topics, as a first list of labels for a person to edit.

    Args:
        table: A path or a DataFrame, or a list of them with the same columns.
        count: How many topics. By default it is half the square root of the number of texts.
        seed: Picks the 4,000 texts that are grouped, if there are more.
        **columns: As for `Tagger.fit`. Give an `encoder` to group by meaning, and not only by words.

    Returns:
        A DataFrame with a line for each topic, the largest first: its `label`, `description` and typical `words`, its
        `size` in the whole table, and the `ids` and `texts` of its grouped rows, the most typical first.
    """
    import pandas

    require_integer("--seed", seed, 0)
    if count is not None:
        require_integer("--count", count, 2)
    options = dataclasses.replace(FitOptions(**columns), label_file=None, answers=(), feedback=(), exclusive=False)
    data = read_training_data(table, options, may_be_empty=True, is_for_asking=True)
    path = data.cells.sheet.path
    if not data.frame.texts:
        raise file_error(path, "has no column of text to find topics in; name one with --text")
    has_text = np.any([texts != "" for texts in data.frame.texts], axis=0)
    distinct, copies = np.unique(first_copies(*data.frame.texts)[has_text], return_counts=True)
    sample = sample_rows(len(distinct), _MOST_ROWS, generator(seed, "draft"))
    rows = distinct[sample]
    count = count or max(round(math.sqrt(len(rows)) / 2), 2)
    if count > len(rows):
        raise file_error(path, f"has {len(rows)} different texts to group, which is too few for {count} topics")

    Backlog(data.frame).encode(rows)
    frame = data.frame[rows]
    frame = frame.without_quotes([column.name for column in frame.columns])
    presence, vocabulary = word_presence(frame)
    telling = np.flatnonzero(list(map(_can_name_a_topic, vocabulary)))
    presence = presence[:, telling]
    vocabulary = [vocabulary[place] for place in telling]
    texts = np.array([" | ".join(filter(None, cells)) for cells in zip(*frame.texts, strict=True)], dtype=object)
    ids = np.array(data.ids or [str(row + 1) for row in range(len(has_text))], dtype=object)[rows]
    sizes = copies[sample] * copies.sum() / copies[sample].sum()
    topics = []
    for group in group_rows(content_vectors(frame), count):
        words = typical_words(presence, vocabulary, group)
        name = "_".join(words[:_WORDS_OF_A_NAME]) or "topic"
        description = _description(words, texts[group[0]])
        topics.append((name, description, words, round(sizes[group].sum()), list(ids[group]), list(texts[group])))
    draft = pandas.DataFrame(topics, columns=["label", "description", "words", "size", "ids", "texts"])
    draft = draft.sort_values("size", ascending=False, kind="stable", ignore_index=True)
    return draft.assign(label=distinct_names(draft.label.tolist()))
