"""NumPy .npz and MATLAB .mat files."""

import io
import subprocess
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from mlcll.core.errors import MlcllError, file_error, listed
from mlcll.core.tables import FLOAT32_MAX, SupervisedTable, check_size, compact, dense, stored_values
from mlcll.datasets.cache import cached
from mlcll.datasets.formats import FileOptions
from mlcll.tables.text import open_binary

ENDINGS = ("npz", "mat")
OPTIONS = ()
_FEATURE_KEYS = ("X", "x", "features", "data")
_LABEL_KEYS = ("Y", "y", "labels", "target")

# SciPy's compiled reader can crash on a damaged file, so it runs in a process of its own.
_MAT_TO_NPZ = """
import io, sys, numpy, scipy.io, scipy.sparse
arrays = {}
for name, value in scipy.io.loadmat(io.BytesIO(sys.stdin.buffer.read())).items():
    if scipy.sparse.issparse(value):
        value = value.tocsr()
        arrays |= {f"{name}_{part}": getattr(value, part) for part in ("data", "indices", "indptr", "shape")}
    elif isinstance(value, numpy.ndarray) and value.dtype.kind in "biuf":
        arrays[name] = value
converted = io.BytesIO()
numpy.savez(converted, **arrays)
sys.stdout.buffer.write(converted.getvalue())
"""


def _matrix(path: Path, arrays: Mapping[str, Any], keys: tuple[str, ...]) -> Any:
    """Return the dense or sparse matrix that is stored under the first of these keys that the file has."""
    for key in keys:
        # scipy.sparse.save_npz writes the parts of a CSR matrix with no prefix.
        prefix = "" if key == "data" and "indptr" in arrays else f"{key}_"
        if prefix + "indptr" in arrays:
            parts = tuple(arrays[prefix + part] for part in ("data", "indices", "indptr"))
            matrix = sparse.csr_array(parts, shape=tuple(arrays[prefix + "shape"]))
            matrix.check_format(full_check=True)
        elif key in arrays:
            matrix = arrays[key]
        else:
            continue
        if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
            raise file_error(path, f"{key!r} must be a matrix of numbers, got {matrix.dtype} {matrix.shape}")
        return matrix
    raise file_error(path, f"has no array named one of {listed(keys)}; it has {listed(arrays) or 'none'}")


def table_of_arrays(path: Any, arrays: Mapping[str, Any], labels_in_rows: bool) -> SupervisedTable:
    """Return the table that named arrays hold. `labels_in_rows` says which way a square label matrix lies."""
    features = _matrix(path, arrays, _FEATURE_KEYS)
    labels = _matrix(path, arrays, _LABEL_KEYS)
    n_rows = features.shape[0]
    if labels.shape[1] == n_rows and (labels_in_rows or labels.shape[0] != n_rows):
        labels = labels.T
    if labels.shape[0] != n_rows:
        raise file_error(path, f"the features are {features.shape} but the labels are {labels.shape}")
    check_size(path, n_rows, features.shape[1], labels.shape[1])
    labels = dense(labels)
    bad_rows = np.flatnonzero(~np.isin(labels, (-1, 0, 1)).all(1))
    if len(bad_rows):
        raise file_error(path, f"row {bad_rows[0] + 1} has a label that is not 1, 0 or -1")
    values = stored_values(features)
    if values.dtype.kind == "f" and (np.abs(values) > FLOAT32_MAX).any():
        row = (abs(features) > FLOAT32_MAX).nonzero()[0][0]
        raise file_error(path, f"row {row + 1} has a feature that is infinite or too large")
    names = arrays.get("label_names", np.arange(labels.shape[1]))
    if names.shape != (labels.shape[1],):
        raise file_error(path, f"label_names has shape {names.shape} for {labels.shape[1]} labels")
    return SupervisedTable(compact(features), labels > 0, tuple(map(str, names)))


def _read_archive(path: Path, file: Any, labels_in_rows: bool) -> SupervisedTable:
    try:
        with np.load(file, allow_pickle=False) as arrays:
            return table_of_arrays(path, arrays, labels_in_rows)
    except MlcllError:
        raise
    except Exception as error:  # zip, zlib and NumPy's header parser each raise their own
        raise file_error(path, f"is not a readable archive of plain arrays ({error})") from error


def read_npz(path: Path) -> SupervisedTable:
    with open_binary(path) as file:
        return _read_archive(path, file, labels_in_rows=False)


def read_mat(path: Path) -> SupervisedTable:
    with open_binary(path) as file:
        content = file.read()
    if content.startswith(b"MATLAB 7.3"):
        raise file_error(path, "is a MATLAB 7.3 file; save it again with the -v7 option")
    done = subprocess.run([sys.executable, "-P", "-c", _MAT_TO_NPZ], input=content, capture_output=True)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2] or "the reader crashed"
        raise file_error(path, f"is not a readable MATLAB file ({cause})")
    return _read_archive(path, io.BytesIO(done.stdout), labels_in_rows=True)


def read(paths: Sequence[Path], options: FileOptions) -> list[SupervisedTable]:
    is_mat = options.format == "mat" if options.format else ".mat" in map(str.lower, paths[0].suffixes)
    return [cached([path], "mat", partial(read_mat, path)) if is_mat else read_npz(path) for path in paths]
