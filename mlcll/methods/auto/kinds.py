"""Sorting a table's evidence into what each update takes, and noting what that shows or assumes."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mlcll.core.evidence import Evidence
from mlcll.core.tables import MIN_LABELS
from mlcll.methods.auto import constants, findings
from mlcll.methods.auto.favour import estimate_favour
from mlcll.methods.auto.findings import Finding
from mlcll.methods.auto.likelihood import Answers, Choices, EditedCells

# So many answers of one kind and none of the other do not come from questions whose every reply was kept.
_TOO_MANY_YESES = 21
_TOO_MANY_NOES_A_LABEL = 50


class KindOfEvidence(NamedTuple):
    """One kind of evidence, on the rows that hold it."""

    rows: np.ndarray
    evidence: Choices | Answers


def as_audit(evidence: Evidence) -> Evidence:
    """For marks that are complete: every marked row becomes an audited one."""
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


def _held_by(cells: sparse.csr_array) -> np.ndarray:
    return np.flatnonzero(np.diff(cells.indptr))


def _marks(evidence: Evidence, answers: Answers, found: list[Finding]) -> KindOfEvidence:
    marks = Choices.of(evidence.marks, True, evidence)
    favour = estimate_favour(marks)
    noise = 0.0
    blind = 0.0
    found += findings.about_favour(favour)
    # Where a marked cell was answered too, the answer shows whether the mark was wrong.
    cells = answers.yes.tocoo()
    if len(cells.data) and (checked := evidence.marks[cells.coords]).any():
        yes = cells.data - 1
        rates = np.bincount(cells.col, yes, len(favour)) / np.maximum(np.bincount(cells.col, minlength=len(favour)), 1)
        hits = float(yes[checked].sum())
        blind = float(rates[cells.col[checked]].sum())
        noise = min(hits / (blind + constants.CHANCE_HITS), constants.HIGHEST_CHECKED_NOISE)
        found.append(findings.about_wrong_marks(int(checked.sum()), hits, blind))
    rows = _held_by(evidence.marks)
    unchecked = max(0.0, 1 - blind / constants.CHANCE_HITS)
    return KindOfEvidence(rows, dataclasses.replace(marks, favour=favour, noise=noise, unchecked=unchecked).take(rows))


def _named(evidence: Evidence, found: list[Finding]) -> KindOfEvidence:
    named = Choices.of(evidence.named, False, evidence)
    rows = _held_by(evidence.named)
    if len(np.unique(evidence.named.indices)) >= MIN_LABELS:
        found.append(findings.NAMED_AMONG_OTHERS)
        return KindOfEvidence(rows, named.take(rows))
    # With so few labels to choose from, only the rows where none was named show what a label's absence looks like.
    found.append(findings.NAMED_AT_RANDOM)
    shares = np.full_like(named.shares, named.shares.mean())
    return KindOfEvidence(np.arange(len(shares)), dataclasses.replace(named, shares=shares))


def kinds_of(evidence: Evidence, edited: Sequence[EditedCells] = ()) -> tuple[list[KindOfEvidence], list[Finding]]:
    """Marks, named labels and answers, where there are any: those that need the most assumptions come first.

    The cells that were open to edits join the answers.
    """
    kinds: list[KindOfEvidence] = []
    evidence, found = _without_one_sided_answers(evidence)
    answers = Answers.of(evidence)
    if evidence.marks.nnz:
        kinds.append(_marks(evidence, answers, found))
    if evidence.named.nnz:
        kinds.append(_named(evidence, found))
    for cells in edited:
        answers = answers.with_edits(cells)
    if len(rows := _held_by(answers.yes)):
        kinds.append(KindOfEvidence(rows, answers.take(rows)))
    return kinds, found
