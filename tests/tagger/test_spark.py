"""The program of docs/spark.md, on a real local Spark."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from encoders import tiny
from helpers import EXAMPLES, ROOT

from mlcll import Tagger

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::mlcll.MlcllWarning")]
# Run by every Python that starts: it notes each opening of the encoder's layout, which a load does.
WATCHER = """
import os, sys, traceback
def note(event, details):
    if event == "open" and str(details[0]).endswith("encoder.json") and "onnx_texts" in str(traceback.extract_stack()):
        with open(os.environ["LOADS"], "a") as file:
            print(os.getpid(), file=file)
sys.addaudithook(note)
"""


def test_two_workers_load_once_each_and_give_predicts_figures(tmp_path):
    pytest.importorskip("pyspark", reason="needs pyspark and Java")
    page = (ROOT / "docs/spark.md").read_text(encoding="utf-8")
    program, command = re.findall(r"^```\w+.*?\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    (tmp_path / "tag.py").write_text(program)
    (tmp_path / "sitecustomize.py").write_text(WATCHER)
    tickets = pd.read_csv(EXAMPLES / "tickets.csv")
    fitted = Tagger.fit(tickets, not_labels="not_about", id="ticket", check=False, encoder=str(tiny(tmp_path / "tiny")))
    fitted.export(tmp_path / "support")
    tickets.assign(day=tickets.index % 4).to_parquet(tmp_path / "tickets.parquet", partition_cols=["day", "channel"])
    variables = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYSPARK_PYTHON": sys.executable,
        "PYTHONPATH": str(tmp_path),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "LOADS": str(tmp_path / "loads"),
    }
    submit, *rest = shlex.split(command)
    a_task_a_file = "--conf", "spark.sql.files.maxPartitionBytes=100k"
    done = subprocess.run(
        [submit, *a_task_a_file, *rest], cwd=tmp_path, env=os.environ | variables, capture_output=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    expected = Tagger.load(tmp_path / "support").predict(tmp_path / "tickets.parquet").set_index("ticket").sort_index()
    tags = pd.read_parquet(tmp_path / "tags.parquet").set_index("ticket").sort_index()
    pd.testing.assert_frame_equal(tags, expected, atol=2e-5)
    loads = (tmp_path / "loads").read_text().split()
    assert len(loads) == len(set(loads)) == 2
    assert len(list((tmp_path / "tags.parquet").glob("*.parquet"))) >= 12
