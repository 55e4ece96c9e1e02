import json
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack

import numpy as np
import pytest
import torch
import yaml
from helpers import EXAMPLES, FIXTURES, ROOT, clusters, read_csv, saved

from mlcll import MlcllError
from mlcll.cli.launchers import threads_per_job
from mlcll.core.conf import conf_names
from mlcll.datasets.annotation import Annotation
from mlcll.experiment import worker
from mlcll.experiment.job import Job, Protocol
from mlcll.experiment.source_hash import source_hash
from mlcll.experiment.worker import Worker
from mlcll.losses import MAE
from mlcll.methods.baselines.fpml import FPML
from mlcll.methods.registry import find_method
from mlcll.store import Store
from mlcll.training.settings import TrainingSettings

# A method that takes as long as a file says, so that a test can stop a sweep in the middle of a job.
WAITING = """
import os, pathlib, time
from mlcll.methods.floor import Floor

class Waiting(Floor):
    def learn(self, table, seed):
        here = pathlib.Path(__file__).parent
        with open(here / "started", "a") as log:
            print(os.getpid(), file=log)
        while (here / "hold").exists():
            time.sleep(0.05)
        return super().learn(table, seed)
"""


@pytest.fixture
def settings(tmp_path):
    data = saved(tmp_path)
    common = [*data, "datasets=[file]", "epochs=3", "ceiling=false"]
    # One process, unless a test is about more: a helper takes longer to start than these jobs take to run.
    return lambda out="out", launcher="basic": [
        *common,
        f"output_dir={tmp_path / out}",
        *([f"hydra/launcher={launcher}"] if launcher else []),
    ]


@pytest.fixture(autouse=True)
def no_plots(monkeypatch):
    """They are slow to draw, and tests/report covers them."""
    for plot in ("curve_figure", "series_figure", "rank_diagram"):
        monkeypatch.setattr(f"mlcll.report.build.{plot}", lambda *_: None)


def plug_in(folder, group, name, target, source):
    (folder / group).mkdir(parents=True, exist_ok=True)
    (folder / group / f"{name}.yaml").write_text(f"_target_: {target}\n")
    (folder / f"{target.partition('.')[0]}.py").write_text(source)
    return f"--config-dir={folder}"


def record_times(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.glob("jobs/*.json")}


def test_only_new_damaged_or_forced_jobs_run(cli, settings, tmp_path):
    out = tmp_path / "out"
    assert "2 jobs: 0 already done" in cli("sweep", *settings(), "methods=[fpml]")[1]
    before = record_times(out)
    assert "3 jobs: 2 already done" in cli("sweep", *settings(), "methods=[fpml,mlknn]", "lr=0.5")[1]
    assert before.items() < record_times(out).items()
    results = read_csv(out / "results.csv")
    damaged = out / "jobs" / min(before)
    damaged.write_bytes(damaged.read_bytes()[:200])
    assert "cut short" in cli("report", out)[2]
    assert "3 jobs: 2 already done" in cli("sweep", *settings(), "methods=[fpml,mlknn]")[1]
    assert read_csv(out / "results.csv") == results
    assert "2 jobs: 0 already done" in cli("sweep", *settings(), "methods=[fpml]", "force=true")[1]


def test_changed_data_is_never_served_a_stale_result(cli, settings, tmp_path):
    cli("sweep", *settings(), "methods=[fpml]")
    before = read_csv(tmp_path / "out/results.csv")
    saved(tmp_path, clusters(120, seed=5))
    assert "0 already done" in cli("sweep", *settings(), "methods=[fpml]")[1]
    after = read_csv(tmp_path / "out/results.csv")
    assert len(after) == len(before)
    assert not {row["config_id"] for row in before} & {row["config_id"] for row in after}


def test_a_users_own_loss_joins_and_an_edit_reruns_it_alone(cli, settings, tmp_path):
    plugins = shutil.copytree(EXAMPLES / "own_loss", tmp_path / "plugins")
    arguments = ("sweep", "--config-dir", plugins, *settings(), "methods=[gdf,focal]", "+settings.focal.power=[0,2]")
    assert cli(*arguments)[0] == 0
    means = {r["method"]: r["mean"] for r in read_csv(tmp_path / "out/report/tables.csv") if r["metric"] == "coverage"}
    assert list(means) == ["floor", "gdf", "focal power=0", "focal power=2"]
    assert float(means["focal power=0"]) == pytest.approx(float(means["gdf"]))
    with open(plugins / "focal_gdf.py", "a") as source:
        source.write("EDITED = True\n")
    assert "4 jobs: 2 already done" in cli(*arguments)[1]
    assert len(read_csv(tmp_path / "out/results.csv")) == 4 * 3


def test_every_failed_job_is_listed_and_the_rest_finish(cli, settings, tmp_path):
    plug_in(tmp_path / "plugins", "loss", "raises", "raising.loss", "def loss(logits, mask):\n    return 1 / 0\n")
    flag = plug_in(
        tmp_path / "plugins", "loss", "exits", "exiting.loss", "def loss(logits, mask):\n    raise SystemExit(3)\n"
    )
    status, _, errors = cli("sweep", *settings(), "methods=[raises,gdf,exits,fpml]", flag)
    assert status == 1
    assert "method=raises seed=0: ZeroDivisionError: division by zero" in errors
    assert "method=exits seed=0: SystemExit: 3" in errors
    assert {row["method"] for row in read_csv(tmp_path / "out/results.csv")} == {"floor", "gdf", "fpml"}


@pytest.mark.slow
def test_a_dataset_that_cannot_be_had_is_listed(cli, settings, tmp_path):
    (tmp_path / "plugins/dataset").mkdir(parents=True)
    entry = {
        "name": "gone",
        "folder": "gone",
        "url": tmp_path.as_uri() + "/",
        "files": {"g.arff": "0"},
        "shape": [1, 1, 3],
    }
    (tmp_path / "plugins/dataset/gone.yaml").write_text(yaml.safe_dump(entry))
    more = ("datasets=[gone,file]", "methods=[fpml]", f"data_dir={tmp_path}", f"--config-dir={tmp_path / 'plugins'}")
    status, output, _ = cli("sweep", *settings(), *more)
    assert status == 0
    assert "missing: gone" in output
    assert "gone could not be had" in (tmp_path / "out/report/report.html").read_text()


def start(*arguments, stdout=subprocess.DEVNULL):
    return subprocess.Popen([sys.executable, ROOT / "sweep.py", *arguments], stdout=stdout, text=True)


def wait_for(path, process):
    deadline = time.monotonic() + 120
    while not path.exists() and process.poll() is None and time.monotonic() < deadline:
        time.sleep(0.05)


@pytest.mark.slow
def test_a_killed_sweep_resumes_to_the_unbroken_results(cli, settings, tmp_path):
    plugins = tmp_path / "plugins"
    more = (
        "methods=[fpml,waiting,mlknn]",
        "seeds=[0,1]",
        plug_in(plugins, "method", "waiting", "waiting.Waiting", WAITING),
    )
    (plugins / "hold").touch()
    with start(*settings(), *more) as sweep:
        wait_for(plugins / "started", sweep)
        sweep.send_signal(signal.SIGKILL)
    assert sweep.returncode == -signal.SIGKILL
    (plugins / "hold").unlink()
    assert "8 jobs: 2 already done" in cli("sweep", *settings(), *more)[1]
    cli("sweep", *settings("unbroken"), *more)
    assert read_csv(tmp_path / "out/results.csv") == read_csv(tmp_path / "unbroken/results.csv")


@pytest.mark.slow
def test_two_sweeps_in_one_folder_run_a_shared_job_once(settings, tmp_path):
    plugins = tmp_path / "plugins"
    flag = plug_in(plugins, "method", "waiting", "waiting.Waiting", WAITING)
    (plugins / "hold").touch()
    with start(*settings(), "methods=[waiting,fpml]", flag) as first:
        wait_for(plugins / "started", first)
        with start(*settings(), "methods=[pml_lrs,waiting]", flag, stdout=subprocess.PIPE) as second:
            # By this line it has planned the job that the first sweep is in the middle of.
            assert any("method=pml_lrs seed=0: done" in line for line in second.stdout)
            (plugins / "hold").unlink()
            assert "method=waiting" not in second.stdout.read()
    assert (first.returncode, second.returncode) == (0, 0)
    assert len((plugins / "started").read_text().split()) == 3  # one training run for each fold
    rows = Counter(row["method"] for row in read_csv(tmp_path / "out/results.csv"))
    assert rows == {"floor": 3, "fpml": 3, "pml_lrs": 3, "waiting": 3}


@pytest.mark.slow
def test_launchers_give_equal_results(cli, settings, tmp_path):
    more = "methods=[focal,fpml]", "threads=1", "curves=false", f"--config-dir={EXAMPLES / 'own_loss'}"
    assert cli("sweep", *settings("basic"), *more)[0] == 0
    for launcher in ("joblib", "submitit_local"):
        assert cli("sweep", *settings(launcher, launcher), *more)[0] == 0
    basic = read_csv(tmp_path / "basic/results.csv")
    assert len(basic) == 9
    assert read_csv(tmp_path / "joblib/results.csv") == read_csv(tmp_path / "submitit_local/results.csv") == basic


# One job kills its process. Another outlives it, and notes the GPUs that it was shown.
TROUBLED = """
import os, pathlib, signal, time
from mlcll.methods.floor import Floor

HERE = pathlib.Path(__file__).parent

class Killed(Floor):
    def learn(self, table, seed):
        (HERE / "killed").write_text(str(os.getpid()))
        os.kill(os.getpid(), signal.SIGKILL)

class Late(Floor):
    def learn(self, table, seed):
        deadline = time.monotonic() + 120
        while not (HERE / "killed").exists() and time.monotonic() < deadline:
            time.sleep(0.05)
        time.sleep(float(os.environ["LINGER"]))
        (HERE / "gpus").write_text(os.environ["CUDA_VISIBLE_DEVICES"])
        return super().learn(table, seed)
"""


@pytest.mark.parametrize(
    ("launcher", "methods", "linger"),
    [(None, "late,killed", 0), pytest.param("submitit_local", "killed,late", 5, marks=pytest.mark.slow)],
)
def test_a_killed_process_fails_its_own_job_alone(cli, settings, tmp_path, monkeypatch, launcher, methods, linger):
    monkeypatch.setattr("mlcll.cli.sweep.cpu_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3")
    monkeypatch.setenv("LINGER", str(linger))
    plug_in(tmp_path / "plugins", "method", "killed", "troubled.Killed", TROUBLED)
    flag = plug_in(tmp_path / "plugins", "method", "late", "troubled.Late", TROUBLED)
    monkeypatch.delitem(sys.modules, "troubled", raising=False)
    monkeypatch.setattr(sys, "path", [str(tmp_path / "plugins"), *sys.path])
    status, _, errors = cli("sweep", *settings(launcher=launcher), f"methods=[{methods}]", "max_folds=1", flag)
    assert (status, "method=killed seed=0: it did not finish" in errors) == (1, True)
    assert [record.method for record in Store(tmp_path / "out").records()] == ["floor", "late"]
    assert (tmp_path / "plugins/gpus").read_text() == "2,3"


def test_losses_share_one_stack_and_get_what_they_would_alone(cli, settings, tmp_path, monkeypatch):
    sizes = []
    run_jobs = worker.run_jobs

    def counting_run_jobs(jobs, *arguments):
        sizes.append(len(jobs))
        return run_jobs(jobs, *arguments)

    monkeypatch.setattr(worker, "run_jobs", counting_run_jobs)
    more = "scaling=none,standard", "max_folds=2"
    assert cli("sweep", *settings(), "methods=[bce,mae,gdf]", *more)[0] == 0
    assert sizes == [1, 3, 3]
    cli("sweep", *settings("alone"), "methods=[mae]", *more)
    together = {record.job_id: record for record in Store(tmp_path / "out").records()}
    for alone in Store(tmp_path / "alone").records():
        assert [fold["average_precision"] for fold in together[alone.job_id].folds] == pytest.approx(
            [fold["average_precision"] for fold in alone.folds]
        )
        assert together[alone.job_id].check == pytest.approx(alone.check)


def test_a_loss_that_fails_in_a_shared_stack_fails_alone(cli, settings, monkeypatch):
    monkeypatch.setattr(MAE, "forward", lambda *_: 1 / 0)
    status, output, errors = cli("sweep", *settings(), "methods=[gdf,mae]", "max_folds=1", "trainer.closed_form=false")
    assert (status, "method=gdf seed=0: done" in output) == (1, True)
    assert [line.split()[2] for line in errors.splitlines() if line.startswith("failed")] == ["method=mae"]


def test_sigterm_stops_the_sweep_and_not_just_the_job(cli, settings, tmp_path, monkeypatch):
    monkeypatch.setattr(FPML, "learn", lambda *_: sys.exit(143))
    assert cli("sweep", *settings(), "methods=[fpml,mlknn]")[0] == 143
    assert [record.method for record in Store(tmp_path / "out").records()] == ["floor"]


def test_a_setting_chosen_per_fold_fills_one_column(cli, settings, tmp_path):
    assert cli("sweep", *settings(), "methods=[ctl]", "+settings.ctl.choose.cutoff=[0.1,0.6]")[0] == 0
    (ctl,) = (record for record in Store(tmp_path / "out").records() if record.method == "ctl")
    assert [fold["tuned"]["cutoff"] in (0.1, 0.6) for fold in ctl.folds] == [True] * 3


@pytest.mark.parametrize("command", ["train", "sweep"])
@pytest.mark.parametrize("name", ["dataset", "results.csv", "config.yaml", "edited config"])
def test_a_file_that_mlcll_did_not_write_is_never_replaced(cli, tmp_path, command, name):
    out = tmp_path / "out"
    choice = ["datasets=[file]", "methods=[floor]", "ceiling=false"] if command == "sweep" else ["method=floor"]
    arguments = [command, *saved(tmp_path), *choice, f"output_dir={out}"]
    out.mkdir()
    path = out / name
    text = "mine: 1\n"
    if name == "dataset":
        path = out / "results.csv"
        text = "x,tags\n" + "".join(f"{row},{'abc'[row % 3]}\n" for row in range(30))
        arguments += [f"dataset.path={path}", "dataset.labels=tags"]
    elif name == "edited config":
        assert [cli(*arguments)[0] for _ in range(2)] == [0, 0]
        path = out / "config.yaml"
        text = path.read_text().replace("folds: 3", "folds: 4")
    path.write_text(text)
    status, _, errors = cli(*arguments)
    assert (status, path.read_text()) == (2, text)
    assert errors.startswith(f"error: {path}: ")


def test_a_gpu_serves_one_batch_at_a_time_and_never_idles_beside_a_busy_one(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr("mlcll.experiment.gpus._used", set())
    job = Job({"name": "toy"}, Annotation(), find_method("gdf"), "linear", TrainingSettings(), Protocol(), 0)

    def device(stack, gpus=None):
        (placed,) = stack.enter_context(Worker(Store(tmp_path), [], gpus=gpus).placed([job]))
        assert placed.job_id == job.job_id
        return placed.training.hardware.device

    with ExitStack() as long_batch:
        assert device(long_batch) == 0
        for _ in range(2):
            with ExitStack() as short_batch:
                assert device(short_batch) == 1
        monkeypatch.setattr("time.sleep", lambda seconds: long_batch.close())
        with ExitStack() as waiting:
            assert device(waiting, [0]) == 0


def test_only_a_listed_gpu_is_probed(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr("mlcll.training.settings._gpu_fault", lambda device: f"probed {device}")
    small = "methods=[gdf]", "ceiling=false", "hydra/launcher=basic", f"output_dir={tmp_path}"
    assert "probed 1" in cli("sweep", "trainer=gpu", "gpus=[1]", *small)[2]


@pytest.mark.parametrize(
    ("launcher", "jobs", "threads"),
    [
        ({"_target_": "x.BasicLauncher"}, 9, None),
        ({"_target_": "x.JoblibLauncher", "n_jobs": -1}, 40, 1),
        ({"_target_": "x.JoblibLauncher", "n_jobs": -1}, 2, 8),
        ({"_target_": "x.JoblibLauncher", "n_jobs": 4}, 40, 4),
        ({"_target_": "submitit_launcher.LocalLauncher"}, 5, 3),
        ({"_target_": "submitit_launcher.SlurmLauncher", "cpus_per_task": 4}, 40, 4),
    ],
)
def test_threads_are_shared_among_workers(launcher, jobs, threads):
    assert threads_per_job(launcher, jobs, cores=16) == threads


@pytest.mark.parametrize("name", conf_names("experiment"))
def test_presets_name_only_what_exists(cli, name):
    config = yaml.safe_load(cli("sweep", f"experiment={name}", "--cfg", "job")[1])
    assert set(config["datasets"]) <= set(conf_names("dataset"))
    assert set(config["methods"]) <= {*conf_names("loss"), *conf_names("method")}
    namesake = name if name in conf_names("annotation") else "top15"
    assert config["annotation"]["name"] == ("half" if name == "table2" else namesake)


def test_the_submitit_presets_compose(cli):
    def shown(name, key, *more):
        return cli("sweep", f"hydra/launcher={name}", *more, "--cfg", "hydra", "-p", f"hydra.launcher.{key}")[1].strip()

    assert shown("slurm", "_target_").endswith(".SlurmLauncher")
    assert [shown("slurm", "mem_gb", *more) for more in ([], ["hydra.launcher.mem_per_cpu=2G"])] == ["16", ""]
    assert int(shown("submitit_local", "timeout_min")) > 60 * 24 * 30
    assert shown("submitit_local", "timeout_min", "hydra.launcher.timeout_min=5") == "5"


def test_a_sweep_trains_on_the_gpu_that_is_named(cli, settings, monkeypatch):
    devices = []
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(Worker, "_run", lambda _, jobs: devices.append(jobs[0].training.hardware.device))
    monkeypatch.setattr("mlcll.experiment.gpus._used", set())
    for named, expected in (([], [0, 0]), (["gpus=[1]"], [1, 1]), (["trainer.device=2"], [2, 2])):
        cli("sweep", *settings(), "methods=[gdf]", "seeds=[0,1]", *named)
        assert devices[-3::2] == expected


def test_version_1_records_open_and_newer_ones_are_refused(tmp_path):
    store = Store(shutil.copytree(FIXTURES / "records_v1", tmp_path / "old"))
    store.write_results()
    assert read_csv(store.folder / "results.csv") == read_csv(FIXTURES / "records_v1/results.csv")
    path = next(store.folder.glob("jobs/*.json"))
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 99}))
    with pytest.raises(MlcllError, match="version 99"):
        store.records()


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("dataset=yeast", "datasets=[yeast]"),
        ("dataset.path=a.arff", "datasets=[file]"),
        ("methods=[gfd]", "choose from"),
        ("methods=[fpml] annotation=questions", "fpml cannot use yes/no answers"),
        ("annotation.count=[]", "empty list"),
        ("annotation.count=1,40", "must be from 1 to 9"),
        ("force=true,false", "holds for the whole sweep"),
    ],
)
def test_a_mistaken_setting_runs_nothing(cli, tmp_path, setting, message):
    status, _, errors = cli("sweep", "methods=[gdf]", "ceiling=false", *setting.split(), f"output_dir={tmp_path}")
    assert (status, list(tmp_path.iterdir())) == (2, [])
    assert message in errors


def test_the_source_hash_follows_a_users_helpers_but_not_libraries(tmp_path, monkeypatch):
    files = {
        "plugins/hashed_loss.py": "import hashed_helper, hashed_library",
        "plugins/hashed_helper.py": "",
        "libs/hashed_library.py": "",
    }
    for name, source in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(source)
        monkeypatch.syspath_prepend((tmp_path / name).parent)
    before = source_hash("hashed_loss.loss")
    (tmp_path / "libs/hashed_library.py").write_text("EDITED = True")
    assert source_hash("hashed_loss.loss") == before
    (tmp_path / "plugins/hashed_helper.py").write_text("EDITED = True")
    assert source_hash("hashed_loss.loss") != before


def drawn(folder, *keys):
    return sorted((r.method, *(r.settings["annotation"][key] for key in keys)) for r in Store(folder).records())


@pytest.mark.slow
def test_commas_and_lists_make_the_same_axes(cli, settings, tmp_path):
    assert cli("sweep", *settings(), "methods=[floor]", "annotation.count=1,2", "annotation.noise=[0,0.5]")[0] == 0
    assert drawn(tmp_path / "out", "count", "noise") == [
        ("floor", count, noise) for count in (1, 2) for noise in (0, 0.5)
    ]
    again = "annotation.count=[1,2]", "annotation.noise=0.0,0.5", "-m"
    assert "4 jobs: 4 already done" in cli("sweep", *settings(), "methods=[floor]", *again)[1]
    assert "annotation.count=2 annotation.noise=0.5 folds=3" in {
        row["settings"] for row in read_csv(tmp_path / "out/results.csv")
    }


@pytest.mark.slow
def test_a_list_of_annotations_gives_each_the_methods_that_can_use_it(cli, settings, tmp_path):
    entries = "annotations=[top15,{name:questions,count:[1,2]},{count:0,audit:20}]"
    status, output, _ = cli("sweep", *settings(), "methods=[fpml]", entries, "ceiling=true", "max_folds=1")
    tasks = [("marks", 0, 20), ("marks", 1, 0), ("questions", 1, 0), ("questions", 2, 0)]
    expected = [(method, *task) for method in ("floor", "supervised") for task in tasks] + [("fpml", "marks", 1, 0)]
    assert (status, drawn(tmp_path / "out", "kind", "count", "audit")) == (0, sorted(expected))
    assert "fpml cannot use yes/no answers" in output


def test_repeats_change_the_task_only_where_they_change_the_split(cli, settings, tmp_path):
    def tasks(out):
        cli("sweep", *arguments, f"output_dir={tmp_path / out}", "methods=[floor]", "group_repeats=true,false")
        return {record.settings.get("group_repeats"): record.task_id for record in Store(tmp_path / out).records()}

    arguments = settings()
    assert list(tasks("distinct")) == [None]
    saved(tmp_path, clusters(60).take(np.arange(120) % 60))
    ids = tasks("repeated")
    assert ids[True] != ids[False]
