"""Answers, audited rows, named labels and offers, from files to a model."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import EXAMPLES
from hypothesis import given
from hypothesis import strategies as st

from mlcll import MlcllError, MlcllWarning, Tagger
from mlcll.tagger.fitting import read_training_data
from mlcll.tagger.options import FitOptions

TABLE = pd.DataFrame({"id": ["007", "b", "-c", "d"], "x": [1.0, 2, 3, 4]})
WEEKS = pd.concat([pd.read_csv(EXAMPLES / f"shipping/week{n}.csv") for n in (1, 2)], ignore_index=True)
AUDITED = pd.read_csv(EXAMPLES / "shipping/audited.csv")


def evidence(tmp_path, content, name="a.csv", table=TABLE, **layout):
    (tmp_path / name).write_text(content)
    return read_training_data(table, FitOptions(id="id", answers=tmp_path / name, **layout)).table.evidence


def counts(known):
    return known.yes.toarray().tolist(), known.no.toarray().tolist()


@given(
    st.lists(
        st.tuples(
            st.integers(0, 3), st.integers(0, 1), st.sampled_from(["Yes", "0", "REJECT", "true", "skip", "", "undo"])
        )
    )
)
def test_a_long_table_gives_the_standing_answers(tmp_path, lines):
    lines, standing = [*lines, (0, 0, "Yes")], [[[], []] for _ in range(4)]
    for row, label, word in lines:
        if word == "undo":
            del standing[row][label][-1:]
        elif word not in ("skip", ""):
            standing[row][label].append(word in ("Yes", "true"))
    text = "".join(
        f"{TABLE.id[row]},{'pq'[label]},{word},{number}\n" for number, (row, label, word) in enumerate(lines)
    )
    known = evidence(tmp_path, "id,label,answer,when\n" + text, labels=["p", "q"])
    assert counts(known) == tuple([[cell.count(reply) for cell in row] for row in standing] for reply in (True, False))


def test_ids_survive_a_spreadsheet(tmp_path):
    assert counts(evidence(tmp_path, "ID;Label;Answer\n7;p;yes\n'-c;P;no\n")) == (
        [[1], [0], [0], [0]],
        [[0], [0], [1], [0]],
    )


def test_a_pasted_file_counts_once_but_a_second_opinion_counts(tmp_path):
    lines = "b,p,yes\nb,p,no\nd,p,no\n"
    with pytest.warns(MlcllWarning, match="2 times"):
        assert counts(evidence(tmp_path, "id,label,answer\n" + 2 * lines)) == (
            [[0], [1], [0], [0]],
            [[0], [1], [0], [1]],
        )
    assert evidence(tmp_path, f"id,label,answer\n{lines}b,p,yes\n").yes.sum() == 2


def test_a_torn_line_is_dropped_from_a_log_and_refused_elsewhere(tmp_path):
    with pytest.warns(MlcllWarning, match="cut short"):
        assert evidence(tmp_path, "id,label,answer,mlcll_log\nb,p,yes,1\nd,p,n").no.nnz == 0
    with pytest.raises(MlcllError, match="line 3"):
        evidence(tmp_path, "id,label,answer,who\nb,p,yes,x\nd,p,n")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "id,label,answer\nb,p,yes\nz,p,no\n", "a.csv, line 3: the id 'z' is not in"),
        ("a.csv", "id,label,answer\nb,pp,yes\n", "line 2: unknown label 'pp'"),
        ("a.csv", "id,label,answer\nb,p,maybe\n", "line 2: 'maybe' is no answer"),
        ("a.csv", "id,label,answer,mlcll_log\nb,p,yes,4\n", "version 4.*upgrade"),
        ("a.jsonl", '\n{"id": "b", "label": "p", "answer": "accept"}\n{"id": ', "line 3: is not valid JSON"),
        ("a.jsonl", '{"label": "p", "answer": "accept"}', "line 1: the task has no key 'id'"),
        ("a.jsonl", "3", "line 1: this is not a task"),
        ("a.json", '[{"id": "b", "data": {}, "annotations": [{"result": []}]}]', "task 1: the task has no key"),
    ],
)
def test_a_bad_answer_is_named_with_its_place(tmp_path, name, content, message):
    with pytest.raises(MlcllError, match=message):
        evidence(tmp_path, content, name, label_file=pd.DataFrame({"label": ["p"], "description": ["a letter"]}))


def test_an_id_of_two_different_rows_is_refused_and_one_of_copies_is_not(tmp_path):
    with pytest.raises(MlcllError, match="several different rows"):
        evidence(tmp_path, "id,label,answer\nb,p,yes\n", table=TABLE.assign(id="b"))
    assert evidence(tmp_path, "id,label,answer\nb,p,yes\n", table=pd.concat([TABLE, TABLE])).yes.sum() == 1


def test_each_option_of_a_prodigy_choice_is_an_answer(tmp_path):
    task = {"meta": {"id": "b"}, "options": [{"id": "p"}, {"id": "q"}], "accept": ["q"]}
    lines = "\n".join(json.dumps(task | {"answer": reply}) for reply in ("accept", "ignore", "reject"))
    yes, no = counts(evidence(tmp_path, lines, "a.jsonl", labels=["r"]))
    assert (yes[1], no[1], np.sum([yes, no])) == ([0, 1, 0], [1, 0, 0], 2)


def test_a_second_label_studio_annotation_counts_as_answers(tmp_path):
    annotations = [{"result": [{"type": "choices", "value": {"choices": choices}}]} for choices in (["p"], ["q"])]
    known = evidence(tmp_path, json.dumps([{"id": 9, "data": {"id": "d"}, "annotations": annotations}]), "a.json")
    assert known.audited.tolist() == [0, 0, 0, 1]
    assert known.answer_matrix()[3].tolist() == [0.5, 0.5]


def studio_export(**results):
    tasks = [{"data": {"id": name}, "annotations": [{"result": result}]} for name, result in results.items()]
    return json.dumps(tasks)


def choice(label, control="topic", kind="choices"):
    return {"type": kind, "from_name": control, "value": {kind: [label]}}


def test_a_label_studio_annotation_of_another_type_is_not_an_empty_set(tmp_path):
    export = studio_export(b=[choice("p"), choice("q")], d=[choice("p", kind="labels")])
    with pytest.warns(MlcllWarning, match="no `choices` or `taxonomy` result, and were left out"):
        known = evidence(tmp_path, export, "a.json")
    assert known.audited.tolist() == [0, 1, 0, 0]


def test_two_label_studio_controls_are_named(tmp_path):
    with pytest.warns(MlcllWarning, match="mood.*topic.* one list of labels"):
        known = evidence(tmp_path, studio_export(b=[choice("p"), choice("q", "mood")]), "a.json")
    assert known.answer_matrix()[1].tolist() == [1, 1]


def test_the_exports_of_other_tools(inputs):
    def read(name):
        return read_training_data(inputs / "clean.csv", FitOptions(id="id", ignore="not_about", answers=inputs / name))

    table, prodigy, studio = (
        read(f"answers{name}").table.evidence for name in (".csv", "-prodigy.jsonl", "-label-studio.json")
    )
    assert table.yes.sum() + table.no.sum() == 240
    assert counts(prodigy) == counts(table)
    assert (studio.audited.sum(), studio.kinds) == (40, {"audit"})


def test_label_columns_of_every_role():
    table = TABLE.assign(
        no=["p", "", "p;q;r", ""], has=["q", "", "", ""], all=["", "none", "", "p;q"], later=["r", "", "", "r"]
    )
    layout = FitOptions(id="id", not_labels="no", has_labels="has", true_labels="all", not_offered="later")
    known = read_training_data(table, layout).table.evidence
    assert (known.marks.sum(1).tolist(), known.named.nnz, known.audited.tolist()) == ([1, 0, 3, 0], 1, [0, 1, 0, 1])
    np.testing.assert_array_equal(known.answer_matrix()[[1, 3]], [[0, 0, 0], [1, 1, np.nan]])
    with pytest.raises(MlcllError, match=r"line 2: .*'p', which this row was not offered"):
        read_training_data(table.assign(later=["p", "", "", ""]), layout)
    offered = read_training_data(TABLE.assign(no="p", shown=["p;q", "", "p;r", ""]), FitOptions("no", offered="shown"))
    assert offered.table.evidence.offered().sum(1).tolist() == [2, 3, 2, 3]


def test_a_method_refuses_what_it_cannot_use_by_name():
    with pytest.raises(MlcllError, match="cannot use rows that were offered only some labels"):
        Tagger.fit(WEEKS, id="ticket", not_labels="not_about", not_offered="not_offered", method="mlknn")
    with pytest.raises(MlcllError, match="cannot use audited rows"):
        Tagger.fit(AUDITED, id="ticket", true_labels="about", method="fpml")


def test_a_late_label_is_allowed_for_whether_or_not_it_is_declared():
    def share(**flags):
        tagger = Tagger.fit(WEEKS, id="ticket", not_labels="not_about", check=False, **flags)
        return (
            tagger.predict(AUDITED)["labels"].str.contains("returns").sum()
            / AUDITED["about"].str.contains("returns").sum()
        )

    assert 0.3 < share(ignore="not_offered") < 2
    assert 0.3 < share(not_offered="not_offered") < 2


@pytest.mark.parametrize(
    "flags", [{"id": "ticket"}, {"ignore": "ticket"}, {"id": "ticket", "answers": EXAMPLES / "shipping/answers.csv"}]
)
def test_a_table_given_twice_is_the_table_given_once(flags):
    flags = flags | {"not_labels": "not_about", "not_offered": "not_offered", "check": False}
    once, twice = (Tagger.fit(pd.concat([WEEKS] * times), **flags) for times in (1, 2))
    pd.testing.assert_frame_equal(once.predict(AUDITED), twice.predict(AUDITED))
    assert "copies of others" in twice.summary


def test_one_label_can_be_learned_from_answers():
    answers = pd.DataFrame(
        {"id": AUDITED["ticket"], "label": "login", "answer": AUDITED["about"].str.contains("login")}
    )
    tagger = Tagger.fit(AUDITED[:150], id="ticket", ignore="about", answers=answers[:150])
    assert tagger.check.judge == "answers"
    assert tagger.check.beats_floor
    assert tagger.evaluate(AUDITED, answers=answers[150:]).overall["auc"].value > 0.85
