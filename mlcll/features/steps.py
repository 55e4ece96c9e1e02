"""The steps of a recipe. Each turns one column into features, with statistics from the training rows.

Free text has its step in `terms.py`. `Recipe` lists the methods that every step has.
"""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import repeat
from pathlib import Path, PureWindowsPath
from typing import ClassVar, Self

import numpy as np
from scipy import sparse

from mlcll.core.storable import Storable
from mlcll.core.tables import Matrix, as_matrix
from mlcll.features.encoder import Encoder, find_folder
from mlcll.features.frame import Column
from mlcll.features.pictures import PictureEncoder
from mlcll.features.terms import MAX_TERMS, TermsStep
from mlcll.features.text_encoder import TextEncoder
from mlcll.features.tuned_weights import TunedWeights

_FARTHEST = 1e6  # z-scores are clipped to this, which keeps their squares finite in 32 bits
# An encoder gives gibberish a vector too. A text with no known word must be more typical than this share of the
# training texts, as synonyms and translations mostly are and random letters are not.
_UNTYPICAL_SHARE = 0.25


@dataclass(frozen=True)
class NumberStep(Storable, tag="number"):
    """Standardises a column of numbers. A missing value is replaced by the median."""

    name: str
    median: float
    mean: float
    scale: float
    kind = "number"
    source = None
    terms = ("",)

    @classmethod
    def fit(cls, column: Column) -> "NumberStep":
        present = column.values[~np.isnan(column.values)]
        if not len(present) or present.min() == present.max():
            return cls(column.name, 0.0, 0.0, 0.0)
        return cls(column.name, float(np.median(present)), float(present.mean()), 1 / max(present.std(), 1e-100))

    @property
    def widths(self) -> dict[str, int]:
        return {"number": 1}

    def transform(self, values: np.ndarray) -> Matrix:
        scores = (np.where(np.isnan(values), self.median, values) - self.mean) * self.scale
        return scores.clip(-_FARTHEST, _FARTHEST)[:, None].astype(np.float32)

    def knows(self, values: np.ndarray) -> np.ndarray:
        return ~np.isnan(values) & bool(self.scale)

    def describe(self) -> str:
        return "number" if self.scale else "empty or constant, so not used"


@dataclass(frozen=True)
class VocabularyStep(Storable):
    """Base of the steps that have one sparse feature for each term of a fixed list."""

    name: str
    terms: tuple[str, ...]
    kind: ClassVar[str]
    source = None

    @cached_property
    def _position(self) -> dict[str, int]:
        return {term: j for j, term in enumerate(self.terms)}

    @property
    def widths(self) -> dict[str, int]:
        raise NotImplementedError

    def transform(self, values: np.ndarray) -> sparse.csr_array:
        raise NotImplementedError

    def knows(self, values: np.ndarray) -> np.ndarray:
        return np.diff(self.transform(values).indptr) > 0

    def describe(self) -> str:
        raise NotImplementedError


@dataclass(frozen=True)
class CategoryStep(VocabularyStep, tag="category"):
    """One-hot encodes a column, with a feature for each value that two or more training rows have."""

    kind = "category"

    @classmethod
    def fit(cls, column: Column) -> "CategoryStep":
        commonest = Counter(column.values).most_common(MAX_TERMS)
        return cls(column.name, tuple(value for value, count in commonest if value and count > 1))

    @property
    def widths(self) -> dict[str, int]:
        return {"category": len(self.terms)}

    def transform(self, values: np.ndarray) -> sparse.csr_array:
        columns = np.fromiter(map(self._position.get, values, repeat(-1)), np.int32, len(values))
        known = columns >= 0
        parts = np.ones(known.sum(), np.float32), columns[known], np.append(0, known.cumsum())
        return as_matrix(sparse.csr_array(parts, shape=(len(values), len(self.terms))))

    def describe(self) -> str:
        return f"category, {len(self.terms)} values" if self.terms else "no value repeats, so not used"


@dataclass(frozen=True)
class VectorStep(Storable, tag="vector"):
    """Standardises a list of numbers in each row, such as a user's own embedding, one component at a time."""

    name: str
    places: tuple[NumberStep, ...]
    kind = "vector"
    source = None

    @classmethod
    def fit(cls, column: Column) -> "VectorStep":
        return cls(column.name, tuple(NumberStep.fit(Column("", "number", component)) for component in column.values.T))

    @property
    def width(self) -> int:
        return len(self.places)

    @property
    def widths(self) -> dict[str, int]:
        return {"number": self.width}

    @property
    def terms(self) -> tuple[str, ...]:
        return ("",) * self.width

    def transform(self, values: np.ndarray) -> Matrix:
        return np.hstack([place.transform(component) for place, component in zip(self.places, values.T, strict=True)])

    def knows(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(~np.isnan(values).all(1))

    def describe(self) -> str:
        return f"lists of {self.width} numbers"


@dataclass(frozen=True)
class EmbeddingStep(Storable, tag="embedding"):
    """Uses the unit vectors that a pretrained encoder gives for a column's texts."""

    name: str
    encoder: str  # its name on huggingface.co, or its folder
    width: int
    revision: str  # empty if it is unknown
    fingerprint: np.ndarray | None  # with None, a change of the encoder's weights is not noticed
    centre: np.ndarray | None  # the training texts' mean vector; None for pictures
    least_likeness: float  # the similarity to `centre` that a text needs to count as known
    prompt: str | None
    runtime: str
    precision: str
    fitted_with: tuple[str, ...]  # once exported: the name, revision, runtime and precision at the fit; else empty
    tuned: TunedWeights | None = None  # what fine-tuning changed in the encoder
    is_cached: bool = field(default=True, compare=False)
    kind = "embedding"
    _content = "text"
    _encoder_class: ClassVar[type[TextEncoder]] = TextEncoder

    @classmethod
    def fit(cls, column: Column) -> Self:
        source = column.encoder
        is_text = isinstance(source, TextEncoder)
        centre = None
        least_likeness = 0.0
        is_present = column.values.any(1)
        if is_text and is_present.any():
            centre = column.values.mean(0)
            least_likeness = float(np.quantile((column.values @ centre)[is_present], _UNTYPICAL_SHARE))
        step = cls(
            name=column.name,
            encoder=source.name,
            width=column.values.shape[1],
            revision=source.revision,
            fingerprint=source.fingerprint,
            centre=centre,
            least_likeness=least_likeness,
            prompt=source.prompt if is_text else None,
            runtime=source.runtime if is_text else "torch",
            precision=source.precision if is_text else "float32",
            fitted_with=(),
            tuned=source.tuned if is_text else None,
        )
        vars(step)["source"] = source  # fills the cached property, as this encoder may be loaded already
        return step

    def __getstate__(self) -> dict[str, object]:
        """Leave the encoder out of a pickle. Another process may be on another machine, and must find and check it
        there.
        """
        return {name: value for name, value in vars(self).items() if name != "source"}

    @cached_property
    def source(self) -> Encoder:
        """The encoder, at the revision that was fitted with. It refuses to encode if it has changed since."""
        return self._encoder_class(
            self.encoder,
            self.revision,
            self.fingerprint,
            prompt=self.prompt,
            runtime=self.runtime,
            precision=self.precision,
            tuned=self.tuned,
            is_cached=self.is_cached,
        )

    def moved_to(self, home: Path) -> Self:
        """Return this step as it applies to a model file in the folder `home`.

        An exported model has its encoder beside it, and needs no cache.
        """
        if not self.fitted_with:
            return replace(self, encoder=find_folder(self.encoder, self.revision, home))
        beside = home / PureWindowsPath(self.encoder).name  # which takes either kind of slash
        is_elsewhere = not beside.is_dir() and Path(self.encoder).is_absolute()
        return replace(self, encoder=self.encoder if is_elsewhere else str(beside), is_cached=False)

    @property
    def widths(self) -> dict[str, int]:
        return {"embedding": self.width}

    @property
    def terms(self) -> tuple[str, ...]:
        return ("",) * self.width

    def transform(self, values: np.ndarray) -> Matrix:
        return values

    def knows(self, values: np.ndarray) -> np.ndarray:
        is_present = np.asarray(values.any(1))
        return is_present if self.centre is None else is_present & (values @ self.centre >= self.least_likeness)

    def describe(self) -> str:
        runner = f" (ONNX Runtime, {self.precision})" if self.runtime == "onnx" else ""
        return f"{self._content}, encoded by {self.encoder}{runner}"


@dataclass(frozen=True)
class ImageStep(EmbeddingStep, tag="image"):
    """Uses the unit vectors that a pretrained backbone gives for the pictures that a column names."""

    kind = "image"
    _content = "pictures"

    @cached_property
    def source(self) -> Encoder:
        return PictureEncoder(self.encoder, self.revision, self.fingerprint, is_cached=self.is_cached)


Step = NumberStep | VectorStep | VocabularyStep | TermsStep | EmbeddingStep
