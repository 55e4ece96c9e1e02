"""The stack's LightningModule with its step compiled: linear models, SGD, a built-in loss, float32 on the CPU."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
import torch
from scipy import sparse

from mlcll import losses
from mlcll.core.tables import Matrix
from mlcll.losses.base import LossFunction, probe
from mlcll.stack.datamodule import StackDataModule
from mlcll.stack.kernel import formulas
from mlcll.stack.kernel.formulas import Losses
from mlcll.stack.kernel.products import Features
from mlcll.stack.kernel.steps import Sgd, Targets, score, train_epoch
from mlcll.stack.kernel.vectors import LANES
from mlcll.stack.module import Member, Observer, StackModule
from mlcll.stack.threads import allowed_threads
from mlcll.training.settings import TrainingSettings, resolve_accelerator
from mlcll.training.targets import kind_taken, sparse_targets

# The kernel's formula for each loss. Only the exact class counts, as a subclass may differ where no probe looks.
_FORMULAS: dict[type, int] = {
    losses.BCE: formulas.BCE,
    losses.MAE: formulas.MAE,
    losses.GDF: formulas.GDF,
    losses.LUW: formulas.LUW,
    losses.ComRank: formulas.COMRANK,
    losses.CTL: formulas.CTL,
    losses.PBCE: formulas.PBCE,
    losses.AN: formulas.AN,
    losses.WAN: formulas.WAN,
    losses.ANLS: formulas.AN,
    losses.EM: formulas.EM,
    losses.EPR: formulas.EPR,
}
_SETTINGS = ("cutoff", "smoothing", "alpha", "cardinality")  # a loss has one at most
# Multiply-adds in a group's epoch, about 0.2 ms of work. Less does not repay handing it to a thread.
_THREAD_WORTHY = 4e6
_NO_MEANS = np.empty(0)
_NO_LOGITS = np.empty((0, 0, 0), np.float32)


def padded_labels(n_labels: int) -> int:
    """Return a member's number of outputs in the kernel: K, rounded up to whole vectors."""
    return -(-n_labels // LANES) * LANES


def _fixed(array: Any, dtype: type) -> np.ndarray:
    """Return a read-only contiguous array. The kernel is compiled for that form, and any other would recompile it."""
    view: np.ndarray = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


def _csr_parts(matrix: sparse.csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the CSR arrays. The indices are unsigned, so that Numba does not check each for being negative."""
    return (
        _fixed(matrix.indptr, np.uint64),
        _fixed(np.asarray(matrix.indices, np.int32).view(np.uint32), np.uint32),
        _fixed(matrix.data, np.float32),
    )


def _features(matrix: Matrix) -> Features:
    if isinstance(matrix, np.ndarray):
        return Features(_fixed(matrix, np.float32), *_csr_parts(sparse.csr_array((1, 1))))
    return Features(_fixed(np.empty((0, 0)), np.float32), *_csr_parts(matrix))


def _targets(cells: sparse.csr_array, are_answers: bool) -> Targets:
    blank = np.full((1, padded_labels(cells.shape[1])), np.nan, np.float32)
    blank[:, : cells.shape[1]] = np.nan if are_answers else 0
    return Targets(blank, *_csr_parts(cells))


def _losses(functions: Sequence[LossFunction], n_labels: int) -> Losses:
    """Describe each member's loss to the kernel, by its formula and its one setting."""
    codes = np.array([_FORMULAS[type(loss)] for loss in functions])
    settings = np.array([sum(getattr(loss, name, 0) for name in _SETTINGS) for loss in functions], np.float32)
    return Losses(codes, settings, formulas.weights_by_marks(n_labels))


def has_formula(loss: LossFunction, n_labels: int) -> bool:
    """Whether the kernel gives the same values and gradients as this loss's `forward`, which may have been edited."""
    if type(loss) not in _FORMULAS or (expected := probe(loss, n_labels)) is None:
        return False
    logits, target, values, gradient = (tensor.numpy() for tensor in expected)
    are_answers = kind_taken(loss) == "answers"
    n_rows = len(logits)
    cells = np.nonzero(~np.isnan(target) if are_answers else target)
    # Each row has a feature of its own, whose weights are its logits, and whose velocity becomes its gradient.
    problem = (
        _features(sparse.eye_array(n_rows, format="csr")),
        _targets(sparse.csr_array((target[cells], cells), shape=target.shape), are_answers),
        _losses([loss], n_labels),
    )
    weights, velocity = np.zeros((2, n_rows + 1, padded_labels(n_labels)), np.float32)
    weights[:-1, :n_labels] = logits
    rows = np.arange(n_rows)
    means = np.zeros((n_rows, 1))
    # EPR's rows share their batch's penalty, so each is scored alone on both sides.
    for row in rows:
        score(*problem, rows[row : row + 1], weights, means[row], _NO_LOGITS)
    if isinstance(loss, losses.EPR):
        values = np.concatenate([loss(expected.logits[row, None], expected.target[row, None]) for row in range(n_rows)])
    train_epoch(*problem, Sgd.of(np.zeros(1), 0, 0), rows, n_rows, weights, velocity)
    return _is_close(means[:, 0], values) and _is_close(n_rows * velocity[:-1, :n_labels], gradient)


def _is_close(from_kernel: np.ndarray, expected: np.ndarray) -> bool:
    return np.allclose(from_kernel, expected, rtol=1e-5, atol=1e-5 * np.abs(expected).max())


def can_fuse(members: Sequence[Member], settings: TrainingSettings, n_labels: int) -> bool:
    """Whether `FusedModule` would train these members as `StackModule` does."""
    hardware = settings.hardware
    return (
        hardware.closed_form
        and hardware.bits == 32
        and not settings.hidden
        and settings.optimizer.name == "sgd"
        and resolve_accelerator(hardware) == "cpu"
        and all(has_formula(loss, n_labels) for loss in {id(loss): loss for loss, _ in members}.values())
    )


class FusedModule(StackModule):
    """Groups are independent, so each one's epoch is one call of the kernel, on whichever thread is free.

    A waiting thread sleeps, and the number of threads changes no bit of the result.
    """

    def __init__(self, data: StackDataModule, members: Sequence[Member], settings: TrainingSettings) -> None:
        super().__init__(data, members, settings)
        features = data.table.features
        evidence = data.table.evidence
        n_labels = evidence.shape[1]
        kind = kind_taken(members[0].loss)
        self._problem = (
            _features(features),
            _targets(sparse_targets(evidence, kind), kind == "answers"),
            _losses([member.loss for member in members], n_labels),
        )
        layer = self.network.layers[0]
        padded = torch.nn.functional.pad(layer.data, (0, padded_labels(n_labels) - n_labels))
        layer.data = padded[..., :n_labels]  # a view, so the network always holds the kernel's weights
        self._weights = padded.flatten(2).numpy()
        self._velocity = torch.zeros_like(padded).flatten(2).numpy()
        rates = np.array([member.rate for member in members], dtype=float)
        self._sgd = cache(lambda factor: Sgd.of(rates * factor, settings.optimizer.momentum, settings.weight_decay))
        work = len(data.groups[0].rows) * self.row_work(data)
        self._threads = min(allowed_threads(), len(data.groups)) if work >= _THREAD_WORTHY else 1
        self._pool = ThreadPoolExecutor(self._threads)

    def _for_groups(self, work: Callable[[int], None], count: int) -> None:
        list((self._pool.map if self._threads > 1 else map)(work, range(count)))

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def configure_optimizers(self) -> Any:
        return []  # the kernel takes the steps

    def training_step(self, data: StackDataModule, batch_idx: int) -> None:
        sgd = self._sgd(self.settings.rate_factor(self.current_epoch))

        def train(group: int) -> None:
            order = data.shuffled(group).astype(np.int64, copy=False)
            batch = int(min(data.batch_size, len(order)))
            train_epoch(*self._problem, sgd, order, batch, self._weights[group], self._velocity[group])

        self._for_groups(train, len(data.groups))

    def report(
        self, data: StackDataModule, samples: Sequence[np.ndarray], rows: Sequence[np.ndarray], observe: Observer
    ) -> None:
        def report_group(group: int) -> None:
            means = np.zeros(len(self.members))
            logits = np.empty((len(means), len(rows[group]), data.table.evidence.shape[1]), np.float32)
            score(*self._problem, samples[group].astype(np.int64), self._weights[group], means, _NO_LOGITS)
            score(*self._problem, rows[group].astype(np.int64), self._weights[group], _NO_MEANS, logits)
            observe(group, means, logits)

        self._for_groups(report_group, len(rows))
