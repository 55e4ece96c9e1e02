"""What `fit` tells its user."""

from collections.abc import Iterator
from itertools import compress

from mlcll.core.errors import listed
from mlcll.core.layout import aligned
from mlcll.evidence.implied import suggestion_of_exclusive
from mlcll.tagger.training_data import TrainingData
from mlcll.validation.advice import what_to_collect
from mlcll.validation.estimate import Estimate
from mlcll.validation.pipeline import Fit
from mlcll.validation.review import Review

_MOST_SOURCES = 20
_MOST_DOUBTFUL = 5
_MOST_LABELS = 60


def _sources(data: TrainingData, review: Review) -> Iterator[str]:
    """Yield the lines on each source's errors, and on the answers that are most likely to be wrong."""
    if len(review.sources) > 1 or any(source.kind == "guesses" for source in review.sources):
        worst = sorted(
            review.sources, key=lambda source: (source.kind == "answers", -source.low if source.checked else 0)
        )
        yield "Sources:" if len(worst) <= _MOST_SOURCES else f"The least reliable of {len(worst)} sources:"
        yield aligned([("", errors.source, str(errors)) for errors in worst[:_MOST_SOURCES]])
    if doubtful := review.doubtful[:_MOST_DOUBTFUL]:
        yield "The answers most likely to be wrong:"
        yield aligned(
            [("", data.ids[answer.row], data.labels[answer.label], answer.word, answer.source) for answer in doubtful]
        )


def _quality(estimate: Estimate) -> Iterator[str]:
    """Yield the lines on each label's precision and recall. The labels that need answers most come first."""
    neediest = sorted(estimate.by_label.items(), key=lambda pair: -pair[1].need)[:_MOST_LABELS]
    rows = []
    for name, label in neediest:
        if label.telling:
            precision = label.telling.get("precision", "unsure")
            recall = label.telling.get("recall", "unsure")
            rows.append(("", name, str(precision), str(recall), str(label.answers)))
    if rows:
        yield aligned([("", "label", "precision", "recall", "answers"), *rows])
    if unsure := [name for name, label in estimate.by_label.items() if not label.telling]:
        yield f"Figures need more answers, or an audit with `mlcll evaluate`, for: {listed(unsure)}."
    yield f"Labels a row: {estimate.cardinality.low:.1f} to {estimate.cardinality.high:.1f}."


def account(data: TrainingData, fit: Fit, review: Review, cardinality: float | None) -> Iterator[str]:
    """Yield the lines of the summary: how the table was read, what was found, the check, and advice."""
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
    if suggestion := suggestion_of_exclusive(data.judgements, data.structure):
        yield suggestion
