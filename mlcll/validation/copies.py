"""Copied lines, which must not count as further judgements."""

import numpy as np

from mlcll.core.evidence import EvidenceTable
from mlcll.core.repeats import first_copies
from mlcll.features.frame import Frame
from mlcll.features.near_copies import widening_groups

# Nobody pastes a table more often. Beyond this, equal lines are different items that few features cannot tell apart.
_MOST_COPIES = 10
_ENOUGH_UNITS = 30


def _first_equal_lines(table: EvidenceTable, groups: np.ndarray) -> np.ndarray:
    """Return, for each row, the first row of its group that has the same judgements."""
    known = table.evidence
    parts = known.marks, known.yes, known.no, known.named, known.audited, known.audit, known.offer_of_row
    edited = (part for edits in known.edits for part in (edits.turns > 0, edits.shown, edits.final))
    return first_copies(groups, *parts, *edited)


def _occurrence_numbers(keys: np.ndarray) -> np.ndarray:
    """Return 0 for the first row with its key, 1 for the second, and so on."""
    order = np.argsort(keys, kind="stable")
    numbers = np.empty(len(keys), dtype=int)
    numbers[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return numbers


def _counted_once(table: EvidenceTable, groups: np.ndarray) -> np.ndarray:
    """Return the rows that are left when the lines' counts in each group are divided by their greatest divisor."""
    informed = table.evidence.informed
    n_rows = len(groups)
    if np.array_equal(groups, np.arange(n_rows)):
        return groups
    lines = _first_equal_lines(table, groups)
    counts = np.bincount(lines, minlength=n_rows)[lines]
    divisors = np.zeros(n_rows, dtype=int)
    np.gcd.at(divisors, groups[informed], counts[informed])
    divisor = np.where(divisors > _MOST_COPIES, 1, divisors)[groups]
    # Without evidence a row only shows what features look like, which one of its kind does.
    allowed = np.where(informed, counts // np.maximum(divisor, 1), divisor == 0)
    return np.flatnonzero(_occurrence_numbers(lines) < allowed)


def original_rows(table: EvidenceTable) -> np.ndarray:
    """Return the rows that are neither copies nor near copies with the same judgements.

    A table given twice then equals the table given once, while counts that arose by chance keep their proportions.
    """
    rows = _counted_once(table, first_copies(table.features))
    if table.copy_groups is None:
        return rows
    table = table.take(rows)
    keys = np.where(table.evidence.informed, table.copies(), -1 - rows)  # a row without evidence is a group of one
    return rows[_counted_once(table, first_copies(keys))]


def items(table: EvidenceTable) -> np.ndarray | None:
    """Return, for each row, the first row with equal features.

    Return None if most lines recur even after `original_rows`, as the features are then too coarse to identify an item.
    """
    groups = first_copies(table.features)
    has_copies = not np.array_equal(groups, np.arange(len(groups)))
    return None if has_copies and 2 * len(np.unique(_first_equal_lines(table, groups))) < len(groups) else groups


def split_units(table: EvidenceTable, judging: np.ndarray) -> np.ndarray:
    """Return, for each row, the first row of the group that a check holds out together.

    A group is all the rows that may be near copies of one another. It is only the sure ones if that would leave too few
    groups among the `judging` rows.
    """
    if (equal_rows := items(table)) is None:
        return np.arange(len(table.evidence.audited))
    if not isinstance(table.features, Frame):
        return equal_rows
    units, *wider = widening_groups(table.features)
    return next((groups for groups in reversed(wider) if len(np.unique(groups[judging])) >= _ENOUGH_UNITS), units)
