"""How a fit of `auto` read its evidence, for another model to learn from."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlcll.methods.auto.kinds import KindOfEvidence
from mlcll.methods.auto.likelihood import Answers, Likelihood
from mlcll.methods.auto.prior import Prior
from mlcll.methods.auto.sets import Grounds

_SURE = np.float32(30)  # as a logit


class Reading(NamedTuple):
    """Each kind of evidence, with what the fit found out about its noise, and the prior that was chosen for it."""

    kinds: Sequence[KindOfEvidence]
    priors: Sequence[Prior]
    grounds: Grounds

    def log_ratios(self, rows: np.ndarray) -> np.ndarray:
        """Return (rows, K): the log of how much likelier a cell's evidence is if its label applies than if not.

        `rows` are in rising order, and there must be some evidence.
        """
        n_labels = self.kinds[0].evidence.shape[1]
        log_ratios = np.zeros((len(rows), n_labels), np.float32)
        for kind, prior in zip(self.kinds, self.priors, strict=True):
            _, places, in_kind = np.intersect1d(rows, kind.rows, assume_unique=True, return_indices=True)
            evidence = kind.evidence.take(in_kind)
            likelihood: Likelihood
            if isinstance(evidence, Answers):
                likelihood = evidence.likelihood(prior.error)
            else:
                likelihood = evidence.likelihood(prior.cardinality / n_labels)
            if_present, if_absent = (
                likelihood.cell_log_likelihoods(np.full(evidence.shape, logit)) for logit in (_SURE, -_SURE)
            )
            log_ratios[places] += if_present - if_absent
        return log_ratios
