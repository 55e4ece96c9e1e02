"""`mlcll serve`. Declaring its flags imports nothing heavy."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from mlcll.cli.flags import add_model_flags, add_set_flags
from mlcll.cli.project import Project
from mlcll.core.errors import require_integer
from mlcll.core.installs import needed_by

SUMMARY = "tag rows over HTTP"


def add_flags(parser: ArgumentParser) -> None:
    add_model_flags(parser)
    add_set_flags(parser)
    parser.add_argument("--host", metavar="ADDRESS", help="listen there (default: this machine alone)")
    parser.add_argument("--port", type=int, default=8378, metavar="N", help="default: 8378; 0 for any free one")
    parser.add_argument(
        "--max-bytes", type=int, default=1_000_000, metavar="N", help="the most bytes in a request (default: 1000000)"
    )
    parser.add_argument(
        "--max-rows", type=int, default=1000, metavar="N", help="the most rows in a request (default: 1000)"
    )


def use_project(project: Project, flags: dict[str, Any]) -> None:
    project.fill_model(flags)


def run(
    model: Path, config_dir: Path | None, host: str | None, port: int, max_bytes: int, max_rows: int, **sets: Any
) -> None:
    require_integer("--max-bytes", max_bytes, 1)
    require_integer("--max-rows", max_rows, 1)
    with needed_by("mlcll serve", "serve"):
        from mlcll.web.listening import address_of, is_loopback, listen, run_app
        from mlcll.web.service import Service
    from mlcll.tagger.model_file import load_model
    from mlcll.tagger.sets import SetChoice

    with listen(host, port) as listener:
        loaded = load_model(model, [config_dir] if config_dir else [])
        service = Service(loaded, SetChoice(**sets), max_bytes, max_rows)
        print(f"Serving {model} at {address_of(listener)}/predict. Ctrl+C stops.", flush=True)
        if not is_loopback(listener):
            print(
                "Whoever can reach it can use it. Requests travel unencrypted, unless a proxy adds HTTPS.", flush=True
            )
        run_app(service.app, listener)
