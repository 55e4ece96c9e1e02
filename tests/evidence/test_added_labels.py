"""Labels that people add to screens: recording them, finding them in older logs, and learning from them."""

import dataclasses

import numpy as np
import pandas
import pytest
from helpers import EXAMPLES, FIXTURES, read_csv
from hypothesis import given
from hypothesis import strategies as st

from mlcll import Asker, Tagger
from mlcll.evidence.answers import read_answers
from mlcll.evidence.judgements import Judgements, Reply

pytestmark = pytest.mark.filterwarnings("ignore::mlcll.MlcllWarning")


def added_in(source):
    return {(answer.id, answer.label) for answer in read_answers([source], "id")[0].answers if answer.is_added}


def test_the_added_labels_of_a_released_log_are_found():
    expected = {tuple(row.values()) for row in read_csv(FIXTURES / "891fd81/log_added.csv")}
    assert added_in(FIXTURES / "891fd81/log.csv") == expected != set()


@given(st.integers(2, 8), st.integers(0, 99), st.floats(0, 1))
def test_no_asked_label_is_taken_for_an_added_one_and_each_added_one_is_found(size, seed, share):
    rng, lines, added = np.random.default_rng(seed), [], set()
    for row in map(str, range(60)):
        lines += [(row, f"asked {j}", rng.random() < 0.2) for j in range(size)]
        extra = [(row, f"added {j}") for j in range(rng.integers(3) * (rng.random() < share))]
        lines += [(*cell, True) for cell in extra]
        added.update(extra)
    assert added_in(pandas.DataFrame(lines, columns=["id", "label", "answer"])) == added


def test_rows_with_any_number_of_questions_have_no_added_labels():
    rng = np.random.default_rng(0)
    lines = [(row, j, rng.random() < 0.4) for row in range(300) for j in range(rng.integers(1, 8))]
    assert not added_in(pandas.DataFrame(lines, columns=["id", "label", "answer"]))


def test_the_log_says_what_was_added_through_corrections_and_restarts(world):
    with Asker(world.path, per_row=2, **world.keywords) as asker:
        first, second, third, _ = asker.questions(4)
        one, other = sorted(set(world.labels.label) - {first.label, second.label})[:2]
        asker.answer(first, False)
        asker.add(first, second.label)  # which was asked
        asker.add(first, one)
        asker.answer(dataclasses.replace(first, label=other), True)
        asker.answer(third, True)
    with Asker(world.path, per_row=2, **world.keywords) as asker:
        asker.answer(dataclasses.replace(first, label=one), True)
        assert "2 labels that people added" in asker.tagger().summary
    assert added_in(world.log) == {(first.id, one), (first.id, other)}


def screens(n_rows, source="", start=0):
    return [Reply(row, j, "no", source=source) for row in range(start, start + n_rows) for j in (row % 3, 3)]


def test_only_those_who_add_labels_say_anything_by_adding_none():
    added = Reply(0, 1, "yes", source="desk 1", is_added=True)
    single = Reply(20, 0, "no", source="desk 1")
    replies = [*screens(10, "desk 1"), added, *screens(10, "desk 2", 10), single]
    evidence = Judgements.none(30, "abcd").with_replies(replies).evidence
    (edits,) = evidence.edits
    assert (edits.source, edits.rows.tolist(), edits.final.nnz, evidence.yes.nnz) == ("desk 1", [*range(10)], 1, 0)


def test_someone_who_volunteers_noes_too_is_answering():
    replies = [*screens(5), Reply(0, 1, "yes", is_added=True), Reply(0, 2, "no", is_added=True)]
    evidence = Judgements.none(5, "abcd").with_replies(replies).evidence
    assert (evidence.edits, evidence.yes.nnz) == ((), 1)


def test_a_label_that_came_later_was_not_overlooked_before():
    later = [Reply(row, 4, "no") for row in range(40, 60)]
    replies = [*screens(60), *later, Reply(3, 1, "yes", is_added=True)]
    (edits,) = Judgements.none(60, "abcdef").with_replies(replies).evidence.edits
    assert edits.offered(edits.rows).sum(0).tolist() == [60, 60, 60, 60, 20, 0]


@pytest.mark.parametrize("noticed", [1.0, 0.5])
@pytest.mark.slow
def test_added_labels_help_as_far_as_the_person_is_thorough(worlds, noticed):
    world, new = worlds(400, 0, 15, n_misleading=4), worlds(400, 1, 15, n_misleading=4)
    rng, asked, added = np.random.default_rng(0), [], []
    for row, truth in world.truth[:250].iterrows():
        shown = rng.choice(truth.index, 4, replace=False)
        asked += [(row, label, truth[label], "no") for label in shown]
        added += [
            (row, label, True, "yes") for label in truth.index[truth].drop(shown, "ignore") if rng.random() < noticed
        ]

    def fit(lines):
        log = pandas.DataFrame(lines, columns=["id", "label", "answer", "added"]).assign(mlcll_log=3)
        return Tagger.fit(world.table, id="id", label_file=world.labels, answers=log, check=False)

    tagger = fit(asked + added)
    assert new.f1(tagger) > max(new.f1(fit(asked)), new.f1(fit(asked + [(*line[:3], "no") for line in added])))
    assumed = int(tagger.summary.partition("adds about ")[2].partition("%")[0]) / 100
    assert noticed / 2 < assumed <= noticed


def test_a_released_log_with_added_labels_and_label_changes_fits():
    files = {"label_file": FIXTURES / "891fd81/labels.csv", "answers": FIXTURES / "891fd81/log.csv"}
    tagger = Tagger.fit(EXAMPLES / "tickets.csv", id="ticket", ignore="not_about", check=False, **files)
    assert "'desk 1' adds about" in tagger.summary
    assert "'desk 2' adds" not in tagger.summary
