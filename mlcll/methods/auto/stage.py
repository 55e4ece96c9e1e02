"""Learning from one kind of evidence: choose the prior, find the posterior, calibrate."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from mlcll.core.tables import row_blocks
from mlcll.methods.auto.basis import sample_rows
from mlcll.methods.auto.calibration import calibrate_answers, calibrate_choices
from mlcll.methods.auto.design import Design
from mlcll.methods.auto.guides import Guide
from mlcll.methods.auto.likelihood import Answers, Choices, Likelihood
from mlcll.methods.auto.posterior import Posterior
from mlcll.methods.auto.prior import ANSWER_AXES, CHOICE_AXES, GUIDED_AXES, Prior, cardinality_axis, choose_prior

_SAMPLE_ROWS, _SAMPLE_CELLS = 30_000, 2_000_000
_SEARCH_LABELS = 24
_SEARCH_ITERATIONS, _FINAL_ITERATIONS = 6, 12
_MOST_FITS, _MOST_WARM_FITS = 32, 6
_LABEL_BLOCK_CELLS = 1 << 24
_HIGHEST_DENSITY = 0.7


@dataclass(frozen=True)
class Fit:
    """Logits are `design.times(weights)`, plus the guides times their coefficients."""

    prior: Prior
    weights: np.ndarray  # (columns, K)
    coefficients: np.ndarray  # (guides, K)
    left_out_logits: np.ndarray  # (rows asked for, K)


@dataclass(frozen=True)
class Stage:
    """Rows that all hold evidence of one kind, with guides to their prior mean."""

    design: Design
    evidence: Choices | Answers
    guides: Sequence[Guide]
    n_labels: int  # of the whole table
    favour: np.ndarray  # (labels,)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.design.smooth), len(self.favour)

    def take(self, rows: np.ndarray | None = None, labels: np.ndarray | slice = slice(None)) -> "Stage":
        design, kept = (self.design, slice(None)) if rows is None else (self.design.take(rows), rows)
        guides = [guide.take(kept, labels) for guide in self.guides]
        return Stage(design, self.evidence.take(kept, labels), guides, self.n_labels, self.favour[labels])

    def likelihood(self, prior: Prior) -> Likelihood:
        if isinstance(self.evidence, Answers):
            return self.evidence.likelihood(prior.error)
        return self.evidence.likelihood(prior.cardinality / self.n_labels, self.favour if self.favour.std() else None)

    def offset(self, prior: Prior) -> float:
        return float(logit(prior.cardinality / self.n_labels))

    def posterior(self, prior: Prior, iterations: int) -> Posterior:
        offsets = np.broadcast_to(np.float32(self.offset(prior)), self.shape)
        return Posterior(self.design, self.likelihood(prior), prior, offsets, self.guides).iterate(iterations)

    def merit(self, prior: Prior) -> float:
        return self.likelihood(prior).merit(self.posterior(prior, _SEARCH_ITERATIONS).left_out_logits())

    def fit(self, prior: Prior, rows: np.ndarray) -> Fit:
        parts = []
        for labels in row_blocks(self.shape[1], max(self.design.scaled.shape), _LABEL_BLOCK_CELLS):
            posterior = self.take(labels=labels).posterior(prior, _FINAL_ITERATIONS)
            weights = posterior.weights
            weights[0] += self.offset(prior) * posterior.mean_gain
            parts.append((weights, posterior.coefficients, posterior.left_out_logits(rows)))
        return Fit(prior, *map(np.hstack, zip(*parts, strict=True)))


def _cardinality_range(choices: Choices, n_labels: int) -> tuple[float, float]:
    chosen = float(choices.shares.mean()) * n_labels
    highest = _HIGHEST_DENSITY * n_labels
    if choices.are_marks:
        return 1.0, max(1.0, min(highest, n_labels - chosen))
    return min(chosen, highest), highest


def learn_stage(
    stage: Stage,
    rng: np.random.Generator,
    *,
    cardinality: float | None,
    follows: bool,
    start: Prior | None,
    wanted: np.ndarray,
) -> Fit:
    """A calibrated fit, with the left-out logits of the `wanted` rows."""
    (n_rows, n_labels), evidence = stage.shape, stage.evidence
    axes = dict(ANSWER_AXES if isinstance(evidence, Answers) else CHOICE_AXES) | (GUIDED_AXES if follows else {})
    first = Prior(cardinality or 1.0, 0.2, 0.05) if follows else Prior(cardinality or 1.0)
    if isinstance(evidence, Choices):
        lowest, highest = (cardinality, cardinality) if cardinality else _cardinality_range(evidence, n_labels)
        axes = {"cardinality": cardinality_axis(lowest, highest)} | axes
        first = dataclasses.replace(first, cardinality=lowest * (highest / lowest) ** (1 / 3))
    elif stage.evidence.lead.data.min() == np.inf:
        del axes["error"]
    small = stage.take(
        sample_rows(n_rows, _SAMPLE_ROWS, rng),
        sample_rows(n_labels, max(_SEARCH_LABELS, 300_000 // max(stage.design.scaled.shape)), rng),
    )
    prior = choose_prior(small.merit, axes, start or first, _MOST_WARM_FITS if start else _MOST_FITS)
    sample = sample_rows(n_rows, min(_SAMPLE_ROWS, math.ceil(_SAMPLE_CELLS / n_labels)), rng)
    fit = stage.fit(prior, np.concatenate([sample, wanted]))
    logits, others = np.split(fit.left_out_logits, [len(sample)])
    if isinstance(evidence, Answers):
        slope, shift = calibrate_answers(logits, evidence.take(sample).likelihood(prior.error))
    else:
        slope, shift = calibrate_choices(logits, evidence.take(sample), stage.favour, lowest, highest)
    weights = slope * fit.weights
    weights[0] += shift
    return Fit(prior, weights, slope * fit.coefficients, slope * others + shift)
