"""Plain descriptions of simple networks and of mlcll's losses, so that a checkpoint rebuilds them with no pickle."""

import inspect
from typing import Any

from torch import nn

from mlcll import losses
from mlcll.core.errors import MlcllError

# The blueprint's key for the name of something that a checkpoint cannot rebuild. It is part of the stored format.
USERS_CODE = "own"
# These layers and losses are all that a checkpoint can rebuild. Each keeps its arguments as attributes of those names.
_LAYERS = (nn.Linear, nn.Dropout, nn.ReLU, nn.GELU, nn.SiLU, nn.Tanh, nn.Flatten, nn.Identity)
_LOSSES = tuple(getattr(losses, name) for name in losses.__all__ if name != "UnbiasedRisk")
_BY_NAME = {kind.__name__: kind for kind in (*_LAYERS, *_LOSSES)}


def plain_settings(part: Any) -> dict[str, Any]:
    """Return a function's defaults, or the arguments that a module keeps as attributes, if numbers or strings."""
    is_module = isinstance(part, nn.Module)
    try:
        parameters = inspect.signature(type(part) if is_module else part).parameters.values()
    except (TypeError, ValueError):
        return {}
    if is_module:
        return only_plain({parameter.name: getattr(part, parameter.name, None) for parameter in parameters})
    return only_plain({parameter.name: parameter.default for parameter in parameters})


def only_plain(settings: dict[str, Any]) -> dict[str, Any]:
    """Return the settings whose values are booleans, numbers or strings."""
    return {name: value for name, value in settings.items() if type(value) in (bool, int, float, str)}


def describe(part: Any) -> dict[str, Any]:
    """Return the blueprint of a network or a loss. A user's own class is described only by its name and settings."""
    if type(part) is nn.Sequential and len(children := dict(part.named_children())) == len(part):
        return {"layers": {name: describe(child) for name, child in children.items()}}
    if type(part) not in _BY_NAME.values():
        unwrapped = getattr(part, "func", part)
        return plain_settings(part) | {USERS_CODE: getattr(unwrapped, "__name__", type(unwrapped).__name__)}
    blueprint: dict[str, Any] = {"type": type(part).__name__}
    for name in inspect.signature(type(part)).parameters:
        if not hasattr(part, name):
            continue
        value = getattr(part, name)
        if name == "bias":  # the argument is a flag, but the attribute is a tensor or None
            blueprint[name] = value is not None
        else:
            blueprint[name] = value.item() if hasattr(value, "item") else value
    return blueprint


def build(blueprint: dict[str, Any], argument: str) -> nn.Module:
    """Rebuild a network or a loss. `argument` is the keyword by which a user can pass one that cannot be rebuilt."""
    if USERS_CODE in blueprint:
        raise MlcllError(f"a checkpoint holds no code, so it cannot make {blueprint[USERS_CODE]}; pass {argument}=...")
    if "layers" not in blueprint:
        return _BY_NAME[blueprint["type"]](**{name: value for name, value in blueprint.items() if name != "type"})
    network = nn.Sequential()
    for name, layer in blueprint["layers"].items():
        network.add_module(name, build(layer, argument))
    return network
