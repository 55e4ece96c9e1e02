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
_SETTINGS_OF_SETS = ("rule", "threshold", "sets")  # they change the predicted sets, but not the scores
_MOST_CHOICES = 1000


class Choice(NamedTuple):
    """One candidate for some settings, and the method made with it."""

    settings: Settings
    method: Any

    @property
    def of_scores(self) -> Settings:
        """The settings that affect the scores. Choices that agree on them differ only in their predicted sets."""
        return tuple((name, value) for name, value in self.settings if name not in _SETTINGS_OF_SETS)


def _is_plain(name: str, value: Any) -> bool:
    return isinstance(value, list | tuple) if name == "hidden" else isinstance(value, int | float | str | None)


def make_choices(make_method: Callable[..., Method], choose: Any) -> tuple[Choice, ...]:
    """Return a choice for every combination of the values in `choose`, a mapping such as {"cutoff": [0.1, 0.3]}."""
    if not isinstance(choose, Mapping) or not choose:
        raise MlcllError(f"choose must list candidate values, as in choose.cutoff=[0.1,0.3]; got {choose!r}")
    for name, values in choose.items():
        if not isinstance(values, list | tuple) or not values or not all(_is_plain(name, value) for value in values):
            example = "[[64],[256]]" if name == "hidden" else "[0.1,0.3]"
            raise MlcllError(f"choose.{name} must be a list of values, such as {example}; got {values!r}")
    if (count := np.prod(list(map(len, choose.values())), dtype=float)) > _MOST_CHOICES:
        raise MlcllError(f"choose must have at most {_MOST_CHOICES} combinations, and has {count:.0f}")
    candidates = [
        [(name, tuple(value) if isinstance(value, list) else value) for value in values]
        for name, values in choose.items()
    ]
    combinations = product(*candidates)
    return tuple(Choice(settings, make_method(**dict(settings))) for settings in combinations)


def best_choice(
    choices: Sequence[Choice],
    error: Callable[[Choice], float],
    sets: Callable[[Choice], np.ndarray],
    held: Evidence,
    whole: Evidence,
) -> Choice:
    """Return the choice with the lowest `error` on the `held` evidence. `whole` is the evidence of the whole fold.

    Among choices that give the same scores, the one whose `sets` have the best estimated F1 wins.
    """
    winner = min(choices, key=error)
    rivals = [choice for choice in choices if choice.of_scores == winner.of_scores]
    if len(rivals) == 1 or np.isinf(error(winner)):
        return winner
    estimated_f1 = held_out_f1(np.array([sets(rival) for rival in rivals]), held, whole)
    return rivals[int(estimated_f1.argmax())]


@dataclass(frozen=True)
class TunedScorer(WrappingScorer, tag="tuned"):
    inner: Scorer
    tuned: Settings

    def scores(self, features: Matrix) -> np.ndarray:
        return self.inner.scores(features)


@dataclass(frozen=True)
class Tuned(Method):
    """Selects settings for a method that has no learning rate. A `GradientMethod` uses `Selector` instead."""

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
        copies = table.copies() if self.group_repeats and len(self.choices) > 1 else None
        for fold in folds:
            winner = self._choose(table, fold.informed(table.evidence), copies)
            (scorer,) = winner.method.fit_folds(table, [fold])
            yield TunedScorer(scorer, winner.settings)

    def _choose(self, table: EvidenceTable, fold: TrainingRows, copies: np.ndarray | None) -> Choice:
        """Return the choice that does best on held-out rows of the fold, training only the models that can matter."""
        if len(self.choices) == 1:
            return self.choices[0]
        training_rows, held_rows = hold_out(fold, copies)
        held = table.take(held_rows)
        errors: dict[Settings, float] = {}
        predicted_sets: dict[Settings, np.ndarray] = {}

        def run_trial(choice: Choice) -> None:
            (scorer,) = choice.method.fit_folds(table, [training_rows])
            scores = scorer.scores(held.features)
            errors.setdefault(choice.of_scores, held_out_error(scores, held.evidence))
            predicted_sets[choice.settings] = scorer.sets(scores)

        def error(choice: Choice) -> float:
            if choice.of_scores not in errors:
                run_trial(choice)
            return errors[choice.of_scores]

        def sets(choice: Choice) -> np.ndarray:
            if choice.settings not in predicted_sets:
                run_trial(choice)
            return predicted_sets[choice.settings]

        return best_choice(self.choices, error, sets, held.evidence, table.evidence.take(fold.rows))
