"""Estimating each label's propensity: how readily people choose it as a mark, whether or not rows have it.

A label's expected number of marks is its exposure, times its propensity, times 1 minus its frequency. With equal
propensities, the counts of the many rare labels crowd just under one ceiling. Unequal propensities scatter them, and
that is how the two causes are told apart.
"""

import numpy as np
from scipy.special import expit, logit, logsumexp, softmax

from mlcll.methods.auto import constants
from mlcll.methods.auto.likelihood import Choices

# The grids over which the unknowns are summed out.
_PROPENSITY_SPREADS = (0.0, 0.2, 0.35, 0.6)  # standard deviations of the log propensity; 0 means that all are equal
_FREQUENCY_LOGITS = np.linspace(-7, 3, 51)
_FREQUENCY_SPREADS = np.array([0.5, 0.9, 1.4])  # standard deviations of that logit from label to label
_LOG_CEILINGS = np.linspace(-0.3, 0.9, 41)  # log marks per exposure, for a label that no row has
_N_CARDINALITIES = 8

_SLACK = 0.03  # added noise in the log of a count, which makes up for the grids' coarseness
_LEAST_CONVICTION = 0.1
_MOST_LABELS = 2000  # the grids take 17 kB a label


def _frequency_distributions(marks: Choices) -> tuple[np.ndarray, np.ndarray]:
    """Return candidate distributions of the labels' frequencies, (logits, candidates), and their log priors."""
    cardinalities = np.geomspace(*marks.cardinalities(), _N_CARDINALITIES)
    spreads = _FREQUENCY_SPREADS[:, None, None]
    centres = logit(cardinalities / marks.shape[1])[:, None] * np.sqrt(1 + spreads**2 * np.pi / 8)
    distributions = softmax(-(((_FREQUENCY_LOGITS - centres) / spreads) ** 2) / 2, axis=-1)
    log_priors = -constants.CARDINALITY_DECAY_FOR_PROPENSITIES * np.log(cardinalities)
    return distributions.reshape(-1, len(_FREQUENCY_LOGITS)).T, np.tile(log_priors, len(_FREQUENCY_SPREADS))


def estimate_propensities(marks: Choices) -> np.ndarray:
    """Return (K,) propensities that average about 1. They are exactly 1 unless the counts show that they differ."""
    exposure = np.bincount(marks.offer_of_row, marks.shares, len(marks.offers)) @ marks.offers
    labels = np.argsort(-exposure, kind="stable")[: min(_MOST_LABELS, np.count_nonzero(exposure))]
    counts = marks.chosen.sum(0)[labels] + 0.5
    # (ceilings, labels, logits): the part of each log count that is left for the propensity and for chance to explain.
    excess = (
        np.log(counts / exposure[labels])[:, None] - _LOG_CEILINGS[:, None, None] - np.log(expit(-_FREQUENCY_LOGITS))
    )
    distributions, log_priors = _frequency_distributions(marks)
    log_likelihoods = []
    log_propensities = []
    for spread in _PROPENSITY_SPREADS:
        variance = (spread**2 + _SLACK**2 + 1 / counts)[:, None]
        density = np.exp(-(excess**2) / (2 * variance)) / np.sqrt(variance)
        likelihoods = density @ distributions + 1e-12  # (ceilings, labels, candidates)
        log_likelihoods.append(np.log(likelihoods).sum(1) + log_priors)
        log_propensities.append((density * excess * spread**2 / variance) @ distributions / likelihoods)
    if_equal, *if_unequal = log_likelihoods
    log_odds = logsumexp(if_unequal) - np.log(len(if_unequal)) - logsumexp(if_equal)
    conviction = expit(constants.CONVICTION_RATE * (log_odds - constants.CONVINCING_LOG_ODDS_OF_PROPENSITY))
    propensities = np.ones(marks.shape[1], np.float32)
    if conviction > _LEAST_CONVICTION:
        estimates = np.exp(conviction * np.einsum("scp,sclp->l", softmax(if_unequal), log_propensities[1:]))
        propensities[labels] = estimates / estimates.mean()
    return propensities
