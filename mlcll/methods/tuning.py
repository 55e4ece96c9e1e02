"""Choosing any of a method's settings in each fold, on held-out evidence."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from mlcll.core.errors import MlcllError
from mlcll.core.evidence import Evidence, EvidenceTable
from mlcll.core.tables import Matrix
from mlcll.datasets.folds import TrainingRows
from mlcll.methods.base import Method, Scorer, WrappingScorer
from mlcll.training.selection import held_out_error, held_out_f1, hold_out
from mlcll.training.watcher import Watcher

Settings = tuple[tuple[str, Any], ...]
_OF_SETS = ("rule", "threshold", "sets")
_MOST_CHOICES = 1000


class Choice(NamedTuple):
    """One candidate for some settings, and the method made with it."""

    settings: Settings
    method: Any

    @property
    def of_scores(self) -> Settings:
        """Choices that are equal in these give the same scores, and differ only in their sets."""
        return tuple(own for own in self.settings if own[0] not in _OF_SETS)


def _is_plain(name: str, value: Any) -> bool:
    return isinstance(value, list | tuple) if name == "hidden" else isinstance(value, int | float | str | None)


def make_choices(make_method: Callable[..., Method], choose: Any) -> tuple[Choice, ...]:
    """Every combination of the values in `choose`, a mapping such as {"cutoff": [0.1, 0.3]}."""
    if not isinstance(choose, Mapping) or not choose:
        raise MlcllError(f"choose must give settings their candidates, as in choose.cutoff=[0.1,0.3]; got {choose!r}")
    for name, values in choose.items():
        if not isinstance(values, list | tuple) or not values or not all(_is_plain(name, own) for own in values):
            example = "[[64],[256]]" if name == "hidden" else "[0.1,0.3]"
            raise MlcllError(f"choose.{name} must be a list of values, such as {example}; got {values!r}")
    if (count := np.prod(list(map(len, choose.values())), dtype=float)) > _MOST_CHOICES:
        raise MlcllError(f"choose must have at most {_MOST_CHOICES} combinations, and has {count:.0f}")
    lists = ([tuple(own) if isinstance(own, list) else own for own in values] for values in choose.values())
    combinations = (tuple(zip(choose, values, strict=True)) for values in product(*lists))
    return tuple(Choice(settings, make_method(**dict(settings))) for settings in combinations)


def best_choice(
    choices: Sequence[Choice],
    error: Callable[[Choice], float],
    sets: Callable[[Choice], np.ndarray],
    held: Evidence,
    whole: Evidence,
) -> Choice:
    """Of those whose scores suit the `held` evidence best, the one whose sets seem best. `whole` is the fold's."""
    winner = min(choices, key=error)
    rivals = [own for own in choices if own.of_scores == winner.of_scores]
    if len(rivals) == 1 or np.isinf(error(winner)):
        return winner
    return rivals[int(held_out_f1(np.array(list(map(sets, rivals))), held, whole).argmax())]


@dataclass(frozen=True)
class TunedScorer(WrappingScorer, tag="tuned"):
    inner: Scorer
    tuned: Settings

    def scores(self, features: Matrix) -> np.ndarray:
        return self.inner.scores(features)


@dataclass(frozen=True)
class Tuned(Method):
    """For methods without a learning rate. A `GradientMethod` tries its choices side by side."""

    choices: tuple[Choice, ...]
    group_repeats: bool = True  # rows with equal features are held out together
    selection = "complementary"

    @property
    def uses(self) -> frozenset[str]:
        return self.choices[0].method.uses

    @property
    def has_hamming_sets(self) -> bool:
        return all(choice.method.has_hamming_sets for choice in self.choices)

    def fit_folds(
        self, table: EvidenceTable, folds: Sequence[TrainingRows], watcher: Watcher | None = None
    ) -> Iterator[Scorer]:
        copies = table.copies() if self.group_repeats else None
        for fold in folds:
            winner = self._choose(table, fold.informed(table.evidence), copies)
            (scorer,) = winner.method.fit_folds(table, [fold])
            yield TunedScorer(scorer, winner.settings)

    def _choose(self, table: EvidenceTable, fold: TrainingRows, copies: np.ndarray | None) -> Choice:
        inner, rows = hold_out(fold, copies)
        held = table.take(rows)
        errors = {}
        sets = {}
        for settings, method in self.choices:
            (scorer,) = method.fit_folds(table, [inner])
            scores = scorer.scores(held.features)
            errors[settings] = held_out_error(scores, held.evidence)
            sets[settings] = scorer.sets(scores)
        whole = table.evidence.take(fold.rows)
        return best_choice(
            self.choices, lambda own: errors[own.settings], lambda own: sets[own.settings], held.evidence, whole
        )
