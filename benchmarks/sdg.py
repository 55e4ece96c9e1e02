"""Real answers: five-fold accuracy on the SDG Classification Benchmark, with and without descriptions.

python -m benchmarks.sdg [--seeds 0 1 2] [--encoder NAME]

Each text has one answer, about one goal. A fold's texts are neither learned from nor seen without their answers.
"""

import argparse
import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas

from benchmarks.tasks import ENCODER
from mlcll import MlcllWarning, Tagger
from mlcll.core.seeds import generator

_FOLDS = 5


def accuracy(rows: pandas.DataFrame, seed: int, **keywords: Any) -> tuple[float, float]:
    """Return the accuracy over all answers, and its mean over goals, as the benchmark's own table gives it."""
    # Folds are drawn by text, since some texts are there twice, for different goals.
    texts = pandas.factorize(rows.text)[0]
    folds = generator(seed, "benchmark folds").permutation(texts.max() + 1)[texts] % _FOLDS
    is_right = []
    for fold in range(_FOLDS):
        train = rows[folds != fold]
        test = rows[folds == fold]
        answers = train[["id", "label", "answer"]]
        tagger = Tagger.fit(train[["id", "text"]], id="id", answers=answers, seed=seed, check=False, **keywords)
        tags = tagger.predict(test[["id", "text"]])
        says_yes = [float(tags[goal].iloc[place]) > 0.5 for place, goal in enumerate(test.label)]
        is_right.append(test.answer == np.array(says_yes))
    right = pandas.concat(is_right)
    return right.mean(), right.groupby(rows.label).mean().mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--encoder", default=ENCODER)
    options = parser.parse_args()
    folder = Path(os.environ["MLCLL_DATA"], "sdg")
    warnings.simplefilter("ignore", MlcllWarning)
    rows = pandas.read_csv(folder / "benchmark.csv", dtype={"id": str, "sdg": str})
    rows = rows.rename(columns={"sdg": "label", "label": "answer"})
    for name, keywords in {
        "descriptions and encoder": {"label_file": folder / "labels.csv", "encoder": options.encoder},
        "encoder alone": {"encoder": options.encoder},
        "descriptions, by word overlap": {"label_file": folder / "labels.csv"},
        "words alone": {},
    }.items():
        runs = np.array([accuracy(rows, seed, **keywords) for seed in options.seeds])
        spread = f"{runs[:, 0].min():.3f} to {runs[:, 0].max():.3f} by seed"
        print(f"{name}: accuracy {runs[:, 0].mean():.3f} ({spread}), {runs[:, 1].mean():.3f} over goals", flush=True)


if __name__ == "__main__":
    main()
