"""`mlcll evaluate`."""

from argparse import ArgumentParser, ArgumentTypeError
from json import dumps
from pathlib import Path
from typing import Any

from mlcll.cli.flags import MANY, TABLE_HELP, add_scoring_flags
from mlcll.cli.project import Project
from mlcll.core.errors import MlcllError
from mlcll.core.files import protect

SUMMARY = "score a model against true labels or answers, beside the floor, and pick its thresholds"


def _label_and_precision(text: str) -> tuple[str, float]:
    label, _, number = text.rpartition("=")
    try:
        return label, float(number)
    except ValueError:
        raise ArgumentTypeError(f"give a number such as 0.9, or LABEL=0.9, not {text!r}") from None


def add_flags(parser: ArgumentParser) -> None:
    add_scoring_flags(parser)
    parser.add_argument("file", nargs="?", metavar="FILE", type=Path, help=TABLE_HELP)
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
        type=_label_and_precision,
        action="append",
        metavar="[LABEL=]P",
        help="pick the thresholds that give the most recall at this precision; repeat it to give labels their own",
    )
    aims.add_argument("--per-label", action="store_true", help="keep --min-precision P for each label apart")
    aims.add_argument(
        "--min-accuracy",
        type=float,
        metavar="P",
        help="pick the rows whose whole set is right at least this often; the others need review",
    )
    aims.add_argument(
        "--out", type=Path, metavar="MODEL", help="save the model with the new thresholds; it may be MODEL itself"
    )


def use_project(project: Project, flags: dict[str, Any]) -> None:
    project.fill_model(flags)


def run(model: Path, config_dir: Path | None, file: Path | None, json: bool, out: Path | None, **flags: Any) -> None:
    if file is None:
        raise MlcllError("give FILE, the table to evaluate on")
    flags["min_precision"] = dict(flags["min_precision"] or ())
    if out:
        if not flags["best_f1"] and not flags["min_precision"] and flags["min_accuracy"] is None:
            raise MlcllError("--out saves thresholds, so it needs --best-f1, --min-precision or --min-accuracy")
        protect(out, file, *flags["answers"])
    if flags["report"]:
        protect(flags["report"], model, out)
    from mlcll import Tagger
    from mlcll.tagger.model_file import require_replaceable

    if out:
        require_replaceable(out, has_thresholds=True, has_review=True)
    tagger = Tagger.load(model, config_dir)
    result = tagger.evaluate(file, **flags)
    if out:
        tagger.with_thresholds(result).save(out)
    written = [f"Saved {path}" for path in (flags["report"], out) if path]
    print(dumps(result.to_dict(), indent=2) if json else "\n".join([str(result), *written]))
