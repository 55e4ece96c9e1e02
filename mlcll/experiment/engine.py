"""The settings that only the Lightning engine has. That engine is imported only if it is chosen."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from mlcll.core.errors import MlcllError


def is_backbone(model: Mapping[str, Any]) -> bool:
    """Return whether a model's config names the pretrained network that is fine-tuned on pictures."""
    return model.get("_target_") == "mlcll.models.backbone.Backbone"


@dataclass(frozen=True)
class Engine:
    """Further arguments of `Trainer`, and configs with a `_target_` that are instantiated for each training run."""

    network: Mapping[str, Any]  # empty for the linear model and the MLP
    callbacks: Mapping[str, Any]
    loggers: Mapping[str, Any]
    trainer: Mapping[str, Any]
    ckpt_path: str | None
    instantiate: Callable[..., Any]
    optimizer: Mapping[str, Any] = field(default_factory=dict)  # empty for a built-in optimizer
    scheduler: Mapping[str, Any] = field(default_factory=dict)  # empty for a built-in scheduler

    @property
    def settings(self) -> dict[str, Any]:
        """The settings that can change a result, which the loggers and `ckpt_path` cannot."""
        configs = {
            "network": self.network,
            "callbacks": self.callbacks,
            "trainer": self.trainer,
            "optimizer": self.optimizer,
            "scheduler": self.scheduler,
        }
        return {"engine": "lightning"} | {key: config for key, config in configs.items() if config}

    @property
    def targets(self) -> list[str]:
        configs = self.network, self.optimizer, self.scheduler, *self.callbacks.values()
        return [config["_target_"] for config in configs if config]

    @property
    def has_backbone(self) -> bool:
        return is_backbone(self.network)

    def arguments_of(self, config: Mapping[str, Any]) -> list[str]:
        """Return the names of the parameters of a config's `_target_`."""
        return list(inspect.signature(self.make({"_target_": config["_target_"]}, _partial_=True).func).parameters)

    def make(self, config: Mapping[str, Any], **more: Any) -> Any:
        """Instantiate a config, and turn any failure into an error of one line."""
        try:
            return self.instantiate(config, _convert_="all", **more)
        except Exception as error:  # Hydra wraps whatever the user's code raised
            cause = error.__cause__ or error
            raise MlcllError(f"cannot make {config['_target_']}: {str(cause).splitlines()[0]}") from error
