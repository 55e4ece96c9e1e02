"""From a user's tables to features and evidence."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from mlcll.core.errors import MlcllError, file_error, listed, warn
from mlcll.core.evidence import Evidence, EvidenceTable
from mlcll.core.repeats import first_copies
from mlcll.core.tables import MIN_LABELS, check_size
from mlcll.tabular.answers import AnswerFile, read_answers
from mlcll.tabular.cells import is_missing, name_key
from mlcll.tabular.frame import KINDS, Cells, Frame
from mlcll.tabular.label_column import LabelColumn, split_labels
from mlcll.tabular.label_file import read_label_file
from mlcll.tabular.recipe import Recipe
from mlcll.tabular.sheet import open_sheet
from mlcll.tagger.joining import RowFinder, answered_labels, join_answers
from mlcll.tagger.layout import Layout, several

_EMPTY_SET = "none"


@dataclass(frozen=True)
class TrainingData:
    """Row i of `table` is row i of `cells`."""

    layout: Layout
    cells: Cells
    table: EvidenceTable  # of Frames
    labels: tuple[str, ...]
    descriptions: tuple[str, ...]  # by label; empty where there is none
    files: np.ndarray | None = None  # each row's file, where there are several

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
        rows = RowFinder(self.ids, first_copies(self.frame))
        evidence = join_answers(self.table.evidence, files, rows, self.labels, self.cells.sheet.path)
        return dataclasses.replace(self, table=dataclasses.replace(self.table, evidence=evidence))

    def describe_columns(self, recipe: Recipe) -> Iterator[tuple[str, str]]:
        for column, step in zip(self.frame.columns, recipe.steps, strict=True):
            missing = column.count_missing()
            filled = "imputed with the median" if column.kind == "number" else "left blank"
            yield column.name, step.describe() + f"; {missing} missing, {filled}" * bool(missing)
        if self.layout.id:
            yield self.layout.id, "id"
        yield from ((name, "ignored") for name in self.layout.ignore)
        if unnamed := self.cells.sheet.names.count(""):
            yield "(no name)", f"{unnamed} ignored"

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


def _listed_labels(layout: Layout, marks: Sequence[str]) -> list[str]:
    """`--labels a,b` is two labels, unless a separator was named or some row names `a,b`."""
    names = [name for given in layout.labels for name in split_labels(given, layout.label_separator)]
    if layout.label_separator or not any("," in name for name in names):
        return names
    in_rows = {name_key(name) for cell in set(marks) for name in split_labels(cell, None)}
    return [part for name in names for part in ([name] if name_key(name) in in_rows else split_labels(name, ","))]


def _label_columns(cells: Cells, layout: Layout, known: Sequence[str]) -> dict[str, LabelColumn]:
    columns = {}
    for role, name in layout.label_columns.items():
        texts = cells[name]
        if role == "true_labels" and _EMPTY_SET not in map(name_key, known):
            texts = ["" if name_key(text) == _EMPTY_SET else text for text in texts]
        columns[role] = LabelColumn(cells.sheet.path, cells.lines, texts, layout.label_separator, known)
    return columns


def _all_labels(columns: Mapping[str, LabelColumn], files: Sequence[AnswerFile]) -> tuple[str, ...]:
    spellings = [
        *(name for column in columns.values() for name in column.names()),
        *dict.fromkeys(answered_labels(files)),
    ]
    chosen = {name_key(name): " ".join(name.split()) for name in reversed(spellings)}
    return tuple(chosen[key] for key in sorted(chosen))


def _is_filled(texts: Sequence[str]) -> np.ndarray:
    return np.array([name_key(text) == _EMPTY_SET or not is_missing(text) for text in texts])


def _evidence(cells: Cells, layout: Layout, columns: Mapping[str, LabelColumn], labels: Sequence[str]) -> Evidence:
    shape = len(cells.lines), len(labels)
    sets = {role: sparse.csr_array(column.matrix(labels)) for role, column in columns.items()}
    audited = (
        _is_filled(cells[layout.true_labels]) | (np.diff(sets["true_labels"].indptr) > 0)
        if layout.true_labels
        else None
    )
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
            raise file_error(cells.sheet.path, cause, cells.lines[rows[bad]])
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
    (table,) = several(tables)
    sheet = open_sheet(table, layout.named_columns)
    kinds = {name: kind for kind in KINDS for name in sheet.expand(getattr(layout, kind))}
    layout = dataclasses.replace(layout, ignore=sheet.expand(layout.ignore))
    cells = Cells.read(sheet)
    described = {} if layout.label_file is None else read_label_file(layout.label_file, layout.encoding)
    files = read_answers(layout.answers, layout.id or "", layout.encoding)
    known = [
        *described,
        *_listed_labels(layout, [cell for name in layout.label_columns.values() for cell in cells[name]]),
    ]
    columns = _label_columns(cells, layout, known)
    # A label file is the whole list, so that a misspelt label elsewhere is caught.
    given = {"given": LabelColumn(sheet.path, [], [], None, known)}
    labels = _all_labels(given, []) if described else _all_labels(given | columns, files)
    check_size(sheet.path, len(cells.lines), len(cells.by_column), len(labels))
    evidence = _evidence(cells, layout, columns, labels)
    frame = cells.frame([*layout.named_columns, *layout.ignore], kinds, layout.decimal, layout.encoder)
    if layout.id:
        evidence = _once_per_id(evidence, cells[layout.id], frame)
    by_key = {name_key(label): text for label, text in described.items()}
    texts = tuple(by_key.get(name_key(label), "") for label in labels)
    has_text = any(column.kind == "text" for column in frame.columns)
    if layout.encoder and not has_text:
        warn("--encoder has no effect, as no column was read as text; name one with --text")
    descriptions = frame.described(texts) if described and has_text else None
    data = TrainingData(layout, cells, EvidenceTable(frame, evidence, descriptions), labels, texts)
    data = data.with_answers(files) if files else data
    if not may_be_empty:
        _require_enough(data)
    return data
