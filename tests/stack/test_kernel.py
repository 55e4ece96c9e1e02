import dataclasses
import os
import shutil
import threading

import numpy as np
import pytest
import torch
from helpers import ROOT, clusters, marked, python
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import sparse

from mlcll import MlcllWarning
from mlcll.core.evidence import Evidence, EvidenceTable
from mlcll.core.tables import as_matrix
from mlcll.datasets.folds import TrainingRows
from mlcll.experiment.curves import CurveRecorder
from mlcll.losses import AN, ANLS, BCE, CTL, EM, EPR, GDF, LUW, MAE, PBCE, WAN, ComRank
from mlcll.methods.gradient import GradientMethod
from mlcll.metrics.formulas import all_metrics, label_average_precision
from mlcll.stack import fused
from mlcll.stack.fused import can_fuse, has_formula
from mlcll.stack.module import Member
from mlcll.stack.training import train_stack
from mlcll.training.set_rule import SetRule
from mlcll.training.settings import Hardware, OptimizerSettings, TrainingSettings

MARK_LOSSES = [BCE(), MAE(), GDF(), LUW(), ComRank(), CTL(0.6)]
SETTINGS = TrainingSettings(epochs=3, optimizer=OptimizerSettings(milestones=(2,)), hardware=Hardware("cpu"))
PLAIN = Hardware("cpu", precision=64, closed_form=False)
TABLE = marked(clusters(200))
ROWS = [TrainingRows(np.arange(200), seed) for seed in range(4)]


class Notes:
    def __init__(self, rows):
        self.rows = rows
        self.seen = {}
        self.threads = set()

    def publish(self):
        pass

    def observe(self, group, members, epoch, loss, logits):
        self.seen[group, epoch] = np.append(logits, loss)
        self.threads.add(threading.get_ident())


def weights(table, groups, members, settings, watcher=None):
    return np.array([layers[0] for *_, layers in train_stack(table, groups, members, settings, watcher=watcher)])


@given(
    seed=st.integers(0, 99),
    n_features=st.sampled_from([1, 6, 131]),
    n_labels=st.sampled_from([3, 8, 16, 17, 35]),
    density=st.sampled_from([None, 0.02, 0.3]),
    batch_size=st.sampled_from([7, 64, 70, 1000]),
    losses=st.lists(st.sampled_from(MARK_LOSSES[:5]), min_size=1, max_size=4) | st.just([PBCE()]),
    momentum=st.sampled_from([0, 0.9]),
    decay=st.sampled_from([0, 0.05]),
)
@example(seed=0, n_features=6, n_labels=17, density=0.3, batch_size=64, losses=MARK_LOSSES, momentum=0.9, decay=0.05)
def test_the_kernel_trains_and_reports_like_autograd(
    seed, n_features, n_labels, density, batch_size, losses, momentum, decay
):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(150, n_features)) / n_features**0.5
    if density:
        features = sparse.csr_array(features * (rng.random(features.shape) < density))
    cells = rng.random((150, n_labels)).argsort(1) < rng.integers(1, n_labels + 1, (150, 1))
    yes, no = rng.integers(3, size=(2, *cells.shape)) * cells
    table = EvidenceTable(
        as_matrix(features), Evidence.of(yes=yes, no=no) if PBCE in map(type, losses) else Evidence.of(cells)
    )
    groups = [TrainingRows(np.arange(150), 1), TrainingRows(np.arange(60, 131), 2)]
    members = [Member(loss, 0.1 / (1 + index) / n_labels) for index, loss in enumerate(losses)]
    optimizer = OptimizerSettings(momentum=momentum, milestones=(2,))
    settings = dataclasses.replace(SETTINGS, batch_size=batch_size, weight_decay=decay, optimizer=optimizer)
    assert can_fuse(members, settings, n_labels)
    ours, plain = (Notes([np.arange(5, 72)]) for _ in range(2))
    expected = weights(table, groups, members, dataclasses.replace(settings, hardware=PLAIN), plain)
    np.testing.assert_allclose(weights(table, groups, members, settings, ours), expected, atol=1e-5)
    assert ours.seen.keys() == plain.seen.keys() == {(0, 0), (0, 1), (0, 2)}
    for key, values in plain.seen.items():
        np.testing.assert_allclose(ours.seen[key], values, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_loss_of_the_whole_batch_trains_in_the_kernel_like_autograd(form):
    table = EvidenceTable(as_matrix(form(TABLE.features)), Evidence.of(named=TABLE.mask))
    members = [Member(AN(), 0.1), Member(EPR(1.2), 0.5)]
    settings = dataclasses.replace(SETTINGS, batch_size=150)
    assert can_fuse(members, settings, 4)
    ours, plain = (Notes([np.arange(5, 72)]) for _ in range(2))
    expected = weights(table, ROWS[:1], members, dataclasses.replace(settings, hardware=PLAIN), plain)
    np.testing.assert_allclose(weights(table, ROWS[:1], members, settings, ours), expected, atol=1e-5)
    np.testing.assert_allclose(ours.seen[0, 2], plain.seen[0, 2], atol=1e-4)


@pytest.mark.slow
def test_a_weight_that_waits_for_thousands_of_steps_decays_as_if_it_had_taken_them():
    table = marked(clusters(2200))
    rare = sparse.csr_array(([1.0], ([17], [0])), shape=(2200, 2))
    table = dataclasses.replace(table, features=as_matrix(rare))
    group = [TrainingRows(np.arange(2200), 0)]
    settings = dataclasses.replace(SETTINGS, batch_size=1, epochs=1, weight_decay=0.005)
    expected = weights(
        table, group, [Member(GDF(), 0.01)], dataclasses.replace(settings, hardware=Hardware("cpu", precision=64))
    )
    np.testing.assert_allclose(weights(table, group, [Member(GDF(), 0.01)], settings), expected, atol=2e-5)


def test_threads_change_no_bit_and_small_work_gets_none(monkeypatch):
    monkeypatch.setattr(fused, "allowed_threads", lambda: 3)
    members = [Member(GDF(), 0.1)]
    results = []
    for worthy, on_this_thread in ((fused._THREAD_WORTHY, True), (0, False)):
        monkeypatch.setattr(fused, "_THREAD_WORTHY", worthy)
        results.append(weights(TABLE, ROWS, members, SETTINGS, notes := Notes([np.arange(9)] * 4)))
        assert (notes.threads == {threading.get_ident()}) == on_this_thread
    assert np.array_equal(*results)


@pytest.mark.parametrize("n_labels", [3, 4, 15, 983])
def test_every_built_in_loss_has_its_formula(n_labels):
    assert all(
        has_formula(loss, n_labels)
        for loss in [*MARK_LOSSES, CTL(), PBCE(), AN(), WAN(), ANLS(0.2), EM(0.15), EPR(1.5)]
    )


def test_editing_a_loss_changes_training(monkeypatch):
    doubled = weights(TABLE, ROWS[:1], [Member(GDF(), 0.2)], dataclasses.replace(SETTINGS, weight_decay=0))
    original = GDF.forward
    monkeypatch.setattr(GDF, "forward", lambda self, logits, mask: 2 * original(self, logits, mask))
    edited = weights(TABLE, ROWS[:1], [Member(GDF(), 0.1)], dataclasses.replace(SETTINGS, weight_decay=0))
    np.testing.assert_allclose(edited, doubled, atol=1e-5)
    monkeypatch.setattr(GDF, "forward", lambda self, logits, mask: 1 + original(self, logits, mask))
    assert not has_formula(GDF(), 4)  # the same gradient, but another curve
    monkeypatch.setattr(GDF, "forward", lambda self, logits, mask: original(self, logits, mask).roll(1))
    assert not has_formula(GDF(), 4)  # the same mean too, but another row's value


def test_what_the_kernel_cannot_do_takes_the_plain_path():
    class Mine(GDF):
        pass

    assert not can_fuse([Member(GDF(), 0.1), Member(Mine(), 0.1)], SETTINGS, 4)
    for change in ({"hidden": (4,)}, {"optimizer": OptimizerSettings("adam")}, {"hardware": PLAIN}):
        assert not can_fuse([Member(GDF(), 0.1)], dataclasses.replace(SETTINGS, **change), 4)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_diverged_member_is_noticed_and_harms_no_other(form):
    table = dataclasses.replace(TABLE, features=as_matrix(form(TABLE.features)))
    alone = GradientMethod(GDF(), SetRule(), dataclasses.replace(SETTINGS, rates=[0.1])).fit(table, 0)
    with pytest.warns(MlcllWarning, match=r"diverged at lr=1e\+30"):
        beside = GradientMethod(GDF(), SetRule(), dataclasses.replace(SETTINGS, rates=[1e30, 0.1])).fit(table, 0)
    assert np.array_equal(beside.layers[0], alone.layers[0])


@given(
    seed=st.integers(0, 999),
    shape=st.tuples(st.integers(1, 40), st.integers(1, 20)),
    scale=st.sampled_from([0, 1e-3, 1, 30]),
    shift=st.sampled_from([0, 25, -25, 100]),
    tied=st.booleans(),
    share=st.sampled_from([0, 0.1, 0.5, 0.95]),
    rule=st.sampled_from(["raw", "sigmoid", "minmax"]),
    threshold=st.sampled_from([0, 0.3, 0.8, 1]),
)
@example(seed=0, shape=(33, 14), scale=1, shift=0, tied=True, share=0.5, rule="minmax", threshold=0.8)
@example(seed=0, shape=(33, 14), scale=1, shift=0, tied=False, share=0.1, rule="sigmoid", threshold=0.5)
def test_the_curves_equal_the_metrics_formulas(seed, shape, scale, shift, tied, share, rule, threshold):
    rng = np.random.default_rng(seed)
    set_rule = SetRule(rule, threshold)
    finished = []
    draws = rng.normal(size=(3, *shape))
    truth = rng.random(shape) < share
    logits = (shift + scale * (draws.round() if tied else draws)).astype(np.float32)
    logits[1, -1, -1] = rng.choice([np.nan, np.inf, -np.inf])
    losses = np.array([5.0, 6.0, 7.0])
    rows = [np.arange(shape[0])]
    recorder = CurveRecorder(
        truth, rows, [set_rule] * 3, 2, lambda member, epochs, _: finished.append((member, *epochs))
    )
    recorder.observe(0, slice(0, 3), 0, losses, logits)
    recorder.observe(0, slice(0, 3), 1, losses, logits.astype(float))
    recorder.publish(), recorder.publish()
    expected = [[5, 7], *all_metrics(logits[::2], set_rule(logits[::2]), truth).values()]
    means = [label_average_precision(scores, truth) for scores in logits[::2]]
    expected.append([np.nan if mean is None else mean for mean in means])
    for epoch in range(2):
        np.testing.assert_allclose(recorder.values[:, ::2, 0, epoch], expected, atol=1e-6)
    assert np.isnan(recorder.values[:, 1]).all()
    assert finished == [(member, 0, 1) for member in range(3)]


@pytest.mark.slow
def test_compiled_code_is_cached_outside_a_package_that_cannot_be_written(tmp_path):
    package = tmp_path / "locked"
    package.mkdir()
    shutil.copy(ROOT / "mlcll/stack/kernel/compiling.py", package)
    (package / "__pycache__").write_text("a file in the folder's place, which stops even root")
    (package / "one.py").write_text("from compiling import compiled\n@compiled\ndef one():\n    return 1\n")

    def cache_hits(home):
        variables = {"HOME": str(home), "XDG_CACHE_HOME": str(home), "NUMBA_CACHE_DIR": ""}
        code = "from one import one; print(one() * sum(one.stats.cache_hits.values()))"
        return int(python("-c", code, cwd=package, env=os.environ | variables).stdout)

    assert [cache_hits(tmp_path / "home"), cache_hits(tmp_path / "home")] == [0, 1]
    (package / "callee.py").write_text("# an edit to any file of the kernel outdates the cache")
    assert cache_hits(tmp_path / "home") == 0
    assert cache_hits(package / "__pycache__") == 0  # with nowhere to write, it still runs


def test_torch_gets_its_threads_back():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        during = []
        loss = lambda logits, mask: during.append(torch.get_num_threads()) or logits.sum(-1)  # noqa: E731
        weights(TABLE, ROWS, [Member(loss, 0.1)], SETTINGS)
        assert (set(during), torch.get_num_threads()) == ({1}, 2)
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize("harm", ["index", "code", "unwritable"])
def test_a_damaged_or_unwritable_cache_of_compiled_code_is_no_fault(tmp_path, monkeypatch, harm):
    import runpy

    from mlcll.stack.kernel.compiling import compiled

    def fresh():
        function = compiled(runpy.run_path(str(source), run_name=__name__)["twice"])
        assert function(2) == 4
        return sum(function.stats.cache_hits.values())

    monkeypatch.setattr("numba.config.CACHE_DIR", "")
    (source := tmp_path / "twice.py").write_text("def twice(x):\n    return 2 * x\n")
    assert (fresh(), fresh()) == (0, 1)
    (path,) = tmp_path.rglob("*.nbc" if harm == "code" else "*.nbi")
    path.write_bytes(path.read_bytes()[:40])
    if harm == "unwritable":
        path.unlink()
        path.mkdir()
    assert (fresh(), fresh()) == (0, harm != "unwritable")
