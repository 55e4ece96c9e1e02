"""Ids as spreadsheets leave them, what labelling tools export, and what pandas and Spark store."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import clusters, marked, read_csv
from hypothesis import given
from hypothesis import strategies as st

from mlcll import Asker, MlcllError, MlcllWarning, Tagger
from mlcll.tagger.fitting import read_training_data
from mlcll.tagger.options import FitOptions

TABLE = pd.DataFrame(
    {"id": ["a", "b", "c"], "text": ["the tap leaks all day", "no heat in the flat", "rats in the yard"]}
)


def evidence(table, answers, **columns):
    data = read_training_data(table, FitOptions(id="id", answers=answers, **columns))
    return data.labels, data.table.evidence


def export(folder, tasks, name="export.json"):
    (folder / name).write_text(json.dumps(tasks))
    return folder / name


def yes_rows(ids, written):
    table = pd.DataFrame({"id": ids, "x": range(len(ids))})
    return evidence(table, pd.DataFrame({"id": written, "label": "p", "answer": "yes"}))[1].yes.nonzero()[0].tolist()


@given(st.integers(16, 19), st.sampled_from([1, 7, 30, 10**6]), st.sampled_from(["cut", "rounded", "float"]), st.data())
def test_a_rounded_id_joins_its_own_row_or_stops(digits, step, harm, data):
    ids, unit = [4 * 10 ** (digits - 1) + 123 + step * row for row in range(60)], 10 ** (digits - 15)
    rows = sorted(data.draw(st.sets(st.integers(0, 59), min_size=8)))
    harms = {"cut": lambda n: n // unit * unit, "rounded": lambda n: (n + unit // 2) // unit * unit}
    written = [str(harms.get(harm, "{:.14E}".format)(ids[row])) for row in rows]
    assert yes_rows(list(map(str, ids)), [str(ids[row]) for row in rows]) == rows
    try:
        assert yes_rows(list(map(str, ids)), written) == rows
    except MlcllError as error:
        assert (step < 2 * unit, "rounded the id" in str(error)) == (True, True)


def test_long_ids_in_a_sheet_and_a_log_are_written_as_text(cli, tmp_path):
    (table := TABLE.assign(id=[f"410020030040050{row}" for row in range(3)])).to_csv(tmp_path / "t.csv", index=False)
    log, sheet = tmp_path / "log.csv", tmp_path / "sheet.csv"
    flags = "--id", "id", "--labels", "p", "--answers", log, "--count", 3, "--out", sheet
    assert cli("ask", tmp_path / "t.csv", *flags)[0] == 0
    with Asker(table, id="id", labels=["p"], answers=log) as asker:
        asker.answer(asker.questions(1)[0], False)
    assert all(row["id"].startswith("'41") for row in read_csv(sheet) + read_csv(log))
    known = evidence(table, [log, pd.read_csv(sheet).assign(answer="yes")])[1]
    assert (known.yes.nnz, known.no.nnz) == (3, 1)


def test_the_flats_files(inputs):
    flats = inputs / "flats"
    with pytest.raises(MlcllError, match="line 2: a spreadsheet has rounded the id"):
        evidence(flats / "ids16_pool.csv", flats / "ids16_answers.csv")
    with pytest.raises(MlcllError, match="120 ids have both an empty and a filled set"):
        evidence(sorted(flats.glob("doccano_*")), [], true_labels="label")
    with pytest.warns(MlcllWarning, match="30 annotations were exported twice"):
        known = evidence(flats / "pool.csv", flats / "twice_export.json")[1]
    assert (known.audited.sum(), known.yes.nnz + known.no.nnz) == (30, 0)
    listed = {"label_file": flats / "labels.csv"}
    from_json = evidence(flats / "pool.csv", flats / "taxonomy_export.json", **listed)[1]
    from_csv = evidence(flats / "taxonomy_export.csv", [], true_labels="topic", **listed)[1]
    assert from_json.audited.sum() == from_csv.audited.sum() == 80
    assert (from_json.audit[:80] != from_csv.audit[:80]).nnz == 0


def test_sets_that_contradict_each_other_are_noticed():
    twice = pd.concat([TABLE.assign(about=["p", "q", "[]"]), TABLE.assign(about=["p", "p;q", ""])])
    with pytest.warns(MlcllWarning, match="1 ids have sets of true labels that differ.*: b"):
        tagger = Tagger.fit(twice, id="id", true_labels="about", method="floor")
    with pytest.raises(MlcllError, match="line 4: 1 ids have both an empty and a filled set of true labels: c"):
        tagger.evaluate(twice.assign(about=["p", "q", "[]", "p", "q", "q"]), true_labels="about")


def task(row_id, kind, chosen, number=1):
    result = {"from_name": "topic", "type": kind, "value": {kind: chosen}}
    return {"data": {"id": row_id}, "annotations": [{"id": number, "result": [result]}]}


@pytest.mark.parametrize("kind", ["taxonomy", "choices"])
def test_a_label_in_a_tree_goes_by_its_own_name_unless_that_is_shared(tmp_path, kind):
    paths = [[["home", "water"], ["home", "other"]], [["heat"]], [["yard", "other"]]]
    from_export = evidence(
        TABLE, export(tmp_path, [task(i, kind, choices) for i, choices in zip("abc", paths, strict=True)])
    )
    from_cells = evidence(
        TABLE.assign(topic=[json.dumps({kind: choices}) for choices in paths]), [], true_labels="topic"
    )
    for labels, known in (from_export, from_cells):
        assert labels == ("heat", "home > other", "water", "yard > other")
        assert known.audit.toarray().tolist() == [[0, 1, 1, 0], [1, 0, 0, 0], [0, 0, 0, 1]]


def test_a_later_export_replaces_an_annotation_and_a_second_one_counts(tmp_path):
    later = [task("a", "choices", ["q"]), task("a", "choices", ["q"], 2)]
    files = [
        export(tmp_path, [task("a", "choices", ["p"]), task("b", "choices", ["p"])]),
        export(tmp_path, later, "2.json"),
    ]
    with pytest.warns(MlcllWarning, match="1 annotations were exported twice"):
        known = evidence(TABLE, files)[1]
    assert (known.audit.toarray().tolist(), known.yes.nnz) == ([[0, 1], [1, 0], [0, 0]], 1)


@pytest.mark.parametrize(
    ("tasks", "message"),
    [
        ([task("a", "labels", ["x"])], "nothing in it can be used"),
        ([{"id": 9, "topic": "p", "annotator": 1, "annotation_id": 3}], "JSON-MIN.*--true-labels"),
        ([{"text": "unheard of", "label": "p", "answer": "accept"}], "task 1: .* its text is that of no row"),
    ],
)
def test_an_export_that_cannot_be_used(tmp_path, tasks, message):
    with pytest.raises(MlcllError, match=message):
        evidence(TABLE, export(tmp_path, tasks), labels=["p"])


@pytest.mark.parametrize("key", [{"meta": {"meta": "b"}}, {"text": " no heat in the flat"}, {"meta": {"meta": "web"}}])
def test_prodigy_with_numbered_options_and_no_id(tmp_path, key):
    options = [{"id": 0, "text": "heat"}, {"id": 1, "text": "water"}]
    text = "edited" if "b" in key.get("meta", {}).values() else TABLE["text"][1]
    tasks = [{"text": text, "_input_hash": -5, "options": options, "accept": [0], "answer": "accept"} | key]
    labels, known = evidence(TABLE, export(tmp_path, tasks))
    assert (labels, (known.yes - known.no).toarray().tolist()) == (("heat", "water"), [[0, 0], [1, -1], [0, 0]])
    tagger = Tagger.fit(TABLE, id="id", answers=tmp_path / "export.json", method="floor")
    with pytest.warns(MlcllWarning):
        assert tagger.evaluate(TABLE, answers=tmp_path / "export.json").n_rows == 1


TRUTH = clusters(200)
MARKS = np.array(TRUTH.label_names)[marked(TRUTH).mask.argmax(1)]
PLAIN = pd.DataFrame(TRUTH.features).add_prefix("x").assign(no=MARKS, id=range(5, 205))


def tags(table, **columns):
    return Tagger.fit(table, not_labels="no", check=False, **columns).predict(table)


@pytest.mark.parametrize("form", ["DataFrame", "parquet", "jsonl", "csv"])
def test_a_column_of_vectors_is_numbers(tmp_path, form):
    table = PLAIN[["no", "id"]].assign(vector=list(TRUTH.features))
    writers = {"parquet": table.to_parquet, "csv": lambda path: table.to_csv(path, index=False)}
    writers.get(form, lambda path: table.to_json(path, orient="records", lines=True))(path := tmp_path / f"t.{form}")
    Tagger.fit(table if form == "DataFrame" else path, not_labels="no", id="id", check=False).save(tmp_path / "model")
    tagger = Tagger.load(tmp_path / "model")
    np.testing.assert_allclose(tagger.predict(table).iloc[:, 2:], tags(PLAIN, id="id").iloc[:, 2:], atol=0.01)
    assert "vector" in str(tagger.explain(table, rows=[5]))
    with pytest.warns(MlcllWarning):
        assert tagger.predict(table[:1].assign(vector=None))["labels"].tolist() == [""]
    with pytest.raises(MlcllError, match=r"line 2: .* is not 8 finite numbers"):
        tagger.predict(table[:1].assign(vector="[1.5, 2]"))


@pytest.mark.parametrize("as_file", [False, True])
def test_an_index_serves_as_the_id_and_is_otherwise_no_feature(tmp_path, as_file):
    table = PLAIN.drop(columns="id").set_axis(pd.RangeIndex(5, 205, name="id"))
    table.to_parquet(path := tmp_path / "t.parquet")
    with_id, without, expected = (
        tags(path if as_file else table, id="id"),
        tags(path if as_file else table),
        tags(PLAIN, id="id"),
    )
    assert with_id["id"].astype(int).tolist() == list(range(5, 205))
    np.testing.assert_allclose([with_id.iloc[:, 2:], without.iloc[:, 1:]], [expected.iloc[:, 2:]] * 2, atol=1e-4)


def test_a_partitioned_folder_is_one_table(cli, tmp_path):
    PLAIN.assign(week=np.arange(200) // 100).to_parquet(folder := tmp_path / "t", partition_cols=["week"], index=False)
    (folder / "_SUCCESS").touch()
    expected = tags(PLAIN.assign(week=np.arange(200) // 100), id="id")
    np.testing.assert_allclose(tags(folder, id="id").iloc[:, 2:], expected.iloc[:, 2:], atol=1e-4)
    settings = (
        "dataset=file",
        f"dataset.path={folder}",
        "dataset.labels=no",
        "method=floor",
        f"output_dir={tmp_path}/out",
    )
    assert "200 rows" in cli("train", *settings)[1]
    (folder / "notes.txt").write_text("hello")
    with pytest.raises(MlcllError, match="not a readable folder of Parquet files"):
        tags(folder, id="id")
