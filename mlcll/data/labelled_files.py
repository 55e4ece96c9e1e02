"""Any fully labelled file, or several that belong together, as one table."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from mlcll.data.cache import cached
from mlcll.data.frame import Frame
from mlcll.data.readers.arff import find_xml, read_arff
from mlcll.data.readers.arrays import read_mat, read_npz
from mlcll.data.readers.labelled_sheet import read_labelled_sheet
from mlcll.data.readers.libsvm import read_libsvm
from mlcll.data.tables import SupervisedTable, compact
from mlcll.errors import file_error, listed, require_choice

_FORMATS = {"arff": "arff", "npz": "npz", "mat": "mat"}
_FORMATS |= dict.fromkeys(("csv", "tsv", "xlsx"), "csv")
_FORMATS |= dict.fromkeys(("svm", "libsvm", "svmlight", "txt"), "libsvm")


@dataclass(frozen=True)
class FileOptions:
    format: str | None = None
    labels: Any = None
    xml: str | None = None
    ignore: Sequence[str] = ()
    label_separator: str | None = None
    decimal: str | None = None


def _format(path: Path, declared: str | None) -> str:
    if declared:
        require_choice("dataset.format", declared, _FORMATS)
    ending = declared or path.name.lower().removesuffix(".gz").removesuffix(".bz2").rpartition(".")[2]
    if ending not in _FORMATS:
        raise file_error(path, f"has an unknown ending; set dataset.format to one of {listed(_FORMATS)}")
    return _FORMATS[ending]


def _read_one(path: Path, options: FileOptions) -> SupervisedTable:
    kind = _format(path, options.format)
    if kind == "arff":
        if not isinstance(options.labels, int | None):
            raise file_error(path, f"dataset.labels must be a count for an ARFF file, got {options.labels!r}")
        xml = Path(options.xml) if options.xml else find_xml(path)
        labels = xml if options.labels is None else options.labels
        sources = [path, labels] if isinstance(labels, Path) else [path]
        return cached(sources, (kind, options.labels), lambda: read_arff(path, labels))
    if kind == "csv":
        if options.decimal is not None:
            require_choice("dataset.decimal", options.decimal, ".,")
        ignore = [options.ignore] if isinstance(options.ignore, str) else list(map(str, options.ignore))
        settings = options.labels, ignore, options.label_separator, options.decimal
        return cached([path], (kind, settings), lambda: read_labelled_sheet(path, *settings))
    return cached([path], kind, lambda: read_mat(path)) if kind == "mat" else read_npz(path)


def read_labelled(paths: Sequence[Path], options: FileOptions) -> SupervisedTable:
    if _format(paths[0], options.format) == "libsvm":
        tables = [cached(paths, "libsvm", lambda: read_libsvm(paths))]
    else:
        tables = [_read_one(path, options) for path in paths]
    first = tables[0]
    if 0 in first.features.shape:
        raise file_error(paths[0], "has no rows or no feature columns")
    if len(tables) == 1:
        return first
    for path, table in zip(paths, tables, strict=True):
        if isinstance(table.features, Frame):
            raise file_error(path, "has text or category columns, so it cannot be joined; give one file")
        if (table.label_names, table.features.shape[1]) != (first.label_names, first.features.shape[1]):
            raise file_error(path, f"does not have the same features and labels as {paths[0]}")
    features = compact(sparse.vstack([sparse.csr_array(table.features) for table in tables]))
    return SupervisedTable(features, np.vstack([table.labels for table in tables]), first.label_names)
