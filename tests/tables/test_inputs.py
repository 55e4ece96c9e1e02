"""Files in the forms that users' tools write, through the commands."""

import re

import pytest

from mlcll import MlcllError
from mlcll.datasets.formats import FileOptions
from mlcll.datasets.labelled_files import read_labelled
from mlcll.tagger.fitting import FitOptions, read_training_data

LABELS = ["billing", "delivery", "login", "outage"]


def marks(path, **layout):
    data = read_training_data(path, FitOptions("not_about", "id", **layout))
    return data.labels, dict(zip(data.ids, data.table.mask.tolist(), strict=True))


@pytest.mark.parametrize(
    "name",
    [
        "cells-python-list.csv",
        "cells-json-choices.csv",
        "cells-lines.csv",
        "stray-quotes.tsv",
        "table.jsonl",
        "hidden-sheet.xlsx",
    ],
)
def test_as_clean(inputs, name):
    assert marks(inputs / name) == marks(inputs / "clean.csv")


@pytest.mark.parametrize(
    ("name", "keyword", "value"),
    [("hash", "label_separator", "#"), ("spaces", "label_separator", " "), ("vector", "labels", LABELS)],
)
def test_as_clean_with_the_flag_that_the_stop_names(inputs, name, keyword, value):
    with pytest.raises(MlcllError, match="--" + keyword.replace("_", "-")):
        marks(inputs / f"cells-{name}.csv")
    assert marks(inputs / f"cells-{name}.csv", **{keyword: value}) == marks(inputs / "clean.csv")


def test_merged_cells(inputs):
    assert marks(inputs / "merged-cells.xlsx") == marks(inputs / "clean.csv")


@pytest.mark.parametrize(("name", "label"), [("cp1250", "přihlášení"), ("cp1254", "dağıtım"), ("cp1252", "Störung")])  # noqa: RUF001
def test_windows_encodings(inputs, name, label):
    assert label in marks(inputs / f"{name}.csv")[0]


@pytest.mark.parametrize("name", ["hindi", "thai", "numbered"])
def test_other_scripts_and_numbered_labels(cli, inputs, tmp_path, name):
    fit = cli("fit", inputs / f"{name}.csv", "--not-labels", "not_about", "--id", "id", "--out", tmp_path / "m")
    assert "text, tf-idf" in fit[1]
    _, report, _ = cli("evaluate", tmp_path / "m", inputs / f"{name}-truth.csv", "--true-labels", "about")
    assert float(re.search(r"^average_precision +(\S+)", report, re.MULTILINE)[1]) > (
        0.9 if name == "numbered" else 0.95
    )


def test_labelled_datasets(inputs):
    tabs, lines = (read_labelled([inputs / name], FileOptions()) for name in ("tabs.arff", "fasttext.txt"))
    assert (tabs.features.shape, tabs.labels.shape) == ((60, 2), (60, 3))
    assert (lines.labels.shape, list(lines.label_names)) == ((240, 4), LABELS)


def test_answers(inputs):
    table, prodigy, studio = (
        read_training_data(inputs / "clean.csv", FitOptions(id="id", ignore=["not_about"], answers=inputs / name)).table
        for name in ("answers.csv", "answers-prodigy.jsonl", "answers-label-studio.json")
    )
    assert table.evidence.yes.sum() + table.evidence.no.sum() == 240
    assert (table.evidence.yes != prodigy.evidence.yes).nnz == (table.evidence.no != prodigy.evidence.no).nnz == 0
    assert studio.evidence.audited.sum() == 40
