"""Reading files of yes/no answers: tables, logs and exports."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, count
from pathlib import Path
from typing import Any

from mlcll.core.errors import MlcllError, newer_format_error, warn
from mlcll.core.files import spreadsheet_id
from mlcll.evidence.added_labels import added_lines
from mlcll.evidence.answer_file import UNDONE, WORDS, Answer, AnswerFile, Version
from mlcll.evidence.exports import read_export
from mlcll.evidence.fingerprints import fingerprint
from mlcll.evidence.withdrawals import Line, standing_lines, with_names
from mlcll.tables.cells import column_key, name_key
from mlcll.tables.formats import json_lines
from mlcll.tables.sheet import open_sheet
from mlcll.tables.text import InputFile, file_ending

LOG_COLUMN = "mlcll_log"
LOG_VERSION = 3
_ASK_COLUMN = "one_in"
_DETAILS = _ASK_COLUMN, "source", "revision"
# Only in a log do these mean what they say here.
_LOG_DETAILS = "time", "request", "withdraws", "fingerprint", "parts", "added"
GUESS_REQUEST = "guess-"  # starts the name of each line that `mlcll guess` writes
_SHORTEST_SHOWN_TEXT = 20


def unguarded(cell: str) -> str:
    """Without the apostrophe that kept a spreadsheet from running or rounding the cell."""
    return cell[1:] if cell.startswith("'") and cell[1:] and spreadsheet_id(cell[1:]) == cell else cell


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


def _count(file: AnswerFile, line: int, details: dict[str, str], name: str) -> int:
    if not (digits := details[name].removesuffix(".0").removesuffix(",0") or "0").isdecimal() or len(digits) > 18:
        raise file.error(line, f"{name} is {details[name]!r}; leave that column as mlcll wrote it")
    return int(digits)


def _add_version(file: AnswerFile, line: int, label: str, details: dict[str, str]) -> None:
    version = Version(name_key(label), _count(file, line, details, "revision"))
    with suppress(ValueError, TypeError):
        parts = tuple(Version(str(name), int(revision)) for name, revision in json.loads(details["parts"]))
        if all(0 <= part.revision < version.revision for part in parts):
            file.versions[version] = parts
            return
    raise file.error(line, f"parts is {details['parts']!r}; leave that column as mlcll wrote it")


def read_answer_table(
    source: Any, id_column: str, encoding: str | None, are_guesses: bool = False, can_be_corrected: bool = False
) -> AnswerFile:
    """A plain table, a sheet or a log."""
    sheet = open_sheet(source, ["label", "answer"], None if encoding and _is_from_ask(source) else encoding)
    keys = list(map(column_key, sheet.names))
    own_id = id_column if "id" not in keys and column_key(id_column) in keys else "id"
    columns = [sheet.readable_column(name) for name in (own_id, "label", "answer")]
    version = sheet.column(LOG_COLUMN) if column_key(LOG_COLUMN) in keys else None
    file = AnswerFile(sheet.path, sheet.encoding, is_from_ask=sheet.has(_ASK_COLUMN))
    is_sheet = file.is_from_ask and version is None
    names = _DETAILS + _LOG_DETAILS * (version is not None)
    optional = {name: keys.index(column_key(name)) for name in names if sheet.has(name)}
    shown = slice(keys.index("description") + 1, columns[2]) if is_sheet and "description" in keys else slice(0)
    lines = []
    answers = {}
    unstated = defaultdict(list)
    for number, cells in _whole_rows(sheet, version is not None):
        if version is not None and cells[version].strip().isdecimal() and int(cells[version]) > LOG_VERSION:
            raise newer_format_error(sheet.path, cells[version].strip(), LOG_VERSION)
        row_id, label, reply = (unguarded(cells[j]) for j in columns)
        details = defaultdict(str, {name: unguarded(cells[j]).strip() for name, j in optional.items()})
        if details["request"].startswith(GUESS_REQUEST) and not are_guesses:
            raise file.error(number, "this is a machine's guess, which is no answer; give the file to --guesses")
        if version is not None and name_key(reply) == "label":
            _add_version(file, number, label, details)
            continue
        word = "undo"
        value = None
        if name_key(reply) != "undo":
            value = file.guess(number, reply) if are_guesses else file.reply(number, reply)
            value = None if value is None or math.isnan(value) else value
            word = WORDS[None if value is None else bool(value)]
        lines.append(Line(number, row_id, label, word, details["time"], details["request"], details["withdraws"]))
        one_in = _count(file, number, details, _ASK_COLUMN)
        is_dated = is_sheet or details["time"]
        seen = details["fingerprint"] or fingerprint(
            own for own in cells[shown] if len(own) >= _SHORTEST_SHOWN_TEXT and " " in own
        )
        revision = _count(file, number, details, "revision") if is_dated else None
        answer = Answer(number, row_id, label, value, one_in, details["request"], details["source"], revision, seen)
        is_added = details["added"] and file.reply(number, details["added"])
        answer = answer._replace(
            time=details["time"], is_added=bool(is_added), is_from_one_person=bool(details["added"])
        )
        answers[number] = answer, hash(tuple(cells))
        if not (details["added"] or is_sheet or are_guesses):
            unstated[name_key(details["source"])].append(lines[-1])
    for number in chain(*map(added_lines, unstated.values())):
        answers[number] = answers[number][0]._replace(is_added=True), answers[number][1]
    if can_be_corrected or version is not None:
        lines = with_names(lines)
    file.requests = {name for line in lines for name in (line.request, line.withdraws)}
    for line in standing_lines(lines):
        answer, content = answers[line.number]
        file.add(answer._replace(request=line.request) if line.request != answer.request else answer, content)
    return file


def _read_one(source: Any, id_column: str, encoding: str | None, can_be_corrected: bool) -> AnswerFile:
    if isinstance(source, str | Path) and file_ending(Path(source)) in json_lines.ENDINGS:
        return read_export(InputFile(source, encoding), id_column)
    return read_answer_table(source, id_column, encoding, can_be_corrected=can_be_corrected)


def _drop_repeated_annotations(files: Sequence[AnswerFile]) -> None:
    """Exports overlap. The last one has an annotation as it stands."""
    seen: set[tuple[str, str]] = set()
    for file in reversed(files):
        latest = {(whole.id, whole.annotation): whole for whole in file.sets}
        kept = [whole for key, whole in latest.items() if key not in seen]
        if len(kept) < len(file.sets):
            warn(f"{file.path}: {len(file.sets) - len(kept)} annotations were exported twice, and count once")
        file.sets = kept
        seen = seen | latest.keys()


def _drop_undone_labels(files: Sequence[AnswerFile]) -> None:
    """A merge or a split that was taken back leaves only its revision, which is never used again."""
    undone = [
        (version, marker.revision)
        for file in files
        for marker, versions in file.versions.items()
        if marker.name == UNDONE
        for version in versions
    ]

    def still_holds(answer: Answer) -> bool:
        name = name_key(answer.label)
        revision = answer.revision or 0
        return not any(own.name == name and own.revision <= revision < end for own, end in undone)

    gone = {version for version, _ in undone}
    for file in files if undone else ():
        file.keep(list(map(still_holds, file.answers)))
        file.skips = list(filter(still_holds, file.skips))
        file.versions = {own: parts * (own.name != UNDONE) for own, parts in file.versions.items() if own not in gone}


def read_answers(
    sources: Sequence[Any], id_column: str, encoding: str | None = None, starts_with_log: bool = False
) -> list[AnswerFile]:
    """Each source is a path or a DataFrame. Repeated answers are kept, unless every line is there several times."""
    files = [_read_one(own, id_column, encoding, starts_with_log and not j) for j, own in enumerate(sources)]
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
    _drop_repeated_annotations(files)
    _drop_undone_labels(files)
    return files
