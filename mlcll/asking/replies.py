"""Finding the labels in what a language model wrote. Not every server holds a reply to its schema."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from mlcll.evidence.label_column import LabelIndex
from mlcll.tables.cells import column_key, name_key

_THINKING = "think|thinking|thought|reasoning|analysis"
_START_OF_THINKING = re.compile(rf"<(?:{_THINKING})>|\[THINK\]|<\|channel\|>analysis", re.IGNORECASE)
_END_OF_THINKING = re.compile(rf"</(?:{_THINKING})>|\[/THINK\]|<\|channel\|>final", re.IGNORECASE)
_OPENING_FENCE = re.compile(r"\s*(?:```\w*\s*)?")
_OBJECT = re.compile(r'\{\s*"')
_MOST_OBJECTS = 50


def content_text(content: Any) -> str:
    """Return a message's text. Some servers give a list of parts, of which the reasoning is one."""
    if isinstance(content, list):
        return "".join(str(part.get("text", "")) for part in content if part.get("type") == "text")
    return content if isinstance(content, str) else ""


def json_values(reply: str, is_cut: bool) -> Iterator[Any]:
    """Yield each JSON value in a reply, after any reasoning.

    In a reply that was cut short, JSON counts only if it comes first: anything later may be a draft.
    """
    after_thinking = _END_OF_THINKING.split(reply)[-1]
    text = _START_OF_THINKING.split(after_thinking)[0]
    start = _OPENING_FENCE.match(text).end()  # type: ignore[union-attr]
    starts = [start] if is_cut else [start, *(match.start() for match in _OBJECT.finditer(text))]
    for place in starts[:_MOST_OBJECTS]:
        with suppress(ValueError, RecursionError):
            yield json.JSONDecoder(strict=False).raw_decode(text, place)[0]


def _label_lists(reply: str, is_cut: bool) -> Iterator[Any]:
    """Yield each JSON value in the reply that may be the list of labels."""
    for value in json_values(reply, is_cut):
        if isinstance(value, dict):
            yield from (labels for key, labels in value.items() if name_key(key) == "labels")
        elif isinstance(value, list):
            yield value


def _as_offered(names: Any, offered: Sequence[str]) -> frozenset[str] | None:
    """Return the offered labels that these names stand for, without any that the model made up.

    Return None if `names` is no list of names, or if all of them are made up.
    """
    if isinstance(names, str):
        names = [names]
    if not isinstance(names, list):
        return None
    exact = LabelIndex(offered)
    loose = LabelIndex(list(map(column_key, offered)))
    labels = set()
    for name in map(str, names):
        # The model may repeat the description after a colon, as the prompt has it.
        places = exact.find(name), loose.find(column_key(name)), exact.find(name.partition(":")[0])
        first_place = next((place for place in places if place is not None), None)
        if first_place is not None:
            labels.add(offered[first_place])
    return frozenset(labels) if labels or not names else None


def labels_in(reply: str, offered: Sequence[str], is_cut: bool = False) -> frozenset[str] | None:
    """Return the offered labels that a reply lists after any reasoning, or None if it has no list or differing ones."""
    lists = {_as_offered(names, offered) for names in _label_lists(reply, is_cut)} - {None}
    return lists.pop() if len(lists) == 1 else None
