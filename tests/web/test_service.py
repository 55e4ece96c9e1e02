"""`mlcll serve`."""

import base64
import http.client
import io
import json
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from helpers import EXAMPLES
from hypothesis import given
from hypothesis import strategies as st

from mlcll import Tagger
from mlcll.tagger.sets import SetChoice

pytest.importorskip("starlette", reason="needs the serve extra")
import jsonschema
from starlette.testclient import TestClient

from mlcll.web.schema import Refusal, Schema
from mlcll.web.service import Service

pytestmark = pytest.mark.filterwarnings("ignore::mlcll.MlcllWarning")
ROWS = json.loads(pd.read_csv(EXAMPLES / "new_tickets.csv").to_json(orient="records"))[:12]
JSON = {"content-type": "application/json"}
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=5)
    | st.sampled_from([10**400, "\ud800"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=3,
)


@pytest.fixture(scope="module")
def tagger():
    return Tagger.fit(EXAMPLES / "tickets.csv", not_labels="not_about", id="ticket", check=False)


@pytest.fixture(scope="module")
def client(tagger):
    with TestClient(Service(tagger._model, SetChoice(), 5000, 30).app) as own:
        yield own


def assert_as_predicted(rows, expected):
    assert [(row["id"], ";".join(row["labels"])) for row in rows] == list(
        zip(expected["ticket"], expected["labels"], strict=True)
    )
    np.testing.assert_allclose([list(row["scores"].values()) for row in rows], expected.iloc[:, 2:], atol=2e-5)


@pytest.mark.parametrize("options", [{}, {"top_k": 2}, {"threshold": 0.2}, {"sets": "f1"}])
def test_replies_are_predicts_and_fit_the_schema(client, tagger, options):
    schema, body = client.get("/schema").json(), {"rows": ROWS, **options}
    jsonschema.validate(body, schema)
    jsonschema.validate(reply := client.post("/predict", json=body).json(), schema["$defs"]["reply"])
    assert_as_predicted(reply["rows"], tagger.predict(ROWS, **options))
    assert client.get("/health").json()["max_bytes"] == 5000


@pytest.mark.parametrize(
    ("body", "status", "row", "field"),
    [
        ({"rows": [ROWS[0], ROWS[0] | {"months": "secret"}]}, 422, 1, "months"),
        ({"rows": [ROWS[0] | {"months": 1e39}]}, 422, 0, "months"),
        ({"rows": [{"message": "secret"}]}, 422, 0, "channel"),
        ({"rows": ["secret"]}, 422, 0, None),
        ({"rows": ROWS, "top_k": 0}, 422, None, "top_k"),
        ({"rows": ROWS, "sets": "secret"}, 422, None, "sets"),
        ({"rows": ROWS, "topk": 1}, 422, None, "topk"),
        (ROWS, 422, None, "rows"),
        ({"rows": [{}] * 31}, 413, None, "rows"),
        ({"rows": ["secret" * 1000]}, 413, None, None),
    ],
)
def test_a_refusal_names_the_row_and_the_field(client, body, status, row, field):
    reply = client.post("/predict", json=body)
    assert (reply.status_code, reply.json()["row"], reply.json()["field"]) == (status, row, field)
    assert "secret" not in reply.text


def test_other_mistakes(client):
    assert client.post("/predict", content="{}").status_code == 415
    assert client.post("/predict", content=b"{\xff", headers=JSON).status_code == 400
    assert client.post("/predict", content=iter([b" " * 3000] * 2), headers=JSON).status_code == 413
    assert [client.get(path).status_code for path in ("/", "/predict")] == [404, 405]
    assert client.post("/predict", json={"rows": []}).json() == {"rows": []}


@given(st.sampled_from([*ROWS[0], "top_k", "threshold", "sets"]), VALUES)
def test_any_value_is_tagged_or_refused_by_its_field(client, name, value):
    body = {"rows": [ROWS[0] | {name: value}]} if name in ROWS[0] else {"rows": ROWS[:1], name: value}
    reply = client.post("/predict", content=json.dumps(body), headers=JSON)
    assert reply.status_code == 200 or (reply.status_code, reply.json()["field"]) == (422, name)


def test_a_fault_is_logged_without_its_message(client, monkeypatch, caplog):
    monkeypatch.setattr(Service, "_tag", lambda self, records, choice: int(records[0]["message"]))
    assert client.post("/predict", json={"rows": ROWS}).status_code == 500
    assert "ValueError" in caplog.text
    assert ROWS[0]["message"] not in caplog.text


def test_a_picture_comes_as_bytes_and_never_as_a_path(tmp_path):
    from PIL import Image

    recipe = SimpleNamespace(steps=[SimpleNamespace(name="photo", kind="image")])
    schema = Schema(SimpleNamespace(recipe=recipe, id_column=None, takes_text=False), 5)
    Image.new("RGB", (4, 4)).save(content := io.BytesIO(), "PNG")
    (record,) = schema.records({"rows": [{"photo": base64.b64encode(content.getvalue()).decode()}]}, tmp_path)
    assert Image.open(record["photo"]).size == (4, 4)
    for value in record["photo"], "AAAA":
        with pytest.raises(Refusal):
            schema.records({"rows": [{"photo": value}]}, tmp_path)


def test_eight_clients_of_the_command_get_predicts_replies_and_nothing_is_logged(tagger, tmp_path):
    tagger.save(tmp_path / "m")
    command = [sys.executable, "-m", "mlcll", "serve", tmp_path / "m", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
        try:
            port = int(re.search(r"http://127\.0\.0\.1:(\d+)/predict", server.stdout.readline())[1])

            def ask_each(_):
                connection, rows = http.client.HTTPConnection("127.0.0.1", port, timeout=60), []
                for row in ROWS:
                    connection.request("POST", "/predict", json.dumps({"rows": [row]}), JSON)
                    rows += json.load(connection.getresponse())["rows"]
                return rows

            with ThreadPoolExecutor(8) as pool:
                for rows in pool.map(ask_each, range(8)):
                    assert_as_predicted(rows, tagger.predict(ROWS))
        finally:
            server.terminate()
        assert server.stdout.read() == ""


def test_a_port_in_use_is_told(cli, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        status, _, errors = cli("serve", tmp_path / "m", "--port", taken.getsockname()[1])
    assert (status, "is in use" in errors) == (2, True)
