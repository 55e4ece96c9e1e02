"""Rows that are nearly equal, such as a template, or a message that was sent again with another reference number.

Comparing every pair would take quadratic time. So the rows are sorted by each band of their sketches in turn, and only
neighbours are compared.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from mlcll.core.repeats import first_copies
from mlcll.core.tables import row_blocks
from mlcll.features.frame import Frame
from mlcll.features.sketches import SKETCH_BYTES, fit_sketcher

_NEAR = 0.9  # the share of their sketches' bytes in which near copies agree
# Lower shares, for rows that may be near copies. Different people's ways to say one thing often reach them, so only the
# check uses them, which loses little by holding out too much.
_PERHAPS_NEAR = (0.65, 0.4)
# A larger group is a kind of row, such as a standard notice. New rows will hold it too, so it need not be held out.
_LARGEST_GROUP = 50
_BAND_BYTES = 2
_BLOCK_CELLS = 1 << 22


def _band_keys(sketches: np.ndarray) -> Iterator[np.ndarray]:
    """Yield, for each band, (n,) keys that sort the rows by that band and then by the bytes after it."""
    for start in range(0, SKETCH_BYTES, _BAND_BYTES):
        yield sketches.take(range(start, start + 8), axis=1, mode="wrap").view(">u8")[:, 0].astype(np.uint64)


def _agreement(sketches: np.ndarray, rows: np.ndarray, others: np.ndarray, other_rows: np.ndarray) -> np.ndarray:
    """Return the share of bytes in which each of `sketches[rows]` agrees with its partner in `others[other_rows]`."""
    blocks = row_blocks(len(rows), SKETCH_BYTES, _BLOCK_CELLS)
    agreements = [(sketches[rows[block]] == others[other_rows[block]]).sum(1) for block in blocks]
    return np.concatenate([np.zeros(0), *agreements]) / SKETCH_BYTES


def sketch_groups(sketches: np.ndarray, least_agreement: float = _NEAR) -> np.ndarray:
    """Return, for each row, the first row that a chain of near copies leads to, or -1 if the group is too large."""
    from scipy.sparse.csgraph import connected_components

    pairs = []
    for keys in _band_keys(sketches):
        order = np.argsort(keys, kind="stable")
        bands = keys[order] >> (64 - 8 * _BAND_BYTES)
        neighbours = np.array([order[:-1], order[1:]])[:, np.diff(bands) == 0]
        pairs.append(neighbours[:, _agreement(sketches, neighbours[0], sketches, neighbours[1]) >= least_agreement])
    links = np.hstack(pairs)
    graph = sparse.csr_array((np.ones(links.shape[1], bool), links), (len(sketches), len(sketches)))
    components = connected_components(graph, directed=False)[1]
    _, firsts, sizes = np.unique(components, return_index=True, return_counts=True)
    return np.where(sizes > _LARGEST_GROUP, -1, firsts)[components]


def near_copies_among(sketches: np.ndarray, known: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield batches of matches: rows of `sketches`, and for each a row of `known` that it is a near copy of."""
    if not len(known):
        return
    for keys, known_keys in zip(_band_keys(sketches), _band_keys(known), strict=True):
        order = np.argsort(known_keys, kind="stable")
        after = np.searchsorted(known_keys[order], keys)
        for candidates in order[np.clip([after - 1, after], 0, len(order) - 1)]:
            rows = np.flatnonzero(_agreement(sketches, np.arange(len(keys)), known, candidates) >= _NEAR)
            yield rows, candidates[rows]


def widening_groups(features: Any) -> Iterator[np.ndarray]:
    """Yield ever looser groupings, each as the first row of every row's group. The first has the sure near copies.

    In a matrix only equal rows are copies, as the meaning of its columns is unknown.
    """
    groups = first_copies(features)
    if not isinstance(features, Frame) or not len(groups) or not (sketcher := fit_sketcher(features)):
        yield groups
        return
    sketches = sketcher(features)
    for least_agreement in (_NEAR, *_PERHAPS_NEAR):
        wider = sketch_groups(sketches, least_agreement)
        groups = np.where(wider < 0, groups, wider)
        yield groups


def copy_groups(features: Any) -> np.ndarray:
    """Return, for each row, the first of its near copies, which must stay on its side of any split."""
    return next(widening_groups(features))
