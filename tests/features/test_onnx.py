"""Encoders under ONNX Runtime, and exported taggers, on tiny models with random weights."""

import json
import multiprocessing
import os
import pickle
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from encoders import published, tiny, with_weights_apart
from helpers import EXAMPLES, ROOT, python

from mlcll import MlcllError, MlcllWarning, Tagger
from mlcll.features import onnx_conversion, onnx_folder, onnx_published, onnx_texts, text_encoder
from mlcll.features.onnx_texts import OnnxTexts
from mlcll.features.text_encoder import TextEncoder
from mlcll.tagger.old_parts import FirstWindowEncoder

pytest.importorskip("onnx", reason="needs the onnx extra")
pytest.importorskip("sentence_transformers", reason="needs the encoder extra")
TEXTS = ["The parcel is late", "my card", "card my", "zxqv", "my order " * 30 + "refund"]
TICKETS, NEW = EXAMPLES / "tickets.csv", EXAMPLES / "new_tickets.csv"


def fitted(encoder, **more):
    return Tagger.fit(TICKETS, not_labels="not_about", id="ticket", check=False, encoder=str(encoder), **more)


def figures(tagger):
    return tagger.predict(NEW)[list(tagger.labels)].to_numpy()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return published(tmp_path_factory.mktemp("models") / "tiny")


@pytest.fixture(scope="module")
def tagger(model):
    return fitted(model)


@pytest.mark.parametrize(
    ("make", "shape", "is_exported"),
    [
        (published, {}, False),
        (published, {"pooling": "cls"}, False),
        (published, {"last_input": "position_ids"}, False),
        (with_weights_apart, {}, False),
        (published, {"dense": True}, True),
        (tiny, {}, True),
    ],
)
def test_a_published_graph_or_else_an_exported_one_gives_torchs_vectors(
    tmp_path, monkeypatch, make, shape, is_exported
):
    folder, exports, export = str(make(tmp_path / "tiny", **shape)), [], onnx_conversion.export_from_torch
    monkeypatch.setenv("MLCLL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(onnx_conversion, "export_from_torch", lambda *given: exports.append(export(*given)))
    for kind, prompt in (TextEncoder, None), (TextEncoder, "my "), (FirstWindowEncoder, None):
        ours, theirs = (kind(folder, runtime=runtime, prompt=prompt).encode(TEXTS) for runtime in ("onnx", "torch"))
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
    assert len(exports) == is_exported


@pytest.mark.parametrize("is_published", [False, True])
def test_in_8_bits_a_vector_is_near_and_does_not_depend_on_its_batch(model, tmp_path, monkeypatch, is_published):
    if is_published:
        onnx_folder.import_onnx_runtime()
        from onnxruntime.quantization import quantize_dynamic

        model = shutil.copytree(model, tmp_path / "copy")
        quantize_dynamic(model / "onnx/model.onnx", model / "onnx/model_quantized.onnx", reduce_range=True)
        monkeypatch.setattr(onnx_published, "find_spec", lambda name: None)
        monkeypatch.setattr(onnx_conversion, "quantise", None)
        monkeypatch.setenv("MLCLL_CACHE", str(tmp_path / "cache"))
    small = TextEncoder(str(model), runtime="onnx", precision="int8", is_cached=False)
    together = small.encode(TEXTS)
    np.testing.assert_allclose(together, np.vstack([small.encode([text]) for text in TEXTS]), atol=1e-6)
    assert 1e-4 < np.linalg.norm(together - TextEncoder(str(model)).encode(TEXTS), axis=1).max() < 0.2


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_process_can_encode_after_its_parent(model, monkeypatch):
    monkeypatch.setattr(onnx_texts, "usable_cores", lambda: 2)
    encoder = TextEncoder(str(model), runtime="onnx", is_cached=False)
    expected = encoder.encode(TEXTS)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: np.testing.assert_array_equal(encoder.encode(TEXTS), expected)
    )
    child.start()
    child.join(30)
    child.kill()
    assert child.exitcode == 0


def test_a_model_file_knows_its_runtime_and_precision(model, tmp_path):
    (onnx_tagger := fitted(model, encoder_precision="int8")).save(tmp_path / "m")
    assert "(ONNX Runtime, int8)" in onnx_tagger.summary
    source = Tagger.load(tmp_path / "m")._model.recipe.steps[2].source
    assert (source.runtime, source.precision) == ("onnx", "int8")
    with pytest.raises(MlcllError, match="int8 needs the runtime onnx"):
        fitted(model, encoder_precision="int8", encoder_runtime="torch")


def test_an_export_runs_anywhere_with_no_torch_and_writes_nothing(model, tmp_path):
    onnx_tagger = fitted(copy := shutil.copytree(model, tmp_path / "copy"))
    assert "int8" in onnx_tagger.export(tmp_path / "out")
    expected = figures(onnx_tagger)
    shutil.rmtree(copy)
    (home := tmp_path / "home").mkdir()
    moved = (tmp_path / "out").rename(tmp_path / "d\u00e9plac\u00e9 ici")
    before = sorted(tmp_path.rglob("*"))
    program = (
        "import sys, mlcll; t = mlcll.Tagger.load(sys.argv[1]);"
        "print(t.predict(sys.argv[2])[list(t.labels)].values.tolist());"
        "assert not {'torch', 'huggingface_hub', 'sentence_transformers'} & sys.modules.keys()"
    )
    variables = dict.fromkeys(["HOME", "MLCLL_CACHE", "XDG_CACHE_HOME", "HF_HOME", "TMPDIR"], str(home))
    inherited = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    output = python("-c", program, moved, NEW, cwd=home, env=inherited | variables).stdout
    np.testing.assert_allclose(json.loads(output), expected, atol=0.03)
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("runtime", ["onnx", "torch"])
def test_an_export_in_32_bits_is_the_same_tagger_and_can_be_exported_again(cli, tagger, tmp_path, runtime):
    tagger.save(tmp_path / "m")
    for source in "m", "out":
        flags = "--out", tmp_path / "out", "--precision", "float32", "--runtime", runtime
        assert cli("export", tmp_path / source, *flags)[0] == 0
        np.testing.assert_allclose(figures(Tagger.load(tmp_path / "out")), figures(tagger), atol=1e-4)
    assert Tagger.load(tmp_path / "out")._model.recipe.steps[2].fitted_with[2:] == ("torch", "float32")
    assert sorted(os.listdir(tmp_path)) == ["m", "out"]


def test_an_encoder_that_loses_too_much_in_8_bits_stays_in_32(tagger, tmp_path, monkeypatch):
    monkeypatch.setattr(text_encoder, "_SAME_IN_8_BITS", 1e-5)
    monkeypatch.setattr(text_encoder, "SAME_VECTOR", 1e-5)
    with pytest.warns(MlcllWarning, match="stays in float32"):
        assert "float32" in tagger.export(tmp_path / "out")
    with pytest.raises(MlcllError, match="try --precision float32"):
        tagger.export(tmp_path / "out", precision="int8")
    assert len(Tagger.load(tmp_path / "out").predict(NEW)) == len(pd.read_csv(NEW))


def test_an_export_replaces_nothing_but_an_export(cli, tagger, tmp_path):
    tagger.export(tmp_path / "out")
    (tmp_path / "out/notes.txt").write_text("mine")
    for out, cause in (("out", "no part of an exported tagger"), ("out/notes.txt", "is a file")):
        with pytest.raises(MlcllError, match=cause):
            tagger.export(tmp_path / out)
    assert "is also an input" in cli("predict", tmp_path / "out", NEW, "--out", tmp_path / "out/tagger.mlcll")[2]
    assert (tmp_path / "out/notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("name", "cause"),
    [("encoder.onnx", "cannot be loaded"), ("tokenizer.json", "cannot be loaded"), ("encoder.json", "is damaged")],
)
def test_a_damaged_export_is_refused(tagger, tmp_path, name, cause):
    tagger.export(tmp_path / "out")
    (path := tmp_path / "out/encoder" / name).write_bytes(path.read_bytes()[:50])
    with pytest.raises(MlcllError, match=cause):
        Tagger.load(tmp_path / "out").predict(NEW)


def test_copies_of_a_tagger_load_its_encoder_once(tagger, tmp_path, monkeypatch):
    tagger.export(tmp_path / "out")
    loads = []
    monkeypatch.setattr(text_encoder, "OnnxTexts", lambda folder: loads.append(folder) or OnnxTexts(folder))
    expected = figures(loaded := Tagger.load(tmp_path / "out"))
    for copy in pickle.loads(pickle.dumps(loaded)), Tagger.load(tmp_path / "out"):
        np.testing.assert_array_equal(figures(copy), expected)
    assert len(loads) == 1


def test_an_encoder_that_changed_a_little_is_not_exported(model, tmp_path):
    from safetensors.torch import load_file, save_file

    fitted(copy := shutil.copytree(model, tmp_path / "copy")).save(tmp_path / "m")
    weights = load_file(copy / "model.safetensors")
    shift = "encoder.layer.0.output.LayerNorm."
    weights.get(f"{shift}bias", weights.get(f"{shift}beta"))[0] += 0.2  # transformers 5.0 stores it as beta
    save_file({name: tensor.clone() for name, tensor in weights.items()}, copy / "model.safetensors", {"format": "pt"})
    with pytest.raises(MlcllError, match="has changed since"):
        Tagger.load(tmp_path / "m").export(tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_an_export_of_a_released_model_gives_its_tags(tmp_path):
    for path in sorted((ROOT / "tests/fixtures/models_v2").glob("*.mlcll"))[:2]:
        Tagger.load(path).export(tmp_path / "out")
        assert Tagger.load(tmp_path / "out").predict(NEW).equals(Tagger.load(path).predict(NEW))


def test_a_users_own_model_and_encoder_are_not_taken_for_an_export(model, tagger, tmp_path):
    tagger.save(tmp_path / "tagger.mlcll")
    shutil.copytree(model, tmp_path / "encoder")
    with pytest.raises(MlcllError, match="no part of an exported tagger"):
        tagger.export(tmp_path)
    assert (tmp_path / "encoder/model.safetensors").exists()


@pytest.mark.parametrize("is_mirror", [False, True])
def test_a_hub_that_fails_once_changes_no_pooling(tmp_path, monkeypatch, is_mirror):
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    folder, failing = published(tmp_path / ("a" * 40), pooling="cls"), {"modules.json"}

    def download(repository, file, **options):
        if file in failing or (is_mirror and not (folder / file).exists()):
            (cause := OSError()).response = SimpleNamespace(status_code=503 if file in failing else 404)
            raise LocalEntryNotFoundError("no file") from cause
        if not (folder / file).exists():
            raise EntryNotFoundError("404")
        return str(folder / file)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    monkeypatch.setenv("SENTENCE_TRANSFORMERS_HOME", str(tmp_path / "hub"))
    monkeypatch.setenv("MLCLL_CACHE", str(tmp_path / "cache"))
    (folder / "config_sentence_transformers.json").unlink()
    with pytest.raises(MlcllError, match=r"did not send modules\.json"):
        onnx_conversion.onnx_folder("some/model", folder.name, "float32")
    failing.clear()
    assert onnx_folder.Layout.read(onnx_conversion.onnx_folder("some/model", folder.name, "float32")).pooling == "cls"


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-3), ("int8", 0.1)])
def test_weights_in_a_file_of_their_own_are_exported(cli, tmp_path, precision, tolerance):
    tagger = fitted(folder := with_weights_apart(tmp_path / "large"))
    expected = figures(tagger)
    tagger.save(tmp_path / "m")
    for _ in range(2):  # the second export replaces the first
        assert cli("export", tmp_path / "m", "--out", tmp_path / "out", "--precision", precision)[0] == 0
    shutil.rmtree(folder)
    np.testing.assert_allclose(figures(Tagger.load(tmp_path / "out")), expected, atol=tolerance)


def test_a_graph_that_cannot_run_is_named_and_not_cached(tmp_path, monkeypatch):
    monkeypatch.setenv("MLCLL_CACHE", str(tmp_path / "cache"))
    (with_weights_apart(tmp_path / "torn") / "onnx/model.onnx_data").unlink()
    published(tmp_path / "odd", last_input="task_id")
    for name, cause in ("torn", r"model\.onnx_data, which is missing"), ("odd", "needs the inputs task_id"):
        with pytest.raises(MlcllError, match=cause):
            TextEncoder(str(tmp_path / name), runtime="onnx").encode(TEXTS)
    assert not list((tmp_path / "cache").rglob("*.onnx"))
