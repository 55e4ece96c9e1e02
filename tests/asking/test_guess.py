"""`mlcll guess`, against a stand-in for a language model on the loopback address."""

import contextlib
import json
import re
import subprocess
import sys
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlcll import MlcllError, Tagger
from mlcll.asking.replies import labels_in
from mlcll.tagger.fitting import FitOptions, read_training_data

pytest.importorskip("openai", reason="needs the llm extra")
KEY = "key-for-this-test"
CARD = '{"labels": ["card"]}'
OFFERED = ["card", "late_fees", 'the "app"']


def offered_in(body):
    return [line.partition(": ")[0] for line in body["messages"][0]["content"].split("\n\n")[1].splitlines()]


@pytest.fixture
def model(world, monkeypatch):
    """Answers truly, unless `fault(number, row, body)` gives a status, a status with a body, or another message."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            row = server.ids[json.loads(body["messages"][-1]["content"])["text"]]
            with lock:
                server.calls.append((row, body, self.headers["authorization"]))
                fault = server.fault(len(server.calls), row, body)
            if fault == "silence":
                return server.released.wait(60)
            true = [label for label in offered_in(body) if label in world.truth and world.truth.at[row, label]]
            choice = fault if isinstance(fault, dict) else {"message": {"content": json.dumps({"labels": true})}}
            reply = {"choices": [choice], "usage": {"prompt_tokens": 100, "completion_tokens": 5}}
            fault = (fault, json.dumps({"error": KEY})) if isinstance(fault, int) else fault
            status, content = fault if isinstance(fault, tuple) else (200, json.dumps(reply))
            with contextlib.suppress(OSError):
                self.send_response(status)
                kind = "text/html" if content.startswith("<") else "application/json"
                for header in (("content-type", kind), ("retry-after-ms", "1"), ("location", "/other")):
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(content.encode())

        def log_message(self, *arguments):
            pass

    def sent():
        """The rows of the calls since the last look."""
        rows, server.calls = [row for row, *_ in server.calls], []
        return rows

    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    lock = threading.Lock()
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.ids = dict(zip(world.table.text, world.table.id, strict=True))
    server.calls, server.fault, server.released, server.sent = [], lambda *_: None, threading.Event(), sent
    server.out, server.url = world.path.with_name("guesses.csv"), f"http://127.0.0.1:{server.server_port}/v1"
    server.command = "guess", *world.flags[:5], "--llm-url", server.url, "--llm-model", "stand-in", "--out", server.out
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.released.set()
    server.shutdown()
    server.server_close()


def says(content, **choice):
    return {"message": {"content": content}, **choice}


@pytest.mark.parametrize(
    "reply",
    [
        CARD,
        f"```json\n{CARD}\n```",
        f'<think>Perhaps {{"labels": ["late_fees"]}}? No.</think>\n\n{CARD}',
        f'It could be {{"labels": []}}.\n</think>\n{CARD}',
        f"[THINK]So.[/THINK]{CARD}",
        f"Here are the {{labels}}:\n```\n{CARD}\n```\nThe text [1] is about a card.",
        '{"reason": "a card", "Labels": [" Card ", "weather"]}',
        '{"labels": "card: A bank card"}',
        '["card"]',
    ],
)
def test_a_usable_reply_is_used(reply):
    assert labels_in(reply, OFFERED) == {"card"}


@pytest.mark.parametrize(
    ("reply", "is_cut"),
    [
        ('{"labels": ["ca', True),
        (f"<think>Perhaps {CARD}", False),
        (f"Perhaps {CARD}, but", True),
        (f'Either {CARD} or {{"labels": []}}', False),
        ('{"labels": ["weather"]}', False),
        ('{"labels": null}', False),
        ("It is not about a card.", False),
    ],
)
def test_a_draft_or_a_doubt_is_no_guess(reply, is_cut):
    assert labels_in(reply, OFFERED, is_cut) is None


@given(st.sets(st.sampled_from(OFFERED)), st.text(), st.text("ab {}`\n"), st.sampled_from([str, str.title]))
def test_any_reasoning_and_afterword_leave_the_labels_alone(labels, reasoning, afterword, spell):
    listed = json.dumps({"labels": [spell(label.replace("_", " ")) for label in labels]})
    assert labels_in(f"<think>{reasoning}</think>{listed}{afterword}", OFFERED, is_cut=bool(afterword)) == labels


def test_only_the_rows_without_a_guess_are_sent_again(cli, model, world):
    bad = says('{"labels": ["bil', finish_reason="length"), {"message": {"content": None, "refusal": "I cannot"}}
    parts = says([{"type": "thinking", "thinking": CARD}, {"type": "text", "text": '{"labels": []}'}])
    faults = {1: 429, 3: "silence", 5: bad[0], 6: bad[1], 7: parts}
    model.fault = lambda number, *_: faults.get(number)
    status, out, error = cli(*model.command, "--count", 20, "--workers", 1, "--timeout", 1)
    assert (status, len(model.calls), model.calls[0][2]) == (2, 22, f"Bearer {KEY}")
    assert error.startswith(f"Sending 20 rows (text) to {model.url}.")
    assert re.search("2 rows got no guess.*I cannot", error)
    assert "18 rows were guessed.\nTokens: 2,000 read and 100 written" in out
    sent_bytes = sum(len(turn["content"]) for _, body, _ in model.calls[2:] for turn in body["messages"])
    assert int(re.search(r"about ([\d,]+) tokens", error)[1].replace(",", "")) == pytest.approx(sent_bytes / 4, 0.1)
    first, faults = model.sent(), {}
    assert (cli(*model.command, "--count", 20)[0], sorted(model.sent())) == (0, sorted(first[4:6]))
    assert (cli(*model.command, "--count", 20)[0], model.sent()) == (0, [])
    guesses = pandas.read_csv(model.out).query("answer != 'skip' and id != @first[6]")
    assert [world.truth.at[line.id, line.label] for line in guesses.itertuples()] == list(guesses.answer == "yes")
    assert KEY not in out + error + model.out.read_text()
    assert Tagger.fit(world.table, id="id", guesses=model.out).sources.judgements.to_dict() == {"stand-in": 100}
    with pytest.raises(MlcllError, match="give the file to --guesses"):
        Tagger.fit(world.table, id="id", answers=model.out)


def test_a_killed_run_goes_on_and_repeats_no_finished_call(cli, model):
    model.fault = lambda number, *_: "silence" if 11 <= number <= 14 else None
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


@pytest.mark.parametrize(
    ("fault", "cause", "n_calls"),
    [
        (401, "refused the call", 1),
        (307, "a redirect", 3),
        ((200, "<html>Please sign in</html>"), "no language model's reply: '<html>Please sign in", 3),
        ((200, '{"error": "upstream"}'), "upstream", 3),
        ((429, '{"error": {"code": "insufficient_quota"}}'), "quota is used up", 1),
        (402, "quota is used up", 1),
        (429, "takes no more calls", 6),
        (says("<think>Let me see", finish_reason="length"), "raise --max-tokens: '<think>Let me see'", 8),
        (says("Hello!\x1b[2J"), r"'Hello!\x1b[2J'", 8),
    ],
)
def test_a_server_that_cannot_serve_stops_the_run_soon_and_no_row_is_done(cli, model, fault, cause, n_calls):
    model.fault = lambda *_: fault
    status, out, error = cli(*model.command, "--count", 10)
    assert (status, cause in error, KEY in error, "--guesses" in out) == (2, True, False, False)
    assert len(model.sent()) == n_calls
    model.fault = lambda *_: None
    assert (cli(*model.command, "--count", 10)[0], len(set(model.sent()))) == (0, 10)


@pytest.mark.parametrize("fault", [400, 403, 500, says("I cannot help with that.")])
@pytest.mark.slow
def test_rows_that_always_fail_block_no_others(cli, model, fault):
    cli(*model.command, "--count", 30, "--workers", 1, "--out", model.out.with_name("order.csv"))
    order = model.sent()
    model.fault = lambda _, row, body: fault if row in order[:8] else None
    statuses = [cli(*model.command, "--count", 30)[0] for _ in range(2)]
    calls = Counter(model.sent())
    assert (statuses, {calls[row] for row in order[8:]}) == ([2, 2], {1})


def test_rows_are_sent_again_when_they_or_their_labels_change(cli, model, world):
    def run(labels, table):
        labels.to_csv(world.keywords["label_file"], index=False)
        table.to_csv(world.path, index=False)
        assert cli(*model.command)[0] == 0
        return set(model.sent())

    table, labels = world.table[:20].copy(), world.labels.assign(formerly="")
    assert run(labels[:4], table) == run(labels, table) == set(table.id)
    labels.loc[1, ["label", "formerly"]] = "bugs", "crash"
    assert run(labels, table) == set()
    labels.loc[5] = "refunds", "money back", "billing"
    labels.loc[0, "formerly"] = "billing"
    assert run(labels, table) == set(table.id[world.truth.billing[:20].to_numpy()]) != set()
    table.loc[3, "text"] += " and more"
    model.ids[table.text[3]] = table.id[3]
    assert run(labels, table) == {table.id[3]}
    assert run(labels, table) == set()
    data = read_training_data(world.path, FitOptions(id="id", label_file=labels, guesses=model.out))
    said = pandas.DataFrame(data.table.evidence.guesses[0].cells.toarray() == 2, columns=data.labels)
    assert (list(said.billing), said.refunds.any()) == (list(world.truth.billing[:20]), False)


@pytest.mark.parametrize(("length", "flags", "n_offered"), [(40, [], 46), (40, ["--max-labels", 9], 9), (2000, [], 13)])
def test_every_label_is_offered_that_fits(cli, model, world, length, flags, n_offered):
    more = pandas.DataFrame({"label": [f"extra{j}" for j in range(41)], "description": "x" * length})
    pandas.concat([world.labels, more]).to_csv(world.keywords["label_file"], index=False)
    error = cli(*model.command, "--count", 3, *flags)[2]
    assert [len(offered_in(body)) for _, body, _ in model.calls] == [n_offered] * 3
    assert ("all 46 labels" if n_offered == 46 else f"its {n_offered} likeliest of the 46") in error
    assert "Sending 0 rows" in cli(*model.command, "--count", 3, *flags)[2]


def mistral(body):
    return (422, '{"type": "extra_forbidden", "loc": "max_completion_tokens"}') if "max_tokens" not in body else None


def deepseek(body):
    return (400, "This response_format type is unavailable now") if "json_schema" in body["response_format"] else None


def without_any_format(body):
    return (400, "response_format is not supported") if "response_format" in body else None


def openai_reasoning(body):
    if "max_tokens" in body:
        return 400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
    if "temperature" in body:
        return 400, "Unsupported value: 'temperature' does not support 0 with this model."
    return (400, '" is not allowed in string literals') if '\\"' in json.dumps(body["response_format"]) else None


@pytest.mark.parametrize(
    ("server", "n_refused"), [(mistral, 0), (deepseek, 1), (without_any_format, 2), (openai_reasoning, 2)]
)
def test_each_servers_own_fields_are_found_once(cli, model, world, server, n_refused):
    world.labels.replace("praise", 'the "app"').to_csv(world.keywords["label_file"], index=False)
    model.fault = lambda _, row, body: server(body)
    assert (cli(*model.command, "--count", 6)[0], len(model.calls)) == (0, 6 + n_refused)
    first = model.calls[0][1]
    assert (first["max_tokens"], first["temperature"]) == (300, 0)  # Ollama obeys these, and rejects none


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_rows_for_this_machine_never_go_to_a_proxy(cli, model, monkeypatch, host):
    paths = []

    class Proxy(BaseHTTPRequestHandler):
        def do_POST(self):
            paths.append(self.path)
            self.send_error(401)

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        for name in ("http_proxy", "HTTP_PROXY", "all_proxy", "no_proxy", "NO_PROXY"):
            monkeypatch.setenv(name, "" if name.lower() == "no_proxy" else f"http://127.0.0.1:{proxy.server_port}")
        status = cli(*model.command, "--count", 2, "--llm-url", model.url.replace("127.0.0.1", host))[0]
        proxy.shutdown()
    assert (status, len(model.calls), paths) == (0, 2, [])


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
