"""From typed columns to a feature matrix. Every statistic comes from the training rows."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import repeat
from pathlib import Path, PureWindowsPath
from typing import Any, Self

import numpy as np
from scipy import sparse

from mlcll.core.evidence import Evidence, EvidenceTable
from mlcll.core.sparse_rows import SparseRows
from mlcll.core.storable import Storable
from mlcll.core.tables import Matrix, as_matrix, join_columns, stored_values, unit_rows
from mlcll.features.encoder import Encoder, find_folder
from mlcll.features.focus import Focus, Likeness, find_focus, quotes_matter
from mlcll.features.frame import Cells, Column, Frame
from mlcll.features.long_texts import LengthLimit
from mlcll.features.meanings import relatedness
from mlcll.features.picture_rows import Pictures
from mlcll.features.pictures import PictureEncoder
from mlcll.features.terms import MAX_TERMS, TermsStep
from mlcll.features.text_encoder import TextEncoder
from mlcll.tables.cells import category_key

_MOST_ENCODED_WORDS = 10_000
_TEXT_SETTINGS = ("reads_whole", "prompt", "runtime", "precision")
_FARTHEST = 1e6  # z-scores, which keeps their squares finite in 32 bits
# An encoder gives gibberish a vector too. A text with no known word must be more typical than this share of the
# training texts, as synonyms and translations mostly are and random letters are not.
_UNTYPICAL_SHARE = 0.25
# Version 1's words: two or more characters that start with a letter, and each CJK character on its own.
_VERSION_1_WORD = re.compile("[\u2e80-\u9fff]|[^\\W\\d_\u2e80-\u9fff][^\\W_\u2e80-\u9fff]+")


@dataclass(frozen=True)
class NumberStep(Storable, tag="number"):
    """A z-score, with the median for a missing value."""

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
class _TermStep(Storable):
    name: str
    terms: tuple[str, ...]
    source = None

    @cached_property
    def _position(self) -> dict[str, int]:
        return {term: j for j, term in enumerate(self.terms)}

    def transform(self, values: np.ndarray) -> sparse.csr_array:
        raise NotImplementedError

    def knows(self, values: np.ndarray) -> np.ndarray:
        return np.diff(self.transform(values).indptr) > 0


@dataclass(frozen=True)
class CategoryStep(_TermStep, tag="category"):
    """One feature for each value that two or more training rows have."""

    kind = "category"

    @classmethod
    def fit(cls, column: Column) -> "CategoryStep":
        commonest = Counter(column.values).most_common(MAX_TERMS)
        return cls(column.name, tuple(value for value, count in commonest if value and count > 1))

    @cached_property
    def _position(self) -> dict[str, int]:
        # Version 1 files may hold a workbook's dates with their midnight.
        return {key: j for spell in (category_key, str) for j, key in enumerate(map(spell, self.terms))}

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
class TextStep(_TermStep, tag="text"):
    """Tf-idf of words, as version 1 model files hold it."""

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
class VectorStep(Storable, tag="vector"):
    """A list of numbers a row, such as a user's own embedding. Each place is read like a column of numbers."""

    name: str
    places: tuple[NumberStep, ...]
    kind = "vector"
    source = None

    @classmethod
    def fit(cls, column: Column) -> "VectorStep":
        return cls(column.name, tuple(NumberStep.fit(Column("", "number", own)) for own in column.values.T))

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
        return np.hstack([place.transform(own) for place, own in zip(self.places, values.T, strict=True)])

    def knows(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(~np.isnan(values).all(1))

    def describe(self) -> str:
        return f"lists of {self.width} numbers"


@dataclass(frozen=True)
class EmbeddingStep(Storable, tag="embedding"):
    """An encoder's unit vectors. Version 1 model files hold only its name."""

    name: str
    encoder: str
    width: int = 0
    revision: str = ""
    fingerprint: np.ndarray | None = None
    centre: np.ndarray | None = None  # the training texts' mean vector
    least_likeness: float = 0.0  # to `centre`, for a text to be known
    reads_whole: bool = False
    prompt: str | None = None
    runtime: str = "torch"
    precision: str = "float32"
    fitted_with: tuple[str, ...] = ()  # once exported: the name, revision, runtime and precision at the fit
    is_cached: bool = field(default=True, compare=False)
    kind = "embedding"
    _content = "text"

    @classmethod
    def fit(cls, column: Column) -> Self:
        source = column.encoder
        step = cls(column.name, source.name, column.values.shape[1], source.revision, source.fingerprint)
        if isinstance(source, TextEncoder):
            step = replace(step, **{name: getattr(source, name) for name in _TEXT_SETTINGS})
        if cls.kind == "embedding" and (present := column.values.any(1)).any():
            centre = column.values.mean(0)
            least = float(np.quantile((column.values @ centre)[present], _UNTYPICAL_SHARE))
            step = replace(step, centre=centre, least_likeness=least)
        vars(step)["source"] = source  # it may be loaded already
        return step

    def __getstate__(self) -> dict[str, object]:
        """Another process may be on another machine, so it finds the encoder and checks it for itself."""
        return {name: value for name, value in vars(self).items() if name != "source"}

    @cached_property
    def source(self) -> Encoder:
        """The encoder, at the revision that was fitted with. It refuses to encode if it has changed since."""
        settings = {name: getattr(self, name) for name in _TEXT_SETTINGS}
        return TextEncoder(self.encoder, self.revision, self.fingerprint, **settings, is_cached=self.is_cached)

    def moved_to(self, home: Path) -> Self:
        """For a model file in the folder `home`. An exported one has its encoder beside it, and needs no cache."""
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
        runner = f" (ONNX Runtime, {self.precision})" * (self.runtime == "onnx")
        return f"{self._content}, encoded by {self.encoder}{runner}"


@dataclass(frozen=True)
class ImageStep(EmbeddingStep, tag="image"):
    """A backbone's unit vectors for the pictures that a column names."""

    kind = "image"
    _content = "pictures"

    @cached_property
    def source(self) -> Encoder:
        return PictureEncoder(self.encoder, self.revision, self.fingerprint, is_cached=self.is_cached)


Step = NumberStep | VectorStep | CategoryStep | TermsStep | TextStep | EmbeddingStep
_STEPS: dict[str, Any] = {step.kind: step for step in (NumberStep, VectorStep, CategoryStep, EmbeddingStep, ImageStep)}


def _likeness(name: str, descriptions: Frame | None) -> Likeness | None:
    """To the nearest description, if the text column has an encoder."""
    columns = {(column.name, column.kind): column for column in (descriptions.columns if descriptions else ())}
    if not (encoded := columns.get((name, "embedding"))):
        return None
    return lambda texts: (encoded.encoder.encode(texts.tolist()) @ encoded.values.T).max(1)


@dataclass(frozen=True)
class Recipe(Storable, tag="recipe"):
    """One step for each column of a Frame.

    A step has `transform`, from n values to (n, width) features; `widths`, by kind of block; `terms`, a name for each
    feature; `knows`, (n,) booleans; `describe`, for `fit`'s account; and `source`, its encoder or None.
    """

    steps: tuple[Step, ...]
    # These three choose the passages of a text column that its steps get to see.
    focuses: tuple[Focus, ...] = ()
    length_limits: tuple[LengthLimit, ...] = ()
    unquoted: tuple[str, ...] = ()  # the columns that are read without any mail that they quote

    @classmethod
    def fit(cls, frame: Frame, descriptions: Frame | None = None, evidence: Evidence | None = None) -> "Recipe":
        """`descriptions` comes from `frame.described`; its words are kept however rare they are.

        The rows' `evidence` shows which passages of long texts matter.
        """
        unquoted = tuple(
            column.name for column in frame.columns if column.kind == "text" and not quotes_matter(column, evidence)
        )
        frame = frame.without_quotes(unquoted)
        texts = [column for column in frame.columns if column.kind == "text"]
        found = (
            find_focus(own.name, own.values, evidence, _likeness(own.name, descriptions)) for own in texts if evidence
        )
        focuses = tuple(filter(None, found))
        steps = list[Step]()
        limits = []
        frame = cls((), focuses)._as_read(frame)
        for j, column in enumerate(frame.columns):
            if column.kind == "text":
                described = descriptions.columns[j].values if descriptions else ()
                steps.append(terms := TermsStep.fit(column.name, column.values, described))
                limits.append(LengthLimit.fit(terms, column.values))
            else:
                steps.append(_STEPS[column.kind].fit(column))
        return cls(tuple(steps), focuses, tuple(limits), unquoted)

    def _as_read(self, frame: Frame) -> Frame:
        """With only those passages of its texts that the model reads."""
        if frame.is_described:
            return frame
        frame = frame.without_quotes(self.unquoted)
        names = {column.name for column in frame.columns}
        for focus in (focus for focus in self.focuses if focus.name in names):
            frame = frame.with_passages(focus.name, focus)
        terms = {step.name: step for step in self.steps if isinstance(step, TermsStep)}
        for limit in (limit for limit in self.length_limits if limit.name in names):
            frame = frame.with_passages(limit.name, partial(limit.shortened, terms=terms[limit.name]))
        return frame

    @property
    def names(self) -> list[str]:
        """The table's columns that it reads."""
        return list(dict.fromkeys(step.name for step in self.steps))

    @property
    def blocks(self) -> tuple[tuple[str, int, int], ...]:
        """(kind, start, stop) of the features: number, category, words, ngrams or embedding. None is empty."""
        blocks = []
        start = 0
        for kind, width in (block for step in self.steps for block in step.widths.items() if block[1]):
            blocks.append((kind, start, start + width))
            start += width
        return tuple(blocks)

    def with_encoders(self, change: Callable[[EmbeddingStep], EmbeddingStep]) -> "Recipe":
        """With each step that has an encoder changed."""
        return replace(self, steps=tuple(change(own) if isinstance(own, EmbeddingStep) else own for own in self.steps))

    def frame(self, cells: Cells, decimal: str) -> Frame:
        """New rows, typed and encoded as the training rows were."""
        columns: list[Column] = []
        for step in self.steps:
            if isinstance(step.source, TextEncoder) and any(limit.name == step.name for limit in self.length_limits):
                columns.append(self._encoded_passages(columns[-1], step.source))
            else:
                columns.append(cells.column(step.name, step.kind, [decimal], step.source, getattr(step, "width", 0)))
        return Frame(tuple(columns))

    def _encoded_passages(self, text: Column, encoder: TextEncoder) -> Column:
        """Which spares encoding the whole of a long text."""
        read = self._as_read(Frame((text,))).columns[0].values
        vectors = encoder.encode(np.where(read == "", text.values, read).tolist())
        return Column(text.name, "embedding", vectors, encoder, is_of_passages=True)

    def _with_values(self, frame: Frame) -> Iterable[tuple[Step, np.ndarray]]:
        return zip(self.steps, (column.values for column in self._as_read(frame).columns), strict=True)

    def transform(self, frame: Frame) -> Matrix:
        """(n, D) features."""
        parts = [
            np.zeros((len(values), step.widths["number"]), np.float32)
            if frame.is_described and "number" in step.widths
            else step.transform(values)
            for step, values in self._with_values(frame)
        ]
        features = join_columns(parts)
        return features if features.shape[1] else np.zeros((frame.shape[0], 1), dtype=np.float32)

    def related_words(self, descriptions: Frame) -> sparse.csr_array | None:
        """(K, D): for each encoded text column's commonest words, their relatedness to each description."""
        columns = {column.name: column for column in descriptions.columns if column.kind == "embedding"}
        parts = []
        for step in self.steps if columns else ():
            width = sum(step.widths.values())
            if isinstance(step, TermsStep) and step.words:
                column = columns[step.name]
                parts.append(relatedness(column.values, column.encoder.encode(step.words[:_MOST_ENCODED_WORDS])))
                width -= parts[-1].shape[1]
            parts.append(sparse.csr_array((descriptions.shape[0], width), dtype=np.float32))
        return join_columns(parts) if parts else None

    def knows(self, frame: Frame) -> dict[str, np.ndarray]:
        """For each of `names`, (n,): whether the cell holds anything that the training rows or an encoder know."""
        known: dict[str, np.ndarray] = {}
        for step, values in self._with_values(frame):
            known[step.name] = step.knows(values) | known.get(step.name, False)
        texts = {column.name: column.values for column in frame.columns if column.kind == "text"}
        for step in self.steps:
            if isinstance(step.source, TextEncoder) and step.source.reads_whole:
                rest = np.flatnonzero(~known[step.name] & (texts[step.name] != ""))
                known[step.name][rest] = list(map(step.source.knows_words, texts[step.name][rest]))
        return known


def _median_imputer(features: Matrix) -> Any:
    from sklearn.impute import SimpleImputer  # late: prediction needs no scikit-learn

    return SimpleImputer(strategy="median", keep_empty_features=True).set_output(transform="default").fit(features)


def needs_recipe(features: Frame | Pictures | Matrix) -> bool:
    """Whether they are not yet numbers, or have gaps. Pictures go to a network as they are."""
    if isinstance(features, Pictures):
        return False
    return isinstance(features, Frame) or bool(np.isnan(stored_values(features).sum(dtype=np.float64)))


@dataclass(frozen=True)
class Imputation:
    """The recipe for a matrix with missing values."""

    imputer: Any
    blocks = ()

    def transform(self, features: Matrix) -> Matrix:
        return as_matrix(self.imputer.transform(features))


def fit_recipe(training: Frame | Matrix, descriptions: Any = None, evidence: Evidence | None = None) -> Any:
    """A Recipe for a Frame, or an Imputation for an (n, D) matrix. Both have `transform` and `blocks`."""
    if isinstance(training, Frame):
        return Recipe.fit(training, descriptions, evidence)
    return Imputation(_median_imputer(training))


def encoded(table: EvidenceTable, recipe: Any) -> EvidenceTable:
    """The table as a method gets it: in matrices."""
    features = recipe.transform(table.features)
    described = table.descriptions
    table = replace(table, features=features, blocks=recipe.blocks)
    if described is None:
        return table
    return replace(table, descriptions=recipe.transform(described), related_words=recipe.related_words(described))
