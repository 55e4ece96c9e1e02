"""Pretrained encoders: finding, pinning and checking one, and caching its vectors."""

import hashlib
import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from mlcll.core.errors import MlcllError, warn
from mlcll.core.installs import needed_by
from mlcll.features.vector_cache import VectorCache

_ONNX_WEIGHTS = ".onnx_data", ".data"  # of a model over 2 GB
_MODEL_FILES = (".json", ".txt", ".model")
_FOLDER_REVISION = "sha256:"
# Unit vectors closer than this count as the same. Another processor or half precision moves a vector far less, and
# other weights move it far more.
SAME_VECTOR = 0.01
_MOST_LOADED = 2

Function = Callable[[list[Any]], Any]
# A process loads an encoder once, however many copies of a tagger it meets: Spark sends one with every task.
_loaded: dict[tuple[str, ...], Function] = {}
in_use = threading.RLock()  # a tokeniser is not safe on two threads


@contextmanager
def loading(name: str, extra: str) -> Iterator[None]:
    """Wrap the loading of an encoder, so that any library's failure becomes a one-line error that names it."""
    try:
        with needed_by(f"the encoder {name!r}", extra):
            if extra != "onnx":
                from transformers.utils import logging

                logging.disable_progress_bar()
            yield
    except MlcllError:
        raise
    except ImportError as error:
        cause = " ".join(str(error).split())
        raise MlcllError(f"the encoder {name!r} needs a package that is not installed ({cause})") from None
    except Exception as error:  # the hub, safetensors, torch and ONNX Runtime each raise their own
        raise MlcllError(f"the encoder {name!r} cannot be loaded: {' '.join(str(error).split())}") from error


def folder_revision(folder: Path) -> str:
    """Return a hash of the folder's settings and of the weights that would be loaded from it."""
    if any(folder.rglob("*.safetensors")):
        endings = [*_MODEL_FILES, ".safetensors"]
    elif any(folder.rglob("*.bin")):
        endings = [*_MODEL_FILES, ".bin"]
    else:
        endings = [*_MODEL_FILES, ".onnx", *_ONNX_WEIGHTS]
    digest = hashlib.sha256()
    for path in sorted(path for path in folder.rglob("*") if path.suffix in endings and path.is_file()):
        with open(path, "rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return _FOLDER_REVISION + digest.hexdigest()


def find_folder(name: str, revision: str, home: Path) -> str:
    """Return where an encoder is now. If its folder has gone, look for it around `home`, the model file's folder."""
    if not revision.startswith(_FOLDER_REVISION) or os.path.isdir(name):
        return name
    parts = [part for part in re.split(r"[/\\]", name) if part]
    places = (start.joinpath(*parts[-length:]) for length in range(1, len(parts) + 1) for start in (home, home.parent))
    return next((str(place) for place in places if place.is_dir() and folder_revision(place) == revision), name)


def downloaded_revision(name: str, cache: str | None) -> str:
    """Return the commit of the model's downloaded copy, or an empty string if there is none."""
    with suppress(ImportError, ValueError):
        from huggingface_hub import try_to_load_from_cache

        for repository in (name, f"sentence-transformers/{name}"):
            for file in ("config.json", "modules.json"):
                if isinstance(path := try_to_load_from_cache(repository, file, cache), str):
                    return Path(path).parent.name
    return ""


@dataclass(frozen=True, eq=False)
class Encoder:
    """A model on huggingface.co or in a folder. It is loaded only for what the cache lacks.

    Attributes:
        name: As the user gave it.
        pinned: The `revision` that a tagger was fitted with, if this encoder is that tagger's.
        expected: Likewise its `fingerprint`, (width,).
        is_cached: Whether its vectors are kept on disk.
    """

    name: str
    pinned: str = ""
    expected: np.ndarray | None = None
    is_cached: bool = field(default=True, kw_only=True)
    # Part of the cache's key: change it with any change to how vectors are made.
    method: ClassVar[str]
    unit: ClassVar[str]
    batch_size: ClassVar[int]
    tolerance: ClassVar[float] = SAME_VECTOR  # of its fingerprint
    cache_variable: ClassVar[str] = ""  # may name the folder that its library downloads to

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_model"}

    def _load(self, commit: str | None) -> Function:
        raise NotImplementedError

    def save(self, folder: Path) -> None:
        """Write everything that is needed to load the encoder into a new folder."""
        raise NotImplementedError

    def _probe(self) -> Any:
        """Return the fixed input whose vector is the fingerprint."""
        raise NotImplementedError

    def _downloaded(self) -> str:
        return downloaded_revision(self.name, os.environ.get(self.cache_variable))

    @property
    def commit(self) -> str | None:
        commit = "" if os.path.isdir(self.name) else self.pinned or self._downloaded()
        if commit.startswith(_FOLDER_REVISION):
            raise MlcllError(f"the encoder folder {self.name!r} is not there, nor beside the model file")
        return commit or None

    @cached_property
    def _model(self) -> Function:
        if not (self.commit or os.path.isdir(self.name)):
            return self._load(None)  # a first download
        key = self.method, self.name, self.revision
        with in_use:
            _loaded[key] = _loaded.pop(key) if key in _loaded else self._load(self.commit)
            for oldest in list(_loaded)[:-_MOST_LOADED]:
                del _loaded[oldest]
            return _loaded[key]

    @cached_property
    def revision(self) -> str:
        """The commit on huggingface.co, or a hash of the folder's files."""
        if os.path.isdir(self.name):
            return folder_revision(Path(self.name))
        if not (self.pinned or self._downloaded()):
            _ = self._model  # downloads it
        return self.pinned or self._downloaded()

    @cached_property
    def fingerprint(self) -> np.ndarray:
        """The (width,) vector of one fixed input, which shows any change of weights, tokeniser or pooling."""
        vector = np.frombuffer(self._encoded({b"probe": None}, lambda _: self._probe())[b"probe"], np.float32)
        if self.expected is not None:
            if vector.shape != self.expected.shape or not np.linalg.norm(vector - self.expected) < self.tolerance:
                raise MlcllError(
                    f"the encoder {self.name!r} has changed since the model was fitted, so its tags would be wrong; "
                    "restore the encoder, or fit again"
                )
            if self.revision != self.pinned:
                warn(f"the files of the encoder {self.name!r} have changed since the model was fitted")
        return vector

    def _encoded(self, items: Mapping[bytes, Any], prepare: Callable[[Any], Any]) -> dict[bytes, bytes]:
        """Return each item's vector as bytes, by key. Only the items that the cache lacks are encoded."""
        source = "" if self.revision.startswith(_FOLDER_REVISION) else self.name
        store = VectorCache(f"{self.method} {source} {self.revision}") if self.is_cached and self.revision else None
        vectors = store.get(list(items)) if store else {}
        for keys in self._batches([key for key in items if key not in vectors]):
            model = self._model
            inputs = [prepare(items[key]) for key in keys]
            with in_use:
                rows = np.asarray(model(inputs), dtype=np.float32)
            new = {key: row.tobytes() for key, row in zip(keys, rows, strict=True)}
            if store:
                store.put(new)
            vectors |= new
        return vectors

    def _batches(self, keys: list[bytes]) -> Iterator[list[bytes]]:
        if len(keys) <= self.batch_size:
            if keys:
                yield keys
            return
        from tqdm import tqdm

        _ = self._model  # before the bar starts
        with tqdm(desc="Encoding", total=len(keys), unit=self.unit, disable=None, leave=False, delay=0.5) as bar:
            for start in range(0, len(keys), self.batch_size):
                batch = keys[start : start + self.batch_size]
                yield batch
                bar.update(len(batch))

    def vectors(self, keys: Sequence[bytes], items: Mapping[bytes, Any], prepare: Callable[[Any], Any]) -> np.ndarray:
        """Return (n, width) for n keys: the vector of `prepare(items[key])`, or zeros if `items` lacks the key."""
        blank = bytes(self.fingerprint.nbytes)
        vector_of_key = self._encoded(items, prepare)
        joined = bytearray().join(vector_of_key.get(key, blank) for key in keys)
        return np.frombuffer(joined, np.float32).reshape(len(keys), len(self.fingerprint))
