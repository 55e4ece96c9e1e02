"""The Lightning engine as a method: an ordinary `Trainer.fit` for each fold and rate."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment

from mlcll.core.errors import MlcllError, warn
from mlcll.core.evidence import Evidence, EvidenceTable
from mlcll.core.tables import Matrix
from mlcll.datasets.folds import Fold, TrainingRows
from mlcll.experiment.boards import hyper_parameters, run_name
from mlcll.experiment.checkpoints import LAST, Keeper, prepare_resume, read_checkpoint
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
from mlcll.methods.tuning import Choice, best_choice
from mlcll.models.backbone import Backbone
from mlcll.report.naming import setting_text, slug
from mlcll.store.identity import dotted
from mlcll.training.quiet import KeepSigterm, quiet_lightning
from mlcll.training.selection import RateSelection, Split, held_out_error
from mlcll.training.set_rule import SetRule
from mlcll.training.settings import TrainingSettings, resolve_accelerator
from mlcll.training.targets import dense_targets, kind_taken
from mlcll.training.watcher import Watcher

# Plain `ddp` starts the whole command again in each process, and a command here makes many fits.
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
    """The result goes into the record, and no callback can monitor it."""
    return measure(torch_scores(module, features))


class _Seed(Callback):
    """For dropout. It is a callback so that it also reaches spawned processes."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        torch.manual_seed(self.seed)


class _Trained(NamedTuple):
    scorer: Scorer
    epoch: int
    curve: dict[int, list[float]]
    learning_rates: dict[int, float]
    error: float  # on the held-out rows, if there are any; infinite if the fit diverged


@dataclass
class LightningFits(Method):
    """Afterwards `curves` is (curve, rate, fold, epoch), and `epochs` has those kept.

    `measures` turn a rule and a fold's test scores into a point of its curves. Without them, the fits are a trial.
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
        self._settings = dotted(self.job.settings) | {"seed": self.job.seed, "data": self.job.data_hash}
        if training.scheduler:  # more epochs would have taken other rates from the start
            self._settings["the scheduler's epochs"] = training.epochs
        monitored = (getattr(callback, "monitor", None) or "" for callback in self._callbacks(self.folder))
        waits_for_plateau = str(self.engine.scheduler.get("_target_")).endswith("ReduceLROnPlateau")
        self._monitors = waits_for_plateau or any(name.startswith("val/") for name in monitored)

    @property
    def uses(self) -> frozenset[str]:
        return self.method.uses

    def fit_folds(
        self, table: EvidenceTable, folds: Sequence[TrainingRows], watcher: Watcher | None = None
    ) -> Iterator[Scorer]:
        places = {fold.train.seed: index for index, fold in enumerate(self.folds)}
        selection = RateSelection(self.method.settings.rates)
        for fold in folds:
            yield self._fit_fold(table, fold.informed(table.evidence), places[fold.seed], selection)
        for message in selection.warnings:
            warn(message)

    def _fit_fold(self, table: EvidenceTable, fold: TrainingRows, index: int, selection: RateSelection) -> Scorer:
        """A model that a callback judges needs held-out rows. Any other is trained again on the whole fold."""
        rates = self.method.settings.rates
        judged = []
        choice = Choice((), self.method)
        if self._monitors or self.method.holds_out or self.method.choices:
            (split,) = self.method.splits(table, [fold])
            choice = self._choose(table, fold, split, index) if self.method.choices else choice
            if self._monitors or self.method.holds_out:
                judged = [self._fit(choice, table, *split, index, rate) for rate in rates]

        @cache
        def trained(rate: int) -> _Trained | None:
            fit = judged[rate] if self._monitors else self._fit(choice, table, fold, None, index, rates[rate])
            for epoch, values in fit.curve.items():
                self.curves[: len(values), rate, index, epoch] = values  # an older checkpoint has fewer
            for epoch, learning_rate in fit.learning_rates.items():
                self.learning_rates[rate, index, epoch] = learning_rate
            return fit if fit.error < np.inf else None

        errors = np.array([fit.error for fit in judged] or [0.0] * len(rates))
        if not self.method.selects:  # the caller chooses from every rate's curves
            errors[:] = [error if trained(rate) else np.inf for rate, error in enumerate(errors)]
        kept = selection.choose(errors, trained)
        self.epochs.append(kept.epoch)
        return kept.scorer

    def _choose(self, table: EvidenceTable, fold: TrainingRows, split: Split, index: int) -> Choice:
        held = table.take(split[1])
        best = {}
        for choice in self.method.choices:
            if choice.of_scores not in best:
                fits = (self._fit(choice, table, *split, index, rate) for rate in self.method.settings.rates)
                fit = min(fits, key=lambda own: own.error)
                best[choice.of_scores] = fit.error, fit.scorer.scores(held.features)
        return best_choice(
            self.method.choices,
            lambda own: best[own.of_scores][0],
            lambda own: own.method.set_rule(best[own.of_scores][1]),
            held.evidence,
            table.evidence.take(fold.rows),
        )

    def _fit(
        self, choice: Choice, table: EvidenceTable, rows: TrainingRows, held: np.ndarray | None, index: int, rate: float
    ) -> _Trained:
        """A fit that is finished is read from its checkpoint."""
        # Held-out fits serve every rule for sets, unless their curves are the ones kept.
        is_kept = held is None or self._monitors
        named = choice.settings if is_kept else choice.of_scores
        parts = [f"fold{index}", f"lr{rate:g}", *(slug(setting_text(*own).replace("=", "_")) for own in named)]
        method = choice.method
        folder = self.folder / "-".join(parts + ["held_out"] * (held is not None))
        settings = self._settings | {"method.training.epochs": method.settings.epochs}
        test = table.features[self.folds[index].test]
        point = partial(self.measures[index], method.set_rule) if self.measures and is_kept else None
        with torch.random.fork_rng(devices=[]), quiet_lightning():
            torch.manual_seed(rows.seed)
            module = self._module(method, table, rows.seed, rate)
            if prepare_resume(folder, settings, self.engine.ckpt_path):
                return self._trained(choice, module, folder, table, held)
            splits = self._splits(self._inputs(table.features), table.evidence, rows, held)
            last = folder / LAST if (folder / LAST).is_file() else None
            if isinstance(module.net, Backbone) and not last:
                self._head_trainer.train(module.net, module.loss, table.features, splits, method.settings)
            measure = partial(_measure_epoch, self._inputs(test), point) if point and self.has_curves else None
            callbacks = [KeepSigterm(), _Seed(rows.seed), Keeper(folder, settings, measure)]
            described = hyper_parameters(self.job, [{"tuned": dict(named)}])
            described |= {"fold": index, "lr": float(rate), "for_selection": point is None}
            name = "-".join([run_name(self.job), *self.folder.name.split("-")[2:], folder.name])
            with open_loggers(self.engine, folder, name, described) as loggers:
                trainer = self._trainer(method.settings, folder, callbacks, loggers, held is not None)
                trainer.fit(
                    module, ComplementaryDataModule(splits, batch_size=method.settings.batch_size), ckpt_path=last
                )
                trained = self._trained(choice, module, folder, table, held)
                if point and loggers:
                    metrics = zip(CURVES[1:], point(trained.scorer.scores(test)), strict=True)
                    logged = {f"test/{name}": value for name, value in metrics if np.isfinite(value)}
                    for logger in loggers:
                        logger.log_metrics(logged, trainer.global_step)
        return trained

    def _trained(
        self, choice: Choice, module: ComplementaryModule, folder: Path, table: EvidenceTable, held: np.ndarray | None
    ) -> _Trained:
        """From the fit's last checkpoint, or its best."""
        checkpoint, state = read_checkpoint(folder / LAST)
        epoch = state["outcome"]["epochs"]
        if best := state["outcome"]["best"]:
            checkpoint = read_checkpoint(Path(best))[0]
            epoch = checkpoint["epoch"] + 1
        module.to("cpu", torch.float64 if self.method.settings.hardware.bits == 64 else torch.float32)
        module.load_state_dict(checkpoint["state_dict"])
        scorer = self._scorer(choice, module, module.hparams["lr"])
        error = 0.0
        if not all(weight.isfinite().all() for weight in module.parameters()):
            error = np.inf
        elif held is not None:
            error = held_out_error(scorer.scores(table.features[held]), table.evidence.take(held))
        return _Trained(scorer, epoch, state["curve"], state.get("rates", {}), error)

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
        loss = copy.deepcopy(method.loss)  # it may hold parameters, which no two fits may share
        return ComplementaryModule(
            net, loss, rate, **optimization(settings, self.engine), **dataclasses.asdict(method.set_rule)
        )

    def _scorer(self, choice: Choice, module: ComplementaryModule, rate: float) -> Scorer:
        rule = choice.method.set_rule
        if self.engine.network:
            backbone = (module.net.name, module.net.size) if isinstance(module.net, Backbone) else None
            return TorchScorer.of(module.net, rule.rule, rule.threshold, rate, choice.settings, backbone)
        return NetworkScorer(layers_of(module.net), rule.rule, rule.threshold, rate, choice.settings)

    def _inputs(self, features: Any) -> Any:
        return Pixels(features, self.engine.network["size"]) if self.engine.has_backbone else features

    def _splits(self, inputs: Any, evidence: Evidence, rows: TrainingRows, held: np.ndarray | None) -> Splits:
        targets = dense_targets(evidence)
        labels = tuple(range(evidence.shape[1]))
        validation = None if held is None else Part(inputs, held, targets[held])
        train = Part(inputs, rows.rows, targets[rows.rows])
        return Splits(train, validation, None, rows.seed, labels, kind_taken(self.method.loss))

    def _callbacks(self, folder: Path) -> list[Callback]:
        configs = [in_folder(config, "dirpath", folder) for config in self.engine.callbacks.values()]
        monitor = {"monitor": MONITORS[kind_taken(self.method.loss)]}  # the ready ones are written for marks
        configs = [own | monitor if own.get("monitor") == MONITORS["marks"] else own for own in configs]
        return [self.engine.make(config) for config in configs]

    def _trainer(
        self, settings: TrainingSettings, folder: Path, own: list[Callback], loggers: list[Logger], has_validation: bool
    ) -> Trainer:
        accelerator = resolve_accelerator(settings.hardware)
        arguments: dict[str, Any] = _QUIET | {"devices": [settings.hardware.device] if accelerator == "cuda" else 1}
        if not has_validation or not (self._monitors or loggers):
            arguments["limit_val_batches"] = 0
        # The Keeper's checkpoint is how a fit's weights come back, so it cannot be turned off.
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
                callbacks=[*self._callbacks(folder), *own],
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
