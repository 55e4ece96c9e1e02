"""From text and other columns to features."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer

from mlcll.features import terms
from mlcll.features.cells import Cells
from mlcll.features.recipe import Recipe
from mlcll.features.terms import TermsStep
from mlcll.features.words import character_ngrams, split_words, without_word, words_in
from mlcll.tables.sheet import open_sheet
from mlcll.tagger.old_parts import Version1TextStep


def texts(*values):
    return np.array(values, dtype=object)


def frame_of(**columns):
    return Cells.read(open_sheet(pd.DataFrame(columns), [])).frame([], {}, None)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Error 404: can't log-in 😡", ["error", "404", "can", "t", "log", "in", "😡"]),
        ("मेरा खाता बंद है।", ["मेरा", "खाता", "बंद", "है"]),
        ("என் கணக்கு", ["என்", "கணக்கு"]),
        ("حِسَاب می\u200cخواهم", ["حِسَاب", "می\u200cخواهم"]),  # noqa: RUF001
        ("パスワードを忘れた app", ["パスワードを", "忘", "れた", "app"]),
    ],
)
def test_words_keep_their_vowel_signs(text, words):
    assert split_words(text) == words


def test_ngrams_by_script():
    assert character_ngrams("Late, 包裹没到 เงิน", [4]) == [
        *(" lat", "late", "ate "),
        *("包裹", "裹没", "没到"),
        *("เง", "งิ", "ิน", "เงิ", "งิน", "เงิน"),
    ]


def test_version_1_steps_tokenise_as_they_did():
    step = Version1TextStep("t", ("खाता", "सम", "404", "a", "log", "包"), np.ones(6, np.float32))
    assert step.transform(texts("खाता समय समा 404 a log-in 包裹")).indices.tolist() == [1, 4, 5]


@given(st.lists(st.text("abc é,", max_size=30), min_size=2, max_size=12), st.sampled_from([7, 10**6]))
def test_both_blocks_equal_scikit_learns_tf_idf(monkeypatch, values, block):
    monkeypatch.setattr(terms, "_BLOCK_CHARACTERS", block)
    values = texts("abba", "abba", *values)
    step = pickle.loads(pickle.dumps(TermsStep.fit("t", values)))
    features = step.transform(values).toarray()
    blocks = (step.words, split_words), (step.ngrams, lambda text: character_ngrams(text, [4]))
    for columns, (names, analyser) in zip(np.hsplit(features, [len(step.words)]), blocks, strict=True):
        reference = TfidfVectorizer(analyzer=analyser, min_df=2, sublinear_tf=True).fit(values)
        assert sorted(names) == sorted(reference.vocabulary_)
        expected = reference.transform(values).toarray()[:, [reference.vocabulary_[name] for name in names]]
        np.testing.assert_allclose(columns, expected, atol=1e-6)


def test_long_documents_get_ngrams_only_where_they_have_no_spaces():
    assert TermsStep.fit("t", texts(*["word " * 60 + "包裹"] * 2)).ngrams == ("包裹",)


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([f"พัสดุล่าช้า{'มาก' * n}" for n in range(9)], "text"),
        ([f"我的包裹{'很' * n}慢" for n in range(9)], "text"),
        (["กรุงเทพ", "เชียงใหม่", "ภูเก็ต"] * 3, "category"),
        (["北京", "上海", "广州"] * 3, "category"),
        ([f"2024-01-0{n} 10:30:00" for n in range(1, 10)], "category"),
    ],
)
def test_the_kind_of_a_column(values, kind):
    assert frame_of(x=values).columns[0].kind == kind


FRAME = frame_of(
    amount=[1, 2, 90],
    kind=["web", "web", "mail"],
    text=["my transfer is very late", "the transfer is late again", "what is the fee for it"],
)


def test_blocks_cover_the_features_and_descriptions_keep_their_words():
    described = FRAME.described(["fee refund", ""])
    recipe = Recipe.fit(FRAME, described)
    kinds, starts, stops = zip(*recipe.blocks, strict=True)
    assert kinds == ("number", "category", "words", "ngrams")
    assert (starts, stops[-1]) == ((0, *stops[:-1]), recipe.transform(FRAME).shape[1])
    names, features = np.concatenate([step.terms for step in recipe.steps]), recipe.transform(described).toarray()
    assert set(names[: stops[2]][features[0, : stops[2]] != 0]) == {"fee", "refund"}
    assert not features[1].any()
    assert "fee" not in Recipe.fit(FRAME).steps[2].words


def test_a_recipe_knows_its_words_and_their_misspellings():
    new = ["late!", "transfre", "zxqv blorp", ""]
    known = Recipe.fit(FRAME).knows(FRAME[np.array([0, 2, 0, 0])].with_texts("text", new))
    assert {name: flags.tolist() for name, flags in known.items()} == {
        "amount": [1, 1, 1, 1],
        "kind": [1, 0, 1, 1],
        "text": [1, 1, 0, 0],
    }


@given(st.text("abß İ.,-包裹のखाเงิน", max_size=20))
def test_any_word_can_be_dropped(text):
    for word in words_in(text):
        assert len(without_word(text, word).replace(" ", "")) < len(text.replace(" ", ""))
    assert without_word("Late, so late; later", "late") == ", so ; later"
