"""Every column and file of evidence that a command was given, and the record of judgements that they make."""

import dataclasses
import os
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
from scipy import sparse

from mlcll.core.errors import MlcllError, listed, warn
from mlcll.core.evidence import KEYWORDS
from mlcll.core.repeats import first_copies
from mlcll.evidence.answers import read_answers
from mlcll.evidence.feedback import read_feedback, with_feedback
from mlcll.evidence.finding_rows import RowFinder
from mlcll.evidence.guesses import GuessJoiner, keyword_hits, read_guess_table
from mlcll.evidence.implied import require_consistent, with_implied_parents
from mlcll.evidence.joining import Joiner, answered_labels, check_audits, whole_set
from mlcll.evidence.judgements import WHOLE_ROW, Judgements, Kind
from mlcll.evidence.label_cells import split_labels
from mlcll.evidence.label_column import LabelColumn, LabelIndex, LabelRules, distinct_labels
from mlcll.evidence.label_file import Label, read_label_file, structure_of
from mlcll.evidence.lineage import Lineage
from mlcll.evidence.parts import PartLineage
from mlcll.evidence.responses import holds_responses, read_responses
from mlcll.features.cells import Cells
from mlcll.features.frame import Frame
from mlcll.tables.cells import name_key
from mlcll.tables.sheet import Sheet, open_sheet
from mlcll.tagger.options import FitOptions

_KINDS = {"not_labels": Kind.MARK, "has_labels": Kind.NAMED, "true_labels": Kind.AUDIT}


def _listed_labels(options: FitOptions, cells: Cells) -> list[str]:
    """Return the labels of `--labels`. `a,b` is two labels, unless a separator was given or some row names `a,b`."""
    separator = options.label_separator
    if separator and separator.isspace() and len(options.labels) > 1:  # the shell has split them already
        separator = None
    names = [name for given in options.labels for name in split_labels(given, separator)]
    if separator or not any("," in name for name in names):
        return names
    in_rows = name_key(" ".join({cell for name in options.label_columns.values() for cell in cells[name]}))
    return [part for name in names for part in ([name] if name_key(name) in in_rows else split_labels(name, ","))]


def _label_columns(cells: Cells, options: FitOptions, known: Sequence[str]) -> dict[str, LabelColumn]:
    return {
        role: LabelColumn.of(
            cells, name, LabelRules(options.label_separator, known, is_whole_set=role == "true_labels")
        )
        for role, name in options.label_columns.items()
    }


def _all_labels(
    known: Sequence[str], is_whole_list: bool, columns: Collection[LabelColumn], named: Counter[str]
) -> tuple[str, ...]:
    labels = distinct_labels(known, Counter() if is_whole_list else sum((column.used for column in columns), named))
    if any(column.vector_order for column in columns):  # so that later vectors mean the same
        index = LabelIndex(known)
        return tuple(sorted(labels, key=lambda label: len(known) if (j := index.find(label)) is None else j))
    return labels


def _with_offers(record: Judgements, offered: Any, not_offered: Any) -> Judgements:
    """Return the record with the labels that each row was offered. Both arguments are (n, K) flags, or None."""
    if not (limits := [sets for sets in (offered, not_offered) if sets is not None]):
        return record
    firsts, offer_of_row = np.unique(first_copies(*limits), return_inverse=True)
    offers = np.ones((len(firsts), len(record.labels)), dtype=bool)
    if offered is not None:
        listed_here = offered[firsts].toarray()
        offers = listed_here | ~listed_here.any(1, keepdims=True)
    if not_offered is not None:
        offers &= ~not_offered[firsts].toarray()
    return dataclasses.replace(record, offers=offers, offer_of_row=offer_of_row)


def _judgements(
    cells: Cells, options: FitOptions, columns: Mapping[str, LabelColumn], lineage: Lineage
) -> tuple[Judgements, Any]:
    """Return the judgements in the table's columns, and the (n, K) cells of audited rows that a split leaves open."""
    sets = {}
    related = {}
    labels = lineage.labels
    for role, column in columns.items():
        names = column.names() if options.skip_unknown else lineage.names
        gone = [name for name in names if lineage.find(name) is None]
        matrix = column.matrix([*lineage.names, *gone])
        if gone:
            warn(f"the column {getattr(options, role)!r} names labels that are gone: {listed(gone)}")
            matrix = matrix[:, : len(lineage.names)]
        sets[role], related[role] = lineage.carry_sets(matrix, role in ("has_labels", "true_labels"))
    record = _with_offers(Judgements.none(len(cells.lines), labels), related.get("offered"), related.get("not_offered"))
    for role, kind in _KINDS.items():
        if role not in sets:
            continue
        rows, named = sets[role].nonzero()
        name = getattr(options, role)
        was_offered = record.offers[record.offer_of_row[rows], named]
        if not was_offered.all():
            bad = was_offered.argmin()
            cause = f"the column {name!r} names {labels[named[bad]]!r}, which this row was not offered"
            raise cells.error(rows[bad], cause)
        record = record.added(kind, rows, named, [name])
        if role == "has_labels":
            rows, parts = (related[role] > sets[role]).nonzero()
            record = record.added(Kind.NAMED, rows, parts, [name], is_wider=True)
    if not options.true_labels:
        return record, sparse.csr_array((len(cells.lines), len(labels)), dtype=bool)
    audited = np.flatnonzero(columns["true_labels"].filled)
    unsure = related["true_labels"] > sets["true_labels"]
    return record.added(Kind.AUDIT, audited, WHOLE_ROW, [options.true_labels]), unsure


def _without_split_audits(record: Judgements, unsure: Any, source: str) -> Judgements:
    """Turn each audited row that had a split label into answers, as its whole set is no longer known."""
    rows = np.unique(unsure.nonzero()[0]).tolist()
    audit = record.evidence.audit
    replies = (
        whole_set(record, row, set(audit[[row]].indices.tolist()), set(unsure[[row]].indices.tolist()), source)
        for row in rows
    )
    is_kept = (record.entries["kind"] != Kind.AUDIT) | ~np.isin(record.entries["row"], rows)
    return record.where(is_kept).with_replies(chain(*replies))


def _sort_guesses(options: FitOptions, sheet: Sheet) -> tuple[list[str], list[Any]]:
    """Sort the values of `--guesses` into columns of the table and tables of their own."""
    columns = []
    tables = []
    for given in options.guesses:
        if isinstance(given, str) and sheet.has(given):
            columns.append(given)
        elif isinstance(given, str) and not os.path.exists(given):
            raise MlcllError(f"--guesses {given!r} is neither a file nor a column of {sheet.path}")
        else:
            tables.append(given)
    if tables and not options.id:
        raise MlcllError("a table of guesses needs --id, the column that its ids refer to")
    return columns, tables


def _once_per_id(record: Judgements, ids: Sequence[str], frame: Frame) -> Judgements:
    """Drop the judgements of each line that repeats an earlier one, id and all. The row itself stays."""
    if len(set(ids)) == len(ids):
        return record
    known = record.evidence
    firsts = first_copies(np.array(ids, dtype=object), frame, known.marks, known.named, known.audited, known.audit)
    return record.where(firsts[record.entries["row"]] == record.entries["row"])


class EvidenceInputs:
    """Reads the files, and works out the labels.

    Attributes:
        labels: The labels as they are today, after any renaming, merging or splitting.
        described: What the label file says of each of them.
        structure: Which of them exclude or imply each other, if any do.
        guess_columns: The table's own columns of guesses, by name.
    """

    def __init__(self, cells: Cells, options: FitOptions, is_for_asking: bool = False) -> None:
        encoding = options.encoding
        id_column = options.id or ""
        self._label_sheet = None if options.label_file is None else open_sheet(options.label_file, ["label"], encoding)
        self._in_file = read_label_file(self._label_sheet) if self._label_sheet else []
        self._answers = read_answers(options.answers, id_column, encoding, starts_with_log=is_for_asking)
        live = {name_key(label.name): label for label in self._in_file if not label.is_retired}
        given = [*_listed_labels(options, cells), *(label.name for label in live.values())]
        known = list({name_key(name): name for name in given}.values())
        rules = LabelRules(options.label_separator, known, is_whole_set=True)
        if options.true_labels and holds_responses(cells.sheet, options.true_labels):
            self._answers += read_responses(cells, options.true_labels, options.id, rules)
            options = dataclasses.replace(options, true_labels=None)
        self._cells = cells
        self._options = options
        self._columns = _label_columns(cells, options, known)
        guess_names, guess_files = _sort_guesses(options, cells.sheet)
        self.guess_columns = {name: LabelColumn.of(cells, name, rules) for name in guess_names}
        self._guess_tables = [
            read_guess_table(table, j, id_column, rules, encoding) for j, table in enumerate(guess_files)
        ]
        self._feedback = [
            read_feedback(table, j, id_column, rules, encoding) for j, table in enumerate(options.feedback)
        ]
        named = sum((file.used for file in self._feedback), Counter(answered_labels(self._answers)))
        guessers: list[Any] = [*self.guess_columns.values(), *self._guess_tables]
        guessed = sum((guesser.used for guesser in guessers), Counter[str]())
        # A label file is the whole list, so that a misspelt label elsewhere is caught. Machines add to no list.
        self.labels = _all_labels(known, bool(self._in_file), self._columns.values(), named)
        if guessers and not known:
            self.labels = distinct_labels(self.labels, guessed)
        self.described = [live.get(name_key(label), Label(label)) for label in self.labels]
        self.structure = structure_of(self.described, options.exclusive)
        self._named = set(map(name_key, chain(named, guessed, *(column.used for column in self._columns.values()))))

    @property
    def encodings(self) -> list[tuple[object, str]]:
        """Each file that is not UTF-8, and what it was read as."""
        read: list[Any] = [
            *self._cells.sheets,
            self._label_sheet,
            *self._answers,
            *(feedback.file for feedback in self._feedback),
        ]
        return [(file.path, file.encoding) for file in read if file and file.encoding]

    @property
    def requests(self) -> frozenset[str]:
        """The request names that the first file of answers already holds."""
        return frozenset(self._answers[0].requests if self._answers else ())

    def lineages(self) -> tuple[Lineage, PartLineage | None]:
        """Return the lineage of today's labels, and of their parts if some evidence predates a merge or a split."""
        asked = {
            name_key(answer.label) for file in self._answers for answer in file.answers if answer.revision is not None
        }
        kept = dict(chain(*(file.versions.items() for file in self._answers)))
        lineage = Lineage(self.labels, self._in_file, kept, asked)
        parts = PartLineage(self.labels, self._in_file, kept, asked, self._named) if kept or lineage.new else None
        return lineage, parts if parts and parts.matters else None

    def in_columns(self, lineage: Lineage) -> tuple[Judgements, Any]:
        """Return the judgements in the table's own columns, in the form that `join` takes."""
        return _judgements(self._cells, self._options, self._columns, lineage)

    def _add_guesses(self, guesses: GuessJoiner, rows: RowFinder, joiner: Joiner, frame: Frame) -> None:
        for name, column in self.guess_columns.items():
            guesses.add_sets(name, column, np.arange(frame.shape[0]))
        for table in self._guess_tables:
            guesses.add_table(table._replace(file=rows.with_table_ids(table.file)), joiner.row_of)
        if not any(label.keywords for label in self.described):
            return
        if not frame.texts:
            warn("the label file's keywords have no effect, as no column was read as text; name one with --text")
            return
        texts = [" \n ".join(texts_of_row) for texts_of_row in zip(*frame.texts, strict=True)]
        if hits := list(keyword_hits([label.keywords for label in self.described], texts)):
            guesses.add_hits(KEYWORDS, *np.transpose(hits))
            guesses.add(KEYWORDS, np.arange(len(texts)), WHOLE_ROW)

    def join(self, in_columns: tuple[Judgements, Any], lineage: Lineage, frame: Frame) -> tuple[Judgements, Joiner]:
        """Return all judgements about the lineage's labels, and the joiner, which knows what was left out."""
        cells = self._cells
        options = self._options
        record, unsure = in_columns
        ids = [cell.strip() for cell in cells[options.id]] if options.id else []
        structure = self.structure
        if structure and isinstance(lineage, PartLineage):
            structure = structure.of_parts(lineage.wholes)
        elif structure:
            known = record.evidence
            require_consistent(structure, known.audit + known.named, known.marks, record.labels, cells.error)
        if ids:
            check_audits(ids, record.evidence.audit, record.evidence.audited, cells.error)
            record = _once_per_id(record, ids, frame)
        has_files = self._answers or self._guess_tables or self._feedback
        rows = RowFinder(ids, first_copies(frame), frame.texts) if has_files else RowFinder([], np.arange(0))
        paths = listed(sheet.path for sheet in cells.sheets)
        joiner = Joiner(
            rows,
            lineage,
            paths,
            lambda row: (column[row] for column in cells.by_column),
            options.skip_unknown,
            structure,
        )
        if unsure.nnz:
            record = _without_split_audits(record, unsure, options.true_labels or "")
        record = joiner.join(record, list(map(rows.with_table_ids, self._answers)))
        guesses = GuessJoiner(with_feedback(record, self._feedback, rows, joiner), lineage)
        self._add_guesses(guesses, rows, joiner, frame)
        return with_implied_parents(guesses.record, structure), joiner
