import io
import threading
from contextlib import closing, contextmanager

import numpy as np
import pandas
import pytest

from mlcll import Tagger
from mlcll.asking.session import Session, open_log
from mlcll.asking.workspace import Workspace
from mlcll.evidence.answers import read_answers
from mlcll.features.pictures import PictureEncoder
from mlcll.tagger.options import FitOptions

pytest.importorskip("starlette", reason="needs the ask extra")
pytestmark = pytest.mark.filterwarnings("ignore::mlcll.MlcllWarning")
ADDRESS = "http://127.0.0.1:8377"  # a name only: the test client calls the app in this process


@contextmanager
def served(world, **keywords):
    from starlette.testclient import TestClient

    from mlcll.web.site import Site

    layout = FitOptions(**world.keywords, **keywords)
    with closing(open_log(layout)) as log:
        workspace = Workspace(lambda: Session(world.path, layout, log, 0))
        with TestClient(Site(workspace, "s3cret").app, base_url=f"{ADDRESS}/s3cret/") as made:
            made.session, made.refitter = workspace.session, workspace.refitter
            yield made
        workspace.stop()


@pytest.fixture
def client(world):
    world.table.assign(text=world.table.text + " <i>x</i>").to_csv(world.path, index=False)
    with served(world) as made:
        yield made


def first(response):
    screen = response.json()["screen"]
    return {"id": screen["id"], "cells": screen["cells"]} | screen["questions"][0]


def take(client):
    return first(client.post("/next", json={}))


def answer(client, question, word, **more):
    body = {key: question[key] for key in ("id", "label", "one_in")}
    return client.post("/answer", json=body | {"answer": word} | more)


def logged(world):
    return read_answers([world.log], "id")[0].answers


def test_two_tabs_get_different_questions_and_a_closed_tabs_comes_back(client):
    one, other = take(client), take(client)
    assert (one["id"], one["label"]) != (other["id"], other["label"])
    client.post("/give-back", json={"id": one["id"], "label": one["label"]})
    assert take(client) == one


def test_a_resent_answer_counts_once(client, world):
    question = take(client)
    assert [answer(client, question, "yes", request="a").json()["answers"] for _ in range(2)] == [1, 1]
    assert len(logged(world)) == 1


def test_answers_are_taken_while_a_refit_is_stuck(client, world, monkeypatch):
    entered, released = threading.Event(), threading.Event()
    monkeypatch.setattr(client.session.fitting, "refit", lambda: (entered.set(), released.wait(60)))
    client.refitter.catch_up(0)
    assert entered.wait(60)
    question = take(client)
    for _ in range(250):  # more than were planned
        question = first(answer(client, question, "no", next=True))
    assert (len(logged(world)), client.refitter.refits) == (250, 0)
    released.set()


def test_a_failed_refit_is_shown_and_loses_nothing(client, world, monkeypatch):
    monkeypatch.setattr(client.session.fitting, "refit", lambda: 1 / 0)
    client.refitter.catch_up(60)
    assert "ZeroDivisionError" in client.get("/progress").text
    assert answer(client, take(client), "yes").status_code == 200


@pytest.mark.slow
def test_progress_shows_the_curve_and_offers_the_model(client, world, tmp_path):
    for _ in range(130):
        question = take(client)
        answer(client, question, "yes" if world.truth.at[question["id"], question["label"]] else "no")
    assert client.refitter.catch_up(60, with_review=True)
    page = client.get("/progress?page=999").text
    assert "130 answers" in page
    assert "Page 6 of 6" in page
    assert page.count("<polyline") == 2
    assert "&lt;i&gt;x" in page
    assert "<i>" not in page
    (path := tmp_path / "model.mlcll").write_bytes(client.get("/model").content)
    tags = pandas.read_csv(io.BytesIO(client.get("/predictions").content))
    assert tags.billing.to_numpy() == pytest.approx(Tagger.load(path).predict(world.path).billing, abs=1e-3)
    assert ((tags.billing > 0.5) == world.truth.billing.to_numpy()).mean() > 0.9


@pytest.mark.parametrize("site", ["same-site", "cross-site"])
def test_other_sites_are_refused(client, world, site):
    question, headers = take(client), {"sec-fetch-site": site}
    assert client.post("/answer", json=question | {"answer": "yes"}, headers=headers).status_code == 403
    assert client.get("/predictions", headers=headers).status_code == 403
    assert not logged(world)


def test_the_page_works_under_any_name_and_prefix(client, world):
    headers, address = {"host": "tools.example", "origin": "https://tools.example"}, f"{ADDRESS}/team/tags/s3cret"
    assert client.get(address, follow_redirects=False).headers["location"] == "s3cret/"
    assert "data-needs-name" in client.get(f"{address}/", headers=headers).text
    assert "data-needs-name" not in client.get("/").text
    assert client.get(f"{address}/static/ask.js").status_code == 200
    client.post(f"{address}/answer", json=take(client) | {"answer": "yes", "source": "desk 2"}, headers=headers)
    assert [line.source for line in logged(world)] == ["desk 2"]


def test_the_labelled_table_never_has_a_label_that_was_refused(client, world):
    row = world.truth.index[world.truth.billing & world.truth.crash][0]
    for label, word in (("billing", "no"), ("praise", "yes")):
        answer(client, {"id": row, "label": label, "one_in": 0}, word)
    table = pandas.read_csv(io.BytesIO(client.get("/labelled").content), index_col="id").fillna("")
    assert table.loc[row, ["answered_yes", "answered_no"]].tolist() == ["praise", "billing"]
    assert set(table["labels"][row].split(";")) == {"praise", *table.predicted[row].split(";")} - {"billing", ""}
    assert (table["labels"] == table.predicted).sum() == 149


def test_an_answer_given_before_a_change_of_labels_counts_for_what_it_meant(client, world):
    edit = {"action": "merge", "labels": ["billing", "crash"], "names": ["billing"]}
    assert client.post("/edit-label", json=edit).status_code == 200
    assert client.post("/edit-label", json={"action": "retire", "labels": ["login"]}).status_code == 200
    for row, label, word in ((0, "billing", "no"), (1, "crash", "yes"), (2, "login", "yes")):
        for _ in range(2):
            reply = answer(client, {"id": f"r0-{row}", "label": label, "one_in": 0}, word, revision=0, request=label)
    assert (len(logged(world)), reply.json()["answers"]) == (3, 1)


def test_an_edit_that_cannot_be_used_leaves_the_label_file_as_it_was(client, world):
    for label in world.truth.columns[:-1]:
        client.post("/edit-label", json={"action": "retire", "labels": [label]})
    before = world.keywords["label_file"].read_bytes()
    assert "only retired" in client.post("/edit-label", json={"action": "retire", "labels": ["praise"]}).text
    assert (world.keywords["label_file"].read_bytes(), take(client)["label"]) == (before, "praise")


@pytest.mark.parametrize("start", ["/", "/s3cre/", "/s3cretx/", "/é/", "/static/../"])
def test_nothing_is_served_or_changed_without_the_secret(client, world, start):
    question = take(client)
    for page in ("", "progress", "labels", "model", "predictions", "labelled", "static/ask.js", "picture/0"):
        assert client.get(ADDRESS + start + page).status_code == 403
    for page in ("next", "answer", "search", "withdrawn", "give-back", "recall", "edit-label"):
        assert client.post(ADDRESS + start + page, json=question | {"answer": "yes"}).status_code == 403
    assert not logged(world)


def test_two_peoples_answers_to_one_question_both_stand_and_an_undo_takes_back_its_own(client, world):
    question = take(client)
    answer(client, question, "yes", request="a", withdraws=[])
    assert answer(client, question, "no", request="b", withdraws=[], source="desk 2").json()["answers"] == 2
    answer(client, question, "undo", request="c", withdraws=["a"])
    assert [line.is_yes for line in logged(world)] == [False]
    assert client.post("/withdrawn", json={"requests": ["a", "b", "unsent"]}).json() == {"withdrawn": ["a"]}


def test_malformed_requests_are_refused(client, world):
    question = take(client) | {"answer": "yes"}
    for fault in (
        {"answer": "maybe"},
        {"id": "nobody"},
        {"label": 3},
        {"questions": [{}, {}]},
        {"questions": "x"},
        {"one_in": -1},
        {"request": "a\nb"},
    ):
        assert client.post("/answer", json=question | fault).status_code == 400
    assert client.post("/answer", json=question | {"withdraws": "a"}).status_code == 400
    assert client.post("/answer", json=question | {"log": "another"}).status_code == 409
    assert client.post("/answer", json=question | {"more": "x" * 70_000}).status_code == 413
    assert client.post("/answer", json=[question]).status_code == 400
    assert client.post("/answer", data={"answer": "yes"}).status_code == 415
    assert not logged(world)


def test_only_the_pictures_that_the_table_names_are_served(world, monkeypatch):
    image = pytest.importorskip("PIL.Image")
    monkeypatch.setattr(PictureEncoder, "encode", lambda self, paths, error: np.eye(len(paths), dtype=np.float32))
    monkeypatch.setattr(PictureEncoder, "revision", "")
    monkeypatch.setattr(PictureEncoder, "fingerprint", np.ones(3, np.float32))
    for name in ("wide.tif", "other.png"):
        image.new("RGB", (1536, 20), "red").save(world.path.with_name(name))
    world.table[:3].assign(photo=["wide.tif", "labels.csv", ""], text="other.png").to_csv(world.path, index=False)
    with served(world, image="photo", text="text") as client:
        assert [cell["kind"] for cell in take(client)["cells"]] == ["picture", "text"]
        assert image.open(io.BytesIO(client.get("/picture/0?column=photo").content)).size == (768, 10)
        assert client.get("/picture/0?column=text").status_code == 404
        for path in ("/picture/1", "/picture/2", "/picture/3", "/picture/other.png", "/static/%2e%2e/site.py"):
            assert client.get(path + "?column=photo").status_code == 404
