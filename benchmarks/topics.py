"""Is a new topic found, and is none made up? python -m benchmarks.topics [--encoder NAME] [--held-out LABEL ...]

Banking's messages are dealt at random into two months. The first month's rows are audited, by their true labels.
"""

import argparse
import warnings

import numpy as np
import pandas

from benchmarks.tasks import ENCODER, Task, load
from mlcll import Tagger

_RUNS = 10
_FIRST_GROUPS = 3


def _topics(task: Task, held_out: str | None, seed: int) -> pandas.DataFrame:
    rows = pandas.concat([task.train, task.test]).sample(frac=1, random_state=seed)
    first = rows[::2]
    second = rows[1::2]
    truth = task.truth.drop(columns=held_out or [])
    first = first[~task.truth.loc[first.id, held_out].to_numpy()] if held_out else first
    about = [";".join(truth.columns[has_label]) or "none" for has_label in truth.loc[first.id].to_numpy()]
    tagger = Tagger.fit(
        first.assign(about=about), id="id", true_labels="about", encoder=task.keywords["encoder"], check=False
    )
    return tagger.new_topics(second, earlier=first)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--encoder", default=ENCODER, help='"" is words alone')
    parser.add_argument("--held-out", nargs="+", default=["overdraft", "mortgage", "pin", "standing_order"])
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    task = load("banking", encoder=options.encoder)
    for label in options.held_out:
        runs = (_topics(task, label, seed).ids[:_FIRST_GROUPS] for seed in range(3))
        shares = [max((task.truth.loc[ids, label].mean() for ids in groups), default=0) for groups in runs]
        print(f"{label} held out: its share of the best of the first three groups", np.round(shares, 2), flush=True)
    alarms = sum(len(_topics(task, None, seed)) > 0 for seed in range(_RUNS))
    print(f"No new topic: a group was called new in {alarms} runs of {_RUNS}")


if __name__ == "__main__":
    main()
