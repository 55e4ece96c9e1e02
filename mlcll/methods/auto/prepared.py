"""`auto` on one table: what depends on the features alone is done once, and `fit` follows the evidence as it comes."""

import copy
import dataclasses
from collections.abc import Iterator, Sequence
from functools import cached_property, partial

import numpy as np
from scipy.special import expit

from mlcll.core.evidence import KEYWORDS, Evidence, EvidenceTable, Guesses
from mlcll.core.repeats import row_hashes
from mlcll.core.seeds import generator
from mlcll.core.tables import as_matrix, take_rows
from mlcll.core.threads import threads_for, threads_to_blocks
from mlcll.methods.auto import constants, findings
from mlcll.methods.auto.basis import fit_basis, sample_rows
from mlcll.methods.auto.belief import Belief
from mlcll.methods.auto.calibration import shift_to
from mlcll.methods.auto.design import Design
from mlcll.methods.auto.edits import Attention, attention_to
from mlcll.methods.auto.findings import Finding
from mlcll.methods.auto.imitation import Imitation
from mlcll.methods.auto.kinds import KindOfEvidence, kinds_of
from mlcll.methods.auto.likelihood import Answers, Choices, EditedCells
from mlcll.methods.auto.likeness import FittedLikeness, SelfTrainer, description_likenesses
from mlcll.methods.auto.people import weighed, weights_of_people
from mlcll.methods.auto.prior import Prior
from mlcll.methods.auto.scaling import Scaler
from mlcll.methods.auto.scorer import AutoScorer
from mlcll.methods.auto.sets import firmer_threshold, first_label_share, set_fields
from mlcll.methods.auto.stage import sample_of
from mlcll.methods.auto.tiles import SplitMatrix
from mlcll.methods.base import LeftOut

_TEXT_OR_PICTURE = ("words", "ngrams", "embedding")
_SELF_TRAINING_ROWS = 2500  # their Gram matrix is inverted once
# of a source; beyond that a sample stands for them
_MOST_GUESSED_ROWS = 100_000
_MOST_GUESSED_CELLS = 10_000_000
_MOST_WATCHED_ROWS = 50_000  # with answers; beyond that, the sample holds enough of them
_MOST_REWEIGHINGS = 2
_SAME_WEIGHT = 0.1
_FOLDS = 5
_DISTINCT_ENOUGH = 0.95  # of the answered rows


class PreparedAuto:
    """The scaling, the basis and the likeness to the descriptions.

    Args:
        table: Of its evidence, only the guesses are used.
        seed: Sets every random choice.
        rows: Those that will have evidence, if not any. Taking the first of them, in order, copies nothing.

    Attributes:
        design: Of the rows in `rows`, and then of a sample of the others.
    """

    def __init__(self, table: EvidenceTable, seed: int, rows: np.ndarray | None = None) -> None:
        self._rng = generator(seed, "auto")
        (n_rows, self._n_labels) = table.evidence.shape
        with threads_for(n_rows):
            self._scaler = Scaler.fit(table.features)
            scaled = self._scaler.transform(table.features)
            width = self._scaler.n_measurements
            word_counts = self._scaler.word_counts(scaled)
            basis = fit_basis(scaled, self._rng, width)
            sample = sample_of(table.evidence.shape, self._rng)
            guessed = [(own, _guessed_rows(own, seed)) for own in table.evidence.guesses if own.vary]
            others = np.concatenate([sample, *(own for _, own in guessed)])
            used = np.arange(n_rows) if rows is None else np.concatenate([rows, np.setdiff1d(others, rows)])
            self._places = np.empty(n_rows, np.intp)
            self._rows = used
            self._places[used] = np.arange(len(used))
            hashes = row_hashes(table.features)
            copies = (hashes if table.copy_groups is None else hashes[table.copies()])[used]
            parts = SplitMatrix.of(take_rows(scaled, used), width)
            del scaled  # before the smooth columns take their room
            self.design = Design(basis, basis.transform(parts), parts, copies, word_counts, width)
            self._sample = self._places[sample]
            self._priors = tuple[Prior, ...]()
            self._trainer: SelfTrainer | None = None
            self._likenesses: dict[str, FittedLikeness] = {}
            self._described = np.zeros(self._n_labels, dtype=bool)
            if table.descriptions is not None or any(kind in _TEXT_OR_PICTURE for kind, _, _ in table.blocks):
                distinct = np.sort(self._sample[np.unique(hashes[used][self._sample], return_index=True)[1]])
                some = sample_rows(len(distinct), _SELF_TRAINING_ROWS, generator(seed, "self-training"))
                self._trainer = SelfTrainer(self.design, distinct[some])
                if table.descriptions is not None:
                    self._described = np.asarray(abs(table.descriptions).sum(1) > 0)
                    descriptions = self._scaler.transform_directions(table.descriptions)
                    related = None if table.related_words is None else self._scaler.kept_columns(table.related_words)
                    self._likenesses = description_likenesses(self.design, descriptions, related, self._trainer)
            self._imitations = {own.source: self._imitate(own, own_rows) for own, own_rows in guessed}

    def _imitate(self, guesses: Guesses, rows: np.ndarray) -> Imitation:
        everything = np.arange(len(self.design.smooth))
        cells = guesses.on_rows(rows)
        belief = Belief(self.design, self._n_labels, everything, None, self._trainer, self._likenesses)
        # As an audit of what the source says: else its rare yeses could pass for slips, and nothing would be learned.
        answers = Answers(cells, cells.astype(bool).astype(np.float32) * np.float32(np.inf))
        imitation = belief.imitation(self._places[rows], answers, copy.deepcopy(self._rng))
        return dataclasses.replace(
            imitation, credit=constants.CREDIT_OF_KEYWORDS if guesses.source == KEYWORDS else 1.0
        )

    def fit(
        self,
        evidence: Evidence,
        cardinality: float | None = None,
        threshold: float | None = None,
        sets: str | None = None,
    ) -> AutoScorer:
        """Fit, and again if some of those who answered prove careless."""
        attentions = self._attentions(evidence, cardinality)
        scorer = self._fit(evidence, attentions, cardinality, threshold, sets)
        weights: np.ndarray | float = 1.0
        for _ in range(_MOST_REWEIGHINGS):
            if evidence.votes is None or scorer.left_out is None:
                break
            before = weights
            weights = weights_of_people(evidence.votes[scorer.left_out.rows], scorer.left_out.logits)
            if np.abs(weights - before).max() < _SAME_WEIGHT:
                break
            scorer = self._fit(weighed(evidence, np.asarray(weights)), attentions, cardinality, threshold, sets)
        return scorer

    def probabilities(
        self, evidence: Evidence, rows: np.ndarray, cardinality: float | None = None, edited: Sequence[EditedCells] = ()
    ) -> np.ndarray:
        """(rows, K), each without its own evidence. Of the edits, only the `edited` cells count."""
        kinds = kinds_of(evidence, edited)[0]
        places = self._places[rows]
        belief = self._believe(kinds, np.union1d(self._watched(kinds), places), cardinality)
        shift = shift_to(belief.logits(self._sample), cardinality) if cardinality else 0.0
        return np.asarray(expit(belief.strictly_left_out(places) + shift))

    def _attentions(self, evidence: Evidence, cardinality: float | None) -> list[Attention]:
        return attention_to(evidence, lambda rows, edited: self.probabilities(evidence, rows, cardinality, edited))

    def _watched(self, kinds: Sequence[KindOfEvidence]) -> np.ndarray:
        has_answers = bool(kinds) and isinstance(kinds[-1].evidence, Answers)
        followed = kinds if has_answers and len(kinds[0].rows) <= _MOST_WATCHED_ROWS else kinds[1:]
        return np.unique(np.concatenate([self._sample, *(self._places[kind.rows] for kind in followed)]))

    def _believe(self, kinds: Sequence[KindOfEvidence], watched: np.ndarray, cardinality: float | None) -> Belief:
        """Marks, then named labels, then answers, each starting from what the ones before it gave."""
        # An earlier fit's priors are near the best, which shortens the search.
        starts = self._priors if len(self._priors) == len(kinds) else [None] * len(kinds)
        imitations = list(self._imitations.values())
        rng = copy.deepcopy(self._rng)
        with threads_for(len(self._places)), threads_to_blocks():
            belief = Belief(self.design, self._n_labels, watched, cardinality, self._trainer, self._likenesses)
            for kind, start in zip(kinds, starts, strict=True):
                belief.update(self._places[kind.rows], kind.evidence, start, rng, imitations * (kind is kinds[-1]))
            if not kinds:
                trust = np.full(self._n_labels, constants.UNCHECKED_TRUST / max(len(imitations), 1), np.float32)
                belief.adopt(imitations, [own.credit * min(own.spread, 1) * trust for own in imitations])
        return belief

    def _cross_fit(self, kinds: Sequence[KindOfEvidence], places: np.ndarray, cardinality: float | None) -> np.ndarray:
        """The logits of these rows of the design, each from a fit without the answers of its fold."""
        *earlier, (rows, answers) = kinds
        logits = np.empty((len(places), self._n_labels), np.float32)
        folds = self.design.copies % np.uint64(_FOLDS)
        for fold in range(_FOLDS):
            kept = np.flatnonzero(folds[self._places[rows]] != fold)
            is_held = folds[places] == fold
            rest = [KindOfEvidence(rows[kept], answers.take(kept))] if len(kept) else []
            logits[is_held] = self._believe([*earlier, *rest], np.sort(places), cardinality).logits(places[is_held])
        return logits + np.float32(shift_to(logits, cardinality) if cardinality else 0)

    def _left_out(
        self, belief: Belief, kinds: Sequence[KindOfEvidence], watched: np.ndarray, cardinality: float | None
    ) -> LeftOut:
        places = watched[np.argsort(self._rows[watched])]
        logits = belief.strictly_left_out(places)
        logits += shift_to(logits, cardinality) if cardinality else 0
        # Leaving out one row at a time does not keep its answers from coming back, through pseudo-labels or copies.
        copies = self.design.copies[self._places[kinds[-1].rows]] if kinds else ()
        has_answers = bool(kinds) and isinstance(kinds[-1].evidence, Answers)
        has_copies = has_answers and len(np.unique(copies)) < _DISTINCT_ENOUGH * len(copies)
        can_leak = belief.has_self_trained or has_copies
        cross_fit = partial(self._cross_fit, kinds, places, cardinality) if can_leak else None
        return LeftOut(self._rows[places], logits, np.isin(places, self._sample), cross_fit)

    def _fit(
        self,
        evidence: Evidence,
        attentions: Sequence[Attention],
        cardinality: float | None,
        threshold: float | None,
        sets: str | None,
    ) -> AutoScorer:
        kinds, found = kinds_of(evidence, [attention.cells for attention in attentions])
        found += [findings.about_edits(attention) for attention in attentions]
        has_answers = bool(kinds) and isinstance(kinds[-1].evidence, Answers)
        watched = self._watched(kinds)
        belief = self._believe(kinds, watched, cardinality)
        self._priors = tuple(belief.priors)
        logits = belief.logits(self._sample)
        shift = shift_to(logits, cardinality) if cardinality else 0.0
        probabilities = expit(logits + shift)
        has_only_marks = [isinstance(own, Choices) and own.are_marks for _, own in kinds] == [True]
        unjudged = findings.about_descriptions(self._described & ~evidence.judged_labels)
        cardinality_found = cardinality or float(probabilities.sum(1).mean())
        is_asked = bool(evidence.kinds & {"answers", "feedback"})
        is_eased = self._trainer and is_asked and threshold is None and sets in (None, "micro_f1")
        if self._likenesses and not has_only_marks and threshold is None and sets in (None, "micro_f1"):
            threshold = firmer_threshold(probabilities)
        return AutoScorer(
            self._scaler,
            self.design.basis,
            belief.weights.smooth,
            belief.weights.features,
            belief.weights.intercept + shift,
            cardinality=cardinality_found,
            first_share=first_label_share(cardinality_found) if is_eased else 1.0,
            keywords=tuple(belief.keywords),
            likenesses=tuple(belief.sloped_likenesses),
            found=(*found, *_what_answers_show(kinds, belief), *self._about_guesses(evidence, belief), *unjudged),
            left_out=self._left_out(belief, kinds, watched, cardinality) if has_answers or self._imitations else None,
            **set_fields(
                probabilities,
                sets,
                threshold,
                bool(cardinality) or not has_only_marks,
                belief.noise * has_only_marks * (not cardinality),
            ),
        )

    def _about_guesses(self, evidence: Evidence, belief: Belief) -> Iterator[Finding]:
        trusts = dict(zip(self._imitations, belief.trust_in_guesses, strict=True)) if belief.priors else {}
        for source in (own.source for own in evidence.guesses):
            spread = self._imitations[source].spread if source in self._imitations else 0
            yield findings.about_guesses(source, trusts.get(source), spread)

    def correlation(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """(rows, others): the prior covariance of a label's function on the design's rows, for a mean variance of 1."""
        smooth = self.design.smooth
        rare_share = constants.PRIOR_FOR_TEXTS["rare_share"] * self.design.has_rare
        # Rare words seldom join two rows, and looking them up would cost more than all the rest.
        return (smooth[rows] * self._smooth_variances) @ smooth[others].T + rare_share * (rows[:, None] == others)

    @cached_property
    def _smooth_variances(self) -> np.ndarray:
        prior = Prior(1, explained=1, rare_share=constants.PRIOR_FOR_TEXTS["rare_share"])
        return as_matrix(prior.weight_variances(self.design)[1 : 1 + self.design.smooth.shape[1]])

    def logits(self, scorer: AutoScorer) -> np.ndarray:
        """What one of its own scorers gives for the design's rows, without transforming them again."""
        smooth_part = self.design.smooth @ scorer.smooth_weights
        return smooth_part + scorer.other_logits(self.design.scaled)


def _guessed_rows(guesses: Guesses, seed: int) -> np.ndarray:
    most = min(_MOST_GUESSED_ROWS, _MOST_GUESSED_CELLS // len(guesses.labels))
    return guesses.rows[sample_rows(len(guesses.rows), most, generator(seed, "guessed rows"))]


def _what_answers_show(kinds: Sequence[KindOfEvidence], belief: Belief) -> list[Finding]:
    if not kinds or not isinstance(answers := kinds[-1].evidence, Answers):
        return []
    earlier = ("marks" if kind.are_marks else "named labels" for _, kind in kinds if isinstance(kind, Choices))
    trust = [findings.about_trust(belief.trust, " and ".join(earlier), answers.yeses)] if len(kinds) > 1 else []
    return trust + findings.about_wrong_answers(belief.priors[-1].error)
