"""The paper's own results, for the cells that were run under its protocol."""

import tomllib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from mlcll.report.naming import departures
from mlcll.store import Record

# Settings that leave a method as the paper has it.
# Its authors fixed the learning rate, and picked the epoch on the test fold.
_HARMLESS = ("method.name", "method.curves", "method.engine", "method.selection", "method.training.rates")
_PER_UNIT = 1000  # published.toml holds thousandths


@cache
def _paper() -> Mapping[str, Any]:
    return tomllib.loads(Path(__file__).with_name("published.toml").read_text(encoding="utf-8"))


def source() -> str:
    return str(_paper()["source"])


def published(record: Record) -> dict[str, tuple[float, float]]:
    """Return the paper's mean and standard deviation by metric, or nothing if it did not run this task and method."""
    is_a_users_file = "shape" not in record.settings["dataset"]
    is_altered = any(key.startswith("method.") and key not in _HARMLESS for key in record.chosen)
    if is_a_users_file or is_altered or departures(record).keys() - {"max_folds", "shuffle"}:
        return {}
    pairs = _paper()["results"].get(record.annotation, {}).get(record.dataset, {}).get(record.method, ())
    named = zip(_paper()["metrics"], pairs, strict=False)
    return {metric: (mean / _PER_UNIT, std / _PER_UNIT) for metric, (mean, std) in named}
