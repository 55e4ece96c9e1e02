import hashlib
import http.server
import threading

import numpy as np
import pytest
from helpers import clusters
from hypothesis import given
from hypothesis import strategies as st

from mlcll import MlcllError
from mlcll.core.conf import conf_entry
from mlcll.core.tables import SupervisedTable
from mlcll.datasets.annotation import Annotation
from mlcll.datasets.catalogue import load_dataset
from mlcll.datasets.download import MissingDataError
from mlcll.datasets.folds import make_folds
from mlcll.datasets.formats import arff

ARFF = b"@relation r\n" + b"".join(b"@attribute %c {0,1}\n" % c for c in b"xyabc") + b"@data\n0,1,0,1,0\n1,1,1,0,0\n"
BLOB_ID = hashlib.sha1(b"blob %d\0" % len(ARFF) + ARFF).hexdigest()


@pytest.mark.parametrize(
    ("name", "whole", "top15", "per_row"),
    [
        ("yeast", (2417, 103, 14), (2417, 14), 4.23),
        ("scene", (2407, 294, 6), (2407, 6), 1.07),
        ("delicious", (16105, 500, 983), (14784, 15), 4.32),
        ("corel16k", (13766, 500, 153), (11103, 15), 1.77),
    ],
)
def test_shapes_equal_the_papers(real, name, whole, top15, per_row):
    table = real(name)
    kept = Annotation().filter(table)
    assert (*table.features.shape, table.labels.shape[1]) == whole
    assert kept.labels.shape == top15
    assert kept.labels.sum(1).mean() == pytest.approx(per_row, abs=0.01)
    assert isinstance(table.features, np.ndarray) == (name in ("yeast", "scene"))


@pytest.mark.parametrize("name", ["yeast", "delicious", "enron", "medical", "corel5k", "flags", "emotions"])
def test_the_xml_file_names_the_catalogues_labels(real, data_dir, name):
    entry = conf_entry("dataset", name)
    expected = real(name)
    path = data_dir / entry["folder"] / next(iter(entry["files"]))
    table = load_dataset({"name": name, "path": str(path)})
    assert table.label_names == expected.label_names
    assert np.array_equal(table.labels, expected.labels)
    content = path.read_bytes()
    assert hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest() == entry["files"][path.name]


def test_the_embedded_dataset_shows_one_to_three_digits():
    table = load_dataset(conf_entry("dataset", "digits"))
    inked_slots = table.features.reshape(-1, 8, 3, 8).any((1, 3)).sum(1)
    assert np.array_equal(inked_slots, table.labels.sum(1))
    assert set(inked_slots) == {1, 2, 3}


@given(seed=st.integers(0, 999), count=st.integers(1, 5), bias=st.sampled_from([0, 5, -5, 1e4]))
def test_marks_are_irrelevant_and_as_many_as_asked(seed, count, bias):
    labels = np.random.default_rng(seed).random((40, 6)) < 0.5
    mask = Annotation(count=count, bias=bias).draw(labels, seed)
    assert not (mask & labels).any()
    assert np.array_equal(mask.sum(1), np.minimum(count, (~labels).sum(1)))


@pytest.mark.parametrize("bias", [0.0, 5.0, -5.0])
def test_marks_follow_the_stated_distribution(bias):
    # Label 1 occurs with label 0 in a quarter of that label's rows; 2 and 3 never do.
    labels = np.repeat(np.array([[1, 0, 0, 0], [1, 1, 0, 0]], dtype=bool), [30_000, 10_000], axis=0)
    weights = np.array([0, np.exp(-bias / 4), 1, 1])
    np.testing.assert_allclose(
        Annotation(bias=bias).draw(labels, 0)[:30_000].mean(0), weights / weights.sum(), atol=0.01
    )


def test_filter_keeps_frequent_labels_and_rows_that_can_be_ranked():
    labels = np.array([[1, 1, 0, 1], [1, 0, 0, 0], [0, 0, 1, 0], [0, 1, 0, 1]], dtype=bool)
    kept = Annotation(labels=3).filter(SupervisedTable(np.arange(4.0)[:, None], labels, tuple("abcd")))
    assert (kept.label_names, kept.features.ravel().tolist()) == (("a", "b", "d"), [1, 3])
    with pytest.raises(MlcllError, match="at least 3"):
        Annotation().filter(clusters(n_labels=2))


@given(n_rows=st.integers(10, 60), n_folds=st.integers(2, 10), seed=st.integers(0, 999), shuffle=st.booleans())
def test_folds_partition_the_rows(n_rows, n_folds, seed, shuffle):
    folds = make_folds(n_rows, n_folds, seed, shuffle)
    tested = np.concatenate([fold.test for fold in folds]).tolist()
    assert (sorted(tested) if shuffle else tested) == list(range(n_rows))
    assert all(sorted([*fold.test, *fold.train.rows]) == list(range(n_rows)) for fold in folds)


@pytest.fixture
def server(monkeypatch):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_response(404 if "absent" in self.path else 200)
            self.send_header("Content-Length", str(len(ARFF)))
            self.end_headers()
            self.wfile.write(ARFF[:20] if "cut" in self.path else ARFF.upper() if "wrong" in self.path else ARFF)

        def log_message(self, *arguments):
            pass

    requests = []
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as local:
        threading.Thread(target=local.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{local.server_port}/", requests
        local.shutdown()


def entry(url, checksum=BLOB_ID):
    return {"name": "toy", "folder": "toy", "url": url, "files": {"toy.arff": checksum}, "shape": [2, 2, 3]}


@pytest.mark.parametrize("checksum", [BLOB_ID, hashlib.sha256(ARFF).hexdigest()])
def test_a_dataset_is_downloaded_once(server, tmp_path, checksum):
    url, requests = server
    for _ in range(2):
        assert load_dataset(entry(url, checksum), tmp_path).label_names == ("a", "b", "c")
    assert requests == ["/toy.arff"]


@pytest.mark.parametrize(
    ("route", "cause"), [("cut/", "IncompleteRead"), ("wrong/", "checksum"), ("absent/", "Not Found")]
)
@pytest.mark.slow
def test_a_failed_download_leaves_nothing_and_says_what_to_put_where(server, tmp_path, route, cause):
    with pytest.raises(MissingDataError, match=cause) as raised:
        load_dataset(entry(server[0] + route), tmp_path)
    assert f"save it as {tmp_path / 'toy' / 'toy.arff'}" in str(raised.value)
    assert [path.name for path in tmp_path.rglob("*")] == []


def test_keep_features_keeps_the_commonest_words(server, tmp_path):
    assert load_dataset(entry(server[0]) | {"keep_features": 1}, tmp_path).features.tolist() == [[1], [1]]


def test_the_cache_goes_by_content_and_survives_damage(tmp_path, monkeypatch):
    monkeypatch.setenv("MLCLL_CACHE", str(tmp_path / "cache"))
    parsed = []
    read_arff = arff.read_arff

    def counting_read_arff(path, *options):
        parsed.append(path)
        return read_arff(path, *options)

    monkeypatch.setattr(arff, "read_arff", counting_read_arff)

    def first_feature(name, content):
        (tmp_path / name).write_bytes(content)
        return load_dataset({"name": "toy", "path": str(tmp_path / name), "labels": -3}).features[0, 0]

    assert (first_feature("a.arff", ARFF), first_feature("b.arff", ARFF), len(parsed)) == (0, 0, 1)
    assert (first_feature("a.arff", ARFF.replace(b"\n0,1", b"\n1,1")), len(parsed)) == (1, 2)
    for file in (tmp_path / "cache").rglob("*.npz"):
        file.write_bytes(file.read_bytes()[:100])
    assert (first_feature("a.arff", ARFF), len(parsed)) == (0, 3)
