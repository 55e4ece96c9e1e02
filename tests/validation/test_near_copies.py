"""Templates and resent messages must not pass for skill."""

import re

import numpy as np
import pandas
import pytest
from helpers import EXAMPLES
from hypothesis import given
from hypothesis import strategies as st

from mlcll import Asker, Tagger
from mlcll.features.frame import Column, Frame
from mlcll.features.near_copies import copy_groups
from mlcll.training.selection import hold_out

pytestmark = pytest.mark.filterwarnings("ignore::mlcll.MlcllWarning")
LABELS = list("abcd")
CHANGES = {
    "reference": lambda text, rng: f"{text} (ref {rng.integers(10**6)})",
    "time": lambda text, rng: f"2025-03-{rng.integers(10, 28)} 10:{rng.integers(10, 60)} {text}",
    "names": lambda text, rng: f"Hi {word(rng).title()}, {text}. Thanks, {word(rng).title()}",
    "slip": lambda text, rng: text[: (place := rng.integers(len(text)))] + text[place + 1 :],
}


def word(rng):
    return "".join(rng.choice(list("bdfgklmnprstaeiou"), 6))


def resent(seed, change="reference", n_messages=60):
    """Each message comes four times, with the same random labels."""
    rng = np.random.default_rng(seed)
    words = [word(rng) for _ in range(200)]
    messages = [" ".join(rng.choice(words, 10)) for _ in range(n_messages)]
    tags = [";".join(rng.choice(LABELS, rng.integers(1, 3), replace=False)) for _ in messages]
    rows = [(CHANGES[change](text, rng), labels) for text, labels in zip(messages, tags, strict=True) for _ in range(4)]
    return pandas.DataFrame(rows, columns=["text", "tags"]).rename_axis("id").reset_index()


def groups_of(texts):
    return copy_groups(Frame((Column("text", "text", np.array(list(texts), dtype=object)),)))


@pytest.mark.parametrize("seeds", [[0], pytest.param(range(1, 10), marks=pytest.mark.slow)])
@pytest.mark.parametrize("change", CHANGES)
def test_random_labels_do_not_pass_the_check(change, seeds):
    assert not any(Tagger.fit(resent(seed, change), id="id", true_labels="tags").check.beats_floor for seed in seeds)


def test_nor_do_they_on_numbers_with_a_little_noise():
    rng = np.random.default_rng(0)
    table = pandas.DataFrame(rng.normal(size=(60, 20)).repeat(4, 0) + rng.normal(0, 0.01, (240, 20)))
    assert not Tagger.fit(table.assign(tags=resent(0).tags), true_labels="tags").check.beats_floor


@given(st.integers(0, 1000), st.sampled_from(["reference", "time", "names"]), st.booleans())
def test_copies_are_found_and_boilerplate_makes_none(seed, change, has_boilerplate):
    texts = resent(seed, change, 15).text
    if has_boilerplate:
        texts = texts + " " + " ".join(f"legal{letter}{other}" for letter in "abcdefgh" for other in "abcdef")
    if not (has_boilerplate and change == "names"):
        assert groups_of(texts).tolist() == np.arange(0, 60, 4).repeat(4).tolist()
    assert len(set(groups_of(texts[::4]))) == 15


def test_a_code_that_many_rows_share_tells_them_apart():
    texts = [f"the app shows error {code} (ticket {1000 * code + n})" for code in (404, 500) for n in range(6)]
    assert groups_of(texts).tolist() == [0] * 6 + [6] * 6


def test_evaluate_leaves_out_near_copies_of_the_training_rows(tmp_path):
    table = resent(0)
    Tagger.fit(table[:120:4], id="id", true_labels="tags", check=False).save(tmp_path / "m")
    evaluation = Tagger.load(tmp_path / "m").evaluate(table[1::4], true_labels="tags")
    assert re.match("30 rows; .* 30 more rows were left out", str(evaluation))


def test_the_estimate_is_that_on_new_messages(tmp_path):
    table = resent(0, n_messages=40)
    truth = table.tags.str.get_dummies(";")
    with Asker(table.drop(columns="tags"), id="id", labels=LABELS, answers=tmp_path / "log.csv") as asker:
        for _ in range(3):
            for question in asker.questions(160):
                asker.answer(question, bool(truth.at[int(question.id), question.label]))
        estimate = asker.tagger().estimate
    assert estimate.precision.low < truth.to_numpy().mean() + 0.05
    assert estimate.precision.value < 0.6


def test_near_copies_do_not_inflate_the_probabilities():
    # Without their other columns, most of the example tickets are near copies of a few stock phrases.
    options = {"id": "ticket", "not_labels": "not_about", "ignore": ["channel", "months"], "check": False}
    tagger = Tagger.fit(EXAMPLES / "tickets.csv", **options)
    assert tagger.evaluate(EXAMPLES / "new_tickets.csv", true_labels="about").overall["micro_f1"] > 0.95


@pytest.mark.parametrize("method", [["method=mlknn", "choose.k=[3,5]"], ["loss=gdf", "epochs=1"]])
def test_an_experiment_selects_on_rows_that_have_no_near_copy_in_training(method, cli, tmp_path, monkeypatch):
    resent(0).drop(columns="id").to_csv(tmp_path / "resent.csv", index=False)
    splits = []

    def noting(fold, copies):
        splits.append(hold_out(fold, copies))
        return splits[-1]

    for module in ("selector", "tuning"):
        monkeypatch.setattr(f"mlcll.methods.{module}.hold_out", noting)
    dataset = "dataset=file", f"dataset.path={tmp_path / 'resent.csv'}", "dataset.labels=tags"
    status, _, errors = cli("train", *dataset, *method, "max_folds=1", f"hydra.run.dir={tmp_path / 'out'}")
    assert status == 0, errors
    ((training, held_out),) = splits
    assert len(held_out) and not set(training.rows // 4) & set(held_out // 4)
