"""An output replaces only an earlier one of its own kind, and no promise is dropped with it."""

import json
import shutil

import pandas
import pytest
from helpers import EXAMPLES, FIXTURES

from mlcll import MlcllError, Tagger

pytestmark = pytest.mark.filterwarnings("ignore::mlcll.MlcllWarning")
THIRD, NEW = FIXTURES / "891fd81", EXAMPLES / "new_tickets.csv"
MODEL = THIRD / "models/guessed.mlcll"
FIT = "fit", EXAMPLES / "tickets.csv", "--not-labels", "not_about", "--id", "ticket", "--no-check", "--method", "floor"
EVALUATE = "evaluate", MODEL, NEW, "--true-labels", "about"
COMMANDS = {
    "model": (*FIT, "--out"),
    "thresholds": (*EVALUATE, "--best-f1", "--out"),
    "predictions": ("predict", MODEL, NEW, "--out"),
    "report": (*EVALUATE, "--report"),
}


@pytest.mark.parametrize("kind", COMMANDS)
def test_an_output_replaces_its_own_kind_alone(cli, tmp_path, kind):
    out = tmp_path / "out.csv"
    others = [(THIRD / "log.csv").read_bytes(), b"id,labels\r\n1,billing\r\n", b"id,labels,months\r\n1,billing,0.5\r\n"]
    for other in ("predictions", "report") if kind in ("model", "thresholds") else ("model",):
        assert cli(*COMMANDS[other], tmp_path / other)[0] == 0
        others.append((tmp_path / other).read_bytes())
    for content in others:
        out.write_bytes(content)
        status, _, error = cli(*COMMANDS[kind], out)
        assert (status, "is not replaced" in error, out.read_bytes()) == (2, True, content)
    out.write_bytes(b"")
    assert [cli(*COMMANDS[kind], out)[0] for _ in range(2)] == [0, 0]


def test_predictions_replace_those_of_another_model(cli, tmp_path):
    for model in (MODEL, THIRD / "models/gdf.mlcll", THIRD / "models/gdf.mlcll", MODEL):
        assert cli("predict", model, NEW, "--out", tmp_path / "tags.csv")[0] == 0
    pandas.DataFrame({"labels": ["a"], "a": ["0.900000"]}).to_csv(tmp_path / "tags.csv", index=False)
    assert cli("predict", MODEL, NEW, "--out", tmp_path / "tags.csv")[0] == 0


def test_a_sheet_replaces_no_log_even_an_empty_one(cli, world, tmp_path):
    (other := tmp_path / "other.csv").write_text("id,label,answer\nr0-1,billing,skip\n")
    assert "is no empty sheet" in cli("ask", *world.flags, "--count", 5, "--out", other)[2]


def test_a_promised_precision_is_not_dropped(cli, tmp_path):
    model, folder = tmp_path / "model", tmp_path / "export"
    cli(*EVALUATE, "--min-precision", 0.8, "--out", model)
    before = model.read_bytes()
    status, _, error = cli(*FIT, "--out", model)
    assert (status, "--min-precision 0.8 --out" in error, model.read_bytes()) == (2, True, before)
    Tagger.load(model).export(folder)
    for write, path in ((Tagger.load(MODEL).save, model), (Tagger.load(MODEL).export, folder)):
        with pytest.raises(MlcllError, match=r"--min-precision 0\.8"):
            write(path)
    assert cli(*EVALUATE, "--best-f1", "--out", model)[0] == cli(*FIT, "--out", model)[0] == 0


def test_nor_is_that_of_a_released_model(cli, tmp_path):
    model = shutil.copy(THIRD / "models/thresholds.mlcll", tmp_path)
    assert "--min-precision P" in cli(*FIT, "--out", model)[2]


@pytest.mark.parametrize("name", ["notes.txt", "encoder/notes.txt", "encoder2/config.yaml"])
def test_an_export_deletes_no_file_of_the_users(tmp_path, name):
    folder, tagger = shutil.copytree(THIRD / "export", tmp_path / "export"), Tagger.load(THIRD / "export")
    for version in (1, 2):
        assert json.loads((folder / "export.json").read_text())["version"] == version
        (users_file := folder / name).parent.mkdir(exist_ok=True)
        users_file.write_text("mine")
        with pytest.raises(MlcllError, match=name):
            tagger.export(folder)
        assert users_file.read_text() == "mine"
        users_file.unlink()
        tagger.export(folder)
