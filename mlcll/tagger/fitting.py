"""From a user's tables to features and evidence."""

import dataclasses
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from mlcll.core.errors import MlcllError, MlcllWarning, file_error, listed, warn
from mlcll.core.tables import MIN_LABELS, check_size
from mlcll.evidence.joining import RETIRED
from mlcll.evidence.judgements import Judgements
from mlcll.evidence.parts import PartLineage, PartRecord
from mlcll.evidence.responses import holds_responses, question_columns
from mlcll.features.cells import Cells
from mlcll.features.frame import KINDS, Frame
from mlcll.features.near_copies import copy_groups
from mlcll.features.text_encoder import TextEncoder, runtime_for
from mlcll.tables.sheet import Sheet, open_sheet
from mlcll.tagger.evidence_inputs import EvidenceInputs
from mlcll.tagger.options import FitOptions, several
from mlcll.tagger.training_data import TrainingData


def _text_encoder(options: FitOptions) -> TextEncoder | None:
    if not options.encoder:
        return None
    name = str(options.encoder)
    runtime, precision = runtime_for(name, options.encoder_runtime, options.encoder_precision)
    return TextEncoder(name, prompt=options.encoder_prompt, runtime=runtime, precision=precision)


def _open_tables(tables: Any, options: FitOptions) -> list[Sheet]:
    sheets = [open_sheet(table, options.named_columns, options.encoding) for table in several(tables)]
    if not sheets:
        raise MlcllError("give at least one table")
    return sheets


def _ignored_columns(options: FitOptions, sheets: Sequence[Sheet]) -> list[str]:
    """Return the columns that `--ignore` stands for, and those in which a labelling tool keeps its questions."""
    first = sheets[0]
    ignored = []
    for name in options.ignore:
        holder = next((sheet for sheet in sheets if sheet.has(name)), first)
        ignored += holder.expand([name])
    if options.true_labels and holds_responses(first, options.true_labels):
        ignored += [name for name in question_columns(first, options.true_labels) if name not in ignored]
    return ignored


def read_cells(tables: Any, options: FitOptions) -> tuple[Cells, FitOptions]:
    """Return the tables' cells, and the options with every ignored column spelled out."""
    sheets = _open_tables(tables, options)
    options = dataclasses.replace(options, ignore=_ignored_columns(options, sheets))
    return Cells.read(*sheets, ignored=options.ignore), options


def _read_features(cells: Cells, options: FitOptions, guess_columns: Iterable[str], defers_encoding: bool) -> Frame:
    """Read every column that is neither evidence, nor the id, nor ignored."""
    kinds = {name: kind for kind in KINDS for name in cells.sheet.expand(getattr(options, kind))}
    aside = [*options.named_columns, *options.ignore, *guess_columns]
    frame = cells.frame(aside, kinds, options.decimal, _text_encoder(options), options.image_encoder, defers_encoding)
    _warn_of_idle_flags(options, frame)
    return frame


def _warn_of_left_out(counts: Mapping[str, int]) -> None:
    for subject, count in counts.items():
        if subject != RETIRED:
            warn(f"{count} judgements about {subject} were left out")


def _warn_of_idle_flags(options: FitOptions, frame: Frame) -> None:
    if options.encoder and not frame.texts:
        warn("--encoder has no effect, as no column was read as text; name one with --text")
    for setting in ("prompt", "runtime", "precision"):
        if getattr(options, f"encoder_{setting}") and not options.encoder:
            warn(f"--encoder-{setting} has no effect without --encoder")
    if options.image_encoder and not options.image:
        warn("--image-encoder has no effect without --image, the column of pictures")


def _require_enough(data: TrainingData) -> None:
    """Raise an error that names the cause if there is too little to learn from."""
    path = data.cells.sheet.path
    known = data.learned_record.evidence
    options = data.options
    has_useful_guesses = any(guesses.vary for guesses in known.guesses)
    if not known.informed.any() and data.table.descriptions is None and not has_useful_guesses:
        if options.guesses:
            raise file_error(
                path, "there is nothing to learn from, as the guesses are missing or the same for every row"
            )
        if options.label_file is not None and not (options.label_columns or options.answers or options.feedback):
            raise file_error(path, "has no text column for the labels' descriptions to match; name one with --text")
        places = [f"the column {name!r}" for name in options.label_columns.values()]
        if options.answers:
            places.append("the answers")
        if options.feedback:
            places.append("the feedback")
        raise file_error(path, f"no row has a label in {' or '.join(places)}")
    if known.marks.nnz and len(data.labels) < MIN_LABELS:
        cause = f"names only {listed(data.labels)}; {MIN_LABELS} labels are needed, so list the rest with --labels"
        raise file_error(path, cause)
    if not data.labels:
        raise MlcllError("no label is named anywhere; list them with --labels or --label-file")


def _part_record(inputs: EvidenceInputs, lineage: PartLineage, frame: Frame, today: Judgements) -> PartRecord:
    """Join the evidence again, now as judgements about the parts of merged and split labels."""
    with warnings.catch_warnings(action="ignore", category=MlcllWarning):  # raised by the first reading
        record, _ = inputs.join(inputs.in_columns(lineage), lineage, frame)
    replies = (*today.replies(is_logged=True), *today.replies(is_logged=False))
    return PartRecord(record, lineage.wholes, lineage.families, lineage.descriptions, replies)


def read_training_data(
    tables: Any, options: FitOptions, may_be_empty: bool = False, is_for_asking: bool = False
) -> TrainingData:
    """Read the features and all the evidence. `tables` is a path or a DataFrame, or a list with the same columns.

    For asking, texts are not encoded yet, and the answers are kept in a form that can be corrected.
    """
    if not (may_be_empty or options.names_evidence):
        raise MlcllError(
            "nothing to learn from: give --not-labels, --has-labels, --true-labels, --answers, --feedback, "
            "--guesses or --label-file"
        )
    cells, options = read_cells(tables, options)

    # The evidence is read first, so that its faults are reported before the slow encoding of the features.
    inputs = EvidenceInputs(cells, options, is_for_asking)
    check_size(cells.sheet.path, len(cells.lines), len(cells.by_column), len(inputs.labels))
    lineage, part_lineage = inputs.lineages()
    in_columns = inputs.in_columns(lineage)

    frame = _read_features(cells, options, inputs.guess_columns, defers_encoding=is_for_asking)
    record, joiner = inputs.join(in_columns, lineage, frame)
    _warn_of_left_out(joiner.left_out)
    joiner.warn_of_contradictions()

    descriptions = tuple(label.description for label in inputs.described)
    data = TrainingData(
        options,
        cells,
        frame,
        record,
        lineage,
        copy_groups(frame),
        descriptions,
        encodings=tuple(inputs.encodings),
        requests=inputs.requests,
        described=frame.described(descriptions) if options.label_file is not None and frame.texts else None,
        parts=_part_record(inputs, part_lineage, frame, record) if part_lineage else None,
        left_out=tuple(joiner.left_out.items()),
        answers=joiner.answers if is_for_asking else (),
        structure=inputs.structure,
        tables=tuple(several(tables)),
    )
    if not may_be_empty:
        _require_enough(data)
    return data
