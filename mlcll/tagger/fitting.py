"""From a user's tables to features and evidence."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mlcll.core.errors import MlcllError, file_error, listed, warn
from mlcll.core.evidence import Evidence, EvidenceTable
from mlcll.core.repeats import first_copies
from mlcll.core.tables import MIN_LABELS, check_size
from mlcll.tabular.answer_file import AnswerFile
from mlcll.tabular.answers import read_answers
from mlcll.tabular.cells import name_key
from mlcll.tabular.frame import KINDS, Cells, Frame
from mlcll.tabular.label_cells import split_labels
from mlcll.tabular.label_column import LabelColumn, LabelIndex, LabelRules, distinct_labels
from mlcll.tabular.label_file import read_label_file
from mlcll.tabular.recipe import Recipe
from mlcll.tabular.sheet import open_sheet
from mlcll.tabular.text import encoding_note
from mlcll.tagger.finding_rows import RowFinder
from mlcll.tagger.joining import answered_labels, check_audits, join_answers
from mlcll.tagger.layout import Layout, several


@dataclass(frozen=True)
class TrainingData:
    """Row i of `table` is row i of `cells`."""

    layout: Layout
    cells: Cells
    table: EvidenceTable  # of Frames
    labels: tuple[str, ...]
    descriptions: tuple[str, ...]  # by label; empty where there is none
    encodings: tuple[tuple[object, str], ...] = ()  # each file that is not UTF-8, and what it was read as
    answer_files: Sequence[AnswerFile] = ()

    @property
    def frame(self) -> Frame:
        return self.table.features

    @property
    def mask(self) -> np.ndarray:
        return self.table.mask

    @cached_property
    def ids(self) -> list[str]:
        return [cell.strip() for cell in self.cells[self.layout.id]] if self.layout.id else []

    def with_answers(self, files: Sequence[AnswerFile]) -> "TrainingData":
        rows = RowFinder(self.ids, first_copies(self.frame), self.frame.texts)
        files = list(map(rows.with_table_ids, files))
        evidence = join_answers(
            self.table.evidence, files, rows, self.labels, listed(sheet.path for sheet in self.cells.sheets)
        )
        return dataclasses.replace(self, table=dataclasses.replace(self.table, evidence=evidence), answer_files=files)

    def describe_columns(self, recipe: Recipe) -> Iterator[tuple[str, str]]:
        for column, step in zip(self.frame.columns, recipe.steps, strict=True):
            missing = column.count_missing()
            filled = "imputed with the median" if column.kind in ("number", "vector") else "left blank"
            yield column.name, step.describe() + f"; {missing} missing, {filled}" * bool(missing)
        if self.layout.id:
            yield self.layout.id, "id"
        yield from ((name, "ignored") for name in self.layout.ignore)
        if unnamed := self.cells.sheet.names.count(""):
            yield "(no name)", f"{unnamed} ignored"
        yield from (("(encoding)", encoding_note(path, encoding)) for path, encoding in self.encodings)

    def describe_evidence(self) -> Iterator[tuple[str, str]]:
        known, layout = self.table.evidence, self.layout
        for column, cells, words in (
            (layout.not_labels, known.marks, "marks"),
            (layout.has_labels, known.named, "named labels"),
        ):
            if column:
                yield column, f"{cells.nnz} {words} on {np.count_nonzero(np.diff(cells.indptr))} rows"
        if layout.true_labels or known.audited.any():
            yield layout.true_labels or "(audit)", f"{known.audited.sum()} audited rows"
        if layout.answers and (known.yes.nnz + known.no.nnz or not known.audited.any()):
            yes, no, torn = known.yes.sum(), known.no.sum(), known.yes.multiply(known.no).count_nonzero()
            yield (
                "(answers)",
                f"{yes + no} answers, {yes} yes and {no} no" + f"; {torn} questions have both" * bool(torn),
            )
        for column in filter(None, (layout.offered, layout.not_offered)):
            yield (
                column,
                f"{np.count_nonzero((~known.offers).sum(1)[known.offer_of_row])} rows were not offered every label",
            )
        described = f", {sum(map(bool, self.descriptions))} described" * any(self.descriptions)
        yield "(labels)", f"{len(self.labels)} labels{described}: {listed(self.labels)}"


def _listed_labels(layout: Layout, cells: Cells) -> list[str]:
    """`--labels a,b` is two labels, unless a separator was named or some row names `a,b`."""
    separator = None if (layout.label_separator or "").isspace() and len(layout.labels) > 1 else layout.label_separator
    names = [name for given in layout.labels for name in split_labels(given, separator)]
    if separator or not any("," in name for name in names):
        return names
    in_rows = name_key(" ".join({cell for name in layout.label_columns.values() for cell in cells[name]}))
    return [part for name in names for part in ([name] if name_key(name) in in_rows else split_labels(name, ","))]


def _label_columns(cells: Cells, layout: Layout, known: Sequence[str]) -> dict[str, LabelColumn]:
    return {
        role: LabelColumn.of(cells, name, LabelRules(layout.label_separator, known, is_whole_set=role == "true_labels"))
        for role, name in layout.label_columns.items()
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


def _evidence(cells: Cells, layout: Layout, columns: Mapping[str, LabelColumn], labels: Sequence[str]) -> Evidence:
    shape = len(cells.lines), len(labels)
    sets = {role: column.matrix(labels) for role, column in columns.items()}
    audited = columns["true_labels"].filled if layout.true_labels else None
    offer_of_row: np.ndarray
    offers, offer_of_row = np.ones((1, len(labels)), dtype=bool), np.zeros(shape[0], dtype=np.int32)
    if limits := [sets[role] for role in ("offered", "not_offered") if role in sets]:
        firsts, offer_of_row = np.unique(first_copies(*limits), return_inverse=True)
        offers = np.ones((len(firsts), len(labels)), dtype=bool)
        if "offered" in sets:
            listed_here = sets["offered"][firsts].toarray()
            offers = listed_here | ~listed_here.any(1, keepdims=True)
        if "not_offered" in sets:
            offers &= ~sets["not_offered"][firsts].toarray()
    for role in sets.keys() - {"offered", "not_offered"} if limits else ():
        rows, named = sets[role].nonzero()
        for bad in np.flatnonzero(~offers[offer_of_row[rows], named])[:1]:
            cause = f"the column {getattr(layout, role)!r} names {labels[named[bad]]!r}, which this row was not offered"
            raise cells.error(rows[bad], cause)
    return Evidence.of(
        sets.get("not_labels"),
        named=sets.get("has_labels"),
        audited=audited,
        audit=sets.get("true_labels"),
        offers=offers,
        offer_of_row=offer_of_row,
        shape=shape,
    )


def _once_per_id(evidence: Evidence, ids: Sequence[str], frame: Frame) -> Evidence:
    """A line that repeats another, id and all, keeps its place but loses its evidence."""
    if len(set(ids)) == len(ids):
        return evidence
    parts = evidence.marks, evidence.named, evidence.audited, evidence.audit
    is_first = first_copies(np.array(ids, dtype=object), frame, *parts) == np.arange(len(ids))
    kept = Evidence.of(
        **{name: getattr(evidence, name).multiply(is_first[:, None]) for name in ("marks", "named", "audit")}
    )
    return dataclasses.replace(
        evidence, marks=kept.marks, named=kept.named, audit=kept.audit, audited=evidence.audited & is_first
    )


def _require_enough(data: TrainingData) -> None:
    path, known, layout = data.cells.sheet.path, data.table.evidence, data.layout
    if not known.informed.any() and data.table.descriptions is None:
        if layout.label_file is not None and not (layout.label_columns or layout.answers):
            raise file_error(path, "has no text column for the labels' descriptions to match; name one with --text")
        places = [f"the column {name!r}" for name in layout.label_columns.values()] + ["the answers"] * bool(
            layout.answers
        )
        raise file_error(path, f"no row has a label in {' or '.join(places)}")
    if known.marks.nnz and len(data.labels) < MIN_LABELS:
        cause = f"names only {listed(data.labels)}; {MIN_LABELS} labels are needed, so list the rest with --labels"
        raise file_error(path, cause)
    if not data.labels:
        raise MlcllError("no label is named anywhere; list them with --labels or --label-file")


def read_training_data(tables: Any, layout: Layout, may_be_empty: bool = False) -> TrainingData:
    """`tables` is a path or a DataFrame, or a list of them with the same columns."""
    sheets = [open_sheet(table, layout.named_columns, layout.encoding) for table in several(tables)]
    if not sheets:
        raise MlcllError("give at least one table")
    sheet = sheets[0]
    kinds = {name: kind for kind in KINDS for name in sheet.expand(getattr(layout, kind))}
    layout = dataclasses.replace(layout, ignore=sheet.expand(layout.ignore))
    cells = Cells.read(*sheets)
    label_sheet = None if layout.label_file is None else open_sheet(layout.label_file, ["label"], layout.encoding)
    described = read_label_file(label_sheet) if label_sheet else {}
    files = read_answers(layout.answers, layout.id or "", layout.encoding)
    known = list({name_key(name): name for name in [*_listed_labels(layout, cells), *described]}.values())
    columns = _label_columns(cells, layout, known)
    # A label file is the whole list, so that a misspelt label elsewhere is caught.
    labels = _all_labels(known, bool(described), columns, files)
    check_size(sheet.path, len(cells.lines), len(cells.by_column), len(labels))
    evidence = _evidence(cells, layout, columns, labels)
    frame = cells.frame(
        [*layout.named_columns, *layout.ignore], kinds, layout.decimal, layout.encoder, layout.image_encoder
    )
    if layout.id:
        check_audits(cells[layout.id], evidence.audit, evidence.audited, cells.error)
        evidence = _once_per_id(evidence, cells[layout.id], frame)
    by_key = {name_key(label): text for label, text in described.items()}
    texts = tuple(by_key.get(name_key(label), "") for label in labels)
    has_text = any(column.kind == "text" for column in frame.columns)
    if layout.encoder and not has_text:
        warn("--encoder has no effect, as no column was read as text; name one with --text")
    if layout.image_encoder and not layout.image:
        warn("--image-encoder has no effect without --image, the column of pictures")
    descriptions = frame.described(texts) if described and has_text else None
    read: list[Any] = [*sheets, *filter(None, [label_sheet]), *files]
    encodings = tuple((own.path, own.encoding) for own in read if own.encoding)
    data = TrainingData(layout, cells, EvidenceTable(frame, evidence, descriptions), labels, texts, encodings)
    data = data.with_answers(files) if files else data
    if not may_be_empty:
        _require_enough(data)
    return data
