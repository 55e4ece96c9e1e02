"""Parts of old models whose behaviour today's classes cannot express. Nothing fits them any more.

`migrations.py` puts them in place of the stored parts. An old model that is saved again, say with new thresholds, keeps
them, so their tags and fields are part of today's format too.
"""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mlcll.core.sparse_rows import SparseRows
from mlcll.core.tables import as_matrix, unit_rows
from mlcll.features.encoder import Function
from mlcll.features.steps import EmbeddingStep, VocabularyStep
from mlcll.features.text_encoder import TextEncoder
from mlcll.features.text_model import TextModel

# Version 1's words: two or more characters that start with a letter, and each CJK character on its own.
_VERSION_1_WORD = re.compile("[\u2e80-\u9fff]|[^\\W\\d_\u2e80-\u9fff][^\\W_\u2e80-\u9fff]+")


@dataclass(frozen=True)
class Version1TextStep(VocabularyStep, tag="text"):
    """Tf-idf of words, with the tokeniser of version 1."""

    idf: np.ndarray
    kind = "text"

    @property
    def words(self) -> tuple[str, ...]:
        return self.terms

    @property
    def widths(self) -> dict[str, int]:
        return {"words": len(self.terms)}

    def transform(self, values: np.ndarray) -> sparse.csr_array:
        rows = SparseRows()
        position = self._position
        for text in values:
            counts = Counter(position[word] for word in _VERSION_1_WORD.findall(text.casefold()) if word in position)
            rows.append(counts.keys(), counts.values())
        matrix = sparse.csr_array(as_matrix(rows.matrix(len(self.terms))))
        matrix.data = (1 + np.log(matrix.data)) * self.idf[matrix.indices]
        return unit_rows(matrix)

    def describe(self) -> str:
        return f"text, tf-idf of {len(self.terms)} words"


@dataclass(frozen=True)
class _FirstWindowReader:
    model: TextModel

    def __call__(self, texts: list[str]) -> np.ndarray:
        return self.model.encode(texts, None)


class FirstWindowEncoder(TextEncoder):
    """The text encoder of versions 1 and 2.

    It reads only as much of a text as fits in one window, with the model's default prompt and stored precision.
    """

    method_version = 1
    torch_dtype = "auto"

    def _load(self, commit: str | None) -> Function:
        return _FirstWindowReader(self._load_text_model(commit))

    def knows_words(self, text: str) -> bool:
        """Return False, as these versions did not ask the tokeniser whether a text is known."""
        return False


@dataclass(frozen=True)
class FirstWindowEmbeddingStep(EmbeddingStep, tag="first_window_embedding"):
    """The embedding step of versions 1 and 2."""

    _encoder_class = FirstWindowEncoder
