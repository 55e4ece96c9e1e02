"""A model of one source's guesses. It stands in for the source, so prediction does not need the source itself."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mlcll.core.tables import take_rows
from mlcll.methods.auto import constants
from mlcll.methods.auto.covariates import Covariate
from mlcll.methods.auto.keywords import Keywords
from mlcll.methods.auto.similarity import Similarity
from mlcll.methods.auto.weights import Weights

SimilarityTerm = tuple[Similarity, np.ndarray]  # a function, and its (K,) coefficients


def merged(terms: Iterable[SimilarityTerm]) -> list[SimilarityTerm]:
    """Return one term for each function, with the sum of that function's coefficients."""
    sums: dict[int, SimilarityTerm] = {}
    for function, coefficients in terms:
        _, earlier = sums.get(id(function), (None, 0))
        sums[id(function)] = function, coefficients + earlier
    return list(sums.values())


@dataclass(frozen=True)
class SourceSurrogate:
    """What a source's guesses add to the logits that the descriptions give. The first three fields sum to `logits`."""

    weights: Weights
    keywords: list[Keywords]
    similarities: list[SimilarityTerm]
    logits: np.ndarray  # (n, K) on the design's rows, each without that row's guesses
    # The standard deviation of a label's logits over the rows, descriptions included: 0 if guesses ignore the row.
    spread: float
    credit: float = 1.0  # multiplies the prior mean of the trust in this source

    def scaled(self, factors: np.ndarray) -> "SourceSurrogate":
        """Return the surrogate with each label's function multiplied by one of the (K,) factors."""
        return replace(
            self,
            weights=self.weights.rescaled(factors),
            keywords=[keywords.scaled(factors) for keywords in self.keywords],
            similarities=[(function, factors * coefficients) for function, coefficients in self.similarities],
            logits=factors * self.logits,
        )

    def covariates(self, rows: np.ndarray, watched: np.ndarray, n_sources: int) -> tuple[Covariate, Covariate]:
        """Return two covariates: how common the source takes each label to be, and how it orders `rows`."""
        prior = constants.TRUST_IN_GUESSES
        mean = self.credit * (prior.mean / n_sources)
        scale = prior.scale / n_sources**0.5
        label_scale = prior.label_scale / n_sources**0.5 / max(self.spread, 1) ** 2
        label_means = take_rows(self.logits, watched).mean(0)
        widest = constants.WIDEST_GUESSED_FREQUENCY
        frequencies = (label_means - label_means.mean()).clip(-widest, widest) * min(self.spread, 1)
        return (
            Covariate(frequencies[None], mean, scale),
            Covariate(self.logits[rows], mean, scale, label_scale, centre=label_means),
        )

    def trusted(self, trust: np.ndarray, n_sources: int) -> "SourceSurrogate":
        """Return the surrogate with its prior centred on the (K,) `trust` that a first fit found."""
        return replace(self, credit=float(trust.mean()) * n_sources / constants.TRUST_IN_GUESSES.mean)


def reliance(surrogates: Sequence[SourceSurrogate], trusts: Sequence[np.ndarray], logits: np.ndarray) -> float:
    """Return how far the guesses account for a fit's (rows, K) `logits`, from 0 to 1."""
    guessed = sum(abs(trust.mean()) * surrogate.spread for surrogate, trust in zip(surrogates, trusts, strict=True))
    return constants.RELIANCE_BY_GUESSED_SHARE(float(guessed / (np.sqrt(logits.var(0).mean()) + 1e-6)))
