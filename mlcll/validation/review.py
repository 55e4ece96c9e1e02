"""What a fit's left-out logits say of its own evidence: each source's errors, doubtful answers, and the estimate."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mlcll.evidence.judgements import Judgements
from mlcll.methods.auto.people import Reliability, judge_people
from mlcll.methods.base import LeftOut, Scorer
from mlcll.validation.answer_metrics import accuracy
from mlcll.validation.estimate import FEWEST_SPOT_CHECKS, Estimate, estimate
from mlcll.validation.recalibration import Judged

UNNAMED = "(unnamed)"
_DOUBTFUL_FROM = 0.3
_CLEARLY_WRONG = 0.8
_MOST_DOUBTFUL = 100
_MODELS_OWN_ERROR = 0.01  # about this share of true answers look wrong, for the model's own confident mistakes


class SourceError(NamedTuple):
    """The share of a source's judgements that are wrong, with its 95% interval. NaN where nothing can tell."""

    source: str
    kind: str  # "answers" or "guesses"
    judgements: int
    error: float
    low: float
    high: float
    checked: int  # the judgements behind those figures

    def __str__(self) -> str:
        if not self.checked:
            return f"{self.judgements} {self.kind}; nothing has checked them"
        wrong = f"{self.error:.0%} ({self.low:.0%} to {self.high:.0%})"
        if self.kind == "guesses":
            return (
                f"{self.judgements} guesses; {wrong} differ from people's answers, on the {self.checked} that have one"
            )
        return f"{self.judgements} answers; {wrong} seem to be wrong"


class DoubtfulAnswer(NamedTuple):
    row: int
    label: int
    is_yes: bool
    source: str
    request: str
    chance_wrong: float


class Review(NamedTuple):
    sources: list[SourceError]
    doubtful: list[DoubtfulAnswer]  # the likeliest to be wrong first
    estimate: Estimate | None


def _machines(record: Judgements) -> Iterator[SourceError]:
    counts = record.evidence.answer_counts()
    yes, no = (own.tocoo() for own in counts)
    rows, labels = np.hstack([np.repeat([own.row, own.col], own.data, axis=1) for own in (yes, no)])
    answered, places = np.unique(rows, return_inverse=True)
    for own in record.evidence.guesses:
        said = own.on_rows(answered)[places, labels] - 1 if len(rows) else np.zeros(0)
        differs = ((said > 0.5) != (np.arange(len(rows)) < yes.sum()))[said >= 0]
        count = int(own.whole.sum() * own.labels.sum() + np.diff(own.cells.indptr)[~own.whole].sum())
        yield SourceError(own.source, "guesses", count, *accuracy(differs, rows[said >= 0]), len(differs))


def _people(record: Judgements, judged: np.ndarray, found: Reliability | None) -> Iterator[SourceError]:
    figures = {}
    if found:
        sources, checked = np.unique(judged["source"], return_counts=True)
        figures = dict(
            zip(sources.tolist(), zip(*(own.tolist() for own in (*found[:3], checked)), strict=True), strict=True)
        )
    for source, count in zip(
        *(own.tolist() for own in np.unique(record.answers["source"], return_counts=True)), strict=True
    ):
        yield SourceError(
            record.sources[source] or UNNAMED, "answers", count, *figures.get(source, (math.nan,) * 3 + (0,))
        )


def _doubtful(record: Judgements, answers: np.ndarray, people: np.ndarray, found: Reliability) -> list[DoubtfulAnswer]:
    """Those that are clearly wrong, or as many as seem wrong beyond what the model's own mistakes account for."""
    chances = found.chance_wrong
    excess = (found.error - _MODELS_OWN_ERROR).clip(min=0)[people].sum()
    count = min(max(int(excess), (chances > _CLEARLY_WRONG).sum()), (chances > _DOUBTFUL_FROM).sum(), _MOST_DOUBTFUL)
    worst = np.argsort(-chances)[:count]
    return [
        DoubtfulAnswer(
            int(own["row"]),
            int(own["label"]),
            bool(own["value"]),
            record.sources[own["source"]],
            own["request"],
            chance,
        )
        for own, chance in zip(answers[worst], chances[worst].tolist(), strict=True)
    ]


def review(record: Judgements, scorer: Scorer, left_out: LeftOut | None) -> Review:
    """`left_out` is about the record's rows and labels."""
    answers = record.fair_answers
    if left_out is None or not len(answers := answers[left_out.places(answers["row"]) >= 0]):
        return Review([*_people(record, answers, None), *_machines(record)], [], None)
    sharpest = left_out.logits
    if left_out.cross_fit and np.count_nonzero(answers["one_in"]) >= FEWEST_SPOT_CHECKS:
        left_out = left_out._replace(logits=left_out.cross_fit())
    cells = (left_out.places(answers["row"]), answers["label"])
    is_yes = answers["value"] == 1
    logits = left_out.logits[cells].astype(float)
    predicted = scorer.sets(left_out.logits)
    people = np.unique(answers["source"], return_inverse=True)[1]
    found = judge_people(people, questions := np.ravel_multi_index(cells, predicted.shape), is_yes, logits)
    # Left out one at a time, an answer is judged by a model that has seen more than a cross-fit has.
    doubtful = _doubtful(
        record, answers, people, judge_people(people, questions, is_yes, sharpest[cells].astype(float))
    )
    errors = np.where(found.weights < 1, found.error.clip(max=0.5), 0)[people]
    judged = Judged(logits, predicted[cells], answers["label"], is_yes, answers["one_in"] > 0, errors)
    quality = estimate(left_out.logits[left_out.is_sampled], predicted[left_out.is_sampled], judged, record.labels)
    return Review([*_people(record, answers, found), *_machines(record)], doubtful, quality)
