"""Loading a dataset from its entry in conf/dataset."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from mlcll.core.cache import cache_dir
from mlcll.core.errors import MlcllError, warn
from mlcll.core.tables import SupervisedTable, compact, stored_values
from mlcll.datasets.cache import feature_arrays
from mlcll.datasets.digits import load_digit_strips, load_single_digits
from mlcll.datasets.download import download
from mlcll.datasets.labelled_files import FileOptions, read_labelled, require_used
from mlcll.features.frame import Frame
from mlcll.features.picture_rows import Pictures


def _data_dir(given: str | Path | None) -> Path:
    return Path(given or os.environ.get("MLCLL_DATA") or cache_dir() / "data").expanduser()


def _catalogue_files(entry: Mapping[str, Any], folder: Path) -> list[Path]:
    """Return the paths of a dataset's files, downloading any that are missing."""
    paths = [folder / name for name in entry["files"]]
    if entry.get("or_file") and (folder / entry["or_file"]).is_file():
        return [folder / entry["or_file"]]
    for path in paths:
        if not path.is_file():
            download(entry["url"] + path.name, entry["files"][path.name], path)
    return paths


def _load_named(entry: Mapping[str, Any], data_dir: str | Path | None, split: str) -> SupervisedTable:
    n_rows, n_features, n_labels = entry["shape"]
    paths = _catalogue_files(entry, _data_dir(data_dir) / entry["folder"])
    table = read_labelled(paths, FileOptions(labels=-n_labels), split)
    shape = [*table.features.shape, len(table.label_names)]
    # One-hot encoding widens the features, so only fewer is a fault.
    if shape[0] != n_rows or shape[1] < n_features or shape[2] != n_labels:
        warn(f"{paths[0]}: rows, features and labels are {shape}, but the catalogue expects {entry['shape']}")
    if keep := entry.get("keep_features"):
        commonest = np.argsort(-(table.features != 0).sum(0), kind="stable")[:keep]
        return replace(table, features=compact(table.features[:, commonest]))
    return table


def dataset_paths(entry: Mapping[str, Any]) -> list[Path]:
    if not entry["path"]:
        raise MlcllError("dataset=file needs dataset.path, a file or a list of files")
    names = entry["path"] if isinstance(entry["path"], list) else [entry["path"]]
    return [Path(str(name)).expanduser() for name in names]


def load_dataset(entry: Mapping[str, Any], data_dir: str | Path | None = None, split: str = "folds") -> SupervisedTable:
    """Load the dataset that a config entry describes: a user's files, a catalogue dataset, or the digits."""
    if split == "given" and "path" not in entry and len(entry.get("files", ())) < 2:
        raise MlcllError(f"{entry['name']} comes with no test file of its own, which split=given needs")
    if "path" in entry:
        paths = dataset_paths(entry)
        options = FileOptions(**{field.name: entry[field.name] for field in fields(FileOptions) if field.name in entry})
        require_used(paths, options)
        table = read_labelled(paths, options, split)
    elif "files" in entry:
        table = _load_named(entry, data_dir, split)
    else:
        table = load_single_digits() if entry["name"] == "single_digits" else load_digit_strips()
    if isinstance(table.features, Frame | Pictures):
        missing = sum(column.count_missing() for column in table.features.columns)
    else:
        missing = int(np.isnan(stored_values(table.features)).sum())
    if missing:
        warn(f"{entry['name']}: {missing} missing feature values are imputed from each fold's training rows")
    return table


def content_hash(table: SupervisedTable) -> str:
    """Return a hash of a table's features, labels and given split."""
    if isinstance(table.features, Frame | Pictures):
        arrays = [column.values for column in table.features.columns]
    else:
        arrays = list(feature_arrays(table.features).values())
    digest = hashlib.sha256(repr(table.label_names).encode())
    for array in [*arrays, table.labels, *([] if table.is_test is None else [table.is_test])]:
        digest.update(repr(array.shape).encode())
        digest.update(repr(array.tolist()).encode() if array.dtype == object else np.ascontiguousarray(array).data)
    return digest.hexdigest()
