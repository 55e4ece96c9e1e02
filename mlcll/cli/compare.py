"""`mlcll compare`."""

import sys
from argparse import ArgumentParser
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mlcll.cli.flags import MANY, TABLE_HELP, add_config_dir, add_reading_flags
from mlcll.core.errors import MlcllError
from mlcll.core.files import protect, require_own_kind, spreadsheet_id, write_csv

if TYPE_CHECKING:
    from mlcll.validation.comparison import Comparison

SUMMARY = "compare a new model with an old one, and exit with status 1 if it is worse"
WORSE = 1
_CHANGES_HEADER = "id", "old", "new", "true"


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD", type=Path, help="the model in use: a file, or an exported folder")
    parser.add_argument("new", metavar="NEW", type=Path, help="the model that may replace it")
    parser.add_argument("file", metavar="FILE", type=Path, help=TABLE_HELP)
    truth = parser.add_mutually_exclusive_group()
    truth.add_argument("--true-labels", metavar="COLUMN", help="the labels that a row has")
    truth.add_argument("--answers", type=Path, metavar="FILE", help="the sheet of disagreements, filled in", **MANY)
    parser.add_argument("--id", metavar="COLUMN", help="the column that names each row (default: as in fit)")
    parser.add_argument("--label-separator", metavar="TEXT", help="between a row's labels (default: as in fit)")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="write the changed rows; without true labels, as a sheet to answer"
    )
    add_config_dir(parser)
    add_reading_flags(parser)


def _write_changes(out: Path, result: "Comparison") -> str:
    columns = list(result.changed[0].cells) if result.changed else []
    lines = (
        [
            spreadsheet_id(row.id),
            *(";".join(labels or ()) for labels in (row.old, row.new, row.true)),
            *row.cells.values(),
        ]
        for row in result.changed
    )
    write_csv(out, [[*_CHANGES_HEADER, *columns], *lines])
    return f"Wrote the {len(result.changed)} changed rows to {out}."


def _write_sheet(out: Path, result: "Comparison") -> str:
    """Write a question for each label on which the models disagree. It does not show which model gave the label."""
    from mlcll.asking.rows import Question
    from mlcll.asking.sheet import write_sheet

    questions = [
        Question(row.id, label, "", row.cells) for row in result.changed for label in sorted({*row.old} ^ {*row.new})
    ]
    if not questions:
        return f"There is nothing to ask, so {out} was not written."
    write_sheet(out, questions, is_by_label=False)
    return f"Wrote {len(questions)} questions to {out}. Fill in `answer`, and give it to --answers, here and in `fit`."


def run(old: Path, new: Path, file: Path, config_dir: Path | None, json: bool, out: Path | None, **flags: Any) -> None:
    from mlcll import Tagger
    from mlcll.asking.sheet import require_sheet

    if out:
        protect(out, old, new, file, *flags["answers"])
        if flags["true_labels"]:
            require_own_kind(out, "list of changed rows", lambda head: head.startswith(",".join(_CHANGES_HEADER)))
        else:
            require_sheet(out)
    result = Tagger.load(old, config_dir).compare(Tagger.load(new, config_dir), file, **flags)
    written = ""
    if out and flags["true_labels"]:
        written = _write_changes(out, result)
    elif out and not result.has_ids:
        raise MlcllError("a sheet needs --id, the column that names each row")
    elif out:
        written = _write_sheet(out, result)
    elif result.changed and not (flags["true_labels"] or flags["answers"]):
        written = "--out SHEET writes the disagreements as questions to answer."
    is_piped = str(out) == "-"
    print(dumps(result.to_dict(), indent=2) if json else result, file=sys.stderr if is_piped else sys.stdout)
    if written:
        print(written, file=sys.stderr if json or is_piped else sys.stdout)
    if result.is_worse:
        sys.exit(WORSE)
