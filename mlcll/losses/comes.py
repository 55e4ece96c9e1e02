"""COMES (Wang and others 2026), from its abstract and a third party's notes: unconfirmed."""

from torch import Tensor
from torch.nn.functional import softplus

from mlcll.core.errors import require_choice, require_number, require_positive
from mlcll.losses.base import Loss

_SUREST_PRIOR = 0.99


class COMES(Loss):
    """A risk that takes the rows on which a label is marked for a sample of those that lack it.

    Takes logits and a mask of marks, both (..., n, K), and the rows' `state`. Each row gets the batch's risk, (..., n).

    Args:
        risk: `hamming` or `ranking`.
        cardinality: The expected number of true labels per row, which sets the level of the labels' priors.
        beta: The flooding level: training keeps the ranking risk from falling below it.
    """

    def __init__(self, risk: str = "hamming", cardinality: float = 2.0, beta: float = 0.0) -> None:
        super().__init__()
        require_choice("loss.risk", risk, ("hamming", "ranking"))
        require_positive("loss.cardinality", cardinality)
        require_number("loss.beta", beta, 0)
        self.risk = risk
        self.cardinality = cardinality
        self.beta = beta

    def initial_state(self, mask: Tensor) -> Tensor:
        """Return the labels' priors, repeated for every row, (n, K).

        A label's number of marks is taken to be proportional to the number of rows that lack it.
        """
        lacking = mask.sum(0) / mask.sum().clamp(min=1) * (mask.shape[1] - self.cardinality)
        return (1 - lacking).clamp(0, _SUREST_PRIOR).expand_as(mask)

    def forward(self, logits: Tensor, mask: Tensor, state: Tensor) -> Tensor:
        weights = (1 - state) * mask / mask.sum(-2, keepdim=True).clamp(min=1)
        if self.risk == "hamming":
            positive = softplus(-logits)
            present = positive.mean(-2) - (weights * positive).sum(-2)
            risk = ((weights * softplus(logits)).sum(-2) + present.abs()).mean(-1)
        else:
            above = (logits[..., :, None] - logits[..., None, :]).sigmoid().sum(
                -1
            ) - 0.5  # 0.5 is the label against itself
            risk = ((weights * above).sum((-2, -1)) - self.beta).abs() + self.beta
        return risk[..., None].expand(logits.shape[:-1])
