"""How a fit of `auto` read its evidence, for another model to learn from."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlcll.methods.auto.kinds import KindOfEvidence
from mlcll.methods.auto.likelihood import Answers, Likelihood
from mlcll.methods.auto.people import judge_people
from mlcll.methods.auto.prior import Prior
from mlcll.methods.base import LeftOut

_SURE = np.float32(30)  # as a logit
_RANDOM = 0.49  # the share of wrong answers at which they say next to nothing


def _share_of_wrong_answers(rows: np.ndarray, answers: Answers, left_out: LeftOut | None) -> float:
    """Estimate it for all answers together. A fit to texts assumes a fixed share, which a network cannot afford."""
    if left_out is None:
        return 0.0
    cells = answers.yes.tocoo()
    places = left_out.places(rows[cells.row])
    is_judged = np.isfinite(answers.lead.data) & (places >= 0)  # audits and edits have an infinite lead
    if not (count := np.count_nonzero(is_judged)):
        return 0.0
    logits = left_out.logits[places, cells.col][is_judged].astype(float)
    reliability = judge_people(np.zeros(count, int), np.arange(count), cells.data[is_judged] > 1.5, logits)
    return min(float(reliability.error[0]), _RANDOM)


class Reading(NamedTuple):
    """Each kind of evidence, with what the fit found out about its noise, and the prior that was chosen for it."""

    kinds: Sequence[KindOfEvidence]
    priors: Sequence[Prior]
    n_labels: int

    def log_ratios(self, rows: np.ndarray, left_out: LeftOut | None) -> np.ndarray:
        """Return (rows, K): the log of how much likelier a cell's evidence is if its label applies than if not.

        `rows` are distinct. `left_out` is the fit's, and shows wrong answers.
        """
        n_labels = self.n_labels
        log_ratios = np.zeros((len(rows), n_labels), np.float32)
        for kind, prior in zip(self.kinds, self.priors, strict=True):
            _, places, in_kind = np.intersect1d(rows, kind.rows, assume_unique=True, return_indices=True)
            likelihood: Likelihood
            if isinstance(kind.evidence, Answers):
                error = max(prior.error, _share_of_wrong_answers(kind.rows, kind.evidence, left_out))
                likelihood = kind.evidence.take(in_kind).likelihood(error)
            else:
                likelihood = kind.evidence.take(in_kind).likelihood(prior.cardinality / n_labels)
            if_present, if_absent = (
                likelihood.cell_log_likelihoods(np.full((len(places), n_labels), logit)) for logit in (_SURE, -_SURE)
            )
            log_ratios[places] += if_present - if_absent
        return log_ratios
