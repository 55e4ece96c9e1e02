"""A user's feature columns: typed, but not yet turned into numbers."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mlcll.tables.cells import (
    tidy,
)

KINDS = ("number", "category", "text", "image")
_TEXT_KINDS = ("text", "embedding")


@dataclass(frozen=True)
class Column:
    """One column of n rows."""

    name: str
    kind: str  # one of KINDS, "vector" or "embedding"
    values: np.ndarray  # floats with NaN, strings with "" for missing, or one vector a row
    encoder: Any = None  # the Encoder that made the vectors
    is_of_passages: bool = False  # the vectors are already those of the passages that a model reads
    own_words: np.ndarray | None = None  # each text without the mail that it quotes, if any text quotes some

    def take(self, rows: np.ndarray) -> "Column":
        own_words = None if self.own_words is None else self.own_words[rows]
        return replace(self, values=self.values[rows], own_words=own_words)

    def count_quoting(self) -> int:
        """Return the number of texts that quote earlier mail or have a signature."""
        return 0 if self.own_words is None else int((self.own_words != self.values).sum())

    def with_texts(self, texts: Sequence[str]) -> "Column":
        """Return a copy of this text or embedding column that holds other texts."""
        clean = list(map(tidy, texts))
        values = self.encoder.encode(clean) if self.encoder else np.array(clean, dtype=object)
        return replace(self, values=values, is_of_passages=False, own_words=None)

    def blank(self, n_rows: int) -> "Column":
        """Return a copy of this column with `n_rows` missing cells."""
        missing = {"number": np.nan, "vector": np.nan, "category": "", "text": ""}.get(self.kind, 0)
        return replace(self, values=np.full((n_rows, *self.values.shape[1:]), missing, dtype=self.values.dtype))

    def count_missing(self) -> int:
        """Return the number of empty cells."""
        if self.kind == "vector":
            return int(np.isnan(self.values).all(1).sum())
        if self.encoder:
            return int((~self.values.any(1)).sum())
        return int((np.isnan(self.values) if self.kind == "number" else self.values == "").sum())


@dataclass(frozen=True)
class Frame:
    """Typed columns of n rows. Under an encoder a text comes twice by one name: as "text", then as "embedding"."""

    columns: tuple[Column, ...]
    is_described: bool = False  # the rows are label descriptions, so nothing is imputed

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return len(self.columns[0].values), len(self.columns)

    def __getitem__(self, rows: np.ndarray) -> "Frame":
        return replace(self, columns=tuple(column.take(rows) for column in self.columns))

    @property
    def texts(self) -> list[Any]:
        """The cells of each text column."""
        return [column.values for column in self.columns if column.kind == "text"]

    def described(self, texts: Sequence[str]) -> "Frame":
        """Return K rows whose text columns hold the K label descriptions. Their other cells give features of zero."""
        columns = (
            column.with_texts(texts) if column.kind in _TEXT_KINDS else column.blank(len(texts))
            for column in self.columns
        )
        return Frame(tuple(columns), is_described=True)

    def with_texts(self, name: str, texts: Sequence[str]) -> "Frame":
        """Return the same n rows with n other texts in the column `name`."""
        return replace(
            self, columns=tuple(column.with_texts(texts) if column.name == name else column for column in self.columns)
        )

    def with_passages(self, name: str, choose: Callable[[np.ndarray], np.ndarray]) -> "Frame":
        """Return the frame with what `choose` keeps of a column's texts. A text that loses all keeps its vector."""
        whole = next(column.values for column in self.columns if (column.name, column.kind) == (name, "text"))
        if (texts := choose(whole)) is whole:
            return self
        rows = np.flatnonzero((texts != whole) & (texts != ""))
        columns = list(self.columns)
        for j, column in enumerate(columns):
            if (column.name, column.kind) == (name, "text"):
                columns[j] = replace(column, values=texts, own_words=None)
            elif column.name == name and not column.is_of_passages:
                columns[j] = replace(column, values=column.values.copy())
                columns[j].values[rows] = column.encoder.encode(texts[rows].tolist())
        return replace(self, columns=tuple(columns))

    def without_quotes(self, names: Collection[str]) -> "Frame":
        """Return the frame without quoted mail and signatures in these text columns."""
        frame = self
        for column in self.columns:
            if column.name in names and column.own_words is not None:
                frame = frame.with_passages(column.name, lambda _, messages=column.own_words: messages)  # type: ignore[misc]
        return frame
