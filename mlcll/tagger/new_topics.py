"""Groups of new rows that are unlike the earlier ones, and that no label fits.

A candidate is a row with its nearest neighbours, or the rows that hold a word. It counts if it has more new rows than
the best candidate has when rows are called new at random, which allows for trying so many (Westfall and Young 1993).
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import xlogy

from mlcll.core.repeats import first_copies
from mlcll.core.seeds import generator
from mlcll.core.tables import Matrix, dense, row_blocks
from mlcll.features.frame import Frame
from mlcll.methods.auto.basis import sample_rows
from mlcll.tagger.explaining import numbered_chunks, row_text
from mlcll.tagger.model_file import Model
from mlcll.tagger.reading import InputTable
from mlcll.tagger.row_groups import content_vectors, typical_words, word_presence
from mlcll.tagger.sets import SetChoice

_MOST_ROWS = 5000  # new ones, and as many earlier ones
_SIZES = (6, 10, 16, 25, 40, 64)
_FEWEST_ROWS = 5
_SHUFFLES = 200
_FALSE_ALARMS = 0.03
_MOST_EARLIER = 0.25  # a topic's rate among the earlier rows, relative to its rate among the new ones
_MOST_TAGGED = 0.7  # if one label is predicted for this share of a group, that label fits it
_MOST_TOPICS = 10
_OVERLAP = 0.3  # the share of a topic's rows that a stronger group may hold already


class Topic(NamedTuple):
    rows: list[int]  # the new ones, the most typical first
    words: list[str]
    n_earlier: int  # earlier rows that are like them


def _neighbourhoods(features: Matrix) -> sparse.csr_array:
    """Return (candidates, n) flags: for each row and each of `_SIZES`, the rows nearest to it."""
    n_rows = features.shape[0]
    most = min(_SIZES[-1], features.shape[0] - 1)
    parts = []
    for rows in row_blocks(n_rows, n_rows):
        similarities = dense(features[rows] @ features.T)
        nearest = np.argpartition(-similarities, most)[:, :most]
        values = np.take_along_axis(similarities, nearest, 1)
        order = np.argsort(-values)
        nearest = np.take_along_axis(nearest, order, 1)
        values = np.take_along_axis(values, order, 1)
        for size in _SIZES:
            if size > most:
                break
            arrays = (
                (values[:, :size] > 0).ravel().astype(np.float32),
                nearest[:, :size].ravel(),
                size * np.arange(len(values) + 1),
            )
            parts.append(sparse.csr_array(arrays, (len(values), n_rows)))
    return sparse.vstack(parts, format="csr") if parts else sparse.csr_array((0, n_rows), dtype=np.float32)


def _surprise(new: np.ndarray, sizes: np.ndarray, share: float) -> np.ndarray:
    """Return each group's log-likelihood ratio for its number of new rows, or 0 if it has no more than its share."""
    earlier = sizes - new
    sizes = np.maximum(sizes, 1)
    ratio = xlogy(new, new / sizes / share) + xlogy(earlier, earlier / sizes / (1 - share))
    return ratio * (new / share > earlier / (1 - share))


def _significant_groups(groups: sparse.csr_array, is_new: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the numbers of the groups that hold more new rows than chance explains, the strongest first."""
    share = float(is_new.mean())
    sizes = groups.sum(1)
    new = groups @ is_new.astype(np.float32)
    by_chance = [
        _surprise(groups @ rng.permutation(is_new).astype(np.float32), sizes, share).max(initial=0)
        for _ in range(_SHUFFLES)
    ]
    was_rare = (sizes - new) / (1 - share) <= _MOST_EARLIER * new / share
    surprise = _surprise(new, sizes, share) * was_rare
    significant = np.flatnonzero((surprise > np.quantile(by_chance, 1 - _FALSE_ALARMS)) & (new >= _FEWEST_ROWS))
    return significant[np.argsort(-surprise[significant], kind="stable")]


def find_topics(frame: Frame, is_new: np.ndarray, sets: Callable[[Frame], np.ndarray], seed: int) -> list[Topic]:
    """Return the new topics, the strongest first.

    `sets` gives the predicted labels of some rows. Equal rows count once, and as earlier if any of them is.
    """
    rng = generator(seed, "new topics")
    firsts = first_copies(frame)
    earlier = np.unique(firsts[~is_new])
    sides = earlier, np.setdiff1d(firsts[is_new], earlier)
    if min(map(len, sides)) < _FEWEST_ROWS:
        return []
    used = np.concatenate([side[sample_rows(len(side), _MOST_ROWS, rng)] for side in sides])
    frame = frame[used]
    is_new = np.isin(used, sides[1])
    features = content_vectors(frame)
    presence, words = word_presence(frame)
    groups = sparse.vstack([_neighbourhoods(features), presence.T[presence.sum(0) >= _FEWEST_ROWS]], format="csr")
    groups.eliminate_zeros()
    is_taken = np.zeros(len(used), dtype=bool)
    topics = list[Topic]()
    for group in _significant_groups(groups, is_new, rng):
        members = groups.indices[groups.indptr[group] : groups.indptr[group + 1]]
        rows = members[is_new[members]]
        if is_taken[rows].mean() > _OVERLAP or len(topics) == _MOST_TOPICS:
            continue
        is_taken[rows] = True
        if sets(frame[rows]).mean(0).max() < _MOST_TAGGED:
            rows = rows[np.argsort(-(features[rows] @ features[rows].mean(0)), kind="stable")]
            topics.append(Topic(used[rows].tolist(), typical_words(presence, words, rows), len(members) - len(rows)))
    return topics


def topics_in(model: Model, new: InputTable, earlier: Sequence[InputTable]) -> list[dict[str, Any]]:
    """Return each topic's `words`, its rows' `ids` and `texts`, and how many `earlier` rows are like them."""
    columns_by_chunk = []
    ids = list[str]()
    texts = list[str]()
    is_new = list[bool]()
    for table in (*earlier, new):
        for names, chunk in numbered_chunks(model, table):
            columns_by_chunk.append(chunk.frame.without_quotes(model.recipe.unquoted).columns)
            ids += names
            is_new += [table is new] * len(names)
            texts += (row_text(model, chunk.cells, row) for row in range(len(names)))
    columns = (
        replace(parts[0], values=np.concatenate([part.values for part in parts]), own_words=None)
        for parts in zip(*columns_by_chunk, strict=True)
    )
    topics = find_topics(
        Frame(tuple(columns)), np.array(is_new), lambda group: SetChoice().apply(model, model.scores(group)), 0
    )
    return [
        {"words": words, "ids": [ids[row] for row in rows], "texts": [texts[row] for row in rows], "earlier": n_earlier}
        for rows, words, n_earlier in topics
    ]
