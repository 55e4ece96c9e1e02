"""The commands without `os.chown` and `fork`, where an open file cannot be replaced and nothing is UTF-8 by default."""

import json
import os
import re
import subprocess
import sys
import urllib.request

import pandas as pd
import pytest
from helpers import EXAMPLES, ROOT, python, read_csv

from mlcll.core import files

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it imitates Windows on Linux")
NARROW = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0", "PYTHONIOENCODING": "cp1252"}


@pytest.fixture
def windows(tmp_path):
    for name in ("tickets.csv", "new_tickets.csv", "ticket_labels.csv"):
        (tmp_path / name).write_text((EXAMPLES / name).read_text("utf-8").replace("login", "登录"), "utf-8")
    return {"cwd": tmp_path, "env": os.environ | NARROW | {"PYTHONPATH": str(ROOT / "tests/like_windows")}}


def mlcll(windows, command):
    return python("-m", "mlcll", *command.split(), encoding="cp1252", **windows).stdout


@pytest.mark.slow
def test_fit_evaluate_and_predict_replace_their_files(windows, tmp_path):
    assert "no attribute 'chown'" in python("-c", "import os; os.chown", check=False, **windows).stderr
    for name in ("model", "tags.csv", "page.html"):
        (tmp_path / name).touch()
    assert "Saved model" in mlcll(windows, "fit tickets.csv --not-labels not_about --id ticket --no-check --out model")
    mlcll(windows, "evaluate model new_tickets.csv --true-labels about --best-f1 --out model --report page.html")
    mlcll(windows, "predict model new_tickets.csv --out tags.csv")
    assert "登录" in read_csv(tmp_path / "tags.csv")[0]
    assert "登录" in (tmp_path / "page.html").read_text("utf-8")


def test_ask_serves_its_scripts_and_keeps_an_answer(windows, tmp_path):
    flags = "ask tickets.csv --id ticket --label-file ticket_labels.csv --ignore not_about --answers log.csv"
    command, opener = [sys.executable, "-m", "mlcll", *flags.split(), "--serve", "--port", "0"], urllib.request
    fetch = opener.build_opener(opener.ProxyHandler({})).open
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **windows) as server:
        try:
            link = re.search(r"http\S+", server.stdout.readline())[0]
            assert fetch(link + "static/ask.js", timeout=60).headers.get_content_type() == "text/javascript"
            body = json.dumps({"id": "T001", "label": "登录", "answer": "yes"}).encode()
            fetch(opener.Request(link + "answer", body, {"content-type": "application/json"}), timeout=60)
        finally:
            server.kill()
    assert pd.read_csv(tmp_path / "log.csv")["label"].tolist() == ["登录"]


@pytest.mark.slow
def test_a_sweep_in_two_processes_writes_its_report(windows, tmp_path):
    data = "datasets=[file] dataset.path=new_tickets.csv dataset.labels=about dataset.ignore=[ticket]"
    mlcll(windows, f"sweep {data} methods=[gdf,auto] folds=2 epochs=2 threads=1 output_dir=out")
    assert {row["method"] for row in read_csv(tmp_path / "out/results.csv")} == {"gdf", "auto", "floor", "supervised"}
    assert "±" in (tmp_path / "out/report/report.md").read_text("utf-8")


def test_a_file_that_is_open_for_a_moment_is_still_replaced(tmp_path, monkeypatch):
    refusals, replace = [PermissionError()] * 3, os.replace

    def busy(source, target):
        if refusals:
            raise refusals.pop()
        replace(source, target)

    monkeypatch.setattr(os, "replace", busy)
    files.write_text(tmp_path / "file", "new")
    assert (tmp_path / "file").read_text() == "new"
