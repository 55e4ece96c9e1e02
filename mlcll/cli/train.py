"""`train.py` and `mlcll train`: one method on one dataset, compared with the floor, a baseline with no features."""

import json
import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf

from mlcll.cli.console import plain_messages
from mlcll.cli.hydra_app import is_multirun, plain, run_task, settings_and_flags, user_folders
from mlcll.cli.settings import named_keys, read_config
from mlcll.core.collector import collector_paused
from mlcll.core.conf import conf_entry
from mlcll.core.errors import DivergedError, MlcllError, listed, require_choice, warn
from mlcll.core.scaling import SCALINGS
from mlcll.datasets.annotation import Annotation
from mlcll.datasets.catalogue import load_dataset
from mlcll.experiment import plan
from mlcll.experiment.config import Experiment, read_annotation, read_dataset, read_experiment
from mlcll.experiment.runner import run_jobs
from mlcll.experiment.trials import held_out_score
from mlcll.methods.registry import MethodSpec, find_method, method_names, usual_spelling
from mlcll.report.summary import multirun_summary, run_summary
from mlcll.store import Record, Store
from mlcll.training.settings import resolve_accelerator
from mlcll.validation.check import Check

_ONLY_FOR_TRAINING = {
    *("lr", "lrs", "model", "optimizer", "scheduler", "weight_decay", "batch_size", "epochs", "selection"),
    *("engine", "callbacks", "logger", "ckpt_path"),
}


class MultirunFolder(Callback):
    """Tells this process where a multirun writes, since a launcher may run every job elsewhere."""

    started: ClassVar[list[Store]] = []

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        self.started.append(Store(Path(config.hydra.sweep.dir)))


def _named_keys() -> set[str]:
    return named_keys(HydraConfig.get().overrides.task)


def _named_method(config: dict[str, Any]) -> MethodSpec:
    """Return the method that `method=` or `loss=` names, with its settings."""
    choices = HydraConfig.get().runtime.choices
    named = _named_keys()
    method = usual_spelling(choices["method"], user_folders())
    loss = usual_spelling(choices["loss"], user_folders())

    def read(group: str, name: str) -> dict[str, Any]:
        is_composed = name in (choices["method"], choices["loss"])
        return config.get(group, {}) if is_composed else conf_entry(group, name, user_folders())

    spec = find_method(method, user_folders(), read)
    if "loss" in named:
        if loss in method_names("method", user_folders()):
            raise MlcllError(f"{loss} is not a loss; run it with method={loss}")
        require_choice("loss", loss, method_names("loss", user_folders()))
        if "method" in named and method != loss:
            raise MlcllError(f"method={method} and loss={loss} name two different methods; give one")
        spec = find_method(loss, user_folders(), read)
    other_group = "method" if spec.group == "loss" else "loss"
    if other_group in config:
        raise MlcllError(f"{spec.name} takes its settings as {spec.group}.NAME, not {other_group}.NAME")
    return spec.with_settings(config.get(spec.group, {}))


def _chosen_method(config: dict[str, Any], annotation: Annotation, experiment: Experiment) -> MethodSpec:
    """Return the method to run. If the default one cannot use the annotation, another takes its place."""
    spec = _named_method(config)
    named = _named_keys()
    training = experiment.training
    if cause := plan.refusal(spec, annotation, training):
        alternatives = plan.stand_ins(annotation, training)
        if spec.name != "gdf" or any(key.partition(".")[0] in ("loss", "method") for key in named):
            raise MlcllError(f"{cause}; try {' or '.join(f'method={other.name}' for other in alternatives)}")
        print(f"The default method {cause}. Running {alternatives[0].name}.")
        config.pop(spec.group, None)
        spec = alternatives[0]
    plan.require_choosable(experiment, [spec])
    spec = plan.with_common_settings(spec, experiment)
    unused = [key for key in experiment.method_settings if key not in spec.settings]
    if not spec.is_trained:
        unused += sorted(key for key in named if key.partition(".")[0] in _ONLY_FOR_TRAINING)
    if experiment.scalings != ["none"] and not spec.takes_scaling:
        unused.append("scaling")
    for key in unused:
        warn(f"{key} has no effect on method={spec.name}")
    return spec


def _show_run(records: Sequence[Record], store: Store) -> None:
    record = records[0]  # the method's; the floor's comes after it
    print(run_summary(records), *plan.dropped_notes(records), sep="\n")
    if record.check:
        print(Check(**record.check).describe())
    for message in record.warnings:
        warn(message)
    if store.weights(record.job_id).is_dir():
        print(f"Each fold's weights: {store.weights(record.job_id)}")
    print(f"Results, config and curves: {store.folder}\n", flush=True)


def _show_multirun(store: Store) -> None:
    if not (records := store.records()):
        return
    print("", multirun_summary(records), *plan.dropped_notes(records), sep="\n")
    for message in dict.fromkeys(message for record in records for message in record.warnings):
        raised = [f"{record.dataset} {record.method}" for record in records if message in record.warnings]
        warn(f"{message} ({listed(dict.fromkeys(raised), 6)})")
    if (outcome := store.folder / "optimization_results.yaml").exists():
        best = plain(OmegaConf.load(outcome)).get("best_params", {})
        print("Lowest held-out error:", *(f"{key.lstrip('+')}={value}" for key, value in best.items()))
    print(f"Results and curves: {store.folder}", flush=True)


def _wants_score() -> bool:
    """Return whether a sweeper such as Optuna's searches for the best settings."""
    state = HydraConfig.get()
    if state.mode != RunMode.MULTIRUN or state.sweeper["_target_"].endswith(".BasicSweeper"):
        return False
    direction = state.sweeper.get("direction", "minimize")
    if direction is not None and "minimize" not in str(direction):
        raise MlcllError("the score is an error on held-out evidence, so hydra.sweeper.direction must be minimize")
    return True


def _train(composed: DictConfig) -> float | None:
    """Run the method and the floor, and save their results. For a sweeper, return the error on held-out evidence."""
    state = HydraConfig.get()
    wants_score = _wants_score()
    config = read_config(composed, "train", state.overrides.task)
    plan.import_from(user_folders())
    store = Store(Path(state.runtime.output_dir))
    multirun_store = Store(Path(state.sweep.dir)) if state.mode == RunMode.MULTIRUN else None
    require_choice("scaling", config["scaling"], SCALINGS)  # only a sweep takes a list
    # Bad settings fail before any data is read.
    with collector_paused():
        experiment = read_experiment(config, instantiate)
        dataset = read_dataset(config["dataset"])
        annotation = read_annotation(config["annotation"])
        training = experiment.training
        spec = _chosen_method(config, annotation, experiment)
    if spec.is_trained or training.hardware.accelerator == "gpu":
        resolve_accelerator(training.hardware)
    spec.build(training)
    for output in filter(None, (store, multirun_store)):
        output.require_writable(plan.input_files(dataset))
    table = load_dataset(dataset, experiment.data_dir, experiment.protocol.split)
    methods = [spec, find_method("floor")]
    jobs = plan.distinct(plan.plan_jobs(experiment, dataset, table, annotation, methods, [config["seed"]]))
    store.write_config(OmegaConf.to_yaml(config | {spec.group: spec.settings}))
    if jobs[0].engine and not multirun_store:
        print(f"Training with Lightning. If it is stopped, go on by adding ckpt_path={store.folder}", flush=True)
    # One TensorBoard folder for a whole multirun, so that its jobs share their floor.
    records = [run_jobs([job], table, store.folder, (multirun_store or store).folder)[0] for job in jobs]
    store.make_current(job.identity for job in jobs)
    for record in records:
        store.save(record)
    store.write_results()
    if multirun_store:
        multirun_store.write_results()
    else:
        _show_run(records, store)
    return held_out_score(jobs[0], table, store) if wants_score else None


def _hydra_task(composed: DictConfig) -> float | None:
    """The task that Hydra runs. It reports a failure in one line, and in a multirun also each success."""
    state = HydraConfig.get()
    if state.mode != RunMode.MULTIRUN:
        with plain_messages():  # exits before Hydra can add its own line
            return _train(composed)
    job = f"job {state.job.num} ({' '.join(setting.lstrip('+') for setting in state.overrides.task)})"
    try:
        score = _train(composed)
    except MlcllError as error:  # Hydra runs the other jobs, but reports only the first failure
        print(f"{job} failed: {error}", file=sys.stderr)
        if isinstance(error, DivergedError) and _wants_score():
            return math.inf  # so that the search goes on
        raise
    print(f"{job}: done" + ("" if score is None else f", held-out error {score:.4f}"), flush=True)
    return score


def _with_method_settings(arguments: Sequence[str]) -> list[str]:
    """Add the method's defaults to the arguments, so that `--cfg` shows them. Hydra cannot read its signature."""
    settings, flags = settings_and_flags(arguments)
    position = flags.index("--cfg" if "--cfg" in flags else "-c")
    defaults: list[str] = []

    def collect_defaults(composed: DictConfig) -> None:
        plan.import_from(user_folders())
        spec = _named_method(plain(composed))
        given = composed.get(spec.group, {})
        for key, value in spec.settings.items():
            if key not in given:
                defaults.append(f"++{spec.group}.{key}={json.dumps(value)}")

    other_flags = [flag for flag in flags[:position] + flags[position + 2 :] if flag != "--resolve"]
    if not {"-p", "--package"} & set(other_flags):
        run_task("train", collect_defaults, [*settings, "hydra.run.dir=.", *other_flags])
    return [*settings, *defaults, *flags]


def main(arguments: Sequence[str] | None = None) -> None:
    """Run `train.py` with these arguments, or with those of the command line."""
    settings, flags = settings_and_flags(sys.argv[1:] if arguments is None else arguments)
    given = [*settings, *flags]
    with plain_messages():
        if {"-c", "--cfg"} & set(given) and not is_multirun(given):
            given = _with_method_settings(given)
        try:
            run_task("train", _hydra_task, given)
        finally:
            while MultirunFolder.started:
                _show_multirun(MultirunFolder.started.pop())
