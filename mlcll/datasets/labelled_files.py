"""Any fully labelled file, or several that belong together, as one table."""

from collections.abc import Sequence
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
from mlcll.tables.text import file_ending


def _reader(path: Path, options: FileOptions) -> Any:
    modules = [import_module(f"{formats.__name__}.{module.name}") for module in iter_modules(formats.__path__)]
    readers = {ending: module for module in modules for ending in module.ENDINGS}
    if options.format:
        require_choice("dataset.format", options.format, readers)
        return readers[options.format]
    if path.is_dir():
        return readers["parquet"]
    for module in modules:
        if hasattr(module, "recognises") and module.recognises(path, options):
            return module
    if file_ending(path) not in readers:
        raise file_error(path, f"has an unknown ending; set dataset.format to one of {listed(readers)}")
    return readers[file_ending(path)]


def read_labelled(paths: Sequence[Path], options: FileOptions) -> SupervisedTable:
    """The rows of all the files, in order."""
    kinds = groupby(paths, lambda path: _reader(path, options))
    tables = [table for reader, own in kinds for table in reader.read(list(own), options)]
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
    features = compact(sparse.vstack([sparse.csr_array(table.features) for table in tables]))
    return SupervisedTable(features, np.vstack([table.labels for table in tables]), first.label_names)
