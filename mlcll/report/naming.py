"""What to call tasks, methods, metrics and files in output."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from mlcll.metrics.formulas import HIGHER_IS_BETTER, METRICS
from mlcll.store import Record
from mlcll.store.identity import digest, dotted

FLOOR = "floor"
CEILING = "supervised"
ORACLE = " (oracle)"
OVER_LABELS = "label_average_precision"
REPORTED_METRICS = tuple(dict.fromkeys(["average_precision", OVER_LABELS, *METRICS]))

# What a task is where its record is silent, as an older one is, or its annotation's name says nothing else.
_PLAIN_ANNOTATION = {
    "kind": "marks",
    "labels": 15,
    "count": 1,
    "bias": 0,
    "audit": 0,
    "noise": 0,
    "favour": 1,
    "budget": None,
}
_PLAIN_SPLIT = {"split": "folds", "folds": 10, "max_folds": None, "shuffle": True}
_IMPLIED_BY_NAME: dict[str, dict[str, Any]] = {
    "half": {"labels": None, "count": "half"},
    "questions": {"kind": "questions"},
    "suggestions": {"kind": "suggestions"},
    "single_positive": {"kind": "named", "labels": None},
    "candidates": {"kind": "candidates", "labels": None},
    "whole_rows": {"kind": "rows"},
    "people": {"noise": 0.5, "bias": 2},
}
_UNITS = {
    "marks": "mark",
    "questions": "yes/no question",
    "suggestions": "rejected suggestion",
    "named": "named label",
    "candidates": "false candidate",
}
_LONGEST_SLUG = 80  # three of them fit in a file's name


def counted(number: int, unit: str) -> str:
    return f"{number} {unit}{'s' * (number != 1)}"


def value_text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(value_text, value)) or "none"
    return f"{value:g}" if isinstance(value, float) else str(value)


def in_number_order(text: str) -> list[Any]:
    """A sort key that puts k=5 before k=10."""
    return [float(part) if place % 2 else part for place, part in enumerate(re.split(r"([0-9]+\.?[0-9]*)", text))]


def slug(text: str) -> str:
    """Safe as a file's name and as a LaTeX label. Different texts give different slugs, even where case is ignored."""
    plain = re.sub(r"[^a-z0-9_.-]+", "_", text.lower())[:_LONGEST_SLUG]
    return plain if plain == text else f"{plain[:-7] if len(plain) == _LONGEST_SLUG else plain}-{digest(text)[:6]}"


def higher_is_better(metric: str) -> bool:
    return metric in HIGHER_IS_BETTER or metric == OVER_LABELS


def metric_title(metric: str) -> str:
    if metric == OVER_LABELS:
        return "Average precision over labels"
    return metric.replace("_", " ").capitalize().replace("f1", "F1")


def annotation_of(record: Record) -> dict[str, Any]:
    """The annotation's settings, without its name."""
    own: dict[str, Any] = _PLAIN_ANNOTATION | {
        key: value for key, value in record.settings["annotation"].items() if key != "name"
    }
    own = {key: value for key, value in own.items() if key != "process" and (key in _PLAIN_ANNOTATION or value)}
    own |= own.pop("settings", {})
    return own | {"count": "half"} if own["count"] == record.settings["dataset"].get("half_count") else own


def split_of(record: Record) -> dict[str, Any]:
    own = {key: record.settings.get(key, usual) for key, usual in _PLAIN_SPLIT.items()}
    if own["split"] == "given":
        return _PLAIN_SPLIT | {"split": "given"}
    return own | {"max_folds": len(record.folds) if len(record.folds) < record.settings["folds"] else None}


def departures(record: Record) -> dict[str, Any]:
    """The settings of the annotation and the split that the annotation's name does not imply."""
    usual = _PLAIN_ANNOTATION | _PLAIN_SPLIT | _IMPLIED_BY_NAME.get(record.annotation, {})
    return {key: value for key, value in (annotation_of(record) | split_of(record)).items() if value != usual.get(key)}


def task_name(record: Record, *without: str) -> str:
    """Such as top15-count_2. It depends on no other record, so a paper's \\ref outlives a longer sweep."""
    own = (f"{key}_{value_text(value).lower()}" for key, value in departures(record).items() if key not in without)
    return slug("-".join([record.annotation, *own]))


def _annotation_words(record: Record) -> dict[str, str]:
    own = annotation_of(record)
    unit = _UNITS.get(own["kind"], own["kind"])
    count = own["count"]
    noise = own["noise"]
    words = {
        "count": f"half the labels as simulated {unit}s"
        if count == "half"
        else "simulated answers for every label of a row"
        if own["kind"] == "rows"
        else counted(count, f"simulated {unit}") + " a row",
        "labels": f"at most {own['labels']} labels" if own["labels"] else "all labels",
        "bias": f"bias {own['bias']:g}",
        "favour": f"some labels favoured {own['favour']:g}-fold",
        "noise": f"{100 * noise:g}% of answers flipped"
        if own["kind"] in ("questions", "rows")
        else f"{unit}s wrong at {noise:g} of the blind rate",
        "audit": counted(own["audit"], "simulated audited row"),
        "budget": f"{own['budget']} judgements in all",
    }
    words |= {key: f"{key}={value_text(value)}" for key, value in own.items() if key not in _PLAIN_ANNOTATION}
    return {key: text for key, text in words.items() if key == "count" or key in departures(record)}


def task_title(record: Record, without: str = "") -> str:
    """The annotation and the split in words. `without` is a setting that a figure's axis shows instead."""
    split = split_of(record)
    words = _annotation_words(record)
    if without in ("kind", "count"):
        words["count"] = "simulated annotation"
    folds = f"only {split['max_folds']} of " * bool(split["max_folds"]) + f"{split['folds']} folds"
    folds += " in file order" * (not split["shuffle"])
    folds = "the dataset's own split" if split["split"] == "given" else folds
    own = [text for key, text in words.items() if key != without or key == "count"]
    return ", ".join([*[record.annotation] * (without != "kind"), *own, folds])


def repeats_text(record: Record) -> str:
    """How rows with equal features were split. Only a dataset that has some records it."""
    grouped = record.settings.get("group_repeats")
    return "" if grouped is None else f"repeated rows {'share a fold' if grouped else 'are split like any others'}"


def axis_title(record: Record, setting: str) -> str:
    kind = annotation_of(record)["kind"]
    return {
        "count": f"{_UNITS.get(kind, kind)}s a row",
        "audit": "audited rows",
        "noise": "share of answers flipped" if kind == "questions" else "wrong marks (1 = blind guessing)",
        "favour": "favour for the likeliest label",
        "labels": "most labels kept",
        "budget": "judgements",
    }.get(setting, setting)


def method_title(record: Record) -> str:
    return record.method + ORACLE * (record.selection == "oracle")


def setting_text(key: str, value: Any) -> str:
    name = key.removeprefix("method.").removeprefix("training.")
    return f"{'lr' if name == 'rates' else name}={value_text(value)}"


def _distinguishing(namesakes: Sequence[Record]) -> Mapping[str, list[str]]:
    settings = {record.config_id: dotted(record.settings["method"], "method.") for record in namesakes}
    words: dict[str, list[str]] = defaultdict(list)
    for key in dict.fromkeys(key for own in settings.values() for key in own):
        # An older record lacks a newer setting, and so has its default.
        defaults = (settings[r.config_id].get(key) for r in namesakes if key not in r.chosen)
        usual = next((value for value in defaults if value is not None), None)
        values = {config_id: own.get(key, usual) for config_id, own in settings.items()}
        if any(key in record.chosen for record in namesakes) and len(set(map(value_text, values.values()))) > 1:
            for config_id, value in values.items():
                words[config_id] += [setting_text(key, value)] * (value is not None)
    return words


def column_titles(records: Sequence[Record]) -> dict[str, str]:
    """By config_id: the method, and the chosen settings that set it apart from its namesakes."""
    configs = list({record.config_id: record for record in records}.values())
    titles: dict[str, str] = {}
    for method in set(map(method_title, configs)):
        namesakes = [record for record in configs if method_title(record) == method]
        words = _distinguishing(namesakes)
        titles |= {record.config_id: " ".join([method, *words[record.config_id]]) for record in namesakes}
    # Equal settings on one task, under different code: runs from separate folders.
    places = {r.config_id: (r.task_id, task_title(r), titles[r.config_id]) for r in configs}
    sharing = Counter(places.values())
    return {own: titles[own] + f" #{own[:6]}" * (sharing[place] > 1) for own, place in places.items()}
