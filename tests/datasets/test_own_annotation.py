"""Marks that follow a transition matrix, or a process of the user's own."""

import re

import numpy as np
import pandas
import pytest
from helpers import ROOT, clusters, read_csv, saved
from hypothesis import given
from hypothesis import strategies as st

from mlcll import MlcllError
from mlcll.core.tables import SupervisedTable
from mlcll.datasets.annotation import Annotation
from mlcll.datasets.transitions import read_transition
from mlcll.store import Store

MATRIX = pandas.DataFrame([[0, 0.75, 0.25], [1, 0, 0], [0.5, 0.3, 0.2]], list("abc"), list("abc"))


def test_every_usual_way_to_save_a_matrix_reads_alike(tmp_path):
    np.save(tmp_path / "0.npy", MATRIX)
    np.savetxt(tmp_path / "1.txt", MATRIX)
    MATRIX.to_csv(tmp_path / "2.csv", index=False, header=False)
    MATRIX.to_csv(tmp_path / "3.csv", index=False)
    MATRIX.iloc[::-1, ::-1].to_csv(tmp_path / "4.csv", sep=";", decimal=",")
    MATRIX.set_axis(range(3)).set_axis(range(3), axis=1).to_csv(tmp_path / "5.csv")
    MATRIX.to_excel(tmp_path / "6.xlsx")
    MATRIX.rename(columns=str.upper).to_csv(tmp_path / "7.csv", lineterminator=",\n")
    for path in tmp_path.iterdir():
        np.testing.assert_allclose(read_transition(path, "abc"), MATRIX, err_msg=path.name)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (MATRIX.T.to_csv(), "line 2: row 1 adds up to 1.5"),
        ("0,1,0\n1,0,x\n1,0,0\n", "line 2: the row is not 3 numbers"),
        ("0,1,0\n1,0,0\n", "is square"),
        ("", "holds no matrix"),
        ("0,1\n1,0\n", "is for 2 labels, and 3 are kept"),
        (MATRIX.rename(index={"c": "z"}, columns={"c": "z"}).to_csv(), "lacks the labels c"),
        (MATRIX.iloc[::-1].to_csv(), "line 2: the row of 'a' must come here"),
    ],
)
def test_a_bad_matrix_is_named_with_its_line(tmp_path, text, cause):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(MlcllError, match=f"t.csv.*{cause}"):
        read_transition(tmp_path / "t.csv", "abc")


@given(st.integers(0, 99))
def test_marks_come_at_the_matrixs_probabilities(tmp_path_factory, seed):
    path = tmp_path_factory.mktemp("matrix") / "t.csv"
    MATRIX.to_csv(path)
    sets = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0]], dtype=bool).repeat(1000, axis=0)
    mask = Annotation(transition=str(path)).simulate(SupervisedTable(None, sets, tuple("abc")), seed).mask
    np.testing.assert_allclose(mask.reshape(4, 1000, 3).mean(1), [*MATRIX.to_numpy(), [0, 0, 1]], atol=0.07)


def test_an_edited_matrix_runs_a_sweep_again(cli, tmp_path):
    table = clusters(90, 3)
    path = tmp_path / "t.csv"
    command = "sweep", "datasets=[file]", *saved(tmp_path, table)[1:], "methods=[floor]", "ceiling=false"
    command += ("hydra/launcher=basic",)
    for matrix, count in ((MATRIX, 1), (MATRIX, 0), (MATRIX * 0 + 1 / 3, 1)):
        matrix.to_csv(path, index=False, header=False)
        _, out, _ = cli(*command, f"annotation.transition={path}", f"output_dir={tmp_path / 'out'}")
        assert f"{count} to run" in out
    assert len(read_csv(tmp_path / "out/results.csv")) == 3


def test_the_process_in_the_docs_is_one_file(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/training.md").read_text(encoding="utf-8")
    (tmp_path / "annotation").mkdir()
    (tmp_path / "annotation/rarest.py").write_text(
        re.search(r'title="annotation/rarest.py"\n(.*?)```', page, re.DOTALL)[1]
    )
    common = *saved(tmp_path)[1:], "--config-dir", "."
    status, _, errors = cli(
        "train", "dataset=file", "annotation=rarest", "annotation.power=2", "method=floor", "output_dir=a", *common
    )
    assert status == 0, errors
    assert Store(tmp_path / "a").records()[0].chosen["annotation.settings.power"] == 2
    sweep = "datasets=[file]", "annotations=[top15,rarest]", "methods=[floor]", "ceiling=false", "hydra/launcher=basic"
    assert cli("sweep", *sweep, "output_dir=b", *common)[0] == 0
    assert "rarest, 1 simulated mark a row" in (tmp_path / "b/report/report.md").read_text()
    assert (
        "unexpected keyword argument 'powr'"
        in cli("train", "dataset=file", "annotation=rarest", "annotation.powr=2", *common)[2]
    )
