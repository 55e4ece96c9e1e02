"""From checked settings to jobs."""

import hashlib
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from mlcll.core.errors import MlcllError, listed
from mlcll.core.evidence import KINDS
from mlcll.core.tables import SupervisedTable
from mlcll.datasets.annotation import EVIDENCE, Annotation
from mlcll.datasets.catalogue import content_hash, dataset_paths
from mlcll.datasets.folds import split_table
from mlcll.experiment.config import Experiment
from mlcll.experiment.engine import Engine
from mlcll.experiment.job import Job
from mlcll.experiment.source_hash import source_hash
from mlcll.features.near_copies import copy_groups
from mlcll.features.picture_rows import Pictures
from mlcll.methods.gradient import GradientMethod
from mlcll.methods.registry import MethodSpec, find_method
from mlcll.store import Record
from mlcll.training.settings import TrainingSettings


def import_from(folders: Sequence[Path]) -> None:
    """Let a user's own code be imported from the working folder and from their config folders."""
    sys.path.extend(str(folder) for folder in (Path.cwd(), *folders) if str(folder) not in sys.path)


def engine_for(spec: MethodSpec, training: TrainingSettings, engine: Engine | None) -> Engine | None:
    """Return the Lightning engine if it was chosen and this method trains a network. It can train only losses."""
    if not engine or not spec.is_trained:
        return None
    method = spec.build(training)
    if not isinstance(method, GradientMethod) or method.module_type:
        raise MlcllError(f"{spec.name} is more than a loss, so it trains only in the stack, with engine=stack")
    return engine


def code_hash(spec: MethodSpec, engine: Engine | None, annotation: Annotation) -> str:
    """Return a hash of the code that a job runs, and of its transition matrix."""
    targets = [spec.target]
    if engine:
        targets += [target for target in engine.targets if not target.startswith(("lightning.", "torch."))]
    if annotation.process:
        targets.append(annotation.process)
    hashes = [source_hash(target) for target in targets]
    if annotation.transition:
        hashes.append(hashlib.sha256(Path(annotation.transition).expanduser().read_bytes()).hexdigest())
    return "".join(hashes)


def with_common_settings(spec: MethodSpec, experiment: Experiment) -> MethodSpec:
    """Return the method with those of the top-level `cardinality`, `threshold` and `choose` that it can use."""
    given = {key: value for key, value in experiment.method_settings.items() if key in spec.settings}
    choose = {key: candidates for key, candidates in experiment.choose.items() if key in spec.choosable}
    if choose and not spec.is_oracle:
        given["choose"] = choose
    return spec.with_settings(given)


def require_choosable(experiment: Experiment, specs: Iterable[MethodSpec]) -> None:
    """Refuse a key of the top-level `choose` that none of these methods has."""
    known = dict.fromkeys(name for spec in specs if not spec.is_oracle for name in spec.choosable)
    if unknown := [name for name in experiment.choose if name not in known]:
        raise MlcllError(f"no method here can choose {listed(unknown)}; they have {listed(known, 20) or 'no settings'}")


def refusal(spec: MethodSpec, annotation: Annotation, training: TrainingSettings) -> str | None:
    """Return why the method cannot learn from this annotation, or None if it can."""
    drawn = {EVIDENCE[annotation.kind]: annotation.count, "audit": annotation.audit}
    uses = spec.build(training).uses
    refused = [KINDS[kind] for kind, count in drawn.items() if count and kind not in uses]
    if spec.is_oracle or not refused:
        return None
    usable = [KINDS[kind] for kind in KINDS if kind in uses]
    return f"{spec.name} cannot use {' or '.join(refused)}: it takes only {listed(usable)}"


def stand_ins(annotation: Annotation, training: TrainingSettings) -> list[MethodSpec]:
    """Return the methods to run if the user named none, and the default ones cannot use this annotation."""
    return [spec for spec in map(find_method, ("pbce", "wan", "auto")) if not refusal(spec, annotation, training)]


def _require_pictures(experiment: Experiment, table: SupervisedTable) -> None:
    if not (experiment.engine and experiment.engine.has_backbone):
        return
    if not isinstance(table.features, Pictures):
        raise MlcllError("model=backbone needs pictures: give dataset=file with dataset.image=COLUMN, or COCO or VOC")
    if experiment.scalings != ["none"] or "scaling" in experiment.choose:
        raise MlcllError("model=backbone normalises its pictures itself, so scaling does not apply")


def plan_jobs(
    experiment: Experiment,
    dataset: Mapping[str, Any],
    table: SupervisedTable,
    annotation: Annotation,
    methods: Sequence[MethodSpec],
    seeds: Iterable[int],
) -> list[Job]:
    """Return a job for each seed, method and scaling, after refusing whatever cannot run on this dataset."""
    annotation = annotation.for_dataset(dataset, table.labels.shape[1])
    _require_pictures(experiment, table)
    if annotation.kind == "suggestions" and isinstance(table.features, Pictures):
        raise MlcllError("suggestions come from a weak tagger, which needs features, and this dataset has pictures")
    protocol = experiment.protocol
    kept = annotation.filter(table)
    split_table(kept, protocol.folds, seed=0)  # if there are too many folds, fail here and not in every job
    annotation.require_possible(kept)
    has_repeats = kept.is_test is None and protocol.folds <= len(np.unique(copy_groups(kept.features))) < len(
        kept.labels
    )
    common: dict[str, Any] = {
        "model": experiment.model,
        "training": experiment.training,
        "protocol": protocol,
        "data_dir": experiment.data_dir,
        "data_hash": content_hash(table),
        "has_repeats": has_repeats,
    }
    variants: list[dict[str, Any]] = []
    for spec, scaling in product(methods, experiment.scalings):
        if spec.scalings_to_choose and scaling != "none":
            raise MlcllError(
                "scaling fixes the scaling, and choose.scaling lists those to choose among; give one of them"
            )
        engine = engine_for(spec, experiment.training, experiment.engine)
        variant = {"method": spec, "engine": engine, "source_hash": code_hash(spec, engine, annotation)}
        if spec.takes_scaling:
            variant["scaling"] = scaling
        variants.append(variant)
    return [Job(dataset, annotation, seed=seed, **common, **variant) for seed, variant in product(seeds, variants)]


def input_files(dataset: Mapping[str, Any]) -> list[Path]:
    """Return the user's files that a dataset is read from, so that no output replaces them."""
    if "path" not in dataset:
        return []
    labels = dataset.get("labels")  # names of files, or of columns
    names = [dataset.get("xml"), *(labels if isinstance(labels, list) else [labels])]
    paths = (Path(name).expanduser() for name in names if isinstance(name, str))
    return [*dataset_paths(dataset), *filter(os.path.isfile, paths)]


def distinct(jobs: Iterable[Job]) -> list[Job]:
    return list({job.job_id: job for job in jobs}.values())


def dropped_notes(records: Iterable[Record]) -> list[str]:
    """Return a sentence for each dataset of which the annotation left out some rows."""
    notes = (
        f"{record.dataset}: {record.dropped_rows:,} of {record.dropped_rows + record.shape[0]:,} rows are left out, "
        f"as they have none of the {record.shape[2]} labels kept, or all of them."
        for record in records
        if record.dropped_rows
    )
    return list(dict.fromkeys(notes))
