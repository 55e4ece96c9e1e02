"""Any loss as a method: all folds and rates in one stack, then one rate per fold."""

import dataclasses
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mlcll.core.errors import warn
from mlcll.core.evidence import EvidenceTable
from mlcll.core.tables import Matrix
from mlcll.datasets.folds import TrainingRows
from mlcll.methods.base import Method, Scorer
from mlcll.methods.network_scorer import NetworkScorer
from mlcll.methods.tuning import Choice, best_choice
from mlcll.training.imports import import_lightning
from mlcll.training.selection import RateSelection, Split, held_out_error, hold_out
from mlcll.training.set_rule import SetRule
from mlcll.training.settings import TrainingSettings
from mlcll.training.targets import is_built_in, kind_taken
from mlcll.training.watcher import SomeFolds, Watcher

if TYPE_CHECKING:
    from mlcll.stack.module import StackModule


class _Candidates(NamedTuple):
    """Trained models by (fold, loss, rate), and their held-out errors in that shape: infinite where one diverged."""

    layers: dict[tuple[int, int, int], tuple[np.ndarray, ...]]
    errors: np.ndarray


@dataclass(frozen=True)
class GradientMethod(Method):
    """A linear model or an MLP, trained with `loss`. Held-out evidence picks the rate, and one of the `choices`."""

    loss: Any
    set_rule: SetRule
    settings: TrainingSettings
    module_type: "type[StackModule] | None" = None
    # False when the caller chooses from the watcher's curves: the first rate that held is returned.
    selects: bool = True
    choices: tuple[Choice, ...] = ()
    group_repeats: bool = True  # rows with equal features are held out together

    @property
    def selection(self) -> str:  # type: ignore[override]
        return "complementary" if len(self.settings.rates) > 1 or len(self.choices) > 1 else "fixed"

    @property
    def uses(self) -> frozenset[str]:
        kind = kind_taken(self.loss)
        return frozenset({"answers", "audit", "offers"} if kind == "answers" else {kind})

    @property
    def most_epochs(self) -> int:
        return max((choice.method.settings.epochs for choice in self.choices), default=self.settings.epochs)

    def chosen(self, choice: Choice) -> "GradientMethod":
        return dataclasses.replace(choice.method, selects=self.selects, group_repeats=self.group_repeats)

    @property
    def stack_key(self) -> Hashable:
        """Equal for methods that can share a stack. Someone else's loss stays alone, as it may fail or be slow."""
        if self.module_type or self.choices or not is_built_in(self.loss):
            return object()
        from mlcll.losses.extras import wanted_extras  # late: it imports torch

        # A loss that wants more than its batch would keep the others out of the kernel.
        return repr(self.settings), self.selects, self.group_repeats, self.uses, bool(wanted_extras(self.loss))

    @property
    def holds_out(self) -> bool:
        """Whether held-out rows have a rate to choose."""
        return self.selects and len(self.settings.rates) > 1

    def splits(self, table: EvidenceTable, folds: Sequence[TrainingRows]) -> list[Split]:
        copies = table.copies() if self.group_repeats else None
        return [hold_out(fold, copies) for fold in folds]

    def fit_folds(
        self, table: EvidenceTable, folds: Sequence[TrainingRows], watcher: Watcher | None = None
    ) -> Iterator[Scorer]:
        shared = SharedStack([self])
        fitted = list(shared.fit_folds(table, folds, watcher))
        for message in shared.warnings[0]:
            warn(message)
        yield from (scorers.each[0] for scorers in fitted)


@dataclass(frozen=True)
class Scorers(Scorer):
    """One fold's models of J methods."""

    each: tuple[NetworkScorer, ...]

    def scores(self, features: Matrix) -> np.ndarray:
        """(J, n, K)."""
        return np.stack([scorer.scores(features) for scorer in self.each])


@dataclass
class SharedStack(Method):
    """Methods of one `stack_key`, in one stack. Each gets the models that it would get alone.

    A fit adds to `warnings`, a list for each method, in place of raising them. A watcher sees the methods'
    rates one after another.
    """

    methods: Sequence[GradientMethod]
    warnings: list[list[str]] = field(init=False)

    def __post_init__(self) -> None:
        self.warnings = [[] for _ in self.methods]
        if any(method.stack_key != self.methods[0].stack_key for method in self.methods[1:]):
            raise ValueError("methods can share a stack only if their stack_key is equal")

    @property
    def uses(self) -> frozenset[str]:
        return self.methods[0].uses

    def fit_folds(
        self, table: EvidenceTable, folds: Sequence[TrainingRows], watcher: Watcher | None = None
    ) -> Iterator[Scorers]:
        first = self.methods[0]
        folds = [fold.informed(table.evidence) for fold in folds]
        if first.choices:
            yield from self._choose_and_fit(table, folds, watcher)
            return
        splits = first.splits(table, folds) if first.holds_out else []
        candidates = _Candidates({}, np.zeros((len(folds), len(self.methods), len(first.settings.rates))))
        held = [table.take(rows) for _, rows in splits]
        for group, index, rate, layers in _train(self.methods, table, [*folds, *(own for own, _ in splits)], watcher):
            place = group % len(folds), index, rate
            if group >= len(folds):
                candidates.errors[place] += held_out_error(_scores(layers, held[place[0]]), held[place[0]].evidence)
            elif all(np.isfinite(layer).all() for layer in layers):
                candidates.layers[place] = layers
            else:
                candidates.errors[place] = np.inf
        selections = [RateSelection(first.settings.rates) for _ in self.methods]

        def scorer(fold: int, index: int, rate: int) -> NetworkScorer:
            rule = self.methods[index].set_rule
            layers = candidates.layers[fold, index, rate]
            return NetworkScorer(layers, rule.rule, rule.threshold, first.settings.rates[rate])

        chosen = [
            [own.choose(errors[index], partial(scorer, fold, index)) for index, own in enumerate(selections)]
            for fold, errors in enumerate(candidates.errors)
        ]
        for messages, selection in zip(self.warnings, selections, strict=True):
            messages += selection.warnings
        yield from (Scorers(tuple(each)) for each in chosen)

    def _choose_and_fit(
        self, table: EvidenceTable, folds: Sequence[TrainingRows], watcher: Watcher | None
    ) -> Iterator[Scorers]:
        """Every setting and rate meets the held-out rows. Only a fold's winner is then trained on all its rows."""
        (method,) = self.methods
        fitted = dict[int, NetworkScorer]()
        winners = _winners(method, table, folds)
        for winner in {own.settings: own for own in winners}.values():
            some = [index for index, own in enumerate(winners) if own is winner]
            stack = SharedStack([method.chosen(winner)])
            for index in some if watcher else ():
                watcher.use_rule(index, winner.method.set_rule)  # type: ignore[union-attr]
            own = stack.fit_folds(table, [folds[index] for index in some], watcher and SomeFolds(watcher, some))
            fitted |= {index: scorers.each[0] for index, scorers in zip(some, own, strict=True)}
            self.warnings[0] += stack.warnings[0]
        for index, winner in enumerate(winners):
            yield Scorers((dataclasses.replace(fitted[index], tuned=winner.settings),))


def _scores(layers: tuple[np.ndarray, ...], table: EvidenceTable) -> np.ndarray:
    return NetworkScorer(layers, "raw", 0.0).scores(table.features)


def _train(
    methods: Sequence[GradientMethod], table: EvidenceTable, groups: Sequence[TrainingRows], watcher: Watcher | None
) -> Iterator[tuple[int, int, int, tuple[np.ndarray, ...]]]:
    """Methods of equal training settings. Each model's group, method and rate, as indices, and its layers."""
    import_lightning()
    from mlcll.stack.module import Member, StackModule
    from mlcll.stack.training import train_stack

    settings = methods[0].settings
    module_type = methods[0].module_type or StackModule
    members = [Member(method.loss, rate) for method in methods for rate in settings.rates]
    for group, member, layers in train_stack(table, groups, members, settings, module_type, watcher):
        yield group, *divmod(member, len(settings.rates)), layers


def _winners(method: GradientMethod, table: EvidenceTable, folds: Sequence[TrainingRows]) -> list[Choice]:
    splits = method.splits(table, folds)
    stacks = defaultdict[str, dict[Any, GradientMethod]](dict)
    held = [table.take(rows) for _, rows in splits]
    for choice in method.choices:
        stacks[repr(choice.method.settings)].setdefault(choice.of_scores, choice.method)
    # By fold and settings: the best rate's error and its scores.
    best: list[dict[Any, tuple[float, np.ndarray]]] = [{} for _ in folds]
    for stack in stacks.values():
        names = list(stack)
        for fold, index, _, layers in _train(list(stack.values()), table, [own for own, _ in splits], None):
            error = held_out_error(scores := _scores(layers, held[fold]), held[fold].evidence)
            if names[index] not in best[fold] or error < best[fold][names[index]][0]:
                best[fold][names[index]] = error, scores

    def winner(fold: int) -> Choice:
        return best_choice(
            method.choices,
            lambda own: best[fold][own.of_scores][0],
            lambda own: own.method.set_rule(best[fold][own.of_scores][1]),
            held[fold].evidence,
            table.evidence.take(folds[fold].rows),
        )

    return list(map(winner, range(len(folds))))
