"""What is believed about the labels of one table, updated with one kind of evidence after another."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
from scipy import sparse
from scipy.special import expit, logit

from mlcll.core.tables import take_rows
from mlcll.methods.auto import constants
from mlcll.methods.auto.calibration import shift_to
from mlcll.methods.auto.covariates import Covariate, constant
from mlcll.methods.auto.design import Design
from mlcll.methods.auto.imitation import Imitation, Sloped, merged, reliance
from mlcll.methods.auto.keywords import Keywords, find_keywords
from mlcll.methods.auto.likelihood import Answers, Choices
from mlcll.methods.auto.likeness import FittedLikeness, SelfTrainer, softened
from mlcll.methods.auto.prior import Prior
from mlcll.methods.auto.stage import Stage, StageResult, sample_of
from mlcll.methods.auto.weights import Weights

_DENSITIES = 1e-4, 0.9  # keeps a logit finite where the evidence all points one way


class Belief:
    """Logits are `design.values(weights)`, plus the `likenesses` times their `slopes`, plus the keywords' boosts.

    Args:
        design: Of n rows.
        n_labels: K.
        watched: The rows whose logits are kept, in rising order.
        cardinality: If it is known.
        trainer: For texts or pictures. Its rows must be watched.
        likenesses: To the descriptions and to the rows like them, if labels have descriptions.
    """

    def __init__(
        self,
        design: Design,
        n_labels: int,
        watched: np.ndarray,
        cardinality: float | None,
        trainer: SelfTrainer | None,
        likenesses: Mapping[str, FittedLikeness],
    ) -> None:
        self._design = design
        self._watched = watched
        self._cardinality = cardinality
        self._trainer = trainer
        usual = (
            min(constants.USUAL_CARDINALITY_OF_TEXTS, constants.HIGHEST_USUAL_DENSITY * n_labels)
            if trainer
            else constants.USUAL_CARDINALITY
        )
        self._usual_density = (cardinality or min(usual, n_labels / 2)) / n_labels
        self.likenesses = dict(likenesses)
        self._n_choices = 0
        self.slopes = {
            name: np.full(n_labels, constants.SIMILARITY_COEFFICIENTS[name][0], np.float32) for name in likenesses
        }
        self._from_descriptions = self._from_likeness(self.slopes)
        level = np.full(n_labels, self._level(self._from_descriptions, self._usual_density), np.float32)
        no_features = sparse.csr_array((design.scaled.shape[1], n_labels), dtype=np.float32)
        self.weights = Weights(level, np.zeros((design.smooth.shape[1], n_labels), np.float32), no_features)
        self._logits = np.tile(level, (len(watched), 1)) + self._from_descriptions
        self.keywords: list[Keywords] = []
        self.priors: list[Prior] = []
        self.noise = 0.0  # that the marks themselves suggested
        self.trust = 0.0  # that the last update put in the ones before it
        # If the last update self-trained: its rows' places among the watched ones, and their left-out logits before it.
        self._before_self_training: tuple[np.ndarray, np.ndarray] | None = None
        self.trust_in_guesses: list[np.ndarray] = []  # (K,) for each source
        self._imitations: Sequence[Imitation] = ()
        self._imitated: list[Sloped] = []

    @property
    def sloped_likenesses(self) -> list[Sloped]:
        return merged([*((own.function, self.slopes[name]) for name, own in self.likenesses.items()), *self._imitated])

    def imitation(self, rows: np.ndarray, guesses: Answers, rng: np.random.Generator) -> Imitation:
        """Learn from one source's guesses as if they were answers. Every row must be watched."""
        level = self.weights.intercept
        likenesses = self.sloped_likenesses
        is_guessed = guesses.yes.sum(0) > 0
        self.update(rows, guesses, None, rng)
        described = np.broadcast_to(self._from_descriptions, self._logits.shape)
        own, usual = ((part - part.mean(0))[:, is_guessed] for part in (self._logits, described))
        # Only what the descriptions do not say already, so that a source which says nothing takes nothing from them.
        overlap = np.float32(np.clip((own * usual).sum() / ((usual**2).sum() + 1e-6), -1, 1))
        terms = self.sloped_likenesses + [(function, -overlap * slopes) for function, slopes in likenesses]
        logits = self._logits - level - overlap * described
        imitation = Imitation(self.weights.rescaled(1.0, -level), self.keywords, terms, logits, float(own.std()))
        return imitation.scaled(is_guessed.astype(np.float32))

    def adopt(self, imitations: Sequence[Imitation], trusts: Sequence[np.ndarray]) -> None:
        """Add them to the model, each times its (K,) trust."""
        self.trust_in_guesses = list(trusts)
        for own in map(Imitation.scaled, imitations, trusts):
            self.weights += own.weights
            self.keywords += own.keywords
            self._imitated += own.likenesses
            if not self.priors:  # else the update has counted them
                self._logits = self._logits + take_rows(own.logits, self._watched)

    def logits(self, rows: np.ndarray) -> np.ndarray:
        """(rows, K), for watched rows. Each row's own evidence is left out."""
        return take_rows(self._logits, np.searchsorted(self._watched, rows))

    @property
    def has_self_trained(self) -> bool:
        """Then a row's answers reach its own `logits`, by way of its neighbours' pseudo-labels."""
        return self._before_self_training is not None

    def strictly_left_out(self, rows: np.ndarray) -> np.ndarray:
        """As `logits`, but from before any self-training where a row has answers."""
        logits = self._logits.copy()
        if self._before_self_training:
            logits[self._before_self_training[0]] = self._before_self_training[1]
        return logits[np.searchsorted(self._watched, rows)]

    def update(
        self,
        rows: np.ndarray,
        evidence: Choices | Answers,
        start: Prior | None,
        rng: np.random.Generator,
        imitations: Sequence[Imitation] = (),
    ) -> None:
        """Take in the `evidence` on these rows. After the first update, they must be watched rows.

        The last update is given the `imitations`, and finds how far to trust each.
        """
        self._imitations = imitations
        n_labels = len(self.weights.intercept)
        design = self._design.take(rows)
        tuning = 1.0
        if self._trainer and isinstance(evidence, Answers):
            tuning = constants.TUNING_BY_ANSWERS(evidence.n_replies)
        earlier_weight = self._n_choices / (self._n_choices + constants.CHOICES_WORTH_THE_USUAL * n_labels)
        earlier_density = float(expit(self._logits).mean().clip(*_DENSITIES))
        density = earlier_weight * earlier_density + (1 - earlier_weight) * self._usual_density
        covariates = self._covariates(rows, density, isinstance(evidence, Answers), tuning)
        keywords = None
        if self._design.word_counts.any():
            sample = sample_of(evidence.shape, rng)
            keywords, boosts = find_keywords(design.scaled.right, self._design.word_counts, evidence, sample, density)
            if keywords.chances.nnz:
                covariates["keywords"] = Covariate(
                    boosts,
                    constants.KEYWORD_COEFFICIENT[0],
                    constants.KEYWORD_COEFFICIENT[1] * (1 + tuning) / 2,
                    centre=boosts.mean(0),
                )
        if isinstance(evidence, Answers):  # the level is fitted, so this only says where it starts
            cardinalities = (density * n_labels,) * 2
        else:
            cardinalities = (self._cardinality,) * 2 if self._cardinality else evidence.cardinalities()
            self._n_choices += evidence.chosen.nnz
        stage = Stage(design, evidence, covariates, n_labels, cardinalities, tuning)
        self.priors.append(stage.choose_prior(earlier_weight > 0.5, start, rng))
        _, wanted, places = np.intersect1d(rows, self._watched, assume_unique=True, return_indices=True)
        result = stage.fit(self.priors[-1], wanted, rng)
        if result.revised:
            stage = dataclasses.replace(stage, evidence=result.revised)
            self.noise = result.revised.noise
            self.priors[-1] = stage.choose_prior(earlier_weight > 0.5, None, rng)
            result = stage.fit(self.priors[-1], wanted, rng)
        if isinstance(evidence, Answers) and tuning < 1:
            self._before_self_training = places, result.left_out_logits
            self._retrain(self._watched_logits(result, covariates, keywords), result, rows, evidence, 1 - tuning)
            if imitations:  # the level's prior follows from the trust
                covariates |= self._covariates(rows, density, True, tuning)
            covariates |= self._likeness_covariates(rows)
            result = stage.fit(self.priors[-1], wanted, rng)
        self._logits = self._watched_logits(result, covariates, keywords)
        self._logits[places] = result.left_out_logits
        self._absorb(result, covariates, keywords)

    def _trusts(self, result: StageResult) -> list[np.ndarray]:
        return [result.coefficients[f"guesses {number}"] for number in range(len(self._imitations))]

    def _retrain(
        self, logits: np.ndarray, result: StageResult, rows: np.ndarray, answers: Answers, share: float
    ) -> None:
        """Self-train on a first fit, as far as guesses do not do that job."""
        trusts = self._trusts(result)
        prior = self.priors[-1]
        guessed = share * reliance(self._imitations, trusts, logits)
        self._imitations = [
            own.trusted(trust, len(trusts)) for own, trust in zip(self._imitations, trusts, strict=True)
        ]
        self._self_train(logits, rows, answers, share - guessed)
        explained = prior.explained + guessed * (constants.EXPLAINED_BESIDE_GUESSES - prior.explained)
        self.priors[-1] = dataclasses.replace(prior, explained=explained)

    def _from_likeness(self, slopes: Mapping[str, np.ndarray]) -> np.ndarray:
        """Its part of the watched rows' logits."""
        parts = (slopes[name] * softened(take_rows(own.values, self._watched)) for name, own in self.likenesses.items())
        return sum(parts, np.zeros((), np.float32))

    def _level(self, logits: np.ndarray, density: float) -> float:
        """What to add to them, for the probabilities to average `density`."""
        return shift_to(logits, density * logits.shape[1]) if logits.ndim else float(logit(density))

    def _likeness_covariates(self, rows: np.ndarray) -> dict[str, Covariate]:
        values = {name: softened(take_rows(own.values, rows)) for name, own in self.likenesses.items()}
        return {name: Covariate(own, *constants.SIMILARITY_COEFFICIENTS[name]) for name, own in values.items()}

    def _covariates(self, rows: np.ndarray, density: float, fits_level: bool, tuning: float) -> dict[str, Covariate]:
        covariates = self._likeness_covariates(rows)
        expected = self._from_descriptions
        if self.priors:
            learned = self._logits - self._from_descriptions
            means = learned.mean(0)
            own = take_rows(learned, np.searchsorted(self._watched, rows))
            covariates["frequencies"] = Covariate((means - means.mean())[None], *constants.TRUST_IN_FREQUENCIES)
            covariates["earlier"] = Covariate(own, *constants.TRUST, centre=means)
            expected = expected + constants.TRUST[0] * (learned - means.mean())
        for number, imitation in enumerate(self._imitations):
            frequencies, own_rows = imitation.covariates(rows, self._watched, len(self._imitations))
            covariates |= {f"frequencies {number}": frequencies, f"guesses {number}": own_rows}
            ordering = take_rows(imitation.logits, self._watched) - own_rows.centre
            expected = expected + own_rows.prior_mean * (ordering + frequencies.values)
        if self.priors or fits_level or self._imitations:
            scale = float(np.interp(tuning, (0, 1), constants.LEVEL_SCALES))
            covariates["level"] = constant(self._level(expected, density) - logit(density), scale)
        return covariates

    def _self_train(self, logits: np.ndarray, rows: np.ndarray, answers: Answers, share: float) -> None:
        """Renew the likeness to examples, from the watched rows' `logits` and from the answers themselves."""
        assert self._trainer
        sample = self._trainer.rows
        share = share * constants.SELF_TRAINED_SHARE
        targets = expit(constants.PSEUDO_LABEL_SHARPNESS * logits[np.searchsorted(self._watched, sample)])
        _, in_sample, answered = np.intersect1d(sample, rows, assume_unique=True, return_indices=True)
        cells = answers.yes[answered].tocoo()
        places = (in_sample[cells.row], cells.col)
        weights = answers.take(answered).certainties
        targets[places] = weights * (cells.data - 1) + (1 - weights) * targets[places]
        renewed = self._trainer.likeness(targets)
        before = self.likenesses.get("examples") or self._trainer.likeness(0 * targets)
        self.likenesses["examples"] = before.moved_toward(renewed, share)

    def _watched_logits(
        self, result: StageResult, covariates: dict[str, Covariate], keywords: Keywords | None
    ) -> np.ndarray:
        """What earlier evidence added to the descriptions, times the trust in it, plus what was fitted."""
        fitted = result.coefficients
        watched = self._design.take(self._watched)
        logits = fitted.get("earlier", 0) * (self._logits - self._from_descriptions) + self._from_likeness(fitted)
        logits += watched.values(result.weights) + _intercepts(fitted, covariates)
        if keywords and "keywords" in fitted:
            logits += fitted["keywords"] * keywords.boosts(watched.scaled.right[:])
        for trust, imitation in zip(self._trusts(result), self._imitations, strict=True):
            logits += trust * take_rows(imitation.logits, self._watched)
        return logits

    def _absorb(self, result: StageResult, covariates: dict[str, Covariate], keywords: Keywords | None) -> None:
        """The same sum, for the model's parts."""
        fitted = result.coefficients
        trust = fitted.get("earlier", np.zeros((), np.float32))
        self.trust = float(trust.mean())
        self.weights = self.weights.rescaled(trust, _intercepts(fitted, covariates)) + result.weights
        for name in self.likenesses:
            expected = constants.SIMILARITY_COEFFICIENTS[name][0]
            self.slopes[name] = trust * (self.slopes.get(name, expected) - expected) + fitted[name]
        self.keywords = [dataclasses.replace(earlier, gains=trust * earlier.gains) for earlier in self.keywords]
        if keywords and "keywords" in fitted:
            self.keywords.append(dataclasses.replace(keywords, gains=fitted["keywords"]))
        self.adopt(self._imitations, self._trusts(result))


def _intercepts(fitted: Mapping[str, np.ndarray], covariates: Mapping[str, Covariate]) -> np.ndarray:
    """(K,): the covariates' part that is the same on every row."""
    constants = {name: -own.centre for name, own in covariates.items()}
    constants |= {name: own.values[0] for name, own in covariates.items() if name.startswith(("level", "frequencies"))}
    return sum((fitted[name] * own for name, own in constants.items()), np.zeros((), np.float32))
