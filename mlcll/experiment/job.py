"""A job: one dataset, method and seed, and the hashes that name it."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from mlcll.core.errors import MlcllError, require_choice, require_integer
from mlcll.core.scaling import SCALINGS
from mlcll.datasets.annotation import Annotation
from mlcll.datasets.folds import SPLITS
from mlcll.datasets.formats import FileOptions
from mlcll.experiment.engine import Engine
from mlcll.methods.registry import MethodSpec, find_method, method_names
from mlcll.store.identity import Identity, differences, digest, without_tuned
from mlcll.training.settings import TrainingSettings

# Where a dataset lives does not matter: its content is hashed.
_LOCATION_KEYS = ("path", "xml", "url", "files", "folder", "or_file")
# These two groups of settings always count towards a task's id. Any other counts only if it is not at its default,
# so that adding a setting to mlcll leaves stored ids as they are.
_ANNOTATION_ID_KEYS = ("name", "labels", "count", "bias")
_FILE_ID_KEYS = ("format", "labels", "ignore", "label_separator", "decimal")
_FILE_DEFAULTS = json.loads(json.dumps(vars(FileOptions())))


@dataclass(frozen=True)
class Protocol:
    """How a dataset is split, how a model is selected, and what is kept of it."""

    split: str = "folds"  # or "given": the dataset's own training and test files
    folds: int = 10
    max_folds: int | None = None  # run only the first few
    shuffle: bool = True
    group_repeats: bool = True  # rows with equal features share a fold
    selection: str = "complementary"
    curves: bool = True
    keep_weights: bool = True

    def __post_init__(self) -> None:
        require_choice("split", self.split, SPLITS)
        require_integer("folds", self.folds, 2)
        if self.max_folds is not None:
            require_integer("max_folds", self.max_folds, 1)
        require_choice("selection", self.selection, ("complementary", "oracle"))
        for name in ("shuffle", "group_repeats", "curves", "keep_weights"):
            if not isinstance(getattr(self, name), bool):
                raise MlcllError(f"{name} must be true or false, got {getattr(self, name)!r}")


@dataclass(frozen=True)
class Job:
    """One method on one annotated dataset with one seed, over all folds. It gives one record."""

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
    has_repeats: bool = False  # whether `group_repeats` makes a difference to this data
    scaling: str = "none"
    engine: Engine | None = None  # None for the stack

    def __post_init__(self) -> None:
        require_integer("seed", self.seed, 0)
        require_choice("scaling", self.scaling, SCALINGS)

    def __str__(self) -> str:
        axes = "".join(f" {key}={value}" for key, value in self.chosen.items() if key.startswith("annotation."))
        scaling = "" if self.scaling == "none" else f" scaling={self.scaling}"
        return f"dataset={self.dataset['name']}{axes} method={self.method.name}{scaling} seed={self.seed}"

    @property
    def needs_vectors(self) -> bool:
        """Whether a frozen encoder has to turn pictures into feature vectors for this job."""
        return self.method.name != "floor" and not (self.engine and self.engine.has_backbone)

    @property
    def task(self) -> dict[str, Any]:
        """The settings that define the problem, whichever method solves it."""
        task = {
            "dataset": {key: value for key, value in self.dataset.items() if key not in _LOCATION_KEYS},
            "annotation": dataclasses.asdict(self.annotation),
            "folds": self.protocol.folds,
            "max_folds": self.protocol.max_folds,
            "shuffle": self.protocol.shuffle,
        }
        if self.has_repeats:
            task["group_repeats"] = self.protocol.group_repeats
        if self.protocol.split == "given":
            task["split"] = "given"
        return task

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting that can change this job's result, and no other."""
        method = {"name": self.method.name, **self.method.settings}
        if self.method.is_trained:
            training = dataclasses.asdict(self.training)
            hardware = training.pop("hardware")
            method |= {"model": self.model, "precision": hardware["precision"], "training": training}
            method |= {"selection": self.protocol.selection, "curves": self.protocol.curves}
        if self.engine:
            method |= self.engine.settings
        if self.scaling != "none":
            method["scaling"] = self.scaling
        return json.loads(json.dumps(self.task | {"method": method}))

    @cached_property
    def chosen(self) -> dict[str, Any]:
        """The names of the dataset and the method, and the settings that differ from their defaults, by dotted key.

        A new field or a moved class does not change it, so it identifies a configuration across versions of mlcll.
        """
        if self.method.name in method_names():
            method = find_method(self.method.name)
        else:
            method = dataclasses.replace(self.method, entry={"_target_": self.method.target, "trained": True})
        default_job = Job(
            dataset=_FILE_DEFAULTS,
            annotation=Annotation(),
            method=method,
            model="linear",
            training=TrainingSettings(),
            protocol=Protocol(),
            seed=0,
            has_repeats=self.has_repeats,
        )
        return differences(self.settings, default_job.settings)

    def without_tuned(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Return these dotted settings without those that are tuned in each fold."""
        return without_tuned(settings, self.method.entry.get("choose") or ())

    @property
    def identity(self) -> Identity:
        return Identity(self.settings, self.chosen, self.dataset.get("path"), self.config_id)

    @property
    def task_id(self) -> str:
        """A hash that is equal for jobs whose results can be compared: same data, annotation and folds."""
        task = self.task
        defaults = vars(Annotation())
        annotation = {
            key: value
            for key, value in task["annotation"].items()
            if key in _ANNOTATION_ID_KEYS or value != defaults[key]
        }
        dataset = {
            key: value
            for key, value in task["dataset"].items()
            if key in _FILE_ID_KEYS or value != _FILE_DEFAULTS.get(key)
        }
        if not task.get("group_repeats", True):  # the plain split has one id, whether the data has repeats or not
            del task["group_repeats"]
        return digest(task | {"annotation": annotation, "dataset": dataset}, self.data_hash)

    @cached_property
    def config_id(self) -> str:
        """A hash of the settings, the data and the code. Jobs that differ only in their seed share it."""
        return digest(self.settings, self.data_hash, self.source_hash)

    @property
    def job_id(self) -> str:
        return f"{self.config_id}-{self.seed}"
