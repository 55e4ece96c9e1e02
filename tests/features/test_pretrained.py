"""Encoders through sentence-transformers itself, on a tiny model with random weights."""

import json
import shutil

import numpy as np
import pytest
import torch
from helpers import EXAMPLES

from mlcll import MlcllError, MlcllWarning, Tagger
from mlcll.features import encoder
from mlcll.features.text_encoder import TextEncoder

TEXTS = ["the parcel is late", "my card"]
NEW = EXAMPLES / "new_tickets.csv"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    sentence_transformers = pytest.importorskip("sentence_transformers", reason="needs the encoder extra")
    from transformers import BertConfig, BertModel, BertTokenizer

    folder, words = (
        tmp_path_factory.mktemp("bert"),
        ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "parcel", "is", "late", "my", "card"],
    )
    BertTokenizer({word: number for number, word in enumerate(words)}).save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    BertModel(BertConfig(vocab_size=len(words), max_position_embeddings=16, **sizes)).save_pretrained(folder)
    sentence_transformers.SentenceTransformer(str(folder)).save(str(folder / "saved"), create_model_card=False)
    return folder / "saved"


@pytest.fixture
def folder(original, tmp_path, monkeypatch):
    monkeypatch.setenv("MLCLL_CACHE", str(tmp_path / "cache"))
    return shutil.copytree(original, tmp_path / "project/encoders/tiny")


def change(path, edit):
    path.write_text(json.dumps(edit(json.loads(path.read_text()))))


def test_the_end_of_a_long_text_counts(folder):
    assert not np.allclose(*TextEncoder(str(folder)).encode(["the " * 40 + "parcel", "the " * 40 + "card"]), atol=1e-5)


def test_a_script_in_the_folder_is_no_fault_and_is_never_run(folder):
    (folder / "script.py").write_text(f"open({str(folder / 'ran')!r}, 'w')\nclass Own: pass")
    change(folder / "config.json", lambda config: config | {"auto_map": {"AutoModel": "script.Own"}})
    assert TextEncoder(str(folder)).encode(TEXTS).shape == (2, 8)
    change(folder / "modules.json", lambda config: [config[0], config[1] | {"type": "script.Own"}])
    with pytest.raises(MlcllError, match="cannot be loaded"):
        TextEncoder(str(folder)).encode(TEXTS)
    assert not (folder / "ran").exists()


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_weights_in_a_bin_file_load_as_plain_tensors(folder):
    from safetensors.torch import load_file

    expected, weights = TextEncoder(str(folder)).encode(TEXTS), load_file(folder / "model.safetensors")
    torch.save(weights, folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    np.testing.assert_allclose(TextEncoder(str(folder)).encode(TEXTS), expected, atol=1e-6)
    torch.save(weights | {"extra": Touch(folder / "ran")}, folder / "pytorch_model.bin")
    with pytest.raises(MlcllError, match="cannot be loaded"):
        TextEncoder(str(folder)).encode(TEXTS)
    assert not (folder / "ran").exists()


def test_a_model_stored_in_half_precision_runs_in_full(folder):
    expected = TextEncoder(str(folder)).encode(TEXTS)
    change(folder / "config.json", lambda config: config | {"dtype": "bfloat16"})
    np.testing.assert_allclose(TextEncoder(str(folder)).encode(TEXTS), expected, atol=1e-6)


def test_a_device_that_fails_gives_way_to_the_cpu(folder, monkeypatch):
    monkeypatch.setattr("sentence_transformers.util.get_device_name", lambda: "cuda:99")
    with pytest.warns(MlcllWarning, match="fails on cuda:99"):
        assert TextEncoder(str(folder)).encode(TEXTS).any()


@pytest.mark.parametrize("place", ["model", "models/model"])
def test_a_model_that_moved_with_its_encoder_finds_it(folder, tmp_path, place):
    keywords = {"not_labels": "not_about", "id": "ticket", "method": "fpml", "check": False}
    (tagger := Tagger.fit(EXAMPLES / "tickets.csv", encoder=str(folder), **keywords)).save(tmp_path / "project" / place)
    expected = tagger.predict(NEW)
    shutil.rmtree(tmp_path / "cache")
    assert Tagger.load((tmp_path / "project").rename(tmp_path / "moved") / place).predict(NEW).equals(expected)


def test_a_download_under_sentence_transformers_home_is_pinned(folder, tmp_path, monkeypatch):
    download, commit = tmp_path / "home/models--someone--tiny", "c0ffee" * 6 + "0123"
    shutil.copytree(folder, download / "snapshots" / commit)
    (download / "refs").mkdir()
    (download / "refs/main").write_text(commit)
    monkeypatch.setenv("SENTENCE_TRANSFORMERS_HOME", str(tmp_path / "home"))
    assert TextEncoder("someone/tiny").revision == commit


def test_a_package_that_no_extra_holds_is_named():
    with pytest.raises(MlcllError, match=r"a package that is not installed \(.*timm"), encoder.loading("x", "images"):
        raise ImportError("TimmWrapperModel requires the timm library")
