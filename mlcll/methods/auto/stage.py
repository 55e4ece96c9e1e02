"""Learning from one kind of evidence: choose the prior, find the posterior, calibrate."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from mlcll.core.tables import row_blocks
from mlcll.methods.auto import constants
from mlcll.methods.auto.basis import sample_rows
from mlcll.methods.auto.calibration import LogitBins, calibrate_answers, calibrate_choices, log_odds_of_noise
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
_SEARCH_ITERATIONS = 6  # priors are told apart sooner than the weights settle
_FINAL_ITERATIONS = 8
_MOST_WARM_FITS = 6
# Labels are fitted in blocks, which bounds the memory.
_BLOCK_CELLS = 1 << 24
_MOST_BLOCK_LABELS = 512
# Within these, expectation propagation is affordable. It is the more accurate solver, most of all for rare labels.
_FEWEST_COLUMNS = 2000
_MOST_ROWS = 5000
_MOST_ANSWERS_A_LABEL = 400
_MOST_EDITED_CELLS_A_LABEL = 100  # fewer, as edits take several fits, and the page refits while people wait


def sample_of(shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Return enough rows of an (n, K) table to estimate a few shared numbers, in rising order."""
    return sample_rows(shape[0], min(_SAMPLE_ROWS, 1 + _SAMPLE_CELLS // shape[1]), rng)


@dataclass(frozen=True)
class StageResult:
    """Logits are `design.values(weights)`, plus the covariates' values times their coefficients."""

    weights: Weights
    coefficients: dict[str, np.ndarray]  # (K,) by covariate
    left_out_logits: np.ndarray  # (rows asked for, K)
    noisy_marks: Choices | None = None  # the marks with a higher noise, if the fit shows that they have one


def choose_solver(design: Design, evidence: Choices | Answers) -> type[Posterior]:
    """Return the solver for this evidence. Both approximate the same posterior."""
    if isinstance(evidence, Choices) or len(design.population) <= _FEWEST_COLUMNS or evidence.shape[0] > _MOST_ROWS:
        return MessagePassing
    most_answers = np.bincount(evidence.yes.indices).max(initial=0)
    most_allowed = _MOST_ANSWERS_A_LABEL if evidence.rates is None else _MOST_EDITED_CELLS_A_LABEL
    return ExpectationPropagation if most_answers <= most_allowed else MessagePassing


@dataclass(frozen=True)
class Stage:
    """Rows that all hold evidence of one kind, with the covariates of their prior mean."""

    design: Design
    evidence: Choices | Answers
    covariates: Mapping[str, Covariate]
    n_labels: int  # of the whole table; `evidence` may hold only some of them
    cardinalities: tuple[float, float]  # the lowest and the highest that are possible
    # From 0 to 1: how far leave-one-out predictions set the prior and the calibration, in place of the prior for
    # texts. They mislead where each question was chosen by the answers before it.
    tuning: float = 1.0

    def _take(self, rows: np.ndarray | None, labels: np.ndarray | slice) -> "Stage":
        design = self.design if rows is None else self.design.take(rows)
        kept = slice(None) if rows is None else rows
        covariates = {name: covariate.take(kept, labels) for name, covariate in self.covariates.items()}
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

    def choose_prior(self, follows_evidence: bool, start: Prior | None, rng: np.random.Generator) -> Prior:
        """Return the prior with the best leave-one-out likelihood, mixed with the prior for texts by `tuning`.

        Args:
            follows_evidence: Whether other evidence came first, which may leave little to explain.
            start: An earlier fit's choice, from which a short search is enough.
            rng: Draws the rows and labels on which priors are compared.
        """
        n_rows, n_labels = self.evidence.shape
        lowest, highest = self.cardinalities
        for_texts = Prior(lowest, **constants.PRIOR_FOR_TEXTS)
        if not self.tuning:
            return for_texts
        axes = {"cardinality": cardinality_axis(lowest, highest)}
        axes |= constants.ANSWER_AXES if isinstance(self.evidence, Answers) else constants.CHOICE_AXES
        first = Prior(lowest * (highest / lowest) ** (1 / 3))  # where the walk is shortest on average
        if follows_evidence:
            axes |= constants.GUIDED_AXES
            first = dataclasses.replace(first, explained=0.2, label_spread=0.05)
        if isinstance(self.evidence, Answers) and self.evidence.all_audited:
            del axes["error"]
        most_labels = max(_FEWEST_SEARCH_LABELS, _SEARCH_CELLS // max(self.design.scaled.shape))
        part = self._take(sample_rows(n_rows, _SAMPLE_ROWS, rng), sample_rows(n_labels, most_labels, rng))
        most_fits = _MOST_WARM_FITS if start else constants.MOST_PRIORS_TRIED
        tuned = choose_prior(part._log_likelihood, axes, start or first, most_fits)
        both = np.array([dataclasses.astuple(tuned), dataclasses.astuple(for_texts)])
        return Prior(*np.dot([self.tuning, 1 - self.tuning], both).tolist())

    def _uncalibrated_fit(self, prior: Prior, rows: np.ndarray) -> tuple[Weights, np.ndarray, np.ndarray]:
        """Return the weights, the coefficients, and the left-out logits of `rows`. Labels are fitted in blocks."""
        blocks = []
        coefficients = []
        logits = []
        length = max(*self.design.scaled.shape, _BLOCK_CELLS // _MOST_BLOCK_LABELS)
        for labels in row_blocks(self.evidence.shape[1], length, _BLOCK_CELLS):
            posterior = self._take(None, labels)._posterior(prior, _FINAL_ITERATIONS)
            weights = posterior.weights
            weights[0] += logit(prior.cardinality / self.n_labels) * posterior.mean_gain
            blocks.append(self.design.split(weights, self.n_labels))
            coefficients.append(posterior.coefficients)
            logits.append(posterior.left_out_logits(rows))
            del posterior, weights  # frees their memory before the next block is fitted
        return Weights.side_by_side(blocks), np.hstack(coefficients), np.hstack(logits)

    def fit(self, prior: Prior, rows: np.ndarray, rng: np.random.Generator) -> StageResult:
        """Find the posterior and calibrate it on a sample. The result holds the left-out logits of `rows`."""
        sample = sample_of(self.evidence.shape, rng)
        weights, coefficients, left_out = self._uncalibrated_fit(prior, np.concatenate([sample, rows]))
        sample_logits, wanted_logits = np.split(left_out, [len(sample)])
        evidence = self.evidence.take(sample)
        slope = 1.0
        shift = 0.0
        noisy_marks = None
        if isinstance(evidence, Choices):
            assert isinstance(self.evidence, Choices)
            bins = LogitBins(sample_logits)
            slope, shift = calibrate_choices(bins, evidence, *self.cardinalities)
            if evidence.unchecked:
                noisy_marks = self.evidence.with_peoples_errors(log_odds_of_noise(bins, evidence, *self.cardinalities))
        elif self.tuning:
            slope, shift = calibrate_answers(sample_logits, evidence.likelihood(prior.error))
            slope **= self.tuning
            shift *= self.tuning
        by_name = dict(zip(self.covariates, (slope * coefficients).astype(np.float32), strict=True))
        return StageResult(weights.rescaled(slope, shift), by_name, slope * wanted_logits + shift, noisy_marks)
