"""Learning from one kind of evidence: choose the prior, find the posterior, calibrate."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from mlcll.core.tables import row_blocks
from mlcll.methods.auto import constants
from mlcll.methods.auto.basis import sample_rows
from mlcll.methods.auto.calibration import calibrate_answers, calibrate_choices, log_odds_of_noise
from mlcll.methods.auto.covariates import Covariate
from mlcll.methods.auto.design import Design
from mlcll.methods.auto.expectation_propagation import ExpectationPropagation
from mlcll.methods.auto.likelihood import Answers, Choices, Likelihood
from mlcll.methods.auto.message_passing import MessagePassing
from mlcll.methods.auto.posterior import Posterior
from mlcll.methods.auto.prior import Prior, cardinality_axis, choose_prior
from mlcll.methods.auto.weights import Weights

# A few shared numbers, such as the prior's settings, are known well enough from a sample of this size.
_SAMPLE_ROWS = 30_000
_SAMPLE_CELLS = 2_000_000
_SEARCH_CELLS = 300_000
_FEWEST_SEARCH_LABELS = 24
# priors are told apart sooner than the weights settle
_SEARCH_ITERATIONS = 6
_FINAL_ITERATIONS = 8
_MOST_WARM_FITS = 6
# Labels are fitted in blocks, which bounds the memory and the cost of sharing between labels.
_BLOCK_CELLS = 1 << 24
_MOST_BLOCK_LABELS = 512
# Within these, expectation propagation is faster than message passing.
_FEWEST_COLUMNS = 2000
_MOST_ROWS = 5000
_MOST_ANSWERS_A_LABEL = 400
# with whole rows, message passing wastes no work on empty cells
_DENSE_SHARE = 0.2
_MOST_DENSE_ANSWERS = 100


def sample_of(shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Enough rows of an (n, K) table to estimate a few shared numbers, in rising order."""
    return sample_rows(shape[0], min(_SAMPLE_ROWS, 1 + _SAMPLE_CELLS // shape[1]), rng)


@dataclass(frozen=True)
class StageResult:
    """Logits are `design.values(weights)`, plus the covariates' values times their coefficients."""

    weights: Weights
    coefficients: dict[str, np.ndarray]  # (K,) by covariate
    left_out_logits: np.ndarray  # (rows asked for, K)
    revised: Choices | None = None  # if the marks seem to be less sound than the fit took them to be


def choose_solver(design: Design, evidence: Choices | Answers) -> type[Posterior]:
    """The faster one. Both find the same posterior."""
    if isinstance(evidence, Choices) or len(design.population) <= _FEWEST_COLUMNS or evidence.shape[0] > _MOST_ROWS:
        return MessagePassing
    most_answers = np.bincount(evidence.yes.indices).max(initial=0)
    is_dense = evidence.yes.nnz > _DENSE_SHARE * evidence.shape[0] * evidence.shape[1]
    most_allowed = _MOST_DENSE_ANSWERS if is_dense else _MOST_ANSWERS_A_LABEL
    return ExpectationPropagation if most_answers <= most_allowed else MessagePassing


@dataclass(frozen=True)
class Stage:
    """Rows that all hold evidence of one kind, with the covariates of their prior mean."""

    design: Design
    evidence: Choices | Answers
    covariates: Mapping[str, Covariate]
    n_labels: int  # of the whole table, of whose labels `evidence` may hold a part
    cardinalities: tuple[float, float]  # the lowest and the highest that are possible
    # From 0 to 1: how far leave-one-out predictions set the prior and the calibration, in place of the prior for
    # texts. They mislead where each question was chosen by the answers before it.
    tuning: float = 1.0

    def _take(self, rows: np.ndarray | None, labels: np.ndarray | slice) -> "Stage":
        design, kept = (self.design, slice(None)) if rows is None else (self.design.take(rows), rows)
        covariates = {name: own.take(kept, labels) for name, own in self.covariates.items()}
        return dataclasses.replace(
            self, design=design, evidence=self.evidence.take(kept, labels), covariates=covariates
        )

    def _likelihood(self, prior: Prior) -> Likelihood:
        if isinstance(self.evidence, Answers):
            return self.evidence.likelihood(prior.error)
        return self.evidence.likelihood(prior.cardinality / self.n_labels)

    def _posterior(self, prior: Prior, iterations: int) -> Posterior:
        offsets = np.broadcast_to(np.float32(logit(prior.cardinality / self.n_labels)), self.evidence.shape)
        solver = choose_solver(self.design, self.evidence)
        covariates = list(self.covariates.values())
        return solver(self.design, self._likelihood(prior), prior, offsets, covariates).iterate(iterations)

    def _log_likelihood(self, prior: Prior) -> float:
        posterior = self._posterior(prior, _SEARCH_ITERATIONS)
        return posterior.likelihood.log_likelihood(posterior.left_out_logits())

    def choose_prior(self, follows: bool, start: Prior | None, rng: np.random.Generator) -> Prior:
        """`follows` says that other evidence came first; `start` is an earlier fit's choice."""
        (n_rows, n_labels) = self.evidence.shape
        (lowest, highest) = self.cardinalities
        for_texts = Prior(lowest, **constants.PRIOR_FOR_TEXTS)
        if not self.tuning:
            return for_texts
        axes = {"cardinality": cardinality_axis(lowest, highest)}
        axes |= (constants.ANSWER_AXES if isinstance(self.evidence, Answers) else constants.CHOICE_AXES) | (
            constants.GUIDED_AXES if follows else {}
        )
        if isinstance(self.evidence, Answers) and self.evidence.all_audited:
            del axes["error"]
        cardinality = lowest * (highest / lowest) ** (1 / 3)  # where the walk is shortest on average
        first = Prior(cardinality, explained=0.2, label_spread=0.05) if follows else Prior(cardinality)
        most_labels = max(_FEWEST_SEARCH_LABELS, _SEARCH_CELLS // max(self.design.scaled.shape))
        part = self._take(sample_rows(n_rows, _SAMPLE_ROWS, rng), sample_rows(n_labels, most_labels, rng))
        tuned = choose_prior(
            part._log_likelihood, axes, start or first, _MOST_WARM_FITS if start else constants.MOST_PRIORS_TRIED
        )
        both = np.array([dataclasses.astuple(tuned), dataclasses.astuple(for_texts)])
        return Prior(*np.dot([self.tuning, 1 - self.tuning], both).tolist())

    def _uncalibrated_fit(self, prior: Prior, rows: np.ndarray) -> tuple[Weights, np.ndarray, np.ndarray]:
        """The weights, the coefficients, and the left-out logits of `rows`."""
        parts = []
        length = max(*self.design.scaled.shape, _BLOCK_CELLS // _MOST_BLOCK_LABELS)
        for labels in row_blocks(self.evidence.shape[1], length, _BLOCK_CELLS):
            posterior = self._take(None, labels)._posterior(prior, _FINAL_ITERATIONS)
            posterior.share_between_labels()
            weights = posterior.weights
            weights[0] += logit(prior.cardinality / self.n_labels) * posterior.mean_gain
            parts.append(
                (self.design.split(weights, self.n_labels), posterior.coefficients, posterior.left_out_logits(rows))
            )
            del posterior, weights  # before the next is built
        blocks, coefficients, logits = zip(*parts, strict=True)
        return Weights.side_by_side(blocks), np.hstack(coefficients), np.hstack(logits)

    def fit(self, prior: Prior, rows: np.ndarray, rng: np.random.Generator) -> StageResult:
        """Calibrated, with the left-out logits of `rows`."""
        sample = sample_of(self.evidence.shape, rng)
        weights, coefficients, left_out = self._uncalibrated_fit(prior, np.concatenate([sample, rows]))
        (sampled, wanted) = np.split(left_out, [len(sample)])
        evidence = self.evidence.take(sample)
        revised = None
        if isinstance(evidence, Choices):
            slope, shift = calibrate_choices(sampled, evidence, *self.cardinalities)
            if isinstance(self.evidence, Choices) and evidence.unchecked:
                revised = self.evidence.as_peoples(log_odds_of_noise(sampled, evidence, *self.cardinalities))
        else:
            slope, shift = calibrate_answers(sampled, evidence.likelihood(prior.error)) if self.tuning else (1, 0)
            slope = slope**self.tuning
            shift = shift * self.tuning
        named = dict(zip(self.covariates, (slope * coefficients).astype(np.float32), strict=True))
        return StageResult(weights.rescaled(slope, shift), named, slope * wanted + shift, revised)
