"""From typed columns to a feature matrix. Every statistic comes from the training rows."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from mlcll.core.evidence import Evidence, EvidenceTable
from mlcll.core.storable import Storable
from mlcll.core.tables import Matrix, as_matrix, join_columns, stored_values
from mlcll.features.cells import Cells
from mlcll.features.focus import Focus, Similarity, find_focus, quotes_matter
from mlcll.features.frame import Column, Frame
from mlcll.features.long_texts import LengthLimit
from mlcll.features.meanings import relatedness
from mlcll.features.picture_rows import Pictures
from mlcll.features.steps import CategoryStep, EmbeddingStep, ImageStep, NumberStep, Step, VectorStep
from mlcll.features.terms import TermsStep
from mlcll.features.text_encoder import TextEncoder

_MOST_ENCODED_WORDS = 10_000
_STEPS: dict[str, Any] = {step.kind: step for step in (NumberStep, VectorStep, CategoryStep, EmbeddingStep, ImageStep)}


def _similarity_to_descriptions(name: str, descriptions: Frame | None) -> Similarity | None:
    """Return a function for each text's similarity to its nearest description, or None without an encoder."""
    columns = {(column.name, column.kind): column for column in (descriptions.columns if descriptions else ())}
    if not (embedded := columns.get((name, "embedding"))):
        return None
    return lambda texts: (embedded.encoder.encode(texts.tolist()) @ embedded.values.T).max(1)


def _find_focuses(frame: Frame, descriptions: Frame | None, evidence: Evidence) -> tuple[Focus, ...]:
    """Return a Focus for each text column in which many passages say nothing about the labels."""
    focuses = []
    for column in frame.columns:
        if column.kind == "text":
            similarity = _similarity_to_descriptions(column.name, descriptions)
            if focus := find_focus(column.name, column.values, evidence, similarity):
                focuses.append(focus)
    return tuple(focuses)


@dataclass(frozen=True)
class Recipe(Storable, tag="recipe"):
    """Turns a Frame into a feature matrix, with one step for each column.

    Every step has:
        transform: Turns n values into (n, width) features.
        widths: The number of its features, by kind of block.
        terms: A name for each feature.
        knows: Says for each of n values whether the training rows had anything like it.
        describe: Gives a few words for the summary that `fit` prints.
        source: Its encoder, or None.
    """

    steps: tuple[Step, ...]
    # The next three fields choose which passages of a text column its steps get to see.
    focuses: tuple[Focus, ...]
    length_limits: tuple[LengthLimit, ...]
    unquoted: tuple[str, ...]  # the columns that are read without any mail that they quote

    @classmethod
    def fit(cls, frame: Frame, descriptions: Frame | None = None, evidence: Evidence | None = None) -> "Recipe":
        """Fit every step on the training rows.

        `descriptions` comes from `frame.described`, and its words are kept however rare they are. The rows' `evidence`
        shows which passages of long texts matter.
        """
        unquoted = tuple(
            column.name for column in frame.columns if column.kind == "text" and not quotes_matter(column, evidence)
        )
        frame = frame.without_quotes(unquoted)
        focuses = _find_focuses(frame, descriptions, evidence) if evidence else ()
        for focus in focuses:
            frame = frame.with_passages(focus.name, focus)
        steps = list[Step]()
        limits = []
        for j, column in enumerate(frame.columns):
            if column.kind == "text":
                described = descriptions.columns[j].values if descriptions else ()
                terms = TermsStep.fit(column.name, column.values, described)
                steps.append(terms)
                limits.append(LengthLimit.fit(terms, column.values))
            else:
                steps.append(_STEPS[column.kind].fit(column))
        return cls(tuple(steps), focuses, tuple(limits), unquoted)

    def _as_read(self, frame: Frame) -> Frame:
        """Return the frame with only those passages of its texts that the model reads."""
        if frame.is_described:
            return frame
        frame = frame.without_quotes(self.unquoted)
        names = {column.name for column in frame.columns}
        for focus in self.focuses:
            if focus.name in names:
                frame = frame.with_passages(focus.name, focus)
        terms = {step.name: step for step in self.steps if isinstance(step, TermsStep)}
        for limit in self.length_limits:
            if limit.name in names:
                frame = frame.with_passages(limit.name, partial(limit.shortened, terms=terms[limit.name]))
        return frame

    @property
    def names(self) -> list[str]:
        """The table's columns that it reads."""
        return list(dict.fromkeys(step.name for step in self.steps))

    @property
    def blocks(self) -> tuple[tuple[str, int, int], ...]:
        """The (kind, start, stop) of each block of features: number, category, words, ngrams or embedding."""
        blocks = []
        start = 0
        for step in self.steps:
            for kind, width in step.widths.items():
                if width:
                    blocks.append((kind, start, start + width))
                    start += width
        return tuple(blocks)

    @property
    def step_kinds(self) -> np.ndarray:
        """(D,): the kind of the step that gives each feature. Unlike a block's, it tells texts from pictures."""
        return np.repeat([step.kind for step in self.steps], [sum(step.widths.values()) for step in self.steps])

    def encoded_texts(self, frame: Frame) -> dict[str, np.ndarray]:
        """Return, for each text column that has an encoder, the passages that the encoder reads."""
        names = {step.name for step in self.steps if step.kind == "embedding"}
        return {
            whole.name: np.where(read.values == "", whole.values, read.values)
            for whole, read in zip(frame.columns, self._as_read(frame).columns, strict=True)
            if whole.kind == "text" and whole.name in names
        }

    def with_encoders(self, change: Callable[[EmbeddingStep], EmbeddingStep]) -> "Recipe":
        """Return the recipe with `change` applied to each step that has an encoder."""
        return replace(
            self, steps=tuple(change(step) if isinstance(step, EmbeddingStep) else step for step in self.steps)
        )

    def frame(self, cells: Cells, decimal: str) -> Frame:
        """Read new rows, typed and encoded as the training rows were."""
        columns: list[Column] = []
        for step in self.steps:
            if isinstance(step.source, TextEncoder) and any(limit.name == step.name for limit in self.length_limits):
                columns.append(self._encoded_passages(columns[-1], step.source))
            else:
                columns.append(cells.column(step.name, step.kind, [decimal], step.source, getattr(step, "width", 0)))
        return Frame(tuple(columns))

    def _encoded_passages(self, text: Column, encoder: TextEncoder) -> Column:
        """Encode only the passages that the model reads, which saves encoding the whole of a long text."""
        vectors = encoder.encode(self.encoded_texts(Frame((text,)))[text.name].tolist())
        return Column(text.name, "embedding", vectors, encoder, is_of_passages=True)

    def _with_values(self, frame: Frame) -> Iterable[tuple[Step, np.ndarray]]:
        return zip(self.steps, (column.values for column in self._as_read(frame).columns), strict=True)

    def transform(self, frame: Frame) -> Matrix:
        """Return the (n, D) features of the frame's rows."""
        parts = [
            np.zeros((len(values), step.widths["number"]), np.float32)
            if frame.is_described and "number" in step.widths
            else step.transform(values)
            for step, values in self._with_values(frame)
        ]
        features = join_columns(parts)
        return features if features.shape[1] else np.zeros((frame.shape[0], 1), dtype=np.float32)

    def related_words(self, descriptions: Frame) -> sparse.csr_array | None:
        """Return (K, D): how closely each common word is related to each description. It is None without an encoder."""
        columns = {column.name: column for column in descriptions.columns if column.kind == "embedding"}
        if not columns:
            return None
        parts = []
        for step in self.steps:
            width = sum(step.widths.values())
            if isinstance(step, TermsStep) and step.words:
                column = columns[step.name]
                parts.append(relatedness(column.values, column.encoder.encode(step.words[:_MOST_ENCODED_WORDS])))
                width -= parts[-1].shape[1]
            parts.append(sparse.csr_array((descriptions.shape[0], width), dtype=np.float32))
        return join_columns(parts)

    def knows(self, frame: Frame) -> dict[str, np.ndarray]:
        """Return (n,) flags by column: whether the training rows or an encoder know anything in the cell."""
        known: dict[str, np.ndarray] = {}
        for step, values in self._with_values(frame):
            known[step.name] = step.knows(values) | known.get(step.name, False)
        texts = {column.name: column.values for column in frame.columns if column.kind == "text"}
        for step in self.steps:
            if isinstance(step.source, TextEncoder) and step.name in texts:
                rest = np.flatnonzero(~known[step.name] & (texts[step.name] != ""))
                known[step.name][rest] = list(map(step.source.knows_words, texts[step.name][rest]))
        return known


def _median_imputer(features: Matrix) -> Any:
    from sklearn.impute import SimpleImputer  # late: prediction needs no scikit-learn

    return SimpleImputer(strategy="median", keep_empty_features=True).set_output(transform="default").fit(features)


def needs_recipe(features: Frame | Pictures | Matrix) -> bool:
    """Return whether the features are not yet numbers, or have missing values. Pictures go to a network as they are."""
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
    """Fit a Recipe for a Frame, or an Imputation for an (n, D) matrix. Both have `transform` and `blocks`."""
    if isinstance(training, Frame):
        return Recipe.fit(training, descriptions, evidence)
    return Imputation(_median_imputer(training))


def encoded(table: EvidenceTable, recipe: Any) -> EvidenceTable:
    """Return the table as a method gets it, with its features and descriptions as matrices."""
    features = recipe.transform(table.features)
    described = table.descriptions
    table = replace(table, features=features, blocks=recipe.blocks)
    if described is None:
        return table
    return replace(table, descriptions=recipe.transform(described), related_words=recipe.related_words(described))
