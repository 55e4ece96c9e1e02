"""NMCB (Gao et al. 2026): GDF, plus agreement with a learned map of mixed-up candidate sets."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mlcll.core.seeds import child_seed, generator
from mlcll.core.tables import dense
from mlcll.losses.gdf import GDF
from mlcll.methods.gradient import GradientMethod
from mlcll.models.network import apply_layer, stacked_layer
from mlcll.stack.batches import StackBatch, to_device
from mlcll.stack.datamodule import StackDataModule
from mlcll.stack.module import Member, StackModule
from mlcll.training.set_rule import SetRule
from mlcll.training.settings import TrainingSettings

# The mixing share is drawn from a Beta distribution with this for both parameters.
_MIX_CONCENTRATION = 0.9
_RAMP_EPOCHS = 200


class MixupModule(StackModule):
    """Adds the squared gap between the model and the label map on mixed rows, with a weight that ramps up to 1."""

    lows: Tensor
    scales: Tensor

    def __init__(self, data: StackDataModule, members: Sequence[Member], settings: TrainingSettings) -> None:
        super().__init__(data, members, settings)
        self._seeds = [group.seed for group in data.groups]
        n_labels = data.table.mask.shape[1]
        generators = [torch.Generator().manual_seed(child_seed(seed, "label map")) for seed in self._seeds]
        self.label_map = stacked_layer(generators, n_labels, len(members), n_labels)
        lows = []
        scales = []
        for group in data.groups:
            features = data.table.features[group.rows]
            low = dense(features.min(axis=0)).ravel()
            high = dense(features.max(axis=0)).ravel()
            lows.append(np.append(low, 0))
            scales.append(np.append(1 / np.where(high > low, high - low, 1), 1))
        self.register_buffer("lows", torch.tensor(np.array(lows))[..., None, None])
        self.register_buffer("scales", torch.tensor(np.array(scales))[..., None, None])

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [*super().parameter_groups(), {"params": [self.label_map], "scheduled": False}]

    def draw_mixing(self, batch: StackBatch) -> tuple[np.ndarray, np.ndarray]:
        """Return each group's mixing share, and each row's partner among the real rows."""
        shares = []
        partners = np.tile(np.arange(batch.mask.shape[2]), (len(self._seeds), 1))
        for seed, count, group_partners in zip(self._seeds, batch.counts, partners, strict=True):
            rng = generator(seed, f"mixup {self.current_epoch}", batch.step)
            shares.append(rng.beta(_MIX_CONCENTRATION, _MIX_CONCENTRATION))
            group_partners[:count] = rng.permutation(count)
        return np.array(shares), partners

    def objective(self, batch: StackBatch) -> Tensor:
        shares, partners = self.draw_mixing(batch)
        share = to_device(shares, self.device, batch.mask.dtype).view(-1, 1, 1, 1)
        partner = to_device(partners, self.device)[:, None, :, None]

        def mixed(values: Tensor) -> Tensor:
            return torch.lerp(values.gather(2, partner.expand_as(values)), values, share)

        # The first layer is linear, so scaling its weights and mixing its outputs keeps sparse rows sparse.
        scaled = self.network.layers[0] * self.scales
        first = batch.inputs.times(scaled) - (scaled * self.lows).sum(1)[:, :, None]
        gap = self.network.head(mixed(first)).sigmoid() - apply_layer(self.label_map, mixed(1 - batch.mask)).sigmoid()
        return super().objective(batch) + min(self.current_epoch / _RAMP_EPOCHS, 1) * gap.square().mean(-1)


def nmcb(training: TrainingSettings, threshold: float = 0.5) -> GradientMethod:
    """Return NMCB, which predicts the labels whose sigmoid passes `threshold`."""
    return GradientMethod(GDF(), SetRule("sigmoid", threshold), training, MixupModule)
