import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mlcll import MlcllError
from mlcll.losses import FWD, MCL, SCLNL


def batch(seed, scale=2.0):
    rng = torch.Generator().manual_seed(seed)
    logits = scale * torch.randn(6, 5, generator=rng, dtype=torch.float64)
    return logits, (torch.rand(6, 5, generator=rng).argsort() < torch.tensor([1, 1, 2, 2, 3, 4])[:, None]).double()


@given(st.integers(0, 100))
def test_each_loss_is_its_papers_formula(seed):
    logits, mask = batch(seed)
    p, n_marks = logits.softmax(-1), mask.sum(-1)
    transition = torch.rand(5, 5, generator=torch.Generator().manual_seed(seed), dtype=torch.float64).softmax(-1)
    assert torch.allclose(SCLNL()(logits, mask), -(mask * (1 - p).log()).sum(-1))
    assert torch.allclose(MCL()(logits, mask), -8 / n_marks * (p * (1 - mask)).sum(-1).log())
    assert torch.allclose(FWD(transition.tolist())(logits, mask), -(mask * (p @ transition).log()).sum(-1))
    assert torch.allclose(FWD()(logits, mask), SCLNL()(logits, mask) + n_marks * math.log(4))
    assert torch.allclose(FWD()(logits, mask), FWD(((1 - torch.eye(5)) / 4).tolist())(logits, mask))


@pytest.mark.parametrize("loss", [SCLNL(), MCL(), FWD()], ids=type)
def test_a_sure_mistake_still_has_a_finite_gradient_that_mends_it(loss):
    logits = torch.tensor([[200.0, 0, 0]], requires_grad=True)
    loss(logits, torch.tensor([0])).backward()
    assert logits.grad.isfinite().all() and logits.grad[0, 0] > 0.9


@pytest.mark.parametrize("transition", ["file.csv", [[0, 1]], [[0, 1], [1, 1]], [[0, 1], [1, 0]]])
def test_a_wrong_transition_is_refused(transition):
    with pytest.raises(MlcllError, match="transition"):
        FWD(transition)(*batch(0))
