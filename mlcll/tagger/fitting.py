"""From a user's tables to features and evidence."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mlcll.core.errors import MlcllError, file_error, listed, warn
from mlcll.core.evidence import EvidenceTable
from mlcll.core.repeats import first_copies
from mlcll.core.tables import MIN_LABELS, check_size
from mlcll.evidence.answer_file import AnswerFile
from mlcll.evidence.answers import read_answers
from mlcll.evidence.finding_rows import RowFinder
from mlcll.evidence.joining import answered_labels, check_audits, join_answers
from mlcll.evidence.judgements import WHOLE_ROW, Judgements, Kind
from mlcll.evidence.label_cells import split_labels
from mlcll.evidence.label_column import LabelColumn, LabelIndex, LabelRules, distinct_labels
from mlcll.evidence.label_file import read_label_file
from mlcll.features.frame import KINDS, Cells, Frame
from mlcll.features.recipe import Recipe
from mlcll.tables.cells import name_key
from mlcll.tables.sheet import open_sheet
from mlcll.tables.text import encoding_note
from mlcll.tagger.options import FitOptions, several

_KINDS = {"not_labels": Kind.MARK, "has_labels": Kind.NAMED, "true_labels": Kind.AUDIT}


@dataclass(frozen=True)
class TrainingData:
    """Row i of `frame` is row i of `cells`."""

    options: FitOptions
    cells: Cells
    frame: Frame
    judgements: Judgements
    descriptions: tuple[str, ...]  # by label; empty where there is none
    encodings: tuple[tuple[object, str], ...] = ()  # each file that is not UTF-8, and what it was read as
    requests: frozenset[str] = frozenset()  # the names that the first file of answers has met
    described: Frame | None = None  # the descriptions, as rows

    @property
    def labels(self) -> tuple[str, ...]:
        return self.judgements.labels

    @property
    def table(self) -> EvidenceTable:
        return EvidenceTable(self.frame, self.judgements.evidence, self.described)

    @cached_property
    def ids(self) -> list[str]:
        return [cell.strip() for cell in self.cells[self.options.id]] if self.options.id else []

    def with_answers(self, files: Sequence[AnswerFile]) -> "TrainingData":
        rows = RowFinder(self.ids, first_copies(self.frame), self.frame.texts)
        files = list(map(rows.with_table_ids, files))
        joined = join_answers(self.judgements, files, rows, listed(sheet.path for sheet in self.cells.sheets))
        return dataclasses.replace(self, judgements=joined, requests=frozenset(files[0].requests))

    def describe_columns(self, recipe: Recipe) -> Iterator[tuple[str, str]]:
        for column, step in zip(self.frame.columns, recipe.steps, strict=True):
            missing = column.count_missing()
            filled = "imputed with the median" if column.kind in ("number", "vector") else "left blank"
            yield column.name, step.describe() + f"; {missing} missing, {filled}" * bool(missing)
        if self.options.id:
            yield self.options.id, "id"
        yield from ((name, "ignored") for name in self.options.ignore)
        if unnamed := self.cells.sheet.names.count(""):
            yield "(no name)", f"{unnamed} ignored"
        yield from (("(encoding)", encoding_note(path, encoding)) for path, encoding in self.encodings)

    def describe_evidence(self) -> Iterator[tuple[str, str]]:
        known, options = self.table.evidence, self.options
        for column, cells, words in (
            (options.not_labels, known.marks, "marks"),
            (options.has_labels, known.named, "named labels"),
        ):
            if column:
                yield column, f"{cells.nnz} {words} on {np.count_nonzero(np.diff(cells.indptr))} rows"
        if options.true_labels or known.audited.any():
            yield options.true_labels or "(audit)", f"{known.audited.sum()} audited rows"
        if options.answers and (known.yes.nnz + known.no.nnz or not known.audited.any()):
            yes, no, torn = known.yes.sum(), known.no.sum(), known.yes.multiply(known.no).count_nonzero()
            yield (
                "(answers)",
                f"{yes + no} answers, {yes} yes and {no} no" + f"; {torn} questions have both" * bool(torn),
            )
        for column in filter(None, (options.offered, options.not_offered)):
            yield (
                column,
                f"{np.count_nonzero((~known.offers).sum(1)[known.offer_of_row])} rows were not offered every label",
            )
        described = f", {sum(map(bool, self.descriptions))} described" * any(self.descriptions)
        yield "(labels)", f"{len(self.labels)} labels{described}: {listed(self.labels)}"


def _listed_labels(options: FitOptions, cells: Cells) -> list[str]:
    """`--labels a,b` is two labels, unless a separator was named or some row names `a,b`."""
    separator = (
        None if (options.label_separator or "").isspace() and len(options.labels) > 1 else options.label_separator
    )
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
    known: Sequence[str], is_whole_list: bool, columns: Mapping[str, LabelColumn], files: Sequence[AnswerFile]
) -> tuple[str, ...]:
    used = sum((column.used for column in columns.values()), Counter(answered_labels(files)))
    labels = distinct_labels(known, Counter() if is_whole_list else used)
    if any(column.vector_order for column in columns.values()):  # so that later vectors mean the same
        index = LabelIndex(known)
        return tuple(sorted(labels, key=lambda label: len(known) if (j := index.find(label)) is None else j))
    return labels


def _judgements(
    cells: Cells, options: FitOptions, columns: Mapping[str, LabelColumn], labels: Sequence[str]
) -> Judgements:
    sets = {role: column.matrix(labels) for role, column in columns.items()}
    record = Judgements.none(len(cells.lines), labels)
    if limits := [sets[role] for role in ("offered", "not_offered") if role in sets]:
        firsts, offer_of_row = np.unique(first_copies(*limits), return_inverse=True)
        offers = np.ones((len(firsts), len(labels)), dtype=bool)
        if "offered" in sets:
            listed_here = sets["offered"][firsts].toarray()
            offers = listed_here | ~listed_here.any(1, keepdims=True)
        if "not_offered" in sets:
            offers &= ~sets["not_offered"][firsts].toarray()
        record = dataclasses.replace(record, offers=offers, offer_of_row=offer_of_row)
    for role in (role for role in _KINDS if role in sets):
        (rows, named), name = sets[role].nonzero(), getattr(options, role)
        for bad in np.flatnonzero(~record.offers[record.offer_of_row[rows], named])[:1]:
            cause = f"the column {name!r} names {labels[named[bad]]!r}, which this row was not offered"
            raise cells.error(rows[bad], cause)
        record = record.added(_KINDS[role], rows, named, [name])
    if options.true_labels:
        record = record.added(
            Kind.AUDIT, np.flatnonzero(columns["true_labels"].filled), WHOLE_ROW, [options.true_labels]
        )
    return record


def _once_per_id(record: Judgements, ids: Sequence[str], frame: Frame) -> Judgements:
    """A line that repeats another, id and all, keeps its place but loses its judgements."""
    if len(set(ids)) == len(ids):
        return record
    known = record.evidence
    firsts = first_copies(np.array(ids, dtype=object), frame, known.marks, known.named, known.audited, known.audit)
    return record.where(firsts[record.entries["row"]] == record.entries["row"])


def _require_enough(data: TrainingData) -> None:
    path, known, options = data.cells.sheet.path, data.table.evidence, data.options
    if not known.informed.any() and data.table.descriptions is None:
        if options.label_file is not None and not (options.label_columns or options.answers):
            raise file_error(path, "has no text column for the labels' descriptions to match; name one with --text")
        places = [f"the column {name!r}" for name in options.label_columns.values()] + ["the answers"] * bool(
            options.answers
        )
        raise file_error(path, f"no row has a label in {' or '.join(places)}")
    if known.marks.nnz and len(data.labels) < MIN_LABELS:
        cause = f"names only {listed(data.labels)}; {MIN_LABELS} labels are needed, so list the rest with --labels"
        raise file_error(path, cause)
    if not data.labels:
        raise MlcllError("no label is named anywhere; list them with --labels or --label-file")


def read_training_data(tables: Any, options: FitOptions, may_be_empty: bool = False) -> TrainingData:
    """`tables` is a path or a DataFrame, or a list of them with the same columns."""
    if not (may_be_empty or options.names_evidence):
        raise MlcllError(
            "nothing to learn from: give --not-labels, --has-labels, --true-labels, --answers or --label-file"
        )
    sheets = [open_sheet(table, options.named_columns, options.encoding) for table in several(tables)]
    if not sheets:
        raise MlcllError("give at least one table")
    sheet = sheets[0]
    kinds = {name: kind for kind in KINDS for name in sheet.expand(getattr(options, kind))}
    options = dataclasses.replace(options, ignore=sheet.expand(options.ignore))
    cells = Cells.read(*sheets)
    label_sheet = None if options.label_file is None else open_sheet(options.label_file, ["label"], options.encoding)
    described = read_label_file(label_sheet) if label_sheet else {}
    files = read_answers(options.answers, options.id or "", options.encoding)
    known = list({name_key(name): name for name in [*_listed_labels(options, cells), *described]}.values())
    columns = _label_columns(cells, options, known)
    # A label file is the whole list, so that a misspelt label elsewhere is caught.
    labels = _all_labels(known, bool(described), columns, files)
    check_size(sheet.path, len(cells.lines), len(cells.by_column), len(labels))
    record = _judgements(cells, options, columns, labels)
    frame = cells.frame(
        [*options.named_columns, *options.ignore],
        kinds,
        options.decimal,
        options.encoder,
        options.image_encoder,
        options.encoder_prompt,
    )
    if options.id:
        check_audits(cells[options.id], record.evidence.audit, record.evidence.audited, cells.error)
        record = _once_per_id(record, cells[options.id], frame)
    by_key = {name_key(label): text for label, text in described.items()}
    texts = tuple(by_key.get(name_key(label), "") for label in labels)
    has_text = any(column.kind == "text" for column in frame.columns)
    if options.encoder and not has_text:
        warn("--encoder has no effect, as no column was read as text; name one with --text")
    if options.encoder_prompt and not options.encoder:
        warn("--encoder-prompt has no effect without --encoder")
    if options.image_encoder and not options.image:
        warn("--image-encoder has no effect without --image, the column of pictures")
    descriptions = frame.described(texts) if described and has_text else None
    read: list[Any] = [*sheets, *filter(None, [label_sheet]), *files]
    encodings = tuple((own.path, own.encoding) for own in read if own.encoding)
    data = TrainingData(options, cells, frame, record, texts, encodings, described=descriptions)
    data = data.with_answers(files) if files else data
    if not may_be_empty:
        _require_enough(data)
    return data
