"""Pretrained encoders of text and pictures, with stand-ins that need no download."""

import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from helpers import EXAMPLES, python
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from mlcll import MlcllError, MlcllWarning, Tagger
from mlcll.core.storable import flatten, restore
from mlcll.features import encoder, text_model, torch_texts
from mlcll.features.cells import Cells
from mlcll.features.pictures import open_picture, squared
from mlcll.features.recipe import Recipe
from mlcll.features.text_encoder import TextEncoder
from mlcll.features.vector_cache import VectorCache
from mlcll.tables.sheet import open_sheet
from mlcll.tagger.migrations import upgrade_model

TICKETS, NEW = EXAMPLES / "tickets.csv", EXAMPLES / "new_tickets.csv"


class LetterCounter:
    """Its "weights" are the letters that it counts."""

    def __init__(self, folder):
        self.folder, self.seen, self.revisions = folder, [], []

    def load(self, name, revision, precision, tuned):
        self.revisions.append(revision)
        return self

    def encode(self, texts, **options):
        self.seen += texts
        counts = np.array(
            [[text.count(letter) for letter in (self.folder / "w.safetensors").read_text()] for text in texts]
        )
        return counts / np.linalg.norm(counts, axis=1, keepdims=True).clip(1)


@pytest.fixture
def counter(tmp_path, monkeypatch):
    monkeypatch.setenv("MLCLL_CACHE", str(tmp_path / "cache"))
    stand_in = LetterCounter(tmp_path / "encoder")
    stand_in.folder.mkdir()
    (stand_in.folder / "w.safetensors").write_text("aeiop")
    monkeypatch.setattr(torch_texts, "load", stand_in.load)
    return stand_in


def fitted(folder, name):
    Tagger.fit(TICKETS, not_labels="not_about", id="ticket", method="fpml", check=False, encoder=name).save(
        folder / "m"
    )
    return folder / "m"


def test_only_new_texts_are_encoded(counter):
    first = TextEncoder(str(counter.folder)).encode(["a pea", "", "oi", "a pea"])
    counter.seen.clear()
    second = TextEncoder(str(counter.folder)).encode(["oi", "pie", "a pea", ""])
    assert counter.seen == ["pie"]
    np.testing.assert_array_equal(second[[2, 3, 0, 2]], first)
    np.testing.assert_allclose(first[:2], [np.array([2, 1, 0, 0, 1]) / 6**0.5, np.zeros(5)], atol=1e-6)


@pytest.mark.parametrize("harm", ["overwritten", "cut short", "one vector changed"])
def test_a_damaged_cache_heals(counter, tmp_path, harm):
    expected = TextEncoder(str(counter.folder)).encode(["pie"])
    whole = (path := next((tmp_path / "cache").rglob("*.sqlite"))).read_bytes()
    changed = whole.replace(expected.tobytes(), expected[:, ::-1].tobytes())
    path.write_bytes({"overwritten": b"damaged" * 100, "cut short": whole[:5000]}.get(harm, changed))
    for was_encoded in (True, False):
        counter.seen.clear()
        np.testing.assert_array_equal(TextEncoder(str(counter.folder)).encode(["pie"]), expected)
        assert ("pie" in counter.seen) == was_encoded


def test_the_cache_drops_its_oldest_vectors_and_encoders_to_keep_its_size(counter, tmp_path, monkeypatch):
    monkeypatch.setattr("mlcll.core.cache.MOST_BYTES", 100_000)
    VectorCache("old").put({b"k": b"v"})
    for batch in range(100):
        VectorCache("new").put({f"{batch} {row}".encode(): bytes(1000) for row in range(10)})
    assert [path.stat().st_size < 150_000 for path in tmp_path.rglob("*.sqlite")] == [True]
    assert list(VectorCache("new").get([b"0 0", b"99 9"])) == [b"99 9"]


def test_vectors_stand_beside_the_words_and_cached_ones_need_no_torch(counter, tmp_path):
    model = fitted(tmp_path, str(counter.folder))
    assert [kind for kind, _, _ in Tagger.load(model)._model.recipe.blocks][1:4] == ["words", "ngrams", "embedding"]
    code = "import sys, mlcll; print(len(mlcll.Tagger.load(sys.argv[1]).predict(sys.argv[2])), 'torch' in sys.modules)"
    assert python("-c", code, model, TICKETS).stdout.split() == ["240", "False"]


def test_a_text_of_unseen_words_is_known_if_its_vector_is_typical(counter):
    table = pd.DataFrame({"text": ["tea at sea", "a neat tale", "eat meat", "a sad tale"]})
    frame = Cells.read(open_sheet(table, [])).frame([], {"text": "text"}, None, TextEncoder(str(counter.folder)))
    new = frame.with_texts("text", ["area led", "oil pip", "a pip", ""])
    assert Recipe.fit(frame).knows(new)["text"].tolist() == [True, False, True, False]


def test_an_encoder_that_changed_is_noticed(counter, tmp_path):
    model = fitted(tmp_path, str(counter.folder))
    (counter.folder / "config.json").write_text("{}")
    with pytest.warns(MlcllWarning, match="files of the encoder .* have changed"):
        Tagger.load(model).predict(NEW)
    (counter.folder / "w.safetensors").write_text("eaiop")
    with pytest.raises(MlcllError, match="has changed since the model was fitted"):
        Tagger.load(model).predict(NEW)
    counter.folder.rename(tmp_path / "elsewhere")
    with pytest.raises(MlcllError, match="is not there, nor beside the model file"):
        Tagger.load(model).predict(NEW)


def test_a_model_from_the_hub_is_loaded_at_the_commit_that_it_was_fitted_with(counter, tmp_path, monkeypatch):
    monkeypatch.setattr(encoder, "downloaded_revision", lambda *_: "old")
    model = fitted(tmp_path, "someone/model")
    monkeypatch.setattr(encoder, "downloaded_revision", lambda *_: "new")
    encoder._loaded.clear()
    Tagger.load(model).predict(NEW)
    assert counter.revisions == ["old", "old"]


GREY = np.kron(np.array([[0, 85, 170], [255, 170, 0]], np.uint8), np.ones((16, 16), np.uint8))
UPRIGHT = Image.fromarray(GREY)


def rotated(path):
    exif = Image.Exif()
    exif[0x0112] = 6  # "turn a quarter clockwise to show"
    UPRIGHT.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif, quality=100)


def with_alpha(path):
    Image.fromarray(np.dstack([np.zeros((*GREY.shape, 3), np.uint8), 255 - GREY])).save(path)


SAVERS = {
    "grey.png": UPRIGHT.save,
    "rotated.jpg": rotated,
    "palette.gif": UPRIGHT.convert("RGB").quantize(4).save,
    "alpha.png": with_alpha,
    "cmyk.jpg": lambda path: UPRIGHT.convert("CMYK").save(path, quality=100),
    "sixteen.png": Image.fromarray(GREY.astype(np.uint16) * 257).save,
    "twelve.tiff": Image.fromarray(GREY.astype(np.uint16) * 16).save,
    "float.tiff": Image.fromarray(GREY / np.float32(255)).save,
}


@pytest.mark.parametrize("name", SAVERS)
def test_every_kind_of_file_gives_the_same_picture(tmp_path, name):
    SAVERS[name](tmp_path / name)
    np.testing.assert_allclose(np.asarray(open_picture(tmp_path / name), int), np.dstack([GREY] * 3), atol=2)


def test_a_wide_picture_keeps_its_sides():
    wide = np.zeros((20, 200, 3), np.uint8)
    wide[:, :20, 0] = wide[:, -20:, 2] = 255
    square = np.asarray(squared(Image.fromarray(wide), 64))
    assert (square.shape, square[32, 0].tolist(), square[32, -1].tolist()) == ((64, 64, 3), [255, 0, 0], [0, 0, 255])


@pytest.fixture(scope="module")
def gallery(tmp_path_factory):
    """Pictures of one colour, marked with another, and a tiny backbone with random weights."""
    import torch
    from transformers import Dinov2Config, Dinov2Model

    folder, rng = tmp_path_factory.mktemp("gallery"), np.random.default_rng(0)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 28}
        Dinov2Model(Dinov2Config(**shape)).save_pretrained(folder / "tiny")
    settings = '{"image_processor_type": "BitImageProcessor", "crop_size": {"height": 28, "width": 28}}'
    (folder / "tiny" / "preprocessor_config.json").write_text(settings)
    (folder / "photos").mkdir()
    colours, classes = np.array(["red", "green", "blue"]), np.arange(90) % 3
    for row, colour in enumerate(classes):
        pixels = rng.integers(60, size=(20, 30, 3)) + 180 * np.eye(3)[colour]
        Image.fromarray(pixels.astype(np.uint8)).save(folder / "photos" / f"{row}.png")
    table = {"photo": [f"photos/{row}.png" for row in range(90)], "about": colours[classes]}
    pd.DataFrame(table | {"no": colours[(classes + rng.integers(1, 3, 90)) % 3]}).to_csv(folder / "t.csv", index=False)
    return folder


def fit_flags(gallery):
    return "--not-labels", "no", "--ignore", "about", "--image", "photo", "--image-encoder", gallery / "tiny"


def test_pictures_are_learned_from_marks(cli, gallery, tmp_path):
    assert "pictures, encoded by" in cli("fit", gallery / "t.csv", *fit_flags(gallery), "--out", tmp_path / "m")[1]
    result = Tagger.load(tmp_path / "m").evaluate(gallery / "t.csv", true_labels="about")
    assert result.overall["average_precision"] > 0.95 > 0.7 > result.floor["average_precision"]
    (gallery / "new.csv").write_text("id,photo\n1,photos\\1.png\n2,\n")
    with pytest.warns(MlcllWarning):
        assert Tagger.load(tmp_path / "m").predict(gallery / "new.csv")["labels"].tolist() == ["green", ""]


@pytest.mark.parametrize(
    ("name", "cause"),
    [("gone.png", "there is no such file"), ("cut.png", "it is damaged"), ("script.eps", "it is damaged")],
)
def test_a_missing_or_broken_picture_is_named_with_its_line(cli, gallery, tmp_path, name, cause):
    (gallery / "cut.png").write_bytes((gallery / "photos/0.png").read_bytes()[:200])
    UPRIGHT.save(gallery / "script.eps")
    (gallery / "bad.csv").write_text((gallery / "t.csv").read_text().replace("photos/5.png", name))
    status, _, errors = cli("fit", gallery / "bad.csv", *fit_flags(gallery), "--out", tmp_path / "m")
    assert status == 2
    assert f"bad.csv, line 7: the picture {str(gallery / name)!r} cannot be read ({cause}" in errors


def test_an_export_holds_its_backbone(cli, gallery, tmp_path):
    backbone = shutil.copytree(gallery / "tiny", tmp_path / "tiny")
    assert cli("fit", gallery / "t.csv", *fit_flags(gallery)[:-1], backbone, "--out", tmp_path / "m")[0] == 0
    expected = Tagger.load(tmp_path / "m").predict(gallery / "t.csv")
    assert "images extra" in Tagger.load(tmp_path / "m").export(tmp_path / "out")
    shutil.rmtree(backbone)
    pd.testing.assert_frame_equal(Tagger.load(tmp_path / "out").predict(gallery / "t.csv"), expected, atol=1e-4)


def test_a_backbone_in_a_bin_file_serves_if_it_holds_only_tensors(cli, gallery, tmp_path):
    import safetensors.torch
    import torch

    for name in ("config.json", "preprocessor_config.json"):
        (tmp_path / name).write_bytes((gallery / "tiny" / name).read_bytes())
    weights = safetensors.torch.load_file(gallery / "tiny/model.safetensors")
    for more, status in (({}, 0), ({"code": print}, 2)):
        torch.save(weights | more, tmp_path / "pytorch_model.bin")
        assert cli("fit", gallery / "t.csv", *fit_flags(gallery)[:-1], tmp_path, "--out", tmp_path / "m")[0] == status


@given(st.text("ab 猫", max_size=200).map(str.strip), st.integers(3, 40))
def test_windows_hold_the_whole_text_and_each_fits(text, length):
    model = SimpleNamespace(tokenizer=SimpleNamespace(tokenize=lambda text, verbose: text.split()))
    windows = text_model._windows(text, torch_texts.TorchTexts(model), length - 2)
    assert "".join(windows).replace(" ", "") == text.replace(" ", "")
    assert all(len(window.split()) <= length - 2 for window in windows)
    assert windows == [text] or len(text.split()) > length - 2


def test_the_end_of_a_long_text_counts_but_not_under_a_model_file_of_version_2(counter, tmp_path):
    counter.max_seq_length, counter.tokenizer = 12, SimpleNamespace(tokenize=lambda text, verbose=False: text.split())
    whole = counter.encode
    counter.encode = lambda texts, **_: whole([" ".join(text.split()[:10]) for text in texts])
    step = Tagger.load(fitted(tmp_path, str(counter.folder)))._model.recipe.steps[2]
    arrays = {}
    stored = flatten(step, arrays)
    stored["fields"]["fingerprint"] = None  # the stand-in reads less than the whole of the fixed input
    for added_later in ("prompt", "runtime", "precision", "fitted_with"):
        del stored["fields"][added_later]
    upgrade_model(stored, arrays, 2)
    older = restore(stored, arrays)
    texts = ["a " * 30 + "e", "a " * 30 + "o"]
    assert not np.allclose(*step.source.encode(texts))
    assert np.allclose(*older.source.encode(texts))


def test_an_encoder_reads_a_text_up_to_the_stated_limit(counter):
    start = "a " * 25_000
    one, other = TextEncoder(str(counter.folder)).encode([start + "e" * 9000, start + "o" * 9000])
    assert (one == other).all()


@pytest.mark.parametrize(("given", "used"), [(None, "query: "), ("mine: ", "mine: "), ("", "")])
def test_the_users_prompt_or_the_models_own_is_used_and_stays_with_the_model(counter, tmp_path, given, used):
    prompts, plain = [], counter.encode
    counter.prompts = {"document": "passage: ", "query": "query: "}
    counter.encode = lambda texts, prompt, **_: prompts.append(prompt) or plain(texts)
    columns = {"not_labels": "not_about", "id": "ticket", "encoder": str(counter.folder), "encoder_prompt": given}
    Tagger.fit(TICKETS, method="fpml", check=False, **columns).save(tmp_path / "m")
    fitting = len(prompts)
    Tagger.load(tmp_path / "m").predict(NEW)
    assert (set(prompts), len(prompts) > fitting) == ({used}, True)
