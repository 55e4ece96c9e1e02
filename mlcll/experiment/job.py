"""A job: one dataset, method and seed, and the hashes that name it."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mlcll.data.annotation import Annotation
from mlcll.errors import MlcllError, require_choice, require_integer
from mlcll.methods.registry import MethodSpec
from mlcll.training.settings import TrainingSettings

# Where a dataset lives does not matter: its content is hashed.
_LOCATION_KEYS = ("path", "xml", "url", "files", "folder", "or_file")


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Protocol:
    folds: int = 10
    max_folds: int | None = None  # run only the first few
    shuffle: bool = True
    selection: str = "complementary"
    curves: bool = True

    def __post_init__(self) -> None:
        require_integer("folds", self.folds, 2)
        if self.max_folds is not None:
            require_integer("max_folds", self.max_folds, 1)
        require_choice("selection", self.selection, ("complementary", "oracle"))
        for name in ("shuffle", "curves"):
            if not isinstance(getattr(self, name), bool):
                raise MlcllError(f"{name} must be true or false, got {getattr(self, name)!r}")


@dataclass(frozen=True)
class Job:
    dataset: Mapping[str, Any]
    annotation: Annotation
    method: MethodSpec
    model: str
    training: TrainingSettings
    protocol: Protocol
    seed: int
    data_dir: str | None = None
    data_hash: str = ""
    source_hash: str = ""

    def __post_init__(self) -> None:
        require_integer("seed", self.seed, 0)

    def __str__(self) -> str:
        return f"dataset={self.dataset['name']} method={self.method.name} seed={self.seed}"

    @property
    def task(self) -> dict[str, Any]:
        return {
            "dataset": {key: value for key, value in self.dataset.items() if key not in _LOCATION_KEYS},
            "annotation": dataclasses.asdict(self.annotation),
            "folds": self.protocol.folds,
            "max_folds": self.protocol.max_folds,
            "shuffle": self.protocol.shuffle,
        }

    @property
    def settings(self) -> dict[str, Any]:
        """Everything that bears on this method's result, and nothing else."""
        own = {"name": self.method.name, **self.method.entry}
        if self.method.is_trained:
            training = dataclasses.asdict(self.training)
            own |= {"model": self.model, "precision": training.pop("hardware")["precision"], "training": training}
            own |= {"selection": self.protocol.selection, "curves": self.protocol.curves}
        return json.loads(json.dumps(self.task | {"method": own}))

    @property
    def settings_id(self) -> str:
        # Two files of one name are two datasets, and neither outdates the other.
        return _digest(self.settings, self.dataset.get("path"))

    @property
    def task_id(self) -> str:
        return _digest(self.task, self.data_hash)

    @property
    def config_id(self) -> str:
        return _digest(self.settings, self.data_hash, self.source_hash)

    @property
    def job_id(self) -> str:
        return f"{self.config_id}-{self.seed}"
