"""`mlcll topics`."""

import os
import sys
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from mlcll.cli.flags import MANY, add_config_dir, add_fit_flags, add_llm_flags
from mlcll.cli.project import Project
from mlcll.core.errors import MlcllError, file_error
from mlcll.core.files import protect, write_csv
from mlcll.core.layout import aligned, excerpt

SUMMARY = "draft a list of labels for a table; or, with a model and --earlier, show groups of rows that are new"
_EXAMPLES = 3
_LONGEST_EXAMPLE = 300
_PROJECTS_LABEL_FILE = Path("labels.csv")
_FLAGS_FOR_NEW_TOPICS = "earlier", "config_dir", "decimal", "encoding"


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="*", metavar="FILE", type=Path, help="the tables to draft from; with --earlier, MODEL and FILE"
    )
    draft = parser.add_argument_group("a draft of labels")
    draft.add_argument("--out", type=Path, metavar="LABEL_FILE", help="the CSV to write (in a project: labels.csv)")
    draft.add_argument("--count", type=int, metavar="N", help="how many (default: half the root of the rows' number)")
    draft.add_argument("--seed", type=int, default=0, metavar="N")
    add_llm_flags(parser, is_required=False)
    new = parser.add_argument_group("new topics")
    new.add_argument("--earlier", type=Path, metavar="FILE", help="the earlier rows", **MANY)
    add_config_dir(parser)
    add_fit_flags(parser)


def use_project(project: Project, flags: dict[str, Any]) -> None:
    if flags["earlier"]:
        if idle := sorted(set(project.typed) - {"files", *_FLAGS_FOR_NEW_TOPICS}):
            raise MlcllError(f"--{idle[0].replace('_', '-')} is for a draft of labels, and does not go with --earlier")
        if len(flags["files"]) == 1 and project.has("model"):
            flags["files"].insert(0, project.model())
    else:
        project.fill_fit_flags(flags)
        if project.gave_tables:
            flags["out"] = flags["out"] or _PROJECTS_LABEL_FILE
    flags["project"] = project


def _show_new_topics(files: list[Path], config_dir: Path | None, **flags: Any) -> None:
    if len(files) != 2:
        raise MlcllError("with --earlier, give MODEL and FILE, the table of new rows")
    from mlcll import Tagger

    topics = Tagger.load(files[0], config_dir).new_topics(files[1], **flags)
    for number, topic in enumerate(topics.itertuples(), 1):
        print(
            f"{number}. {', '.join(topic.words)}: {len(topic.ids)} new rows, and {topic.earlier} earlier ones like them"
        )
        for name, text in zip(topic.ids[:_EXAMPLES], topic.texts, strict=False):
            print(f"  {excerpt(name)}: {excerpt(text)}")
    print(
        "To make one a label, add a line to the label file." if len(topics) else "No group of rows stands out as new."
    )


def _write_label_file(out: Path, draft: Any) -> None:
    lines = [["label", "description", "size", *(f"example {number + 1}" for number in range(_EXAMPLES))]]
    for topic in draft.itertuples():
        examples = [text[:_LONGEST_EXAMPLE] for text in (*topic.texts, *[""] * _EXAMPLES)[:_EXAMPLES]]
        lines.append([topic.label, topic.description, str(topic.size), *examples])
    write_csv(out, lines, is_for_excel=True)


def _draft(
    files: list[Path],
    out: Path | None,
    llm_url: str | None,
    llm_model: str | None,
    timeout: float,
    max_tokens: int,
    **flags: Any,
) -> Path:
    if out is None:
        raise MlcllError("give --out LABEL_FILE to draft labels, or MODEL and --earlier to look for new topics")
    if bool(llm_url) != bool(llm_model):
        raise MlcllError("--llm-url and --llm-model go together; give both")
    if out.suffix.lower() != ".csv" and str(out) != "-":
        raise file_error(out, "a drafted label file's name must end in .csv")
    protect(out, *files)
    if os.path.isfile(out) and os.path.getsize(out):
        raise file_error(out, "exists, and may hold your edits; delete it, or give --out another name")
    from mlcll.asking.drafting import draft_labels
    from mlcll.asking.language_model import LanguageModel
    from mlcll.asking.naming import EXAMPLES_A_TOPIC, with_models_names

    model = LanguageModel(llm_url, llm_model, timeout, max_tokens) if llm_url and llm_model else None
    draft = draft_labels(files, **flags)
    if model:
        route = ", through the proxy that the environment names" if model.uses_proxy else ""
        print(
            f"Sending up to {EXAMPLES_A_TOPIC} texts of each of {len(draft)} topics to {model.url}{route}.",
            file=sys.stderr,
        )
        draft = with_models_names(draft, model)
    _write_label_file(out, draft)
    lines = [(topic.label, str(topic.size), excerpt(topic.texts[0])) for topic in draft.itertuples()]
    print(
        aligned([("label", "rows", "a typical row"), *lines]),
        f"Wrote {len(draft)} labels to {out}. Edit it: rename, join, drop and describe them until they are yours.",
        sep="\n",
        file=sys.stderr if str(out) == "-" else sys.stdout,
    )
    return out


def run(files: list[Path], project: Project, **flags: Any) -> None:
    if flags["earlier"]:
        _show_new_topics(files, **{name: flags[name] for name in _FLAGS_FOR_NEW_TOPICS})
    else:
        del flags["earlier"], flags["config_dir"]
        project.remember("label_file", _draft(files, **flags))
