"""An edit changes only the cells that it is about, and a label's earlier names are not forgotten."""

import csv
import io
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlcll import MlcllError, MlcllWarning, Tagger
from mlcll.asking.history import Change
from mlcll.asking.session import Session, open_log
from mlcll.asking.workspace import Workspace
from mlcll.evidence.judgements import Reply
from mlcll.evidence.label_edits import LabelEdit, edit_label_file
from mlcll.evidence.label_file import read_label_file
from mlcll.tables.sheet import open_sheet
from mlcll.tagger.options import FitOptions

FILE = (
    "Our labels\r\n\r\nLabel;Description;note;note;;Keywords;weight\r\n"
    'billing;"money; fees";a;b;c;invoice, refund;-1,5\r\n'
    'shiping;"parcels";=1+1;;;;2,5\r\n'
)


def edited(folder, content, *edit, encoding="utf-8"):
    (path := Path(folder, "labels.csv")).write_bytes(content.encode(encoding))
    edit_label_file(path, LabelEdit(*edit), [], None)
    return path.read_bytes().decode(encoding)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_new_description_changes_one_cell(tmp_path, encoding):
    after = edited(tmp_path, FILE, "describe", ["billing"], [], ["=charges"], encoding=encoding)
    assert after == FILE.replace('"money; fees"', "'=charges")


def test_both_parts_of_a_split_keep_the_keywords_and_the_users_cells(tmp_path):
    assert edited(tmp_path, FILE, "split", ["billing"], ["fees", "refunds"], ["", "money back"]).split("\r\n") == [
        "Our labels",
        "",
        "Label;Description;note;note;;Keywords;weight;formerly",
        "fees;;a;b;c;invoice, refund;-1,5;billing",
        "refunds;money back;a;b;c;invoice, refund;-1,5;billing",
        'shiping;"parcels";=1+1;;;;2,5;',
        "",
    ]


def test_a_plain_list_gains_columns(tmp_path):
    after = edited(tmp_path, "label\nbilling\nshiping", "rename", ["shiping"], ["shipping"])
    assert after == "label,formerly\nbilling,\nshipping,shiping\n"


@given(st.lists(st.text('ab1,;"-= \n', max_size=6).map(str.strip), min_size=3, max_size=3), st.sampled_from(",;"))
def test_the_users_own_cells_outlast_a_rename(notes, delimiter):
    rows = [["label", "description", "note"], *([f"l{j}", "told", note] for j, note in enumerate(notes))]
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(rows)
    with tempfile.TemporaryDirectory() as folder:
        after = edited(folder, text.getvalue(), "rename", ["l1"], ["new"])
    assert [row[2] for row in csv.reader(io.StringIO(after), delimiter=delimiter)] == ["note", *notes]


def test_keywords_and_headers_as_people_write_them(tmp_path):
    (path := tmp_path / "labels.csv").write_text(
        'label,description,Keyword,retire,formely\na,x,"refund, 1,000 euros",,\nb,y,"thanks, bye;ciao",yes,\n'
    )
    with pytest.warns(MlcllWarning, match="'formely' is not read; did you mean 'formerly'"):
        labels = read_label_file(open_sheet(path, ["label"]))
    assert [label.keywords for label in labels] == [("refund", "1,000 euros"), ("thanks, bye", "ciao")]
    assert [label.is_retired for label in labels] == [False, True]


@pytest.mark.filterwarnings("ignore::mlcll.MlcllWarning")
def test_renames_keep_every_name_and_may_go_back_and_an_audit_may_use_any(world, tmp_path):
    options = FitOptions(**world.keywords)
    with closing(open_log(options)) as log:
        workspace, old = Workspace(lambda: Session(world.path, options, log, 0)), "billing"
        for row, name in enumerate(["bills", "money", "billing", "bills"]):
            label = workspace.session.rows.label_number(old)
            workspace.session.record([Change(Reply(row, label, "no"))])
            workspace.edit_label(LabelEdit("rename", [old], [old := name]))
            assert [(reply.row, reply.is_carried) for reply in workspace.session.replies] == [
                (j, False) for j in range(row + 1)
            ]
        with pytest.raises(MlcllError, match="was, the name of another label"):
            workspace.edit_label(LabelEdit("rename", ["crash"], ["money"]))
        workspace.edit_label(LabelEdit("merge", ["crash", "login"], ["faults"]))
        workspace.edit_label(LabelEdit("retire", ["praise"]))
        workspace.edit_label(LabelEdit("split", ["delivery"], ["late", "lost"]))
        workspace.stop()
    assert set(read_label_file(open_sheet(world.flags[4], ["label"]))[0].formerly) == {"billing", "bills", "money"}
    Tagger.fit(world.path, check=False, **world.keywords).save(tmp_path / "model")
    tagger, audit = Tagger.load(tmp_path / "model"), world.table.assign(whole=world.table.id.map(world.whole_set))[4:]
    with pytest.raises(MlcllError, match="'delivery' has been split"):
        tagger.evaluate(audit, true_labels="whole")
    audit = audit[~audit.whole.str.contains("delivery")]
    today = audit.replace({"whole": {"billing": "bills", "crash|login": "faults", ";?praise": ""}}, regex=True)
    figures = [tagger.evaluate(frame.replace({"whole": {"": "none"}}), true_labels="whole") for frame in (audit, today)]
    assert str(figures[0]) == str(figures[1])
