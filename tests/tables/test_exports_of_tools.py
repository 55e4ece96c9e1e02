"""What trackers, survey tools, mail programs and dataset hubs export."""

import json
import pickle
import re
import sqlite3
import unicodedata
from contextlib import closing

import numpy as np
import pandas
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlcll import MlcllError, MlcllWarning, Tagger
from mlcll.evidence.label_column import LabelColumn, LabelRules
from mlcll.features.dates import are_dates
from mlcll.features.quoted_mail import own_words
from mlcll.tables.cells import tidy
from mlcll.tagger.fitting import FitOptions, read_training_data

pytestmark = pytest.mark.filterwarnings("ignore::mlcll.MlcllWarning")


@pytest.fixture
def exports(inputs, monkeypatch):
    monkeypatch.chdir(inputs / "exports")


def audit(table, column="tags", **options):
    data = read_training_data(table, FitOptions(true_labels=column, **{"id": "id"} | options))
    return data.labels, data.table.evidence.audit.toarray().tolist()


def saved(path, text):
    path.write_text(text, encoding="utf-8")
    return path


@pytest.mark.parametrize(
    ("name", "column", "options"),
    [
        ("hf.parquet", "labels", {}),
        ("hf.parquet", "labels", {"label_file": "labels.csv"}),
        ("argilla_discarded.parquet", "topics.responses", {}),
        ("qualtrics.csv", "Q2", {"id": "ResponseId", "label_separator": ","}),
        ("qualtrics_two_rows.csv", "Q2", {"id": "ResponseId", "label_separator": ","}),
        ("jira.csv", "Labels", {"id": "Issue key"}),
    ],
)
def test_an_export_has_the_labels_of_the_plain_table(exports, name, column, options):
    assert audit(name, column, **options) == audit("plain.csv")


@pytest.mark.parametrize("separator", [None, ","])
def test_a_forms_choices_are_found_whole(exports, separator):
    _, sets = audit("forms.csv", "topics", label_file="forms_labels.csv", label_separator=separator)
    assert sorted(zip(*sets, strict=True)) == sorted(zip(*audit("plain.csv")[1], strict=True))
    with pytest.raises(MlcllError, match="--label-file"):
        audit("forms.csv", "topics", label_separator=separator)


@given(st.lists(st.sampled_from(["a, b", "c (d,e)", "f; g", "h"]), unique=True), st.sampled_from([",", ", ", ";"]))
def test_known_labels_may_hold_any_separator(chosen, joint):
    rules = LabelRules(known=["a, b", "c (d,e)", "f; g", "h"])
    assert LabelColumn([joint.join(chosen)], rules, None).lists() == [chosen]


@pytest.mark.parametrize(
    ("name", "said"), [("quoted", "119 texts quote"), ("leak", "gives the"), ("dates", "not used")]
)
def test_what_misleads_is_left_out_and_named(exports, name, said):
    tagger = Tagger.fit(f"{name}.csv", id="id", true_labels="tags", check=False)
    assert said in tagger.summary
    assert tagger.evaluate(f"{name}_new.csv", true_labels="tags").overall["micro_f1"] > 0.88
    if name == "dates":
        assert set(tagger.predict("dates_blank.csv")["labels"]) == {""}


def test_each_argilla_response_is_one_persons_answers(exports, tmp_path):
    def answers(table, **options):
        evidence = read_training_data(table, FitOptions(id="id", **options)).table.evidence
        return evidence.yes.toarray().tolist(), evidence.no.toarray().tolist()

    expected = answers("plain.csv", ignore="tags", answers="argilla_as_answers.csv")
    frame = pandas.read_parquet("argilla.parquet")
    frame.to_csv(tmp_path / "as_numpy_prints_it.csv", index=False)
    pandas.DataFrame(pyarrow.parquet.read_table("argilla.parquet").to_pydict()).to_csv(tmp_path / "as_lists.csv")
    for table in "argilla.parquet", frame, *tmp_path.glob("*.csv"):
        assert answers(table, true_labels="topics.responses") == expected
    tagger = Tagger.fit("plain_new.csv", id="id", true_labels="tags", check=False)
    assert re.match(r"29\d\d answers", str(tagger.evaluate("argilla.parquet", true_labels="topics.responses")))
    with pytest.raises(MlcllError, match=r"line 2: .* holds several lists"):
        audit(frame.rename(columns={"topics.responses": "tags"}))
    with pytest.raises(MlcllError, match="each person's response apart"):
        answers(frame, has_labels="topics.responses")


def test_responses_to_a_question_of_one_label():
    responses = {
        "q.responses": [["a", "b", "b"], None],
        "q.responses.status": [["draft", "submitted", "submitted"], None],
    }
    frame = pandas.DataFrame({"id": [1, 2], "x": [1, 2], "q.suggestion": ["a", "b"], **responses})
    data = read_training_data(frame, FitOptions(id="id", true_labels="q.responses", labels=["a", "b"]))
    assert (data.table.evidence.yes.toarray().tolist(), len(data.frame.columns)) == ([[0, 2], [0, 0]], 1)


@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: [f], lambda f: {"_type": "Sequence", "feature": f}])
def test_class_numbers_get_their_names_from_the_schema(tmp_path, wrap):
    feature = wrap({"_type": "ClassLabel", "names": ["b", "a"]})
    values = [0, 1, -1] if "names" in feature else [[0], [1], None]
    metadata = {"huggingface": json.dumps({"info": {"features": {"tags": feature}}})}
    table = pyarrow.table({"id": [1, 2, 3], "x": [1, 2, 3], "tags": values}, metadata=metadata)
    pyarrow.parquet.write_table(table, tmp_path / "t.parquet")
    assert audit(tmp_path / "t.parquet") == (("a", "b"), [[False, True], [True, False], [False, False]])


def test_repeated_columns_are_one_list_only_if_they_look_like_one(tmp_path):
    rows = "1,no way in,,a,b\n2,my card,is late again,b,\n"
    path = saved(tmp_path / "t.csv", f"id,Comment,Comment,tags,tags\n{rows}id,Comment,Comment,tags,tags\n")
    assert audit(path, label_separator=",") == (("a", "b"), [[True, True], [False, True]])
    frame = read_training_data(path, FitOptions(id="id", true_labels="tags")).frame
    assert frame.texts[0].tolist() == ["no way in", "my card is late again"]
    two_people = saved(tmp_path / "two.csv", "id,x,tags,tags\n1,1,a,a\n2,2,b,\n")
    with pytest.raises(MlcllError, match="two columns named 'tags'"):
        audit(two_people)
    assert read_training_data(two_people, FitOptions(id="id", ignore="tags"), may_be_empty=True).frame.shape == (2, 1)


@pytest.mark.parametrize(
    "second",
    ["ID de réponse,Quand,Thèmes", ",Open-Ended Response,Response", "1,Start Date,Which?"],
)
def test_a_surveys_second_header_is_no_row(tmp_path, second):
    path = saved(tmp_path / "t.csv", f"ResponseId,StartDate,tags\n,,\n{second}\nR_1,x,a\nR_2,y,b\n")
    pandas.read_csv(path).to_excel(tmp_path / "t.xlsx", index=False)
    for table in path, tmp_path / "t.xlsx":
        assert audit(table, id="ResponseId") == (("a", "b"), [[True, False], [False, True]])


def test_tables_may_differ_in_the_columns_that_are_not_used():
    first = pandas.DataFrame({"id": [1], "x": [1], "tags": ["a"]})
    later = pandas.DataFrame({"note": ["hm"], "id": [2], "x": [2], "tags": ["b"]})
    for tables in [first, later], [later, first]:
        assert audit(tables, ignore="note")[0] == ("a", "b")
    with pytest.warns(MlcllWarning, match="left out the columns that DataFrame lacks: 'note'"):
        assert audit([first, later])[0] == ("a", "b")
    with pytest.raises(MlcllError, match="has no column 'nose'"):
        audit([first, later], ignore="nose")


@pytest.mark.parametrize("labels", [[], ["a", "b"]])
@pytest.mark.parametrize(
    "text",
    [
        "id;a;b\n1;1,0;0,0\n2;0,0;1,0\n3;1,0;0,0\n",
        "id;a;b;remark\n1;1,0;0,0;\n2;0,0;1,0;\n3;1,0;0,0;\n",
        "id;label;answer;why\n1;a;1,0;so, so, so\n2;b;1,0;no, no, no\n3;a;1,0;so, so, no\n",
        'id,model,remarks\n1,a,"not sure, [really"\n2,b,\n3,a,see the ticket\n',
        "id,labels,confidence\n1,a,0.9\n2,b,0.5\n3,a,0.7\n",
    ],
)
def test_guesses_with_decimal_commas_or_remarks(tmp_path, text, labels):
    table = pandas.DataFrame({"id": [1, 2, 3], "x": [1, 2, 3]})
    data = read_training_data(table, FitOptions(id="id", guesses=saved(tmp_path / "g.csv", text), labels=labels), True)
    (guesses,) = data.table.evidence.guesses
    assert (data.labels, (guesses.cells.toarray() == 2).tolist()) == (("a", "b"), [[1, 0], [0, 1], [1, 0]])


def test_a_bad_probability_is_named_and_becomes_no_label(tmp_path):
    guesses = saved(tmp_path / "g.csv", "id,a,b\n1,0.1,0.9\n2,about 0.9,0.2\n3,0.3,0.5\n")
    with pytest.raises(MlcllError, match=r"g\.csv, line 3: 'about 0\.9'"):
        read_training_data(pandas.DataFrame({"id": [1, 2, 3], "x": [1, 2, 3]}), FitOptions(id="id", guesses=guesses))


def test_a_database_or_another_file_that_is_no_table_is_called_by_its_name(cli, tmp_path):
    with closing(sqlite3.connect(tmp_path / "t.db")) as database:
        database.execute("CREATE TABLE tickets (id, tags)")
    (tmp_path / "t.pkl").write_bytes(pickle.dumps([1, 2]))
    pandas.DataFrame({"tags": ["a"]}).to_feather(tmp_path / "t.csv")
    for name, cause in ("t.db", "SQLite database. Export a table"), ("t.pkl", "pickle"), ("t.csv", "Feather"):
        status, _, error = cli("fit", tmp_path / name, "--true-labels", "tags", "--out", tmp_path / "m")
        assert (status, cause in error, "encoding" in error) == (2, True, False)


@pytest.mark.parametrize(
    "form",
    [
        "%a, %d %b %Y %H:%M:%S +0000",
        "%A, %B %dth %Y at %I:%M %p",
        "%d/%b/%y %I:%M %p",
        "%a %b %d %Y %H:%M:%S GMT+0100 (Central European Time)",
        "martes, %d de febrero de %Y",
        "%Y年%m月%d日 %H:%M",
        "%B %Y",
    ],
)
def test_dates_in_any_words_are_no_text(form):
    dates = {time.strftime(form).lower() for time in pandas.date_range("2025-01-01", periods=300, freq="31h")}
    assert are_dates(dates | {"unknown"})
    assert not are_dates({f"my transfer never arrived, sent {date}" for date in dates})


MESSAGE = "My card has not come.\nPlease send another."


@pytest.mark.parametrize(
    "mail",
    [
        f"{MESSAGE}\n\n-- \nA customer\n\nOn Mon, 3 Mar 2025, Desk <desk@example.com> wrote:\n> fees",
        f"{MESSAGE}\r\n\r\n-----Original Message-----\r\nFrom: Desk\r\nSent: Monday\r\n\r\nfees",
        f"{MESSAGE}\n\nVon: Desk\nGesendet: Montag\nBetreff: fees\n\n" + "fees\n" * 200,
        f"On Monday, Desk wrote:\n> fees\n{MESSAGE.replace('.', '.' + chr(10) + '> more fees' + chr(10), 1)}",
    ],
)
def test_a_message_is_read_without_what_it_quotes(mail):
    assert tidy(own_words(mail)) == tidy(MESSAGE)


@pytest.mark.parametrize(
    "text",
    [
        MESSAGE,
        f"FYI\n\nOn Monday, Desk wrote:\n> {tidy(MESSAGE)}",
        f"A new form came in\nDate: today\nSubject: card\n{MESSAGE}",
    ],
)
def test_a_text_that_needs_all_its_lines_keeps_them(text):
    assert own_words(text) is None


@pytest.mark.parametrize("topic_is_quoted", [False, True])
def test_the_evidence_decides_whether_quoted_mail_is_read(worlds, tmp_path, topic_is_quoted):
    world, noise = worlds(200), worlds(200, seed=1).table.text
    parts = (noise, world.table.text) if topic_is_quoted else (world.table.text, noise)
    table = world.table.assign(text=parts[0] + "\n\nOn Monday, Desk wrote:\n> " + parts[1])
    tags = [world.whole_set(row) or "none" for row in table.id]
    Tagger.fit(table.assign(tags=tags)[:120], id="id", true_labels="tags", check=False).save(tmp_path / "m")
    tagger = Tagger.load(tmp_path / "m")
    as_read = table if topic_is_quoted else world.table
    assert tagger._model.recipe.unquoted == (() if topic_is_quoted else ("text",))
    np.testing.assert_array_equal(tagger.predict(table), tagger.predict(as_read))
    assert [row.reasons for row in tagger.explain(table[:3]).rows] == [
        row.reasons for row in tagger.explain(as_read[:3]).rows
    ]


def test_a_long_run_of_accents_is_cut_before_it_is_sorted():
    text = tidy("x" + "\u0316\u0301" * 40_000 + " café")
    assert (sum(map(bool, map(unicodedata.combining, text))), text[-5:]) == (30, " café")
