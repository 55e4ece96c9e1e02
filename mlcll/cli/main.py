"""The `mlcll` command. Parsing its flags imports nothing heavy."""

import argparse
import importlib
import sys
from collections.abc import Sequence
from typing import Any

from mlcll import __version__
from mlcll.cli import ask, compare, evaluate, explain, export, fit, guess, info, init, predict, report, serve, topics
from mlcll.cli.console import plain_messages
from mlcll.cli.project import Project
from mlcll.core.installs import needed_by

# Each module has SUMMARY, add_flags(parser) and run(**flags). One that reads the project file also has
# use_project(project, flags), which fills in the flags.
_COMMANDS = {
    module.__name__.rpartition(".")[2]: module
    for module in (init, topics, ask, guess, fit, predict, evaluate, explain, info, compare, export, serve, report)
}
_HYDRA_COMMANDS = {
    "train": "benchmark one method on one dataset, with key=value settings",
    "sweep": "benchmark many methods, datasets and seeds, and write a report",
}


def _parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    parser = argparse.ArgumentParser(prog="mlcll", description="Multi-label learning from quick judgements.")
    parser.add_argument("--version", action="version", version=f"mlcll {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in _COMMANDS.items():
        module.add_flags(commands.add_parser(name, help=module.SUMMARY, description=module.SUMMARY, allow_abbrev=False))
    for name, summary in _HYDRA_COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser, commands.choices


def _parse(parser: argparse.ArgumentParser, words: Sequence[str]) -> tuple[dict[str, Any], set[str]]:
    """Return every flag's value, and the names of those that were typed."""
    # Intermixed, so that a FILE which may be left out can still follow a flag.
    flags = vars(parser.parse_intermixed_args(words))
    # argparse gives no default to a name that the namespace has already.
    without_defaults = parser.parse_intermixed_args(words, argparse.Namespace(**dict.fromkeys(flags)))
    return flags, {name for name, value in vars(without_defaults).items() if value not in (None, [])}


def main(arguments: Sequence[str] | None = None) -> None:
    given = list(sys.argv[1:] if arguments is None else arguments)
    if given and given[0] in _HYDRA_COMMANDS:
        with plain_messages(), needed_by(f"mlcll {given[0]}"):
            command = importlib.import_module(f"mlcll.cli.{given[0]}")
        command.main(given[1:])
        return
    parser, by_command = _parsers()
    if not given or given[0] not in _COMMANDS:
        parser.parse_args(given)  # ends with the help, the version or an error
    module = _COMMANDS[given[0]]
    flags, typed = _parse(by_command[given[0]], given[1:])
    with plain_messages(), needed_by(f"mlcll {given[0]}"):
        if hasattr(module, "use_project"):
            module.use_project(Project(typed), flags)
        module.run(**flags)
