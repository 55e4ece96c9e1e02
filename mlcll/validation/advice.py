"""What is doubtful in the evidence, and what to collect next."""

from collections.abc import Sequence

import numpy as np

from mlcll.core.errors import listed, warn
from mlcll.core.evidence import Evidence

_RARE_SHARE = 0.05  # of the median label's marks
# A file sorted by class leaves gaps in a label's marks too, but seldom this wide and at its ends.
_WIDEST_STRETCH = 0.7
_FALSE_ALARM = 1e-3  # the chance of a warning about any label, if all were always on offer
_ENOUGH_YESES = 10
_ENOUGH_TO_AUDIT = 50  # rows with answers, below which skewed marks can go unseen


def _names(labels: Sequence[object], flags: np.ndarray) -> str:
    return listed(repr(labels[j]) for j in np.flatnonzero(flags).tolist())


def _confined(evidence: Evidence, files: np.ndarray | None) -> np.ndarray:
    """(K,): whether a label's marks keep to one stretch, or to some files, of the marked rows that offered it."""
    marked, by_label = np.flatnonzero(np.diff(evidence.marks.indptr)), evidence.marks.tocsc()
    n_labels, offer = evidence.shape[1], evidence.offer_of_row[marked]
    confined = np.zeros(n_labels, dtype=bool)
    for j in np.flatnonzero(np.diff(by_label.indptr) > 1):
        rows = by_label.indices[by_label.indptr[j] : by_label.indptr[j + 1]]
        possible = marked if evidence.offers[:, j].all() else marked[evidence.offers[offer, j]]
        share = (np.ptp(np.searchsorted(possible, [rows.min(), rows.max()])) + 1) / len(possible)
        chance = len(rows) * share ** (len(rows) - 1) if share <= _WIDEST_STRETCH else 1.0
        if files is not None:
            chance = min(chance, np.isin(files[possible], files[rows]).mean() ** len(rows) * (files.max() + 1))
        confined[j] = chance * n_labels < _FALSE_ALARM
    return confined


def warn_about_evidence(evidence: Evidence, labels: Sequence[object], files: np.ndarray | None = None) -> None:
    """`files` numbers each row's file, where there are several."""
    if not evidence.marks.nnz:
        return
    if (confined := _confined(evidence, files)).any():
        warn(
            f"the marks of {_names(labels, confined)} are confined to one stretch of the rows or to some of the files, "
            "which reads as true of all other rows; if a label was not always on offer, say so with --not-offered"
        )
    counts, has_no_answer = evidence.marks.sum(0), sum(part.sum(0) for part in evidence.answer_counts()) == 0
    if (never := (counts == 0) & has_no_answer & (evidence.named.sum(0) == 0)).any():
        warn(
            f"no row is marked with {_names(labels, never)}, so nothing can be learned about it: "
            "auto gives it an average probability, and other methods rank it first on every row"
        )
    rates = counts / np.maximum(np.bincount(evidence.offer_of_row, minlength=len(evidence.offers)) @ evidence.offers, 1)
    if (rare := (counts > 0) & has_no_answer & (rates < _RARE_SHARE * np.median(rates))).any():
        warn(
            f"few rows are marked with {_names(labels, rare)}, which reads as true of nearly "
            "every row; check for a misspelling, or a label that annotators were rarely offered"
        )


def short_of_yeses(yeses: np.ndarray, labels: Sequence[object]) -> list[str]:
    """A sentence on the labels with few yeses, if there are any."""
    short = [f"{labels[j]} ({yeses[j]})" for j in np.argsort(yeses, kind="stable") if yeses[j] < _ENOUGH_YESES]
    return [f"Short of yeses (under {_ENOUGH_YESES}), so ask about these next: {listed(short)}."] if short else []


def what_to_collect(evidence: Evidence, labels: Sequence[object]) -> list[str]:
    yes, no = evidence.answer_counts()
    advice = short_of_yeses(yes.sum(0) + evidence.named.sum(0), labels) if yes.nnz + no.nnz + evidence.named.nnz else []
    if np.count_nonzero(np.diff((yes + no).indptr)) >= _ENOUGH_TO_AUDIT and yes.nnz and no.nnz:
        return advice + ["No audit is needed: the answers show how far to trust the marks."] * bool(evidence.marks.nnz)
    if evidence.marks.nnz or evidence.named.nnz or bool(yes.nnz) != bool(no.nnz):
        advice.append(
            "An audit is needed, as nothing here can show whether the evidence is skewed: list the true labels of "
            "about a hundred rows, and give that column to --true-labels."
        )
    return advice
