"""Flags that several commands share. Their names are `Tagger`'s keywords."""

from argparse import ArgumentParser, BooleanOptionalAction
from collections.abc import Mapping
from pathlib import Path
from typing import Any

MANY: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
SWITCH: dict[str, Any] = {"action": BooleanOptionalAction, "default": False}  # --no-NAME overrules a project's
PROJECT_FILE = "mlcll.yaml"
TABLE_HELP = "a table with a header: CSV, TSV, a workbook, Parquet or JSON Lines"


def add_tables(parser: ArgumentParser) -> None:
    summary = f"{TABLE_HELP}; or several with the same columns (default: those of {PROJECT_FILE})"
    parser.add_argument("files", nargs="*", metavar="FILE", type=Path, help=summary)


def add_reading_flags(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("reading")
    group.add_argument("--decimal", choices=[".", ","], metavar="SIGN", help="the decimal sign, if it is in doubt")
    group.add_argument("--encoding", metavar="NAME", help="the file's encoding, such as cp1250, if it is misread")


def add_fit_flags(parser: ArgumentParser) -> None:
    """Add a flag for each field of `FitOptions`: what the table's columns are, and where its evidence is."""
    evidence = parser.add_argument_group("evidence, in any mix")
    evidence.add_argument("--not-labels", metavar="COLUMN", help="labels that a row does NOT have")
    evidence.add_argument("--has-labels", metavar="COLUMN", help="some labels that a row has; the rest are unknown")
    evidence.add_argument(
        "--true-labels", metavar="COLUMN", help="the whole set, where filled; `none` is the empty set"
    )
    evidence.add_argument(
        "--answers",
        type=Path,
        metavar="FILE",
        help="columns id, label, answer; or a Prodigy or Label Studio export",
        **MANY,
    )
    evidence.add_argument(
        "--feedback",
        type=Path,
        metavar="FILE",
        help="an application's log: the id, the labels `shown`, and the `final` ones as a person left them",
        **MANY,
    )
    evidence.add_argument(
        "--guesses", metavar="COLUMN_OR_FILE", help="what a language model, a rule or an old tagger says", **MANY
    )
    evidence.add_argument(
        "--label-file",
        type=Path,
        metavar="FILE",
        help="a table with the columns label and description, and any of one_of and parent",
    )
    evidence.add_argument("--exclusive", help="a row has one label at most", **SWITCH)
    evidence.add_argument(
        "--skip-unknown", help="leave out answers whose row or label is gone, or has changed", **SWITCH
    )
    evidence.add_argument("--offered", metavar="COLUMN", help="the labels that a row was offered; empty means all")
    evidence.add_argument("--not-offered", metavar="COLUMN", help="the labels that a row was not offered")
    evidence.add_argument(
        "--trust-marks", help="take marks and answers as they stand, even if they look skewed", **SWITCH
    )
    evidence.add_argument("--labels", metavar="LABEL", help="labels that no row names", **MANY)
    evidence.add_argument("--label-separator", metavar="TEXT", help="between a row's labels (default: ; or |)")
    features = parser.add_argument_group("features")
    features.add_argument("--id", metavar="COLUMN", help="not a feature; joins answers, and is copied into predictions")
    for flag, summary in (
        ("--ignore", "columns that are not features"),
        ("--number", "read as numbers, whatever they look like"),
        ("--category", "read as categories"),
        ("--text", "read as free text"),
        ("--image", "paths of pictures, relative to the table"),
    ):
        features.add_argument(flag, metavar="COLUMN", help=summary, **MANY)
    features.add_argument("--encoder", default="", metavar="NAME", help="a sentence-transformers model for text")
    features.add_argument("--encoder-prompt", metavar="TEXT", help="put before each text, such as 'query: ' for e5")
    features.add_argument("--encoder-runtime", choices=["torch", "onnx"], help="default: torch, if it is installed")
    features.add_argument("--encoder-precision", choices=["float32", "int8"], help="int8 is faster, and needs onnx")
    features.add_argument("--image-encoder", default="", metavar="NAME", help="a Hugging Face backbone for pictures")
    add_reading_flags(parser)


def add_learning_flags(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("learning")
    group.add_argument("--method", default="auto", metavar="NAME", help="auto (the default), gdf, or any other")
    group.add_argument("--cardinality", type=float, metavar="X", help="the mean number of true labels a row, if known")
    group.add_argument(
        "--tune", help="fine-tune the text encoder, and keep it if held-out evidence shows a gain", **SWITCH
    )
    group.add_argument("--seed", type=int, default=0, metavar="N", help="sets every random choice (default: 0)")
    group.add_argument(
        "--check",
        action=BooleanOptionalAction,
        default=True,
        help="compare with the floor (a baseline without features), which takes up to five more fits",
    )


def add_llm_flags(parser: ArgumentParser, is_required: bool) -> None:
    group = parser.add_argument_group("language model (a key is read from OPENAI_API_KEY)")
    group.add_argument(
        "--llm-url", required=is_required, metavar="URL", help="an OpenAI-compatible endpoint, up to /v1"
    )
    group.add_argument("--llm-model", required=is_required, metavar="NAME")
    group.add_argument("--timeout", type=float, default=60, metavar="SECONDS", help="wait per call (default: 60)")
    group.add_argument("--max-tokens", type=int, default=300, metavar="N", help="longest reply (default: 300)")


def evidence_files(flags: Mapping[str, Any]) -> list[Any]:
    """Return the values of the flags of `add_fit_flags` that may be files."""
    return [*flags["answers"], *flags["feedback"], *flags["guesses"], flags["label_file"]]


def add_model_flags(parser: ArgumentParser) -> None:
    summary = f"a file from `mlcll fit`, or a folder from `mlcll export` (default: that of {PROJECT_FILE})"
    parser.add_argument("model", nargs="?", metavar="MODEL", type=Path, help=summary)
    add_config_dir(parser)


def add_config_dir(parser: ArgumentParser) -> None:
    parser.add_argument("--config-dir", type=Path, metavar="DIR", help="a folder of your own losses and methods")


def add_set_flags(parser: ArgumentParser) -> None:
    sets = parser.add_argument_group("sets (default: the model's own rule)")
    sets.add_argument("--threshold", type=float, metavar="P", help="the labels whose probability or score exceeds P")
    sets.add_argument(
        "--sets", choices=["model", "f1", "hamming"], help="the model's own, each row's best F1, or low Hamming loss"
    )
    sets.add_argument("--top-k", type=int, metavar="N", help="a row's N best labels; with another of these, at most N")


def add_scoring_flags(parser: ArgumentParser) -> None:
    add_model_flags(parser)
    add_set_flags(parser)
    add_reading_flags(parser)
