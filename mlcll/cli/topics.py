"""`mlcll topics`."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from mlcll.cli.flags import MANY, add_model_flags, add_reading_flags

SUMMARY = "show groups of new rows that no label fits, and that are unlike the earlier ones"
_EXAMPLES = 3


def add_flags(parser: ArgumentParser) -> None:
    add_model_flags(parser)
    parser.add_argument("file", metavar="FILE", type=Path, help="the new rows")
    parser.add_argument("--earlier", required=True, type=Path, metavar="FILE", help="the earlier rows", **MANY)
    add_reading_flags(parser)


def run(model: Path, config_dir: Path | None, file: Path, **flags: Any) -> None:
    from mlcll import Tagger
    from mlcll.tagger.explaining import excerpt

    topics = Tagger.load(model, config_dir).new_topics(file, **flags)
    for number, topic in enumerate(topics.itertuples(), 1):
        print(
            f"{number}. {', '.join(topic.words)}: {len(topic.ids)} new rows, and {topic.earlier} earlier ones like them"
        )
        for name, text in zip(topic.ids[:_EXAMPLES], topic.texts, strict=False):
            print(f"  {excerpt(name)}: {excerpt(text)}")
    print(
        "To make one a label, add a line to the label file." if len(topics) else "No group of rows stands out as new."
    )
