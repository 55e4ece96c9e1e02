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
from lightning.pytorch.plugins.environments import LightningEnvironment

from mlcll.core.errors import MlcllError, warn
from mlcll.core.evidence import EvidenceTable
from mlcll.core.tables import Matrix
from mlcll.datasets.folds import Fold, TrainingRows
from mlcll.experiment.checkpoints import LAST, Keeper, prepare_resume, read_checkpoint
from mlcll.experiment.curves import CURVES
from mlcll.experiment.engine import Engine
from mlcll.experiment.job import Job
from mlcll.experiment.networks import layers_of, optimization, plain_network
from mlcll.experiment.weights import TorchScorer, torch_scores
from mlcll.lightning import ComplementaryDataModule, ComplementaryModule
from mlcll.lightning.loading import Part
from mlcll.lightning.module import MONITORS
from mlcll.lightning.splits import Splits
from mlcll.methods.base import Method, Scorer
from mlcll.methods.gradient import GradientMethod
from mlcll.methods.network_scorer import NetworkScorer
from mlcll.methods.tuning import Choice, best_choice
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


def _measure_epoch(features: Matrix, measure: Callable[[np.ndarray], list[float]], module: LightningModule) -> Any:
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
    error: float  # on the held-out rows, if there are any; infinite if the fit diverged


@dataclass
class LightningFits(Method):
    """Afterwards `curves` is (curve, rate, fold, epoch), and `epochs` has those kept.

    `measures` turn a rule and a fold's test scores into a point of its curves. Without them there are no curves.
    """

    method: GradientMethod
    job: Job
    engine: Engine
    folds: Sequence[Fold]
    measures: Sequence[Callable[[SetRule, np.ndarray], list[float]]]
    folder: Path
    epochs: list[int] = field(default_factory=list)

    def __post_init__(self) -> None:
        training = self.method.settings
        self.curves = np.full((len(CURVES), len(training.rates), len(self.folds), self.method.most_epochs), np.nan)
        self._settings = dotted(self.job.settings) | {"seed": self.job.seed, "data": self.job.data_hash}
        monitored = (getattr(callback, "monitor", None) or "" for callback in self._callbacks(self.folder))
        self._monitors = any(name.startswith("val/") for name in monitored)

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
        rates, judged, choice = self.method.settings.rates, [], Choice((), self.method)
        if self._monitors or self.method.holds_out or self.method.choices:
            (split,) = self.method.splits(table, [fold])
            choice = self._choose(table, fold, split, index) if self.method.choices else choice
            if self._monitors or self.method.holds_out:
                judged = [self._fit(choice, table, *split, index, rate) for rate in rates]

        @cache
        def trained(rate: int) -> _Trained | None:
            fit = judged[rate] if self._monitors else self._fit(choice, table, fold, None, index, rates[rate])
            for epoch, values in fit.curve.items():
                self.curves[:, rate, index, epoch] = values
            return fit if fit.error < np.inf else None

        errors = np.array([fit.error for fit in judged] or [0.0] * len(rates))
        if not self.method.selects:  # the caller chooses from every rate's curves
            errors[:] = [error if trained(rate) else np.inf for rate, error in enumerate(errors)]
        kept = selection.choose(errors, trained)
        self.epochs.append(kept.epoch)
        return kept.scorer

    def _choose(self, table: EvidenceTable, fold: TrainingRows, split: Split, index: int) -> Choice:
        held, best = table.take(split[1]), {}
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
        has_curves = bool(self.measures) and is_kept
        named = choice.settings if is_kept else choice.of_scores
        parts = [f"fold{index}", f"lr{rate:g}", *(slug(setting_text(*own).replace("=", "_")) for own in named)]
        method, folder = choice.method, self.folder / "-".join(parts + ["held_out"] * (held is not None))
        settings = self._settings | {"method.training.epochs": method.settings.epochs}
        with torch.random.fork_rng(devices=[]), quiet_lightning():
            torch.manual_seed(rows.seed)
            module = self._module(method, table, rows.seed, rate)
            if not prepare_resume(folder, settings, self.engine.ckpt_path):
                measure = None
                if has_curves:
                    point = partial(self.measures[index], method.set_rule)
                    measure = partial(_measure_epoch, table.features[self.folds[index].test], point)
                own = [KeepSigterm(), _Seed(rows.seed), Keeper(folder, settings, measure)]
                trainer = self._trainer(method.settings, folder, own, held is not None)
                last = folder / LAST if (folder / LAST).is_file() else None
                trainer.fit(module, self._data(table, rows, held, method.settings.batch_size), ckpt_path=last)
        checkpoint, state = read_checkpoint(folder / LAST)
        epoch = state["outcome"]["epochs"]
        if best := state["outcome"]["best"]:
            checkpoint = read_checkpoint(Path(best))[0]
            epoch = checkpoint["epoch"] + 1
        module.to("cpu", torch.float64 if self.method.settings.hardware.bits == 64 else torch.float32)
        module.load_state_dict(checkpoint["state_dict"])
        scorer, error = self._scorer(choice, module, rate), 0.0
        if not all(weight.isfinite().all() for weight in module.parameters()):
            error = np.inf
        elif held is not None:
            error = held_out_error(scorer.scores(table.features[held]), table.evidence.take(held))
        return _Trained(scorer, epoch, state["curve"], error)

    def _module(self, method: GradientMethod, table: EvidenceTable, seed: int, rate: float) -> ComplementaryModule:
        settings, n_features, n_labels = method.settings, table.features.shape[1], table.evidence.shape[1]
        if self.engine.network:
            net = self.engine.make(self.engine.network, num_features=n_features, num_labels=n_labels)
            if not isinstance(net, torch.nn.Module):
                raise MlcllError(f"model._target_ must give a torch.nn.Module, and gave {type(net).__name__}")
        else:
            net = plain_network([n_features, *settings.hidden, n_labels], seed)
        loss = copy.deepcopy(method.loss)  # it may hold parameters, which no two fits may share
        return ComplementaryModule(net, loss, rate, **optimization(settings), **dataclasses.asdict(method.set_rule))

    def _scorer(self, choice: Choice, module: ComplementaryModule, rate: float) -> Scorer:
        rule = choice.method.set_rule
        if self.engine.network:
            return TorchScorer.of(module.net, rule.rule, rule.threshold, rate, choice.settings)
        return NetworkScorer(layers_of(module.net), rule.rule, rule.threshold, rate, choice.settings)

    def _data(
        self, table: EvidenceTable, rows: TrainingRows, held: np.ndarray | None, batch_size: int
    ) -> ComplementaryDataModule:
        targets, labels = dense_targets(table.evidence), tuple(range(table.evidence.shape[1]))
        train, validation = (
            own if own is None else Part(table.features, own, targets[own]) for own in (rows.rows, held)
        )
        splits = Splits(train, validation, None, rows.seed, labels, kind_taken(self.method.loss))  # type: ignore[arg-type]
        return ComplementaryDataModule(splits, batch_size=batch_size)

    def _in_folder(self, config: dict[str, Any], key: str, folder: Path) -> dict[str, Any]:
        """Each fit writes into a folder of its own."""
        if key not in config:
            return config
        own = Path(config[key], *folder.parts[-2:]) if config[key] else folder
        return config | {key: str(own)}

    def _callbacks(self, folder: Path) -> list[Callback]:
        configs = [self._in_folder(config, "dirpath", folder) for config in self.engine.callbacks.values()]
        monitor = {"monitor": MONITORS[kind_taken(self.method.loss)]}  # the ready ones are written for marks
        configs = [own | monitor if own.get("monitor") == MONITORS["marks"] else own for own in configs]
        return [self.engine.make(config) for config in configs]

    def _trainer(self, settings: TrainingSettings, folder: Path, own: list[Callback], has_validation: bool) -> Trainer:
        accelerator = resolve_accelerator(settings.hardware)
        loggers = [self.engine.make(self._in_folder(own, "save_dir", folder)) for own in self.engine.loggers.values()]
        arguments: dict[str, Any] = _QUIET | {"devices": [settings.hardware.device] if accelerator == "cuda" else 1}
        if not has_validation or not (self._monitors or loggers):
            arguments["limit_val_batches"] = 0
        # The Keeper's checkpoint is how a fit's weights come back, so it cannot be turned off.
        arguments |= {**self.engine.trainer, "enable_checkpointing": True}
        plugins = [self.engine.make(plugin) for plugin in arguments.pop("plugins", None) or ()]
        devices, strategy = arguments["devices"], arguments.get("strategy", "auto")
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
