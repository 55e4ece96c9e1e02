"""Sorting a table's evidence into what each update takes, and noting what that shows or assumes."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mlcll.core.evidence import Evidence
from mlcll.core.tables import MIN_LABELS
from mlcll.methods.auto import constants, findings
from mlcll.methods.auto.findings import Finding
from mlcll.methods.auto.likelihood import Answers, Choices, EditedCells
from mlcll.methods.auto.propensity import estimate_propensities

# So many answers of one kind and none of the other do not come from questions whose every reply was kept.
_TOO_MANY_YESES = 21
_TOO_MANY_NOES_A_LABEL = 50


class KindOfEvidence(NamedTuple):
    """One kind of evidence, on the rows that hold it."""

    rows: np.ndarray
    evidence: Choices | Answers


def as_audit(evidence: Evidence) -> Evidence:
    """Turn every marked row into an audited one, for marks that cover all of a row's irrelevant labels."""
    fresh = (np.diff(evidence.marks.indptr) > 0) & ~evidence.audited
    audit = Evidence.of(audit=evidence.offered() & ~evidence.mask & fresh[:, None])
    return dataclasses.replace(
        evidence, marks=audit.marks, audited=fresh | evidence.audited, audit=evidence.audit + audit.audit
    )


def _without_one_sided_answers(evidence: Evidence) -> tuple[Evidence, list[Finding]]:
    """A log that kept only its yeses holds named labels, and one that kept only its noes holds marks."""
    yes = evidence.yes
    no = evidence.no
    n_labels = evidence.shape[1]
    if evidence.audited.any() or evidence.edits:
        return evidence, []
    if yes.nnz >= _TOO_MANY_YESES and not no.nnz:
        return dataclasses.replace(evidence, named=evidence.named + (yes > 0), yes=no), [findings.ONLY_YES]
    if no.nnz >= _TOO_MANY_NOES_A_LABEL * n_labels and not yes.nnz and n_labels >= MIN_LABELS:
        return dataclasses.replace(evidence, marks=evidence.marks + (no > 0), no=yes), [findings.ONLY_NO]
    if yes.nnz and not no.nnz and "marks" not in evidence.kinds:
        return evidence, [findings.FEW_YESES]
    return evidence, []


def _rows_with(cells: sparse.csr_array) -> np.ndarray:
    return np.flatnonzero(np.diff(cells.indptr))


def _marks(evidence: Evidence, answers: Answers, remarks: list[Finding]) -> KindOfEvidence:
    marks = Choices.of(evidence.marks, True, evidence)
    propensities = estimate_propensities(marks)
    n_labels = len(propensities)
    hits_by_chance = 0.0
    remarks += findings.about_propensities(propensities)
    # Where a marked cell was answered too, the answer shows whether the mark was wrong.
    cells = answers.yes.tocoo()
    if len(cells.data) and (checked := evidence.marks[cells.coords]).any():
        yes = cells.data - 1
        n_answers = np.bincount(cells.col, minlength=n_labels)
        rates = np.bincount(cells.col, yes, n_labels) / np.maximum(n_answers, 1)
        hits = float(yes[checked].sum())
        hits_by_chance = float(rates[cells.col[checked]].sum())
        remarks.append(findings.about_wrong_marks(int(checked.sum()), hits, hits_by_chance))
    rows = _rows_with(evidence.marks)
    unchecked = max(0.0, 1 - hits_by_chance / constants.ENOUGH_CHECKED_HITS)
    return KindOfEvidence(rows, dataclasses.replace(marks, propensities=propensities, unchecked=unchecked).take(rows))


def _named(evidence: Evidence, remarks: list[Finding]) -> KindOfEvidence:
    named = Choices.of(evidence.named, False, evidence)
    rows = _rows_with(evidence.named)
    if len(np.unique(evidence.named.indices)) >= MIN_LABELS:
        remarks.append(findings.NAMED_AMONG_OTHERS)
        return KindOfEvidence(rows, named.take(rows))
    # With so few labels to choose from, only the rows where none was named show what a label's absence looks like.
    remarks.append(findings.NAMED_AT_RANDOM)
    shares = np.full_like(named.shares, named.shares.mean())
    return KindOfEvidence(np.arange(len(shares)), dataclasses.replace(named, shares=shares))


def kinds_of(evidence: Evidence, edited: Sequence[EditedCells] = ()) -> tuple[list[KindOfEvidence], list[Finding]]:
    """Return the marks, named labels and answers that there are, with findings. The least certain kind comes first.

    The cells that were open to edits join the answers.
    """
    kinds: list[KindOfEvidence] = []
    evidence, remarks = _without_one_sided_answers(evidence)
    answers = Answers.of(evidence)
    if evidence.marks.nnz:
        kinds.append(_marks(evidence, answers, remarks))
    if evidence.named.nnz:
        kinds.append(_named(evidence, remarks))
    for cells in edited:
        answers = answers.with_edits(cells)
    if len(rows := _rows_with(answers.yes)):
        kinds.append(KindOfEvidence(rows, answers.take(rows)))
    return kinds, remarks
