"""The model file: a zip of one JSON document and plain .npy arrays. Nothing in it is ever run."""

import dataclasses
import hashlib
import json
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mlcll import __version__
from mlcll.core.errors import MlcllError, file_error, newer_format_error
from mlcll.core.files import atomic_file, is_model_head, model_file_in, require_own_kind
from mlcll.core.storable import Storable, UnknownTagError, flatten, restore
from mlcll.core.structure import Structure
from mlcll.core.tables import Matrix
from mlcll.features.frame import Frame
from mlcll.features.recipe import Recipe
from mlcll.methods import fine_tuned, unions  # noqa: F401 (their scorers may be in a file)
from mlcll.methods.base import Scorer
from mlcll.methods.floor import ConstantScorer
from mlcll.methods.registry import method_names, named_method
from mlcll.tagger.migrations import upgrade_model
from mlcll.tagger.provenance import Provenance, Step
from mlcll.tagger.seen import Seen
from mlcll.validation.certainty import Certainty

FORMAT = "mlcll-model"
VERSION = 4
_DOCUMENT = "model.json"
_ID_LENGTH = 12


def _as_flags(precision: str, accuracy: str) -> str:
    aims = {"--min-precision": precision, "--min-accuracy": accuracy}
    return " ".join(f"{flag} {value}" for flag, value in aims.items() if value)


@dataclass(frozen=True)
class Model(Storable, tag="tagger"):
    """What a model file holds."""

    method: str
    labels: tuple[str, ...]
    id_column: str | None
    label_separator: str | None
    recipe: Recipe
    scorer: Scorer
    floor: ConstantScorer
    seen: Seen | None  # recognises the rows that the model learned from
    earlier_names: tuple[tuple[str, str, int], ...]  # as `Lineage.earlier_names` gives them
    thresholds: np.ndarray | None = None  # (K,), on the confidences; they replace the scorer's own rule for sets
    promised_precision: str = ""  # the value of --min-precision that the thresholds were picked for, if any
    structure: Structure | None = None
    certainty: Certainty | None = None  # if it sends rows for review
    review_below: float = 0.0  # a row needs review if its certainty is below this
    promised_accuracy: str = ""  # the value of --min-accuracy that `review_below` was picked for
    provenance: Provenance | None = None
    id: str = field(default="", compare=False)  # the start of the SHA-256 of the file that it was read from

    @property
    def promise(self) -> str:
        """The flags of `evaluate` whose aims the model keeps, or an empty string."""
        return _as_flags(self.promised_precision, self.promised_accuracy)

    def after(self, step: Step) -> "Model":
        """Return a copy whose record ends with this step. It is no longer the model that its id names."""
        return dataclasses.replace(self, id="", provenance=self.provenance and self.provenance.followed_by(step))

    @property
    def takes_text(self) -> bool:
        """Whether it reads one column, of text, so that a text is a whole row."""
        return len(self.recipe.names) == 1 and self.recipe.steps[0].kind in ("text", "embedding", "category")

    @cached_property
    def uncached(self) -> "Model":
        """A copy whose encoders keep no vectors on disk."""
        recipe = self.recipe.with_encoders(lambda step: dataclasses.replace(step, is_cached=False))
        return dataclasses.replace(self, recipe=recipe)

    def scores(self, frame: Frame) -> np.ndarray:
        return self.scorer.scores(self.recipe.transform(frame))

    def knows(self, frame: Frame, features: Matrix) -> np.ndarray:
        """Return (n,) flags: whether anything in the row affects its scores. The floor knows every row."""
        # Most rows have a known word, which spares reading them a second time.
        is_word = np.zeros(features.shape[1], np.float32)
        for kind, start, stop in self.recipe.blocks:
            if kind == "words":
                is_word[start:stop] = 1
        is_known = (features @ is_word > 0) | (self.method == "floor")
        if len(rest := np.flatnonzero(~is_known)):
            is_known[rest] = np.any(list(self.recipe.knows(frame[rest]).values()), axis=0)
        return is_known


def _read_arrays(archive: zipfile.ZipFile) -> dict[str, np.ndarray]:
    arrays = {}
    for name in archive.namelist():
        if name.endswith(".npy"):
            with archive.open(name) as member:
                arrays[name.removesuffix(".npy")] = np.lib.format.read_array(member, allow_pickle=False)
                member.read()  # reaching the end is what verifies the checksum
    return arrays


def _promises(path: Path) -> tuple[str, str]:
    """Return the precision and accuracy that a file promises. It is not restored, as its scorer may not be at hand."""
    with suppress(OSError, zipfile.BadZipFile, LookupError, ValueError), zipfile.ZipFile(path) as archive:
        document = json.loads(archive.read(_DOCUMENT))
        if document["version"] < VERSION and document["model"]["fields"].get("thresholds"):
            upgrade_model(document["model"], _read_arrays(archive), document["version"])
        fields = document["model"]["fields"]
        return str(fields["promised_precision"]), str(fields.get("promised_accuracy", ""))
    return "", ""


def require_replaceable(path: Path, has_thresholds: bool = False, has_review: bool = False) -> None:
    """Raise an error unless a new model may be saved at `path`.

    Only a model file may be replaced. One that promises a precision needs a successor that has thresholds too, and one
    that promises an accuracy needs a successor that also sends rows for review.
    """
    require_own_kind(path, "model", is_model_head)
    precision, accuracy = _promises(path) if path.is_file() else ("", "")
    if (precision and not has_thresholds) or (accuracy and not has_review):
        aim = "a precision" if precision and not has_thresholds else "an accuracy"
        raise file_error(
            path,
            f"has thresholds that were picked to keep {aim}, and the new model has none. Save it under another "
            f"name, and then run `mlcll evaluate NEW TABLE --true-labels COLUMN {_as_flags(precision, accuracy)} --out "
            f"{path}`. To do without the thresholds, delete the file first",
        )


def save_model(model: Model, path: Path) -> None:
    require_replaceable(path, model.thresholds is not None, model.certainty is not None)
    arrays: dict[str, np.ndarray] = {}
    document = {"format": FORMAT, "version": VERSION, "written_by": __version__, "model": flatten(model, arrays)}
    with atomic_file(path, "wb") as file, zipfile.ZipFile(file, "w") as archive:
        # A ZipInfo has a fixed date, so equal models give equal files.
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), json.dumps(document))
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def _restore(path: Path, flattened: dict[str, Any], arrays: dict[str, np.ndarray], folders: Sequence[Path]) -> Any:
    # The method's module defines its scorer. It is one of mlcll's own, or lies in a folder that the user named.
    method = flattened["fields"]["method"]
    is_at_hand = method in method_names("method", folders)
    if is_at_hand and not named_method(method, folders).is_trained:
        named_method(method, folders).load()
    try:
        return restore(flattened, arrays)
    except UnknownTagError:
        if is_at_hand or method in method_names("loss", folders):
            raise
        cause = f"needs the method {method!r}; name the folder that holds it with --config-dir"
        raise file_error(path, cause) from None


def _read(path: Path, archive: zipfile.ZipFile, folders: Sequence[Path]) -> Model:
    document = json.loads(archive.read(_DOCUMENT))
    if document["format"] != FORMAT:
        raise ValueError(f"its format is {document['format']!r}")
    if document["version"] > VERSION:
        raise newer_format_error(path, document["version"], VERSION)
    arrays = _read_arrays(archive)
    upgrade_model(document["model"], arrays, document["version"])
    model = _restore(path, document["model"], arrays, folders)
    if not isinstance(model, Model) or len(model.labels) != len(model.floor.values):
        raise ValueError("its parts do not fit together")
    home = path.resolve().parent
    return dataclasses.replace(model, recipe=model.recipe.with_encoders(lambda step: step.moved_to(home)))


def load_model(path: Path, folders: Sequence[Path] = ()) -> Model:
    """Read a model file of any version, or an export. `folders` may hold the code of a user's own method."""
    if not (path := model_file_in(path)).is_file():
        raise file_error(path, "there is no such model file")
    try:
        with open(path, "rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
            with zipfile.ZipFile(file) as archive:
                return dataclasses.replace(_read(path, archive, folders), id=digest[:_ID_LENGTH])
    except MlcllError:
        raise
    except Exception as error:  # zip, JSON and NumPy each raise their own
        raise file_error(path, f"is cut short, damaged or not an mlcll model ({error})") from error
