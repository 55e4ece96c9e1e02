"""What `fit` tells its user."""

from collections.abc import Iterator
from itertools import compress

from mlcll.core.errors import listed
from mlcll.core.layout import aligned
from mlcll.tagger.training_data import TrainingData
from mlcll.validation.advice import what_to_collect
from mlcll.validation.estimate import Estimate
from mlcll.validation.pipeline import Fit
from mlcll.validation.review import Review

_MOST_SOURCES = 20
_MOST_DOUBTFUL = 5
_MOST_LABELS = 60


def _sources(data: TrainingData, review: Review) -> Iterator[str]:
    if len(review.sources) > 1 or any(own.kind == "guesses" for own in review.sources):
        worst = sorted(review.sources, key=lambda own: (own.kind == "answers", -own.low if own.checked else 0))
        yield "Sources:" if len(worst) <= _MOST_SOURCES else f"The least reliable of {len(worst)} sources:"
        yield aligned([("", own.source, str(own)) for own in worst[:_MOST_SOURCES]])
    if doubtful := review.doubtful[:_MOST_DOUBTFUL]:
        yield "The answers most likely to be wrong:"
        yield aligned(
            [("", data.ids[own.row], data.labels[own.label], ("no", "yes")[own.is_yes], own.source) for own in doubtful]
        )


def _quality(estimate: Estimate) -> Iterator[str]:
    labels = sorted(estimate.by_label.items(), key=lambda pair: -pair[1].need)[:_MOST_LABELS]
    rows = [
        ("", name, *(str(own.telling.get(figure, "unsure")) for figure in ("precision", "recall")), str(own.answers))
        for name, own in labels
        if own.telling
    ]
    if rows:
        yield aligned([("", "label", "precision", "recall", "answers"), *rows])
    if unsure := [name for name, own in estimate.by_label.items() if not own.telling]:
        yield f"Figures need more answers, or an audit with `mlcll evaluate`, for: {listed(unsure)}."
    yield f"Labels a row: {estimate.cardinality.low:.1f} to {estimate.cardinality.high:.1f}."


def account(data: TrainingData, fit: Fit, review: Review, cardinality: float | None) -> Iterator[str]:
    n_rows = data.table.evidence.shape[0]
    known = fit.table.evidence
    yield f"Read {n_rows} rows:"
    yield aligned([("", *line) for line in (*data.describe_columns(fit.recipe), *data.describe_evidence())])
    if copies := n_rows - known.shape[0]:
        yield f"{copies} rows are copies or near copies of others and count once."
    if cardinality:
        yield f"Labels a row: {cardinality:.2f} (given)."
    yield from fit.findings
    yield from _sources(data, review)
    if fit.unlearned.any():
        unlearned = listed(compress(data.labels, fit.unlearned), len(data.labels))
        yield f"It learned nothing, or next to it, about: {unlearned}."
    if fit.check:
        yield fit.check.describe()
    if review.estimate:
        yield str(review.estimate)
        yield from _quality(review.estimate)
    yield from what_to_collect(known, data.labels)
