"""A model of one source's guesses. It stands in for the source, which prediction therefore does not need."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mlcll.core.tables import take_rows
from mlcll.methods.auto import constants
from mlcll.methods.auto.covariates import Covariate
from mlcll.methods.auto.keywords import Keywords
from mlcll.methods.auto.likeness import Likeness
from mlcll.methods.auto.weights import Weights

Sloped = tuple[Likeness, np.ndarray]  # a function, and its (K,) slopes


def merged(terms: Iterable[Sloped]) -> list[Sloped]:
    """Each function once."""
    sums: dict[int, Sloped] = {}
    for function, slopes in terms:
        sums[id(function)] = function, slopes + sums.get(id(function), (None, 0))[1]
    return list(sums.values())


@dataclass(frozen=True)
class Imitation:
    """What it adds to the logits that the descriptions give. Its parts sum to `logits`."""

    weights: Weights
    keywords: list[Keywords]
    likenesses: list[Sloped]
    logits: np.ndarray  # (n, K), on the design's rows, none of which knows its own guesses
    spread: float  # of a label's logits over the rows, the descriptions' part included: 0 if guesses ignore the row
    credit: float = 1.0  # scales the trust that it starts with

    def scaled(self, factors: np.ndarray) -> "Imitation":
        """Times (K,) factors."""
        return replace(
            self,
            weights=self.weights.rescaled(factors),
            keywords=[replace(own, gains=factors * own.gains) for own in self.keywords],
            likenesses=[(function, factors * slopes) for function, slopes in self.likenesses],
            logits=factors * self.logits,
        )

    def covariates(self, rows: np.ndarray, watched: np.ndarray, n_sources: int) -> tuple[Covariate, Covariate]:
        """For how it orders the labels, and for how it orders `rows`."""
        mean, scale, label_scale = np.divide(constants.TRUST_IN_GUESSES, n_sources ** np.array([1, 0.5, 0.5])).tolist()
        means = take_rows(self.logits, watched).mean(0)
        frequencies = (means - means.mean()).clip(
            -constants.WIDEST_GUESSED_FREQUENCY, constants.WIDEST_GUESSED_FREQUENCY
        ) * min(self.spread, 1)
        return (
            Covariate(frequencies[None], self.credit * mean, scale),
            Covariate(self.logits[rows], self.credit * mean, scale, label_scale / max(self.spread, 1) ** 2, means),
        )

    def trusted(self, trust: np.ndarray, n_sources: int) -> "Imitation":
        """Starting from the (K,) `trust` that a first fit found."""
        return replace(self, credit=float(trust.mean()) * n_sources / constants.TRUST_IN_GUESSES[0])


def reliance(imitations: Sequence[Imitation], trusts: Sequence[np.ndarray], logits: np.ndarray) -> float:
    """From 0 to 1: how far the guesses account for a fit's (rows, K) `logits`."""
    guessed = sum(abs(trust.mean()) * own.spread for own, trust in zip(imitations, trusts, strict=True))
    return constants.RELIANCE_BY_GUESSED_SHARE(float(guessed / (np.sqrt(logits.var(0).mean()) + 1e-6)))
