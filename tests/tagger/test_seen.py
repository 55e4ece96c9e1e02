"""`evaluate` and what the model has learned from."""

import re
import zipfile

import numpy as np
import pandas as pd
import pytest
from helpers import EXAMPLES, FIXTURES

from mlcll import MlcllWarning, Tagger

ROWS = pd.read_csv(EXAMPLES / "shipping/audited.csv", keep_default_na=False)
# The examples are made from a few phrases, so each gets words that make it no near copy of another.
ROWS["message"] += [
    " " + " ".join(map("".join, np.random.default_rng(row).choice(list("bcdfgklm"), (3, 6)))) for row in ROWS.index
]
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
    assert ("40 more rows were left out" in mixed.heading, mixed.overall) == (
        True,
        pytest.approx(fresh.overall, nan_ok=True),
    )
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


def test_the_page_shows_the_picked_thresholds_sets_and_names_what_it_is_about(tmp_path):
    weeks = [EXAMPLES / f"shipping/week{number}.csv" for number in (1, 2)]
    tagger, page = reloaded(tmp_path, weeks, not_labels="not_about", not_offered="not_offered"), tmp_path / "page.html"
    found = tagger.evaluate(EXAMPLES / "shipping/audited.csv", true_labels="about", min_precision=0.9, report=page)
    text = page.read_text(encoding="utf-8")
    shown = re.search(r"<td>precision</td><td>(.*?)</td>", text)[1]
    assert shown == f"{found.thresholds.precision:.3f}" != f"{found.overall['precision']:.3f}"
    assert all(part in text for part in ("<bdi>model</bdi>", "<bdi>audited.csv</bdi>", "<time>"))
    assert set(re.findall(r'href="#(.*?)"', text)) == set(re.findall(r'<h3 id="(.*?)"', text)) != set()


def test_a_label_with_no_row_and_no_mistake_has_no_f1_and_the_floor_may_tag_nothing(tmp_path):
    tagger = reloaded(tmp_path, ROWS[:60], true_labels="about", labels=["unused"])
    found = tagger.evaluate(ROWS[60:], true_labels="about")
    f1 = pd.Series({label: metrics["f1"] for label, metrics in found.per_label.items()})
    assert list(f1.index[f1.isna()]) == ["unused"]
    assert found.overall["macro_f1"] == pytest.approx(f1.dropna().mean())
    assert found.floor["hamming_loss"] <= TRUTH[60:].to_numpy().sum() / len(f1) / len(TRUTH[60:]) + 1e-9
