"""`train.py`, from settings to results."""

import argparse
import dataclasses
import os

import numpy as np
import pytest
import torch
import yaml
from helpers import EXAMPLES, clusters, python, read_csv, saved
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

from mlcll.cli.train import main
from mlcll.core.conf import conf_names
from mlcll.datasets.annotation import Annotation
from mlcll.experiment import runner
from mlcll.experiment.job import Job, Protocol
from mlcll.methods.registry import find_method
from mlcll.metrics.formulas import METRICS
from mlcll.store import Store
from mlcll.training.settings import TrainingSettings


@pytest.fixture
def train(cli, tmp_path):
    data = saved(tmp_path)

    def run(*settings, out="out"):
        return cli("train", *data, "epochs=3", f"output_dir={tmp_path / out}", *settings)

    return run


def method_rows(folder):
    """Return the rows of results.csv that are not the floor's."""
    return [row for row in read_csv(folder / "results.csv") if row["method"] != "floor"]


@pytest.mark.slow
def test_two_offline_processes_agree_and_are_quiet(tmp_path):
    settings = "train.py", "epochs=8", "folds=3", "lrs=[0.1,0.01]", f"data_dir={tmp_path}"
    runs = [python(*settings, f"output_dir={tmp_path / n}", env=os.environ | {"PYTHONHASHSEED": n}) for n in "12"]
    assert (tmp_path / "1/results.csv").read_bytes() == (tmp_path / "2/results.csv").read_bytes()
    assert runs[0].stderr == ""
    assert [line.split()[0] for line in runs[0].stdout.splitlines() if "±" in line] == ["gdf", "floor"]
    assert runs[0].stdout.startswith("digits (6000 rows")


def test_a_run_leaves_results_config_and_curves(train, tmp_path):
    assert train("lr=0.1")[0] == 0
    rows = read_csv(tmp_path / "out/results.csv")
    assert [(r["method"], r["fold"], r["lr"], r["selection"]) for r in rows] == [
        *(("floor", fold, "", "none") for fold in "012"),
        *(("gdf", fold, "0.1", "fixed") for fold in "012"),
    ]
    assert yaml.safe_load((tmp_path / "out/config.yaml").read_text())["loss"]["threshold"] == 0.8
    (run,) = (tmp_path / "out/tensorboard").glob("toy-gdf-lr0.1-seed0-*")
    events = EventAccumulator(str(run)).Reload()
    assert [event.step for event in events.Scalars("mean/training_loss")] == [1, 2, 3]
    for name in METRICS:
        assert events.Scalars(f"mean/{name}")[-1].value == pytest.approx(np.mean([float(r[name]) for r in rows[3:]]))


def test_loss_and_method_name_the_same_run(train, tmp_path):
    for out, settings in enumerate([["loss=ctl"], ["method=ctl"], ["method=ctl", "loss=ctl"]]):
        assert train(*settings, "loss.cutoff=0.2", "max_folds=1", out=f"run{out}")[0] == 0
    assert method_rows(tmp_path / "run0") == method_rows(tmp_path / "run1") == method_rows(tmp_path / "run2")


def test_oracle_selection_takes_the_best_test_metric_and_says_so(train, tmp_path):
    _, output, _ = train("selection=oracle")
    record = Store(tmp_path / "out").records()[-1]
    assert "gdf (oracle)" in output
    assert {row["selection"] for row in method_rows(tmp_path / "out")} == {"oracle"}
    best = np.max(record.curves["average_precision"], axis=(0, 2))
    np.testing.assert_allclose([fold["average_precision"] for fold in record.folds], best, atol=1e-4)


@pytest.mark.parametrize("name", ["gdf", "auto", "mlcl"])
def test_scrambled_true_labels_change_no_weight_and_no_choice(name, tmp_path, monkeypatch):
    table = clusters(120)
    scorers = []
    out_of_fold = runner.out_of_fold

    def recording_out_of_fold(*arguments):
        scorers.append(list(out_of_fold(*arguments)))
        return scorers[-1]

    mask = Annotation().draw(table.labels, 0)
    monkeypatch.setattr(Annotation, "draw", lambda *_: mask)
    monkeypatch.setattr(runner, "out_of_fold", recording_out_of_fold)
    job = Job(
        {"name": "toy"}, Annotation(), find_method(name), "linear", TrainingSettings(epochs=3), Protocol(folds=3), 0
    )
    scrambled = dataclasses.replace(table, labels=np.random.default_rng(0).permutation(table.labels))
    honest, blind = (runner.run_jobs([job], dataset, tmp_path)[0] for dataset in (table, scrambled))
    assert honest.folds != blind.folds
    assert ([fold["lr"] for fold in honest.folds], honest.check) == ([fold["lr"] for fold in blind.folds], blind.check)
    for (first, scores), (second, other_scores) in zip(*scorers, strict=True):
        assert np.array_equal(scores, other_scores)
        assert first.threshold == second.threshold


def test_a_multirun_ends_with_one_table_one_floor_and_each_warning_once(train, tmp_path):
    status, output, errors = train("loss=gdf,bce", "lr=0.00001,0.00002", "-m")
    assert status == 0
    assert [method_rows(tmp_path / "out" / job)[0]["method"] for job in "02"] == ["gdf", "bce"]
    assert len(read_csv(tmp_path / "out/results.csv")) == 5 * 3
    assert (output.count("average_precision\n") + output.count(" average_precision "), output.count("floor")) == (1, 1)
    assert len(set(errors.splitlines())) == len(errors.splitlines()) > 0
    runs = {run.parent.name: EventAccumulator(str(run)).Reload() for run in tmp_path.glob("out/**/events.*")}
    assert sorted(name.partition("-seed0")[0] for name in runs) == [
        "toy-bce-lr1e-05",
        "toy-bce-lr2e-05",
        "toy-floor",
        "toy-gdf-lr1e-05",
        "toy-gdf-lr2e-05",
    ]
    run = runs["toy-bce-lr2e-05-seed0-folds=3-epochs=3"]
    (content,) = run.PluginTagToContent("hparams").values()
    shown = HParamsPluginData.FromString(content).session_start_info.hparams
    assert (shown["method"].string_value, shown["lr"].number_value) == ("bce", 2e-5)
    expected = np.mean([float(row["coverage"]) for row in method_rows(tmp_path / "out/3")])
    assert run.Scalars("final/coverage")[0].value == pytest.approx(expected)


def first_fold_metrics(folder):
    return [method_rows(folder)[0][name] for name in (*METRICS, "label_average_precision")]


SHORT_RUN = "max_folds=1", "epochs=10", "batch_size=16", "lr=0.03", "curves=false"


@pytest.fixture(scope="module")
def default_metrics(tmp_path_factory):
    """The metrics of a short run with no other setting changed."""
    folder = tmp_path_factory.mktemp("default")
    main([*saved(folder, clusters(300)), *SHORT_RUN, f"output_dir={folder / 'out'}"])
    return first_fold_metrics(folder / "out")


@pytest.mark.parametrize(
    "settings",
    [
        "model=mlp",
        "optimizer=adam",
        "annotation=half",
        "annotation.bias=-5",
        "annotation.count=2",
        "shuffle=false",
        "annotation=questions",
        "annotation=suggestions",
        "annotation.noise=0.5",
        "annotation.favour=5",
        "annotation.audit=20",
        "scaling=standard",
        "scaling=range",
        *(f"method={name}" for name in conf_names("method") if name != "floor"),
    ],
)
@pytest.mark.slow
def test_every_choice_changes_the_run_and_learns(default_metrics, train, tmp_path, settings):
    saved(tmp_path, clusters(300))
    status, output, _ = train(*SHORT_RUN, settings)
    assert status == 0
    assert ("oracle" in output) == (settings == "method=supervised")
    assert first_fold_metrics(tmp_path / "out") != default_metrics
    results = {row["method"]: float(row["average_precision"]) for row in read_csv(tmp_path / "out/results.csv")}
    floor = results.pop("floor")
    if settings not in ("annotation=suggestions", "annotation.bias=-5"):  # near misses mislead
        assert min(results.values()) > floor + 0.05


def test_the_default_method_gives_way_to_one_that_can_use_the_evidence(train, tmp_path):
    for out, settings, name in (("a", "annotation=questions", "pbce"), ("b", "annotation.audit=20", "auto")):
        assert f"Running {name}" in train(settings, "max_folds=1", out=out)[1]
        assert method_rows(tmp_path / out)[0]["method"] == name


def test_cfg_shows_the_methods_own_settings(cli):
    shown = yaml.safe_load(cli("train", "loss=ctl", "loss.threshold=0.7", "--cfg", "job")[1])["loss"]
    assert shown.items() >= {"cutoff": 0.3, "rule": "minmax", "threshold": 0.7}.items()


def test_hydra_starts_where_argparse_checks_help_texts(train, monkeypatch):
    """As it does from Python 3.14."""
    add_argument = argparse.ArgumentParser.add_argument
    monkeypatch.setattr(argparse.ArgumentParser, "_check_help", lambda _, a: "%" in (a.help or ""), raising=False)
    monkeypatch.setattr(
        argparse.ArgumentParser, "add_argument", lambda self, *a, **k: self._check_help(add_argument(self, *a, **k))
    )
    assert train("method=floor")[0] == 0


@pytest.mark.parametrize("name", conf_names("dataset"))
def test_every_dataset_composes(cli, name):
    status, output, _ = cli("train", f"dataset={name}", "--cfg", "job")
    assert status == 0
    assert yaml.safe_load(output)["dataset"]["name"] == (None if name == "file" else name)


def test_a_text_table_can_be_benchmarked(cli, tmp_path):
    data = f"dataset.path={EXAMPLES / 'new_tickets.csv'}", "dataset.labels=about", "dataset.ignore=[ticket]"
    status, _, _ = cli(
        "train", "dataset=file", *data, "folds=2", "epochs=30", "lr=0.1", "annotation.count=3", f"output_dir={tmp_path}"
    )
    assert status == 0
    assert np.mean([float(row["average_precision"]) for row in method_rows(tmp_path)]) > 0.7


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("loss=hinge", "unknown loss 'hinge'; choose from an, an_ls, bce"),
        ("method=magic", "unknown method 'magic'; choose from an, an_ls, auto"),
        ("loss=auto", "auto is not a loss"),
        ("loss=bce method=auto", "two different methods"),
        ("folds=500", "folds=500 is more than the 120 rows; choose from 2 to 120"),
        ("lr=-0.1", "lr must be above 0"),
        ("lr=fast", "lr must be a finite number"),
        ("lr=0.1,0.01", "add -m"),
        ("annotation.labels=2", "3 or more"),
        ("annotation.count=4", "from 1 to 3"),
        ("selection=best", "choose from complementary, oracle"),
        ("trainer=gpu", "none was found; choose from trainer=cpu"),
        ("loss=gdf annotation=questions", "gdf cannot use yes/no answers: it takes only marks; try method=pbce"),
        ("method=mlknn annotation.audit=5", "mlknn cannot use audited rows"),
        ("scaling=z", "choose from none, standard, range"),
        ("seed=-1", "seed must be"),
        ("epoch=3", "epoch"),
        ("+loss.power=2", "gdf has no setting power"),
        ("data_dir=a=(b", "cannot parse"),
    ],
)
def test_a_bad_setting_gets_one_line(train, settings, message, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    status, _, errors = train(*settings.split())
    assert status == 2
    assert message in errors
    assert len(errors.splitlines()) == 1


def test_an_unknown_dataset_lists_the_choices_with_no_traceback():
    done = python("train.py", "dataset=yeats", check=False)
    assert done.returncode == 2
    (line,) = done.stderr.splitlines()
    assert line.startswith("error: unknown dataset 'yeats'; choose from bibtex")
