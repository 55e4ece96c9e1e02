"""Texts as the vectors of a sentence-transformers model, under torch or ONNX Runtime."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from mlcll.core.errors import MlcllError, require_choice
from mlcll.core.installs import MissingPackageError
from mlcll.features import torch_texts
from mlcll.features.encoder import SAME_VECTOR, Encoder, in_use, loading
from mlcll.features.onnx_conversion import onnx_folder
from mlcll.features.onnx_folder import Layout, is_onnx_folder
from mlcll.features.onnx_texts import OnnxTexts
from mlcll.features.text_model import PROBE_TEXT, TextModel, TextReader
from mlcll.features.vector_cache import content_key
from mlcll.features.words import split_words

RUNTIMES = ("torch", "onnx")
PRECISIONS = ("float32", "int8")
# Rounding to 8 bits moves a vector by about 0.15, and by other steps on another processor.
_SAME_IN_8_BITS = 0.3
# Random letters fall into pieces of under two letters. With a small vocabulary, so do foreign words into under three.
_LEAST_PIECE = (3, 2)
_MULTILINGUAL_VOCABULARY = 100_000
_SAMPLED_CHARACTERS = 500
_DENSE_SCRIPTS = "\u0590"  # from Hebrew on, a character says about as much as two Latin letters


def runtime_for(name: str, runtime: str | None, precision: str | None) -> tuple[str, str]:
    """The runtime and the precision, where the user left them open: torch in 32 bits, if that can be had."""
    if is_onnx_folder(Path(name)):
        runtime = runtime or "onnx"
        precision = precision or Layout.read(Path(name)).precision
    has_onnx_alone = not find_spec("sentence_transformers") and find_spec("onnxruntime")
    runtime = runtime or ("onnx" if precision == "int8" or has_onnx_alone else "torch")
    precision = precision or "float32"
    require_choice("runtime", runtime, RUNTIMES)
    require_choice("precision", precision, PRECISIONS)
    if (runtime, precision) == ("torch", "int8"):
        raise MlcllError("the precision int8 needs the runtime onnx")
    return runtime, precision


@dataclass(frozen=True, eq=False)
class TextEncoder(Encoder):
    """It needs the `encoder` extra under torch, and the `onnx` extra under ONNX Runtime."""

    reads_whole: bool = True  # before version 3, model files had each text's first window, in the stored precision
    prompt: str | None = None  # put before every text; None for the model's own
    runtime: str = "torch"
    precision: str = "float32"
    unit = " texts"
    batch_size = 256
    cache_variable = "SENTENCE_TRANSFORMERS_HOME"

    @property
    def method(self) -> str:  # type: ignore[override]
        runner = "sentence-transformers" if self.runtime == "torch" else f"onnxruntime {self.precision}"
        return f"{runner} {1 + self.reads_whole}" + f" {self.prompt!r}" * (self.prompt is not None)

    @property
    def tolerance(self) -> float:  # type: ignore[override]
        return _SAME_IN_8_BITS if self.precision == "int8" else SAME_VECTOR

    def _onnx_folder(self, commit: str | None) -> Path:
        return onnx_folder(self.name, commit, self.precision)

    def _load(self, commit: str | None) -> TextReader:
        model: TextModel
        if self.runtime == "onnx":
            with loading(self.name, "onnx"):
                model = OnnxTexts(self._onnx_folder(commit))
        else:
            try:
                loaded = torch_texts.load(self.name, commit, "float32" if self.reads_whole else "auto")
            except MissingPackageError as error:
                other = "; or use mlcll export where it was fitted" * bool(self.pinned)
                raise MissingPackageError(f"{error}{other}") from None
            model = torch_texts.TorchTexts(loaded)
        return TextReader(model, self.prompt, self.reads_whole)

    def save(self, folder: Path) -> None:
        if self.runtime == "onnx":
            with loading(self.name, "onnx"):
                shutil.copytree(self._onnx_folder(self._commit), folder)
        else:
            reader: Any = self._model
            reader.model.model.save(str(folder), create_model_card=False)

    def knows_words(self, text: str) -> bool:
        """Whether its tokeniser takes the text in pieces as long as those of a language that it knows."""
        reader: Any = self._model
        words = " ".join(word for word in split_words(text[:_SAMPLED_CHARACTERS]) if not word.isdecimal())
        if not words or not reader.model.n_pieces:
            return False
        with in_use:
            pieces = [
                own.strip("▁#") * (own != reader.model.unknown) for own in reader.model.pieces(words) if own != "▁"
            ]
        sizes = [sum(1 + (letter >= _DENSE_SCRIPTS) for letter in piece) for piece in pieces]
        return sum(sizes) >= _LEAST_PIECE[reader.model.n_pieces > _MULTILINGUAL_VOCABULARY] * max(len(sizes), 1)

    def _probe(self) -> str:
        return PROBE_TEXT

    def encode(self, texts: Sequence[str]) -> np.ndarray:
        """(n, width): one unit vector per text, and zeros for an empty one."""
        keys = [content_key(text.encode()) for text in texts]
        # Texts of like length share a batch, so little of it is padding.
        by_length = sorted(zip(keys, texts, strict=True), key=lambda pair: len(pair[1]))
        return self.vectors(keys, {key: text for key, text in by_length if text}, str)
