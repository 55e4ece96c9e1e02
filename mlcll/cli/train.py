"""`train.py` and `mlcll train`: one method on one dataset, beside the floor."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from mlcll.cli.console import plain_messages, show_warning
from mlcll.cli.hydra_app import plain, run_task, user_folders
from mlcll.core.errors import MlcllError, require_choice, warn
from mlcll.core.files import write_text
from mlcll.datasets.annotation import Annotation
from mlcll.datasets.catalogue import load_dataset
from mlcll.experiment.plan import (
    annotation_from,
    distinct,
    dropped_note,
    import_from,
    named_dataset,
    plan_jobs,
    refusal,
    stand_ins,
    training_settings,
    with_common_settings,
)
from mlcll.experiment.runner import run_job
from mlcll.methods.registry import MethodSpec, find_method, method_names
from mlcll.report.summary import run_summary
from mlcll.stack.settings import TrainingSettings, resolve_accelerator
from mlcll.store import Store
from mlcll.validation.check import Check


def _chosen_method(config: dict[str, Any], annotation: Annotation, training: TrainingSettings) -> MethodSpec:
    state = HydraConfig.get()
    named = {override.partition("=")[0].lstrip("+") for override in state.overrides.task}
    method, loss = state.runtime.choices["method"], state.runtime.choices["loss"]
    spec = find_method(method, user_folders(), lambda group, _: config.get(group, {}))
    if "loss" in named:
        if loss in method_names("method", user_folders()):
            raise MlcllError(f"{loss} is not a loss; run it with method={loss}")
        require_choice("loss", loss, method_names("loss", user_folders()))
        if "method" in named and method != loss:
            raise MlcllError(f"method={method} and loss={loss} name two different methods; give one")
        spec = find_method(loss, user_folders(), lambda group, _: config.get(group, {}))
    if (other := "method" if spec.group == "loss" else "loss") in config:
        raise MlcllError(f"{spec.name} takes its settings as {spec.group}.NAME, not {other}.NAME")
    spec = spec.with_settings(config.get(spec.group, {}))
    if cause := refusal(spec, annotation, training):
        able = stand_ins(annotation, training)
        if any(key.partition(".")[0] in ("loss", "method") for key in named):
            raise MlcllError(f"{cause}; try {' or '.join(f'method={other.name}' for other in able)}")
        print(f"The default method {cause}. Running {able[0].name}.")
        config.pop(spec.group, None)
        spec = able[0]
    spec = with_common_settings(spec, config)
    unused = [key for key in ("cardinality", "threshold") if config[key] is not None and key not in spec.settings]
    if not spec.is_trained:
        unused += sorted(
            named & {"lr", "lrs", "model", "optimizer", "weight_decay", "batch_size", "epochs", "selection"}
        )
    for key in unused:
        warn(f"{key} has no effect on method={spec.name}")
    return spec


def _train(composed: DictConfig) -> None:
    config = plain(composed)
    import_from(user_folders())
    dataset, training = named_dataset(config["dataset"]), training_settings(config)
    annotation = annotation_from(config["annotation"])
    spec = _chosen_method(config, annotation, training)
    if spec.is_trained or training.hardware.accelerator == "gpu":
        resolve_accelerator(training.hardware)
    spec.build(training)  # bad settings fail before any data is read
    table = load_dataset(dataset, config["data_dir"])
    state = HydraConfig.get()
    store = Store(Path(state.runtime.output_dir))
    jobs = distinct(plan_jobs(config, dataset, table, annotation, [spec, find_method("floor")], [config["seed"]]))
    write_text(store.folder / "config.yaml", OmegaConf.to_yaml(config | {spec.group: spec.settings}))
    records = [run_job(job, table, store.folder) for job in jobs]
    store.make_current(job.identity for job in jobs)
    for record in records:
        store.save(record)
    store.write_results()
    if state.mode == RunMode.MULTIRUN:
        Store(Path(state.sweep.dir)).write_results()
    print(run_summary(records))
    if records[0].dropped_rows:
        print(dropped_note(dataset["name"], records[0].dropped_rows, *records[0].shape[::2]))
    for finding in records[0].folds[0].get("findings", ()):
        print(f"In the first fold: {finding}")
    if records[0].check:
        print(Check(**records[0].check).describe())
    for message in records[0].warnings:
        show_warning(message)
    print(f"Results, config and curves: {store.folder}\n", flush=True)


def _train_or_say_why(composed: DictConfig) -> None:
    state = HydraConfig.get()
    if state.mode != RunMode.MULTIRUN:
        with plain_messages():  # exits before Hydra can add its own line
            return _train(composed)
    try:
        _train(composed)
    except MlcllError as error:  # Hydra runs the other jobs, but reports only the first failure
        print(f"job {state.job.num} ({' '.join(state.overrides.task)}) failed: {error}", file=sys.stderr)
        raise


def main(arguments: Sequence[str] | None = None) -> None:
    with plain_messages():
        run_task("train", _train_or_say_why, sys.argv[1:] if arguments is None else arguments)
