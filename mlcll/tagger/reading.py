"""Reading and scoring a table a chunk at a time, as a model's recipe wants it."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from mlcll.core.errors import file_error, listed, warn
from mlcll.features.cells import Cells
from mlcll.features.frame import Frame
from mlcll.tables.records import record_sheet
from mlcll.tables.sheet import Sheet, open_sheet
from mlcll.tables.text import InputFile, encoding_note
from mlcll.tagger.model_file import Model

_CHUNK_CELLS = 250_000
_CHUNK_ROWS = 8000
_WORTH_A_THREAD = 50  # rows


class Chunk(NamedTuple):
    cells: Cells
    frame: Frame
    scores: np.ndarray  # (rows, K)
    is_known: np.ndarray  # (rows,): whether the row holds anything that the model knows


@dataclass(frozen=True)
class InputTable:
    """A path, a DataFrame, or a list of texts or records, with what the user said about reading it."""

    table: Any
    decimal: str | None = None
    encoding: str | None = None

    @cached_property
    def _input(self) -> Any:
        """The DataFrame or the opened file. It is kept, as standard input can be read only once."""
        return self.table if hasattr(self.table, "itertuples") else InputFile(self.table, self.encoding)

    def open(self, model: Model, also: Sequence[str] = ()) -> Sheet:
        """Open the table, which must have the model's columns and those in `also`."""
        if isinstance(self.table, list):
            return record_sheet(
                self.table, [*model.recipe.names, *also], model.id_column, model.takes_text and not also
            )
        sheet = open_sheet(self._input, [*model.recipe.names, *also])
        if sheet.encoding and not self.encoding:
            warn(encoding_note(sheet.path, sheet.encoding))
        return sheet

    def frames(self, model: Model, sheet: Sheet) -> Iterator[tuple[Cells, Frame]]:
        """Yield the rows a chunk at a time, both as cells and as typed columns."""
        steps = model.recipe.steps
        rows = sheet.rows()
        sign = sheet.decimal_sign([sheet.column(step.name) for step in steps if step.kind == "number"], self.decimal)
        size = int(np.clip(_CHUNK_CELLS // (len(sheet.names) + len(model.labels)), 1, _CHUNK_ROWS))
        while (cells := Cells.collect(sheet, islice(rows, size))).lines:
            yield cells, model.recipe.frame(cells, sign)

    def chunks(self, model: Model, sheet: Sheet, warns: bool = True) -> Iterator[Chunk]:
        """Yield the rows a chunk at a time with their scores. At the end, warn of what was imputed or left out."""
        missing: Counter[str] = Counter()
        quoting: Counter[str] = Counter()
        waiting: deque[tuple[Cells, Frame, Future[np.ndarray], np.ndarray]] = deque()

        def finished() -> Chunk:
            cells, frame, scores, is_known = waiting.popleft()
            return Chunk(cells, frame, scores.result(), is_known)

        # Scoring is mostly matrix products, so it can run beside the reading of the next chunk.
        with ThreadPoolExecutor(1) as scorer:
            for cells, frame in self.frames(model, sheet):
                missing.update({column.name: column.count_missing() for column in frame.columns})
                quoting.update(
                    {column.name: column.count_quoting() for column in frame.columns if column.kind == "text"}
                )
                features = model.recipe.transform(frame)
                is_known = model.knows(frame, features)
                if len(cells.lines) < _WORTH_A_THREAD and not waiting:
                    yield Chunk(cells, frame, model.scorer.scores(features), is_known)
                    continue
                waiting.append((cells, frame, scorer.submit(model.scorer.scores, features), is_known))
                if len(waiting) > 1:
                    yield finished()
            if waiting:
                yield finished()
        if not missing and not isinstance(self.table, list):
            raise file_error(sheet.path, "has a header but no rows")
        if not warns:
            return
        if imputed := [f"{count} in {name!r}" for name, count in missing.items() if count]:
            warn(f"{sheet.path}: missing values were imputed: {listed(imputed)}")
        for name in model.recipe.unquoted:
            if quoting[name]:
                warn(f"{sheet.path}: quoted mail and signatures were left out of {quoting[name]} texts in {name!r}")


def id_column_in(model: Model, sheet: Sheet) -> str | None:
    return model.id_column if model.id_column and sheet.has(model.id_column) else None
