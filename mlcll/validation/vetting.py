"""Marks that would mislead a learner: allowing for them where their cause is clear, and stopping where it is not."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from mlcll.core.errors import MlcllError, listed
from mlcll.core.evidence import Evidence, EvidenceTable
from mlcll.validation.gaps import Gap, not_offered_in, suspect_gaps
from mlcll.validation.near_misses import are_near_misses
from mlcll.validation.predictability import KernelRidge

_TRUST = "give --trust-marks (in Python, trust_marks=True)"
_RARE_SHARE = 0.05  # of the median label's rate of marks
_YESES_TO_LEARN = 20  # with this many yeses, a model can be fitted without misleading marks
_YESES_TO_OVERRULE = 100  # with this many, the learner itself sees through such marks


def _names(labels: Sequence[object], numbers: Sequence[int] | np.ndarray) -> str:
    return listed(repr(labels[j]) for j in np.unique(numbers).tolist())


def _near_miss_error(kind: str) -> MlcllError:
    return MlcllError(
        f"the {kind} look like rejected suggestions: they fall where the features predict, which is on labels close to "
        "a row's true ones, and a model would rank those last. Add the accepted suggestions (--has-labels, or yeses in "
        f"--answers) or about 100 audited rows (--true-labels). If the {kind} are sound, {_TRUST}"
    )


def _without_near_misses(evidence: Evidence) -> tuple[Evidence, list[str]]:
    """Return the evidence with its near misses turned into answers or left out, and a sentence on what was done."""
    yes, no = evidence.answer_counts()
    empty = Evidence.of(shape=evidence.shape)
    finding = "The marks look like rejected suggestions"
    if yes.nnz + evidence.named.nnz < _YESES_TO_LEARN:
        raise _near_miss_error("marks")
    if not no.nnz:
        answers = Evidence.of(yes=evidence.yes + evidence.named, no=evidence.marks)
        note = f"{finding}, and the labels that rows have like the accepted ones: together they count as answers."
        return evidence.replace(marks=empty.marks, named=empty.named, yes=answers.yes, no=answers.no), [note]
    if yes.nnz < _YESES_TO_OVERRULE:
        return evidence.replace(marks=empty.marks), [f"{finding}, and are left out."]
    return evidence, []


def _describe(gaps: list[Gap], labels: Sequence[object]) -> str:
    label, start, stop, _ = gaps[0]
    others = [gap.label for gap in gaps if gap.label != label]
    too = f" (nor, on some stretch, {_names(labels, others)})" if others else ""
    return f"{labels[label]!r} is never marked on a stretch of {stop - start} rows{too}"


def _refuse_rare_labels(evidence: Evidence, labels: Sequence[object]) -> None:
    yes, no = evidence.answer_counts()
    counts = evidence.marks.sum(0)
    is_answered = (yes + no).sum(0) > 0
    times_offered = np.bincount(evidence.offer_of_row, minlength=len(evidence.offers)) @ evidence.offers
    rates = counts / np.maximum(times_offered, 1)
    rare = np.flatnonzero((counts > 0) & ~is_answered & (rates < _RARE_SHARE * np.median(rates)))
    if len(rare):
        raise MlcllError(
            f"few rows are marked with {_names(labels, rare)}, which reads as true of nearly every row. Correct it if "
            f"it is misspelt, or say with --offered where it was on offer; if nearly every row has it, {_TRUST}"
        )


def has_near_misses(table: EvidenceTable, seed: int) -> bool:
    return bool(table.evidence.marks.nnz) and are_near_misses(table.evidence, KernelRidge(table, seed))


def vetted(
    table: EvidenceTable, labels: Sequence[object], takes_offers: bool, seed: int
) -> tuple[EvidenceTable, list[str]]:
    """Return the table to learn from, and a sentence on each thing that was allowed for."""
    evidence = table.evidence
    notes = list[str]()
    if evidence.no.nnz and evidence.kinds <= {"answers", "offers"} and not evidence.yes.nnz:
        # Noes alone are marks by another name, unless descriptions say what the labels mean.
        noes = dataclasses.replace(table, evidence=Evidence.of(evidence.no))
        if table.descriptions is None and has_near_misses(noes, seed):
            raise _near_miss_error("noes")
    if not evidence.marks.nnz:
        return table, notes
    ridge = KernelRidge(table, seed)
    withheld, doubtful = suspect_gaps(evidence, ridge)
    # Whatever their cause, gaps make marks predictable, so they have no say in the test for near misses.
    allowed_for = not_offered_in(withheld + doubtful, evidence) if withheld or doubtful else evidence
    if are_near_misses(allowed_for, ridge):
        evidence, notes = _without_near_misses(evidence)
        return dataclasses.replace(table, evidence=evidence), notes
    if doubtful:
        raise MlcllError(
            f"{_describe(doubtful, labels)}. If it was not on offer there, say so with --not-offered; "
            f"if those rows all have it, {_TRUST}"
        )
    if withheld:
        if not takes_offers:
            raise MlcllError(
                f"{_describe(withheld, labels)}, as if it was not on offer there. Only method auto can allow for that"
            )
        notes = [f"{_describe(withheld, labels)}. Those rows are like the rest, so it counts as not offered there."]
    _refuse_rare_labels(allowed_for, labels)
    return dataclasses.replace(table, evidence=allowed_for), notes
