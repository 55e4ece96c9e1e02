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

# The settings that are assumed where a record lacks them, as older ones do. Titles mention only departures from them.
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
    return f"{number} {unit}" if number == 1 else f"{number} {unit}s"


def value_text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(value_text, value)) or "none"
    return f"{value:g}" if isinstance(value, float) else str(value)


def in_number_order(text: str) -> list[Any]:
    """Return a sort key that puts k=5 before k=10."""
    return [float(part) if place % 2 else part for place, part in enumerate(re.split(r"([0-9]+\.?[0-9]*)", text))]


def slug(text: str) -> str:
    """Return a form of the text that is safe as a file name and as a LaTeX label.

    Different texts give different slugs, even on a file system that ignores case.
    """
    plain = re.sub(r"[^a-z0-9_.-]+", "_", text.lower())[:_LONGEST_SLUG]
    if plain == text:
        return plain
    suffix = f"-{digest(text)[:6]}"
    if len(plain) == _LONGEST_SLUG:
        plain = plain[: -len(suffix)]
    return plain + suffix


def higher_is_better(metric: str) -> bool:
    return metric in HIGHER_IS_BETTER or metric == OVER_LABELS


def metric_title(metric: str) -> str:
    if metric == OVER_LABELS:
        return "Average precision over labels"
    return metric.replace("_", " ").capitalize().replace("f1", "F1")


def annotation_of(record: Record) -> dict[str, Any]:
    """Return the annotation's settings, without its name. An optional setting is left out unless it is set."""
    stored: dict[str, Any] = _PLAIN_ANNOTATION | record.settings["annotation"]
    annotation = {
        key: value
        for key, value in stored.items()
        if key not in ("name", "process") and (key in _PLAIN_ANNOTATION or value)
    }
    annotation |= annotation.pop("settings", {})
    if annotation["count"] == record.settings["dataset"].get("half_count"):
        annotation["count"] = "half"
    return annotation


def split_of(record: Record) -> dict[str, Any]:
    """Return the settings of the split. `max_folds` is None unless some folds were left out."""
    split = {key: record.settings.get(key, usual) for key, usual in _PLAIN_SPLIT.items()}
    if split["split"] == "given":
        return _PLAIN_SPLIT | {"split": "given"}
    return split | {"max_folds": len(record.folds) if len(record.folds) < record.settings["folds"] else None}


def departures(record: Record) -> dict[str, Any]:
    """Return the settings of the annotation and the split that the annotation's name does not imply."""
    usual = _PLAIN_ANNOTATION | _PLAIN_SPLIT | _IMPLIED_BY_NAME.get(record.annotation, {})
    return {key: value for key, value in (annotation_of(record) | split_of(record)).items() if value != usual.get(key)}


def task_name(record: Record, *without: str) -> str:
    """Return a name for files and LaTeX labels, such as top15-count_2, that leaves out the settings in `without`.

    It depends on no other record, so a paper's references stay valid when the sweep is extended.
    """
    parts = (f"{key}_{value_text(value).lower()}" for key, value in departures(record).items() if key not in without)
    return slug("-".join([record.annotation, *parts]))


def _annotation_words(record: Record) -> dict[str, str]:
    """Return a phrase for the count, and for each setting that the annotation's name does not imply."""
    annotation = annotation_of(record)
    kind = annotation["kind"]
    unit = _UNITS.get(kind, kind)
    if annotation["count"] == "half":
        count = f"half the labels as simulated {unit}s"
    elif kind == "rows":
        count = "simulated answers for every label of a row"
    else:
        count = counted(annotation["count"], f"simulated {unit}") + " a row"
    if kind in ("questions", "rows"):
        noise = f"{100 * annotation['noise']:g}% of answers flipped"
    else:
        noise = f"{unit}s wrong at {annotation['noise']:g} of the blind rate"
    words = {
        "count": count,
        "labels": f"at most {annotation['labels']} labels" if annotation["labels"] else "all labels",
        "bias": f"bias {annotation['bias']:g}",
        "favour": f"some labels favoured {annotation['favour']:g}-fold",
        "noise": noise,
        "audit": counted(annotation["audit"], "simulated audited row"),
        "budget": f"{annotation['budget']} judgements in all",
    }
    words |= {key: f"{key}={value_text(value)}" for key, value in annotation.items() if key not in _PLAIN_ANNOTATION}
    mentioned = {"count", *departures(record)}
    return {key: text for key, text in words.items() if key in mentioned}


def _split_words(record: Record) -> str:
    split = split_of(record)
    if split["split"] == "given":
        return "the dataset's own split"
    text = f"{split['folds']} folds"
    if split["max_folds"]:
        text = f"only {split['max_folds']} of {text}"
    return text if split["shuffle"] else f"{text} in file order"


def task_title(record: Record, without: str = "") -> str:
    """Describe the annotation and the split in words. `without` is a setting that a figure's axis shows instead."""
    words = _annotation_words(record)
    if without in ("kind", "count"):
        words["count"] = "simulated annotation"
    else:
        words.pop(without, None)
    name = [] if without == "kind" else [record.annotation]
    return ", ".join([*name, *words.values(), _split_words(record)])


def repeats_text(record: Record) -> str:
    """Say how rows with equal features were split. The text is empty for a dataset that has none."""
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
    }.get(setting, setting)


def method_title(record: Record) -> str:
    return record.method + ORACLE if record.selection == "oracle" else record.method


def setting_text(key: str, value: Any) -> str:
    name = key.removeprefix("method.").removeprefix("training.")
    return f"{'lr' if name == 'rates' else name}={value_text(value)}"


def _distinguishing(namesakes: Sequence[Record]) -> Mapping[str, list[str]]:
    """Return, by config_id, the chosen settings on which these configurations of one method differ."""
    settings = {record.config_id: dotted(record.settings["method"], "method.") for record in namesakes}
    words: dict[str, list[str]] = defaultdict(list)
    for key in dict.fromkeys(key for config in settings.values() for key in config):
        # An older record lacks a newer setting, and so has its default.
        defaults = (settings[record.config_id].get(key) for record in namesakes if key not in record.chosen)
        usual = next((value for value in defaults if value is not None), None)
        values = {config_id: config.get(key, usual) for config_id, config in settings.items()}
        was_chosen = any(key in record.chosen for record in namesakes)
        differs = len({value_text(value) for value in values.values()}) > 1
        if was_chosen and differs:
            for config_id, value in values.items():
                if value is not None:
                    words[config_id].append(setting_text(key, value))
    return words


def column_titles(records: Sequence[Record]) -> dict[str, str]:
    """Return each configuration's title by config_id: its method, and the settings that set it apart."""
    configs = list({record.config_id: record for record in records}.values())
    titles: dict[str, str] = {}
    for method in set(map(method_title, configs)):
        namesakes = [record for record in configs if method_title(record) == method]
        words = _distinguishing(namesakes)
        titles |= {record.config_id: " ".join([method, *words[record.config_id]]) for record in namesakes}
    # Runs from separate folders can have the same settings and task but different code. Their ids tell them apart.
    places = {record.config_id: (record.task_id, task_title(record), titles[record.config_id]) for record in configs}
    sharing = Counter(places.values())
    return {
        config_id: f"{titles[config_id]} #{config_id[:6]}" if sharing[place] > 1 else titles[config_id]
        for config_id, place in places.items()
    }
