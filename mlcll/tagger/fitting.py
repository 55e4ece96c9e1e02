"""From a user's tables to features and evidence."""

import dataclasses
import os
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import chain, compress
from typing import Any

import numpy as np
from scipy import sparse

from mlcll.core.errors import MlcllError, file_error, listed, warn
from mlcll.core.evidence import KEYWORDS
from mlcll.core.repeats import first_copies
from mlcll.core.tables import MIN_LABELS, check_size
from mlcll.evidence.answers import read_answers
from mlcll.evidence.finding_rows import RowFinder
from mlcll.evidence.guesses import GuessJoiner, keyword_hits, read_guess_table
from mlcll.evidence.joining import RETIRED, Joiner, answered_labels, check_audits
from mlcll.evidence.judgements import WHOLE_ROW, Judgements, Kind
from mlcll.evidence.label_cells import split_labels
from mlcll.evidence.label_column import LabelColumn, LabelIndex, LabelRules, distinct_labels
from mlcll.evidence.label_file import Label, read_label_file
from mlcll.evidence.lineage import Lineage
from mlcll.features.frame import KINDS, Cells, Frame
from mlcll.features.text_encoder import TextEncoder, runtime_for
from mlcll.tables.cells import name_key
from mlcll.tables.sheet import Sheet, open_sheet
from mlcll.tagger.options import FitOptions, several
from mlcll.tagger.training_data import TrainingData

_KINDS = {"not_labels": Kind.MARK, "has_labels": Kind.NAMED, "true_labels": Kind.AUDIT}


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
    known: Sequence[str], is_whole_list: bool, columns: Collection[LabelColumn], named: Counter[str]
) -> tuple[str, ...]:
    labels = distinct_labels(known, Counter() if is_whole_list else sum((column.used for column in columns), named))
    if any(column.vector_order for column in columns):  # so that later vectors mean the same
        index = LabelIndex(known)
        return tuple(sorted(labels, key=lambda label: len(known) if (j := index.find(label)) is None else j))
    return labels


def _with_offers(record: Judgements, offered: Any, not_offered: Any) -> Judgements:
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
    """Those in the table's own columns, and the (n, K) cells of audited rows that a split leaves open."""
    sets, related, labels = {}, {}, lineage.labels
    for role, column in columns.items():
        names = column.names() if options.skip_unknown else lineage.names
        is_gone = [lineage.find(name) is None for name in names]
        matrix = column.matrix([*lineage.names, *compress(names, is_gone)])
        if any(is_gone):
            warn(
                f"the column {getattr(options, role)!r} names labels that are gone: {listed(compress(names, is_gone))}"
            )
            matrix = matrix[:, : len(lineage.names)]
        sets[role], related[role] = lineage.carry_sets(matrix, role in ("has_labels", "true_labels"))
    record = _with_offers(Judgements.none(len(cells.lines), labels), related.get("offered"), related.get("not_offered"))
    for role in (role for role in _KINDS if role in sets):
        (rows, named), name = sets[role].nonzero(), getattr(options, role)
        for bad in np.flatnonzero(~record.offers[record.offer_of_row[rows], named])[:1]:
            cause = f"the column {name!r} names {labels[named[bad]]!r}, which this row was not offered"
            raise cells.error(rows[bad], cause)
        record = record.added(_KINDS[role], rows, named, [name])
    if not options.true_labels:
        return record, sparse.csr_array((len(cells.lines), len(labels)), dtype=bool)
    audited = np.flatnonzero(columns["true_labels"].filled)
    return record.added(Kind.AUDIT, audited, WHOLE_ROW, [options.true_labels]), related["true_labels"] > sets[
        "true_labels"
    ]


def _without_split_audits(record: Judgements, unsure: Any, joiner: Joiner, source: str) -> Judgements:
    """An audited row that had a split label is no longer wholly known, so the rest of it becomes answers."""
    rows, audit = np.unique(unsure.nonzero()[0]).tolist(), record.evidence.audit
    replies = (
        joiner.whole_set(record, row, set(audit[[row]].indices.tolist()), set(unsure[[row]].indices.tolist()), source)
        for row in rows
    )
    is_kept = (record.entries["kind"] != Kind.AUDIT) | ~np.isin(record.entries["row"], rows)
    return record.where(is_kept).with_replies(chain(*replies))


def _add_keywords(guesses: GuessJoiner, labels: Sequence[Label], frame: Frame) -> None:
    if not frame.texts:
        return warn("the label file's keywords have no effect, as no column was read as text; name one with --text")
    texts = list(map(" \n ".join, zip(*frame.texts, strict=True)))
    if hits := list(keyword_hits([label.keywords for label in labels], texts)):
        guesses.add(KEYWORDS, *np.transpose(hits))
        guesses.add(KEYWORDS, np.arange(len(texts)), WHOLE_ROW)


def _sort_guesses(options: FitOptions, sheet: Sheet) -> tuple[list[str], list[Any]]:
    """Those that are columns of the table, and those that are tables of their own."""
    columns = [own for own in options.guesses if isinstance(own, str) and sheet.has(own)]
    tables = [own for own in options.guesses if not (isinstance(own, str) and sheet.has(own))]
    for name in (own for own in tables if isinstance(own, str) and not os.path.exists(own)):
        raise MlcllError(f"--guesses {name!r} is neither a file nor a column of {sheet.path}")
    if tables and not options.id:
        raise MlcllError("a table of guesses needs --id, the column that its ids refer to")
    return columns, tables


def _text_encoder(options: FitOptions) -> TextEncoder | None:
    if not options.encoder:
        return None
    runtime, precision = runtime_for(name := str(options.encoder), options.encoder_runtime, options.encoder_precision)
    return TextEncoder(name, prompt=options.encoder_prompt, runtime=runtime, precision=precision)


def _warn_of_idle_flags(options: FitOptions, frame: Frame) -> None:
    if options.encoder and not frame.texts:
        warn("--encoder has no effect, as no column was read as text; name one with --text")
    for setting in ("prompt", "runtime", "precision"):
        if getattr(options, f"encoder_{setting}") and not options.encoder:
            warn(f"--encoder-{setting} has no effect without --encoder")
    if options.image_encoder and not options.image:
        warn("--image-encoder has no effect without --image, the column of pictures")


def _once_per_id(record: Judgements, ids: Sequence[str], frame: Frame) -> Judgements:
    """A line that repeats another, id and all, keeps its place but loses its judgements."""
    if len(set(ids)) == len(ids):
        return record
    known = record.evidence
    firsts = first_copies(np.array(ids, dtype=object), frame, known.marks, known.named, known.audited, known.audit)
    return record.where(firsts[record.entries["row"]] == record.entries["row"])


def _require_enough(data: TrainingData) -> None:
    path, known, options = data.cells.sheet.path, data.table.evidence, data.options
    if not known.informed.any() and data.table.descriptions is None and not any(own.vary for own in known.guesses):
        if options.guesses:
            raise file_error(
                path, "there is nothing to learn from, as the guesses are missing or the same for every row"
            )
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


def read_training_data(
    tables: Any, options: FitOptions, may_be_empty: bool = False, defers: bool = False
) -> TrainingData:
    """`tables` is a path or a DataFrame, or a list of them with the same columns. `defers` is as for `Cells.frame`."""
    if not (may_be_empty or options.names_evidence):
        raise MlcllError(
            "nothing to learn from: give --not-labels, --has-labels, --true-labels, --answers, --guesses or "
            "--label-file"
        )
    sheets = [open_sheet(table, options.named_columns, options.encoding) for table in several(tables)]
    if not sheets:
        raise MlcllError("give at least one table")
    sheet = sheets[0]
    kinds = {name: kind for kind in KINDS for name in sheet.expand(getattr(options, kind))}
    options = dataclasses.replace(options, ignore=sheet.expand(options.ignore))
    cells = Cells.read(*sheets)
    label_sheet = None if options.label_file is None else open_sheet(options.label_file, ["label"], options.encoding)
    in_file = read_label_file(label_sheet) if label_sheet else []
    files = read_answers(options.answers, options.id or "", options.encoding)
    live = {name_key(label.name): label for label in in_file if not label.is_retired}
    known = list(
        {
            name_key(name): name for name in [*_listed_labels(options, cells), *(own.name for own in live.values())]
        }.values()
    )
    columns, (guess_names, guess_files) = _label_columns(cells, options, known), _sort_guesses(options, sheet)
    rules = LabelRules(options.label_separator, known, is_whole_set=True)
    guess_columns = {name: LabelColumn.of(cells, name, rules) for name in guess_names}
    guess_tables = [
        read_guess_table(own, j, options.id or "", rules, options.encoding) for j, own in enumerate(guess_files)
    ]
    # A label file is the whole list, so that a misspelt label elsewhere is caught. Machines add to no list.
    labels = _all_labels(known, bool(in_file), columns.values(), Counter(answered_labels(files)))
    if not known:
        guessed: list[Any] = [*guess_columns.values(), *guess_tables]
        labels = distinct_labels(labels, sum((own.used for own in guessed), Counter())) if guessed else labels
    check_size(sheet.path, len(cells.lines), len(cells.by_column), len(labels))
    asked = {name_key(own.label) for file in files for own in file.answers if own.revision is not None}
    lineage = Lineage(labels, in_file, dict(chain(*(file.versions.items() for file in files))), asked)
    record, unsure = _judgements(cells, options, columns, lineage)
    encoders = _text_encoder(options), options.image_encoder, defers
    frame = cells.frame([*options.named_columns, *options.ignore, *guess_names], kinds, options.decimal, *encoders)
    _warn_of_idle_flags(options, frame)
    ids = [cell.strip() for cell in cells[options.id]] if options.id else []
    if ids:
        check_audits(ids, record.evidence.audit, record.evidence.audited, cells.error)
        record = _once_per_id(record, ids, frame)
    rows = RowFinder(ids, first_copies(frame), frame.texts) if files or guess_tables else RowFinder([], np.arange(0))
    paths = listed(own.path for own in sheets)
    joiner = Joiner(rows, lineage, paths, lambda row: (own[row] for own in cells.by_column), options.skip_unknown)
    if unsure.nnz:
        record = _without_split_audits(record, unsure, joiner, options.true_labels or "")
    guesses = GuessJoiner(joiner.join(record, list(map(rows.with_table_ids, files))), lineage)
    for name, column in guess_columns.items():
        guesses.add_sets(name, column, np.arange(len(cells.lines)))
    for table in guess_tables:
        guesses.add_table(table._replace(file=rows.with_table_ids(table.file)), joiner.row_of)
    described = [live.get(name_key(label), Label(label)) for label in labels]
    if any(label.keywords for label in described):
        _add_keywords(guesses, described, frame)
    for kind, count in joiner.left_out.items():
        if kind != RETIRED:
            warn(f"{count} judgements about {kind} were left out")
    read: list[Any] = [*sheets, *filter(None, [label_sheet]), *files]
    data = TrainingData(
        options,
        cells,
        frame,
        guesses.record,
        lineage,
        texts := tuple(label.description for label in described),
        encodings=tuple((own.path, own.encoding) for own in read if own.encoding),
        requests=frozenset(files[0].requests if files else ()),
        described=frame.described(texts) if in_file and frame.texts else None,
        unsure=tuple(joiner.unsure),
        left_out=tuple(joiner.left_out.items()),
    )
    if not may_be_empty:
        _require_enough(data)
    return data
