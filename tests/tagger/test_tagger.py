"""`mlcll fit`, `predict` and `evaluate`, and the model file."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from helpers import EXAMPLES, FIXTURES, NAMES, python, quick_settings, read_csv
from hypothesis import given
from hypothesis import strategies as st

from mlcll import MlcllError, Tagger
from mlcll.tagger import reading
from mlcll.tagger.model_file import load_model, save_model

TICKETS, NEW = EXAMPLES / "tickets.csv", EXAMPLES / "new_tickets.csv"
MODEL = FIXTURES / "models_v1" / "auto.mlcll"
LABELS = ["billing", "crash", "delivery", "login"]


def figures(path):
    return np.array([list(row.values())[2:] for row in read_csv(path)], dtype=float)


@pytest.mark.slow
def test_every_method_scores_the_same_in_a_new_process(tmp_path):
    expected = {}
    for name in NAMES:
        tagger = Tagger.fit(TICKETS, not_labels="not_about", id="ticket", method=name, settings=quick_settings(name))
        tagger.save(tmp_path / name)
        expected[name] = tagger.predict(TICKETS)[LABELS]
    code = "import sys; from mlcll.cli.main import main\n"
    code += "for m in sys.argv[2:]: main(['predict', m, sys.argv[1], '--out', m + '.csv'])"
    lines = python(
        "-c", code + "\nassert 'torch' not in sys.modules", TICKETS, *(tmp_path / n for n in NAMES)
    ).stdout.splitlines()
    for name, line in zip(NAMES, lines, strict=True):
        np.testing.assert_allclose(figures(tmp_path / f"{name}.csv"), expected[name], atol=1e-6)
        assert ("probabilities" if name == "auto" else "scores") in line


@pytest.mark.parametrize(
    "path", sorted(FIXTURES.glob("**/models*/*.mlcll")), ids=lambda p: str(p.relative_to(FIXTURES))
)
def test_released_models_give_the_figures_and_tags_they_gave(cli, tmp_path, path):
    now, then = tmp_path / "tags.csv", path.with_suffix(".csv")
    assert cli("predict", path, NEW, "--out", now)[0] == 0
    np.testing.assert_allclose(figures(now), figures(then), atol=1e-3)
    assert [row["labels"] for row in read_csv(now)] == [row["labels"] for row in read_csv(then)]


def test_columns_are_matched_by_name_and_chunks_change_nothing(cli, tmp_path, monkeypatch):
    lines = [
        ";".join(f'"{cell}"' for cell in reversed(row))
        for row in [list(read_csv(NEW)[0]), *(list(r.values()) for r in read_csv(NEW))]
    ]
    (tmp_path / "other.csv").write_text("\n".join([lines[0].upper(), *lines[1:]]))
    monkeypatch.setattr(reading, "_CHUNK_ROWS", 7)
    cli("predict", MODEL, tmp_path / "other.csv", "--out", tmp_path / "tags.csv")
    np.testing.assert_allclose(figures(tmp_path / "tags.csv"), figures(MODEL.with_suffix(".csv")), atol=1e-3)


def test_top_k_and_threshold_choose_the_sets(cli, tmp_path):
    for flags, expected in ((["--top-k", 2], lambda p: p >= np.sort(p)[-2]), (["--threshold", 0.2], lambda p: p > 0.2)):
        cli("predict", MODEL, NEW, "--out", tmp_path / "tags.csv", *flags)
        for row, p in zip(read_csv(tmp_path / "tags.csv"), figures(tmp_path / "tags.csv"), strict=True):
            assert set(filter(None, row["labels"].split(";"))) == set(np.array(LABELS)[expected(p)])


def test_formulas_stay_text(cli, tmp_path):
    (tmp_path / "t.csv").write_text("id,x,no\n@a,1,=1+1\n-2+3,2,+b\n-7,3,labels\n")
    cli("fit", tmp_path / "t.csv", "--not-labels", "no", "--id", "id", "--out", tmp_path / "m", "--method", "floor")
    cli("predict", tmp_path / "m", tmp_path / "t.csv", "--out", tmp_path / "tags.csv", "--top-k", 1)
    rows = read_csv(tmp_path / "tags.csv")
    assert list(rows[0]) == ["id", "labels", "'+b", "'=1+1", "labels (label)"]
    assert [(row["id"], row["labels"]) for row in rows] == [("'@a", "'+b"), ("'-2+3", "'+b"), ("-7", "'+b")]


def test_a_failure_replaces_no_good_file(cli, tmp_path, monkeypatch):
    good, bad = tmp_path / "good", tmp_path / "bad.csv"
    model = Path(shutil.copy(MODEL, tmp_path))
    cli("predict", MODEL, NEW, "--out", good)
    before = good.read_bytes(), model.read_bytes()
    bad.write_text(NEW.read_text() + "T999,web,inf,hello,billing\n")
    monkeypatch.setattr(reading, "_CHUNK_ROWS", 7)
    assert "bad.csv, line 42" in cli("predict", MODEL, bad, "--out", good)[2]
    assert "at most 3" in cli("fit", TICKETS, "--not-labels", "not_about", "--out", model, "--cardinality", 9)[2]
    assert "also an input" in cli("predict", MODEL, good, "--out", good)[2]
    assert ((good.read_bytes(), model.read_bytes()), set(tmp_path.iterdir())) == (before, {bad, good, model})


def test_evaluate_names_an_unknown_label(cli, tmp_path):
    (tmp_path / "t.csv").write_text(NEW.read_text() + "T999,web,1,hello,biling\n")
    status, _, errors = cli("evaluate", MODEL, tmp_path / "t.csv", "--true-labels", "about")
    assert status == 2
    assert "t.csv, line 42: unknown label 'biling'" in errors


def rewritten(path, change):
    with zipfile.ZipFile(MODEL) as source, zipfile.ZipFile(path, "w") as copy:
        for name in source.namelist():
            copy.writestr(name, change(name, source.read(name)))
    return path


def test_a_newer_file_and_a_pickled_array_are_refused(tmp_path):
    newer = rewritten(
        tmp_path / "m",
        lambda name, content: json.dumps(json.loads(content) | {"version": 99}) if "json" in name else content,
    )
    with pytest.raises(MlcllError, match=r"version 99.*upgrade"):
        load_model(newer)
    np.save(tmp_path / "objects.npy", np.array([{}]))
    with pytest.raises(MlcllError, match="allow_pickle"):
        load_model(
            rewritten(
                tmp_path / "m",
                lambda name, content: content if "json" in name else (tmp_path / "objects.npy").read_bytes(),
            )
        )


@given(st.floats(0, 0.999), st.booleans())
def test_a_damaged_file_is_refused_or_unharmed(tmp_path, share, is_cut):
    content = bytearray(MODEL.read_bytes())
    place = int(share * len(content))
    content[place] ^= 0x55
    (tmp_path / "m").write_bytes(content[:place] if is_cut else content)
    try:
        save_model(load_model(tmp_path / "m"), tmp_path / "again")
    except MlcllError as error:
        assert str(error).startswith(str(tmp_path / "m"))
    else:
        save_model(load_model(MODEL), tmp_path / "original")
        assert not is_cut
        assert (tmp_path / "again").read_bytes() == (tmp_path / "original").read_bytes()


def test_an_encoder_replaces_tf_idf_at_fit_and_predict(cli, tmp_path, monkeypatch):
    class WordSpotter:
        def encode(self, texts, **options):
            return [[word in text for word in ("charge", "sign", "parcel", "app")] for text in texts]

    asked = []
    monkeypatch.setattr("mlcll.features.torch_texts.load", lambda name, *_, **__: asked.append(name) or WordSpotter())
    flags = "--not-labels", "not_about", "--id", "ticket", "--method", "fpml", "--encoder", "spotter"
    assert "text, encoded by spotter" in cli("fit", TICKETS, *flags, "--out", tmp_path / "m")[1]
    assert cli("predict", tmp_path / "m", NEW, "--out", tmp_path / "tags.csv")[0] == 0
    assert asked == ["spotter", "spotter"]
