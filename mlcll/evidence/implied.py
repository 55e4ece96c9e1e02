"""What the labels' structure adds to whole sets of labels, and evidence that contradicts it."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse

from mlcll.core.errors import MlcllError
from mlcll.core.structure import Structure
from mlcll.evidence.judgements import WHOLE_ROW, Judgements, Kind

_WHOLE_SETS = Kind.AUDIT, Kind.SHOWN, Kind.FINAL, Kind.GUESS
_KEY = ["kind", "source", "row", "label"]
_FEWEST_ROWS_TO_SUGGEST = 60
_SLIPS = 0.01  # the share of rows with several yeses that can be put down to mistakes


def with_implied_parents(record: Judgements, structure: Structure | None) -> Judgements:
    """Add each label's ancestors to the sets in which a label that is not listed would count as a no."""
    if structure is None:
        return record
    entries = record.entries
    is_set = np.isin(entries["kind"], _WHOLE_SETS) & (entries["label"] != WHOLE_ROW) & ~entries["is_wider"]
    is_yes = is_set & (entries["value"] > 0.5)
    places, ancestors = structure.ancestry[entries["label"][is_yes]].nonzero()
    implied = entries[is_yes][places]
    is_ancestor = implied["label"] != ancestors
    implied["label"] = ancestors
    implied = implied[is_ancestor & record.offers[record.offer_of_row[implied["row"]], ancestors]]
    implied = implied[np.unique(implied[_KEY], return_index=True)[1]]
    implied = implied[~np.isin(implied[_KEY], entries[is_yes][_KEY])]
    is_overruled = is_set & ~is_yes & np.isin(entries[_KEY], implied[_KEY])  # a machine's no to the parent
    return record.with_entries(np.concatenate([entries[~is_overruled], implied]))


def require_consistent(
    structure: Structure | None,
    yes: sparse.csr_array | np.ndarray,
    no: sparse.csr_array | np.ndarray,
    labels: Sequence[str],
    error: Callable[[int, str], MlcllError],
) -> None:
    """Raise `error(row, cause)` for the first row whose (n, K) yeses and noes contradict the structure."""
    if structure:
        rows, cause = structure.contradiction(yes, no, labels)
        if len(rows):
            others = f"; {len(rows) - 1} more rows contradict the labels' structure" if len(rows) > 1 else ""
            raise error(int(rows[0]), f"the row {cause}{others}")


def suggestion_of_exclusive(record: Judgements, structure: Structure | None) -> str:
    """Return advice to give `--exclusive` if the evidence shows one label a row and nobody declared it, or else ""."""
    if structure or len(record.labels) < 2:
        return ""
    yes, no = record.evidence.answer_counts()
    n_yeses = (yes > no).sum(1)
    could_show_two = (n_yeses > 0) & (np.diff((yes + no).indptr) >= min(3, len(record.labels)))
    n_rows = int(could_show_two.sum())
    n_with_several = int((n_yeses > 1).sum())
    if n_rows < _FEWEST_ROWS_TO_SUGGEST or n_with_several > _SLIPS * n_rows:
        return ""
    return (
        f"{n_with_several or 'None'} of the {n_rows} rows with a yes has a second label. If a row can have one at "
        "most, give --exclusive: the tagger then learns more from each answer."
    )
