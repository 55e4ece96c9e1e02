"""Fitting `auto`: marks, then named labels, then answers, each starting from what the ones before it gave."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from mlcll.core.errors import MlcllError, require_choice, require_number, require_positive
from mlcll.core.evidence import KINDS, Evidence, EvidenceTable
from mlcll.core.repeats import row_hashes
from mlcll.core.seeds import generator
from mlcll.core.tables import take_rows
from mlcll.datasets.folds import TrainingRows
from mlcll.methods.auto.basis import fit_basis, sample_rows
from mlcll.methods.auto.calibration import choose_threshold, shift_to
from mlcll.methods.auto.design import Design
from mlcll.methods.auto.guides import Guide, constant
from mlcll.methods.auto.likelihood import Answers, Choices
from mlcll.methods.auto.scaling import Scaler
from mlcll.methods.auto.scorer import AutoScorer
from mlcll.methods.auto.sets import SET_RULES
from mlcll.methods.auto.stage import Stage, learn_stage
from mlcll.methods.base import Method, Scorer
from mlcll.stack.watcher import Watcher

_SAMPLE_ROWS, _SAMPLE_CELLS = 30_000, 2_000_000
_USUAL_CARDINALITY = 1.5
_TRUST = 0.8, 0.6
_LTRUST = 0.8, 0.5


def _sources(evidence: Evidence) -> Iterator[tuple[np.ndarray, Choices | Answers]]:
    for chosen, are_marks in ((evidence.marks, True), (evidence.named, False)):
        if chosen.nnz:
            rows = np.flatnonzero(np.diff(chosen.indptr))
            yield rows, Choices.of(chosen, are_marks, evidence).take(rows)
    if (answers := Answers.of(evidence)).yes.nnz:
        rows = np.flatnonzero(np.diff(answers.yes.indptr))
        yield rows, answers.take(rows)


@dataclass(frozen=True)
class Auto(Method):
    """A Bayesian kernel model of the hidden labels, which takes every kind of evidence."""

    cardinality: float | None = None
    threshold: float | None = None
    complete: bool = False  # every irrelevant label of a row is marked
    sets: str = "hamming"
    selection = "complementary"

    def __post_init__(self) -> None:
        if self.cardinality is not None:
            require_positive("cardinality", self.cardinality)
        if self.threshold is not None:
            require_number("threshold", self.threshold, 0, 1)
        require_choice("sets", self.sets, SET_RULES)
        if self.sets == "f1" and self.threshold is not None:
            raise MlcllError("sets=f1 chooses each row's set without a threshold; give one or the other")

    @property
    def uses(self) -> frozenset[str]:
        return frozenset(KINDS)

    def fit_folds(
        self, table: EvidenceTable, folds: Sequence[TrainingRows], watcher: Watcher | None = None
    ) -> Iterator[Scorer]:
        for fold in folds:
            if table.descriptions is None:
                fold.informed(table.evidence)  # rows without evidence stay, for the basis, but some must have it
            yield self.learn(table.take(fold.rows), fold.seed)

    def learn(self, table: EvidenceTable, seed: int, start: Scorer | None = None) -> Scorer:
        """Fit on all rows, with or without evidence. `start` is an earlier fit on the same features."""
        evidence, rng = table.evidence, generator(seed, "auto")
        n_rows, n_labels = evidence.shape
        if self.cardinality is not None and self.cardinality > n_labels - 1:
            raise MlcllError(
                f"cardinality must be at most {n_labels - 1} with {n_labels} labels, got {self.cardinality}"
            )
        if self.complete:
            audited = np.diff(evidence.marks.indptr) > 0
            audit = evidence.offered() & ~evidence.mask & audited[:, None] & ~evidence.audited[:, None]
            blank = Evidence.of(audit=audit)
            evidence = dataclasses.replace(
                evidence, marks=blank.marks, audited=audited | evidence.audited, audit=evidence.audit + blank.audit
            )
        earlier = start if isinstance(start, AutoScorer) else None
        scaler = earlier.scaler if earlier else Scaler.fit(table.features)
        scaled = scaler.transform(table.features)
        basis = earlier.basis if earlier else fit_basis(scaled, rng)
        sample = sample_rows(n_rows, min(_SAMPLE_ROWS, _SAMPLE_CELLS // n_labels), rng)
        used = np.union1d(np.flatnonzero(evidence.informed), sample)
        sample, scaled = np.searchsorted(used, sample), take_rows(scaled, used)
        design = Design(basis, basis.transform(scaled), scaled, row_hashes(table.features)[used])
        sources = list(_sources(evidence.take(used)))
        starts = earlier.priors if earlier and len(earlier.priors) == len(sources) else [None] * len(sources)
        cardinality = self.cardinality or min(_USUAL_CARDINALITY, n_labels / 2)
        weights = np.zeros((len(design.population), n_labels), np.float32)
        weights[0] = logit(cardinality / n_labels)
        # The logits of the rows that a later step looks at, none of which knows its own evidence.
        kept = np.unique(np.concatenate([sample, *(rows for rows, _ in sources[1:])]))
        logits, priors = np.tile(weights[0], (len(kept), 1)), []
        for (rows, source), first in zip(sources, starts, strict=True):
            guides = [constant(0.0, 1.0)] if isinstance(source, Answers) else []
            if priors:
                means = logits[np.searchsorted(kept, sample)].mean(0)
                level = means.mean() - logit(cardinality / n_labels)
                guides = [constant(float(level), 1.0)]
                guides += [Guide((means - means.mean())[None], *_LTRUST)]
                guides += [Guide(logits[np.searchsorted(kept, rows)] - means, *_TRUST)]
            _, wanted, places = np.intersect1d(rows, kept, assume_unique=True, return_indices=True)
            stage = Stage(design.take(rows), source, guides, n_labels, np.ones(n_labels))
            given = cardinality if isinstance(source, Answers) else self.cardinality
            fit = learn_stage(stage, rng, cardinality=given, follows=bool(priors), start=first, wanted=wanted)
            intercept = fit.coefficients[0] if guides else 0
            new_weights, previous, logits = fit.weights.copy(), logits, logits * 0
            if priors:
                _, of_means, trust = fit.coefficients
                intercept = intercept + of_means * (means - means.mean()) - trust * means
                new_weights += (trust * weights).astype(np.float32)
                logits = (trust * previous).astype(np.float32)
            new_weights[0] += intercept
            logits += (design.take(kept).times(fit.weights) + intercept).astype(np.float32)
            logits[places] = fit.left_out_logits
            weights = new_weights
            priors.append(fit.prior)
            cardinality = float(expit(logits[np.searchsorted(kept, sample)]).sum(1).mean().clip(1e-3, n_labels - 1e-3))
        logits = logits[np.searchsorted(kept, sample)]
        if self.cardinality:
            shift, cardinality = shift_to(logits, self.cardinality), self.cardinality
            weights[0] += shift
            logits += shift
        intercept, smooth_weights, feature_weights = design.split(weights)
        threshold = choose_threshold(expit(logits)) if self.threshold is None else self.threshold
        return AutoScorer(
            scaler, basis, smooth_weights, feature_weights, intercept, cardinality, threshold, self.sets, tuple(priors)
        )
