"""`mlcll guess`. Declaring its flags imports nothing heavy."""

import math
import os
import sys
from argparse import ArgumentParser
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mlcll.cli.flags import add_fit_flags, add_llm_flags, add_tables, evidence_files
from mlcll.cli.project import Project
from mlcll.core.errors import MlcllError, require_integer, require_number
from mlcll.core.files import protect

if TYPE_CHECKING:
    from mlcll.asking.guessing import Plan
    from mlcll.asking.language_model import LanguageModel
    from mlcll.asking.rows import Rows

SUMMARY = "ask a language model for a first pass, to give to --guesses"
_MOST_WORKERS = 100
_ROWS_TO_ESTIMATE = 200  # the number of tokens is estimated from at most so many rows


def add_flags(parser: ArgumentParser) -> None:
    parser.epilog = "Outside a project, --id and --label-file (or --labels) are needed."
    add_tables(parser)
    add_llm_flags(parser, is_required=True)
    parser.add_argument("--out", required=True, type=Path, metavar="GUESSES", help="a CSV file, which is continued")
    parser.add_argument(
        "--count", type=int, metavar="N", help="how many rows, those in GUESSES included (default: all)"
    )
    parser.add_argument("--workers", type=int, default=4, metavar="N", help="calls at a time (default: 4)")
    parser.add_argument(
        "--max-labels", type=int, metavar="N", help="offer each row its N likeliest (default: as many as fit a prompt)"
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    add_fit_flags(parser)


def use_project(project: Project, flags: dict[str, Any]) -> None:
    project.fill_fit_flags(flags)
    if "guesses" not in project.typed:  # the file that is continued is no input
        flags["guesses"] = [name for name in flags["guesses"] if os.path.abspath(name) != os.path.abspath(flags["out"])]
    flags["project"] = project


def _announce(plan: "Plan", rows: "Rows", model: "LanguageModel", n_labels: int, out: Path) -> None:
    """Say what is about to be sent where, and roughly how many tokens that makes."""
    from mlcll.asking.prompt import estimated_tokens

    screens = plan.screens
    route = ", through the proxy that the environment names" if model.uses_proxy else ""
    sending = f"Sending {len(screens)} rows ({', '.join(rows.kinds)}) to {model.url}{route}."
    lines = [f"{sending} {plan.n_done} are in {out} already."]
    if screens:
        sample = screens[:: math.ceil(len(screens) / _ROWS_TO_ESTIMATE)]
        tokens_per_row = sum(estimated_tokens(list(map(rows.question, screen))) for screen in sample) / len(sample)
        total = int(float(f"{tokens_per_row * len(screens):.2g}"))  # rounded to two significant digits
        offered = f"its {len(screens[0])} likeliest of the" if len(screens[0]) < n_labels else "all"
        lines.append(
            f"Each is offered {offered} {n_labels} labels. That makes about {total:,} tokens for the model to read."
        )
    print(*lines, sep="\n", file=sys.stderr, flush=True)


def run(
    files: list[Path],
    llm_url: str,
    llm_model: str,
    out: Path,
    count: int | None,
    workers: int,
    timeout: float,
    max_tokens: int,
    max_labels: int | None,
    seed: int,
    project: Project,
    **flags: Any,
) -> None:
    if count is not None:
        require_integer("--count", count, 1)
    require_number("--workers", workers, 1, _MOST_WORKERS)
    if max_labels is not None:
        require_integer("--max-labels", max_labels, 1)
    if not flags["id"] or out.suffix.lower() != ".csv":
        raise MlcllError("give --id COLUMN, and --out a name that ends in .csv")
    protect(out, *files, *evidence_files(flags))
    from tqdm import tqdm

    from mlcll.asking.guess_file import GuessFile
    from mlcll.asking.guessing import Tally, guess, plan_guesses
    from mlcll.asking.language_model import LanguageModel
    from mlcll.asking.prompt import labels_that_fit
    from mlcll.asking.session import Session, source_name
    from mlcll.evidence.log import AnswerLog
    from mlcll.tagger.options import FitOptions

    model = LanguageModel(llm_url, source_name(llm_model), timeout, max_tokens)
    session = Session(files, FitOptions(**flags), None, seed)
    data = session.data
    rows = session.rows
    if "picture" in rows.kinds.values() or not rows.kinds:
        raise MlcllError("mlcll guess sends texts, categories and numbers; leave pictures and vectors out")
    n_offered = max_labels or labels_that_fit(data.labels, data.descriptions)
    tally = Tally()
    with closing(AnswerLog(out)) as log:
        file = GuessFile(log, model.name, data, rows)
        plan = plan_guesses(session.snapshot, rows.firsts, file, count, n_offered, seed)
        _announce(plan, rows, model, len(data.labels), out)
        try:
            with tqdm(total=len(plan.screens), unit=" rows", disable=None, leave=False) as bar:
                for outcome in guess(rows, model, plan.screens, file, workers):
                    tally.add(outcome)
                    bar.set_postfix(tokens=tally.tokens_read + tally.tokens_written, refresh=False)
                    bar.update()
        finally:
            print(f"{tally.guessed} rows were guessed.")
            print(f"Tokens: {tally.tokens_read:,} read and {tally.tokens_written:,} written.")
    if tally.guessed or plan.n_done:
        project.remember("guesses", out)
        if not project.gave_tables:
            print(f"Give {out} to --guesses, in `mlcll ask` or `mlcll fit`.")
    if tally.unfinished:
        raise MlcllError(
            f"{tally.unfinished} rows got no guess; run it again to try them again. The last: {tally.last_cause}"
        )
