"""What is believed about the labels of one table, updated with one kind of evidence after another."""

import dataclasses

import numpy as np
from scipy.special import expit, logit

from mlcll.core.tables import take_rows
from mlcll.methods.auto.design import Design
from mlcll.methods.auto.guides import Guide, constant
from mlcll.methods.auto.keywords import Keywords, find_keywords
from mlcll.methods.auto.likelihood import Answers, Choices
from mlcll.methods.auto.prior import Prior
from mlcll.methods.auto.stage import Fit, Stage, sample_of

# Each guide's coefficient has a normal prior: its mean, and its standard deviation.
_TRUST = 0.8, 0.6  # in how earlier evidence orders the rows; it may well be 0, or negative
_TRUST_IN_FREQUENCIES = 0.8, 0.5  # in how it orders the labels
_KEYWORDS = 0.7, 0.3
_LIKENESS = 1.0, 0.4  # logits per standard deviation of a row's likeness to a label's description
_LEVEL_DOUBT = 1.5  # in logits, about what all cells share
_USUAL_CARDINALITY = 1.5
_DENSITIES = 1e-4, 0.9  # keeps a logit finite where the evidence all points one way


class Belief:
    """Logits are `design.times(weights)`, plus the keywords' boosts, plus `likeness_slopes` times the likeness.

    Args:
        design: Of n rows.
        n_labels: K.
        watched: The rows whose logits are kept, in rising order.
        word_counts: (scaled features,): the rows that hold each column, or 0 for one that cannot be a keyword.
        likeness: (n, K), if labels have descriptions.
        cardinality: If it is known.
    """

    def __init__(
        self,
        design: Design,
        n_labels: int,
        watched: np.ndarray,
        word_counts: np.ndarray,
        likeness: np.ndarray | None,
        cardinality: float | None,
    ) -> None:
        self._design, self._watched, self._word_counts = design, watched, word_counts
        self._likeness, self._cardinality = likeness, cardinality
        self.weights = np.zeros((len(design.population), n_labels), np.float32)
        self.weights[0] = logit((cardinality or min(_USUAL_CARDINALITY, n_labels / 2)) / n_labels)
        self.keywords: list[Keywords] = []
        self.likeness_slopes = np.full(n_labels, 0 if likeness is None else _LIKENESS[0], np.float32)
        self.priors: list[Prior] = []
        self.trust = 0.0  # that the last update put in the ones before it
        self._logits = np.tile(self.weights[0], (len(watched), 1))
        if likeness is not None:
            self._logits += self.likeness_slopes * likeness[watched]

    def logits(self, rows: np.ndarray) -> np.ndarray:
        """(rows, K), for watched rows. No row's logits know its own evidence."""
        return take_rows(self._logits, np.searchsorted(self._watched, rows))

    def update(
        self, rows: np.ndarray, evidence: Choices | Answers, start: Prior | None, rng: np.random.Generator
    ) -> None:
        """Take in the `evidence` on these rows. After the first update, they must be watched rows."""
        n_labels, design = self.weights.shape[1], self._design.take(rows)
        density = float(expit(self._logits if self.priors else self.weights[0]).mean().clip(*_DENSITIES))
        guides, keywords = self._guides(rows, density, isinstance(evidence, Answers)), None
        if self._word_counts.any():
            sample = sample_of(evidence.shape, rng)
            keywords, boosts = find_keywords(design.scaled, self._word_counts, evidence, sample, density)
            if keywords.chances.nnz:
                guides["keywords"] = Guide(boosts, *_KEYWORDS, centre=boosts.mean(0))
        if isinstance(evidence, Answers):  # the level is fitted, so this only says where it starts
            cardinalities = (density * n_labels,) * 2
        else:
            cardinalities = (self._cardinality,) * 2 if self._cardinality else evidence.cardinalities()
        stage = Stage(design, evidence, list(guides.values()), n_labels, cardinalities)
        self.priors.append(stage.choose_prior(bool(self.priors), start, rng))
        _, wanted, places = np.intersect1d(rows, self._watched, assume_unique=True, return_indices=True)
        fit = stage.fit(self.priors[-1], wanted, rng)
        self._absorb(fit, guides, keywords)
        self._logits[places] = fit.left_out_logits

    def _guides(self, rows: np.ndarray, density: float, fits_level: bool) -> dict[str, Guide]:
        guides = {"level": constant(0.0, _LEVEL_DOUBT)} if fits_level else {}
        if self.priors:
            means = self._logits.mean(0)
            guides["level"] = constant(float(means.mean() - logit(density)), _LEVEL_DOUBT)
            guides["frequencies"] = Guide((means - means.mean())[None], *_TRUST_IN_FREQUENCIES)
            guides["earlier"] = Guide(self.logits(rows), *_TRUST, centre=means)
        if self._likeness is not None:  # the earlier logits hold it already
            expected = 0.0 if self.priors else _LIKENESS[0]
            guides["likeness"] = Guide(take_rows(self._likeness, rows), expected, _LIKENESS[1])
        return guides

    def _absorb(self, fit: Fit, guides: dict[str, Guide], keywords: Keywords | None) -> None:
        """The new logits are the old ones times the trust, plus what was fitted."""
        fitted, weights = dict(zip(guides, fit.coefficients.astype(np.float32), strict=True)), fit.weights
        for name, guide in guides.items():
            weights[0] += fitted[name] * (guide.values[0] if name in ("level", "frequencies") else -guide.centre)
        trust, likeness_slopes = (fitted.get(name, np.float32(0)) for name in ("earlier", "likeness"))
        watched = self._design.take(self._watched)
        self._logits = trust * self._logits + watched.times(weights)
        self.weights = trust * self.weights + weights
        self.keywords = [dataclasses.replace(earlier, gains=trust * earlier.gains) for earlier in self.keywords]
        if keywords and "keywords" in fitted:
            self.keywords.append(dataclasses.replace(keywords, gains=fitted["keywords"]))
            self._logits += self.keywords[-1].boosts(watched.scaled)
        self.likeness_slopes = trust * self.likeness_slopes + likeness_slopes
        if self._likeness is not None:
            self._logits += likeness_slopes * self._likeness[self._watched]
        self.trust = float(trust.mean())
