"""The definition of each metric. Training curves use a compiled form, which is tested against this one.

Scores and predictions have shape (..., n, K) and the truth has shape (n, K), so one call scores a
whole stack of models. Totals add up over batches of rows.
"""

import numpy as np

from mlcll.core.errors import MlcllError

RANKING_METRICS = ("one_error", "coverage", "ranking_loss", "average_precision")
SET_METRICS = ("hamming_loss", "micro_f1", "macro_f1")
METRICS = ("hamming_loss", *RANKING_METRICS, "micro_f1", "macro_f1")
HIGHER_IS_BETTER = frozenset({"average_precision", "micro_f1", "macro_f1"})

_CELLS_AT_ONCE = 1 << 21


def rankable_rows(truth: np.ndarray) -> np.ndarray:
    """Return a mask of the rows with both a relevant and an irrelevant label. The others cannot be ranked wrongly."""
    return np.asarray(truth.any(-1) & ~truth.all(-1))


def _ranked(scores: np.ndarray, flags: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's flags from the highest score down, and which places tie with the next one."""
    if not np.isfinite(scores).all():
        raise MlcllError("scores must be finite to be ranked; the model has probably diverged")
    n_rows, n_labels = flags.shape
    scores = np.ascontiguousarray(scores).reshape(-1, n_labels)
    order = np.argsort(-scores, axis=-1)
    starts = np.arange(len(scores))[:, None] * n_labels
    ordered = scores.ravel()[order + starts]
    ties_next = np.zeros(scores.shape, dtype=bool)
    ties_next[:, :-1] = ordered[:, 1:] == ordered[:, :-1]
    return flags.ravel()[order + starts % (n_rows * n_labels)].ravel(), ties_next.ravel()


def _last_of_tie(places: np.ndarray, ties_next: np.ndarray) -> np.ndarray:
    if not ties_next.any():
        return places
    ends = np.flatnonzero(~ties_next)
    return ends[np.searchsorted(ends, places)]


def _chunk_totals(scores: np.ndarray, truth: np.ndarray) -> np.ndarray:
    n_labels = truth.shape[1]
    relevant, ties_next = _ranked(scores, truth)
    # One entry per relevant label, row after row, best first.
    places = np.flatnonzero(relevant)
    worst = _last_of_tie(places, ties_next)
    sizes = np.tile(truth.sum(1), len(relevant) // truth.size)
    firsts = np.cumsum(sizes) - sizes
    rank = worst % n_labels + 1
    reached = np.arange(1, len(places) + 1) if worst is places else np.searchsorted(places, worst, "right")
    hits = reached - np.repeat(firsts, sizes)
    per_row = np.stack(
        [
            rank[firsts] > hits[firsts],
            (rank[firsts + sizes - 1] - 1) / n_labels,
            np.add.reduceat(rank - hits, firsts) / (sizes * (n_labels - sizes)),
            np.add.reduceat(hits / rank, firsts) / sizes,
        ]
    )
    return per_row.reshape(len(RANKING_METRICS), *scores.shape[:-1]).sum(-1)


def _row_chunks(rows: np.ndarray, scores: np.ndarray) -> list[np.ndarray]:
    step = max(1, _CELLS_AT_ONCE * scores.shape[-2] // max(scores.size, 1))
    return [rows[start : start + step] for start in range(0, len(rows), step)]


def ranking_totals(scores: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the sums over the rankable rows in the order of RANKING_METRICS, and the number of those rows."""
    rows = np.flatnonzero(rankable_rows(truth))
    totals = np.zeros((len(RANKING_METRICS), *scores.shape[:-2]))
    for chunk in _row_chunks(rows, scores):
        totals += _chunk_totals(scores.take(chunk, axis=-2), truth[chunk])
    return totals, len(rows)


def set_totals(predicted: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return each label's hits, predictions and true occurrences, with shape (3, ..., K)."""
    return np.stack(np.broadcast_arrays((predicted & truth).sum(-2), predicted.sum(-2), truth.sum(0)))


def f1(hits: np.ndarray, predictions: np.ndarray, occurrences: np.ndarray) -> np.ndarray:
    return 2 * hits / np.maximum(predictions + occurrences, 1)


def set_metrics(totals: np.ndarray, n_rows: int) -> dict[str, np.ndarray]:
    hits, predictions, occurrences = totals
    return {
        "hamming_loss": (predictions + occurrences - 2 * hits).mean(-1) / n_rows,
        "micro_f1": f1(*totals.sum(-1)),
        "macro_f1": f1(*totals).mean(-1),
    }


def all_metrics(scores: np.ndarray, predicted: np.ndarray, truth: np.ndarray) -> dict[str, np.ndarray]:
    """Return every metric in METRICS. The ranking ones are NaN if no row can be ranked."""
    totals, n_rankable = ranking_totals(scores, truth)
    values = dict(zip(RANKING_METRICS, totals / (n_rankable or np.nan), strict=True))
    values |= set_metrics(set_totals(predicted, truth), len(truth))
    return {name: values[name] for name in METRICS}


def average_precision_by_label(scores: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return how well each label's scores rank the rows, (K,). It is NaN for a label that is always or never true."""
    position = RANKING_METRICS.index("average_precision")
    # The formula for rows, with rows and labels swapped.
    by_label = (ranking_totals(column[None], flags[None]) for column, flags in zip(scores.T, truth.T, strict=True))
    return np.array([totals[position] if count else np.nan for totals, count in by_label])


def label_average_precision(scores: np.ndarray, truth: np.ndarray) -> float | None:
    """Return mAP, in which a rare label counts as much as a common one. It is None if no label can be ranked."""
    (value,) = label_average_precisions(scores[None], truth)
    return None if np.isnan(value) else float(value)


def label_average_precisions(scores: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return the mAP of M models at once, from their (M, n, K) scores. It is NaN if no label can be ranked."""
    totals, count = ranking_totals(np.ascontiguousarray(scores.swapaxes(1, 2)), truth.T)
    return np.asarray(totals[RANKING_METRICS.index("average_precision")] / (count or np.nan))


def mark_exposure(scores: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the mean reciprocal rank of the marks, for each row that has some. A good model keeps it low.

    Tied labels share their places evenly, so a constant score gets exactly the chance level.
    """
    n_labels = mask.shape[1]
    harmonic = np.concatenate([[0.0], np.cumsum(1 / np.arange(1, n_labels + 1))])
    parts = [np.zeros((*scores.shape[:-2], 0))]
    for chunk in _row_chunks(np.flatnonzero(mask.any(1)), scores):
        marked, ties_next = _ranked(scores.take(chunk, axis=-2), mask[chunk])
        places = np.flatnonzero(marked)
        ends = np.concatenate([[-1], np.flatnonzero(~ties_next)])
        group = np.searchsorted(ends, places)
        width = ends[group] - ends[group - 1]
        last = ends[group] % n_labels + 1
        shares = (harmonic[last] - harmonic[last - width]) / width
        sums = np.bincount(places // n_labels, shares).reshape(*scores.shape[:-2], len(chunk))
        parts.append(sums / mask[chunk].sum(1))
    return np.concatenate(parts, axis=-1)
