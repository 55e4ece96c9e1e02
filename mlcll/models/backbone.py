"""A pretrained network for pictures, with a new last layer (the `images` extra)."""

from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from mlcll.core.errors import MlcllError, require_integer, require_positive
from mlcll.core.installs import needed_by

_SMALLEST_CROP = 0.8  # as a share of a side. A smaller crop would often lose a thing that is tagged
_BRIGHTEST = 255
_SMALLEST_SIZE = 16


def _pretrained(name: str) -> tuple[Any, Any]:
    """Load the network, and the processor that says how it normalises pictures. Neither may run downloaded code."""
    with needed_by("model=backbone", "images"):
        from transformers import AutoImageProcessor, AutoModel
        from transformers.utils import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()  # or it lists the weights of the old last layer
    logging.disable_progress_bar()
    try:
        network = AutoModel.from_pretrained(name, trust_remote_code=False)
        processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        return getattr(network, "vision_model", network).float(), processor
    except Exception as error:  # the hub, safetensors and torch each raise their own
        raise MlcllError(f"the backbone {name!r} cannot be loaded: {' '.join(str(error).split())}") from error
    finally:
        logging.set_verbosity(verbosity)


def augmented(pixels: Tensor) -> Tensor:
    """Return the pictures, each mirrored with probability 0.5 and cropped a little at random."""
    draws = torch.rand(4, len(pixels), device=pixels.device)
    scales = _SMALLEST_CROP + (1 - _SMALLEST_CROP) * draws[0]
    maps = torch.zeros(len(pixels), 2, 3, device=pixels.device)
    maps[:, 0, 0] = scales * torch.where(draws[1] < 0.5, -1, 1)
    maps[:, 1, 1] = scales
    maps[:, :, 2] = ((2 * draws[2:] - 1) * (1 - scales)).T
    grid = functional.affine_grid(maps, list(pixels.shape), align_corners=False)
    return functional.grid_sample(pixels, grid.to(pixels.dtype), padding_mode="border", align_corners=False)


class Backbone(nn.Module):
    """Maps pictures (B, 3, size, size), from 0 to 255, to logits (B, K). It augments them in training mode alone.

    Args:
        name: A vision model on Hugging Face, or its folder.
        num_labels: K.
        size: The side of the square that pictures are fitted into.
        augment: Whether to mirror and crop training pictures.
        frozen_epochs: For how long `head` is to be trained alone, before the whole network is.
        frozen_lr: The learning rate of that phase.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(
        self,
        name: str,
        num_labels: int,
        size: int = 224,
        augment: bool = True,
        frozen_epochs: int = 25,
        frozen_lr: float = 0.0001,
    ) -> None:
        super().__init__()
        require_integer("model.size", size, _SMALLEST_SIZE)
        require_integer("model.frozen_epochs", frozen_epochs, 0)
        require_positive("model.frozen_lr", frozen_lr)
        self.name = name
        self.size = size
        self.augment = augment
        self.frozen_epochs = frozen_epochs
        self.frozen_lr = frozen_lr
        self.body, processor = _pretrained(name)
        for buffer, values in (("mean", processor.image_mean), ("deviation", processor.image_std)):
            self.register_buffer(buffer, _BRIGHTEST * torch.tensor(values).view(-1, 1, 1))
        # Transformers have learned one position for each patch of their own size of picture.
        config = self.body.config
        is_patched = hasattr(config, "patch_size") and config.model_type not in ("dinov2", "convnext")
        self._options = {"interpolate_pos_encoding": True} if is_patched else {}
        with torch.no_grad():
            width = self.eval().features(torch.zeros(1, 3, size, size)).shape[1]
        self.head = nn.Linear(width, num_labels)
        # Unused weights, such as a transformer's pooler or mask token, would stall DDP.
        for key, weight in self.body.named_parameters():
            weight.requires_grad_("pooler" not in key and "mask_token" not in key)
        self.train()

    def train(self, mode: bool = True) -> Self:
        """Set the mode, but let batch normalisation keep the pretrained statistics that the head was fitted to."""
        super().train(mode)
        for layer in self.body.modules():
            if isinstance(layer, nn.modules.batchnorm._BatchNorm):
                layer.eval()
        return self

    def features(self, pixels: Tensor) -> Tensor:
        """Return (B, width): the mean over a CNN's positions or a transformer's tokens, normalised to one scale."""
        pixels = (pixels.to(self.mean.dtype) - self.mean) / self.deviation
        if self.training and self.augment:
            pixels = augmented(pixels)
        states = self.body(pixel_values=pixels, **self._options).last_hidden_state
        pooled = states.mean((2, 3)) if states.ndim == 4 else states.mean(1)
        return functional.layer_norm(pooled, pooled.shape[1:])

    def forward(self, pixels: Tensor) -> Tensor:
        return self.head(self.features(pixels))
