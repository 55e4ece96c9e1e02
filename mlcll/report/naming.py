"""What to call tasks and methods in output."""

from collections.abc import Sequence
from typing import Any

from mlcll.store import Record
from mlcll.store.identity import dotted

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


def _shown(key: str, value: Any) -> str:
    name = key.removeprefix("method.").removeprefix("training.")
    return "lr=" + ",".join(f"{rate:g}" for rate in value) if name == "rates" else f"{name}={value}"


def column_titles(records: Sequence[Record]) -> dict[str, str]:
    """By config_id: the method, and the chosen settings that set it apart from its namesakes."""
    configs = {record.config_id: record for record in records}
    titles = {}
    for config_id, record in configs.items():
        own = dotted(record.settings["method"], "method.")
        namesakes = [other for other in configs.values() if method_title(other) == method_title(record)]
        keys = [
            k
            for k in own
            if any(dotted(o.settings).get(k) != own[k] and k in o.chosen | record.chosen for o in namesakes)
        ]
        titles[config_id] = " ".join([method_title(record), *(_shown(key, own[key]) for key in keys)])
    # Equal settings on one task, under different code: runs from separate folders.
    places = [(r.task_id, titles[r.config_id]) for r in {r.config_id: r for r in records}.values()]
    return {
        config_id: title + f" #{config_id[:6]}" * (places.count(place) > 1)
        for (config_id, title), place in zip(titles.items(), places, strict=True)
    }
