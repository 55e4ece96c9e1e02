"""The ways in which one cell lists labels, and the signs that a "label" is really several."""

import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from mlcll.core.errors import MlcllError
from mlcll.tables.cells import JoinedCells, cell_text, name_key, normalised, tidy

PATH_JOINT = " > "
_USUAL_SEPARATOR = re.compile("[;|\r\n]")
_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_ONLY_QUOTED = re.compile(rf"(?:[\s,]*+(?:{_QUOTED}))++[\s,]*+", re.DOTALL)
_ITEM = re.compile(rf"""\s*+({_QUOTED}|[^,;|\[\]{{}}'"][^,;|\[\]{{}}]*+)\s*+(?:[,;|]|$)""", re.DOTALL)
_NUMPY_SCALAR = re.compile(rf"np\.\w+\(({_QUOTED}|[^()]*)\)")
_NUMPY_ARRAY = re.compile(r"(?:array|list)\((?=\[)|(?<=\])(?:,\s*dtype=[^()]*)?\)")
_WITHOUT_COMMA = re.compile(rf"""({_QUOTED}|\]|null)(\s+(?=["\[n]))?""")  # NumPy parts its items by spaces
_ONLY_NUMBERS = re.compile(r"(?:[\s,]*+(?:-?[\d.]++|True|False))++[\s,]*+")
_BRACKETS = re.compile(r"\[(.*)\]|\{(.*)\}|c\((.*)\)|\(\s*+(['\"].*|[\d.\s]++,[\d.,\s]*+|)\)", re.DOTALL)
_TAGS = re.compile("(?:<[^<>]+>)+")
_EMPTY_LISTS = ("set()", "character(0)")
_NULLS = ("None", "nan", "NaN", "null", "NULL", "NA", "<NA>")
_LIST_KEYS = ("choices", "labels", "label", "tags")
_BITS = {"0": False, "0.0": False, "false": False, "1": True, "1.0": True, "true": True}
_JOINT = re.compile(r" and |(?<!\d)\.|\.(?!\d)|[^\w\s.]|_| ")
# Exports join labels with these, so one "label" made of others is reason to stop. Other signs need more cases.
_COMMON_JOINTS = (",", "#", " ", "\u3001")
_FEW_COMBINATIONS = 3
_MOST_JOINTS = 10
# Where tags were joined, most rows have a "label" of their own; with few labels that can be chance.
_OWN_NAME_SHARE = 0.7
_MANY_LABELS = 20


def _unquoted(item: str) -> str | None:
    if item[0] not in "'\"":
        return None if item.strip() in _NULLS else item
    return item[1:-1].encode("latin-1", "backslashreplace").decode("unicode_escape") if "\\" in item else item[1:-1]


def _printed_items(inner: str) -> list[str | None] | None:
    """Return the items between the brackets of a list as Python, NumPy, R, Spark or PostgreSQL print it."""
    inner = _NUMPY_SCALAR.sub(r"\1", inner).strip()
    if _ONLY_QUOTED.fullmatch(inner):
        items = re.findall(_QUOTED, inner, re.DOTALL)
    elif _ONLY_NUMBERS.fullmatch(inner):
        items = inner.replace(",", " ").split()
    elif _ITEM.sub("", inner):
        return None
    else:
        items = _ITEM.findall(inner)
    return list(map(_unquoted, items))


def _names_in(value: Any) -> Iterator[str]:
    """Yield the names in a JSON list, in Label Studio's `{"choices": [...]}`, or in spaCy's `{"a": 1, "b": 0}`."""
    if isinstance(value, list):
        yield from (name for item in value for name in _names_in(item))
    elif isinstance(value, dict) and isinstance(paths := value.get("taxonomy", value.get("choices")), list):
        for path in paths:  # a taxonomy or a nested choice gives the way down to its label
            yield from [PATH_JOINT.join(_names_in(path))] if isinstance(path, list) else _names_in(path)
    elif not isinstance(value, dict):
        yield cell_text(value)
    elif all(cell_text(flag).lower() in _BITS or flag is None for flag in value.values()):
        yield from (name for name, flag in value.items() if _BITS.get(cell_text(flag).lower()))
    elif key := next((key for key in _LIST_KEYS if key in value), None):
        yield from _names_in(value[key])
    else:
        raise MlcllError(f'{json.dumps(value)[:60]} is no list of labels; expected a list, or {{"choices": [...]}}')


def path_names(paths: Iterable[tuple[str, ...]]) -> dict[tuple[str, ...], str]:
    """Name each path in a tree of labels by its last step, or in full if another path ends in the same name."""
    distinct = set(paths)
    counts = Counter(name_key(path[-1]) for path in distinct)
    return {path: path[-1] if counts[name_key(path[-1])] == 1 else PATH_JOINT.join(path) for path in distinct}


def _json_items(text: str) -> list[str]:
    # Numbers stay as written, since 250.00 may be a code.
    value = json.loads(text, parse_float=str, parse_int=str)
    if isinstance(value, list) and sum(isinstance(item, list) for item in value) > 1:
        raise MlcllError(
            f"{text[:60]!r} holds several lists of labels. If each is one person's, give the column to --true-labels "
            "under a name that ends in .responses; if they are one set, make them one list"
        )
    return list(_names_in(value))


def _as_json(text: str) -> str:
    """Return a value as Python prints it, rewritten with JSON's quotes and constants."""
    constants = {"True": "true", "False": "false", "None": "null"}
    pattern = rf"{_QUOTED}|True|False|None"
    return re.sub(pattern, lambda match: constants.get(match[0]) or json.dumps(_unquoted(match[0])), text)


def list_items(cell: str) -> list[Any] | None:
    """Return the items of a list as JSON, Python or NumPy write it, or None if the cell is no list.

    Inner lists are kept.
    """
    as_python = _NUMPY_ARRAY.sub("", cell)
    with_commas = _WITHOUT_COMMA.sub(lambda match: f"{match[1]}," if match[2] else match[1], _as_json(as_python))
    for text in (cell, with_commas):
        with suppress(json.JSONDecodeError, RecursionError):
            items = json.loads(text, parse_float=str, parse_int=str)
            return items if isinstance(items, list) else None
    return None


def listed_names(cell: str) -> list[str] | None:
    """Return the names in a cell that is written as a list, or None if it is not one."""
    text = cell.strip()
    if text in _EMPTY_LISTS:
        return []
    if _TAGS.fullmatch(text) and text not in _NULLS:
        return list(map(tidy, text[1:-1].split("><")))
    if not (brackets := _BRACKETS.fullmatch(text)):
        return None
    inner = brackets[brackets.lastindex or 0]
    for read in (lambda: _json_items(text), lambda: _json_items(_as_json(text)), lambda: _printed_items(inner)):
        with suppress(json.JSONDecodeError, UnicodeError, RecursionError):
            items = read()
            return None if items is None else [name for name in map(tidy, filter(None, items)) if name]
    return None


def split_labels(cell: str, separator: str | None) -> list[str]:
    """Return the names in a list, or between separators: by default `;`, `|` and line ends."""
    if separator == "":
        raise MlcllError("the label separator must not be empty")
    if isinstance(cell, JoinedCells):
        return [name for line in cell.split("\n") for name in split_labels(str(line), separator)]
    if (names := listed_names(cell)) is not None:
        return names
    if re.match(r"""\s*[\[{]\s*['"]""", cell):
        raise MlcllError(f"{cell[:60]!r} starts like a list of labels, but is cut short or malformed")
    # Chinese and Japanese keyboards type separators in their wide forms.
    cell, separator = (normalised(text or "") for text in (cell, separator))
    parts = cell.split(separator.strip(" ") or None) if separator else _USUAL_SEPARATOR.split(cell)
    return [name for name in map(tidy, parts) if name]


def known_choices(cell: str, separator: str | None, is_known: Callable[[str], bool], longest: int) -> list[str]:
    """Return the names in a cell, where known labels may hold a separator, as the choices of a form do.

    The longest known label wins, and what lies between known labels is split at every separator. No known label has
    more than `longest` characters.
    """
    signs = re.escape(normalised(separator).strip(" ") or " ") if separator else "[,;|\r\n]"
    parts = re.split(f"({signs})", normalised(cell))  # the separators have the odd places
    names = []
    start = 0
    while start < len(parts):
        stop = start + 1
        for end in range(start + 3, len(parts) + 1, 2):
            if len(joined := tidy("".join(parts[start:end]))) > longest:
                break
            if is_known(joined):
                stop = end
        names.append(tidy("".join(parts[start:stop])))
        start = stop + 1
    return list(filter(None, names))


def bit_vectors(rows: Collection[list[str]]) -> list[list[bool]] | None:
    """Return the rows as 0/1 vectors, or None if they are not. No list of labels names 0 or 1 twice."""
    vectors = []
    for names in rows:
        if len(names) == 1:
            names = list(names[0]) if re.fullmatch("[01]{3,}", names[0]) else names[0].replace(",", " ").split()
        bits = [_BITS.get(name.lower().rstrip(".")) for name in names]
        if None in bits:
            return None
        vectors.append(list(map(bool, bits)))
    is_pair = [False, True] in vectors and [True, False] in vectors and all(len(bits) != 1 for bits in vectors)
    return vectors if is_pair or any(len(set(bits)) < len(bits) for bits in vectors) else None


class Combination(NamedTuple):
    """A name that seems to be several labels."""

    name: str
    joint: str
    is_likely: bool  # enough to stop for, rather than to warn of


def _recombined(parts_of: dict[str, list[str]], n_names: int, n_rows: int) -> list[str]:
    """Return the names that are made of parts which other names share.

    This finds tags that were joined, even if they hardly ever stand alone.
    """
    uses = Counter(part for parts in parts_of.values() for part in set(parts))
    # In a hierarchy such as food#price, a part keeps its place.
    moves = {parts[0] for parts in parts_of.values()} & {part for parts in parts_of.values() for part in parts[1:]}
    if not moves or (len(parts_of) < len(uses) and n_names < max(_MANY_LABELS, _OWN_NAME_SHARE * n_rows)):
        return []
    shared = [name for name, parts in parts_of.items() if sum(uses[part] > 1 for part in parts) > len(parts) / 2]
    return shared if len(shared) > n_names / 2 else []


def find_combination(
    names: Collection[str], sure: Collection[str], n_rows: int, shows_separator: bool
) -> Combination | None:
    """Return the name that most clearly seems to be several labels, or None.

    Args:
        names: The distinct names that might be several labels.
        sure: Names that are known to be one label each.
        n_rows: The rows that have a name.
        shows_separator: Whether other cells list their labels in a form that is understood.
    """
    keys = set(map(name_key, [*names, *sure]))
    cases = []
    joints = Counter(joint for name in names for joint in set(_JOINT.findall(name.casefold())))
    commonest = [joint for joint, _ in joints.most_common(_MOST_JOINTS)]
    for joint in sorted(commonest, key=lambda joint: (joint == " ", -joints[joint], joint)):
        split = {name: list(map(name_key, name.casefold().split(joint))) for name in names}
        parts_of = {name: parts for name, parts in split.items() if len(parts) > 1 and all(parts)}
        if joint == ",":  # a comma is rare within a label, so a part need not also stand alone
            uses = Counter(part for key in keys for part in set(map(name_key, key.split(","))))
            whole = [name for name, parts in parts_of.items() if all(uses[part] > 1 for part in parts)]
        else:
            whole = [name for name, parts in parts_of.items() if keys.issuperset(parts)]
        if recombined := _recombined(parts_of, len(keys), n_rows):
            cases.append(Combination((whole or recombined)[0], joint, True))
        elif whole:
            is_telling = joint in _COMMON_JOINTS or len(whole) >= _FEW_COMBINATIONS
            is_likely = joint == "," or len(whole) > len(keys) / 2 or (is_telling and not shows_separator)
            cases.append(Combination(whole[0], joint, is_likely))
    return max(cases, key=lambda case: case.is_likely, default=None)
