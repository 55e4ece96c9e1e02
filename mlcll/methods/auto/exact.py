"""`auto` for texts or pictures with few answers: an exact Gaussian process for each label, led by guides.

latent(row, label) = rate + sum of slope * guide(row, label) + a label's own level, slopes and linear function.
The rate and the first slopes are shared by the labels. A second pass adds what the unanswered rows teach.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import expit, log_ndtr, logit, ndtr, ndtri

from mlcll.core.errors import listed
from mlcll.core.evidence import Evidence, EvidenceTable
from mlcll.core.seeds import generator
from mlcll.core.tables import Matrix, row_blocks
from mlcll.methods.auto.descriptions import Guide, description_guides, self_trained
from mlcll.methods.auto.propagation import Process, propagate
from mlcll.methods.auto.sets import ProbabilityScorer, set_fields
from mlcll.methods.auto.space import Axes, Linear, Points, Space

# Prior variances of a label's own linear function, level and slopes, against a latent noise of 1.
OWN_FUNCTION, OWN_LEVEL, OWN_SLOPE = 3.0, 0.5, 0.2
# The shared slopes on meaning, words and self-training, and the prior spreads of those and of the rate.
_SLOPES, _SLOPE_SPREAD, _RATE_SPREAD = np.array([0.5, 0.5, 0.8]), 0.2, 0.5
_LABELS_A_ROW, _HIGHEST_RATE = 2.0, 0.35
_WRONG_ANSWERS = 0.01
# Likeness counts in full up to about this many standard deviations, and then by its logarithm. Stored in effect.
_KNEE = 2.0
_PSEUDO_LABEL_SHARPNESS, _SECOND_PASS_SHARE = 2.0, 0.5
_VARIANCE_ROWS = 200
# Past these, message passing is faster and tunes its prior.
_MOST_A_LABEL, _MOST_ROWS, _MOST_WEIGHTS = 400, 5000, 20_000_000
_MOST_UNOPPOSED_YESES = 20


def serves(table: EvidenceTable) -> bool:
    """Whether the table has texts or pictures, and its only evidence is few enough answers and audited rows."""
    evidence, kinds = table.evidence, {kind for kind, _, _ in table.blocks}
    if kinds.isdisjoint({"words", "ngrams", "embedding"}) or evidence.kinds & {"marks", "named"}:
        return False
    if evidence.informed.sum() > _MOST_ROWS or table.features.shape[1] * evidence.shape[1] > _MOST_WEIGHTS:
        return False
    yes, no = evidence.answer_counts()
    return bool(((yes + no) > 0).sum(0).max() <= _MOST_A_LABEL and (no.nnz or yes.nnz <= _MOST_UNOPPOSED_YESES))


def _softened(likeness: np.ndarray) -> np.ndarray:
    return _KNEE * np.arcsinh(likeness / _KNEE)


@dataclass(frozen=True)
class ExactScorer(ProbabilityScorer, tag="auto_exact"):
    """The probit of a probability is `own` plus each guide, softened, times its slopes."""

    axes: Axes
    own: Linear
    guides: tuple[Linear, ...]
    slopes: np.ndarray  # (guides, K)
    unlearned: np.ndarray  # the labels with neither an answer nor a description
    unanswered: np.ndarray  # the labels with a description alone
    cardinality: float
    threshold: float
    set_rule: str
    hamming_threshold: float | None = None

    def scores(self, features: Matrix) -> np.ndarray:
        logits = np.empty((features.shape[0], self.slopes.shape[1]), dtype=np.float32)
        for rows in row_blocks(len(logits), max(len(self.own.full), logits.shape[1])):
            logits[rows] = self.scores_at(self.axes.points(features[rows]))
        return logits

    def scores_at(self, points: Points) -> np.ndarray:
        """(n, K) logits, for rows that `axes` has placed already."""
        probits = self.own(points)
        for guide, slopes in zip(self.guides, self.slopes, strict=True):
            probits += slopes * _softened(guide(points))
        return log_ndtr(probits) - log_ndtr(-probits)

    def findings(self, labels: Sequence[object]) -> list[str]:
        if not len(self.unanswered):
            return []
        return [f"With no answer yet, these rest on their descriptions: {listed(labels[j] for j in self.unanswered)}."]


class _Answers:
    """The answered cells by label, equal rows merged."""

    def __init__(self, evidence: Evidence, space: Space) -> None:
        n_rows = len(space.firsts)
        merge = sparse.csr_array((np.ones(n_rows), (space.firsts, np.arange(n_rows))), shape=(n_rows, n_rows))
        yes, no = (merge @ counts for counts in evidence.answer_counts())
        self.rows = np.unique((yes + no).nonzero()[0])
        yes, no = yes[self.rows].tocsc(), no[self.rows].tocsc()
        self.places, self.presence, self.kernels = [], [], []
        kernel = space.kernel(self.rows, self.rows)
        for label in range(evidence.shape[1]):
            yeses, noes = (counts[:, [label]].toarray()[:, 0] for counts in (yes, no))
            self.places.append(places := np.flatnonzero(yeses + noes))
            self.presence.append(expit((noes - yeses)[places].clip(-3, 3) * logit(_WRONG_ANSWERS)))
            self.kernels.append(kernel[np.ix_(places, places)].astype(np.float64))
        self.probes = np.unique(np.linspace(0, len(space.sample) - 1, _VARIANCE_ROWS).astype(int))
        self.to_probes = space.kernel(self.rows, space.sample[self.probes])


class ExactLearner:
    """Does once what depends on the features alone, so that `fit` can follow the answers as they come."""

    def __init__(self, table: EvidenceTable, seed: int, cardinality: float | None = None) -> None:
        self.space = Space(table, generator(seed, "exact"))
        self._guides = description_guides(table, self.space)
        self._described = np.any([guide.sampled.any(0) for guide in self._guides[:2]], axis=0)
        self._cardinality, n_labels = cardinality, table.evidence.shape[1]
        self._rate = min(cardinality / n_labels, 0.99) if cardinality else min(_LABELS_A_ROW / n_labels, _HIGHEST_RATE)

    def fit(self, evidence: Evidence, threshold: float | None = None, sets: str | None = None) -> ExactScorer:
        """`evidence` is for the rows of the table given at first."""
        answers, guides = _Answers(evidence, self.space), self._guides
        own, slopes, probits = self._posterior(answers, guides)
        if len(answers.rows):
            guides = (*guides[:2], _blend(guides[2], self_trained(self.space, self._pseudo_labels(answers, probits))))
            own, slopes, probits = self._posterior(answers, guides)
        probabilities, bare = ndtr(probits), np.array([not len(places) for places in answers.places])
        return ExactScorer(
            self.space.axes,
            own,
            tuple(guide.function for guide in guides),
            slopes,
            unlearned=np.flatnonzero(bare & ~self._described),
            unanswered=np.flatnonzero(bare & self._described),
            cardinality=self._cardinality or float(probabilities.sum(1).mean()),
            **set_fields(probabilities, sets, threshold, is_level_known=True),
        )

    def _pseudo_labels(self, answers: _Answers, probits: np.ndarray) -> np.ndarray:
        targets, sample = ndtr(_PSEUDO_LABEL_SHARPNESS * probits), self.space.sample
        for label, (places, presence) in enumerate(zip(answers.places, answers.presence, strict=True)):
            _, in_sample, answered = np.intersect1d(sample, answers.rows[places], True, return_indices=True)
            targets[in_sample, label] = presence[answered]
        return targets

    def _posterior(self, answers: _Answers, guides: Sequence[Guide]) -> tuple[Linear, np.ndarray, np.ndarray]:
        """The scorer's `own` and `slopes`, and the (S, K) probits of the sample."""
        space, n_labels = self.space, len(answers.places)
        answered = _with_level([guide.at(space, answers.rows) for guide in guides])  # (rows, K, 1 + guides)
        sampled = _with_level([guide.sampled for guide in guides])
        variances = np.array([OWN_LEVEL, *[OWN_SLOPE] * len(guides)])
        prior_variance = OWN_FUNCTION * space.squares[space.sample, None] + sampled**2 @ variances
        processes = []
        for label, places in enumerate(answers.places):
            basis = answered[places, label]
            covariance = OWN_FUNCTION * answers.kernels[label] + (basis * variances) @ basis.T
            processes.append(Process(covariance, basis, answers.presence[label]))
        level = ndtri(self._rate) * np.sqrt(1 + prior_variance.mean() + (sampled[..., 1:] @ _SLOPES).var())
        spreads = np.array([_RATE_SPREAD, *[_SLOPE_SPREAD] * len(guides)])
        shared = propagate(processes, np.array([level, *_SLOPES]), spreads)

        alphas, coefficients = np.zeros((len(answers.rows), n_labels)), np.empty((n_labels, len(shared)))
        variance = prior_variance[answers.probes].mean(0)
        for label, (places, process) in enumerate(zip(answers.places, processes, strict=True)):
            alphas[places, label] = OWN_FUNCTION * process.alpha
            coefficients[label] = shared + variances * (process.alpha @ process.basis)
            to_probes = (process.basis * variances) @ sampled[answers.probes, label].T
            to_probes += OWN_FUNCTION * answers.to_probes[places]
            variance[label] -= ((process.B @ to_probes) * to_probes).sum(0).mean()
        # One posterior variance for all of a label's rows, so that the scorer need not keep the answered ones.
        sharpness = 1 / np.sqrt(1 + variance)
        own = space.combine(answers.rows, alphas).rescaled(-coefficients[:, 0], sharpness)
        slopes = (coefficients[:, 1:].T * sharpness).astype(np.float32)
        return own, slopes, own(space.sampled) + np.einsum("skj,jk->sk", sampled[..., 1:], slopes)


def _with_level(likenesses: list[np.ndarray]) -> np.ndarray:
    return np.stack([np.ones_like(likenesses[0]), *map(_softened, likenesses)], axis=-1)


def _blend(first: Guide, second: Guide) -> Guide:
    def mix(old: np.ndarray, new: np.ndarray) -> np.ndarray:
        return (1 - _SECOND_PASS_SHARE) * old + _SECOND_PASS_SHARE * new

    a, b = first.function, second.function
    function = Linear(mix(a.full, b.full), mix(a.thin, b.thin), mix(a.offset, b.offset))
    return Guide(function, mix(first.sampled, second.sampled))
