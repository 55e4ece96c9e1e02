"""The record in a model file, and `mlcll info`."""

import hashlib
import json
import zipfile

import numpy as np
import pytest
from helpers import FIXTURES

from mlcll import Asker, Tagger

pytestmark = pytest.mark.filterwarnings("ignore::mlcll.MlcllWarning")


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def test_the_record_says_how_to_make_the_model_again_and_holds_no_path_key_or_row(cli, world, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    with Asker(world.path, **world.keywords) as asker:
        for question in asker.questions(150):
            asker.answer(question, world.truth.at[question.id, question.label])
    tagger = Tagger.fit(world.path, seed=4, **world.keywords)
    tagger.save(model := tmp_path / "a.mlcll")
    info = json.loads(cli("info", model, "--json")[1])
    assert (info["id"], info["seed"]) == (sha256(model)[:12], 4)
    assert {given["name"]: given["sha256"] for given in info["fit"]["inputs"]} == {
        name: sha256(tmp_path / name) for name in ("rows.csv", "log.csv", "labels.csv")
    }
    assert info["evidence"]["yes_answers"] + info["evidence"]["no_answers"] == 150
    assert (info["check"]["gain"], info["estimate"]["recall"]["low"]) == (tagger.check.gain, tagger.estimate.recall.low)
    with zipfile.ZipFile(model) as archive:
        document = archive.read("model.json").decode()
    assert not any(
        secret in document for secret in (tmp_path.name, "sk-secret", world.table.text[0], world.table.id[0])
    )

    monkeypatch.chdir(tmp_path)
    assert cli(*info["fit"]["command"].split()[1:], "--out", "again.mlcll")[0] == 0
    assert Tagger.load("again.mlcll").predict(world.table).equals(tagger.predict(world.table))


def test_no_kind_of_input_leaves_its_folder_in_the_file(world, tmp_path):
    sets = list(map(world.whole_set, world.table.id))
    world.table[["id"]].assign(labels=sets).to_csv(tmp_path / "guesses.csv", index=False)
    world.table[["id"]].assign(shown=np.roll(sets, 1), final=sets)[:60].to_csv(tmp_path / "edits.csv", index=False)
    world.answers(world.table.id[60:], 2).to_csv(world.log, index=False)
    world.table.assign(month=[1, 2] * 75).to_parquet(tmp_path / "rows", partition_cols=["month"])
    files = {"guesses": str(tmp_path / "guesses.csv"), "feedback": tmp_path / "edits.csv"}
    tagger = Tagger.fit(tmp_path / "rows", check=False, **files, **world.keywords)
    tagger.save(tmp_path / "model")
    assert tmp_path.name.encode() not in (tmp_path / "model").read_bytes()
    assert [len(given["sha256"]) for given in tagger.info().to_dict()["fit"]["inputs"]] == [64] * 5


def test_later_steps_are_recorded_and_each_gives_a_new_id(cli, worlds, tmp_path):
    world, audit = worlds(100), worlds(150, seed=1)
    audit.table.assign(tags=list(map(audit.whole_set, audit.table.id))).to_csv(
        path := tmp_path / "audit.csv", index=False
    )
    Tagger.fit(world.table, id="id", answers=world.answers(world.table.id, 4), check=False).save(
        first := tmp_path / "a"
    )
    cli("evaluate", first, path, "--true-labels", "tags", "--min-precision", 0.8, "--out", second := tmp_path / "b")
    cli("export", second, "--out", tmp_path / "c")
    info = Tagger.load(tmp_path / "c").info().to_dict()
    assert [(step["command"], step["based_on"]) for step in info["later_steps"]] == [
        ("mlcll evaluate --min-precision 0.8", sha256(first)[:12]),
        ("mlcll export --runtime onnx", sha256(second)[:12]),
    ]
    assert (info["promise"], info["later_steps"][0]["inputs"][0]["sha256"]) == ("--min-precision 0.8", sha256(path))
    assert info["fit"]["command"] == "mlcll fit '(DataFrame)' --id id --answers '(DataFrame)' --no-check"


def test_a_users_text_stays_text_on_the_card(worlds):
    world = worlds(40)
    labels = world.labels.assign(label=["<img src=x>", "[a](http://b)", "*c*", "\x1b[2Jd", "e"])
    info = Tagger.fit(world.table, id="id", label_file=labels, check=False).info()
    assert all(text in info.card() for text in (r"\<img src=x\>", r"\[a\](http\://b)", r"\*c\*"))
    assert "\x1b" not in info.card() + str(info)


@pytest.mark.parametrize("path", sorted(FIXTURES.rglob("*.mlcll")), ids=lambda path: path.name)
def test_a_released_model_says_that_it_has_no_record(cli, path):
    assert "kept no record" in cli("info", path)[1]
    info = json.loads(cli("info", path, "--json")[1])
    assert (info["id"], info["fit"]) == (sha256(path)[:12], None)
