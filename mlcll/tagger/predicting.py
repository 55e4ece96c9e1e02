"""The table of predicted tags, as a DataFrame or as a stream of CSV."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

import numpy as np

from mlcll.core.errors import warn
from mlcll.core.files import spreadsheet_text
from mlcll.tables.cells import column_key
from mlcll.tables.sheet import with_named_index
from mlcll.tagger.model_file import Model
from mlcll.tagger.reading import InputTable, id_column_in
from mlcll.tagger.sets import SetChoice

_DECIMALS = 6
_MANY_UNKNOWN = 0.05  # of the rows: the table is probably unlike the one that the model learned from
_NEEDS_QUOTES = re.compile('[,"\r\n]')


class _Part(NamedTuple):
    ids: list[str] | None
    tags: list[str]
    confidences: np.ndarray


def _header(id_column: str | None, labels: Sequence[str]) -> list[str]:
    """A label may itself be called `labels`, or like the id column."""
    header = [*filter(None, [id_column])]
    taken = set(map(column_key, header))
    for name in ("labels", *labels):
        while column_key(name) in taken:
            name += " (label)"
        header.append(name)
        taken.add(column_key(name))
    return header


def _tags(model: Model, chosen: np.ndarray, scores: np.ndarray) -> list[str]:
    """Each row's labels, likeliest first."""
    rows, columns = chosen.nonzero()
    names = np.array(model.labels, dtype=object)[columns[np.lexsort((-scores[rows, columns], rows))]].tolist()
    ends, join = chosen.sum(1).cumsum().tolist(), (model.label_separator or ";").join
    return [join(names[start:end]) for start, end in zip([0, *ends], ends, strict=False)]


def _cell(text: str) -> str:
    text = spreadsheet_text(text)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _value_lines(confidences: np.ndarray) -> list[str]:
    """The numbers are most of the output and Python formats them slowly, so probabilities are spelt out in bulk."""
    if not ((confidences >= 0) & (confidences <= 1)).all():
        return [",".join(map(repr, row)) for row in confidences.tolist()]
    rest = np.rint(confidences * 10**_DECIMALS).astype(np.uint32)
    characters = np.tile(np.frombuffer(f"{0:.{_DECIMALS}f},".encode(), np.uint8), (*confidences.shape, 1))
    for place in (*range(_DECIMALS + 1, 1, -1), 0):
        rest, digits = np.divmod(rest, 10)
        characters[..., place] += digits.astype(np.uint8)
    characters[:, -1, -1] = ord("\n")
    return characters.tobytes().decode().splitlines()


@dataclass
class Prediction:
    """One pass over a table. The counts are complete once it has been written."""

    model: Model
    source: InputTable
    choice: SetChoice
    n_rows: int = 0
    n_unknown: int = 0

    def __post_init__(self) -> None:
        self.choice.check(self.model)
        self._sheet = self.source.open(self.model)
        self._id_column = id_column_in(self.model, self._sheet)
        if self.model.id_column and not self._id_column:
            warn(
                f"{self._sheet.path} has no column {self.model.id_column!r}, so the output has no id; "
                "its rows are in input order"
            )
        self._header = _header(self._id_column, self.model.labels)

    def _parts(self) -> Iterator[_Part]:
        for cells, _, scores, is_known in self.source.chunks(self.model, self._sheet):
            self.n_rows += len(scores)
            self.n_unknown += int((~is_known).sum())
            ids = list(map(str.strip, cells[self._id_column])) if self._id_column else None
            tags = _tags(self.model, self.choice.apply(self.model, scores, is_known), scores)
            yield _Part(ids, tags, self.model.scorer.confidences(scores).astype(float).round(_DECIMALS))
        if self.n_unknown > _MANY_UNKNOWN * self.n_rows:
            warn(
                f"{self._sheet.path}: {self.n_unknown} of {self.n_rows} rows hold nothing that the model knows and got "
                "no tag; is this the kind of table, and the language, that it learned from?"
            )

    def write(self, file: IO[str]) -> None:
        file.write(",".join(map(_cell, self._header)) + "\r\n")
        for ids, tags, confidences in self._parts():
            quoted = {text: _cell(text) for text in set(tags)}
            columns = [*([map(_cell, ids)] if ids else []), map(quoted.__getitem__, tags), _value_lines(confidences)]
            file.write("\r\n".join(map(",".join, zip(*columns, strict=True))) + "\r\n")

    def describe(self, out: object) -> str:
        confidences = (
            "probabilities"
            if self.model.scorer.gives_probabilities
            else f"{self.model.method} scores: higher is likelier"
        )
        unknown = f" {self.n_unknown} hold nothing that the model knows, and got no tag." * bool(self.n_unknown)
        return f"Wrote {self.n_rows} rows to {out}.{unknown} The figures per label are {confidences}."

    def frame(self) -> Any:
        import pandas

        parts, n_labels = list(self._parts()), len(self.model.labels)
        table = self.source.table
        is_frame = hasattr(table, "itertuples") and len(table) == self.n_rows
        result = pandas.DataFrame(
            np.vstack([part.confidences for part in parts]), table.index if is_frame else None, self._header[-n_labels:]
        )
        result.insert(0, self._header[-n_labels - 1], [text for part in parts for text in part.tags])
        if self._id_column:
            # A DataFrame's ids keep their type, so that the result can be merged back.
            own = with_named_index(table).iloc[:, self._sheet.column(self._id_column)].array if is_frame else None
            result.insert(
                0, self._id_column, [text for part in parts for text in part.ids or ()] if own is None else own
            )
        return result
