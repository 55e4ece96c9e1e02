"""What a model makes of answers from before a merge or a split."""

import random

import numpy as np
import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from worlds import make_world

from mlcll import Asker, Tagger
from mlcll.evidence.judgements import Kind
from mlcll.evidence.label_edits import LabelEdit, edit_label_file
from mlcll.tagger.fitting import read_training_data
from mlcll.tagger.options import FitOptions

pytestmark = pytest.mark.filterwarnings("ignore::mlcll.MlcllWarning")
WORLD, NEW = make_world(400), make_world(300, 1)
PAIR = ["billing", "crash"]
MERGED = pandas.concat(
    [
        WORLD.labels[2:],
        pandas.DataFrame(
            {"label": ["both"], "description": ["; ".join(WORLD.labels.description[:2])], "formerly": [";".join(PAIR)]}
        ),
    ]
)
SPLIT = WORLD.labels.assign(formerly=["both", "both", "", "", ""])


def fit(**keywords):
    return Tagger.fit(WORLD.table, id="id", check=False, **keywords)


def wide_answers():
    answers = WORLD.answers(WORLD.table.id[:250], 1).replace({"label": dict.fromkeys(PAIR, "both")})
    either = WORLD.truth.loc[answers.id, PAIR].any(axis=1).to_numpy()
    return answers.assign(answer=np.where(answers.label == "both", either, answers.answer))


def test_a_merged_label_is_the_union_of_its_parts_also_in_a_saved_model(tmp_path):
    answers = WORLD.answers(WORLD.table.id[:250], 1)
    parts = fit(label_file=WORLD.labels, answers=answers).predict(NEW.table)
    fit(label_file=MERGED, answers=answers).save(tmp_path / "model")
    merged = Tagger.load(tmp_path / "model").predict(NEW.table)
    np.testing.assert_allclose(merged.both, 1 - (1 - parts.billing) * (1 - parts.crash), atol=1e-3)
    np.testing.assert_allclose(merged.login, parts.login, atol=1e-3)


def test_marks_on_the_parts_of_a_merged_label_still_count():
    rng = np.random.default_rng(0)
    table = WORLD.table.assign(lacks=[";".join(rng.choice(has.index[~has], 1)) for _, has in WORLD.truth.iterrows()])
    tags = Tagger.fit(table, id="id", not_labels="lacks", label_file=MERGED, check=False).predict(NEW.table)
    assert (tags["labels"].str.contains("both") == NEW.truth[PAIR].any(axis=1).to_numpy()).mean() > 0.8


def test_the_yeses_of_a_split_label_count_before_they_are_asked_again():
    answers = wide_answers()
    others = answers[answers.label != "both"]
    assert NEW.f1(fit(label_file=SPLIT, answers=answers)) > NEW.f1(fit(label_file=WORLD.labels, answers=others)) + 0.02


def test_a_guess_about_a_split_label_goes_to_the_part_that_fits():
    sets = WORLD.truth.assign(both=WORLD.truth[PAIR].any(axis=1)).drop(columns=PAIR)
    tags = fit(label_file=SPLIT, guesses=sets.rename_axis("id").reset_index()).predict(NEW.table)
    only_crash = (NEW.truth.crash & ~NEW.truth.billing).to_numpy()
    assert tags.billing[only_crash].mean() < tags.crash[only_crash].mean() / 2


def test_a_retired_part_keeps_its_share_of_the_yeses():
    tags = fit(label_file=SPLIT.assign(retired=["", "yes", "", "", ""]), answers=wide_answers()).predict(NEW.table)
    assert "crash" not in tags
    assert (
        tags.billing[(NEW.truth.crash & ~NEW.truth.billing).to_numpy()].mean()
        < tags.billing[NEW.truth.billing.to_numpy()].mean() / 2
    )


def test_asking_goes_on_after_a_merge_as_a_fit_of_the_same_files_would(world):
    def ask(asker, truth):
        for question in asker.questions(120):
            asker.answer(question, truth.at[question.id, question.label])

    with Asker(world.path, **world.keywords) as asker:
        ask(asker, world.truth)
    edit_label_file(world.keywords["label_file"], LabelEdit("merge", PAIR, ["both"]), [], None)
    with Asker(world.path, **world.keywords) as asker:
        ask(asker, world.truth.assign(both=world.truth[PAIR].any(axis=1)))
        live, estimate = asker.tagger(), asker.estimate()
    fitted = Tagger.fit(world.path, check=False, **world.keywords)
    pandas.testing.assert_frame_equal(live.predict(NEW.table), fitted.predict(NEW.table), atol=1e-3)
    assert set(estimate.by_label) == {"both", "delivery", "login", "praise"}


@settings(max_examples=20)
@given(st.lists(st.sampled_from(["rename", "merge", "split", "retire"]), min_size=1, max_size=4), st.integers(0, 99))
def test_whether_an_answer_is_kept_never_depends_on_its_reply(tmp_path_factory, actions, seed):
    rng, names, folder = random.Random(seed), (f"n{number}" for number in range(99)), tmp_path_factory.mktemp("labels")
    file, log, live = folder / "labels.csv", folder / "log.csv", [next(names) for _ in range(6)]
    file.write_text("label\n" + "\n".join(live))
    table = pandas.DataFrame({"id": range(100), "x": range(100)})
    lines, rows = ["id,label,answer,request,revision,parts,time,mlcll_log"], iter(range(0, 100, 2))
    options = FitOptions(id="id", label_file=file, answers=log)
    for revision, action in enumerate(actions):
        for label in live:
            row = next(rows)
            lines += [f"{row + j},{label},{word},,{revision},,t,3" for j, word in enumerate(["yes", "no"])]
        old = rng.sample(live, 1 + (action == "merge"))
        new = [next(names) for _ in range({"retire": 0, "split": 2}.get(action, 1))]
        edit_label_file(file, LabelEdit(action, old, new), [], None)
        live = [label for label in live if label not in old] + new
        log.write_text("\n".join([*lines, ""]))
        for version, parts in read_training_data(table, options, may_be_empty=True).lineage.new.items():
            listed = ", ".join(f'[""{name}"", {number}]' for name, number in parts)
            lines.append(f',{version.name},label,,{version.revision},"[{listed}]",t,3')
        if action == "retire":  # which is no new revision
            break
    record = read_training_data(table, options, may_be_empty=True).learned_record
    answers = record.entries[record.entries["kind"] == Kind.ANSWER]
    for row in range(0, next(rows), 2):
        assert answers["label"][answers["row"] == row].tolist() == answers["label"][answers["row"] == row + 1].tolist()
