"""A user's tables, read: their cells, features and judgements."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mlcll.core.errors import listed
from mlcll.core.evidence import EvidenceTable
from mlcll.core.structure import NONE, Structure
from mlcll.evidence.judgements import Judgements, Reply
from mlcll.evidence.lineage import Lineage
from mlcll.evidence.parts import PartRecord
from mlcll.evidence.standing import Located
from mlcll.features.cells import Cells
from mlcll.features.frame import Frame
from mlcll.features.recipe import Recipe
from mlcll.tables.text import encoding_note
from mlcll.tagger.options import FitOptions


@dataclass(frozen=True)
class TrainingData:
    """Everything that a fit reads from a user's files. Row i of `frame` is row i of `cells`."""

    options: FitOptions
    cells: Cells
    frame: Frame
    judgements: Judgements
    lineage: Lineage
    copy_groups: np.ndarray  # (n,): equal for near copies
    descriptions: tuple[str, ...]  # by label; empty where there is none
    encodings: tuple[tuple[object, str], ...] = ()  # each file that is not UTF-8, and what it was read as
    requests: frozenset[str] = frozenset()  # the request names that the first file of answers already holds
    described: Frame | None = None  # the descriptions, as rows
    parts: PartRecord | None = None  # if labels have been merged or split, a model learns from these instead
    left_out: tuple[tuple[str, int], ...] = ()  # how many judgements could not be joined, by what they were about
    answers: Sequence[Located] = ()  # of all the files, if they are to be corrected
    leaks: tuple[str, ...] = ()  # columns that were left out, as they give the labels away
    structure: Structure | None = None  # among today's labels
    tables: tuple[Any, ...] = ()  # as the user gave them

    @property
    def labels(self) -> tuple[str, ...]:
        return self.judgements.labels

    @property
    def table(self) -> EvidenceTable:
        return EvidenceTable(
            self.frame, self.judgements.evidence, self.described, copy_groups=self.copy_groups, structure=self.structure
        )

    @property
    def learned_record(self) -> Judgements:
        """The judgements about the labels that a model learns: today's, or their parts."""
        return self.parts.record if self.parts else self.judgements

    @cached_property
    def _learned_descriptions(self) -> Frame | None:
        return self.frame.described(self.parts.descriptions) if self.parts and self.described else self.described

    def table_of(self, record: Judgements) -> EvidenceTable:
        """Return the table with another record as its evidence. It must be about the labels of `learned_record`."""
        structure = self.structure.of_parts(self.parts.wholes) if self.structure and self.parts else self.structure
        return EvidenceTable(
            self.frame, record.evidence, self._learned_descriptions, copy_groups=self.copy_groups, structure=structure
        )

    def with_replies(self, replies: Sequence[Reply]) -> "TrainingData":
        """Return a copy with these replies in place of those that were read."""
        record = self.judgements.without_replies.with_replies(replies)
        return replace(self, judgements=record, parts=self.parts and self.parts.with_replies(replies))

    @cached_property
    def ids(self) -> list[str]:
        return [cell.strip() for cell in self.cells[self.options.id]] if self.options.id else []

    def describe_columns(self, recipe: Recipe) -> Iterator[tuple[str, str]]:
        """Yield each column's name, and how it was read."""
        for column, step in zip(self.frame.columns, recipe.steps, strict=True):
            missing = column.count_missing()
            filled = "imputed with the median" if column.kind in ("number", "vector") else "left blank"
            note = f"; {missing} missing, {filled}" if missing else ""
            yield column.name, step.describe() + note
            if quoting := column.count_quoting():
                fate = (
                    "left out" if column.name in recipe.unquoted else "read too, as the evidence shows that they matter"
                )
                yield column.name, f"{quoting} texts quote earlier mail or have a signature; those parts are {fate}"
        yield from ((name, "left out, as it gives the labels away") for name in self.leaks)
        for focus in recipe.focuses:
            yield focus.name, "much of it says nothing about the labels, so only some kinds of sentence are read"
        if self.options.id:
            yield self.options.id, "id"
        yield from ((name, "ignored") for name in self.options.ignore)
        sheet = self.cells.sheet
        for columns in sheet.lists:
            yield sheet.names[columns[0]], f"{len(columns)} columns of this name, read as one list"
        if unnamed := sheet.names.count("") - sum(len(columns) - 1 for columns in sheet.lists):
            yield "(no name)", f"{unnamed} ignored"
        for table in self.cells.sheets:
            for line in table.extra_headers:
                yield "(header)", f"line {line} of {table.path} is a survey's further header row, and was left out"
        yield from (("(encoding)", encoding_note(path, encoding)) for path, encoding in self.encodings)

    def describe_evidence(self) -> Iterator[tuple[str, str]]:
        """Yield where each kind of evidence came from, and how much of it there is."""
        known = self.table.evidence
        options = self.options
        has_answers = known.yes.nnz + known.no.nnz > 0
        for column, cells, words in (
            (options.not_labels, known.marks, "marks"),
            (options.has_labels, known.named, "named labels"),
        ):
            if column:
                yield column, f"{cells.nnz} {words} on {np.count_nonzero(np.diff(cells.indptr))} rows"
        if known.audited.any() or (options.true_labels and not has_answers):
            yield options.true_labels or "(audit)", f"{known.audited.sum()} audited rows"
        if has_answers or (options.answers and not known.audited.any()):
            yes = known.yes.sum()
            no = known.no.sum()
            n_disputed = known.yes.multiply(known.no).count_nonzero()
            note = f"; {n_disputed} questions have both" if n_disputed else ""
            yield "(answers)", f"{yes + no} answers, {yes} yes and {no} no{note}"
        if added := len(self.judgements.additions):
            yield "(added)", f"{added} labels that people added to screens"
        for edits in known.edits:
            if edits.is_feedback:
                yield edits.source, f"feedback on {len(edits.rows)} rows, {edits.is_changed.sum()} of them changed"
        for guesses in known.guesses:
            yield guesses.source, f"guesses on {len(guesses.rows)} rows"
        yield from (("(left out)", f"{count} judgements about {kind}") for kind, count in self.left_out)
        for column in filter(None, (options.offered, options.not_offered)):
            n_limited = np.count_nonzero((~known.offers).sum(1)[known.offer_of_row])
            yield column, f"{n_limited} rows were not offered every label"
        described = f", {sum(map(bool, self.descriptions))} described" if any(self.descriptions) else ""
        yield "(labels)", f"{len(self.labels)} labels{described}: {listed(self.labels)}"
        if structure := self.structure:
            sizes = structure.members.sum(0)
            groups = [f"{name} ({size})" for name, size in zip(structure.group_names, sizes, strict=True)]
            if groups:
                yield "(one of)", f"a row has at most one label of each group: {listed(groups, 5)}"
            if n_children := np.count_nonzero(structure.parents != NONE):
                yield "(parents)", f"{n_children} labels imply one of {structure.is_parent.sum()} parents"
