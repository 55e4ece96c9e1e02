"""Rare labels: `mlcll fit` on NLU++ banking (48 intents) with simulated marks and no encoder.

python -m benchmarks.banking [--marks 15] [--seeds 0 1 2]
"""

import argparse
import os
from pathlib import Path

import pandas as pd

from benchmarks.tasks import FIRST_TEST_FOLD
from mlcll import Tagger
from mlcll.datasets.annotation import Annotation
from mlcll.metrics.formulas import all_metrics, label_average_precision


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--marks", type=int, default=15)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args()
    messages = pd.read_csv(Path(os.environ["MLCLL_DATA"], "banking/banking.csv"), keep_default_na=False)
    intents = messages["intents"].str.get_dummies(";").drop(columns="", errors="ignore").astype(bool)
    is_test = messages["fold"] >= FIRST_TEST_FOLD
    names = intents.columns
    truth = intents[is_test].to_numpy()
    for seed in options.seeds:
        marks = Annotation(count=options.marks).draw(intents[~is_test].to_numpy(), seed)
        table = messages.loc[~is_test, ["text"]].assign(not_about=[";".join(names[row]) for row in marks])
        tagger = Tagger.fit(table, not_labels="not_about", seed=seed, check=False)
        predicted = tagger.predict(messages.loc[is_test, ["text"]])
        scores = predicted[names].to_numpy()
        sets = predicted["labels"].str.get_dummies(";")
        sets = sets.reindex(columns=names, fill_value=0).to_numpy(bool)
        has_labels = truth.any(1)  # the others would count as ranked perfectly
        over_rows = all_metrics(scores[has_labels], sets[has_labels], truth[has_labels])["average_precision"]
        print(
            f"seed {seed}: average precision {label_average_precision(scores, truth):.3f} over labels, "
            f"{over_rows:.3f} over rows; {(~sets.any(0)).sum()} intents are never predicted",
            flush=True,
        )


if __name__ == "__main__":
    main()
