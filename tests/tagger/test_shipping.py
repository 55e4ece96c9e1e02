"""`evaluate`'s figures, thresholds and page; `explain`; rows that the model cannot tag."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import EXAMPLES, python
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from mlcll import ComplementaryClassifier, MlcllError, MlcllWarning, Tagger
from mlcll.tagger.predicting import _value_lines

AUDITED = pd.read_csv(EXAMPLES / "shipping/audited.csv")
TRUTH = AUDITED["about"].str.get_dummies(";")
KEYWORDS = {"apple": "cider", "boat": "sail", "cloud": "rain"}


@pytest.fixture(scope="module")
def tagger():
    weeks = pd.concat(pd.read_csv(EXAMPLES / f"shipping/week{n}.csv") for n in (1, 2))
    return Tagger.fit(
        weeks, id="ticket", not_labels="not_about", not_offered="not_offered", ignore="channel", check=False
    )


@pytest.fixture(scope="module")
def planted():
    rng = np.random.default_rng(0)
    labels, filler = rng.choice(list(KEYWORDS), 300), [f"{a}{b}x" for a in "dfghjk" for b in "aeiou"]
    texts = [" ".join(rng.permutation([KEYWORDS[label], *rng.choice(filler, 5)])) for label in labels]
    table = pd.DataFrame({"text": texts, "size": rng.normal(size=300), "about": labels})
    return table, Tagger.fit(table, true_labels="about", check=False)


def predicted(tags):
    return tags["labels"].str.get_dummies(";").reindex(columns=TRUTH.columns, fill_value=0)


def test_each_labels_figures_equal_scikit_learns(tagger):
    result, tags = tagger.evaluate(AUDITED, true_labels="about"), tagger.predict(AUDITED)
    expected = dict(
        zip(
            ("precision", "recall", "f1", "rows"),
            metrics.precision_recall_fscore_support(TRUTH, predicted(tags)),
            strict=True,
        )
    )
    expected["average_precision"] = metrics.average_precision_score(TRUTH, tags[TRUTH.columns], average=None)
    for name, values in expected.items():
        assert [of_label[name] for of_label in result.per_label.values()] == pytest.approx(values, abs=1e-3)
    assert result.overall["label_average_precision"] == pytest.approx(expected["average_precision"].mean(), abs=1e-3)


def test_figures_on_answers_equal_scikit_learns(tagger, cli, tmp_path):
    answers = TRUTH.assign(id=AUDITED["ticket"]).melt("id", var_name="label", value_name="answer")
    answers.to_csv(tmp_path / "answers.csv", index=False)
    tagger.save(tmp_path / "m")
    output = cli(
        "evaluate", tmp_path / "m", EXAMPLES / "shipping/audited.csv", "--answers", tmp_path / "answers.csv", "--json"
    )[1]
    result, tags = json.loads(output), tagger.predict(AUDITED)
    for intervals, labels in ((result["overall"], TRUTH.columns), (result["per_label"]["login"], ["login"])):
        truth, chances, sets = (part[labels].to_numpy().ravel() for part in (TRUTH, tags, predicted(tags)))
        expected = (truth == sets).mean(), metrics.roc_auc_score(truth, chances), metrics.log_loss(truth, chances)
        for name, value in zip(("accuracy", "auc", "log_loss"), expected, strict=True):
            assert intervals[name]["low"] < intervals[name]["value"] == pytest.approx(value, abs=1e-3)
            assert intervals[name]["high"] > value


def test_saved_thresholds_are_used_and_meet_their_aim(tagger, tmp_path):
    for aim in ({"best_f1": True}, {"min_precision": 0.9}):
        result = tagger.evaluate(AUDITED, true_labels="about", **aim)
        tagger.with_thresholds(result).save(tmp_path / "m")
        tags = Tagger.load(tmp_path / "m").predict(AUDITED)
        assert np.array_equal(predicted(tags), tags[TRUTH.columns] > result.thresholds.values)
    assert metrics.precision_score(TRUTH, predicted(tags), average="micro") >= 0.9
    with pytest.raises(MlcllError, match="no thresholds"):
        tagger.with_thresholds(tagger.evaluate(AUDITED, true_labels="about"))


def test_top_k_caps_what_a_threshold_gives(tagger):
    above = predicted(tagger.predict(AUDITED, threshold=0.6)).sum(axis=1)
    assert {0, 1, 2} <= set(above)
    assert (
        predicted(tagger.predict(AUDITED, threshold=0.6, top_k=1)).sum(axis=1).tolist() == above.clip(upper=1).tolist()
    )


def test_a_row_with_nothing_known_gets_no_tag(tagger):
    table = pd.DataFrame({"ticket": [1, 2, 3], "message": ["zxqv blorp", None, "my parcel is late"]}, index=[7, 8, 9])
    with pytest.warns(MlcllWarning) as raised:
        tags = tagger.predict(table, top_k=1)
    assert any("2 of 3 rows hold nothing" in str(warning.message) for warning in raised)
    assert tags[["ticket", "labels"]].to_dict("index") == {
        7: {"ticket": 1, "labels": ""},
        8: {"ticket": 2, "labels": ""},
        9: {"ticket": 3, "labels": "delivery"},
    }


def test_explain_puts_planted_words_first_and_its_effects_are_real(planted):
    table, tagger = planted
    assert {label: words[0].word for label, words in tagger.explain().labels.items()} == KEYWORDS
    rows = tagger.explain(table, training=table).rows
    assert len(rows) == 20
    for number, row in enumerate(rows):
        (reason,) = row.reasons
        top = reason.words[0]
        assert (top.word, reason.columns[0].column, row.nearest[0].id) == (
            KEYWORDS[table["about"][number]],
            "text",
            row.id,
        )
        without = table[number : number + 1].assign(text=row.text.replace(top.word, ""))
        assert reason.figure - tagger.predict(without)[reason.label].item() == pytest.approx(top.effect, abs=1e-3)
    with pytest.raises(MlcllError, match="has no row '999'"):
        tagger.explain(table, rows=999)


@given(st.lists(st.sampled_from([0, 1, 0.9999996]) | st.floats(0, 1) | st.floats(-9, 9), min_size=2, max_size=2))
def test_figures_are_written_to_six_decimals(values):
    figures = np.round([values, values[::-1]], 6)
    assert [list(map(float, line.split(","))) for line in _value_lines(figures)] == figures.tolist()


def test_the_page_keeps_users_text_as_text(tmp_path):
    hostile = AUDITED.assign(
        message=AUDITED["message"] + " <img src=x>", about=AUDITED["about"].str.replace("login", "<b>login")
    )
    tagger = Tagger.fit(hostile[:60], id="ticket", true_labels="about", check=False)
    tagger.evaluate(hostile[60:], true_labels="about", report=tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert all(part in page for part in ("&lt;img src=x&gt;", "&lt;b&gt;login", "Calibration", 'class="cause"'))
    assert not any(part in page for part in ("<img", "<b>", "http"))


def test_predict_works_in_a_pipe(tagger, tmp_path):
    tagger.save(tmp_path / "m")
    tagger.predict(AUDITED, out=tmp_path / "tags.csv")
    done = python("-m", "mlcll", "predict", tmp_path / "m", input=AUDITED.to_csv(index=False))
    assert done.stdout == (tmp_path / "tags.csv").read_text()
    assert done.stderr.startswith("Wrote 200 rows")


@pytest.mark.filterwarnings("ignore")
def test_a_users_loss_works_everywhere_and_its_model_needs_no_code(planted, tmp_path):
    from torch.nn.functional import softplus

    def like_gdf(logits, mask, scale=2.0):
        return scale * softplus(logits * (2 * mask - 1)).sum(-1)

    table = planted[0].assign(about=planted[0]["about"].map({"apple": "boat", "boat": "cloud", "cloud": "apple"}))
    common, x = {"epochs": 2, "lr": 0.1}, table[["size"]]
    scores, quickly = [], {"check": False, "trust_marks": True}
    for method, settings in (("gdf", common), (like_gdf, common | {"scale": 1.0})):
        Tagger.fit(table, not_labels="about", method=method, settings=settings, **quickly).save(tmp_path / "m")
        estimator = ComplementaryClassifier(method, settings=settings, check=False, random_state=0).fit(
            x, table["about"]
        )
        scores.append([Tagger.load(tmp_path / "m").predict(table)[list(KEYWORDS)], estimator.decision_function(x)])
    np.testing.assert_allclose(*scores, atol=1e-4)
