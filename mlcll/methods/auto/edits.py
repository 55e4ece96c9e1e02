"""How much the people who edit labels notice, and so what it says when they leave a label alone.

A change is seen only if the label was wrong and someone noticed. We compare the changes with the mistakes that a first
fit expects. Underestimating people's attention costs little, whereas overestimating it turns oversights into noes.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from mlcll.core.evidence import Edits, Evidence
from mlcll.methods.auto import constants
from mlcll.methods.auto.likelihood import EditedCells

_NEGLIGIBLE_ATTENTION = 0.03
_ROUNDS = 3

# From some rows, and the edited cells to learn from beside the other evidence: the rows' left-out probabilities.
FirstFit = Callable[[np.ndarray, Sequence[EditedCells]], np.ndarray]


class Attention(NamedTuple):
    """How much one source of edits notices, and the cells that follow from that."""

    edits: Edits
    thoroughness: float  # the share of missing labels that a reader adds
    read_share: float  # of the unchanged rows in the log
    unlogged_share: float  # of the rows that were read and left unchanged
    cells: EditedCells


class _Sets(NamedTuple):
    """One source's rows. The arrays are (rows, K), and false or 0 where a label could not be edited."""

    rows: np.ndarray
    is_open: np.ndarray
    shown: np.ndarray
    final: np.ndarray

    @classmethod
    def of(cls, edits: Edits, evidence: Evidence) -> "_Sets":
        rows = edits.rows
        is_open = edits.offered(rows) & evidence.offered(rows)
        if not edits.is_feedback:  # a screen's own questions are answers
            is_open &= (evidence.yes[rows] + evidence.no[rows]).toarray() == 0
        return cls(rows, is_open, edits.shown[rows].toarray() & is_open, edits.final[rows].toarray() & is_open)

    @property
    def is_changed(self) -> np.ndarray:
        return np.asarray((self.shown != self.final).any(1))

    def cells(self, read: np.ndarray, thoroughness: np.ndarray | float, unlogged_copies: np.ndarray) -> EditedCells:
        """Each row was `read` with some chance, and stands for itself and for so many unchanged rows like it."""
        attention = np.minimum(read[:, None] * np.where(self.shown, 1, thoroughness), constants.MOST_ATTENTION)
        # A wrong label that is shown can only be removed, and a missing one can only be added.
        rates = np.where(self.shown, 1 - attention + 1j, 1j * np.maximum(attention, 1e-3))
        yes = (self.final + unlogged_copies[:, None] * self.shown) / (1 + unlogged_copies[:, None])
        is_kept = self.is_open & (attention > _NEGLIGIBLE_ATTENTION)
        places, labels = is_kept.nonzero()
        return EditedCells(self.rows[places], labels, yes[is_kept], rates[is_kept])

    def at_face_value(self) -> EditedCells:
        return self.cells(np.ones(len(self.rows)), 1.0, np.zeros(len(self.rows)))

    def chance_unchanged(self, probabilities: np.ndarray, thoroughness: float) -> np.ndarray:
        """Return, for each row, the chance that a reader finds nothing to change."""
        chances = np.where(self.shown, probabilities, 1 - thoroughness * probabilities)
        return np.asarray(np.where(self.is_open, chances, 1).prod(1)).clip(1e-6, 0.95)


def _thoroughness(sets: _Sets, read: np.ndarray, expected: np.ndarray, credence: float) -> tuple[float, np.ndarray]:
    """Return the share of missing labels that readers add, overall and by label.

    `credence` is how far the `expected` probabilities are believed where the edits differ from them.
    """
    added = (sets.final & ~sets.shown).sum(0)
    lacking = credence * (read @ (expected * sets.is_open - sets.final))
    overall = added.sum() / (added.sum() + max(lacking.sum(), 0) + 1)
    # Someone may look out for one label alone. A label that is seldom added, though, may just be rarer than expected.
    prior_count = constants.PRIOR_ADDED_LABELS
    by_label = (added + prior_count * overall) / (added + np.maximum(lacking, 0) + prior_count)
    return float(overall), np.maximum(by_label, overall)


def _of_screens(edits: Edits, sets: _Sets, expected: np.ndarray) -> Attention:
    read = np.ones(len(sets.rows))
    overall, by_label = _thoroughness(sets, read, expected, 1.0)
    return Attention(edits, overall, 1.0, 0.0, sets.cells(read, by_label, np.zeros_like(read)))


def _of_feedback(
    edits: Edits, sets: _Sets, expected: np.ndarray, with_feedback: np.ndarray, credence: float
) -> Attention:
    """The changed rows show how many rows were read and rightly left alone. The log may hold more, or fewer."""
    is_changed = sets.is_changed
    read = np.ones(len(sets.rows))
    for _ in range(_ROUNDS):
        overall, by_label = _thoroughness(sets, read, expected, credence)
        chances = max((sets.chance_unchanged(estimate, overall) for estimate in (expected, with_feedback)), key=np.mean)
        confirmed = is_changed.sum() * chances.mean() / (1 - chances.mean())
        logged = (~is_changed).sum()
        read_share = min(confirmed / max(logged, 1), 1)
        read = np.where(is_changed, 1, read_share)
    unlogged_share = max(1 - logged / confirmed, 0) if confirmed else 0.0
    copies = is_changed * unlogged_share * chances / (1 - chances)  # the EM algorithm for truncated data
    return Attention(edits, overall, float(read_share), float(unlogged_share), sets.cells(read, by_label, copies))


def attention_to(evidence: Evidence, first_fit: FirstFit) -> list[Attention]:
    """Estimate the attention of each source of edits."""
    sources = [(edits, _Sets.of(edits, evidence)) for edits in evidence.edits if len(edits.rows)]
    if not sources:
        return []
    rows = np.unique(np.concatenate([sets.rows for _, sets in sources]))
    expected = with_feedback = first_fit(rows, [])
    # The other evidence may be too little to tell where the tagger that was shown is right.
    if feedback := [sets.at_face_value() for edits, sets in sources if edits.is_feedback]:
        with_feedback = first_fit(rows, feedback)
    yeses = float(evidence.answer_counts()[0].sum())
    attentions = []
    for edits, sets in sources:
        places = np.searchsorted(rows, sets.rows)
        if edits.is_feedback:
            credence = yeses / (yeses + constants.YESES_FOR_THE_LEVEL)
            attentions.append(_of_feedback(edits, sets, expected[places], with_feedback[places], credence))
        else:
            attentions.append(_of_screens(edits, sets, expected[places]))
    return attentions
