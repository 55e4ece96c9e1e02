"""The `mlcll` command. Parsing its flags imports nothing heavy."""

import argparse
import importlib
import sys
from collections.abc import Sequence

from mlcll import __version__
from mlcll.cli import ask, evaluate, explain, export, fit, guess, predict, report, serve, topics
from mlcll.cli.console import plain_messages
from mlcll.core.installs import needed_by

# Each module has SUMMARY, add_flags(parser) and run(**flags).
_COMMANDS = {
    module.__name__.rpartition(".")[2]: module
    for module in (ask, guess, fit, predict, evaluate, explain, topics, export, serve, report)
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
    # Intermixed, so that a FILE which may be left out can still follow a flag.
    flags = by_command[given[0]].parse_intermixed_args(given[1:])
    with plain_messages(), needed_by(f"mlcll {given[0]}"):
        _COMMANDS[given[0]].run(**vars(flags))
