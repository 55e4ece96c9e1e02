"""Kinds of table file, encodings, several files and pipes."""

import datetime
import io
import json
import os
import sys
import threading
import zipfile
from types import SimpleNamespace

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlcll import MlcllError, MlcllWarning, Tagger
from mlcll.datasets.formats import FileOptions
from mlcll.datasets.labelled_files import read_labelled
from mlcll.evidence.answers import read_answers
from mlcll.tables.sheet import open_sheet
from mlcll.tagger.fitting import FitOptions, read_training_data

TABLE = pd.DataFrame(
    {
        "id": [1, 2, 3, 4],
        "amount": np.array([0.1, np.nan, 3, 1250.5], dtype=np.float32),
        "day": pd.to_datetime(["2024-01-31", "2024-01-31", None, "2024-02-01"]),
        "text": ["the café bill is wrong", "no sign of the parcel", None, "cannot sign in at all"],
        "no": [["b, c"], ["a", "d"], [], None],
    }
)
PLAIN = TABLE.assign(day=TABLE.day.dt.strftime("%Y-%m-%d"), amount=[0.1, None, 3, 1250.5])
WRITERS = {
    "t.csv": lambda path: TABLE.to_csv(path, index=False),
    "t.tsv.gz": lambda path: TABLE.to_csv(path, sep="\t"),
    "t.xlsx": lambda path: TABLE.assign(amount=PLAIN.amount).to_excel(path),
    "t.parquet": lambda path: TABLE.set_index(pd.Index([9, 3, 5, 7])).to_parquet(path),
    "parquet.bin": TABLE.to_parquet,
    "t.jsonl": lambda path: PLAIN.to_json(path, orient="records", lines=True),
    "jsonl.txt": lambda path: PLAIN.to_json(path, orient="records", lines=True),
    "t.json": lambda path: PLAIN.to_json(path, orient="records", indent=2),
}


def content(data):
    columns = {c.name: [None if v != v else v for v in c.values.tolist()] for c in data.frame.columns}
    return data.ids, columns, data.labels, data.table.mask.tolist()


def read(table, **layout):
    return content(read_training_data(table, FitOptions("no", "id", **layout)))


EXPECTED = (
    ["1", "2", "3", "4"],
    {
        "amount": [0.1, None, 3, 1250.5],
        "day": ["2024-01-31", "2024-01-31", "", "2024-02-01"],
        "text": ["the café bill is wrong", "no sign of the parcel", "", "cannot sign in at all"],
    },
    ("a", "b, c", "d"),
    [[0, 1, 0], [1, 0, 1], [0, 0, 0], [0, 0, 0]],
)


def test_a_data_frame_with_lists():
    assert read(TABLE.assign(amount=PLAIN.amount)) == EXPECTED


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_reads_alike_from_a_file_and_from_standard_input(tmp_path, monkeypatch, name):
    WRITERS[name](tmp_path / name)
    assert read(tmp_path / name) == EXPECTED
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO((tmp_path / name).read_bytes())))
    assert read("-") == EXPECTED


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx", "t.parquet", "t.jsonl"])
def test_every_format_is_a_labelled_dataset_too(tmp_path, name):
    WRITERS[name](tmp_path / name)
    table = read_labelled([tmp_path / name] * 2, FileOptions(labels="no", ignore="id"))
    assert (table.label_names, table.labels.tolist()) == (EXPECTED[2], EXPECTED[3] * 2)
    assert [column.kind for column in table.features.columns] == ["number", "category", "text"]


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.jsonl", "t.json"])
def test_a_file_that_is_cut_short_is_refused(tmp_path, name):
    WRITERS[name](tmp_path / name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-20])
    with pytest.raises(MlcllError, match=f"{name}.*is not (a readable|valid)"):
        read(tmp_path / name)


def test_a_named_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=WRITERS["t.csv"], args=[tmp_path / "pipe"], daemon=True).start()
    assert read(tmp_path / "pipe") == EXPECTED


def test_several_files_may_differ_in_format_order_and_decimal_sign(tmp_path):
    TABLE[:2].to_parquet(tmp_path / "a.parquet")
    TABLE.iloc[2:, ::-1].rename(columns=str.upper).to_csv(tmp_path / "b.csv", sep=";", decimal=",", index=False)
    data = read_training_data([tmp_path / "a.parquet", tmp_path / "b.csv"], FitOptions("no", "id"))
    assert (content(data), data.cells.file_of_row.tolist()) == (EXPECTED, [0, 0, 1, 1])


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (TABLE.assign(amount=[1, 2, "lots", 4]), "line 4: 'lots' in column 'amount'"),
        (TABLE.assign(no=["a", "['a", "", ""]), "line 3: .*malformed"),
        (TABLE.drop(columns="day"), "line 1: has no column 'day'"),
    ],
)
def test_a_fault_in_a_later_file_names_that_file(tmp_path, second, message):
    second.to_csv(tmp_path / "b.csv", index=False)
    with pytest.raises(MlcllError, match=f"b.csv, {message}"):
        read([TABLE, tmp_path / "b.csv"])


@given(st.lists(st.text('ab" ', min_size=1, max_size=6).map("{}.".format).map(str.strip), min_size=1, max_size=8))
def test_quotes_in_unquoted_tsv_are_text(tmp_path, texts):
    rows = [[str(row), text + '"' * (row % 2 and not text.startswith('"')), "x"] for row, text in enumerate(texts)]
    (tmp_path / "t.tsv").write_text("Title\n\nid\ttext\tno\n" + "".join("\t".join(row) + "\n" for row in rows))
    assert list(open_sheet(tmp_path / "t.tsv", ["no"]).rows()) == list(enumerate(rows, 4))


def test_rows_swallowed_by_a_stray_quote_in_csv_stop_the_command(tmp_path):
    (tmp_path / "t.csv").write_text('id,text,no\n1,"so,a\n2,x,b\n3,y,c\n4,z,a\n5,15",b\n')
    with pytest.raises(MlcllError, match="line 2: a quoted cell holds 3 lines that look like rows"):
        list(open_sheet(tmp_path / "t.csv", ["no"]).rows())


@pytest.mark.filterwarnings("error")
def test_a_quoted_list_of_figures_draws_no_warning(tmp_path):
    (tmp_path / "t.csv").write_text('text,no\n"Results\nNet 1,200\nSales 9,000\nShares 4,100\nEnd",a\n')
    assert len(list(open_sheet(tmp_path / "t.csv", ["no"]).rows())) == 1


def test_a_single_column_may_hold_commas(tmp_path):
    (tmp_path / "t.csv").write_text('text\nlate, again\n"two\nlines"\n')
    assert [cells for _, cells in open_sheet(tmp_path / "t.csv", ["text"]).rows()] == [["late, again"], ["two\nlines"]]


def workbook(path, rows, merged=()):
    book = openpyxl.Workbook()
    book.active.append(["id", "x", "no"])
    book.active.sheet_state = "hidden"
    book.active = sheet = book.create_sheet()
    for row in rows:
        sheet.append(row)
    for cells in merged:
        sheet.merge_cells(cells)
    book.save(path)
    return path


def test_a_workbook_reads_as_it_looks(tmp_path):
    rows = [
        ["Title"],
        ["id", "x", "no"],
        [1, datetime.datetime(2024, 1, 31), "a_x000D_\nb"],
        [2.0, datetime.datetime(2024, 1, 31, 9, 30), None],
        [3, 0.25, "c"],
        [],
    ]
    path = workbook(tmp_path / "t.xlsx", rows, merged=["A1:C1", "C3:C4", "A5:A6", "C5:C6"])
    assert list(open_sheet(path, ["no"]).rows()) == [
        (3, ["1", "2024-01-31", "a\r\nb"]),
        (4, ["2", "2024-01-31 09:30:00", "a\r\nb"]),
        (5, ["3", "0.25", "c"]),
    ]


def test_an_opendocument_workbook_is_read(tmp_path):
    prefix = "urn:oasis:names:tc:opendocument:xmlns"
    spaces = " ".join(f'xmlns:{name}="{prefix}:{name}:1.0"' for name in ("office", "table", "text"))
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    rows = "".join(f"<table:table-row>{''.join(map(cell.format, row))}</table:table-row>" for row in ("xn", "ab"))
    body = f'<office:spreadsheet><table:table table:name="Sheet1">{rows}</table:table></office:spreadsheet>'
    with zipfile.ZipFile(tmp_path / "t.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", f'<manifest:manifest xmlns:manifest="{prefix}:manifest:1.0"/>')
        archive.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body>{body}</office:body></office:document-content>",
        )
    assert list(open_sheet(tmp_path / "t.ods", ["n"]).rows()) == [(2, ["a", "b"])]


def test_a_workbooks_numbers_and_numbers_typed_as_text_keep_their_own_decimal_signs(tmp_path):
    path = workbook(tmp_path / "t.xlsx", [["id", "x", "no"], [1, 1.125, "a"], [2, "2,5", "b;c"]])
    assert read(path)[1] == {"x": [1.125, 2.5]}


def test_a_formula_with_no_value_is_refused_where_it_matters(tmp_path):
    path = workbook(tmp_path / "t.xlsx", [["id", "x", "y", "no"], [1, 5, 1, "a"], [2, 6, "=B3*2", "b;c"]])
    with pytest.raises(MlcllError, match="line 3: cell C3 is a formula with no stored value"):
        read(path)
    assert read(path, ignore=["y"])[1] == {"x": [5, 6]}


LANGUAGES = {
    "cp1250": ("Nemůžu se přihlásit ke svému účtu, heslo nefunguje", "přihlášení"),
    "cp1251": ("Не могу войти в свою учётную запись, пароль не подходит", "вход"),  # noqa: RUF001
    "cp1252": ("Die Rechnung für März ist höher als gewöhnlich, bitte prüfen", "Störung"),
    "cp1254": ("Siparişim hâlâ gelmedi, kargo şirketi yanıt vermiyor", "dağıtım"),  # noqa: RUF001
    "cp932": ("荷物がまだ届いていません。いつ届きますか", "配送"),
    "utf-16": ("Nemůžu se přihlásit ke svému účtu", "přihlášení"),
}


@pytest.mark.parametrize("encoding", LANGUAGES)
def test_an_encoding_is_found_and_told(tmp_path, encoding):
    text, label = LANGUAGES[encoding]
    table = pd.DataFrame({"id": range(9), "text": text, "no": [label, "b", "c"] * 3})
    table.to_csv(tmp_path / "t.csv", encoding=encoding, index=False)
    tagger = Tagger.fit(tmp_path / "t.csv", not_labels="no", id="id", method="floor")
    assert label in tagger.labels
    assert "t.csv was read as" in tagger.summary
    with pytest.warns(MlcllWarning, match="t.csv was read as .*--encoding"):
        tagger.predict(tmp_path / "t.csv")


def test_a_header_that_starts_like_a_sound_file_is_text(tmp_path):
    (tmp_path / "t.csv").write_text("ID3,no\n1,a\n")
    assert list(open_sheet(tmp_path / "t.csv", ["no"]).rows()) == [(2, ["1", "a"])]


def test_a_declared_encoding_overrules(tmp_path):
    (tmp_path / "t.csv").write_bytes(("no\n" + "plain\n" * 5000 + "café\n").encode("cp850"))
    assert list(open_sheet(tmp_path / "t.csv", ["no"], "cp850").rows())[-1] == (5002, ["café"])
    with pytest.raises(MlcllError, match="line 5002: is not valid UTF-8 text; name its encoding with --encoding"):
        open_sheet(tmp_path / "t.csv", ["no"], "utf8").decimal_sign([0], None)
    with pytest.raises(MlcllError, match="unknown encoding 'zip'"):
        open_sheet(tmp_path / "t.csv", ["no"], "zip")


def test_a_declared_encoding_is_for_the_users_files_and_not_for_a_sheet_that_mlcll_wrote(tmp_path):
    (tmp_path / "own.csv").write_text("id,label,answer\n1,daň,yes\n", "cp852")
    (tmp_path / "sheet.csv").write_text("id,label,answer,one_in\n2,daň,no,\n", "utf-8-sig")
    files = read_answers([tmp_path / "own.csv", tmp_path / "sheet.csv"], "id", "cp852")
    assert [file.answers[0].label for file in files] == ["daň", "daň"]


def test_an_accent_far_down_a_file_decides_its_encoding(tmp_path):
    for encoding in ("utf-8", "cp1252"):
        (tmp_path / "t.csv").write_bytes(("no\n" + "the parcel is late\n" * 20_000 + "the café\n").encode(encoding))
        assert list(open_sheet(tmp_path / "t.csv", ["no"]).rows())[-1][1] == ["the café"]


def test_json_objects_may_lack_keys_and_are_named_by_line(tmp_path):
    (tmp_path / "t.jsonl").write_text('{"a": 1}\n\n' + json.dumps({"b": "x", "a": None}) + "\n")
    assert list(open_sheet(tmp_path / "t.jsonl", ["b"]).rows()) == [(1, ["1", ""]), (3, ["", "x"])]
    (tmp_path / "t.jsonl").write_text('{"a": 1}\n[2]\n')
    with pytest.raises(MlcllError, match="line 2: expected a JSON object"):
        open_sheet(tmp_path / "t.jsonl", [])


def test_western_words_among_numbers(inputs, tmp_path):
    def is_read(labels):
        table = pd.DataFrame(np.random.default_rng(0).normal(size=(150, 3)).round(3)).assign(no=labels)
        table.to_csv(tmp_path / "t.csv", encoding="cp1252", index=False)
        return [cells[-1] for _, cells in open_sheet(tmp_path / "t.csv", ["no"]).rows()] == labels

    triples = [line.split(" | ") for line in (inputs / "western-words.txt").read_text("utf-8").splitlines()]
    tables = [labels for triple in triples for labels in (triple * 50, ["x"] * 70 + [triple[0]] * 2 + ["y"] * 78)]
    assert sum(map(is_read, tables)) >= 44


@given(
    st.lists(st.text(st.sampled_from("ab 1上下é,\t猫\u2c20\u0a20"), min_size=1).map("<{}>".format), min_size=1),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
)
def test_unicode_is_never_misjudged(tmp_path, texts, encoding):
    pd.DataFrame({"id": 1, "no": texts}).to_csv(tmp_path / "t.csv", encoding=encoding, index=False)
    assert [cells[1] for _, cells in open_sheet(tmp_path / "t.csv", ["no"]).rows()] == texts


@pytest.mark.parametrize("text", ["\x1b[31mERROR\x1b[0m", "\x1b(B\x1b[mcafé"])
def test_colour_codes_are_text(tmp_path, text):
    (tmp_path / "t.csv").write_text("log,no\n" + f"{text},a\n" * 50, "utf-8")
    assert next(open_sheet(tmp_path / "t.csv", ["no"]).rows()) == (2, [text, "a"])


def test_text_under_a_workbooks_name(tmp_path):
    (tmp_path / "t.xls").write_text("x\tno\n1\ta\n", "utf-16")
    assert list(open_sheet(tmp_path / "t.xls", ["no"]).rows()) == [(2, ["1", "a"])]
    (tmp_path / "t.xls").write_text("<html><table><tr><td>no</td></tr></table></html>")
    with pytest.raises(MlcllError, match="is a web page or XML"):
        open_sheet(tmp_path / "t.xls", ["no"])


def test_a_far_stray_cell_is_refused_before_the_sheet_is_loaded(inputs, monkeypatch):
    import python_calamine

    opened = python_calamine.CalamineWorkbook.from_filelike
    names_alone = SimpleNamespace(
        from_filelike=lambda file: SimpleNamespace(sheets_metadata=opened(file).sheets_metadata)
    )
    monkeypatch.setattr(python_calamine, "CalamineWorkbook", names_alone)
    with pytest.raises(MlcllError, match="reaches to row 5000 and column 16384"):
        open_sheet(inputs / "stray_XFD5000.xlsx", [])
