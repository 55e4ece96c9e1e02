"""What has been released. Each fixture was written by the release that it stands for, and never changes."""

import importlib
import inspect
import json
import shutil
import sys

import numpy as np
import pandas
import pytest
import torch
import yaml
from helpers import EXAMPLES, FIXTURES, read_csv

from mlcll import Asker, FoldModel, Tagger
from mlcll.features.text_encoder import TextEncoder
from mlcll.lightning import ComplementaryModule

RELEASES = {path.stem[-7:]: yaml.safe_load(path.read_text()) for path in sorted(FIXTURES.glob("released_*.yaml"))}
STORED, THIRD = FIXTURES / "6058c61", FIXTURES / "891fd81"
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


@pytest.mark.parametrize(
    ("release", "name"), [(r, name) for r, shown in RELEASES.items() for name in shown.get("python", ())]
)
def test_methods_keep_their_arguments_in_order_with_their_defaults(release, name):
    module, _, attribute = name.rpartition(".")
    kind = getattr(importlib.import_module(module), attribute)
    for method, released in RELEASES[release]["python"][name].items():
        today = inspect.signature(getattr(kind, method)).parameters
        defaults = dict(argument.partition("=")[::2] for argument in released.split())
        if defaults.get("annotation") == "'top15'":  # as the changelog says, that is now the catalogue's default alone
            defaults["annotation"] = "None"
        assert [argument for argument in today if argument in defaults] == list(defaults)
        assert all(repr(today[argument].default) == default for argument, default in defaults.items() if default)


@pytest.mark.parametrize(
    ("release", "command"), [(name, c) for name, shown in RELEASES.items() for c in shown["flags"]]
)
def test_flags(cli, release, command):
    shown = {word.strip("[](),") for word in cli(command, "--help")[1].split()}
    assert set(RELEASES[release]["flags"][command]) <= shown


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("command", ["train", "sweep"])
def test_config_keys_keep_their_defaults(cli, release, command):
    today = dict(flat(yaml.safe_load(cli(command, "--cfg", "job")[1])))
    released = {key: value for key, value in flat(RELEASES[release][command]) if not key.startswith("loss.")}
    assert {key: today[key] for key in released} == released | {"annotation.labels": "auto"}  # as the changelog says


def released_choices():
    """Each choice of each group, with its keys from every release. A key whose value changed is set to its first."""
    choices = {}
    for release in RELEASES.values():
        for group, entries in release["groups"].items():
            for name, entry in entries.items():
                choices[group, name] = entry | choices.get((group, name), {})
    return [pytest.param(*choice, entry, id="=".join(choice)) for choice, entry in choices.items()]


@pytest.mark.parametrize(("group", "name", "entry"), released_choices())
@pytest.mark.slow
def test_every_key_of_every_choice_can_be_set(cli, group, name, entry):
    status, output, _ = cli("train", f"{group}={name}", *overrides(entry, f"{group}."), "--cfg", "job")
    assert status == 0
    assert entry.items() <= (yaml.safe_load(output).get(group) or {}).items()


def test_datasets_and_experiments(cli):
    assert "choose from" in (errors := cli("train", "dataset=absent")[2] + cli("sweep", "experiment=absent")[2])
    assert all(name in errors for shown in RELEASES.values() for name in shown["datasets"] + shown["experiments"])


@pytest.fixture
def old_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / "sweep_v1", tmp_path / "old"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    return read_csv("out/results.csv")


def test_an_old_output_folder_still_reports(cli, old_folder):
    assert cli("report", "out")[0] == 0
    assert read_csv("out/results.csv") == old_folder
    assert {"gdf", "mlknn k=3", "mlknn k=10"} <= {row["method"] for row in read_csv("out/report/tables.csv")}


@pytest.mark.slow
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


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))


@pytest.mark.parametrize("folder", ["stack", "lightning", "auto"])
def test_an_output_folder_of_train_reports(cli, stored, folder):
    assert cli("report", folder)[0] == 0
    assert read_csv(f"{folder}/results.csv") == read_csv(STORED / folder / "results.csv")


@pytest.mark.parametrize(("name", "expected"), json.loads((STORED / "scores.json").read_text()).items())
def test_weights_and_checkpoints_give_the_scores_they_gave(name, expected):
    rows = np.load(STORED / "toy.npz")["X"][:3]
    if name.endswith(".npz"):
        scores = FoldModel.load(STORED / name).scores(rows)
    else:
        scores = ComplementaryModule.load_from_checkpoint(STORED / name).eval()(torch.tensor(rows).float()).detach()
    np.testing.assert_allclose(scores, expected, atol=1e-5)


def test_checkpoints_resume(cli, stored):
    settings = "dataset=file", "dataset.path=toy.npz", "folds=2", "lr=0.1", "callbacks=default", "model=mlp"
    resumed = *settings, "model.hidden=[4]", "ckpt_path=lightning", "output_dir=more"
    assert "has trained for 3 epochs already" in cli("train", *resumed, "epochs=2")[2]
    assert cli("train", *resumed, "epochs=4")[0] == 0


def test_a_log_with_undos_skips_and_spot_checks_gives_the_same_replies_and_takes_more(stored):
    def opened():
        labels = EXAMPLES / "ticket_labels.csv"
        return Asker(EXAMPLES / "tickets.csv", id="ticket", label_file=labels, ignore="not_about", answers="log.csv")

    def replies(asker):
        data = asker._session.data
        return sorted((data.ids[r.row], data.labels[r.label], r.word, str(r.one_in)) for r in asker._session.replies)

    expected = sorted(tuple(row.values()) for row in read_csv("log_replies.csv"))
    with opened() as asker:
        assert replies(asker) == expected
        (question,) = asker.questions(1)
        asker.answer(question, True)
    with opened() as asker:
        assert replies(asker) == sorted([*expected, (question.id, question.label, "yes", str(question.one_in))])


def test_an_evaluation_keeps_its_keys_and_figures(cli):
    arguments = STORED / "models/auto.mlcll", EXAMPLES / "new_tickets.csv", "--true-labels", "about", "--best-f1"
    today = dict(flat(json.loads(cli("evaluate", *arguments, "--json")[1])))
    released = dict(flat(json.loads((STORED / "evaluation.json").read_text())))
    assert {key: today[key] for key in released} == pytest.approx(released, abs=1e-4)


def test_a_log_with_label_changes_and_names_gives_the_same_replies_and_takes_more(tmp_path):
    log = shutil.copy(THIRD / "log.csv", tmp_path)

    def opened():
        labels = THIRD / "labels.csv"
        return Asker(EXAMPLES / "tickets.csv", id="ticket", label_file=labels, ignore="not_about", answers=log)

    def replies(asker):
        data = asker._session.data
        return sorted(
            (data.ids[r.row], data.labels[r.label], r.word, str(r.one_in), r.source) for r in asker._session.replies
        )

    # That release counted three of them twice: one person's yeses under a label's earlier name and its later one.
    expected = sorted({tuple(row.values()) for row in read_csv(THIRD / "log_replies.csv")})
    expected.remove(("T193", "technical", "no", "0", "desk 1"))  # two people had each refused one part of it
    with opened() as asker:
        assert replies(asker) == expected
        (question,) = asker.questions(1)
        asker.answer(question, True, "desk 3")
    with opened() as asker:
        assert replies(asker) == sorted(
            [*expected, (question.id, question.label, "yes", str(question.one_in), "desk 3")]
        )


def test_a_file_of_guesses_gives_every_guess():
    keywords = {"label_file": EXAMPLES / "ticket_labels.csv", "ignore": "not_about", "guesses": THIRD / "guesses.csv"}
    tagger = Tagger.fit(EXAMPLES / "tickets.csv", id="ticket", **keywords)
    assert tagger.sources.judgements.to_dict() == {"stand-in": 37 * 4}


@pytest.mark.parametrize(
    ("model", "table", "tags", "tolerance"),
    [
        ("export", EXAMPLES / "new_tickets.csv", "export.csv", 0.02),  # 8 bits round otherwise on another processor
        ("models/answers.mlcll", THIRD / "long.csv", "long_tags.csv", 1e-3),
    ],
)
def test_an_export_and_long_texts_give_the_tags_they_gave(model, table, tags, tolerance):
    tagger, then = Tagger.load(THIRD / model), pandas.read_csv(THIRD / tags).fillna("")
    now = tagger.predict(table)
    np.testing.assert_allclose(now[list(tagger.labels)], then[list(tagger.labels)], atol=tolerance)
    assert now["labels"].tolist() == then["labels"].tolist()


def test_an_onnx_encoder_folder_gives_the_vectors_it_gave():
    vectors = json.loads((THIRD / "encoder_vectors.json").read_text())
    encoder = TextEncoder(str(THIRD / "encoder"), runtime="onnx")
    np.testing.assert_allclose(encoder.encode(list(vectors)), list(vectors.values()), atol=1e-4)
