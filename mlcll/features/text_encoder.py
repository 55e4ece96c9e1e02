"""Texts as the vectors of a sentence-transformers model, under torch or ONNX Runtime."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from mlcll.core.errors import MlcllError, require_choice
from mlcll.core.installs import MissingPackageError
from mlcll.features import torch_texts
from mlcll.features.encoder import SAME_VECTOR, Encoder, Function, in_use, loading
from mlcll.features.onnx_conversion import onnx_folder
from mlcll.features.onnx_folder import Layout, is_onnx_folder
from mlcll.features.onnx_texts import OnnxTexts
from mlcll.features.text_model import PROBE_TEXT, TextModel, TextReader
from mlcll.features.tuned_weights import TunedWeights
from mlcll.features.vector_cache import content_key
from mlcll.features.words import split_words

RUNTIMES = ("torch", "onnx")
PRECISIONS = ("float32", "int8")
# Rounding to 8 bits moves a vector by about 0.15, and by other steps on another processor.
_SAME_IN_8_BITS = 0.3
# The mean length of a token below which a text is not in a language that the encoder knows. Random letters fall into
# tokens of under two letters. With a small vocabulary, foreign words fall into tokens of under three.
_LEAST_PIECE = 3
_LEAST_MULTILINGUAL_PIECE = 2
_MULTILINGUAL_VOCABULARY = 100_000
_SAMPLED_CHARACTERS = 500
_DENSE_SCRIPTS = "\u0590"  # from Hebrew on, a character says about as much as two Latin letters


def runtime_for(name: str, runtime: str | None, precision: str | None) -> tuple[str, str]:
    """Fill in the runtime and the precision where the user left them open. The default is torch in 32 bits."""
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
    """A sentence-transformers model. It needs the `encoder` extra under torch, or `onnx` under ONNX Runtime."""

    prompt: str | None = None  # put before every text; None for the model's own
    runtime: str = "torch"
    precision: str = "float32"
    tuned: TunedWeights | None = None  # replace some of the pretrained ones
    unit = " texts"
    batch_size = 256
    cache_variable = "SENTENCE_TRANSFORMERS_HOME"
    method_version: ClassVar[int] = 2  # part of the cache's key
    torch_dtype: ClassVar[str] = "float32"  # whatever precision the weights are stored in

    @property
    def method(self) -> str:  # type: ignore[override]
        runner = "sentence-transformers" if self.runtime == "torch" else f"onnxruntime {self.precision}"
        method = f"{runner} {self.method_version}"
        if self.tuned:
            method += f" tuned {self.tuned.digest}"
        return method if self.prompt is None else f"{method} {self.prompt!r}"

    @property
    def tolerance(self) -> float:  # type: ignore[override]
        return _SAME_IN_8_BITS if self.precision == "int8" else SAME_VECTOR

    def _onnx_folder(self, commit: str | None) -> Path:
        return onnx_folder(self.name, commit, self.precision, self.tuned)

    def _load_text_model(self, commit: str | None) -> TextModel:
        if self.runtime == "onnx":
            with loading(self.name, "onnx"):
                return OnnxTexts(self._onnx_folder(commit))
        try:
            return torch_texts.TorchTexts(torch_texts.load(self.name, commit, self.torch_dtype, tuned=self.tuned))
        except MissingPackageError as error:
            other_remedy = "; or use mlcll export where it was fitted" if self.pinned else ""
            raise MissingPackageError(f"{error}{other_remedy}") from None

    def _load(self, commit: str | None) -> Function:
        return TextReader(self._load_text_model(commit), self.prompt)

    def save(self, folder: Path) -> None:
        if self.runtime == "onnx":
            with loading(self.name, "onnx"):
                shutil.copytree(self._onnx_folder(self.commit), folder)
        else:
            reader: Any = self._model
            reader.model.model.save(str(folder), create_model_card=False)

    def knows_words(self, text: str) -> bool:
        """Return whether the text's tokens are as long as those of a language that the encoder knows."""
        reader: Any = self._model
        model: TextModel = reader.model
        words = " ".join(word for word in split_words(text[:_SAMPLED_CHARACTERS]) if not word.isdecimal())
        if not words or not model.n_pieces:
            return False
        with in_use:
            pieces = [piece for piece in model.pieces(words) if piece != "▁"]
        letters = "".join(piece.strip("▁#") for piece in pieces if piece != model.unknown)
        length = sum(2 if letter >= _DENSE_SCRIPTS else 1 for letter in letters)
        least = _LEAST_MULTILINGUAL_PIECE if model.n_pieces > _MULTILINGUAL_VOCABULARY else _LEAST_PIECE
        return length >= least * max(len(pieces), 1)

    def _probe(self) -> str:
        return PROBE_TEXT

    def encode(self, texts: Sequence[str]) -> np.ndarray:
        """Return (n, width): a unit vector for each text, and zeros for an empty one."""
        keys = [content_key(text.encode()) for text in texts]
        # Texts of like length share a batch, so little of it is padding.
        by_length = sorted(zip(keys, texts, strict=True), key=lambda pair: len(pair[1]))
        return self.vectors(keys, {key: text for key, text in by_length if text}, str)
