"""Stretches of rows in which a label is never marked: it was not on offer there, or all those rows have it."""

from typing import NamedTuple

import numpy as np

from mlcll.core.evidence import Evidence
from mlcll.validation.answer_metrics import auc
from mlcll.validation.predictability import KernelRidge

_FALSE_ALARM = 1e-3  # the chance of finding any gap, if marks fall alike all along the table
_NARROWEST = 0.05  # of the rows: a narrower gap hardly moves the label's probabilities
_HIGHEST_ALIKE_AUC = 0.65
_WIDEST_RUN = 0.15  # real tables have runs of similar rows, such as one thread's mails, that share a label


class Gap(NamedTuple):
    label: int
    start: int
    stop: int  # the first row after it
    share: float  # of the marks that the label could have had


def _find_gaps(evidence: Evidence) -> list[Gap]:
    """Return the stretches without a mark that are too wide for chance, among the rows that offered each label."""
    n_rows, n_labels = evidence.shape
    by_label = evidence.marks.tocsc()
    shares = np.diff(evidence.marks.indptr) / np.maximum(evidence.offers.sum(1), 1)[evidence.offer_of_row]
    everywhere = np.append(0, shares.cumsum())
    gaps = []
    for label in np.flatnonzero(np.diff(by_label.indptr) > 1).tolist():
        rows = by_label.indices[by_label.indptr[label] : by_label.indptr[label + 1]]
        offers = evidence.offers[:, label]
        exposure = everywhere if offers.all() else np.append(0, (shares * offers[evidence.offer_of_row]).cumsum())
        starts = np.append(0, rows + 1)
        stops = np.append(rows, n_rows)
        widths = (exposure[stops] - exposure[starts]) / exposure[-1]
        p_values = len(widths) * (1 - widths) ** len(rows)
        for place in np.flatnonzero((widths >= _NARROWEST) & (p_values * n_labels < _FALSE_ALARM)):
            gaps.append(Gap(label, int(starts[place]), int(stops[place]), float(widths[place])))
    return gaps


def _unlike_the_rest(gaps: list[Gap], ridge: KernelRidge) -> list[Gap]:
    """Return the gaps whose rows can be told from the other rows by their features."""
    inside = np.column_stack([(gap.start <= ridge.rows) & (ridge.rows < gap.stop) for gap in gaps])
    predictions = ridge.left_out(inside.astype(np.float32))
    unlike = []
    for gap, scores, is_inside in zip(gaps, predictions.T, inside.T, strict=True):
        separation = auc(scores, is_inside, np.arange(len(is_inside)))
        if separation.value > _HIGHEST_ALIKE_AUC and separation.low > 0.5:
            unlike.append(gap)
    return unlike


def suspect_gaps(evidence: Evidence, ridge: KernelRidge) -> tuple[list[Gap], list[Gap]]:
    """Return the gaps in which the label was not on offer, and those in which every row might have it instead.

    If a gap's rows are like the rest, they cannot all have the label, so the gap is of the first kind.
    """
    n_rows = evidence.shape[0]
    gaps = _find_gaps(evidence)
    unlike = _unlike_the_rest(gaps, ridge) if gaps else []
    # A label that came late or was retired has its gap at one end. Sorting by label leaves several, some between.
    inner = (gap for gap in unlike if gap.start > 0 and gap.stop < n_rows)
    if any(not gap.start <= (other.start + other.stop) / 2 < gap.stop for gap in inner for other in unlike):
        return [], []
    return [gap for gap in gaps if gap not in unlike], [gap for gap in unlike if gap.share > _WIDEST_RUN]


def not_offered_in(gaps: list[Gap], evidence: Evidence) -> Evidence:
    """Return the evidence with each gap's label not on offer, except in rows that name it or were audited."""
    labels, places = np.unique([gap.label for gap in gaps], return_inverse=True)
    withheld = np.zeros((evidence.shape[0], len(labels)), dtype=bool)
    for gap, place in zip(gaps, places, strict=True):
        withheld[gap.start : gap.stop, place] = True
    withheld &= ~(evidence.named[:, labels].toarray() | evidence.audited[:, None])
    kinds, offer_of_row = np.unique(np.column_stack([evidence.offer_of_row, withheld]), axis=0, return_inverse=True)
    offers = evidence.offers[kinds[:, 0]]
    offers[:, labels] &= kinds[:, 1:] == 0
    return evidence.replace(offers=offers, offer_of_row=offer_of_row.ravel())
