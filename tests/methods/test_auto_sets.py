"""From probabilities to sets."""

import numpy as np
import pytest
from helpers import clusters, read_csv, saved
from hypothesis import given
from hypothesis import strategies as st

from mlcll import ComplementaryClassifier
from mlcll.datasets.annotation import Annotation
from mlcll.methods.auto.sets import micro_f1_threshold
from mlcll.metrics.formulas import all_metrics


@given(st.integers(0, 1000), st.floats(0.1, 5))
def test_no_threshold_has_a_higher_expected_micro_f1(seed, rarity):
    probabilities = np.random.default_rng(seed).beta(0.5, rarity, (30, 6))

    def expected(threshold):
        chosen = probabilities > threshold
        return 2 * probabilities[chosen].sum() / (chosen.sum() + probabilities.sum())

    best = micro_f1_threshold(probabilities)
    assert expected(best) >= max(map(expected, probabilities.ravel())) - 1e-12
    assert micro_f1_threshold(probabilities, is_level_known=False) <= best


@pytest.mark.parametrize(("name", "noise", "least"), [("corel5k", 0, 0.27), ("scene", 0.5, 0.45), ("yeast", 0.5, 0.5)])
@pytest.mark.slow
def test_the_default_sets_are_useful_where_marks_say_little(real, name, noise, least):
    table = Annotation().filter(real(name))
    is_test = np.arange(len(table.labels)) % 5 == 0

    def micro_f1(seed):
        marks = Annotation(noise=noise).draw(table.labels, seed)
        model = ComplementaryClassifier(check=False, random_state=0).fit(table.features[~is_test], marks[~is_test])
        sets = model.predict(table.features[is_test]) > 0
        return all_metrics(sets.astype(float), sets, table.labels[is_test])["micro_f1"]

    # With wrong marks, the result swings by .1 from one draw to the next.
    assert np.mean([micro_f1(seed) for seed in range(5 if noise else 1)]) > least


def test_an_experiment_measures_each_metric_on_the_sets_that_aim_at_it(cli, tmp_path):
    def figures(rule):
        settings = "method=auto", f"method.sets={rule}", "annotation.noise=0.5", f"output_dir={tmp_path / rule}"
        assert cli("train", *saved(tmp_path, clusters(300, 8)), *settings)[0] == 0
        row = next(row for row in read_csv(tmp_path / rule / "results.csv") if row["method"] != "floor")
        return float(row["hamming_loss"]), float(row["micro_f1"])

    default, hamming, micro_f1 = map(figures, ("null", "hamming", "micro_f1"))
    assert default == (hamming[0], micro_f1[1])
    assert hamming[0] < micro_f1[0]
    assert hamming[1] < micro_f1[1]
