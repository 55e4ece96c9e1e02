"""Any loss as a method: all folds and rates in one stack, then one rate per fold."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from mlcll.core.errors import MlcllError, listed, warn
from mlcll.core.evidence import EvidenceTable
from mlcll.datasets.folds import TrainingRows
from mlcll.methods.base import Method, Scorer
from mlcll.methods.network_scorer import NetworkScorer, SetRule
from mlcll.stack.selection import held_out_error, hold_out
from mlcll.stack.settings import TrainingSettings
from mlcll.stack.watcher import Watcher

if TYPE_CHECKING:
    from mlcll.stack.module import StackModule


@dataclass(frozen=True)
class GradientMethod(Method):
    loss: Any
    set_rule: SetRule
    settings: TrainingSettings
    module_type: "type[StackModule] | None" = None
    # False when the caller chooses from the watcher's curves: the first rate that held is returned.
    selects: bool = True

    @property
    def selection(self) -> str:  # type: ignore[override]
        return "complementary" if len(self.settings.rates) > 1 else "fixed"

    def fit_folds(
        self, table: EvidenceTable, folds: Sequence[TrainingRows], watcher: Watcher | None = None
    ) -> Iterator[Scorer]:
        from mlcll.stack.module import Member, StackModule
        from mlcll.stack.training import train_stack

        rates = self.settings.rates
        folds = [fold.marked(table.mask) for fold in folds]
        splits = [hold_out(fold) for fold in folds] if self.selects and len(rates) > 1 else []
        groups = [*folds, *(inner for inner, _ in splits)]
        members = [Member(self.loss, rate) for rate in rates]
        scorers, errors = {}, np.zeros((len(folds), len(rates)))
        trained = train_stack(table, groups, members, self.settings, self.module_type or StackModule, watcher)
        for group, member, layers in trained:
            fold = group % len(folds)
            scorer = NetworkScorer(layers, self.set_rule.rule, self.set_rule.threshold, rates[member])
            if group >= len(folds):
                held = table.take(splits[fold][1])
                errors[fold, member] += held_out_error(scorer.scores(held.features), held.mask)
            elif all(np.isfinite(layer).all() for layer in layers):
                scorers[fold, member] = scorer
            else:
                errors[fold, member] = np.inf
        self._report_divergence(np.isinf(errors))
        for fold, member in enumerate(errors.argmin(1)):
            yield scorers[fold, member]

    def _report_divergence(self, diverged: np.ndarray) -> None:
        rates = self.settings.rates
        if diverged.all(1).any():
            raise MlcllError(f"training diverged at lr={listed(rates)}; try a lower rate, or scale the features")
        for rate, count in zip(rates, diverged.sum(0), strict=True):
            if count:
                warn(f"training diverged at lr={rate} in {count} of {len(diverged)} folds; other rates were used")
