"""Marks that would mislead: rejected suggestions, and labels that are marked late, seldom or never."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import NAMES, clusters, marked, quick_or_slow, quick_settings, read_csv, saved
from hypothesis import given, settings
from hypothesis import strategies as st

from mlcll import AnswerClassifier, ComplementaryClassifier, MlcllError, MlcllWarning, Tagger
from mlcll.core.evidence import Evidence, EvidenceTable
from mlcll.datasets.annotation import Annotation, suggester_scores
from mlcll.metrics.formulas import all_metrics
from mlcll.validation.vetting import vetted

TRAIN, TEST = clusters(900, 8, 12), clusters(400, 8, 12, seed=1)
LABELS = np.array(TRAIN.label_names)
REJECTED = Annotation(kind="suggestions").simulate(TRAIN, 0).mask


def fitted(marks, features=TRAIN.features, **keywords):
    return ComplementaryClassifier(**{"check": False, "random_state": 0} | keywords).fit(features, marks)


def precision(scores):
    return all_metrics(scores, TEST.labels, TEST.labels)["average_precision"]


def frame(table, **columns):
    cells = {name: [";".join(LABELS[row]) for row in flags] for name, flags in columns.items()}
    return pd.DataFrame(table.features).add_prefix("x").assign(**cells)


def test_rejected_suggestions_stop_a_fit_unless_they_are_trusted(cli, tmp_path):
    frame(TRAIN, no=REJECTED).to_csv(table := tmp_path / "rows.csv", index=False)
    command = "fit", table, "--not-labels", "no", "--out", (model := tmp_path / "model"), "--no-check"
    status, _, error = cli(*command)
    assert (status, model.exists()) == (2, False)
    assert all(words in error for words in ("rejected suggestions", "accepted", "100 audited rows", "--trust-marks"))
    assert cli(*command, "--trust-marks")[0] == 0
    for method in ("auto", "gdf"):
        with pytest.raises(MlcllError, match="rejected suggestions"):
            fitted(REJECTED, method=method)
    with pytest.raises(MlcllError, match="the noes look like rejected suggestions"):
        AnswerClassifier().fit(TRAIN.features, np.where(REJECTED, 0, np.nan))
    assert precision(fitted(REJECTED, trust_marks=True).decision_function(TEST.features)) < 0.4


@pytest.mark.parametrize("way_out", ["accepted", 5, 25, 100])
@pytest.mark.slow
def test_the_ways_out_of_rejected_suggestions(way_out):
    if way_out == "accepted":
        suggested = suggester_scores(TRAIN, 0).argsort(1).argsort(1) >= 6
        table = frame(TRAIN, no=suggested & ~TRAIN.labels, has=suggested & TRAIN.labels)
    else:
        table = frame(TRAIN, no=REJECTED, has=TRAIN.labels & (np.arange(900) < way_out)[:, None])
    columns = {"has_labels" if way_out == "accepted" else "true_labels": "has", "not_labels": "no", "check": False}
    if way_out == 5:
        with pytest.raises(MlcllError, match="rejected suggestions"):
            Tagger.fit(table, **columns)
    else:
        assert precision(Tagger.fit(table, **columns).predict(frame(TEST))[LABELS].to_numpy()) > 0.8


def test_an_experiment_on_rejected_suggestions_gives_figures_and_fails_its_check(cli, tmp_path):
    settings = *saved(tmp_path, TRAIN), "method=auto", "annotation=suggestions", f"output_dir={tmp_path / 'out'}"
    status, output, _ = cli("train", *settings)
    assert (status, "check: failed, as the marks look like near misses" in output) == (0, True)
    assert len([row for row in read_csv(tmp_path / "out/results.csv") if row["method"] == "auto"]) == 3
    checks = [json.loads(path.read_text())["check"] for path in tmp_path.glob("out/jobs/*")]
    assert [check["low"] > 0 for check in checks if check] == [False]


@settings(max_examples=15)
@given(st.integers(3, 12), st.integers(30, 400), st.integers(1, 2), st.floats(0, 0.5), st.floats(1, 3))
def test_even_wrong_and_favoured_marks_pass_unchanged(n_labels, n_rows, count, noise, favour):
    table = marked(clusters(n_rows, n_labels, seed=n_rows), n_rows, count=count, noise=noise, favour=favour)
    after, notes = vetted(table, range(n_labels), True, 0)
    assert (after.evidence is table.evidence, notes) == (True, [])


@pytest.mark.parametrize("name", ["yeast", "scene", "delicious", "corel16k", "emotions", "enron", "medical", "corel5k"])
@pytest.mark.slow
def test_on_real_data_only_rejections_stop(real, name):
    table = Annotation().filter(real(name))
    for annotation in (Annotation(), Annotation(noise=0.5), Annotation(favour=3)):
        assert vetted(EvidenceTable(table.features, annotation.simulate(table, 0)), table.label_names, True, 0)[1] == []
    for n_rows in (60, 600):
        wrong = np.where(table.labels, -np.inf, suggester_scores(table, 0, n_rows))
        rejected = Evidence.of(wrong == wrong.max(1, keepdims=True))
        with pytest.raises(MlcllError, match="rejected suggestions"):
            vetted(EvidenceTable(table.features, rejected), table.label_names, True, 0)


@pytest.mark.parametrize("stretch", [np.s_[:700], np.s_[:150], np.s_[300:600], np.s_[500:]], ids=str)
def test_a_label_that_was_not_always_offered_is_allowed_for(stretch):
    marks = marked(TRAIN, count=3).mask.copy()
    marks[stretch, 2] = False
    model = fitted(marks)
    assert "2 is never marked on a stretch" in model.findings_[0]
    assert model.predict_proba(TEST.features)[:, 2].sum() < 1.5 * TEST.labels[:, 2].sum()
    with pytest.raises(MlcllError, match=r"2 is never marked.*Only method auto"):
        fitted(marks, method="mlknn")


def test_a_gap_that_the_features_could_explain_stops_the_fit_and_a_sorted_table_does_not():
    marks, dated = marked(TRAIN, count=3).mask.copy(), np.column_stack([TRAIN.features, np.arange(900)])
    order = np.argsort(TRAIN.labels.argmax(1), kind="stable")
    model = fitted(marks[order], TRAIN.features[order])
    assert (model.findings_, precision(model.decision_function(TEST.features)) > 0.9) == ([], True)
    marks[:600, 2] = False
    with pytest.raises(MlcllError, match=r"2 is never marked.*--not-offered"):
        fitted(marks, dated)


def test_a_misspelt_label_stops_the_fit():
    marks = [LABELS[row].tolist() for row in marked(TRAIN).mask]
    with pytest.raises(MlcllError, match="few rows are marked with 'aa'"):
        fitted([["aa"], *marks[1:]])


@pytest.mark.parametrize("method", quick_or_slow(NAMES, ["auto", "gdf", "mlknn"]))
def test_a_label_without_evidence_ranks_last_and_is_never_tagged(tmp_path, method):
    table = frame(TRAIN, no=marked(TRAIN, count=2).mask)[:200]
    keywords = {"not_labels": "no", "method": method, "settings": quick_settings(method), "check": False}
    with pytest.warns(MlcllWarning, match="no evidence about 'cc', so no row is tagged"):
        Tagger.fit(table, labels=["cc"], **keywords).save(tmp_path / "model")
    tags, without = Tagger.load(tmp_path / "model").predict(frame(TEST)), Tagger.fit(table, **keywords)
    assert (tags["cc"] <= tags[LABELS].min(axis=1)).all()
    pd.testing.assert_frame_equal(tags.drop(columns="cc"), without.predict(frame(TEST)))
