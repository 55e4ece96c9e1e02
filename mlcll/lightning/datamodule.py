"""The LightningDataModule: annotation, the fold and a validation split."""

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
from lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader

from mlcll.core.errors import MlcllError, require_integer
from mlcll.core.evidence import Evidence
from mlcll.datasets.annotation import Annotation
from mlcll.datasets.folds import TrainingRows
from mlcll.evidence.answer_arrays import read_answer_array
from mlcll.evidence.label_arrays import read_marks
from mlcll.lightning import splits as splitting
from mlcll.lightning.loading import Batches, Part, ShuffledBatches
from mlcll.lightning.safe_loading import LoadsSafely
from mlcll.training.settings import TrainingSettings


def _all_rows(dataset: Any, name: str) -> Part:
    """Return every row of a Dataset as a `Part`. `name` is the argument that an error should blame."""
    if not hasattr(dataset, "__len__") or not len(dataset) or not isinstance(dataset[0], tuple | list):
        raise MlcllError(f"{name} must be a Dataset with a length, whose items are pairs (x, K values of 0 and 1)")
    return Part(dataset, np.arange(len(dataset)))


class ComplementaryDataModule(LoadsSafely, LightningDataModule):
    """Simulates annotation on fully labelled data, and serves one fold. For real evidence, see `from_arrays`.

    A batch is `(x, target)`, with a target of shape (B, K). In training and validation it is a mask of marks or of
    named labels, or the answers: 1 for yes, 0 for no and NaN where nobody was asked. Only test batches hold true
    labels. `train.py` gets its marks and folds from this class, so the same seed gives the same ones.

    Args:
        dataset: A catalogue name, a pair `(X, Y)` of shapes (n, ...) and (n, K), or a Dataset of `(x, y)`. If
            that has an (n, K) attribute `targets` or `labels`, its items are read only when a batch needs them.
        fold: The fold whose rows are the test rows, from 0. With None it serves no batches, and only
            `annotated` is set: `train.py` gives that to its engine, which trains on every fold.
        seed: Sets the marks, the folds and the order of the batches.
        annotation: A name, such as `"questions"`, or settings, such as `{"count": 3}`. By default a row gets one mark,
            and a catalogue dataset keeps its 15 commonest labels. Your own data keeps all, unless `labels` is set.
        folds: The number of folds.
        shuffle: Whether rows are shuffled before they are dealt into folds.
        group_repeats: Whether copies of a row share a fold.
        split: `given` keeps a catalogue dataset's own training and test files, in place of folds.
        test: The same for your own data: the test rows, in the form of `dataset`.
        validation: The share of the training rows that is held out, with their marks. 0 for none. Or rows of their
            own, in the form of `dataset`, which get simulated evidence too.
        scaling: `none`, `standard` or `range`, fitted on the training rows.
        batch_size: The number of rows in a step, over all devices together.
        num_workers: Processes that load batches.
        collate_fn: Maps a list of `(x, target)` to a batch `(inputs, targets)`, as for a DataLoader.
        pin_memory: As for a DataLoader.
        data_dir: Where catalogue datasets are kept.

    Attributes:
        annotated: Every fold, and the simulated evidence, if it was simulated here.
        num_labels: K.
        label_names: The K labels, in the order of the columns.
        scaling: None, or the fitted scaling: give new rows (n, D) to its `transform` before the network.

    Examples:
        >>> data = ComplementaryDataModule("digits", fold=0, seed=0)
        >>> data.num_labels
        10
    """

    def __init__(
        self,
        dataset: Any,
        fold: int | None = 0,
        seed: int = 0,
        *,
        annotation: str | Mapping[str, Any] | Annotation | None = None,
        folds: int = 10,
        shuffle: bool = True,
        group_repeats: bool = True,
        split: str = "folds",
        test: Any = None,
        validation: Any = 0.2,
        scaling: str = "none",
        batch_size: int = TrainingSettings.batch_size,
        num_workers: int = 0,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        pin_memory: bool = False,
        data_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        super().__init__()
        require_integer("batch_size", batch_size, 1)
        require_integer("num_workers", num_workers, 0)
        self.batch_size = batch_size
        self.num_workers = num_workers
        self.collate_fn = collate_fn
        self.pin_memory = pin_memory
        self._resumed: dict[str, int] = {}
        if isinstance(dataset, splitting.Splits):
            self._serve(dataset)
            return
        table = splitting.labelled(dataset, test, split, data_dir)
        process = splitting.annotation_for(dataset, annotation, len(table.label_names))
        self.annotated = splitting.annotate(table, process, seed, folds, shuffle, group_repeats)
        if fold is not None:
            is_users_data = not isinstance(dataset, str)
            self._serve(splitting.of_fold(table, self.annotated, fold, seed, validation, scaling, is_users_data))

    def _serve(self, splits: splitting.Splits) -> None:
        self._splits = splits
        self.label_names = splits.label_names
        self.num_labels = len(splits.label_names)
        self.evidence_kind = splits.kind
        self.scaling = splits.scaling
        # Lightning expects validation batches whenever this method exists, so it is removed when there are none.
        if splits.validation is None:
            self.val_dataloader = None  # type: ignore[assignment, method-assign]

    @classmethod
    def from_arrays(
        cls,
        X: Any,
        C: Any = None,
        *,
        answers: Any = None,
        named: Any = None,
        labels: Sequence[Any] | None = None,
        test: tuple[Any, Any] | None = None,
        validation: float = 0.2,
        seed: int = 0,
        **loading: Any,
    ) -> "ComplementaryDataModule":
        """Make a data module from arrays of inputs and real evidence. Rows without evidence are left out.

        Args:
            X: (n, ...), dense or sparse. A tensor keeps its type, and anything else becomes float32.
            C: The marks: a mask (n, K), a label a row, or a list of labels a row.
            answers: In place of `C`: (n, K), with 1 for yes, 0 for no and NaN where nobody was asked.
            named: In place of `C`, and in its forms: labels that the rows have, such as one each.
            labels: The K labels, if `C` names them. By default those that occur, sorted.
            test: Inputs (m, ...) and their true labels (m, K), for `Trainer.test`.
            validation: The share of the rows that is held out. 0 for none.
            seed: Sets that split and the order of the batches.
            **loading: `batch_size`, `num_workers`, `collate_fn` and `pin_memory`.
        """
        inputs = splitting.as_inputs(X)
        if sum(argument is not None for argument in (C, answers, named)) != 1:
            raise MlcllError("give exactly one kind of evidence: the marks C, answers, or named")
        if answers is not None:
            evidence, label_names = read_answer_array(answers, inputs.shape[0], labels)
        else:
            mask, label_names = read_marks(named if C is None else C, inputs.shape[0], labels)
            evidence = Evidence.of(named=mask) if C is None else Evidence.of(mask)
        splits = splitting.of_evidence(inputs, evidence, TrainingRows(np.arange(inputs.shape[0]), seed), validation)
        if test is not None:
            test_inputs = splitting.as_inputs(test[0], "the test inputs")
            n_test = test_inputs.shape[0]
            test_part = Part(test_inputs, np.arange(n_test), splitting.as_truth(test[1], n_test))
            splits = dataclasses.replace(splits, test=test_part)
        return cls(dataclasses.replace(splits, label_names=tuple(label_names.tolist())), **loading)

    @classmethod
    def from_dataset(
        cls,
        dataset: Any,
        *,
        test: Any = None,
        validation: Any = 0.2,
        answers: bool = False,
        named: bool = False,
        seed: int = 0,
        **loading: Any,
    ) -> "ComplementaryDataModule":
        """Make a data module from any torch Dataset. Items are read only when a batch needs them.

        Args:
            dataset: Items `(x, mask)`, with a mask of shape (K,). `x` is a tensor, or a dict of the network's keywords.
            test: A Dataset of `(x, true labels)`, for `Trainer.test`.
            validation: The share of the rows that is held out, or a Dataset like the first.
            answers: Whether the items hold answers (1, 0 or NaN) in place of a mask.
            named: Whether their masks are of labels that the rows have, in place of marks.
            seed: Sets the split and the order of the batches.
            **loading: `batch_size`, `num_workers`, `collate_fn` and `pin_memory`.
        """
        rows = _all_rows(dataset, "dataset").rows
        is_given = hasattr(validation, "__getitem__")
        splits = splitting.with_validation(dataset, None, TrainingRows(rows, seed), 0 if is_given else validation)
        kind_of_mask = "named" if named else "marks"
        splits = dataclasses.replace(
            splits,
            validation=_all_rows(validation, "validation") if is_given else splits.validation,
            test=None if test is None else _all_rows(test, "test"),
            label_names=tuple(range(np.size(np.asarray(dataset[0][1])))),
            kind="answers" if answers else kind_of_mask,
        )
        return cls(splits, **loading)

    @property
    def num_features(self) -> int:
        """The number of values in one input: D, for features of shape (n, D)."""
        inputs = dataclasses.replace(self._splits.train, collate_fn=self.collate_fn)[np.arange(1)][0]
        if not hasattr(inputs, "numel"):
            raise MlcllError("num_features is defined only where an input is one tensor")
        return int(inputs.numel())

    def _rank_and_world_size(self) -> tuple[int, int]:
        return (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)

    def _loader(self, part: Part, batches: Batches) -> DataLoader:
        options: Any = {"num_workers": self.num_workers, "pin_memory": self.pin_memory}
        part = dataclasses.replace(part, collate_fn=self.collate_fn)
        return DataLoader(part, None, sampler=batches, generator=batches.workers_seed, **options)

    def _in_order(self, part: Part | None) -> DataLoader:
        if part is None:
            raise MlcllError("this data has no test rows; pass test=... where it is made")
        return self._loader(part, Batches(part, self.batch_size, *self._rank_and_world_size()))

    def number_training_rows(self) -> Tensor:
        """Make each training batch end with the indices of its rows, and return all training rows' (n, K) evidence."""
        self._splits = dataclasses.replace(
            self._splits, train=dataclasses.replace(self._splits.train, is_numbered=True)
        )
        return self._splits.train.all_targets()

    def train_dataloader(self) -> DataLoader:
        """Return shuffled batches of inputs and evidence."""
        passes = count()

        def position() -> tuple[int, int]:
            """Return the epoch that is starting, and how many of its batches a resumed run has already taken."""
            if not self.trainer:
                return next(passes), 0
            if self._resumed.get("step") == self.trainer.global_step:
                return self._resumed["epoch"], self._resumed["done"]
            return self.trainer.current_epoch, 0

        part = self._splits.train
        return self._loader(
            part, ShuffledBatches(part, self.batch_size, *self._rank_and_world_size(), self._splits.seed, position)
        )

    def val_dataloader(self) -> DataLoader:
        """Return the held-out training rows, with their evidence."""
        return self._in_order(self._splits.validation)

    def test_dataloader(self) -> DataLoader:
        """Return the test rows, with their true labels."""
        return self._in_order(self._splits.test)

    def predict_dataloader(self) -> DataLoader:
        """Return the test rows, as `test_dataloader` does."""
        return self.test_dataloader()

    def state_dict(self) -> dict[str, Any]:
        """Return the next batch's position, so that a checkpoint from the middle of an epoch resumes there."""
        if not self.trainer:
            return {}
        loop: Any = self.trainer.fit_loop
        epochs = loop.epoch_progress.current
        batches = loop.epoch_loop.batch_progress
        step = self.trainer.global_step
        if epochs.processed == epochs.started or batches.is_last_batch:  # the epoch is over
            return {"step": step, "epoch": epochs.started, "done": 0}
        return {"step": step, "epoch": epochs.processed, "done": batches.current.processed}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Resume from the position that `state_dict` returned."""
        self._resumed = state_dict
