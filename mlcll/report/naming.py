"""What to call tasks and methods in output."""

from collections.abc import Mapping, Sequence
from typing import Any

from mlcll.store import Record

FLOOR = "floor"


def task_title(record: Record) -> str:
    settings = record.settings
    annotation, n_folds = settings["annotation"], settings["folds"]
    count = annotation["count"]
    marks = "half the labels as simulated marks" if count in ("half", settings["dataset"].get("half_count")) else None
    parts = [record.annotation, marks or f"{count} simulated mark{'s' * (count != 1)} a row"]
    if annotation["labels"] != {"top15": 15}.get(record.annotation):
        parts.append(f"{annotation['labels'] or 'all'} labels")
    if annotation["bias"]:
        parts.append(f"bias {annotation['bias']:g}")
    folds = f"{n_folds} folds" if len(record.folds) == n_folds else f"only {len(record.folds)} of {n_folds} folds"
    return ", ".join([*parts, folds + ("" if settings["shuffle"] else " in file order")])


def method_title(record: Record) -> str:
    return record.method + " (oracle)" * (record.selection == "oracle")


def _flat(settings: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, dict):
            prefix = "" if key == "training" else f"{key}."
            flat |= {prefix + inner: item for inner, item in _flat(value).items()}
        elif key == "rates":
            flat["lr"] = ",".join(f"{rate:g}" for rate in value)
        else:
            flat[key] = value
    return flat


def column_titles(records: Sequence[Record]) -> dict[str, str]:
    """By config_id: the method, and the settings that set it apart from its namesakes."""
    settings = {record.config_id: _flat(record.settings["method"]) for record in records}
    titles = {}
    for record in {record.config_id: record for record in records}.values():
        own = settings[record.config_id]
        namesakes = [settings[other.config_id] for other in records if method_title(other) == method_title(record)]
        differing = [key for key in own if any(other.get(key) != own[key] for other in namesakes)]
        titles[record.config_id] = " ".join([method_title(record), *(f"{key}={own[key]}" for key in differing)])
    # Equal settings on one task, under different code: runs from separate folders.
    places = [(r.task_id, titles[r.config_id]) for r in {r.config_id: r for r in records}.values()]
    return {
        config_id: title + f" #{config_id[:6]}" * (places.count(place) > 1)
        for (config_id, title), place in zip(titles.items(), places, strict=True)
    }
