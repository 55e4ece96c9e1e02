"""Choosing a setting of a method that has no learning rate."""

from dataclasses import dataclass

import numpy as np
import pytest
from helpers import clusters, marked

from mlcll.methods.base import Method
from mlcll.methods.registry import configured_method
from mlcll.methods.tuning import Tuned, make_choices


@dataclass
class Spy(Method):
    fitted_on: list

    def fit_folds(self, table, folds, watcher=None):
        for fold in folds:
            self.fitted_on.append(fold.rows)
            yield FLOOR


TABLE = marked(clusters(50))
FLOOR = configured_method("floor", {}).fit(TABLE, 0)


@pytest.mark.parametrize("is_grouped", [True, False])
def test_equal_rows_are_held_out_together(is_grouped):
    originals = np.tile(np.arange(50), 3)
    fitted_on = []
    choices = make_choices(lambda size: Spy(fitted_on), {"size": [1, 2]})
    Tuned(choices, group_repeats=is_grouped).fit(TABLE.take(originals), 0)
    trial, *_, last = fitted_on
    assert len(trial) < len(last) == 150
    assert set(originals[trial]).isdisjoint(np.delete(originals, trial)) == is_grouped


@pytest.mark.parametrize(
    ("choose", "n_trials"),
    [({"size": [1]}, 0), ({"size": [1, 2, 3]}, 3), ({"size": [1, 2, 3], "threshold": [0.2, 0.5, 0.8]}, 3 + 2)],
)
def test_thresholds_are_tried_only_for_the_best_scores_and_one_choice_needs_no_trial(choose, n_trials):
    fitted_on = []
    Tuned(make_choices(lambda **_: Spy(fitted_on), choose)).fit(TABLE, 0)
    assert len(fitted_on) == n_trials + 1
