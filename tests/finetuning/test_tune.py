"""`fit --tune` on tiny encoders with random weights. Where a test is about a tuned model, its verdict is forced."""

import dataclasses
import pickle
import zipfile

import numpy as np
import pandas
import pytest
import torch
from encoders import tiny
from helpers import EXAMPLES
from worlds import make_world

from mlcll import MlcllError, Tagger
from mlcll.core.cache import cache_dir
from mlcll.features import torch_texts
from mlcll.features.text_model import TextReader
from mlcll.finetuning import network, schedule, training, tune
from mlcll.lightning import ComplementaryModule

pytest.importorskip("sentence_transformers", reason="needs the encoder extra")
LETTERS = np.random.default_rng(0)
pytestmark = pytest.mark.filterwarnings("ignore::mlcll.MlcllWarning")
WORLD, NEW = make_world(200), make_world(200, seed=1)
# Words that no other row has keep a row from passing for a near copy.
WORLD.table["text"] += [
    " " + " ".join("".join(word) for word in row) for row in LETTERS.choice(list("qxzjkv"), (200, 3, 7))
]
TABLE = WORLD.table.assign(tags=[WORLD.whole_set(row) or "none" for row in WORLD.table.id])


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return str(tiny(tmp_path_factory.mktemp("models") / "tiny", layers=5))


def shorten_and_force(patch, is_used=True):
    judge = tune.judge
    patch.setattr(schedule, "_EPOCHS_RANGE", (3, 3))
    patch.setattr(tune, "judge", lambda *held_out: dataclasses.replace(judge(*held_out), is_used=is_used))


def fit(encoder, table=TABLE, **more):
    return Tagger.fit(
        table, **{"id": "id", "true_labels": "tags", "check": False, "tune": True} | more, encoder=encoder
    )


def probabilities(tagger, table=NEW.table):
    return tagger.predict(table)[list(tagger.labels)].to_numpy()


@pytest.fixture(scope="module")
def tuned(encoder):
    with pytest.MonkeyPatch.context() as patch:
        shorten_and_force(patch)
        return fit(encoder)


def test_the_top_layers_change_and_the_tagger_is_good(encoder, tuned):
    weights = tuned._model.recipe.steps[1].tuned
    pretrained = dict(torch_texts.load(encoder, None, "float32")[0].auto_model.named_parameters())
    assert {name.split(".")[2] for name in weights.names} == set("1234")
    assert not np.array_equal(weights.arrays[0], pretrained[weights.names[0]].detach())
    assert NEW.f1(tuned) > 0.9 and "Fine-tuning paid" in tuned.summary and tuned.tuning.rows == 40
    assert not list(cache_dir().glob("tuning-*/*"))


def test_a_tuned_model_is_saved_as_arrays_and_leaves_the_pretrained_encoder_alone(encoder, tuned, tmp_path):
    frozen = fit(encoder, tune=False)
    before = probabilities(frozen)
    tuned.save(tmp_path / "tuned.mlcll")
    assert all(name.endswith((".npy", ".json")) for name in zipfile.ZipFile(tmp_path / "tuned.mlcll").namelist())
    for copy in (Tagger.load(tmp_path / "tuned.mlcll"), pickle.loads(pickle.dumps(tuned))):
        assert np.allclose(probabilities(copy), probabilities(tuned), atol=1e-5)
    assert np.array_equal(before, probabilities(frozen)) and not np.allclose(before, probabilities(tuned), atol=0.01)


@pytest.mark.parametrize(
    ("runtime", "precision", "tolerance"),
    [("torch", None, 1e-4), pytest.param("onnx", "float32", 1e-3, marks=pytest.mark.slow), ("onnx", "int8", 0.15)],
)
def test_an_export_holds_the_tuned_encoder(tuned, tmp_path, runtime, precision, tolerance):
    tuned.export(tmp_path / "out", runtime=runtime, precision=precision)
    exported = Tagger.load(tmp_path / "out")
    assert tuned._model.recipe.steps[1].tuned and not exported._model.recipe.steps[1].tuned
    assert np.abs(probabilities(exported) - probabilities(tuned)).max() < tolerance


def test_explain_and_evaluate_work_and_leave_out_the_training_rows(tuned):
    (row,) = tuned.explain(pandas.DataFrame({"text": ["my parcel courier today"]}), labels=["delivery"]).rows
    assert row.reasons[0].words[0].word in ("parcel", "courier")
    audit = NEW.table.assign(tags=[NEW.whole_set(row) or "none" for row in NEW.table.id])
    assert 180 < tuned.evaluate(pandas.concat([TABLE, audit]), true_labels="tags").n_rows <= 200


def test_without_a_gain_the_model_is_that_of_a_plain_fit(encoder, monkeypatch):
    shorten_and_force(monkeypatch, is_used=False)
    tagger = fit(encoder)
    assert np.array_equal(probabilities(tagger), probabilities(fit(encoder, tune=False)))
    assert "left as it was" in tagger.summary and not tagger.tuning.is_used


def test_the_trial_sees_no_evidence_of_the_held_out_rows_or_of_their_copies(encoder, monkeypatch):
    class EnoughError(Exception):
        pass

    def first_training(table):
        def note(model, columns, others, rows, targets, **_):
            raise EnoughError(model.head(), rows, targets)

        monkeypatch.setattr(tune, "train", note)
        with pytest.raises(EnoughError) as stop:
            fit(encoder, table)
        return stop.value.args

    head, rows, targets = first_training(TABLE)
    is_held_out = ~np.isin(np.arange(200), rows)
    other_head, other_rows, other_targets = first_training(TABLE.assign(tags=TABLE.tags.mask(is_held_out, "praise")))
    assert is_held_out.sum() == 40 and np.array_equal(rows, other_rows) and np.array_equal(head[0], other_head[0])
    assert np.allclose(targets.probabilities, other_targets.probabilities, atol=1e-3)


@pytest.mark.slow
def test_a_stopped_run_resumes_to_the_model_of_an_unbroken_one(encoder, tuned, monkeypatch):
    shorten_and_force(monkeypatch)
    monkeypatch.setattr(training, "_SECONDS_BETWEEN_SAVES", 0)
    steps, step = [], ComplementaryModule.training_step

    def counting(module, *batch):
        steps.append(module.global_step)
        if len(steps) in (14, 27):  # in the trial, and then in the final phase
            raise KeyboardInterrupt
        return step(module, *batch)

    monkeypatch.setattr(ComplementaryModule, "training_step", counting)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            fit(encoder)
    assert np.allclose(probabilities(fit(encoder)), probabilities(tuned), atol=1e-4)
    assert len(steps) == 2 * 10 + 15 + 2


@pytest.mark.slow
def test_other_columns_several_texts_and_every_kind_of_evidence(encoder, monkeypatch, tmp_path):
    shorten_and_force(monkeypatch)

    def with_columns(world):
        subjects = [" ".join(text.split()[:4]) if row % 3 else "" for row, text in enumerate(world.table.text)]
        # Only the column `desk` shows the label `login`.
        texts = world.table.text.str.replace("password|locked|account|username|token|reset", "", regex=True)
        return world.table.assign(text=texts, subject=subjects, desk=np.where(world.truth.login, "it", "shop"))

    ids = WORLD.table.id
    table = with_columns(WORLD).assign(
        tags=TABLE.tags.where(ids.index < 60, ""),
        lacks=[WORLD.truth.loc[row].idxmin() for row in ids],
        has=[WORLD.whole_set(row).split(";")[0] for row in ids],
        guess=TABLE.tags,
    )
    feedback = pandas.DataFrame({"id": ids[150:], "shown": "billing", "final": TABLE.tags[150:]})
    evidence = {"not_labels": "lacks", "has_labels": "has", "guesses": "guess", "feedback": feedback}
    monkeypatch.setattr("mlcll.tagger.tagger.without_leaks", lambda data: data)
    tagger = fit(encoder, table, text=["text", "subject"], answers=WORLD.answers(ids[60:150], 2), **evidence)
    tagger.save(tmp_path / "model")
    loaded = Tagger.load(tmp_path / "model")
    first, second = (step.tuned for step in loaded._model.recipe.steps if step.kind == "embedding")
    assert first.arrays[0] is second.arrays[0]  # the file holds them once
    tags = loaded.predict(with_columns(NEW))
    assert ((tags.login > 0.5) == NEW.truth.login.to_numpy()).mean() > 0.95 and NEW.f1(loaded, with_columns(NEW)) > 0.85


@pytest.mark.parametrize(("keeps_states", "is_plain"), [(False, False), (True, False), (True, True)])
def test_training_reads_a_text_as_a_tagger_does(encoder, keeps_states, is_plain):
    model = torch_texts.load(encoder, None, "float32")
    if is_plain:
        torch_texts.use_plain_attention(model)
    reader, tunable = TextReader(torch_texts.TorchTexts(model), "order: "), network.Encoder(model, encoder)
    texts = np.array(["my parcel", "", "the parcel is late and my card was charged " * 3, "refund"], dtype=object)
    column = network.TokenisedColumn(texts, reader, tunable)
    if keeps_states:
        column.keep_frozen_states()
    batch = column.batch(np.arange(4))
    assert (batch["states"] is not None) == keeps_states and len(batch["places"]) > 4
    net = network.TextNetwork(tunable, 16, np.eye(16, dtype=np.float32), np.eye(16))
    with torch.no_grad():
        vectors = net._text_vectors(batch, 4).numpy()
    assert np.allclose(vectors[[0, 2, 3]], reader(texts[[0, 2, 3]].tolist()), atol=0.02) and not vectors[1].any()


@pytest.mark.slow
def test_bfloat16_trains_too(encoder, monkeypatch):
    shorten_and_force(monkeypatch)
    monkeypatch.setattr(training, "has_bfloat16", lambda _: True)
    monkeypatch.setattr(tune, "has_bfloat16", lambda _: True)
    tagger = fit(encoder)
    assert tagger.tuning.is_used and NEW.f1(tagger) > 0.9


def test_too_few_rows_are_not_tuned(encoder):
    tagger = fit(encoder, TABLE[:100])
    assert "It takes 150 to tell" in tagger.summary and tagger._model.recipe.steps[1].tuned is None


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "--tune needs --encoder"),
        (["--encoder", "any", "--method", "mlknn"], "only with the method auto"),
        (["--encoder", "any", "--encoder-precision", "int8"], "under torch"),
    ],
)
def test_what_cannot_be_tuned_is_refused_before_the_table_is_read(cli, tmp_path, flags, cause):
    status, _, errors = cli("fit", EXAMPLES / "tickets.csv", "--tune", "--out", tmp_path / "model", *flags)
    assert status == 2 and cause in errors


def test_a_table_without_text_is_refused(encoder):
    with pytest.raises(MlcllError, match="needs a column of text"):
        fit(encoder, TABLE.assign(text=np.arange(200) % 17))


def test_a_plain_fit_suggests_tuning_where_there_is_enough_evidence(encoder, monkeypatch):
    assert "--tune" not in fit(encoder, tune=False).summary
    monkeypatch.setattr(schedule, "_ROWS_THAT_PAY", 200)
    monkeypatch.setattr(schedule, "_ANSWERS_THAT_PAY", 1000)
    assert "--tune" in fit(encoder, tune=False).summary and "roughly 1 min" in fit(encoder, tune=False).summary
    assert "--tune" not in fit("", tune=False).summary
