"""Reading what machines say: columns of label sets, tables of answers or probabilities, and keywords."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import regex
from scipy import sparse

from mlcll.core.errors import MlcllError, file_error, listed, warn
from mlcll.evidence.answer_file import Answer, AnswerFile
from mlcll.evidence.answers import GUESS_REQUEST, open_answer_table, read_answer_table
from mlcll.evidence.judgements import WHOLE_ROW, Judgements, Kind
from mlcll.evidence.label_cells import split_labels
from mlcll.evidence.label_column import LabelColumn, LabelIndex, LabelRules
from mlcll.evidence.lineage import Lineage
from mlcll.tables.cells import column_key, is_missing, read_any_number, tidy, unguarded
from mlcll.tables.sheet import Sheet

_SET_COLUMNS = "labels", "label"
_LEAST_NAMING = 0.2  # a column holds label sets if more than this share of its filled cells name a label
# A letter or digit of a script that puts spaces between words.
_SPACED_LETTER = r"[[\p{L}\p{N}\p{M}]--[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]]"


class GuessTable(NamedTuple):
    """One file's guesses.

    In a long table each line is a guess, and is among `file.answers`. In a wide table, `file.skips` holds each
    line's id, and the guesses are in `sets` or in `probabilities`.
    """

    file: AnswerFile
    sets: dict[str, LabelColumn]  # by source, a cell for each of the skips
    probabilities: dict[str, np.ndarray]  # by label, likewise
    name: str  # of the source, where a line names none

    @property
    def used(self) -> Counter[str]:
        named = Counter([*self.probabilities, *(guess.label for guess in self.file.answers)])
        return sum((column.used for column in self.sets.values()), named)


def _names_by_cell(cells: Sequence[str], rules: LabelRules) -> list[list[str]]:
    """Return, for each filled cell, the names that it would list if it were a set of labels."""
    by_text = {}
    for text in set(cells):
        with suppress(MlcllError):
            names = split_labels(text, rules.separator)
            by_text[text] = [*names, *(part for name in names if "," in name for part in name.split(","))]
    return [by_text.get(cell, [cell]) for cell in cells if not is_missing(cell) and by_text.get(cell) != []]


def _commonest_names(names_in: Mapping[str, list[list[str]]]) -> list[str]:
    """Guess the labels when none are known: the names in the column `labels`, or else in the fullest one."""
    counts = {source: Counter(chain(*cells)) for source, cells in names_in.items()}

    def merit(source: str) -> tuple[bool, int]:
        return column_key(source) in _SET_COLUMNS, sum(count for count in counts[source].values() if count > 1)

    return list(counts[max(counts, key=merit)]) if counts else []


def _columns_of_sets(names_in: Mapping[str, list[list[str]]], labels: Sequence[str]) -> list[str]:
    """Return the columns that name these labels, as a column of remarks does not."""
    index = LabelIndex(labels)
    return [
        source
        for source, cells in names_in.items()
        if sum(any(index.find(name) is not None for name in names) for names in cells) > _LEAST_NAMING * len(cells)
    ]


def _holds_probabilities(cells: Sequence[str]) -> bool:
    """Return whether a column holds numbers from 0 to 1. A few bad cells are allowed, so that they get reported."""
    filled = [cell for cell in cells if not is_missing(cell)]
    numbers = [number for number in map(read_any_number, filled) if number is not None and 0 <= number <= 1]
    has_fraction = any(0 < number < 1 for number in numbers)
    return bool(numbers) and len(numbers) >= len(filled) * (2 / 3 if has_fraction else 1)


def _wide_table(sheet: Sheet, id_column: str, rules: LabelRules, name: str) -> GuessTable:
    """Read a table with a line for each row.

    After the id comes a probability for each label, as `predict` writes, or else a label set for each source.
    """
    id_position = sheet.column(id_column if sheet.has(id_column) else "id")
    rows = list(sheet.rows())
    file = AnswerFile(sheet.path)
    file.skips = [Answer(line, unguarded(cells[id_position]), "", None) for line, cells in rows]
    columns = {
        unguarded(header): [cells[j] for _, cells in rows]
        for j, header in enumerate(sheet.names)
        if header and j != id_position
    }
    known = LabelIndex(rules.known)
    if columns and not rows:
        return GuessTable(file, {}, {}, name)

    def is_label(column: str) -> bool:
        return known.find(column) is not None if rules.known else _holds_probabilities(columns[column])

    def values(label: str) -> np.ndarray:
        return np.array([file.guess(line, cell) for (line, _), cell in zip(rows, columns[label], strict=True)])

    labels = list(filter(is_label, columns))
    names_in = {source: _names_by_cell(cells, rules) for source, cells in columns.items() if source not in labels}
    # A lone column of numbers beside the sets, such as `confidence`, is no label unless the sets name it.
    if labels and (rules.known or len(labels) > 1 or not names_in or _columns_of_sets(names_in, labels)):
        return GuessTable(file, {}, dict(zip(labels, map(values, labels), strict=True)), name)
    if not columns:
        raise file_error(sheet.path, "holds no guesses: give it the columns label and answer, or one for each label")
    sources = _columns_of_sets(names_in, rules.known or _commonest_names(names_in)) or list(columns)
    if others := [column for column in columns if column not in sources]:
        warn(f"{sheet.path}: left out the columns that name no labels: {listed(map(repr, others))}")
    sets = {
        name if column_key(source) in _SET_COLUMNS else source: LabelColumn(
            cells, rules, lambda row, cause: file.error(rows[row][0], cause)
        )
        for source, cells in columns.items()
        if source in sources
    }
    return GuessTable(file, sets, {}, name)


def read_guess_lines(source: Any, id_column: str, encoding: str | None) -> AnswerFile:
    """Read guesses from a table with the columns `id`, `label` and `answer`."""
    return _long_table(open_answer_table(source, encoding), id_column)


def _long_table(sheet: Sheet, id_column: str) -> AnswerFile:
    """Read a table with a line for each guess. Where `mlcll guess` asked about a row again, the last call counts."""
    file = read_answer_table(sheet, id_column, are_guesses=True)
    calls = [line for line in file.answers if line.request.startswith(GUESS_REQUEST)]
    last_call = {(line.source, line.id): line.time for line in sorted(calls, key=lambda line: line.time)}
    file.keep([line.time == last_call.get((line.source, line.id), line.time) for line in file.answers])
    return file


def read_guess_table(source: Any, number: int, id_column: str, rules: LabelRules, encoding: str | None) -> GuessTable:
    """Read a long or a wide table of guesses. `source` is a path or a DataFrame, and `number` its position."""
    if isinstance(source, str | Path):
        name = Path(source).name.partition(".")[0]
    else:
        name = f"guesses {number + 1}" if number else "guesses"
    sheet = open_answer_table(source, encoding, wanted=[], likely=[id_column, "id", "label", "answer"])
    if sheet.has("label") and sheet.has("answer"):
        return GuessTable(_long_table(sheet, id_column), {}, {}, name)
    return _wide_table(sheet, id_column, rules, name)


class GuessJoiner:
    """Adds guesses to a record. A label that a machine made up is left out, with a warning."""

    def __init__(self, record: Judgements, lineage: Lineage) -> None:
        self.record = record
        self._lineage = lineage

    def _heirs(self, name: str, unknown: set[str]) -> list[int]:
        """Return today's labels that came of this name. A name that is no label is added to `unknown`."""
        if (version := self._lineage.find(name)) is None:
            unknown.add(name)
        return self._lineage.heirs(version) if version else []

    def _warn(self, source: str, unknown: set[str], n_known: int) -> None:
        names = listed(map(repr, sorted(unknown)), 5)
        if unknown and not n_known:
            raise MlcllError(f"the guesses of {source!r} name none of the labels, but {names}")
        if unknown:
            warn(f"the guesses of {source!r} name {len(unknown)} unknown labels, which were left out: {names}")

    def add_sets(self, source: str, column: LabelColumn, rows: np.ndarray) -> None:
        """Add a column of guessed label sets. `rows` has the table's row for each cell, or -1."""
        names = column.names()
        unknown = set[str]()
        mapping = sparse.lil_array((len(names), len(self.record.labels)), dtype=bool)
        for j, name in enumerate(names):
            mapping[j, self._heirs(name, unknown)] = True
        sets = column.matrix(names)
        is_split = mapping.sum(1) > 1
        places, labels = (sets @ mapping.tocsr()).nonzero()
        sure = sets @ sparse.csr_array(mapping.tocsr().multiply(~is_split[:, None]))
        # A cell with none but made-up labels is a malformed reply, and no list of noes.
        is_whole = column.filled & ((np.bincount(places, minlength=len(rows)) > 0) | (np.diff(sets.indptr) == 0))
        self._warn(source, unknown, len(places))
        self.add(source, rows[places], labels, is_wider=~sure[places, labels] if len(places) else False)
        self.add(source, rows[is_whole], WHOLE_ROW)

    def add(self, source: str, rows: np.ndarray, labels: Any, values: Any = 1.0, is_wider: Any = False) -> None:
        rows, labels, values, is_wider = np.broadcast_arrays(rows, labels, values, is_wider)
        kept = (rows >= 0) & ~np.isnan(values)
        fields = {"value": values[kept], "is_wider": is_wider[kept]}
        self.record = self.record.added(Kind.GUESS, rows[kept], labels[kept], [source], **fields)

    def add_hits(self, source: str, rows: np.ndarray, labels: np.ndarray) -> None:
        """Add a yes for each row and label of today, as keywords give them."""
        heirs = {label: self._lineage.heirs_of_today(label) for label in np.unique(labels).tolist()}
        parts = [heirs[label] for label in labels.tolist()]
        sizes = np.array(list(map(len, parts)))
        self.add(source, rows.repeat(sizes), np.concatenate(parts), is_wider=(sizes > 1).repeat(sizes))

    def add_table(self, table: GuessTable, row_of: Callable[[AnswerFile, Answer], int]) -> None:
        """Add all of a file's guesses. `row_of` gives the table's row for a line, or -1."""
        file = table.file
        unknown = set[str]()
        if not (file.answers or file.skips):
            warn(f"{file.path} holds no guesses")
        if table.sets or table.probabilities:
            rows = np.array([row_of(file, line) for line in file.skips], dtype=int)
        for source, column in table.sets.items():
            self.add_sets(source, column, rows)
        for label, probabilities in table.probabilities.items():
            heirs = self._heirs(label, unknown)
            for heir in heirs:
                self.add(table.name, rows, heir, probabilities, is_wider=len(heirs) > 1)
        by_source: dict[str, list[tuple[int, int, float, bool]]] = defaultdict(list)
        for line, labels in self._labels_meant(file.answers, unknown):
            guesses = ((row_of(file, line), label, float(line.is_yes or 0), len(labels) > 1) for label in labels)
            by_source[line.source or table.name].extend(guesses)
        self._warn(table.name, unknown, len(table.probabilities) + sum(map(len, by_source.values())))
        for source, guesses_of_source in by_source.items():
            if guesses_of_source:
                rows, guessed_labels, values, is_wider = map(np.array, zip(*guesses_of_source, strict=True))
                self.add(source, rows, guessed_labels, values, is_wider)

    def _labels_meant(self, lines: Sequence[Answer], unknown: set[str]) -> Iterator[tuple[Answer, list[int]]]:
        """Yield each line of a long table with the labels of today that it is about."""
        heirs_of = {label: set(self._heirs(label, unknown)) for label in {line.label for line in lines}}
        asked_together = defaultdict(list)
        for line in lines:
            asked_together[line.source, line.id].append(line.label)
        for line in lines:
            meant = heirs_of[line.label]
            # A label that kept its name in a split means only the rest, if the other parts were guessed beside it.
            if len(meant) > 1:
                beside = (heirs_of[label] for label in asked_together[line.source, line.id])
                meant = meant.difference(*(part for part in beside if part < meant))
            yield line, sorted(meant)


def _keyword_pattern(stem: str, takes_any_ending: bool) -> regex.Pattern[str]:
    """Return a pattern that finds the stem only at the edges of words, in scripts that have such edges."""
    pattern = regex.escape(stem)
    if regex.match(_SPACED_LETTER, stem, regex.V1):
        pattern = f"(?<!{_SPACED_LETTER}){pattern}"
    if not takes_any_ending and regex.match(_SPACED_LETTER, stem[-1], regex.V1):
        pattern = f"{pattern}(?!{_SPACED_LETTER})"
    return regex.compile(pattern, regex.V1)


def keyword_hits(keywords: Sequence[Sequence[str]], texts: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Yield each row and label with a hit. A keyword matches whole words in any case; a last `*` is any ending."""
    folded = [text.casefold() for text in texts]
    for label, keywords_of_label in enumerate(keywords):
        rows = set()
        for keyword in keywords_of_label:
            phrase = tidy(keyword).casefold()
            if stem := phrase.rstrip("*"):
                pattern = _keyword_pattern(stem, takes_any_ending=stem != phrase)
                rows |= {row for row, text in enumerate(folded) if stem in text and pattern.search(text)}
        yield from ((row, label) for row in sorted(rows))
