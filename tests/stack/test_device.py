"""The path that a GPU takes, run on the CPU and on torch's meta device."""

import dataclasses
from collections import Counter

import numpy as np
import pytest
import torch
from helpers import clusters, marked
from scipy import sparse
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from mlcll import MlcllWarning
from mlcll.core.evidence import EvidenceTable
from mlcll.core.tables import as_matrix
from mlcll.datasets.folds import make_folds
from mlcll.experiment.curves import CurveRecorder
from mlcll.losses import BCE, GDF, LLR, LUW, MAE
from mlcll.stack import module, training
from mlcll.stack.datamodule import StackDataModule
from mlcll.stack.graphs import CapturedSteps
from mlcll.stack.module import Member, StackModule
from mlcll.stack.training import train_stack
from mlcll.store import Store
from mlcll.training.set_rule import SetRule
from mlcll.training.settings import Hardware, OptimizerSettings, TrainingSettings

TRUTH = clusters(205, n_labels=5)
DENSE = marked(TRUTH)
SOME_CELLS = np.random.default_rng(0).random(DENSE.features.shape) < 0.4
SPARSE = EvidenceTable.of_marks(as_matrix(sparse.csr_array(DENSE.features * SOME_CELLS)), DENSE.mask)
FOLDS = make_folds(205, 10, 0)  # of 184 and 185 training rows, so half of them sit out each epoch's fifth step
SETTINGS = TrainingSettings(
    batch_size=46, epochs=3, optimizer=OptimizerSettings(milestones=(2,)), hardware=Hardware("cpu")
)
VARIANTS = {
    "linear": SETTINGS,
    "mlp": dataclasses.replace(SETTINGS, hidden=(6,)),
    "adam": dataclasses.replace(SETTINGS, optimizer=OptimizerSettings("adam", milestones=(2,))),
}
both_tables = pytest.mark.parametrize("table", [DENSE, SPARSE], ids=["dense", "sparse"])
all_variants = pytest.mark.parametrize("settings", VARIANTS.values(), ids=VARIANTS)


def grid(rates=(0.1, 0.01, 0.001)):
    return [Member(loss, rate) for loss in (BCE(), MAE(), GDF(), LUW()) for rate in rates]


def recorder_of(folds, members, on_epochs=lambda *_: None):
    rules = [SetRule(("minmax", "sigmoid", "raw")[index % 3], 0.6) for index in range(len(members))]
    return CurveRecorder(TRUTH.labels, [fold.test for fold in folds], rules, SETTINGS.epochs, on_epochs)


def outcome(table, settings, members=None):
    members = members or grid()
    recorder = recorder_of(FOLDS, members)
    trained = train_stack(table, [fold.train for fold in FOLDS], members, settings, watcher=recorder)
    return np.concatenate([layer.ravel() for *_, layers in trained for layer in layers]), recorder.values


def assert_alike(ours, expected):
    np.testing.assert_allclose(ours[0], expected[0], atol=2e-5, equal_nan=False)
    # Rounding may swap two labels of a row, or carry one over the threshold.
    assert np.isclose(ours[1], expected[1], atol=1e-4).mean() > 0.995


class Operations(TorchDispatchMode):
    """Every operation, with its arguments and result."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result = operation(*arguments, **(options or {}))
        self.calls.append((operation, arguments, options or {}, result))
        return result

    @property
    def reads(self):
        def devices(values):
            return {value.device.type for value in tree_leaves(values) if isinstance(value, torch.Tensor)}

        return [call[0] for call in self.calls if "meta" in devices(call[1:3]) and devices(call[3]) != {"meta"}]

    def replay(self):
        """As a CUDA graph does: the same operations on the same memory, and none of the Python between them."""
        made = {}

        def current(value):
            return made.get(id(value), value)

        for operation, *given, result in self.calls:
            arguments, options = tree_map(current, tuple(given))
            with torch.no_grad():
                again = operation(*arguments, **options)
            made |= {id(old): new for old, new in zip(tree_leaves(result), tree_leaves(again), strict=True)}


@pytest.fixture
def as_on_a_device(monkeypatch):
    """Call it, and the CPU takes the device's path from then on. It gives the list of graphs that get captured."""

    def switch(spoil=lambda graph: None):
        def capture(work):
            with Operations() as graph:
                work()
            spoil(graph)
            graphs.append(graph)
            return graph.replay

        graphs = []
        monkeypatch.setattr(StackDataModule, "is_host", False)
        monkeypatch.setattr(training, "can_fuse", lambda *_: False)
        monkeypatch.setattr(module, "capture_on", lambda device: capture)
        return graphs

    return switch


def operations_of_an_epoch(table, settings, folds, members):
    data = StackDataModule(table, [fold.train for fold in folds], batch_size=100)
    stack = StackModule(data, members, settings).to("meta")
    recorder = recorder_of(folds, members)
    data.device = torch.device("meta")
    stack.configure_optimizers()
    for _ in range(2):  # the first also puts the table on the device
        with Operations() as operations:
            stack.training_step(data, 0)
            stack.measure(data, [fold.train.rows for fold in folds], recorder.rows)
    return operations


@both_tables
@all_variants
def test_an_epoch_takes_the_same_operations_for_4_and_120_models_and_reads_nothing(table, settings):
    few = operations_of_an_epoch(table, settings, FOLDS[:1], grid([0.1]))
    many = operations_of_an_epoch(table, settings, FOLDS, grid())
    # A view launches nothing.
    work = [Counter(call[0] for call in epoch.calls if not call[0].is_view) for epoch in (few, many)]
    assert work[0] == work[1]
    assert work[0].total() > 100
    assert few.reads == many.reads == []


@both_tables
@all_variants
@pytest.mark.filterwarnings("error::mlcll.MlcllWarning")
def test_replayed_steps_give_the_weights_and_curves_of_the_cpu(table, settings, as_on_a_device):
    expected = outcome(table, settings)  # from the kernel, for the linear model
    graphs = as_on_a_device()
    assert_alike(outcome(table, settings), expected)
    assert 2 <= len(graphs) <= (2 if table is DENSE else 4)


def refuse(graph):
    raise RuntimeError("operation not permitted when stream is capturing\nmore")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [(refuse, r"\(operation not permitted .* capturing\)"), (lambda g: g.calls.pop(), "other weights")],
)
def test_a_capture_that_fails_or_differs_leaves_plain_steps_and_one_message(spoil, cause, as_on_a_device):
    expected = outcome(DENSE, SETTINGS)
    as_on_a_device(spoil)
    with pytest.warns(MlcllWarning, match=cause) as caught:
        assert_alike(outcome(DENSE, SETTINGS), expected)
    assert sum(issubclass(warning.category, MlcllWarning) for warning in caught) == 1


@pytest.mark.filterwarnings("error::mlcll.MlcllWarning")
def test_a_model_that_diverges_does_not_fail_the_capture(as_on_a_device):
    as_on_a_device()
    _, curves = outcome(DENSE, SETTINGS, [Member(GDF(), 1e30), Member(GDF(), 0.1)])
    assert np.isnan(curves[:, 0, :, -1]).all()
    assert np.isfinite(curves[:, 1]).all()


@pytest.mark.parametrize("loss", [LLR(), lambda logits, mask: GDF()(logits, mask)], ids=["by epoch", "a user's"])
def test_code_that_may_change_between_steps_is_not_captured(loss, as_on_a_device):
    graphs = as_on_a_device()
    assert np.isfinite(outcome(DENSE, SETTINGS, [Member(loss, 0.1)])[1]).all()
    assert not graphs


@pytest.mark.gpu
@both_tables
@all_variants
@pytest.mark.filterwarnings("error::mlcll.MlcllWarning")
def test_cuda_graphs_give_the_weights_and_curves_of_the_cpu(table, settings, monkeypatch):
    replays = []
    replay = CapturedSteps._replay
    monkeypatch.setattr(CapturedSteps, "_replay", lambda *given: replays.append(replay(*given)))
    assert_alike(outcome(table, dataclasses.replace(settings, hardware=Hardware("gpu"))), outcome(table, settings))
    assert len(replays) == 5 * settings.epochs


@pytest.mark.gpu
@both_tables
def test_an_epochs_training_never_waits_for_the_gpu(table):
    data = StackDataModule(table, [fold.train for fold in FOLDS], batch_size=64)
    stack = StackModule(data, grid(), SETTINGS).cuda()
    recorder = recorder_of(FOLDS, grid())
    data.device = torch.device("cuda")
    stack.configure_optimizers()
    try:
        for epoch in range(3):
            torch.cuda.set_sync_debug_mode("error" if epoch == 2 else "default")
            stack.training_step(data, 0)
            measured = stack.measure(data, [fold.train.rows for fold in FOLDS], recorder.rows)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(values.isfinite().all() for values in measured)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "setting", ["loss=gdf", "loss=gdf engine=lightning", "method=mlcl", "method=nmcb", "loss=gdf model=mlp"]
)
def test_the_command_gives_the_cpus_precision(setting, cli, tmp_path):
    def precision(trainer):
        folder = tmp_path / trainer
        common = "folds=2", "epochs=5", "lr=0.01", f"trainer={trainer}", f"output_dir={folder}"
        assert cli("train", *setting.split(), *common)[0] == 0
        return np.mean([fold["average_precision"] for record in Store(folder).records() for fold in record.folds])

    assert precision("gpu") == pytest.approx(precision("cpu"), abs=0.01)
