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
from mlcll.methods.auto.joint import Joint, JointFit
from mlcll.methods.auto.kinds import KindOfEvidence, kinds_of
from mlcll.methods.auto.likelihood import Answers, Choices, EditedCells
from mlcll.methods.auto.people import weighed, weights_of_people
from mlcll.methods.auto.prior import Prior
from mlcll.methods.auto.reading import Reading
from mlcll.methods.auto.scaling import Scaler
from mlcll.methods.auto.scorer import AutoScorer
from mlcll.methods.auto.sets import Grounds, choose_thresholds
from mlcll.methods.auto.similarity import FittedSimilarity, SelfTrainer, description_similarities
from mlcll.methods.auto.stage import sample_of
from mlcll.methods.auto.surrogate import SourceSurrogate
from mlcll.methods.auto.tiles import SplitMatrix
from mlcll.methods.base import LeftOut

_TEXT_OR_PICTURE = ("words", "ngrams", "embedding")
_SELF_TRAINING_ROWS = 2500  # their Gram matrix is inverted once
# Of a source that has guessed more rows or cells than these, a sample is used.
_MOST_GUESSED_ROWS = 100_000
_MOST_GUESSED_CELLS = 10_000_000
_MOST_WATCHED_ROWS = 50_000  # with more rows of evidence, the random sample holds enough of them
_MOST_REWEIGHINGS = 2
_SAME_WEIGHT = 0.1  # people's weights that change by less than this do not call for another fit
_FOLDS = 5
_DISTINCT_ENOUGH = 0.95  # the share of answered rows that must be distinct for copies not to matter


class PreparedAuto:
    """The scaling, the basis, the similarities to the descriptions, and a surrogate for each source of guesses.

    Args:
        table: Of its evidence, only the guesses are used.
        seed: Sets every random choice.
        rows: The rows that will have evidence, or None if any may. A fit on the leading ones copies nothing.

    Attributes:
        design: Holds the rows in `rows`, and then a sample of the others. A row's position in it is its *place*.
        reading: How the last `fit` read its evidence.
        grounds: What that fit's probabilities rest on.
    """

    def __init__(self, table: EvidenceTable, seed: int, rows: np.ndarray | None = None) -> None:
        self._rng = generator(seed, "auto")
        n_rows, self._n_labels = table.evidence.shape
        self._structure = table.structure
        self._priors = tuple[Prior, ...]()
        self._trainer: SelfTrainer | None = None
        self._similarities: dict[str, FittedSimilarity] = {}
        self._is_described = np.zeros(self._n_labels, dtype=bool)
        with threads_for(n_rows):
            self._scaler = Scaler.fit(table.features)
            scaled = self._scaler.transform(table.features)
            width = self._scaler.n_measurements
            word_counts = self._scaler.word_counts(scaled)
            basis = fit_basis(scaled, self._rng, width)

            sample = sample_of(table.evidence.shape, self._rng)
            sources = [guesses for guesses in table.evidence.guesses if guesses.vary]
            guessed_rows = [_guessed_rows(guesses, seed) for guesses in sources]
            others = np.concatenate([sample, *guessed_rows])
            self._rows = np.arange(n_rows) if rows is None else np.concatenate([rows, np.setdiff1d(others, rows)])
            self._places = np.empty(n_rows, np.intp)
            self._places[self._rows] = np.arange(len(self._rows))
            self._sample = self._places[sample]

            hashes = row_hashes(table.features)
            # Cross-fitting keeps near copies together. The design's leave-one-out formula holds only for equal rows.
            self._near_copies = (hashes if table.copy_groups is None else hashes[table.copies()])[self._rows]
            used = SplitMatrix.of(take_rows(scaled, self._rows), width)
            del scaled  # frees its memory before the smooth columns are computed
            self.design = Design(basis, basis.transform(used), used, hashes[self._rows], word_counts, width)

            if table.descriptions is not None or any(kind in _TEXT_OR_PICTURE for kind, _, _ in table.blocks):
                self._prepare_similarities(table, hashes[self._rows], seed)
            self._surrogates = {
                guesses.source: self._learn_surrogate(guesses, guessed)
                for guesses, guessed in zip(sources, guessed_rows, strict=True)
            }

    def _prepare_similarities(self, table: EvidenceTable, hashes: np.ndarray, seed: int) -> None:
        _, firsts = np.unique(hashes[self._sample], return_index=True)
        distinct = np.sort(self._sample[firsts])
        chosen = sample_rows(len(distinct), _SELF_TRAINING_ROWS, generator(seed, "self-training"))
        self._trainer = SelfTrainer(self.design, distinct[chosen])
        if table.descriptions is not None:
            self._is_described = np.asarray(abs(table.descriptions).sum(1) > 0)
            descriptions = self._scaler.transform_directions(table.descriptions)
            related = None if table.related_words is None else self._scaler.kept_columns(table.related_words)
            self._similarities = description_similarities(self.design, descriptions, related, self._trainer)

    def _learn_surrogate(self, guesses: Guesses, rows: np.ndarray) -> SourceSurrogate:
        everything = np.arange(len(self.design.smooth))
        belief = Belief(self.design, self._n_labels, everything, None, self._trainer, self._similarities)
        # Guesses count as an audit of what the source says. As answers, its rare yeses could pass for mistakes.
        cells = guesses.on_rows(rows)
        audit = Answers(cells, lead=cells.astype(bool).astype(np.float32) * np.float32(np.inf))
        surrogate = belief.learn_surrogate(self._places[rows], audit, copy.deepcopy(self._rng))
        credit = constants.CREDIT_OF_KEYWORDS if guesses.source == KEYWORDS else 1.0
        return dataclasses.replace(surrogate, credit=credit)

    def fit(
        self,
        evidence: Evidence,
        cardinality: float | None = None,
        threshold: float | None = None,
        sets: str | None = None,
    ) -> AutoScorer:
        """Fit the evidence. If some of the people who answered prove careless, weigh their answers and fit again."""

        def first_fit(rows: np.ndarray, edited: Sequence[EditedCells]) -> np.ndarray:
            return self.probabilities(evidence, rows, cardinality, edited)

        attentions = attention_to(evidence, first_fit)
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
        """Return (rows, K) probabilities, each without that row's evidence. Of the edits, only `edited` counts."""
        kinds, _ = kinds_of(evidence, edited)
        places = self._places[rows]
        belief = self._believe(kinds, np.union1d(self._watched(kinds), places), cardinality)
        return np.asarray(expit(belief.strictly_left_out(places) + _shift(belief.logits(self._sample), cardinality)))

    def _fit(
        self,
        evidence: Evidence,
        attentions: Sequence[Attention],
        cardinality: float | None,
        threshold: float | None,
        sets: str | None,
    ) -> AutoScorer:
        kinds, about_evidence = kinds_of(evidence, [attention.cells for attention in attentions])
        watched = self._watched(kinds)
        belief = self._believe(kinds, watched, cardinality)
        self._priors = tuple(belief.priors)

        self.reading = self._reading(belief, kinds)
        logits = belief.logits(self._sample)
        shift = _shift(logits, cardinality)
        logits = logits + shift
        has_left_out = _has_answers(kinds) or bool(self._surrogates)
        left_out = self._left_out(belief, kinds, watched, cardinality) if has_left_out else None
        joint = None
        if self._structure:
            joint, joint_logits = self._fit_joint(belief, kinds, watched, cardinality)
            logits = joint_logits[watched.searchsorted(self._sample)]
            left_out = left_out and left_out._replace(logits=joint_logits[np.argsort(self._rows[watched])])
        probabilities = expit(logits)
        has_only_marks = len(kinds) == 1 and isinstance(kinds[0].evidence, Choices) and kinds[0].evidence.are_marks
        self.grounds = grounds = Grounds(
            cardinality=cardinality or float(probabilities.sum(1).mean()),
            is_level_from_marks=has_only_marks and not cardinality,
            mark_noise=belief.noise,
            has_descriptions=bool(self._similarities) and not has_only_marks,
            has_answers_on_texts=self._trainer is not None and bool(evidence.kinds & {"answers", "feedback"}),
        )
        return AutoScorer(
            self._scaler,
            self.design.basis,
            belief.weights.smooth,
            belief.weights.features,
            belief.weights.intercept + shift,
            cardinality=grounds.cardinality,
            **choose_thresholds(probabilities, grounds, sets, threshold),
            keywords=tuple(belief.keywords),
            similarities=tuple(belief.similarity_terms),
            remarks=(*about_evidence, *self._findings(evidence, kinds, attentions, belief)),
            joint=joint,
            left_out=left_out,
        )

    def _reading(self, belief: Belief, kinds: Sequence[KindOfEvidence]) -> Reading:
        as_read = [kind._replace(evidence=read) for kind, read in zip(kinds, belief.evidence_as_read, strict=True)]
        return Reading(as_read, belief.priors, self._n_labels)

    def _fit_joint(
        self, belief: Belief, kinds: Sequence[KindOfEvidence], watched: np.ndarray, cardinality: float | None
    ) -> tuple[Joint, np.ndarray]:
        """Return the stage for the labels' structure, and its leave-one-out logits for the watched places."""
        assert self._structure
        separate = self._left_out(belief, kinds, watched, cardinality)
        log_ratios = self._reading(belief, kinds).log_ratios(self._rows[watched], separate)
        logits = belief.logits(watched) + _shift(belief.logits(self._sample), cardinality)
        with threads_for(len(watched)):
            return JointFit(self._structure, self.design.smooth[watched], logits, log_ratios).fit()

    def _watched(self, kinds: Sequence[KindOfEvidence]) -> np.ndarray:
        """Return the places whose logits a fit must keep: the sample, and those that a later step reads."""
        followed = kinds if _has_answers(kinds) and len(kinds[0].rows) <= _MOST_WATCHED_ROWS else kinds[1:]
        return np.unique(np.concatenate([self._sample, *(self._places[kind.rows] for kind in followed)]))

    def _believe(self, kinds: Sequence[KindOfEvidence], watched: np.ndarray, cardinality: float | None) -> Belief:
        """Update a new belief with marks, then named labels, then answers."""
        # An earlier fit's priors are near the best, which shortens the search.
        starts = self._priors if len(self._priors) == len(kinds) else [None] * len(kinds)
        surrogates = list(self._surrogates.values())
        rng = copy.deepcopy(self._rng)
        with threads_for(len(self._places)), threads_to_blocks():
            belief = Belief(self.design, self._n_labels, watched, cardinality, self._trainer, self._similarities)
            for kind, start in zip(kinds, starts, strict=True):
                is_last = kind is kinds[-1]
                belief.update(self._places[kind.rows], kind.evidence, start, rng, surrogates if is_last else [])
            if not kinds:
                belief.adopt_unchecked(surrogates)
        return belief

    def _left_out(
        self, belief: Belief, kinds: Sequence[KindOfEvidence], watched: np.ndarray, cardinality: float | None
    ) -> LeftOut:
        places = watched[np.argsort(self._rows[watched])]
        logits = belief.strictly_left_out(places)
        logits += _shift(logits, cardinality)
        # Leaving out one row at a time does not keep its answers from coming back, through pseudo-labels or copies.
        can_leak = belief.has_self_trained or bool(self._structure)
        if _has_answers(kinds):
            copies = self._near_copies[self._places[kinds[-1].rows]]
            can_leak = can_leak or len(np.unique(copies)) < _DISTINCT_ENOUGH * len(copies)
        cross_fit = partial(self._cross_fit, kinds, places, cardinality) if can_leak and _has_answers(kinds) else None
        return LeftOut(self._rows[places], logits, np.isin(places, self._sample), cross_fit)

    def _cross_fit(self, kinds: Sequence[KindOfEvidence], places: np.ndarray, cardinality: float | None) -> np.ndarray:
        """Return the logits of these places, each from a fit without the answers of its fold."""
        *earlier, (rows, answers) = kinds
        logits = np.empty((len(places), self._n_labels), np.float32)
        watched = np.sort(places)
        folds = self._near_copies % np.uint64(_FOLDS)
        for fold in range(_FOLDS):
            kept = np.flatnonzero(folds[self._places[rows]] != fold)
            is_held_out = folds[places] == fold
            kept_answers = [KindOfEvidence(rows[kept], answers.take(kept))] if len(kept) else []
            belief = self._believe([*earlier, *kept_answers], watched, cardinality)
            if self._structure:
                joint_logits = self._fit_joint(belief, [*earlier, *kept_answers], watched, cardinality)[1]
                logits[is_held_out] = joint_logits[watched.searchsorted(places[is_held_out])]
            else:
                logits[is_held_out] = belief.logits(places[is_held_out])
        return logits if self._structure else logits + np.float32(_shift(logits, cardinality))

    def _findings(
        self, evidence: Evidence, kinds: Sequence[KindOfEvidence], attentions: Sequence[Attention], belief: Belief
    ) -> Iterator[Finding]:
        """Yield what the fit found out about the edits, the answers, the guesses and the descriptions."""
        yield from map(findings.about_edits, attentions)
        if kinds and isinstance(answers := kinds[-1].evidence, Answers):
            earlier = ["marks" if kind.are_marks else "named labels" for _, kind in kinds if isinstance(kind, Choices)]
            if earlier:
                yield findings.about_trust(belief.trust, " and ".join(earlier), answers.yeses)
            yield from findings.about_wrong_answers(belief.priors[-1].error)
        trusts = dict(zip(self._surrogates, belief.trust_in_guesses, strict=True)) if kinds else {}
        for guesses in evidence.guesses:
            surrogate = self._surrogates.get(guesses.source)
            spread = surrogate.spread if surrogate else 0
            yield findings.about_guesses(guesses.source, trusts.get(guesses.source), spread)
        yield from findings.about_descriptions(self._is_described & ~evidence.judged_labels)

    def correlation(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Return the (rows, others) prior covariance of a label's function, scaled to a mean variance of 1."""
        smooth = self.design.smooth
        rare_share = constants.PRIOR_FOR_TEXTS["rare_share"] if self.design.has_rare else 0.0
        # Rare words seldom join two rows, and looking them up would cost more than all the rest.
        return (smooth[rows] * self._smooth_variances) @ smooth[others].T + rare_share * (rows[:, None] == others)

    @cached_property
    def _smooth_variances(self) -> np.ndarray:
        prior = Prior(1, explained=1, rare_share=constants.PRIOR_FOR_TEXTS["rare_share"])
        return as_matrix(prior.weight_variances(self.design)[1 : 1 + self.design.smooth.shape[1]])

    def logits(self, scorer: AutoScorer) -> np.ndarray:
        """Return the logits that a scorer from `fit` gives the design's rows, without transforming them again."""
        smooth_part = self.design.smooth @ scorer.smooth_weights
        logits = smooth_part + scorer.other_logits(self.design.scaled)
        return scorer.joint.logits(logits, self.design.smooth) if scorer.joint else logits


def _guessed_rows(guesses: Guesses, seed: int) -> np.ndarray:
    most = min(_MOST_GUESSED_ROWS, _MOST_GUESSED_CELLS // len(guesses.labels))
    return guesses.rows[sample_rows(len(guesses.rows), most, generator(seed, "guessed rows"))]


def _has_answers(kinds: Sequence[KindOfEvidence]) -> bool:
    return bool(kinds) and isinstance(kinds[-1].evidence, Answers)


def _shift(logits: np.ndarray, cardinality: float | None) -> float:
    """Return what to add to the logits to meet the cardinality that the user gave, or 0 if none was given."""
    return shift_to(logits, cardinality) if cardinality else 0.0
