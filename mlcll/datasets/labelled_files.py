"""Any fully labelled file, or several that belong together, as one table."""

from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from itertools import groupby
from pathlib import Path
from pkgutil import iter_modules
from typing import Any

import numpy as np
from scipy import sparse

from mlcll.core.errors import file_error, listed, require_choice
from mlcll.core.tables import SupervisedTable, compact
from mlcll.datasets import formats
from mlcll.datasets.formats import FileOptions
from mlcll.features.frame import Frame
from mlcll.features.picture_rows import Pictures
from mlcll.tables.text import file_ending


def _reader(path: Path, options: FileOptions) -> Any:
    """Return the module for the format that the user named, or that recognises the path, or that has its ending."""
    modules = [import_module(f"{formats.__name__}.{module.name}") for module in iter_modules(formats.__path__)]
    readers = {ending: module for module in modules for ending in module.ENDINGS}
    if options.format:
        require_choice("dataset.format", options.format, readers)
        return readers[options.format]
    for module in modules:
        if hasattr(module, "recognises") and module.recognises(path, options):
            return module
    if path.is_dir():
        return readers["parquet"]
    if file_ending(path) not in readers:
        raise file_error(path, f"has an unknown ending; set dataset.format to one of {listed(readers)}")
    return readers[file_ending(path)]


def _tables(paths: Sequence[Path], options: FileOptions) -> list[SupervisedTable]:
    kinds = groupby(paths, lambda path: _reader(path, options))
    return [table for reader, paths_of_kind in kinds for table in reader.read(list(paths_of_kind), options)]


def read_labelled(paths: Sequence[Path], options: FileOptions, split: str = "folds") -> SupervisedTable:
    """Return the rows of all the files, in order. If `split` is "given", the last file holds the test rows."""
    if split == "folds":
        return replace(_joined(paths, _tables(paths, options)), is_test=None)
    if len(paths) < 2:
        raise file_error(paths[0], "is one file, and split=given needs a training file and then a test file")
    if "train" in paths[-1].name.lower() and any("test" in path.name.lower() for path in paths[:-1]):
        raise file_error(paths[-1], "would be the test file, as it is the last; give the training file first")
    tables = _tables(paths, options)
    table = _joined(paths, tables)
    last = tables[-1]  # if it holds several files, its `is_test` tells the last file's rows
    n_test = len(last.labels) if last.is_test is None else last.is_test.sum()
    n_rows = len(table.labels)
    return replace(table, is_test=np.arange(n_rows) >= n_rows - n_test)


def require_used(paths: Sequence[Path], options: FileOptions) -> None:
    """Refuse a setting that none of these files' readers looks at."""
    readers = [_reader(path, options) for path in paths]
    all_options = vars(FileOptions())
    used = {"format", *(name for reader in readers for name in getattr(reader, "OPTIONS", all_options))}
    for name, value in vars(options).items():
        if value not in (None, [], ()) and name not in used:
            raise file_error(paths[0], f"is read as {readers[0].ENDINGS[0]}, which has no use for dataset.{name}")


def _joined(paths: Sequence[Path], tables: Sequence[SupervisedTable]) -> SupervisedTable:
    first = tables[0]
    if 0 in first.features.shape:
        raise file_error(paths[0], "has no rows or no feature columns")
    if len(tables) == 1:
        return first
    for path, table in zip(paths, tables, strict=False):
        if isinstance(table.features, Frame):
            raise file_error(path, "has text or category columns, so it can be joined only with files of its kind")
        if (table.label_names, table.features.shape[1]) != (first.label_names, first.features.shape[1]):
            raise file_error(path, f"does not have the same features and labels as {paths[0]}")
    parts = [table.features for table in tables]
    labels = np.vstack([table.labels for table in tables])
    are_pictures = [isinstance(part, Pictures) for part in parts]
    if any(are_pictures):
        if not all(are_pictures):
            raise file_error(paths[0], "and the other files must all have pictures, or none of them")
        return SupervisedTable(Pictures.joined(parts), labels, first.label_names)
    are_dense = all(isinstance(part, np.ndarray) for part in parts)
    features = compact(np.vstack(parts) if are_dense else sparse.vstack(list(map(sparse.csr_array, parts))))
    return SupervisedTable(features, labels, first.label_names)
