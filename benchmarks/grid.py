"""The paper's grid of 120 models, timed inside a process: python -m benchmarks.grid ordinary|kernel|gpu DATASET ROUNDS

Prints a JSON object of seconds, each the median of the rounds. Imports are not timed.
"""

import json
import sys
import time
from collections.abc import Callable
from functools import partial
from statistics import median

import torch

from benchmarks.ordinary import fit_one
from mlcll.core.conf import conf_entry
from mlcll.core.evidence import EvidenceTable
from mlcll.core.tables import dense
from mlcll.datasets.annotation import Annotation
from mlcll.datasets.catalogue import load_dataset
from mlcll.datasets.folds import make_folds
from mlcll.losses import BCE, GDF, LUW, MAE
from mlcll.models.inputs import SparseInputs
from mlcll.stack.datamodule import StackDataModule
from mlcll.stack.module import Member
from mlcll.stack.training import train_stack
from mlcll.training.settings import Hardware, TrainingSettings

EPOCHS = TrainingSettings.epochs
MEMBERS = [Member(loss, rate) for loss in (BCE(), MAE(), GDF(), LUW()) for rate in TrainingSettings.rates]


def _seconds(work: Callable[[], object], rounds: int) -> float:
    def once() -> float:
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    return median(once() for _ in range(rounds))


def _stack(data: StackDataModule, epochs: int, accelerator: str = "cpu") -> None:
    settings = TrainingSettings(epochs=epochs, hardware=Hardware(accelerator=accelerator))
    list(train_stack(data.table, data.groups, MEMBERS, settings))


def _bare_products(data: StackDataModule) -> float:
    """Time only the two matrix products of every step, with the batches gathered and transposed beforehand."""
    shape = len(data.groups), data.table.features.shape[1] + 1, len(MEMBERS), data.table.mask.shape[1]
    weight = torch.rand(shape)
    inputs = [data.resident.batch(rows).inputs for rows in data.epoch()]
    for batch in inputs:
        if isinstance(batch, SparseInputs):
            batch.transpose = partial(lambda bags: bags, batch.transpose())

    def epoch() -> None:
        for batch in inputs:
            batch.transposed_times(batch.times(weight))

    return EPOCHS * _seconds(epoch, 21)


def _kernel(data: StackDataModule, rounds: int) -> dict[str, float]:
    _stack(data, epochs=1)  # loads the kernel
    return {"stack": _seconds(partial(_stack, data, EPOCHS), rounds), "bare": _bare_products(data)}


def _ordinary(data: StackDataModule, rounds: int) -> dict[str, float]:
    """Time one training run on the first fold, for each number of threads. Small steps can be faster on one."""
    fold = data.table.take(data.groups[0].rows)
    fit = partial(fit_one, dense(fold.features), fold.mask, 0.01)
    times = {}
    fit(epochs=1)  # finishes the imports
    for threads in sorted({1, torch.get_num_threads()}):
        torch.set_num_threads(threads)
        times[str(threads)] = _seconds(partial(fit, EPOCHS), rounds)
    return times


def _on_gpu(data: StackDataModule, rounds: int, accelerator: str = "gpu") -> dict[str, float]:
    """Time the stack and one ordinary run on the GPU. Both end by copying their weights back, which waits for it."""
    fold = data.table.take(data.groups[0].rows)
    sides = {
        "stack": partial(_stack, data, accelerator=accelerator),
        "ordinary": partial(fit_one, dense(fold.features), fold.mask, 0.01, accelerator=accelerator),
    }
    for side in sides.values():
        side(epochs=1)
    return {name: _seconds(partial(side, epochs=EPOCHS), rounds) for name, side in sides.items()}


def main(task: str, name: str, rounds: int) -> None:
    kept = Annotation().filter(load_dataset(conf_entry("dataset", name)))
    table = EvidenceTable.of_marks(kept.features, Annotation().draw(kept.labels, 0))
    data = StackDataModule(table, [fold.train for fold in make_folds(len(kept.labels), 10, 0)])
    print(json.dumps({"ordinary": _ordinary, "kernel": _kernel, "gpu": _on_gpu}[task](data, rounds)))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
