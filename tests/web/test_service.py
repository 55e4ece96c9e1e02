"""`mlcll serve`."""

import asyncio
import base64
import contextlib
import http.client
import io
import json
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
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
from mlcll.web.validation import find_fault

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
    with TestClient(Service(tagger._model, SetChoice(), 5000, 30).app) as test_client:
        yield test_client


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
        ({"rows": ROWS, "top_k": True}, 422, None, "top_k"),
        ({"rows": ROWS, "top_k": 2.0}, 422, None, "top_k"),
        ({"rows": ROWS, "threshold": 1.5}, 422, None, "threshold"),
        ({"rows": ROWS, "threshold": 0.5, "sets": "f1"}, 422, None, "threshold"),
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
    assert client.post("/predict", json={"rows": []}).json() == {"rows": [], "model": ""}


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


def schema_of(*steps, max_rows=5):
    """The schema of a model that reads these columns."""
    scorer = SimpleNamespace(gives_probabilities=True)
    recipe = SimpleNamespace(steps=steps)
    return Schema(
        SimpleNamespace(recipe=recipe, id_column=None, takes_text=False, labels=[], scorer=scorer, certainty=None),
        max_rows,
    )


def nested_list(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("size", float("nan"), "is infinite, NaN or too large"),
        ("size", -float("inf"), "is infinite, NaN or too large"),
        pytest.param("size", 10**400, "is infinite, NaN or too large", id="huge"),
        ("size", True, "must be number or null, not boolean"),
        pytest.param("size", nested_list(5000), "must be number or null, not array", id="nested"),
        ("vector", [0, 1], "must hold 3 numbers, not 2"),
        ("vector", [0.5, float("nan"), 1], "each item is infinite, NaN or too large"),
        ("vector", [0, False, 1], "each item must be number or null, not boolean"),
    ],
)
def test_the_first_faulty_row_among_many_is_named(tmp_path, field, value, cause):
    steps = SimpleNamespace(name="size", kind="number"), SimpleNamespace(name="vector", kind="vector", width=3)
    rows = [{"size": number / 2, "vector": [number, None, 0.5]} for number in range(1000)]
    rows[617][field] = value
    rows[900]["size"] = "secret"
    with pytest.raises(Refusal) as refusal:
        schema_of(*steps, max_rows=1000).records({"rows": rows}, tmp_path)
    assert refusal.value.body == {"error": f"row 617, field {field!r}: {cause}", "row": 617, "field": field}


@given(st.lists(st.dictionaries(st.sampled_from(["size", "vector"]), VALUES), max_size=4))
def test_checking_by_column_agrees_with_the_library_on_the_published_schema(rows):
    steps = SimpleNamespace(name="size", kind="number"), SimpleNamespace(name="vector", kind="vector", width=2)
    document = schema_of(*steps).document
    body = {"rows": [{"size": 1, "vector": [0, 1]} | row for row in rows]}
    is_valid = jsonschema.Draft202012Validator(document).is_valid(body) and "NaN" not in json.dumps(body)
    assert (find_fault([body], document) is None) == is_valid


def test_a_picture_comes_as_bytes_and_never_as_a_path(tmp_path):
    from PIL import Image

    schema = schema_of(SimpleNamespace(name="photo", kind="image"))
    Image.new("RGB", (4, 4)).save(content := io.BytesIO(), "PNG")
    (record,) = schema.records({"rows": [{"photo": base64.b64encode(content.getvalue()).decode()}]}, tmp_path)
    assert Image.open(record["photo"]).size == (4, 4)
    for value in record["photo"], "AAAA":
        with pytest.raises(Refusal):
            schema.records({"rows": [{"photo": value}]}, tmp_path)


@contextlib.contextmanager
def served(tagger, tmp_path):
    """`mlcll serve` as a process, with its port. It must print nothing more."""
    tagger.save(tmp_path / "m")
    command = [sys.executable, "-m", "mlcll", "serve", tmp_path / "m", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
        try:
            yield server, int(re.search(r"http://127\.0\.0\.1:(\d+)/predict", server.stdout.readline())[1])
        finally:
            server.terminate()
        assert server.stdout.read() == ""


def ask_each(port):
    connection, rows = http.client.HTTPConnection("127.0.0.1", port, timeout=60), []
    for row in ROWS:
        connection.request("POST", "/predict", json.dumps({"rows": [row]}), JSON)
        rows += json.load(connection.getresponse())["rows"]
    return rows


def test_eight_clients_of_the_command_get_predicts_replies_and_nothing_is_logged(tagger, tmp_path):
    with served(tagger, tmp_path) as (_, port), ThreadPoolExecutor(8) as pool:
        for rows in pool.map(ask_each, [port] * 8):
            assert_as_predicted(rows, tagger.predict(ROWS))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_900_stalled_uploads_take_little_memory_and_block_nobody(tagger, tmp_path):
    head = b"POST /predict HTTP/1.1\r\nhost: x\r\ncontent-type: application/json\r\ncontent-length: 999999\r\n\r\n"
    with served(tagger, tmp_path) as (server, port), contextlib.ExitStack() as stack:
        clients = [stack.enter_context(socket.create_connection(("127.0.0.1", port))) for _ in range(900)]
        for part in head, *[b" " * 99_000] * 10:
            for client in clients:
                with contextlib.suppress(ConnectionError):  # it has been turned away
                    client.sendall(part)
        assert_as_predicted(ask_each(port), tagger.predict(ROWS))
        peak_kb = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1]
        print(f"peak {peak_kb} kB")
        assert int(peak_kb) < 400_000


def post(app, parts, then):
    """The status, for a client that sends these parts of a body and then "waits", "stalls" or "leaves"."""
    messages = [{"type": "http.request", "body": part, "more_body": True} for part in parts]
    messages[-1]["more_body"] = then == "stalls"
    if then == "leaves":
        messages.append({"type": "http.disconnect"})
    scope = {"type": "http", "method": "POST", "path": "/predict", "headers": [(b"content-type", b"application/json")]}
    sent = []

    async def receive():
        return messages.pop(0) if messages else await asyncio.Event().wait()

    async def send(message):
        sent.append(message)

    async def exchange():
        await app(scope, receive, send)
        return sent[0]["status"]

    return asyncio.ensure_future(exchange())


def test_stalled_uploads_give_way_and_no_work_is_done_for_clients_that_left(tagger, monkeypatch):
    monkeypatch.setattr("mlcll.web.uploads._LEAST_BUDGET", 0)
    monkeypatch.setattr("mlcll.web.uploads._PATIENCE", 0.2)
    service, tagged = Service(tagger._model, SetChoice(), 1000, 30), []
    monkeypatch.setattr(service, "_tag", lambda records, choice: [tagged.append(record) or {} for record in records])
    body = json.dumps({"rows": ROWS[:1]}).encode()

    async def crowd():
        stalled = [post(service.app, [b" " * 999], "stalls") for _ in range(9)]
        others = [post(service.app, [body[:9], body[9:]], then) for then in ("waits", "leaves", "waits")]
        return await asyncio.gather(*stalled, *others)

    assert asyncio.run(crowd()) == [408] * 9 + [200, 400, 200]
    assert (len(tagged), service._uploads._room) == (2, 4000)


def test_a_port_in_use_is_told(cli, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        status, _, errors = cli("serve", tmp_path / "m", "--port", taken.getsockname()[1])
    assert (status, "is in use" in errors) == (2, True)


def test_waiting_requests_are_tagged_together_and_no_reply_depends_on_its_neighbours(tagger, monkeypatch):
    import httpx

    service = Service(tagger._model, SetChoice(), 5000, 30)
    tag = service._tag
    batches = []

    def recording_tag(records, choice):
        batches.append(len(records))
        if any(record["message"] == "crash the server" for record in records):
            raise RuntimeError
        return tag(records, choice)

    monkeypatch.setattr(service, "_tag", recording_tag)
    without_id = {name: value for name, value in ROWS[1].items() if name != "ticket"}
    bodies = [{"rows": [row]} for row in (*ROWS, without_id, {"message": 5})]
    bodies += [
        {"rows": ROWS[:3], "top_k": 2},
        {"rows": []},
        {"rows": [ROWS[0] | {"message": "crash the server"}], "top_k": 2},
    ]

    async def send(together):
        async with httpx.AsyncClient(transport=httpx.ASGITransport(service.app), base_url="http://here") as client:
            posts = [client.post("/predict", json=body) for body in bodies]
            replies = await asyncio.gather(*posts) if together else [await post for post in posts]
        # Sums in 32 bits depend on the shape of a batch in their last digit.
        return [
            (
                reply.status_code,
                reply.json(parse_float=lambda text: pytest.approx(float(text), abs=2e-6) if together else float(text)),
            )
            for reply in replies
        ]

    alone = asyncio.run(send(together=False))
    assert max(batches) == 3
    assert asyncio.run(send(together=True)) == alone
    assert max(batches) > 10
    assert [status for status, _ in alone[-5:]] == [200, 422, 200, 200, 500]


def test_health_and_every_reply_name_the_model(tagger, tmp_path):
    tagger.save(tmp_path / "model")
    loaded = Tagger.load(tmp_path / "model")
    with TestClient(Service(loaded._model, SetChoice(), 5000, 30).app) as client:
        replies = [
            client.get("/health"),
            client.get("/other"),
            *(client.post("/predict", json=body) for body in ({"rows": ROWS}, 1)),
        ]
    assert {reply.json()["model"] for reply in replies} == {loaded.info().to_dict()["id"]}
