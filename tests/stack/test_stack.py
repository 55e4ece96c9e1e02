import dataclasses

import numpy as np
import pytest
import torch
from helpers import clusters, marked
from scipy import sparse
from scipy.special import softmax

from mlcll import MlcllError, MlcllWarning
from mlcll.core.evidence import EvidenceTable
from mlcll.core.seeds import generator
from mlcll.core.tables import as_matrix, dense
from mlcll.datasets.folds import TrainingRows, make_folds
from mlcll.losses import BCE, CTL, GDF, LUW, MAE, ComRank
from mlcll.methods.gradient import GradientMethod
from mlcll.methods.mlcl import TransitionModule, _mark_cross_entropy
from mlcll.methods.nmcb import MixupModule
from mlcll.models.network import StackedNetwork
from mlcll.stack.batches import ResidentTable
from mlcll.stack.datamodule import StackDataModule
from mlcll.stack.module import Member, StackModule
from mlcll.stack.training import split_stack, train_stack
from mlcll.training.set_rule import SetRule
from mlcll.training.settings import Hardware, OptimizerSettings, TrainingSettings

DENSE = marked(clusters(90, n_labels=5), count=2)
SPARSE = EvidenceTable.of_marks(as_matrix(sparse.csr_array(DENSE.features)), DENSE.mask)
# With batches of 16, these take 6, 3 and 4 steps, so the last two are padded and then sit out.
GROUPS = [TrainingRows(np.arange(81), 11), TrainingRows(np.arange(50, 90), 12), TrainingRows(np.arange(64), 13)]
MEMBERS = [Member(loss, rate) for loss in (BCE(), MAE(), GDF(), LUW(), ComRank(), CTL()) for rate in (0.1, 0.01)]
SETTINGS = TrainingSettings(
    batch_size=16, epochs=4, optimizer=OptimizerSettings(milestones=(2, 3)), hardware=Hardware("cpu", precision=64)
)
both_tables = pytest.mark.parametrize("table", [DENSE, SPARSE], ids=["dense", "sparse"])


def changed(settings=SETTINGS, **hardware):
    return dataclasses.replace(settings, hardware=dataclasses.replace(settings.hardware, **hardware))


def trained(table, groups, members, settings, module=StackModule):
    return {(group, member): layers for group, member, layers in train_stack(table, groups, members, settings, module)}


def plain_fit(table, group, member, settings):
    """The reference: torch's own layers, optimizer and schedule, on the same start and batches."""
    start = StackedNetwork([8, *settings.hidden, 5], [group.seed], 1).member(0, 0)
    linears = [torch.nn.Linear(len(layer) - 1, layer.shape[1]).double() for layer in start]
    for linear, layer in zip(linears, start, strict=True):
        linear.load_state_dict({"weight": torch.tensor(layer[:-1].T), "bias": torch.tensor(layer[-1])})
    model = torch.nn.Sequential(*[part for linear in linears for part in (linear, torch.nn.ReLU())][:-1])
    options = {"lr": member.rate, "weight_decay": settings.weight_decay}
    if settings.optimizer.name == "adam":
        optimizer = torch.optim.Adam(model.parameters(), **options)
    else:
        optimizer = torch.optim.SGD(model.parameters(), momentum=0.9, **options)
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, settings.optimizer.milestones, 0.1)
    features = torch.tensor(dense(table.features)).double()
    mask = torch.tensor(table.mask)
    shuffler = generator(group.seed, "batches")
    for _ in range(settings.epochs):
        for rows in torch.tensor(shuffler.permutation(group.rows)).split(settings.batch_size):
            optimizer.zero_grad()
            member.loss(model(features[rows]), mask[rows]).mean().backward()
            optimizer.step()
        schedule.step()
    return [torch.vstack([linear.weight.T, linear.bias]).detach().numpy() for linear in linears]


def assert_same(first, second):
    for one, other in zip(first, second, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-7, atol=1e-10)


@both_tables
@pytest.mark.parametrize(
    "settings",
    [
        SETTINGS,
        dataclasses.replace(SETTINGS, hidden=(6,)),
        dataclasses.replace(SETTINGS, optimizer=OptimizerSettings("adam", milestones=(2,))),
    ],
    ids=["linear", "mlp", "adam"],
)
def test_each_member_equals_a_plain_torch_fit(table, settings):
    results = trained(table, GROUPS, MEMBERS, settings)
    assert len(results) == len(GROUPS) * len(MEMBERS)
    for (group, member), layers in results.items():
        assert_same(layers, plain_fit(table, GROUPS[group], MEMBERS[member], settings))


@both_tables
@pytest.mark.parametrize("module", [StackModule, MixupModule, TransitionModule])
def test_a_memory_budget_splits_the_stack_and_changes_nothing(table, module):
    tight = changed(memory_gib=1e-9)
    members = MEMBERS[4:6]
    assert len(split_stack(table, 3, 2, SETTINGS)) == 1
    assert len(split_stack(table, 3, 2, tight)) == 6
    whole, parts = (trained(table, GROUPS, members, settings, module) for settings in (SETTINGS, tight))
    assert whole.keys() == parts.keys()
    for key in whole:
        assert_same(whole[key], parts[key])


def test_a_diverged_member_is_reported_and_harms_no_other():
    folds = [fold.train for fold in make_folds(90, 2, 0)]
    alone = GradientMethod(GDF(), SetRule(), dataclasses.replace(SETTINGS, rates=[0.1]))
    beside = GradientMethod(GDF(), SetRule(), dataclasses.replace(SETTINGS, rates=[1e200, 0.1]))
    with pytest.warns(MlcllWarning, match=r"diverged at lr=1e\+200 in 2 of 2 folds"):
        survivors = list(beside.fit_folds(DENSE, folds))
    for survivor, expected in zip(survivors, alone.fit_folds(DENSE, folds), strict=True):
        assert_same(survivor.layers, expected.layers)
    with pytest.raises(MlcllError, match="diverged"):
        GradientMethod(GDF(), SetRule(), dataclasses.replace(SETTINGS, rates=[1e200])).fit(DENSE, 0)


def test_selection_prefers_the_rate_that_learns():
    method = GradientMethod(GDF(), SetRule(), dataclasses.replace(SETTINGS, rates=[1e-9, 0.05]))
    assert method.fit(marked(clusters(1000)), 0).rate == 0.05


def test_a_loss_that_reduces_is_refused():
    with pytest.raises(MlcllError, match="one value a row"):
        trained(DENSE, GROUPS, [Member(lambda logits, mask: logits.mean(), 0.1)], SETTINGS)


def test_the_gpu_gather_equals_the_cpu_gather():
    tables = (ResidentTable(SPARSE, torch.device("cpu"), torch.float64, is_host) for is_host in (False, True))
    ours, expected = (table.batch(next(table.divided([group.rows for group in GROUPS], 99))).inputs for table in tables)
    weight = torch.rand(3, 9, 2, 5, dtype=torch.float64)
    torch.testing.assert_close(ours.times(weight), logits := expected.times(weight))
    torch.testing.assert_close(ours.transposed_times(logits), expected.transposed_times(logits))


@both_tables
@pytest.mark.parametrize("module_type", [StackModule, MixupModule, TransitionModule])
@pytest.mark.parametrize("settings", [SETTINGS, dataclasses.replace(SETTINGS, hidden=(6,))], ids=["linear", "mlp"])
def test_a_step_stays_on_the_device_and_never_reads_from_it(table, module_type, settings):
    # Meta tensors hold no values: .item(), a copy to the host or a data-dependent shape raises.
    data = StackDataModule(table, GROUPS, 48, precision=64)  # two steps, with padding and a group that sits out
    module = module_type(data, MEMBERS, settings).double().to("meta")
    data.device = torch.device("meta")
    module.configure_optimizers()
    module.training_step(data, 0)
    batch = data.resident.batch(next(data.epoch()))
    assert {tensor.device.type for tensor in (batch.mask, batch.weights, module.network.layers[0])} == {"meta"}


@both_tables
def test_nmcb_objective_follows_its_definition(table, monkeypatch):
    monkeypatch.setattr(MixupModule, "current_epoch", 50)
    data = StackDataModule(table, GROUPS[:1], precision=64)
    data.setup("fit")
    module = MixupModule(data, [Member(GDF(), 0.1)], SETTINGS).double()
    rows = np.arange(10)
    batch = next(data.in_batches([rows], 10))
    (t,), (partner,) = module.draw_mixing(batch)
    x = torch.tensor(dense(table.features)[:81]).double()
    b = torch.tensor(~table.mask[rows]).double()
    u = ((x - x.amin(0)) / (x.amax(0) - x.amin(0)))[rows]
    w = module.network.layers[0][0, :, 0]
    a = module.label_map[0, :, 0]
    gap = ((t * u + (1 - t) * u[partner]) @ w[:-1] + w[-1]).sigmoid() - (
        (t * b + (1 - t) * b[partner]) @ a[:-1] + a[-1]
    ).sigmoid()
    expected = GDF()(x[rows] @ w[:-1] + w[-1], 1 - b) + 0.25 * gap.square().mean(1)
    torch.testing.assert_close(module.objective(batch)[0, 0], expected)


def test_mlcl_transition_follows_its_definition_under_uneven_marks():
    table = marked(clusters(90, n_labels=5), favour=5)
    member = Member(_mark_cross_entropy, 0.5)
    x = np.c_[table.features, np.ones(90)][GROUPS[1].rows]
    mask = table.mask[GROUPS[1].rows]
    each_epoch = [plain_fit(table, GROUPS[1], member, dataclasses.replace(SETTINGS, epochs=n))[0] for n in (1, 2, 3, 4)]
    hits = [mask[np.arange(40), (x @ weight).argmax(1)].sum() for weight in each_epoch]
    assert np.argmax(hits) < 3, "the best epoch must not be the last, or keeping it goes untested"
    chances = softmax(x @ each_epoch[np.argmax(hits)], axis=1)

    def per_candidate(values):
        return np.array([values[~mask[:, k]].mean(0) for k in range(5)])

    def off_diagonal(matrix):
        np.fill_diagonal(matrix, 0)
        return matrix / matrix.sum(1, keepdims=True)

    expected = off_diagonal(off_diagonal(per_candidate(chances)) @ per_candidate(~mask).T)
    module = TransitionModule(StackDataModule(table, GROUPS, 16, precision=64), [member], SETTINGS)
    np.testing.assert_allclose(module.transition[1, 0], expected, atol=1e-9)


@both_tables
def test_an_epoch_holds_each_of_a_groups_rows_once_with_its_own_marks(table):
    data = StackDataModule(table, GROUPS, 16, precision=64)
    identity = torch.eye(9).double()[:, None].repeat(3, 1, 1, 1)
    epochs = []
    for _ in range(2):
        batches = map(data.resident.batch, data.epoch())
        parts = [(torch.cat([b.inputs.times(identity), b.mask], -1), b.weights > 0) for b in batches]
        epochs.append([torch.cat([lines[g][real[g]] for lines, real in parts]).tolist() for g in range(3)])
    whole = np.c_[dense(table.features), np.ones(90), table.mask]
    for group, first, second in zip(GROUPS, *epochs, strict=True):
        assert sorted(first) == sorted(second) == sorted(whole[group.rows].tolist())
        assert first != second


def test_a_model_too_large_for_the_machine_is_refused_before_allocating():
    table = EvidenceTable.of_marks(sparse.csr_array((2, 50_000_000)), np.ones((2, 100_000), dtype=bool))
    with pytest.raises(MlcllError, match="more than this machine has"):
        split_stack(table, 1, 1, SETTINGS)
