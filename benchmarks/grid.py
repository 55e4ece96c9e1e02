"""The paper's grid of 120 models: the stack, beside ordinary Lightning and the bare matrix products."""

import time
from collections.abc import Callable
from functools import partial
from statistics import mean, median

import torch

from benchmarks.ordinary import fit_one
from mlcll.core.conf import conf_entry
from mlcll.core.evidence import EvidenceTable
from mlcll.core.tables import dense
from mlcll.datasets.annotation import Annotation
from mlcll.datasets.catalogue import load_dataset
from mlcll.datasets.folds import make_folds
from mlcll.losses import BCE, GDF, LUW, MAE
from mlcll.methods.registry import configured_method
from mlcll.models.inputs import SparseInputs
from mlcll.stack.datamodule import StackDataModule
from mlcll.stack.module import Member
from mlcll.stack.settings import Hardware, TrainingSettings
from mlcll.stack.training import train_stack
from mlcll.validation.crossfit import out_of_fold

EPOCHS = 200
MEMBERS = [Member(loss, rate) for loss in (BCE(), MAE(), GDF(), LUW()) for rate in (0.1, 0.01, 0.001)]


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _stack(data: StackDataModule, epochs: int) -> None:
    settings = TrainingSettings(epochs=epochs, hardware=Hardware(accelerator="cpu"))
    list(train_stack(data.table, data.groups, MEMBERS, settings))


def _bare_products(data: StackDataModule) -> float:
    """Both products of every step, with the batches gathered and transposed beforehand."""
    data.setup("fit")
    shape = len(data.groups), data.table.features.shape[1] + 1, len(MEMBERS), data.table.mask.shape[1]
    weight, inputs = torch.rand(shape), [batch.inputs for batch in data.epoch()]
    for own in inputs:
        if isinstance(own, SparseInputs):
            own.transpose = partial(lambda bags: bags, own.transpose())

    def epoch() -> None:
        for own in inputs:
            own.transposed_times(own.times(weight))

    return EPOCHS * median(seconds(epoch) for _ in range(21))


def compare_grid(name: str, baseline_epochs: int, rounds: int, with_auto: bool) -> None:
    """The baseline is one fit per loss, of `baseline_epochs` epochs, scaled to 120 fits of 200.

    The three take turns, and each figure is the median of the rounds.
    """
    kept = Annotation().filter(load_dataset(conf_entry("dataset", name)))
    marked = EvidenceTable.of_marks(kept.features, Annotation().draw(kept.labels, 0))
    data = StackDataModule(marked, [fold.train for fold in make_folds(len(kept.labels), 10, 0)])
    fold = data.table.take(data.groups[0].rows)
    features = dense(fold.features)
    fit_one(features, fold.mask, 0.1, epochs=1)
    _stack(data, epochs=1)  # both once, so that neither pays for imports

    def ordinary_fit() -> float:
        fits = [seconds(partial(fit_one, features, fold.mask, 0.01, baseline_epochs, loss)) for loss, _ in MEMBERS[::3]]
        return mean(fits) * EPOCHS / baseline_epochs

    times = [(ordinary_fit(), seconds(partial(_stack, data, EPOCHS)), _bare_products(data)) for _ in range(rounds)]
    one_fit, stack, bare = map(median, zip(*times, strict=True))
    ordinary = one_fit * len(MEMBERS) * len(data.groups)
    print(f"grid on {name}: stack {stack:.1f} s, ordinary Lightning {ordinary:.0f} s, bare products {bare:.1f} s")
    print(f"  {ordinary / stack:.0f} times faster than ordinary Lightning; {stack / bare:.1f} times the bare products")
    if with_auto:
        folds, table = make_folds(len(data.table.mask), 10, seed=0), data.table
        auto = seconds(lambda: list(out_of_fold(configured_method("auto", {}), table, folds)))
        print(f"auto on {name}: ten folds {auto:.0f} s, ten ordinary fits {10 * one_fit:.0f} s")
        print(f"  ratio {auto / one_fit / 10:.2f}")
