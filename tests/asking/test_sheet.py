from functools import partial
from pathlib import Path

import openpyxl
import pandas
import pytest
from helpers import python

from mlcll.evidence.answers import read_answers


def read(path):
    reader = partial(pandas.read_excel, engine="openpyxl") if path.suffix == ".xlsx" else pandas.read_csv
    return reader(path, dtype=str, keep_default_na=False)


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_sheets_filled_partly_resorted_and_resaved_lead_to_a_model(cli, world, tmp_path, suffix):
    sheets, seen = [], set()
    for turn in range(3):
        status, out, _ = cli("ask", *world.flags, *sheets, "--count", 70, "--out", path := tmp_path / f"{turn}{suffix}")
        assert status == 0
        assert ("Precision" in out) == (turn == 2)
        sheet = read(path)
        assert list(sheet) == ["number", "id", "label", "description", "text", "answer", "one_in"]
        assert set(sheet.answer) == {""}
        assert (sheet.id != sheet.id.shift()).sum() == 70 / 5
        seen |= (asked := set(zip(sheet.id, sheet.label, strict=True)))
        assert len(asked) == 70
        assert len(seen) == 70 * (turn + 1)
        sheet["answer"] = [("No", "YES")[int(world.truth.at[pair])] for pair in zip(sheet.id, sheet.label, strict=True)]
        sheet = sheet.sample(frac=1, random_state=0)
        sheet.iloc[:3, 5] = ""
        sheet.to_excel(path, index=False) if suffix == ".xlsx" else sheet.to_csv(path, sep=";", index=False)
        sheets.append(path)
    status, out, _ = cli("fit", *world.flags, *sheets, "--no-check", "--out", tmp_path / "model.mlcll")
    assert status == 0
    assert "201 answers" in out


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_users_text_stays_text(cli, world, tmp_path, suffix):
    texts = ["=1+1 is my invoice", "@home a bell \a rings", "חבילה לא הגיעה " * 3000]
    rows = {"key": ["007", "=A1", "1e3"], "answer": texts}
    pandas.DataFrame(rows).to_csv(world.path, index=False)
    path = tmp_path / f"sheet{suffix}"
    status, out, _ = cli("ask", *world.flags, "--id", "key", "--text", "answer", "--count", 99, "--out", path)
    assert (status, "15 questions, all that are left" in out) == (0, True)
    sheet = read(path)
    if suffix == ".xlsx":
        assert {cell.data_type for row in openpyxl.load_workbook(path).active for cell in row if cell.value} == {"s"}
        assert texts[0] in set(sheet["answer (row)"])
    else:
        assert "'" + texts[0] in set(sheet["answer (row)"])
    assert sheet["answer (row)"].str.len().max() < 32_767
    assert {answer.id for answer in read_answers([sheet.assign(answer="no")], "key")[0].answers} == set(rows["key"])


def test_a_sheet_with_answers_is_not_written_over(cli, world, tmp_path):
    command = ("ask", *world.flags, "--count", 5, "--out", path := tmp_path / "sheet.csv")
    assert cli(*command)[0] == cli(*command)[0] == 0
    read(path).assign(answer="yes").to_csv(path, index=False)
    before = path.read_bytes()
    status, _, error = cli(*command)
    assert (status, "holds 5 answers" in error, path.read_bytes()) == (2, True, before)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "give either --serve"),
        (["--count", 5], "give either --serve"),
        (["--serve", "--out", "s.csv"], "give either --serve"),
        (["--count", 0, "--out", "s.csv"], "--count must be a whole number of 1 or more"),
        (["--count", 5, "--out", "s.ods"], "must end in .csv or .xlsx"),
        (["--count", 5, "--out", "log.csv"], "is also an input"),
        (["missing.csv", "--count", 5, "--out", "s.csv"], "missing.csv: cannot be read"),
        (["--serve", "--port", 70000], "--port must be from 0 to 65535"),
    ],
)
def test_bad_flags_are_named(cli, world, monkeypatch, tmp_path, flags, cause):
    monkeypatch.chdir(tmp_path)
    status, _, error = cli("ask", *world.flags, *flags)
    assert status == 2
    assert cause in error


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_workbook_that_cannot_be_written_gives_one_line(world):
    (sheet := world.path.with_name("sheet.xlsx")).symlink_to("/dev/full")
    world.log.write_text("id,label,answer\n")
    done = python("-m", "mlcll", "ask", *world.flags, "--count", 300, "--out", sheet, check=False)
    assert done.stderr.splitlines() == [f"error: {sheet}: cannot be written (No space left on device)"]


def test_a_sheet_of_single_questions_goes_label_by_label(cli, world, tmp_path):
    assert cli("ask", *world.flags, "--per-row", 1, "--count", 70, "--out", tmp_path / "s.csv")[0] == 0
    assert read(tmp_path / "s.csv").label.is_monotonic_increasing
    assert "--per-row must be" in cli("ask", *world.flags, "--per-row", 0, "--count", 5, "--out", tmp_path / "t.csv")[2]
