"""Leaving out the kinds of sentence that say nothing about the labels, such as quoted text or boilerplate.

A text's features are an average, so a short message drowns among them. We cluster the sentences of some training
texts, start from the cluster that says most about the labels, and grow it with a naive Bayes classifier. The classifier
is used only if what it leaves out is a large part of the texts, and has no link to the labels.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from mlcll.core.evidence import Evidence
from mlcll.core.seeds import generator
from mlcll.core.storable import Storable
from mlcll.core.tables import dense, unit_rows
from mlcll.features.frame import Column
from mlcll.features.passages import Passages
from mlcll.features.terms import TermsStep

_SAMPLE_ROWS = 1000
_MOST_PASSAGES = 20_000
_FEWEST_PASSAGES_A_ROW = 3
_CLUSTERS = 8
_CLUSTERING_ROUNDS = 15
_GROWING_ROUNDS = 4
_SMOOTHING = 0.02
_LEAST_LEFT_OUT = 0.4  # share of the words that a focus must leave out to be worth having
# A "link" is how strongly some passages depend on the evidence, in standard deviations.
_CLEAR_LINK = 4.0
_CHANCE_LINK = 2.5
_LINK_BY_MISTAKES = 0.1  # what is left out may have this share of the link of what is kept, as the classifier errs
# Without evidence, what is left out may be at most this similar to the descriptions, relative to what is kept.
_UNLIKE_DESCRIPTIONS = 0.55
_ENCODED_PASSAGES = 30  # from each group of passages, to measure that similarity

Similarity = Callable[[np.ndarray], np.ndarray]  # gives each passage's similarity to its nearest description


@dataclass(frozen=True)
class Focus(Storable, tag="focus"):
    """Keeps the passages whose words' log odds add up to more than 0, and at least a text's best one."""

    terms: TermsStep
    log_odds: np.ndarray  # by word
    prior_log_odds: float

    @property
    def name(self) -> str:
        return self.terms.name

    def __call__(self, texts: np.ndarray) -> np.ndarray:
        passages = Passages.of(texts)
        scores = _words(self.terms, passages).astype(bool) @ self.log_odds + self.prior_log_odds
        return passages.joined((scores > 0) | (passages.length_before(scores) == 0))


def _words(terms: TermsStep, passages: Passages) -> sparse.csr_array:
    return terms.transform(passages.texts) if len(passages.texts) else sparse.csr_array((0, len(terms.words)))


def _surprises(evidence: Evidence) -> np.ndarray:
    """Return (n, K): how far each row's judgements about a label lie from that label's mean judgement."""
    yes, no = evidence.answer_counts()
    finals, has_feedback = evidence.final_sets()
    # For each kind of evidence: the sum of the judgements in each cell, and their number.
    kinds = [(yes, yes + no), (finals, has_feedback[:, None])]
    for sign, chosen in ((-1, evidence.marks), (1, evidence.named)):
        kinds.append((sign * chosen.astype(int), chosen.sum(1)[:, None] > 0))
    for guesses in evidence.guesses:
        cells = guesses.on_rows(np.arange(len(guesses.whole)))  # 1 + the guess, or 0 where there is none
        kinds.append((cells - (cells > 0), cells > 0))
    total = np.zeros(evidence.shape, np.float32)
    for values, counts in kinds:
        counts = np.broadcast_to(dense(counts), evidence.shape)
        total += values.toarray() - counts * values.sum(0) / np.maximum(counts.sum(0), 1)
    return total


class _Sample:
    """The passages of some rows, with those rows' evidence."""

    def __init__(self, name: str, passages: Passages, evidence: Evidence) -> None:
        self.passages = passages
        self._evidence = evidence
        self.terms = TermsStep.fit(name, passages.texts, with_ngrams=False)
        self.words = _words(self.terms, passages)

    @cached_property
    def _agreement(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows with evidence, and for each pair of them how well their evidence agrees."""
        surprises = _surprises(self._evidence)
        rows = np.flatnonzero(surprises.any(1))
        agreement = surprises[rows] @ surprises[rows].T
        np.fill_diagonal(agreement, 0)
        return rows, agreement

    def link(self, is_kept: np.ndarray) -> float:
        """Return a kernel test's statistic for whether rows with similar kept passages have similar evidence."""
        rows, agreement = self._agreement
        if not len(rows):
            return 0.0
        places = self.passages.rows, np.arange(len(is_kept))
        summing = sparse.csr_array((is_kept.astype(np.float32), places), shape=(self.passages.n_rows, len(is_kept)))
        vectors = unit_rows(summing[rows] @ self.words)
        kernel = dense(vectors @ vectors.T)
        products = (kernel - kernel.mean(0) - kernel.mean(1)[:, None] + kernel.mean()) * agreement
        return float(products.sum() / np.sqrt(2 * (products**2).sum() + 1e-12))

    def clusters(self) -> list[np.ndarray]:
        """Cluster the passages by spherical k-means, and return a mask for each cluster."""
        members = generator(0, "passages").integers(_CLUSTERS, size=self.words.shape[0])
        for _ in range(_CLUSTERING_ROUNDS):
            centres = unit_rows((self.words.T @ (members[:, None] == np.arange(_CLUSTERS)).astype(np.float32)).T)
            members = (self.words @ centres.T).argmax(1)
        return [members == cluster for cluster in np.unique(members)]

    def grown(self, is_kept: np.ndarray) -> tuple[Focus, np.ndarray]:
        """Self-train a classifier from these passages, and return it with a mask of the passages that it keeps."""
        present = self.words.astype(bool).astype(np.float32)
        for _ in range(_GROWING_ROUNDS):
            kept, others = (present.T @ flags.astype(np.float32) for flags in (is_kept, ~is_kept))
            # Smoothed toward the words' overall rates, so that a rare word favours neither side by itself.
            usual = _SMOOTHING * (kept + others) / (kept + others).sum()
            log_odds = np.log((kept / (kept.sum() + 1) + usual) / (others / (others.sum() + 1) + usual))
            prior = float(np.log((is_kept.sum() + 1) / ((~is_kept).sum() + 1)))
            is_kept = present @ log_odds + prior > 0
        return Focus(self.terms, log_odds.astype(np.float32), prior), is_kept

    def leaves_out_enough(self, is_kept: np.ndarray) -> bool:
        sizes = np.diff(self.words.indptr)
        return bool(is_kept.any() and sizes[~is_kept].sum() >= _LEAST_LEFT_OUT * sizes.sum())


def _informed_first(rows: np.ndarray, evidence: Evidence) -> np.ndarray:
    """Return a random sample of the rows, in which those with evidence come first."""
    shuffled = generator(0, "focus").permutation(rows)
    return shuffled[np.argsort(~evidence.informed[shuffled], kind="stable")][:_SAMPLE_ROWS]


def _sample(name: str, texts: np.ndarray, evidence: Evidence) -> _Sample | None:
    """Sample the passages of the texts. Return None if they have too few passages to choose among."""
    rows = _informed_first(np.arange(len(texts)), evidence)
    passages = Passages.of(texts[rows])
    if len(passages.texts) < _FEWEST_PASSAGES_A_ROW * len(rows):
        return None
    if len(passages.texts) > _MOST_PASSAGES:
        rows = rows[: passages.rows[_MOST_PASSAGES] + 1]
        passages = Passages.of(texts[rows])
    sample = _Sample(name, passages, evidence.take(rows))
    return sample if sample.terms.words else None


def quotes_matter(column: Column, evidence: Evidence | None) -> bool:
    """Return whether the mail that a column's texts quote says more about the labels than the messages do."""
    if column.own_words is None or evidence is None:
        return False
    rows = _informed_first(np.flatnonzero(column.own_words != column.values), evidence)
    if not len(rows):
        return False
    messages = column.own_words[rows].tolist()
    quoted = [
        " ".join((Counter(text.split()) - Counter(message.split())).elements())
        for text, message in zip(column.values[rows], messages, strict=True)
    ]
    passages = Passages(np.array(messages + quoted, dtype=object), np.tile(np.arange(len(rows)), 2), len(rows))
    sample = _Sample(column.name, passages, evidence.take(rows))
    if not sample.terms.words:
        return False
    is_quoted = np.arange(2 * len(rows)) >= len(rows)
    return sample.link(is_quoted) > max(_CLEAR_LINK, sample.link(~is_quoted))


def find_focus(name: str, texts: np.ndarray, evidence: Evidence, similarity: Similarity | None) -> Focus | None:
    """Return a Focus for a column's n training texts, or None if all their passages should be read.

    While there is too little evidence to tell, the passages' `similarity` to the labels' descriptions decides.
    """
    if not (sample := _sample(name, texts, evidence)):
        return None
    clusters = sample.clusters()
    focus, is_kept = sample.grown(max(clusters, key=sample.link))
    if (link := sample.link(is_kept)) > _CLEAR_LINK:
        is_rest_unlinked = sample.link(~is_kept) < max(_CHANCE_LINK, _LINK_BY_MISTAKES * link)
        return focus if is_rest_unlinked and sample.leaves_out_enough(is_kept) else None
    if similarity is None:
        return None

    def mean_similarity(flags: np.ndarray) -> float:
        passages = sample.passages.texts[flags]
        return float(similarity(passages[:: -(-len(passages) // _ENCODED_PASSAGES)]).mean())

    focus, is_kept = sample.grown(max(clusters, key=mean_similarity))
    if not sample.leaves_out_enough(is_kept) or sample.link(~is_kept) > _CHANCE_LINK:
        return None
    return focus if mean_similarity(~is_kept) < _UNLIKE_DESCRIPTIONS * mean_similarity(is_kept) else None
