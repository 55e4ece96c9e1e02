"""The model file: a zip of one JSON document and plain .npy arrays. Nothing in it is ever run."""

import importlib
import json
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mlcll import __version__
from mlcll.data.recipe import Recipe
from mlcll.data.storable import Storable, flatten, restore
from mlcll.errors import MlcllError, file_error
from mlcll.files import atomic_file
from mlcll.methods.base import Scorer
from mlcll.methods.floor import ConstantScorer

FORMAT = "mlcll-model"
VERSION = 1
_DOCUMENT = "model.json"
# Where each kind of scorer is defined. Imported on demand, as some bring in scikit-learn.
_SCORER_MODULES = {
    "auto": "mlcll.methods.auto.method",
    "constant": "mlcll.methods.floor",
    "lift": "mlcll.methods.lift",
    "mlknn": "mlcll.methods.mlknn",
    "network": "mlcll.methods.network_scorer",
}


@dataclass(frozen=True)
class Tagger(Storable, tag="tagger"):
    method: str
    labels: tuple[str, ...]
    id_column: str | None
    label_separator: str | None
    recipe: Recipe
    scorer: Scorer
    floor: ConstantScorer


def save_tagger(tagger: Tagger, path: Path) -> None:
    arrays: dict[str, np.ndarray] = {}
    document = {"format": FORMAT, "version": VERSION, "written_by": __version__, "model": flatten(tagger, arrays)}
    with atomic_file(path, "wb") as file, zipfile.ZipFile(file, "w") as archive:
        # A ZipInfo has a fixed date, so equal models give equal files.
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), json.dumps(document))
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def _read(path: Path, archive: zipfile.ZipFile) -> Tagger:
    document = json.loads(archive.read(_DOCUMENT))
    if document["format"] != FORMAT:
        raise ValueError(f"its format is {document['format']!r}")
    if document["version"] > VERSION:
        cause = f"has format version {document['version']}, and this mlcll reads up to {VERSION}; upgrade mlcll"
        raise file_error(path, cause)
    arrays = {}
    for name in archive.namelist():
        if name.endswith(".npy"):
            with archive.open(name) as member:
                arrays[name.removesuffix(".npy")] = np.lib.format.read_array(member, allow_pickle=False)
                member.read()  # reaching the end is what verifies the checksum
    importlib.import_module(_SCORER_MODULES[document["model"]["fields"]["scorer"]["type"]])
    tagger = restore(document["model"], arrays)
    if not isinstance(tagger, Tagger) or len(tagger.labels) != len(tagger.floor.values):
        raise ValueError("its parts do not fit together")
    return tagger


def load_tagger(path: Path) -> Tagger:
    if not path.is_file():
        raise file_error(path, "there is no such model file")
    try:
        with zipfile.ZipFile(path) as archive:
            return _read(path, archive)
    except MlcllError:
        raise
    except Exception as error:  # zip, JSON and NumPy each raise their own
        raise file_error(path, f"is cut short, damaged or not an mlcll model ({error})") from error
