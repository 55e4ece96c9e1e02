"""Pretrained encoders: finding, pinning and checking one, and text as sentence-transformers vectors."""

import hashlib
import math
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from mlcll.core.errors import MlcllError, warn
from mlcll.core.tables import unit_rows
from mlcll.features.vector_cache import VectorCache, content_key
from mlcll.features.words import split_words

_MODEL_FILES = (".safetensors", ".json", ".txt", ".model")
_FOLDER_REVISION = "sha256:"
# Between unit vectors. Another processor or half precision moves them far less, and other weights far more.
_SAME_VECTOR = 0.01
_SPECIAL_TOKENS, _LONGEST_WORD = 2, 20
_ENCODING = {"normalize_embeddings": True, "show_progress_bar": False}
_MOST_CHARACTERS = 50_000  # of a text: about 8,000 words
_OWN_PROMPTS = ("classification", "query")  # the names under which a model may bring one, best first
# Random letters fall into pieces of under two letters. With a small vocabulary, so do foreign words into under three.
_LEAST_PIECE, _MULTILINGUAL_VOCABULARY, _SAMPLED_CHARACTERS = (3, 2), 100_000, 500
_DENSE_SCRIPTS = "\u0590"  # from Hebrew on, a character says about as much as two Latin letters
# Part of the model format, as is what an encoder makes of it.
_PROBE_TEXT = "My parcel never came, and I was charged 12.50 twice. ¿Dónde está? Где посылка? 包裹在哪里"


@contextmanager
def loading(name: str, extra: str) -> Iterator[None]:
    """Around the loading of a model that a model file may name: it brings no code, and its faults are told briefly."""
    try:
        from transformers.utils import logging

        logging.disable_progress_bar()
        yield
    except ImportError as error:
        is_in_extra = (error.name or "").partition(".")[0] in ("sentence_transformers", "transformers", "PIL")
        need = f"the {extra} extra: pip install 'mlcll[{extra}]'" if is_in_extra else "a package that is not installed"
        raise MlcllError(f"the encoder {name!r} needs {need} ({' '.join(str(error).split())})") from None
    except Exception as error:  # the hub, safetensors and torch each raise their own
        raise MlcllError(f"the encoder {name!r} cannot be loaded: {' '.join(str(error).split())}") from error


def _folder_revision(folder: Path) -> str:
    digest, endings = hashlib.sha256(), _MODEL_FILES + (".bin",) * (not any(folder.rglob("*.safetensors")))
    for path in sorted(path for path in folder.rglob("*") if path.suffix in endings and path.is_file()):
        with open(path, "rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return _FOLDER_REVISION + digest.hexdigest()


def find_folder(name: str, revision: str, home: Path) -> str:
    """An encoder's name for a model file in `home`. A folder that has gone is looked for around that file."""
    if not revision.startswith(_FOLDER_REVISION) or os.path.isdir(name):
        return name
    parts = [part for part in re.split(r"[/\\]", name) if part]
    places = (start.joinpath(*parts[-length:]) for length in range(1, len(parts) + 1) for start in (home, home.parent))
    return next((str(place) for place in places if place.is_dir() and _folder_revision(place) == revision), name)


def _downloaded_revision(name: str, cache: str | None) -> str:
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
    """

    name: str
    pinned: str = ""
    expected: np.ndarray | None = None
    # Part of the cache's key: change it with any change to how vectors are made.
    method: ClassVar[str]
    unit: ClassVar[str]
    batch_size: ClassVar[int]
    cache_variable: ClassVar[str] = ""  # may name the folder that its library downloads to

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_model"}

    def _load(self, commit: str | None) -> Callable[[list[Any]], Any]:
        raise NotImplementedError

    def _probe(self) -> Any:
        raise NotImplementedError

    def _downloaded(self) -> str:
        return _downloaded_revision(self.name, os.environ.get(self.cache_variable))

    @cached_property
    def _model(self) -> Callable[[list[Any]], Any]:
        commit = "" if os.path.isdir(self.name) else self.pinned or self._downloaded()
        if commit.startswith(_FOLDER_REVISION):
            raise MlcllError(f"the encoder folder {self.name!r} is not there, nor beside the model file")
        return self._load(commit or None)

    @cached_property
    def revision(self) -> str:
        """The commit on huggingface.co, or a hash of the folder's files."""
        if os.path.isdir(self.name):
            return _folder_revision(Path(self.name))
        if not (self.pinned or self._downloaded()):
            _ = self._model  # downloads it
        return self.pinned or self._downloaded()

    @cached_property
    def fingerprint(self) -> np.ndarray:
        """(width,): its vector for one fixed input, which shows any change of weights, tokeniser or pooling."""
        vector = np.frombuffer(self._encoded({b"probe": None}, lambda _: self._probe())[b"probe"], np.float32)
        if self.expected is not None:
            if vector.shape != self.expected.shape or not np.linalg.norm(vector - self.expected) < _SAME_VECTOR:
                raise MlcllError(
                    f"the encoder {self.name!r} has changed since the model was fitted, so its tags would be wrong; "
                    "restore the encoder, or fit again"
                )
            if self.revision != self.pinned:
                warn(f"the files of the encoder {self.name!r} have changed since the model was fitted")
        return vector

    def _encoded(self, items: Mapping[bytes, Any], prepare: Callable[[Any], Any]) -> dict[bytes, bytes]:
        source = "" if self.revision.startswith(_FOLDER_REVISION) else self.name
        store = VectorCache(f"{self.method} {source} {self.revision}") if self.revision else None
        vectors = store.get(list(items)) if store else {}
        if absent := [key for key in items if key not in vectors]:
            from tqdm import tqdm

            model = self._model
            with tqdm(desc="Encoding", total=len(absent), unit=self.unit, disable=None, leave=False, delay=0.5) as bar:
                for start in range(0, len(absent), self.batch_size):
                    keys = absent[start : start + self.batch_size]
                    rows = np.asarray(model([prepare(items[key]) for key in keys]), dtype=np.float32)
                    new = {key: row.tobytes() for key, row in zip(keys, rows, strict=True)}
                    if store:
                        store.put(new)
                    vectors |= new
                    bar.update(len(keys))
        return vectors

    def vectors(self, keys: Sequence[bytes], items: Mapping[bytes, Any], prepare: Callable[[Any], Any]) -> np.ndarray:
        """(n, width) for n keys: that of `prepare(items[key])`, and zeros for a key that `items` lacks."""
        blank = bytes(self.fingerprint.nbytes)
        found = self._encoded(items, prepare)
        joined = bytearray().join(found.get(key, blank) for key in keys)
        return np.frombuffer(joined, np.float32).reshape(len(keys), len(self.fingerprint))


def _load(name: str, commit: str | None, precision: str) -> Any:
    with loading(name, "encoder"):
        from sentence_transformers import SentenceTransformer

        # Weights in a .bin file are read as plain tensors, so they bring no code either.
        safely: Any = {"revision": commit, "trust_remote_code": False, "model_kwargs": {"dtype": precision}}
        model = SentenceTransformer(name, device="cpu", **safely)
    return _on_best_device(model)


def _on_best_device(model: Any) -> Any:
    """A GPU, if it gives the vector that the CPU gives."""
    from sentence_transformers.util import get_device_name

    if (device := get_device_name()) == "cpu":
        return model
    expected = model.encode(_PROBE_TEXT, normalize_embeddings=True)
    with suppress(RuntimeError, AssertionError):  # torch raises either for a device that it cannot use
        difference = model.to(device).encode(_PROBE_TEXT, normalize_embeddings=True) - expected
        if np.linalg.norm(difference) < _SAME_VECTOR / 10:
            return model
    warn(f"the encoder fails on {device}, or gives other vectors there, so it runs on the CPU")
    return model.to("cpu")


def _windows(text: str, model: Any, room: int) -> list[str]:
    """Parts of about equal length, each of at most `room` tokens."""
    if len(text.encode()) <= room or (n_tokens := len(model.tokenizer.tokenize(text, verbose=False))) <= room:
        return [text]
    evenly = np.linspace(0, len(text), math.ceil(n_tokens / room) + 1).astype(int).tolist()
    cuts = [space if (space := text.find(" ", at, at + _LONGEST_WORD)) > 0 else at for at in evenly[1:-1]]
    parts = (text[start:stop].strip() for start, stop in pairwise([0, *cuts, len(text)]))
    return [window for part in parts if part for window in _windows(part, model, room)]


class _WholeTexts:
    """Encodes a text as the mean of its windows' vectors."""

    def __init__(self, model: Any, prompt: str | None) -> None:
        self._model, self.tokeniser = model, getattr(model, "tokenizer", None)
        own = {name.lower(): text for name, text in getattr(model, "prompts", {}).items() if text}
        names = (getattr(model, "default_prompt_name", None) or "").lower(), *_OWN_PROMPTS
        self._prompt = next((own[name] for name in names if name in own), "") if prompt is None else prompt
        self._room = 0
        if math.isfinite(limit := getattr(model, "max_seq_length", None) or math.inf):
            self._room = int(limit) - _SPECIAL_TOKENS - len(model.tokenizer.tokenize(self._prompt))
            if self._room < limit // 2:
                raise MlcllError(f"the prompt takes over half of the {limit} tokens that the encoder reads at once")

    def __call__(self, texts: list[str]) -> np.ndarray:
        texts = [text[:_MOST_CHARACTERS] for text in texts]
        windows = [_windows(text, self._model, self._room) if self._room else [text] for text in texts]
        vectors = self._model.encode(list(chain(*windows)), prompt=self._prompt, **_ENCODING)
        return unit_rows(np.add.reduceat(vectors, np.cumsum([0, *map(len, windows[:-1])]), dtype=np.float32))


@dataclass(frozen=True, eq=False)
class TextEncoder(Encoder):
    """A sentence-transformers model (the `encoder` extra)."""

    reads_whole: bool = True  # before version 3, model files had each text's first window, in the stored precision
    prompt: str | None = None  # put before every text; None for the model's own
    unit, batch_size = " texts", 256
    cache_variable = "SENTENCE_TRANSFORMERS_HOME"

    @property
    def method(self) -> str:  # type: ignore[override]
        return f"sentence-transformers {1 + self.reads_whole}" + f" {self.prompt!r}" * (self.prompt is not None)

    def _load(self, commit: str | None) -> Callable[[list[Any]], Any]:
        model = _load(self.name, commit, "float32" if self.reads_whole else "auto")
        return _WholeTexts(model, self.prompt) if self.reads_whole else partial(model.encode, **_ENCODING)

    def knows_words(self, text: str) -> bool:
        """Whether its tokeniser takes the text in pieces as long as those of a language that it knows."""
        tokeniser: Any = getattr(self._model, "tokeniser", None)
        words = " ".join(word for word in split_words(text[:_SAMPLED_CHARACTERS]) if not word.isdecimal())
        if not words or not hasattr(tokeniser, "tokenize"):
            return False
        pieces = (own.strip("▁#") * (own != tokeniser.unk_token) for own in tokeniser.tokenize(words) if own != "▁")
        sizes = [sum(1 + (letter >= _DENSE_SCRIPTS) for letter in piece) for piece in pieces]
        return sum(sizes) >= _LEAST_PIECE[len(tokeniser) > _MULTILINGUAL_VOCABULARY] * max(len(sizes), 1)

    def _probe(self) -> str:
        return _PROBE_TEXT

    def encode(self, texts: Sequence[str]) -> np.ndarray:
        """(n, width): one unit vector per text, and zeros for an empty one."""
        keys = [content_key(text.encode()) for text in texts]
        # Texts of like length share a batch, so little of it is padding.
        by_length = sorted(zip(keys, texts, strict=True), key=lambda pair: len(pair[1]))
        return self.vectors(keys, {key: text for key, text in by_length if text}, str)
