"""What is believed about the labels of one table, updated with one kind of evidence after another."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit, logit

from mlcll.core.tables import take_rows
from mlcll.methods.auto import constants
from mlcll.methods.auto.calibration import shift_to
from mlcll.methods.auto.covariates import Covariate, constant
from mlcll.methods.auto.design import Design
from mlcll.methods.auto.keywords import Keywords, find_keywords
from mlcll.methods.auto.likelihood import Answers, Choices
from mlcll.methods.auto.prior import Prior
from mlcll.methods.auto.similarity import FittedSimilarity, SelfTrainer, softened
from mlcll.methods.auto.stage import Stage, StageResult, sample_of
from mlcll.methods.auto.surrogate import SimilarityTerm, SourceSurrogate, merged, reliance
from mlcll.methods.auto.weights import Weights

_DENSITY_RANGE = 1e-4, 0.9  # keeps a logit finite where all the evidence points one way
_ZERO = np.zeros((), np.float32)


class _Update(NamedTuple):
    """What stays the same through the fits of one update."""

    rows: np.ndarray  # of the design, which hold the evidence
    density: float  # the share of cells that is expected to be relevant
    tuning: float  # as in `Stage`
    keywords: Keywords | None
    watched_rows: np.ndarray  # the positions in `rows` of those that are watched
    watched_places: np.ndarray  # and their positions among the watched rows


class _Fit(NamedTuple):
    stage: Stage
    prior: Prior
    result: StageResult


class Belief:
    """The model so far. Its logits are `design.values(weights)`, plus the similarity terms, plus the keywords' boosts.

    Args:
        design: The features of n rows.
        n_labels: K.
        watched: The rows whose logits are kept, in rising order.
        cardinality: The mean number of labels a row, if it is known.
        trainer: Given for texts and pictures. Its rows must be watched.
        similarities: To the descriptions and to the rows like them, if labels have descriptions.

    Attributes:
        priors: The prior that each update chose.
        evidence_as_read: The evidence of each update, with any noise that it was found to have.
        noise: The rate of wrong marks that the marks themselves suggested.
        trust: The coefficient that the last update gave to the logits of the updates before it.
        trust_in_guesses: The (K,) coefficients of each source's surrogate.
    """

    def __init__(
        self,
        design: Design,
        n_labels: int,
        watched: np.ndarray,
        cardinality: float | None,
        trainer: SelfTrainer | None,
        similarities: Mapping[str, FittedSimilarity],
    ) -> None:
        self._design = design
        self._n_labels = n_labels
        self._watched = watched
        self._cardinality = cardinality
        self._trainer = trainer
        self._usual_density = (cardinality or _usual_cardinality(n_labels, trainer is not None)) / n_labels
        self._n_choices = 0
        self._similarities = dict(similarities)
        self._coefficients = {
            name: np.full(n_labels, constants.SIMILARITY_COEFFICIENTS[name].mean, np.float32) for name in similarities
        }
        self._description_logits = self._similarity_logits(self._coefficients)
        level = np.full(n_labels, _level(self._description_logits, self._usual_density), np.float32)
        self._logits = np.tile(level, (len(watched), 1)) + self._description_logits
        self._surrogates: Sequence[SourceSurrogate] = ()
        self._surrogate_terms: list[SimilarityTerm] = []
        # If the last update self-trained: its rows' places among the watched ones, and their left-out logits before it.
        self._before_self_training: tuple[np.ndarray, np.ndarray] | None = None
        no_features = sparse.csr_array((design.scaled.shape[1], n_labels), dtype=np.float32)
        self.weights = Weights(level, np.zeros((design.smooth.shape[1], n_labels), np.float32), no_features)
        self.keywords: list[Keywords] = []
        self.priors: list[Prior] = []
        self.evidence_as_read: list[Choices | Answers] = []
        self.noise = 0.0
        self.trust = 0.0
        self.trust_in_guesses: list[np.ndarray] = []

    # Reading the belief

    @property
    def similarity_terms(self) -> list[SimilarityTerm]:
        terms = [(fitted.function, self._coefficients[name]) for name, fitted in self._similarities.items()]
        return merged(terms + self._surrogate_terms)

    def logits(self, rows: np.ndarray) -> np.ndarray:
        """Return the (rows, K) logits of watched rows, each without that row's evidence."""
        return take_rows(self._logits, self._places_of(rows))

    @property
    def has_self_trained(self) -> bool:
        """Whether a row's answers can reach its `logits` after all, by way of its neighbours' pseudo-labels."""
        return self._before_self_training is not None

    def strictly_left_out(self, rows: np.ndarray) -> np.ndarray:
        """Return `logits`, but from before any self-training for the rows that have answers."""
        logits = self._logits.copy()
        if self._before_self_training:
            places, earlier_logits = self._before_self_training
            logits[places] = earlier_logits
        return logits[self._places_of(rows)]

    def _places_of(self, rows: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._watched, rows)

    # Updating it

    def update(
        self,
        rows: np.ndarray,
        evidence: Choices | Answers,
        start: Prior | None,
        rng: np.random.Generator,
        surrogates: Sequence[SourceSurrogate] = (),
    ) -> None:
        """Take in the `evidence` on these rows. After the first update, they must be watched rows.

        What is believed so far becomes covariates of the prior mean, so the new evidence decides how far it holds. The
        last update is also given the `surrogates` of the guesses, and finds how far to trust each in the same way.
        """
        self._surrogates = surrogates
        design = self._design.take(rows)
        density = self._expected_density()
        tuning = 1.0
        if self._trainer and isinstance(evidence, Answers):
            tuning = constants.TUNING_BY_ANSWERS(evidence.n_replies)
        keywords, keyword_covariates = self._find_keywords(design, evidence, density, tuning, rng)
        _, watched_rows, places = np.intersect1d(rows, self._watched, assume_unique=True, return_indices=True)
        update = _Update(rows, density, tuning, keywords, watched_rows, places)
        covariates = self._covariates(update, evidence) | keyword_covariates
        stage = Stage(design, evidence, covariates, self._n_labels, self._cardinalities(evidence, density), tuning)

        fit = self._fit(stage, update, start, rng)
        if tuning < 1:
            fit = self._fit_self_trained(fit, update, rng)

        self._logits = self._watched_logits(fit, keywords)
        self._logits[places] = fit.result.left_out_logits
        self._absorb(fit, keywords)
        self.priors.append(fit.prior)
        self.evidence_as_read.append(fit.stage.evidence)
        if isinstance(evidence, Choices):
            self._n_choices += evidence.chosen.nnz

    @property
    def _weight_of_choices(self) -> float:
        """How far the marks and named labels so far outweigh the usual cardinality, from 0 to 1."""
        return self._n_choices / (self._n_choices + constants.CHOICES_WORTH_THE_USUAL * self._n_labels)

    def _expected_density(self) -> float:
        learned = float(expit(self._logits).mean().clip(*_DENSITY_RANGE))
        return self._weight_of_choices * learned + (1 - self._weight_of_choices) * self._usual_density

    def _cardinalities(self, evidence: Choices | Answers, density: float) -> tuple[float, float]:
        """Return the lowest and the highest cardinality that the stage may choose."""
        if isinstance(evidence, Answers):  # answers fit the level through a covariate, so this is only where it starts
            return density * self._n_labels, density * self._n_labels
        return (self._cardinality, self._cardinality) if self._cardinality else evidence.cardinalities()

    def _find_keywords(
        self, design: Design, evidence: Choices | Answers, density: float, tuning: float, rng: np.random.Generator
    ) -> tuple[Keywords | None, dict[str, Covariate]]:
        """Return the keywords that the evidence shows, if any, and their covariate."""
        if not design.word_counts.any():
            return None, {}
        sample = sample_of(evidence.shape, rng)
        keywords, boosts = find_keywords(design.scaled.right, design.word_counts, evidence, sample, density)
        if not keywords.chances.nnz:
            return None, {}
        prior = constants.KEYWORD_COEFFICIENT
        return keywords, {
            "keywords": Covariate(boosts, prior.mean, prior.scale * (1 + tuning) / 2, centre=boosts.mean(0))
        }

    def _covariates(self, update: _Update, evidence: Choices | Answers) -> dict[str, Covariate]:
        """Return the covariates of the prior mean, except for the keywords."""
        rows = update.rows
        covariates = {
            name: Covariate(softened(take_rows(fitted.values, rows)), *constants.SIMILARITY_COEFFICIENTS[name])
            for name, fitted in self._similarities.items()
        }
        # The watched rows' logits if every coefficient were at its prior mean, which the level has to make up for.
        expected = self._description_logits
        if self.priors:
            learned = self._logits - self._description_logits
            means = learned.mean(0)
            covariates["frequencies"] = Covariate((means - means.mean())[None], *constants.TRUST_IN_FREQUENCIES)
            covariates["earlier"] = Covariate(take_rows(learned, self._places_of(rows)), *constants.TRUST, centre=means)
            expected = expected + constants.TRUST.mean * (learned - means.mean())
        for number, surrogate in enumerate(self._surrogates):
            frequencies, guesses = surrogate.covariates(rows, self._watched, len(self._surrogates))
            covariates |= {f"frequencies {number}": frequencies, f"guesses {number}": guesses}
            ordering = take_rows(surrogate.logits, self._watched) - guesses.centre
            expected = expected + guesses.prior_mean * (ordering + frequencies.values)
        if self.priors or self._surrogates or isinstance(evidence, Answers):
            scale = float(np.interp(update.tuning, (0, 1), constants.LEVEL_SCALES))
            covariates["level"] = constant(_level(expected, update.density) - logit(update.density), scale)
        return covariates

    def _fit(self, stage: Stage, update: _Update, start: Prior | None, rng: np.random.Generator) -> _Fit:
        """Choose a prior and fit. If the marks then look wrong as people's do, allow for that and fit once more."""
        follows_evidence = self._weight_of_choices > 0.5
        prior = stage.choose_prior(follows_evidence, start, rng)
        result = stage.fit(prior, update.watched_rows, rng)
        if result.noisy_marks:
            stage = dataclasses.replace(stage, evidence=result.noisy_marks)
            self.noise = result.noisy_marks.noise
            prior = stage.choose_prior(follows_evidence, None, rng)
            result = stage.fit(prior, update.watched_rows, rng)
        return _Fit(stage, prior, result)

    def _fit_self_trained(self, first: _Fit, update: _Update, rng: np.random.Generator) -> _Fit:
        """Fit few answers again, after self-training on the `first` fit as far as guesses do not do that job."""
        stage, prior, result = first
        assert isinstance(stage.evidence, Answers)
        self._before_self_training = update.watched_places, result.left_out_logits
        logits = self._watched_logits(first, update.keywords)
        trusts = self._trusts(result)
        guessed = (1 - update.tuning) * reliance(self._surrogates, trusts, logits)
        self._surrogates = [
            surrogate.trusted(trust, len(trusts)) for surrogate, trust in zip(self._surrogates, trusts, strict=True)
        ]
        self._self_train(logits, update.rows, stage.evidence, 1 - update.tuning - guessed)
        explained = prior.explained + guessed * (constants.EXPLAINED_BESIDE_GUESSES - prior.explained)
        prior = dataclasses.replace(prior, explained=explained)
        stage = dataclasses.replace(stage, covariates={**stage.covariates, **self._covariates(update, stage.evidence)})
        return _Fit(stage, prior, stage.fit(prior, update.watched_rows, rng))

    def _self_train(self, logits: np.ndarray, rows: np.ndarray, answers: Answers, share: float) -> None:
        """Move the similarity to examples toward pseudo-labels: the watched rows' sharpened `logits`, or answers."""
        assert self._trainer
        sample = self._trainer.rows
        targets = expit(constants.PSEUDO_LABEL_SHARPNESS * logits[self._places_of(sample)])
        _, in_sample, answered = np.intersect1d(sample, rows, assume_unique=True, return_indices=True)
        replies = answers.yes[answered].tocoo()
        cells = in_sample[replies.row], replies.col
        certainties = answers.take(answered).certainties
        targets[cells] = certainties * (replies.data - 1) + (1 - certainties) * targets[cells]
        before = self._similarities.get("examples") or self._trainer.similarity_to(np.zeros_like(targets))
        after = self._trainer.similarity_to(targets)
        self._similarities["examples"] = before.moved_toward(after, share * constants.SELF_TRAINED_SHARE)

    def _trusts(self, result: StageResult) -> list[np.ndarray]:
        return [result.coefficients[f"guesses {number}"] for number in range(len(self._surrogates))]

    def _similarity_logits(self, coefficients: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return the similarities' part of the watched rows' logits."""
        parts = (
            coefficients[name] * softened(take_rows(fitted.values, self._watched))
            for name, fitted in self._similarities.items()
        )
        return sum(parts, _ZERO)

    def _watched_logits(self, fit: _Fit, keywords: Keywords | None) -> np.ndarray:
        """Return what earlier evidence added to the descriptions, times the trust in it, plus what was fitted."""
        result = fit.result
        coefficients = result.coefficients
        watched = self._design.take(self._watched)
        learned = self._logits - self._description_logits
        logits = coefficients.get("earlier", 0) * learned + self._similarity_logits(coefficients)
        logits += watched.values(result.weights) + _intercepts(fit)
        if keywords:
            logits += coefficients["keywords"] * keywords.boosts(watched.scaled.right[:])
        for trust, surrogate in zip(self._trusts(result), self._surrogates, strict=True):
            logits += trust * take_rows(surrogate.logits, self._watched)
        return logits

    def _absorb(self, fit: _Fit, keywords: Keywords | None) -> None:
        """Form the same sum as `_watched_logits`, but of the model's parts, which can score new rows."""
        result = fit.result
        coefficients = result.coefficients
        trust = coefficients.get("earlier", _ZERO)
        self.trust = float(trust.mean())
        self.weights = self.weights.rescaled(trust, _intercepts(fit)) + result.weights
        for name in self._similarities:
            prior_mean = constants.SIMILARITY_COEFFICIENTS[name].mean
            learned = self._coefficients.get(name, prior_mean) - prior_mean
            self._coefficients[name] = trust * learned + coefficients[name]
        self.keywords = [earlier.scaled(trust) for earlier in self.keywords]
        if keywords:
            self.keywords.append(keywords.scaled(coefficients["keywords"]))
        self._add_surrogates(self._surrogates, self._trusts(result))

    # Guesses

    def learn_surrogate(self, rows: np.ndarray, guesses: Answers, rng: np.random.Generator) -> SourceSurrogate:
        """Learn from one source's guesses as if they were answers. Every row must be watched."""
        level = self.weights.intercept
        description_terms = self.similarity_terms
        is_guessed = guesses.yes.sum(0) > 0
        self.update(rows, guesses, None, rng)
        description_logits = np.broadcast_to(self._description_logits, self._logits.shape)
        learned = (self._logits - self._logits.mean(0))[:, is_guessed]
        described = (description_logits - description_logits.mean(0))[:, is_guessed]
        # Keep only what the descriptions do not say already, so that a source which says nothing takes nothing away.
        overlap = np.float32(np.clip((learned * described).sum() / ((described**2).sum() + 1e-6), -1, 1))
        surrogate = SourceSurrogate(
            self.weights.rescaled(1.0, -level),
            self.keywords,
            self.similarity_terms + [(function, -overlap * slopes) for function, slopes in description_terms],
            logits=self._logits - level - overlap * description_logits,
            spread=float(learned.std()),
        )
        return surrogate.scaled(is_guessed.astype(np.float32))

    def adopt_unchecked(self, surrogates: Sequence[SourceSurrogate]) -> None:
        """Add the surrogates with a fixed trust, where there is no other evidence by which to judge them."""
        trust = np.full(self._n_labels, constants.UNCHECKED_TRUST / max(len(surrogates), 1), np.float32)
        trusts = [surrogate.credit * min(surrogate.spread, 1) * trust for surrogate in surrogates]
        self._add_surrogates(surrogates, trusts)
        for surrogate, trust in zip(surrogates, trusts, strict=True):
            self._logits = self._logits + trust * take_rows(surrogate.logits, self._watched)

    def _add_surrogates(self, surrogates: Sequence[SourceSurrogate], trusts: Sequence[np.ndarray]) -> None:
        self.trust_in_guesses = list(trusts)
        for surrogate in map(SourceSurrogate.scaled, surrogates, trusts):
            self.weights += surrogate.weights
            self.keywords += surrogate.keywords
            self._surrogate_terms += surrogate.similarities


def _usual_cardinality(n_labels: int, of_texts: bool) -> float:
    usual = constants.USUAL_CARDINALITY
    if of_texts:
        usual = min(constants.USUAL_CARDINALITY_OF_TEXTS, constants.HIGHEST_USUAL_DENSITY * n_labels)
    return min(usual, n_labels / 2)


def _level(logits: np.ndarray, density: float) -> float:
    """Return what to add to the logits for their probabilities to average `density`."""
    return shift_to(logits, density * logits.shape[1]) if logits.ndim else float(logit(density))


def _intercepts(fit: _Fit) -> np.ndarray:
    """Return the (K,) part of the covariates' weighted sum that is the same on every row."""
    total = _ZERO
    for name, covariate in fit.stage.covariates.items():
        is_constant = name.startswith(("level", "frequencies"))
        total = total + fit.result.coefficients[name] * (covariate.values[0] if is_constant else -covariate.centre)
    return total
