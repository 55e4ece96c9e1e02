"""The Lightning engine as a method: an ordinary `Trainer.fit` for each fold and learning rate."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment

from mlcll.core.errors import MlcllError, warn
from mlcll.core.evidence import EvidenceTable
from mlcll.core.tables import Matrix
from mlcll.datasets.folds import Fold, TrainingRows
from mlcll.experiment.boards import hyper_parameters, run_name
from mlcll.experiment.checkpoints import LAST, LastCheckpoint, prepare_resume, read_checkpoint
from mlcll.experiment.curves import CURVES
from mlcll.experiment.engine import Engine
from mlcll.experiment.fine_tuning import HeadTrainer
from mlcll.experiment.job import Job
from mlcll.experiment.loggers import in_folder, open_loggers
from mlcll.experiment.networks import layers_of, optimization, plain_network
from mlcll.experiment.weights import TorchScorer, torch_scores
from mlcll.features.picture_rows import Pixels
from mlcll.lightning import ComplementaryDataModule, ComplementaryModule
from mlcll.lightning.loading import Part
from mlcll.lightning.module import MONITORS
from mlcll.lightning.splits import Splits
from mlcll.methods.base import Method, Scorer
from mlcll.methods.gradient import GradientMethod
from mlcll.methods.network_scorer import NetworkScorer
from mlcll.methods.selector import Model, Run, Selector
from mlcll.methods.tuning import Choice, Settings
from mlcll.models.backbone import Backbone
from mlcll.report.naming import setting_text, slug
from mlcll.store.identity import dotted
from mlcll.training.quiet import KeepSigterm, quiet_lightning
from mlcll.training.set_rule import SetRule
from mlcll.training.settings import TrainingSettings, resolve_accelerator
from mlcll.training.targets import dense_targets, kind_taken
from mlcll.training.watcher import Watcher

# Plain `ddp` starts the whole command again in each process, but one command here makes many training runs.
_SPAWNING = {
    "auto": "ddp_spawn",
    "ddp": "ddp_spawn",
    "ddp_find_unused_parameters_true": "ddp_spawn_find_unused_parameters_true",
    "ddp_find_unused_parameters_false": "ddp_spawn_find_unused_parameters_false",
}
_QUIET = {"enable_progress_bar": False, "enable_model_summary": False, "num_sanity_val_steps": 0}


def _measure_epoch(
    features: Matrix | Pixels, measure: Callable[[np.ndarray], list[float]], module: LightningModule
) -> Any:
    """Return the module's test metrics. They are not logged, so that no callback can select a model by them."""
    return measure(torch_scores(module, features))


def _log_test_metrics(values: Sequence[float], loggers: Sequence[Logger], trainer: Trainer) -> None:
    metrics = {f"test/{name}": value for name, value in zip(CURVES[1:], values, strict=True) if np.isfinite(value)}
    for logger in loggers:
        logger.log_metrics(metrics, trainer.global_step)


class _Seed(Callback):
    """Seeds torch, for dropout. It is a callback so that it also runs in spawned processes."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        torch.manual_seed(self.seed)


class _Trained(NamedTuple):
    """The outcome of one training run. `curve` and `learning_rates` are by epoch."""

    scorer: Scorer
    epoch: int
    curve: dict[int, list[float]]
    learning_rates: dict[int, float]
    has_diverged: bool


@dataclass
class LightningFits(Method):
    """Trains a loss's models one at a time, each with an ordinary Lightning `Trainer`.

    Attributes:
        measures: For each fold, a function from a set rule and test scores to test metrics. It is empty for a trial,
            which never sees the test rows.
        folder: Where the checkpoints go.
        epochs: After training, the epoch whose weights were kept in each fold.
        curves: After training, the test curves as (curve, learning rate, fold, epoch).
    """

    method: GradientMethod
    job: Job
    engine: Engine
    folds: Sequence[Fold]
    measures: Sequence[Callable[[SetRule, np.ndarray], list[float]]]
    folder: Path
    has_curves: bool = False
    epochs: list[int] = field(default_factory=list)

    def __post_init__(self) -> None:
        training = self.method.settings
        self.curves = np.full((len(CURVES), len(training.rates), len(self.folds), self.method.most_epochs), np.nan)
        self.learning_rates = self.curves[0].copy()
        self._head_trainer = HeadTrainer()
        self._fold = 0  # the index of the fold in training
        self._epochs_of_rates: dict[float, int] = {}
        self._settings = dotted(self.job.settings) | {"seed": self.job.seed, "data": self.job.data_hash}
        if training.scheduler:  # a longer run has other learning rates from the start, so it cannot resume this one
            self._settings["the scheduler's epochs"] = training.epochs
        monitored = (getattr(callback, "monitor", None) or "" for callback in self._callbacks(self.folder))
        waits_for_plateau = str(self.engine.scheduler.get("_target_")).endswith("ReduceLROnPlateau")
        self.needs_validation = waits_for_plateau or any(name.startswith("val/") for name in monitored)

    @property
    def uses(self) -> frozenset[str]:
        return self.method.uses

    def fit_folds(
        self, table: EvidenceTable, folds: Sequence[TrainingRows], watcher: Watcher | None = None
    ) -> Iterator[Scorer]:
        places = {fold.train.seed: index for index, fold in enumerate(self.folds)}
        selector = Selector([self.method], self)
        for fold in folds:  # one at a time, so that only one fold's networks are in memory
            self._fold = places[fold.seed]
            self._epochs_of_rates = {}
            ((scorer,),) = selector.fit(table, [fold])
            self.epochs.append(self._epochs_of_rates[scorer.rate])  # type: ignore[attr-defined]
            yield scorer
        for message in selector.warnings[0]:
            warn(message)

    def train(self, table: EvidenceTable, candidates: Sequence[Choice], runs: Sequence[Run]) -> Iterator[Model]:
        """Yield a model for each run, candidate and learning rate. Each is trained only when `Selector` asks."""
        for (run_index, run), (index, choice) in product(enumerate(runs), enumerate(candidates)):
            for rate in range(len(choice.method.settings.rates)):
                yield Model(run_index, index, rate, cache(partial(self._model, choice, table, run, rate)))

    def _model(self, choice: Choice, table: EvidenceTable, run: Run, rate_index: int) -> Scorer | None:
        """Train one model and note its curves. Return its scorer, or None if training diverged."""
        rate = choice.method.settings.rates[rate_index]
        trained = self._fit(choice, table, run, rate)
        if run.is_final:
            self._epochs_of_rates[rate] = trained.epoch
            for epoch, values in trained.curve.items():
                self.curves[: len(values), rate_index, self._fold, epoch] = values  # an older checkpoint has fewer
            for epoch, learning_rate in trained.learning_rates.items():
                self.learning_rates[rate_index, self._fold, epoch] = learning_rate
        return None if trained.has_diverged else trained.scorer

    def _folder_of(self, settings: Settings, run: Run, rate: float) -> Path:
        parts = [f"fold{self._fold}", f"lr{rate:g}"]
        parts += [slug(setting_text(name, value).replace("=", "_")) for name, value in settings]
        return self.folder / "-".join(parts if run.held_out is None else [*parts, "held_out"])

    def _fit(self, choice: Choice, table: EvidenceTable, run: Run, rate: float) -> _Trained:
        """Build the data, the module and the Trainer, and train. A finished run is read from its checkpoint."""
        method = choice.method
        # Candidates that differ only in their set rule share a trial, unless its checkpoint may be the final model.
        may_be_kept = run.is_final or self.needs_validation
        tuned = choice.settings if may_be_kept else choice.of_scores
        folder = self._folder_of(tuned, run, rate)
        settings = self._settings | {"method.training.epochs": method.settings.epochs}
        score = partial(self.measures[self._fold], method.set_rule) if self.measures and may_be_kept else None
        with torch.random.fork_rng(devices=[]), quiet_lightning():
            torch.manual_seed(run.rows.seed)
            module = self._module(method, table, run.rows.seed, rate)
            if prepare_resume(folder, settings, self.engine.ckpt_path):
                return self._trained(choice, module, folder)
            splits = self._splits(table, run)
            data = ComplementaryDataModule(splits, batch_size=method.settings.batch_size)
            last = folder / LAST if (folder / LAST).is_file() else None
            if self.engine.has_backbone and not last:
                backbone = cast(Backbone, module.net)
                self._head_trainer.train(backbone, module.loss, table.features, splits, method.settings)
            test_rows = self.folds[self._fold].test
            measure = None
            if score and self.has_curves:
                measure = partial(_measure_epoch, self._inputs(table.features[test_rows]), score)
            callbacks = [KeepSigterm(), _Seed(run.rows.seed), LastCheckpoint(folder, settings, measure)]
            logged_settings = hyper_parameters(self.job, [{"tuned": dict(tuned)}])
            logged_settings |= {"fold": self._fold, "lr": float(rate), "for_selection": score is None}
            name = "-".join([run_name(self.job), *self.folder.name.split("-")[2:], folder.name])
            with open_loggers(self.engine, folder, name, logged_settings) as loggers:
                trainer = self._trainer(method.settings, folder, callbacks, loggers, run.held_out is not None)
                trainer.fit(module, data, ckpt_path=last)
                trained = self._trained(choice, module, folder)
                if score and loggers:
                    _log_test_metrics(score(trained.scorer.scores(table.features[test_rows])), loggers, trainer)
        return trained

    def _trained(self, choice: Choice, module: ComplementaryModule, folder: Path) -> _Trained:
        """Load a finished run into `module`: its best checkpoint if a callback kept one, and else its last."""
        checkpoint, state = read_checkpoint(folder / LAST)
        epoch = state["outcome"]["epochs"]
        if best := state["outcome"]["best"]:
            checkpoint = read_checkpoint(Path(best))[0]
            epoch = checkpoint["epoch"] + 1
        module.to("cpu", torch.float64 if self.method.settings.hardware.bits == 64 else torch.float32)
        module.load_state_dict(checkpoint["state_dict"])
        scorer = self._scorer(choice, module, module.hparams["lr"])
        has_diverged = not all(weight.isfinite().all() for weight in module.parameters())
        return _Trained(scorer, epoch, state["curve"], state.get("rates", {}), has_diverged)

    def _module(self, method: GradientMethod, table: EvidenceTable, seed: int, rate: float) -> ComplementaryModule:
        settings = method.settings
        n_features = table.features.shape[1]
        n_labels = table.evidence.shape[1]
        if self.engine.network:
            sizes = {"num_labels": n_labels} | ({} if self.engine.has_backbone else {"num_features": n_features})
            net = self.engine.make(self.engine.network, **sizes)
            if not isinstance(net, torch.nn.Module):
                raise MlcllError(f"model._target_ must give a torch.nn.Module, and gave {type(net).__name__}")
        else:
            net = plain_network([n_features, *settings.hidden, n_labels], seed)
        loss = copy.deepcopy(method.loss)  # it may hold parameters, which training runs must not share
        return ComplementaryModule(
            net, loss, rate, **optimization(settings, self.engine), **dataclasses.asdict(method.set_rule)
        )

    def _scorer(self, choice: Choice, module: ComplementaryModule, rate: float) -> Scorer:
        rule = choice.method.set_rule
        if self.engine.network:
            net = cast(Backbone, module.net)
            backbone = (net.name, net.size) if self.engine.has_backbone else None
            return TorchScorer.of(module.net, rule.rule, rule.threshold, rate, choice.settings, backbone)
        return NetworkScorer(layers_of(module.net), rule.rule, rule.threshold, rate, choice.settings)

    def _inputs(self, features: Any) -> Any:
        return Pixels(features, self.engine.network["size"]) if self.engine.has_backbone else features

    def _splits(self, table: EvidenceTable, run: Run) -> Splits:
        inputs = self._inputs(table.features)
        targets = dense_targets(table.evidence)
        train = Part(inputs, run.rows.rows, targets[run.rows.rows])
        validation = None if run.held_out is None else Part(inputs, run.held_out, targets[run.held_out])
        labels = tuple(range(table.evidence.shape[1]))
        return Splits(train, validation, None, run.rows.seed, labels, kind_taken(self.method.loss))

    def _callbacks(self, folder: Path) -> list[Callback]:
        configs = [in_folder(config, "dirpath", folder) for config in self.engine.callbacks.values()]
        for config in configs:
            # The built-in callbacks monitor the metric for marks. Other evidence has a different one.
            if config.get("monitor") == MONITORS["marks"]:
                config["monitor"] = MONITORS[kind_taken(self.method.loss)]
        return [self.engine.make(config) for config in configs]

    def _trainer(
        self,
        settings: TrainingSettings,
        folder: Path,
        callbacks: list[Callback],
        loggers: list[Logger],
        has_validation: bool,
    ) -> Trainer:
        accelerator = resolve_accelerator(settings.hardware)
        arguments: dict[str, Any] = _QUIET | {"devices": [settings.hardware.device] if accelerator == "cuda" else 1}
        if not has_validation or not (self.needs_validation or loggers):
            arguments["limit_val_batches"] = 0
        # The trained weights are read from the last checkpoint, so checkpointing cannot be turned off.
        arguments |= {**self.engine.trainer, "enable_checkpointing": True}
        plugins = [self.engine.make(plugin) for plugin in arguments.pop("plugins", None) or ()]
        devices = arguments["devices"]
        strategy = arguments.get("strategy", "auto")
        is_single = devices == 1 or (isinstance(devices, list) and len(devices) == 1)
        if isinstance(strategy, str) and not (is_single and strategy == "auto"):
            arguments["strategy"] = _SPAWNING.get(strategy, strategy)
        arguments = {key: self.engine.make(value) if _is_config(value) else value for key, value in arguments.items()}
        try:
            return Trainer(
                accelerator=accelerator,
                precision=settings.hardware.precision,  # type: ignore[arg-type]
                max_epochs=settings.epochs,
                callbacks=[*self._callbacks(folder), *callbacks],
                logger=loggers or False,
                # Under Slurm, Lightning would take the process for a rank of many, and resume from any hpc_ckpt file.
                plugins=[LightningEnvironment(), *plugins],
                default_root_dir=folder,
                **arguments,
            )
        except (MisconfigurationException, ValueError, TypeError) as error:
            raise MlcllError(f"Lightning refuses these trainer settings: {error}") from error


def _is_config(value: Any) -> bool:
    return isinstance(value, dict) and "_target_" in value
