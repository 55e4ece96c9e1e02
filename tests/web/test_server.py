import json
import os
import time
import urllib.error
import urllib.request

import pytest

from mlcll.core.cache import cache_dir
from mlcll.evidence.answers import read_answers
from mlcll.web.link import Link


def post(server, path, body):
    request = urllib.request.Request(
        server.address + path, json.dumps(body).encode(), {"content-type": "application/json"}
    )
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as response:
        return json.load(response)


def test_a_killed_server_has_lost_no_acknowledged_answer(cli, serve, world):
    acknowledged = []
    for count in (7, 12):
        server = serve(*world.flags)
        reply = post(server, "next", {})
        assert reply["answers"] == len(acknowledged)
        status, _, error = cli("ask", *world.flags, "--serve", "--port", 0)
        assert (status, "in use by another" in error) == (2, True)
        for turn in range(count):
            screen = reply["screen"]
            reply = post(server, "answer", screen | {"answer": ("no", "yes")[turn % 2], "next": True})
            acknowledged += [(screen["id"], question["label"], bool(turn % 2)) for question in screen["questions"]]
        server.kill()
        server.wait()
        assert [answer[1:4] for answer in read_answers([world.log], "id")[0].answers] == acknowledged
        with world.log.open("ab") as file:
            file.write(b"r0-1,bil")
    assert len({answer[:2] for answer in acknowledged}) == 19 * 5


@pytest.mark.slow
def test_a_restart_keeps_the_link_and_an_older_copy_of_the_log_is_made_whole(serve, world):
    first = serve(*world.flags)
    older, reply = world.log.read_bytes(), post(first, "next", {})
    for _ in range(3):
        reply = post(first, "answer", reply["screen"] | {"answer": "yes", "next": True})
    world.log.write_bytes(older)
    deadline = time.monotonic() + 60
    while world.log.read_bytes() == older and time.monotonic() < deadline:
        time.sleep(0.1)
    first.kill()
    first.wait()
    second = serve(*world.flags, port=None)
    assert second.address == first.address
    assert post(second, "next", {})["answers"] == 3 * 5
    second.address = f"http://127.0.0.1:{second.port}/"
    with pytest.raises(urllib.error.HTTPError, match="403"):
        post(second, "next", {})


def test_each_log_has_its_own_secret_which_only_its_owner_can_read(tmp_path, monkeypatch):
    monkeypatch.setenv("MLCLL_CACHE", str(tmp_path))
    (link := Link.of(tmp_path / "a.csv")._replace(port=1)).keep(tmp_path / "a.csv")
    assert Link.of(tmp_path / "a.csv") == link
    assert Link.of(tmp_path / "b.csv").secret != link.secret
    if os.name != "nt":
        (file,) = cache_dir().glob("links/*")
        assert file.stat().st_mode & 0o777 == 0o600
        file.chmod(0o644)
        assert Link.of(tmp_path / "a.csv").secret != link.secret
