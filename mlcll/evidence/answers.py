"""Reading yes/no answers from a table: a user's plain table, a sheet of questions that mlcll wrote, or the log.

`read_answer_table` takes four steps, which this file gives in order:

1. Parse each line.
2. Find the labels that people added to screens, where the file does not say which they are.
3. Give a name to each reply that has none, so that an undo can refer to it.
4. Apply the undos.

The JSON exports of labelling tools are read in exports.py, and what several files repeat is removed in combining.py.
"""

import hashlib
import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from mlcll.core.errors import MlcllError, newer_format_error, warn
from mlcll.evidence.answer_file import MADE_UP_NAME, WORDS, Answer, AnswerFile, Version, seconds
from mlcll.evidence.combining import reconcile_files
from mlcll.evidence.exports import read_export
from mlcll.evidence.fingerprints import fingerprint
from mlcll.tables.cells import column_key, id_key, name_key, unguarded
from mlcll.tables.formats import Row, json_lines
from mlcll.tables.sheet import Sheet, open_sheet
from mlcll.tables.text import InputFile, file_ending

LOG_COLUMN = "mlcll_log"  # only a log has this column, which holds the version of its format
LOG_VERSION = 3
GUESS_REQUEST = "guess-"  # starts the name of each line that `mlcll guess` writes
_ASK_COLUMN = "one_in"  # every sheet and log that mlcll writes has this column
_DETAILS = _ASK_COLUMN, "source", "revision"
# These columns are read only in a log. In a user's table, the same names may mean anything.
_LOG_DETAILS = "time", "request", "withdraws", "fingerprint", "parts", "added"
_SHORTEST_SHOWN_TEXT = 20  # characters; a shorter cell of a sheet is left out of its row's fingerprint
_MOST_DIGITS = 18  # so that a count fits in 64 bits

# The usual size of a screen is judged from this many screens on either side of it.
_NEARBY_SCREENS = 15
_FEWEST_SCREENS = 5
# A size counts as usual if this share of the screens reach it,
_FULL_SHARE = 0.8
# and if this share have their last no at exactly that position.
_ENDS_IN_NO_SHARE = 0.4


def read_answers(
    sources: Sequence[Any], id_column: str, encoding: str | None = None, starts_with_log: bool = False
) -> list[AnswerFile]:
    """Read each source, a path or a DataFrame, and remove what the files only repeat.

    With `starts_with_log`, the first source is about to serve as the log, so undos must be able to name its replies.
    """
    files = []
    for position, source in enumerate(sources):
        if isinstance(source, str | Path) and file_ending(Path(source)) in json_lines.ENDINGS:
            files.append(read_export(InputFile(source, encoding), id_column))
        else:
            sheet = open_answer_table(source, encoding)
            files.append(read_answer_table(sheet, id_column, can_be_corrected=starts_with_log and position == 0))
    reconcile_files(files)
    return files


def open_answer_table(
    source: Any, encoding: str | None, wanted: Sequence[str] = ("label", "answer"), likely: Sequence[str] = ()
) -> Sheet:
    """Open a table as `open_sheet` does. `encoding` is that of the user's files, so it is ignored for mlcll's own."""
    if encoding and _is_written_by_mlcll(source):
        encoding = None
    return open_sheet(source, wanted, encoding, likely=likely)


def _is_written_by_mlcll(source: Any) -> bool:
    with suppress(MlcllError):
        return isinstance(source, str | Path) and Path(source).is_file() and bool(open_sheet(source, [_ASK_COLUMN]))
    return False


def read_answer_table(
    sheet: Sheet, id_column: str, are_guesses: bool = False, can_be_corrected: bool = False
) -> AnswerFile:
    """Return the answers and skips in a plain table, a sheet or a log that no undo has taken back."""
    parser = _LineParser(sheet, id_column, are_guesses)
    lines = list(parser.lines())
    if not (parser.is_sheet or are_guesses):
        _flag_added_labels(lines)
    if can_be_corrected or parser.is_log:
        _name_replies(lines)
    file = parser.file
    file.requests = {name for line in lines for name in (line.answer.request, line.withdraws)}
    for line in _standing_lines(lines):
        file.add(line.answer, line.content_hash)
    return file


# Step 1: parsing.


@dataclass(slots=True)
class _Line:
    """One line of the table: an answer, a skip or an undo."""

    number: int
    word: str  # yes, no, skip or undo
    answer: Answer  # a skip and an undo have one too, whose `is_yes` is None
    withdraws: str  # the name of the reply that an undo takes back
    states_if_added: bool  # whether its cell in the column `added` is filled
    content_hash: int  # of all its cells


class _LineParser:
    """Finds the columns of a table of answers, and parses its rows."""

    def __init__(self, sheet: Sheet, id_column: str, are_guesses: bool) -> None:
        self._sheet = sheet
        self._are_guesses = are_guesses
        self.file = AnswerFile(sheet.path, sheet.encoding, is_from_ask=sheet.has(_ASK_COLUMN))
        self.is_log = sheet.has(LOG_COLUMN)
        self.is_sheet = self.file.is_from_ask and not self.is_log

        keys = list(map(column_key, sheet.names))
        id_name = id_column if not sheet.has("id") and sheet.has(id_column) else "id"
        self._main_columns = [sheet.readable_column(name) for name in (id_name, "label", "answer")]
        self._version_column = sheet.column(LOG_COLUMN) if self.is_log else None
        detail_names = _DETAILS + _LOG_DETAILS if self.is_log else _DETAILS
        self._detail_columns = {name: keys.index(column_key(name)) for name in detail_names if sheet.has(name)}
        # A sheet shows the row's own cells between the label's description and the answer.
        self._shown_columns = slice(0)
        if self.is_sheet and "description" in keys:
            self._shown_columns = slice(keys.index("description") + 1, sheet.column("answer"))

    def lines(self) -> Iterator[_Line]:
        """Yield the replies and the undos. A log's records of changed labels go into `file.versions` instead."""
        for number, cells in self._complete_rows():
            self._refuse_newer_format(cells)
            row_id, label, reply = (unguarded(cells[j]) for j in self._main_columns)
            details = defaultdict(str, {name: unguarded(cells[j]).strip() for name, j in self._detail_columns.items()})
            if details["request"].startswith(GUESS_REQUEST) and not self._are_guesses:
                raise self.file.error(
                    number, "this is a machine's guess, which is no answer; give the file to --guesses"
                )
            if self.is_log and name_key(reply) == "label":
                self._add_version(number, label, details)
                continue
            word, is_yes = self._read_reply(number, reply)
            was_asked_by_mlcll = self.is_sheet or details["time"]
            answer = Answer(
                number,
                row_id,
                label,
                is_yes,
                one_in=self._count(number, details, _ASK_COLUMN),
                request=details["request"],
                source=details["source"],
                revision=self._count(number, details, "revision") if was_asked_by_mlcll else None,
                fingerprint=details["fingerprint"] or self._fingerprint_of_shown(cells),
                time=details["time"],
                is_added=bool(details["added"] and self.file.reply(number, details["added"])),
                is_from_one_person=bool(details["added"]),
            )
            yield _Line(number, word, answer, details["withdraws"], bool(details["added"]), hash(tuple(cells)))

    def _complete_rows(self) -> Iterator[Row]:
        """Yield the rows, except for a log's last line if a crash cut it off. That answer was never acknowledged."""
        path = self._sheet.path
        content = path.read_bytes() if self.is_log and isinstance(path, Path) else b"\n"
        cut_line = None if content.endswith((b"\n", b"\r")) else len(content.splitlines())
        try:
            yield from self._sheet.rows()
        except MlcllError as error:
            if f", line {cut_line}:" not in str(error):
                raise
            warn(f"{path}: its last line is cut short and was left out")

    def _refuse_newer_format(self, cells: list[str]) -> None:
        if self._version_column is not None:
            version = cells[self._version_column].strip()
            if version.isdecimal() and int(version) > LOG_VERSION:
                raise newer_format_error(self._sheet.path, version, LOG_VERSION)

    def _read_reply(self, number: int, reply: str) -> tuple[str, bool | float | None]:
        """Return the line's word and its value, which is a probability for a guess and None for a skip or an undo."""
        if name_key(reply) == "undo":
            return "undo", None
        is_yes = self.file.guess(number, reply) if self._are_guesses else self.file.reply(number, reply)
        if is_yes is None or math.isnan(is_yes):
            return "skip", None
        return WORDS[bool(is_yes)], is_yes

    def _count(self, number: int, details: dict[str, str], column: str) -> int:
        """Return the whole number in a column, which a spreadsheet may have saved as 3.0. An empty cell is 0."""
        digits = details[column].removesuffix(".0").removesuffix(",0") or "0"
        if not digits.isdecimal() or len(digits) > _MOST_DIGITS:
            raise self.file.error(number, f"{column} is {details[column]!r}; leave that column as mlcll wrote it")
        return int(digits)

    def _fingerprint_of_shown(self, cells: list[str]) -> str:
        shown = cells[self._shown_columns]
        return fingerprint(cell for cell in shown if len(cell) >= _SHORTEST_SHOWN_TEXT and " " in cell)

    def _add_version(self, number: int, label: str, details: dict[str, str]) -> None:
        """Record a new version of a label, with the earlier versions that it was made from."""
        version = Version(name_key(label), self._count(number, details, "revision"))
        with suppress(ValueError, TypeError):
            parts = tuple(Version(str(name), int(revision)) for name, revision in json.loads(details["parts"]))
            if all(0 <= part.revision < version.revision for part in parts):
                self.file.versions[version] = parts
                return
        raise self.file.error(number, f"parts is {details['parts']!r}; leave that column as mlcll wrote it")


# Step 2: added labels.


def _flag_added_labels(lines: Sequence[_Line]) -> None:
    """Set `is_added` on the labels that people added to screens, in lines that do not say so.

    A log before version 3 holds a screen's questions, and then the added labels, which are all yeses.
    """
    by_person = defaultdict(list)
    for line in lines:
        if not line.states_if_added:
            by_person[name_key(line.answer.source)].append(line)
    for lines_of_person in by_person.values():
        for line in _yeses_beyond_usual_size(_screens(lines_of_person)):
            line.answer = line.answer._replace(is_added=True)


def _screens(lines: Sequence[_Line]) -> list[list[_Line]]:
    """Group one person's lines into screens, which are unbroken runs of answers about one row."""

    def order_shown(line: _Line) -> tuple[str, str]:
        # The page gives all of a screen's lines the same time, and names that sort in the order of the screen.
        answer = line.answer
        return answer.time, answer.request if answer.time and "-" in answer.request else ""

    runs = groupby(sorted(lines, key=order_shown), key=lambda line: (line.answer.id, line.word in ("yes", "no")))
    return [list(run) for (_, is_answer), run in runs if is_answer]


def _yeses_beyond_usual_size(screens: Sequence[list[_Line]]) -> Iterator[_Line]:
    """Yield the yeses that end a screen and make it longer than is usual for the screens around it."""
    if len(screens) < _FEWEST_SCREENS:
        return
    sizes = np.array(list(map(len, screens)))
    last_noes = np.array(
        [max((j for j, line in enumerate(screen, 1) if line.word == "no"), default=0) for screen in screens]
    )
    for place in np.flatnonzero((sizes > last_noes) & (sizes > 2)).tolist():
        nearby = slice(max(place - _NEARBY_SCREENS, 0), place + _NEARBY_SCREENS + 1)
        usual_size = int(np.quantile(last_noes[nearby], _FULL_SHARE, method="higher"))
        is_regular = (sizes[nearby] >= usual_size).mean() >= _FULL_SHARE
        if usual_size > 1 and is_regular and (last_noes[nearby] == usual_size).mean() >= _ENDS_IN_NO_SHARE:
            yield from screens[place][max(usual_size, last_noes[place]) :]


# Step 3: names.


def _name_replies(lines: Sequence[_Line]) -> None:
    """Name each reply that has no name by a hash of what it says, which stays the same if the file is sorted."""
    copies = Counter[tuple[str, ...]]()
    nameless = [line for line in lines if not line.answer.request and line.word != "undo"]
    for line in sorted(nameless, key=lambda line: line.answer.time):
        statement = id_key(line.answer.id), name_key(line.answer.label), line.word
        copies[statement] += 1
        digest = hashlib.blake2b(ascii((*statement, copies[statement])).encode(), digest_size=10).hexdigest()
        line.answer = line.answer._replace(request=MADE_UP_NAME + digest)


# Step 4: undos.


def _standing_lines(lines: Sequence[_Line]) -> list[_Line]:
    """Return the replies that no undo takes back, in the order of the file.

    An undo takes back the reply that it names, even if its label has been renamed since. An undo that names none takes
    back the latest answer to its question, or the latest skip if there is no answer.
    """
    withdrawn = {line.withdraws for line in lines if line.word == "undo"} - {""}
    by_question = defaultdict(list)
    for line in lines:
        reply_name = line.withdraws if line.word == "undo" else line.answer.request
        if reply_name not in withdrawn:
            by_question[line.answer.id.strip(), name_key(line.answer.label)].append(line)
    standing = []
    for lines_of_question in by_question.values():
        replies: list[_Line] = []
        for line in _in_order_given(lines_of_question):
            if line.word != "undo":
                replies.append(line)
            elif replies:
                answers = [reply for reply in replies if reply.word != "skip"]
                replies.remove((answers or replies)[-1])
        standing += replies
    return sorted(standing, key=lambda line: line.number)


def _in_order_given(lines: list[_Line]) -> list[_Line]:
    """Sort one question's lines by time, if every undo has one.

    A correction is an undo and a new reply with the same time, so among equal times the undo comes first.
    """
    if len(lines) == 1 or any(line.word == "undo" and seconds(line.answer.time) is None for line in lines):
        return lines
    ordered = list[_Line]()
    waiting_undos = list[_Line]()
    for line in sorted(lines, key=lambda line: (seconds(line.answer.time) or 0, line.word != "undo")):
        if line.word != "undo":
            ordered.append(line)
            if waiting_undos and waiting_undos[-1].answer.time == line.answer.time:
                ordered.append(waiting_undos.pop())
        elif 2 * sum(earlier.word == "undo" for earlier in ordered) >= len(ordered):
            waiting_undos.append(line)  # no reply stands yet, so it is about one of the same millisecond
        else:
            ordered.append(line)
    return ordered
