"""Answers as Python callers hold them: an (n, K) array of 1, 0 and NaN."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from mlcll.core.errors import MlcllError, listed
from mlcll.core.evidence import Evidence

_ACCEPTED = "A must be an (n, K) array of 1 for yes, 0 for no and NaN for not asked, or a sparse one of 1 and -1"


def _yes_and_no(answers: Any) -> tuple[Any, Any]:
    """Return two (n, K) masks: the yeses and the noes."""
    if sparse.issparse(answers):
        matrix = sparse.csr_array(answers)
        # A sparse matrix cannot tell a 0 from a gap, so one that has no -1 may have lost its noes.
        if not np.isin(matrix.data, (-1, 1)).all() or matrix.data.min(initial=1) > 0:
            raise MlcllError(f"{_ACCEPTED}; this sparse one has no -1, or other values")
        return matrix > 0, matrix < 0
    try:
        values = (
            answers.to_numpy(float, na_value=np.nan) if hasattr(answers, "to_numpy") else np.asarray(answers, float)
        )
    except (TypeError, ValueError) as error:
        raise MlcllError(f"{_ACCEPTED} ({error})") from None
    values = values[:, None] if values.ndim == 1 else values
    if values.ndim != 2:
        raise MlcllError(f"{_ACCEPTED}; fit requires y to be passed, but the target y is {answers!r:.40}")
    bad = np.argwhere(~(np.isnan(values) | (values == 0) | (values == 1)))
    if len(bad):
        raise MlcllError(f"{_ACCEPTED}; row {bad[0, 0]} holds {values[tuple(bad[0])]:g}")
    return values == 1, values == 0


def read_answer_array(
    answers: Any, n_rows: int, labels: Sequence[Any] | np.ndarray | None
) -> tuple[Evidence, np.ndarray]:
    """Return the answers as evidence, and the label of each of its columns."""
    yes, no = _yes_and_no(answers)
    columns = list(getattr(answers, "columns", range(yes.shape[1])))
    names = columns if labels is None else np.asarray(labels, dtype=object).tolist()
    if len(set(names)) != len(names) or len(names) != len(columns):
        raise MlcllError(f"A has {len(columns)} columns, which need as many distinct labels; got {listed(names)}")
    if hasattr(answers, "columns") and set(names) == set(columns):
        yes, no = (part[:, [columns.index(name) for name in names]] for part in (yes, no))
    if yes.shape[0] != n_rows:
        raise MlcllError(f"X has {n_rows} rows but A has {yes.shape[0]}: inconsistent numbers of samples")
    evidence = Evidence.of(yes=yes, no=no)
    if not evidence.informed.any():
        raise MlcllError("A holds no answer")
    return evidence, np.array(names, dtype=None if len(set(map(type, names))) == 1 else object)
