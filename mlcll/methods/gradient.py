"""Any loss as a method: one stack trains all folds and learning rates, and each fold then selects its model."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from mlcll.core.errors import warn
from mlcll.core.evidence import EvidenceTable
from mlcll.core.tables import Matrix
from mlcll.datasets.folds import TrainingRows
from mlcll.methods.base import Method, Scorer
from mlcll.methods.network_scorer import NetworkScorer
from mlcll.methods.selector import Model, Run, Selector
from mlcll.methods.tuning import Choice
from mlcll.training.set_rule import SetRule
from mlcll.training.settings import TrainingSettings
from mlcll.training.targets import is_built_in, kind_taken
from mlcll.training.watcher import SomeFolds, Watcher

if TYPE_CHECKING:
    from mlcll.stack.module import StackModule


@dataclass(frozen=True)
class GradientMethod(Method):
    """A linear model or an MLP, trained with `loss`. Held-out evidence selects the learning rate and any `choices`."""

    loss: Any
    set_rule: SetRule
    settings: TrainingSettings
    module_type: "type[StackModule] | None" = None
    # False when the caller selects from the watcher's curves. The first model that did not diverge is then returned.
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

    @property
    def stack_key(self) -> Hashable:
        """A key that two methods have in common if they can be trained in one stack.

        A user's loss gets a key of its own, because it may fail or be slow.
        """
        if self.module_type or self.choices or not is_built_in(self.loss):
            return object()
        from mlcll.losses.extras import wanted_extras  # late: it imports torch

        # A loss that wants more than its batch would keep the others out of the kernel.
        return repr(self.settings), self.selects, self.group_repeats, self.uses, bool(wanted_extras(self.loss))

    @property
    def holds_out(self) -> bool:
        """Whether rows are held out to select the learning rate."""
        return self.selects and len(self.settings.rates) > 1

    def fit_folds(
        self, table: EvidenceTable, folds: Sequence[TrainingRows], watcher: Watcher | None = None
    ) -> Iterator[Scorer]:
        shared = SharedStack([self])
        fitted = list(shared.fit_folds(table, folds, watcher))
        for message in shared.warnings[0]:
            warn(message)
        yield from (scorers.members[0] for scorers in fitted)


@dataclass(frozen=True)
class Scorers(Scorer):
    """One fold's models of J methods."""

    members: tuple[Scorer, ...]

    def scores(self, features: Matrix) -> np.ndarray:
        """Return every method's scores, (J, n, K)."""
        return np.stack([scorer.scores(features) for scorer in self.members])


@dataclass
class SharedStack(Method):
    """Trains methods with the same `stack_key` in one stack. Each gets the models that it would get alone.

    Warnings are not raised, but added to `warnings`, which has a list for each method. A watcher sees the first
    method's learning rates, then the second's, and so on.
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
        selector = Selector(self.methods, StackEngine(watcher))
        selected = selector.fit(table, folds)
        for messages, of_method in zip(self.warnings, selector.warnings, strict=True):
            messages += of_method
        yield from (Scorers(tuple(models)) for models in selected)


@dataclass(frozen=True)
class StackEngine:
    """Trains all the candidates that have equal training settings in one stack. The watcher sees the final runs."""

    watcher: Watcher | None
    needs_validation = False

    def train(self, table: EvidenceTable, candidates: Sequence[Choice], runs: Sequence[Run]) -> Iterator[Model]:
        from mlcll.stack.module import Member, StackModule  # late: Lightning takes seconds to import
        from mlcll.stack.training import train_stack

        stacks = defaultdict(list)
        for index, candidate in enumerate(candidates):
            stacks[repr(candidate.method.settings)].append(index)
        groups = [run.rows for run in runs]
        watcher = self._watcher_of(candidates[0], [run.fold for run in runs if run.is_final])
        for indices in stacks.values():
            first = candidates[indices[0]].method
            rates = first.settings.rates
            members = [Member(candidates[index].method.loss, rate) for index in indices for rate in rates]
            module_type = first.module_type or StackModule
            for run, member, layers in train_stack(table, groups, members, first.settings, module_type, watcher):
                place, rate_index = divmod(member, len(rates))
                rule = candidates[indices[place]].method.set_rule
                yield Model(run, indices[place], rate_index, partial(_scorer, layers, rule, rates[rate_index]))

    def _watcher_of(self, candidate: Choice, folds: Sequence[int]) -> Watcher | None:
        if not (self.watcher and folds):
            return None
        if candidate.settings:  # they may have changed the rule for sets
            for fold in folds:
                self.watcher.use_rule(fold, candidate.method.set_rule)
        return SomeFolds(self.watcher, folds)


def _scorer(layers: tuple[np.ndarray, ...], rule: SetRule, rate: float) -> NetworkScorer | None:
    """Return the trained layers as a model, or None if their training diverged."""
    has_diverged = not all(np.isfinite(layer).all() for layer in layers)
    return None if has_diverged else NetworkScorer(layers, rule.rule, rule.threshold, rate)
