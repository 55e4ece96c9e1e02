"""`engine=lightning`, from settings to records, checkpoints and kept weights."""

import json
import signal
import sys

import numpy as np
import pytest
import torch
from helpers import EXAMPLES, FIXTURES, SINGLE_POSITIVE, clusters, quick_or_slow, read_csv, saved

from mlcll import FoldModel, MlcllError
from mlcll.datasets.annotation import Annotation
from mlcll.lightning import ComplementaryModule
from mlcll.methods.registry import method_names
from mlcll.metrics.formulas import all_metrics
from mlcll.store import Store

USERS_CODE = """
import os, signal
from torch import nn
from lightning import Callback

class Net(nn.Sequential):
    def __init__(self, num_features, num_labels, width=4):
        super().__init__(nn.Linear(num_features, width), nn.Dropout(0.2), nn.Linear(width, num_labels))

class Stop(Callback):
    def on_train_batch_end(self, trainer, *_):
        if os.environ.get("STOP") and trainer.current_epoch == 3 and "fold1" in trainer.default_root_dir:
            signal.raise_signal(signal.SIGTERM)
"""
ANNOTATIONS = {"pbce": " annotation=questions"} | dict.fromkeys(SINGLE_POSITIVE, " annotation=single_positive")
CUSTOM = "model=custom", "model._target_=own_parts.Net", "model.width=12"


@pytest.fixture
def train(cli, tmp_path, monkeypatch):
    (tmp_path / "own_parts.py").write_text(USERS_CODE)
    monkeypatch.syspath_prepend(tmp_path)
    # Hydra composes the config twice, the first time only to read `hydra.mode`. That is a third of a run this small.
    monkeypatch.setattr("hydra._internal.hydra.Hydra.get_mode", lambda *_, **__: None)
    data = saved(tmp_path)
    return lambda out, *more: cli("train", *data, "epochs=3", "batch_size=32", f"output_dir={tmp_path / out}", *more)


def record(folder):
    (method_record,) = (record for record in Store(folder).records() if record.method != "floor")
    return method_record


def kept_weights(folder):
    """Every fold's weights in one vector."""
    files = [np.load(path) for path in sorted(folder.glob("weights/*/fold*.npz"))]
    return np.concatenate([file[name].ravel() for file in files for name in file if file[name].dtype.kind == "f"])


@pytest.mark.parametrize(
    "settings",
    [
        *quick_or_slow(
            [f"loss={name} lr=0.1" + ANNOTATIONS.get(name, "") for name in method_names("loss")], ["loss=gdf lr=0.1"]
        ),
        "model=mlp optimizer=adam lr=0.01 scaling=standard",
        "lrs=[0.0001,0.1] trainer.precision=64 max_folds=2",
        "lr=0.1 choose.weight_decay=[0,3] loss.choose.threshold=[0.3,0.9] choose.epochs=[1,4]",
    ],
)
def test_both_engines_give_the_same_weights(train, tmp_path, settings):
    for engine in ("stack", "lightning"):
        assert train(engine, "max_folds=1", "optimizer.milestones=[2]", *settings.split(), f"engine={engine}")[0] == 0
    np.testing.assert_allclose(kept_weights(tmp_path / "lightning"), kept_weights(tmp_path / "stack"), atol=2e-5)
    stack = record(tmp_path / "stack")
    lightning = record(tmp_path / "lightning")
    assert (lightning.settings["method"]["engine"], lightning.task_id) == ("lightning", stack.task_id)
    assert [fold["lr"] for fold in lightning.folds] == [fold["lr"] for fold in stack.folds]
    assert [fold["tuned"] for fold in lightning.folds] == [fold["tuned"] for fold in stack.folds]
    assert lightning.curves["coverage"][-1][0] == pytest.approx(stack.curves["coverage"][-1][0], abs=0.01)


def test_callbacks_stop_early_and_the_best_checkpoint_is_scored(train, tmp_path):
    more = "callbacks=default", "callbacks.early_stopping.patience=2", "logger=csv", "trainer.gradient_clip_val=1"
    status, _, warnings = train("out", *more, "epochs=50", "lr=0.5", "max_folds=1")
    assert (status, "Checkpoint directory" in warnings) == (0, False)
    (run_folder,) = (tmp_path / "out").glob("checkpoints/*/fold0-lr0.5-held_out")
    ranks = [
        float(row["val/mark_rank"])
        for row in read_csv(run_folder / "csv/version_0/metrics.csv")
        if row["val/mark_rank"]
    ]
    assert record(tmp_path / "out").folds[0]["epoch"] == np.argmin(ranks) + 1 == len(ranks) - 2
    best = ComplementaryModule.load_from_checkpoint(run_folder / "best.ckpt", weights_only=True)
    fold = FoldModel.load(next(tmp_path.glob("out/weights/*/fold0.npz")))
    features = clusters(120).features
    np.testing.assert_allclose(fold.scores(features), best(torch.tensor(features)).detach(), atol=1e-5)


@pytest.mark.parametrize(
    "settings", [(), ("scaling=range",), (*CUSTOM, "scaling=standard", "trainer.precision=bf16-mixed")]
)
def test_kept_weights_give_the_recorded_metrics(train, tmp_path, settings):
    table = clusters(120)
    table.features[::7, 2] = np.nan
    table.labels[5] = False
    saved(tmp_path, table)
    status, output, _ = train("out", "lr=0.1", "max_folds=2", *settings)
    assert (status, "1 of 120 rows are left out" in output) == (0, True)
    (path,) = tmp_path.glob("out/weights/*/fold1.npz")
    net = __import__("own_parts").Net(8, 4, 12) if CUSTOM[0] in settings else None
    model = FoldModel.load(path, net)
    test = table.take(model.test_rows)
    metrics = all_metrics(model.scores(test.features), model.predict(test.features), test.labels)
    assert metrics == pytest.approx({name: record(tmp_path / "out").folds[1][name] for name in metrics})
    if net:
        with pytest.raises(MlcllError, match="pass net="):
            FoldModel.load(path)


def test_kept_weights_of_a_text_table_read_a_table(cli, tmp_path):
    path = EXAMPLES / "new_tickets.csv"
    data = "dataset=file", f"dataset.path={path}", "dataset.labels=about", "dataset.ignore=[ticket]"
    cli("train", *data, "folds=2", "epochs=30", "lr=0.1", "annotation.count=3", f"output_dir={tmp_path}")
    model = FoldModel.load(next(tmp_path.glob("weights/*/fold0.npz")))
    rows = read_csv(path)
    truth = np.array([[label in row["about"] for label in model.labels] for row in rows])[model.test_rows]
    scores = model.scores(path)[model.test_rows]
    assert all_metrics(scores, scores > 0, truth)["coverage"] == pytest.approx(record(tmp_path).folds[0]["coverage"])


def test_version_1_weights_give_the_same_scores_and_other_files_are_refused(tmp_path):
    folder = FIXTURES / "weights_v1"
    expected = json.loads((folder / "scores.json").read_text())
    for name, net in (("mlp.npz", None), ("custom.npz", torch.nn.Linear(8, 4))):
        np.testing.assert_allclose(FoldModel.load(folder / name, net).scores(np.ones((1, 8)))[0], expected[name], 1e-5)
    np.savez(tmp_path / "newer", document=np.frombuffer(b'{"format": "mlcll-fold", "version": 99}', np.uint8))
    np.savez(tmp_path / "pickled", document=np.array([{}]))
    for name, message in (("newer.npz", "version 99"), ("pickled.npz", "not a fold's weights")):
        with pytest.raises(MlcllError, match=message):
            FoldModel.load(tmp_path / name)


@pytest.mark.slow
def test_a_run_stopped_by_sigterm_fails_and_resumes_to_the_unbroken_weights(train, tmp_path, monkeypatch):
    more = *CUSTOM, "epochs=6", "lr=0.3", "callbacks=model_checkpoint", "+callbacks.stop._target_=own_parts.Stop"
    monkeypatch.setattr("mlcll.experiment.checkpoints._SECONDS_BETWEEN_SAVES", 0)
    usual = signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # in place of the death of this process
    try:
        monkeypatch.setenv("STOP", "1")
        assert train("stopped", *more)[0] == 143
    finally:
        signal.signal(signal.SIGTERM, usual)
    monkeypatch.delenv("STOP")
    (last,) = tmp_path.glob("stopped/checkpoints/*/fold1*/last.ckpt")
    assert (torch.load(last)["epoch"], (tmp_path / "stopped/results.csv").exists()) == (2, False)
    assert train("unbroken", *more)[0] == 0
    monkeypatch.setattr("own_parts.Stop.on_train_epoch_start", lambda _, run, __: ran.append(run.current_epoch))
    for out, resume in (("a", [f"ckpt_path={last}"]), ("b", [f"ckpt_path={tmp_path / 'stopped'}"]), ("stopped", [])):
        ran = []
        assert train(out, *more, *resume)[0] == 0
        assert ran == [3, 4, 5, *range(6)]
        assert np.array_equal(kept_weights(tmp_path / out), kept_weights(tmp_path / "unbroken"))
        assert record(tmp_path / out).curves == record(tmp_path / "unbroken").curves
    status, _, errors = train("c", *more, "seed=1", f"ckpt_path={last}")
    assert (status, "differs in seed" in errors) == (2, True)


def test_scrambled_true_labels_change_no_weight(train, tmp_path, monkeypatch):
    table = clusters(120)
    marks = Annotation().draw(table.labels, 0)
    monkeypatch.setattr(Annotation, "draw", lambda *_: marks)
    for out in ("honest", "blind"):
        train(out, "callbacks=default", "lrs=[0.1,0.5]", "max_folds=1")
        np.random.default_rng(0).shuffle(table.labels)
        saved(tmp_path, table)
    assert np.array_equal(kept_weights(tmp_path / "honest"), kept_weights(tmp_path / "blind"))
    assert record(tmp_path / "honest").folds != record(tmp_path / "blind").folds


def test_a_stray_hpc_checkpoint_is_not_resumed_under_slurm(train, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "hpc_ckpt_1.ckpt").write_text("not ours")
    for name, value in {"SLURM_NTASKS": "1", "SLURM_JOB_NAME": "sweep", "SLURM_JOB_ID": "1"}.items():
        monkeypatch.setenv(name, value)
    assert train("out", "engine=lightning", "lr=0.1", "max_folds=1")[0] == 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("engine=fast", "choose from auto, stack, lightning"),
        ("engine=stack callbacks=early_stopping", "the stack cannot train with callbacks"),
        ("engine=lightning method=nmcb", "only in the stack"),
        ("model=custom", "needs model._target_"),
        ("model=custom model._target_=own_parts.Nett", "cannot make own_parts.Nett"),
        ("model.hiden=[3]", "has no setting hiden"),
        ("+trainer.gradient_clip=1", "unknown trainer setting 'gradient_clip'"),
        ("trainer.strategy=fastest", "Lightning refuses"),
        ("ckpt_path=absent.ckpt", "no such checkpoint"),
        (f"ckpt_path={FIXTURES / 'weights_v1/module.ckpt'}", "was not written by train.py"),
        ("engine=lightning lr=1e30 max_folds=1", "diverged"),
    ],
)
def test_a_bad_setting_gets_one_line(train, settings, message):
    status, _, errors = train("out", *settings.split())
    assert (status, len(errors.splitlines())) == (2, 1)
    assert message in errors
