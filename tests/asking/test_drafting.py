"""`mlcll topics` with no model."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas
import pytest
from helpers import read_csv
from hypothesis import given
from hypothesis import strategies as st

from mlcll import Asker, MlcllError, draft_labels
from mlcll.asking.drafting import group_rows
from mlcll.core.tables import unit_rows


@pytest.fixture
def single(worlds):
    """Rows with exactly one of the four common labels."""
    world = worlds(500)
    truth = world.truth[(world.truth.sum(axis=1) == 1) & ~world.truth.iloc[:, 4]]
    return world.table[world.table.id.isin(truth.index)], truth.idxmax(axis=1)


def test_the_topics_are_the_true_labels_and_can_be_asked_about(single):
    table, truth = single
    draft = draft_labels(table, id="id", count=4)
    assert (draft["size"].sum(), draft["size"].is_monotonic_decreasing) == (len(table), True)
    assert np.mean([truth[ids].value_counts(normalize=True).max() for ids in draft.ids]) > 0.9
    asker = Asker(table, id="id", label_file=draft[["label", "description"]])
    tags = asker.tagger().predict(table, top_k=1).set_index("id")["labels"]
    assert np.mean([(tags[topic.ids] == topic.label).mean() for topic in draft.itertuples()]) > 0.8


@given(st.integers(2, 30), st.integers(2, 30), st.integers(0, 5))
def test_every_row_is_in_one_of_so_many_groups(n_rows, count, seed):
    vectors = unit_rows(np.random.default_rng(seed).integers(2, size=(n_rows, 3)).astype(np.float32))  # ties and zeros
    groups = group_rows(vectors, min(count, n_rows))
    assert (len(groups), all(map(len, groups))) == (min(count, n_rows), True)
    assert sorted(np.concatenate(groups)) == list(range(n_rows))


def test_a_sample_stands_for_a_large_table_and_copies_count_in_sizes(single, monkeypatch):
    monkeypatch.setattr("mlcll.asking.drafting._MOST_ROWS", 60)
    table = pandas.concat([single[0][["text"]]] * 3)
    draft = draft_labels(table)
    assert (sum(map(len, draft.ids)), draft["size"].sum()) == (60, pytest.approx(len(table), abs=3))


def test_what_cannot_be_drafted_and_a_file_with_edits(cli, world, tmp_path):
    with pytest.raises(MlcllError, match="no column of text"):
        draft_labels(pandas.DataFrame({"amount": range(30)}))
    assert "too few for 500 topics" in cli("topics", world.path, "--count", 500, "--out", tmp_path / "a.csv")[2]
    before = (tmp_path / "labels.csv").read_bytes()
    assert "may hold your edits" in cli("topics", world.path, "--out", tmp_path / "labels.csv")[2]
    assert (tmp_path / "labels.csv").read_bytes() == before


def test_a_language_model_names_the_topics_and_its_faults_lose_nothing(cli, single, tmp_path):
    replies = [
        {"name": "Bills; & Fees", "description": "=1+1 about\nmoney"},
        {"name": "bills fees", "description": "More"},
        "No.",
    ]
    calls = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            calls.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            message = {"content": f"<think>hm</think>{json.dumps(replies[len(calls) - 1])}"}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"message": message}]}).encode())

        def log_message(self, *arguments):
            pass

    single[0].to_csv(table := tmp_path / "rows.csv", index=False)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        model = "--llm-url", f"http://127.0.0.1:{server.server_port}/v1", "--llm-model", "stand-in"
        status, _, errors = cli("topics", table, "--id", "id", "--count", 3, "--out", tmp_path / "draft.csv", *model)
        server.shutdown()
    assert (status, "1 topics are named by their words" in errors) == (0, True)
    lines = read_csv(tmp_path / "draft.csv")
    assert [line["label"] for line in lines] == [
        "bills_fees",
        "bills_fees_2",
        draft_labels(table, id="id", count=3).label[2],
    ]
    assert lines[0]["description"] == "'=1+1 about money"
    assert [len(json.loads(call["messages"][-1]["content"])["texts"]) for call in calls] == [8] * 3
