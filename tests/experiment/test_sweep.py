import json
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
import yaml
from helpers import EXAMPLES, FIXTURES, ROOT, clusters, python, read_csv, saved

from mlcll import MlcllError
from mlcll.cli.sweep import threads_per_job
from mlcll.core.conf import conf_names
from mlcll.datasets.annotation import Annotation
from mlcll.experiment.job import Job, Protocol
from mlcll.experiment.source_hash import source_hash
from mlcll.experiment.worker import Worker, assign_gpu
from mlcll.methods.registry import find_method
from mlcll.stack.settings import TrainingSettings
from mlcll.store import Store

# A method that takes as long as a file says, so that a test can stop a sweep in the middle of a job.
WAITING = """
import pathlib, time
from mlcll.methods.floor import Floor

class Waiting(Floor):
    def learn(self, table, seed):
        here = pathlib.Path(__file__).parent
        (here / "started").touch()
        while (here / "hold").exists():
            time.sleep(0.05)
        return super().learn(table, seed)
"""


@pytest.fixture
def settings(tmp_path):
    data = saved(tmp_path)
    return lambda out="out": [*data, "datasets=[file]", "epochs=3", "ceiling=false", f"output_dir={tmp_path / out}"]


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    monkeypatch.setattr("mlcll.report.build.curve_figure", lambda *_: None)


def plug_in(folder, group, name, target, source):
    (folder / group).mkdir(parents=True, exist_ok=True)
    (folder / group / f"{name}.yaml").write_text(f"_target_: {target}\n")
    (folder / f"{target.partition('.')[0]}.py").write_text(source)
    return f"--config-dir={folder}"


def stamps(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.glob("jobs/*.json")}


def test_only_new_damaged_or_forced_jobs_run(cli, settings, tmp_path):
    out = tmp_path / "out"
    assert "2 jobs: 0 already done" in cli("sweep", *settings(), "methods=[fpml]")[1]
    before = stamps(out)
    assert "3 jobs: 2 already done" in cli("sweep", *settings(), "methods=[fpml,mlknn]", "lr=0.5")[1]
    assert before.items() < stamps(out).items()
    results, damaged = read_csv(out / "results.csv"), out / "jobs" / min(before)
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
    own = shutil.copytree(EXAMPLES / "own_loss", tmp_path / "own")
    arguments = ("sweep", "--config-dir", own, *settings(), "methods=[gdf,focal]", "+settings.focal.power=[0,2]")
    assert cli(*arguments)[0] == 0
    means = {r["method"]: r["mean"] for r in read_csv(tmp_path / "out/report/tables.csv") if r["metric"] == "coverage"}
    assert list(means) == ["floor", "gdf", "focal power=0", "focal power=2"]
    assert float(means["focal power=0"]) == pytest.approx(float(means["gdf"]))
    with open(own / "focal_gdf.py", "a") as source:
        source.write("EDITED = True\n")
    assert "4 jobs: 2 already done" in cli(*arguments)[1]
    assert len(read_csv(tmp_path / "out/results.csv")) == 4 * 3


def test_every_failed_job_is_listed_and_the_rest_finish(cli, settings, tmp_path):
    plug_in(tmp_path / "own", "loss", "raises", "raising.loss", "def loss(logits, mask):\n    return 1 / 0\n")
    flag = plug_in(
        tmp_path / "own", "loss", "exits", "exiting.loss", "def loss(logits, mask):\n    raise SystemExit(3)\n"
    )
    status, _, errors = cli("sweep", *settings(), "methods=[raises,gdf,exits,fpml]", flag)
    assert status == 1
    assert "method=raises seed=0: ZeroDivisionError: division by zero" in errors
    assert "method=exits seed=0: SystemExit: 3" in errors
    assert {row["method"] for row in read_csv(tmp_path / "out/results.csv")} == {"floor", "gdf", "fpml"}


def test_a_dataset_that_cannot_be_had_is_listed(cli, settings, tmp_path):
    (tmp_path / "own/dataset").mkdir(parents=True)
    entry = {
        "name": "gone",
        "folder": "gone",
        "url": tmp_path.as_uri() + "/",
        "files": {"g.arff": "0"},
        "shape": [1, 1, 3],
    }
    (tmp_path / "own/dataset/gone.yaml").write_text(yaml.safe_dump(entry))
    more = ("datasets=[gone,file]", "methods=[fpml]", f"data_dir={tmp_path}", f"--config-dir={tmp_path / 'own'}")
    status, output, _ = cli("sweep", *settings(), *more)
    assert status == 0
    assert "missing: gone" in output
    assert "gone could not be had" in (tmp_path / "out/report/report.html").read_text()


def start(*arguments):
    return subprocess.Popen([sys.executable, ROOT / "sweep.py", *arguments], stdout=subprocess.DEVNULL)


def test_a_killed_sweep_resumes_to_the_unbroken_results(cli, settings, tmp_path):
    own = tmp_path / "own"
    more = (
        "methods=[fpml,waiting,mlknn]",
        "seeds=[0,1]",
        plug_in(own, "method", "waiting", "waiting.Waiting", WAITING),
    )
    (own / "hold").touch()
    with start(*settings(), *more) as sweep:
        deadline = time.monotonic() + 120
        while not (own / "started").exists() and sweep.poll() is None and time.monotonic() < deadline:
            time.sleep(0.05)
        sweep.send_signal(signal.SIGKILL)
    assert sweep.returncode == -signal.SIGKILL
    (own / "hold").unlink()
    assert "8 jobs: 2 already done" in cli("sweep", *settings(), *more)[1]
    cli("sweep", *settings("unbroken"), *more)
    assert read_csv(tmp_path / "out/results.csv") == read_csv(tmp_path / "unbroken/results.csv")


def test_two_sweeps_share_a_folder(settings, tmp_path):
    sweeps = [
        start(*settings(), methods, "seeds=[0,1,2]") for methods in ("methods=[fpml,pml_lrs]", "methods=[pml_lrs]")
    ]
    assert [sweep.wait(120) for sweep in sweeps] == [0, 0]
    assert len(read_csv(tmp_path / "out/results.csv")) == 3 * 3 * 3


def test_launchers_give_equal_results(cli, settings, tmp_path):
    more = "methods=[focal,fpml]", "threads=1", "curves=false", f"--config-dir={EXAMPLES / 'own_loss'}"
    for launcher in ("basic", "joblib", "submitit_local"):
        python("sweep.py", *settings(launcher), f"hydra/launcher={launcher}", *more)
    basic = read_csv(tmp_path / "basic/results.csv")
    assert len(basic) == 9
    assert read_csv(tmp_path / "joblib/results.csv") == read_csv(tmp_path / "submitit_local/results.csv") == basic


def test_trained_jobs_take_the_gpus_in_turn(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    specs = map(find_method, ["gdf", "floor", "bce", "floor", "mae"])
    jobs = [Job({"name": "toy"}, Annotation(), spec, "linear", TrainingSettings(), Protocol(), 0) for spec in specs]
    for gpus, expected in ((None, [0, 1, 0]), ([1], [1, 1, 1])):
        worker = Worker(Store(tmp_path), jobs, gpus=gpus)
        assert [worker.placed(number).training.hardware.device for number in (0, 2, 4)] == expected
        assert worker.placed(2).job_id == jobs[2].job_id
    assert [assign_gpu(turn, None, visible=1) for turn in range(3)] == [0, 0, 0]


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
    assert config["annotation"]["name"] == ("half" if name == "table2" else "top15")


def test_the_slurm_preset_composes(cli):
    launcher = yaml.safe_load(cli("sweep", "hydra/launcher=slurm", "--cfg", "hydra")[1])["hydra"]["launcher"]
    assert (launcher["_target_"].rpartition(".")[2], launcher["timeout_min"]) == ("SlurmLauncher", 720)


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
    status, _, errors = cli("sweep", *setting.split(), f"output_dir={tmp_path}")
    assert (status, list(tmp_path.iterdir())) == (2, [])
    assert message in errors


def test_the_source_hash_follows_a_users_helpers_but_not_libraries(tmp_path, monkeypatch):
    files = {
        "own/hashed_loss.py": "import hashed_helper, hashed_library",
        "own/hashed_helper.py": "",
        "libs/hashed_library.py": "",
    }
    for name, source in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(source)
        monkeypatch.syspath_prepend((tmp_path / name).parent)
    before = source_hash("hashed_loss.loss")
    (tmp_path / "libs/hashed_library.py").write_text("EDITED = True")
    assert source_hash("hashed_loss.loss") == before
    (tmp_path / "own/hashed_helper.py").write_text("EDITED = True")
    assert source_hash("hashed_loss.loss") != before


def drawn(folder, *keys):
    return sorted((r.method, *(r.settings["annotation"][key] for key in keys)) for r in Store(folder).records())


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
