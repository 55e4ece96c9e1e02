"""Labels that are renamed, merged, split and retired, and rows that come, go and change."""

import random
import tempfile
from pathlib import Path

import numpy as np
import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlcll import Asker, MlcllError, Tagger
from mlcll.evidence.label_edits import LabelEdit, edit_label_file
from mlcll.tagger.fitting import read_training_data
from mlcll.tagger.options import FitOptions

pytestmark = pytest.mark.filterwarnings("ignore::mlcll.MlcllWarning")
TABLE = pandas.DataFrame({"id": range(8), "text": [f"some words about thing {letter}" for letter in "abcdefgh"]})


def known(table=TABLE, **keywords):
    data = read_training_data(table, FitOptions(id="id", **keywords), may_be_empty=True)
    yes, no = data.table.evidence.answer_counts()
    cells = ((counts.nonzero(), word) for counts, word in ((yes, True), (no, False)))
    return {(row, data.labels[j], word) for positions, word in cells for row, j in zip(*positions, strict=True)}, data


def answers(text):
    lines = [(int(code[0]), code[1], code[2] == "+") for code in text.split()]
    return pandas.DataFrame(lines, columns=["id", "label", "answer"])


def labels(**formerly):
    return pandas.DataFrame({"label": list(formerly), "formerly": list(formerly.values())})


@pytest.mark.parametrize(
    ("today", "said", "holds", "unsure"),
    [
        ({"b": "a"}, "0a+ 1a- 2b-", "0b+ 1b- 2b-", []),
        ({"c": "a;b"}, "0a+ 1a- 2a- 2b- 3a- 3b+", "0c+ 2c- 3c+", []),
        ({"a": "a;b"}, "0b+ 1a- 2a- 2b-", "0a+ 2a-", []),
        ({"b": "a", "c": "a"}, "0a+ 1a-", "1b- 1c-", [(0, 0), (0, 1)]),
        ({"a": "", "b": "a"}, "0a+ 1a-", "1a- 1b-", [(0, 0), (0, 1)]),
    ],
)
def test_exactly_what_still_holds_is_kept(today, said, holds, unsure):
    found, data = known(label_file=labels(**today), answers=answers(said))
    assert found == set(answers(holds).itertuples(index=False, name=None))
    assert data.judgements.unsure == unsure


def test_the_tables_own_columns_follow_the_labels():
    table = TABLE.assign(lacks=["a", "a;b", "s"] + [""] * 5, whole=[""] * 6 + ["a", "s;b"], guess=["s", "a"] * 4)
    columns = {"not_labels": "lacks", "true_labels": "whole", "guesses": "guess"}
    found, data = known(table, label_file=labels(m="a;b", x="s", y="s"), **columns)
    assert data.table.mask[:3].tolist() == [[0, 0, 0], [1, 0, 0], [0, 1, 1]]
    assert found == {(6, "m", True), (6, "x", False), (6, "y", False), (7, "m", True)}
    assert data.parts.record.labels == ("a", "b", "x", "y")
    guesses = data.parts.apportioned(np.tile([0.1, 0.1, 0.5, 1e-6], (8, 1))).evidence.guesses[0]
    assert guesses.on_rows(np.arange(2)).toarray() == pytest.approx(np.array([[1, 0, 2, 1], [2, 0, 1, 1]]), abs=1e-4)


STEP = st.tuples(st.sampled_from(["rename", "merge", "split", "retire", "add"]), st.booleans(), st.booleans())


@pytest.mark.slow
@settings(max_examples=30)
@given(st.lists(STEP, min_size=1, max_size=6), st.integers(0, 99))
def test_no_kept_answer_is_false_and_the_order_of_the_log_does_not_matter(steps, seed):
    rng, names = random.Random(seed), (f"n{number}" for number in range(99))

    def some_rows():
        return {row for row in range(8) if rng.random() < 0.4}

    truth = {next(names): some_rows() for _ in range(4)}
    with tempfile.TemporaryDirectory() as folder:
        file, log = Path(folder, "labels.csv"), Path(folder, "log.csv")
        file.write_text("label\n" + "\n".join(truth))

        def ask(count):
            with Asker(TABLE, id="id", label_file=file, answers=log) as asker:
                for question in asker.questions(count or 1)[:count]:
                    asker.answer(question, int(question.id) in truth[question.label])

        ask(20)
        for action, keeps_name, is_answered in steps:
            if len(truth) < 3:
                action = "add"
            old = rng.sample(sorted(truth), {"add": 0, "merge": 2}.get(action, 1))
            new = [next(names) for _ in range({"retire": 0, "split": 2}.get(action, 1))]
            new[:1] = old[:1] if keeps_name and action in ("merge", "split") else new[:1]
            rows, part = set().union(*map(truth.pop, old)), some_rows()
            sets = {"add": [part], "split": [rows & part, rows - part]}.get(action, [rows])
            truth |= zip(new, sets, strict=False)
            before = known(label_file=file, answers=log)[0]
            edit_label_file(file, LabelEdit(action, old, new), [], None)
            ask(8 * is_answered)
            kept = known(label_file=file, answers=log)[0]
            assert all((row in truth[label]) == word for row, label, word in kept)
            carried = {"rename": (True, False), "merge": (True,), "split": (False,)}.get(action, ())
            assert {answer for answer in before if answer[1] not in old} <= kept
            assert {(r, name, w) for r, label, w in before if label in old and w in carried for name in new} <= kept
        header, *lines = log.read_text().splitlines()
        log.write_text("\n".join([header, *rng.sample(lines, len(lines)), ""]))
        assert known(label_file=file, answers=log)[0] == kept


def test_the_yeses_of_a_split_label_are_asked_first(world):
    with Asker(world.path, **world.keywords) as asker:
        asked = [question for question in asker.questions(60) if question.label == "billing"]
        for question in asked:
            asker.answer(question, world.truth.at[question.id, "billing"])
    edit_label_file(world.keywords["label_file"], LabelEdit("split", ["billing"], ["bill", "refund"]), [], None)
    yeses = {
        (question.id, label)
        for question in asked
        if world.truth.at[question.id, "billing"]
        for label in ("bill", "refund")
    }
    with Asker(world.path, **world.keywords) as asker:
        assert {(question.id, question.label) for question in asker.questions(len(yeses))} == yeses != set()


def test_a_merge_can_be_taken_back(tmp_path):
    (log := tmp_path / "log.csv").write_text("id,label,answer\n0,a,no\n1,b,yes\n")
    for today in ({"a": "a;b"}, {"a": "", "b": ""}):
        Asker(TABLE, id="id", label_file=labels(**today), answers=log).close()
    assert known(label_file=labels(a="", b=""), answers=log)[0] == {(0, "a", False), (1, "b", True)}


@pytest.mark.parametrize(
    ("table", "label_file"), [("weeded_pool.csv", "labels.csv"), ("pool.csv", "retired_labels.csv")]
)
def test_answers_about_what_is_gone_stop_a_fit_or_are_left_out(cli, inputs, tmp_path, table, label_file):
    flats = inputs / "flats"
    command = "fit", flats / table, "--id", "id", "--label-file", flats / label_file, "--answers", flats / "answers.csv"
    status, _, error = cli(*command, "--out", tmp_path / "model")
    assert (status, "answers.csv, line" in error, "--skip-unknown" in error) == (2, True, True)
    said, rows, today = (pandas.read_csv(flats / name) for name in ("answers.csv", table, label_file))
    gone = (~said.id.isin(rows.id) | ~said.label.isin(today.label)).sum()
    status, out, _ = cli(*command, "--skip-unknown", "--no-check", "--out", tmp_path / "model")
    assert (status, f"{gone} judgements about" in out, f"{len(said) - gone} answers" in out) == (0, True, True)


@pytest.mark.parametrize("by_sheet", [False, True])
def test_an_id_that_means_another_row_now_is_noticed(cli, world, tmp_path, by_sheet):
    files = [world.log]
    if by_sheet:
        cli("ask", *world.flags, "--count", 30, "--out", tmp_path / "sheet.csv")
        files.append(pandas.read_csv(tmp_path / "sheet.csv").assign(answer="no"))
    else:
        with Asker(world.path, **world.keywords) as asker:
            for question in asker.questions(30):
                asker.answer(question, False)
    keywords = {"label_file": world.labels, "answers": files}
    resaved = world.table.assign(text=world.table.text.str.upper() + " ", added="x")[::-1]
    assert len(known(resaved, **keywords)[0]) == 30
    shifted = world.table.assign(text=np.roll(world.table.text, 1))
    with pytest.raises(MlcllError, match=r"line \d+: the row with the id .* has changed.*--skip-unknown"):
        Tagger.fit(shifted, id="id", **keywords)
    assert not known(shifted, skip_unknown=True, **keywords)[0]


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (LabelEdit("rename", ["a"], ["B"]), "is, or was, the name of another"),
        (LabelEdit("merge", ["a", "a"], ["c"]), "2 or more different labels"),
        (LabelEdit("add", [], ["x;y"]), "cannot be a label"),
        (LabelEdit("retire", ["z"]), "unknown label"),
    ],
)
def test_a_bad_edit_changes_nothing(tmp_path, edit, cause):
    (file := tmp_path / "labels.csv").write_text("label\na\nb\n")
    with pytest.raises(MlcllError, match=cause):
        edit_label_file(file, edit, ["a", "b"], None)
    assert file.read_text() == "label\na\nb\n"


def test_an_edit_keeps_other_columns_and_text_stays_text(tmp_path):
    (file := tmp_path / "labels.csv").write_text("Label;Description;owner\na;one;desk 1\nb;two;desk 2\n")
    edit_label_file(file, LabelEdit("rename", ["a"], ["=é"]), ["a", "b"], None)
    lines = ["Label;Description;owner;formerly", "'=é;one;desk 1;a", "b;two;desk 2;"]
    assert file.read_text(encoding="utf-8-sig").splitlines() == lines


HEADER = "This message is meant for the addressee alone. " * 8


@pytest.mark.parametrize("by_sheet", [False, True])
@pytest.mark.parametrize("layout", ["header", "column", "cyrillic"])
def test_what_all_rows_share_hides_no_renumbering(cli, world, tmp_path, by_sheet, layout):
    cyrillic = str.maketrans("abcdefghijklmnopqrstuvwxyz", "".join(map(chr, range(0x430, 0x44A))))
    texts = world.table.text.str.translate(cyrillic) if layout == "cyrillic" else world.table.text
    table = world.table.assign(footer=HEADER) if layout == "column" else world.table.assign(text=HEADER + texts)
    table.to_csv(world.path, index=False)
    answers = world.log
    if by_sheet:
        cli("ask", *world.flags, "--count", 30, "--out", tmp_path / "sheet.csv")
        answers = pandas.read_csv(tmp_path / "sheet.csv").assign(answer="no")
    else:
        with Asker(world.path, **world.keywords) as asker:
            for question in asker.questions(30):
                asker.answer(question, False)
    assert len(known(table, label_file=world.labels, answers=answers)[0]) == 30
    with pytest.raises(MlcllError, match="has changed"):
        known(table.assign(text=np.roll(table.text, 1)), label_file=world.labels, answers=answers)
