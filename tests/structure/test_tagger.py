"""Groups and parents, from the label file to questions, predictions and their evaluation."""

import json
from contextlib import closing

import numpy as np
import pandas
import pytest
from helpers import read_csv
from starlette.testclient import TestClient
from worlds import FILLER, WORDS

from mlcll import Asker, MlcllError, MlcllWarning, Tagger
from mlcll.asking.prompt import messages
from mlcll.asking.session import Session, open_log
from mlcll.asking.workspace import Workspace
from mlcll.evidence.label_edits import LabelEdit, edit_label_file
from mlcll.tagger.options import FitOptions
from mlcll.tagger.sets import SetChoice
from mlcll.web.service import Service
from mlcll.web.site import Site

pytestmark = pytest.mark.filterwarnings("ignore::mlcll.MlcllWarning")
TOPICS = "billing", "crash", "delivery", "login"
PARENTS = {"billing": "shop", "delivery": "shop", "crash": "app", "login": "app"}
LABEL_FILE = (
    "label,description,one_of,parent\n"
    + "".join(f"{name},{' or '.join(WORDS[name].split()[:2])},topic,{PARENTS[name]}\n" for name in TOPICS)
    + "shop,invoice or parcel,,\napp,crash or password,,\npraise,thanks or great,,\n"
)


def tickets(n_rows, seed=0, share_of_none=0.1):
    """Each row has one topic or none. `tags` leaves the parents out."""
    rng = np.random.default_rng(seed)
    topics = rng.choice(["", *TOPICS], n_rows, p=[share_of_none, *[(1 - share_of_none) / 4] * 4])
    tags = [[*filter(None, [topic]), *["praise"] * (rng.random() < 0.2)] for topic in topics]
    words = [
        [*rng.choice(FILLER.split(), 5), *(w for tag in row for w in rng.choice(WORDS[tag].split(), 2))] for row in tags
    ]
    columns = {"text": list(map(" ".join, words)), "tags": [";".join(row) or "none" for row in tags]}
    return pandas.DataFrame({"id": [f"t{seed}-{row}" for row in range(n_rows)], **columns})


def has(tags, label):
    return any(label in (tag, PARENTS.get(tag)) for tag in tags.split(";"))


@pytest.fixture
def labels(tmp_path):
    (path := tmp_path / "labels.csv").write_text(LABEL_FILE)
    return path


def fit(table, labels, **more):
    return Tagger.fit(table, id="id", label_file=labels, check=False, **more)


def assert_consistent(tags):
    for topic, parent in PARENTS.items():
        assert (tags[topic] <= tags[parent]).all()
    assert (tags[list(TOPICS)].sum(axis=1) <= 1 + 1e-5).all()
    for row in tags["labels"].str.split(";"):
        assert len(set(row) & set(TOPICS)) <= 1 and all(PARENTS.get(tag, tag) in row for tag in row)


def test_an_audited_row_has_its_parents_and_a_saved_model_keeps_the_structure(labels, tmp_path):
    tagger = fit(tickets(150), labels, true_labels="tags")
    assert "at most one label of each group: topic (4)" in tagger.summary and "--exclusive" not in tagger.summary
    tagger.save(tmp_path / "model")
    new = tickets(200, seed=1)
    for rule in ({}, {"threshold": 0.01}, {"top_k": 3}, {"sets": "f1"}):
        assert_consistent(Tagger.load(tmp_path / "model").predict(new, **rule))
    assert tagger.evaluate(new, true_labels="tags").per_label["shop"]["f1"] > 0.95


def test_where_the_child_is_unsure_the_parent_is_given_alone(labels):
    tagger = fit(tickets(300), labels, true_labels="tags")
    texts = [f"{first} {second}" for first in WORDS["billing"].split() for second in WORDS["delivery"].split()]
    tags = tagger.predict([*texts, "invoice refund"], threshold=0.8)["labels"].tolist()
    assert "shop" in tags[:-1] and tags[-1] == "shop;billing"


@pytest.mark.parametrize("share_of_none", [0.0, 0.6])
def test_how_often_a_row_has_none_is_learned(labels, share_of_none):
    tagger = fit(tickets(150, 0, share_of_none), labels, true_labels="tags")
    assert tagger.predict(tickets(400, 1, share_of_none))[list(TOPICS)].sum(axis=1).mean() == pytest.approx(
        1 - share_of_none, abs=0.08
    )


@pytest.mark.parametrize("kind", ["not_labels", "has_labels", "guesses", "feedback", "descriptions"])
def test_every_kind_of_evidence_gives_a_good_and_consistent_model(labels, kind):
    table, rng = tickets(400), np.random.default_rng(0)
    lacking = [
        rng.choice([label for label in (*TOPICS, "praise") if not has(tags, label)], 2, replace=False)
        for tags in table.tags
    ]
    columns = {
        "not_labels": list(map(";".join, lacking)),
        "has_labels": table.tags.replace("none", ""),
        "guesses": table.tags,
    }
    evidence = {kind: "said"} if kind in columns else {}
    if kind == "feedback":
        evidence = {kind: pandas.DataFrame({"id": table.id, "shown": "crash", "final": table.tags})}
    tagger = fit(
        table.drop(columns="tags").assign(**{"said": columns[kind]} if kind in columns else {}), labels, **evidence
    )
    new = tickets(300, seed=1)
    assert_consistent(tagger.predict(new))
    assert tagger.evaluate(new, true_labels="tags").groups["topic"].accuracy.value > (
        0.6 if kind == "descriptions" else 0.85
    )


@pytest.mark.parametrize("per_row", [1, 2])
def test_nothing_that_is_settled_is_asked(labels, per_row):
    table = tickets(40)
    tags = table.set_index("id").tags
    asker = Asker(table, id="id", label_file=labels, ignore="tags", per_row=per_row)
    settled = set()
    while questions := asker.questions(30):
        assert not settled & {(question.id, question.label) for question in questions}
        for question in questions:
            label, is_yes = question.label, has(tags[question.id], question.label)
            asker.answer(question, is_yes)
            follows = [topic for topic in TOPICS if PARENTS[topic] == label and not is_yes]
            follows += [*TOPICS, PARENTS[label]] if is_yes and label in TOPICS else []
            settled |= {(question.id, other) for other in (label, *follows)}
    assert len(asker._session.replies) < 0.9 * 40 * 7 == 0.9 * len(settled)
    assert not asker.search("invoice")
    assert [set(row.split(";")) - {""} for row in asker.labelled_table()["labels"]] == [
        {label for label in (*PARENTS, "shop", "app", "praise") if has(row, label)} for row in tags
    ]


def test_a_planned_question_is_dropped_once_an_answer_settles_it(labels):
    asker = Asker(tickets(30), id="id", label_file=labels, ignore="tags")
    session = asker._session
    session.dispatcher.plan(200)
    for question in asker.search("my", count=30, label="crash"):
        asker.answer(question, True)
    answered = {reply.row for reply in session.replies}
    asked = [item for screen in iter(session.dispatcher.take, []) for item in screen if item.row in answered]
    assert asked and {session.data.labels[item.label] for item in asked} <= {"shop", "praise"}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "shop,invoice or parcel,,",
            "shop,invoice or parcel,,billing",
            "line 2: the parents form a cycle: billing → shop → billing",
        ),
        ("praise,thanks or great,,", "praise,thanks or great,,praise", "line 8: the parents form a cycle"),
        (
            "topic,app",
            "topic,Team 7",
            "line 3: the parent 'Team 7' is not a label.*rename the column if it means something else",
        ),
        (
            "shop,invoice or parcel,,",
            "shop,invoice or parcel,Topic,",
            "line 2: 'billing' implies 'shop', so the two cannot both be",
        ),
    ],
)
def test_a_faulty_label_file_is_reported_with_its_line(labels, old, new, message):
    labels.write_text(LABEL_FILE.replace(old, new))
    with pytest.raises(MlcllError, match=f"labels.csv, {message}"):
        fit(tickets(20), labels, ignore="tags")


@pytest.mark.parametrize(
    ("tags", "lacks", "message"),
    [
        ("crash;login", "", "has both 'crash' and 'login' but these"),
        ("crash", "app", "has 'crash', which implies 'app', but lacks 'app'"),
    ],
)
def test_a_row_that_contradicts_the_structure_is_reported_with_its_line(labels, tmp_path, tags, lacks, message):
    table = tickets(20).assign(lacks="")
    table.loc[[4, 9], ["tags", "lacks"]] = tags, lacks
    table.to_csv(tmp_path / "rows.csv", index=False)
    with pytest.raises(MlcllError, match=f"rows.csv, line 6: the row {message}.*1 more rows"):
        fit(tmp_path / "rows.csv", labels, true_labels="tags", not_labels="lacks")


def test_one_persons_contradicting_answers_are_warned_of_and_two_peoples_are_not(labels, tmp_path, recwarn):
    answers = tmp_path / "answers.csv"
    lines = "id,label,answer,source\nt0-1,praise,no,a\nt0-2,crash,yes,a\nt0-2,login,yes,{}\n"
    answers.write_text(lines.format("b"))
    fit(tickets(20), labels, ignore="tags", answers=answers)
    assert not [warning for warning in recwarn if "exclude" in str(warning.message)]
    answers.write_text(lines.format("a"))
    with pytest.warns(MlcllWarning, match="answers.csv, line 4: by these answers the row has both 'crash' and 'login'"):
        fit(tickets(20), labels, ignore="tags", answers=answers)


@pytest.mark.parametrize(
    "edit",
    [
        LabelEdit("rename", ["shop"], ["store"]),
        LabelEdit("retire", ["shop"]),
        LabelEdit("merge", ["billing", "delivery"], ["orders"]),
        LabelEdit("merge", ["billing", "crash"], ["trouble"]),
        LabelEdit("merge", ["shop", "app"], ["product"]),
        LabelEdit("split", ["billing"], ["invoices", "refunds"]),
    ],
    ids=lambda edit: f"{edit.action} {edit.labels}",
)
def test_the_structure_follows_changes_of_labels(labels, edit):
    edit_label_file(labels, edit, [], None)
    tagger = fit(tickets(150), labels, true_labels="tags")
    structure, tags = tagger._model.structure, tagger.predict(tickets(100, seed=1), threshold=0.05)
    parents = {tagger.labels[j]: tagger.labels[parent] for j, parent in enumerate(structure.parents) if parent >= 0}
    assert parents["login"] == ("product" if "product" in edit.names else "app")
    assert parents.get("delivery", parents.get("orders")) == {"rename": "store", "retire": None}.get(
        edit.action, parents["login"] if "product" in edit.names else "shop"
    )
    assert all((tags[child] <= tags[parent]).all() for child, parent in parents.items())
    assert (tags[list(tagger.labels)].to_numpy() @ structure.members <= 1 + 1e-5).all()


def test_the_commands_suggest_the_flag_take_it_and_report_confusions(cli, tmp_path):
    for name, seed in (("rows.csv", 0), ("new.csv", 1)):
        table = tickets(150, seed)
        table["tags"] = table.tags.str.replace(";praise", "").replace("praise", "none")
        table.loc[table.index[table.tags == "crash"][: 3 * seed], "tags"] = "login"
        table.to_csv(tmp_path / name, index=False)
    flags = tmp_path / "rows.csv", "--id", "id", "--true-labels", "tags", "--no-check", "--out", tmp_path / "model"
    assert (
        "give --exclusive" in cli("fit", *flags)[1] and "give --exclusive" not in cli("fit", *flags, "--exclusive")[1]
    )
    cli("predict", tmp_path / "model", tmp_path / "new.csv", "--threshold", "0", "--out", tmp_path / "tags.csv")
    assert all(row["labels"] in TOPICS for row in read_csv(tmp_path / "tags.csv"))
    evaluate = "evaluate", tmp_path / "model", tmp_path / "new.csv", "--true-labels", "tags"
    assert "login taken for crash: 3" in cli(*evaluate)[1]
    group = json.loads(cli(*evaluate, "--json")[1])["groups"]["labels"]
    assert (
        0.9 < group["accuracy"]["value"] < 0.99
        and {"true": "login", "predicted": "crash", "rows": 3} in group["confusions"]
    )


@pytest.mark.parametrize("exclusive", [False, True])
def test_progress_suggests_the_flag_until_it_is_given(tmp_path, exclusive):
    table = tickets(150)
    table["tags"] = table.tags.str.replace(";praise", "").replace("praise", "none")
    options = FitOptions(id="id", true_labels="tags", answers=tmp_path / "log.csv", exclusive=exclusive)
    with closing(open_log(options)) as log:
        workspace = Workspace(lambda: Session(table, options, log, 0))
        with TestClient(Site(workspace, "key").app, base_url="http://127.0.0.1/key/") as client:
            page = client.get("progress").text
        workspace.stop()
    assert ("give --exclusive" in page) != exclusive


def test_the_server_gives_consistent_sets_under_every_rule(labels):
    tagger = fit(tickets(100), labels, true_labels="tags")
    structure = tagger._model.structure
    with TestClient(Service(tagger._model, SetChoice(), 10**6, 100).app) as client:
        for rule in ({}, {"threshold": 0}, {"top_k": 3}, {"sets": "f1"}, {"sets": "hamming", "top_k": 1}):
            rows = client.post("/predict", json={"rows": tickets(30, 1).text.tolist(), **rule}).json()["rows"]
            sets = np.array([np.isin(tagger.labels, row["labels"]) for row in rows])
            assert sets.any() and (structure.with_ancestors(sets) == sets).all()
            assert (sets @ structure.members <= 1).all()


def test_rows_with_several_labels_get_no_suggestion():
    assert "--exclusive" not in Tagger.fit(tickets(150), id="id", true_labels="tags", check=False).summary


def test_another_methods_sets_are_consistent_too(labels):
    table = tickets(100)
    table["lacks"] = [
        next(label for label in np.roll([*TOPICS, "shop", "app", "praise"], row) if not has(tags, label))
        for row, tags in enumerate(table.tags)
    ]
    tagger = fit(table, labels, ignore="tags", not_labels="lacks", method="mlknn", trust_marks=True)
    for row in tagger.predict(table, top_k=4)["labels"].str.split(";"):
        assert len(set(row) & set(TOPICS)) <= 1 and all(PARENTS.get(tag, tag) in row for tag in row)


def test_a_language_model_is_told_the_structure(labels):
    questions = Asker(tickets(20), id="id", label_file=labels, ignore="tags", per_row=7).search("my", count=1)
    chat = messages(questions)
    assert "At most one of billing, crash, delivery, login applies." in chat[0]["content"]
    assert "A text with crash or login has app too." in chat[0]["content"]
    assert json.loads(chat[2]["content"]) == {"labels": ["delivery", "shop"]}
