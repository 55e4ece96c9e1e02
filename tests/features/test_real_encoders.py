import pandas
import pytest

from mlcll import Tagger

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::mlcll.MlcllWarning")]
ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def fitted(flats, pool, **more):
    files = {"label_file": flats / "labels.csv", "answers": flats / "answers.csv"}
    return Tagger.fit(flats / pool, id="id", check=False, **files, **more)


def test_a_request_at_the_end_of_a_long_letter_is_found(inputs):
    tagger = fitted(inputs / "flats", "long_last_pool.csv.gz", ignore="about", encoder=ENGLISH)
    found = tagger.evaluate(inputs / "flats/long_last_test.csv.gz", true_labels="about")
    assert found.overall["average_precision"] >= 0.9


def test_a_language_that_the_encoder_knows_is_known_and_gibberish_is_not(inputs):
    tagger = fitted(inputs / "flats", "pool.csv", encoder=MULTILINGUAL)
    found = tagger.evaluate(inputs / "flats/languages_german.csv", true_labels="about")
    assert "nothing that the model knows" not in str(found)
    assert found.overall["micro_f1"] >= 0.7
    texts = ["zxqv blorp", "No funciona la calefacción", "暖房が壊れた", "Отопление не работает"]
    tags = tagger.predict(pandas.DataFrame({"text": texts}), top_k=1)["labels"]
    assert tags.tolist() == ["", "heating", "heating", "heating"]


@pytest.mark.parametrize("name", [ENGLISH, MULTILINGUAL, "Xenova/all-MiniLM-L6-v2"])
def test_an_export_tags_about_as_well(inputs, tmp_path, name):
    tagger = fitted(inputs / "flats", "pool.csv", encoder=name, encoder_runtime="onnx")
    assert "int8" in tagger.export(tmp_path / "out")
    test = inputs / "flats/test.csv"
    before, after = (
        version.evaluate(test, true_labels="about").overall for version in (tagger, Tagger.load(tmp_path / "out"))
    )
    assert after["average_precision"] == pytest.approx(before["average_precision"], abs=0.02)
