"""ML-KNN (Zhang and Zhou 2007), with the candidates as its labels."""

from dataclasses import dataclass

import numpy as np
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.utils.extmath import row_norms

from mlcll.core.errors import require_integer, require_positive
from mlcll.core.evidence import EvidenceTable
from mlcll.core.tables import Matrix, dense, row_blocks
from mlcll.methods.base import Method, Scorer


def _neighbour_counts(queries: Matrix | None, rows: Matrix, candidates: np.ndarray, k: int) -> np.ndarray:
    """Count, for each query and label, how many of the k nearest rows have the label as a candidate.

    If `queries` is None, the rows themselves are the queries, and none is its own neighbour.
    """
    rows = rows.astype(np.float64)
    all_queries = rows if queries is None else queries
    counts = np.zeros((all_queries.shape[0], candidates.shape[1]), dtype=np.intp)
    if k == 0:
        return counts
    norms = row_norms(rows, squared=True)[:, None]
    for block in row_blocks(len(counts), max(rows.shape), 1 << 20):
        # Not NearestNeighbors: it breaks ties in no stated order, and 0/1 features tie all the time.
        query_block = dense(all_queries[block]).astype(np.float64)
        distances = np.ascontiguousarray(euclidean_distances(rows, query_block, squared=True, X_norm_squared=norms).T)
        if queries is None:
            np.fill_diagonal(distances[:, block], np.inf)
        query, row = np.nonzero(distances <= np.partition(distances, k - 1)[:, k - 1, None])
        nearest_first = row[np.lexsort((distances[query, row], query))]
        firsts = np.searchsorted(query, np.arange(len(query_block)))
        counts[block] = candidates[nearest_first[firsts[:, None] + np.arange(k)]].sum(1)
    return counts


@dataclass(frozen=True)
class NeighbourScorer(Scorer, tag="mlknn"):
    rows: Matrix
    candidates: np.ndarray
    posterior: np.ndarray  # (k + 1, K), by the number of neighbours that hold the label

    def scores(self, features: Matrix) -> np.ndarray:
        counts = _neighbour_counts(features, self.rows, self.candidates, len(self.posterior) - 1)
        return np.take_along_axis(self.posterior, counts, axis=0)


@dataclass(frozen=True)
class MLKNN(Method):
    k: int = 10
    smoothing: float = 1.0

    def __post_init__(self) -> None:
        require_integer("method.k", self.k, 1)
        require_positive("method.smoothing", self.smoothing)

    def learn(self, table: EvidenceTable, seed: int) -> Scorer:
        candidates = ~table.mask
        smoothing = self.smoothing
        k = min(self.k, len(candidates) - 1)
        counts = _neighbour_counts(None, table.features, candidates, k)
        prior = (smoothing + candidates.sum(0)) / (2 * smoothing + len(candidates))

        def likelihood(cells: np.ndarray) -> np.ndarray:
            histogram = np.array([(cells & (counts == count)).sum(0) for count in range(k + 1)])
            return (smoothing + histogram) / (smoothing * (k + 1) + histogram.sum(0))

        held = prior * likelihood(candidates)
        lacked = (1 - prior) * likelihood(table.mask)
        return NeighbourScorer(table.features, candidates, held / (held + lacked))
