"""A late label, a doubled table and thresholds on banking.

python -m benchmarks.shipping [late] [twice] [thresholds]

Banking's marks are simulated, 15 a row. Its folds 16 to 19 are the test rows.
"""

import os
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.tasks import FIRST_TEST_FOLD
from mlcll import Tagger
from mlcll.metrics.formulas import all_metrics, label_average_precision

_MARKS = 15
_LATE_LABEL = "card"
_LATE_ROWS = 358
_SPLITS = 40


def _banking() -> tuple[pd.DataFrame, pd.DataFrame]:
    table = pd.read_csv(Path(os.environ["MLCLL_DATA"], "banking/banking.csv"), keep_default_na=False)
    is_test = table["fold"] >= FIRST_TEST_FOLD
    return table[~is_test], table[is_test]


def _truth(rows: pd.DataFrame) -> pd.DataFrame:
    return rows["intents"].str.get_dummies(";").drop(columns="", errors="ignore")


def _marked(rows: pd.DataFrame, hidden_until: int = 0) -> pd.DataFrame:
    """The late label is not offered on the first `hidden_until` rows."""
    rng = np.random.default_rng(0)
    absent = _truth(rows) == 0
    absent.iloc[:hidden_until, absent.columns.get_loc(_LATE_LABEL)] = False
    marks = [";".join(rng.choice(absent.columns[is_absent], _MARKS, replace=False)) for is_absent in absent.to_numpy()]
    return rows[["id", "text"]].assign(
        marks=marks, hidden=np.where(np.arange(len(rows)) < hidden_until, _LATE_LABEL, "")
    )


def _fit(table: pd.DataFrame, **flags: Any) -> Tagger:
    return Tagger.fit(table, id="id", not_labels="marks", check=False, **flags)


def late() -> None:
    train, test = _banking()
    table = _marked(train, len(train) - _LATE_ROWS)
    truth = _truth(test)
    others = truth.drop(columns=_LATE_LABEL)
    without = table.assign(marks=[";".join(set(cell.split(";")) - {_LATE_LABEL}) for cell in table["marks"]])
    for name, variant, role in (
        ("declared", table, "not_offered"),
        ("undeclared", table, "ignore"),
        ("without it", without, "ignore"),
    ):
        tags = _fit(variant, **{role: "hidden"}).predict(test)
        scores = tags[others.columns].to_numpy()
        flags = others.to_numpy(bool)
        count = sum(_LATE_LABEL in cell.split(";") for cell in tags["labels"])
        print(
            f"{_LATE_LABEL}, {name}: tagged {count} times ({truth[_LATE_LABEL].sum()} have it); others' average "
            f"precision {all_metrics(scores, flags, flags)['average_precision']:.3f} over rows, "
            f"{label_average_precision(scores, flags):.3f} over labels"
        )


def twice() -> None:
    train, test = _banking()
    for times in (1, 2):
        tagger = _fit(pd.concat([_marked(train)] * times), ignore="hidden")
        metrics = tagger.evaluate(test, true_labels="intents").overall
        print(
            f"{times} copies: average precision {metrics['average_precision']:.3f}, micro-F1 {metrics['micro_f1']:.3f}"
        )


def thresholds() -> None:
    train, test = _banking()
    tagger = _fit(_marked(train), ignore="hidden")
    results = []
    for seed in range(_SPLITS):
        half = test.sample(frac=0.5, random_state=seed)
        picked = tagger.with_thresholds(tagger.evaluate(half, true_labels="intents", min_precision=0.9))
        other = test.drop(half.index)
        pairs = zip(picked.predict(other)["labels"], other["intents"], strict=True)
        right = [label in truth.split(";") for tags, truth in pairs for label in tags.split(";") if label]
        results.append((np.mean(right), sum(right) / _truth(other).to_numpy().sum()))
    precision, recall = np.array(results).T
    print(
        f"on the other half: precision {precision.mean():.3f}, reached in {(precision >= 0.9).sum()} of {_SPLITS} "
        f"splits; recall {recall.mean():.3f}"
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = {part.__name__: part for part in (late, twice, thresholds)}
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()
