"""The weights that fine-tuning changed in a text encoder."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mlcll.core.errors import MlcllError
from mlcll.core.storable import Storable


@dataclass(frozen=True, eq=False)
class TunedWeights(Storable, tag="tuned_weights"):
    """Some of a transformer's parameters, by name. The others stay as the pretrained encoder has them."""

    names: tuple[str, ...]
    arrays: tuple[np.ndarray, ...]

    @classmethod
    def of(cls, model: Any) -> "TunedWeights":
        """Return a copy of a SentenceTransformer's trainable parameters."""
        trained = {name: weight for name, weight in model[0].auto_model.named_parameters() if weight.requires_grad}
        return cls(tuple(trained), tuple(weight.detach().cpu().numpy().copy() for weight in trained.values()))

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256()
        for array in self.arrays:
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()

    def put_into(self, model: Any) -> None:
        """Overwrite the parameters of the SentenceTransformer that was fine-tuned."""
        parameters = dict(model[0].auto_model.named_parameters())
        for name, array in zip(self.names, self.arrays, strict=True):
            if name not in parameters or parameters[name].shape != array.shape:
                raise MlcllError(f"the encoder is not the one that was fine-tuned: it has no weights like {name!r}")
            parameters[name].data = parameters[name].new_tensor(array)
