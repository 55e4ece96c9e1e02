"""`mlcll fit`."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from mlcll.cli.flags import TABLE_HELP, add_fit_flags, evidence_files
from mlcll.core.files import protect

SUMMARY = "learn a tagger from marks, yes/no answers, audited rows, guesses or label descriptions"


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="+", metavar="FILE", type=Path, help=f"{TABLE_HELP}; or several with the same columns"
    )
    parser.add_argument("--out", required=True, type=Path, metavar="MODEL", help="the model file to write")
    add_fit_flags(parser)
    learning = parser.add_argument_group("learning")
    learning.add_argument("--method", default="auto", metavar="NAME", help="auto (the default), gdf, or any other")
    learning.add_argument("--config-dir", type=Path, metavar="DIR", help="a folder of your own losses, as for a sweep")
    learning.add_argument(
        "--cardinality", type=float, metavar="X", help="the mean number of true labels a row, if known"
    )
    learning.add_argument(
        "--tune", action="store_true", help="fine-tune the text encoder, and keep it if held-out evidence shows a gain"
    )
    learning.add_argument("--seed", type=int, default=0, metavar="N", help="sets every random choice (default: 0)")
    learning.add_argument(
        "--no-check",
        dest="check",
        action="store_false",
        help="skip the comparison with the floor (a baseline without features), which takes up to five more fits",
    )


def run(files: list[Path], out: Path, **flags: Any) -> None:
    protect(out, *files, *evidence_files(flags))
    from mlcll import Tagger
    from mlcll.tagger.model_file import require_replaceable

    require_replaceable(out)
    tagger = Tagger.fit(files, **flags)
    tagger.save(out)
    print(f"{tagger.summary}\nSaved {out}")
