"""Any loss as a method: all folds and rates in one stack, then one rate per fold."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mlcll.core.errors import MlcllError, warn
from mlcll.core.evidence import EvidenceTable
from mlcll.core.repeats import first_copies
from mlcll.core.tables import Matrix
from mlcll.datasets.folds import TrainingRows
from mlcll.methods.base import Method, Scorer
from mlcll.methods.network_scorer import NetworkScorer
from mlcll.training.imports import import_lightning
from mlcll.training.selection import RateSelection, Split, held_out_error, hold_out
from mlcll.training.set_rule import SetRule
from mlcll.training.settings import TrainingSettings
from mlcll.training.watcher import SideBySide, SomeFolds, Watcher

if TYPE_CHECKING:
    from mlcll.stack.module import StackModule


class Choice(NamedTuple):
    """One candidate for a loss's own settings, and the loss made with it."""

    settings: tuple[tuple[str, Any], ...]
    loss: Any


def loss_choices(make_loss: Callable[..., Any], choose: Any) -> tuple[Choice, ...]:
    """Every combination of the values in `choose`, a mapping such as {"cutoff": [0.1, 0.3]}."""
    if not isinstance(choose, Mapping) or not choose:
        raise MlcllError(f"choose must give settings their candidates, as in choose.cutoff=[0.1,0.3]; got {choose!r}")
    for name, values in choose.items():
        plain = isinstance(values, list | tuple) and all(isinstance(v, int | float | str | None) for v in values)
        if not plain or not values:
            raise MlcllError(f"choose.{name} must be a list of numbers or words, such as [0.1,0.3]; got {values!r}")
    combinations = (tuple(zip(choose, values, strict=True)) for values in product(*choose.values()))
    return tuple(Choice(settings, make_loss(**dict(settings))) for settings in combinations)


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
        loss = self.loss.func if isinstance(self.loss, partial) else self.loss
        return frozenset({"answers", "audit", "offers"} if getattr(loss, "takes_answers", False) else {"marks"})

    @property
    def stack_key(self) -> Hashable:
        """Equal for methods that can share a stack. Someone else's loss stays alone, as it may fail or be slow."""
        if self.module_type or self.choices or not type(self.loss).__module__.startswith("mlcll.losses."):
            return object()
        return repr(self.settings), self.selects, self.group_repeats, self.uses

    @property
    def holds_out(self) -> bool:
        """Whether held-out rows have a rate to choose."""
        return self.selects and len(self.settings.rates) > 1

    def splits(self, table: EvidenceTable, folds: Sequence[TrainingRows]) -> list[Split]:
        copies = first_copies(table.features) if self.group_repeats else None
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

    A fit adds to `warnings`, a list for each method, in place of raising them.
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

    def watcher(self, watchers: Sequence[Watcher]) -> Watcher:
        """The watcher to fit with, from one for each method."""
        return SideBySide(watchers, len(self.methods[0].settings.rates))

    def fit_folds(
        self, table: EvidenceTable, folds: Sequence[TrainingRows], watcher: Watcher | None = None
    ) -> Iterator[Scorers]:
        first = self.methods[0]
        folds = [fold.informed(table.evidence) for fold in folds]
        tuned: list[tuple[tuple[str, Any], ...]] = [()] * len(folds)
        if first.choices:
            candidates, tuned = self._choose_and_train(table, folds, watcher)
        else:
            splits = first.splits(table, folds) if first.holds_out else []
            candidates = self._train(table, [method.loss for method in self.methods], folds, splits, watcher)
        selections = [RateSelection(first.settings.rates) for _ in self.methods]

        def scorer(fold: int, index: int, rate: int) -> NetworkScorer:
            rule, layers = self.methods[index].set_rule, candidates.layers[fold, index, rate]
            return NetworkScorer(layers, rule.rule, rule.threshold, first.settings.rates[rate], tuned[fold])

        chosen = [
            [own.choose(errors[index], partial(scorer, fold, index)) for index, own in enumerate(selections)]
            for fold, errors in enumerate(candidates.errors)
        ]
        for messages, selection in zip(self.warnings, selections, strict=True):
            messages += selection.warnings
        yield from (Scorers(tuple(each)) for each in chosen)

    def _choose_and_train(
        self, table: EvidenceTable, folds: Sequence[TrainingRows], watcher: Watcher | None
    ) -> tuple[_Candidates, list[tuple[tuple[str, Any], ...]]]:
        """Every setting and rate meets the held-out rows. Only a fold's winner is then trained on all its rows."""
        (method,) = self.methods
        losses = [choice.loss for choice in method.choices]
        held_out = self._train(table, losses, [], method.splits(table, folds)).errors
        winners = held_out.min(-1).argmin(-1)
        candidates = _Candidates({}, held_out[np.arange(len(folds)), winners, None])
        for winner in np.unique(winners):
            some = np.flatnonzero(winners == winner).tolist()
            own_watcher = SomeFolds(watcher, some) if watcher else None
            own = self._train(table, [losses[winner]], [folds[fold] for fold in some], [], own_watcher)
            candidates.errors[some] += own.errors
            candidates.layers.update({(some[fold], 0, rate): layers for (fold, _, rate), layers in own.layers.items()})
        return candidates, [method.choices[winner].settings for winner in winners]

    def _train(
        self,
        table: EvidenceTable,
        losses: Sequence[Any],
        folds: Sequence[TrainingRows],
        splits: Sequence[Split],
        watcher: Watcher | None = None,
    ) -> _Candidates:
        """Models are kept from `folds` and judged on `splits`. Either may be empty."""
        import_lightning()
        from mlcll.stack.module import Member, StackModule
        from mlcll.stack.training import train_stack

        first = self.methods[0]
        rates, held = first.settings.rates, [table.take(rows) for _, rows in splits]
        groups = [*folds, *(inner for inner, _ in splits)]
        members = [Member(loss, rate) for loss in losses for rate in rates]
        candidates = _Candidates({}, np.zeros((len(folds or splits), len(losses), len(rates))))
        trained = train_stack(table, groups, members, first.settings, first.module_type or StackModule, watcher)
        for group, member, layers in trained:
            place = (group % len(candidates.errors), *divmod(member, len(rates)))
            if group >= len(folds):
                scores = NetworkScorer(layers, "raw", 0.0).scores(held[place[0]].features)
                candidates.errors[place] += held_out_error(scores, held[place[0]].evidence)
            elif all(np.isfinite(layer).all() for layer in layers):
                candidates.layers[place] = layers
            else:
                candidates.errors[place] = np.inf
        return candidates
