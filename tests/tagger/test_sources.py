"""Machines' guesses, and people with names."""

import json

import numpy as np
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from mlcll import Asker, MlcllError, MlcllWarning, Tagger
from mlcll.core.evidence import Evidence
from mlcll.evidence.guesses import keyword_hits
from mlcll.methods.auto.likelihood import Answers
from mlcll.methods.auto.people import weighed
from mlcll.tagger.fitting import read_training_data
from mlcll.tagger.options import FitOptions

pytestmark = pytest.mark.filterwarnings("ignore::mlcll.MlcllWarning")


def as_sets(cells):
    return [";".join(cells.columns[row]) or "none" for row in cells.to_numpy()]


def as_lines(cells):
    return cells.stack().rename_axis(["id", "label"]).reset_index(name="answer")


def f1(tagger, world):
    table = world.table.assign(about=as_sets(world.truth))
    return tagger.evaluate(table, true_labels="about").overall["micro_f1"]


def guesses_in(world, table=None, **keywords):
    options = FitOptions(id="id", label_file=world.labels, **keywords)
    return read_training_data(world.table if table is None else table, options).table.evidence.guesses


def test_every_form_of_guesses_reads_alike(world, tmp_path):
    sets, wide = as_sets(world.truth), world.truth.rename_axis("id").reset_index()
    wide.assign(labels=sets).to_csv(tmp_path / "old.csv", index=False, sep=";")
    forms = [
        guesses_in(world, world.table.assign(old=sets), guesses="old"),
        guesses_in(world, guesses=as_lines(world.truth).assign(source="old")),
        guesses_in(world, guesses=str(tmp_path / "old.csv")),
        guesses_in(world, guesses=world.table[["id"]].assign(old=sets)),
    ]
    for (source_guesses,) in forms:
        assert source_guesses.source == "old"
        assert (source_guesses.on_rows(np.arange(150)).toarray() - 1 == world.truth.to_numpy()).all()


def test_probabilities_gaps_and_made_up_labels(world):
    lines = pandas.DataFrame({"id": "r0-0", "label": ["crash", "login", "praise"], "answer": ["0,25", "", "90%"]})
    assert guesses_in(world, guesses=lines)[0].cells[[0]].toarray()[0] == pytest.approx([0, 1.25, 0, 0, 1.9])
    with pytest.raises(MlcllError, match=r"line 2: '7' is no probability"):
        guesses_in(world, guesses=lines.assign(answer="7"))
    with pytest.warns(MlcllWarning, match="1 unknown labels.*'weather'"):
        (source_guesses,) = guesses_in(
            world, world.table.assign(llm=["crash;weather", "weather", "none"] + [""] * 147), guesses="llm"
        )
    assert source_guesses.rows.tolist() == [0, 2]
    with pytest.raises(MlcllError, match="'llm' is neither a file nor a column"):
        guesses_in(world, guesses="llm")


def test_keywords_match_whole_words_and_phrases():
    texts = ["A Refund, please", "refunded", "my card is lost", "discard", "包裹在哪里", "c++ (x)"]
    hits = keyword_hits([["refund"], ["refund*"], ["card is", "包裹"], ["c++", "*"]], texts)
    assert list(hits) == [(0, 0), (0, 1), (1, 1), (2, 2), (4, 2), (5, 3)]


def test_guesses_alone_give_a_tagger_that_needs_no_source_and_says_it_is_unchecked(worlds, tmp_path):
    world = worlds(400)
    tagger = Tagger.fit(world.table.assign(llm=as_sets(world.truth)), id="id", guesses="llm")
    assert "nothing has checked them" in tagger.summary
    assert np.isnan(tagger.sources.error["llm"])
    tagger.save(tmp_path / "model")
    assert f1(Tagger.load(tmp_path / "model"), worlds(300, seed=1)) > 0.95


@pytest.mark.parametrize("kind", ["good", "random", "constant", "inverted"])
def test_answers_decide_how_far_guesses_are_trusted(worlds, kind):
    world, new, rng = worlds(400), worlds(400, seed=1), np.random.default_rng(0)
    said = {
        "good": world.truth ^ (rng.random(world.truth.shape) < 0.1),
        "random": world.truth.apply(rng.permutation),
        "constant": world.truth | True,
        "inverted": ~world.truth,
    }[kind]
    keywords = {"id": "id", "answers": as_lines(world.truth).sample(60, random_state=0), "check": False}
    alone, tagger = Tagger.fit(world.table, **keywords), Tagger.fit(world.table, guesses=as_lines(said), **keywords)
    assert f1(tagger, new) > f1(alone, new) + (0.05 if kind in ("good", "inverted") else -0.03)
    source = tagger.sources.loc["guesses"]
    assert source.judgements == 2000
    assert source.low <= (said != world.truth).mean(axis=None) <= source.high


def test_a_guess_settles_nothing_and_is_never_shown(worlds):
    world = worlds(10)
    labels = world.labels.assign(keywords=world.labels.label)
    asker = Asker(world.table.assign(llm=as_sets(world.truth)), id="id", label_file=labels, guesses="llm")
    questions = asker.questions(99)
    assert (len(questions), {name for question in questions for name in question.cells}) == (50, {"text"})
    assert asker.estimate() is None


@pytest.mark.slow
def test_a_careless_person_is_named_and_costs_little(worlds):
    world, new, rng = worlds(500), worlds(400, seed=1), np.random.default_rng(0)
    lines = as_lines(world.truth).sample(600, random_state=0).assign(source=["desk 1", "desk 2", "desk 3"] * 200)
    is_wrong = (lines.source == "desk 3") & (rng.random(600) < 0.5)
    lines["answer"] ^= is_wrong
    tagger, unnamed, without = (
        Tagger.fit(world.table, id="id", answers=given, check=False)
        for given in (lines, lines.drop(columns="source"), lines[lines.source != "desk 3"])
    )
    assert (tagger.sources.low <= [0, 0, 0.5]).all()
    assert (tagger.sources.high >= [0, 0, 0.5]).all()
    assert tagger.sources.low["desk 3"] > tagger.sources.high["desk 1"]
    assert f1(tagger, new) > max(f1(without, new) - 0.01, f1(unnamed, new) + 0.03)
    assert (
        is_wrong.set_axis(zip(lines.id, lines.label, strict=True))[
            list(zip(tagger.doubtful_answers.id[:20], tagger.doubtful_answers.label[:20], strict=True))
        ].mean()
        >= 0.9
    )
    assert "desk 3  200 answers; " in tagger.summary


def test_two_peoples_answers_both_stand_and_a_few_questions_go_to_two(world):
    with Asker(world.path, **world.keywords) as asker:
        for turn in range(8):
            for question in asker.questions(25, source=(name := f"desk {turn % 2}")):
                asker.answer(question, "no", name)
                asker.answer(question, world.truth.at[question.id, question.label], name)
        assert asker.tagger().sources.judgements.to_dict() == {"desk 0": 100, "desk 1": 100}
    people = pandas.read_csv(world.log).groupby(["id", "label"]).source.nunique()
    assert 4 <= (people == 2).sum() <= 12


def test_names_come_from_sheets_and_exports(cli, world, tmp_path):
    cli("ask", *world.flags, "--source", "=desk 1", "--count", 10, "--out", tmp_path / "sheet.csv")
    sheet = pandas.read_csv(tmp_path / "sheet.csv").assign(answer="no")
    prodigy = {"id": "r0-0", "label": "crash", "answer": "accept", "_annotator_id": "desk 2"}
    (tmp_path / "p.jsonl").write_text(json.dumps(prodigy))
    sets = [
        {"id": j, "completed_by": who, "result": [{"type": "choices", "value": {"choices": [label]}}]}
        for j, (who, label) in enumerate([(7, "crash"), ({"email": "desk 3"}, "login")])
    ]
    (tmp_path / "s.json").write_text(json.dumps([{"data": {"id": "r0-1"}, "annotations": sets}]))
    files = [sheet, tmp_path / "p.jsonl", tmp_path / "s.json"]
    tagger = Tagger.fit(world.table, id="id", label_file=world.labels, answers=files, check=False)
    assert tagger.sources.judgements.to_dict() == {"=desk 1": 10, "desk 2": 1, "7": 5, "desk 3": 5}


@pytest.mark.slow
@given(
    st.lists(
        st.tuples(st.integers(0, 3), st.integers(0, 2), st.sampled_from([0, 0.3, 1]), st.sampled_from("ab")), min_size=1
    )
)
def test_any_guesses_and_votes_give_probabilities(lines):
    table = pandas.DataFrame({"id": range(4), "size": [1, 2, 3, 5]})
    said = pandas.DataFrame(lines, columns=["id", "label", "answer", "source"])
    answers = said.assign(answer=said.answer > 0.5, id=3 - said.id)
    tags = Tagger.fit(table, id="id", labels=["0", "1", "2"], guesses=said, answers=answers, check=False).predict(table)
    assert tags[["0", "1", "2"]].stack().between(0, 1).sum() == 12


def test_weights_of_one_leave_the_answers_as_they_were():
    votes = np.random.default_rng(0).integers(-1, 2, (40, 3, 5))
    evidence = Evidence.of(yes=(votes > 0).sum(1), no=(votes < 0).sum(1))
    evidence = evidence.replace(votes=sparse.csr_array(votes.reshape(40, -1)))
    before, after = (Answers.of(version) for version in (evidence, weighed(evidence, np.ones(3))))
    after.yes.sum_duplicates()
    assert ((before.yes != after.yes).nnz, (before.lead != after.lead).nnz) == (0, 0)


def test_a_source_is_one_however_it_is_typed(world):
    lines = world.truth[:30].stack().rename_axis(["id", "label"]).reset_index(name="answer")
    guesses = lines.assign(source=["Old rules", "old rules ", "OLD RULES"] * 50)
    assert Tagger.fit(world.table, id="id", guesses=guesses).sources.judgements.to_dict() == {"Old rules": 150}


@pytest.mark.parametrize("with_guesses", [False, True])
def test_the_floor_knows_the_commonest_label_though_every_label_gets_as_many_yeses(worlds, with_guesses):
    world, new = worlds(400), worlds(300, 1)
    lines = [
        (row, label, word)
        for place, label in enumerate(world.truth)
        for word, count in ((True, 10), (False, 30 - 5 * place))
        for row in world.truth.index[world.truth[label] == word][:count]
    ]
    keywords = {"answers": pandas.DataFrame(lines, columns=["id", "label", "answer"]), "label_file": world.labels}
    keywords |= {"guesses": world.truth.rename_axis("id").reset_index()} if with_guesses else {}
    tagger = Tagger.fit(world.table, id="id", check=False, **keywords)
    result = tagger.evaluate(new.table.assign(whole=list(map(new.whole_set, new.table.id))), true_labels="whole")
    with_labels = new.truth[new.truth.any(axis=1)]
    assert result.to_dict()["floor"]["one_error"] <= 1 - with_labels.crash.mean() + 1e-6


def test_a_question_is_not_picked_by_its_own_rows_guess(worlds):
    world = worlds(200)
    guesses = world.truth.rename_axis("id").reset_index()
    row = int(np.flatnonzero(~world.truth.any(axis=1))[0])

    def chance(guess):
        guesses.loc[row, "praise"] = guess
        session = Asker(world.table, id="id", label_file=world.labels, guesses=guesses)._session
        return session.snapshot.probabilities[row, -1], session.tagger().predict(world.table).praise[row]

    (asked_no, fitted_no), (asked_yes, fitted_yes) = chance(False), chance(True)
    assert abs(asked_yes - asked_no) < (fitted_yes - fitted_no) / 2


def test_slips_are_listed_as_doubtful_and_true_answers_are_not(worlds):
    world = worlds(600)
    answers = world.answers(world.table.id[:400], 2)
    flipped = answers.sample(32, random_state=0).index
    slips = answers.assign(answer=answers.answer ^ answers.index.isin(flipped))
    sound, listed = (
        Tagger.fit(world.table, id="id", label_file=world.labels, answers=given, check=False).doubtful_answers
        for given in (answers, slips)
    )
    assert len(sound) == 0
    assert len(listed[:10].merge(answers.loc[flipped], on=["id", "label"])) >= 8
