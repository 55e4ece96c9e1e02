"""Annotating and splitting data into training, validation and test parts."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import torch
from scipy import sparse

from mlcll.core.conf import conf_entry
from mlcll.core.errors import MlcllError, require_choice, require_integer, require_number, warn
from mlcll.core.evidence import Evidence
from mlcll.core.repeats import first_copies
from mlcll.core.scaling import ColumnScaling
from mlcll.core.seeds import child_seed
from mlcll.core.tables import SupervisedTable, as_matrix, stored_values
from mlcll.datasets.annotated import AnnotatedFolds
from mlcll.datasets.annotation import Annotation, default_labels
from mlcll.datasets.catalogue import load_dataset
from mlcll.datasets.folds import SPLITS, TrainingRows
from mlcll.features.frame import Frame
from mlcll.features.picture_rows import Pictures
from mlcll.features.recipe import fit_recipe, needs_recipe
from mlcll.lightning.loading import Part, targets_of
from mlcll.training.selection import hold_out
from mlcll.training.targets import dense_targets, kind_held


@dataclass(frozen=True)
class Splits:
    """The training, validation and test rows. Only `test` holds true labels. `seed` orders the training batches."""

    train: Part
    validation: Part | None
    test: Part | None
    seed: int
    label_names: tuple[Any, ...]
    kind: str  # of the evidence: "marks", "answers" or "named"
    scaling: ColumnScaling | None = None


def as_inputs(values: Any, name: str = "X") -> Any:
    """Return a float32 array of any shape, or a sparse matrix. A tensor keeps its type, so token ids stay integers."""
    if isinstance(values, torch.Tensor):
        return values
    try:
        inputs = as_matrix(values)
    except (TypeError, ValueError) as error:
        raise MlcllError(f"{name} must hold numbers ({error}); for other inputs, use a torch Dataset") from None
    if inputs.ndim < 2 or not np.isfinite(stored_values(inputs)).all():
        raise MlcllError(f"{name} must have a row of finite numbers for each example; fill in missing values first")
    return inputs


def as_truth(values: Any, n_rows: int) -> np.ndarray:
    labels = values.toarray() if sparse.issparse(values) else np.asarray(values)
    if labels.ndim != 2 or len(labels) != n_rows or not np.isin(labels, (0, 1)).all():
        raise MlcllError(
            f"true labels must be {n_rows} rows of 0 and 1, one column per label; got shape {labels.shape}"
        )
    return labels.astype(bool)


def _is_table(inputs: Any) -> bool:
    return isinstance(inputs, np.ndarray | sparse.csr_array) and inputs.ndim == 2


def _copies(inputs: Any) -> np.ndarray | None:
    """Return the index of each row's first copy, or None for a Dataset, whose inputs are not read to compare them."""
    if isinstance(inputs, torch.Tensor):
        inputs = inputs.detach().cpu().numpy()
    return first_copies(inputs.reshape(inputs.shape[0], -1)) if hasattr(inputs, "shape") else None


def with_validation(inputs: Any, targets: np.ndarray | None, fold: TrainingRows, share: float) -> Splits:
    """Hold `share` of the rows out. `targets` has every row's marks or answers, unless a Dataset brings its own."""
    require_number("validation", share, 0, 0.9)

    def part(rows: np.ndarray) -> Part:
        return Part(inputs, rows, None if targets is None else targets[rows])

    if not share:
        return Splits(part(fold.rows), None, None, fold.seed, (), "marks")
    train, held = hold_out(fold, _copies(inputs), share)
    if not len(train.rows):
        raise MlcllError("there are too few distinct rows with evidence to hold some out; set validation=0")
    return Splits(part(train.rows), part(held), None, train.seed, (), "marks")


def scaled_inputs(inputs: Any, rows: np.ndarray, scaling: str) -> tuple[Any, ColumnScaling | None]:
    if scaling == "none":
        return inputs, None
    if not _is_table(inputs):
        raise MlcllError("scaling needs features of shape (n, D), in a NumPy array or a sparse matrix")
    fitted = ColumnScaling.fit(inputs[rows], scaling)
    return fitted.transform(inputs), fitted


def of_evidence(inputs: Any, evidence: Evidence, fold: TrainingRows, validation: float) -> Splits:
    """Split the fold's rows that have evidence into a training part and a validation part."""
    if len(evidence.kinds - {"offers"}) > 1 and kind_held(evidence) != "answers":
        raise MlcllError("a loss takes one kind of evidence, but the data has several; method auto takes them together")
    splits = with_validation(inputs, dense_targets(evidence), fold.informed(evidence), validation)
    return dataclasses.replace(splits, kind=kind_held(evidence))


def annotation_for(dataset: Any, given: Any, n_labels: int) -> Annotation:
    """Return the `Annotation` that a name, a mapping of settings or None stands for."""
    if isinstance(given, Annotation):
        return given
    settings: dict[str, Any] = {}
    if isinstance(given, Mapping):
        settings.update(given)
    elif given:
        settings["name"] = given
    defaults: dict[str, Any] = {"labels": default_labels(settings.get("name"))}
    try:
        annotation = Annotation(**defaults | conf_entry("annotation", settings.get("name", Annotation.name)) | settings)
    except TypeError:
        raise MlcllError(f"annotation has the settings {', '.join(vars(Annotation()))}; got {given!r}") from None
    return annotation.for_dataset(conf_entry("dataset", dataset) if isinstance(dataset, str) else {}, n_labels)


def _read_users_data(dataset: Any) -> tuple[Any, np.ndarray, tuple[Any, ...]]:
    """Return the inputs, the true labels and the labels' names, from a pair (X, Y) or a Dataset."""
    if isinstance(dataset, tuple) and len(dataset) == 2:
        inputs = as_inputs(dataset[0])
        labels = as_truth(dataset[1], inputs.shape[0])
        return inputs, labels, tuple(getattr(dataset[1], "columns", range(labels.shape[1])))
    if not hasattr(dataset, "__getitem__") or not hasattr(dataset, "__len__") or hasattr(dataset, "shape"):
        raise MlcllError("dataset must be a catalogue name, a pair (X, Y), or a Dataset of (x, true labels)")
    labels = as_truth(targets_of(dataset), len(dataset))
    return dataset, labels, tuple(range(labels.shape[1]))


def _read_further_rows(dataset: Any, name: str, n_labels: int) -> tuple[Any, np.ndarray]:
    """Return the inputs and the true labels of test or validation rows, which must have `n_labels` labels."""
    inputs, truth, _ = _read_users_data(dataset)
    if truth.shape[1] != n_labels:
        raise MlcllError(f"{name} has {truth.shape[1]} labels, and dataset has {n_labels}")
    return inputs, truth


def _joined(inputs: Any, others: Any) -> Any:
    """Return the rows of `inputs` followed by those of `others`."""
    if not hasattr(inputs, "shape") and not hasattr(others, "shape"):
        return torch.utils.data.ConcatDataset([inputs, others])
    if type(inputs) is not type(others) or inputs.shape[1:] != others.shape[1:]:
        raise MlcllError("test must be of the same type as dataset, and have the same columns")
    if isinstance(inputs, torch.Tensor):
        return torch.cat([inputs, others])
    return sparse.vstack([inputs, others]) if sparse.issparse(inputs) else np.vstack([inputs, others])


def labelled(dataset: Any, test: Any, split: str, data_dir: Any) -> SupervisedTable:
    """Return the dataset, given in any of its forms, as a table. The table's features may be a torch Dataset."""
    require_choice("split", split, SPLITS)
    if isinstance(dataset, SupervisedTable):
        return dataset
    if isinstance(dataset, str):
        if dataset == "file" or test is not None:
            raise MlcllError("for your own data, pass (X, Y) or a Dataset in place of a name")
        return load_dataset(conf_entry("dataset", dataset), data_dir, split)
    inputs, labels, names = _read_users_data(dataset)
    if test is None:
        if split == "given":
            raise MlcllError('split="given" needs a catalogue name, or test=(X_test, Y_test)')
        return SupervisedTable(inputs, labels, names)
    test_inputs, test_labels = _read_further_rows(test, "test", labels.shape[1])
    is_test = np.arange(len(labels) + len(test_labels)) >= len(labels)
    return SupervisedTable(_joined(inputs, test_inputs), np.vstack([labels, test_labels]), names, is_test)


def _take(inputs: Any, rows: np.ndarray) -> Any:
    return inputs[rows] if hasattr(inputs, "shape") else torch.utils.data.Subset(inputs, rows.tolist())


def annotate(
    table: SupervisedTable, annotation: Annotation, seed: int, n_folds: int, shuffle: bool, group_repeats: bool
) -> AnnotatedFolds:
    """Simulate the evidence, and split the rows into folds."""
    require_integer("seed", seed, 0)
    protocol: dict[str, Any] = {"shuffle": shuffle, "group_repeats": group_repeats}
    if _is_table(table.features) or isinstance(table.features, Frame | Pictures):
        return AnnotatedFolds.of(table, annotation, seed, n_folds, **protocol)
    if annotation.kind == "suggestions":
        raise MlcllError("suggestions come from a weak tagger, which needs features of shape (n, D)")
    return AnnotatedFolds.of(table, annotation, seed, n_folds, **protocol, take=_take, find_copies=_copies)


def of_fold(
    whole: SupervisedTable,
    annotated: AnnotatedFolds,
    fold: int,
    seed: int,
    validation: Any,
    scaling: str,
    keeps_test_rows: bool,
) -> Splits:
    """Return one fold's parts, imputed and scaled by its training rows.

    `validation` is a share of the training rows, or a dataset of further rows. With `keeps_test_rows`, a given test
    set is used whole, including the rows that annotation dropped.
    """
    require_integer("fold", fold, 0)
    if fold >= len(annotated.folds):
        raise MlcllError(f"fold must be from 0 to {len(annotated.folds) - 1}, got {fold}")
    kept = annotated.table
    train = annotated.folds[fold].train
    test = annotated.folds[fold].test
    columns = list(map(whole.label_names.index, kept.label_names))
    inputs = kept.features
    recipe = fit_recipe(inputs[train.rows]) if _is_table(inputs) and needs_recipe(inputs) else None
    inputs, fitted = scaled_inputs(recipe.transform(inputs) if recipe else inputs, train.rows, scaling)

    def prepared(others: Any) -> Any:
        others = recipe.transform(others) if recipe else others
        return fitted.transform(others) if fitted else others

    share = float(validation) if isinstance(validation, Real) else 0
    splits = of_evidence(inputs, annotated.evidence_for(train), train, share)
    if not isinstance(validation, Real):
        others, truth = _read_further_rows(validation, "validation", len(whole.label_names))
        held = SupervisedTable(others, truth[:, columns], kept.label_names)
        drawn = dataclasses.replace(annotated.annotation, budget=None).simulate(held, child_seed(seed, "validation"))
        rows = np.flatnonzero(drawn.informed)
        splits = dataclasses.replace(splits, validation=Part(prepared(others), rows, dense_targets(drawn)[rows]))
    test_part = Part(inputs, test, kept.labels[test])
    if keeps_test_rows and whole.is_test is not None:
        test = np.flatnonzero(whole.is_test)
        test_part = Part(prepared(whole.features), test, whole.labels[test][:, columns])
    elif keeps_test_rows and len(kept.labels) < len(whole.labels):
        dropped = len(whole.labels) - len(kept.labels)
        warn(f"{dropped} rows are left out, as they have none of the {len(columns)} labels kept, or all of them")
    return dataclasses.replace(splits, test=test_part, label_names=kept.label_names, scaling=fitted)
