"""Short messages among long, unrelated text."""

import numpy as np
import pandas
import pytest
from helpers import EXAMPLES
from hypothesis import given
from hypothesis import strategies as st
from worlds import WORDS, make_world

from mlcll import Tagger
from mlcll.features.passages import Passages

pytestmark = pytest.mark.filterwarnings("ignore::mlcll.MlcllWarning")
WORLD, NEW = make_world(300), make_world(200, 1)


def prose(n_sentences, rng, traps):
    """Sentences of other words, among which the labels' own turn up."""
    words = [f"topic{number}" for number in range(150)] + ["the", "of", "and"] * 15 + traps
    return " ".join(" ".join(rng.choice(words, 18)) + "." for _ in range(n_sentences))


@given(st.lists(st.text("ab .!?\u3002\n", max_size=40)), st.data())
def test_passages_lose_nothing_and_are_ranked_within_their_text(texts, data):
    passages = Passages.of(texts)
    whole = passages.joined(np.ones(len(passages.texts), bool))
    assert ["".join(text.split()) for text in whole] == ["".join(text.split()) for text in texts]
    scores = np.array(data.draw(st.permutations(range(len(passages.texts)))))
    lengths = np.array(list(map(len, passages.texts)))
    expected = [
        lengths[(passages.rows == row) & (scores > score)].sum()
        for row, score in zip(passages.rows, scores, strict=True)
    ]
    assert passages.length_before(scores).tolist() == expected


@pytest.mark.parametrize("joint", [" ", " Regards "])
def test_a_model_of_short_texts_reads_the_message_in_a_long_one(tmp_path, joint):
    Tagger.fit(EXAMPLES / "tickets.csv", not_labels="not_about", id="ticket", check=False).save(tmp_path / "model")
    tagger, tickets, rng = (
        Tagger.load(tmp_path / "model"),
        pandas.read_csv(EXAMPLES / "new_tickets.csv"),
        np.random.default_rng(0),
    )
    other = pandas.Series([prose(25, rng, ["payment", "error", "delivery", "password"]) for _ in tickets.message])
    message = tickets.message if joint == " " else tickets.message.str.replace(".", "")
    alone, padded = (
        tagger.predict(tickets.assign(message=text))["labels"] for text in (message, message + joint + other)
    )
    assert (alone == padded).mean() >= 0.9
    assert (tagger.predict(tickets.assign(message=other))["labels"] == "").mean() >= 0.9


def padded(world, seed):
    rng, traps = np.random.default_rng(seed), [words.split()[0] for words in WORDS.values()]
    return world.table.assign(text=[f"{prose(6, rng, traps)} {text}" for text in world.table.text])


def test_sentences_that_say_nothing_about_the_labels_are_left_out(tmp_path):
    keywords = {"id": "id", "answers": WORLD.answers(WORLD.table.id, 3), "check": False}
    short, long = Tagger.fit(WORLD.table, **keywords), Tagger.fit(padded(WORLD, 0), **keywords)
    assert "only some kinds of sentence are read" in long.summary
    long.save(tmp_path / "model")
    for table in (padded(NEW, 1), NEW.table):
        assert NEW.f1(Tagger.load(tmp_path / "model"), table) > NEW.f1(short) - 0.02


def test_every_sentence_is_read_where_all_kinds_tell():
    rng = np.random.default_rng(0)
    texts = [" ".join(f"{prose(1, rng, [])[:-1]} {text}." for _ in range(4)) for text in WORLD.table.text]
    tagger = Tagger.fit(WORLD.table.assign(text=texts), id="id", answers=WORLD.answers(WORLD.table.id, 3), check=False)
    assert not tagger._model.recipe.focuses
