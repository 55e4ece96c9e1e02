import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import softplus

import mlcll.losses
from mlcll.losses import BCE, CTL, GDF, LUW, MAE, ComRank, UnbiasedRisk
from mlcll.stack.fused import has_formula

LOSSES = [BCE(), MAE(), GDF(), LUW(), ComRank(), CTL()]
every_loss = pytest.mark.parametrize("loss", LOSSES, ids=lambda loss: type(loss).__name__)


def draw(seed, shape, marks):
    generator = torch.Generator().manual_seed(seed)
    logits = 3 * torch.randn(shape, generator=generator, dtype=torch.float64)
    return logits, (torch.rand(shape, generator=generator).argsort(-1) < marks).double()


@pytest.mark.parametrize(
    ("loss", "positive", "negative"),
    [
        (BCE(), lambda z: -z.sigmoid().log(), lambda z: -(1 - z.sigmoid()).log()),
        (MAE(), lambda z: 1 - z.sigmoid(), torch.sigmoid),
        (UnbiasedRisk(lambda z: (1 - z) ** 2, lambda z: (1 + z) ** 2), lambda z: (1 - z) ** 2, lambda z: (1 + z) ** 2),
    ],
)
@given(seed=st.integers(0, 999), n_labels=st.integers(3, 6), marks=st.integers(1, 2))
def test_unbiased_estimator_equals_the_enumerated_supervised_risk(loss, positive, negative, seed, n_labels, marks):
    logits, mask = draw(seed, (n_labels,), marks)
    subsets = torch.tensor(list(itertools.product([0.0, 1.0], repeat=n_labels)), dtype=torch.float64)
    possible = subsets[(subsets.sum(1) > 0) & (subsets @ mask == 0)]
    risk = (possible * positive(logits) + (1 - possible) * negative(logits)).sum(1).mean()
    assert loss(logits, mask).item() == pytest.approx(risk.item())


def test_values_by_hand():
    f = [0.9, 0.2, 0.1, 0.6]
    mask = torch.tensor([0, 0, 0, 1])
    logits = torch.tensor(f, dtype=torch.float64).logit()
    candidates = -math.log(0.9 * 0.2 * 0.1)
    absent = [1 / (1 + math.exp(value - 1)) for value in f]
    assert GDF()(logits, mask).item() == pytest.approx(candidates - math.log(0.4))
    assert LUW()(logits, mask).item() == pytest.approx(-math.log(absent[3] * math.prod(1 - a for a in absent[:3])))
    assert ComRank()(logits, mask).item() == pytest.approx(sum(math.exp(0.6 - value) for value in f[:3]))
    # Only 0.2 is doubted: it is within 0.3 of the bottom of the range without being the lowest.
    ctl = math.exp(-0.5) * (candidates - math.log(0.8)) - math.e * math.log(0.4)
    assert CTL()(logits, mask).item() == pytest.approx(ctl)


@every_loss
def test_the_kernels_formula_equals_autograd(loss):
    assert has_formula(loss, 7)


@every_loss
@pytest.mark.parametrize("marks", [0, 1, 492, 982])
def test_stable_with_983_labels_and_extreme_logits(loss, marks):
    logits, mask = draw(0, (4, 983), marks)
    logits = (100 * logits.sign()).float().requires_grad_()
    values = loss(logits, mask.bool())
    values.sum().backward()
    assert values.shape == (4,)
    assert all(tensor.isfinite().all() for tensor in (values, logits.grad))


@every_loss
def test_works_in_a_plain_training_loop(loss):
    features = torch.eye(8)
    _, mask = draw(0, (8, 4), 1)
    model = torch.nn.Linear(8, 4)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    before = loss(model(features), mask).mean().item()
    for _ in range(50):
        optimizer.zero_grad()
        loss(model(features), mask).mean().backward()
        optimizer.step()
    assert loss(model(features), mask).mean().item() < before


def test_a_subclass_with_its_own_forward_does_not_get_the_kernels_formula():
    class Changed(GDF):
        def forward(self, logits, mask):
            return softplus(logits).sum(-1)

    assert not has_formula(Changed(), 7)
    assert not has_formula(lambda logits, mask: logits.sum(-1), 7)


@pytest.mark.parametrize("name", ["GDF", "BCE", "MAE", "LUW", "CTL", "ComRank", "AN", "WAN", "EM"])
@given(st.integers(1, 7), st.integers(3, 7), st.integers(0, 99))
def test_indices_give_what_their_mask_gives(name, n_rows, n_labels, seed):
    rng = torch.Generator().manual_seed(seed)
    loss = getattr(mlcll.losses, name)()
    logits = torch.randn(n_rows, n_labels, generator=rng)
    index = torch.randint(n_labels, (n_rows,), generator=rng)
    expected = loss(logits, torch.eye(n_labels)[index])
    for given_as in (index, index[:, None], torch.stack([index, -torch.ones_like(index)], dim=1)):
        assert torch.equal(loss(logits, given_as), expected)


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("GDF", torch.tensor([[1.0], [2.0]])),
        ("GDF", torch.tensor([0, 3])),
        ("GDF", torch.tensor([[0, 1, 2], [2, 1, 0]])),
        ("PBCE", torch.tensor([0, 1])),
    ],
)
def test_what_is_neither_a_mask_nor_indices_is_refused(name, target):
    with pytest.raises(mlcll.MlcllError):
        getattr(mlcll.losses, name)()(torch.zeros(2, 3), target)
