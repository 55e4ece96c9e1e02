"""What the reader asked to see: which methods, metrics and datasets, in what order and under what names."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from mlcll.core.errors import MlcllError, listed, require_choice
from mlcll.report.naming import (
    CEILING,
    FLOOR,
    ORACLE,
    REPORTED_METRICS,
    column_titles,
    in_number_order,
    method_title,
    metric_title,
    slug,
)
from mlcll.report.statistics import TESTS
from mlcll.store import Record

_PAPER_ORDER = (FLOOR, "mlknn", "lift", "fpml", "pml_lrs", "luw", "bce", "mae", "gdf")


@dataclass(frozen=True)
class Configuration:
    """One configuration of a method, on any task."""

    title: str
    method: str
    original_title: str  # before any renaming
    is_oracle: bool

    @property
    def names(self) -> tuple[str, str, str]:
        """The names by which a flag can refer to this column."""
        return self.original_title, self.title, self.method


@dataclass(frozen=True)
class View:
    columns: list[Configuration]
    column_of: dict[str, Configuration]  # by config_id; a configuration that is left out has none
    metrics: dict[str, str]  # the title of each metric that is shown
    datasets: dict[str, str]  # the title of each dataset that is shown
    named_metrics: list[str]  # the metrics that --metrics named; empty if all are shown
    against: str | None
    test: str

    def slug(self, dataset: str) -> str:
        """Return a slug of the dataset's original name, so that renaming it does not rename its files."""
        return slug(next((original for original, shown in self.datasets.items() if shown == dataset), dataset))


def _chosen(kind: str, given: Sequence[str], known: Collection[str]) -> list[str]:
    """Return the distinct names that a flag gave, and refuse an unknown one.

    A name may hold a comma, so a text is split at its commas only if it is not a known name.
    """
    parts = []
    for text in given:
        parts += [text] if text in known else [part.strip() for part in text.split(",")]
    names = list(dict.fromkeys(part for part in parts if part))
    for name in names:
        require_choice(kind, name, known)
    return names


def _new_names(given: Sequence[str], known: Collection[str]) -> dict[str, str]:
    """Parse texts of the form OLD=NEW. Either side may hold a "=", so OLD is the longest known name that fits."""
    names = {}
    for text in given:
        old = max((name for name in known if text.startswith(name + "=")), key=len, default=None)
        if old is None or not text[len(old) + 1 :].strip():
            raise MlcllError(f"--rename takes OLD=NEW, got {text!r}; OLD is one of {listed(known, 40)}")
        names[old] = text[len(old) + 1 :].strip()
    return names


def _column(record: Record, title: str, new: dict[str, str]) -> Configuration:
    # No renaming hides that a column saw true labels.
    oracle = ORACLE if record.selection == "oracle" else ""
    settings = title.removeprefix(method_title(record))
    if title in new:
        shown = new[title].removesuffix(oracle) + oracle
    else:
        shown = new.get(record.method, record.method).removesuffix(oracle) + oracle + settings
    return Configuration(shown, record.method, title, bool(oracle))


def _paper_place(column: Configuration) -> tuple[object, ...]:
    """Return a sort key that puts the paper's methods in its order, then the others, and the ceiling last."""
    place = _PAPER_ORDER.index(column.method) if column.method in _PAPER_ORDER else len(_PAPER_ORDER)
    return column.method == CEILING, place, in_number_order(column.original_title), column.original_title


def _columns_named(name: str, columns: Sequence[Configuration]) -> list[Configuration]:
    """Return the column with this title, or else every column of the method with this name."""
    by_title = [column for column in columns if column.original_title == name]
    return by_title or [column for column in columns if column.method == name]


def make_view(
    records: Sequence[Record],
    against: str | None = None,
    test: str = "paired",
    methods: Sequence[str] = (),
    metrics: Sequence[str] = (),
    datasets: Sequence[str] = (),
    rename: Sequence[str] = (),
) -> View:
    """Build the view that the flags of `mlcll report` ask for. A name that no record has is refused."""
    require_choice("test", test, TESTS)
    titles = column_titles(records)
    all_datasets = dict.fromkeys(record.dataset for record in records)
    all_methods = dict.fromkeys(name for record in records for name in (record.method, titles[record.config_id]))
    measured = [name for name in REPORTED_METRICS if any(record.folds[0].get(name) is not None for record in records)]
    new = _new_names(rename, [*all_methods, *measured, *all_datasets])
    column_of = {record.config_id: _column(record, titles[record.config_id], new) for record in records}
    columns = sorted(set(column_of.values()), key=_paper_place)
    if names := _chosen("method", methods, all_methods):
        columns = list(dict.fromkeys(column for name in names for column in _columns_named(name, columns)))
    if against:
        require_choice("method", against, dict.fromkeys(name for column in columns for name in column.names))
    named_metrics = _chosen("metric", metrics, measured)
    view = View(
        columns,
        {config_id: column for config_id, column in column_of.items() if column in columns},
        {name: new.get(name, metric_title(name)) for name in named_metrics or measured},
        {name: new.get(name, name) for name in _chosen("dataset", datasets, all_datasets) or all_datasets},
        named_metrics,
        against,
        test,
    )
    for shown in ([column.title for column in columns], view.metrics.values(), view.datasets.values()):
        if twice := [title for title, count in Counter(shown).items() if count > 1]:
            raise MlcllError(f"--rename would give two things the name {twice[0]!r}")
    return view
