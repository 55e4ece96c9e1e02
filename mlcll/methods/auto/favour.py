"""Telling labels that people like to mark from labels that few rows have, by the numbers of marks.

A label's marks number about its exposure, times its favour, times 1 - its frequency. Without favour, the counts of the
many rare labels crowd under one ceiling; favour scatters them.
"""

import numpy as np
from scipy.special import expit, logit, logsumexp, softmax

from mlcll.methods.auto import constants
from mlcll.methods.auto.likelihood import Choices

# The grids that are summed over.
_FAVOUR_SPREADS = (0.0, 0.2, 0.35, 0.6)  # of the log of the favour; the first means that there is none
_LOGITS = np.linspace(-7, 3, 51)  # of a label's frequency
_LOGIT_SPREADS = np.array([0.5, 0.9, 1.4])  # from label to label
_LOG_CEILINGS = np.linspace(-0.3, 0.9, 41)  # of marks per exposure, for a label that no row has
_CARDINALITIES = 8
_CARDINALITY_DECAY = 2.0
_SLACK = 0.03  # in the log of a count, for the grids' coarseness
_LEAST_CONVICTION = 0.1
_MOST_LABELS = 2000  # the grids take 17 kB a label


def estimate_favour(marks: Choices) -> np.ndarray:
    """(K,): how readily each label is marked, about 1 on average, and exactly 1 if nothing speaks for favour."""
    n_labels = marks.shape[1]
    favour = np.ones(marks.shape[1], np.float32)
    exposure = np.bincount(marks.offer_of_row, marks.shares, len(marks.offers)) @ marks.offers
    seen = np.argsort(-exposure, kind="stable")[: min(_MOST_LABELS, np.count_nonzero(exposure))]
    counts = marks.chosen.sum(0)[seen] + 0.5
    # (ceilings, labels, logits): what is left for the log of the favour, and for chance, to explain.
    excess = np.log(counts / exposure[seen])[:, None] - _LOG_CEILINGS[:, None, None] - np.log(expit(-_LOGITS))
    cardinalities = np.geomspace(*marks.cardinalities(), _CARDINALITIES)
    spreads = _LOGIT_SPREADS[:, None, None]
    centres = logit(cardinalities / n_labels)[:, None] * np.sqrt(1 + spreads**2 * np.pi / 8)
    populations = softmax(-(((_LOGITS - centres) / spreads) ** 2) / 2, axis=-1).reshape(-1, len(_LOGITS)).T
    log_priors = np.tile(-_CARDINALITY_DECAY * np.log(cardinalities), len(_LOGIT_SPREADS))
    log_likelihoods = []
    means = []
    for spread in _FAVOUR_SPREADS:
        variance = (spread**2 + _SLACK**2 + 1 / counts)[:, None]
        density = np.exp(-(excess**2) / (2 * variance)) / np.sqrt(variance)
        likelihoods = density @ populations + 1e-12  # (ceilings, labels, populations)
        log_likelihoods.append(np.log(likelihoods).sum(1) + log_priors)
        means.append((density * excess * spread**2 / variance) @ populations / likelihoods)
    log_odds = logsumexp(log_likelihoods[1:]) - np.log(len(log_likelihoods) - 1) - logsumexp(log_likelihoods[0])
    if (
        conviction := expit(constants.CONVICTION_RATE * (log_odds - constants.CONVINCING_LOG_ODDS_OF_PROPENSITY))
    ) > _LEAST_CONVICTION:
        found = np.exp(conviction * np.einsum("scp,sclp->l", softmax(log_likelihoods[1:]), means[1:]))
        favour[seen] = found / found.mean()
    return favour
