"""`--min-accuracy`, and a precision for each label."""

import itertools
import json

import numpy as np
import pandas
import pytest
from helpers import quick_or_slow, read_csv
from hypothesis import given
from hypothesis import strategies as st
from starlette.testclient import TestClient
from worlds import make_world

from mlcll import MlcllError, MlcllWarning, Tagger
from mlcll.core.structure import NONE, Structure
from mlcll.tagger.sets import SetChoice
from mlcll.validation.certainty import set_probabilities
from mlcll.validation.triage import pick_automation
from mlcll.web.service import Service

pytestmark = pytest.mark.filterwarnings("ignore::mlcll.MlcllWarning")
TRAINING, AUDITED, NEW = (make_world(size, seed) for seed, size in enumerate((200, 600, 1000)))
AUDIT = AUDITED.table.assign(tags=list(map(AUDITED.whole_set, AUDITED.table.id)))
ANSWERS = TRAINING.answers(TRAINING.table.id[:100], 1)
FIRST, SECOND = TRAINING.labels.label[:2]


@pytest.fixture(scope="module")
def tagger():
    return Tagger.fit(TRAINING.table, id="id", answers=ANSWERS, check=False)


@pytest.fixture(scope="module")
def reviewing(tagger):
    return tagger.with_thresholds(tagger.evaluate(AUDIT, true_labels="tags", min_accuracy=0.85))


def are_right(tags, world):
    return np.array(
        [
            ";".join(sorted(cell.split(";"))) == world.whole_set(row)
            for row, cell in zip(tags["id"], tags["labels"], strict=True)
        ]
    )


def test_the_promise_holds_on_new_rows_and_feedback_on_the_others_helps(tagger, reviewing):
    tags = reviewing.predict(NEW.table)
    is_automated = tags.review == "no"
    is_right = are_right(tags, NEW)
    assert is_right[is_automated].mean() >= 0.85 > is_right.mean()
    assert is_automated.mean() > 0.2
    assert tags.drop(columns="review").equals(tagger.predict(NEW.table))

    read = tags[~is_automated]
    feedback = pandas.DataFrame({"id": read.id, "shown": read["labels"], "final": list(map(NEW.whole_set, read.id))})
    tables = [TRAINING.table, NEW.table]
    second = Tagger.fit(tables, id="id", answers=ANSWERS, feedback=feedback, check=False)
    assert AUDITED.f1(second) > AUDITED.f1(tagger)


def test_every_output_says_the_same_and_other_sets_are_not_promised(cli, reviewing, tmp_path):
    reviewing.export(model := tmp_path / "model")
    rows = pandas.concat([NEW.table[:60], pandas.DataFrame({"id": ["blank"], "text": ["zxqv"]})])
    rows.to_csv(path := tmp_path / "rows.csv", index=False)
    expected = reviewing.predict(rows).review.tolist()
    for _ in range(2):  # the second run replaces the first's output
        assert f"{expected.count('yes')} need review" in cli("predict", model, path, "--out", tmp_path / "tags.csv")[1]
    assert [row["review"] for row in read_csv(tmp_path / "tags.csv")] == expected
    with TestClient(Service(Tagger.load(model)._model, SetChoice(), 10**6, 100).app) as client:
        reply = client.post("/predict", json={"rows": rows.text.tolist()}).json()
    assert [row["review"] for row in reply["rows"]] == [cell == "yes" for cell in expected]
    assert (expected[-1], set(reviewing.predict(rows, top_k=5).review)) == ("yes", {"yes"})


def test_the_command_reports_a_curve_and_guards_the_promise(cli, tagger, tmp_path):
    tagger.save(model := tmp_path / "model")
    AUDIT.to_csv(audit := tmp_path / "audit.csv", index=False)
    evaluate = "evaluate", model, audit, "--true-labels", "tags"
    flags = "--min-accuracy", 0.85, "--best-f1", "--json", "--out", model, "--report", tmp_path / "report.html"
    automation = json.loads(cli(*evaluate, *flags)[1])["automation"]
    assert (automation["accuracy"] > 0.85, automation["curve"]["automated"][-1]) == (True, 1)
    assert "share of rows automated" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "The model promises an accuracy of 0.85" in cli(*evaluate)[1]
    with pytest.raises(MlcllError, match="picked to keep an accuracy"):
        tagger.save(model)
    assert "picked to keep an accuracy" in cli(*evaluate, "--best-f1", "--out", model)[2]
    assert "rows can show" in cli(*evaluate, "--min-accuracy", 0.999)[2]
    assert "own sets" in cli(*evaluate, "--min-accuracy", 0.9, "--top-k", 1)[2]


def test_nothing_is_promised_from_training_rows_or_from_copies(tagger):
    trained = Tagger.fit(AUDIT[:100], id="id", true_labels="tags", check=False)
    with pytest.warns(MlcllWarning, match="no thresholds were picked"):
        assert trained.evaluate(AUDIT[:100], true_labels="tags", min_accuracy=0.5).automation is None
    copies = pandas.concat([AUDIT[:25]] * 40).drop(columns="id")
    with pytest.raises(MlcllError, match="these 25 rows"):
        tagger.evaluate(copies, true_labels="tags", min_accuracy=0.95)


@pytest.mark.parametrize("n_rows", quick_or_slow([60, 1000], quick=[60]))
@pytest.mark.parametrize(
    "truth",
    [lambda sure: sure, lambda sure: sure**3, lambda sure: 0.78 + 0 * sure],
    ids=["calibrated", "overconfident", "useless"],
)
def test_the_promise_is_kept_95_times_in_100_however_bad_the_probabilities(n_rows, truth):
    rng = np.random.default_rng(0)

    def rows(count):
        """One of 30 labels is predicted on each row, so the regression has much room to overfit."""
        sure = rng.beta(3, 0.7, count)
        sets = np.eye(30, dtype=bool)[rng.integers(30, size=count)]
        return sets * sure[:, None], sets, truth(sure)

    new_probabilities, new_sets, new_chances = rows(3000)
    broken = 0
    for _ in range(100):
        probabilities, sets, chances = rows(n_rows)
        true_sets = sets & (rng.random(n_rows) < chances)[:, None]
        try:
            picked = pick_automation(probabilities, sets, true_sets, np.ones(n_rows, bool), None, 0.8)
        except MlcllError:
            continue
        broken += new_chances[picked.certainty(new_probabilities, new_sets, None) >= picked.threshold].mean() < 0.8
    assert broken <= 5


@given(st.integers(0, 100))
def test_the_probability_of_a_whole_set_follows_the_structure(seed):
    # Two rival parents, the first with two rival children, and a free label.
    structure = Structure.of([NONE, NONE, 0, 0, NONE], ["top", "top", "low", "low", ""])
    sets = np.array(
        [
            flags
            for flags in itertools.product([False, True], repeat=5)
            if flags[:4] in {(0, 0, 0, 0), (0, 1, 0, 0), (1, 0, 1, 0), (1, 0, 0, 1)}
        ]
    )
    rng = np.random.default_rng(seed)
    chances = np.outer(rng.dirichlet(np.ones(4)), rng.dirichlet(np.ones(2))).ravel()
    np.testing.assert_allclose(set_probabilities(np.tile(chances @ sets, (8, 1)), sets, structure), chances)


def precisions(tagger):
    sets = (
        tagger.predict(NEW.table)["labels"]
        .str.get_dummies(";")
        .drop(columns="", errors="ignore")
        .set_axis(NEW.table.id)
        > 0
    )
    return (sets & NEW.truth[sets.columns]).sum() / sets.sum()


def test_a_precision_for_each_label(cli, tagger, tmp_path):
    result = tagger.evaluate(AUDIT, true_labels="tags", min_precision=0.9, per_label=True)
    kept = precisions(tagger.with_thresholds(result))
    assert kept.min() >= 0.9 > precisions(tagger).min()
    assert set(result.thresholds.withheld) == set(tagger.labels) - set(kept.index) != set()
    assert "never predicted" in str(result)

    tagger.save(model := tmp_path / "model")
    AUDIT.to_csv(audit := tmp_path / "audit.csv", index=False)
    evaluate = "evaluate", model, audit, "--true-labels", "tags", "--min-precision"
    output = cli(*evaluate, f"{FIRST}=0.9", "--min-precision", 0.5, "--out", model)[1]
    assert f"a precision of 0.9 for {FIRST}, 0.5 for the other labels" in output
    kept = precisions(Tagger.load(model))
    assert kept[FIRST] >= 0.9 > 0.8 > kept[SECOND]
    assert f"of 0.999 for '{FIRST}' on new rows" in cli(*evaluate, f"{FIRST}=0.999")[2]
    assert "nothing" in cli(*evaluate, "nothing=0.9")[2]
