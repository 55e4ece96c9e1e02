"""The first question comes before the table is encoded."""

import threading
from functools import partial

import numpy as np
import pytest
from helpers import EXAMPLES

from mlcll.asking import backlog, fitting
from mlcll.asking.session import Session, open_log
from mlcll.asking.workspace import Workspace
from mlcll.evidence.judgements import Reply
from mlcll.tagger.options import FitOptions

pytest.importorskip("starlette", reason="needs the ask extra")
from starlette.testclient import TestClient

from mlcll.asking.history import Change
from mlcll.web.site import Site


class Gated:
    """Counts letters, and holds the background thread back until its gate opens."""

    def __init__(self):
        self.gate, self.failure = threading.Event(), None

    def encode(self, texts, **options):
        counts = np.array([[text.count(letter) for letter in "aeioprst"] for text in texts]) + 0.1
        return counts / np.linalg.norm(counts, axis=1, keepdims=True)

    def batches(self, batches, *given):
        for rows in batches(*given):
            assert self.gate.wait(60)
            if self.failure:
                raise self.failure
            yield rows


@pytest.fixture
def opened(tmp_path, monkeypatch):
    (tmp_path / "encoder").mkdir()
    gated, batches = Gated(), backlog.Backlog.batches
    monkeypatch.setattr("mlcll.features.torch_texts.load", lambda *_, **__: gated)
    monkeypatch.setattr(backlog.Backlog, "batches", lambda *given: gated.batches(batches, *given))
    monkeypatch.setattr(fitting, "_FIRST_SAMPLE", 30)
    files = {"label_file": EXAMPLES / "ticket_labels.csv", "answers": tmp_path / "log.csv"}
    options = FitOptions(id="ticket", ignore="not_about", encoder=str(tmp_path / "encoder"), **files)
    start = partial(Session, EXAMPLES / "tickets.csv", options, log := open_log(options), 0)
    workspace = Workspace(partial(start, starts_small=True))
    yield workspace, TestClient(Site(workspace, "key").app), gated, start
    gated.gate.set()
    workspace.stop()
    log.close()


def test_questions_come_from_a_sample_and_then_from_the_whole_table(opened):
    workspace, client, gated, start = opened
    session = workspace.session
    screen = client.post("/key/next", json={}).json()["screen"]
    assert session.backlog.is_encoded[screen["row"]]
    assert "30 of 240 rows" in client.get("/key/").text
    session.record([Change(Reply(screen["row"], 0, "yes"))])
    gated.gate.set()
    workspace.refitter._encoder.join()
    assert workspace.refitter.catch_up(60)
    assert client.get("/key/encoding").text == ""
    np.testing.assert_array_equal(session.snapshot.probabilities, start().snapshot.probabilities)


def test_the_tagger_and_a_search_do_not_take_rows_that_are_left_for_empty(opened):
    workspace, _, _, start = opened
    (screen, *_) = workspace.session.search("refund", 50)
    assert workspace.session.backlog.is_encoded[screen[0].row]
    tables = (session.tagger().predict(EXAMPLES / "new_tickets.csv") for session in (workspace.session, start()))
    assert next(tables).equals(next(tables))


def test_a_failure_in_the_background_is_shown_and_questions_go_on(opened):
    workspace, client, gated, _ = opened
    gated.failure = MemoryError("no room")
    gated.gate.set()
    workspace.refitter._encoder.join()
    assert "stopped at 30 of 240 rows (MemoryError: no room)" in client.get("/key/encoding").text
    assert client.post("/key/next", json={}).json()["screen"]
