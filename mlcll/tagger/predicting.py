"""The table of predicted tags, as a DataFrame, as records or as a stream of CSV."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import IO, Any, NamedTuple

import numpy as np

from mlcll.core.errors import warn
from mlcll.core.files import spreadsheet_text
from mlcll.tables.cells import column_key
from mlcll.tables.records import values_of
from mlcll.tables.sheet import with_named_index
from mlcll.tagger.model_file import Model
from mlcll.tagger.reading import InputTable, id_column_in
from mlcll.tagger.sets import SetChoice, needs_review

_DECIMALS = 6
_MANY_UNKNOWN = 0.05  # of the rows: the table is probably unlike the one that the model learned from
_NEEDS_QUOTES = re.compile('[,"\r\n]')


class _Part(NamedTuple):
    ids: list[str] | None
    labels: Iterator[list[str]]
    confidences: np.ndarray
    is_known: np.ndarray
    needs_review: np.ndarray | None

    @property
    def review_column(self) -> list[list[str]]:
        """The cells of the column `review`, in a list that is empty if the output has no such column."""
        return [] if self.needs_review is None else [np.where(self.needs_review, "yes", "no").tolist()]


def _header(id_column: str | None, has_review: bool, labels: Sequence[str]) -> list[str]:
    """Return the output's column names. A label that is called like an earlier column gets a suffix."""
    header = [*filter(None, [id_column])]
    taken = set(map(column_key, header))
    for name in ("labels", *(["review"] if has_review else []), *labels):
        while column_key(name) in taken:
            name += " (label)"
        header.append(name)
        taken.add(column_key(name))
    return header


@lru_cache(maxsize=8)
def _columns(header: tuple[str, ...]) -> Any:
    """Return the header as an index. It is cached, as pandas takes longer over it than over a small DataFrame."""
    import pandas

    return pandas.Index(header)


def _labels(model: Model, chosen: np.ndarray, scores: np.ndarray) -> Iterator[list[str]]:
    """Yield each row's labels, likeliest first. Holding all the lists at once would set off the garbage collector."""
    cells = np.flatnonzero(chosen)
    rows, columns = np.divmod(cells, chosen.shape[1])
    # Complex numbers sort by their real part, then by the other, and much faster than lexsort does it.
    keys = np.empty(len(cells), np.complex128)
    keys.real = rows
    keys.imag = -scores.take(cells)
    names = np.array(model.labels, dtype=object)[columns[keys.argsort(kind="stable")]].tolist()
    ends = rows.searchsorted(np.arange(len(chosen) + 1)).tolist()
    return map(names.__getitem__, map(slice, ends, ends[1:]))


def _cell(text: str) -> str:
    text = spreadsheet_text(text)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _value_lines(confidences: np.ndarray) -> list[str]:
    """Return each row's numbers as a line of CSV. Python formats numbers slowly, so probabilities go in bulk."""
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
    warns: bool = True
    n_rows: int = 0
    n_unknown: int = 0
    n_for_review: int = 0

    def __post_init__(self) -> None:
        self.choice.check(self.model)
        self._sheet = self.source.open(self.model)
        self._id_column = id_column_in(self.model, self._sheet)
        self._join = (self.model.label_separator or ";").join
        if self.model.id_column and not self._id_column and not isinstance(self.source.table, list):
            warn(
                f"{self._sheet.path} has no column {self.model.id_column!r}, so the output has no id; "
                "its rows are in input order"
            )
        self._header = _header(self._id_column, self.model.certainty is not None, self.model.labels)

    def _parts(self) -> Iterator[_Part]:
        for cells, _, scores, is_known in self.source.chunks(self.model, self._sheet, self.warns):
            self.n_rows += len(scores)
            self.n_unknown += int((~is_known).sum())
            ids = list(map(str.strip, cells[self._id_column])) if self._id_column else None
            sets = self.choice.apply(self.model, scores, is_known)
            is_unsure = needs_review(self.model, scores, sets, is_known)
            self.n_for_review += 0 if is_unsure is None else int(is_unsure.sum())
            confidences = self.model.scorer.confidences(scores).astype(float).round(_DECIMALS)
            yield _Part(ids, _labels(self.model, sets, scores), confidences, is_known, is_unsure)
        if self.warns and self.n_unknown > _MANY_UNKNOWN * self.n_rows:
            warn(
                f"{self._sheet.path}: {self.n_unknown} of {self.n_rows} rows hold nothing that the model knows and got "
                "no tag; is this the kind of table, and the language, that it learned from?"
            )

    def write(self, file: IO[str]) -> None:
        file.write(",".join(map(_cell, self._header)) + "\r\n")
        for part in self._parts():
            tags = list(map(self._join, part.labels))
            quoted = {text: _cell(text) for text in set(tags)}
            ids = [map(_cell, part.ids)] if part.ids else []
            columns = [*ids, map(quoted.__getitem__, tags), *part.review_column, _value_lines(part.confidences)]
            file.write("\r\n".join(map(",".join, zip(*columns, strict=True))) + "\r\n")

    def describe(self, out: object) -> str:
        """Return a few sentences on what was written to `out`."""
        unknown = f" {self.n_unknown} hold nothing that the model knows, and got no tag." if self.n_unknown else ""
        meaning = (
            "probabilities"
            if self.model.scorer.gives_probabilities
            else f"{self.model.method} scores: higher is likelier"
        )
        review = "" if self.model.certainty is None else f" {self.n_for_review} need review."
        return f"Wrote {self.n_rows} rows to {out}.{unknown}{review} The figures per label are {meaning}."

    @property
    def _given_ids(self) -> Any:
        """The ids as a DataFrame or the records hold them, so that the result can be merged back. None for a file."""
        table = self.source.table
        name = str(self._id_column)
        if isinstance(table, list):
            return [values_of(record, [name]).get(name) if isinstance(record, Mapping) else None for record in table]
        return with_named_index(table).iloc[:, self._sheet.column(name)].array if hasattr(table, "itertuples") else None

    def records(self) -> list[dict[str, Any]]:
        """Return a dict for each row, without its id."""
        rows = []
        for part in self._parts():
            for row, (labels, confidences) in enumerate(zip(part.labels, part.confidences.tolist(), strict=True)):
                scores = dict(zip(self.model.labels, confidences, strict=True))
                rows.append({"labels": labels, "scores": scores, "known": bool(part.is_known[row])})
                if part.needs_review is not None:
                    rows[-1]["review"] = bool(part.needs_review[row])
        return rows

    def frame(self, index: Any = None) -> Any:
        import pandas

        parts = list(self._parts())
        n_labels = len(self.model.labels)
        confidences = np.vstack([np.zeros((0, n_labels)), *(part.confidences for part in parts)])
        result = pandas.DataFrame(confidences, index)
        if self.model.certainty is not None:
            result.insert(0, -3, [cell for part in parts for cell in part.review_column[0]])
        result.insert(0, -1, [self._join(labels) for part in parts for labels in part.labels])
        if self._id_column:
            ids = self._given_ids
            if ids is None:
                ids = [row_id for part in parts for row_id in part.ids or ()]
            result.insert(0, -2, ids)
        result.columns = _columns(tuple(self._header)).copy()
        return result
