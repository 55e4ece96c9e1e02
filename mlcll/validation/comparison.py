"""The paired difference between two models' predicted sets on the same rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from mlcll.core.errors import listed
from mlcll.core.layout import aligned, excerpt
from mlcll.core.seeds import generator
from mlcll.core.tables import row_blocks
from mlcll.validation.answer_metrics import Measured
from mlcll.validation.audit import plain, shown

JSON_FORMAT = "mlcll-comparison"
JSON_VERSION = 1
_DRAWS = 2000
_MOST_DRAWN_WEIGHTS = 2_000_000  # held at a time
_MOST_SHOWN_ROWS = 10


class Difference(NamedTuple):
    """A metric of both models, and the new one's less the old one's with its 95% interval."""

    old: float
    new: float
    change: float
    low: float
    high: float

    def cells(self) -> tuple[str, str, str]:
        interval = f"{self.change:+.3f} ({self.low:+.3f} to {self.high:+.3f})"
        return shown(self.old), shown(self.new), "n/a" if math.isnan(self.change) else interval


class ChangedRow(NamedTuple):
    """A row to which the models give different sets. `true` is None if it is not known."""

    id: str
    cells: dict[str, str]
    old: tuple[str, ...]
    new: tuple[str, ...]
    true: tuple[str, ...] | None


def _f1(totals: np.ndarray) -> np.ndarray:
    """Turn (..., 2) totals, of twice the hits and of predictions plus true labels, into F1."""
    with np.errstate(invalid="ignore"):
        return np.asarray(totals[..., 0] / totals[..., 1])


def f1_differences(old: np.ndarray, new: np.ndarray, truth: np.ndarray) -> list[Difference]:
    """Return the difference in F1 for each of K labels, and last for all of them together. The sets are (n, K).

    The intervals are from a bootstrap of the rows, in which both models get the same rows.
    """
    terms = [term for sets in (old, new) for term in (2 * (sets & truth).astype(np.int8), sets.astype(np.int8) + truth)]
    by_row = sparse.hstack([sparse.csr_array(term, dtype=np.float32) for term in terms], format="csr")

    def both_f1s(weights: np.ndarray) -> np.ndarray:
        """Return (draws, K + 1, 2), for the old model and the new."""
        totals = (weights @ by_row).reshape(len(weights), 2, 2, -1).transpose(0, 3, 1, 2)
        return _f1(np.concatenate([totals, totals.sum(1, keepdims=True)], axis=1))

    rng = generator(0, "comparison")
    n_rows = len(truth)
    changes = []
    for draws in row_blocks(_DRAWS, n_rows, _MOST_DRAWN_WEIGHTS):
        weights = rng.multinomial(n_rows, np.full(n_rows, 1 / n_rows), draws.stop - draws.start)
        changes.append(np.diff(np.nan_to_num(both_f1s(weights)))[..., 0])
    lows, highs = np.quantile(np.vstack(changes), [0.025, 0.975], axis=0)
    (observed,) = both_f1s(np.ones((1, n_rows)))
    # A label with no true row has an F1 of 0 under a model that predicts it, and none under one that does not.
    return list(map(Difference, *observed.T.tolist(), np.diff(observed)[:, 0].tolist(), lows.tolist(), highs.tolist()))


@dataclass(frozen=True)
class Comparison:
    """What `Tagger.compare` found. Print it to see its tables.

    Attributes:
        n_rows: How many rows were compared.
        changed: Those whose sets differ, each with its `id`, its `cells`, and its `old`, `new` and `true` labels.
        overall: With true labels, micro-F1: `old`, `new`, their `change`, and its 95% interval from `low` to `high`.
        per_label: The same for each label's F1.
        new_is_right: With answers, the share of the disagreements in which the new model is right.
        notes: Sentences on rows and labels that were left out.
    """

    n_rows: int
    changed: list[ChangedRow]
    notes: Sequence[str]
    has_ids: bool  # if not, a row's id is its number
    overall: Difference | None = None
    per_label: dict[str, Difference] = field(default_factory=dict)
    new_is_right: Measured | None = None

    @property
    def _interval(self) -> tuple[float, float]:
        """The new model's lead, which is 0 for equal models. It is unbounded if nothing can show it."""
        if self.overall:
            return self.overall.low, self.overall.high
        share = self.new_is_right
        return (share.low - 0.5, share.high - 0.5) if share else (-math.inf, math.inf)

    @property
    def is_worse(self) -> bool:
        """Whether the new model is worse by more than chance explains. `mlcll compare` then exits with status 1."""
        return self._interval[1] < 0

    @property
    def verdict(self) -> str:
        if not self.changed:
            return "The two models give these rows the same sets."
        if not (self.overall or self.new_is_right):
            return "Without true labels or answers, nothing says which model is better."
        if self.is_worse:
            return "The new model is worse."
        return "The new model is better." if self._interval[0] > 0 else "These rows cannot tell which model is better."

    def _changed_rows(self) -> str:
        names = ("old", "new", "true") if self.overall else ("old", "new")
        lines = [
            (excerpt(row.id), *(";".join(getattr(row, name)) or "(none)" for name in names), _text(row))
            for row in self.changed[:_MOST_SHOWN_ROWS]
        ]
        first = f" The first {_MOST_SHOWN_ROWS}:" if len(self.changed) > _MOST_SHOWN_ROWS else ""
        return f"{len(self.changed)} rows changed.{first}\n{aligned([('id', *names, ''), *lines])}"

    def __str__(self) -> str:
        parts = [" ".join([f"{self.n_rows} rows. Intervals are 95%.", *self.notes])]
        if self.overall:
            lines = [(name, *difference.cells()) for name, difference in self.per_label.items()]
            parts.append(aligned([("F1", "old", "new", "change"), ("(all labels)", *self.overall.cells()), *lines]))
            if fallen := [name for name, difference in self.per_label.items() if difference.high < 0]:
                parts.append(f"F1 seems to have fallen for {listed(fallen)}. One label in forty may by chance.")
        if self.changed:
            parts.append(self._changed_rows())
        if self.new_is_right:
            parts.append(f"Of the answered disagreements, the new model is right in a share of {self.new_is_right}.")
        return "\n\n".join([*parts, self.verdict])

    def to_dict(self) -> dict[str, Any]:
        """Return plain values, as `mlcll compare --json` prints them. They hold no cell of a row but its id."""
        content = {
            "format": JSON_FORMAT,
            "version": JSON_VERSION,
            "rows": self.n_rows,
            "is_worse": self.is_worse,
            "overall": self.overall and self.overall._asdict(),
            "per_label": {name: difference._asdict() for name, difference in self.per_label.items()},
            "new_is_right": self.new_is_right,
            "notes": list(self.notes),
            "changed": [{"id": row.id, "old": row.old, "new": row.new, "true": row.true} for row in self.changed],
        }
        return dict(plain(content))


def _text(row: ChangedRow) -> str:
    return excerpt(next(iter(row.cells.values())))
