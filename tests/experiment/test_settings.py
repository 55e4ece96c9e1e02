"""What people type from habit works, and a setting that nothing would read is refused."""

import numpy as np
import pytest
import yaml
from helpers import clusters, read_csv, saved
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from mlcll import ComplementaryClassifier, FoldModel
from mlcll.cli.settings import unknown_setting
from mlcll.core.tables import SupervisedTable
from mlcll.datasets.annotation import Annotation
from mlcll.store import Store


@pytest.fixture
def run(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = saved(tmp_path)

    def command(*settings, out="out", program="train"):
        small_sweep = ["datasets=[file]", *data[1:], "methods=[gdf]", "ceiling=false", "hydra/launcher=basic"]
        return cli(program, *(data if program == "train" else small_sweep), "epochs=4", f"output_dir={out}", *settings)

    return command


def record(folder):
    return next(stored for stored in Store(folder).records() if stored.method != "floor")


def weights(folder):
    scorer = FoldModel.load(next(folder.glob("weights/*/fold0.npz"))).scorer
    return getattr(scorer, "inner", scorer).layers[0]


@pytest.mark.parametrize("program", ["train", "sweep"])
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("+learning_rate=0.5", "unknown setting learning_rate; the nearest is lr"),
        ("learning_rate=0.5", "unknown setting learning_rate; the nearest is lr"),
        ("+epoch=5", "the nearest is epochs"),
        ("+dataset.imag=picture", "the nearest is dataset.image"),
        ("optimizer.momentom=0.5", "The nearest is optimizer.momentum"),
        ("annotation.cuont=2", "The nearest is annotation.count"),
        ("trainer.max_epochs=5", "epochs=4 and trainer.max_epochs=5 are one setting"),
        ("lr=0.1 optimizer.lr=0.2", "are one setting"),
        ("lr=0.1 lrs=[0.1,0.2]", "give one of them"),
        ("scheduler=cosine optimizer.milestones=[2]", "is a setting of scheduler=step"),
        ("scheduler=cosine scheduler.eta_min=0.1", "scheduler has no setting eta_min"),
        ("scheduler=linear", "choose from cosine, none, step"),
        ("scaling=standard choose.scaling=[none,range]", "give one of them"),
        ("choose.scaling=[none,z]", "unknown scaling 'z'"),
        ("model=backbone", "needs pictures"),
        ("~batch_size", "batch_size cannot be removed"),
    ],
)
def test_a_setting_that_would_be_ignored_is_refused(run, tmp_path, program, settings, message):
    status, _, errors = run(*settings.split(), program=program)
    assert (status, message in errors, list(tmp_path.glob("out/jobs/*"))) == (2, True, []), errors


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("dataset=digits +dataset.image=picture", "dataset.image is a setting of dataset=file"),
        ("dataset=digits dataset.path=x.csv", "dataset.path is a setting of dataset=file"),
        ("dataset=file dataset.path=toy.npz dataset.image=picture", "has no use for dataset.image"),
    ],
)
def test_a_setting_that_this_dataset_does_not_read_is_refused(run, cli, settings, message):
    assert message in cli("train", *settings.split(), "output_dir=out")[2]


@given(st.sampled_from(["batch_size", "weight_decay", "max_folds", "annotation.count", "trainer.precision"]), st.data())
def test_a_slip_of_one_letter_names_the_setting(key, data):
    place = data.draw(st.integers(0, len(key) - 1))
    assert f"the nearest is {key}," in str(unknown_setting(key[:place] + key[place + 1 :], "train"))


def test_a_key_of_ones_own_may_be_referred_to(run):
    assert run("+rate=0.1", "lr=${rate}", "max_folds=1")[0] == 0


@pytest.mark.slow
def test_other_projects_names_and_the_papers_spellings_are_the_same_runs(run, tmp_path):
    run("-m", "optimizer.lr=0.1,0.01", "optimizer.weight_decay=0", "loss=bce_ure,L-UW", out="theirs")
    run("-m", "lr=0.1,0.01", "weight_decay=0", "loss=bce,luw", out="ours")
    theirs, ours = (read_csv(tmp_path / name / "results.csv") for name in ("theirs", "ours"))
    assert theirs == ours
    assert len({(row["method"], row["lr"]) for row in ours}) == 5
    run("methods=[mae_ure]", "+settings.mae_ure.threshold=0.5", "ceiling=false", "curves=false", program="sweep")
    assert (record(tmp_path / "out").method, record(tmp_path / "out").chosen["method.threshold"]) == ("mae", 0.5)


def scalars(folder, name, tag):
    events = EventAccumulator(str(next(folder.glob(f"tensorboard/*{name}*")))).Reload()
    return [event.value for event in events.Scalars(tag)]


@pytest.mark.parametrize(
    ("ours", "torchs", "factors"),
    [
        (
            "optimizer=adamw scheduler=cosine",
            "optimizer._target_=torch.optim.AdamW "
            "scheduler._target_=torch.optim.lr_scheduler.CosineAnnealingLR scheduler.T_max=4",
            [1, 0.8536, 0.5, 0.1464],
        ),
        (
            "scheduler=step scheduler.milestones=[2] scheduler.gamma=0.5",
            "optimizer._target_=torch.optim.SGD optimizer.momentum=0.9 "
            "scheduler._target_=torch.optim.lr_scheduler.StepLR scheduler.step_size=2 scheduler.gamma=0.5",
            [1, 1, 0.5, 0.5],
        ),
        ("scheduler=none optimizer.momentum=0", "optimizer._target_=torch.optim.SGD", [1] * 4),
        ("scheduler=cosine", "scheduler=cosine engine=lightning", [1, 0.8536, 0.5, 0.1464]),
    ],
)
def test_our_optimizers_and_schedulers_are_torchs(run, tmp_path, ours, torchs, factors):
    for name, settings in {"ours": ours, "torchs": torchs}.items():
        status, _, errors = run(*settings.split(), "lr=0.1", "weight_decay=0.1", "max_folds=1", out=name)
        assert status == 0, errors
        assert scalars(tmp_path / name, "gdf", "mean/learning_rate") == pytest.approx(
            np.multiply(factors, 0.1), abs=1e-4
        )
    np.testing.assert_allclose(weights(tmp_path / "ours"), weights(tmp_path / "torchs"), atol=1e-5)


def test_tensorboard_has_the_selected_models_curves(run, tmp_path):
    run("lrs=[0.00001,0.5]")
    folds = record(tmp_path / "out").folds
    for metric in ("average_precision", "label_average_precision"):
        curve = scalars(tmp_path / "out", "gdf", f"mean/{metric}")
        assert (len(curve), curve[-1]) == (4, pytest.approx(np.mean([fold[metric] for fold in folds]), abs=1e-4))
    assert scalars(tmp_path / "out", "gdf", "mean/learning_rate")[0] == pytest.approx(
        np.mean([fold["lr"] for fold in folds])
    )


@pytest.mark.parametrize("engine", ["stack", "lightning"])
def test_the_scaling_is_chosen_on_held_out_marks(run, tmp_path, engine):
    table = clusters(300)
    lopsided = SupervisedTable(table.features * 1e-3, table.labels, table.label_names)
    saved(tmp_path, lopsided)
    common = f"engine={engine}", "lr=0.3", "max_folds=1", "batch_size=32"
    run("choose.scaling=[none,standard]", *common)
    run("scaling=standard", *common, out="fixed")
    assert record(tmp_path / "out").folds[0]["tuned"] == {"scaling": "standard"}
    np.testing.assert_array_equal(weights(tmp_path / "out"), weights(tmp_path / "fixed"))
    settings = {"choose": {"scaling": ["none", "standard"]}, "lr": 0.3, "epochs": 20}
    model = ComplementaryClassifier(method="gdf", settings=settings, check=False)
    scores = model.fit(lopsided.features, Annotation().draw(table.labels, 0)).decision_function(lopsided.features)
    assert table.labels[np.arange(300), scores.argmax(1)].mean() > 0.8


@pytest.mark.parametrize(("settings", "kept"), [([], 20), (["annotation=top15"], 15), (["annotation.labels=5"], 5)])
def test_a_users_file_keeps_every_label_unless_asked(run, tmp_path, settings, kept):
    saved(tmp_path, clusters(200, 20))
    run("method=floor", *settings)
    assert Store(tmp_path / "out").records()[0].shape[2] == kept


def test_slurms_steps_get_the_jobs_cores(cli):
    pytest.importorskip("submitit", reason="needs the slurm extra")
    launcher = yaml.safe_load(cli("sweep", "hydra/launcher=slurm", "--cfg", "hydra", "-p", "hydra.launcher")[1])
    assert launcher["setup"] == ["export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK"]


@pytest.mark.slow
def test_optuna_searches_by_held_out_marks_and_outlives_a_diverged_trial(run, tmp_path):
    search = (
        "hydra/sweeper=optuna",
        "hydra/sweeper/sampler=random",
        "hydra.sweeper.sampler.seed=0",
        "hydra.sweeper.n_jobs=1",
    )
    status, out, errors = run("-m", *search, "hydra.sweeper.n_trials=8", "optimizer.lr=choice(0.000001,0.5,1e38)")
    assert (status, "Lowest held-out error: optimizer.lr=0.5" in out, "diverged" in errors) == (0, True, True), errors
    assert "must be minimize" in run("-m", *search, "hydra.sweeper.direction=maximize", "lr=choice(0.1,0.5)")[2]
    assert "use train.py -m" in run(*search, program="sweep")[2]


@pytest.mark.slow
def test_mlflow_gets_named_runs_with_their_settings_and_test_metrics(run, tmp_path):
    import mlflow

    status, _, errors = run("logger=mlflow", "lrs=[0.1,0.01]", "max_folds=2")
    assert status == 0, errors
    client = mlflow.MlflowClient(f"sqlite:///{tmp_path}/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("mlcll").experiment_id])
    assert len({logged.info.run_name for logged in runs}) == len(runs) == 6
    assert all(logged.info.run_name.startswith("toy-gdf") and logged.info.status == "FINISHED" for logged in runs)
    scored = {
        logged.data.params["fold"]: logged.data for logged in runs if logged.data.params["for_selection"] == "False"
    }
    for fold in record(tmp_path / "out").folds:
        data = scored[str(fold["fold"])]
        assert (data.params["dataset"], data.params["seed"], data.params["lr"]) == ("toy", "0", str(fold["lr"]))
        assert data.metrics["test/average_precision"] == pytest.approx(fold["average_precision"])


@pytest.mark.slow
def test_wandb_gets_a_run_for_each_training_run_offline(run, tmp_path, monkeypatch):
    for name, value in {
        "MODE": "offline",
        "ERROR_REPORTING": "false",
        "CACHE_DIR": str(tmp_path),
        "CONFIG_DIR": str(tmp_path),
    }.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    status, _, errors = run("logger=wandb", "logger.wandb.offline=true", "lr=0.1", "max_folds=2")
    assert status == 0, errors
    files = sorted(tmp_path.glob("out/checkpoints/*/fold*/wandb/offline-run-*/*.wandb"))
    assert len(files) == 2
    for fold, file in enumerate(files):
        assert all(
            part.encode() in file.read_bytes() for part in ("toy-gdf", f"fold{fold}-lr0.1", "test/average_precision")
        )


def test_any_logger_gets_the_settings_and_the_test_metrics(run, tmp_path):
    run("logger=csv", "lr=0.1", "max_folds=1", "curves=false")
    (folder,) = tmp_path.glob("out/checkpoints/*/fold0-lr0.1/csv/version_0")
    settings = yaml.safe_load((folder / "hparams.yaml").read_text())
    assert (settings["dataset"], settings["method"], settings["fold"], settings["seed"]) == ("toy", "gdf", 0, 0)
    logged = float(read_csv(folder / "metrics.csv")[-1]["test/label_average_precision"])
    assert logged == pytest.approx(record(tmp_path / "out").folds[0]["label_average_precision"])
