"""Users' tables, as people really save them."""

import contextlib
import csv
import gzip
import io

import numpy as np
import openpyxl
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from mlcll import MlcllError, MlcllWarning
from mlcll.features.recipe import Recipe
from mlcll.tables.cells import read_number
from mlcll.tables.sheet import open_sheet
from mlcll.tagger.fitting import FitOptions, read_training_data

ROWS = [
    ["id", "amount", "kind", "text", "not_about"],
    ["1", "12.5", "web", "the café bill, again; very wrong", "billing;login"],
    ["2", "1300.25", "mail", 'it said "sign in" and then failed', "crash"],
    ["3", "", "web", "two\nlines about the café bill", ""],
    ["4", "-3", "mail", "failed again and again today", "billing"],
    ["5", "7", "web", "no sign of the bill yet", "billing|crash"],
    ["6", "8", "web", "very slow to sign in", "login"],
]


def as_text(rows=ROWS, **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return buffer.getvalue()


def as_workbook(rows):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    for row in rows:
        sheet.append([float(cell) if cell[-1:].isdigit() else cell or None for cell in row])
    book.save(buffer)
    return buffer.getvalue()


def read(folder, content, **layout):
    (folder / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_training_data(folder / "t.csv", FitOptions("not_about", "id", **layout))


def meaning(data):
    return data.labels, data.table.mask.tolist(), Recipe.fit(data.frame).transform(data.frame).toarray().tolist()


CLEAN = as_text()
SEMICOLONS = as_text(delimiter=";")
VARIANTS = {
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "utf-16": as_text(delimiter="\t").encode("utf-16"),
    "utf-16 unmarked": CLEAN.encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
    "decimal commas": "sep=;\n" + SEMICOLONS.replace("12.5", "12,5").replace("1300.25", "1.300,25"),
    "thousands": CLEAN.replace("1300.25", '"$1,300.25"').replace("-3", "(3)"),
    "title": "Tickets, December\nnot_about\n\n" + CLEAN,
    "dashes": CLEAN.replace("\n1,", "\n,-,,---,\n1,"),
    "empty rows": CLEAN.replace("\n4,", "\n\n,,,,\n  \n4,") + "\n\n",
    "spaces and case": CLEAN.replace("not_about", " Not About")
    .replace("billing|", " BILLING |")
    .replace("7,web", "7, Web "),
    "trailing separator": as_text([[*row, ""] for row in ROWS]),
    "column order": as_text([row[::-1] for row in ROWS]),
    "two exports": as_text([*ROWS[:3], ROWS[0], *ROWS[3:]]),
    "missing as n/a": CLEAN.replace("3,,web", "3,n/a,web"),
    "xlsx": as_workbook([["Tickets"], [], *ROWS]),
}


def test_a_clean_file(tmp_path):
    data = read(tmp_path, CLEAN)
    assert data.labels == ("billing", "crash", "login")
    assert data.table.mask[:3].tolist() == [[1, 0, 1], [0, 1, 0], [0, 0, 0]]
    assert [(column.name, column.kind) for column in data.frame.columns] == [
        ("amount", "number"),
        ("kind", "category"),
        ("text", "text"),
    ]
    np.testing.assert_array_equal(data.frame.columns[0].values, [12.5, 1300.25, np.nan, -3, 7, 8])
    assert dict(data.describe_columns(Recipe.fit(data.frame)))["amount"] == "number; 1 missing, imputed with the median"


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_reads_like_the_clean_file(tmp_path, name):
    assert meaning(read(tmp_path, VARIANTS[name])) == meaning(read(tmp_path, CLEAN))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("4,-3,", "4,"), "line 6: the row has 4 cells but the header has 5"),
        (CLEAN.replace("-3", "-inf"), "line 6: '-inf' in column 'amount' is infinite"),
        (CLEAN.replace("-3", "about 3"), "line 6: 'about 3' in column 'amount' is not a number"),
        (CLEAN.replace("billing|crash", '"billing, crash"'), "line 7: 'billing, crash' could be one label or several"),
        (
            CLEAN.replace("12.5", '"1,250"').replace("1300.25", "9"),
            "line 2: '1,250' could have a decimal or a thousands",
        ),
        (CLEAN.replace("very slow", '"very slow'), "line 8: a quote is not closed"),
        (CLEAN + "Total,1324.75,,,\n", "line 9: the last row looks like a row of totals"),
        (CLEAN.replace("kind", "Amount"), "line 1: has two columns named"),
        (CLEAN.replace("not_about", "tags"), "line 1: has no column 'not_about'; its columns are id, amount"),
        (as_text(ROWS[:1]), "no rows"),
        ("", "empty"),
    ],
    ids=lambda value: value if len(value) < 70 else "",
)
def test_a_bad_file_is_named_with_line_and_cause(tmp_path, content, message):
    with pytest.raises(MlcllError, match=f"t.csv.*{message}"):
        read(tmp_path, content)


def test_options_settle_what_is_ambiguous(tmp_path):
    doubtful = CLEAN.replace("12.5", '"1,250"').replace("1300.25", "9")
    assert [read(tmp_path, doubtful, decimal=mark).frame.columns[0].values[0] for mark in ".,"] == [1250, 1.25]
    assert read(tmp_path, CLEAN, category=["amount"]).frame.columns[0].kind == "category"
    assert "billing;login" in read(tmp_path, CLEAN, label_separator="|").labels
    with pytest.warns(MlcllWarning, match="'NA' was read as no label in 1 rows"):
        assert "NA" not in read(tmp_path, CLEAN + "7,1,web,hi,NA\n").labels
    assert read(tmp_path, CLEAN + "7,1,web,hi,NA\n", labels=["NA", "other"]).table.mask[-1].tolist() == [0, 0, 0, 1, 0]


def test_a_last_row_may_have_a_label_called_total(tmp_path):
    assert "total" in read(tmp_path, CLEAN + "7,1,,,total\n").labels


def test_lists_in_flags_may_use_commas(tmp_path):
    data = read(tmp_path, CLEAN.replace("billing;login", '"a, b"'), ignore=["kind,Amount"], labels=["x,y", "a, b"])
    assert [column.name for column in data.frame.columns] == ["text"]
    assert data.labels == ("a, b", "billing", "crash", "login", "x", "y")


@given(st.floats(-1e9, 1e9), st.sampled_from([".,", ",.", ", ", ".'"]))
def test_numbers_round_trip_in_any_convention(value, marks):
    text = f"{value:,.3f}".translate({ord("."): marks[0], ord(","): marks[1]})
    assert read_number(text, marks[0]) == float(f"{value:.3f}")


def tabs(line):
    return line.count("\t")


@settings(max_examples=200)
@given(
    st.lists(st.lists(st.text('ab é,;\t|"\n', max_size=6).map("x{}x".format), min_size=2, max_size=2), min_size=1),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_cells_round_trip_with_their_lines(tmp_path, rows, delimiter, encoding, quoting):
    text = as_text([["one", "two"], *rows], delimiter=delimiter, quoting=quoting)
    # With a tab on every line, a quoted line end cannot be told from two stray quotes.
    assume(delimiter != "\t" or "\n" not in "".join(map("".join, rows)) or set(map(tabs, text.splitlines())) != {1})
    (tmp_path / "t.csv").write_bytes(text.encode(encoding))
    sheet = open_sheet(tmp_path / "t.csv", ["two"], encoding if encoding == "cp1252" else None)
    starts = np.cumsum([2] + [1 + "".join(row).count("\n") for row in rows[:-1]]).tolist()
    assert (sheet.names, list(sheet.rows())) == (("one", "two"), list(zip(starts, rows, strict=True)))


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=300)
@given(
    st.sampled_from(sorted(VARIANTS)),
    st.lists(st.tuples(st.floats(0, 1), st.binary(max_size=3)), min_size=1, max_size=3),
)
def test_a_mutated_file_gives_a_result_or_our_error(tmp_path, name, edits):
    content = VARIANTS[name] if isinstance(VARIANTS[name], bytes) else VARIANTS[name].encode()
    for place, piece in edits:
        content = content[: int(place * len(content))] + piece + content[int(place * len(content)) + 1 :]
    with contextlib.suppress(MlcllError):
        data = read(tmp_path, content)
        assert Recipe.fit(data.frame).transform(data.frame).shape[0] == len(data.table.mask)
