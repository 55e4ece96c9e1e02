"""Parts of old models whose behaviour today's classes cannot express. Nothing fits them any more.

`migrations.py` puts them in place of the stored parts. An old model that is saved again, say with new thresholds, keeps
them, so their tags and fields are part of today's format too.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse
from scipy.special import log_ndtr

from mlcll.core.sparse_rows import SparseRows
from mlcll.core.storable import Storable
from mlcll.core.tables import Matrix, as_matrix, dense, unit_rows
from mlcll.features.encoder import Function
from mlcll.features.steps import EmbeddingStep, VocabularyStep
from mlcll.features.text_encoder import TextEncoder
from mlcll.features.text_model import TextModel
from mlcll.methods.auto.scorer import AutoScorer
from mlcll.methods.auto.sets import ProbabilityScorer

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


@dataclass(frozen=True)
class Version2DescribedScorer(AutoScorer, tag="auto_described"):
    """Version 2's `auto` with descriptions, whose similarity was linear in the unscaled features."""

    description_weights: np.ndarray = field(kw_only=True)  # (D, K)

    def _logits(self, features: Matrix) -> np.ndarray:
        return super()._logits(features) + features @ self.description_weights


@dataclass(frozen=True)
class Version2Scaling(Storable, tag="exact_axes"):
    is_full: np.ndarray  # (D,): the dense columns
    scales: np.ndarray  # (D,)


@dataclass(frozen=True)
class Version2Functions(Storable, tag="exact_linear"):
    """K linear functions of the scaled dense (`full`) and sparse (`thin`) columns."""

    full: np.ndarray
    thin: Matrix
    offset: np.ndarray

    def __call__(self, dense_columns: np.ndarray, sparse_columns: Matrix) -> np.ndarray:
        return dense_columns @ self.full + dense(sparse_columns @ self.thin) + self.offset


@dataclass(frozen=True)
class Version2ProbitScorer(ProbabilityScorer, tag="auto_exact"):
    """Version 2's model of a few answers about texts."""

    axes: Version2Scaling
    learned: Version2Functions
    guides: tuple[Version2Functions, ...]
    slopes: np.ndarray  # (guides, K)
    unlearned: Sequence[int]
    unanswered: Sequence[int]
    cardinality: float
    set_rule: str
    threshold: float
    hamming_threshold: float
    first_label_share = 1.0

    def scores(self, features: Matrix) -> np.ndarray:
        scaled = sparse.csr_array(sparse.csr_array(features) * self.axes.scales)
        columns = dense(scaled[:, self.axes.is_full]), scaled[:, ~self.axes.is_full]
        probits = self.learned(*columns)
        for guide, slopes in zip(self.guides, self.slopes, strict=True):
            probits += slopes * 2 * np.arcsinh(guide(*columns) / 2)
        return (log_ndtr(probits) - log_ndtr(-probits)).astype(np.float32)
