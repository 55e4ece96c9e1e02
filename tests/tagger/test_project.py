"""`mlcll init`, and the project file that the other commands read."""

import os
from pathlib import Path

import pandas
import pytest
from helpers import read_csv
from hypothesis import given
from hypothesis import strategies as st

from mlcll import MlcllError, Tagger
from mlcll.cli.project_file import read_settings, remember, write_settings
from mlcll.features.cells import Cells
from mlcll.tables.sheet import open_sheet
from mlcll.tagger import first_look
from mlcll.tagger.first_look import find_id, is_english

pytestmark = pytest.mark.filterwarnings("ignore::mlcll.MlcllWarning")
FILE = Path("mlcll.yaml")
AWKWARD_TEXTS = st.text("ab é:#,[]'\"-&*!|>%@`~\\0.", min_size=1, max_size=6) | st.sampled_from(
    ["no", "null", "1e3", "2024-01-01", "--id"]
)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def project(cli, world):
    assert cli("init", world.path, "--label-file", "labels.csv", "--encoder", "", "--no-check")[0] == 0
    return world


def fill_in(sheet, world):
    lines = pandas.read_csv(sheet)
    lines.assign(answer=[world.truth.at[cell] for cell in zip(lines.id, lines.label, strict=True)]).to_csv(
        sheet, index=False
    )


def test_sheets_are_found_again_and_a_moved_project_still_works(cli, project, tmp_path, monkeypatch):
    for sheet in ("first.csv", "second.csv"):
        assert cli("ask", "--count", 20, "--out", sheet)[0] == 0
        assert cli("ask", "--count", 30, "--out", sheet)[0] == 0  # it is still empty
        fill_in(sheet, project)
    assert "holds 30 answers" in cli("ask", "--count", 5, "--out", "first.csv")[2]
    assert str(tmp_path) not in FILE.read_text()
    Path("moved").mkdir()
    for name in set(os.listdir()) - {"moved"}:
        Path(name).rename(Path("moved", name))
    monkeypatch.chdir("moved")
    status, output, errors = cli("fit")
    assert (status, "60 answers" in output, "Check on" in output) == (0, True, False)
    assert "Using mlcll.yaml for tables, model, answers, label_file, id, encoder, check." in errors
    assert cli("predict", "rows.csv")[1] == cli("predict", "rows.mlcll", "rows.csv")[1] != ""
    Path("first.csv").unlink()
    assert "first.csv" in cli("fit")[2].splitlines()[-1]


def test_a_flag_overrules_the_file(cli, project):
    FILE.write_text(FILE.read_text() + "exclusive: true\nseed: 3\nlabels: [other]\n")
    status, _, errors = cli("fit", "--no-exclusive", "--seed", 0, "--labels", "login", "--out", "other.mlcll")
    assert (status, "overrule its model, exclusive, labels, seed" in errors) == (0, True)
    info = Tagger.load("other.mlcll").info().to_dict()
    assert (info["seed"], "--exclusive" in info["fit"]["command"], "other" in info["labels"]) == (0, False, False)
    assert not Path("rows.mlcll").exists()


def test_other_tables_neither_replace_the_model_nor_join_the_project(cli, project):
    before = FILE.read_text()
    project.table[:50].to_csv("other.csv", index=False)
    assert "give --out MODEL" in cli("fit", "other.csv")[2]
    assert cli("ask", "other.csv", "--answers", "trial.csv", "--count", 5, "--out", "sheet.csv")[0] == 0
    assert "exists already" in cli("init", "other.csv")[2]
    assert FILE.read_text() == before


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("id: a\nlable_file: b", "line 2: unknown key 'lable_file'; did you mean 'label_file'"),
        ("id: a\nid: b", "line 2: id stands twice"),
        ("id: [a, b]", "line 1: id takes one value"),
        ("\nseed: many", "line 2: seed: invalid int value"),
        ("exclusive: maybe", "line 1: exclusive must be true or false"),
        ("id: a\n\tseed: 1", "line 2: is not valid YAML"),
        ("answers: [[a]]", "line 1: answers must be a value"),
        ("- a", "line 1: must hold lines"),
        ("config_dir: code", "line 1: unknown key"),
        ("method: os.system", "line 1: a method of your own runs code"),
        ("new_key: 1\nmlcll_project: 2", "format version 2"),
        ("id: " + "[" * 5000, "is not valid YAML"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(cli, lines, cause):
    FILE.write_text(lines)
    status, _, errors = cli("fit")
    assert (status, errors.startswith("error: mlcll.yaml"), cause in errors) == (2, True, True), errors


@given(st.lists(AWKWARD_TEXTS, min_size=1, max_size=3), AWKWARD_TEXTS)
def test_any_names_are_read_back_as_they_were_given(names, column):
    settings = {"id": column, "ignore": names, "exclusive": True, "cardinality": 1.5, "decimal": ","}
    write_settings(settings)
    assert read_settings() == settings


@pytest.mark.parametrize(
    "answers",
    [
        "answers: [a.csv] # log",
        "answers: a.csv # log",
        "answers:\n  - a.csv # log",
        "answers:\n- 'a.csv' # log",
        "answers: [\n a.csv,\n] # log",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_adding_a_sheet_keeps_what_was_typed(answers, encoding):
    FILE.write_text(f"# née\n{answers}\nlabel-file:\nid: no", encoding=encoding, newline="\r\n")
    assert remember("answers", Path("b, c.csv"))
    assert not remember("answers", Path("b, c.csv").resolve())
    assert remember("label_file", Path("labels.csv"))
    assert not remember("label_file", Path("other.csv"))
    assert read_settings() == {
        "answers": [Path("a.csv"), Path("b, c.csv")],
        "id": "no",
        "label_file": Path("labels.csv"),
    }
    assert all(comment in FILE.read_text(encoding="utf-8") for comment in ("# née", "# log"))


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"amount": [5, 7, 9], "Ticket ID": [3, 1, 2]}, "Ticket ID"),
        ({"row": [1, 2, 3], "customerId": [7, 7, 8]}, "row"),
        ({"queue": list("aab"), "ticket": ["T-1", "T-2", "T-3"]}, "ticket"),
        ({"queue": list("aab"), "amount": [5, 7, 9]}, None),
        ({"price": [1.5, 2.5, 3.5]}, None),
        ({"day": ["2024-01-01", "2024-01-02", "2024-01-03"]}, None),
        ({"id": ["a1", "", "a3"]}, None),
    ],
)
def test_the_id_is_found_and_no_measurement_is_taken_for_it(columns, expected):
    table = pandas.DataFrame(columns | {"text": ["the first text", "the second text", "the third text"]})
    assert find_id(Cells.read(open_sheet(table, [])), []) == expected


def test_the_language_of_real_texts(data_dir):
    for name in (
        "banking/banking.csv",
        *(f"{task}/{task}.csv.gz" for task in ("cards", "goemotions", "litcovid", "threats", "assistant")),
    ):
        assert is_english(pandas.read_csv(data_dir / name).text.fillna("").tolist()), name
    english = pandas.read_csv(data_dir / "banking/banking.csv").text.tolist()
    for language, rows in (
        pandas.read_csv(data_dir / "banking/translations.csv.gz").dropna(subset="text").groupby("language")
    ):
        assert not is_english(rows.text.tolist()), language
        assert not is_english(english[:1000] + rows.text.tolist()[:500]), language


@pytest.mark.parametrize(
    "text",
    [
        "Mijn pakket is nog niet aangekomen en ik wil weten waar het is of wanneer het komt",
        "Ich habe mein Passwort vergessen, was kann ich in diesem Fall tun?",
        "Je ne peux pas me connecter à mon compte depuis hier",
        "包裹还没有到",
    ],
)
def test_related_languages_are_not_english(text):
    assert not is_english([text])


def test_an_encoder_that_cannot_run_is_not_written(cli, world, monkeypatch):
    def fail(self):
        raise MlcllError("it is not here")

    monkeypatch.setattr(first_look.TextEncoder, "fingerprint", property(fail))
    status, output, _ = cli("init", world.path)
    assert (status, "words alone" in output, "it is not here" in output) == (0, True, True)
    assert "encoder" not in read_settings()
    assert cli("topics", "--count", 4, "--out", "draft.csv")[0] == 0
    assert (read_settings()["label_file"], len(read_csv("draft.csv"))) == (Path("draft.csv"), 4)
