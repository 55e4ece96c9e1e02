"""Choosing each fold's settings and learning rate on held-out evidence, whichever engine trains the models."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from mlcll.core.evidence import EvidenceTable
from mlcll.datasets.folds import TrainingRows
from mlcll.methods.base import Scorer
from mlcll.methods.tuning import Choice, Settings, best_choice
from mlcll.training.selection import RateSelection, held_out_error, hold_out

if TYPE_CHECKING:
    from mlcll.methods.gradient import GradientMethod


class Run(NamedTuple):
    """Rows to train on. An engine trains a model on them for each candidate and learning rate."""

    fold: int  # its place among the folds that the selector was given
    rows: TrainingRows
    held_out: np.ndarray | None  # the rows that judge its models, if any do
    is_final: bool  # whether one of its models will be the fold's result


class Model(NamedTuple):
    """One model of an engine. The first three fields are indices. `trained()` returns it, or None if it diverged."""

    run: int
    candidate: int
    rate: int
    trained: Callable[[], Scorer | None]


class Engine(Protocol):
    """Trains models, and chooses nothing."""

    @property
    def needs_validation(self) -> bool:
        """Whether a final model needs held-out rows too, as for early stopping."""

    def train(self, table: EvidenceTable, candidates: Sequence[Choice], runs: Sequence[Run]) -> Iterator[Model]:
        """Yield a model for every run, candidate and learning rate. Its training may wait until it is asked for."""


class _Winner(NamedTuple):
    choice: Choice
    errors: np.ndarray  # of its learning rates, on the held-out rows


def _error_and_scores(model: Scorer | None, held_out: EvidenceTable) -> tuple[float, Any]:
    """Return the model's error and scores on those rows. A model that diverged has an infinite error."""
    if model is None:
        return np.inf, None
    scores = model.scores(held_out.features)
    return held_out_error(scores, held_out.evidence), scores


class Selector:
    """Selects the models of several methods that differ only in their loss, or of one method with `choices`."""

    def __init__(self, methods: "Sequence[GradientMethod]", engine: Engine) -> None:
        self._methods = methods
        self._first = methods[0]
        self._engine = engine
        self._rate_selections = [RateSelection(method.settings.rates) for method in methods]

    @property
    def warnings(self) -> list[list[str]]:
        """For each method, the warnings about learning rates at which training diverged."""
        return [selection.warnings for selection in self._rate_selections]

    def fit(self, table: EvidenceTable, folds: Sequence[TrainingRows]) -> list[list[Scorer]]:
        """Return, for each fold, each method's selected model."""
        finals = [Run(index, fold.informed(table.evidence), None, True) for index, fold in enumerate(folds)]
        trials = []
        if self._first.holds_out or self._first.choices or self._engine.needs_validation:
            copies = table.copies() if self._first.group_repeats else None
            trials = [Run(run.fold, *hold_out(run.rows, copies), False) for run in finals]
        winners = self._best_choices(table, trials, finals) if self._first.choices else []
        if self._engine.needs_validation:
            finals = [run._replace(is_final=True) for run in trials]
            trials = []
        if not winners:
            return self._best_rates(table, [Choice((), method) for method in self._methods], [*finals, *trials], {})
        return self._train_winners(table, winners, finals)

    def _train_winners(
        self, table: EvidenceTable, winners: Sequence[_Winner], finals: Sequence[Run]
    ) -> list[list[Scorer]]:
        """Return each fold's final model, with its winning settings. Folds with the same winner train together."""
        selected = {}
        for choice in {winner.choice.settings: winner.choice for winner in winners}.values():
            runs = [run for run in finals if winners[run.fold].choice is choice]
            known = {run.fold: winners[run.fold].errors for run in runs if self._first.holds_out}
            for run, (model,) in zip(runs, self._best_rates(table, [choice], runs, known), strict=True):
                selected[run.fold] = [dataclasses.replace(model, tuned=choice.settings)]  # type: ignore[type-var]
        return [selected[run.fold] for run in finals]

    def _best_choices(self, table: EvidenceTable, trials: Sequence[Run], finals: Sequence[Run]) -> list[_Winner]:
        """Return each fold's best choice. Choices that differ only in their rule for sets share their models."""
        choices = self._first.choices
        distinct: dict[Settings, Choice] = {}
        for choice in choices:
            distinct.setdefault(choice.of_scores, choice)
        places = {settings: place for place, settings in enumerate(distinct)}
        held_out = [table.take(run.held_out) for run in trials]  # type: ignore[arg-type]
        errors = np.full((len(trials), len(distinct), len(self._first.settings.rates)), np.inf)
        best_scores = {}
        for fold, candidate, rate, trained in self._engine.train(table, list(distinct.values()), trials):
            error, scores = _error_and_scores(trained(), held_out[fold])
            if error < errors[fold, candidate].min():
                best_scores[fold, candidate] = scores
            errors[fold, candidate, rate] = error

        def winner(fold: int) -> _Winner:
            best = best_choice(
                choices,
                lambda choice: errors[fold, places[choice.of_scores]].min(),
                lambda choice: choice.method.set_rule(best_scores[fold, places[choice.of_scores]]),
                held_out[fold].evidence,
                table.evidence.take(finals[fold].rows.rows),
            )
            return _Winner(best, errors[fold, places[best.of_scores]])

        return list(map(winner, range(len(trials))))

    def _best_rates(
        self, table: EvidenceTable, candidates: Sequence[Choice], runs: Sequence[Run], known: dict[int, np.ndarray]
    ) -> list[list[Scorer]]:
        """Return, for each final run, each candidate's model at its best learning rate.

        `known` holds the learning rates' held-out errors for the folds whose trials have already been run.
        """
        folds = [run.fold for run in runs if run.is_final]
        errors = {
            fold: np.zeros((len(candidates), len(self._first.settings.rates))) + known.get(fold, 0) for fold in folds
        }
        held_out = [None if run.held_out is None else table.take(run.held_out) for run in runs]
        finals = {}
        for index, candidate, rate, trained in self._engine.train(table, candidates, runs):
            fold = runs[index].fold
            if (held_out_rows := held_out[index]) is not None:
                errors[fold][candidate, rate] = _error_and_scores(trained(), held_out_rows)[0]
            if runs[index].is_final:
                finals[fold, candidate, rate] = trained
                # Under oracle selection the caller chooses from the curves, so every learning rate is trained.
                if not self._first.selects and trained() is None:
                    errors[fold][candidate, rate] = np.inf

        def best(fold: int, candidate: int) -> Scorer:
            selection = self._rate_selections[candidate]
            return selection.choose(errors[fold][candidate], lambda rate: finals[fold, candidate, rate]())

        return [[best(fold, candidate) for candidate in range(len(candidates))] for fold in folds]
