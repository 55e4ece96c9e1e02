"""How many marks does real text need? `mlcll fit` and `mlcll evaluate` on Reuters-21578, with simulated marks.

python -m benchmarks.reuters TOPICS:MARKS[:ROWS] ... [--seeds 0 1 2] [--encoder NAME]
"""

import argparse
import contextlib
import csv
import gzip
import io
import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mlcll.cli.main import main as mlcll
from mlcll.core.tables import SupervisedTable
from mlcll.datasets.annotation import Annotation


def _stories() -> SupervisedTable:
    """Return the stories as a table whose two "features" are each story's split and text."""
    with gzip.open(Path(os.environ["MLCLL_DATA"], "reuters/reuters.csv.gz"), "rt", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    topics = [row["topics"].split(";") for row in rows]
    names = sorted({name for story_topics in topics for name in story_topics})
    labels = np.array([[name in story_topics for name in names] for story_topics in topics])
    return SupervisedTable(np.array([(row["split"], row["text"]) for row in rows], dtype=object), labels, tuple(names))


def _write(path: Path, table: SupervisedTable, chosen: np.ndarray) -> str:
    names = np.array(table.label_names)
    with open(path, "w", encoding="utf-8", newline="") as file:
        rows = (
            (text, ";".join(names[is_chosen])) for text, is_chosen in zip(table.features[:, 1], chosen, strict=True)
        )
        csv.writer(file).writerows([("text", "topics"), *rows])
    return str(path)


def _average_precision(stories: SupervisedTable, case: Sequence[int], seed: int, flags: Sequence[str]) -> list[float]:
    """Return the model's average precision, the floor's, and the number of marks for each label."""
    annotation = Annotation(labels=case[0], count=case[1])
    table = annotation.filter(stories)
    is_test = table.features[:, 0] == "test"
    train = table.take(np.flatnonzero(~is_test))
    test = table.take(np.flatnonzero(is_test))
    if len(case) > 2:
        train = train.take(np.random.default_rng(seed).permutation(len(train.labels))[: case[2]])
    mask = annotation.draw(train.labels, seed)
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()) as output:
        model = f"{folder}/model.mlcll"
        marks = _write(Path(folder, "train.csv"), train, mask)
        mlcll(["fit", marks, "--not-labels", "topics", "--out", model, "--seed", str(seed), *flags])
        mlcll(["evaluate", model, _write(Path(folder, "test.csv"), test, test.labels), "--true-labels", "topics"])
    (precisions,) = re.findall(r"^average_precision +(\S+) +(\S+)", output.getvalue(), re.MULTILINE)
    return [*map(float, precisions), mask.sum() / case[0]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--encoder")
    options = parser.parse_args()
    stories = _stories()
    flags = ["--encoder", options.encoder] if options.encoder else []
    for case in options.cases:
        runs = [_average_precision(stories, list(map(int, case.split(":"))), seed, flags) for seed in options.seeds]
        model, floor, marks = np.mean(runs, axis=0)
        print(f"{case}: {marks:.0f} marks a label; average precision {model:.3f}, floor {floor:.3f}", flush=True)


if __name__ == "__main__":
    main()
