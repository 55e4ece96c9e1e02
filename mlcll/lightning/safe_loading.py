"""Checkpoints are read as plain values and tensors. Left to itself, Lightning unpickles those from a URL."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from lightning.pytorch.plugins.io import TorchCheckpointIO

from mlcll.core.errors import file_error


@contextmanager
def _explaining_refusal(path: object) -> Iterator[None]:
    """Turn torch's refusal to unpickle a checkpoint into a message that names the file."""
    try:
        yield
    except pickle.UnpicklingError as error:
        raise file_error(path, "holds more than plain values and tensors, so loading it could run code") from error


class SafeCheckpointIO(TorchCheckpointIO):
    def load_checkpoint(self, path: Any, *arguments: Any, weights_only: bool | None = None, **more: Any) -> Any:
        with _explaining_refusal(path):
            return super().load_checkpoint(path, *arguments, weights_only=weights_only is not False, **more)  # type: ignore[misc]


class LoadsSafely:
    """A mixin for a LightningModule or a LightningDataModule. It must come first among the base classes."""

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *arguments: Any, **keywords: Any) -> Self:
        """As in Lightning, but a file that holds code is refused unless you pass `weights_only=False`."""
        keywords["weights_only"] = keywords.get("weights_only") is not False
        with _explaining_refusal(checkpoint_path):
            return super().load_from_checkpoint(checkpoint_path, *arguments, **keywords)  # type: ignore[misc]
