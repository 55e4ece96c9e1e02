"""The guide to a tagger's life, as it stands on its page."""

import re
import shlex
import shutil
from collections import Counter
from pathlib import Path

import pytest
from helpers import EXAMPLES, ROOT, read_csv
from worlds import answer_tickets

from mlcll import Tagger
from mlcll.tagger.first_look import ENGLISH_ENCODER

BLOCKS = r'^```(?:sh|\w+ title="(.*?)")\n(.*?)^```'
GUIDE = re.findall(BLOCKS, (ROOT / "docs/life.md").read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
COMMANDS = [line for name, content in GUIDE if not name for line in content.splitlines()]


def test_no_flag_is_typed_twice_and_the_readme_starts_the_same_way():
    assert max(Counter(re.findall(r" --\S+", " ".join(COMMANDS))).values()) == 1
    way_in = (ROOT / "README.md").read_text(encoding="utf-8").partition("## Get a tagger")[2]
    lines = [
        line.partition(" #")[0].strip()
        for block in re.findall(r"```sh\n(.*?)```", way_in, re.DOTALL)
        for line in block.splitlines()
    ]
    assert lines[:7] == COMMANDS[:7]


@pytest.mark.parametrize("has_encoder", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_from_no_labels_to_a_second_release(cli, tmp_path, monkeypatch, has_encoder):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("mlcll.web.server.serve_page", answer_tickets)
    if not has_encoder:
        monkeypatch.setattr("mlcll.tagger.first_look._suitable_encoder", lambda *_: ("", ""))
    outputs = {}
    for name, content in GUIDE:
        if name == "labels.csv":
            assert {"size", "example 1"} < read_csv(name)[0].keys()
        if name == "mlcll.yaml":
            content = content if has_encoder else content.replace(f"encoder: {ENGLISH_ENCODER}\n", "")
            written = {line for line in Path(name).read_text().splitlines() if not line.startswith(("#", "tables"))}
            assert written == {line for line in content.splitlines() if not line.startswith(("feedback", "tables"))}
        if name:
            Path(name).write_text(content, encoding="utf-8")
            continue
        for program, command, *words in map(shlex.split, content.splitlines()):
            if program != "mlcll":
                (Path(command).mkdir if program == "mkdir" else lambda: monkeypatch.chdir(command))()  # noqa: B023
                continue
            status, outputs[command], errors = cli(command, *words, *(["--port", 0] if command == "ask" else []))
            assert status == 0, errors
            assert command in ("init", "compare") or "Using mlcll.yaml" in errors
    assert "feedback on 3 rows, 2 of them changed" in outputs["fit"]
    assert re.search(r"feedback +feedback\.csv, SHA-256 \w{64}", outputs["info"])
    old, new = map(float, re.search(r"\(all labels\) +(\S+) +(\S+)", outputs["compare"]).groups())
    assert min(old, new) > 0.9
    assert Tagger.load("released").info().to_dict()["evidence"]["feedback_rows"] == 0
