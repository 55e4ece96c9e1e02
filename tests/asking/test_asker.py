from itertools import groupby, pairwise

import numpy as np
import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from worlds import make_world

from mlcll import Asker, MlcllError, Tagger
from mlcll.asking.choice import RUN

pytestmark = pytest.mark.filterwarnings("ignore::mlcll.MlcllWarning")


def play(asker, truth, rounds, count=30):
    asked = []
    for _ in range(rounds):
        for question in asker.questions(count):
            asker.answer(question, truth.at[question.id, question.label])
            asked.append(question)
    return asked


def figures(tagger, world):
    tags = tagger.predict(world.table)
    predicted = np.array([[label in cell.split(";") for label in world.truth] for cell in tags["labels"]])
    truth = world.truth.to_numpy()
    hits = (predicted & truth).sum()
    return hits / max(predicted.sum(), 1), hits / truth.sum(), 2 * hits / (predicted.sum() + truth.sum())


def pairs(questions):
    return [(question.id, question.label) for question in questions]


@pytest.mark.slow
@pytest.mark.parametrize("described", [True, False])
def test_chosen_questions_beat_random_ones(worlds, tmp_path, described):
    world, new = worlds(500), worlds(400, seed=1)
    keywords = {"id": "id"} | ({"label_file": world.labels} if described else {"labels": list(world.truth)})
    with Asker(world.table, answers=tmp_path / "log.csv", **keywords) as asker:
        play(asker, world.truth, 5)
        chosen = figures(asker.tagger(), new)[2]
    cells = world.truth.stack().rename_axis(["id", "label"]).reset_index(name="answer")
    draws = (cells.sample(150, random_state=seed) for seed in range(4))  # one draw may be lucky
    at_random = np.mean(
        [figures(Tagger.fit(world.table, answers=answers, check=False, **keywords), new)[2] for answers in draws]
    )
    assert 1 - chosen < 0.6 * (1 - at_random)


def test_questions_come_in_runs_reach_the_rare_label_and_never_repeat(worlds):
    world = worlds(400)
    asked = play(Asker(world.table, id="id", label_file=world.labels), world.truth, 6)
    assert len(set(pairs(asked))) == len(asked) == 180
    labels = [question.label for question in asked if not question.one_in]
    assert 0.1 <= 1 - len(labels) / len(asked) <= 0.2
    assert sum(a != b for a, b in pairwise(labels)) <= len(labels) / RUN
    assert labels.count("praise") >= 2 * RUN


def test_every_open_question_is_asked_once_and_no_settled_one(worlds):
    world = worlds(12)
    table = world.table.assign(lacks=["billing"] + [""] * 11, has=["", "crash"] + [""] * 10, whole="")
    table.loc[2, "whole"], table.loc[4, "text"] = "none", table.text[3]
    earlier = pandas.DataFrame({"id": ["r0-4", "r0-5"], "label": ["login", "crash"], "answer": ["no", "skip"]})
    evidence = {"not_labels": "lacks", "has_labels": "has", "true_labels": "whole", "answers": earlier}
    asker = Asker(table, id="id", label_file=world.labels, **evidence)
    asked = pairs(play(asker, world.truth, 3))
    settled = {("r0-0", "billing"), ("r0-1", "crash"), ("r0-3", "login"), ("r0-5", "crash")}
    expected = {(i, label) for i in table.id if i not in ("r0-2", "r0-4") for label in world.truth} - settled
    assert sorted(asked) == sorted(expected)


def test_questions_that_are_out_are_not_given_again(world):
    with Asker(world.path, **world.keywords) as asker:
        assert not set(pairs(asker.questions(25))) & set(pairs(asker.questions(25)))


def test_the_seed_fixes_the_questions(world):
    def first(seed):
        return Asker(world.table, id="id", label_file=world.labels, seed=seed).questions(40)

    assert first(1) == first(1) != first(2)


def test_the_tagger_is_the_one_that_fit_makes_of_the_log(world):
    with Asker(world.path, **world.keywords) as asker:
        first, second, third, *_ = play(asker, world.truth, 2)
        asker.undo(first)
        asker.answer(second, not world.truth.at[second.id, second.label])
        asker.answer(third, None)
        tags = asker.tagger().predict(world.path)
    pandas.testing.assert_frame_equal(tags, Tagger.fit(world.path, check=False, **world.keywords).predict(world.path))
    with Asker(world.path, **world.keywords) as asker:
        pandas.testing.assert_frame_equal(tags, asker.tagger().predict(world.path))


@pytest.mark.slow
def test_the_estimate_holds_the_true_figures_and_survives_a_restart(worlds, tmp_path):
    world = worlds(600)
    keywords = {"id": "id", "label_file": world.labels, "answers": tmp_path / "log.csv"}
    with Asker(world.table, **keywords) as asker:
        assert asker.estimate() is None
        play(asker, world.truth, 4, count=60)
        estimate, true = asker.estimate(), figures(asker.tagger(), worlds(600, seed=1))
    assert estimate.answers == 240
    for interval, value in zip((estimate.precision, estimate.recall, estimate.f1), true, strict=True):
        assert 0.4 < interval.low <= value <= interval.high
    with Asker(world.table, **keywords) as asker:
        assert asker.estimate() == estimate


def test_spot_checks_show_a_tagger_to_be_bad(worlds):
    world = worlds(400)
    noise = pandas.DataFrame(np.random.default_rng(5).random((400, 5)) < 0.2, world.truth.index, world.truth.columns)
    asker = Asker(world.table, id="id", label_file=world.labels)
    play(asker, noise, 4, count=100)
    assert asker.estimate().precision.high < 0.6


def test_a_table_of_numbers_is_learned_too(tmp_path):
    points = pandas.DataFrame(np.random.default_rng(0).normal(size=(300, 2)).round(3), columns=["x", "y"])
    points.index = [f"p{row}" for row in range(300)]
    truth = pandas.DataFrame({"east": points.x > 0, "north": points.y > 0})
    table = points.reset_index(names="id")
    with Asker(table, id="id", labels=["east", "north"], answers=tmp_path / "log.csv") as asker:
        assert play(asker, truth, 3)[0].text.startswith("x: ")
        tags = asker.tagger().predict(table)
    assert ((tags[["east", "north"]].to_numpy(float) > 0.5) == truth.to_numpy()).mean() > 0.9


@pytest.mark.parametrize("reply", ["maybe", "undo", 2, 0.5, ["yes"]])
def test_a_reply_that_is_no_answer_is_refused(world, reply):
    asker = Asker(world.table, id="id", label_file=world.labels)
    with pytest.raises(MlcllError, match="is no answer"):
        asker.answer(asker.questions(1)[0], reply)


@pytest.mark.parametrize(("cell", "cause"), [("", "line 5: the row has no id"), ("r0-9", "line 5: .* is shared")])
def test_ids_that_cannot_name_a_row_are_refused_and_the_log_let_go(world, cell, cause):
    with pytest.raises(MlcllError, match=cause):
        Asker(world.table.replace({"id": {"r0-3": cell}}), **world.keywords)
    Asker(world.table, **world.keywords).close()


def test_a_list_of_labels_is_enough_to_start_without_a_log(worlds):
    world = worlds(60)
    asker = Asker(world.table, id="id", labels=list(world.truth))
    assert len(play(asker, world.truth, 2)) == 60
    assert asker.tagger().labels == tuple(world.truth)


@pytest.mark.slow
def test_a_screen_is_one_row_and_beats_as_many_single_questions(worlds):
    world, new, results = worlds(400), worlds(400, seed=1), {}
    for per_row in (1, 3):
        asker = Asker(world.table, id="id", labels=list(world.truth), per_row=per_row)
        asked = play(asker, world.truth, 6, 10 * per_row)
        results[per_row] = figures(asker.tagger(), new)[2]
    assert len(set(pairs(asked))) == 180
    screens = [len(list(screen)) for _, screen in groupby(asked, lambda question: (question.id, bool(question.one_in)))]
    assert screens.count(3) >= 50  # a row that was read before has fewer labels left
    assert 0.1 <= np.mean([bool(question.one_in) for question in asked]) <= 0.2
    assert asker.estimate().spot_checks == sum(bool(question.one_in) for question in asked)
    assert results[3] > results[1] + 0.1


@pytest.mark.slow
@given(st.integers(2, 7), st.integers(1, 11))
@settings(max_examples=8)
def test_screens_reach_every_question_once_however_they_are_cut(per_row, count):
    world = make_world(6)
    asked = play(
        Asker(world.table, id="id", label_file=world.labels, per_row=per_row), world.truth, 31 // count + 1, count
    )
    assert sorted(pairs(asked)) == sorted(world.truth.stack().index)


def test_a_search_reaches_rows_that_are_not_in_play_and_the_model_learns_from_them(worlds, monkeypatch):
    monkeypatch.setattr("mlcll.asking.learner._MOST_ROWS", 20)
    world = worlds(300)
    asker = Asker(world.table, id="id", labels=list(world.truth), per_row=2)
    found = asker.search("SUPERB", 5, label="praise")
    assert all("superb" in question.text and not question.one_in for question in found)
    assert [question.label for question in found].count("praise") == len(found) / 2 > 0
    for question in found:
        asker.answer(question, world.truth.at[question.id, question.label])
    asker.questions(1)
    assert len(asker._session.snapshot.learned_from) == len(found)
    assert (
        min(asker._session.snapshot.learner.places[[reply.row for reply in asker._session.snapshot.learned_from]]) >= 0
    )
    assert not set(pairs(found)) & set(pairs(asker.search("superb", 50)))
    assert asker.search("zxqv") == asker.search(" ") == []
    with pytest.raises(MlcllError, match="unknown label"):
        asker.search("superb", label="prose")
