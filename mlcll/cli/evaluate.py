"""`mlcll evaluate`."""

from argparse import ArgumentParser
from json import dumps
from pathlib import Path
from typing import Any

from mlcll.cli.flags import MANY, TABLE_HELP, add_scoring_flags
from mlcll.core.errors import MlcllError
from mlcll.core.files import protect

SUMMARY = "score a model against true labels or answers, beside the floor, and pick its thresholds"


def add_flags(parser: ArgumentParser) -> None:
    add_scoring_flags(parser)
    parser.add_argument("file", metavar="FILE", type=Path, help=TABLE_HELP)
    truth = parser.add_mutually_exclusive_group(required=True)
    truth.add_argument("--true-labels", metavar="COLUMN", help="the labels that a row has")
    truth.add_argument("--answers", type=Path, metavar="FILE", help="yes/no answers about the rows", **MANY)
    parser.add_argument("--id", metavar="COLUMN", help="what the answers' ids refer to (default: as in fit)")
    parser.add_argument("--label-separator", metavar="TEXT", help="between a row's labels (default: as in fit)")
    parser.add_argument("--json", action="store_true", help="print the metrics as JSON")
    parser.add_argument("--report", type=Path, metavar="HTML", help="also write a page to show others")
    aims = parser.add_argument_group("thresholds")
    aims.add_argument("--best-f1", action="store_true", help="pick the thresholds that give the highest micro-F1")
    aims.add_argument(
        "--min-precision",
        type=float,
        metavar="P",
        help="pick the thresholds that give the most recall at this precision",
    )
    aims.add_argument(
        "--out", type=Path, metavar="MODEL", help="save the model with the new thresholds; it may be MODEL itself"
    )


def run(model: Path, config_dir: Path | None, file: Path, json: bool, out: Path | None, **flags: Any) -> None:
    if out:
        if not flags["best_f1"] and flags["min_precision"] is None:
            raise MlcllError("--out saves thresholds, so it needs --best-f1 or --min-precision")
        protect(out, file, *flags["answers"])
    if flags["report"]:
        protect(flags["report"], model, out)
    from mlcll import Tagger
    from mlcll.tagger.model_file import require_replaceable

    if out:
        require_replaceable(out, has_thresholds=True)
    tagger = Tagger.load(model, config_dir)
    result = tagger.evaluate(file, **flags)
    if out:
        tagger.with_thresholds(result).save(out)
    written = [f"Saved {path}" for path in (flags["report"], out) if path]
    print(dumps(result.to_dict(), indent=2) if json else "\n".join([str(result), *written]))
