"""`mlcll guess`, against a stand-in for a language model on the loopback address."""

import contextlib
import json
import subprocess
import sys
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pandas
import pytest

from mlcll import MlcllError, Tagger

pytest.importorskip("openai", reason="needs the llm extra")
KEY = "key-for-this-test"


@pytest.fixture
def model(world, monkeypatch):
    """Answers truly, unless `faults` lists something else for a call, by its number."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            row = ids[json.loads(body["messages"][-1]["content"])["text"]]
            with lock:
                server.calls.append((row, body, self.headers["authorization"]))
                fault = server.faults.get(len(server.calls), server.usual)
            offered = body["response_format"]["json_schema"]["schema"]["properties"]["labels"]["items"]["enum"]
            message = {"content": json.dumps({"labels": [own for own in offered if world.truth.at[row, own]]})}
            if fault == "silence":
                return server.released.wait(60)
            message = fault if isinstance(fault, dict) else message
            reply = {"choices": [{"message": message}], "usage": {"prompt_tokens": 100, "completion_tokens": 5}}
            content = b"<html>" if fault == "page" else json.dumps(reply if fault != 401 else {"error": KEY}).encode()
            with contextlib.suppress(OSError):
                self.send_response(fault if isinstance(fault, int) else 200)
                for header in (("content-type", "application/json"), ("retry-after-ms", "5"), ("location", "/other")):
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(content)

        def log_message(self, *arguments):
            pass

    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    ids, lock = dict(zip(world.table.text, world.table.id, strict=True)), threading.Lock()
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.calls, server.faults, server.usual, server.released = [], {}, None, threading.Event()
    server.out, server.url = world.path.with_name("guesses.csv"), f"http://127.0.0.1:{server.server_port}/v1"
    server.command = "guess", *world.flags[:5], "--llm-url", server.url, "--llm-model", "stand-in", "--out", server.out
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield server
    server.released.set()
    server.shutdown()
    server.server_close()


def test_a_bad_reply_is_no_guess_and_a_busy_or_silent_server_is_tried_again(cli, model, world):
    bad = [{"content": '{"labels": ["bil'}, {"content": '{"labels": ["weather"]}'}, {"content": None, "refusal": "no"}]
    model.faults = {1: 429, 3: "silence", 5: bad[0], 6: bad[1], 7: bad[2], 8: {"content": '{"labels": "crash"}'}}
    status, out, error = cli(*model.command, "--count", 40, "--workers", 1, "--timeout", 2)
    assert (status, len(model.calls)) == (0, 42)
    assert error.startswith(f"Sending 40 rows (text) to {model.url}")
    assert "36 rows were guessed, and 4 replies" in out
    assert "4,000 read and 200 written" in out
    lines = pandas.read_csv(model.out)
    assert set(lines.id[lines.answer == "skip"]) == {row for row, *_ in model.calls[4:8]}
    guesses = lines[lines.answer != "skip"]
    assert [world.truth.at[own.id, own.label] for own in guesses.itertuples()] == (guesses.answer == "yes").tolist()
    assert len(guesses) == 36 * 5
    assert model.calls[0][2] == f"Bearer {KEY}"
    assert KEY not in out + error + model.out.read_text()
    assert Tagger.fit(world.table, id="id", guesses=model.out).sources.judgements.to_dict() == {"stand-in": 180}
    with pytest.raises(MlcllError, match="give the file to --guesses"):
        Tagger.fit(world.table, id="id", answers=model.out)


def test_a_killed_run_goes_on_and_repeats_no_finished_call(cli, model):
    model.faults = dict.fromkeys(range(11, 15), "silence")
    with subprocess.Popen([sys.executable, "-m", "mlcll", *map(str, model.command), "--count", "30"]) as process:
        while len(model.calls) < 14 and process.poll() is None:  # all four workers wait, side by side
            time.sleep(0.05)
        process.kill()
    finished = {row for row, *_ in model.calls[:10]}
    with model.out.open("ab") as file:
        file.write(b"r0-1,bil")
    assert cli(*model.command, "--count", 30)[0] == 0
    calls = Counter(row for row, *_ in model.calls)
    assert ({calls[row] for row in finished}, len(model.calls)) == ({1}, 34)
    assert pandas.read_csv(model.out).groupby("id").size().tolist() == [5] * 30


@pytest.mark.parametrize(("fault", "cause"), [(401, "refused the call"), (307, "in a row"), ("page", "in a row")])
def test_a_server_that_cannot_serve_stops_the_run_soon(cli, model, fault, cause):
    model.usual = fault
    status, _, error = cli(*model.command, "--workers", 1)
    assert (status, cause in error, KEY in error) == (2, True, False)
    assert len(model.calls) <= 8
    assert pandas.read_csv(model.out).empty


def test_a_rows_text_stays_in_its_own_message(cli, model, world):
    cli(*model.command, "--count", 5)
    assert (len(model.calls), len({str(body["messages"][:-1]) for _, body, _ in model.calls})) == (5, 1)


def test_nothing_is_sent_without_a_plain_address_or_to_a_file_of_answers(cli, model):
    assert "--llm-url must be" in cli(*model.command, "--llm-url", "127.0.0.1")[2]
    model.out.write_text("id,label,answer\nr0-0,crash,yes\n")
    assert "did not write" in cli(*model.command)[2]
    assert not model.calls


def test_a_file_of_guesses_is_not_taken_for_the_output(cli, model):
    model.out.write_text(before := "id,label,answer\n")
    status, _, error = cli(*model.command, "--guesses", model.out)
    assert (status, "is also an input" in error, model.out.read_text(), model.calls) == (2, True, before, [])
