import json
import urllib.request

from mlcll.tabular.answers import read_answers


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
            question = reply["question"]
            reply = post(server, "answer", question | {"answer": ("no", "yes")[turn % 2], "next": True})
            acknowledged.append((question["id"], question["label"], bool(turn % 2)))
        server.kill()
        server.wait()
        assert [answer[1:] for answer in read_answers([world.log], "id")[0].answers] == acknowledged
        with world.log.open("ab") as file:
            file.write(b"r0-1,bil")
    assert len({answer[:2] for answer in acknowledged}) == 19
