"""Is there a cliff? The same chosen answers under each of `auto`'s solvers, and with one true mark beside them.

python -m benchmarks.solvers [banking] [reuters]
"""

import sys
import warnings
from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
import pandas

from benchmarks.tasks import Task, load, score
from mlcll import Asker, MlcllWarning, Tagger
from mlcll.methods.auto import stage
from mlcll.methods.auto.expectation_propagation import ExpectationPropagation
from mlcll.methods.auto.message_passing import MessagePassing

_SIZES = (60, 200, 1000)
_SEEDS = (0, 1, 2)
_BATCH = 50
_CASES = {"as it comes": None, "one mark": None, "propagation": ExpectationPropagation, "messages": MessagePassing}


def _scores(task: Task, seed: int) -> list[list[tuple[float, ...]]]:
    asker = Asker(task.train, seed=seed, **task.keywords)
    answers = list[tuple[str, str, bool]]()
    while len(answers) < _SIZES[-1]:
        for question in asker.questions(_BATCH):
            answers.append((question.id, question.label, task.truth.at[question.id, question.label]))
            asker.answer(question, answers[-1][2])
    marks = [""] * len(task.train)
    marks[seed] = task.truth.loc[task.train.id.iloc[seed]].idxmin()

    def fitted(size: int, case: str) -> tuple[float, ...]:
        given = task.keywords | {"answers": pandas.DataFrame(answers[:size], columns=["id", "label", "answer"])}
        table = task.train.assign(lacks=marks) if case == "one mark" else task.train
        with patch.object(stage, "choose_solver", return_value=_CASES[case]) if _CASES[case] else nullcontext():
            not_labels = "lacks" if "lacks" in table else ""
            tagger = Tagger.fit(table, not_labels=not_labels, seed=seed, check=False, **given)
        return score(task, tagger)[:2]

    return [[fitted(size, case) for case in _CASES] for size in _SIZES]


def main() -> None:
    warnings.simplefilter("ignore", MlcllWarning)
    for name in sys.argv[1:] or ["banking", "reuters"]:
        means = np.mean([_scores(load(name, True, None), seed) for seed in _SEEDS], axis=0)
        for size, by_case in zip(_SIZES, means, strict=True):
            cells = (
                f"{case} {precision:.3f} / {f1:.3f}" for case, (precision, f1) in zip(_CASES, by_case, strict=True)
            )
            print(
                f"{name}, {size} answers:", *cells, f"largest change {np.abs(by_case - by_case[0]).max():.3f}", sep="  "
            )


if __name__ == "__main__":
    main()
