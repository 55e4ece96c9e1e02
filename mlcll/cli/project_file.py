"""`mlcll.yaml`: the flags that a project's commands share, kept in its folder."""

import difflib
import os
from argparse import ArgumentError, ArgumentParser
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from mlcll.cli.flags import PROJECT_FILE, add_fit_flags, add_learning_flags
from mlcll.core.errors import MlcllError, file_error, newer_format_error
from mlcll.core.files import write_text
from mlcll.tables.text import read_lines

PATH = Path(PROJECT_FILE)
_VERSION_KEY = "mlcll_project"
_VERSION = 1
_HEADER = "# Each key is a flag of `mlcll fit`. A flag that you type overrules it. Paths are relative to this file.\n"
_SWITCH_VALUES = {"true": True, "yes": True, "false": False, "no": False}
_NULLS = "", "~", "null"
_NO_LINE_LIMIT = 1 << 30


def _settings_parser() -> ArgumentParser:
    """Return a parser with a flag for each key. `--config-dir` is not among them, as it would run code."""
    parser = ArgumentParser(exit_on_error=False, allow_abbrev=False)
    parser.add_argument("--tables", type=Path, action="append", default=[])
    parser.add_argument("--model", type=Path)
    add_fit_flags(parser)
    add_learning_flags(parser)
    return parser


def _entries(text: str) -> list[tuple[yaml.Node, yaml.Node]]:
    """Return each key and value as a node, which keeps its spelling and its place: `no` stays a text."""
    try:
        root = yaml.compose(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", None) or getattr(error, "reason", "it is nested too deeply")
        raise file_error(PATH, f"is not valid YAML ({cause})", mark and mark.line + 1) from None
    if root is not None and not isinstance(root, yaml.MappingNode):
        raise file_error(PATH, "must hold lines such as `id: ticket`", root.start_mark.line + 1)
    return list(root.value) if root else []


def _key(node: yaml.Node) -> str:
    return str(node.value).lstrip("-").replace("-", "_") if isinstance(node, yaml.ScalarNode) else "?"


def _texts(key: str, node: yaml.Node) -> list[str]:
    items = node.value if isinstance(node, yaml.SequenceNode) else [node]
    if not all(isinstance(item, yaml.ScalarNode) for item in items):
        raise MlcllError(f"{key} must be a value, or a list of values; put a value with a colon in quotes")
    return [item.value for item in items if item.style or item.value not in _NULLS]


def require_safe_method(name: str) -> None:
    if not name.replace("_", "").replace("-", "").isalnum():
        raise MlcllError(f"a method of your own runs code, so {PATH} cannot name it; give --method to `mlcll fit`")


def _value(parser: ArgumentParser, default: Any, key: str, texts: list[str]) -> Any:
    """Read the texts as the flag of this name would."""
    if len(texts) > 1 and not isinstance(default, list):
        raise MlcllError(f"{key} takes one value, and has {len(texts)}")
    if isinstance(default, bool):
        if texts[0].lower() not in _SWITCH_VALUES:
            raise MlcllError(f"{key} must be true or false, and is {texts[0]!r}")
        return _SWITCH_VALUES[texts[0].lower()]
    if key == "method":
        require_safe_method(texts[0])
    try:
        return getattr(parser.parse_args([f"--{key.replace('_', '-')}={text}" for text in texts]), key)
    except ArgumentError as error:
        raise MlcllError(f"{key}: {error.message}") from None


def read_settings() -> dict[str, Any]:
    """Return the settings of the working folder's project."""
    entries = _entries("".join(read_lines(PATH)))
    for key_node, node in entries:
        if _key(key_node) == _VERSION_KEY and node.value != str(_VERSION):
            raise newer_format_error(PATH, node.value, _VERSION)
    parser = _settings_parser()
    defaults = vars(parser.parse_args([]))
    settings = {}
    keys = set()
    for key_node, node in entries:
        key = _key(key_node)
        try:
            if key in keys:
                raise MlcllError(f"{key} stands twice; list its values as [first, second]")
            keys.add(key)
            if key not in (*defaults, _VERSION_KEY):
                near = difflib.get_close_matches(key, defaults, 1)
                raise MlcllError(f"unknown key {key!r}" + (f"; did you mean {near[0]!r}?" if near else ""))
            if key != _VERSION_KEY and (texts := _texts(key, node)):
                settings[key] = _value(parser, defaults[key], key, texts)
        except MlcllError as error:
            raise file_error(PATH, str(error), key_node.start_mark.line + 1) from None
    return settings


def _as_yaml(value: Any) -> str:
    """Return the value on one line. A path within the project's folder is made relative to it."""

    def plain(item: Any) -> Any:
        if isinstance(item, list):
            return list(map(plain, item))
        if isinstance(item, Path) or (isinstance(item, str) and os.path.isabs(item)):
            path = Path(os.path.abspath(item))
            return (path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else Path(item)).as_posix()
        return item

    line = yaml.safe_dump([plain(value)], default_flow_style=True, allow_unicode=True, width=_NO_LINE_LIMIT)
    return line.strip()[1:-1]


def write_settings(settings: Mapping[str, Any]) -> None:
    """Start a project in the working folder."""
    lines = (f"{key}: {_as_yaml(value)}\n" for key, value in {_VERSION_KEY: _VERSION, **settings}.items())
    write_text(PATH, _HEADER + "".join(lines))


def _with_item(text: str, node: yaml.Node, item: str) -> str:
    """Return the text with one more item in the list at this node. Comments and layout stay as they are."""
    is_list = isinstance(node, yaml.SequenceNode)
    if is_list and node.value:
        last = node.value[-1]
        end = last.end_mark.index
        if node.flow_style:
            return f"{text[:end]}, {item}{text[end:]}"
        end = text.index("\n", end)
        return f"{text[:end]}\n{' ' * node.start_mark.column}- {item}{text[end:]}"
    items = [*map(_as_yaml, _texts("", node)), item]
    return _with_value(text, node, f"[{', '.join(items)}]")


def _with_value(text: str, node: yaml.Node, value: str) -> str:
    return f"{text[: node.start_mark.index].rstrip(' ')} {value}{text[node.end_mark.index :]}"


def remember(key: str, path: Path) -> bool:
    """Add a file to one of the project's lists, or set a key that has no value yet. Return whether that was done."""
    is_list = isinstance(getattr(_settings_parser().parse_args([]), key), list)
    known = read_settings().get(key)
    if known and (not is_list or os.path.abspath(path) in map(os.path.abspath, known)):
        return False
    text = "".join(read_lines(PATH)).rstrip("\n") + "\n"
    item = _as_yaml(path)
    node = next((value for key_node, value in _entries(text) if _key(key_node) == key), None)
    if node is None:
        text += f"{key}: [{item}]\n" if is_list else f"{key}: {item}\n"
    else:
        text = _with_item(text, node, item) if is_list else _with_value(text, node, item)
    _entries(text)  # a layout that cannot take one more line is reported, and left as it is
    write_text(PATH, text)
    return True
