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
_LEAST_LEFT_OUT = 0.4  # of the words
# A link to the evidence is in standard deviations. What is left out may have a little of the rest's, by mistakes.
_CLEAR_LINK = 4.0
_CHANCE_LINK = 2.5
_LINK_BY_MISTAKES = 0.1
# as a share of the likeness of what is kept; and from each group
_UNLIKE_DESCRIPTIONS = 0.55
_ENCODED_PASSAGES = 30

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
    """(n, K): how far each judgement lies from its label's mean one."""
    (yes, no) = evidence.answer_counts()
    (finals, has_feedback) = evidence.final_sets()
    kinds = [(yes, yes + no), (finals, has_feedback[:, None])]
    kinds += [
        (sign * chosen.astype(int), chosen.sum(1)[:, None] > 0)
        for sign, chosen in ((-1, evidence.marks), (1, evidence.named))
    ]
    kinds += [
        (cells - (cells > 0), cells > 0)
        for own in evidence.guesses
        for cells in [own.on_rows(np.arange(len(own.whole)))]
    ]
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
        """The rows with evidence, and for each pair of them how alike it is."""
        surprises = _surprises(self._evidence)
        rows = np.flatnonzero(surprises.any(1))
        agreement = surprises[rows] @ surprises[rows].T
        np.fill_diagonal(agreement, 0)
        return rows, agreement

    def link(self, is_kept: np.ndarray) -> float:
        """How far rows whose kept passages are alike have like evidence too: a kernel test of independence."""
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
        """By spherical k-means. Each is a flag for every passage."""
        members = generator(0, "passages").integers(_CLUSTERS, size=self.words.shape[0])
        for _ in range(_CLUSTERING_ROUNDS):
            centres = unit_rows((self.words.T @ (members[:, None] == np.arange(_CLUSTERS)).astype(np.float32)).T)
            members = (self.words @ centres.T).argmax(1)
        return [members == cluster for cluster in np.unique(members)]

    def grown(self, is_kept: np.ndarray) -> tuple[Focus, np.ndarray]:
        """A classifier that starts from these passages, and those that it keeps."""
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
    """A sample of the rows."""
    shuffled = generator(0, "focus").permutation(rows)
    return shuffled[np.argsort(~evidence.informed[shuffled], kind="stable")][:_SAMPLE_ROWS]


def _sample(name: str, texts: np.ndarray, evidence: Evidence) -> _Sample | None:
    """None if the texts have too few passages to choose among."""
    rows = _informed_first(np.arange(len(texts)), evidence)
    passages = Passages.of(texts[rows])
    if len(passages.texts) < _FEWEST_PASSAGES_A_ROW * len(rows):
        return None
    if len(passages.texts) > _MOST_PASSAGES:
        passages = Passages.of(texts[rows := rows[: passages.rows[_MOST_PASSAGES] + 1]])
    sample = _Sample(name, passages, evidence.take(rows))
    return sample if sample.terms.words else None


def quotes_matter(column: Column, evidence: Evidence | None) -> bool:
    """Whether the evidence shows that the mail which a column's texts quote says more of the labels than they do."""
    if column.own_words is None or evidence is None:
        return False
    rows = _informed_first(np.flatnonzero(column.own_words != column.values), evidence)
    messages = column.own_words[rows].tolist()
    quoted = [
        " ".join((Counter(text.split()) - Counter(message.split())).elements())
        for text, message in zip(column.values[rows], messages, strict=True)
    ]
    passages = Passages(np.array(messages + quoted, dtype=object), np.tile(np.arange(len(rows)), 2), len(rows))
    if not len(rows) or not (sample := _Sample(column.name, passages, evidence.take(rows))).terms.words:
        return False
    is_quoted = np.arange(2 * len(rows)) >= len(rows)
    return sample.link(is_quoted) > max(_CLEAR_LINK, sample.link(~is_quoted))


def find_focus(name: str, texts: np.ndarray, evidence: Evidence, likeness: Similarity | None) -> Focus | None:
    """For a column's n training texts. While there is too little evidence to tell, the `likeness` decides."""
    if not (sample := _sample(name, texts, evidence)):
        return None
    clusters = sample.clusters()
    focus, is_kept = sample.grown(max(clusters, key=sample.link))
    if (link := sample.link(is_kept)) > _CLEAR_LINK:
        is_idle = sample.link(~is_kept) < max(_CHANCE_LINK, _LINK_BY_MISTAKES * link)
        return focus if is_idle and sample.leaves_out_enough(is_kept) else None
    if likeness is None:
        return None

    def mean_likeness(flags: np.ndarray) -> float:
        passages = sample.passages.texts[flags]
        return float(likeness(passages[:: -(-len(passages) // _ENCODED_PASSAGES)]).mean())

    focus, is_kept = sample.grown(max(clusters, key=mean_likeness))
    if not sample.leaves_out_enough(is_kept) or sample.link(~is_kept) > _CHANCE_LINK:
        return None
    return focus if mean_likeness(~is_kept) < _UNLIKE_DESCRIPTIONS * mean_likeness(is_kept) else None
