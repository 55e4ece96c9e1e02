"""`evaluate` and what the model has learned from."""

import zipfile

import pandas as pd
import pytest
from helpers import EXAMPLES, FIXTURES

from mlcll import MlcllWarning, Tagger

ROWS = pd.read_csv(EXAMPLES / "shipping/audited.csv", keep_default_na=False)
ROWS = ROWS.drop_duplicates(ROWS.columns.difference(["ticket", "about"]))
TRUTH = ROWS["about"].str.get_dummies(";").set_axis(ROWS["ticket"])
ANSWERS = TRUTH.stack().rename_axis(["id", "label"]).reset_index(name="answer").sample(frac=1, random_state=0)


def reloaded(folder, table, **columns):
    Tagger.fit(table, id="ticket", check=False, **columns).save(folder / "model")
    return Tagger.load(folder / "model")


def test_answers_that_the_model_learned_from_are_left_out_and_counted(tmp_path):
    tagger = reloaded(tmp_path, ROWS, answers=ANSWERS[:150], ignore="about")
    renumbered = {old: f"new {old}" for old in ROWS["ticket"]}
    mixed = tagger.evaluate(ROWS[::-1].replace(renumbered), answers=ANSWERS.replace(renumbered))
    fresh = tagger.evaluate(ROWS, answers=ANSWERS[150:])
    assert "150 more answers were left out" in mixed.heading
    assert mixed.overall["auc"] == pytest.approx(fresh.overall["auc"])
    with zipfile.ZipFile(tmp_path / "model") as archive:
        assert not any(ROWS["message"][0].encode() in archive.read(name) for name in archive.namelist())


def test_audited_rows_that_the_model_learned_from_are_left_out(tmp_path):
    tagger, page = reloaded(tmp_path, ROWS[:40], true_labels="about"), tmp_path / "page.html"
    mixed = tagger.evaluate(ROWS, true_labels="about", threshold=0.999, report=page)
    fresh = tagger.evaluate(ROWS[40:], true_labels="about", threshold=0.999)
    assert ("40 more rows were left out" in mixed.heading, mixed.overall) == (True, pytest.approx(fresh.overall, nan_ok=True))
    assert [any(ticket in page.read_text() for ticket in part["ticket"]) for part in (ROWS[:40], ROWS[40:])] == [0, 1]


def test_training_figures_are_headed_so_and_give_no_thresholds(tmp_path):
    tagger = reloaded(tmp_path, ROWS, answers=ANSWERS[:150], ignore="about")
    with pytest.warns(MlcllWarning, match="learned from all of this evidence"):
        result = tagger.evaluate(ROWS, answers=ANSWERS[:150], min_precision=0.8)
    assert (result.heading.startswith("Training figures"), result.thresholds) == (True, None)


def test_chosen_questions_give_no_thresholds():
    tagger = Tagger.load(FIXTURES / "6058c61/models/auto.mlcll")
    with pytest.warns(MlcllWarning, match="chose these questions"):
        result = tagger.evaluate(EXAMPLES / "tickets.csv", answers=FIXTURES / "6058c61/log.csv", best_f1=True)
    assert result.thresholds is None


def test_rows_that_coarse_features_cannot_tell_apart_all_count(tmp_path):
    coarse = ROWS[["ticket", "channel", "about"]]
    tagger = reloaded(tmp_path, coarse[:60], true_labels="about")
    assert tagger.evaluate(coarse[60:], true_labels="about").heading.startswith(f"{len(ROWS) - 60} rows;")
