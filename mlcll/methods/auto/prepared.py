"""`auto` on one table: what depends on the features alone is done once, and `fit` follows the evidence as it comes."""

import copy
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.special import expit

from mlcll.core.evidence import Evidence, EvidenceTable
from mlcll.core.repeats import row_hashes
from mlcll.core.seeds import generator
from mlcll.core.tables import as_matrix, take_rows
from mlcll.methods.auto import findings
from mlcll.methods.auto.basis import fit_basis, sample_rows
from mlcll.methods.auto.belief import Belief
from mlcll.methods.auto.calibration import shift_to
from mlcll.methods.auto.design import Design
from mlcll.methods.auto.findings import Finding
from mlcll.methods.auto.kinds import KindOfEvidence, kinds_of
from mlcll.methods.auto.likelihood import Answers, Choices
from mlcll.methods.auto.likeness import FittedLikeness, SelfTrainer, description_likenesses
from mlcll.methods.auto.prior import PRIOR_FOR_TEXTS, Prior
from mlcll.methods.auto.scaling import Scaler
from mlcll.methods.auto.scorer import AutoScorer
from mlcll.methods.auto.sets import first_label_share, set_fields
from mlcll.methods.auto.stage import sample_of
from mlcll.methods.auto.threads import threads_for

_TEXT_OR_PICTURE = ("words", "ngrams", "embedding")
_SELF_TRAINING_ROWS = 2500  # their Gram matrix is inverted once


class PreparedAuto:
    """The scaling, the basis and the likeness to the descriptions.

    Args:
        table: Its evidence is not used.
        seed: Sets every random choice.
        rows: Those that will have evidence, if not any. Taking the first of them, in order, copies nothing.

    Attributes:
        design: Of the rows in `rows`, and then of a sample of the others.
    """

    def __init__(self, table: EvidenceTable, seed: int, rows: np.ndarray | None = None) -> None:
        self._rng, (n_rows, self._n_labels) = generator(seed, "auto"), table.evidence.shape
        with threads_for(n_rows):
            self._scaler = Scaler.fit(table.features)
            scaled = self._scaler.transform(table.features)
            basis, word_counts = fit_basis(scaled, self._rng), self._scaler.word_counts(scaled)
            sample = sample_of(table.evidence.shape, self._rng)
            used = np.arange(n_rows) if rows is None else np.concatenate([rows, np.setdiff1d(sample, rows)])
            self._places = np.empty(n_rows, np.intp)
            self._places[used], scaled = np.arange(len(used)), take_rows(scaled, used)
            copies, width = row_hashes(table.features)[used], self._scaler.n_measurements
            self.design = Design(basis, basis.transform(scaled), scaled, copies, word_counts, width)
            self._sample, self._priors = self._places[sample], tuple[Prior, ...]()
            self._trainer: SelfTrainer | None = None
            self._likenesses: dict[str, FittedLikeness] = {}
            self._described = np.zeros(self._n_labels, dtype=bool)
            if table.descriptions is not None or any(kind in _TEXT_OR_PICTURE for kind, _, _ in table.blocks):
                distinct = np.sort(self._sample[np.unique(copies[self._sample], return_index=True)[1]])
                some = sample_rows(len(distinct), _SELF_TRAINING_ROWS, generator(seed, "self-training"))
                self._trainer = SelfTrainer(self.design, distinct[some])
                if table.descriptions is not None:
                    self._described = np.asarray(abs(table.descriptions).sum(1) > 0)
                    descriptions = self._scaler.transform_directions(table.descriptions)
                    related = None if table.related_words is None else self._scaler.kept_columns(table.related_words)
                    self._likenesses = description_likenesses(self.design, descriptions, related, self._trainer)

    def fit(
        self,
        evidence: Evidence,
        cardinality: float | None = None,
        threshold: float | None = None,
        sets: str | None = None,
    ) -> AutoScorer:
        """Marks, then named labels, then answers, each starting from what the ones before it gave."""
        (kinds, found), rng = kinds_of(evidence), copy.deepcopy(self._rng)
        watched = np.unique(np.concatenate([self._sample, *(self._places[kind.rows] for kind in kinds[1:])]))
        # An earlier fit's priors are near the best, which shortens the search.
        starts = self._priors if len(self._priors) == len(kinds) else [None] * len(kinds)
        with threads_for(len(self._places)):
            belief = Belief(self.design, self._n_labels, watched, cardinality, self._trainer, self._likenesses)
            for kind, start in zip(kinds, starts, strict=True):
                belief.update(self._places[kind.rows], kind.evidence, start, rng)
        self._priors, logits = tuple(belief.priors), belief.logits(self._sample)
        shift = shift_to(logits, cardinality) if cardinality else 0.0
        probabilities = expit(logits + shift)
        has_only_marks = [isinstance(own, Choices) and own.are_marks for _, own in kinds] == [True]
        unjudged = findings.about_descriptions(self._described & ~evidence.judged_labels)
        cardinality_found = cardinality or float(probabilities.sum(1).mean())
        is_eased = self._trainer and "answers" in evidence.kinds and threshold is None and sets in (None, "micro_f1")
        return AutoScorer(
            self._scaler,
            self.design.basis,
            belief.weights.smooth,
            belief.weights.features,
            belief.weights.intercept + shift,
            cardinality=cardinality_found,
            first_share=first_label_share(cardinality_found) if is_eased else 1.0,
            keywords=tuple(belief.keywords),
            likenesses=tuple((own.function, belief.slopes[name]) for name, own in belief.likenesses.items()),
            found=(*found, *_what_answers_show(kinds, belief), *unjudged),
            **set_fields(probabilities, sets, threshold, bool(cardinality) or not has_only_marks),
        )

    def correlation(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """(rows, others): the prior covariance of a label's function on the design's rows, for a mean variance of 1."""
        smooth, rare_share = self.design.smooth, PRIOR_FOR_TEXTS["rare_share"] * self.design.has_rare
        # Rare words seldom join two rows, and looking them up would cost more than all the rest.
        return (smooth[rows] * self._smooth_variances) @ smooth[others].T + rare_share * (rows[:, None] == others)

    @cached_property
    def _smooth_variances(self) -> np.ndarray:
        prior = Prior(1, explained=1, rare_share=PRIOR_FOR_TEXTS["rare_share"])
        return as_matrix(prior.weight_variances(self.design)[1 : 1 + self.design.smooth.shape[1]])

    def logits(self, scorer: AutoScorer) -> np.ndarray:
        """What one of its own scorers gives for the design's rows, without transforming them again."""
        smooth_part = self.design.smooth @ scorer.smooth_weights
        return smooth_part + scorer.other_logits(self.design.scaled, self.design.scaled_parts)


def _what_answers_show(kinds: Sequence[KindOfEvidence], belief: Belief) -> list[Finding]:
    if not kinds or not isinstance(answers := kinds[-1].evidence, Answers):
        return []
    earlier = ("marks" if kind.are_marks else "named labels" for _, kind in kinds if isinstance(kind, Choices))
    trust = [findings.about_trust(belief.trust, " and ".join(earlier), answers.yeses)] if len(kinds) > 1 else []
    return trust + findings.about_wrong_answers(belief.priors[-1].error)
