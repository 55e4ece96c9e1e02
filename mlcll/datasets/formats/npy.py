"""NumPy .npy files, which hold one array each: the features in `dataset.path`, and their labels in `dataset.labels`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mlcll.core.errors import MlcllError, file_error
from mlcll.core.tables import SupervisedTable
from mlcll.datasets.formats import FileOptions
from mlcll.datasets.formats.arrays import table_of_arrays
from mlcll.tables.text import open_binary

ENDINGS = ("npy",)
OPTIONS = ("labels",)


def read_array(path: Path) -> np.ndarray:
    with open_binary(path) as file:
        try:
            array = np.lib.format.read_array(file, allow_pickle=False)
        except MlcllError:
            raise
        except Exception as error:  # NumPy's header parser and the decompressors each raise their own
            raise file_error(path, f"is not a readable array of plain numbers ({error})") from error
    if array.ndim != 2 or array.dtype.kind not in "biuf":
        raise file_error(path, f"must be a matrix of numbers, a row for each example; got {array.dtype} {array.shape}")
    return array


def read(paths: Sequence[Path], options: FileOptions) -> list[SupervisedTable]:
    names = [options.labels] if isinstance(options.labels, str) else options.labels
    if not isinstance(names, list | tuple) or len(names) != len(paths):
        raise file_error(
            paths[0], "holds features alone; give dataset.labels an .npy file of 0 and 1 for each such file"
        )
    pairs = zip(paths, (Path(str(name)).expanduser() for name in names), strict=True)
    return [
        table_of_arrays(f"{path} with {label_path}", {"X": read_array(path), "Y": read_array(label_path)}, False)
        for path, label_path in pairs
    ]
