"""What a fit's left-out logits say of its own evidence: each source's errors, doubtful answers, and the estimate."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mlcll.core.structure import Structure
from mlcll.evidence.judgements import Judgements
from mlcll.methods.auto.people import Reliability, judge_people
from mlcll.methods.base import LeftOut, Scorer
from mlcll.validation.answer_metrics import accuracy, single_answers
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
    checked: int  # the number of judgements that the share is based on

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

    @property
    def word(self) -> str:
        return "yes" if self.is_yes else "no"


class Review(NamedTuple):
    sources: list[SourceError]
    doubtful: list[DoubtfulAnswer]  # the likeliest to be wrong first
    estimate: Estimate | None


def _machines(record: Judgements) -> Iterator[SourceError]:
    """Yield, for each source of guesses, how often it differs from people's answers."""
    rows, labels, is_yes = single_answers(record.evidence)
    answered, places = np.unique(rows, return_inverse=True)
    for guesses in record.evidence.guesses:
        said = guesses.on_rows(answered)[places, labels] - 1 if len(rows) else np.zeros(0)
        is_guessed = said >= 0
        differs = ((said > 0.5) != is_yes)[is_guessed]
        count = int(guesses.whole.sum() * guesses.labels.sum() + np.diff(guesses.cells.indptr)[~guesses.whole].sum())
        yield SourceError(guesses.source, "guesses", count, *accuracy(differs, rows[is_guessed]), len(differs))


def _people(record: Judgements, judged: np.ndarray, reliability: Reliability | None) -> Iterator[SourceError]:
    """Yield each person's share of wrong answers. `reliability` comes from the `judged` answers."""
    judged_sources, n_judged = np.unique(judged["source"], return_counts=True)
    place_of_source = {source: place for place, source in enumerate(judged_sources.tolist())}
    sources, counts = np.unique(record.answers["source"], return_counts=True)
    for source, count in zip(sources.tolist(), counts.tolist(), strict=True):
        name = record.sources[source] or UNNAMED
        place = place_of_source.get(source)
        if reliability is None or place is None:
            yield SourceError(name, "answers", count, math.nan, math.nan, math.nan, 0)
        else:
            error = float(reliability.error[place])
            low = float(reliability.low[place])
            high = float(reliability.high[place])
            yield SourceError(name, "answers", count, error, low, high, int(n_judged[place]))


def _doubtful(
    record: Judgements, answers: np.ndarray, people: np.ndarray, reliability: Reliability
) -> list[DoubtfulAnswer]:
    """Return the answers that are clearly wrong, or as many as seem wrong beyond the model's own mistakes."""
    probabilities = reliability.chance_wrong
    excess = (reliability.error - _MODELS_OWN_ERROR).clip(min=0)[people].sum()
    count = min(
        max(int(excess), (probabilities > _CLEARLY_WRONG).sum()), (probabilities > _DOUBTFUL_FROM).sum(), _MOST_DOUBTFUL
    )
    worst = np.argsort(-probabilities)[:count]
    return [
        DoubtfulAnswer(
            int(answer["row"]),
            int(answer["label"]),
            bool(answer["value"]),
            record.sources[answer["source"]],
            answer["request"],
            probability,
        )
        for answer, probability in zip(answers[worst], probabilities[worst].tolist(), strict=True)
    ]


def review(record: Judgements, scorer: Scorer, left_out: LeftOut | None, structure: Structure | None) -> Review:
    """Judge the sources, the answers and the model by `left_out`, which is about the record's rows and labels."""
    answers = record.fair_answers
    if left_out is not None:
        answers = answers[left_out.places(answers["row"]) >= 0]
    if left_out is None or not len(answers):
        return Review([*_people(record, answers, None), *_machines(record)], [], None)
    cells = (left_out.places(answers["row"]), answers["label"])
    is_yes = answers["value"] == 1
    people = np.unique(answers["source"], return_inverse=True)[1]
    questions = np.ravel_multi_index(cells, left_out.logits.shape)

    # Single answers are judged by the leave-one-out logits, whose model has seen more than a cross-fit's has.
    logits = left_out.logits
    reliability = judge_people(people, questions, is_yes, logits[cells].astype(float))
    doubtful = _doubtful(record, answers, people, reliability)
    if left_out.cross_fit and np.count_nonzero(answers["one_in"]) >= FEWEST_SPOT_CHECKS:
        logits = left_out.cross_fit()
        reliability = judge_people(people, questions, is_yes, logits[cells].astype(float))

    predicted = scorer.sets(logits)
    if structure:
        predicted = structure.consistent_sets(predicted, logits)
    errors = np.where(reliability.weights < 1, reliability.error.clip(max=0.5), 0)[people]
    judged = Judged(
        logits[cells].astype(float), predicted[cells], answers["label"], is_yes, answers["one_in"] > 0, errors
    )
    quality = estimate(logits[left_out.is_sampled], predicted[left_out.is_sampled], judged, record.labels, structure)
    return Review([*_people(record, answers, reliability), *_machines(record)], doubtful, quality)
