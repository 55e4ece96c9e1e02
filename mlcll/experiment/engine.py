"""The settings that only the Lightning engine has. That engine is imported only if it is chosen."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from mlcll.core.errors import MlcllError

BACKBONE = "mlcll.models.backbone.Backbone"


@dataclass(frozen=True)
class Engine:
    """Configs with a `_target_`, for `instantiate` to make anew for each fit, and further arguments of `Trainer`."""

    network: Mapping[str, Any]  # empty for the linear model and the MLP
    callbacks: Mapping[str, Any]
    loggers: Mapping[str, Any]
    trainer: Mapping[str, Any]
    ckpt_path: str | None
    instantiate: Callable[..., Any]
    optimizer: Mapping[str, Any] = field(default_factory=dict)  # empty for ours, as is the scheduler
    scheduler: Mapping[str, Any] = field(default_factory=dict)

    @property
    def settings(self) -> dict[str, Any]:
        """What bears on a result."""
        own = {"network": self.network, "callbacks": self.callbacks, "trainer": self.trainer}
        own |= {"optimizer": self.optimizer, "scheduler": self.scheduler}
        return {"engine": "lightning"} | {key: value for key, value in own.items() if value}

    @property
    def targets(self) -> list[str]:
        configs = self.network, self.optimizer, self.scheduler, *self.callbacks.values()
        return [config["_target_"] for config in configs if config]

    @property
    def has_backbone(self) -> bool:
        return self.network.get("_target_") == BACKBONE

    def arguments_of(self, config: Mapping[str, Any]) -> list[str]:
        """The names of its target's parameters."""
        return list(inspect.signature(self.make({"_target_": config["_target_"]}, _partial_=True).func).parameters)

    def make(self, config: Mapping[str, Any], **more: Any) -> Any:
        try:
            return self.instantiate(config, _convert_="all", **more)
        except Exception as error:  # Hydra wraps whatever the user's code raised
            cause = error.__cause__ or error
            raise MlcllError(f"cannot make {config['_target_']}: {str(cause).splitlines()[0]}") from error
