"""Text as vectors from a sentence-transformers model (the `encoder` extra)."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from mlcll.core.errors import MlcllError


@cache
def _load(name: str) -> Any:
    # sentence-transformers trusts the code in a local folder, whatever it is told.
    if os.path.isdir(name) and any(Path(name).rglob("*.py")):
        raise MlcllError(f"the encoder folder {name!r} holds Python code, which mlcll will not run")
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError:
        raise MlcllError(f"the encoder {name!r} needs sentence-transformers: install the encoder extra") from None
    try:
        # A model file names its encoder, so neither remote code nor pickled weights may be loaded.
        return SentenceTransformer(name, trust_remote_code=False, model_kwargs={"use_safetensors": True})
    except (OSError, ValueError) as error:
        raise MlcllError(f"the encoder {name!r} cannot be loaded: {' '.join(str(error).split())}") from error


@dataclass(frozen=True)
class Encoder:
    """A sentence-transformers model, by its name on huggingface.co or its folder."""

    name: str

    def encode(self, texts: Sequence[str]) -> np.ndarray:
        """(n, width): one unit vector per text, and zeros for an empty one."""
        vectors = _load(self.name).encode(list(texts), normalize_embeddings=True, show_progress_bar=False)
        return np.asarray(vectors, dtype=np.float32) * np.array([bool(text) for text in texts])[:, None]
