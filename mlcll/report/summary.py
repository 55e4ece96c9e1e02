"""The short table that ends a run."""

from collections import Counter
from collections.abc import Sequence

from mlcll.core.layout import aligned
from mlcll.metrics.formulas import METRICS
from mlcll.report.naming import method_title, task_title
from mlcll.report.statistics import mean_and_std
from mlcll.store import Record


def _selection_note(record: Record) -> str:
    if record.folds[0]["lr"] is None:
        if record.selection == "oracle":
            return "oracle: this method was given the true labels of its training rows."
        cardinalities = [fold["cardinality"] for fold in record.folds if fold.get("cardinality")]
        source = "given" if record.settings["method"].get("cardinality") else "estimated from the marks"
        return f"Labels a row: {mean_and_std(cardinalities)[0]:.2f}, {source}." if cardinalities else ""
    rates = Counter(fold["lr"] for fold in record.folds).most_common()
    how = {
        "oracle": "oracle: rate and epoch were picked on the test fold's true labels, so these figures are optimistic",
        "fixed": "Fixed rate",
        "complementary": "Rate chosen on held-out complementary labels",
    }[record.selection]
    return f"{how}: " + ", ".join(f"{rate:g} in {count} fold{'s' * (count > 1)}" for rate, count in rates) + "."


def run_summary(records: Sequence[Record]) -> str:
    """The first record is the run's own; any others are shown beside it."""
    first = records[0]
    rows = [["", *METRICS]]
    for record in records:
        figures = (mean_and_std([fold[name] for fold in record.folds]) for name in METRICS)
        rows.append([method_title(record), *(f"{mean:.3f} ± {std:.3f}" for mean, std in figures)])
    size = "{} rows, {} features, {} labels".format(*first.shape)
    title = f"{first.dataset} ({size}); {task_title(first)}; seed {first.seed}"
    return "\n".join(filter(None, [title, aligned(rows), _selection_note(first)]))
