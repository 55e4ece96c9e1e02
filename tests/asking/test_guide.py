"""The guides to asking, to sources and to a changing project, as they stand on their pages."""

import re
import shlex
import shutil
from pathlib import Path

import pandas
import pytest
from helpers import EXAMPLES, ROOT
from worlds import CLUES, answer_tickets

from mlcll import Tagger

pytestmark = pytest.mark.filterwarnings("ignore::mlcll.MlcllWarning")


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def follow(cli, monkeypatch):
    """Writes a page's files and runs its commands in turn. In place of the page, 200 true answers are given."""

    def run(page, leave_out="none"):
        text = (ROOT / "docs" / page).read_text(encoding="utf-8").replace("\\\n", "")
        for name, content in re.findall(r'^```(?:sh|csv title="(.*?)")\n(.*?)^```', text, re.DOTALL | re.MULTILINE):
            if name:
                Path(name).write_text(content, encoding="utf-8")
                continue
            for _, command, *words in map(shlex.split, content.splitlines()):
                if command != leave_out:
                    free_port = ["--port", 0] if "--serve" in words else []
                    status, output, errors = cli(command, *words, *free_port)
                    assert status == 0, errors
                    yield output

    monkeypatch.setattr("mlcll.web.server.serve_page", answer_tickets)
    return run


def share_right(model, path):
    tagger = Tagger.load(model)
    rows = pandas.read_csv(path)
    true = [{label for label in tagger.labels if re.search(CLUES[label], text)} for text in rows.message]
    return (tagger.predict(path)["labels"].str.findall(r"\w+").map(set) == pandas.Series(true)).mean()


@pytest.mark.slow
def test_a_project_goes_through_every_change_and_its_log_only_grows(follow):
    logs = [b""]
    outputs = []
    for output in follow("project.md"):
        logs.append(Path("answers.csv").read_bytes())
        outputs.append(output)
        assert logs[-1].startswith(logs[-2])
    assert Tagger.load("first.mlcll").labels == ("payment", "shipping", "technical")
    assert re.match(r"1\. voucher", outputs[4])
    assert Tagger.load("second.mlcll").labels == ("payment", "shipping", "technical", "voucher")
    assert share_right("second.mlcll", "examples/next_month.csv") > 0.9


@pytest.mark.slow
def test_from_guesses_to_a_checked_tagger(follow):
    """The guesses stand in for a small model's: it says `billing` too often. `guess` has tests of its own."""
    rows = pandas.read_csv("examples/tickets.csv")[:40]
    labels = ("billing", "crash", "delivery", "login")
    clues = CLUES | {"billing": CLUES["billing"] + "|Hello"}
    lines = [
        (row.ticket, label, bool(re.search(clues[label], row.message))) for row in rows.itertuples() for label in labels
    ]
    pandas.DataFrame(lines, columns=["id", "label", "answer"]).to_csv("guesses.csv", index=False)
    unchecked, _, checked = follow("sources.md", leave_out="guess")
    assert "160 guesses; nothing has checked them" in unchecked
    assert "differ from people's answers" in checked
    assert share_right("tickets.mlcll", "examples/new_tickets.csv") > 0.9


def test_the_guides_sheet_and_script(cli, capsys):
    page = (ROOT / "docs/ask.md").read_text(encoding="utf-8").replace("\\\n", "")
    (command,) = re.findall(r"^mlcll (ask .* --count .*)$", page, re.MULTILINE)
    assert cli(*shlex.split(command))[1].startswith("Wrote 40 questions")
    (script,) = re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    exec(script, {})
    assert "Precision" in capsys.readouterr().out
    tags = Tagger.load("tickets.mlcll").predict("examples/new_tickets.csv")
    new = pandas.read_csv("examples/new_tickets.csv")
    assert (tags["labels"].str.split(";").map(set) == new.about.str.split(";").map(set)).mean() > 0.9
