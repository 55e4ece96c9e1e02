"""From typed columns to a feature matrix. Every statistic comes from the training rows."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from mlcll.core.sparse_rows import SparseRows
from mlcll.core.storable import Storable
from mlcll.core.tables import Matrix, as_matrix, join_columns, stored_values, unit_rows
from mlcll.tabular.frame import Column, Frame

_MAX_TERMS = 100_000
_FARTHEST = 1e6
# Words of two or more characters that start with a letter; each CJK character on its own.
_WORD = re.compile("[\u2e80-\u9fff]|[^\\W\\d_\u2e80-\u9fff][^\\W_\u2e80-\u9fff]+")


@dataclass(frozen=True)
class NumberStep(Storable, tag="number"):
    name: str
    median: float
    mean: float
    scale: float
    kind = "number"
    encoder = ""

    @classmethod
    def fit(cls, column: Column) -> "NumberStep":
        present = column.values[~np.isnan(column.values)]
        if not len(present) or present.min() == present.max():
            return cls(column.name, 0.0, 0.0, 0.0)
        return cls(column.name, float(np.median(present)), float(present.mean()), 1 / max(present.std(), 1e-100))

    def transform(self, values: np.ndarray) -> Matrix:
        scores = (np.where(np.isnan(values), self.median, values) - self.mean) * self.scale
        return scores.clip(-_FARTHEST, _FARTHEST)[:, None].astype(np.float32)

    def describe(self) -> str:
        return "number" if self.scale else "empty or constant, so not used"


@dataclass(frozen=True)
class _TermStep(Storable):
    name: str
    terms: tuple[str, ...]
    encoder = ""

    @cached_property
    def _position(self) -> dict[str, int]:
        return {term: j for j, term in enumerate(self.terms)}

    def _count(self, documents: Iterable[Iterable[str]]) -> sparse.csr_array:
        rows, position = SparseRows(), self._position
        for document in documents:
            counts = Counter(position[term] for term in document if term in position)
            rows.append(counts.keys(), counts.values())
        return as_matrix(rows.matrix(len(self.terms)))


def _repeated(counts: Counter[str]) -> tuple[str, ...]:
    # A term seen in one row links it to no other.
    return tuple(term for term, count in counts.most_common(_MAX_TERMS) if term and count > 1)


@dataclass(frozen=True)
class CategoryStep(_TermStep, tag="category"):
    kind = "category"

    @classmethod
    def fit(cls, column: Column) -> "CategoryStep":
        return cls(column.name, _repeated(Counter(column.values)))

    def transform(self, values: np.ndarray) -> Matrix:
        return self._count([value] for value in values)

    def describe(self) -> str:
        return f"category, {len(self.terms)} values" if self.terms else "no value repeats, so not used"


@dataclass(frozen=True)
class TextStep(_TermStep, tag="text"):
    idf: np.ndarray
    kind = "text"

    @classmethod
    def fit(cls, column: Column) -> "TextStep":
        counts = Counter(w for text in column.values for w in dict.fromkeys(_WORD.findall(text.casefold())))
        terms = _repeated(counts)
        return cls(column.name, terms, idf(np.array([counts[term] for term in terms]), len(column.values)))

    def transform(self, values: np.ndarray) -> Matrix:
        matrix = self._count(_WORD.findall(text.casefold()) for text in values)
        matrix.data = (1 + np.log(matrix.data)) * self.idf[matrix.indices]
        return unit_rows(matrix)

    def describe(self) -> str:
        return f"text, tf-idf of {len(self.terms)} words"


@dataclass(frozen=True)
class EmbeddingStep(Storable, tag="embedding"):
    name: str
    encoder: str
    kind = "embedding"

    @classmethod
    def fit(cls, column: Column) -> "EmbeddingStep":
        return cls(column.name, column.encoder)

    def transform(self, values: np.ndarray) -> Matrix:
        return values

    def describe(self) -> str:
        return f"text, encoded by {self.encoder}"


_STEPS: dict[str, Any] = {step.kind: step for step in (NumberStep, CategoryStep, TextStep, EmbeddingStep)}


@dataclass(frozen=True)
class Recipe(Storable, tag="recipe"):
    steps: tuple[NumberStep | CategoryStep | TextStep | EmbeddingStep, ...]

    @classmethod
    def fit(cls, frame: Frame) -> "Recipe":
        return cls(tuple(_STEPS[column.kind].fit(column) for column in frame.columns))

    def transform(self, frame: Frame) -> Matrix:
        parts = [step.transform(column.values) for step, column in zip(self.steps, frame.columns, strict=True)]
        features = join_columns(parts)
        return features if features.shape[1] else np.zeros((frame.shape[0], 1), dtype=np.float32)


def idf(document_counts: np.ndarray, n_rows: int) -> np.ndarray:
    return (1 + np.log((1 + n_rows) / (1 + document_counts))).astype(np.float32)


def _median_imputer(features: Matrix) -> Any:
    from sklearn.impute import SimpleImputer  # late: prediction needs no scikit-learn

    return SimpleImputer(strategy="median", keep_empty_features=True).set_output(transform="default").fit(features)


def needs_recipe(features: Frame | Matrix) -> bool:
    return isinstance(features, Frame) or bool(np.isnan(stored_values(features).sum(dtype=np.float64)))


@dataclass(frozen=True)
class Imputation:
    """The recipe for a matrix with missing values."""

    imputer: Any

    def transform(self, features: Matrix) -> Matrix:
        return as_matrix(self.imputer.transform(features))


def fit_recipe(training: Frame | Matrix) -> Any:
    return Recipe.fit(training) if isinstance(training, Frame) else Imputation(_median_imputer(training))
