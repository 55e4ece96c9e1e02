"""The settings that only the Lightning engine has. That engine is imported only if it is chosen."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from mlcll.core.errors import MlcllError


@dataclass(frozen=True)
class Engine:
    """Configs with a `_target_`, for `instantiate` to make anew for each fit, and further arguments of `Trainer`."""

    network: Mapping[str, Any]  # empty for the linear model and the MLP
    callbacks: Mapping[str, Any]
    loggers: Mapping[str, Any]
    trainer: Mapping[str, Any]
    ckpt_path: str | None
    instantiate: Callable[..., Any]

    @property
    def settings(self) -> dict[str, Any]:
        """What bears on a result."""
        own = {"network": self.network, "callbacks": self.callbacks, "trainer": self.trainer}
        return {"engine": "lightning"} | {key: value for key, value in own.items() if value}

    @property
    def targets(self) -> list[str]:
        return [config["_target_"] for config in (self.network, *self.callbacks.values()) if config]

    def make(self, config: Mapping[str, Any], **more: Any) -> Any:
        try:
            return self.instantiate(config, _convert_="all", **more)
        except Exception as error:  # Hydra wraps whatever the user's code raised
            cause = error.__cause__ or error
            raise MlcllError(f"cannot make {config['_target_']}: {str(cause).splitlines()[0]}") from error
