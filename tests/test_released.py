"""What has been released. Each fixture was written by the release that it stands for, and never changes."""

import importlib
import inspect
import shutil
import sys

import pytest
import yaml
from helpers import FIXTURES, read_csv

RELEASED = yaml.safe_load((FIXTURES / "released_1fa693b.yaml").read_text())
NAMES = {
    "mlcll": "ComplementaryClassifier MlcllError MlcllWarning",
    "mlcll.losses": "BCE MAE GDF LUW ComRank CTL UnbiasedRisk",
    "mlcll.metrics": "HammingLoss OneError Coverage RankingLoss AveragePrecision MicroF1 MacroF1",
}
OLD_SWEEP = [
    *("sweep", "datasets=[file]", "dataset.path=toy.npz", "folds=2", "epochs=2", "output_dir=out"),
    *("methods=[gdf,ctl,nmcb,mlcl,mlknn,lift,fpml,pml_lrs,auto]", "+settings.mlknn.k=[3,10]"),
]


def flat(config, prefix=""):
    for key, value in config.items():
        if isinstance(value, dict) and value:
            yield from flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def overrides(config, prefix=""):
    return [
        f"{key}={yaml.safe_dump([value], default_flow_style=True).strip()[1:-1]}" for key, value in flat(config, prefix)
    ]


@pytest.mark.parametrize("module", NAMES)
def test_python_names(module):
    assert set(NAMES[module].split()) <= set(importlib.import_module(module).__all__)
    assert all(callable(getattr(importlib.import_module(module), name)) for name in NAMES[module].split())


def test_python_arguments():
    from mlcll import ComplementaryClassifier
    from mlcll.losses import CTL, UnbiasedRisk

    defaults = dict.fromkeys(["labels", "cardinality", "threshold", "settings", "random_state"])
    assert (defaults | {"method": "auto", "check": True}).items() <= ComplementaryClassifier().get_params().items()
    assert list(inspect.signature(ComplementaryClassifier.fit).parameters)[:3] == ["self", "X", "y"]
    assert list(inspect.signature(UnbiasedRisk).parameters) == ["positive", "negative"]
    assert (CTL().cutoff, CTL(0.1).cutoff, CTL(cutoff=0.2).cutoff) == (0.3, 0.1, 0.2)


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_flags(cli, command):
    assert set(RELEASED["flags"][command]) <= {word.strip("[](),") for word in cli(command, "--help")[1].split()}


@pytest.mark.parametrize("command", ["train", "sweep"])
def test_config_keys_keep_their_defaults(cli, command):
    today = dict(flat(yaml.safe_load(cli(command, "--cfg", "job")[1])))
    released = {key: value for key, value in flat(RELEASED[command]) if not key.startswith("loss.")}
    assert {key: today[key] for key in released} == released


@pytest.mark.parametrize(("group", "name"), [(g, n) for g, names in RELEASED["groups"].items() for n in names])
def test_every_key_of_every_choice_can_be_set(cli, group, name):
    entry = RELEASED["groups"][group][name]
    status, output, _ = cli("train", f"{group}={name}", *overrides(entry, f"{group}."), "--cfg", "job")
    assert status == 0
    assert entry.items() <= yaml.safe_load(output).get(group, {}).items()


def test_datasets_and_experiments(cli):
    assert "choose from" in (errors := cli("train", "dataset=absent")[2] + cli("sweep", "experiment=absent")[2])
    assert all(name in errors for name in RELEASED["datasets"] + RELEASED["experiments"])


@pytest.fixture
def old_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / "sweep_v1", tmp_path / "old"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    return read_csv("out/results.csv")


def test_an_old_output_folder_still_reports(cli, old_folder):
    assert cli("report", "out")[0] == 0
    assert read_csv("out/results.csv") == old_folder
    assert {"gdf", "mlknn k=3", "mlknn k=10"} <= {row["method"] for row in read_csv("out/report/tables.csv")}


def test_a_new_sweep_into_an_old_folder_gives_each_configuration_one_row_with_the_same_draws(cli, old_folder):
    def figures(rows):
        # auto and pml_lrs have been improved since; the others show that every random draw is the same.
        kept = (row for row in rows if row["method"] not in ("auto", "supervised", "pml_lrs"))
        return [value for *_, value in sorted((r["method"], r["fold"], float(r["average_precision"])) for r in kept)]

    assert cli(*OLD_SWEEP, "force=true")[0] == 0
    rows = read_csv("out/results.csv")
    assert sorted(row["method"] for row in rows) == sorted(row["method"] for row in old_folder)
    assert figures(rows) == pytest.approx(figures(old_folder), abs=1e-6)


def test_a_folder_of_version_2_records_reports_and_resumes(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / "sweep_v2", tmp_path / "old"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    before = read_csv("out/results.csv")
    assert cli("report", "out")[0] == 0
    assert read_csv("out/results.csv") == before
    assert cli(*OLD_SWEEP[:6], "methods=[gdf,pbce,auto]", "annotations=[{count:1},questions]")[0] == 0
    assert sorted(row["method"] for row in read_csv("out/results.csv")) == sorted(row["method"] for row in before)
