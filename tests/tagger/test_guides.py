"""The commands and the code in the guides, as they stand there."""

import io
import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import EXAMPLES, ROOT, read_csv


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def follow(cli, monkeypatch):
    """Runs the `mlcll` commands in a page's shell blocks in turn, and returns what each one printed."""

    def run(page):
        text = (ROOT / "docs" / page).read_text(encoding="utf-8").replace("\\\n", "")
        shell = "".join(re.findall(r"^```sh\n(.*?)^```", text, re.DOTALL | re.MULTILINE))
        outputs = []
        for line in re.findall(r"^mlcll .*", shell, re.MULTILINE):
            command, _, pipes = line.partition(" < ")
            if pipes:
                monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path(pipes.split()[0]).read_bytes())))
            status, output, errors = cli(*shlex.split(command)[1:])
            assert status == 0, errors
            assert "warning: the marks of" not in errors
            outputs.append(output)
        return outputs

    return run


def run_code(page):
    names = {}
    for code in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL):
        exec(code, names)
    return names


def test_the_tutorial_and_its_python_twin(follow):
    fit, _, evaluation = follow("tutorial.md")
    assert all(part in fit for part in ("text, tf-idf", "category, 3 values", "beats the floor", "hundred rows"))
    tags, truth = read_csv("tags.csv"), read_csv(EXAMPLES / "new_tickets.csv")
    assert list(tags[0]) == ["ticket", "labels", "billing", "crash", "delivery", "login"]
    assert [row["ticket"] for row in tags] == [row["ticket"] for row in truth]
    first_tag_is_right = [
        tagged["labels"].split(";")[0] in audited["about"].split(";")
        for tagged, audited in zip(tags, truth, strict=True)
    ]
    assert np.mean(first_tag_is_right) > 0.9
    model, floor = map(float, re.search(r"^average_precision +(\S+) +(\S+)", evaluation, re.MULTILINE).groups())
    assert model > 0.9 > 0.7 > floor
    twin = run_code("tutorial.md")
    assert twin["tags"]["labels"].tolist() == [row["labels"] for row in tags]
    assert twin["tags"]["login"].tolist() == pytest.approx([float(row["login"]) for row in tags], abs=1e-5)
    assert str(twin["evaluation"]) == evaluation.strip()


def test_the_page_on_your_own_data(follow):
    draft, corrected = follow("own-data.md")
    assert re.search(r"^  months +number", draft, re.MULTILINE)
    assert re.search(r"^  months +ignored", corrected, re.MULTILINE)
    assert re.search(r"^  ticket +id", corrected, re.MULTILINE)
    assert "beats the floor" in corrected


def test_the_page_on_evidence(follow):
    (fit,) = follow("evidence.md")
    assert all(part in fit for part in ("900 marks", "150 answers", "300 rows were not offered", "Check on answers"))


def test_the_page_on_feedback(follow):
    page = (ROOT / "docs/feedback.md").read_text()
    Path("feedback.csv").write_text(re.search(r'title="feedback.csv"\n(.*?)```', page, re.DOTALL)[1])
    (fit,) = follow("feedback.md")
    assert "feedback on 4 rows, 2 of them changed" in fit


def test_the_page_on_structure(follow):
    page = (ROOT / "docs/structure.md").read_text()
    Path("labels.csv").write_text(re.search(r'title="labels.csv"\n(.*?)```', page, re.DOTALL)[1])
    assert "at most one label of each group: labels (4)" in follow("structure.md")[0]
    sets = [set(row["labels"].split(";")) for row in read_csv("tags.csv")]
    assert {"technical" in labels for labels in sets if labels & {"crash", "login"}} == {True}
    assert not any({"urgent", "routine"} <= labels for labels in sets)


def test_the_shipping_guide(follow):
    _, evaluation, thresholds, review, rows, label, tags = follow("shipping.md")
    assert re.search(r"^For an accuracy.*", review, re.MULTILINE)[0] in (ROOT / "docs/shipping.md").read_text()
    assert float(re.search(r"^returns .* (\S+) +\S+ +\S+$", evaluation, re.MULTILINE)[1]) > 0.5
    assert float(re.search(r"Cross-validated: precision ([\d.]+)", thresholds)[1]) >= 0.9
    assert rows.startswith("S451: ")
    assert rows.count("  near S") == 6
    assert re.search("return|back|swap|exchange|broken", label.splitlines()[0].removeprefix("returns"))
    assert len(tags.splitlines()) == 201
    page = Path("support.html").read_text(encoding="utf-8")
    mistakes = re.findall(r"<li>.*?</li>", page.partition("Each label's worst mistakes")[2], re.DOTALL)
    assert ("Worst misses" in page, len(mistakes) > 10) == (True, True)
    assert all('class="cause"' in mistake or "No one word" in mistake for mistake in mistakes)


@pytest.mark.slow
def test_the_python_page():
    names = run_code("python.md")
    assert (names["model"].predict(names["X"]) == names["Y"]).mean() > 0.85 > (~names["Y"]).mean()
    assert len(names["tagger"].predict("examples/new_tickets.csv")) == 40


@pytest.mark.slow
def test_the_page_on_production(follow, monkeypatch):
    from starlette.testclient import TestClient

    page = (ROOT / "docs/production.md").read_text()
    replies = []
    body = json.loads(re.search(r"-d '(.*)'", page)[1])
    monkeypatch.setattr(
        "mlcll.web.listening.run_app", lambda app, _: replies.append(TestClient(app).post("/predict", json=body))
    )
    assert "runs in int8" in follow("production.md")[1]
    assert replies[0].json()["rows"][0]["labels"] == ["billing"]
    assert run_code("production.md")["tagger"].predict("the app freezes")["labels"].tolist() == ["crash"]
