"""What evidence to collect next."""

from collections.abc import Sequence

import numpy as np

from mlcll.core.errors import listed
from mlcll.core.evidence import Evidence

_ENOUGH_YESES = 10
_ENOUGH_TO_AUDIT = 50  # rows with answers, below which skewed marks can go unseen


def short_of_yeses(yeses: np.ndarray, labels: Sequence[object]) -> list[str]:
    """Return a list with one sentence on the labels that have few yeses, or an empty list if none has."""
    short = [f"{labels[j]} ({yeses[j]})" for j in np.argsort(yeses, kind="stable") if yeses[j] < _ENOUGH_YESES]
    return [f"Short of yeses (under {_ENOUGH_YESES}), so ask about these next: {listed(short)}."] if short else []


def what_to_collect(evidence: Evidence, labels: Sequence[object]) -> list[str]:
    """Return sentences on which labels need more answers, and on whether an audit is needed."""
    yes, no = evidence.answer_counts()
    yeses = sum((edits.final for edits in evidence.edits), yes + evidence.named)
    advice = short_of_yeses(yeses.sum(0), labels) if yeses.nnz + no.nnz else []
    if np.count_nonzero(np.diff((yes + no).indptr)) >= _ENOUGH_TO_AUDIT and yes.nnz and no.nnz:
        if evidence.marks.nnz:
            advice.append("No audit is needed: the answers show how far to trust the marks.")
    elif evidence.marks.nnz or evidence.named.nnz or bool(yes.nnz) != bool(no.nnz):
        advice.append(
            "An audit is needed, as nothing here can show whether the evidence is skewed: list the true labels of "
            "about a hundred rows, and give that column to --true-labels."
        )
    return advice
