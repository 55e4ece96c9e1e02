"""Fitting `auto`: marks, then named labels, then answers, each starting from what the ones before it gave."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from mlcll.core.errors import MlcllError, require_choice, require_number, require_positive
from mlcll.core.evidence import KINDS, EvidenceTable
from mlcll.core.repeats import row_hashes
from mlcll.core.seeds import generator
from mlcll.core.tables import take_rows
from mlcll.datasets.folds import TrainingRows
from mlcll.methods.auto import exact, findings
from mlcll.methods.auto.basis import fit_basis
from mlcll.methods.auto.belief import Belief
from mlcll.methods.auto.calibration import shift_to
from mlcll.methods.auto.descriptions import likeness_weights
from mlcll.methods.auto.design import Design
from mlcll.methods.auto.findings import Finding
from mlcll.methods.auto.likelihood import Answers, Choices
from mlcll.methods.auto.scaling import Scaler
from mlcll.methods.auto.scorer import AutoScorer
from mlcll.methods.auto.sets import SET_RULES, set_fields
from mlcll.methods.auto.sources import Source, as_audit, sources_of, without_one_sided_answers
from mlcll.methods.auto.stage import sample_of
from mlcll.methods.auto.threads import threads_for
from mlcll.methods.base import Method, Scorer
from mlcll.stack.watcher import Watcher


@dataclass(frozen=True)
class Auto(Method):
    """A Bayesian kernel model of the hidden labels, which takes every kind of evidence. See docs/auto.md.

    Args:
        cardinality: The mean number of labels a row; estimated if None.
        threshold: The probability above which a label is predicted; chosen if None.
        complete: Whether every irrelevant label of a marked row is marked.
        sets: What the predicted sets aim at: "micro_f1", "hamming", or "f1" for each row's own F1. If None it is
            "micro_f1", but an experiment measures its Hamming loss on the sets of "hamming".
    """

    cardinality: float | None = None
    threshold: float | None = None
    complete: bool = False
    sets: str | None = None
    selection = "complementary"
    reads_descriptions = True

    def __post_init__(self) -> None:
        if self.cardinality is not None:
            require_positive("cardinality", self.cardinality)
        if self.threshold is not None:
            require_number("threshold", self.threshold, 0, 1)
        if self.sets is not None:
            require_choice("sets", self.sets, SET_RULES)
        if self.sets == "f1" and self.threshold is not None:
            raise MlcllError("sets=f1 chooses each row's set without a threshold; give one or the other")

    @property
    def uses(self) -> frozenset[str]:
        """Every kind of evidence."""
        return frozenset(KINDS)

    def fit_folds(
        self, table: EvidenceTable, folds: Sequence[TrainingRows], watcher: Watcher | None = None
    ) -> Iterator[Scorer]:
        """One model for each fold."""
        for fold in folds:
            if table.descriptions is None:
                fold.informed(table.evidence)  # rows without evidence stay, for the basis, but some must have it
            yield self.learn(table.take(fold.rows), fold.seed)

    @property
    def has_hamming_sets(self) -> bool:
        """Unless a rule or a threshold was given."""
        return self.sets is None and self.threshold is None

    def learn(self, table: EvidenceTable, seed: int, start: Scorer | None = None) -> Scorer:
        """Fit on all rows, with or without evidence. `start`, an earlier fit on the same features, saves time."""
        n_rows, n_labels = table.evidence.shape
        if self.cardinality is not None and self.cardinality > (most := max(n_labels - 1, 0.9)):
            raise MlcllError(f"cardinality must be at most {most} with {n_labels} labels, got {self.cardinality}")
        evidence, found = without_one_sided_answers(as_audit(table.evidence) if self.complete else table.evidence)
        table = dataclasses.replace(table, evidence=evidence)
        with threads_for(n_rows):
            if not self.complete and exact.serves(table):
                return exact.ExactLearner(table, seed, self.cardinality).fit(evidence, self.threshold, self.sets)
            return self._pass_messages(table, seed, start if isinstance(start, AutoScorer) else None, found)

    def _pass_messages(self, table: EvidenceTable, seed: int, start: AutoScorer | None, found: list[Finding]) -> Scorer:
        rng, (n_rows, n_labels) = generator(seed, "auto"), table.evidence.shape
        scaler = start.scaler if start else Scaler.fit(table.features)
        scaled = scaler.transform(table.features)
        basis = start.basis if start else fit_basis(scaled, rng)
        (sources, noted), word_counts = sources_of(table.evidence), scaler.word_counts(scaled)
        sample = sample_of(table.evidence.shape, rng)
        # Only these rows are described. The first source's come first, so that taking them copies nothing.
        first = sources[0].rows if sources else sample
        watched = np.unique(np.concatenate([sample, *(source.rows for source in sources[1:])]))
        used, place = np.concatenate([first, np.setdiff1d(watched, first)]), np.empty(n_rows, np.intp)
        place[used], scaled = np.arange(len(used)), take_rows(scaled, used)
        design = Design(basis, basis.transform(scaled), scaled, row_hashes(table.features)[used])
        described = None if table.descriptions is None else likeness_weights(table, seed)
        likeness = described and take_rows(table.features, used) @ described[0] + described[1]
        belief = Belief(design, n_labels, np.sort(place[watched]), word_counts, likeness, self.cardinality)
        priors = start.priors if start and len(start.priors) == len(sources) else [None] * len(sources)
        for source, prior in zip(sources, priors, strict=True):
            belief.update(place[source.rows], source.evidence, prior, rng)
        logits = belief.logits(place[sample])
        shift = shift_to(logits, self.cardinality) if self.cardinality else 0.0
        probabilities = expit(logits + shift)
        intercept, smooth_weights, feature_weights = design.split(belief.weights)
        has_only_marks = table.evidence.kinds - {"offers"} == {"marks"}
        return AutoScorer(
            scaler,
            basis,
            smooth_weights,
            feature_weights,
            intercept + shift + (belief.likeness_slopes * described[1] if described else 0),
            cardinality=self.cardinality or float(probabilities.sum(1).mean()),
            keywords=tuple(belief.keywords),
            likeness_weights=described and belief.likeness_slopes * described[0],
            priors=tuple(belief.priors),
            found=(*found, *noted, *_lessons_of_answers(sources, belief)),
            **set_fields(probabilities, self.sets, self.threshold, bool(self.cardinality) or not has_only_marks),
        )


def _lessons_of_answers(sources: Sequence[Source], belief: Belief) -> list[Finding]:
    if not sources or not isinstance(answers := sources[-1].evidence, Answers):
        return []
    earlier = ("marks" if kind.are_marks else "named labels" for _, kind in sources if isinstance(kind, Choices))
    trust = [findings.about_trust(belief.trust, " and ".join(earlier), answers.yeses)] if len(sources) > 1 else []
    return trust + findings.about_wrong_answers(belief.priors[-1].error)
