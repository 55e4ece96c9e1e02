"""`mlcll compare`."""

import json

import numpy as np
import pandas
import pytest
from helpers import read_csv
from hypothesis import given
from hypothesis import strategies as st
from worlds import make_world

from mlcll import MlcllError, Tagger
from mlcll.validation.comparison import f1_differences

pytestmark = pytest.mark.filterwarnings("ignore::mlcll.MlcllWarning")
WORLD = make_world(200)


def audited(world):
    return world.table.assign(tags=[world.whole_set(row) or "none" for row in world.table.id])


def fit(table, **keywords):
    return Tagger.fit(table, id="id", true_labels="tags", check=False, **keywords)


AUDIT = audited(make_world(200, seed=1))


@pytest.fixture(scope="module")
def good():
    return fit(audited(WORLD))


@pytest.fixture(scope="module")
def files(good, tmp_path_factory):
    folder = tmp_path_factory.mktemp("compare")
    good.save(folder / "good")
    fit(audited(WORLD)[:14], labels=WORLD.truth.columns).save(folder / "poor")
    AUDIT.to_csv(folder / "audit.csv", index=False)
    return folder / "good", folder / "poor", folder / "audit.csv"


def test_only_a_worse_model_fails_and_the_figures_are_evaluates(cli, files, tmp_path):
    good, poor, audit = files
    status, output, _ = cli(
        "compare", good, poor, audit, "--true-labels", "tags", "--json", "--out", tmp_path / "c.csv"
    )
    result = json.loads(output)
    f1s = [Tagger.load(model).evaluate(audit, true_labels="tags").overall["micro_f1"] for model in (good, poor)]
    assert (status, [result["overall"][side] for side in ("old", "new")]) == (1, pytest.approx(f1s))
    old, new = (Tagger.load(model).predict(audit)["labels"].str.split(";").map(set) for model in (good, poor))
    assert [row["id"] for row in read_csv(tmp_path / "c.csv")] == AUDIT.id[old != new].tolist()
    for pair, verdict in (((poor, good), "is better"), ((good, good), "the same sets")):
        status, output, _ = cli("compare", *pair, audit, "--true-labels", "tags")
        assert (status, verdict in output) == (0, True)


def test_the_disagreements_are_a_sheet_whose_answers_decide(cli, files, tmp_path):
    status, output, _ = cli("compare", *files, "--out", sheet := tmp_path / "sheet.csv")
    assert (status, "nothing says which model is better" in output) == (0, True)
    lines = pandas.read_csv(sheet)
    truth = make_world(200, seed=1).truth
    lines.assign(answer=[truth.at[cell] for cell in zip(lines.id, lines.label, strict=True)]).to_csv(sheet, index=False)
    assert cli("compare", *files, "--answers", sheet)[0] == 1
    assert cli("compare", files[1], files[0], files[2], "--answers", sheet)[0] == 0
    assert "holds" in cli("compare", *files, "--out", sheet)[2]


def test_rows_that_either_model_learned_from_are_left_out(good):
    other = fit(AUDIT[:120])
    for old, new in ((good, other), (other, good)):
        assert old.compare(new, pandas.concat([AUDIT, audited(WORLD)]), true_labels="tags").n_rows == pytest.approx(
            78, abs=2
        )
    with pytest.raises(MlcllError, match="has 0 rows that neither model learned from"):
        good.compare(other, AUDIT[:120], true_labels="tags")


def test_renamed_merged_and_added_labels(good):
    first, second, third, *others = WORLD.labels.label
    label_file = pandas.DataFrame(
        {"label": ["renamed", "merged", *others, "added"], "formerly": [first, f"{second};{third}", "", "", ""]}
    )
    later = fit(audited(WORLD), label_file=label_file)
    for old, new in ((good, later), (later, good)):
        result = old.compare(new, AUDIT, true_labels="tags")
        assert set(result.per_label) == {"renamed", "merged", *others}
        assert (result.is_worse, min(result.overall[:2]) > 0.9) == (False, True)
        assert "added" in " ".join(result.notes)


def test_a_label_that_was_lost_counts_against_the_new_model(good):
    lost = WORLD.labels.label[0]
    table = audited(WORLD)
    without = table.tags.str.split(";").map(lambda labels: ";".join(set(labels) - {lost}) or "none")
    result = good.compare(fit(table.assign(tags=without)), AUDIT, true_labels="tags")
    assert (result.is_worse, result.per_label[lost].new) == (True, 0)


def noisy_sets(truth, rng, error):
    return truth ^ (rng.random(truth.shape) < error)


def test_the_interval_holds():
    rng = np.random.default_rng(0)

    def overall(n_rows):
        truth = rng.random((n_rows, 3)) < 0.3
        return f1_differences(noisy_sets(truth, rng, 0.05), noisy_sets(truth, rng, 0.08), truth)[-1]

    def f1(error):
        return 2 * 0.3 * (1 - error) / (0.3 + 0.3 * (1 - error) + 0.7 * error)

    results = [overall(100) for _ in range(60)]
    assert np.mean([result.low <= f1(0.08) - f1(0.05) <= result.high for result in results]) > 0.88
    assert np.mean([result.high - result.low for result in results]) < 0.16


@given(st.integers(0, 100), st.integers(1, 4))
def test_swapping_the_models_mirrors_the_result(seed, n_labels):
    old, new, truth = np.random.default_rng(seed).random((3, 12, n_labels)) < 0.4
    for forward, back in zip(f1_differences(old, new, truth), f1_differences(new, old, truth), strict=True):
        mirrored = back.new, back.old, -back.change, -back.high, -back.low
        np.testing.assert_allclose(forward, mirrored, atol=1e-9)
