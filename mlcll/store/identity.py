"""What makes two records the same configuration: the settings that the user chose."""

import hashlib
import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml

# Facts about a dataset and where code lives are not choices.
_NO_CHOICE = ("method._target_", "dataset.shape", "dataset.half_count")


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]


def dotted(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Flatten nested settings into one dict, with keys such as `method.training.epochs`."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= dotted(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def differences(settings: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Return the dotted settings that differ from their defaults."""
    usual: dict[str, Any] = dotted(defaults) | {"method.name": None, "dataset.ignore": []}
    return {key: value for key, value in dotted(settings).items() if value != usual.get(key) and key not in _NO_CHOICE}


def without_tuned(settings: Mapping[str, Any], tuned: Collection[str]) -> dict[str, Any]:
    """Return the dotted settings without those that the method's `choose` tunes, and so overrules."""
    homes = "method", "method.training", "method.training.optimizer"
    overruled = {f"{home}.{name}" for home in homes for name in tuned}
    return {key: value for key, value in settings.items() if key not in overruled}


def chosen_in_version_1(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings of a version 1 record that differ from the defaults of that version."""
    known = yaml.safe_load(Path(__file__).with_name("defaults_v1.yaml").read_text(encoding="utf-8"))
    method = known["trained"] | known["methods"].get(settings["method"]["name"], known["loss"])
    return differences(settings, known["task"] | {"method": method})


class Identity(NamedTuple):
    settings: dict[str, Any]
    chosen: dict[str, Any]
    path: Any  # two files of one name are two datasets, and neither outdates the other
    config_id: str

    @property
    def settings_id(self) -> str:
        return digest(self.chosen, self.path)

    def replaces(self, record: Any) -> bool:
        """Tell whether this is a version 1 record, whose id hashed every setting, of the same chosen settings."""
        if record.settings_id != digest(record.settings, self.path):
            return False
        # Its settings may have spelt out what is a default today, as a user's own config file does.
        stored = dotted(record.settings)
        today = dotted(self.settings)
        # Version 1 had no setting for how repeated rows are split, so either value replaces its record.
        compared = {*record.chosen, *self.chosen} - {"group_repeats"}
        return all(stored.get(key) == today.get(key) for key in compared)
