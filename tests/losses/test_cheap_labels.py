"""The single-positive losses and COMES, against their formulas written out cell by cell."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mlcll.losses import AN, ANLS, COMES, EM, EPR, LLR, ROLE, WAN
from mlcll.stack.fused import has_formula

ROWS = 6
LABELS = 4
seeds = given(seed=st.integers(0, 999))


def draw(seed):
    rng = np.random.default_rng(seed)
    logits = 2 * rng.normal(size=(ROWS, LABELS))
    chosen = np.eye(LABELS)[rng.integers(LABELS, size=ROWS)]
    return torch.tensor(logits), torch.tensor(chosen), 1 / (1 + np.exp(-logits)), chosen > 0


def bce(p, target):
    return -target * math.log(p) - (1 - target) * math.log(1 - p)


@pytest.mark.parametrize(
    ("loss", "named_target", "other"),
    [
        (AN(), 1, lambda p: bce(p, 0)),
        (WAN(), 1, lambda p: bce(p, 0) / (LABELS - 1)),
        (ANLS(), 0.9, lambda p: bce(p, 0.1)),
        (EM(0.05), 1, lambda p: -0.05 * bce(p, p)),
    ],
)
@seeds
def test_losses_of_single_cells(loss, named_target, other, seed):
    logits, named, p, is_named = draw(seed)
    cells = [bce(p[cell], named_target) if is_named[cell] else other(p[cell]) for cell in np.ndindex(p.shape)]
    assert loss(logits, named).mean().item() == pytest.approx(np.mean(cells))
    assert has_formula(loss, LABELS)


@seeds
def test_epr(seed):
    logits, named, p, is_named = draw(seed)
    expected = -np.log(p[is_named]).sum() / p.size + (p.sum(1).mean() - 1.5) ** 2 / LABELS**2
    assert EPR(1.5)(logits, named).mean().item() == pytest.approx(expected)


@given(seed=st.integers(0, 999), epoch=st.integers(0, 40))
def test_ll_r_drops_the_costliest_cells_of_each_models_own_batch(seed, epoch):
    logits, named, p, is_named = draw(seed)
    absent = sorted(-np.log(1 - p[~is_named]), reverse=True)[-(-ROWS * LABELS * epoch * 3 // 100) :]
    both = LLR(0.03)(torch.stack([logits, logits + 9]), named.expand(2, -1, -1), epoch)
    assert both[0].mean().item() == pytest.approx((sum(absent) - np.log(p[is_named]).sum()) / p.size)


def test_role_is_its_joint_loss_with_the_estimates_under_adam():
    logits, named, _, is_named = draw(0)
    loss = ROLE(1.5)
    logits = logits.requires_grad_()
    state = loss.initial_state(named)
    free = state[..., 0].clone().requires_grad_()
    start = free.detach().sigmoid().numpy()
    assert start[is_named] == pytest.approx(0.995)
    assert 0.4 <= start[~is_named].min() < start[~is_named].max() <= 0.6
    adam = torch.optim.Adam([free], lr=0.2)
    cross_entropy = torch.nn.functional.binary_cross_entropy

    def half(a, b):
        return (-named * a.log()).mean() + cross_entropy(a, b.detach()) + (a.sum(1).mean() - 1.5) ** 2 / LABELS**2

    for epoch in range(4):
        expected = (half(logits.sigmoid(), free.sigmoid()) + half(free.sigmoid(), logits.sigmoid())) / 2
        gradient, free.grad = torch.autograd.grad(expected, [logits, free])
        adam.step()
        value = loss(logits, named, state, epoch, torch.tensor(0.02, dtype=torch.float64)).mean()
        torch.testing.assert_close(
            (value, torch.autograd.grad(value, logits)[0], state[..., 0]), (expected, gradient, free)
        )


@seeds
def test_comes(seed):
    logits, mask, p, is_marked = draw(seed)
    priors = np.array([0.1, 0.5, 0.3, 0.2])
    hamming = 0
    ranking = 0
    for j, prior in enumerate(priors):
        rows = np.flatnonzero(is_marked[:, j])
        share = (1 - prior) / max(len(rows), 1)
        present = np.mean([bce(probability, 1) for probability in p[:, j]]) - share * sum(
            bce(probability, 1) for probability in p[rows, j]
        )
        hamming += (share * sum(bce(probability, 0) for probability in p[rows, j]) + abs(present)) / LABELS
        ranking += share * sum(
            1 / (1 + math.exp(logits[i, k] - logits[i, j])) for i in rows for k in {0, 1, 2, 3} - {j}
        )
    state = torch.tensor(priors).expand(ROWS, -1)
    assert COMES()(logits, mask, state).mean().item() == pytest.approx(hamming)
    assert COMES("ranking", beta=5)(logits, mask, state).mean().item() == pytest.approx(abs(ranking - 5) + 5)


def test_comes_finds_the_priors_from_marks_that_fall_at_one_rate():
    rng = np.random.default_rng(0)
    priors = np.array([0.1, 0.5, 0.3, 0.2])
    marks = (rng.random((20_000, LABELS)) > priors) & (rng.random((20_000, LABELS)) < 0.3)
    assert COMES(cardinality=1.1).initial_state(torch.tensor(marks).float())[0].numpy() == pytest.approx(
        priors, abs=0.03
    )
