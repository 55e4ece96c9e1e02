"""Files of yes/no answers: the long table, and what Prodigy and Label Studio export."""

import json
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from mlcll.core.errors import MlcllError, file_error, listed, newer_format_error, warn
from mlcll.core.files import spreadsheet_text
from mlcll.tabular.cells import column_key, is_missing, name_key
from mlcll.tabular.formats import json_lines
from mlcll.tabular.sheet import open_sheet
from mlcll.tabular.text import InputFile, file_ending
from mlcll.tabular.withdrawals import Line, standing_lines

LOG_COLUMN, LOG_VERSION = "mlcll_log", 2
_ASK_COLUMN = "one_in"
_LOG_DETAILS = _ASK_COLUMN, "time", "request", "withdraws"
WORDS = {True: "yes", False: "no", None: "skip"}
_YES, _NO = (
    ("yes", "y", "true", "1", "1.0", "1,0", "accept", "accepted"),
    ("no", "n", "false", "0", "0.0", "0,0", "reject", "rejected"),
)
_REPLIES = dict.fromkeys(_YES, True) | dict.fromkeys(_NO, False)
_NO_REPLY = ("skip", "skipped", "ignore", "ignored")


class Answer(NamedTuple):
    place: str | int  # a line, or words such as "task 3"
    id: str
    label: str
    is_yes: bool | None  # None for a skip
    one_in: int = 0
    request: str = ""


class WholeSet(NamedTuple):
    place: str | int
    id: str
    labels: list[str]


@dataclass
class AnswerFile:
    path: object
    encoding: str = ""  # empty for UTF-8
    answers: list[Answer] = field(default_factory=list)
    is_from_ask: bool = False
    skips: list[Answer] = field(default_factory=list)
    requests: set[str] = field(default_factory=set)  # the names that a log has met
    sets: list[WholeSet] = field(default_factory=list)
    # A hash of the whole line behind each answer: who gave it and when tells a second judgement from a copy.
    lines: list[int] = field(default_factory=list)

    def error(self, place: str | int, cause: str) -> MlcllError:
        return (
            file_error(self.path, cause, place)
            if isinstance(place, int)
            else file_error(self.path, f"{place}: {cause}")
        )

    def reply(self, place: str | int, text: object) -> bool | None:
        """None for a skip."""
        word = name_key(str(text))
        if word not in _REPLIES and word not in _NO_REPLY and not is_missing(word):
            raise self.error(
                place, f"{text!r} is no answer; write yes or no, true or false, 1 or 0, accept or reject, or skip"
            )
        return _REPLIES.get(word)

    def add(self, place: str | int, row_id: object, label: object, reply: object, line: object, *details: Any) -> None:
        answer = Answer(place, str(row_id), str(label), self.reply(place, reply), *details)
        if answer.is_yes is None:
            self.skips.append(answer)
        elif not answer.id.strip() or not answer.label.strip():
            raise self.error(place, "the answer has no id or no label")
        else:
            self.answers.append(answer)
            self.lines.append(hash(line))

    def keep(self, wanted: Sequence[bool]) -> None:
        self.answers = [answer for answer, is_kept in zip(self.answers, wanted, strict=True) if is_kept]
        self.lines = [line for line, is_kept in zip(self.lines, wanted, strict=True) if is_kept]


def unguarded(cell: str) -> str:
    """Without the apostrophe that kept a spreadsheet from running the cell."""
    return cell[1:] if cell.startswith("'") and cell[1:] and spreadsheet_text(cell[1:]) == cell else cell


def _whole_rows(sheet: Any, is_log: bool) -> Iterator[tuple[int, list[str]]]:
    """A log that does not end in a line break was cut off while an answer was written, before it was acknowledged."""
    content = sheet.path.read_bytes() if is_log and isinstance(sheet.path, Path) else b"\n"
    last_line = None if content.endswith((b"\n", b"\r")) else len(content.splitlines())
    try:
        yield from sheet.rows()
    except MlcllError as error:
        if f", line {last_line}:" not in str(error):
            raise
        warn(f"{sheet.path}: its last line is cut short and was left out")


def _is_from_ask(source: Any) -> bool:
    """A log or a sheet, which mlcll wrote in its own encoding whatever that of the user's table."""
    with suppress(MlcllError):
        return isinstance(source, str | Path) and Path(source).is_file() and bool(open_sheet(source, [_ASK_COLUMN]))
    return False


def _read_table(source: Any, id_column: str, encoding: str | None) -> AnswerFile:
    sheet = open_sheet(source, ["label", "answer"], None if encoding and _is_from_ask(source) else encoding)
    keys = list(map(column_key, sheet.names))
    own_id = id_column if "id" not in keys and column_key(id_column) in keys else "id"
    columns = [sheet.readable_column(name) for name in (own_id, "label", "answer")]
    version = sheet.column(LOG_COLUMN) if column_key(LOG_COLUMN) in keys else None
    optional = [keys.index(key) if (key := column_key(name)) in keys else None for name in _LOG_DETAILS]
    file, lines, cells_of = AnswerFile(sheet.path, sheet.encoding, is_from_ask=optional[0] is not None), [], {}
    for number, cells in _whole_rows(sheet, version is not None):
        if version is not None and cells[version].strip().isdecimal() and int(cells[version]) > LOG_VERSION:
            raise newer_format_error(sheet.path, cells[version].strip(), LOG_VERSION)
        row_id, label, reply = (unguarded(cells[j]) for j in columns)
        one_in, *details = ("" if j is None else unguarded(cells[j]).strip() for j in optional)
        word = "undo" if name_key(reply) == "undo" else WORDS[file.reply(number, reply)]
        # Only in a log do these columns mean what they say here.
        lines.append(Line(number, row_id, label, word, *(details if version is not None else [""] * len(details))))
        cells_of[number] = one_in, hash(tuple(cells))
    file.requests = {name for line in lines for name in (line.request, line.withdraws)}
    for line in standing_lines(lines):
        one_in, identity = cells_of[line.number]
        if not (count := one_in.removesuffix(".0").removesuffix(",0") or "0").isdecimal():
            raise file.error(line.number, f"one_in is {one_in!r}; leave that column as mlcll wrote it")
        file.add(line.number, line.id, line.label, line.word, identity, int(count), line.request)
    return file


def _task_id(file: AnswerFile, place: str | int, id_column: str, *homes: Any) -> str:
    for key in (id_column, "id"):
        for home in (home for home in homes if isinstance(home, dict)):
            for name, value in home.items():
                if column_key(name) == column_key(key) and value is not None:
                    return str(value)
    raise file.error(place, f"the task has no key {id_column!r} or 'id' to join it to the table")


def _add_prodigy_task(file: AnswerFile, place: str | int, task: dict[str, Any], id_column: str) -> None:
    reply, line = task.get("answer"), json.dumps(task, sort_keys=True)
    row_id = _task_id(file, place, id_column, task, task.get("meta"))
    if "options" not in task:
        if "label" not in task or "answer" not in task:
            raise file.error(place, "the task has neither `label` and `answer`, nor `options`")
        file.add(place, row_id, task["label"], reply, line)
    elif reply == "accept":  # a rejected or ignored choice task says nothing certain about any one option
        for option in task["options"]:
            file.add(place, row_id, option["id"], option["id"] in task.get("accept", ()), (line, option["id"]))


def _add_label_studio_task(file: AnswerFile, place: str | int, task: dict[str, Any], id_column: str) -> set[str]:
    """Returns the names of the choice controls that it met."""
    controls = set()
    for annotation in task["annotations"]:
        results = [result for result in annotation.get("result", ()) if result.get("type") == "choices"]
        if annotation.get("was_cancelled"):
            continue
        if annotation.get("result") and not results:
            warn(f"{file.path}: annotations that hold no `choices` result were left out")
            continue
        controls |= {str(result.get("from_name")) for result in results}
        labels = [str(choice) for result in results for choice in result["value"]["choices"]]
        # The task's own `id` is Label Studio's counter, not the table's.
        file.sets.append(WholeSet(place, _task_id(file, place, id_column, task["data"]), labels))
    return controls


def _read_json(source: InputFile, id_column: str) -> AnswerFile:
    file, controls, is_list = AnswerFile(source.path, source.encoding), set(), json_lines.is_one_list(source)
    for number, task in json_lines.values(source):
        place = f"task {number}" if is_list else number
        try:
            if "annotations" in task and "data" in task:
                controls |= _add_label_studio_task(file, place, task, id_column)
            else:
                _add_prodigy_task(file, place, task, id_column)
        except (TypeError, KeyError, AttributeError):
            raise file.error(place, "this is not a task as Prodigy or Label Studio's JSON export writes it") from None
    if len(controls) > 1:
        warn(f"{file.path}: the choices of {listed(sorted(controls))} were read as one list of labels")
    return file


def _read_one(source: Any, id_column: str, encoding: str | None) -> AnswerFile:
    if isinstance(source, str | Path) and file_ending(Path(source)) in json_lines.ENDINGS:
        return _read_json(InputFile(source, encoding), id_column)
    return _read_table(source, id_column, encoding)


def read_answers(sources: Sequence[Any], id_column: str, encoding: str | None = None) -> list[AnswerFile]:
    """Each source is a path or a DataFrame. Repeated answers are kept, unless every line is there several times."""
    files = [_read_one(source, id_column, encoding) for source in sources]
    seen: set[tuple[int, ...]] = set()
    for file in files:
        counts = Counter(file.lines)
        copies = math.gcd(*counts.values()) if len(counts) > 1 else 1
        if copies > 1:
            warn(f"{file.path}: every line is there {copies} times; the copies were left out")
            turns = {line: count() for line in counts}
            file.keep([next(turns[line]) < counts[line] // copies for line in file.lines])
        if len(counts) > 1 and tuple(file.lines) in seen:
            warn(f"{file.path}: it repeats an earlier file of answers and was left out")
            file.keep([False] * len(file.lines))
        seen.add(tuple(file.lines))
    return files
