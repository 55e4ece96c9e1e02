"""Run by `python make.py small` with the small install's Python. Its argument is the full install's."""

import csv
import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import urllib.request
from pathlib import Path

import pandas

import mlcll

TESTS = Path(__file__).parent
TICKETS, NEW, LABELS = (TESTS.parent / f"examples/{name}.csv" for name in ("tickets", "new_tickets", "ticket_labels"))
COMMAND = Path(sys.executable).with_name("mlcll")
MOST_MB = 480


def run(*arguments, status=0, **variables):
    done = subprocess.run([COMMAND, *arguments], capture_output=True, text=True, env=os.environ | variables)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


assert Path(mlcll.__file__).is_relative_to(sys.prefix)
assert not any(map(importlib.util.find_spec, ("torch", "lightning", "numba", "hydra", "tensorboard", "sklearn")))
size = sum(path.lstat().st_size for path in Path(sys.prefix).rglob("*") if path.is_file()) / 1e6
print(f"The small install takes {size:.0f} MB.")
assert size < MOST_MB

# A tiny model with random weights, as a folder of ONNX files.
making = "import sys, pathlib, encoders; encoders.published(pathlib.Path(sys.argv[1]))"
subprocess.run([sys.argv[1], "-c", making, Path("tiny").resolve()], cwd=TESTS, check=True)
flags = TICKETS, "--id", "ticket", "--label-file", LABELS, "--not-labels", "not_about"
assert "Wrote 10 questions" in run("ask", *flags, "--answers", "log.csv", "--count", "10", "--out", "sheet.xlsx")
assert "ONNX Runtime" in run("fit", *flags, "--encoder", "tiny", "--out", "m.mlcll")
assert "pip install onnx" in run("export", "m.mlcll", "--out", "tagger", status=2)
run("export", "m.mlcll", "--out", "tagger", "--precision", "float32")
shutil.rmtree("tiny")
Path("home").mkdir()
offline = dict.fromkeys(["HOME", "MLCLL_CACHE", "XDG_CACHE_HOME", "HF_HOME"], str(Path("home").resolve()))
expected = list(csv.DictReader(run("predict", "tagger", NEW, **offline).splitlines()))
with open(NEW, encoding="utf-8") as file:
    rows = [row | {"months": float(row["months"]) if row.get("months") else None} for row in csv.DictReader(file)]
command = [COMMAND, "serve", "tagger", "--port", "0"]
with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | offline) as server:
    try:
        address = re.search(r"http://127\.0\.0\.1:\d+/predict", server.stdout.readline())[0]
        request = urllib.request.Request(
            address, json.dumps({"rows": rows}).encode(), {"content-type": "application/json"}
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            served = json.load(reply)["rows"]
    finally:
        server.kill()
assert any(row["labels"] for row in served)
assert [";".join(row["labels"]) for row in served] == [row["labels"] for row in expected[: len(rows)]]
assert not os.listdir("home")

assert "tickets.csv, SHA-256" in run("info", "tagger")
assert "the same sets" in run("compare", "tagger", "tagger", NEW, "--true-labels", "about")
assert "can be automated" in run("evaluate", "tagger", NEW, "--true-labels", "about", "--min-accuracy", "0.1")

# A tagger that the full install has fine-tuned and exported.
tuning = f"import sys, pathlib, encoders; encoders.export_tuned(pathlib.Path(sys.argv[1]), {str(NEW)!r})"
subprocess.run([sys.argv[1], "-c", tuning, Path("tuned").resolve()], cwd=TESTS, check=True)
run("predict", "tuned/export", NEW, "--out", "tuned/small.csv", **offline)
small, full = (pandas.read_csv(f"tuned/{name}.csv") for name in ("small", "full"))
pandas.testing.assert_frame_equal(small, full, atol=1e-3)

Path("t.parquet").write_bytes(b"PAR1\x15" + bytes(20))
for arguments, advice in (
    (("train",), "the full install"),
    (("report", shutil.copytree(TESTS / "fixtures/sweep_v2", "sweep")), "the full install"),
    (("fit", *flags, "--method", "gdf", "--out", "x"), "the full install"),
    (("fit", *flags, "--method", "mlcl", "--out", "x"), "the full install"),
    (("fit", *flags, "--method", "mlknn", "--out", "x"), "pip install scikit-learn"),
    (("fit", *flags, "--encoder", "tuned/tiny", "--tune", "--out", "x"), "--tune needs"),
    (("predict", "tagger", "t.parquet"), "pip install pyarrow"),
):
    assert advice in (said := run(*arguments, status=2)), said
run("init", TICKETS, "--ignore", "not_about", "--encoder", "")
assert "Wrote 6 labels" in run("topics")
print("It asks, fits, exports, predicts and serves, and names what it lacks.")
