"""A MiniLM tagger of NLU++ banking as fitted and as exported: python -m benchmarks.production

It learns from 600 messages with their labels. Each side runs in processes of its own, with an empty cache. The sides
take turns, and each result is the median of five rounds.
`--baseline FOLDER` also times another checkout of mlcll, on a model that it fits itself. Needs Linux.
"""

import argparse
import json
import os
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd

from benchmarks.speed import process
from benchmarks.tasks import ENCODER, FIRST_TEST_FOLD

_ROUNDS = 5
_COPIES = 5
_ONE_AT_A_TIME = """
import statistics, sys, time, warnings, pandas, mlcll
warnings.simplefilter("ignore")
tagger = mlcll.Tagger.load(sys.argv[1])
table = pandas.read_csv(sys.argv[2])
times = []
for row in range(200):
    message = table[row : row + 1]
    started = time.perf_counter()
    tagger.predict(message)
    times.append(time.perf_counter() - started)
print(statistics.median(times))
"""


def write_tables(folder: Path) -> None:
    messages = pd.read_csv(Path(os.environ["MLCLL_DATA"], "banking/banking.csv"), keep_default_na=False)
    messages = messages.assign(intents=messages["intents"].replace("", "none"))[["text", "intents", "fold"]]
    is_test = messages.pop("fold") >= FIRST_TEST_FOLD
    messages[~is_test].sample(600, random_state=0).to_csv(folder / "train.csv", index=False)
    messages[is_test].to_csv(folder / "test.csv", index=False)
    messages[is_test][:1].to_csv(folder / "one.csv", index=False)
    texts = [f"{text} {copy}" for copy in range(_COPIES) for text in messages["text"]]  # all distinct
    pd.DataFrame({"text": texts}).to_csv(folder / "many.csv", index=False)


def _run(folder: Path, tree: Path | None, *arguments: object) -> tuple[str, float, float]:
    variables = {"MLCLL_CACHE": tempfile.mkdtemp(dir=folder)} | ({"PYTHONPATH": str(tree)} if tree else {})
    return process("-P", *arguments, **variables)


def _figures(folder: Path, model: Path, tree: Path | None) -> dict[str, float]:
    run = partial(_run, folder, tree)
    predict = "-m", "mlcll", "predict", model
    _, seconds, peak = run(*predict, folder / "many.csv", "--out", folder / "tags.csv")
    scored = run("-m", "mlcll", "evaluate", model, folder / "test.csv", "--true-labels", "intents", "--json")[0]
    _, start, start_peak = run(*predict, folder / "one.csv")
    return {
        "start, s": start,
        "one message, ms": 1000 * float(run("-c", _ONE_AT_A_TIME, model, folder / "test.csv")[0]),
        "the file, s": seconds,
        "memory for one, MB": start_peak * 2**30 / 1e6,
        "memory for the file, MB": peak * 2**30 / 1e6,
        "micro-F1": json.loads(scored)["overall"]["micro_f1"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--baseline", type=Path, metavar="FOLDER")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_tables(folder)
        model = folder / "m.mlcll"
        exported = folder / "exported"
        sides = {"sentence-transformers": (model, None), "exported": (exported, None)}
        if options.baseline:
            sides["baseline"] = folder / "baseline.mlcll", options.baseline.resolve()
        fit = "fit", folder / "train.csv", "--true-labels", "intents", "--encoder", ENCODER, "--no-check"
        for path, tree in sides.values():
            if path != exported:
                _run(folder, tree, "-m", "mlcll", *fit, "--out", path)
        print(process("-m", "mlcll", "export", model, "--out", exported).output, end="")
        rounds = [pd.DataFrame({name: _figures(folder, *side) for name, side in sides.items()}) for _ in range(_ROUNDS)]
        table = pd.concat(rounds).groupby(level=0, sort=False).median()
        texts = pd.read_csv(folder / "many.csv")["text"].tolist()
        ratios = table.drop(columns="exported").div(table["exported"], axis=0).add_suffix(" / exported")
        print(f"The file has {len(texts)} messages.", table.join(ratios).round(3).to_string(), sep="\n", flush=True)


if __name__ == "__main__":
    main()
