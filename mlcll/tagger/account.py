"""What `fit` tells its user."""

from collections.abc import Iterator
from itertools import compress

from mlcll.core.errors import listed
from mlcll.core.layout import aligned
from mlcll.tagger.fitting import TrainingData
from mlcll.validation.advice import what_to_collect
from mlcll.validation.pipeline import Fit


def account(data: TrainingData, fit: Fit, is_cardinality_given: bool) -> Iterator[str]:
    n_rows, known = data.table.evidence.shape[0], fit.table.evidence
    yield f"Read {n_rows} rows:"
    yield aligned([("", *line) for line in (*data.describe_columns(fit.recipe), *data.describe_evidence())])
    if copies := n_rows - known.shape[0]:
        yield f"{copies} rows are copies of others and count once."
    if cardinality := getattr(fit.scorer, "cardinality", None):
        source = "given" if is_cardinality_given else "an estimate; see --cardinality"
        yield f"Labels a row: {cardinality:.2f} ({source})."
    yield from fit.findings
    if fit.unlearned.any():
        unlearned = listed(compress(data.labels, fit.unlearned), len(data.labels))
        yield f"It learned nothing, or next to it, about: {unlearned}."
    if fit.check:
        yield fit.check.describe()
    yield from what_to_collect(known, data.labels)
