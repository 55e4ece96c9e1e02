import re
import shlex
import shutil

import pandas
import pytest
from helpers import EXAMPLES, ROOT

from mlcll import Tagger

pytestmark = pytest.mark.filterwarnings("ignore::mlcll.MlcllWarning")


def test_the_guides_sheet_and_script(cli, tmp_path, monkeypatch, capsys):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/ask.md").read_text(encoding="utf-8").replace("\\\n", "")
    (command,) = re.findall(r"^mlcll (ask .* --count .*)$", page, re.MULTILINE)
    assert cli(*shlex.split(command))[1].startswith("Wrote 40 questions")
    (script,) = re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    exec(script, {})
    assert "Precision" in capsys.readouterr().out
    tags, new = (
        Tagger.load("tickets.mlcll").predict("examples/new_tickets.csv"),
        pandas.read_csv("examples/new_tickets.csv"),
    )
    assert (tags["labels"].str.split(";").map(set) == new.about.str.split(";").map(set)).mean() > 0.9
