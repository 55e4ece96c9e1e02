"""Argilla's flat export, in which one cell lists what each of several people responded."""

from collections.abc import Iterator
from typing import Any

from mlcll.core.errors import MlcllError
from mlcll.evidence.answer_file import AnswerFile, WholeSet
from mlcll.evidence.label_cells import list_items
from mlcll.evidence.label_column import LabelColumn, LabelRules
from mlcll.tables.cells import cell_text, column_key, is_missing, name_key
from mlcll.tables.sheet import Sheet

_ENDING = ".responses"


def holds_responses(sheet: Sheet, column: str) -> bool:
    """Return whether Argilla wrote the column, for a question of one label or of several."""
    return column_key(column).endswith(_ENDING) or sheet.has(f"{column}.users") or sheet.has(f"{column}.status")


def question_columns(sheet: Sheet, column: str) -> list[str]:
    """Return all the columns about the same question, such as its suggestion.

    New rows will not have them, so they must not become features.
    """
    question = column_key(column).removesuffix(_ENDING) + "."
    return [name for name in sheet.names if column_key(name).startswith(question) or name == column]


def _items(cells: Any, column: str) -> Iterator[list[Any] | None]:
    """Yield each row's list, or None for every row if the table lacks the column."""
    if not cells.sheet.has(column):
        yield from [None] * len(cells.lines)
        return
    for row, cell in enumerate(cells[column]):
        items = [] if is_missing(cell) else list_items(cell)
        if items is None:
            raise cells.error(row, f"{cell[:60]!r} in the column {column!r} is no list with an item for each response")
        yield items


def _submitted(cells: Any, column: str) -> Iterator[tuple[int, str, str]]:
    """Yield the row, the person and the labels of each response that is neither a draft nor discarded."""
    columns = (_items(cells, name) for name in (column, f"{column}.users", f"{column}.status"))
    for row, (responses, people, statuses) in enumerate(zip(*columns, strict=True)):
        responses = responses or []
        if any(details is not None and len(details) != len(responses) for details in (people, statuses)):
            raise cells.error(row, f"the row has {len(responses)} responses, but another number of users or statuses")
        for place, response in enumerate(responses):
            if response is not None and (statuses is None or name_key(str(statuses[place])) == "submitted"):
                person = cell_text(people[place]) if people else f"response {place + 1}"
                yield row, person, cell_text(response if isinstance(response, list) else [response])


def read_responses(cells: Any, column: str, id_column: str | None, rules: LabelRules) -> list[AnswerFile]:
    """Return a file for each table in `cells`, with each submitted response as a person's whole label set."""
    if not id_column:
        raise MlcllError(f"the column {column!r} holds each person's response apart, so give --id, as for answers")
    submitted = list(_submitted(cells, column))
    label_sets = LabelColumn(
        [labels for _, _, labels in submitted], rules, lambda place, cause: cells.error(submitted[place][0], cause)
    )
    files = [AnswerFile(sheet.path) for sheet in cells.sheets]
    ids = cells[id_column]
    file_of_row = cells.file_of_row
    for (row, person, _), labels in zip(submitted, label_sets.lists(), strict=True):
        files[file_of_row[row]].sets.append(WholeSet(cells.lines[row], ids[row], labels, person, person))
    return files
