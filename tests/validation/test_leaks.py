"""What is fitted or picked must not know the rows that judge it."""

import numpy as np
import pytest
from helpers import clusters, marked
from scipy.stats import t

from mlcll.core.evidence import EvidenceTable
from mlcll.datasets.folds import TrainingRows
from mlcll.methods.floor import Floor
from mlcll.validation.check import Check, Gains
from mlcll.validation.crossfit import fit_models
from mlcll.validation.thresholds import JudgedCells, thresholds_for_f1


def test_the_recipe_knows_only_the_training_rows():
    features = np.repeat([[1.0], [100.0]], [20, 40], axis=0).astype(np.float32)
    features[0] = np.nan
    table = EvidenceTable(features, marked(clusters(60)).evidence)
    ((_, imputed, _),) = fit_models(Floor(), table, [TrainingRows(np.arange(20), 0)])
    assert imputed[0, 0] == 1


def test_thresholds_are_judged_on_rows_that_did_not_pick_them():
    rng, (rows, labels), gaps = np.random.default_rng(0), np.indices((30, 40)).reshape(2, -1), []
    for _ in range(3):
        cells = JudgedCells(rows, labels, rng.random(1200), rng.random(1200) < 0.3)
        # The confidences are noise, so nothing beats saying yes to all, except on the rows that picked it.
        gaps.append(thresholds_for_f1(cells, 40).f1 - 2 * cells.is_yes.sum() / (1200 + cells.is_yes.sum()))
    assert max(gaps) < 0.003


def test_a_check_over_several_folds_allows_for_twice_the_variance():
    gains = np.random.default_rng(0).normal(size=(200, 1)).repeat(2, axis=1)
    one, two = (Check.from_gains([Gains(part, "marks") for part in np.split(gains, count)]) for count in (1, 2))
    assert one.high - one.gain == pytest.approx(t.ppf(0.975, 199) * gains[:, 0].std(ddof=1) / np.sqrt(200))
    assert two.high - two.low == pytest.approx(np.sqrt(2) * (one.high - one.low))
