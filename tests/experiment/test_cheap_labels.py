"""Other annotations, losses with a state, equal tuning, given splits and budgets, through the commands."""

import numpy as np
import pandas
import pytest
import torch
from helpers import SINGLE_POSITIVE, clusters, read_csv, saved
from hypothesis import given
from hypothesis import strategies as st
from lightning import Trainer

from mlcll import FoldModel, MlcllError, Tagger
from mlcll.datasets.annotation import Annotation
from mlcll.lightning import ComplementaryDataModule, ComplementaryModule
from mlcll.losses import ROLE, WAN
from mlcll.store import Store
from mlcll.training.selection import held_out_f1

TABLE = clusters(2000, 6)
COUNTING = '''
from torch.nn.functional import softplus

def counting(logits, named, state, epoch, power=2.0):
    """Fails unless each row's state has counted just its own steps."""
    assert not logits.requires_grad or (state == epoch * named).all()
    state += named
    return (softplus(logits) - named * logits).sum(-1) + 0 * power

counting.takes_named = True
'''


@pytest.fixture
def train(cli, tmp_path):
    data = saved(tmp_path, clusters(300))

    def run(*more, out="out"):
        status, output, errors = cli("train", *data, "epochs=8", "batch_size=32", f"output_dir={tmp_path / out}", *more)
        assert status == 0, errors
        return next(record for record in Store(tmp_path / out).records() if record.method != "floor"), output

    return run


@given(count=st.integers(1, 3), seed=st.integers(0, 99))
def test_named_labels_are_true_and_candidates_hold_the_truth(count, seed):
    table = clusters(50, 6, seed=seed)
    truth = table.labels
    sizes = truth.sum(1)
    named = Annotation(kind="named", count=count).simulate(table, seed).named.toarray()
    assert ((named <= truth).all(), named.sum(1).tolist()) == (True, np.minimum(count, sizes).tolist())
    candidates = ~Annotation(kind="candidates", count=count).simulate(table, seed).mask
    assert ((candidates >= truth).all(), candidates.sum(1).tolist()) == (True, (sizes + count).tolist())


@pytest.mark.parametrize("bias", [0, 2, 8])
def test_marks_are_as_often_wrong_whatever_their_bias(bias):
    truth = np.tile(TABLE.labels, (10, 1))
    marks = Annotation(noise=0.5, bias=bias).draw(truth, 0)
    assert truth[marks].mean() == pytest.approx(truth.mean() / 2, abs=0.01)


@pytest.mark.parametrize("kind", ["marks", "named", "questions", "rows"])
def test_every_kind_gets_the_same_number_of_judgements(kind):
    evidence = Annotation(kind=kind, budget=600).simulate(TABLE, 0)
    assert evidence.marks.nnz + evidence.named.nnz + evidence.yes.nnz + evidence.no.nnz == 600
    with pytest.raises(MlcllError, match="budget must be from"):
        Annotation(kind=kind, budget=20_000).simulate(TABLE, 0)


@pytest.mark.slow
def test_every_method_learns_from_single_positives_or_from_candidates(cli, tmp_path):
    methods = ",".join([*SINGLE_POSITIVE, "comes", "gdf"])
    settings = "datasets=[file]", f"methods=[{methods}]", "annotations=[single_positive,candidates]", "ceiling=false"
    quickly = "epochs=12", "batch_size=32", "max_folds=1", "curves=false", "hydra/launcher=basic", "lrs=[1e-9,0.1]"
    status, _, errors = cli("sweep", *saved(tmp_path, clusters(300)), *settings, *quickly, f"output_dir={tmp_path}")
    assert status == 0, errors
    rows = [row for row in read_csv(tmp_path / "results.csv") if row["method"] != "floor"]
    assert len(rows) == 9
    assert {row["method"] for row in rows if float(row["average_precision"]) < 0.85 or row["lr"] != "0.1"} == set()


@pytest.mark.parametrize("engine", ["stack", "lightning"])
def test_a_users_loss_gets_its_rows_state_and_the_epoch_and_is_named_after_what_was_chosen(train, tmp_path, engine):
    (tmp_path / "conf/loss").mkdir(parents=True)
    (tmp_path / "conf/loss/counting.yaml").write_text("_target_: counting_loss.counting\npower: 7\n")
    (tmp_path / "conf/counting_loss.py").write_text(COUNTING)
    more = "annotation=single_positive", "epochs=3", "lr=0.1", "max_folds=2", "loss.choose.power=[1,3]"
    record, _ = train("loss=counting", *more, f"engine={engine}", "--config-dir", tmp_path / "conf")
    assert [fold["tuned"] for fold in record.folds] == [{"power": 1}] * 2
    assert not [path for path in (tmp_path / "out/tensorboard").iterdir() if "power=7" in path.name]
    folders = list(tmp_path.glob("out/checkpoints/*/fold0-lr0.1-power_1"))
    assert len(folders) == (1 if engine == "lightning" else 0)
    if engine == "lightning":
        kept = torch.load(folders[0] / "last.ckpt", weights_only=True)["hyper_parameters"]
        assert (kept["loss"], kept["optimizer_settings"]["weight_decay"]) == ({"own": "counting", "power": 1}, 0.001)


@pytest.mark.slow
def test_two_processes_share_their_rows_states(train, tmp_path):
    (tmp_path / "conf/loss").mkdir(parents=True)
    (tmp_path / "conf/loss/counting.yaml").write_text("_target_: counting_loss.counting\n")
    (tmp_path / "conf/counting_loss.py").write_text(COUNTING)
    more = "annotation=single_positive", "epochs=3", "lr=0.1", "max_folds=1", "trainer=ddp"
    record, _ = train("loss=counting", *more, "--config-dir", tmp_path / "conf")
    assert record.folds[0]["average_precision"] > 0.8


def test_a_resumed_training_run_keeps_its_rows_states(tmp_path):
    def fit(epochs, path=None):
        torch.manual_seed(0)
        module = ComplementaryModule(torch.nn.Linear(8, 6), ROLE(), lr=0.1)
        data = ComplementaryDataModule((TABLE.features[:200], TABLE.labels[:200]), annotation="single_positive")
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        trainer = Trainer(max_epochs=epochs, enable_checkpointing=False, **quiet)
        trainer.fit(module, data, ckpt_path=path)
        trainer.save_checkpoint(tmp_path / f"{epochs}.ckpt")
        assert 0 < trainer.callback_metrics["val/named_error"] < 1
        return module.net.weight

    fit(2)
    torch.testing.assert_close(fit(4, tmp_path / "2.ckpt"), fit(4))


def test_weight_decay_and_the_threshold_are_chosen_and_the_curves_follow(train):
    record, output = train(
        "lr=0.1", "choose.weight_decay=[5,0.001]", "loss.choose.threshold=[0.001,0.9]", "annotation.count=2"
    )
    assert [fold["tuned"] for fold in record.folds] == [{"threshold": 0.9, "weight_decay": 0.001}] * 3
    assert "threshold chosen in each fold: 0.9 in 3 folds" in output
    fixed, _ = train("lr=0.1", "loss.threshold=0.9", "annotation.count=2", out="fixed")
    assert [fold["micro_f1"] for fold in record.folds] == pytest.approx([fold["micro_f1"] for fold in fixed.folds])
    np.testing.assert_allclose(record.curves["micro_f1"], fixed.curves["micro_f1"], atol=1e-3)


def test_a_method_without_a_learning_rate_is_tuned_too_and_its_model_is_stored(train, tmp_path):
    _, output = train("method=mlknn", "method.choose.k=[1,25]")
    assert "k chosen in each fold: 25" in output
    table = pandas.DataFrame({"x": TABLE.features[:200, 0], "no": list("abcd") * 50})
    tagger = Tagger.fit(table, not_labels="no", method="mlknn", settings={"choose": {"k": [3, 9]}}, check=False)
    tagger.save(tmp_path / "model")
    assert Tagger.load(tmp_path / "model").predict(table).equals(tagger.predict(table))


@pytest.mark.parametrize("kind", ["marks", "named", "questions"])
def test_the_threshold_that_evidence_picks_is_nearly_the_best(kind):
    table = clusters(4000, 6)
    scores = table.labels + np.random.default_rng(0).normal(0, 0.4, table.labels.shape)
    sets = scores > np.linspace(-0.5, 1.5, 11)[:, None, None]
    true = 2 * (sets & table.labels).sum((1, 2)) / (sets.sum((1, 2)) + table.labels.sum())
    evidence = Annotation(kind=kind).simulate(table, 0)
    assert true[held_out_f1(sets, evidence, evidence).argmax()] > true.max() - 0.04


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("loss.choose.k=[1,2]", "gdf cannot choose k; it has rule, threshold, weight_decay"),
        ("choose.k=[1,2]", "no method here can choose k"),
        ("split=given", "is one file, and split=given needs"),
        ("loss=wan", "wan cannot use marks"),
        ("annotation=candidates annotation.noise=0.1", "does not apply to candidates"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(cli, tmp_path, settings, cause):
    status, _, errors = cli("train", *saved(tmp_path), *settings.split(), f"output_dir={tmp_path / 'out'}")
    assert (status, cause in errors) == (2, True)


# Drawing the report's curves is slow and does not depend on the file format, so only one case has them.
@pytest.mark.parametrize(("ending", "curves"), [("npy", "true"), ("csv", "false")])
def test_a_given_split_tests_on_the_last_file(cli, tmp_path, monkeypatch, ending, curves):
    monkeypatch.chdir(tmp_path)
    for name, rows in (("train", slice(200)), ("test", slice(200, 290))):
        np.save(f"{name}.npy", TABLE.features[rows])
        np.save(f"{name}_y.npy", TABLE.labels[rows])
        cells = np.hstack([TABLE.features[rows], TABLE.labels[rows]])
        np.savetxt(f"{name}.csv", cells, "%g", ",", header=",".join("abcdefghijklmn"), comments="")
    labels = "dataset.labels=" + ("[train_y.npy,test_y.npy]" if ending == "npy" else "-6")
    common = "train", "dataset=file", labels, "split=given", "annotation=single_positive", "epochs=3", "output_dir=out"
    status, output, _ = cli(*common, f"dataset.path=[train.{ending},test.{ending}]", f"curves={curves}")
    assert (status, "the dataset's own split" in output, "±" in output) == (0, True, False)
    (path,) = tmp_path.glob("out/weights/*/*.npz")
    assert FoldModel.load(path).test_rows.tolist() == list(range(200, 290))
    assert cli("report", "out")[0] == 0
    assert "give the training file first" in cli(*common, f"dataset.path=[test.{ending},train.{ending}]")[2]


def test_the_datamodule_keeps_a_given_split_and_refuses_a_loss_of_another_kind():
    train, test = ((TABLE.features[rows], TABLE.labels[rows]) for rows in (slice(200), slice(200, 290)))
    data = ComplementaryDataModule(train, test=test, scaling="standard")
    ((inputs, truth),) = data.test_dataloader()
    np.testing.assert_allclose(inputs, (test[0] - train[0].mean(0)) / train[0].std(0), atol=1e-4)
    assert (truth.numpy() == test[1]).all()
    with pytest.raises(MlcllError, match="holds marks, and this loss takes named labels"):
        Trainer(barebones=True).fit(ComplementaryModule(torch.nn.Linear(8, 6), WAN()), data)


@pytest.mark.slow
def test_the_budget_experiment_sets_the_kinds_side_by_side(cli, tmp_path):
    data = *saved(tmp_path, TABLE), "datasets=[file]", "methods=[gdf,wan,pbce]", "max_folds=1", "epochs=3", "lr=0.1"
    assert cli("sweep", "experiment=budget", *data, "hydra/launcher=basic", f"output_dir={tmp_path}")[0] == 0
    table = (tmp_path / "report/tables/budget-average_precision.tex").read_text(encoding="utf-8")
    lines = "marks & gdf", "named labels & wan", "answers & pbce", "whole rows & pbce", "250 & 700 & 2000"
    assert (all(line in table for line in lines), table.count("textbf")) == (True, 3)
    assert (tmp_path / "report/budget.png").is_file()
