"""The module and its data, under an ordinary Trainer."""

import json
import os
import re
import runpy
import signal
import sys
from functools import partial

import numpy as np
import pytest
import torch
from helpers import EXAMPLES, FIXTURES, ROOT, clusters, python, saved
from hypothesis import given
from hypothesis import strategies as st
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from scipy import sparse
from torch import nn
from torch.utils.data import TensorDataset

from mlcll import MlcllError
from mlcll.datasets.annotation import Annotation
from mlcll.datasets.folds import make_folds
from mlcll.lightning import ComplementaryDataModule, ComplementaryModule
from mlcll.lightning.loading import Batches, Part, ShuffledBatches
from mlcll.losses import CTL, GDF, PBCE
from mlcll.metrics.formulas import all_metrics, label_average_precision, mark_exposure
from mlcll.training.set_rule import SetRule

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore:.*LeafSpec")
TABLE = clusters(150)
X = TABLE.features
Y = TABLE.labels
MARKS = Annotation().draw(Y, 0)


def trainer(epochs=3, **more):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
    return Trainer(max_epochs=epochs, **quiet | {"enable_checkpointing": "callbacks" in more} | more)


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Dropout(0.2), nn.Linear(16, 4))


def toy(labels=Y, **more):
    return ComplementaryDataModule((X, labels), **{"folds": 3, "batch_size": 32} | more)


def weights(module):
    return torch.cat([value.flatten() for value in module.state_dict().values()])


def joined(loader):
    return [torch.cat(parts).numpy() for parts in zip(*loader, strict=True)]


def test_a_seed_gives_the_marks_and_folds_of_train_py():
    data = toy(fold=1, seed=4, validation=0)
    fold = make_folds(150, 3, 4)[1]
    marks = {row.tobytes(): mask.tolist() for row, mask in zip(X, Annotation().draw(Y, 4), strict=True)}
    inputs, targets = joined(data.train_dataloader())
    assert sorted(map(bytes, inputs)) == sorted(row.tobytes() for row in X[fold.train.rows])
    assert targets.tolist() == [marks[row.tobytes()] for row in inputs]
    assert [part.tolist() for part in joined(data.test_dataloader())] == [X[fold.test].tolist(), Y[fold.test].tolist()]
    assert (data.num_features, data.num_labels) == (8, 4)


def test_equal_rows_stay_on_one_side_of_every_split():
    data = ComplementaryDataModule((np.tile(X, (2, 1)), np.tile(Y, (2, 1))), folds=3)
    loaders = data.train_dataloader(), data.val_dataloader(), data.test_dataloader()
    assert sum(len(set(map(bytes, joined(loader)[0]))) for loader in loaders) == len(X)


def test_scrambling_the_true_labels_of_training_rows_changes_no_weight(monkeypatch):
    monkeypatch.setattr(Annotation, "draw", lambda *_: MARKS)
    scrambled = Y.copy()
    rows = make_folds(150, 3, 0)[0].train.rows
    scrambled[rows] = np.random.default_rng(0).permutation(Y[rows])
    modules = []
    for labels in (Y, scrambled):
        modules.append(ComplementaryModule(network(), lr=0.1))
        trainer().fit(modules[-1], toy(labels))
    assert torch.equal(*map(weights, modules))
    assert not torch.equal(weights(modules[0]), weights(network()))


def test_the_logged_metrics_are_the_formulas_over_all_rows():
    module = ComplementaryModule(network(), lr=0.1)
    data = toy()
    run = trainer()
    run.fit(module, data)
    logged = {name: float(value) for name, value in run.callback_metrics.items()}
    logged |= run.test(module, data, verbose=False)[0]
    held, marks = joined(data.val_dataloader())
    unseen, truth = joined(data.test_dataloader())
    held, scores = (module.eval()(torch.tensor(rows)).detach() for rows in (held, unseen))
    expected = all_metrics(scores.numpy(), SetRule()(scores.numpy()), truth)
    expected["label_average_precision"] = label_average_precision(scores.numpy(), truth)
    assert logged.pop("train/loss") > 0
    assert logged == pytest.approx(
        {f"test/{name}": value for name, value in expected.items()}
        | {
            "val/mark_rank": mark_exposure(held.numpy(), marks).mean(),
            "val/loss": GDF()(held, torch.tensor(marks)).mean().item(),
        },
        rel=1e-5,
    )
    assert torch.allclose(torch.cat(run.predict(module, data)), scores, atol=1e-6)


class Crash(Callback):
    def on_train_batch_end(self, trainer, *_):
        if trainer.global_step == 8:
            raise RuntimeError("crash")


@pytest.mark.parametrize(
    ("saving", "workers"),
    [
        ({}, 0),
        ({}, 1),
        ({"every_n_train_steps": 7}, 0),
        ({"every_n_train_steps": 6}, 0),
        ({"monitor": "val/loss", "save_on_train_epoch_end": False}, 0),
    ],
)
def test_a_broken_run_resumes_to_the_weights_of_an_unbroken_one(tmp_path, saving, workers):
    def fit(*callbacks, **more):
        schedule = partial(torch.optim.lr_scheduler.StepLR, step_size=1, gamma=0.7)
        module = ComplementaryModule(network(), lr=0.01, optimizer=torch.optim.AdamW, scheduler=schedule)
        trainer(5, callbacks=[*callbacks], enable_checkpointing=bool(callbacks)).fit(
            module, toy(num_workers=workers), **more
        )
        return weights(module)

    with pytest.raises(RuntimeError, match="crash"):
        fit(Crash(), ModelCheckpoint(tmp_path, **saving))
    (path,) = tmp_path.glob("*.ckpt")
    assert torch.equal(fit(ckpt_path=path, weights_only=True), fit())


class Tilted(nn.Module):
    def __init__(self):
        super().__init__()
        self.tilt = nn.Parameter(torch.zeros(4))

    def forward(self, logits, mask):
        return GDF()(logits + self.tilt, mask)


def test_a_checkpoint_loads_with_no_pickle(tmp_path):
    for name, loss in (("ours", CTL(np.float64(0.2))), ("users", Tilted())):
        module = ComplementaryModule(network(), loss, lr=np.float64(0.1), threshold=0.6)
        run = trainer(1)
        run.fit(module, toy())
        run.save_checkpoint(tmp_path / name)
        passed = {"loss": Tilted()} if name == "users" else {}
        loaded = ComplementaryModule.load_from_checkpoint(tmp_path / name, weights_only=True, **passed)
        assert torch.equal(weights(loaded), weights(module))
        assert (loaded.hparams["threshold"], type(loaded.loss)) == (0.6, type(loss))
        assert loaded.loss.tilt.any() if passed else loaded.loss.cutoff == 0.2
    checkpoint = torch.load(tmp_path / "ours", weights_only=True)
    checkpoint["hyper_parameters"]["net"] = {"own": "Net"}
    torch.save(checkpoint, tmp_path / "own_net")
    with pytest.raises(MlcllError, match="cannot make Net; pass net="):
        ComplementaryModule.load_from_checkpoint(tmp_path / "own_net")
    torch.save(checkpoint | {"mlcll": {"version": 99}}, tmp_path / "newer")
    with pytest.raises(MlcllError, match="version 99"):
        ComplementaryModule.load_from_checkpoint(tmp_path / "newer", net=network())


class Touch:
    """Unpickling it makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.filterwarnings("ignore:.*TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD")
def test_a_checkpoint_that_holds_code_is_refused(tmp_path, monkeypatch):
    checkpoint = torch.load(FIXTURES / "weights_v1/module.ckpt", weights_only=True)
    torch.save(checkpoint | {"extra": Touch(ran := tmp_path / "ran")}, path := tmp_path / "bad.ckpt")
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")  # then torch's default is unsafe, as it is for a URL
    for kind in (ComplementaryModule, ComplementaryDataModule):
        with pytest.raises(MlcllError, match="could run code"):
            kind.load_from_checkpoint(path)
    with pytest.raises(MlcllError, match="could run code"):
        trainer(1).fit(ComplementaryModule(network()), toy(), ckpt_path=path)
    assert not ran.exists()
    ComplementaryModule.load_from_checkpoint(path, weights_only=False)
    assert ran.exists()


def test_a_version_1_checkpoint_gives_the_same_scores():
    module = ComplementaryModule.load_from_checkpoint(FIXTURES / "weights_v1/module.ckpt", weights_only=True)
    expected = json.loads((FIXTURES / "weights_v1/scores.json").read_text())["module.ckpt"]
    np.testing.assert_allclose(module.eval()(torch.ones(1, 8)).detach()[0], expected, rtol=1e-5)


class Keywords(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(8, 4)

    def forward(self, values):
        return self.layer(values)


SOURCES = {
    "bf16": lambda: toy(),
    "questions": lambda: toy(annotation={"name": "questions", "count": 2}),
    "scaled": lambda: ComplementaryDataModule((X * 1e4 + 1e6, Y), folds=3, scaling="standard", batch_size=32),
    "labelled dataset": lambda: ComplementaryDataModule(TensorDataset(*map(torch.tensor, (X, Y))), batch_size=32),
    "sparse": lambda: ComplementaryDataModule.from_arrays(sparse.csr_matrix(X), MARKS, test=(X, Y), batch_size=32),
    "label a row": lambda: ComplementaryDataModule.from_arrays(
        X.astype(float), np.array(list("abcd"))[MARKS.argmax(1)], test=(X, Y), validation=0, batch_size=32
    ),
    "answers": lambda: ComplementaryDataModule.from_arrays(
        X, answers=np.where(np.random.default_rng(0).random(Y.shape) < 0.4, Y, np.nan), test=(X, Y), batch_size=32
    ),
    "dicts": lambda: ComplementaryDataModule.from_dataset(
        [({"values": x}, mask * (row % 7 > 0)) for row, (x, mask) in enumerate(zip(X, MARKS, strict=True))],
        test=[({"values": x}, y) for x, y in zip(X, Y, strict=True)],
        batch_size=32,
    ),
}


@pytest.mark.parametrize("source", SOURCES)
def test_every_kind_of_data_trains(source):
    torch.manual_seed(0)
    data = SOURCES[source]()
    run = trainer(8, precision="bf16-mixed" if source == "bf16" else 32)
    module = ComplementaryModule(Keywords(), PBCE() if data.evidence_kind == "answers" else GDF(), lr=0.05)
    run.fit(module, data)
    assert run.test(module, data, verbose=False)[0]["test/average_precision"] > 0.75  # chance is 0.56


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: toy(fold=3), "from 0 to 2"),
        (lambda: toy(annotation={"cont": 2}), "annotation has the settings"),
        (lambda: ComplementaryDataModule("yeats"), "unknown dataset"),
        (lambda: ComplementaryDataModule((X, Y[1:])), "150 rows of 0 and 1"),
        (lambda: ComplementaryDataModule.from_arrays(X * np.nan, MARKS), "finite"),
        (lambda: ComplementaryDataModule.from_arrays(X, answers=MARKS * -1), "1 for yes"),
        (lambda: ComplementaryDataModule.from_arrays(X, MARKS).test_dataloader(), "no test rows"),
        (lambda: trainer().fit(ComplementaryModule(network()), toy(annotation="questions")), "use PBCE"),
        (lambda: trainer().fit(ComplementaryModule(network(), PBCE()), toy()), "holds marks"),
        (lambda: trainer().fit(ComplementaryModule(nn.Linear(8, 5)), toy()), "logits of shape"),
    ],
)
def test_a_mistake_is_named(make, message):
    with pytest.raises(MlcllError, match=message):
        make()


@given(st.integers(1, 40), st.integers(1, 12), st.integers(1, 5))
def test_processes_share_rows_exactly_and_step_together(n_rows, size, processes):
    part = Part(X, np.arange(n_rows))
    scored = [list(Batches(part, size, rank, processes)) for rank in range(processes)]
    assert sorted(row for batches in scored for batch in batches for row in batch) == list(range(n_rows))
    trained = [list(ShuffledBatches(part, size, rank, processes, 0, lambda: (2, 0))) for rank in range(processes)]
    assert {row for batches in trained for batch in batches for row in batch} == set(range(n_rows))
    assert all(len(batch) for batches in trained for batch in batches)
    assert {len(batches) for batches in scored + trained} == {-(-n_rows // size)}


def test_sigterm_ends_a_run_with_a_failing_status():
    class Stop(Callback):
        def on_train_batch_end(self, *_):
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(SystemExit) as stop:
        trainer(callbacks=[Stop()], enable_checkpointing=False).fit(ComplementaryModule(network()), toy())
    assert stop.value.code == 143


TWO_PROCESSES = """
import json, numpy as np, torch
from helpers import clusters
from lightning import Trainer
from mlcll.lightning import ComplementaryDataModule, ComplementaryModule

table, metrics = clusters(), []
X, Y = table.features, table.labels
marks = np.eye(4, dtype=bool)[Y.argmin(1)]
for more in ({"devices": 2, "strategy": "ddp_fork"}, {"devices": 1}):
    torch.manual_seed(0)
    module = ComplementaryModule(torch.nn.Linear(8, 4), lr=0.05)
    trainer = Trainer(max_epochs=2, accelerator="cpu", logger=False, enable_checkpointing=False, **more)
    trainer.fit(module, ComplementaryDataModule.from_arrays(X[:73], marks[:73], validation=0.23, batch_size=16))
    metrics.append({name: float(value) for name, value in trainer.callback_metrics.items()})
    for rows in (33, 1):  # one process has a row more, or the only one
        data = ComplementaryDataModule.from_arrays(X, marks, test=(X[-rows:], Y[-rows:]), batch_size=16)
        metrics[-1] |= {f"{rows} {name}": value for name, value in trainer.test(module, data)[0].items()}
print("\\n" + json.dumps(metrics))
"""


@pytest.mark.slow
def test_two_processes_give_the_metrics_of_one():
    loopback = {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    env = (
        os.environ
        | loopback
        | {"PYTHONPATH": os.pathsep.join(map(str, (ROOT, ROOT / "tests"))), "OMP_NUM_THREADS": "1"}
    )
    two, one = json.loads(python("-c", TWO_PROCESSES, env=env, timeout=300).stdout.splitlines()[-1])
    assert len(one) == 3 + 2 * 8
    assert two == pytest.approx(one, abs=1e-5, nan_ok=True)


def documented(page):
    return re.search(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)[1]


def test_the_script_in_the_docs_trains_reloads_and_tests(real, tmp_path, monkeypatch):
    real("yeast")
    monkeypatch.chdir(tmp_path)
    script = documented("lightning.md")
    names = {}
    torch.manual_seed(0)
    exec(script, names)
    assert len(script.splitlines()) <= 15
    assert names["trainer"].current_epoch < 100
    assert names["metrics"]["test/average_precision"] > 0.65


def test_kept_weights_load_as_the_docs_say(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cli("train", *saved(tmp_path), "epochs=2", "max_folds=1", "output_dir=outputs/kept")[0] == 0
    exec(documented("training.md"), names := {})
    assert (names["scores"].shape, names["sets"].dtype) == ((2, 4), bool)


def test_the_fine_tuning_example_trains_a_transformers_network(tmp_path, monkeypatch):
    transformers = pytest.importorskip("transformers")
    tiny = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[32], depths=[1], layer_type="basic")
    transformers.ResNetForImageClassification(tiny).save_pretrained(tmp_path)
    results = []
    test = Trainer.test
    monkeypatch.setattr(Trainer, "test", lambda *given: results.extend(test(*given)))
    monkeypatch.setattr(sys, "argv", ["fine_tune.py", f"--backbone={tmp_path}", "--rows=256", "--epochs=2"])
    runpy.run_path(str(EXAMPLES / "fine_tune.py"), run_name="__main__")
    before, after = results
    assert after["test/hamming_loss"] != before["test/hamming_loss"]
