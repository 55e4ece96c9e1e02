"""Fully labelled files, for dataset=file."""

import contextlib
import gzip
import io
import sys
from types import ModuleType

import numpy as np
import pandas as pd
import pytest
import scipy.io
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from mlcll import MlcllError, MlcllWarning
from mlcll.core.tables import dense
from mlcll.datasets.formats import FileOptions
from mlcll.datasets.formats import arff as arff_format
from mlcll.datasets.labelled_files import read_labelled
from mlcll.features.recipe import fit_recipe

LABELS = "@attribute a {0,1}\n@attribute b {0,1}\n@attribute c {0,1}\n"


def read(folder, name, content, **options):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_labelled([folder / name], FileOptions(**options))


def arff(features, rows):
    return f"@relation 'r: -C -3'\n{features}\n{LABELS}@data\n{rows}\n"


def written(kind, x, y):
    """Return the table in one format, as a file name and bytes."""
    rows = [[*map(repr, a), *(str(int(v)) for v in b)] for a, b in zip(x.tolist(), y.tolist(), strict=True)]
    numeric = "\n".join(f"@attribute x{j} numeric" for j in range(x.shape[1]))
    buffer = io.BytesIO()
    if kind == "npz":
        np.savez(buffer, X=x, Y=y)
    if kind == "mat":
        scipy.io.savemat(buffer, {"data": sparse.csc_array(x.astype(float)), "target": 2 * y.T.astype(int) - 1})
    text = {
        "arff": arff(numeric, "\n".join(map(",".join, rows))),
        "sparse.arff": arff(
            numeric, "\n".join("{" + ",".join(f"{j} {v}" for j, v in enumerate(r) if float(v)) + "}" for r in rows)
        ),
        "csv": "\n".join(map(",".join, [[*(f"x{j}" for j in range(x.shape[1])), *"abc"], *rows])),
        "svm": "\n".join(
            ",".join(map(str, np.flatnonzero(b))) + "".join(f" {j + 1}:{v!r}" for j, v in enumerate(a.tolist()))
            for a, b in zip(x, y, strict=True)
        ),
    }
    return f"t.{kind}", text[kind].encode() if kind in text else buffer.getvalue()


def random_table(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(3, 9), rng.integers(1, 6)
    x = (rng.normal(size=shape) * 10.0 ** rng.integers(-5, 6) * (rng.random(shape) < 0.6)).astype(np.float32)
    return x, np.vstack([np.eye(3, dtype=bool), rng.random((shape[0] - 3, 3)) < 0.4])


def for_each_format(test):
    """Run a property test for each format. It gets fewer examples for .mat, where each read starts a process."""

    @pytest.mark.parametrize("kind", ["arff", "sparse.arff", "csv", "svm", "npz", "mat"])
    def run(tmp_path, kind):
        settings(max_examples=5 if kind == "mat" else 60)(given(st.data())(lambda data: test(tmp_path, kind, data)))()

    return run


@for_each_format
def test_round_trip(folder, kind, data):
    x, y = random_table(data.draw(st.integers(0, 9999)))
    name, content = written(kind, x, y)
    if data.draw(st.booleans()):
        name += ".gz"
        content = gzip.compress(content)
    table = read(folder, name, content, labels=-3 if kind == "csv" else None)
    assert np.array_equal(dense(table.features), x)
    assert np.array_equal(table.labels, y)


@pytest.mark.filterwarnings("ignore")
@for_each_format
def test_a_mutated_file_gives_a_table_or_our_error(folder, kind, data):
    name, content = written(kind, *random_table(1))
    pieces = st.sampled_from([b"", b",", b"\n", b"{", b"}", b"'", b'"', b"%", b":", b"?", b"1e999", b"-", b"\xff"])
    for _ in range(data.draw(st.integers(1, 4))):
        start = data.draw(st.integers(0, len(content)))
        content = (
            content[:start]
            + data.draw(pieces | st.binary(max_size=3))
            + content[start + data.draw(st.integers(0, 3)) :]
        )
    with contextlib.suppress(MlcllError):
        table = read(folder, name, content, labels=-3 if kind == "csv" else None)
        assert table.labels.shape == (table.features.shape[0], len(table.label_names))


@pytest.mark.parametrize(
    ("features", "rows", "expected"),
    [
        ("@attribute x {1,0}", "{1 1}\n{0 0,1 1}\n0,1,0,0\n{}", [[1], [0], [0], [1]]),
        ("@attribute x {YES, NO}", "YES,1,0,0\nNO,1,0,0\n{1 1}", [[1], [0], [1]]),
        ("@attribute x {2,1,3}", "1,1,0,0\n{1 1}", [[0, 1, 0], [1, 0, 0]]),
        ("@attribute x {a b 'c d'}", "b\t1\t0\t0\n'c d'  1 0, 0\n{0 b\t1 1}", [[0, 1, 0], [0, 0, 1], [0, 1, 0]]),
        ("@attribute x {'it\\'s',\"\"}", "'',1,0,0\n\"it's\",1,0,0", [[0, 1], [1, 0]]),
        ("@attribute x integer", "1.5,1,0,0", [[1.5]]),
        ("\t@ATTRIBUTE\tx\tREAL % a note", "2,1.0,0,0 % 50% sure", [[2]]),
        ("@attribute x{0,1}", "1,1,0,0, {5}\n{0 1}, {2}", [[1], [1]]),
        ("@attribute 'x y' {'a%b','c, d'}", "'a%b',1,0,0\n{0 'c, d'}", [[1, 0], [0, 1]]),
    ],
)
def test_arff_as_people_write_it(tmp_path, features, rows, expected):
    content = "\ufeff" + arff(features, rows).replace("'r: -C -3'", "my data -C -3").replace("\n", "\r\n")
    assert dense(read(tmp_path, "t.arff", content).features).tolist() == expected


def test_arff_identifiers_and_dates_are_set_aside(tmp_path):
    ids = [f"p{i}" for i in range(30)]
    header = f"@attribute id {{{','.join(ids)}}}\n@attribute day date 'yyyy-MM-dd'\n@attribute x real"
    with pytest.warns(MlcllWarning, match="not used as features: day, id"):
        table = read(tmp_path, "t.arff", arff(header, "\n".join(f"{i},2020-01-01,3,1,0,0" for i in ids)))
    assert table.features.tolist() == [[3]] * 30


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("1,?,0,0", "label 'a' is missing"),
        ("1,,0,0", "label 'a' is missing"),
        ("inf,1,0,0", "infinite"),
        ("'5%',1,0,0", "'5%' in 'x' is not a number"),
        ("1,2,0,0", "not one of 0, 1"),
        ("1,1,0", "does not match the 4 declared"),
        ("{7 1}", "does not match the 4 declared"),
        ("{0 1,0 2}", "twice"),
        ("1 1 0 0 0", "does not match the 4 declared"),
    ],
)
def test_a_bad_arff_row_is_named(tmp_path, row, cause):
    with pytest.raises(MlcllError, match=f"t.arff, line 8: .*{cause}"):
        read(tmp_path, "t.arff", arff("@attribute x real", f"1,1,0,0\n{row}"))


def test_missing_values_take_the_training_rows_median(tmp_path):
    features = read(
        tmp_path, "t.arff", arff("@attribute x real", "1,1,0,0\n?,1,0,0\n0,1,0,0\n90,1,0,0\nnan,1,0,0")
    ).features
    for stored in (features, sparse.csr_array(features)):
        assert dense(fit_recipe(stored[:3]).transform(stored)).ravel().tolist() == [1, 0.5, 0, 90, 0.5]


def test_xml_wins_over_meka_and_selects_by_name(tmp_path):
    names = [r"'it\'s'", "x", r"m\'u", "mu"]
    content = "@relation 'r: -C 2'\n" + "".join(f"@attribute {n} {{0,1}}\n" for n in names) + "@data\n1,1,0,1\n"
    assert read(tmp_path, "t-train.arff", content).labels.tolist() == [[1, 1]]
    xml = '<labels xmlns="urn:x"><label name="mu"/><label name="m\\\'u"/><label name="it\'s"/></labels>'
    (tmp_path / "t.xml").write_text(xml)
    assert read(tmp_path, "t-train.arff", content).labels.tolist() == [[1, 0, 1]]
    (tmp_path / "t.xml").write_text(xml.replace('"mu"', '"nu"'))
    with pytest.raises(MlcllError, match="lacks: nu"):
        read(tmp_path, "t-train.arff", content)


def test_libsvm_files_share_one_base_and_width(tmp_path):
    (tmp_path / "train.svm").write_text("2 5 3\n0, 1 3:1 1:2 # unsorted\n\n 2:4\n")
    (tmp_path / "test.svm").write_text("2.0 0:7\n")
    table = read_labelled([tmp_path / "train.svm", tmp_path / "test.svm"], FileOptions())
    assert table.features.toarray().tolist() == [[0, 2, 0, 1, 0], [0, 0, 4, 0, 0], [7, 0, 0, 0, 0]]
    assert (table.labels.tolist(), table.label_names) == ([[1, 1, 0], [0, 0, 0], [0, 0, 1]], ("0", "1", "2"))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.svm", "0 1:1\n1 1000000000000:1", "line 2: feature 1,000,000,000,000 is beyond the limit"),
        ("t.svm", "1 5 900000\n0 1:1", "line 1: 900,000 labels is beyond the limit"),
        ("t.svm", "0 1:1 1:2", "line 1: .*twice"),
        ("t.svm", "0 1:1\n0 1:nan 2:inf", "line 2: .*infinite"),
        ("t.svm", "0 1:1 2", "line 1: expected"),
        ("t.svm", "5 2 2\n0 1:1", "has 1 rows; expected 5"),
        ("t.arff", arff("@attribute x real", ""), "no data rows"),
        ("t.arff.gz", gzip.compress(arff("@attribute x real", "1,1,0,0").encode(), mtime=0)[:-9], "cannot be read"),
        ("t.pickle", "", "unknown ending"),
    ],
    ids=lambda value: "bytes" if isinstance(value, bytes) else None,
)
def test_bad_files_are_refused(tmp_path, name, content, message):
    with pytest.raises(MlcllError, match=message):
        read(tmp_path, name, content)


def test_another_package_called_arff_does_no_harm(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "arff", ModuleType("arff"))
    arff_format._liac.cache_clear()
    assert read(tmp_path, "t.arff", arff("@attribute x real", "7.25,1,0,0")).features.tolist() == [[7.25]]


def test_fasttext_lines(tmp_path):
    table = read(tmp_path, "cooking.train", "__label__b __label__a;x late\n\nlost __label__c again\nno label\n")
    assert (table.label_names, table.labels.tolist()) == (("a;x", "b", "c"), [[1, 1, 0], [0, 0, 1], [0, 0, 0]])
    assert [(c.kind, c.values.tolist()) for c in table.features.columns] == [
        ("text", ["late", "lost again", "no label"])
    ]
    assert read(tmp_path, "t.txt", "0,1 1:5\n").labels.tolist() == [[1, 1]]


def test_a_column_of_vectors_and_a_declared_encoding(tmp_path):
    table = read(tmp_path, "t.csv", "é;labels\n1;[0, 1, 0]\n2;[1, 0, 1]\n".encode("cp850"), encoding="cp850", text="é")
    assert (table.label_names, table.labels.tolist()) == (("0", "1", "2"), [[0, 1, 0], [1, 0, 1]])
    assert table.features.columns[0].kind == "text"


def test_an_npz_file_is_never_unpickled(tmp_path):
    np.savez(tmp_path / "t.npz", X=np.array([[{}]], dtype=object), Y=np.eye(1))
    with pytest.raises(MlcllError, match="plain arrays"):
        read_labelled([tmp_path / "t.npz"], FileOptions())


def test_a_text_recipe_is_fitted_on_training_rows_alone(tmp_path):
    rows = [
        "red apple on a tree,a",
        "red apple in a bowl,b;c",
        "zebra zebra runs far away,a",
        "a zebra runs very far,c",
    ]
    table = read(tmp_path, "t.csv", "\n".join(["text,labels", *rows]))
    assert table.labels.tolist() == [[1, 0, 0], [0, 1, 1], [1, 0, 0], [0, 0, 1]]
    recipe = fit_recipe(table.features[np.arange(2)])
    assert recipe.steps[0].words == ("red", "apple", "a")
    assert np.diff(recipe.transform(table.features)[:, :3].indptr).tolist() == [3, 3, 0, 1]


@pytest.mark.parametrize(
    ("ending", "header", "row"),
    [("svm", "", "{0} 1:{0}.5\n"), ("csv", "x,labels\n", "{0}.5,l{0}\n"), ("ft", "", "__label__l{0} some text\n")],
)
def test_files_that_are_read_together_keep_their_given_split(tmp_path, ending, header, row):
    paths = [tmp_path / f"train.{ending}", tmp_path / f"test.{ending}"]
    for path, labels in zip(paths, ([1, 2, 3], [1, 2]), strict=True):
        path.write_text(header + "".join(map(row.format, labels)))
    for _ in range(2):  # the second time from the cache
        assert read_labelled(paths, FileOptions(), "given").is_test.tolist() == [False, False, False, True, True]
        assert read_labelled(paths, FileOptions()).is_test is None


@pytest.mark.parametrize("name", ["train", "rows.json"])
def test_a_folder_is_read_as_parquet_whatever_its_name(tmp_path, name):
    (tmp_path / name).mkdir()
    pd.DataFrame({"x": [0.5, 1.5, 2.5], "labels": ["a", "b", "c"]}).to_parquet(tmp_path / name / "part.parquet")
    assert read_labelled([tmp_path / name], FileOptions()).label_names == ("a", "b", "c")
