"""Parsed tables, kept under a hash of the files' content."""

import hashlib
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from scipy import sparse

from mlcll.core.cache import cache_dir, trim
from mlcll.core.conf import PACKAGE
from mlcll.core.errors import MlcllError
from mlcll.core.files import atomic_file
from mlcll.core.tables import SupervisedTable, as_matrix
from mlcll.features.frame import Frame
from mlcll.tables.text import open_binary

_VERSION = 1
_READERS = ("core", "datasets", "evidence", "features", "tables")


def _key(paths: Sequence[Path], options: object) -> str:
    """Return a hash of the options, the files and the readers' source, so that a mended reader parses again."""
    digest = hashlib.sha256(repr(options).encode())
    files = []
    for path in paths:
        if path.is_dir():
            contents = sorted(path.rglob("*"))
            # The names count too, since a Parquet partition's values are in its folder's name.
            digest.update(repr([entry.relative_to(path) for entry in contents]).encode())
            files += [entry for entry in contents if not entry.is_dir()]
        else:
            files.append(path)
    reader_sources = sorted(source for package in _READERS for source in (PACKAGE / package).rglob("*.py"))
    for path in [*files, *reader_sources]:
        with open_binary(path) as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:32]


def feature_arrays(features: np.ndarray | sparse.csr_array) -> dict[str, np.ndarray]:
    if isinstance(features, np.ndarray):
        return {"dense": features}
    return {part: np.asarray(getattr(features, part)) for part in ("data", "indices", "indptr", "shape")}


def _load(path: Path) -> SupervisedTable:
    with open(path, "rb") as file, np.load(file, allow_pickle=False) as arrays:
        if "dense" in arrays:
            features = arrays["dense"]
        else:
            parts = arrays["data"], arrays["indices"], arrays["indptr"]
            features = as_matrix(sparse.csr_array(parts, shape=tuple(arrays["shape"])))
        return SupervisedTable(features, arrays["labels"], tuple(map(str, arrays["names"])), arrays.get("is_test"))


def cached(paths: Sequence[Path], options: object, parse: Callable[[], SupervisedTable]) -> SupervisedTable:
    """Return the table that `parse` gives, from the cache if these files were parsed with these options before."""
    path = cache_dir() / f"parsed-v{_VERSION}" / f"{_key(paths, options)}.npz"
    with suppress(Exception):  # absent or damaged, in whatever way: parse again
        table = _load(path)
        trim(path.parent.glob("*.npz"), path)
        return table
    with warnings.catch_warnings(record=True, action="always") as raised:
        table = parse()
    for warning in raised:
        warnings.warn(warning.message, stacklevel=2)
    # A file that drew a warning should draw it every time.
    if not raised and not isinstance(table.features, Frame):
        arrays = feature_arrays(table.features) | {"labels": table.labels, "names": np.array(table.label_names)}
        if table.is_test is not None:
            arrays["is_test"] = table.is_test
        with suppress(MlcllError), atomic_file(path, "wb") as file:  # a read-only cache is no fault
            np.savez(file, allow_pickle=False, **arrays)
        trim(path.parent.glob("*.npz"), path)
    return table
